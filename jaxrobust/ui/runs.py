"""The pages that list runs and show one."""

import asyncio
import collections
from urllib.parse import urlencode

from nicegui import ui

from jaxrobust.results.display import headline
from jaxrobust.scenarios import Store
from jaxrobust.scenarios.store import SavedRun
from jaxrobust.studies.machinery.history import result_of
from jaxrobust.ui import content
from jaxrobust.ui.widgets import FAULT, NOTE, faults_shown, heading, snippet, table

_NO_RUNS = "There are none yet. Evaluations under a stored scenario appear here, as do runs of jxr.init."


def listing(store: Store, scenario_id: str) -> None:
    choices = {"": "All"}
    for newest in store.scenarios():
        choices[newest.name] = f"{newest.name}, all versions"
        choices |= {saved.id: saved.id for saved in reversed(store.versions(newest.name))}
    if scenario_id:
        store.scenario(scenario_id)  # Names the near matches of one that is unknown.
    with ui.row().classes("w-full items-center justify-between"):
        heading("Runs")
        choice = (
            ui.select(choices, label="Scenario", value=scenario_id).props("outlined dense").classes("w-72")
        )
        choice.on_value_change(lambda event: ui.navigate.to(f"/runs?{urlencode({'scenario': event.value})}"))
    table(content.runs_table(store.runs(scenario_id)), _NO_RUNS)


async def details(store: Store, run: SavedRun) -> None:
    heading(content.run_title(run))
    with ui.row():
        if run.scenario:
            ui.link(*content.scenario_link(run))
        ui.label(f"Project {run.project}, {content.local_time(run.created)}, {run.status}.").classes(NOTE)
    if run.description:
        ui.label(run.description).classes("whitespace-pre-wrap")
    if run.error:
        ui.label(run.error).classes(FAULT)
    with faults_shown():
        await (_evaluation(run) if run.folder else _loop(store, run))
    with ui.expansion("Scenario").classes("w-full"):
        snippet(run.yaml or "")
    with ui.expansion("Settings").classes("w-full"):
        settings = {name: value for name, value in run.settings.items() if name != "scenario"}
        table(content.facts_table({"id": run.id, "folder": run.folder} | settings), wrap=True)


async def _evaluation(run: SavedRun) -> None:
    result = await asyncio.to_thread(result_of, run)
    heading("Summary", 2)
    for line in headline(result.settings):
        ui.label(line).classes(NOTE)
    table(result.brief())
    episodes = await asyncio.to_thread(content.episodes_of, result)
    ui.button("Open the report").props(f"href=/runs/{run.id}/report")
    heading("Episodes", 2)
    table(episodes)


async def _loop(store: Store, run: SavedRun) -> None:
    if episodes := await asyncio.to_thread(store.episodes, run.id):
        heading("Episodes", 2)
        outcomes = collections.Counter(episode.status for episode in episodes)
        ui.label(", ".join(f"{count:,} {name}" for name, count in outcomes.most_common())).classes(NOTE)
        table(content.loop_table(episodes))
    if logs := store.logs(run.id):
        heading("Logged on the run", 2)
        table(content.facts_table(logs), wrap=True)
