"""One policy in one world: its jobs, and its share of each table."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.compiled import CompiledJob
from jaxrobust.engine.episode import INVALID_CAUSES, Ending
from jaxrobust.engine.host import take_outcomes, with_recorded
from jaxrobust.engine.job import Outcomes, Reader
from jaxrobust.policies.policy import AnyPolicy, same_but_for_weights
from jaxrobust.results.summary import pieces, summarize
from jaxrobust.studies.cases import Cases
from jaxrobust.studies.labels import condition_values
from jaxrobust.studies.setup import Setup
from jaxrobust.studies.tables import Columns, episode_columns, labelled, unclashed

_RESERVED = ("condition", "episode", "episodes", "invalid", "difference", "policy", "train_seed")


@dataclasses.dataclass(frozen=True)
class World:
    """An environment and its episodes. Most studies have one; a plume sweep has one per variant."""

    setup: Setup
    cases: Cases
    keys: Mapping[str, Any] = dataclasses.field(default_factory=dict)


class Group:
    """One policy in one world, under every condition."""

    def __init__(
        self,
        world: World,
        policy: AnyPolicy,
        keys: Mapping[str, Any],
        conditions: Sequence[Chain],
        last: "Group | None",
    ) -> None:
        self.world, self.policy, self.keys, self.conditions = (
            world,
            policy,
            {**keys, **world.keys},
            conditions,
        )
        self.jobs: list[tuple[list[int], Any]]
        # Tracing each of many checkpoints would take longer than running them.
        if last and isinstance(last.jobs[0][1], CompiledJob) and same_but_for_weights(last.policy, policy):
            self.jobs = [(positions, job.with_weights(policy)) for positions, job in last.jobs]
        else:
            self.jobs = world.setup.jobs(policy, conditions, world.cases)

    def merge(self, outcomes: Iterable[Outcomes]) -> Outcomes:
        """Its jobs' outcomes, with the conditions back in order."""
        return _in_order([positions for positions, _ in self.jobs], list(outcomes))

    def reader(self, readers: Sequence[Reader]) -> Reader:
        """One reader for the whole group, from one for each of its jobs."""

        def read(conditions: slice, episodes: slice) -> Outcomes:
            found, parts = [], []
            for (positions, _), reader in zip(self.jobs, readers, strict=True):
                own = slice(*np.searchsorted(positions, [conditions.start, conditions.stop]))
                if own.start < own.stop:
                    found.append(positions[own])
                    parts.append(reader(own, episodes))
            return _in_order(found, parts)

        return read

    def exact(self) -> np.ndarray:
        """The conditions in which nothing is random, so that their figures are not estimates."""
        exact, cases = np.zeros(len(self.conditions), bool), self.world.cases
        if cases.sampled:
            return exact
        for positions, job in self.jobs:
            exact[positions] = not job.is_random
        undisturbed = np.array([not condition.parts for condition in self.conditions])
        if cases.start and (undisturbed & ~exact).any() and not undisturbed.all():
            [(_, alone)] = self.world.setup.jobs(self.policy, [Chain()], cases)
            exact[undisturbed] = not alone.is_random
        return exact

    def trajectories(self, episodes: slice) -> dict[str, np.ndarray]:
        parts = []
        for positions, job in self.jobs:
            steps = job.trajectories(slice(0, job.conditions), episodes)
            parts.append(steps | {"condition": np.array(positions)[steps["condition"]]})
        order = np.argsort(np.concatenate([part["condition"] for part in parts]), kind="stable")
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}


class GroupTables:
    """A group's share of each table."""

    def __init__(
        self, group: Group, read: Reader, conditions: pd.Categorical, baseline: bool, record: int
    ) -> None:
        if record:
            self._steps = group.trajectories(slice(0, min(record, group.world.cases.count)))
            read = with_recorded(read, take_outcomes(self._steps))
        cases, outcomes = group.world.cases, list(read(slice(0, 1), slice(0, 1)))
        self._read, self.shape = read, (len(conditions), cases.count)
        columns = unclashed(cases.columns, "scenario" if cases.drawn else "start", [*outcomes, *_RESERVED])
        self.drawn = [new for old, new in zip(cases.columns, columns, strict=True) if old in cases.drawn]
        self.values = condition_values(group.conditions, [*outcomes, *columns, *group.keys, *_RESERVED])
        self._labels = {**group.keys, "condition": conditions, **self.values}
        self.exact = group.exact()
        figures = summarize(read, cases.count, cases.design, self.exact, baseline)
        self.summary = labelled(self._labels, slice(None), figures)
        self.episodes = functools.partial(episode_columns, self._labels, columns, read)

    def trajectories(self) -> Columns:
        steps = dict(self._steps)
        condition = steps.pop("condition")
        return labelled(self._labels, condition, {"episode": steps.pop("episode")} | steps)

    def invalid_causes(self) -> np.ndarray:
        counts = np.zeros(len(INVALID_CAUSES), int)
        for piece in pieces(*self.shape) if self.summary["invalid"].any() else ():
            endings = self._read(*piece)["ending"]
            counts += np.bincount(endings[endings >= Ending.INVALID] - Ending.INVALID, minlength=len(counts))
        return counts


def _in_order(positions: list[list[int]], parts: list[Outcomes]) -> Outcomes:
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.concatenate(positions))
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
