"""Which of several policies is better, with the training seed as the unit."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxrobust.core.errors import InputError, unknown
from jaxrobust.core.outcomes import Design
from jaxrobust.results import statistics
from jaxrobust.results.comparison import OVERALL, Comparison
from jaxrobust.results.display import is_cost
from jaxrobust.results.pairs import improvement_probability, paired_difference, performance_profiles
from jaxrobust.results.result import Result
from jaxrobust.results.statistics import Estimate
from jaxrobust.results.summary import flatten

MOST_PAIRS = 1000


def compare(result: Result, reference: str | None = None, *, y: str = "episode_return") -> Comparison:
    """Paired differences, probabilities of improvement and performance profiles.

    Args:
        result: From a study of a dict of policies, such as `evaluate(env, {"ppo": [...], "sac": [...]})`.
        reference: The policy that all others are compared with. By default every pair is compared.
        y: The column of `result.episodes` to compare, in which higher is better unless it is a cost.
    """
    if (
        not isinstance(result, Result)
        or "policy" not in result.summary
        or result.summary["policy"].nunique() < 2
    ):
        raise InputError(
            "compare needs a result with two or more policies: evaluate(env, {'a': ..., 'b': ...}).",
            about="result",
        )
    keys = [key for key in result.settings["keys"] if key != "policy"]
    tasks = _tasks(result, keys, y)
    names = list(next(iter(tasks.values())))
    rows, paired = [], result.settings.get("paired", True)
    sign = -1 if y == "episode_return" and is_cost(result.settings) else 1
    for policy, other in _pairs(names, reference):
        groups = {label: [task] for label, task in tasks.items()}
        if len(tasks) > 1:
            groups[(OVERALL,) * len(keys)] = list(tasks.values())
        for label, group in groups.items():
            figures = _figures(
                [task[policy] for task in group], [task[other] for task in group], paired, sign
            )
            rows.append(
                {"policy": policy, "reference": other, **dict(zip(keys, label, strict=True)), **figures}
            )
    scores = {
        name: np.stack([_scores(task[name].values, sign) for task in tasks.values()], 1) for name in names
    }
    seeds = {name: len(values) for name, values in scores.items()}
    settings = {key: result.settings[key] for key in ("env", "actions", "seed")}
    settings |= {
        "policy": None,
        "y": y,
        **({"reward": "cost"} if sign < 0 else {}),
        "keys": keys,
        "train_seeds": seeds,
        "intervals": _about_intervals(seeds),
    }
    return Comparison(
        settings, {"summary": pd.DataFrame(rows), "profiles": performance_profiles(scores, sign)}
    )


class _Runs(NamedTuple):
    """One policy's episodes under one condition."""

    values: np.ndarray  # [seeds, episodes]
    invalid: int
    exact: bool
    is_rate: bool


def _tasks(result: Result, keys: list[str], y: str) -> dict[Any, dict[str, _Runs]]:
    episodes = result.episodes
    if y not in (numeric := list(episodes.select_dtypes(["number", "bool"]))):
        raise unknown("column to compare", y, numeric)
    by_seed = result.by_seed.groupby([*keys, "policy"], observed=True, sort=False)
    # A failure is a failure, but any other figure of an invalid episode means nothing.
    invalid = (episodes["ending"] == "invalid").to_numpy()
    values = episodes[y].to_numpy(float) if y == "success" else np.where(invalid, np.nan, episodes[y])
    rows = episodes.groupby([*keys, "policy"], observed=True, sort=False).indices
    tasks: dict[Any, dict[str, _Runs]] = {}
    for (*label, policy), seeds in by_seed:
        own = rows[*label, policy]
        exact = bool(seeds["mean_length_low"].isna().all())
        runs = _Runs(
            values[own].reshape(len(seeds), -1), int(invalid[own].sum()), exact, episodes[y].dtype == bool
        )
        tasks.setdefault(tuple(map(str, label)), {})[policy] = runs
    return tasks


def _pairs(names: list[str], reference: str | None) -> list[tuple[str, str]]:
    if reference is not None and reference not in names:
        raise InputError(*unknown("policy", reference, names).args, about="reference")
    if reference is not None:
        return [(name, reference) for name in names if name != reference]
    if len(names) * (len(names) - 1) > 2 * MOST_PAIRS:
        raise InputError(f"{len(names)} policies make more than {MOST_PAIRS:,} pairs. Name a reference.")
    return list(itertools.combinations(names, 2))


def _figures(first: list[_Runs], second: list[_Runs], paired: bool, sign: int) -> dict[str, Any]:
    """Over one task, or the mean over several."""
    scores = [np.stack([_scores(runs.values, sign) for runs in side], 1) for side in (first, second)]
    exact, counts = all(runs.exact for runs in first + second), {runs.values.shape[1] for runs in first}
    if len(counts) == 1:
        ours, theirs = (np.mean([runs.values for runs in side], 0) for side in (first, second))
    else:  # Scaled grids have different starts, so only the seeds can tell the error.
        ours, theirs = (np.where(np.isinf(x), np.nan, x) for x in scores)
    difference = paired_difference(ours, theirs, exact or len(counts) > 1, paired)
    if not exact and len(counts) == 1:  # Episodes that all agree show no variance, but the next may differ.
        one, other = (statistics.moments(x.T)[1][None] for x in (ours, theirs))
        value, low, high = statistics.difference(one, other, Design(paired=paired)).estimate()
        ends = [
            np.fmin(difference.low, difference.value + low - value),
            np.fmax(difference.high, difference.value + high - value),
        ]
        difference = Estimate(
            difference.value, *np.clip(np.ravel(ends), *[(-np.inf, np.inf), (-1, 1)][first[0].is_rate])
        )
    figures = flatten(
        {
            "difference": difference,
            "improvement_probability": improvement_probability(*(sign * x for x in scores)),
        }
    )
    return {name: float(x) for name, x in figures.items()} | {
        "invalid": sum(x.invalid for x in first + second)
    }


def _scores(values: np.ndarray, sign: int) -> np.ndarray:
    """Each seed's mean. One with no valid episode loses to all others."""
    means = statistics.moments(values)[1]
    return np.where(np.isnan(means), -sign * np.inf, means)


def _about_intervals(seeds: Mapping[str, int]) -> str:
    if max(seeds.values()) == 1:
        return "95% intervals for these very agents: one training seed says nothing of another."
    counts = ", ".join(f"{count} of {name}" for name, count in seeds.items())
    return f"95% intervals, with the training seed as the unit ({counts})."
