"""Finding where the mean of a measure crosses its threshold, along many lines of strength at once.

Every strength meets the same episodes. The interval is the set of strengths at which a 95% interval of the
mean still holds the threshold, so it covers the true crossing as often as that one covers the true mean.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxrobust.core.courses import COURSE, are_alike
from jaxrobust.core.outcomes import NO_EFFECT, Outcomes
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.job import Job
from jaxrobust.studies.machinery.criterion import Criterion
from jaxrobust.studies.machinery.trials import Trials

_SHARE_OF_INTERVAL = 0.05  # An end of the interval is known well enough within this share of its width.
_BISECTED = 0.2  # A share of the strength. Bisection stops at a gap this narrow.
FIGURES = ("status", "breaking_point", "breaking_point_low", "breaking_point_high", "crossings")

Bracket = tuple[float, float]


class Tried(NamedTuple):
    """The episodes at one strength."""

    job: Job
    position: int  # Of their condition in it.
    outcomes: Outcomes
    values: np.ndarray  # Of the objective.


@dataclasses.dataclass
class Line:
    """A disturbance from its weakest to its strongest, and the `curve` measured along it so far."""

    strengths: np.ndarray  # The first round's, which may rise or fall.
    at: Callable[[float], Chain]
    whole: bool = False
    curve: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)
    tried: dict[float, Tried] = dataclasses.field(default_factory=dict)

    def add(self, rows: pd.DataFrame) -> None:
        rising = bool(self.strengths[-1] > self.strengths[0])
        self.curve = pd.concat([self.curve, rows]).sort_values(
            "strength", ascending=rising, ignore_index=True
        )

    def forget(self) -> None:
        self.curve, self.tried = pd.DataFrame(), {}

    def figures(self) -> dict[str, Any]:
        """The first crossing. With none, `low` is the last strength known to be safe."""
        strength, slack = self.curve["strength"].to_numpy(), self.curve["slack"].to_numpy()
        low, middle, high = self._edges()
        point = np.nan if middle is None else strength[middle]
        if middle and not self.whole:
            share = (
                slack[middle - 1] / (slack[middle - 1] - slack[middle]) if slack[middle] > -np.inf else 0.5
            )
            point = strength[middle - 1] + share * (strength[middle] - strength[middle - 1])
        first_possible = -1 if low is None else low if self.whole else low - 1
        verdicts = self.verdicts()
        crossings = int(np.count_nonzero(np.diff(verdicts[verdicts != 0])))
        status = _status(crossings, low, high)
        if status in ("no crossing", "unclear") and self._is_idle():
            return dict(zip(FIGURES, (NO_EFFECT, np.nan, np.nan, np.nan, 0), strict=True))
        return {
            "status": status,
            "breaking_point": point,
            "breaking_point_low": np.nan if low == 0 else strength[first_possible],
            "breaking_point_high": np.nan if high is None else strength[high],
            "crossings": crossings,
        }

    def verdicts(self) -> np.ndarray:
        """Along the curve, 1 where it is safe, -1 where it is broken, and 0 where the interval holds both."""
        return (self.curve["slack_low"] >= 0).to_numpy(int) - (self.curve["slack_high"] < 0).to_numpy(int)

    def open_brackets(self, tolerance: float) -> list[Bracket]:
        """The gaps at the crossing and at its interval's ends that are still too wide."""
        strength, edges = self.curve["strength"].to_numpy(), self._edges()
        low, _, high = (strength[-1 if edge is None else edge] for edge in edges)
        enough = (
            1 if self.whole else max(_SHARE_OF_INTERVAL * abs(high - low), tolerance * abs(low - strength[0]))
        )
        brackets = [(strength[edge - 1], strength[edge]) for edge in sorted(set(filter(None, edges)))]
        return [(before, after) for before, after in brackets if abs(after - before) > enough]

    def inside(self, bracket: Bracket, count: int) -> list[float]:
        points = np.linspace(*bracket, count + 2)
        return sorted(set(points.round() if self.whole else points) - set(bracket))

    def next_strength(self) -> float | None:
        """By bisection: among its `strengths` at the crossing and its interval's ends, then between."""
        strength, (low, middle, high) = np.r_[self.curve["strength"], np.inf], self._edges()
        for edge in [len(self.curve) if edge is None else edge for edge in (middle, high, low)]:
            rungs = self.strengths[(self.strengths > strength[edge - 1]) & (self.strengths < strength[edge])]
            if edge and rungs.size:
                return rungs[len(rungs) // 2]
        if middle and strength[middle] - strength[middle - 1] > _BISECTED * max(
            strength[middle], self.strengths[1]
        ):
            return next(iter(self.inside((strength[middle - 1], strength[middle]), 1)), None)
        return None

    def _is_idle(self) -> bool:
        """Whether every strength gave the same episodes, step for step."""
        first, *others = self.tried.values()
        return all(
            are_alike(each.outcomes[COURSE], first.outcomes[COURSE]).all()
            and np.array_equal(each.values, first.values)
            for each in others
        )

    def _edges(self) -> tuple[int | None, int | None, int | None]:
        """The first rows that may be broken, seem broken, and stay broken until any recovery."""
        verdicts = self.verdicts()
        high = _first(verdicts < 0)
        if high is not None:
            recovery = high + (_first(verdicts[high:] > 0) or len(verdicts))
            broken = np.r_[False, verdicts[:recovery] < 0]
            high = int(np.flatnonzero(broken[1:] & ~broken[:-1])[-1])
        return _first(verdicts < 1), _first(self.curve["slack"].to_numpy() < 0), high


def locate(
    trials: Trials, cases: Cases, criterion: Criterion, lines: Sequence[Line], rounds: int, tolerance: float
) -> None:
    """Fill in the lines' curves. They share a structure and all rounds a size, so one program runs them."""
    wanted = [(line, strength) for line in lines for strength in line.strengths]
    size, greatest = len(wanted), greatest_of(lines)
    for _ in range(rounds):
        _measure(trials, cases, criterion, wanted, padding=[greatest] * (size + 1 - len(wanted)))
        brackets = [(line, bracket) for line in lines for bracket in line.open_brackets(tolerance)][:size]
        wanted = [
            (line, s) for line, bracket in brackets for s in line.inside(bracket, size // len(brackets))
        ]
        if not wanted:
            return


def bisect(trials: Trials, cases: Cases, criterion: Criterion, wanted: list[tuple[Line, float]]) -> None:
    """`locate` in a fifth of the episodes, for rising lines of any structure. It may miss a second crossing.

    Each line starts from its strengths in `wanted`, and goes on with one in each round.
    """
    lines = list({id(line): line for line, _ in wanted}.values())
    while wanted:
        _measure(trials, cases, criterion, wanted)
        wanted = [(line, strength) for line in lines if (strength := line.next_strength()) is not None]


def _measure(
    trials: Trials,
    cases: Cases,
    criterion: Criterion,
    wanted: Sequence[tuple[Line, float]],
    padding: Sequence[Chain] = (),
) -> None:
    """Adds these strengths to their lines. Equal conditions, such as many lines' strength of 0, run once."""
    conditions, found, positions = list[Chain](), dict[Any, int](), []
    for condition in (line.at(strength) for line, strength in wanted):
        leaves, structure = jax.tree.flatten(condition)
        key = len(conditions) if padding else (structure, *(x.tobytes() for x in leaves))
        positions.append(found.setdefault(key, len(conditions)))
        conditions += [condition] * (positions[-1] == len(conditions))
    outcomes = trials.run(cases, [*conditions, *padding])
    values = criterion.objective.values(outcomes)[positions]
    rows = pd.DataFrame({"strength": [float(strength) for _, strength in wanted], **criterion.judge(values)})
    places = {at: (job, own) for ats, job in trials.last.groups[0].jobs for own, at in enumerate(ats)}
    for (line, strength), at, own in zip(wanted, positions, values, strict=True):
        line.tried[float(strength)] = Tried(*places[at], {name: x[at] for name, x in outcomes.items()}, own)
    for line in {id(line): line for line, _ in wanted}.values():
        line.add(rows[[owner is line for owner, _ in wanted]])


def like_a_round(lines: Sequence[Line]) -> list[Chain]:
    """Conditions that compile to the program of `locate`."""
    return [greatest_of(lines)] * (1 + sum(len(line.strengths) for line in lines))


def greatest_of(lines: Sequence[Line]) -> Chain:
    """Buffers are sized by a round's greatest values, so the greatest of all ride along in each."""
    ends = (line.at(strength) for line in lines for strength in line.strengths[[0, -1]])
    return jax.tree.map(lambda *values: np.max(values, 0), *ends)


def _status(crossings: int, low: int | None, high: int | None) -> str:
    if crossings > 1:
        return "several crossings"
    if high == 0:
        return "broken from the start"
    return "no crossing" if low is None else "unclear" if high is None or low == 0 else "crossing"


def _first(flags: np.ndarray) -> int | None:
    return int(flags.argmax()) if flags.any() else None
