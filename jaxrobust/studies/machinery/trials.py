"""One policy's rounds of episodes in a search."""

import math
import time
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxrobust.core.devices import devices
from jaxrobust.core.outcomes import Outcomes
from jaxrobust.core.progress import episode_bar
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine import cluster
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.identity import digest
from jaxrobust.engine.job import Recording
from jaxrobust.engine.parts import read_part, write_part
from jaxrobust.engine.setup import Setup
from jaxrobust.engine.team import Team
from jaxrobust.studies.machinery.contract import Given
from jaxrobust.studies.machinery.groups import Group, Variant
from jaxrobust.studies.machinery.journal import ROUNDS, Journal
from jaxrobust.studies.machinery.objective import Objective
from jaxrobust.studies.machinery.plan import Plan

_RECHECKED_SHARE, _MOST_RECHECKED = 16, 32  # One in so many of a stored round's episodes.


class Trials:
    """Rounds of the same size and structure share a compiled program. `first` is the group that was prepared.

    With a journal, each round is stored under the digest of its programs and rows. A search is a function of
    its rounds' outcomes, so running it again from the start finds them all, and goes on after the last.
    """

    def __init__(self, given: Given, first: Group, journal: Journal | None, team: Team) -> None:
        self.given, self.setup, self.policy, self._journal = given, first.setup, first.policy, journal
        self._team = team
        self.noisy = first.jobs[0][1].is_random  # Whether episodes with equal rows can differ.
        self.measured = list(first.jobs[0][1].columns)
        self.spent = self.steps = self._rounds = 0
        self.deadline, self.was_late = math.inf, False  # On the clock of `time.monotonic`.
        self._names: dict[int, str] = {}  # Of programs, which take longer to digest than rounds do to run.
        self._keys = first.keys
        self._resumes = bool(journal and (journal.folder.path / ROUNDS).exists())

    def __enter__(self) -> Self:
        self._bar = episode_bar(self.given.progress and cluster.leads())
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    @property
    def is_late(self) -> bool:
        """Whether its time is up."""
        return time.monotonic() > self.deadline

    def show(self, words: str) -> None:
        """Beside the progress bar."""
        self._bar.set_postfix_str(words, refresh=False)

    def plan(
        self, cases: Cases, conditions: Sequence[Chain] = (Chain(),), setup: Setup | None = None
    ) -> Plan:
        """Traced and checked, but neither compiled nor run. A `setup` stands in for the study's."""
        return Plan([Variant(setup or self.setup, cases)], self.policy, list(conditions), baseline=False)

    def compile_ahead(self, cases: Cases, conditions: Sequence[Chain]) -> None:
        """Compile for such a round on another core, while this one goes on tracing."""
        for job in [] if self._resumes else self.plan(cases, conditions).jobs:
            job.compile(devices()[0])

    def run(
        self, cases: Cases, conditions: Sequence[Chain] = (Chain(),), setup: Setup | None = None
    ) -> Outcomes:
        self.last = plan = self.plan(cases, conditions, setup)
        [outcomes] = (
            plan.outcomes(progress=False) if self._journal is None else [self._kept(plan, self._journal)]
        )
        self.spent, self._rounds = self.spent + plan.size, self._rounds + 1
        self.steps += int(outcomes["length"].sum(dtype=int))
        self._bar.update(plan.size)
        return outcomes

    def record(self, cases: Cases, conditions: Sequence[Chain], setup: Setup | None = None) -> Recording:
        """Every step of a round. It is not stored, and so runs again when a study resumes."""
        [group] = self.plan(cases, conditions, setup).groups
        recording = group.record(slice(0, len(conditions)), slice(0, cases.count))
        self.steps += len(recording.steps["step"])
        return recording

    def settings(self, objective: Objective, verdict: str) -> dict[str, Any]:
        """What a result records. `verdict` is printed above its table."""
        described = {name: x for name, x in self.last.describe().items() if name != "conditions"}
        own: dict[str, Any] = {"seed": self.given.seed, "episodes_run": self.spent, "steps_run": self.steps}
        own["intervals"] = (
            verdict + " Time ran out, so some intervals are wider than they would be." * self.was_late
        )
        return described | {"measure": objective.name, "worse": objective.worse} | own

    def _kept(self, plan: Plan, journal: Journal) -> Outcomes:
        [group] = plan.groups
        for job in plan.jobs:
            if id(job.program) not in self._names:
                self._names[id(job.program)] = digest(self._keys, job.identity())
        name = digest(
            [(at, self._names[id(job.program)], jax.tree.leaves(job.rows)) for at, job in group.jobs]
        )
        path = journal.folder.path / ROUNDS / f"{name}.parquet"
        is_stored = cluster.leads() and path.exists()
        stored = read_part(path, (len(plan.conditions), group.cases.count)) if is_stored else None
        if (outcomes := self._team.stored(name, stored)) is None:
            outcomes = group.merge(self._team.run(f"{name} {[job.layout for job in plan.jobs]}", plan.jobs))
            if cluster.leads() and not journal.is_finished:
                write_part(path, outcomes)
        # Each round may reach other code of a host environment. For a policy, a few rounds will do.
        elif is_stored and (not self.setup.adapter.traces or self._rounds.bit_count() <= 1):
            for positions, job in [pair for pair in group.jobs if not pair[1].is_identified]:
                whole = (slice(0, job.conditions), slice(0, job.episodes))
                own = {n: x[positions] for n, x in outcomes.items()}
                journal.recheck(
                    job, [(whole, own)], np.clip(plan.size // _RECHECKED_SHARE, 1, _MOST_RECHECKED)
                )
        return outcomes
