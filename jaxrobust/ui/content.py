"""What the page shows of the store, as plain tables."""

import collections
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd

from jaxrobust.core.errors import InputError
from jaxrobust.results.report import write_report
from jaxrobust.results.result import Result
from jaxrobust.scenarios.store import SavedEpisode, SavedRun, SavedScenario, Store
from jaxrobust.studies.machinery.history import result_of
from jaxrobust.ui import addresses, outlines
from jaxrobust.ui.cells import Cell, in_full, natural

MOST_EPISODES = 5_000_000  # A run's table and its report are made in memory.
_READING_SECONDS = 10.0  # For results that no list has opened yet. Thousands would take minutes.
_PYPLOT = threading.Lock()  # It is not safe in two threads at once.


def local_time(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S}"


def scenarios_table(store: Store) -> pd.DataFrame:
    used = collections.Counter(run.scenario for run in store.runs())

    def row(saved: SavedScenario) -> dict[str, Any]:
        return {
            "name": Cell(saved.name, addresses.of_scenario(saved.id)),
            "description": saved.description,
            "version": saved.version,
            "saved": local_time(saved.created),
            "runs": used[saved.name],
        }

    return pd.DataFrame(map(row, sorted(store.scenarios(), key=lambda saved: natural(saved.name))))


def runs_table(store: Store, runs: Sequence[SavedRun]) -> pd.DataFrame:
    """Its index holds the runs' ids."""
    outcomes, deadline = store.outcomes(), time.monotonic() + _READING_SECONDS

    def row(run: SavedRun) -> dict[str, Any]:
        figure, loss = outlines.outcome(run, outcomes.get(run.id, {}), time.monotonic() < deadline)
        return {
            "run": Cell(run_title(run), addresses.of_run(run.id), outlines.setup(run)),
            "scenario": scenario_link(run),
            "disturbances": outlines.disturbances(run.settings),
            "result": figure,
            "status": Cell(run.status, warning=loss),
            "recorded": local_time(run.created),
            "report": Cell("Report", f"{addresses.of_run(run.id)}/report") if run.folder and not loss else "",
        }

    return pd.DataFrame([row(run) for run in runs], index=[run.id for run in runs])


def run_title(run: SavedRun) -> str:
    return run.name or f"Run {run.id[:8]}"


def scenario_link(run: SavedRun) -> Cell:
    scenario_id = f"{run.scenario}:{run.version}"
    return Cell(scenario_id, addresses.of_scenario(scenario_id)) if run.scenario else Cell("not stored")


def loop_table(run_id: str, episodes: Sequence[SavedEpisode]) -> pd.DataFrame:
    """The episodes of a user's own loop. A drawn key may share its name with any other column."""
    address = f"{addresses.of_run(run_id)}/episodes"
    parts = [
        [{"episode": Cell(str(e.number), f"{address}/{e.number}"), "outcome": e.status} for e in episodes],
        [e.drawn for e in episodes],
        [{f"last {key}": in_full(values[-1]) for key, values in e.logs.items()} for e in episodes],
        [{"error": e.error} if e.error else {} for e in episodes],
    ]
    return pd.concat(map(pd.DataFrame, parts), axis=1)


def facts_table(facts: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame({"name": name, "value": in_full(value)} for name, value in facts.items())


def logs_table(logs: Mapping[str, Sequence[Any]]) -> pd.DataFrame:
    def joined(values: Sequence[Any]) -> str:
        are_numbers = all(isinstance(value, int | float) for value in values)
        return (", " if are_numbers else "\n").join(map(in_full, values))

    return pd.DataFrame(
        {"name": key, "count": len(each), "values": joined(each)} for key, each in logs.items()
    )


def episodes_of(result: Result) -> pd.DataFrame:
    if (count := len(result.tables.data["episodes"])) > MOST_EPISODES:
        raise InputError(
            f"This run has {count:,} episodes, and the page opens at most {MOST_EPISODES:,}. "
            "Open its folder with jaxrobust.load."
        )
    return result.episodes


def report(run: SavedRun) -> bytes:
    result = result_of(run)
    episodes_of(result)
    about = f"Under the scenario {scenario_link(run).text}, {local_time(run.created)}."
    with _PYPLOT, tempfile.TemporaryDirectory() as folder:
        return write_report(
            result, Path(folder, "report.html"), title=run_title(run), description=about
        ).read_bytes()
