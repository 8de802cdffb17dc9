"""When a policy counts as broken: the mean of a measure is worse than a threshold."""

import dataclasses
from typing import Any

import numpy as np

from jaxrobust.core.errors import InputError, real_number
from jaxrobust.core.outcomes import Design
from jaxrobust.disturbances import RandomAction
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.cases import Cases
from jaxrobust.results import statistics
from jaxrobust.results.statistics import Estimate, Sample
from jaxrobust.results.summary import flatten
from jaxrobust.studies.machinery.objective import Objective
from jaxrobust.studies.machinery.trials import Trials

DEFAULT_DROP = 0.25
REFERENCES = (Chain(), Chain((RandomAction(1.0),)))


@dataclasses.dataclass(frozen=True)
class Criterion:
    objective: Objective
    thresholds: Any  # One number, or one for each episode if it is estimated from those same episodes.
    reason: str = ""
    design: Design = statistics.INDEPENDENT

    @staticmethod
    def asked(threshold: Any, drop: Any) -> dict[str, Any]:
        """The arguments, checked. One of them is None."""
        if threshold is None:
            return {
                "threshold": None,
                "drop": real_number("drop", DEFAULT_DROP if drop is None else drop, 0, 1),
            }
        if drop is not None:
            raise InputError("Give threshold or drop, not both.", about="drop")
        return {"threshold": real_number("threshold", threshold), "drop": None}

    @classmethod
    def of(cls, trials: Trials, cases: Cases, objective: Objective, threshold: Any, drop: Any) -> "Criterion":
        """Without a `threshold`, one that lies `drop` of the way from the policy to random actions.

        That scale suits returns of either sign, and those near zero.
        """
        if threshold is not None:
            return cls(objective, threshold)
        values = objective.values(trials.run(cases, REFERENCES)).astype(float)
        means = statistics.moments(values)[1]
        if np.isnan(means[0]):
            raise InputError("Every undisturbed episode is invalid, so there is nothing left to break.")
        nominal, random = np.where(np.isnan(values), means[:, None], values)
        design = Design(paired=not trials.setup.adapter.is_ordered)
        gap = statistics.difference(objective.sign * nominal[None], objective.sign * random[None], design)
        if statistics.student(*gap[:3]).low[0] > 0:
            reason = f"{100 * drop:g}% of the way from {means[0]:.4g} undisturbed to {means[1]:.4g} at random"
            return cls(objective, nominal + drop * (random - nominal), reason, design)
        reason = f"{100 * drop:g}% worse than {means[0]:.4g} undisturbed, not clearly better than at random"
        return cls(objective, nominal * (1 - drop * objective.sign * np.sign(means[0])), reason, design)

    @property
    def threshold(self) -> float:
        return float(np.mean(self.thresholds))

    def __str__(self) -> str:
        reason = f" ({self.reason})" if self.reason else ""
        return (
            f"Broken means a mean {self.objective.label} {self.objective.side} {self.threshold:.4g}{reason}."
        )

    def judge(self, values: np.ndarray, confidence: float, is_random: bool, best: float) -> dict[str, float]:
        """The mean of the first episodes' `values`, and its `slack`: how far it is from broken.

        A few may all have failed by chance, so one as good as the `best` seen elsewhere is allowed for.
        """
        values, count = values[None], len(values)
        if values.dtype == bool:
            mean, sure = (statistics.rate(values, confidence=x) for x in (statistics.CONFIDENCE, confidence))
        else:
            own = Sample.of(values).from_zero() if is_random else Sample.of(values)
            mean, sure = own.estimate(), (own.reaching(best) if is_random else own).estimate(confidence)
        gap = np.subtract(sure, self.threshold)
        if self.reason:  # Pairing carries the error of an estimated threshold into the interval.
            paired = statistics.difference(values, self.thresholds[None, :count], self.design)
            paired = paired.reaching(best - self.threshold)
            gap = np.array(
                paired.estimate(confidence) if is_random else statistics.student(*paired[:3], confidence)
            )
        value, *ends = self.objective.sign * gap
        invalid = np.isnan(values).sum(-1)
        slack = np.where(invalid, -np.inf, [value, *np.sort(ends, 0)])
        figures = flatten({"mean": mean, "slack": Estimate(*slack)}) | {"invalid": invalid}
        return {name: x.item() for name, x in figures.items()} | {"episodes": count}

    def repeated(self, count: int, times: int) -> "Criterion":
        """As if the first `count` episodes came so many `times`."""
        thresholds = np.tile(self.thresholds[:count], times) if self.reason else self.thresholds
        return dataclasses.replace(self, thresholds=thresholds)
