"""Changing one environment's parameters and physics while its own code runs."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrobust.core.errors import blaming
from jaxrobust.envs.host.constructors import constructed
from jaxrobust.envs.host.layers import Edits, are_equal, as_numbers
from jaxrobust.envs.host.parameters import Parameter, in_form_of
from jaxrobust.envs.host.physics import SentModel, Simulated

Values = Mapping[str, np.ndarray]


class Controls:
    """`restore` undoes every change. A name that is none of the `parameters` belongs to the `model`."""

    def __init__(
        self, layers: Sequence[Any], parameters: Mapping[str, Parameter], model: SentModel | None
    ) -> None:
        self._layers, self.parameters = layers, parameters
        self.simulated = Simulated(layers[-1], model) if model else None
        self._changed: dict[str, np.ndarray] = {}
        self._attributes, self._initial, self._by_setters = Edits(), Edits(), Edits()

    def reset(self, reset: Callable[[], Any], values: Values, start: Values) -> Any:
        """What `reset` gives. The environment has the `values` before it, and still has them after."""
        if values or self._changed:
            self._revert_setters()
            self._initial.undo()
            self._note(values)
            self._set_attributes(at_reset=True)
            # A setter may need what only the first reset makes. It is called again afterwards.
            with contextlib.suppress(Exception):
                self._call_setters(self._changed)
        with self.simulated.resetting(start) if self.simulated else contextlib.nullcontext():
            answer = reset()
        if self._changed:
            self._call_setters(self._changed)
        return answer

    def change(self, values: Values) -> None:
        """In the middle of an episode."""
        self._note(values)
        if any(name in self.parameters and not self.parameters[name].set for name in values):
            self._set_attributes(at_reset=False)
        self._call_setters({name: x for name, x in values.items() if name in self.parameters})

    def restore(self) -> None:
        if self.simulated:
            self.simulated.restore()
        self._revert_setters()
        self._attributes.undo()
        self._initial.undo()
        self._changed.clear()

    def _note(self, values: Values) -> None:
        for name, value in values.items():
            if name not in self.parameters:
                assert self.simulated
                self.simulated.set(name, value)
            elif self.parameters[name].is_nominal(value):
                self._changed.pop(name, None)
            else:
                self._changed[name] = value

    def _set_attributes(self, at_reset: bool) -> None:
        self._attributes.undo()
        changed = [(self.parameters[name], x) for name, x in self._changed.items()]
        changed = sorted((pair for pair in changed if not pair[0].set), key=lambda pair: pair[0].slot)
        for depth, pairs in itertools.groupby(changed, key=lambda pair: pair[0].slot[0]):
            layer = self._layers[depth]
            own = [(each, in_form_of(getattr(layer, each.slot[1]), x)) for each, x in pairs]
            for each, value in own:
                self._attributes.set(layer, each.slot[1], value)
            self._derive(layer, own, at_reset)

    def _derive(self, layer: Any, own: list[tuple[Parameter, Any]], at_reset: bool) -> None:
        pins = {each.slot[1]: value for each, value in own}
        derivations = [(each.derivation, value) for each, value in own if each.derivation]
        lasting = set().union(*(each.lasting for each, _ in derivations)) - pins.keys()
        initial = set().union(*(each.initial for each, _ in derivations if at_reset)) - pins.keys()
        if not (lasting or initial):
            return
        first, derived = derivations[0][0], lasting | initial
        edits = {name: x for name, x in first.edits.items() if name not in derived}
        arguments = {each.argument: value for each, value in derivations if each.argument}
        with blaming(
            f"The environment's constructor, with {', '.join(f'{n}={x}' for n, x in pins.items())},"
        ):
            made = constructed(layer, first.arguments, arguments, edits | pins)
        for name in derived & made.keys():
            (self._attributes if name in lasting else self._initial).set(layer, name, made[name])

    def _call_setters(self, values: Values) -> None:
        for name, value in values.items():
            parameter = self.parameters[name]
            if parameter.get and parameter.set:
                layer = self._layers[parameter.slot[0]]
                wanted = parameter.nominal if parameter.is_nominal(value) else value
                with blaming(f"The setter of {name!r}"), self._by_setters.noting(layer):
                    now = parameter.get(layer)
                    if name in self._changed or not are_equal(as_numbers(now), wanted):
                        parameter.set(layer, in_form_of(now, wanted))

    def _revert_setters(self) -> None:
        """What a setter did on the way, such as switching the wind on, goes too."""
        changed, self._changed = self._changed, {}
        self._call_setters({name: self.parameters[name].nominal for name in changed})
        self._by_setters.undo()
