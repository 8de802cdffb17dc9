"""What runs a result's episode again: the study's own job, or the program that was saved of it."""

import abc
import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrobust.core.aliases import Env, Params
from jaxrobust.core.draws import seed_key
from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import named_fields
from jaxrobust.core.outcomes import Outcomes
from jaxrobust.engine.binding import Binding
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.episode import reset_params
from jaxrobust.engine.exported import Exported
from jaxrobust.engine.job import Job, Steps
from jaxrobust.engine.setup import Setup
from jaxrobust.envs.protocol import Adapter
from jaxrobust.envs.registry import resolve
from jaxrobust.scenarios.scenario import SavedText
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.origin import environment_of
from jaxrobust.studies.machinery.plan import Plan


class Player(abc.ABC):
    """One episode. `row` has the leaves of its `Row` by name."""

    def __init__(
        self, settings: Mapping[str, Any], rows: Mapping[str, np.ndarray], condition: int, episode: int
    ) -> None:
        self.settings = settings
        self.row = {name: np.asarray(x)[condition % len(x), episode % x.shape[1]] for name, x in rows.items()}

    def play(self) -> tuple[Outcomes, Steps]:
        """Its outcomes, each with a leading axis of 1, and its steps."""
        partitionable = self.settings["prng"]["jax_threefry_partitionable"] == "True"
        with jax.enable_x64(self.settings["x64"]), jax.threefry_partitionable(partitionable):
            return self._play()

    def undisturbed(self) -> "Player":
        """With every disturbance off, and with nominal parameters."""
        twin, nominal = copy.copy(self), {f"params.{name}": x for name, x in self._nominal().items()}
        twin.row = {
            name: np.asarray(False if name.startswith("switches.") else nominal.get(name, x), x.dtype)
            for name, x in self.row.items()
        }
        return twin

    @abc.abstractmethod
    def _nominal(self) -> Mapping[str, Any]:
        """The study's own parameters, or at least those that its row sets."""

    @abc.abstractmethod
    def _play(self) -> tuple[Outcomes, Steps]: ...

    @abc.abstractmethod
    def environment(self, env: Env) -> tuple[Adapter, Params]:
        """What draws it, with the parameters that it starts with. `env` is the user's, if they gave one."""


class JobPlayer(Player):
    def __init__(self, settings: Mapping[str, Any], job: Job, condition: int, episode: int) -> None:
        super().__init__(settings, named_fields(job.rows), condition, episode)
        self._job, self.is_traced = job, job.task.adapter.traces

    def _play(self) -> tuple[Outcomes, Steps]:
        job, place = copy.copy(self._job), (slice(0, 1), slice(0, 1))
        job.rows = jax.tree.map(lambda x: x[None, None], self._row())
        steps, outcomes = job.record(*place)
        del steps["condition"], steps["episode"]
        return {name: values[0] for name, values in outcomes.items()}, steps

    def environment(self, env: Env) -> tuple[Adapter, Params]:
        return self._job.task.adapter, reset_params(
            self._job.task, jax.tree.map(jax.numpy.asarray, self._row())
        )

    def _nominal(self) -> Mapping[str, Any]:
        return named_fields(self._job.task.params)

    def _row(self) -> Any:
        return jax.tree.unflatten(jax.tree.structure(self._job.rows), self.row.values())


class SavedPlayer(Player):
    """`env` is needed only for its simulator, and only if its id does not give it."""

    def __init__(self, settings: Mapping[str, Any], program: Exported, env: Env, *row: Any) -> None:
        super().__init__(settings, *row)
        self._program, self._env = program, env

    def _play(self) -> tuple[Outcomes, Steps]:
        kernels = self.environment(None)[0].pure("a replay").kernels if self._program.calls else ()
        if self._program.calls and not kernels:
            raise InputError("Its simulator ran on a CPU. Replay it under jax.default_device('cpu').")
        outcomes, steps = self._program.play(list(self.row.values()), kernels)
        return outcomes, {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}

    def environment(self, env: Env) -> tuple[Adapter, Params]:
        env = self._env if env is None else env
        return environment_of(self.settings, "give it as env=") if env is None else resolve(env)

    def _nominal(self) -> Mapping[str, Any]:
        stored = self.settings["params"]  # Only the small ones.
        drawn = {name.removeprefix("params.") for name in self.row if name.startswith("params.")}
        return stored if drawn <= stored.keys() else named_fields(self.environment(None)[1]) | stored


def rebuilt(
    settings: Mapping[str, Any],
    entry: Mapping[str, Any],
    rows: Mapping[str, np.ndarray],
    env: Any,
    policy: Any,
    disturbance: Any,
    params: Any,
) -> Job:
    """The job made again from the user's code, with the rows that were saved."""
    if env is None or policy is None or (disturbance is None and settings["conditions"] != ["baseline"]):
        raise InputError(
            "This replay needs your code, which a saved result cannot hold. "
            "Give env=, policy=, and any disturbance= and params=, as the study got them."
        )
    key = seed_key(settings["seed"])
    setup, cases = Setup.of(env, params, key, settings["horizon"]), Cases(rows["episode"][0])
    if "scenario" in settings:
        binding = Binding(
            SavedText(settings["scenario"]), setup.adapter, setup.params, settings.get("mapping")
        )
        cases = binding.draw(cases, key, settings.get("sampling", "random"))
    start = {name.removeprefix("start."): x[0] for name, x in rows.items() if name.startswith("start.")}
    cases = dataclasses.replace(cases, start=start)
    plan = Plan([Variant(setup, cases)], policy, disturbance, settings["baseline"])
    jobs = [job for positions, job in plan.groups[0].jobs if positions == entry["positions"]]
    if plan.labels != settings["conditions"] or not jobs or list(named_fields(jobs[0].rows)) != list(rows):
        raise InputError(f"disturbance= must give the study's conditions: {settings['conditions']!s:.200}.")
    [job] = jobs
    job.rows = jax.tree.unflatten(jax.tree.structure(job.rows), rows.values())
    job.adopt(entry["job"]["layout"])
    return job
