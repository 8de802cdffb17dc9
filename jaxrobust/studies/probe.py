"""Probes of an SME: single decisions scored against the optimum, inside and outside the unit cube."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrobust.disturbances.conditions import is_sweep
from jaxrobust.draws import Draws, checked_key, seed_key
from jaxrobust.envs.registry import env_name, resolve
from jaxrobust.envs.sme import SME, SMEParams, optimal_action, score
from jaxrobust.errors import InputError, real_number, whole_number
from jaxrobust.measures import Last, Measure
from jaxrobust.policies.policy import as_policy
from jaxrobust.results.probes import REGIONS, ProbeResult, score_table
from jaxrobust.studies.cases import Cases
from jaxrobust.studies.evaluate import traced_outcomes
from jaxrobust.studies.groups import World
from jaxrobust.studies.plan import Plan
from jaxrobust.studies.setup import Setup

_MOST_VALUES = 1_000_000_000  # Numbers in a result's arrays, for one condition.


def probe(
    env: Any,
    policy: Any,
    disturbance: Any = None,
    *,
    probes: int = 10_000,
    channel_min: float = 0.0,
    channel_max: float = 1.0,
    wd_weight: float = 0.5,
    seed: int = 0,
    params: Any = None,
    baseline: bool = True,
    progress: bool = True,
) -> ProbeResult:
    """Score a policy's actions on states within the training distribution (WD) and outside it (OOD).

    A share `wd_weight` of the probes is uniform in the unit cube. The others lie at a uniformly drawn L∞
    distance from it, within [`channel_min`, `channel_max`]. A list of disturbances adds an axis of
    conditions to the result, with the baseline first.
    """
    setup, cases, within, reach = _prepare(
        env, params, seed_key(seed), probes, channel_min, channel_max, wd_weight
    )
    many = is_sweep(disturbance)
    plan = Plan([World(setup, cases)], as_policy(policy), disturbance, baseline and many)
    [(_, outcomes)] = plan.outcomes(progress)
    scores = outcomes["episode_return"]
    settings = plan.describe() | {
        "seed": int(seed),
        "probes": cases.count,
        "channel_min": float(channel_min),
        "channel_max": float(channel_max),
        "wd_weight": float(wd_weight),
        "within": within,
        "reach": reach,
        "keys": ["condition", "region"] if many else ["region"],
        "intervals": "95% intervals.",
    }
    summary = score_table(
        dict(zip(REGIONS, np.split(scores, [within], axis=1), strict=True)), "region", settings
    )
    arrays = {"optimal_actions": outcomes["optimal_action"], "actions": outcomes["action"], "scores": scores}
    arrays = {name: values if many else values[0] for name, values in arrays.items()}
    arrays |= {"states": outcomes["state"][0], "distances": outcomes["distance"][0]}
    return ProbeResult(settings, {"summary": summary}, arrays)


class ProbeScores(NamedTuple):
    """Each gains a leading axis of conditions for a sweep."""

    within: jax.Array  # The mean score. NaN if there is no such probe, or if one is invalid.
    outside: jax.Array
    scores: jax.Array  # [probes], those within first.


def probe_scores(
    key: jax.Array,
    env: Any,
    params: Any,
    policy: Any,
    disturbance: Any = None,
    *,
    probes: int = 10_000,
    channel_min: float = 0.0,
    channel_max: float = 1.0,
    wd_weight: float = 0.5,
) -> ProbeScores:
    """`probe` as a pure function, for use under `jit`, `scan` and `vmap`. It adds no baseline."""
    arguments = probes, channel_min, channel_max, wd_weight
    setup, cases, within, _ = _prepare(env, params, checked_key(key), *arguments, details=False)
    scores = traced_outcomes(setup, policy, disturbance, cases)["episode_return"]
    return ProbeScores(scores[..., :within].mean(-1), scores[..., within:].mean(-1), scores)


@struct.dataclass(kw_only=True)
class _ProbeParams(SMEParams):
    room_below: float  # How far this probe may lie below 0, and above 1.
    room_above: float


class _Probes(SME):
    """An SME whose episodes are one decision at a probe state, rewarded with its score."""

    def __init__(self, env: SME, params: _ProbeParams) -> None:
        self.__dict__ = {**vars(env), "_params": params}

    def reset_env(self, key: jax.Array, params: Any) -> tuple[jax.Array, Any]:
        draws, count = Draws(jax.random.key_data(key), 0), self.n_state_channels
        below, above = params.room_below, params.room_above
        distance = draws.uniform("distance") * jnp.maximum(below, above)
        low, high = -jnp.minimum(distance, below), 1 + jnp.minimum(distance, above)
        point = low + (high - low) * draws.uniform("point", (count,))
        # One channel moves onto a face at that distance, on a side that has room for it.
        upper = (distance <= above) & ((distance > below) | (draws.uniform("side") < 0.5))
        moved = (jnp.arange(count) == jnp.floor(draws.uniform("channel") * count)) & (distance > 0)
        return self.reset_at(jnp.where(moved, jnp.where(upper, high, low), point), params)

    def step_env(self, key: jax.Array, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
        optimal = optimal_action(params.layers, state.channels)
        return self.get_obs(state, params), state, score(action, optimal), False, {"optimal_action": optimal}


_DETAILS: dict[str, Measure] = {
    "state": Last(lambda step: step.state.channels),
    "distance": Last(lambda step: jnp.maximum(abs(step.state.channels - 0.5).max() - 0.5, 0)),
    "optimal_action": Last(lambda step: step.info["optimal_action"]),
    "action": Last(lambda step: step.applied_action),
}


def _prepare(
    env: Any,
    params: Any,
    key: jax.Array,
    probes: Any,
    least: Any,
    most: Any,
    wd_weight: Any,
    details: bool = True,
) -> tuple[Setup, Cases, int, float]:
    """Also returns how many probes are within, and how far the others reach."""
    env, params = resolve(env, params)
    if not isinstance(env, SME):
        raise InputError(f"Probes need the known optimum of an SME-v0, which {env_name(env)} does not have.")
    count = whole_number(
        "probes", probes, most=_MOST_VALUES // (env.n_state_channels + 2 * env.n_action_channels)
    )
    below = -real_number("channel_min", least, -1e6, 0) or 0.0
    above = real_number("channel_max", most, 1, 1e6) - 1
    share = real_number("wd_weight", wd_weight, 0, 1)
    within = math.floor(count * share) if below or above else count
    outside = np.arange(count) >= within
    rooms = {"room_below": outside * np.float32(below), "room_above": outside * np.float32(above)}
    params = _ProbeParams(**vars(params), room_below=0.0, room_above=0.0)
    setup = Setup.of(_Probes(env, params), params, key, horizon=1)
    setup = dataclasses.replace(setup, measures=_DETAILS if details else {})
    return setup, dataclasses.replace(Cases.of(count), params=rooms), within, max(below, above)
