"""One policy in one variant of the environment, under every condition."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrobust.core.aliases import Params
from jaxrobust.core.outcomes import Outcomes, Reader
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.episode import reset_params
from jaxrobust.engine.job import Recording
from jaxrobust.engine.setup import Setup
from jaxrobust.policies.policy import AnyPolicy


@dataclasses.dataclass(frozen=True)
class Variant:
    """An environment and its episodes. Most studies have one, and a sweep of plumes has many."""

    setup: Setup
    cases: Cases
    keys: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    policy: Any = None  # Its own policy or policies, in place of the study's.


class Group:
    """`jobs` has each job with the positions of its conditions."""

    def __init__(
        self, variant: Variant, policy: AnyPolicy, keys: Mapping[str, Any], conditions: Sequence[Chain]
    ) -> None:
        self.setup, self.cases, self.keys = variant.setup, variant.cases, {**keys, **variant.keys}
        self.policy, self.conditions = policy, conditions
        self.jobs = self.setup.jobs(policy, conditions, self.cases)

    def merge(self, outcomes: Iterable[Outcomes]) -> Outcomes:
        """Its jobs' outcomes, with the conditions back in order."""
        return _in_order([positions for positions, _ in self.jobs], list(outcomes))

    def reader(self, readers: Sequence[Reader]) -> Reader:
        """One reader for the whole group, from one for each of its jobs."""

        def read(conditions: slice, episodes: slice) -> Outcomes:
            shares = list(self._shares(conditions))
            return _in_order(
                [found for _, _, found in shares], [readers[n](own, episodes) for n, own, _ in shares]
            )

        return read

    def record(self, conditions: slice, episodes: slice, keep: Callable[[str], bool] = bool) -> Recording:
        """`Job.record`, with the group's own positions as conditions."""
        positions, steps, outcomes = [], [], []
        for number, own, found in self._shares(conditions):
            recording = self.jobs[number][1].record(own, episodes, keep)
            positions.append(found)
            steps.append(
                recording.steps | {"condition": np.array(found)[recording.steps["condition"] - own.start]}
            )
            outcomes.append(recording.outcomes)
        return Recording(
            _in_order([part["condition"] for part in steps], steps), _in_order(positions, outcomes)
        )

    def first_params(self, position: int) -> Params:
        """The environment's parameters as a condition's first episode begins."""
        if not any("parameters" in part.hooks() for part in self.conditions[position].parts):
            return self.setup.params
        [(number, own, _)] = self._shares(slice(position, position + 1))
        job = self.jobs[number][1]
        return reset_params(
            job.task, jax.tree.map(lambda x: jax.numpy.asarray(x[0]), job.block(own, slice(0, 1), 1)[0])
        )

    def exact(self) -> np.ndarray:
        """The conditions in which nothing is random, so that their figures are not estimates."""
        exact = np.zeros(len(self.conditions), bool)
        if self.cases.sampled:
            return exact
        for positions, job in self.jobs:
            exact[positions] = not job.is_random
        undisturbed = np.array([not condition.parts for condition in self.conditions])
        if self.cases.start and (undisturbed & ~exact).any() and not undisturbed.all():
            [(_, alone)] = self.setup.jobs(self.policy, [Chain()], self.cases)
            exact[undisturbed] = not alone.is_random
        return exact

    def _shares(self, conditions: slice) -> Iterator[tuple[int, slice, list[int]]]:
        """For each job with some of these conditions: its number, its own slice of them, their positions."""
        for number, (positions, _) in enumerate(self.jobs):
            own = slice(*np.searchsorted(positions, [conditions.start, conditions.stop]).tolist())
            if own.start < own.stop:
                yield number, own, positions[own]


def _in_order(positions: Sequence[Any], parts: list[Outcomes]) -> Outcomes:
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.concatenate(positions), kind="stable")
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
