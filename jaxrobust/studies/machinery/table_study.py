"""Studies whose rows are all known beforehand."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxrobust.core.errors import whole_number
from jaxrobust.core.outcomes import Block, Design, Outcomes, Reader, reader_of
from jaxrobust.engine import cluster
from jaxrobust.engine.job import Job
from jaxrobust.engine.parts import Parts, fill
from jaxrobust.results.result import BaseResult
from jaxrobust.studies.machinery.contract import Given, Study
from jaxrobust.studies.machinery.journal import Journal
from jaxrobust.studies.machinery.origin import Origin
from jaxrobust.studies.machinery.plan import Plan
from jaxrobust.studies.machinery.tabulate import tabulate

_RECHECKED = 32, 1024  # Episodes of a job: one for each condition, within these bounds.


class TableStudy[R: BaseResult](Study[R]):
    """Its result is of the `kind`, with the study's own `settings` and `arrays` beside the plan's tables."""

    def __init__(
        self,
        kind: type[R],
        given: Given,
        plan: Plan,
        settings: Mapping[str, Any],
        record: int = 0,
        arrays: dict[str, np.ndarray] | None = None,
    ) -> None:
        self.kind, self.given, self.plan, self.jobs = kind, given, plan, plan.jobs
        self.settings, self.arrays = {"seed": given.seed, **settings}, arrays
        self.record = whole_number("record", record, least=0)

    def result(self, readers: Iterable[Reader], in_pieces: bool = False) -> R:
        """From a reader for each group."""
        settings, tables = tabulate(self.plan, readers, self.record, in_pieces)
        result = self.kind(settings | self.settings, tables, self.arrays)
        result.origin = Origin.of(self.plan.groups)
        return result

    def stored(self, result: Any) -> Iterator[Outcomes]:
        """As much of each group's outcomes as `result` shows."""
        rest = result.episodes.assign(ending=result.episodes["ending"].cat.codes)
        for group in self.plan.groups:
            size = len(group.conditions), group.cases.count
            rows, rest = rest[: size[0] * size[1]], rest[size[0] * size[1] :]
            yield {
                name: rows[name].to_numpy().reshape(size) for name in group.jobs[0][1].columns if name in rows
            }

    def blank(self) -> BaseResult:
        """The result of one episode in each condition, all of whose outcomes are zero."""
        study, readers = copy.copy(self), []
        study.plan, study.record = copy.copy(self.plan), 0
        study.plan.groups = list(map(copy.copy, self.plan.groups))
        for group in study.plan.groups:
            design = Design(weights=None if group.cases.design.weights is None else np.ones(1))
            group.cases = dataclasses.replace(
                group.cases, numbers=group.cases.numbers[:1], design=design, sampled=True
            )
            readers.append(reader_of(group.jobs[0][1].zeros(slice(0, len(group.conditions)), slice(0, 1))))
        study.settings = self.settings | {"is_blank": True}
        return study.result(readers)

    def identity(self) -> tuple[dict[str, Any], Any]:
        settings = self.plan.describe() | {"kind": self.kind.kind, **self.settings, "record": self.record}
        return settings, [(g.keys, g.cases.columns, vars(g.cases.design)) for g in self.plan.groups]

    def compute(self) -> R:
        return self.result(map(reader_of, self.plan.outcomes(self.given.progress)))

    def resume(self, journal: Journal) -> R | None:
        parts = journal.parts()
        with cluster.together():
            for each in parts if cluster.leads() else ():
                _recheck(journal, each.job, _finished(each))
        with cluster.together():
            fill(parts, self.given.progress and cluster.leads())
        remaining = iter(parts)
        readers = [group.reader([next(remaining).read for _ in group.jobs]) for group in self.plan.groups]
        return cluster.on_leader(lambda: self.result(readers, in_pieces=True))

    def confirm(self, journal: Journal, stored: Any) -> None:
        if all(job.is_identified for job in self.jobs):
            return
        for group, outcomes in zip(self.plan.groups, self.stored(stored), strict=True):
            for positions, job in group.jobs:
                whole = slice(0, job.conditions), slice(0, job.episodes)
                _recheck(journal, job, [(whole, {name: x[positions] for name, x in outcomes.items()})])


def _finished(parts: Parts) -> Iterator[tuple[Block, Outcomes]]:
    return ((block, parts.read(*block)) for block in parts.blocks() if parts.has(block))


def _recheck(journal: Journal, job: Job, stored: Iterable[tuple[Block, Outcomes]]) -> None:
    if not job.is_identified and (stored := list(stored)):
        journal.recheck(job, stored, np.clip(job.conditions, *_RECHECKED))
