"""Disturbances of the world itself: its parameters and its state, both chosen by name."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Params, State
from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import Overlapping, check_exact, get_field, named_fields, with_fields
from jaxrobust.core.spaces import every, is_float
from jaxrobust.disturbances.protocol import Disturbance, field
from jaxrobust.disturbances.step import Step
from jaxrobust.envs.protocol import Adapter


class _ByName(Disturbance):
    """Takes names as keywords, or in a dict where they are dotted or clash with a field."""

    values: dict[str, Any]
    continuous: ClassVar[bool] = True

    def change(self, name: str, old: jax.Array, value: jax.Array, step: Step) -> jax.Array:
        raise NotImplementedError

    def changed(self, tree: Any, what: str, step: Step) -> Any:
        if not self.values:
            raise InputError(f"{type(self).__name__} names no {what}, so it would disturb nothing.")
        if isinstance(tree, Overlapping):  # In turn, so that factors on a whole and on its part multiply.
            for name in tree.widest_first(self.values):
                tree = self._changed(tree, [name], what, step)
            return tree
        return self._changed(tree, list(self.values), what, step)

    def _changed(self, tree: Any, names: list[str], what: str, step: Step) -> Any:
        changes = {}
        for name in names:
            old, value = get_field(tree, name, what), self.values[name]
            if self.continuous and not is_float(old):
                raise InputError(
                    f"{type(self).__name__} cannot act on the {what} {name!r}, which is discrete.",
                    about=name,
                )
            if value.shape not in ((), np.shape(old)):
                raise InputError(
                    f"The {what} {name!r} has shape {np.shape(old)}, not {value.shape}.", about=name
                )
            changes[name] = self.change(name, old, value, step.named(name))
        changed = with_fields(tree, changes, what)
        return changed if isinstance(tree, Overlapping) else _derived_if_needed(tree, changed, names)


class OnParameters(_ByName):
    @property
    def changed_parameters(self) -> dict[str, Any]:
        return self.values

    def parameters(self, params: Params, step: Step) -> Params:
        return self.changed(params, "parameter", step)


class ParameterChange(OnParameters):
    """Sets parameters: `ParameterChange(gravity=12.0)`. With `start=` it is a step change."""

    continuous = False

    def change(self, name: str, old: jax.Array, value: jax.Array, step: Step) -> jax.Array:
        return value

    def check(self, adapter: Adapter, params: Params, horizon: int) -> None:
        super().check(adapter, params, horizon)
        check_exact(params, self.values, "parameter")


class ParameterScale(OnParameters):
    """Multiplies nominal parameters: `ParameterScale(masspole=1.1)`."""

    def change(self, name: str, old: jax.Array, value: jax.Array, step: Step) -> jax.Array:
        return old * value

    def check_alone(self, params: Params) -> None:
        _refuse_zeros(self, params)


class _Varying(OnParameters):
    """Adds each value times a course over time. With `relative`, values are shares of nominal."""

    relative: bool = field(False, kw_only=True)
    needs_time = True

    def course(self, shape: tuple[int, ...], step: Step) -> jax.Array:
        raise NotImplementedError

    def change(self, name: str, old: jax.Array, value: jax.Array, step: Step) -> jax.Array:
        return old + (old * value if self.relative else value) * self.course(np.shape(old), step)

    def check_alone(self, params: Params) -> None:
        if self.relative:
            _refuse_zeros(self, params)


class ParameterDrift(_Varying):
    """Parameters move from nominal by their value each step."""

    def course(self, shape: tuple[int, ...], step: Step) -> jax.Array:
        return step.elapsed


class ParameterCycle(_Varying):
    """Parameters follow a sine about nominal, with their value as amplitude and `period` in steps."""

    period: Any = field(least=2.001, single=True, kw_only=True)  # 2 steps would meet only zeros.

    def course(self, shape: tuple[int, ...], step: Step) -> jax.Array:
        return jnp.sin(2 * jnp.pi * step.elapsed / self.period)


class ParameterWalk(_Varying):
    """Parameters wander from nominal by independent normal steps, with their value as deviation."""

    def course(self, shape: tuple[int, ...], step: Step) -> jax.Array:
        move = jnp.where(step.elapsed > 0, step.normal(shape), 0)
        return step.remember("walk", step.recall("walk", jnp.zeros(shape)) + move)


class _OnState(_ByName):
    def state(self, state: State, step: Step) -> State:
        return self.changed(state, "state field", step)

    def check_is_read(self, is_read: bool) -> None:
        for name in [name for name, read in self.values.items() if not read]:
            raise InputError(
                f"The episode never reads the state field {name!r}, so pushing it has no effect.",
                about=name,
            )


class StatePush(_OnState):
    """Adds to state fields on each step that it acts: `StatePush(theta_dot=1.0, start=50, stop=51)`."""

    def change(self, name: str, old: jax.Array, value: jax.Array, step: Step) -> jax.Array:
        return old + value


class StateNoise(_OnState):
    """Random pushes: adds normal draws to fields of the state, with their value as deviation."""

    def change(self, name: str, old: jax.Array, value: jax.Array, step: Step) -> jax.Array:
        return old + value * step.normal(np.shape(old))


def _refuse_zeros(part: OnParameters, params: Params) -> None:
    for name in [name for name in part.values if not np.any(get_field(params, name, "parameter"))]:
        fault = (
            f"The parameter {name!r} is 0, so a multiple of it has no effect. Set it with ParameterChange."
        )
        raise InputError(fault, about=name)


def _derived_if_needed(tree: Any, changed: Any, names: list[str]) -> Any:
    """Fields that follow the named ones may have been set by hand. They stay so while those do not change."""
    olds, news = named_fields(tree), named_fields(changed)
    if all(name in names or new is olds[name] for name, new in news.items()):
        return changed
    is_same = every([jnp.all(news[name] == olds[name]) for name in names])
    return jax.tree.map(lambda old, new: new if new is old else jnp.where(is_same, old, new), tree, changed)
