"""The attack that an audit learns, with few steps, once it knows about where the policy breaks."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxrobust.core.errors import InputError
from jaxrobust.studies.machinery.adversary import AttackSearch, kept
from jaxrobust.studies.machinery.budgets import Budget
from jaxrobust.studies.machinery.duel import Duel
from jaxrobust.studies.machinery.faults import LEARNED, Catalogue, Fault
from jaxrobust.studies.machinery.objective import Objective
from jaxrobust.studies.machinery.survey import Survey
from jaxrobust.studies.machinery.trials import Trials

_STEPS, _STEPS_IF_DEAR = 150_000, 60_000
_SHARE = 0.6  # Of the budget at which a cheap attack breaks the policy. A learned one needs less.
_CHEAP = ("ObservationAttack", "ObservationBias", "ObservationUniformNoise")


class AuditedAttack:
    """Calling it learns the attack, and gives its fault. It then has its `table`, or else a `refusal`."""

    def __init__(
        self,
        trials: Trials,
        objective: Objective,
        survey: Survey,
        catalogue: Catalogue,
        steps: Mapping[str, np.ndarray],
    ) -> None:
        self._trials, self._objective, self._survey = trials, objective, survey
        self._catalogue, self._steps = catalogue, steps
        self.table: pd.DataFrame | None = None
        self.refusal: dict[str, str] = {}

    def __call__(self) -> list[Fault]:
        trials = self._trials
        if trials.is_late:
            self.refusal = {LEARNED: "Time ran out before it could be learned."}
            return []
        points = [point for point, fault, _ in self._survey.ranked() if fault.name in _CHEAP and point > 0]
        epsilon = _SHARE * min(points, default=1) * self._catalogue.scale("observation")
        try:
            budget = Budget(trials.setup, "observation", epsilon)
            limit = trials.steps + (_STEPS_IF_DEAR if trials.setup.adapter.is_dear else _STEPS)
            search = AttackSearch(Duel(trials, self._objective, self._steps, limit), budget)
            # Weights are no part of a program, so the survey's compiles while they are learned.
            self._survey.prepare([self._catalogue.learned(search.blank)])
            attack = search.scouted()
        except InputError as error:
            self.refusal = {LEARNED: str(error)}
            return []
        attack, self.table = kept(attack, trials)
        return [self._catalogue.learned(attack)]
