"""A disturbance along its strengths, with the verdict at each, and the crossing that those show.

Every strength meets the same episodes, as many as its verdict needs. The interval runs from the last strength
that is clearly safe to the first that is clearly broken. A verdict is looked for up to four times as episodes
come in, so the early looks ask for far more certainty than the last (Haybittle and Peto's rule).
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxrobust.core.courses import COURSE, are_alike, have_saturated
from jaxrobust.core.outcomes import NO_EFFECT, SATURATES, Outcomes
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.results.statistics import CONFIDENCE
from jaxrobust.studies.machinery.criterion import Criterion

FIGURES = ("status", "breaking_point", "breaking_point_low", "breaking_point_high", "crossings")
SAFE, UNCLEAR, BROKEN = 1, 0, -1

_EARLY_CONFIDENCE = 0.997
_FLAT = 0.05  # A change in the mean, as a share of the slack that is left.


class Tried(NamedTuple):
    """The first episodes of one condition."""

    outcomes: Outcomes
    values: np.ndarray  # Of the objective.
    is_random: bool


class Edges(NamedTuple):
    """Positions among the strengths tried."""

    safe: int | None  # The last that is clearly safe before the crossing.
    crossing: int | None  # The first after that which seems broken.
    broken: int | None  # The first that clearly is.


@dataclasses.dataclass
class Line:
    strengths: np.ndarray  # A ladder from the weakest to the strongest, which may rise or fall.
    at: Callable[[float], Chain]
    criterion: Criterion
    most: int  # Episodes at one strength. The last look is at that many.
    whole: bool = False
    tried: dict[float, Tried] = dataclasses.field(default_factory=dict)
    _best: float = math.nan  # Of any episode.
    _judged: dict[Any, dict[str, float]] = dataclasses.field(default_factory=dict)

    def add(self, strength: float, tried: Tried) -> None:
        self.tried[strength], sign = tried, self.criterion.objective.sign
        self._best = sign * float(np.fmax.reduce(sign * np.r_[tried.values, self._best]))

    @property
    def order(self) -> list[float]:
        """The strengths tried, the weakest first."""
        return sorted(self.tried, reverse=bool(self.strengths[-1] < self.strengths[0]))

    @property
    def curve(self) -> pd.DataFrame:
        return pd.DataFrame([{"strength": s, **self.row(s), "verdict": self.verdict(s)} for s in self.order])

    def count(self, strength: float) -> int:
        return len(self.tried[strength].values) if strength in self.tried else 0

    def row(self, strength: float, times: int = 1) -> dict[str, float]:
        """Its figures, or those that it would have if its episodes came so many `times`."""
        tried, count = self.tried[strength], self.count(strength)
        confidence = CONFIDENCE if count * times >= self.most else _EARLY_CONFIDENCE
        if (key := (strength, count, times, confidence, self._best)) not in self._judged:
            criterion = self.criterion.repeated(count, times)
            self._judged[key] = criterion.judge(
                np.tile(tried.values, times), confidence, tried.is_random, self._best
            )
        return self._judged[key]

    def verdict(self, strength: float, times: int = 1) -> int:
        row = self.row(strength, times)
        return SAFE if row["slack_low"] >= 0 else BROKEN if row["slack_high"] < 0 else UNCLEAR

    def edges(self) -> Edges:
        order = self.order
        verdicts = [self.verdict(strength) for strength in order]
        broken = verdicts.index(BROKEN) if BROKEN in verdicts else None
        safe = max((n for n, verdict in enumerate(verdicts[:broken]) if verdict == SAFE), default=None)
        later = range(0 if safe is None else safe + 1, len(order))
        return Edges(safe, next((n for n in later if self.row(order[n])["slack"] < 0), None), broken)

    def figures(self) -> dict[str, Any]:
        """The first crossing. With none, `low` is the last strength known to be safe."""
        order, (safe, crossing, broken) = self.order, self.edges()
        point = np.nan if crossing is None else order[crossing]
        if crossing and not self.whole:
            before, after = (self.row(order[n])["slack"] for n in (crossing - 1, crossing))
            share = before / (before - after) if after > -np.inf else 0.5
            point = order[crossing - 1] + share * (order[crossing] - order[crossing - 1])
        verdicts = [verdict for strength in order if (verdict := self.verdict(strength))]
        crossings, holds = int(np.count_nonzero(np.diff(verdicts))), safe == len(order) - 1
        low = np.nan if safe is None else order[safe]
        low += np.sign(self.strengths[-1] - self.strengths[0]) * (self.whole and not holds)
        if crossings > 1 or broken == 0:
            status = "several crossings" if crossings > 1 else "broken from the start"
        else:
            status = "no crossing" if holds else "unclear" if safe is None or broken is None else "crossing"
        if crossing is None and self._saturates():
            status = SATURATES
        elif status in ("no crossing", "unclear") and self._is_idle():
            status, point, low = NO_EFFECT, np.nan, np.nan
        high = np.nan if broken is None else order[broken]
        return dict(zip(FIGURES, (status, point, low, high, crossings), strict=True))

    def _saturates(self) -> bool:
        """Whether the harm has stopped growing at the two greatest strengths, with actions out of bounds."""
        last = self.order[-2:]
        if not all(have_saturated(self.tried[s].outcomes[COURSE]).mean() > 0.5 for s in last):
            return False
        count = min(map(self.count, last))
        change = np.diff([self.tried[s].values[:count] for s in (last[0], last[-1])], axis=0)[0].astype(float)
        return bool(abs(change.mean()) <= _FLAT * self.row(last[-1])["slack"] + 2 * change.std() / count**0.5)

    def _is_idle(self) -> bool:
        """Whether every strength gave the same episodes, step for step."""
        longest = max(self.tried.values(), key=lambda each: len(each.values))
        return len(self.tried) > 1 and all(
            are_alike(each.outcomes[COURSE], longest.outcomes[COURSE][: len(each.values)]).all()
            and np.array_equal(each.values, longest.values[: len(each.values)])
            for each in self.tried.values()
        )
