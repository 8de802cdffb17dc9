"""A room with an on/off heater, after Tensorforce's temperature controller."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrobust.core.errors import real_number
from jaxrobust.core.gymnax import environment, spaces


@struct.dataclass
class ThermostatState(environment.EnvState):
    temperature: Any


@struct.dataclass
class ThermostatParams(environment.EnvParams):
    tau: float = 3.0  # The room's time constant, in steps.
    target: float = 0.5
    band: float = 0.1  # How far from the target the temperature may be at no cost.
    max_steps_in_episode: int = 150


class Thermostat(environment.Environment[ThermostatState, ThermostatParams]):
    """Keep the temperature near a target. Action 1 heats it toward 1, and action 0 lets it cool toward 0."""

    start_fields = ("temperature",)

    def __init__(self, tau: float = 3.0, target: float = 0.5, band: float = 0.1) -> None:
        self._params = ThermostatParams(
            tau=real_number("tau", tau, least=0),
            target=real_number("target", target),
            band=real_number("band", band, least=0),
        )

    def step_env(
        self, key: jax.Array, state: ThermostatState, action: Any, params: ThermostatParams
    ) -> tuple[jax.Array, ThermostatState, jax.Array, jax.Array, dict[str, Any]]:
        heater = jnp.asarray(action, float).reshape(())
        temperature = heater + (state.temperature - heater) * jnp.exp(jnp.divide(-1, params.tau))
        error = temperature - params.target
        state = ThermostatState(time=state.time + 1, temperature=temperature)
        info = {"reference": jnp.asarray(params.target), "reference_error": error}
        return self.get_obs(state), state, jnp.minimum(0, params.band - abs(error)), jnp.bool(False), info

    def reset_env(self, key: jax.Array, params: ThermostatParams) -> tuple[jax.Array, ThermostatState]:
        state = ThermostatState(time=jnp.int32(0), temperature=jax.random.uniform(key))
        return self.get_obs(state), state

    def get_obs(self, state: ThermostatState, params: Any = None, key: Any = None) -> jax.Array:
        return jnp.reshape(state.temperature, 1)

    def is_terminated(self, state: ThermostatState, params: ThermostatParams) -> jax.Array:
        return jnp.bool(False)

    def starts(self, params: ThermostatParams | None = None) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Every hundredth of the range, ends included, all equally likely."""
        return {"temperature": np.arange(101) / 100}, np.full(101, 1 / 101)

    @property
    def name(self) -> str:
        return "Thermostat-v0"

    @property
    def default_params(self) -> ThermostatParams:
        return self._params

    @property
    def num_actions(self) -> int:
        return 2

    def action_space(self, params: ThermostatParams | None = None) -> spaces.Discrete:
        return spaces.Discrete(2)

    def observation_space(self, params: ThermostatParams | None = None) -> spaces.Box:
        return spaces.Box(0.0, 1.0, (1,), jnp.float32)

    def state_space(self, params: ThermostatParams) -> spaces.Dict:
        time = spaces.Discrete(params.max_steps_in_episode + 1)
        return spaces.Dict({"temperature": spaces.Box(0.0, 1.0, (), jnp.float32), "time": time})
