"""Attacks on a task with few observations and discrete actions, by dynamic programming on a learned model.

Evolution seldom finds a harm that lies several right moves away. Counting where each action leads does.
"""

import dataclasses

import numpy as np
import pandas as pd

from jaxrobust.core.endings import Ending
from jaxrobust.disturbances.learned import Learned
from jaxrobust.disturbances.senses import Senses
from jaxrobust.studies.machinery.budgets import Budget
from jaxrobust.studies.machinery.duel import Duel
from jaxrobust.studies.machinery.signals import signal_values

_PASSES, _PASS_STEPS, _SHARE = 6, 30_000, 0.25  # The last is of the steps that are left.
_MOST_WEIGHTS, _LONGEST, _MOST_EPISODES = 4096, 1000, 256
_FAMILIAR = 30  # Visits. Until a state has so many, plans seek it out.
_NOISES = (0.8, 1.6, 5)  # Beside the plan's moves, which are at most 1.


def planned(duel: Duel, budget: Budget) -> Learned | None:
    """None if the task is not of that kind. Each pass explores about the plan of the pass before."""
    adapter, senses = duel.trials.setup.adapter, duel.senses
    fits = budget.on == "observation" and budget.is_discrete and not adapter.frames and senses.is_table
    if not (fits and duel.objective.name == "return" and duel.horizon <= _LONGEST):
        return None
    steps, strategy = min(_PASS_STEPS, _SHARE * duel.steps_left / _PASSES), budget.direct(senses)
    episodes = min(duel.episodes_for(steps, len(_NOISES), float(senses.length)), _MOST_EPISODES)
    weights, seen = strategy.constant(0), []
    for number in range(_PASSES):
        explorers = [strategy(weights + strategy.reflex("noise", size)) for size in _NOISES]
        seen.append(_Experience.of(duel, budget, explorers, episodes))
        all_seen = _Experience(*map(np.concatenate, zip(*map(dataclasses.astuple, seen), strict=True)))
        found = Senses.fitted(np.r_[all_seen.observation, all_seen.following], duel.horizon)
        if not found.is_table:
            return None
        if not number or len(found.landmarks) != len(senses.landmarks):  # New senses take a new program.
            periods = _MOST_WEIGHTS // (len(found.landmarks) * len(budget.groups()))
            senses = dataclasses.replace(found, periods=int(np.clip(periods, 1, duel.horizon)))
            strategy = budget.direct(senses)
        moves = _plan(all_seen, senses, duel.horizon, explores=number < _PASSES - 1)
        weights = np.r_[np.zeros(strategy.linear), moves.ravel()]
    return strategy(weights)


@dataclasses.dataclass
class _Experience:
    """A row for each step."""

    observation: np.ndarray
    move: np.ndarray  # The adversary's outputs.
    action: np.ndarray
    reward: np.ndarray  # Times the objective's sign.
    following: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, duel: Duel, budget: Budget, attacks: list[Learned], episodes: int) -> "_Experience":
        steps, outcomes = duel.record(attacks, episodes)
        place, observation = (steps["condition"], steps["episode"]), signal_values(steps, "observation")
        ending, is_last = outcomes["ending"][place], outcomes["length"][place] == steps["step"] + 1
        change = signal_values(steps, "seen") - observation
        moves = np.stack([(change[:, x] / budget.per_channel()[x]).mean(1) for x in budget.groups()], 1)
        reward, following = duel.objective.sign * steps["reward"], signal_values(steps, "next_observation")
        ends = is_last & (ending != Ending.TRUNCATED)
        return cls(observation, moves, steps["action"], np.nan_to_num(reward), following, ends)


def _plan(seen: _Experience, senses: Senses, horizon: int, explores: bool) -> np.ndarray:
    """The moves [periods, landmarks, outputs] that give the least return in the model."""
    count, state = len(senses.landmarks), senses.nearest(seen.observation)
    following = np.where(seen.ends, count, senses.nearest(seen.following))
    # The adversary's options in a state are the actions that it has made the policy take there.
    options = pd.DataFrame({"state": state, "action": seen.action}).groupby(["state", "action"])
    option, sizes = options.ngroup().to_numpy(), options.size()
    transitions, origin = np.zeros((len(sizes), count + 1)), sizes.index.get_level_values("state").to_numpy()
    np.add.at(transitions, (option, following), 1 / sizes.to_numpy()[option])
    rewards = np.bincount(option, seen.reward) / sizes.to_numpy()
    # Of the moves that gave an action, the one nearest to their mean is the surest to give it again.
    gaps = ((seen.move - pd.DataFrame(seen.move).groupby(option).transform("mean").to_numpy()) ** 2).sum(1)
    typical = seen.move[pd.Series(gaps).groupby(option).idxmin().to_numpy()]
    is_new = np.bincount(state, minlength=count) < (_FAMILIAR if explores else 1)
    hoped = (min if explores else max)(rewards.min(), rewards.max(), 0)  # On each step from a new state.
    moves, values = np.zeros((senses.periods, count, seen.move.shape[1])), np.zeros(count + 1)
    for step in reversed(range(horizon)):  # So a period keeps the moves of its first step.
        worth = rewards + transitions @ values
        order = np.lexsort([worth, origin])
        best = order[np.unique(origin[order], return_index=True)[1]]
        values[origin[best]], moves[senses.period(np.int64(step)), origin[best]] = worth[best], typical[best]
        values[:count][is_new] = hoped * (horizon - step)
    return moves
