"""The two environments of stable-gym that Stable Learning Control's papers use. Their reward is a cost."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from jaxrobust.core.gymnax import environment, spaces

_GREATEST = float(jnp.finfo(jnp.float32).max)


@struct.dataclass
class OscillatorState(environment.EnvState):
    mrna: Any
    proteins: Any


@struct.dataclass
class OscillatorParams(environment.EnvParams):
    """For each of the three genes."""

    K1: float = 1.0  # The dissociation constant.
    K2: float = 1.0
    K3: float = 1.0
    a1: float = 1.6  # The promoter's greatest strength.
    a2: float = 1.6
    a3: float = 1.6
    gamma1: float = 0.16  # The mRNA's rate of decay.
    gamma2: float = 0.16
    gamma3: float = 0.16
    beta1: float = 0.16  # The protein's rate of production.
    beta2: float = 0.16
    beta3: float = 0.16
    c1: float = 0.06  # The protein's rate of decay.
    c2: float = 0.06
    c3: float = 0.06
    b1: float = 5.0  # The strength of the light that controls it.
    b2: float = 5.0
    b3: float = 5.0
    delta1: float = 0.0  # The bound of uniform noise on each value of the state.
    delta2: float = 0.0
    delta3: float = 0.0
    delta4: float = 0.0
    delta5: float = 0.0
    delta6: float = 0.0
    dt: float = 1.0
    max_cost: float = 100.0
    clip_action: bool = True
    max_steps_in_episode: int = 400


class Oscillator(environment.Environment[OscillatorState, OscillatorParams]):
    """Three genes that repress each other in a ring. Light must make the first protein follow a sine."""

    worse = "higher"

    def step_env(
        self, key: jax.Array, state: OscillatorState, action: Any, params: OscillatorParams
    ) -> tuple[Any, ...]:
        def each(name: str, count: int = 3) -> jax.Array:
            return jnp.stack([getattr(params, f"{name}{n + 1}") for n in range(count)])

        mrna, proteins = state.mrna, state.proteins
        light = jnp.where(params.clip_action, jnp.clip(action, 0, 1), action)
        transcribed = each("a") / (each("K") + jnp.roll(proteins, 1) ** 2) + each("b") * light
        rates = jnp.r_[transcribed - each("gamma") * mrna, each("beta") * mrna - each("c") * proteins]
        noise = each("delta", 6) * jax.random.uniform(key, (6,), minval=-1)
        values = jnp.maximum(jnp.r_[mrna, proteins] + params.dt * rates + noise, 0)
        state = OscillatorState(time=state.time + 1, mrna=values[:3], proteins=values[3:])
        observation = self.get_obs(state, params)
        reference, error = observation[-2:]
        info = {"reference": reference, "state_of_interest": values[3], "reference_error": error}
        return observation, state, error**2, error**2 > params.max_cost, info

    def reset_env(self, key: jax.Array, params: OscillatorParams) -> tuple[jax.Array, OscillatorState]:
        mrna, proteins = jax.random.uniform(key, (2, 3), maxval=5)
        state = OscillatorState(time=jnp.int32(0), mrna=mrna, proteins=proteins)
        return self.get_obs(state, params), state

    def get_obs(self, state: OscillatorState, params: Any = None, key: Any = None) -> jax.Array:
        reference = 8 + 7 * jnp.sin(2 * jnp.pi * state.time * (params or self.default_params).dt / 200)
        return jnp.r_[state.mrna, state.proteins, reference, state.proteins[0] - reference]

    @property
    def name(self) -> str:
        return "Oscillator-v1"

    @property
    def default_params(self) -> OscillatorParams:
        return OscillatorParams()

    @property
    def num_actions(self) -> int:
        return 3

    def action_space(self, params: Any = None) -> spaces.Box:
        return spaces.Box(0.0, 1.0, (3,), jnp.float32)

    def observation_space(self, params: Any = None) -> spaces.Box:
        return spaces.Box(jnp.array([0.0] * 7 + [-_GREATEST]), _GREATEST, (8,), jnp.float32)


@struct.dataclass
class CartPoleCostState(environment.EnvState):
    x: Any
    x_dot: Any
    theta: Any
    theta_dot: Any


@struct.dataclass
class CartPoleCostParams(environment.EnvParams):
    gravity: float = 9.8
    masscart: float = 1.0
    masspole: float = 0.1
    length: float = 1.0  # Of the whole pole.
    force_mag: float = 20.0
    tau: float = 0.02
    max_cost: float = 100.0
    clip_action: bool = True
    max_steps_in_episode: int = 250


class CartPoleCost(environment.Environment[CartPoleCostState, CartPoleCostParams]):
    """A cart-pole with a continuous force, which pays for its distance from the middle and from upright."""

    worse, start_fields = "higher", ("x", "x_dot", "theta", "theta_dot")
    _FARTHEST, _STEEPEST = 10.0, math.radians(20)

    def step_env(
        self, key: jax.Array, state: CartPoleCostState, action: Any, params: CartPoleCostParams
    ) -> tuple[Any, ...]:
        limit = jnp.where(params.clip_action, params.force_mag, jnp.inf)
        force = jnp.clip(jnp.reshape(action, ()), -limit, limit)
        mass, half = params.masscart + params.masspole, params.length / 2
        sin, cos = jnp.sin(state.theta), jnp.cos(state.theta)
        push = (force + params.masspole * half * state.theta_dot**2 * sin) / mass
        turning = (params.gravity * sin - cos * push) / (half * (4 / 3 - params.masspole * cos**2 / mass))
        rates = state.x_dot, push - params.masspole * half * turning * cos / mass, state.theta_dot, turning
        observation = self.get_obs(state) + params.tau * jnp.stack(rates)
        state = CartPoleCostState(state.time + 1, *observation)
        cost = (state.x / self._FARTHEST) ** 2 + 20 * (state.theta / self._STEEPEST) ** 2
        fell = (
            (abs(state.x) > self._FARTHEST) | (abs(state.theta) > self._STEEPEST) | (cost > params.max_cost)
        )
        watched = observation[::2]
        info = {"reference": jnp.zeros(2), "state_of_interest": watched, "reference_error": -watched}
        return observation, state, jnp.where(fell, params.max_cost, cost), fell, info

    def reset_env(self, key: jax.Array, params: CartPoleCostParams) -> tuple[jax.Array, CartPoleCostState]:
        observation = jax.random.uniform(key, (4,), minval=-1) * jnp.array([5, 0.2, 0.2, 0.2])
        return observation, CartPoleCostState(jnp.int32(0), *observation)

    def get_obs(self, state: CartPoleCostState, params: Any = None, key: Any = None) -> jax.Array:
        return jnp.stack([state.x, state.x_dot, state.theta, state.theta_dot])

    def time_step(self, params: CartPoleCostParams) -> float:
        return params.tau

    @property
    def name(self) -> str:
        return "CartPoleCost-v1"

    @property
    def default_params(self) -> CartPoleCostParams:
        return CartPoleCostParams()

    @property
    def num_actions(self) -> int:
        return 1

    def action_space(self, params: Any = None) -> spaces.Box:
        limit = (params or self.default_params).force_mag
        return spaces.Box(-limit, limit, (1,), jnp.float32)

    def observation_space(self, params: Any = None) -> spaces.Box:
        return spaces.Box(-_GREATEST, _GREATEST, (4,), jnp.float32)
