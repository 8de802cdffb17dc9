"""Finding the breaking points of an audit's faults: all of them roughly, and then the weakest precisely."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxrobust.core.folders import FolderTakenError
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.cases import Cases
from jaxrobust.results.display import amount
from jaxrobust.studies.machinery.criterion import Criterion
from jaxrobust.studies.machinery.crossings import (
    Prober,
    Wanted,
    completely,
    directly,
    greatest_of,
    left_out,
    precisely,
)
from jaxrobust.studies.machinery.faults import RULE, Fault
from jaxrobust.studies.machinery.lines import Line
from jaxrobust.studies.machinery.trials import Trials

_BATCH, _BATCH_IF_DEAR, _LEAST_EPISODES, _FOR_THE_WEAKEST = 4, 2, 24, 64
# The steps for a first pass over all faults, in which each takes about so many times its episodes.
_STEPS, _TIMES = 2_000_000, 3
_CHEAP = 12  # Times the episodes. If that is affordable for every fault, all are found precisely.
_WEAKEST, _SHOWN = 6, 3
_GAP, _TOLERANCE, _SHARE_OF_INTERVAL = 0.25, 0.03, 0.2
_WIDE = 0.25  # An interval's width, as a share of the breaking point.

Found = list[tuple[Fault, Line]]


class _Limit(NamedTuple):
    """Where a pass stops: after so many rounds, or where the whole audit would pass so many steps."""

    rounds: int
    steps: float


_ROUGH, _PRECISE, _FINEST = _Limit(8, 4.5e6), _Limit(8, 6e6), _Limit(8, 4e6)
_UNLIMITED = _Limit(60, math.inf)


class Survey:
    """After `run`, `failures` has the faults that raised an error, and `notes` what a reader must know."""

    def __init__(self, trials: Trials, episodes: int, criterion: Criterion) -> None:
        self._trials, self._episodes, self._criterion = trials, episodes, criterion
        self.prober = Prober(trials, episodes, _BATCH_IF_DEAR if trials.setup.adapter.is_dear else _BATCH)
        self.failures: dict[str, str] = {}
        self.notes: list[str] = []
        self._found: Found = []

    def add(self, family: list[Fault]) -> list[Line]:
        lines = [
            Line(
                f.strengths,
                _chained(family, f),
                self._criterion,
                self._episodes,
                f.step_size is not None,
            )
            for f in family
        ]
        self._found += zip(family, lines, strict=True)
        self.prepare(family)
        return lines

    def prepare(self, family: list[Fault]) -> None:
        """Its program compiles on another core meanwhile."""
        self._trials.setup.expect(greatest := greatest_of_family(family))
        self._trials.compile_ahead(Cases.of(self.prober.unit), [greatest])

    def run(self, length: float, latecomers: Callable[[], list[Fault]]) -> Found:
        """`length` is that of a usual episode. The `latecomers` are a family that needs the first pass."""
        self._length = length
        affordable = _STEPS / (length * max(len(self._found), 1))
        is_cheap = affordable >= _CHEAP * self._episodes
        rough = max(int(affordable / _TIMES) // _BATCH * _BATCH, _LEAST_EPISODES)
        self._search(self._lines, rough := min(rough, _FOR_THE_WEAKEST), _ROUGH, directly, _GAP)
        if family := latecomers():
            self._search(self.add(family), rough, _ROUGH, directly, _GAP)
        precise = precisely, _GAP, _TOLERANCE, _SHARE_OF_INTERVAL
        if is_cheap:
            self._search(self._lines, self._episodes, _UNLIMITED, *precise)
        refined: list[int] = []

        def refine() -> None:
            # Each that turns out less weak than it seemed lets another in.
            while lines := [line for line in self._weakest() if id(line) not in refined]:
                self._search(lines, _FOR_THE_WEAKEST, _PRECISE, *precise)
                refined.extend(map(id, lines))

        refine()
        self._search(list(filter(_is_wide, self._weakest())), self._episodes, _FINEST, *precise)
        self._search(list(filter(left_out, self._lines)), rough, _PRECISE, completely, _GAP)
        refine()
        if unchecked := sum(map(bool, map(left_out, self._lines))):
            self.notes.append(
                f"For {unchecked} of the faults, some lesser strengths were not tried, as `curves` shows."
            )
        if self.failures:
            self.notes.append(f"These failed, and `skipped` says how: {', '.join(self.failures)}.")
            message = " ".join(f"{name}: {why}" for name, why in self.failures.items())
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return self._found

    def ranked(self) -> list[tuple[float, Fault, Line]]:
        """Those that seem to break the policy, the weakest first, each with its breaking point."""
        points = [(line.figures()["breaking_point"], f, line) for f, line in self._found if line.tried]
        breaking = [each for each in points if not math.isnan(each[0]) and each[1].note != RULE]
        return sorted(breaking, key=lambda each: each[0] * (each[1].step_size or 1))

    def _weakest(self) -> list[Line]:

        def size(point: float, fault: Fault, line: Line) -> float:
            """A whole step is a large one, so the step before counts until it is known to be safe."""
            may_be_less = line.whole and not line.figures()["breaking_point_low"] >= point
            return (point - may_be_less) * (fault.step_size or 1)

        return [line for *_, line in sorted(self.ranked(), key=lambda each: size(*each))[:_WEAKEST]]

    @property
    def _lines(self) -> list[Line]:
        return [line for _, line in self._found]

    def _search(
        self, lines: list[Line], most: int, limit: _Limit, plan: Callable[..., Wanted], *settings: float
    ) -> None:
        """With at `most` so many episodes at a strength."""
        if self._trials.steps >= limit.steps and all(line.tried for line in lines):
            return
        if self._trials.is_late and all(line.tried for line in lines):
            self._trials.was_late |= bool(lines)
            return
        most = max(min(most, self._episodes), self.prober.unit)
        for line in lines:
            line.most = max([most, *map(line.count, line.tried)])

        def wanted(line: Line) -> Wanted:
            is_left = any(line is each for _, each in self._found)
            return plan(line, self.prober.looks(line), *settings) if is_left else {}

        self.prober.search(lines, wanted, functools.partial(self._round, limit), limit.rounds)

    def _round(self, limit: _Limit, wanted: Sequence[tuple[Line, Wanted]]) -> None:
        """As much as the limit allows, the weakest faults first. Each may find its crossing beyond it."""
        ranks = {id(line): rank for rank, (*_, line) in enumerate(self.ranked())}
        left, chosen = limit.steps - self._trials.steps, []
        for line, own in sorted(wanted, key=lambda pair: ranks.get(id(pair[0]), len(ranks))):
            steps = self._length * sum(count - line.count(strength) for strength, count in own.items())
            if steps <= left or (limit is _ROUGH and max(own.values()) <= self.prober.unit):
                chosen.append((line, own))
                left -= steps
        if chosen:
            self._surviving(chosen)
        words = [f"{f.label} {amount(point, line.whole)}" for point, f, line in self.ranked()[:_SHOWN]]
        self._trials.show(f"weakest so far: {', '.join(words)}" if words else "")

    def _surviving(self, wanted: Sequence[tuple[Line, Wanted]]) -> None:
        """If the round raises an error, each half runs alone, until the faults at its root are known."""
        try:
            self.prober.measure(wanted)
        except (FolderTakenError, OSError):
            raise
        except Exception as error:
            if half := len(wanted) // 2:
                self._surviving(wanted[:half])
                self._surviving(wanted[half:])
                return
            [fault] = [fault for fault, line in self._found if line is wanted[0][0]]
            self.failures[fault.label] = f"It failed. {error}"
            self._found = [pair for pair in self._found if pair[0] is not fault]


def greatest_of_family(family: list[Fault]) -> Chain:
    return greatest_of([_chained(family, fault)(s) for fault in family for s in fault.strengths[[0, -1]]])


def _chained(family: list[Fault], fault: Fault) -> Callable[[float], Chain]:
    """The fault at a strength, in a chain with the rest of its family at none."""
    idle = {each.name: each.make(0) for each in family}
    return lambda strength: Chain(tuple((idle | {fault.name: fault.make(strength)}).values()))


def _is_wide(line: Line) -> bool:
    figures = line.figures()
    width = figures["breaking_point_high"] - figures["breaking_point_low"]
    return not width <= _WIDE * np.abs(figures["breaking_point"])
