"""What all searches share: rounds of episodes on the engine, and the measure that they are judged by."""

import dataclasses
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import jax
import numpy as np

from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.compiled import CompiledJob
from jaxrobust.engine.episode import Ending
from jaxrobust.engine.job import Outcomes, devices
from jaxrobust.engine.runner import seat_count
from jaxrobust.errors import InputError, unknown
from jaxrobust.policies.policy import as_policy
from jaxrobust.progress import episode_bar
from jaxrobust.studies.cases import Cases
from jaxrobust.studies.groups import World
from jaxrobust.studies.plan import Plan
from jaxrobust.studies.setup import Setup

_SIDES = ("lower", "higher")
_WORSE = {"return": "lower", "success": "lower"}


class Trials:
    """One policy in one environment. Rounds of the same size and structure share a compiled program."""

    def __init__(self, setup: Setup, policy: Any, seed: int, progress: bool) -> None:
        if isinstance(policy, Mapping | list | tuple):
            raise InputError("A search takes one policy. Run it once for each.")
        self.setup, self.policy, self.seed, self.progress = setup, as_policy(policy), int(seed), progress
        self.spent, self.measured = 0, list[str]()

    def __enter__(self) -> Self:
        self._bar, self._compilers = episode_bar(self.progress), ThreadPoolExecutor(seat_count())
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        self._compilers.shutdown(cancel_futures=True)

    def plan(self, cases: Cases, conditions: Sequence[Chain] = (Chain(),)) -> Plan:
        """Traced and checked, but neither compiled nor run."""
        return Plan([World(self.setup, cases)], self.policy, list(conditions), baseline=False)

    def prepare(self, cases: Cases, conditions: Sequence[Chain]) -> Future[None]:
        """Compile for such a round on another core, while this one goes on tracing or running."""
        jobs = [job for job in self.plan(cases, conditions).jobs if isinstance(job, CompiledJob)]
        x64, device = jax.config.values["jax_enable_x64"], devices()[0]

        def compile_jobs() -> None:
            with jax.enable_x64(x64):  # Threads do not inherit it.
                for job in jobs:
                    job.worker(device)

        return self._compilers.submit(compile_jobs)

    def run(self, cases: Cases, conditions: Sequence[Chain] = (Chain(),)) -> Outcomes:
        self._last = self.plan(cases, conditions)
        [(_, outcomes)] = self._last.outcomes(progress=False)
        self.spent, self.measured = self.spent + self._last.size, list(outcomes)
        self._bar.update(self._last.size)
        return outcomes

    def settings(self, objective: "Objective", verdict: str) -> dict[str, Any]:
        """What a result records. `verdict` is printed above its table."""
        described = {name: x for name, x in self._last.describe().items() if name != "conditions"}
        own = {"seed": self.seed, "episodes_run": self.spent, "intervals": verdict}
        return described | {"measure": objective.name, "worse": objective.worse} | own


@dataclasses.dataclass(frozen=True)
class Objective:
    """One number for each episode, and the side on which it is worse."""

    name: str
    worse: str

    @classmethod
    def of(cls, measure: Any, worse: Any) -> "Objective":
        if not isinstance(measure, str):
            raise InputError(f"measure must be a name, such as 'return' or a metric's, not {measure!r:.60}.")
        worse = _WORSE.get(measure) if worse is None else worse
        if worse is None:
            raise InputError(f"Say which way {measure!r} gets worse: worse='lower' or worse='higher'.")
        if worse not in _SIDES:
            raise unknown("side", worse, _SIDES)
        return cls(measure, worse)

    @property
    def sign(self) -> int:
        """The factor that makes lower values worse."""
        return 1 if self.worse == "lower" else -1

    @property
    def side(self) -> str:
        return "below" if self.worse == "lower" else "above"

    def values(self, outcomes: Outcomes) -> np.ndarray:
        """Flags or floats. An invalid episode has the worse flag, or NaN."""
        invalid = outcomes["ending"] >= Ending.INVALID
        columns = {name.removeprefix("episode_"): x for name, x in outcomes.items() if x.ndim == 2}
        columns["terminated"] = columns.pop("ending") == Ending.TERMINATED
        if self.name == "success" and self.name not in columns:
            raise InputError("This environment does not define success. Give success=.")
        values = outcomes.get(self.name) if self.name.startswith("episode_") else columns.get(self.name)
        if values is None:
            raise unknown("measure", self.name, columns)
        if values.dtype == bool:
            return np.where(invalid, self.worse == "higher", values)
        if not np.isfinite(values[~invalid]).all():
            raise InputError(
                f"A search needs a number from every episode, but {self.name!r} is not finite in some."
            )
        return np.where(invalid, np.nan, values.astype(float))
