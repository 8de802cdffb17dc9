"""What the page shows, as plain tables and counts."""

import functools
import json
import operator
import tempfile
import threading
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jax
import numpy as np
import pandas as pd

from jaxrobust.core.errors import InputError
from jaxrobust.results.report import write_report
from jaxrobust.results.result import Result
from jaxrobust.scenarios import Scenario
from jaxrobust.scenarios.store import SavedEpisode, SavedRun, SavedScenario
from jaxrobust.studies.machinery.history import result_of

DRAWS = 10_000
MOST_EPISODES = 5_000_000  # A run's table and its report are made in memory.
_BINS = 30
_PYPLOT = threading.Lock()  # It is not safe in two threads at once.


class Link(NamedTuple):
    text: str
    href: str


class Histogram(NamedTuple):
    name: str
    counts: np.ndarray
    edges: np.ndarray | None  # Of the bins, for a continuous value.
    choices: list[str] | None  # What each count is of, for the others.


def scenario_address(scenario_id: str) -> str:
    return f"/scenarios/{quote(scenario_id, safe=':')}"


def local_time(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S}"


def histograms(yaml: str) -> list[Histogram]:
    """One for each random number of a scenario, from the draws that seed 0 gives."""
    scenario = Scenario(yaml + "\n")  # One line that ends in .yaml would be taken for the path of a file.
    sample, found = jax.device_get(scenario.sample(jax.random.key(0), DRAWS)), []
    for leaf in (leaf for leaf in scenario.leaves if leaf.random):
        values = functools.reduce(operator.getitem, leaf.keys, sample)
        for index in np.ndindex(values.shape[1:]):
            if values[0].ndim == 0 or leaf.least[index] != leaf.most[index]:  # A list may hold constants.
                name = leaf.path + "".join(f"[{position}]" for position in index)
                found.append(_histogram(name, values[:, *index], leaf.labels))
    return found


def scenarios_table(scenarios: Sequence[SavedScenario], runs: Sequence[SavedRun]) -> pd.DataFrame:
    used = [run.scenario for run in runs]
    return pd.DataFrame(
        {
            "name": Link(saved.name, scenario_address(saved.name)),
            "description": saved.description,
            "version": saved.version,
            "saved": local_time(saved.created),
            "runs": used.count(saved.name),
        }
        for saved in scenarios
    )


def runs_table(runs: Sequence[SavedRun]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "run": Link(run_title(run), f"/runs/{run.id}"),
            "scenario": scenario_link(run),
            "project": run.project,
            "seed": as_text(run.settings.get("seed")),
            "status": run.status,
            "recorded": local_time(run.created),
            "report": Link("BaseResult" if run.folder else "", f"/runs/{run.id}/report"),
        }
        for run in runs
    )


def run_title(run: SavedRun) -> str:
    return run.name or f"Run {run.id[:8]}"


def scenario_link(run: SavedRun) -> Link:
    scenario_id = f"{run.scenario}:{run.version}"
    return Link(scenario_id, scenario_address(scenario_id)) if run.scenario else Link("not stored", "")


def loop_table(episodes: Sequence[SavedEpisode]) -> pd.DataFrame:
    """The episodes of a user's own loop. A drawn key may share its name with any other column."""
    parts = [
        pd.DataFrame({"episode": episode.number, "outcome": episode.status} for episode in episodes),
        pd.DataFrame(episode.drawn for episode in episodes),
        pd.DataFrame({f"last {k}": values[-1] for k, values in e.logs.items()} for e in episodes),
        pd.DataFrame({"error": episode.error} if episode.error else {} for episode in episodes),
    ]
    return pd.concat(parts, axis=1)


def facts_table(facts: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame({"name": name, "value": as_text(value)} for name, value in facts.items())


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


def in_order(table: pd.DataFrame, position: int, descending: bool) -> np.ndarray:
    """The positions of the rows, sorted by one column."""
    column = table.iloc[:, position].reset_index(drop=True)
    if column.dtype == object:  # Logs may mix numbers, text and lists.
        column = column.map(as_text)
    return column.sort_values(ascending=not descending, kind="stable").index.to_numpy()


def as_text(value: Any) -> str:
    if isinstance(value, Link):
        return value.text
    if isinstance(value, list):
        return f"[{', '.join(map(as_text, value))}]"
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "–"
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)


def _histogram(name: str, values: np.ndarray, labels: Sequence[Any] | None) -> Histogram:
    distinct, counts = np.unique(values, return_counts=True)
    if labels:
        shares = pd.Series(counts).groupby([str(labels[i]) for i in distinct], sort=False).sum()
        return Histogram(name, shares.to_numpy(), None, list(shares.index))
    if len(distinct) <= _BINS:
        return Histogram(name, counts, None, [as_text(value) for value in distinct])
    bins: Any = _BINS
    if values.dtype.kind == "i":  # Bins that held unequal numbers of integers would show false peaks.
        least, most = int(distinct[0]), int(distinct[-1])
        width = (most - least) // _BINS + 1
        bins = np.append(np.arange(least, most + 1, width), most + 1) - 0.5
    return Histogram(name, *np.histogram(values[np.isfinite(values)].astype(float), bins), None)
