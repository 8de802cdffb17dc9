"""Rounds in which several attacks meet the same episodes, within a budget of steps."""

import dataclasses
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxrobust.core.endings import Ending
from jaxrobust.core.errors import InputError
from jaxrobust.core.measures import Max, Transition
from jaxrobust.disturbances.conditions import structure_of
from jaxrobust.disturbances.learned import Learned
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.disturbances.senses import Senses
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.job import Recording
from jaxrobust.studies.machinery.cube import FIRST_NUMBER
from jaxrobust.studies.machinery.objective import Objective
from jaxrobust.studies.machinery.signals import signal_values
from jaxrobust.studies.machinery.trials import Trials

SHORT = 250  # Steps. Most attacks show what they do by then, at a fraction of a long episode's cost.
_STRAYED, _USUAL_POINTS = "_strayed", 128
_CLEARLY = 5  # A ratio of variances.
_USUAL_ROWS, _MOST_ROWS = 128, 4096


class Round(NamedTuple):
    values: np.ndarray  # [attacks, episodes] Of the measure, times its sign: the lower, the more harm.
    strayed: np.ndarray  # [attacks] How far from all usual observations each took its episodes.
    lengths: np.ndarray  # [attacks] Their mean.

    @property
    def means(self) -> np.ndarray:
        return self.values.mean(-1)

    @property
    def starts_matter(self) -> bool:
        """Whether episodes differ far more from each other, under all attacks alike, than by chance."""
        rest = self.values - self.means[:, None]
        shared = rest.mean(0)
        return bool((len(rest) - 1) * shared.var() > _CLEARLY * (rest - shared).var())

    def levelled(self, teams: np.ndarray) -> "Round":
        """Less the luck of each team's episodes."""

        def level(values: np.ndarray) -> np.ndarray:
            return values - (np.bincount(teams, values) / np.bincount(teams))[teams] + values.mean()

        return Round(level(self.means)[:, None], np.exp(level(np.log(self.strayed + 1e-6))), self.lengths)


class Duel:
    """It may go on until the `trials` have taken so many `steps`. No round repeats an episode.

    The `recorded` steps set the adversaries' `senses`. Those of the first condition are undisturbed.
    """

    def __init__(
        self, trials: Trials, objective: Objective, recorded: Mapping[str, np.ndarray], steps: float
    ) -> None:
        self.trials, self.objective, self.horizon = trials, objective, int(trials.setup.horizon)
        observations = signal_values(recorded, "observation")
        longest = recorded["step"].max() + 1
        self.senses = Senses.fitted(observations, self.horizon if longest >= SHORT else longest)
        strayed = _straying(self.senses, observations[recorded["condition"] == 0])
        measures = trials.setup.measures | {_STRAYED: strayed}
        self._setup = dataclasses.replace(trials.setup, measures=measures, usual_rows=_USUAL_ROWS)
        self._limit, self._next_number, self._expected = steps, FIRST_NUMBER, set[Hashable]()

    @property
    def steps_left(self) -> float:
        return 0 if self.trials.is_late else self._limit - self.trials.steps

    def episodes_for(self, steps: float, attacks: int, length: float, least: int = 1) -> int:
        """For each attack, so that a round takes about so many steps."""
        return max(min(math.floor(steps / (attacks * length)), _MOST_ROWS // attacks), least)

    def accepts(self, attack: Learned) -> bool:
        try:
            self.trials.plan(Cases.of(1), self._conditions([attack]), self._setup)
        except InputError:
            return False
        return True

    def run(
        self,
        attacks: Sequence[Learned | None],
        episodes: int,
        horizon: int | None = None,
        teams: np.ndarray | None = None,
    ) -> Round:
        """None stands for no attack. Episodes are cut at a shorter `horizon`, and their returns extended.

        With `teams`, only the attacks of one team meet the same episodes.
        """
        cases, horizon = self._fresh(episodes), horizon or self.horizon
        if teams is not None:
            cases = dataclasses.replace(cases, firsts=(episodes * teams).astype(np.uint32))
            self._fresh(episodes * int(teams.max()))
        outcomes = self.trials.run(cases, self._conditions(attacks), self._setup.until(horizon))
        values = self.objective.sign * self.objective.values(outcomes).astype(float)
        if self.objective.name == "return":
            is_cut = (outcomes["ending"] == Ending.TRUNCATED) & (outcomes["length"] == horizon)
            values[is_cut] *= self.horizon / horizon
        if (is_invalid := np.isnan(values)).any():  # Worse than any that is valid.
            valid = np.append(values[~is_invalid], [0] * int(is_invalid.all()))
            values[is_invalid] = valid.min() - (np.ptp(valid) or 1)
        strayed = np.nan_to_num(outcomes[_STRAYED]).clip(0).mean(-1, float)
        return Round(values, strayed, outcomes["length"].mean(-1))

    def record(self, attacks: Sequence[Learned], episodes: int) -> Recording:
        return self.trials.record(self._fresh(episodes), self._conditions(attacks), self._setup)

    def _fresh(self, episodes: int) -> Cases:
        self._next_number += episodes
        return Cases(np.arange(self._next_number - episodes, self._next_number, dtype=np.uint32))

    def _conditions(self, attacks: Sequence[Learned | None]) -> list[Chain]:
        conditions = [Chain(() if attack is None else (attack,)) for attack in attacks]
        for condition in conditions:  # No buffer is sized by their values, so one trace serves them all.
            if (structure := structure_of(condition)) not in self._expected:
                self._expected.add(structure)
                self._setup.expect(condition)
        return conditions


def _straying(senses: Senses, usual: np.ndarray) -> Max:
    """The greatest squared distance, over an episode, from the nearest of the `usual` observations."""
    sample = np.nan_to_num(usual[np.linspace(0, len(usual) - 1, _USUAL_POINTS, dtype=int)])
    points = senses.projected(sample).astype(np.float32)

    def gap(step: Transition) -> jax.Array:
        point = senses.standardised(step.observation)
        return ((points**2).sum(1) - 2 * points @ point).min() + point @ point

    return Max(gap)
