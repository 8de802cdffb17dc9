"""The tables that a plan's outcomes make."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxrobust.core.courses import COURSE
from jaxrobust.core.endings import INVALID_CAUSES, Ending
from jaxrobust.core.outcomes import Outcomes, Reader
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.episode import ACTING
from jaxrobust.results.seeds import across_seeds
from jaxrobust.results.stored import TableInPieces
from jaxrobust.results.summary import pieces, summarize, without_differences
from jaxrobust.results.tables import Columns, episode_columns, joined, labelled, unclashed
from jaxrobust.studies.machinery.effects import saturated_rate, without_effect
from jaxrobust.studies.machinery.groups import Group
from jaxrobust.studies.machinery.labels import condition_values
from jaxrobust.studies.machinery.plan import Plan

_SATURATED = (
    "Where actions saturated, the disturbance took them outside the action space, and may have been clipped."
)
_ROUNDING = 1e-4
_RESERVED = ("condition", "episode", "episodes", "invalid", "difference", "no_effect", "policy", "train_seed")


def tabulate(
    plan: Plan, readers: Iterable[Reader], record: int, in_pieces: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Settings and tables, from a reader for each group. Episodes `in_pieces` can only be saved."""
    parts, labels = [], pd.Categorical(plan.labels, plan.labels)
    for group, read in zip(plan.groups, readers, strict=True):
        parts.append(_GroupTables(group, read, labels, plan.baseline, record))
    _warn_of_invalid(np.sum([part.invalid_causes() for part in parts], axis=0), plan)
    tables: dict[str, Any] = {"summary": joined([part.summary for part in parts])}
    if "saturated_rate" in tables["summary"] and not tables["summary"]["saturated_rate"].any():
        del tables["summary"]["saturated_rate"]
    if in_pieces:
        template = joined([part.episodes(slice(0, 1), slice(0, 1)) for part in parts])
        frames = (joined([part.episodes(*piece)]) for part in parts for piece in pieces(*part.shape))
        tables["episodes"] = TableInPieces(template, frames, plan.size)
    else:
        tables["episodes"] = joined([part.episodes(*map(slice, (0, 0), part.shape)) for part in parts])
    if record:
        tables["trajectories"] = joined([part.trajectories() for part in parts])
    keys, last = [key for key in (*group.keys, "condition") if key != "train_seed"], parts[-1]
    if "train_seed" in group.keys:
        tables["by_seed"] = tables["summary"]
        returns = _by_row(plan, parts)
        tables["summary"] = across_seeds(
            tables["by_seed"], keys, list(last.values), returns, group.setup.sign
        )
    if "no_effect" in tables["summary"]:
        tables["summary"]["no_effect"] = tables["summary"]["no_effect"] == 1  # For every training seed.
    settings: dict[str, Any] = plan.describe() | {
        "keys": keys,
        "swept": _swept(plan.conditions, last.values),
        "drawn": last.drawn,
        "intervals": _about_intervals(np.concatenate([part.exact for part in parts]), tables["summary"]),
    }
    if "saturated_rate" in tables["summary"]:
        settings["intervals"] += f" {_SATURATED}"
    if not settings.get("paired", True):
        settings["intervals"] += " Episodes depend on their order, so differences are unpaired."
    return settings, tables


class _GroupTables:
    """A group's share of each table."""

    def __init__(
        self, group: Group, read: Reader, conditions: pd.Categorical, baseline: bool, record: int
    ) -> None:
        if record:
            self._steps, recorded = group.record(
                slice(0, len(conditions)), slice(0, min(record, group.cases.count))
            )
            self._steps |= group.setup.adapter.step_columns(self._steps)
            read = _with_recorded(read, recorded)
        followed, read = read, _without_courses(read)
        cases, outcomes = group.cases, list(read(slice(0, 1), slice(0, 1)))
        self._read, self.shape = read, (len(conditions), cases.count)
        columns = unclashed(cases.columns, "scenario" if cases.drawn else "start", [*outcomes, *_RESERVED])
        self.drawn = [new for old, new in zip(cases.columns, columns, strict=True) if old in cases.drawn]
        self.values = condition_values(group.conditions, [*outcomes, *columns, *group.keys, *_RESERVED])
        self._labels = {**group.keys, "condition": conditions, **self.values}
        self.exact = group.exact()
        design = dataclasses.replace(cases.design, paired=not group.setup.adapter.is_ordered)
        figures = summarize(read, cases.count, design, self.exact, baseline, group.setup.sign)
        if baseline and COURSE in group.jobs[0][1].columns:
            figures |= without_differences(
                figures, *without_effect(group, followed, _clearly_differs(figures))
            )
        if COURSE in group.jobs[0][1].columns:
            figures["saturated_rate"] = saturated_rate(group, followed)
        self.summary = labelled(self._labels, slice(None), figures)
        self.episodes = functools.partial(episode_columns, self._labels, columns, read)

    def returns(self, condition: int) -> np.ndarray:
        parts = [self._read(slice(condition, condition + 1), some) for _, some in pieces(1, self.shape[1])]
        return np.concatenate([part["episode_return"][0] for part in parts])

    def trajectories(self) -> Columns:
        steps = {name: values for name, values in self._steps.items() if name != ACTING}
        condition = steps.pop("condition")
        return labelled(self._labels, condition, {"episode": steps.pop("episode")} | steps)

    def invalid_causes(self) -> np.ndarray:
        counts = np.zeros(len(INVALID_CAUSES), int)
        for piece in pieces(*self.shape) if self.summary["invalid"].any() else ():
            endings = self._read(*piece)["ending"]
            counts += np.bincount(endings[endings >= Ending.INVALID] - Ending.INVALID, minlength=len(counts))
        return counts


def _by_row(plan: Plan, parts: Sequence[_GroupTables]) -> Iterator[np.ndarray]:
    """The returns [seeds, episodes] of each row of the summary across seeds."""
    seeds: dict[Any, list[_GroupTables]] = {}
    for group, part in zip(plan.groups, parts, strict=True):
        seeds.setdefault(tuple(x for name, x in group.keys.items() if name != "train_seed"), []).append(part)
    for own, condition in itertools.product(seeds.values(), range(len(plan.conditions))):
        yield np.stack([part.returns(condition) for part in own]) if len(own) > 1 else np.empty((1, 0))


def _without_courses(read: Reader) -> Reader:
    return lambda *block: {name: values for name, values in read(*block).items() if name != COURSE}


def _clearly_differs(figures: Mapping[str, np.ndarray]) -> np.ndarray:
    """By more than rounding could cause, even where chaos has magnified it."""
    width = np.nan_to_num(figures["difference_high"] - figures["difference_low"])
    return abs(figures["difference"]) > width + _ROUNDING * abs(figures["mean_return"][0])


def _with_recorded(read: Reader, recorded: Outcomes) -> Reader:
    """`read`, with the `recorded` outcomes for each condition's first episodes, as those fit the steps."""

    def read_recorded(conditions: slice, episodes: slice) -> Outcomes:
        outcomes = dict(read(conditions, episodes))
        for name, values in recorded.items():
            first = values[conditions, episodes]
            outcomes[name] = np.concatenate([first, outcomes[name][:, first.shape[1] :]], axis=1)
        return outcomes

    return read_recorded


def _swept(conditions: Sequence[Chain], values: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The kind and the numeric columns that vary, if the conditions are one sweep."""
    disturbed = [position for position, condition in enumerate(conditions) if condition.parts]
    kinds = {" + ".join(type(part).__name__ for part in conditions[i].parts) for i in disturbed}
    varying = [name for name, column in values.items() if len(set(map(str, column[disturbed]))) > 1]
    numeric = all(
        values[name].dtype == float and not np.isnan(values[name][disturbed]).any() for name in varying
    )
    return (
        {"kind": kinds.pop(), "columns": varying}
        if len(kinds) == 1 and numeric
        else {"kind": "", "columns": []}
    )


def _about_intervals(exact: np.ndarray, summary: pd.DataFrame) -> str:
    if "train_seeds" in summary and summary["train_seeds"].max() > 1:
        return "95% intervals, with the training seed as the unit."
    return "Nothing is random, so the figures are exact." if exact.all() else "95% intervals."


def _warn_of_invalid(counts: np.ndarray, plan: Plan) -> None:
    faults, total = {"action": "an action was not finite, or not one of the discrete choices"}, plan.size
    if plan.groups[0].setup.adapter.simulation:
        faults["observation"] = "the simulation diverged, or the observation was not finite"
    causes = [
        f"in {count:,}, {faults.get(cause, f'the {cause} was not finite')}"
        for cause, count in zip(INVALID_CAUSES, counts, strict=True)
        if count
    ]
    if causes:
        message = (
            f"{counts.sum():,} of {total:,} episodes are invalid and have no return: {'; '.join(causes)}."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=7)
