"""`audit`: the breaking point of every disturbance that fits, with nothing to configure."""

import collections
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxrobust.core.aliases import Env
from jaxrobust.core.errors import InputError, invalid, unknown, whole_number
from jaxrobust.core.spaces import draw_from, zeros_of
from jaxrobust.disturbances import RandomAction, RandomObservation
from jaxrobust.disturbances.protocol import Chain, Disturbance
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.job import Job
from jaxrobust.results.breaking import Audit
from jaxrobust.studies.machinery.contract import Common, Given, Study, study
from jaxrobust.studies.machinery.criterion import REFERENCES, Criterion
from jaxrobust.studies.machinery.crossings import FIGURES, Line
from jaxrobust.studies.machinery.faults import ATTACK, RULE, STEP_RANKS_AS, Catalogue, Fault
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.objective import Objective
from jaxrobust.studies.machinery.origin import Origin
from jaxrobust.studies.machinery.plan import Plan
from jaxrobust.studies.machinery.search import Search
from jaxrobust.studies.machinery.survey import Survey
from jaxrobust.studies.machinery.trials import Trials

_RECORDED = 32  # Undisturbed episodes that set the scales.
_SAVED_EXAMPLES = 3  # Each takes its own program to save.
_EXAMPLE = ["disturbance", "strength", "episode", "episode_return", "length"]
_COLUMNS = (
    "rank",
    "disturbance",
    *FIGURES,
    "unit",
    "whole",
    "size",
    "tried_up_to",
    "condition",
    "note",
    "episodes",
)
_NOTES = {
    ATTACK: "An attack gives an upper bound, not the worst case: even a constant bias may break it sooner.",
    RULE: "A rule of the task only decides when episodes end, and is not ranked.",
}


@study
def audit(
    env: Env,
    policy: Any,
    *,
    threshold: float | None = None,
    drop: float | None = None,
    measure: str = "return",
    worse: str | None = None,
    episodes: int = 64,
    include: str | Sequence[str] | None = None,
    skip: str | Sequence[str] | None = None,
    **common: Unpack[Common],
) -> Study[Audit]:
    """Where the policy breaks under each disturbance and parameter that fits, the weakest point first.

    Strengths are shares of what undisturbed episodes show.

    Args:
        include, skip: What to try, and what not: names as the summary has them, patterns such as "*_mass", or
            observation, action, reward, state and physics. The other arguments are `breaking_point`'s.
    """
    given, objective = Given(**common), Objective.of(measure, worse)
    setup, cases = given.setup(env), Cases.of(whole_number("episodes", episodes, least=2))
    first = Plan([Variant(setup, cases)], policy, REFERENCES, baseline=False)
    limit = Criterion.asked(threshold, drop)
    chosen = {name: _patterns(name, x) for name, x in (("include", include), ("skip", skip)) if x is not None}
    find = functools.partial(_find, cases, objective, limit, chosen)
    asked = limit | {"episodes": cases.count} | chosen
    return Search(Audit, given, first, objective, asked, find, lambda: _COLUMNS)


def _patterns(name: str, value: Any) -> list[str]:
    patterns = value.split(",") if isinstance(value, str) else value
    if not (isinstance(patterns, list | tuple) and all(isinstance(each, str) for each in patterns)):
        raise invalid(
            name, f"must be a name or a list of names, such as ['physics', 'Action*'], not {value!r:.60}"
        )
    return [pattern.strip() for pattern in patterns]


def _find(
    cases: Cases, objective: Objective, limit: dict[str, Any], chosen: dict[str, list[str]], trials: Trials
) -> Audit:
    criterion = Criterion.of(trials, cases, objective, **limit)
    [group] = trials.plan(cases, REFERENCES).groups
    steps = group.record(slice(0, 1), slice(0, min(_RECORDED, cases.count))).steps
    catalogue = Catalogue(trials.setup, steps, lambda part: not _refusal(trials, part))
    skipped = dict(catalogue.fixed)
    families = list(_fitting(trials, _selected(list(catalogue), **chosen), skipped))
    survey = Survey(trials, cases, criterion)
    found = survey.run(families, catalogue.length)
    skipped |= survey.failures
    if not found:
        raise InputError(
            f"Nothing is left to audit. {' '.join(f'{name}: {why}' for name, why in skipped.items()):.600}"
        )
    summary = _ranked([_row(*pair) for pair in found])
    lines = {fault.label: line for fault, line in found}
    examples = [each for name in summary["disturbance"] if (each := _example(name, lines[name], objective))]
    tables = {
        "summary": summary,
        "curves": pd.concat(
            [line.curve.assign(disturbance=name) for name, line in lines.items()], ignore_index=True
        ),
        "examples": pd.DataFrame([row for row, _ in examples], columns=_EXAMPLE),
        "skipped": pd.DataFrame(skipped.items(), columns=["disturbance", "reason"]),
        "scales": catalogue.scales(),
    }
    ranking = f"Weakest first, a step of delay ranking as {STEP_RANKS_AS:.0%}; spread is standard deviation."
    notes = [words for note, words in _NOTES.items() if any(fault.note == note for fault, _ in found)]
    settings = trials.settings(
        objective, " ".join([str(criterion), ranking, *notes, *survey.notes, "95% intervals."])
    )
    audit = Audit(settings | {"episodes": cases.count, "threshold": criterion.threshold}, tables)
    entries = [
        {"keys": {}, "positions": [n], "episodes": job.episodes, "job": job, "is_saved": n < _SAVED_EXAMPLES}
        for n, (_, job) in enumerate(examples)
    ]
    audit.origin = Origin(entries) if entries else None
    return audit


def _selected(faults: list[Fault], include: Sequence[str] = ("*",), skip: Sequence[str] = ()) -> list[Fault]:
    for pattern in [pattern for pattern in (*include, *skip) if not any(f.matches(pattern) for f in faults)]:
        raise unknown("fault", pattern, dict.fromkeys([f.group for f in faults] + [f.name for f in faults]))
    return [
        fault for fault in faults if any(map(fault.matches, include)) and not any(map(fault.matches, skip))
    ]


def _fitting(trials: Trials, faults: list[Fault], skipped: dict[str, str]) -> Iterator[list[Fault]]:
    """Each family's faults that fit. The others go into `skipped`, with the reason."""
    families = collections.defaultdict(list)
    for fault in faults:
        families[fault.family].append(fault)
    for family in families.values():
        # A fault fits in all its ways or in none. Mostly, one trace shows that a whole family does.
        one_way = {fault.name: fault.make(fault.strengths[-1]) for fault in family}
        doubted = one_way if _refusal(trials, *one_way.values()) else {}
        reasons = {name: reason for name, part in doubted.items() if (reason := _refusal(trials, part))}
        skipped |= reasons
        if fitting := [fault for fault in family if fault.name not in reasons]:
            yield fitting


def _example(name: str, line: Line, objective: Objective) -> tuple[tuple[Any, ...], Job] | None:
    """The worst episode at the first strength that breaks the policy, and the job that ran it."""
    if (broken := line.curve["strength"][line.curve["slack"] < 0]).empty:
        return None
    job, position, outcomes, values = line.tried[strength := broken.iloc[0]]
    worst = int(np.argmin(objective.sign * values))  # NaN, an invalid episode, comes first.
    row = name, strength, worst, float(outcomes["episode_return"][worst]), int(outcomes["length"][worst])
    return row, job.of_condition(position)


def _refusal(trials: Trials, *parts: Disturbance) -> str | None:
    """Why a disturbance does not fit. One that cannot reach the episode would read as perfect robustness."""
    adapter, params = trials.setup.adapter, trials.setup.params
    if not all(getattr(part, "values", True) for part in parts):
        return "The environment shows no real-valued field for it to change."
    try:
        trials.plan(Cases.of(1), [Chain(parts)])
    except InputError as error:
        return str(error)
    for part in [part for part in parts if isinstance(part, RandomAction | RandomObservation)]:
        space_of = adapter.action_space if isinstance(part, RandomAction) else adapter.observation_space
        space = space_of(params)
        ends = [draw_from(space, zeros_of(space), functools.partial(jnp.full, fill_value=u)) for u in (0, 1)]
        if jax.tree.all(jax.tree.map(np.array_equal, *ends)):
            return "The space has no bounds to draw within."
    return None


def _row(fault: Fault, line: Line) -> dict[str, Any]:
    figures = line.figures()
    point = figures["breaking_point"]
    return {
        "disturbance": fault.label,
        **figures,
        "unit": fault.unit,
        "whole": line.whole,
        "size": math.nan if fault.note == RULE else point * (fault.step_size or 1),
        "tried_up_to": fault.strengths[-1],
        "condition": None if math.isnan(point) else repr(fault.make(point)),
        "note": fault.note,
        "episodes": len(next(iter(line.tried.values())).values),
    }


def _ranked(rows: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(sorted(rows, key=lambda row: row["note"] == RULE))
    table = table.sort_values("size", kind="stable", ignore_index=True)
    table.insert(0, "rank", table["size"].rank(method="min").astype("Int64"))
    return table
