"""gymnax's classic tasks where they differ from Gymnasium's, or go stale when a parameter changes."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.classic_control import cartpole, continuous_mountain_car

from jaxrobust.envs.adapters.gymnax.wrapped import rewrapped

_DERIVED = {
    "total_mass": (("masscart", "masspole"), lambda cart, pole: cart + pole),
    "polemass_length": (("masspole", "length"), lambda pole, length: pole * length),
}


def with_cartpole_derived(params: Any, changes: dict[str, Any]) -> dict[str, Any]:
    """`changes`, and the new values of the parameters that are made of them."""
    derived = {
        name: derive(*(changes.get(each, getattr(params, each)) for each in inputs))
        for name, (inputs, derive) in _DERIVED.items()
        if changes.keys() & inputs
    }
    return derived | changes


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CartPoleParams(cartpole.EnvParams):
    """gymnax steps with `total_mass` and `polemass_length`, so they must follow what they are made of."""

    def replace(self, **changes: Any) -> "CartPoleParams":
        return dataclasses.replace(self, **with_cartpole_derived(self, changes))


class CartPole(cartpole.CartPole):
    @property
    def default_params(self) -> CartPoleParams:
        return CartPoleParams()

    def time_step(self, params: CartPoleParams) -> Any:
        return params.tau


class ContinuousMountainCar(continuous_mountain_car.ContinuousMountainCar):
    def step_env(self, key: jax.Array, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
        """Gymnasium's step. gymnax stops a car that rolls back at the goal, and not one at the left wall."""
        push = jnp.reshape(action, ())
        force = jnp.clip(push, params.min_action, params.max_action) * params.power
        velocity = state.velocity + force - jnp.cos(3 * state.position) * params.gravity
        velocity = jnp.clip(velocity, -params.max_speed, params.max_speed)
        position = jnp.clip(state.position + velocity, params.min_position, params.max_position)
        velocity = jnp.where((position <= params.min_position) & (velocity < 0), 0.0, velocity)
        state = state.replace(position=position, velocity=velocity, time=state.time + 1)
        arrived, info = self.is_terminated(state, params), {"discount": self.discount(state, params)}
        observation, state = self._apply_transition_gradient_policy(self.get_obs(state), state)
        return observation, state, 100 * arrived - 0.1 * push**2, arrived, info


_MENDED = {kind.__base__: kind for kind in (CartPole, ContinuousMountainCar)}


def mended(env: Any) -> Any:
    """`env`, with a faulty gymnax class replaced by ours, inside wrappers too."""
    if kind := _MENDED.get(type(env)):
        replacement = kind()
        replacement.__dict__ = dict(vars(env))
        return replacement
    return rewrapped(env, mended)


def mended_params(params: Any) -> Any:
    """gymnax's CartPole parameters as ours. A derived value still at its default was not meant."""
    if type(params) is not cartpole.EnvParams:
        return params
    values = vars(params).copy()
    for name, (inputs, derive) in _DERIVED.items():
        with jax.ensure_compile_time_eval():
            untouched = jnp.asarray(values[name], np.float32) == np.float32(getattr(CartPoleParams, name))
            values[name] = jnp.where(untouched, derive(*map(values.get, inputs)), values[name])
    return CartPoleParams(**values)
