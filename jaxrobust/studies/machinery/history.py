"""Evaluations under a stored scenario, as runs in that scenario's store."""

import contextlib
import contextvars
import logging
import uuid
from collections.abc import Iterator
from pathlib import Path

from jaxrobust.core.errors import InputError
from jaxrobust.engine import cluster
from jaxrobust.results import files
from jaxrobust.results.result import Result, load
from jaxrobust.scenarios import Scenario, Store
from jaxrobust.scenarios.store import SavedRun

MOST_COPIED_BYTES = 50_000_000  # Of a result's tables, as they are in memory.
_TITLE = contextvars.ContextVar("title", default="")


@contextlib.contextmanager
def titled(title: str) -> Iterator[None]:
    """Runs that are recorded inside are listed under `title`."""
    earlier = _TITLE.set(title)
    try:
        yield
    finally:
        _TITLE.reset(earlier)


def recorded(result: Result, scenario: Scenario | None, out: Path | None) -> Result:
    """`result`, once it is listed among the runs of `scenario`, if that is stored."""
    if scenario is not None and scenario.store and scenario.stored_as and cluster.leads():
        try:
            _record(result, scenario.store, scenario.stored_as, out)
        except Exception as error:
            # Logged, since a filter could turn a warning into an exception, and the result would be lost.
            logging.getLogger(__name__).warning("The result is whole, but is not in the store. %s", error)
    return result


def result_of(run: SavedRun) -> Result:
    """The result that a run recorded, if its folder still holds it."""
    if run.folder is None:
        raise InputError("This run has no saved result.")
    result = load(run.folder)
    study = run.settings.get("study")  # The digest that marks an `out=` folder.
    if not isinstance(result, Result) or study not in (None, result.settings.get("study")):
        raise InputError(f"{run.folder} now holds another result than this run's.")
    return result


def _record(result: Result, store: Store, scenario_id: str, out: Path | None) -> None:
    settings, folder, note = result.settings, None, ""
    store.ensure_scenario(scenario_id, settings["scenario"])  # The store may have been replaced meanwhile.
    if out is not None:
        folder = out.resolve()
        earlier = ((run.folder, run.settings.get("study")) for run in store.runs(scenario_id))
        if (str(folder), settings["study"]) in earlier:  # The call only opened a finished study again.
            return
    elif sum(table.memory_usage(deep=True).sum() for table in result.tables.values()) <= MOST_COPIED_BYTES:
        folder = store.folder / "results" / uuid.uuid4().hex
        files.write(folder, result.contents, overwrite=False)
    else:
        note = (
            f"The result was larger than {MOST_COPIED_BYTES / 1e6:g} MB, so only its settings were kept. "
            "Give evaluate a folder as out= to see the episodes and the report here."
        )
    name = ", ".join(part for part in (settings["env"], settings["policy"]) if part not in (None, "<lambda>"))
    store.record_run(scenario_id, settings, folder, name=_TITLE.get() or name, description=note)
