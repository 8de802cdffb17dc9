"""Finding the breaking points of an audit's faults, with the episodes that the environment's speed allows."""

import functools
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from jaxrobust.core.folders import FolderTakenError
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.cases import Cases
from jaxrobust.studies.machinery.criterion import Criterion
from jaxrobust.studies.machinery.crossings import Line, bisect, greatest_of, like_a_round, locate
from jaxrobust.studies.machinery.faults import Fault
from jaxrobust.studies.machinery.trials import Trials

_ROUNDS, _TOLERANCE = 3, 0.03
# For a simulator: the seconds of one core for a first pass over all faults, at so many strengths each.
_BUDGET, _STRENGTHS = 120, 6
_ON_THE_HOST = 50  # Microseconds a step. A measured figure would give another audit on each run.
_LEAST_EPISODES, _WEAKEST = 8, 6

Found = list[tuple[Fault, Line]]


class Survey:
    """After `run`, `failures` has the faults that raised an error, and `notes` what a reader must know."""

    def __init__(self, trials: Trials, cases: Cases, criterion: Criterion) -> None:
        self._trials, self._cases, self._criterion = trials, cases, criterion
        self.failures: dict[str, str] = {}
        self.notes: list[str] = []

    def run(self, families: Sequence[list[Fault]], length: float) -> Found:
        """`length` is that of a usual episode."""
        each = list(map(_lines, families))
        adapter = self._trials.setup.adapter
        microseconds = adapter.simulation.microseconds if adapter.simulation else _ON_THE_HOST
        is_slow = adapter.simulation or not adapter.traces
        found = self._thriftily(each, microseconds * 1e-6 * length) if is_slow else self._fully(each)
        if self.failures:
            self.notes.append(f"These failed, and `skipped` says how: {', '.join(self.failures)}.")
            warnings.warn(
                " ".join(f"{name}: {why}" for name, why in self.failures.items()),
                RuntimeWarning,
                stacklevel=2,
            )
        return found

    def _fully(self, families: list[Found]) -> Found:
        """Every strength of every fault, and then more around each crossing."""
        trials, cases = self._trials, self._cases
        compiling = [
            trials.compile_ahead(cases, like_a_round([line for _, line in each])) for each in families
        ]
        search = functools.partial(
            locate, trials, cases, self._criterion, rounds=_ROUNDS, tolerance=_TOLERANCE
        )
        found: Found = []
        for family, compiled in zip(families, compiling, strict=True):
            compiled.exception()  # Waits. An error comes again when it runs.
            found += self._surviving(search, family)
        return found

    def _thriftily(self, families: list[Found], seconds: float) -> Found:
        """By bisection on a few episodes, each of which takes `seconds`. The weakest then get all."""
        found = [pair for family in families for pair in family]
        for family in families:
            self._trials.setup.expect(greatest_of([line for _, line in family]))
        affordable = int(_BUDGET / (seconds * _STRENGTHS * max(len(found), 1)))
        count = (
            min(max(affordable, _LEAST_EPISODES), self._cases.count)
            if len(found) > _WEAKEST
            else self._cases.count
        )
        found = self._bisected(
            found, Cases.of(count), lambda line: line.strengths[[0, len(line.strengths) // 2]]
        )
        if count == self._cases.count:
            return found
        points = {fault.label: line.figures()["breaking_point"] for fault, line in found}
        sizes = np.array([points[fault.label] * (fault.step_size or 1) for fault, _ in found])
        weakest = [found[n] for n in np.argsort(sizes)[:_WEAKEST] if not np.isnan(sizes[n])]
        again = [(fault, Line(line.strengths, line.at, line.whole)) for fault, line in weakest]
        above = {id(line): np.searchsorted(line.strengths, points[fault.label]) for fault, line in again}
        again = self._bisected(
            again, self._cases, lambda line: line.strengths[np.unique([0, *range(above[id(line)] + 1)[-2:]])]
        )
        self.notes.append(
            f"The weakest had {self._cases.count} episodes at each strength, and the others {count}."
        )
        return list(({fault.label: (fault, line) for fault, line in found + again}).values())

    def _bisected(self, found: Found, cases: Cases, first: Callable[[Line], np.ndarray]) -> Found:
        def search(lines: Sequence[Line]) -> None:
            bisect(self._trials, cases, self._criterion, [(line, s) for line in lines for s in first(line)])

        return self._surviving(search, found)

    def _surviving(self, search: Callable[[Sequence[Line]], None], found: Found) -> Found:
        """If the search raises an error, each half tries alone, until the faults at its root are known."""
        try:
            search([line for _, line in found])
        except (FolderTakenError, OSError):
            raise
        except Exception as error:
            for _, line in found:
                line.forget()
            if (half := len(found) // 2) > 0:
                return self._surviving(search, found[:half]) + self._surviving(search, found[half:])
            self.failures[found[0][0].label] = f"It failed. {error}"
            return []
        return found


def _lines(family: list[Fault]) -> Found:
    idle = {fault.name: fault.make(0) for fault in family}

    def at(fault: Fault, strength: float) -> Chain:
        return Chain(tuple((idle | {fault.name: fault.make(strength)}).values()))

    return [(f, Line(f.strengths, functools.partial(at, f), whole=f.step_size is not None)) for f in family]
