"""`audit`: the breaking point of every disturbance that fits, with nothing to configure."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from jaxrobust.core.aliases import Env
from jaxrobust.core.errors import InputError, invalid, unknown, whole_number
from jaxrobust.disturbances.protocol import Disturbance
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.team import Team
from jaxrobust.envs.protocol import Adapter
from jaxrobust.results.breaking import Audit
from jaxrobust.results.findings import SHOWN, span, with_unit
from jaxrobust.results.weaknesses import fault_table
from jaxrobust.studies.machinery import examples
from jaxrobust.studies.machinery.audited_attack import AuditedAttack
from jaxrobust.studies.machinery.blame import Blame
from jaxrobust.studies.machinery.contract import Common, Study, judged, study
from jaxrobust.studies.machinery.criterion import REFERENCES, Criterion
from jaxrobust.studies.machinery.families import families, refusal
from jaxrobust.studies.machinery.faults import ATTACK, LEARNED, RULE, STEP_RANKS_AS, Catalogue, Fault
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.journal import Journal
from jaxrobust.studies.machinery.lines import FIGURES, Line
from jaxrobust.studies.machinery.objective import Objective
from jaxrobust.studies.machinery.origin import Origin
from jaxrobust.studies.machinery.plan import Plan
from jaxrobust.studies.machinery.search import Search, time_limit
from jaxrobust.studies.machinery.survey import Survey
from jaxrobust.studies.machinery.trials import Trials

_RECORDED = 32  # Undisturbed episodes that set the scales.
_USUAL_ROWS, _ROWS_OF_A_SIMULATOR = 256, 1152  # Of one family in a round. A simulator skips idle lanes.
_BLAMED = {"observation": 2, "action": 1}  # Of the weakest faults. Each takes its own program.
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
    "own_value",
    "own_unit",
    "in_own_units",
    "channel",
    "channel_name",
)
_NOTES = {
    ATTACK: "An attack gives an upper bound, not the worst case: learn_attack may find a stronger one.",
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
    episodes: int = 256,
    seconds: float | None = None,
    include: str | Sequence[str] | None = None,
    skip: str | Sequence[str] | None = None,
    **common: Unpack[Common],
) -> Study[Audit]:
    """Where the policy breaks under each disturbance and parameter that fits, the weakest point first.

    Strengths are shares of what undisturbed episodes show.

    Args:
        episodes: The most at one strength, which only the weakest faults may get.
        include, skip: What to try, and what not: names as the summary has them, patterns such as "*_mass", or
            observation, action, reward, state and physics. The other arguments are `breaking_point`'s.
    """
    given, setup, objective = judged(env, measure, common)
    cases = Cases.of(whole_number("episodes", episodes, least=2))
    setup = dataclasses.replace(
        setup, usual_rows=_ROWS_OF_A_SIMULATOR if setup.adapter.simulation else _USUAL_ROWS
    )
    first = Plan([Variant(setup, cases)], policy, REFERENCES, baseline=False)
    limit = Criterion.asked(threshold, drop)
    chosen = {name: _patterns(name, x) for name, x in (("include", include), ("skip", skip)) if x is not None}
    find = functools.partial(_find, cases, objective, limit, chosen)
    asked = limit | {"episodes": cases.count} | chosen | time_limit(seconds)
    return _Auditing(Audit, given, first, objective, asked, find, lambda: _COLUMNS)


class _Auditing(Search[Audit]):
    """With a folder too, its result keeps the jobs of its failing episodes.

    A folder cannot hold an environment that runs Python code, so its episodes could not be filmed from there.
    """

    _computed: Audit | None = None

    def compute(self, journal: Journal | None = None, team: Team | None = None) -> Audit:
        self._computed = super().compute(journal, team)
        return self._computed

    def _run_into(self, path: Path, adapter: Adapter) -> Audit:
        stored, computed = super()._run_into(path, adapter), self._computed
        # Under a time limit, going through a finished folder again may find other episodes.
        if (
            computed
            and "examples" in stored.tables
            and computed.examples.to_csv() == stored.examples.to_csv()
        ):
            stored.origin = computed.origin
        return stored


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
    catalogue = Catalogue(trials.setup, steps, lambda part: not refusal(trials, part))
    skipped = dict(catalogue.fixed)
    survey = Survey(trials, cases.count, criterion)
    faults = _selected(list(catalogue), **chosen)
    for family in families(trials, catalogue, [f for f in faults if f.name != LEARNED], skipped):
        survey.add(family)
    learner = AuditedAttack(trials, objective, survey, catalogue, steps)
    found = survey.run(catalogue.length, learner if any(fault.name == LEARNED for fault in faults) else list)
    skipped |= learner.refusal | survey.failures
    if not found:
        raise InputError(
            f"Nothing is left to audit. {' '.join(f'{name}: {why}' for name, why in skipped.items()):.600}"
        )
    blamed = _blamed(trials, survey, catalogue)
    summary = _ranked([_row(fault, line, *blamed.get(fault.label, (None, ""))) for fault, line in found])
    named = {fault.label: (fault, line) for fault, line in found}
    ranked = [named[name] for name in summary["disturbance"]]
    failing = [each for fault, line in ranked if (each := examples.example(trials, fault, line))]
    tables = {
        "summary": summary,
        "curves": pd.concat(
            [line.curve.assign(disturbance=fault.label) for fault, line in ranked], ignore_index=True
        ),
        "examples": pd.DataFrame([row for row, _ in failing], columns=examples.COLUMNS),
        "skipped": pd.DataFrame(skipped.items(), columns=["disturbance", "reason"]),
        "scales": catalogue.scales(),
        "faults": fault_table([_ends(fault) for fault, _ in found if not fault.note]),
        "attack": pd.DataFrame({"name": [""], "array": [b""]})[:0]
        if learner.table is None
        else learner.table,
    }
    ranking = f"Weakest first, a step of delay ranking as {STEP_RANKS_AS:.0%}; spread is standard deviation."
    notes = [words for note, words in _NOTES.items() if any(fault.note == note for fault, _ in found)]
    settings = trials.settings(
        objective, " ".join([str(criterion), ranking, *notes, *survey.notes, "95% intervals."])
    )
    settings |= {"episodes": cases.count, "threshold": criterion.threshold}
    audit = Audit(settings | {"changed_params": examples.changed_params(trials.setup)}, tables)
    entries = [
        {"keys": {}, "positions": [n], "episodes": job.episodes, "job": job, "is_saved": n < SHOWN}
        for n, (_, job) in enumerate(failing)
    ]
    audit.origin = Origin(entries) if entries else None
    return audit


def _selected(faults: list[Fault], include: Sequence[str] = ("*",), skip: Sequence[str] = ()) -> list[Fault]:
    for pattern in [pattern for pattern in (*include, *skip) if not any(f.matches(pattern) for f in faults)]:
        raise unknown("fault", pattern, dict.fromkeys([f.group for f in faults] + [f.name for f in faults]))
    return [
        fault for fault in faults if any(map(fault.matches, include)) and not any(map(fault.matches, skip))
    ]


def _blamed(trials: Trials, survey: Survey, catalogue: Catalogue) -> dict[str, tuple[int | None, str]]:
    """For the weakest faults of sensors and of motors, the channel to blame and its name."""
    suspects = []
    for signal, count in _BLAMED.items():
        names = catalogue.channel_names(signal)
        weakest = [each for each in survey.ranked() if each[1].group == signal and each[0] > 0]
        for point, fault, line in weakest[:count] if len(names) > 1 and not trials.is_late else ():
            with contextlib.suppress(InputError):  # As for a discrete channel among real ones.
                suspects.append((fault.label, names, Blame(survey.prober, fault, line, point, len(names))))
    blamed: dict[str, tuple[int | None, str]] = {}
    for label, names, blame in suspects:
        with contextlib.suppress(InputError):
            channel = blame.channel()
            blamed[label] = channel, "no single one" if channel is None else names[channel]
    return blamed


def _ends(fault: Fault) -> tuple[str, str, Disturbance, Disturbance]:
    """The fault at next to no strength, and at the greatest that was tried. Between them it is linear."""
    return (
        fault.label,
        fault.name,
        fault.make(0 if fault.step_size else 1e-12),
        fault.make(fault.strengths[-1]),
    )


def _row(fault: Fault, line: Line, channel: int | None, channel_name: str) -> dict[str, Any]:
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
        "episodes": max(map(line.count, line.tried)),
        **_in_own_units(fault, point, channel),
        "channel": channel,
        "channel_name": channel_name,
    }


def _in_own_units(fault: Fault, point: float, channel: int | None) -> dict[str, Any]:
    """Where channels have different scales, it is the blamed one's value, or else their range."""
    if fault.own is None or math.isnan(point):
        return {"own_value": math.nan, "own_unit": fault.own_unit, "in_own_units": ""}
    values = np.ravel(fault.own(point))
    values = np.unique(values if channel is None or values.size == 1 else values[channel])
    words = span(values, unlike=fault.own_unit == "×")
    value = values.item() if values.size == 1 else math.nan
    return {"own_value": value, "own_unit": fault.own_unit, "in_own_units": with_unit(words, fault.own_unit)}


def _ranked(rows: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(sorted(rows, key=lambda row: row["note"] == RULE))
    table = table.astype({"channel": "Int64"}).sort_values("size", kind="stable", ignore_index=True)
    table.insert(0, "rank", table["size"].rank(method="min").astype("Int64"))
    return table
