"""`evaluate` and its pure form, `rollout`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Env, Params
from jaxrobust.core.draws import checked_key, seed_key
from jaxrobust.core.endings import Ending
from jaxrobust.core.errors import InputError, whole_number
from jaxrobust.core.fields import is_concrete
from jaxrobust.core.measures import Measure
from jaxrobust.disturbances.conditions import as_conditions, is_sweep
from jaxrobust.engine.binding import Binding, as_scenario
from jaxrobust.engine.cases import Cases, read_starts
from jaxrobust.engine.setup import Setup, Success
from jaxrobust.policies.adapt import as_policy
from jaxrobust.results.result import Result
from jaxrobust.scenarios import Scenario
from jaxrobust.studies.machinery.contract import Common, Given, Study, study
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.history import recorded
from jaxrobust.studies.machinery.limits import check_draws, check_size
from jaxrobust.studies.machinery.plan import Plan
from jaxrobust.studies.machinery.table_study import TableStudy

DEFAULT_EPISODES = 1000
_DRAWN_AT_ONCE = 1 << 20


@study
def evaluate(
    env: Env,
    policy: Any,
    disturbance: Any = None,
    *,
    episodes: int | None = None,
    baseline: bool = True,
    scenario: Any = None,
    mapping: Mapping[str, str] | None = None,
    sampling: str = "random",
    starts: Any = None,
    record: int = 0,
    **common: Unpack[Common],
) -> Study[Result]:
    """Run a policy under each condition. Episode i meets the same random draws in all of them.

    Args:
        env: An id or an environment.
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
        worse: "higher" if the reward is a cost. By default, what the environment declares, or "lower".
        record: How many of each condition's first episodes to keep step by step.
        progress: Whether long work shows a progress bar.
        out: A folder that the episodes stream to. The same call goes on from what is there.
    """
    given = Given(**common)
    setup, scenario = given.setup(env), None if scenario is None else as_scenario(scenario)
    if episodes is not None:
        check_size(whole_number("episodes", episodes), policy, disturbance, baseline, given.streams)
    cases = _cases(setup, seed_key(given.seed), episodes, starts, scenario, mapping, sampling)
    plan = Plan([Variant(setup, cases)], policy, disturbance, baseline, given.streams)
    settings = {"episodes": cases.count, "metrics": list(given.metrics)}
    if scenario is not None:
        settings |= {"scenario": scenario.yaml, "scenario_id": scenario.stored_as}
        settings |= {"mapping": dict(mapping or {}), "sampling": sampling}
    evaluation = _Evaluation(Result, given, plan, settings, record)
    evaluation.scenario = scenario
    return evaluation


class _Evaluation(TableStudy[Result]):
    scenario: Scenario | None

    def run(self, out: Path | None = None) -> Result:
        return recorded(super().run(out), self.scenario, out or self.given.out)


class Rollout(NamedTuple):
    """Arrays [episodes], or [conditions, episodes] for a sweep."""

    episode_return: jax.Array  # NaN for an invalid episode.
    length: jax.Array
    ending: jax.Array  # Values of `Ending`.
    success: jax.Array | None  # None where it is not defined.
    metrics: dict[str, jax.Array]


def rollout(
    key: jax.Array,
    env: Env,
    params: Params,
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
    setup = Setup.of(env, params, key, horizon, success, metrics, inside="rollout")
    cases = _cases(setup, key, episodes, None, scenario, mapping, sampling)
    outcomes = traced_outcomes(setup, policy, disturbance, cases)
    core = [outcomes.pop(name, None) for name in Rollout._fields[:-1]]
    result = Rollout(*core, metrics=outcomes)  # type: ignore[arg-type,misc]
    return result._replace(ending=jnp.minimum(result.ending, Ending.INVALID.value))


def traced_outcomes(setup: Setup, policy: Any, disturbance: Any, cases: Cases) -> dict[str, jax.Array]:
    outcomes = setup.outcomes(as_policy(policy), as_conditions(disturbance), cases)
    return outcomes if is_sweep(disturbance) else {name: values[0] for name, values in outcomes.items()}


def _cases(
    setup: Setup, key: jax.Array, episodes: Any, starts: Any, scenario: Any, mapping: Any, sampling: str
) -> Cases:
    if starts is None:
        cases = Cases.of(DEFAULT_EPISODES if episodes is None else episodes)
    else:
        start = read_starts(setup.adapter, setup.params, starts)
        count = len(next(iter(start.values())))
        repeats, rest = divmod(count if episodes is None else whole_number("episodes", episodes), count)
        if rest:
            raise InputError(
                f"episodes must be a multiple of the {count} starts, so that each counts alike.",
                about="episodes",
            )
        cases = Cases.at(start, repeats)
    if scenario is not None:
        binding = Binding(scenario, setup.adapter, setup.params, mapping)
        check_draws(cases.count, len(binding.scenario.dimensions))
        if sampling == "random" and cases.count > _DRAWN_AT_ONCE and is_concrete(key):
            return binding.bind(cases, _drawn_in_pieces(binding.scenario, key, cases.count))
        return binding.draw(cases, key, sampling)
    if mapping or sampling != "random":
        raise InputError(
            "mapping and sampling say how a scenario is used, but there is no scenario.",
            about=("mapping", "sampling"),
        )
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
