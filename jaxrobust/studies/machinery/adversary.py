"""The search for an attack: cheap ones first, then lineages that start from them, then a race of the best."""

import contextlib
import math
from typing import Any

import numpy as np
import pandas as pd

from jaxrobust.core.errors import InputError
from jaxrobust.disturbances.learned import DIRECT, Learned
from jaxrobust.policies.formats import saved
from jaxrobust.results import statistics
from jaxrobust.results.attacks import packed, unpacked
from jaxrobust.studies.machinery.budgets import Budget, Strategy
from jaxrobust.studies.machinery.duel import SHORT, Duel
from jaxrobust.studies.machinery.lineage import Course, Lineage
from jaxrobust.studies.machinery.planner import planned
from jaxrobust.studies.machinery.trials import Trials

UNHARMED = "no attack"
_CURIOSITY = 0.05  # As a share of the undisturbed measure.
_SCOUTING_ROUNDS, _TRIAL_ROUNDS = 20, 5
_PROMISING, _CLEAR, _NEGLIGIBLE = 0.8, 0.25, 0.005  # Shares of harm.
_HEATS, _HEAT_STEPS, _SHARE_FOR_HEATS, _LEAST_EPISODES = 6, 25_000, 0.2, 4
_UNSEEN = 2  # Episodes.
_EARLY = 0.75  # As a share of an undisturbed episode.
_SCOUTS, _STEPS_FOR_SCOUTS = 3, 1_000_000  # With fewer steps left, one must do.
_ERRATIC, _EPISODES_IF_ERRATIC = 0.1, 3  # The first is a standard deviation, as a share of the harm.

Named = tuple[str, Learned]


class AttackSearch:
    """`curve` gains a row for each round, and `cheap` the mean measure under each cheap attack."""

    def __init__(self, duel: Duel, budget: Budget) -> None:
        self._duel, self._budget = duel, budget
        self._seeds = np.random.default_rng(duel.trials.given.seed)
        self._strategies = [budget.direct(duel.senses)]
        if budget.on == "observation" and duel.accepts((guided := budget.guided(duel.senses)).blank):
            self._strategies.insert(0, guided)
        self._short = min(int(budget.limits.get("start", 0)) + SHORT, duel.horizon)
        self._heat = min(_HEAT_STEPS, _SHARE_FOR_HEATS * duel.steps_left / _HEATS)  # In steps.
        self._lineages: list[Lineage] = []
        self.length = float(duel.senses.length)  # Of episodes under the latest attacks.
        self.curve: list[dict[str, Any]] = []
        self.cheap: dict[str, float] = {}
        self.was_cut_short = False

    @property
    def blank(self) -> Learned:
        """What `scouted` gives, but for its weights."""
        return self._strategies[0].blank

    def run(self) -> Named:
        """The most harmful attack, and how it was found."""
        cheap = self._cheap()
        first, *others = self._strategies
        self._refine(self._best_scout(first, _start(first, cheap)))
        self._challenge(second := others[0] if others else first, _start(second, cheap))
        best = sorted((each for each in self._lineages if each.rounds), key=lambda each: each.level)[:2]
        finalists = cheap + [pair for each in best for pair in _finalists(each)]
        if plan := planned(self._duel, self._budget):
            finalists.append((DIRECT, plan))
        winner, values = self._race(finalists)
        is_erratic = values.std() > _ERRATIC * (self._unharmed - values.mean()) > 0
        if is_erratic and best and not plan:  # One episode cannot tell a sure attack from a lucky one.
            course = Course(len(best[0].mean), 0.5, self._duel.horizon, episodes=_EPISODES_IF_ERRATIC)
            last = self._evolve(self._lineage(best[0].strategy, best[0].shrunk, course))
            winner = self._race([winner, *_finalists(last)])[0] if last.rounds else winner
        return winner

    def scouted(self) -> Learned:
        """What the first lineage alone finds, with one program. The duel's steps are all for it."""
        strategy, self._heat = self._strategies[0], 0
        start = strategy.constant(0) if strategy.name == DIRECT else strategy.reflex("change", -0.5)
        found = self._duel.run([None, strategy(start)], 3 * _LEAST_EPISODES, self._short)
        self._unharmed, self._starts_matter = found.means[0], found.starts_matter
        course = Course(strategy.linear, 1, self._short, _CURIOSITY * abs(self._unharmed))
        scout = self._evolve(self._lineage(strategy, start, course), _SCOUTING_ROUNDS)
        if not scout.rounds:
            return strategy(start)
        finalists = scout.finalists()
        return finalists[self._duel.run(finalists, 2 * _LEAST_EPISODES).means.argmin()]

    def _cheap(self) -> list[Named]:
        """The most harmful first."""
        duel, (*guided, direct) = self._duel, self._strategies
        attacks = {"bias up": direct(direct.constant(1)), "bias down": direct(direct.constant(-1))}
        attacks["noise"] = direct(direct.reflex("noise", 1))
        for strategy in guided:
            attacks["lag"] = strategy(strategy.reflex("change", -1))
            attacks["action"] = self._budget.guided(duel.senses, "action").blank
        episodes = duel.episodes_for(2 * self._heat, len(attacks) + 1, self.length, _LEAST_EPISODES)
        found = duel.run([None, *attacks.values()], episodes)
        self.cheap = dict(zip([UNHARMED, *attacks], duel.objective.sign * found.means, strict=True))
        self._unharmed, self.length = found.means[0], found.lengths[1:].mean()
        self._starts_matter = found.starts_matter
        return [list(attacks.items())[each] for each in np.argsort(found.means[1:], kind="stable")]

    def _best_scout(self, strategy: Strategy, start: np.ndarray) -> Lineage:
        """Unless the first ends episodes early, others try without curiosity. Each finds its own way."""
        duel, scouts = self._duel, [self._scout(strategy, start, _CURIOSITY * abs(self._unharmed))]
        ends_early = scouts[0].length < _EARLY * min(self._short, float(duel.senses.length))
        while not ends_early and len(scouts) < _SCOUTS and duel.steps_left > _STEPS_FOR_SCOUTS:
            scouts.append(self._scout(strategy, start, 0))
        if len(scouts) == 1:
            return scouts[0]
        episodes = duel.episodes_for(self._heat, len(scouts), float(duel.senses.length), _LEAST_EPISODES)
        return scouts[duel.run([strategy(each.mean) for each in scouts], episodes).means.argmin()]

    def _scout(self, strategy: Strategy, start: np.ndarray, curiosity: float) -> Lineage:
        """Linear adversaries on short episodes, with at most half of the steps that are left."""
        scout = self._lineage(strategy, start, Course(strategy.linear, 1, self._short, curiosity))
        return self._evolve(scout, min(_SCOUTING_ROUNDS, self._duel.steps_left / 2 / scout.cost))

    def _refine(self, scout: Lineage) -> None:
        """All weights, for harm alone, on whole episodes unless their first part shows the harm clearly."""
        is_clear = scout.rounds and self._unharmed - scout.level > _CLEAR * abs(self._unharmed)
        horizon = min(2 * self._short, self._duel.horizon) if is_clear else self._duel.horizon
        was_cut = scout.length > 0.9 * self._short  # Then these episodes will be longer.
        self.length = min(horizon, float(self._duel.senses.length)) if was_cut else scout.length
        self._evolve(self._lineage(scout.strategy, scout.shrunk, Course(len(scout.mean), 0.6, horizon)))

    def _challenge(self, strategy: Strategy, start: np.ndarray) -> None:
        """The first lineage may have settled on a lesser weakness. A new one goes on if it starts well."""
        harm = self._unharmed - min((each.level for each in self._lineages if each.rounds), default=math.inf)
        scout = self._evolve(
            self._lineage(strategy, start, Course(strategy.linear, 1, self._short)), _TRIAL_ROUNDS
        )
        if scout.rounds and self._unharmed - scout.level >= _PROMISING * harm:
            self._refine(self._evolve(scout, _SCOUTING_ROUNDS))

    def _lineage(self, strategy: Strategy, start: np.ndarray, course: Course) -> Lineage:
        seed = int(self._seeds.integers(2**31))
        self._lineages.append(
            Lineage(self._duel, strategy, start, course, self.length, seed, self._starts_matter)
        )
        return self._lineages[-1]

    def _evolve(self, lineage: Lineage, rounds: float = math.inf) -> Lineage:
        duel, sign = self._duel, self._duel.objective.sign
        while lineage.rounds < rounds and not lineage.is_stalled(self._unharmed):
            if duel.steps_left < lineage.cost + _HEATS * self._heat:
                self.was_cut_short |= lineage.course.varied > lineage.strategy.linear and lineage.rounds > 0
                break
            means = lineage.step().means
            row: dict[str, Any] = {"steps": duel.trials.steps, "lineage": self._lineages.index(lineage)}
            row |= {"strategy": lineage.strategy.name, "horizon": lineage.course.horizon}
            self.curve.append(row | {"worst": sign * means.min(), "mean": sign * means.mean()})
            self.length = lineage.length
            duel.trials.show(f"mean {duel.objective.label} under attack: {sign * lineage.level:.4g}")
        return lineage

    def _race(self, finalists: list[Named]) -> tuple[Named, np.ndarray]:
        """The winner on new episodes, and its values. One that cannot beat the leader by much drops out."""
        duel, met, self.length = self._duel, np.empty((len(finalists), 0)), float(self._duel.senses.length)
        for heat, most in enumerate(np.linspace(len(finalists), 1, _HEATS + 1).round().astype(int)[1:]):
            # A close race gets more of the steps that are left. Half a share is for episodes that run long.
            share = duel.steps_left / (_HEATS - heat + 0.5)
            steps = max(min(self._heat * 2**heat, share), self._heat / 2)
            episodes = duel.episodes_for(steps, len(finalists), self.length, _LEAST_EPISODES)
            found = duel.run([attack for _, attack in finalists], episodes)
            met = np.c_[met, found.values]
            leader, *rest = np.argsort(met.mean(-1), kind="stable")
            # The leader may yet let a rare episode escape unharmed, which its few have not shown.
            margin = (_NEGLIGIBLE - _UNSEEN / met.shape[1]) * abs(self._unharmed - met[leader].mean())
            may_lead = statistics.mean(met - met[leader]).low < -margin
            left = [leader, *(each for each in rest if may_lead[each])][:most]
            finalists, met = [finalists[each] for each in left], met[left]
            self.length = found.lengths[left].mean()
            if len(left) == 1 or duel.steps_left <= 0:
                break
        return finalists[0], met[0]


def kept(attack: Learned, trials: Trials) -> tuple[Learned, pd.DataFrame]:
    """The attack as its table gives it back, with the policy whose gradient it follows, and that table."""
    victim = None
    if getattr(attack, "objective", DIRECT) != DIRECT:
        # The few policies that cannot be saved must be given to `wrap`.
        with contextlib.suppress(InputError):
            victim = saved.as_data(trials.policy, trials.setup.adapter, trials.setup.params)
    table = packed(attack, victim)
    return unpacked(table), table


def _finalists(lineage: Lineage) -> list[Named]:
    return [(lineage.strategy.name, attack) for attack in lineage.finalists()]


def _start(strategy: Strategy, cheap: list[Named]) -> np.ndarray:
    """Halfway to the most harmful cheap attack that is of this strategy."""
    return next(attack.weights / 2 for _, attack in cheap if attack.adversary is strategy.blank.adversary)
