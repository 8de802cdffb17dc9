"""Sharing the rounds of a search among the processes of a cluster.

Every process runs the whole search, but only its share of each round's episodes. As all then get the same
outcomes, all ask for the same next round. If they ever differ, as when a time limit passes between two
clocks, the first goes on alone. So its result is always that of a single process.
"""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from jaxrobust.core.outcomes import Outcomes
from jaxrobust.engine import cluster, runner
from jaxrobust.engine.job import Job


class _Dismissed(BaseException):
    """Ends the search of a process that does not lead. No handler of errors may take it for one."""


class Team:
    """Until it is entered, it is this process alone. A round's `name` must say all that decides it."""

    _shares = False

    def __enter__(self) -> Self:
        self._shares = cluster.size() > 1
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> bool:
        if not isinstance(error, KeyboardInterrupt | SystemExit):
            with contextlib.suppress(_Dismissed):
                self._meet("the end", None)
        return isinstance(error, _Dismissed)

    def stored(self, name: str, outcomes: Outcomes | None) -> Outcomes | None:
        """The round's `outcomes` as the first process has read them, if it has."""
        return (self._meet(f"stored {name}", outcomes) or [outcomes])[0]

    def run(self, name: str, jobs: Sequence[Job]) -> list[Outcomes]:
        """Each job's whole outcomes."""
        if not self._shares:
            return _collect(jobs)
        shares, own = [_share(job) for job in jobs], None
        with contextlib.suppress(Exception):  # It comes again below, in all of them.
            finished = iter(_collect([share for share in shares if share]))
            own = [next(finished) if share else {} for share in shares]
        answers = self._meet(name, own)
        if answers is None or any(answer is None for answer in answers):
            return _collect(jobs)
        return [
            {column: np.concatenate([x[column] for x in parts if x], _axis(job)) for column in job.columns}
            for job, *parts in zip(jobs, *answers, strict=True)
        ]

    def _meet(self, name: str, message: Any) -> list[Any] | None:
        """Everyone's message, if all are at the same place in the search."""
        if self._shares:
            names, messages = zip(*cluster.exchange([name, message]), strict=True)
            if set(names) == {name}:
                return list(messages)
            self._shares = False
            if not cluster.leads():
                raise _Dismissed
        return None


def _collect(jobs: Sequence[Job]) -> list[Outcomes]:
    return list(runner.collect(jobs, sum(job.conditions * job.episodes for job in jobs), progress=False))


def _axis(job: Job) -> int:
    """Along which it is shared out. Episodes divide the work more evenly than conditions do."""
    return int(job.episodes >= min(job.conditions, 4 * cluster.size()) and not job.task.adapter.is_ordered)


def _share(job: Job) -> Job | None:
    block, axis = [slice(0, job.conditions), slice(0, job.episodes)], _axis(job)
    edges = [block[axis].stop * n // cluster.size() for n in range(cluster.size() + 1)]
    start, stop = list(itertools.pairwise(edges))[cluster.rank()]
    block[axis] = slice(start, stop)
    return job.part(*block) if start < stop else None
