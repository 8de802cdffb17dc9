"""Choosing the strengths and episodes that a search for crossings runs next, and running them."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxrobust.disturbances.conditions import greatest, stacked
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.cases import Cases
from jaxrobust.studies.machinery.lines import UNCLEAR, Line, Tried
from jaxrobust.studies.machinery.trials import Trials

_GROWTH = 4  # Of the episodes, from one look to the next.
_MOST_ROUNDS = 60

Wanted = dict[float, int]  # How many episodes some strengths are to have.


class Prober:
    """Runs what many lines want in one round, in batches of `unit` episodes, and no condition twice."""

    def __init__(self, trials: Trials, most: int, unit: int) -> None:
        # Episodes that depend on their order cannot be taken up where they stopped.
        self.trials, self.unit = trials, most if trials.setup.adapter.is_ordered else min(unit, most)
        self._known: dict[Hashable, Tried] = {}

    def search(
        self,
        lines: Sequence[Line],
        plan: Callable[[Line], Wanted],
        run: Callable[..., Any] | None = None,
        rounds: int = _MOST_ROUNDS,
    ) -> None:
        """Until the `plan` wants nothing more, or time is up. `run` may stand in for `measure`."""
        for _ in range(rounds):
            wanted = [(line, own) for line in lines if (own := plan(line))]
            if wanted and self.trials.is_late:  # Every line gets its first round all the same.
                self.trials.was_late = True
                wanted = [(line, own) for line, own in wanted if not line.tried]
            if not wanted:
                return
            (run or self.measure)(wanted)

    def measure(self, wanted: Sequence[tuple[Line, Wanted]]) -> None:
        asked = [(line, s, line.at(s), count) for line, own in wanted for s, count in own.items()]
        keys = [_key(condition) for *_, condition, _ in asked]
        needs: dict[Hashable, tuple[Chain, int]] = {}
        for key, (*_, condition, count) in zip(keys, asked, strict=True):
            needs[key] = condition, max(count, needs.get(key, (None, 0))[1])
        self._extend(needs, asked[0][0])
        for key, (line, strength, _, count) in zip(keys, asked, strict=True):
            outcomes, values, is_random = self._known[key]
            firsts = {name: x[:count] for name, x in outcomes.items()}
            line.add(strength, Tried(firsts, values[:count], is_random))

    def looks(self, line: Line) -> list[int]:
        """The numbers of episodes at which it asks for a verdict."""
        early = [self.unit * _GROWTH**n for n in range(3)]
        return [*(count for count in early if 1.5 * count <= line.most), line.most]

    def _extend(self, needs: dict[Hashable, tuple[Chain, int]], line: Line) -> None:
        batches = [
            (key, condition, first)
            for key, (condition, count) in needs.items()
            for first in range(len(self._known[key].values) if key in self._known else 0, count, self.unit)
        ]
        if not batches:
            return
        keys, conditions, firsts = zip(*batches, strict=True)
        cases = Cases(np.arange(self.unit, dtype=np.uint32), firsts=np.array(firsts, np.uint32))
        outcomes = self.trials.run(cases, conditions)
        outcomes["values"] = line.criterion.objective.values(outcomes)
        is_random = {at: job.is_random for ats, job in self.trials.last.groups[0].jobs for at in ats}
        rows: dict[Hashable, list[int]] = {}
        for row, key in enumerate(keys):
            rows.setdefault(key, []).append(row)
        for key, own in rows.items():
            new = {name: x[own].reshape(-1, *x.shape[2:]) for name, x in outcomes.items()}
            if before := self._known.get(key):
                old = before.outcomes | {"values": before.values}
                new = {name: np.concatenate([old[name], x]) for name, x in new.items()}
            values = new.pop("values")
            self._known[key] = Tried(new, values, is_random[own[0]])


def thoroughly(line: Line, looks: list[int], tolerance: float, share: float) -> Wanted:
    """A verdict at every rung of its ladder, which shows a second crossing too. Then `narrowed`."""
    wanted = {float(s): looks[0] for s in line.strengths if s not in line.tried}
    for strength in line.tried:
        if line.verdict(strength) == UNCLEAR and line.count(strength) < line.most:
            wanted[strength] = _next_look(line, strength, looks)
    return wanted or narrowed(line, looks, tolerance, share)


def directly(line: Line, looks: list[int], gap: float) -> Wanted:
    """For a rising line: to the crossing on a few episodes, and only then more, at the ends of its interval.

    It skips rungs, which may hide a crossing. It stops at a `gap` between strengths, as a share of them.
    """
    ladder, order = line.strengths, line.order
    if not order:
        return dict.fromkeys(map(float, ladder[[0, len(ladder) // 3, 2 * len(ladder) // 3]]), looks[0])
    crossing = line.edges().crossing
    before, after = [-math.inf, *order, math.inf][len(order) if crossing is None else crossing :][:2]
    if (rungs := ladder[(ladder > before) & (ladder < after)]).size:
        # Most faults that pass the first strengths pass them all.
        chosen = (
            [len(rungs) // 2, len(rungs) - 1] if crossing is None else [len(rungs) // 3, 2 * len(rungs) // 3]
        )
        return dict.fromkeys(map(float, rungs[chosen]), looks[0])
    if (
        crossing
        and after - before > gap * max(after, ladder[1])
        and (inside := _inside(line, before, after, 2))
    ):
        return dict.fromkeys(inside, looks[0])
    return _settled(line, looks)


def left_out(line: Line) -> list[float]:
    """The rungs of a rising line, below its crossing, that have not been tried."""
    crossing = line.edges().crossing
    end = math.inf if crossing is None else line.order[crossing]
    return [float(s) for s in line.strengths if s < end and s not in line.tried]


def completely(line: Line, looks: list[int], gap: float) -> Wanted:
    """The rungs that were `left_out`, and then `directly` to any crossing that those show."""
    return dict.fromkeys(left_out(line), looks[0]) or directly(line, looks, gap)


def narrowed(line: Line, looks: list[int], tolerance: float, share: float) -> Wanted:
    """Strengths within the gaps at the crossing and at its interval's ends, until those are narrow.

    Narrow is a `share` of the interval, or a `tolerance` of the way from the weakest strength.
    """
    order, (safe, crossing, broken) = line.order, line.edges()
    low, high = order[safe or 0], order[-1 if broken is None else broken]
    enough = 1 if line.whole else max(share * abs(high - low), tolerance * abs(low - order[0]))
    wanted: Wanted = {}
    for edge in {None if safe is None else safe + 1, crossing, broken} - {None, 0, len(order)}:
        before, after = order[edge - 1], order[edge]  # type: ignore[operator,index]
        if abs(after - before) > max(enough, 1e-6 * abs(order[-1] - order[0])):
            # It will need no fewer episodes than the easier of its neighbours.
            wanted |= dict.fromkeys(
                _inside(line, before, after, 2), min(line.count(before), line.count(after))
            )
    return wanted


def precisely(line: Line, looks: list[int], gap: float, tolerance: float, share: float) -> Wanted:
    """`directly`, then all episodes on both sides of the crossing, then `narrowed`."""
    if wanted := directly(line, looks, gap):
        return wanted
    crossing = line.edges().crossing
    beside = line.order[crossing - 1 : crossing + 1] if crossing else []
    wanted = {s: line.most for s in beside if line.count(s) < line.most and line.verdict(s) == UNCLEAR}
    return wanted or narrowed(line, looks, tolerance, share)


def greatest_of(conditions: Sequence[Chain]) -> Chain:
    """Buffers are sized by the greatest values that a round may have."""
    return greatest(stacked(conditions)[0][1])


def _settled(line: Line, looks: list[int]) -> Wanted:
    """On each side of the crossing, more episodes at the nearest strength that is likely to get a verdict."""
    order, (safe, crossing, broken) = line.order, line.edges()
    middle = len(order) if crossing is None else crossing
    sides = order[0 if safe is None else safe + 1 : middle][::-1], order[middle:broken]
    wanted = dict(filter(None, (next(_promising(line, side, looks), None) for side in sides)))
    # Where none is, the next rung further out may be.
    ladder, unclear = line.strengths, sides[0][::-1] + sides[1]
    if unclear and not any(s in wanted for s in sides[0]):
        below = ladder[(ladder < unclear[0]) & (ladder > (-math.inf if safe is None else order[safe]))]
        wanted |= dict.fromkeys(map(float, below[-1:]), looks[0])
    if unclear and not any(s in wanted for s in sides[1]):
        above = ladder[(ladder > unclear[-1]) & (ladder < (math.inf if broken is None else order[broken]))]
        wanted |= dict.fromkeys(map(float, above[:1]), looks[0])
    return wanted


def _promising(line: Line, strengths: list[float], looks: list[int]) -> Iterator[tuple[float, int]]:
    """Each with the first look at which episodes like those so far would give a verdict."""
    for strength in strengths:
        count = line.count(strength)
        for look in [look for look in looks if look > count]:
            if line.verdict(strength, times=math.ceil(look / count)) != UNCLEAR:
                yield strength, look
                break


def _next_look(line: Line, strength: float, looks: list[int]) -> int:
    return next(_promising(line, [strength], looks), (strength, line.most))[1]


def _inside(line: Line, before: float, after: float, count: int) -> list[float]:
    points = np.linspace(before, after, count + 2)
    return sorted(set(map(float, points.round() if line.whole else points)) - {before, after})


def _key(condition: Chain) -> Hashable:
    leaves, structure = jax.tree.flatten(condition)
    return structure, *(x.tobytes() for x in leaves)
