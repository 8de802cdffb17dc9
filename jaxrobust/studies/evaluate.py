"""`evaluate` and its pure form, `rollout`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.disturbances.conditions import as_conditions, is_sweep
from jaxrobust.draws import checked_key, seed_key
from jaxrobust.engine.episode import Ending
from jaxrobust.errors import InputError, whole_number
from jaxrobust.fields import is_concrete
from jaxrobust.measures import Measure
from jaxrobust.policies.policy import as_policy
from jaxrobust.results.result import Result
from jaxrobust.studies.binding import Binding, as_scenario
from jaxrobust.studies.cases import Cases, read_starts
from jaxrobust.studies.groups import World
from jaxrobust.studies.history import recorded
from jaxrobust.studies.limits import check_draws, check_size
from jaxrobust.studies.plan import Plan
from jaxrobust.studies.setup import Setup, Success
from jaxrobust.studies.streaming import Folder

DEFAULT_EPISODES = 1000
_DRAWN_AT_ONCE = 1 << 20


def evaluate(
    env: Any,
    policy: Any,
    disturbance: Any = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    params: Any = None,
    horizon: int | None = None,
    baseline: bool = True,
    scenario: Any = None,
    mapping: Mapping[str, str] | None = None,
    sampling: str = "random",
    starts: Any = None,
    success: Success = None,
    metrics: Mapping[str, Measure] | None = None,
    record: int = 0,
    progress: bool = True,
    out: Folder | None = None,
) -> Result:
    """Run a policy under each condition. Episode i meets the same random draws in all of them.

    Args:
        env: An id or a gymnax environment.
        policy: A `Policy`, a `MemoryPolicy`, an `observation -> action` function, or a dict of those or
            of lists of those, one for each training seed.
        disturbance: One, or a list such as `sweep` gives.
        episodes: For each condition. By default 1,000, or one for each of `starts`.
        seed: Chooses every random draw.
        params: The environment's parameters, or a dict of changes to its defaults.
        horizon: The most steps in an episode, by default the environment's own limit.
        baseline: Whether an undisturbed condition comes first.
        scenario: A `Scenario`, or a dict, text or file for one. It is drawn once for each episode.
        mapping: What the scenario's keys drive, where their names do not say.
        sampling: How the scenario is drawn: random, sobol or latin.
        starts: Start states, as a dict of state fields. Each gets an equal run of episodes.
        success: A function of the last `Transition`, or "terminated" or "truncated".
        metrics: Measures by name, each of which becomes a column.
        record: How many of each condition's first episodes to keep step by step.
        progress: Whether long work shows a progress bar.
        out: A folder that the episodes stream to. The same call goes on from what is there.
    """
    key = seed_key(seed)
    setup = Setup.of(env, params, key, horizon, success, metrics)
    scenario = None if scenario is None else as_scenario(scenario)
    if episodes is not None:
        check_size(whole_number("episodes", episodes), policy, disturbance, baseline, out)
    cases = _cases(setup, key, episodes, starts, scenario, mapping, sampling)
    plan = Plan([World(setup, cases)], policy, disturbance, baseline)
    settings = {"seed": int(seed), "episodes": cases.count, "metrics": list(metrics or {})}
    if scenario is not None:
        settings |= {"scenario": scenario.yaml, "scenario_id": scenario.stored_as}
        settings |= {"mapping": dict(mapping or {}), "sampling": sampling}
    return recorded(plan.run(Result, settings, record, progress, out=out), scenario, out)


class Rollout(NamedTuple):
    """Arrays [episodes], or [conditions, episodes] for a sweep."""

    episode_return: jax.Array  # NaN for an invalid episode.
    length: jax.Array
    ending: jax.Array  # Values of `Ending`.
    success: jax.Array | None  # None where it is not defined.
    metrics: dict[str, jax.Array]


def rollout(
    key: jax.Array,
    env: Any,
    params: Any,
    policy: Any,
    disturbance: Any = None,
    *,
    episodes: int,
    horizon: Any = None,
    scenario: Any = None,
    mapping: Mapping[str, str] | None = None,
    sampling: str = "random",
    success: Success = None,
    metrics: Mapping[str, Measure] | None = None,
) -> Rollout:
    """`evaluate` as a pure function, for use under `jit`, `scan` and `vmap`. It adds no baseline.

    `jax.random.key(s)` gives the episodes of `evaluate(seed=s)`.
    """
    key = checked_key(key)
    if isinstance(episodes, jax.core.Tracer):
        raise InputError("episodes sets the shape of the result, so it must be static under jit.")
    setup = Setup.of(env, params, key, horizon, success, metrics)
    cases = _cases(setup, key, episodes, None, scenario, mapping, sampling)
    outcomes = traced_outcomes(setup, policy, disturbance, cases)
    core = [outcomes.pop(name, None) for name in Rollout._fields[:-1]]
    result = Rollout(*core, metrics=outcomes)  # type: ignore[arg-type,misc]
    return result._replace(ending=jnp.minimum(result.ending, Ending.INVALID.value))


def traced_outcomes(setup: Setup, policy: Any, disturbance: Any, cases: Cases) -> dict[str, jax.Array]:
    jobs = setup.jobs(as_policy(policy), as_conditions(disturbance), cases)
    outcomes = jobs[0][1].outcomes()
    if len(jobs) > 1:
        order = np.argsort([position for positions, _ in jobs for position in positions])
        others = [job.outcomes() for _, job in jobs[1:]]
        outcomes = jax.tree.map(lambda *parts: jnp.concatenate(parts)[order], outcomes, *others)
    return outcomes if is_sweep(disturbance) else {name: values[0] for name, values in outcomes.items()}


def _cases(
    setup: Setup, key: jax.Array, episodes: Any, starts: Any, scenario: Any, mapping: Any, sampling: str
) -> Cases:
    if starts is None:
        cases = Cases.of(DEFAULT_EPISODES if episodes is None else episodes)
    else:
        start = read_starts(setup.env, setup.params, starts)
        count = len(next(iter(start.values())))
        repeats, rest = divmod(count if episodes is None else whole_number("episodes", episodes), count)
        if rest:
            raise InputError(f"episodes must be a multiple of the {count} starts, so that each counts alike.")
        cases = Cases.at(start, repeats)
    if scenario is not None:
        binding = Binding(scenario, setup.env, setup.params, mapping)
        check_draws(cases.count, len(binding.scenario.dimensions))
        if sampling == "random" and cases.count > _DRAWN_AT_ONCE and is_concrete(key):
            return binding.bind(cases, _drawn_in_pieces(binding.scenario, key, cases.count))
        return binding.draw(cases, key, sampling)
    if mapping or sampling != "random":
        raise InputError("mapping and sampling say how a scenario is used, but there is no scenario.")
    return cases


def _drawn_in_pieces(scenario: Any, key: jax.Array, count: int) -> dict[str, Any]:
    """`scenario.sample(key, count)`, whose temporary arrays would be several times as large as its draws."""
    sample: Any = None
    for first in range(0, count, _DRAWN_AT_ONCE):
        first = min(first, count - _DRAWN_AT_ONCE)  # The last piece overlaps, to keep one compiled shape.
        piece = scenario.sample_at(key, np.arange(first, first + _DRAWN_AT_ONCE))
        sample = sample or jax.tree.map(lambda x: np.empty((count, *x.shape[1:]), x.dtype), piece)
        for whole, values in zip(jax.tree.leaves(sample), jax.tree.leaves(piece), strict=True):
            whole[first : first + _DRAWN_AT_ONCE] = values
    return sample
