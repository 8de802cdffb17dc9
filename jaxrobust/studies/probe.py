"""Probes of an SME: single decisions scored against the optimum, inside and outside the unit cube."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrobust.core.aliases import Env, Params
from jaxrobust.core.courses import COURSE
from jaxrobust.core.draws import Draws, checked_key
from jaxrobust.core.errors import InputError, real_number, whole_number
from jaxrobust.core.measures import Last, Measure
from jaxrobust.core.outcomes import Outcomes, Reader
from jaxrobust.disturbances.conditions import is_sweep
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.setup import Setup
from jaxrobust.envs.registry import resolve
from jaxrobust.envs.sme import SME, SMEParams, optimal_action, score
from jaxrobust.results.probes import REGIONS, ProbeResult, score_table
from jaxrobust.results.several import Several
from jaxrobust.studies.evaluate import traced_outcomes
from jaxrobust.studies.machinery.contract import Common, Given, Study, study
from jaxrobust.studies.machinery.effects import without_effect
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.plan import Plan
from jaxrobust.studies.machinery.table_study import TableStudy

_ROUNDING = 1e-6  # Of a mean score.
_MOST_VALUES = 1_000_000_000  # Numbers in a result's arrays, for one condition.


@study
def probe(
    env: Env,
    policy: Any,
    disturbance: Any = None,
    *,
    probes: int = 10_000,
    channel_min: float = 0.0,
    channel_max: float = 1.0,
    wd_weight: float = 0.5,
    baseline: bool = True,
    **common: Unpack[Common],
) -> Study[ProbeResult]:
    """Score a policy's actions on states within the training distribution (WD) and outside it (OOD).

    A share `wd_weight` of the probes is uniform in the unit cube. The others lie at a uniformly drawn L∞
    distance from it, within [`channel_min`, `channel_max`]. A list of disturbances adds an axis of
    conditions to the result, with the baseline first. The other arguments are `evaluate`'s.
    """
    given, many = Given(**common), is_sweep(disturbance)
    setup, cases, within, reach = _prepare(given.setup(env), probes, channel_min, channel_max, wd_weight)
    if setup.sign < 0:
        raise InputError("A probe's score is 1 at the optimum, so lower is always worse.", about="worse")
    for name in setup.measures.keys() & {*_DETAILS, *_ARRAYS.values(), "score", "regret"}:
        raise InputError(f"{name!r} is already a figure of probes. Give the metric another name.", about=name)
    setup = dataclasses.replace(setup, measures=_DETAILS | setup.measures)
    settings = {
        "probes": cases.count,
        "channel_min": float(channel_min),
        "channel_max": float(channel_max),
        "wd_weight": float(wd_weight),
        "within": within,
        "reach": reach,
        "keys": ["condition", "region"] if many else ["region"],
        "metrics": list(given.metrics),
        "intervals": "95% intervals.",
    }
    plan = Plan([Variant(setup, cases)], policy, disturbance, baseline and many)
    return _Probing(ProbeResult, given, plan, settings)


class _Probing(TableStudy[ProbeResult]):
    """Its results hold arrays, and so are whole in memory with a folder too."""

    def result(self, readers: Iterable[Reader], in_pieces: bool = False) -> Any:
        settings, results = self.plan.describe() | self.settings, []
        for group, read in zip(self.plan.groups, readers, strict=True):
            outcomes = read(slice(0, len(group.conditions)), slice(0, group.cases.count))
            arrays = {
                _ARRAYS.get(name, name): x
                for name, x in outcomes.items()
                if name not in ("length", "ending", COURSE)
            }
            own = {name: x for name, x in arrays.items() if name not in _ARRAYS.values() and x.ndim == 2}
            regions = dict(
                zip(REGIONS, (slice(settings["within"]), slice(settings["within"], None)), strict=True)
            )
            settings = dict(settings)
            if self.plan.baseline:
                differs = abs(np.mean(arrays["scores"] - arrays["scores"][0], -1)) > _ROUNDING
                settings["no_effect"] = without_effect(group, read, differs)[0].tolist()
            summary = score_table(arrays["scores"], regions, "region", settings, own)
            many = "condition" in settings["keys"]
            arrays = {
                name: x if many and name not in ("states", "distances") else x[0]
                for name, x in arrays.items()
            }
            actions = {"actions": group.setup.describe([job for _, job in group.jobs])["actions"]}
            results.append((group.keys, ProbeResult(settings | actions, {"summary": summary}, arrays)))
        return Several.of(results)

    def stored(self, result: Any) -> Iterator[Outcomes]:
        """Scores are capped, so actions tell more."""
        size = len(self.plan.groups), len(self.plan.conditions), self.settings["probes"], -1
        for scores, actions in zip(result.scores.reshape(size), result.actions.reshape(size), strict=True):
            yield {"episode_return": scores[..., 0], "action": actions}


class ProbeScores(NamedTuple):
    """Each gains a leading axis of conditions for a sweep."""

    within: jax.Array  # The mean score. NaN if there is no such probe, or if one is invalid.
    outside: jax.Array
    scores: jax.Array  # [probes], those within first.


def probe_scores(
    key: jax.Array,
    env: Env,
    params: Params,
    policy: Any,
    disturbance: Any = None,
    *,
    probes: int = 10_000,
    channel_min: float = 0.0,
    channel_max: float = 1.0,
    wd_weight: float = 0.5,
) -> ProbeScores:
    """`probe` as a pure function, for use under `jit`, `scan` and `vmap`. It adds no baseline."""
    setup = Setup.of(env, params, checked_key(key), inside="probe_scores")
    setup, cases, within, _ = _prepare(setup, probes, channel_min, channel_max, wd_weight)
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
_ARRAYS = {name: f"{name}s" for name in _DETAILS} | {"episode_return": "scores"}  # By outcome.


def _prepare(
    setup: Setup, probes: Any, least: Any, most: Any, wd_weight: Any
) -> tuple[Setup, Cases, int, float]:
    """The SME's `setup` made into one for probes. Also how many are within, and how far the others reach."""
    if not isinstance(env := setup.adapter.env, SME):
        raise InputError(
            f"Probes need the known optimum of an SME-v0, which {setup.adapter.name} does not have."
        )
    count = whole_number(
        "probes", probes, most=_MOST_VALUES // (env.n_state_channels + 2 * env.n_action_channels)
    )
    below = -real_number("channel_min", least, -1e6, 0) or 0.0
    above = real_number("channel_max", most, 1, 1e6) - 1
    share = real_number("wd_weight", wd_weight, 0, 1)
    within = math.floor(count * share) if below or above else count
    outside = np.arange(count) >= within
    rooms = {"room_below": outside * np.float32(below), "room_above": outside * np.float32(above)}
    fields: dict[str, Any] = (
        vars(setup.params) | dict.fromkeys(rooms, np.float32(0)) | {"max_steps_in_episode": np.int32(1)}
    )
    params = _ProbeParams(**fields)
    adapter, params = resolve(_Probes(env, params), params)
    setup = dataclasses.replace(setup, adapter=adapter, params=params, horizon=np.int32(1))
    return setup, dataclasses.replace(Cases.of(count), params=rooms), within, max(below, above)
