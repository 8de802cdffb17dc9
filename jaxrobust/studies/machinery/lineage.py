"""One run of CMA-ES over the weights of a strategy's attacks."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxrobust.disturbances.learned import Learned
from jaxrobust.studies.machinery.budgets import Strategy
from jaxrobust.studies.machinery.duel import Duel, Round

_ROUND_STEPS = 12_000
_CANDIDATES, _SEVERAL = (48, 128), 4  # The most is for episodes so short that each candidate gets several.
_TEAM = 4  # Candidates.
_MOST_CORRELATED = 64  # Weights. The rounds are too few to learn the covariances of more.
_SMOOTHED, _FEWEST_ROUNDS = 3, 9  # Rounds.
_MORE_HARM, _MORE_STRAYING = 0.005, 0.2  # The least progress, as shares.


class Course(NamedTuple):
    """How a lineage searches."""

    varied: int  # So many of the first weights.
    spread: float  # At first, in units of the strategy's `sizes`.
    horizon: int
    # What it would give of the measure for a candidate that strays one standard deviation more than the rest.
    # A robust policy does well until it falls, so only its straying shows the way to a fall.
    curiosity: float = 0
    episodes: int = 1  # The fewest for a candidate.


class Lineage:
    """`length` is a guess at that of its episodes."""

    def __init__(
        self,
        duel: Duel,
        strategy: Strategy,
        start: np.ndarray,
        course: Course,
        length: float,
        seed: int,
        starts_matter: bool,
    ) -> None:
        import cmaes

        self.strategy, self.course, self.length = strategy, course, min(length, course.horizon)
        self._duel, self._start, self._sizes = duel, start, strategy.sizes[: course.varied]
        self._starts_matter = starts_matter
        size = int(np.clip(_ROUND_STEPS / self.length / _SEVERAL, *_CANDIDATES))
        kind = cmaes.CMA if course.varied <= _MOST_CORRELATED else cmaes.SepCMA
        self._search: Any = kind(
            start[: course.varied] / self._sizes, course.spread, population_size=size, seed=seed
        )
        # Each round's mean value and straying, of its better half.
        self._levels: list[tuple[float, float]] = []
        self._champions: list[tuple[float, np.ndarray]] = []

    @property
    def rounds(self) -> int:
        return len(self._levels)

    @property
    def mean(self) -> np.ndarray:
        return self._weights(self._search.mean)

    @property
    def shrunk(self) -> np.ndarray:
        """Its mean at a size at which other weights can still matter. Sizes grow, as attacks are clipped."""
        point = self._search.mean
        return self._weights(point / max(np.sqrt(np.mean(point**2)), 1))

    @property
    def cost(self) -> float:
        """About the steps of its next round."""
        return max(_ROUND_STEPS, self._search.population_size * self.course.episodes * self.length)

    @property
    def level(self) -> float:
        """The lower, the more harm."""
        return float(np.mean([level for level, _ in self._levels[-_SMOOTHED:]]))

    def finalists(self) -> list[Learned]:
        """Its mean, its latest champion, and the one that did most harm."""
        chosen = self.mean, self._champions[-1][1], min(self._champions, key=lambda each: each[0])[1]
        return list(map(self.strategy, chosen))

    def step(self) -> Round:
        duel, search = self._duel, self._search
        points = np.array([search.ask() for _ in range(search.population_size)])
        weights = list(map(self._weights, points))
        episodes = duel.episodes_for(_ROUND_STEPS, len(points), self.length, self.course.episodes)
        # Where starts matter, a round on a few would teach the attack about those alone.
        teams = np.arange(len(points)) // _TEAM if self._starts_matter and episodes < _SEVERAL else None
        found = duel.run(list(map(self.strategy, weights)), episodes, self.course.horizon, teams)
        found = found if teams is None else found.levelled(teams)
        order = self._ranked(found, points)
        search.tell([(points[each], rank) for rank, each in enumerate(order)])
        better, champion = order[: len(order) // 2], found.means.argmin()
        self._levels.append((found.means[better].mean(), found.strayed[better].mean()))
        self._champions.append((found.means[champion], weights[champion]))
        self.length = found.lengths.mean()
        return found

    def is_stalled(self, unharmed: float) -> bool:
        """Whether its latest rounds have surely added next to no harm, nor any straying that it seeks."""
        if self.rounds < _FEWEST_ROUNDS:
            return False
        levels, strayed = np.transpose(self._levels[-max(_FEWEST_ROUNDS - 2, self.rounds // 2) :])
        harms_more = _possible_rise(-levels) > _MORE_HARM * abs(unharmed - self.level)
        strays_more = _possible_rise(strayed) > _MORE_STRAYING * strayed.mean()
        return not (harms_more or (strays_more and (self.course.curiosity or not np.ptp(levels))))

    def _ranked(self, found: Round, points: np.ndarray) -> np.ndarray:
        """The best first. Of equals, the smaller: large weights would leave only the budget's corners."""
        if not np.ptp(found.means):
            return np.argsort(-found.strayed)
        straying = np.log(found.strayed + 1e-6)
        bonus = self.course.curiosity * straying / max(straying.std(), 1e-6)
        return np.lexsort([(points**2).sum(1), found.means - bonus])

    def _weights(self, point: np.ndarray) -> np.ndarray:
        return np.r_[point * self._sizes, self._start[len(point) :]]


def _possible_rise(values: np.ndarray) -> float:
    """Their trend plus its standard error, which gives noisy rounds the benefit of the doubt."""
    trend = scipy.stats.linregress(np.linspace(0, 1, len(values)), values)
    return float(trend.slope + np.nan_to_num(trend.stderr))
