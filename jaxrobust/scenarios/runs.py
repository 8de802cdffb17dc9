"""Runs and episodes for a loop of your own: one draw per episode, recorded in the local store."""

import functools
import time
from collections.abc import Iterable
from typing import Any, Self

from jaxrobust.core.documents import to_yaml
from jaxrobust.core.errors import InputError, unknown
from jaxrobust.scenarios import stopping
from jaxrobust.scenarios.logs import Logs, snapshot
from jaxrobust.scenarios.scenario import Resolver, Scenario, Source, Values
from jaxrobust.scenarios.store import SavedEpisode, Store

_STARTED: list["Run"] = []  # By `init`, and still running.
_SAVE_EVERY = 2.0  # Seconds, inside an episode's block, since SIGKILL gives no chance to save.


class Run(Logs):
    """A series of episodes, numbered from 0, under one scenario.

    `scenario_id` alone loads a scenario from the store; beside `scenario` it saves that one under the id.
    `auto_create_scenario` saves it as "NAME scenario".
    `api_key`, `base_url` and `timeout` are ignored, since nothing leaves this machine.
    """

    def __init__(
        self,
        scenario: Scenario | Source | None = None,
        project: str | None = None,
        name: str | None = None,
        description: str | None = None,
        *,
        tags: Iterable[str] | None = None,
        scenario_id: str | None = None,
        seed: int | None = None,
        store: Store | None = None,
        id: str | None = None,
        auto_create_scenario: bool = False,
        api_key: str | None = None,
        base_url: str | None = None,
        timeout: float | None = None,
    ) -> None:
        super().__init__()
        self.store = store or Store()
        if isinstance(scenario, Scenario):
            scenario_id = scenario_id or scenario.stored_as
        if auto_create_scenario and scenario is not None and scenario_id is None:
            scenario_id = f"{name or ''} scenario".strip()
        self.scenario = Scenario(scenario, seed, scenario_id, store=self.store)
        self._resolver = Resolver(self.scenario, self.scenario.seed)
        self._open: dict[int, Episode] = {}
        self.seed = self._resolver.seed
        self.project, self.name, self.description = project or "default", name or "", description or ""
        self.tags = [tags] if isinstance(tags, str) else list(tags or ())
        self.status = "running"
        self.id = self.store.record_run(
            self.scenario.stored_as,
            {"seed": self.seed, "tags": self.tags},
            yaml=self.scenario.yaml,
            project=self.project,
            name=self.name,
            description=self.description,
            status=self.status,
            run_id=id,
        )
        stopping.watch(self._save_all)

    def create_episode(self, episode_id: str | None = None) -> "Episode":
        """Draws the scenario for the next episode, and records the values. Its default id is its number."""
        _check_running("run", self.status)
        episode = Episode(self, *self._resolver.next(), episode_id)
        self._open[episode.number] = episode
        return episode

    def finish(self, status: Any = "finished", err_msg: str | None = None) -> None:
        """Ends the run and any episode still open, as finished, canceled or errored."""
        self._end(_status(status, ()), err_msg)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end(*_ending(error))

    def _end(self, status: str, error: str | None) -> None:
        if self.status == "running":
            for episode in list(self._open.values()):
                episode._end(status, error)
            self._summarise()
            self._logged()
            self.store.finish_run(self.id, status, error)
            self.status = status
            stopping.forget(self._save_all)
            _STARTED[:] = [run for run in _STARTED if run is not self]

    def _save_all(self) -> None:
        """Stores all that is logged so far, and ends nothing: the process may yet go on."""
        for episode in list(self._open.values()):
            episode._summarise()
            if episode._unsaved():
                episode._store(episode._save)
        self._summarise()
        if self._unsaved():
            self._logged()

    def _logged(self) -> None:
        self._store(functools.partial(self.store.record_logs, self.id))


class Episode(Logs):
    """One draw of a scenario. Its values are `episode.gravity` and `episode["gravity"]`."""

    def __init__(
        self, run: Run, number: int, values: Values, drawn: dict[str, dict[str, Any]], label: str | None
    ) -> None:
        super().__init__()
        self.number, self.scenario, self.episode_vals = number, values, drawn
        self.episode_id, self.run_id = number if label is None else label, run.id
        self._run = run
        self._status = "running"
        self._error: str | None = None
        self._in_block = False
        self.log({} if label is None else {"episode_id": label})

    @property
    def status(self) -> str:
        """running, then success, failed or canceled as told, errored, or else finished."""
        return self._status

    @property
    def is_finished(self) -> bool:
        return self._status != "running"

    @property
    def yaml(self) -> str:
        """Its values as they were drawn."""
        return to_yaml(snapshot(self.scenario))

    def success(self) -> None:
        self._decide("success")

    def fail(self) -> None:
        self._decide("failed")

    def discard(self) -> None:
        self._decide("canceled")

    def finish(self, status: Any = "finished", err_msg: str | None = None) -> None:
        """Ends the episode, by default without saying how it went."""
        self._end(_status(status, ("success", "failed")), err_msg)

    def __enter__(self) -> Self:
        self._in_block = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._in_block = False
        self._end(*_ending(error))
        self._run._open.pop(self.number, None)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("scenario"), name)

    def __getitem__(self, key: str) -> Any:
        return self.scenario[key]

    def _decide(self, status: str) -> None:
        if self._status not in ("finished", status):
            _check_running("episode", self._status)
        self._status = status
        self._close()

    def _end(self, status: str, error: str | None) -> None:
        if self._status == "running":
            self._status, self._error = status, error
        elif not self._unsaved():
            return
        self._close()

    def _close(self) -> None:
        self._summarise()
        self._store(self._save)
        if not self._in_block:  # Its block may log more.
            self._run._open.pop(self.number, None)

    def _logged(self) -> None:
        # A block saves on leaving, which spares the disk a write per step.
        if not self._in_block or time.monotonic() - self._saved_at > _SAVE_EVERY or not stopping.guard():
            self._store(self._save)

    def _save(self, logs: dict[str, list[Any]], replaced: list[str]) -> None:
        drawn = {path: entry["value"] for path, entry in self.episode_vals.items()}
        saved = SavedEpisode(self.number, drawn, self._status, self._error, logs)
        self._run.store.record_episode(self.run_id, saved, replaced)


def init(project: str | None = None, name: str | None = None, **settings: Any) -> Run:
    """Starts a run, usually in a `with` block. It takes the arguments of `Run`."""
    _STARTED.append(run := Run(project=project, name=name, **settings))
    return run


def finish(status: Any = "finished", err_msg: str | None = None) -> None:
    """Ends the latest run of `init` that is still running, if there is one."""
    for run in _STARTED[-1:]:
        run.finish(status, err_msg)


def _status(given: Any, others: tuple[str, ...]) -> str:
    """From its name, or from a member of HumaLab's enumerations."""
    status, known = getattr(given, "value", given), ("finished", "canceled", "errored", *others)
    if status not in known:
        raise unknown("status", status, known)
    return status


def _ending(error: BaseException | None) -> tuple[str, str | None]:
    if error is None:
        return "finished", None
    return ("errored" if isinstance(error, Exception) else "canceled"), f"{type(error).__name__}: {error}"


def _check_running(what: str, status: str) -> None:
    if status != "running":
        raise InputError(f"This {what} has already ended, as {status!r}.")
