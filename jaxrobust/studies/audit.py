"""`audit`: the breaking point of every disturbance that fits, with nothing to configure."""

import collections
import functools
import math
from collections.abc import Iterator
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxrobust.core.aliases import Env
from jaxrobust.core.errors import InputError, whole_number
from jaxrobust.core.spaces import draw_from, zeros_of
from jaxrobust.disturbances import RandomAction, RandomObservation
from jaxrobust.disturbances.protocol import Chain, Disturbance
from jaxrobust.engine.cases import Cases
from jaxrobust.results.breaking import Audit
from jaxrobust.studies.machinery.contract import Common, Given, Study, study
from jaxrobust.studies.machinery.criterion import REFERENCES, Criterion
from jaxrobust.studies.machinery.crossings import FIGURES, Line, like_a_round, locate
from jaxrobust.studies.machinery.faults import ATTACK, RULE, STEP_RANKS_AS, Catalogue, Fault
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.objective import Objective
from jaxrobust.studies.machinery.plan import Plan
from jaxrobust.studies.machinery.search import Search
from jaxrobust.studies.machinery.trials import Trials

_RECORDED = 32  # Undisturbed episodes that set the scales.
_ROUNDS, _TOLERANCE = 3, 0.03
_COLUMNS = ("rank", "disturbance", *FIGURES, "unit", "whole", "size", "tried_up_to", "condition", "note")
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
    **common: Unpack[Common],
) -> Study[Audit]:
    """Where the policy breaks under each disturbance and parameter that fits, the weakest point first.

    Strengths are shares of what undisturbed episodes show. The arguments are `breaking_point`'s.
    """
    given, objective = Given(**common), Objective.of(measure, worse)
    setup, cases = given.setup(env), Cases.of(whole_number("episodes", episodes, least=2))
    first = Plan([Variant(setup, cases)], policy, REFERENCES, baseline=False)
    limit = Criterion.asked(threshold, drop)
    find = functools.partial(_find, cases, objective, limit)
    return Search(Audit, given, first, objective, limit | {"episodes": cases.count}, find, lambda: _COLUMNS)


def _find(cases: Cases, objective: Objective, limit: dict[str, Any], trials: Trials) -> Audit:
    criterion = Criterion.of(trials, cases, objective, **limit)
    [group] = trials.plan(cases, REFERENCES).groups
    steps = group.record(slice(0, 1), slice(0, min(_RECORDED, cases.count))).steps
    catalogue = Catalogue(trials.setup, steps, lambda part: not _refusal(trials, part))
    skipped, prepared = dict(catalogue.fixed), []
    for family in _fitting(trials, catalogue, skipped):
        lines = _lines(family)
        prepared.append((family, lines, trials.compile_ahead(cases, like_a_round(lines))))
    found: list[tuple[Fault, Line]] = []
    for family, lines, compiled in prepared:
        compiled.result()
        locate(trials, cases, criterion, lines, _ROUNDS, _TOLERANCE)
        found += zip(family, lines, strict=True)
    curves = [line.curve.assign(disturbance=fault.label) for fault, line in found]
    tables = {
        "summary": _ranked([_row(*pair) for pair in found]),
        "curves": pd.concat(curves, ignore_index=True),
        "skipped": pd.DataFrame(skipped.items(), columns=["disturbance", "reason"]),
        "scales": catalogue.scales(),
    }
    ranking = f"Weakest first, a step of delay ranking as {STEP_RANKS_AS:.0%}; spread is standard deviation."
    notes = [words for note, words in _NOTES.items() if any(fault.note == note for fault, _ in found)]
    settings = trials.settings(objective, " ".join([str(criterion), ranking, *notes, "95% intervals."]))
    return Audit(settings | {"episodes": cases.count, "threshold": criterion.threshold}, tables)


def _fitting(trials: Trials, catalogue: Catalogue, skipped: dict[str, str]) -> Iterator[list[Fault]]:
    """Each family's faults that fit. The others go into `skipped`, with the reason."""
    families = collections.defaultdict(list)
    for fault in catalogue:
        families[fault.family].append(fault)
    for family in families.values():
        # A fault fits in all its ways or in none.
        one_way = {fault.name: fault.make(fault.strengths[-1]) for fault in family}
        reasons = {name: reason for name, part in one_way.items() if (reason := _refusal(trials, part))}
        skipped |= reasons
        if fitting := [fault for fault in family if fault.name not in reasons]:
            yield fitting


def _refusal(trials: Trials, part: Disturbance) -> str | None:
    """Why a disturbance does not fit. One that cannot reach the episode would read as perfect robustness."""
    adapter, params = trials.setup.adapter, trials.setup.params
    if not getattr(part, "values", True):
        return "The environment shows no real-valued field for it to change."
    try:
        trials.plan(Cases.of(1), [Chain(part.parts)])
    except InputError as error:
        return str(error)
    if isinstance(part, RandomAction | RandomObservation):
        space_of = adapter.action_space if isinstance(part, RandomAction) else adapter.observation_space
        space = space_of(params)
        ends = [draw_from(space, zeros_of(space), functools.partial(jnp.full, fill_value=u)) for u in (0, 1)]
        if jax.tree.all(jax.tree.map(np.array_equal, *ends)):
            return "The space has no bounds to draw within."
    return None


def _lines(family: list[Fault]) -> list[Line]:
    idle = {fault.name: fault.make(0) for fault in family}

    def at(fault: Fault, strength: float) -> Chain:
        return Chain(tuple((idle | {fault.name: fault.make(strength)}).values()))

    return [Line(f.strengths, functools.partial(at, f), whole=f.step_size is not None) for f in family]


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
    }


def _ranked(rows: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(sorted(rows, key=lambda row: row["note"] == RULE))
    table = table.sort_values("size", kind="stable", ignore_index=True)
    table.insert(0, "rank", table["size"].rank(method="min").astype("Int64"))
    return table
