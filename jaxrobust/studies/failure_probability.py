"""`failure_probability`: how often a policy fails under a scenario, even if that is very seldom.

The first rounds move a proposal toward the failures. Only the later ones count: their episodes are
independent draws from one fixed proposal, each with noise of its own, so their weighted mean is unbiased.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
from scipy import special

from jaxrobust.core.aliases import Env
from jaxrobust.core.endings import Ending
from jaxrobust.core.errors import InputError, real_number, whole_number
from jaxrobust.core.measures import Max, Transition
from jaxrobust.engine.setup import Setup
from jaxrobust.results.searches import FailureProbability
from jaxrobust.results.statistics import CONFIDENCE
from jaxrobust.results.tables import table, unclashed
from jaxrobust.studies.machinery.contract import Common, Study, judged, study
from jaxrobust.studies.machinery.cube import IDLE, Cube
from jaxrobust.studies.machinery.objective import Objective
from jaxrobust.studies.machinery.proposal import aimed_at, plain_share, proposal
from jaxrobust.studies.machinery.search import Search
from jaxrobust.studies.machinery.trials import Trials

_ROUNDS, _MOST_AIMING, _MOST_ROWS = 12, 6, 1 << 17
_ELITE = 0.03  # The share of a round that the next is aimed at, until more than that fail.
_FEW_FAILURES = 30
_MOST_KEPT = 2000  # Of each round's failures.
_LEAST_EPISODES, _MOST_EPISODES = 1200, 10**8
_SHORTFALL = "margin shortfall"
_COLUMNS = (
    *("episodes", "failures", "invalid", "probability", "probability_low", "probability_high"),
    *("high_without_unseen", "effective_failures"),
)


@study
def failure_probability(
    env: Env,
    policy: Any,
    scenario: Any,
    *,
    margin: Callable[[Transition], Any] | None = None,
    threshold: float | None = None,
    measure: str = "return",
    episodes: int = 120_000,
    mapping: Mapping[str, str] | None = None,
    **common: Unpack[Common],
) -> Study[FailureProbability]:
    """The chance that an episode fails under a scenario, by importance sampling, with a 95% interval.

    An invalid episode always fails. Otherwise the first of these that is given says what failure is.

    Args:
        margin: A function of a `Transition`. The episode fails if it is below 0 on any step.
        threshold: The episode fails if its `measure` is worse than this. See `breaking_point`.
        success: The episode fails if it is no success, and `measure` only guides the sampling.
        episodes: In all. The other arguments are `evaluate`'s.
    """
    given, setup, objective = judged(env, measure, common)
    setup, failure = _Failure.of(setup, objective, margin, threshold)
    episodes = whole_number("episodes", episodes, _LEAST_EPISODES, _MOST_EPISODES)
    cube = Cube(setup, scenario, mapping)
    asked = cube.settings() | {"episodes": episodes, "failure": failure.words, "limit": failure.threshold}
    find = functools.partial(_find, cube, failure, episodes)
    return Search(
        FailureProbability, given, cube.plan(policy), failure.objective, asked, find, lambda: _COLUMNS
    )


def _find(cube: Cube, failure: "_Failure", episodes: int, trials: Trials) -> FailureProbability:
    rows = min(episodes // _ROUNDS, _MOST_ROWS)
    sampler = _Sampler(copy.copy(cube), trials, failure, rows)
    sampler.aim()
    counted = [sampler.count() for _ in range((episodes - trials.spent) // rows)]
    summary = _summary(pd.DataFrame([sums for sums, _ in counted]), trials.noisy)
    settings = trials.settings(failure.objective, _verdict(failure, summary, trials.noisy))
    if not summary["failures"] and not copy.copy(cube).has_effect(trials, rows):
        settings["intervals"] = f"{IDLE} {settings['intervals']}"
    settings |= cube.settings() | {"threshold": failure.threshold, "noisy": trials.noisy}
    failures = pd.concat([kept for _, kept in counted], ignore_index=True)
    failures["failure_weight"] /= summary["episodes"]
    return FailureProbability(settings, {"summary": pd.DataFrame([summary]), "failures": failures})


@dataclasses.dataclass(frozen=True)
class _Failure:
    objective: Objective
    threshold: float | None  # With none, `success` decides.
    words: str

    @classmethod
    def of(cls, setup: Setup, objective: Objective, margin: Any, threshold: Any) -> tuple[Setup, "_Failure"]:
        if margin is not None:
            if threshold is not None or not callable(margin):
                example = "margin=lambda step: 0.2 - abs(step.state.theta)"
                raise InputError(
                    f"A margin is a function, such as {example}, and takes no threshold.", about="margin"
                )
            measures = setup.measures | {_SHORTFALL: Max(lambda step: -_as_margin(margin(step)))}
            failure = cls(Objective(_SHORTFALL, "higher"), 0.0, "a margin below 0")
            return dataclasses.replace(setup, measures=measures), failure
        if threshold is not None:
            threshold = real_number("threshold", threshold)
            return setup, cls(objective, threshold, f"a {objective.name} {objective.side} {threshold:g}")
        if "success" not in setup.measures:
            raise InputError("Say what a failure is: give margin=, threshold= or success=.")
        return setup, cls(objective, None, "no success")

    def scores(self, outcomes: Any) -> np.ndarray:
        """The lower, the nearer to failure. Failures are at -inf."""
        scores = self.objective.sign * self.objective.values(outcomes)[0].astype(float)
        fine = (
            outcomes["success"][0]
            if self.threshold is None
            else scores >= self.objective.sign * self.threshold
        )
        return np.where(fine & (outcomes["ending"][0] < Ending.INVALID), scores, -np.inf)


class _Round(NamedTuple):
    points: np.ndarray
    scores: np.ndarray
    columns: dict[str, Any]
    invalid: int


class _Sampler:
    def __init__(self, cube: Cube, trials: Trials, failure: _Failure, rows: int) -> None:
        self.cube, self._trials, self._failure, self._rows = cube, trials, failure, rows
        self._generator = np.random.default_rng(trials.given.seed)
        self._proposal = proposal(len(cube.names), self._trials.noisy)

    def aim(self) -> None:
        """The cross-entropy method, until two rounds have been aimed at failures alone."""
        elite, arrivals = max(int(_ELITE * self._rows), 10), 0
        for _ in range(_MOST_AIMING):
            points, scores, *_ = self._draw()
            # Strictly lower, since a plateau of equal scores points nowhere.
            level = np.partition(scores, elite)[elite]
            near = points[(scores < level) | (scores == -np.inf)]
            if len(near):
                aimed = aimed_at(near, self._proposal.weights(near), self._generator)
                self._proposal = proposal(len(self.cube.names), self._trials.noisy, aimed)
            if (arrivals := arrivals + (level == -np.inf)) == 2:
                return

    def count(self) -> tuple[dict[str, Any], pd.DataFrame]:
        """A round's sums, and its first failures with the weight that each stands for."""
        points, scores, columns, invalid = self._draw()
        failed = np.flatnonzero(scores == -np.inf)
        weights, kept = self._proposal.weights(points[failed]), failed[:_MOST_KEPT]
        sums = {"episodes": self._rows, "failures": len(failed), "invalid": invalid}
        sums |= {"sum": weights.sum(), "squares": weights @ weights, "heaviest": weights.max(initial=0)}
        columns = unclashed(columns, "scenario", [*self._trials.measured, "failure_weight"])
        failures = table({}, slice(None), columns).iloc[kept]
        return sums, failures.assign(failure_weight=weights[: len(kept)] * len(failed) / max(len(kept), 1))

    def _draw(self) -> _Round:
        points = self._proposal.sample(self._generator, self._rows)
        cases = self.cube.cases(special.ndtr(points), self.cube.fresh(self._rows))
        outcomes = self._trials.run(cases)
        invalid = int(np.count_nonzero(outcomes["ending"] >= Ending.INVALID))
        return _Round(points, self._failure.scores(outcomes), cases.columns, invalid)


def _summary(rounds: pd.DataFrame, noisy: bool) -> dict[str, Any]:
    """With the gamma interval of Fay and Feuer (1997), whose upper end allows for one more failure.

    That one is as heavy as any seen. But if few were seen, or an episode's own noise might fail it at values
    where nothing shows a danger, it is as heavy as any can be.
    """
    counts = {name: int(rounds[name].sum()) for name in ("episodes", "failures", "invalid")}
    count, total, squares = counts["episodes"], rounds["sum"].sum(), rounds["squares"].sum()
    variance, effective = max(squares - total**2 / count, 0), total**2 / squares if squares else 0.0

    def end(extra: float, quantile: float) -> float:
        mean, spread = total + extra, variance + extra**2
        value = special.gammaincinv(mean**2 / spread, quantile) * spread / mean if mean and spread else mean
        return min(value / count, 1.0)

    lower, upper, heaviest = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2, 1 / plain_share(noisy)
    found_high = end(rounds["heaviest"].max() if effective >= _FEW_FAILURES else heaviest, upper)
    return counts | {
        "probability": min(total / count, 1.0),
        "probability_low": end(0, lower),
        "probability_high": max(end(heaviest, upper), found_high) if noisy else found_high,
        "high_without_unseen": found_high,
        "effective_failures": effective,
    }


def _verdict(failure: _Failure, summary: Mapping[str, Any], noisy: bool) -> str:
    sentences = [f"Failure means {failure.words}. 95% interval."]
    if summary["effective_failures"] < _FEW_FAILURES:
        sentences.append("Few failures were found: give more episodes, or a margin that falls as one nears.")
    elif noisy and summary["probability_high"] > 1.1 * summary["high_without_unseen"]:
        sentences.append(
            "Its upper end allows for failures from an episode's own noise that are too rare to have been "
            f"seen; without those it is {summary['high_without_unseen']:.3g}."
        )
    return " ".join(sentences)


def _as_margin(value: Any) -> Any:
    if getattr(value, "dtype", type(value)) == np.dtype(bool):
        raise InputError("A margin must be a number that falls below 0 at failure, not true or false.")
    return value
