"""What a disturbance is: a small pytree of strengths with up to five hooks."""

import dataclasses
import inspect
import math
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Action, Array, Observation, Params, State
from jaxrobust.core.errors import InputError, unknown
from jaxrobust.core.fields import is_concrete, show
from jaxrobust.disturbances.step import Step
from jaxrobust.envs.protocol import Adapter

HOOKS = ("parameters", "observation", "action", "state", "reward")
_GREATEST_WHOLE, _GREATEST_REAL = 2**31 - 1, float(np.finfo(np.float32).max)
_MOST_VALUES = 1 << 20  # In one field. Every lane holds its own copy.


def field(
    default: Any = dataclasses.MISSING,
    *,
    least: float = -math.inf,
    most: float = math.inf,
    whole: bool = False,
    single: bool = False,
    static: bool = False,
    kw_only: bool = False,
) -> Any:
    """A field with limits. A `single` one is no array. A `static` one stays a Python value."""
    limits = {"least": least, "most": most, "whole": whole, "single": single, "static": static}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=limits)


def _signature(fields: Mapping[str, dataclasses.Field[Any]]) -> inspect.Signature:
    Parameter = inspect.Parameter
    parameters = [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY if spec.kw_only else Parameter.POSITIONAL_OR_KEYWORD,
            default=Parameter.empty if spec.default is dataclasses.MISSING else spec.default,
        )
        for name, spec in fields.items()
    ]
    # A subclass may put a required field after an optional one, which `def` does not allow.
    return inspect.Signature(parameters, __validate_parameters__=False)


class _Fields:
    """Makes each subclass a dataclass and a pytree. Numbers are traced; text and flags are static."""

    __signature__: ClassVar[inspect.Signature]  # For help() and editors.
    _declared: ClassVar[dict[str, dataclasses.Field[Any]]]
    _given: tuple[str, ...]
    _traced: tuple[str, ...]
    _static: tuple[tuple[str, Any], ...]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__bases__[0].__doc__
        dataclasses.dataclass(cls, init=False, repr=False, eq=False)
        fields = sorted(dataclasses.fields(cls), key=lambda spec: bool(spec.kw_only))  # type: ignore[arg-type]
        cls._declared = {spec.name: spec for spec in fields}
        cls.__signature__ = _signature(cls._declared)
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        kind, declared = type(self).__name__, self.declared_fields()
        positional = [name for name, spec in declared.items() if not spec.kw_only]
        if len(args) > len(positional) or kwargs.keys() & positional[: len(args)]:
            raise InputError(f"{kind} takes each of these once: {', '.join(positional)}.")
        given = dict(zip(positional, args, strict=False)) | kwargs
        for name in [name for name in given if name not in declared]:
            if "values" not in declared:
                raise unknown(f"{kind} field", name, declared)
            given["values"] = {**given.get("values", {}), name: given.pop(name)}
        traced, static = [], []
        for name, spec in declared.items():
            value = given.get(name, spec.default)
            if value is dataclasses.MISSING or (value is None and spec.default is not None):
                raise InputError(f"{kind} needs {'a name and a value' if name == 'values' else name}.")
            if _is_static(value, spec):
                static.append((name, value := tuple(value) if isinstance(value, list) else value))
            else:
                traced.append(name)
                value = _traced(kind, value, spec)
            setattr(self, name, value)
        self._given = tuple(name for name in declared if given.get(name) is not None)
        self._traced, self._static = tuple(traced), tuple(static)

    @classmethod
    def declared_fields(cls) -> dict[str, dataclasses.Field[Any]]:
        return cls._declared

    def settings(self) -> dict[str, Any]:
        """The arguments that this was made with."""
        given = {name: getattr(self, name) for name in self._given}
        return {**given.pop("values", {}), **given}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in self._given} | changes)

    def _flatten(self) -> tuple[Any, Any]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in self._traced]
        return children, (self._traced, self._static)

    @classmethod
    def _unflatten(cls, layout: Any, children: Any) -> Self:
        self = object.__new__(cls)
        self._traced, self._static = layout
        fields = dict(zip(self._traced, children, strict=True)) | dict(self._static)
        vars(self).update(fields)
        self._given = tuple(name for name, value in fields.items() if value is not None)
        return self


class Disturbance(_Fields):
    """Subclass this, declare fields as in a dataclass, and override any of the five hooks.

    >>> class Backlash(Disturbance):
    ...     width: float
    ...     def action(self, action, step):
    ...         return jnp.where(abs(action) < self.width, 0, action)

    A hook gets one episode's value and a `Step`, and returns the disturbed value. Every disturbance
    also takes `channels` (indices or names), a window of steps `start` ≤ step < `stop`, and a
    `probability` of acting on each step. Those are applied for it, as is the undisturbed baseline.
    """

    channels: Any = field(None, least=0, whole=True, kw_only=True)
    start: Any = field(None, least=0, whole=True, single=True, kw_only=True)
    stop: Any = field(None, least=0, whole=True, single=True, kw_only=True)
    probability: Any = field(None, least=0, most=1, kw_only=True)

    needs_time: ClassVar[bool] = False  # Whether it leaves an episode's first decision as it is.
    in_seconds: ClassVar[bool] = False  # Whether `check` needs each row's own time step.

    def parameters(self, params: Params, step: Step) -> Params:
        """The environment's parameters for this step, from the undisturbed ones."""
        return params

    def observation(self, observation: Observation, step: Step) -> Observation:
        """What the policy sees. The environment's state is untouched."""
        return observation

    def action(self, action: Action, step: Step) -> Action:
        """What the environment gets."""
        return action

    def state(self, state: State, step: Step) -> State:
        """The state that the environment steps from, after the policy has acted."""
        return state

    def reward(self, reward: jax.Array, step: Step) -> jax.Array:
        """The reward that a policy with memory is told. Reported returns stay true."""
        return reward

    def acts(self, step: Step) -> Array:
        """Whether the hooks' results are used on this step."""
        acts: Any = True
        if self.start is not None:
            acts &= step.index >= self.start
        if self.stop is not None:
            acts &= step.index < self.stop
        if self.probability is not None:
            acts &= step.chance() < self.probability
        return acts

    def check(self, adapter: Adapter, params: Params, horizon: int) -> None:
        """Refuse values that cannot work. Fields hold the values that will run, on leading axes."""
        kind, start = type(self).__name__, 0 if self.start is None else self.start
        if self.needs_time and horizon == 1:
            raise InputError(f"{kind} acts over time, so it has no effect on a single decision.", about=kind)
        if np.max(start) >= horizon:
            raise InputError(
                f"{kind} starts at step {np.max(start)}, past the horizon of {horizon} steps.", about=kind
            )
        if self.stop is not None and np.any(self.stop <= start):
            raise InputError(
                f"{kind}'s stop must be greater than its start, or it would never act.", about=kind
            )

    def check_alone(self, params: Params) -> None:
        """Refuse what cannot act on these parameters, when nothing else changes them."""

    def check_is_read(self, is_read: bool) -> None:
        """Refuse to act on what no outcome depends on. Here each field holds whether anything reads it."""

    @property
    def passes(self) -> bool:
        """Whether it is an event that a policy can recover from."""
        return self.stop is not None

    @property
    def changed_parameters(self) -> Mapping[str, Any]:
        """Its fields that set parameters, by the parameter's name. One that nothing reads is refused."""
        return {}

    @property
    def parts(self) -> tuple["Disturbance", ...]:
        return (self,)

    @classmethod
    def hooks(cls) -> list[str]:
        return [hook for hook in HOOKS if getattr(cls, hook) is not getattr(Disturbance, hook)]

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={show(value)}" for name, value in self.settings().items())
        return f"{type(self).__name__}({arguments})"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Chain:
    """Several disturbances as one, applied in order. With no parts it is the baseline."""

    parts: tuple[Disturbance, ...] = ()

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts)) or "baseline"


def kind_named(name: str) -> type[Disturbance]:
    """A built-in disturbance, or one that the user has defined, by its class name."""
    kinds: dict[str, type[Disturbance]] = {}
    found = [Disturbance]
    for kind in found:
        found += kind.__subclasses__()
        if kind.hooks() and not re.match("_|On[A-Z]", kind.__name__):
            kinds[kind.__name__] = kind
    if name not in kinds:
        raise unknown("disturbance", name, sorted(kinds))
    return kinds[name]


def _is_static(value: Any, spec: dataclasses.Field[Any]) -> bool:
    if spec.metadata.get("static") or spec.type in (str, bool, "str", "bool") or callable(value):
        return True
    names = value if isinstance(value, list | tuple) and value else [value]
    return spec.name == "channels" and all(isinstance(name, str) and name for name in names)


def _traced(kind: str, value: Any, spec: dataclasses.Field[Any]) -> Any:
    if spec.name != "values":
        return _numbers(f"{kind}'s {spec.name}", value, spec)
    if not (isinstance(value, Mapping) and all(isinstance(name, str) for name in value)):
        raise InputError(f"{kind} needs names and their values, not {value!r:.60}.")
    return {name: _numbers(f"{kind}'s {name}", item, spec) for name, item in value.items()}


def _numbers(name: str, value: Any, spec: dataclasses.Field[Any]) -> Any:
    """`value` as a checked array, so that `1`, `1.0` and NumPy's floats are all one program."""
    whole = spec.metadata.get("whole") or spec.type in (int, "int")
    if value is None and spec.default is None:
        return None
    if not is_concrete(value):
        return jnp.asarray(value, int if whole else float)
    try:
        array = np.asarray(value)
    except ValueError:  # Ragged lists.
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or not 0 < array.size <= _MOST_VALUES:
        raise InputError(f"{name} must be a number or an array of numbers, not {value!r:.60}.")
    array, limit = array.astype(float), _GREATEST_WHOLE if whole else _GREATEST_REAL
    least = max(spec.metadata.get("least", -limit), -limit)
    most = min(spec.metadata.get("most", limit), limit)
    for extreme in (float(array.min()), float(array.max())) if array.ndim else (float(array),):
        if not least <= extreme <= most:
            rule = f"at least {least:g}" if extreme < least else f"at most {most:g}"
            raise InputError(
                f"{name} must be {rule if math.isfinite(extreme) else 'finite'}, not {extreme:g}."
            )
    if whole and (array % 1).any():
        raise InputError(f"{name} must be a whole number, not {array[array % 1 != 0][0]:g}.")
    if array.ndim and (spec.metadata.get("single") or spec.name == "probability"):
        raise InputError(f"{name} must be one number. Use sweep() to try several.")
    return array.astype(int) if whole else array
