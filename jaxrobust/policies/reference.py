"""Reference policies for the SME and the thermostat."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrobust.core.errors import InputError
from jaxrobust.envs.registry import resolve
from jaxrobust.envs.sme import SME, optimal_action
from jaxrobust.envs.thermostat import Thermostat
from jaxrobust.policies.policy import Policy


def optimal(env: Any, params: Any = None) -> Policy:
    """An SME's optimal policy."""
    params = _params_of(SME, "optimal", env, params)
    return Policy(_optimal, params.layers, name="optimal")


def bang_bang(env: Any, params: Any = None) -> Policy:
    """Heats while the temperature is below the target that the thermostat had when this was made."""
    params = _params_of(Thermostat, "bang_bang", env, params)
    return Policy(_bang_bang, params.target, name="bang_bang")


def _optimal(layers: Any, observation: jax.Array, key: jax.Array) -> jax.Array:
    return optimal_action(layers, observation[..., :-2])


def _bang_bang(target: Any, observation: jax.Array, key: jax.Array) -> jax.Array:
    return (observation[..., 0] < target).astype(jnp.int32)


def _params_of(kind: type, agent: str, env: Any, params: Any) -> Any:
    adapter, params = resolve(env, params)
    if not isinstance(adapter.env, kind):
        raise InputError(f"The {agent} agent is for {kind.__name__}-v0, not {adapter.name}.")
    return params
