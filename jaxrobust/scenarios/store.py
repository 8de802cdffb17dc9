"""The local store of named, versioned scenarios and of runs.

It is one SQLite file, so that saves from many processes are each whole, and no name becomes a path.
"""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

from jaxrobust.core.errors import InputError, unknown
from jaxrobust.core.paths import expanded
from jaxrobust.scenarios import liveness
from jaxrobust.scenarios.language import parse_text
from jaxrobust.scenarios.names import folded, same_name, split_id
from jaxrobust.scenarios.stopping import uninterrupted

FORMAT_VERSION = 1

type Logged = Mapping[str, Sequence[Any]]

_TABLES = (
    "scenarios (name TEXT, version INTEGER, description TEXT, yaml TEXT, created TEXT,"
    " PRIMARY KEY (name, version))",
    "runs (id TEXT PRIMARY KEY, project TEXT, name TEXT, description TEXT, scenario TEXT, version INTEGER,"
    " yaml TEXT, settings TEXT, folder TEXT, status TEXT, error TEXT, created TEXT)",
    "episodes (run TEXT, number INTEGER, drawn TEXT, status TEXT, error TEXT, PRIMARY KEY (run, number))",
    "logs (run TEXT, episode INTEGER, key TEXT, value TEXT)",
)
_COPY = re.compile("[0-9a-f]{32}")  # The name of a result's copy, in the folder `results`.


class SavedScenario(NamedTuple):
    name: str
    version: int
    description: str
    yaml: str
    created: str  # ISO 8601, in UTC.

    @property
    def id(self) -> str:
        return f"{self.name}:{self.version}"


class SavedRun(NamedTuple):
    id: str
    project: str
    name: str
    description: str
    scenario: str | None  # Its name and version, if it is in the store.
    version: int | None
    yaml: str | None
    settings: dict[str, Any]
    folder: str | None  # Where an evaluation's result was saved.
    status: str  # It is `interrupted` if the run's process has gone without ending it.
    error: str | None
    created: str


class SavedEpisode(NamedTuple):
    number: int
    drawn: dict[str, Any]  # By dotted path.
    status: str
    error: str | None
    logs: dict[str, list[Any]]


def to_json(value: Any) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if not hasattr(item, "__array__") or np.asarray(item).dtype.kind not in "biufU":
            raise TypeError(f"a {type(item).__name__} is none of these")
        return np.asarray(item).tolist()

    try:
        return json.dumps(value, default=plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"Only numbers, text, arrays, lists and dicts can be stored: {error}.") from None


class Store:
    """The store in `folder`: by default `JAXROBUST_HOME`, or else the user's data folder."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        folder = folder or os.environ.get("JAXROBUST_HOME") or platformdirs.user_data_dir("jaxrobust", False)
        self.folder = expanded(folder).absolute()

    def save_scenario(
        self, name: str, yaml: str = "", description: str | None = None, *, new: bool = False
    ) -> SavedScenario:
        """Checks the text and saves it as the next version. The description carries over unless given.

        `new` refuses a name that is taken.
        """
        if split_id(name)[1]:
            raise InputError(
                f"{name!r} ends in a colon and a number, which would be its version. "
                "Give the name without a version: each save makes the next one.",
                about="name",
            )
        parse_text(yaml, name)
        with self._transaction(write=True) as db:
            if new and _find_scenario(db, name, None):
                raise InputError(
                    f"There is already a scenario called {name!r}. Edit it, or choose another name.",
                    about="name",
                )
            return _add_scenario(db, name, None, yaml, description)

    def ensure_scenario(self, scenario_id: str, yaml: str) -> SavedScenario:
        """The version that holds this content, saved now if need be. A version's content never changes."""
        name, version = split_id(scenario_id)
        content = _content(yaml, name)
        with self._transaction(write=True) as db:
            saved = _find_scenario(db, name, version)
            if saved and _content(saved.yaml, name) == content:
                return saved
            if saved and version:
                raise InputError(
                    f"The scenario {saved.id} already exists with other content. "
                    "Give a new version, or the name alone to save the next one."
                )
            return _add_scenario(db, name, version, yaml, None)

    def scenario(self, scenario_id: str) -> SavedScenario:
        """The scenario `name:version`, or the newest version of `name`."""
        name, version = split_id(scenario_id)
        with self._transaction() as db:
            saved = _find_scenario(db, name, version)
        if saved is None:
            raise unknown("scenario", scenario_id, [s.id for s in self.versions(name) or self.scenarios()])
        return saved

    def scenarios(self) -> list[SavedScenario]:
        """The newest version of each scenario, by name, without regard to case or accents."""
        query = (
            "SELECT name, MAX(version), description, yaml, created FROM scenarios GROUP BY name ORDER BY name"
        )
        return sorted((SavedScenario(*row) for row in self._rows(query)), key=lambda s: folded(s.name))

    def versions(self, name: str) -> list[SavedScenario]:
        """Every version of a scenario, oldest first."""
        rows = self._rows("SELECT * FROM scenarios WHERE name = ? ORDER BY version", self._spelling(name))
        return [SavedScenario(*row) for row in rows]

    def record_run(
        self,
        scenario_id: str | None = None,
        settings: Mapping[str, Any] | None = None,
        folder: str | os.PathLike[str] | None = None,
        *,
        yaml: str | None = None,
        project: str = "default",
        name: str = "",
        description: str = "",
        status: str = "finished",
        run_id: str | None = None,
    ) -> str:
        """Records a run and returns its id. `yaml` is for a scenario that is not in the store."""
        saved = self.scenario(scenario_id) if scenario_id else None
        scenario = (saved.name, saved.version, saved.yaml) if saved else (None, None, yaml)
        kept = to_json({key: value for key, value in (settings or {}).items() if key != "api_key"})
        place = None if folder is None else self._place(Path(folder).absolute())
        run_id = uuid.uuid4().hex if run_id is None else str(run_id)
        row = (run_id, project, name, description, *scenario, kept, place, status, None, _now())
        with self._transaction(write=True) as db:
            if db.execute("SELECT 1 FROM runs WHERE id = ?", (run_id,)).fetchone():
                raise InputError(f"There is already a run {run_id!r}. Give another id, or none.")
            db.execute(f"INSERT INTO runs VALUES ({', '.join('?' * len(row))})", row)
            if status == "running":
                liveness.claim(self.folder, run_id)
        return run_id

    def finish_run(self, run_id: str, status: str = "finished", error: str | None = None) -> None:
        with self._transaction(write=True) as db:
            db.execute("UPDATE runs SET status = ?, error = ? WHERE id = ?", (status, error, run_id))
        liveness.release(self.folder, run_id)

    def delete_run(self, run_id: str) -> None:
        """Deletes a run, its episodes and logs, and the store's copy of its result. Other folders stay."""
        run = self.run(run_id)
        if run.status == "running":
            raise InputError(f"The run {run.name or run.id!r} is still running. Stop it first.")
        with self._transaction(write=True) as db:
            for table, column in ("runs", "id"), ("episodes", "run"), ("logs", "run"):
                db.execute(f"DELETE FROM {table} WHERE {column} = ?", (run_id,))
            if (copy := self.copy_of(run)) and copy.exists():
                others = db.execute("SELECT 1 FROM runs WHERE folder = ?", (self._place(copy),))
                if not others.fetchone():
                    shutil.rmtree(copy)
        liveness.release(self.folder, run_id)

    def copy_of(self, run: SavedRun) -> Path | None:
        """The run's folder, if that is a copy made for the store and not one that the user chose."""
        folder = Path(run.folder or "")
        return folder if folder.parent == self.folder / "results" and _COPY.fullmatch(folder.name) else None

    def record_episode(self, run_id: str, episode: SavedEpisode, replaced: Sequence[str] = ()) -> None:
        """Saves an episode's values and status, and adds its `logs` to those that are not `replaced`."""
        row = (run_id, episode.number, to_json(episode.drawn), episode.status, episode.error)
        with self._transaction(write=True) as db:
            db.execute("INSERT OR REPLACE INTO episodes VALUES (?, ?, ?, ?, ?)", row)
            _add_logs(db, run_id, episode.number, episode.logs, replaced)

    def record_logs(self, run_id: str, logs: Logged, replaced: Sequence[str] = ()) -> None:
        """Adds to the logs of the run itself."""
        with self._transaction(write=True) as db:
            _add_logs(db, run_id, None, logs, replaced)

    def runs(self, scenario_id: str | None = None) -> list[SavedRun]:
        """All runs, or those of one scenario or one version of it, newest first."""
        name, version = split_id(scenario_id) if scenario_id else (None, None)
        query = "SELECT * FROM runs WHERE (? OR scenario = ?) AND (? OR version = ?) ORDER BY rowid DESC"
        rows = self._rows(query, name is None, name and self._spelling(name), version is None, version)
        return [self._run(row) for row in rows]

    def run(self, run_id: str) -> SavedRun:
        rows = self._rows("SELECT * FROM runs WHERE id = ?", run_id)
        if not rows:
            raise InputError(f"There is no run {run_id!r} in {self.folder}.")
        return self._run(rows[0])

    def episodes(self, run_id: str) -> list[SavedEpisode]:
        rows = self._rows(
            "SELECT number, drawn, status, error FROM episodes WHERE run = ? ORDER BY 1", run_id
        )
        logs = self._logs(run_id)
        unended = {} if liveness.is_alive(self.folder, run_id) else {"running": "interrupted"}
        return [
            SavedEpisode(n, json.loads(drawn), unended.get(status, status), error, logs.get(n, {}))
            for n, drawn, status, error in rows
        ]

    def outcomes(self) -> dict[str, dict[str, int]]:
        """By run, how many of its episodes were recorded with each status."""
        counts: dict[str, dict[str, int]] = {}
        for run_id, status, count in self._rows("SELECT run, status, COUNT(*) FROM episodes GROUP BY 1, 2"):
            counts.setdefault(run_id, {})[status] = count
        return counts

    def logs(self, run_id: str) -> dict[str, list[Any]]:
        """What was logged on the run itself: for each key, its values in order."""
        return self._logs(run_id).get(None, {})

    def _place(self, folder: Path) -> str:
        """A folder inside the store is kept relative to it, so that the store can be moved."""
        return str(folder.relative_to(self.folder) if folder.is_relative_to(self.folder) else folder)

    def _run(self, row: tuple[Any, ...]) -> SavedRun:
        run = SavedRun(*row)
        if run.status == "running" and not liveness.is_alive(self.folder, run.id):
            # It may have ended properly since its row was read.
            ended = self._rows("SELECT status, error FROM runs WHERE id = ? AND status != 'running'", run.id)
            status, error = ended[0] if ended else ("interrupted", None)
            run = run._replace(status=status, error=error)
        folder = run.folder and str(self.folder / run.folder)
        return run._replace(settings=json.loads(str(run.settings)), folder=folder)

    def _logs(self, run_id: str) -> dict[int | None, dict[str, list[Any]]]:
        logs: dict[int | None, dict[str, list[Any]]] = {}
        query = "SELECT episode, key, value FROM logs WHERE run = ? ORDER BY rowid"
        for episode, key, value in self._rows(query, run_id):
            logs.setdefault(episode, {}).setdefault(key, []).extend(json.loads(value))
        return logs

    def _spelling(self, name: str) -> str:
        with self._transaction() as db:
            return _spelling(db, name)

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._transaction() as db:
            return db.execute(query, values).fetchall()

    @contextlib.contextmanager
    def _transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Writers take the lock before they read, so two cannot choose the same version."""
        path = self.folder / "store.sqlite"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with (
                uninterrupted(),
                contextlib.closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as db,
            ):
                _prepare(db, path)
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield db
                db.execute("COMMIT")
        except (OSError, sqlite3.Error, UnicodeError) as error:
            raise InputError(
                f"Cannot use the store {path}: {error}. JAXROBUST_HOME sets its folder."
            ) from error


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found == 0:
        tables = "".join(f"CREATE TABLE IF NOT EXISTS {table};" for table in _TABLES)
        index = "CREATE INDEX IF NOT EXISTS logs_by_run ON logs (run);"
        db.executescript(f"BEGIN IMMEDIATE; {tables} {index} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
    elif found != FORMAT_VERSION:
        raise InputError(
            f"The store {path} has format {found}, and this jaxrobust reads {FORMAT_VERSION}. Upgrade it."
        )


def _content(yaml: str, name: str) -> str:
    return json.dumps(parse_text(yaml, name, strict=False).template)


def _spelling(db: sqlite3.Connection, name: str) -> str:
    """`name` as the store has it, if it has."""
    if db.execute("SELECT 1 FROM scenarios WHERE name = ?", (name,)).fetchone():
        return name
    stored = db.execute("SELECT DISTINCT name FROM scenarios").fetchall()
    return next((other for (other,) in stored if same_name(other, name)), name)


def _find_scenario(db: sqlite3.Connection, name: str, version: int | None) -> SavedScenario | None:
    query = "SELECT * FROM scenarios WHERE name = ? AND (? OR version = ?) ORDER BY version DESC"
    row = db.execute(query, (_spelling(db, name), version is None, version)).fetchone()
    return row and SavedScenario(*row)


def _add_scenario(
    db: sqlite3.Connection, name: str, version: int | None, yaml: str, description: str | None
) -> SavedScenario:
    newest = _find_scenario(db, name, None) or SavedScenario(name, 0, "", "", "")
    description = newest.description if description is None else description
    saved = SavedScenario(newest.name, version or newest.version + 1, description, yaml, _now())
    db.execute("INSERT INTO scenarios VALUES (?, ?, ?, ?, ?)", saved)
    return saved


def _add_logs(
    db: sqlite3.Connection, run_id: str, episode: int | None, logs: Logged, replaced: Sequence[str]
) -> None:
    places = [(run_id, episode, key) for key in replaced]
    db.executemany("DELETE FROM logs WHERE run = ? AND episode IS ? AND key = ?", places)
    rows = [(run_id, episode, key, to_json(values)) for key, values in logs.items()]
    db.executemany("INSERT INTO logs VALUES (?, ?, ?, ?)", rows)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
