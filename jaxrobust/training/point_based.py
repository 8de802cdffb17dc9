"""Training an olfactory agent. A candidate replaces the best so far only if it surely searches better."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import trange

from jaxrobust.core.draws import checked_seed
from jaxrobust.core.errors import InputError, whole_number
from jaxrobust.policies.olfactory.belief import Filter, Planner
from jaxrobust.policies.olfactory.look_ahead import look_ahead_planner
from jaxrobust.policies.olfactory.model import Model, model_of, resolve_olfactory
from jaxrobust.policies.olfactory.point_based_agent import MAX_VALUES, PointBased
from jaxrobust.studies.evaluate import evaluate
from jaxrobust.training.perseus import train_vectors

_CANDIDATES, _SPREAD = 12, 0.5
_ROUND_STEPS, _ROUNDS_A_TRIAL = 200_000, 5
_GLANCE, _TRIAL = 256, 3000  # Searches.
_PATIENCE = 8  # In a round, a search is cut short after so many times the usual length.
_STANDARD_ERRORS, _FEW_FAILURES = 2, 0.001


def point_based(
    env: Any, params: Any = None, *, vectors: int = 128, beliefs: int = 1000, rounds: int = 10, seed: int = 0
) -> PointBased:
    """Trains two kinds of value for `rounds` rounds each, and returns the agent that searches best.

    One is space-aware infotaxis's, with its numbers tuned. The other is `vectors` alpha vectors, from
    point-based value iteration on `beliefs` sampled beliefs.
    """
    vectors = whole_number("vectors", vectors, most=4096)
    beliefs = whole_number("beliefs", beliefs, most=100_000)
    rounds, seed = whole_number("rounds", rounds, most=10_000), checked_seed(seed)
    model = model_of(env, params)
    if (vectors + beliefs) * model.prior.size > MAX_VALUES:
        raise InputError(
            f"On a grid of {model.prior.size:,} cells, vectors and beliefs must together be at most "
            f"{MAX_VALUES // model.prior.size:,}, not {vectors + beliefs:,}."
        )
    family = _Family(model)
    contest = _Contest(*resolve_olfactory(env, params), family(np.zeros(family.size)), seed)
    guide = contest.best
    for planner in _tuned(family, contest, rounds, seed):
        contest.challenge(planner)
    contest.challenge(train_vectors(model, guide, vectors, beliefs, rounds, jax.random.key(seed)))
    return PointBased.of("point_based", contest.best)


class _Family:
    """The look-ahead agent at a point, which also weighs each direction. Zero is space-aware infotaxis."""

    def __init__(self, model: Model) -> None:
        offsets = model.offsets()
        self._filter, self._distances = Filter.of(model), np.concatenate([offsets, -offsets], -1).clip(0)
        self.size = 3 + self._distances.shape[-1]

    def __call__(self, point: np.ndarray) -> Planner:
        shape = np.exp(2 * point[0]), np.exp(0.6 * point[1]), 0.6 * point[2]
        return look_ahead_planner(self._filter, self._distances @ np.exp(0.6 * point[3:]), shape)


class _Contest:
    """Searches run in the environment itself, whose readings may be correlated as the model's are not."""

    def __init__(self, env: Any, params: Any, first: Planner, seed: int) -> None:
        self._env, self._params, self._horizon = env, params, int(params.max_steps_in_episode)
        self._seeds = np.random.default_rng(seed)
        self._trial_seed = self._fresh_seed()
        self.best, self._steps = first, self._run([first], _TRIAL, self._trial_seed, self._horizon)[0]
        self._most_failures = max(np.mean(self._steps > self._horizon), _FEW_FAILURES)

    def scores(self, planners: Sequence[Planner]) -> np.ndarray:
        """Their mean steps on the same few new searches."""
        usual = self._steps.mean()
        searches = int(np.clip(_ROUND_STEPS / len(planners) / usual, 32, 1024))
        return self._run(
            planners, searches, self._fresh_seed(), min(int(_PATIENCE * usual), self._horizon)
        ).mean(1)

    def challenge(self, planner: Planner) -> None:
        """Every trial has the same searches, so the best can only get better on them."""
        for searches, caution in (_GLANCE, -1), (_TRIAL, _STANDARD_ERRORS):
            [steps] = self._run([planner], searches, self._trial_seed, self._horizon)
            extra = steps - self._steps[:searches]
            if extra.mean() + caution * extra.std() / np.sqrt(searches) >= 0:
                return
        if np.mean(steps > self._horizon) <= self._most_failures:
            self.best, self._steps = planner, steps

    def _run(self, planners: Sequence[Planner], searches: int, seed: int, horizon: int) -> np.ndarray:
        """[planners, searches]: the steps taken. A failure counts as one more than the environment allows."""
        agents = {str(number): PointBased.of("point_based", each) for number, each in enumerate(planners)}
        common: Any = {"params": self._params, "seed": seed, "horizon": horizon, "progress": False}
        found = evaluate(self._env, agents, episodes=searches, **common).episodes
        return np.where(found["success"], found["length"], self._horizon + 1).reshape(len(planners), -1)

    def _fresh_seed(self) -> int:
        return int(self._seeds.integers(2**31))


def _tuned(family: _Family, contest: _Contest, rounds: int, seed: int) -> Iterator[Planner]:
    """The mean of CMA-ES, every few rounds and at the end."""
    import cmaes

    search = cmaes.CMA(np.zeros(family.size), _SPREAD, population_size=_CANDIDATES, seed=seed % 2**32)
    for done in trange(1, rounds + 1, desc="Tuning", delay=2, leave=False, disable=None):
        points = [search.ask() for _ in range(_CANDIDATES)]
        search.tell(list(zip(points, contest.scores(list(map(family, points))).tolist(), strict=True)))
        if done % _ROUNDS_A_TRIAL == 0 or done == rounds:
            yield family(search.mean)
