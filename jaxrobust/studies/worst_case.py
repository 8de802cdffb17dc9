"""`worst_case`: the values within a scenario's ranges under which a policy does worst."""

import copy
import functools
import math
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy import optimize
from scipy.stats import qmc

from jaxrobust.core.aliases import Env
from jaxrobust.core.courses import COURSE, are_alike
from jaxrobust.core.errors import whole_number
from jaxrobust.core.outcomes import reader_of
from jaxrobust.results.searches import WorstCase
from jaxrobust.results.tables import table, unclashed
from jaxrobust.studies.machinery.contract import Common, Study, judged, study
from jaxrobust.studies.machinery.cube import IDLE, Cube
from jaxrobust.studies.machinery.objective import Objective
from jaxrobust.studies.machinery.search import Search
from jaxrobust.studies.machinery.table_study import TableStudy
from jaxrobust.studies.machinery.trials import Trials

_ROUNDS = 40  # The last scores the winner.
_HEATS = 12  # The rounds that choose among the finalists, where episodes are noisy. Otherwise one does.
_LEAST_CANDIDATES, _LEADERS, _CORNERS = 8, 8, 64
_LISTED_CORNERS = 12  # As a power of 2. Of more than that many, a sample is listed.
_TAIL = 0.001  # The share left out at an end of a distribution that has no bound.
_OVERHANG = 0.15  # Candidates this far outside a range land on its end, where worst cases often lie.
_INVALID = -1e30  # Worse than any value.
_MOST_EPISODES = 10**8


@study
def worst_case(
    env: Env,
    policy: Any,
    scenario: Any,
    *,
    measure: str = "return",
    episodes: int = 20_480,
    repeats: int | None = None,
    mapping: Mapping[str, str] | None = None,
    record: int = 0,
    **common: Unpack[Common],
) -> Study[WorstCase]:
    """Search a scenario's ranges for the worst mean of a measure, and run the winner on fresh episodes.

    Args:
        scenario: Its distributions give the ranges. One without bounds gives its central 99.8%.
        measure, worse: As for `breaking_point`. Any invalid episode is worse than every value.
        episodes: In all, the fresh ones included.
        repeats: Episodes for each candidate. By default 8, or 1 if nothing else is random.
            The other arguments are `evaluate`'s.
    """
    given, setup, objective = judged(env, measure, common)
    cube, record = Cube(setup, scenario, mapping), whole_number("record", record, least=0)
    rows = whole_number("episodes", episodes, _ROUNDS * _LEAST_CANDIDATES, _MOST_EPISODES) // _ROUNDS
    repeats = None if repeats is None else whole_number("repeats", repeats, most=rows // _LEAST_CANDIDATES)
    first = cube.plan(policy)

    def columns() -> list[str]:
        return list(TableStudy(WorstCase, given, cube.plan(first.groups[0].policy), {}).blank().summary)

    asked = cube.settings() | {"episodes": rows * _ROUNDS, "repeats": repeats, "record": record}
    find = functools.partial(_find, cube, objective, rows, repeats, record)
    return Search(WorstCase, given, first, objective, asked, find, columns)


def _find(
    cube: Cube, objective: Objective, rows: int, repeats: int | None, record: int, trials: Trials
) -> WorstCase:
    cube, repeats = copy.copy(cube), repeats or (min(8, rows // _LEAST_CANDIDATES) if trials.noisy else 1)
    search = _Contest(cube, trials, objective, rows // repeats, repeats)
    generator, heats = np.random.default_rng(trials.given.seed), _HEATS if trials.noisy else 1
    leaders = search.evolve(generator, _ROUNDS - 1 - heats)
    winner = search.race(np.unique(np.r_[leaders, search.corners(generator)], axis=0), heats)
    # The winner was chosen for its bad luck too, so only fresh episodes give an unbiased score.
    cases = cube.cases(np.tile(winner, (search.rows, 1)), np.arange(search.rows))
    outcomes = trials.run(cases)
    found = {name: np.asarray(column)[0].tolist() for name, column in cases.columns.items()}
    settings = cube.settings() | {"episodes": cases.count, "metrics": list(trials.given.metrics)}
    settings |= {"measure": objective.name, "worse": objective.worse, "repeats": repeats, "values": found}
    settings |= {"episodes_run": trials.spent, "tied": search.tied}
    result = TableStudy(WorstCase, trials.given, trials.last, settings, record).result([reader_of(outcomes)])
    result.tables["candidates"] = search.candidates(result.settings["drawn"])
    verdict = f"{IDLE} " * search.is_idle + _verdict(objective, result.candidates["search_mean"], search.tied)
    result.settings["intervals"] = f"{verdict} {result.settings['intervals']}"
    return result


def _verdict(objective: Objective, means: pd.Series, tied: bool) -> str:
    if tied:
        return (
            f"All {len(means):,} candidates tied, so nothing worse was found: the values below are no worse "
            "than any others. Give wider ranges, more episodes, or a measure that varies before a failure."
        )
    verdict = f"The worst of {len(means):,} candidates, scored on fresh episodes."
    best = objective.sign * (objective.sign * means).max()
    if (share := (means == best).mean()) > 0.5:
        verdict += (
            f" {math.floor(100 * share)}% of them tied at a mean {objective.label} of {best:.4g}, which "
            "gives the search little to follow: more episodes may find a worse case."
        )
    return verdict


class _Contest:
    """Rounds of equally many episodes, in each of which all candidates meet the same ones."""

    def __init__(self, cube: Cube, trials: Trials, objective: Objective, size: int, repeats: int) -> None:
        self._cube, self._trials, self._objective = cube, trials, objective
        self._size, self.rows = size, size * repeats
        self.tied = True  # Whether no round has yet told any two candidates apart.
        self.is_idle = True  # Whether they have even taken the same steps.
        self._tried: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # Points, rounds and means.
        self._leaders: list[np.ndarray] = []  # Each round's worst candidate.
        self._tails, self._dimensions = _TAIL * cube.scenario.open_ends, len(cube.names)
        self._trend = _Trend(self._dimensions)

    def evolve(self, generator: np.random.Generator, rounds: int) -> np.ndarray:
        """Differential evolution's worst candidate and, lest it only fit its episodes, earlier leaders."""
        first = qmc.LatinHypercube(self._dimensions, rng=generator).random(self._size)
        try:
            found = optimize.differential_evolution(
                self._generation,
                [(-_OVERHANG, 1 + _OVERHANG)] * self._dimensions,
                strategy="randtobest1bin",
                maxiter=rounds - 1,
                init=first * (1 + 2 * _OVERHANG) - _OVERHANG,
                atol=-np.inf,  # Equal scores are a plateau to keep exploring, not convergence.
                polish=False,
                vectorized=True,
                updating="deferred",
                rng=generator,
            )
        except RuntimeError as error:  # SciPy puts one in place of a round's own ValueError.
            raise error.__cause__ if isinstance(error.__cause__, ValueError) else error  # noqa: B904
        earlier = np.linspace(rounds - 1, 0, min(_LEADERS, self.rows // 2) - 1).astype(int)
        return np.array([self._within(found.x), *(self._leaders[each] for each in earlier)])

    def corners(self, generator: np.random.Generator) -> np.ndarray:
        """All corners of the ranges or, of too many, those that the trend makes worst."""
        if self._dimensions <= _LISTED_CORNERS:
            listed = np.indices([2] * self._dimensions).reshape(self._dimensions, -1).T
        else:
            drawn = generator.integers(2, size=(1 << _LISTED_CORNERS, self._dimensions))
            listed = np.r_[drawn, [self._trend.slopes() < 0]]
        worst_first = np.argsort(listed @ self._trend.slopes())
        return self._within(listed[worst_first[: min(_CORNERS, self.rows // 2)]])

    def race(self, finalists: np.ndarray, heats: int) -> np.ndarray:
        """The worst of them on new episodes. The best drop out after each heat, leaving the rest more."""
        left, met = np.arange(len(finalists)), np.empty((len(finalists), 0))
        rounds, means = np.zeros(len(left), int), np.zeros(len(left))
        kept = [*np.geomspace(len(left), 2, heats).round().astype(int)[1:], 1]
        for number, keep in enumerate(kept, len(self._leaders)):
            met = np.c_[met, self._run(finalists[left], self._cube.fresh(self.rows))]
            rounds[left], means[left] = number, met.mean(-1)
            # Where failures are rare most finalists tie, and only the trend tells which may yet fail.
            worst = np.lexsort([finalists[left] @ self._trend.slopes(), self._scores(met)])[:keep]
            left, met = left[worst], met[worst]
        self._tried.append((finalists, rounds, means))
        return finalists[left[0]]

    def candidates(self, names: list[str]) -> pd.DataFrame:
        """All that were tried, with their values under these `names`."""
        points, rounds, means = map(np.concatenate, zip(*self._tried, strict=True))
        labels = {"search_round": rounds, "search_mean": means}
        drawn = dict(zip(names, self._cube.cases(points, rounds).columns.values(), strict=True))
        return table(labels, slice(None), unclashed(drawn, "scenario", labels))

    def _generation(self, candidates: np.ndarray) -> np.ndarray:
        points, renewed = self._within(candidates.T), self.tied
        if renewed:  # Episodes on which all have tied may be ones that never fail.
            self._numbers = self._cube.fresh(self.rows // self._size)
        values = self._run(points, self._numbers)
        scores = self._scores(values)
        if renewed:  # Scores count from here, to compare with those on the earlier episodes.
            self._level = scores.max()
        self._tried.append((points, np.full(len(points), len(self._leaders)), values.mean(-1)))
        self._leaders.append(points[scores.argmin()])
        return scores - self._level

    def _run(self, points: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Values [points, episodes], on as many of the episodes `numbers` as a round has room for."""
        turn, who = np.divmod(np.arange(self.rows), len(points))
        outcomes = self._trials.run(self._cube.cases(points[who], numbers[turn]))
        values = self._objective.values(outcomes)[0].astype(float)
        values = values[: self.rows - self.rows % len(points)].reshape(-1, len(points)).T
        scores = self._scores(values)
        self.tied &= not np.ptp(scores)
        courses = outcomes[COURSE][0, : values.size].reshape(-1, len(points))
        self.is_idle &= self.tied and bool(are_alike(courses, courses[:, :1]).all())
        self._trend.add(points, scores, values.shape[1])
        return values

    def _scores(self, values: np.ndarray) -> np.ndarray:
        """The lower, the worse."""
        return np.nan_to_num(self._objective.sign * values, nan=_INVALID).mean(-1)

    def _within(self, points: np.ndarray) -> np.ndarray:
        return np.clip(points, self._tails[:, 0], 1 - self._tails[:, 1])


class _Trend:
    """The least-squares plane through the scores of all rounds, each about its own mean."""

    def __init__(self, dimensions: int) -> None:
        self._squares, self._products = np.zeros((dimensions, dimensions)), np.zeros(dimensions)

    def add(self, points: np.ndarray, scores: np.ndarray, weight: int) -> None:
        points = points - points.mean(0)
        self._squares += weight * points.T @ points
        self._products += weight * points.T @ (scores - scores.mean())

    def slopes(self) -> np.ndarray:
        return np.linalg.lstsq(self._squares, self._products)[0]
