"""`sensitivity`: which of a scenario's values decide how a policy does, by Sobol's indices."""

import copy
import functools
import math
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy import stats

from jaxrobust.core.aliases import Env
from jaxrobust.core.courses import COURSE, are_alike
from jaxrobust.core.errors import InputError, whole_number
from jaxrobust.engine.cases import Cases
from jaxrobust.results import statistics
from jaxrobust.results.searches import Sensitivity
from jaxrobust.results.summary import flatten
from jaxrobust.results.tables import unclashed
from jaxrobust.studies.machinery.contract import Common, Study, judged, study
from jaxrobust.studies.machinery.cube import Cube
from jaxrobust.studies.machinery.objective import Objective
from jaxrobust.studies.machinery.search import Search
from jaxrobust.studies.machinery.trials import Trials

NOISE = "(the episode's own noise)"
_INDICES = [index + end for index in ("first_order", "total") for end in ("", "_low", "_high")]
_COLUMNS = ("input", *_INDICES, "no_effect")
_REPLICATES = 16  # Independent quasi-random samples, whose spread gives the intervals.
_LEAST_POINTS, _MOST_EPISODES = 8, 10**8
_UNSEEN = -math.log((1 - statistics.CONFIDENCE) / 2)  # The most events to expect where none was seen.
_ROUGH = 0.1  # An allowance for unseen episodes above this gets a word of advice.


@study
def sensitivity(
    env: Env,
    policy: Any,
    scenario: Any,
    *,
    measure: str = "return",
    episodes: int = 100_000,
    mapping: Mapping[str, str] | None = None,
    **common: Unpack[Common],
) -> Study[Sensitivity]:
    """Each random value's share of a measure's variance, alone and with its interactions, greatest first.

    Whatever else is random in an episode counts as one more value.

    Args:
        measure, worse: As for `breaking_point`. An invalid episode counts as the worst valid one.
        episodes: The most to run. The other arguments are `evaluate`'s.
    """
    given, setup, objective = judged(env, measure, common)
    cube = Cube(setup, scenario, mapping)
    first = cube.plan(policy)
    inputs = len(cube.names) + any(job.is_random for job in first.jobs)
    episodes = whole_number("episodes", episodes, _REPLICATES * (inputs + 2) * _LEAST_POINTS, _MOST_EPISODES)
    find = functools.partial(_find, cube, objective, episodes)
    return Search(
        Sensitivity, given, first, objective, cube.settings() | {"episodes": episodes}, find, lambda: _COLUMNS
    )


def _find(cube: Cube, objective: Objective, episodes: int, trials: Trials) -> Sensitivity:
    cube, names = copy.copy(cube), cube.names + [NOISE] * trials.noisy
    points = 1 << int(math.log2(episodes // (_REPLICATES * (len(names) + 2))))
    generator = np.random.default_rng(trials.given.seed)
    rounds, is_idle = [], np.ones(len(names), bool)
    for _ in range(_REPLICATES):
        outcomes = trials.run(_replicate(cube, len(names), points, generator))
        rounds.append(objective.values(outcomes).reshape(-1, points))
        courses = outcomes[COURSE].reshape(-1, points)
        is_idle &= (are_alike(courses[2:], courses[0]) & (rounds[-1][2:] == rounds[-1][0])).all(1)
    values = np.stack(rounds, 1).astype(float)
    if (invalid := np.isnan(values)).all():
        raise InputError("Every episode is invalid, so there is no variance to explain.")
    values[invalid] = objective.sign * np.nanmin(objective.sign * values)
    indices, allowance = _indices(values)
    inputs = list(unclashed(dict.fromkeys(names), "scenario", trials.measured))
    summary = pd.DataFrame({"input": inputs, **flatten(indices), "no_effect": is_idle})
    verdict = _verdict(objective.name, values, allowance)
    if invalid.any():
        verdict += f" {invalid.sum():,} invalid episodes count as the worst valid one."
    settings = trials.settings(objective, f"{verdict} 95% intervals.") | cube.settings()
    settings |= {"variance": values.var(), "invalid": int(invalid.sum())}
    return Sensitivity(
        settings, {"summary": summary.sort_values("total", ascending=False, ignore_index=True)}
    )


def _replicate(cube: Cube, inputs: int, points: int, generator: np.random.Generator) -> Cases:
    """Episodes [inputs + 2, points]: two samples, and the first with each input from the second."""
    dimensions = len(cube.names)
    sample = stats.qmc.Sobol(2 * dimensions, bits=64, rng=generator).random(points)
    first, second = (np.c_[half, cube.fresh(points)] for half in np.split(sample, 2, axis=1))
    mixed = np.where(np.eye(inputs, dimensions + 1, dtype=bool)[:, None], second, first)
    rows = np.concatenate([first, second, *mixed])
    return cube.cases(rows[:, :-1], rows[:, -1])


def _indices(values: np.ndarray) -> tuple[dict[str, statistics.Estimate], float]:
    """Saltelli's and Jansen's estimators on values [inputs + 2, replicates, points], and an allowance.

    Replicates that all missed a rare outcome agree exactly, so their spread alone would claim certainty.
    Each interval is widened by the allowance: what a few more of the heaviest terms seen would add.
    """
    # Every episode is a draw of the scenario, and a rare outcome may be in the mixed samples alone.
    values = values - values.mean()
    variances, first, second, mixed = np.mean(values**2, (0, 2)), values[0], values[1], values[2:]
    terms = {"first_order": second * (mixed - first), "total": (mixed - first) ** 2 / 2}
    if not np.ptp(values):
        unknown = statistics.Estimate(*np.outer([np.nan, 0, 1], np.ones(len(mixed))))
        return dict.fromkeys(terms, unknown), np.inf
    variance = variances.mean()
    allowance = _UNSEEN * np.max(np.ptp(values, axis=0) ** 2 / 2) / (first.size * variance)
    estimates = {}
    for name, term in terms.items():
        parts = term.mean(-1)
        index = parts.mean(-1) / variance
        # The replicates' pulls on that ratio, whose spread is its error.
        pulls = statistics.mean((parts - index[:, None] * variances) / variance)
        index, half = index.clip(0, 1), np.hypot(pulls.high - pulls.value, allowance)
        low, high = np.maximum(index - half, 0), np.minimum(index + half, 1)
        estimates[name] = statistics.Estimate(np.where(high - low < 1, index, np.nan), low, high)
    return estimates, allowance


def _verdict(measure: str, values: np.ndarray, allowance: float) -> str:
    advice = "Give more episodes, wider ranges, or a measure that varies in every episode."
    if not np.ptp(values):
        same = f"All {values.size:,} episodes have a {measure} of {values.flat[0]:.4g}"
        return f"{same}, so no index is known. {advice}"
    verdict = f"Shares of the variance of {measure}, whose deviation is {values.std():.4g}."
    if allowance > _ROUGH:
        verdict += f" That variance comes from too few episodes to resolve the indices. {advice}"
    return verdict
