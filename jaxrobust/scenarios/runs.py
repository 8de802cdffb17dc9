"""Runs and episodes for a loop of your own: one draw per episode, recorded in the local store."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Self

from jaxrobust.core.errors import InputError
from jaxrobust.scenarios.scenario import Resolver, Scenario, Source, Values
from jaxrobust.scenarios.store import SavedEpisode, Store, to_json


class Run:
    """A series of episodes, numbered from 0, under one scenario.

    `scenario_id` alone loads a scenario from the store; beside `scenario` it saves that one under the id.
    `api_key` is ignored, since nothing leaves this machine.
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
        api_key: str | None = None,
    ) -> None:
        self.store = store or Store()
        if isinstance(scenario, Scenario):
            scenario_id = scenario_id or scenario.stored_as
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
        )

    def create_episode(self) -> "Episode":
        """Draws the scenario for the next episode, and records the values."""
        _check_running("run", self.status)
        episode = Episode(self, *self._resolver.next())
        self._open[episode.episode_id] = episode
        return episode

    def log(self, data: Mapping[str, Any]) -> None:
        """Records values for the run as a whole."""
        self.store.record_logs(self.id, {key: [value] for key, value in _snapshot(data).items()})

    def finish(self) -> None:
        """Ends the run and any episode still open."""
        self._end("finished", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end(*_ending(error))

    def _end(self, status: str, error: str | None) -> None:
        if self.status == "running":
            for episode in list(self._open.values()):
                episode._end(status, error)
            self.store.finish_run(self.id, status, error)
            self.status = status


class Episode:
    """One draw of a scenario. Its values are `episode.gravity` and `episode["gravity"]`."""

    def __init__(self, run: Run, number: int, values: Values, drawn: dict[str, dict[str, Any]]) -> None:
        self.episode_id, self.scenario, self.episode_vals = number, values, drawn
        self._run = run
        self._status = "running"
        self._error: str | None = None
        self._unsaved: dict[str, list[Any]] = {}
        self._in_block = False
        self._save()

    @property
    def status(self) -> str:
        """running, then success, failed or canceled as told, errored, or else finished."""
        return self._status

    def log(self, data: Mapping[str, Any]) -> None:
        """Records values. A key that is logged again keeps all of its values, in order."""
        for key, value in _snapshot(data).items():
            self._unsaved.setdefault(key, []).append(value)
        if not self._in_block:  # A block saves on leaving, which spares the disk a write per step.
            self._save()

    def success(self) -> None:
        self._decide("success")

    def fail(self) -> None:
        self._decide("failed")

    def discard(self) -> None:
        self._decide("canceled")

    def finish(self) -> None:
        """Ends the episode without saying how it went."""
        self._end("finished", None)

    def __enter__(self) -> Self:
        self._in_block = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._in_block = False
        self._end(*_ending(error))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("scenario"), name)

    def __getitem__(self, key: str) -> Any:
        return self.scenario[key]

    def _decide(self, status: str) -> None:
        if self._status not in ("finished", status):
            _check_running("episode", self._status)
        self._status = status
        self._run._open.pop(self.episode_id, None)
        self._save()

    def _end(self, status: str, error: str | None) -> None:
        self._run._open.pop(self.episode_id, None)
        if self._status == "running":
            self._status, self._error = status, error
        elif not self._unsaved:
            return
        self._save()

    def _save(self) -> None:
        drawn = {path: entry["value"] for path, entry in self.episode_vals.items()}
        saved = SavedEpisode(self.episode_id, drawn, self._status, self._error, self._unsaved)
        self._run.store.record_episode(self._run.id, saved)
        self._unsaved = {}


def init(project: str | None = None, name: str | None = None, **settings: Any) -> Run:
    """Starts a run, usually in a `with` block. It takes the arguments of `Run`."""
    return Run(project=project, name=name, **settings)


def _snapshot(data: Mapping[str, Any]) -> dict[str, Any]:
    """A plain copy, so that a bad value fails where it is logged and later changes do not show."""
    if not isinstance(data, Mapping):
        raise InputError(f"log takes a dict such as {{'reward': 1.0}}, not {type(data).__name__}.")
    return json.loads(to_json(dict(data)))


def _ending(error: BaseException | None) -> tuple[str, str | None]:
    if error is None:
        return "finished", None
    return ("errored" if isinstance(error, Exception) else "canceled"), f"{type(error).__name__}: {error}"


def _check_running(what: str, status: str) -> None:
    if status != "running":
        raise InputError(f"This {what} has already ended, as {status!r}.")
