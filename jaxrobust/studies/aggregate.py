"""`aggregate`: several tasks, algorithms and training seeds in one table."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxrobust.core.draws import checked_seed, seed_key
from jaxrobust.core.errors import InputError, invalid, real_number, unknown
from jaxrobust.core.spaces import zeros_of
from jaxrobust.disturbances import RandomAction
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.setup import Setup
from jaxrobust.results.aggregates import FIGURES, VIEWS, Aggregate, bootstrapped, improvement, profile
from jaxrobust.results.display import is_cost
from jaxrobust.results.result import Result
from jaxrobust.results.summary import flatten
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.origin import environment_of
from jaxrobust.studies.machinery.plan import Plan

_RANDOM_EPISODES, _THRESHOLDS = 256, 101
_SUMMARY = ["condition", "policy"]
_LIMITS = {"optimality_gap": (0, None), "probability": (0, 1), "share": (0, 1)}


def aggregate(
    result: Mapping[str, Result], references: Mapping[str, Any] | None = None, *, seed: int = 0
) -> Aggregate:
    """IQM, optimality gap, probability of improvement and profiles, with stratified-bootstrap intervals.

    A training seed's score on a task is its normalised mean return under the nominal condition, on average
    over the disturbed conditions, and under the worst of those.

    Args:
        result: By task, the result of `evaluate` for the same dict of policies.
        references: By task, the returns that score 0 and 1. By default those of random actions, and of the
            best policy undisturbed.
        seed: Chooses the bootstrap's draws, and the random actions.
    """
    if not (isinstance(result, Mapping) and result and all(isinstance(x, Result) for x in result.values())):
        raise invalid(
            "result", "must be a dict of evaluate's results by task, such as {'Hopper': a, 'Ant': b}"
        )
    seed, returns = checked_seed(seed), {str(task): _returns(task, own) for task, own in result.items()}
    given = _checked(references, list(returns))
    ends = {
        str(task): given.get(str(task)) or _from_random_to_nominal(task, own, returns[str(task)], seed)
        for task, own in result.items()
    }
    table = pd.concat({task: _scores(returns[task], *ends[task]) for task in returns}, names=["task"])
    scores = _by_view_and_policy(table, list(returns))
    everything = np.concatenate([x.ravel() for x in scores.values()])
    thresholds = np.linspace(min(everything.min(), 0), max(everything.max(), 1), _THRESHOLDS)
    figures = functools.partial(_figures, seed)
    pairs = [(a, b) for a, b in itertools.permutations(scores, 2) if a[0] == b[0]]
    tables = {
        "summary": pd.DataFrame([{**_named(key), **figures(FIGURES, x)} for key, x in scores.items()]),
        "scores": table.reset_index(),
        "improvements": pd.DataFrame(
            [
                {
                    **_named(a),
                    "reference": b[1],
                    **figures({"probability": improvement}, scores[a], scores[b]),
                }
                for a, b in pairs
            ],
            columns=[*_SUMMARY, "reference", "probability", "probability_low", "probability_high"],
        ),
        "profiles": pd.concat(
            [
                pd.DataFrame(
                    {
                        **_named(key),
                        "threshold": thresholds,
                        **figures({"share": functools.partial(profile, thresholds)}, x),
                    }
                )
                for key, x in scores.items()
            ],
            ignore_index=True,
        ),
    }
    seeds = {policy: len(x) for (_, policy), x in scores.items()}
    counts = ", ".join(f"{count} of {policy}" for policy, count in seeds.items())
    about = (
        f"95% intervals by a stratified bootstrap over training seeds, widened as Student's are ({counts})."
    )
    settings = {"references": {task: list(pair) for task, pair in ends.items()}, "train_seeds": seeds}
    return Aggregate(settings | {"seed": seed, "keys": _SUMMARY, "intervals": about}, tables)


def _returns(task: str, result: Result) -> pd.DataFrame:
    """Mean returns, with a row for each policy and training seed and a column for each condition."""
    rows = (
        result.tables["by_seed"]
        if "by_seed" in result.tables
        else result.summary.assign(policy="policy", train_seed=0)
    )
    if set(result.settings["keys"]) - set(_SUMMARY):
        raise InputError(f"{task} has several variants of its environment. Give each as a task of its own.")
    if invalid_count := rows["invalid"].sum():
        raise InputError(f"{task} has {invalid_count:,} invalid episodes, which have no return to score.")
    rows = rows.astype({"policy": str, "condition": str})
    return rows.pivot_table("mean_return", ["policy", "train_seed"], "condition", sort=False)


def _checked(references: Any, tasks: list[str]) -> dict[str, tuple[float, float]]:
    if not isinstance(references := {} if references is None else references, Mapping):
        raise invalid("references", "must be a dict of pairs by task, such as {'Hopper': (0, 3500)}")
    checked = {}
    for task, pair in references.items():
        if str(task) not in tasks:
            raise unknown("task", task, tasks)
        if not isinstance(pair, list | tuple | np.ndarray) or len(pair) != 2 or np.array_equal(*pair):
            raise invalid(f"{task}'s references", "must be two different returns: those that score 0 and 1")
        checked[str(task)] = real_number("references", pair[0]), real_number("references", pair[1])
    return checked


def _from_random_to_nominal(
    task: str, result: Result, returns: pd.DataFrame, seed: int
) -> tuple[float, float]:
    if "baseline" not in returns:
        raise InputError(f"{task} has no baseline to normalise by. Give its references.", about="references")
    sign = -1 if is_cost(result.settings) else 1
    nominal = sign * (sign * returns["baseline"].groupby("policy").mean()).max()
    if result.settings.get("is_blank"):  # A study file is being checked, and no episode may run.
        return 0, 1
    if result.first_job:
        ran = result.first_job.entries[0]["job"].task
        env, params = ran.adapter, ran.params
    else:
        env, params = environment_of(result.settings, f"give the references of {task}", with_params=True)
    setup = dataclasses.replace(
        Setup.of(env, params, seed_key(seed), result.settings["horizon"]), measures={}
    )
    still = jax.tree.map(np.asarray, zeros_of(setup.adapter.action_space(setup.params)))
    plan = Plan(
        [Variant(setup, Cases.of(_RANDOM_EPISODES))], lambda _: still, Chain((RandomAction(1.0),)), False
    )
    [outcomes] = plan.outcomes(progress=False)
    if not sign * (nominal - (random := float(np.nanmean(outcomes["episode_return"])))) > 0:
        raise InputError(
            f"No policy is better than random actions on {task}. Give its references.", about="references"
        )
    return random, float(nominal)


def _scores(returns: pd.DataFrame, zero: float, one: float) -> pd.DataFrame:
    scores = (returns - zero) / (one - zero)
    disturbed = scores.drop(columns="baseline", errors="ignore")
    views = scores.get("baseline", np.nan), disturbed.mean(axis=1), disturbed.min(axis=1)
    return pd.DataFrame(dict(zip(VIEWS, views, strict=True)))


def _by_view_and_policy(table: pd.DataFrame, tasks: list[str]) -> dict[tuple[str, str], np.ndarray]:
    """Scores [seeds, tasks], for each view that every task has."""
    if not (views := [view for view in VIEWS if table[view].notna().all()]):
        raise InputError("Some tasks have only a baseline and others none, so no condition is common to all.")
    scores = {}
    for view, (policy, rows) in itertools.product(views, table.groupby("policy", sort=False)):
        wide = rows[view].unstack("task").reindex(columns=tasks)
        if wide.isna().any(axis=None):
            counts = ", ".join(f"{count} on {task}" for task, count in wide.count().items())
            raise InputError(f"{policy} needs equally many training seeds on every task, and has {counts}.")
        scores[view, policy] = wide.to_numpy(float)
    return scores


def _figures(seed: int, figures: Mapping[str, Any], *scores: np.ndarray) -> dict[str, Any]:
    columns = flatten(
        {
            name: bootstrapped(figure, seed, *scores, limits=_LIMITS.get(name, (None, None)))
            for name, figure in figures.items()
        }
    )
    return {name: np.asarray(x)[()] for name, x in columns.items()}


def _named(key: tuple[str, str]) -> dict[str, str]:
    return dict(zip(_SUMMARY, key, strict=True))
