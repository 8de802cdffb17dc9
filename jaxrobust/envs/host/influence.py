"""Finding, by behaviour, when a parameter acts and what its constructor derives from it."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.envs.host import constructors, generators
from jaxrobust.envs.host.constructors import Arguments, Derivation, constructed
from jaxrobust.envs.host.controls import Values
from jaxrobust.envs.host.copies import Blueprint, blueprint_of
from jaxrobust.envs.host.courses import Course, play
from jaxrobust.envs.host.layers import Slot, are_equal, as_numbers, layers_of, loads_in, methods_of, watching
from jaxrobust.envs.host.parameters import Parameter, in_form_of
from jaxrobust.envs.host.trial import Trial

_FEW_STEPS, _MOST_SWITCHES = 30, 32
_RECORDS = {"_ezpickle_args", "_ezpickle_kwargs", "_saved_kwargs", "env"}


class Reading(NamedTuple):
    """When an episode reads a parameter, or what is derived from it."""

    at_reset: bool = False
    on_steps: bool = False
    switch: str | None = None  # It is read only once this other parameter is changed.


class Influences:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._recipe = trial, trial.recipe
        self._studied: set[str] = set()
        self._reads: dict[Any, tuple[set[Slot], set[Slot]]] = {}
        self._arguments = functools.cache(self._find_arguments)

    def of(self, name: str, changes: Values) -> Reading:
        """When the other parameters have these `changes`."""
        parameter = self._recipe.parameters[name]
        if parameter.set:
            return Reading(True, True)
        self.study(name)
        with generators.borrowed(self._recipe.seeded):
            return self._reading(name, parameter, changes)

    def study(self, name: str) -> None:
        """From now on, members derive from this parameter what its constructor does."""
        parameter = self._recipe.parameters[name]
        if name not in self._studied and not parameter.set:
            with generators.borrowed(self._recipe.seeded):
                parameter.derivation = self._derivation(name, parameter)
                parameter.is_cached = self._is_cached(name, parameter)
            self._studied.add(name)

    def _reading(self, name: str, parameter: Parameter, changes: Values) -> Reading:
        trial, (depth, own), derivation = self._trial, parameter.slot, parameter.derivation
        slots = {(depth, each) for each in (own, *(derivation.lasting if derivation else ()))}
        if parameter.is_cached or (derivation and derivation.initial - {each for _, each in trial.state}):
            return Reading(at_reset=True)  # It is built into something, such as a simulator.
        if slots & trial.read_on_steps:
            return Reading(True, True)
        at_reset, on_steps = self._read_with(changes) if changes else (trial.read_at_reset, set())
        if slots & (at_reset | on_steps) or (derivation and derivation.initial):
            return Reading(True, bool(slots & on_steps))
        if slots & trial.read_at_first_reset:
            raise InputError(
                f"Only the environment's first reset reads {name!r}, so changing it has no effect. Give it "
                "to the constructor, or reach it with declare_parameter.",
                about=name,
            )
        for switch, value in self._switches(name, changes):
            at_reset, on_steps = self._read_with({**changes, switch: value}, _FEW_STEPS)
            if slots & (at_reset | on_steps):
                return Reading(True, bool(slots & on_steps), switch)
        # No trial meets every branch, such as that of a crash. A run in which it did nothing says so.
        is_named = any(each in self._named for _, each in slots)
        return Reading(is_named, is_named)

    def _is_cached(self, name: str, parameter: Parameter) -> bool:
        """Whether a change acts otherwise on a used environment than on a new one, though those are alike."""
        steps = self._trial.probe[1:_FEW_STEPS]

        def course(values: Values, is_used: bool) -> Course:
            with self._recipe.member() as member:
                member.hide()
                if is_used:
                    play(member, [("reset", (0,)), *steps])
                return play(member, [("reset", (0, values)), *steps])

        if not self._recipe.source.is_single:
            with contextlib.suppress(Exception):  # The environment may refuse the other value.
                changed = {name: _nudged(parameter.nominal)}
                return course(changed, True) != course(changed, False) and course({}, True) == course(
                    {}, False
                )
        return False

    def _switches(self, name: str, changes: Values) -> Iterator[tuple[str, np.ndarray]]:
        values = {other: changes.get(other, each.nominal) for other, each in self._recipe.parameters.items()}
        found = [(other, x) for other, x in values.items() if not x.ndim and (x.dtype == bool or x == 0)]
        for other, value in found[:_MOST_SWITCHES]:
            if other != name:
                yield other, (value == 0).astype(value.dtype)

    def _read_with(self, values: Values, steps: int | None = None) -> tuple[set[Slot], set[Slot]]:
        """What the reset reads, and what the steps do."""
        key = steps, *((name, x.tobytes()) for name, x in values.items())
        if key not in self._reads:
            self._reads[key] = at_reset, on_steps = set[Slot](), set[Slot]()
            # A switch may need other actions, as LunarLander's `continuous` does.
            with self._recipe.member(warm=True) as member, contextlib.suppress(Exception):
                member.hide()
                member.reset(0, values)
                with watching(member.layers) as resetting:
                    member.env.reset(seed=0)
                at_reset.update(resetting.read)
                with watching(member.layers) as stepping:
                    play(member, self._trial.probe[1:steps])
                on_steps.update(stepping.read)
        return self._reads[key]

    @functools.cached_property
    def _named(self) -> set[str]:
        codes = [
            code
            for layer in self._trial.layers
            for name, code in methods_of(layer)
            if name != "__init__" and "render" not in name
        ]
        return {name for code in codes for kind, name in loads_in(code) if kind == "attribute"}

    def _derivation(self, name: str, parameter: Parameter) -> Derivation | None:
        depth, own = parameter.slot
        arguments = None if self._recipe.source.is_single else self._arguments(depth)
        with contextlib.suppress(_Unbuildable):
            if arguments is not None:
                with self._recipe.member() as member:
                    found = _Construction(member.layers, parameter, arguments, self._trial).derivation(
                        self._named
                    )
                return self._with_simulators(name, parameter, *found)
        layer = self._trial.layers[depth]
        loads = [
            load for method, code in methods_of(layer) if method == "__init__" for load in loads_in(code)
        ]
        if ("attribute", own) in loads or loads.count(("variable", own)) > 1:
            raise InputError(
                f"{type(layer).__name__}'s constructor uses {name!r}, and cannot be run again to show "
                "what it derives. Pass a function that makes the environment, or use declare_parameter.",
                about=name,
            )
        return None

    def _with_simulators(
        self, name: str, parameter: Parameter, derivation: Derivation, opaque: frozenset[str]
    ) -> Derivation:
        """What cannot be compared, such as a simulator, is derived if taking it changes an episode."""
        whole = dataclasses.replace(derivation, initial=derivation.initial | opaque)

        def course(each: Derivation) -> Course:
            parameter.derivation = each
            with self._recipe.member() as member:
                member.hide()
                reset = ("reset", (0, {name: _nudged(parameter.nominal)}))
                return play(member, [reset, *self._trial.probe[1:]])

        return whole if opaque and course(derivation) != course(whole) == course(whole) else derivation

    def _find_arguments(self, depth: int) -> Arguments | None:
        layer, source = self._trial.layers[depth], self._recipe.source
        if isinstance(source.make, Blueprint):
            found = None
        else:
            found = constructors.observed_arguments(layer, lambda env: layers_of(env)[depth], source.make)
        return found or constructors.recorded_arguments(layer) or constructors.guessed_arguments(layer)


class _Unbuildable(Exception):
    """The constructor cannot be run again as it was."""


class _Construction:
    """Builds one layer with a parameter as it is and as it is not, and compares the attributes."""

    def __init__(self, layers: list[Any], parameter: Parameter, arguments: Arguments, trial: Trial) -> None:
        (self._depth, self._name), self._nominal = parameter.slot, parameter.nominal
        self._layers, self._layer, self._arguments, self._trial = (
            layers,
            layers[self._depth],
            arguments,
            trial,
        )

    def derivation(self, named: set[str]) -> tuple[Derivation, frozenset[str]]:
        """And the attributes that episodes use, but that cannot be compared."""
        trial, name, now = self._trial, self._name, vars(self._layer)
        state = {each for depth, each in trial.state if depth == self._depth}
        plain = self._made({}, {})
        edits = {
            each: now[each]
            for each in (now.keys() - state)
            if (x := as_numbers(now[each])) is not None and not are_equal(x, as_numbers(plain.get(each)))
        }
        value = getattr(self._layer, name)
        argument = self._argument(as_numbers(plain.get(name)))
        usual, again = (self._prints(argument, value) for _ in range(2))
        changed = self._prints(argument, in_form_of(value, _nudged(self._nominal)))
        read = trial.read_at_reset | trial.read_at_first_reset | trial.read_on_steps
        used = ({each for depth, each in read if depth == self._depth} | named) - _RECORDS - {name}
        opaque = {
            each for each in used & usual.keys() if usual[each] is None or usual[each] != again.get(each)
        }
        derived = {each for each in (used & changed.keys()) - opaque if changed[each] != usual.get(each)}
        if self._arguments.are_guessed and derived & edits.keys():
            others = {each: x for each, x in edits.items() if each not in derived}
            made = self._made({argument: value} if argument else {}, others | {name: value})
            if not all(
                are_equal(as_numbers(made.get(each)), as_numbers(now[each]))
                for each in derived & edits.keys()
            ):
                raise _Unbuildable
        found = Derivation(
            self._arguments, argument, edits, frozenset(derived - state), frozenset(derived & state)
        )
        return found, frozenset(opaque - state)

    def _argument(self, built: np.ndarray | None) -> str | None:
        """The one whose change the attribute follows."""
        for name, value in self._arguments.named.items():
            if built is not None and are_equal(as_numbers(value), built):
                with contextlib.suppress(_Unbuildable):
                    made = self._made({name: in_form_of(value, _nudged(built))}, {})
                    if are_equal(as_numbers(made.get(self._name)), _nudged(built)):
                        return name
        return None

    def _prints(self, argument: str | None, value: Any) -> dict[str, bytes | None]:
        made = self._made({argument: value} if argument else {}, {self._name: value})
        prints = {name: blueprint_of(x, self._layers) for name, x in made.items()}
        return {name: each.pickled if each else None for name, each in prints.items()}

    def _made(self, changes: Mapping[str, Any], pins: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return constructed(self._layer, self._arguments, changes, pins)
        except Exception as error:
            raise _Unbuildable from error


def _nudged(value: np.ndarray) -> np.ndarray:
    """Another value, near enough for a constructor to accept it. A whole number may be a count."""
    if value.dtype == bool:
        return ~value
    return np.where(value == np.round(value), value + 1, value * 0.875)
