"""A study: all its groups, how they run, and the result that their outcomes make."""

import contextlib
import contextvars
import copy
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from jaxrobust.disturbances.conditions import as_conditions
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine import runner
from jaxrobust.engine.episode import INVALID_CAUSES
from jaxrobust.engine.job import Job, Outcomes, Reader
from jaxrobust.errors import InputError, whole_number
from jaxrobust.results.result import Result
from jaxrobust.results.statistics import Design
from jaxrobust.results.stored import TableInPieces
from jaxrobust.results.summary import across_seeds, pieces
from jaxrobust.studies.groups import Group, GroupTables, World
from jaxrobust.studies.labels import condition_labels, labelled_policies
from jaxrobust.studies.limits import check_total
from jaxrobust.studies.origin import Origin
from jaxrobust.studies.streaming import Folder, stream
from jaxrobust.studies.tables import joined

R = TypeVar("R", bound=Result)

Blanks = list[Callable[[], Result]]
_ONLY_CHECKING = contextvars.ContextVar[Blanks | None]("only_checking", default=None)


class _Checked(Exception):
    """A study has got as far as its first episode."""


@contextlib.contextmanager
def only_checking() -> Iterator[Blanks]:
    """Inside, a study meets every refusal that comes before its first episode, and ends there.

    One that ends in `Plan.run` leaves a function in the list, for a result with its columns but no figures.
    """
    blanks: Blanks = []
    token = _ONLY_CHECKING.set(blanks)
    try:
        with contextlib.suppress(_Checked):
            yield blanks
    finally:
        _ONLY_CHECKING.reset(token)


class Plan:
    """Every policy in every world under every condition, traced and checked but not yet run."""

    def __init__(self, worlds: Sequence[World], policy: Any, disturbance: Any, baseline: bool) -> None:
        if not isinstance(baseline, bool):
            raise InputError(f"baseline must be True or False, not {baseline!r}.")
        self.baseline = baseline and disturbance is not None
        self.conditions = [Chain()] * self.baseline + as_conditions(disturbance)
        self.labels = condition_labels(self.conditions)
        policies = labelled_policies(policy)
        self.size = len(policies) * len(self.conditions) * sum(world.cases.count for world in worlds)
        check_total(self.size, streamed=True)
        self.groups: list[Group] = []
        for (keys, each), world in itertools.product(policies, worlds):
            last = self.groups[-len(worlds)] if len(self.groups) >= len(worlds) else None
            self.groups.append(Group(world, each, keys, self.conditions, last))

    @property
    def jobs(self) -> list[Job]:
        return [job for group in self.groups for _, job in group.jobs]

    def outcomes(self, progress: bool) -> Iterator[tuple[Group, Outcomes]]:
        check_total(self.size, streamed=False)
        if _ONLY_CHECKING.get() is not None:
            raise _Checked
        jobs = runner.collect(self.jobs, self.size, progress)
        for group in self.groups:
            yield group, group.merge(itertools.islice(jobs, len(group.jobs)))
        next(jobs, None)  # Lets the runner close its threads and its bar.

    def describe(self) -> dict[str, Any]:
        first = self.groups[0]
        return first.world.setup.describe(self.jobs) | {
            "policy": None if "policy" in first.keys else first.policy.name,
            "conditions": self.labels,
            "baseline": self.baseline,
        }

    def run(
        self,
        kind: type[R],
        settings: Mapping[str, Any],
        record: Any,
        progress: bool,
        arrays: dict[str, np.ndarray] | None = None,
        out: Folder | None = None,
    ) -> R:
        """The study's result. With `out` it streams to that folder, and goes on from what is there."""
        record = whole_number("record", record, least=0)
        if (blanks := _ONLY_CHECKING.get()) is not None:
            blanks.append(functools.partial(self._blank, kind, settings))
        if out is None:
            readers = (functools.partial(_cut, outcomes) for _, outcomes in self.outcomes(progress))
            return self._result(kind, settings, record, arrays, readers, in_pieces=False)
        finish = functools.partial(self._result, kind, settings, record, arrays, in_pieces=True)
        return self.stream(out, {"kind": kind.kind, **settings, "record": record}, progress, finish)

    def stream(
        self, out: Folder, settings: Mapping[str, Any], progress: bool, finish: Callable[[list[Reader]], Any]
    ) -> Any:
        """Run through the folder `out`. `finish` makes the result from a reader for each group."""
        if _ONLY_CHECKING.get() is not None:
            raise _Checked

        def by_group(readers: list[Reader]) -> Any:
            remaining = iter(readers)
            return finish([group.reader([next(remaining) for _ in group.jobs]) for group in self.groups])

        tabled = [(g.keys, g.world.cases.columns, vars(g.world.cases.design)) for g in self.groups]
        return stream(out, self.jobs, self.describe() | dict(settings), tabled, progress, by_group)

    def _blank(self, kind: type[R], settings: Mapping[str, Any]) -> R:
        """The result of one episode in each condition, all of whose outcomes are zero."""
        plan, readers = copy.copy(self), []
        plan.groups = [copy.copy(group) for group in self.groups]
        for group in plan.groups:
            cases, (_, job) = group.world.cases, group.jobs[0]
            design = Design(weights=None if cases.design.weights is None else np.ones(1))
            one = dataclasses.replace(cases, numbers=cases.numbers[:1], design=design, sampled=True)
            group.world = dataclasses.replace(group.world, cases=one)
            columns = job.traced.program.outcomes.items()
            zeros = {name: np.zeros((len(self.conditions), 1, *x.shape), x.dtype) for name, x in columns}
            readers.append(functools.partial(_cut, zeros))
        return plan._result(kind, settings, 0, None, readers, in_pieces=False)

    def _result(
        self,
        kind: type[R],
        settings: Mapping[str, Any],
        record: int,
        arrays: dict[str, np.ndarray] | None,
        readers: Iterable[Reader],
        in_pieces: bool,
    ) -> R:
        parts, labels = [], pd.Categorical(self.labels, self.labels)
        for group, read in zip(self.groups, readers, strict=True):
            parts.append(GroupTables(group, read, labels, self.baseline, record))
        _warn_of_invalid(np.sum([part.invalid_causes() for part in parts], axis=0), self.size)
        tables: dict[str, Any] = {"summary": joined([part.summary for part in parts])}
        if in_pieces:
            template = joined([part.episodes(slice(0, 1), slice(0, 1)) for part in parts])
            frames = (joined([part.episodes(*piece)]) for part in parts for piece in pieces(*part.shape))
            tables["episodes"] = TableInPieces(template, frames, self.size)
        else:
            tables["episodes"] = joined([part.episodes(*map(slice, (0, 0), part.shape)) for part in parts])
        if record:
            tables["trajectories"] = joined([part.trajectories() for part in parts])
        keys, last = [key for key in (*group.keys, "condition") if key != "train_seed"], parts[-1]
        if "train_seed" in group.keys:
            tables["by_seed"] = tables["summary"]
            tables["summary"] = across_seeds(tables["by_seed"], keys, list(last.values))
        described = self.describe() | {
            "keys": keys,
            "swept": _swept(self.conditions, last.values),
            "drawn": last.drawn,
            "intervals": _about_intervals(np.concatenate([part.exact for part in parts]), tables["summary"]),
        }
        result = kind({**described, **settings}, tables, arrays)
        result.origin = Origin(self.groups)
        return result


def _cut(outcomes: Outcomes, conditions: slice, episodes: slice) -> Outcomes:
    return {name: values[conditions, episodes] for name, values in outcomes.items()}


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


def _warn_of_invalid(counts: np.ndarray, total: int) -> None:
    faults = {"action": "an action was not finite, or not one of the discrete choices"}
    causes = [
        f"in {count:,}, {faults.get(cause, f'the {cause} was not finite')}"
        for cause, count in zip(INVALID_CAUSES, counts, strict=True)
        if count
    ]
    if causes:
        message = (
            f"{counts.sum():,} of {total:,} episodes are invalid and have no return: {'; '.join(causes)}."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=5)
