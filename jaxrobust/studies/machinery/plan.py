"""The groups of a study, traced and checked but not yet run."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from jaxrobust.core.errors import invalid
from jaxrobust.core.outcomes import Outcomes
from jaxrobust.disturbances.conditions import as_conditions
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine import runner
from jaxrobust.studies.machinery.groups import Group, Variant
from jaxrobust.studies.machinery.labels import condition_labels, labelled_policies
from jaxrobust.studies.machinery.limits import check_total


class Plan:
    """Every policy in every variant under every condition. Its outcomes may be `streamed` to a folder."""

    def __init__(
        self,
        variants: Sequence[Variant],
        policy: Any,
        disturbance: Any,
        baseline: bool,
        streamed: bool = False,
    ) -> None:
        if not isinstance(baseline, bool):
            raise invalid("baseline", f"must be True or False, not {baseline!r}")
        self.baseline = baseline and disturbance is not None
        self.conditions = [Chain()] * self.baseline + as_conditions(disturbance)
        if policy is None and all(variant.policy is not None for variant in variants):
            pairs = [(each, variant) for variant in variants for each in labelled_policies(variant.policy)]
        else:
            pairs = list(itertools.product(labelled_policies(policy), variants))
        self.size = len(self.conditions) * sum(variant.cases.count for _, variant in pairs)
        check_total(self.size, streamed)
        self.groups = [Group(variant, each, keys, self.conditions) for (keys, each), variant in pairs]
        self.jobs = [job for group in self.groups for _, job in group.jobs]

    @functools.cached_property
    def labels(self) -> list[str]:
        return condition_labels(self.conditions)

    def outcomes(self, progress: bool) -> Iterator[Outcomes]:
        """Each group's."""
        jobs = runner.collect(self.jobs, self.size, progress)
        for group in self.groups:
            yield group.merge(itertools.islice(jobs, len(group.jobs)))
        next(jobs, None)  # Lets the runner close its threads and its bar.

    def describe(self) -> dict[str, Any]:
        first = self.groups[0]
        return first.setup.describe(self.jobs) | {
            "policy": None if "policy" in first.keys else first.policy.name,
            "conditions": self.labels,
            "baseline": self.baseline,
        }
