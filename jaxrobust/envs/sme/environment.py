"""The SME's dynamics, optimal policy and score."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrobust.core.errors import InputError, real_number, whole_number
from jaxrobust.core.gymnax import environment, spaces
from jaxrobust.envs.sme.task import draw_task, layer_sizes

_MOST_CHANNELS = 4096
_MOST_LAYERS = 1000
_MOST_WEIGHTS = 50_000_000


@struct.dataclass
class SMEState(environment.EnvState):
    channels: Any  # [states]
    bank: Any  # Scores not yet paid.
    shown_bank: Any  # The bank before the last step's score, which is what the observation shows.


@struct.dataclass(kw_only=True)
class SMEParams(environment.EnvParams):
    max_steps_in_episode: int
    episode_length: int  # It also scales the observed step number, whatever horizon an evaluation sets.
    reward_every: int
    min_reward: float
    kill_threshold: float
    initial_state: Any  # [states]
    transition_weights: Any  # [actions, states]
    transition_bias: Any  # [states]
    layers: tuple[Any, ...]  # The optimal policy's, each [inputs, outputs].
    _has_horizon: bool = struct.field(pytree_node=False, default=False)


def _replace(params: SMEParams, **changes: Any) -> SMEParams:
    """Episodes last `episode_length` steps, but no more than a horizon that has been set."""
    if "max_steps_in_episode" in changes:
        changes["_has_horizon"] = True
    elif (length := changes.get("episode_length")) is not None:
        most = params.max_steps_in_episode
        changes["max_steps_in_episode"] = jnp.minimum(length, most) if params._has_horizon else length
    return dataclasses.replace(params, **changes)


SMEParams.replace = _replace  # Flax overwrites one in the class.


def optimal_action(layers: Sequence[jax.Array], channels: jax.Array) -> jax.Array:
    for weights in layers:
        channels = 0.5 + 0.5 * jax.lax.erf(
            jnp.dot(channels - 0.5, weights, precision="highest") / math.sqrt(2)
        )
    return channels


def score(action: jax.Array, optimal: jax.Array) -> jax.Array:
    """1 for the optimal action, falling to 0 at a mean error of a quarter. The regret is 1 minus this."""
    return jnp.maximum(0, 1 - 4 * abs(action - optimal).mean(axis=-1))


class SME(environment.Environment[SMEState, SMEParams]):
    """A Synthetic Monitoring Environment (arXiv 2603.06252). A seed gives the same task as in sme-rl."""

    start_fields = ("channels",)

    def __init__(
        self,
        n_state_channels: int,
        n_action_channels: int,
        episode_length: int = 100,
        reward_every: int = 1,
        min_reward: float = 0.0,
        kill_threshold: float = 0.0,
        policy_complexity: int = 1,
        seed: int = 1,
        same_initial_state: bool = False,
    ) -> None:
        self.n_state_channels = whole_number("n_state_channels", n_state_channels, 1, _MOST_CHANNELS)
        self.n_action_channels = whole_number("n_action_channels", n_action_channels, 1, _MOST_CHANNELS)
        self.policy_complexity = whole_number("policy_complexity", policy_complexity, 1, _MOST_LAYERS)
        self.seed = whole_number("seed", seed, 0, 2**32 - 1)
        if same_initial_state not in (True, False):
            raise InputError(f"same_initial_state must be true or false, not {same_initial_state!r}.")
        self.same_initial_state = bool(same_initial_state)
        sizes = self.n_state_channels, self.n_action_channels, self.policy_complexity
        if (weights := sum(map(math.prod, layer_sizes(*sizes)))) > _MOST_WEIGHTS:
            raise InputError(
                f"The optimal policy would have {weights:,} weights; the limit is {_MOST_WEIGHTS:,}."
            )
        episode_length = whole_number("episode_length", episode_length, 1, 2**31 - 1)
        self._params = SMEParams(
            max_steps_in_episode=episode_length,
            episode_length=episode_length,
            reward_every=whole_number("reward_every", reward_every, 1, 2**31 - 1),
            min_reward=real_number("min_reward", min_reward),
            kill_threshold=real_number("kill_threshold", kill_threshold),
            **jax.tree.map(lambda x: x.astype(np.float32), draw_task(self.seed, *sizes))._asdict(),
        )

    def step_env(
        self, key: jax.Array, state: SMEState, action: Any, params: SMEParams
    ) -> tuple[jax.Array, SMEState, jax.Array, jax.Array, dict[str, Any]]:
        action = jnp.reshape(action, self.n_action_channels)
        optimal = optimal_action(params.layers, state.channels)
        earned = score(action, optimal)
        counted = jnp.where(earned > params.min_reward, earned, 0)
        shift = params.transition_bias + jnp.dot(action, params.transition_weights, precision="highest")
        moved, time, bank = state.channels + shift, state.time + 1, state.bank + counted
        due = (time % params.reward_every == 0) | (time >= params.max_steps_in_episode)
        state = SMEState(time, 2 * abs(moved - jnp.round(moved)), jnp.where(due, 0, bank), state.bank)
        info = {"optimal_action": optimal, "score": earned, "regret": 1 - earned}
        return (
            self.get_obs(state, params),
            state,
            jnp.where(due, bank, 0),
            counted < params.kill_threshold,
            info,
        )

    def reset_env(self, key: jax.Array, params: SMEParams) -> tuple[jax.Array, SMEState]:
        drawn = jax.random.uniform(key, (self.n_state_channels,))
        return self.reset_at(jnp.asarray(params.initial_state) if self.same_initial_state else drawn, params)

    def reset_at(self, channels: jax.Array, params: SMEParams) -> tuple[jax.Array, SMEState]:
        state = SMEState(jnp.int32(0), channels, jnp.float32(0), jnp.float32(0))
        return self.get_obs(state, params), state

    def get_obs(self, state: SMEState, params: Any = None, key: Any = None) -> jax.Array:
        params = params or self._params
        extras = jnp.stack([state.time / params.episode_length, state.shown_bank / params.reward_every])
        return jnp.concatenate([state.channels, extras])

    @property
    def name(self) -> str:
        return "SME-v0"

    @property
    def default_params(self) -> SMEParams:
        return self._params

    @property
    def num_actions(self) -> int:
        return self.n_action_channels

    def action_space(self, params: SMEParams | None = None) -> spaces.Box:
        return spaces.Box(0.0, 1.0, (self.n_action_channels,), jnp.float32)

    def observation_space(self, params: SMEParams | None = None) -> spaces.Box:
        return spaces.Box(0.0, 1.0, (self.n_state_channels + 2,), jnp.float32)

    def state_space(self, params: SMEParams) -> spaces.Dict:
        bank = spaces.Box(0.0, params.reward_every, (), jnp.float32)
        channels = spaces.Box(0.0, 1.0, (self.n_state_channels,), jnp.float32)
        time = spaces.Discrete(params.max_steps_in_episode + 1)
        return spaces.Dict({"channels": channels, "bank": bank, "shown_bank": bank, "time": time})
