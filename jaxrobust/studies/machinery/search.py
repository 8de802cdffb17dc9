"""Studies that look for where a policy breaks. Each runs rounds of episodes, chosen by the rounds before."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import pandas as pd

from jaxrobust.core.errors import invalid, real_number
from jaxrobust.engine import cluster
from jaxrobust.engine.team import Team
from jaxrobust.results.result import BaseResult
from jaxrobust.results.several import Several
from jaxrobust.studies.machinery.contract import Given, Study
from jaxrobust.studies.machinery.journal import Journal
from jaxrobust.studies.machinery.objective import Objective
from jaxrobust.studies.machinery.origin import Origin
from jaxrobust.studies.machinery.plan import Plan
from jaxrobust.studies.machinery.trials import Trials


def time_limit(seconds: Any) -> dict[str, float]:
    """What it adds to a search's `asked`."""
    return {} if seconds is None else {"seconds": real_number("seconds", seconds, least=1e-3)}


@dataclasses.dataclass
class Search[R: BaseResult](Study[R]):
    """`find` runs for each policy in turn. Several policies give a `Several` of their results."""

    kind: type[R]
    given: Given
    first: Plan  # Like the first round of every policy, so that making it has refused what would not run.
    objective: Objective
    asked: Mapping[str, Any]  # The search's own arguments.
    find: Callable[[Trials], R]
    columns: Callable[[], Sequence[str]]  # Of its summary.

    def __post_init__(self) -> None:
        self.jobs = self.first.jobs
        for job in self.jobs:
            values = self.objective.values(job.zeros(slice(0, 1), slice(0, 1)))  # Refuses an unknown measure.
            if values.dtype == bool and not 0 <= (self.asked.get("threshold") or 0) <= 1:
                raise invalid("threshold", f"must lie between 0 and 1, as {self.objective.name} is a rate")
        self.asked = {**self.asked, "measure": self.objective.name, "worse": self.objective.worse}

    def blank(self) -> BaseResult:
        one = self.kind({}, {"summary": pd.DataFrame(0.0, [0], self.columns())})
        return Several.of([(group.keys, one) for group in self.first.groups])

    def identity(self) -> tuple[dict[str, Any], Any]:
        settings = {name: x for name, x in self.first.describe().items() if name != "conditions"}
        settings |= {"kind": self.kind.kind, "seed": self.given.seed, "asked": self.asked}
        return settings, [group.keys for group in self.first.groups]

    def compute(self, journal: Journal | None = None, team: Team | None = None) -> R:
        results, groups = [], self.first.groups
        end = time.monotonic() + (self.asked.get("seconds") or math.inf)
        for number, group in enumerate(groups):
            with Trials(self.given, group, journal, team or Team()) as trials:
                trials.deadline = time.monotonic() + (end - time.monotonic()) / (len(groups) - number)
                results.append((group.keys, self.find(trials)))
        result = Several.of(results)
        result.settings["asked"] = self.asked
        if entries := [
            entry | {"keys": keys} for keys, x in results if x.origin for entry in x.origin.entries
        ]:
            result.origin = Origin(entries)
        return cast(R, result)

    def resume(self, journal: Journal) -> R | None:
        result = None
        with cluster.together(), Team() as team:
            result = self.compute(journal, team)
        return result if cluster.leads() else None

    def confirm(self, journal: Journal, stored: Any) -> None:
        """Later rounds may run code that the first does not, so the search goes through them all again."""
        again = self.compute(journal)  # With a time limit, it may stop elsewhere.
        if "seconds" not in self.asked and any(
            again.tables[name].to_csv() != stored.tables[name].to_csv() for name in again.tables
        ):
            raise journal.changed()
