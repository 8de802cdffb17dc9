"""Finding where the mean of a measure crosses its threshold, along many lines of strength at once.

Every strength meets the same episodes. The interval is the set of strengths at which a 95% interval of the
mean still holds the threshold, so it covers the true crossing as often as that one covers the true mean.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.cases import Cases
from jaxrobust.studies.machinery.criterion import Criterion
from jaxrobust.studies.machinery.trials import Trials

_SHARE_OF_INTERVAL = 0.05  # An end of the interval is known well enough within this share of its width.
FIGURES = ("status", "breaking_point", "breaking_point_low", "breaking_point_high", "crossings")

Bracket = tuple[float, float]


@dataclasses.dataclass
class Line:
    """A disturbance from its weakest to its strongest, and the `curve` measured along it so far."""

    strengths: np.ndarray  # The first round's, which may rise or fall.
    at: Callable[[float], Chain]
    whole: bool = False
    curve: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)

    def add(self, rows: pd.DataFrame) -> None:
        rising = bool(self.strengths[-1] > self.strengths[0])
        self.curve = pd.concat([self.curve, rows]).sort_values(
            "strength", ascending=rising, ignore_index=True
        )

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
        return {
            "status": _status(crossings, low, high),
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
    size, greatest = len(wanted), _greatest(lines)
    for _ in range(rounds):
        conditions = [line.at(strength) for line, strength in wanted]
        outcomes = trials.run(cases, conditions + [greatest] * (size + 1 - len(wanted)))
        figures = criterion.judge(criterion.objective.values(outcomes)[: len(wanted)])
        rows = pd.DataFrame({"strength": [float(strength) for _, strength in wanted], **figures})
        for line in lines:
            line.add(rows[[owner is line for owner, _ in wanted]])
        brackets = [(line, bracket) for line in lines for bracket in line.open_brackets(tolerance)][:size]
        wanted = [
            (line, s) for line, bracket in brackets for s in line.inside(bracket, size // len(brackets))
        ]
        if not wanted:
            return


def like_a_round(lines: Sequence[Line]) -> list[Chain]:
    """Conditions that compile to the program of `locate`."""
    return [_greatest(lines)] * (1 + sum(len(line.strengths) for line in lines))


def _greatest(lines: Sequence[Line]) -> Chain:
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
