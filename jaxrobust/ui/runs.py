"""The pages that list runs, show one, and show one of its episodes."""

import asyncio
import collections
from collections.abc import Sequence

from nicegui import ui

from jaxrobust.core.errors import InputError
from jaxrobust.scenarios import Store
from jaxrobust.scenarios.store import SavedRun
from jaxrobust.studies.machinery.history import result_of
from jaxrobust.ui import addresses, content
from jaxrobust.ui.tables import Table
from jaxrobust.ui.widgets import NOTE, fault, faults_shown, heading, snippet

_NO_RUNS = "There are none yet. Evaluations under a stored scenario appear here, as do runs of jxr.init."


async def listing(store: Store, scenario_id: str) -> None:
    async def delete(ids: Sequence[str]) -> None:
        wanted = set(ids)
        if deleted := await _delete(store, [run for run in store.runs() if run.id in wanted]):
            table.drop(deleted)

    choices = {"": "All"}
    for newest in store.scenarios():
        choices[newest.name] = f"{newest.name}, all versions"
        choices |= {saved.id: saved.id for saved in reversed(store.versions(newest.name))}
    if scenario_id:
        choices.setdefault(scenario_id, store.scenario(scenario_id).id)  # An unknown one gets near matches.
    with ui.row().classes("w-full items-center justify-between"):
        heading("Runs")
        choice = ui.select(choices, label="Scenario", value=scenario_id).props("outlined dense")
        choice.classes("w-64").on_value_change(lambda event: ui.navigate.to(addresses.of_runs(event.value)))
    data = await asyncio.to_thread(content.runs_table, store, store.runs(scenario_id))
    table = Table("runs", data, _NO_RUNS, search=True, on_delete=lambda run_id: delete([run_id]))
    if len(data) > 1:
        everything = ui.button("Delete all that are listed", on_click=lambda: delete(list(table.found.index)))
        everything.props("outline color=negative")


async def details(store: Store, run: SavedRun) -> None:
    async def delete() -> None:
        if await _delete(store, [run]):
            ui.navigate.to("/runs")

    heading(content.run_title(run))
    with ui.row().classes("gap-y-0"):
        if run.scenario:
            ui.link((link := content.scenario_link(run)).text, link.href)
        ui.label(f"Project {run.project}, {content.local_time(run.created)}, {run.status}.").classes(NOTE)
    if run.description:
        ui.label(run.description).classes("whitespace-pre-wrap")
    if run.error:
        fault(run.error)
    elif run.status == "interrupted":
        fault("Its process ended before the run did. What it had saved by then is below.")
    with faults_shown():
        await (_evaluation(run) if run.folder else _loop(store, run))
    with ui.expansion("Scenario").classes("w-full"):
        snippet(run.yaml or "")
    with ui.expansion("Settings").classes("w-full"):
        settings = {name: value for name, value in run.settings.items() if name != "scenario"}
        Table("settings", content.facts_table({"id": run.id, "folder": run.folder or "none"} | settings))
    ui.button("Delete this run", on_click=delete).props("outline color=negative")


async def episode(store: Store, run: SavedRun, number: int) -> None:
    found = [each for each in await asyncio.to_thread(store.episodes, run.id) if each.number == number]
    if not found:
        raise InputError(f"This run has no episode {number}.")
    heading(f"Episode {number}")
    with ui.row().classes("gap-y-0"):
        ui.link(content.run_title(run), addresses.of_run(run.id))
        ui.label(f"Outcome: {found[0].status}.").classes(NOTE)
    if found[0].error:
        fault(found[0].error)
    heading("Drawn", 2)
    Table("drawn", content.facts_table(found[0].drawn), "The scenario draws nothing.")
    heading("Logged", 2)
    Table("logs", content.logs_table(found[0].logs), "Nothing was logged.")


async def _evaluation(run: SavedRun) -> None:
    result = await asyncio.to_thread(result_of, run)
    heading("Summary", 2)
    for line in result.headline():
        ui.label(line).classes(NOTE)
    Table("summary", result.brief())
    episodes = await asyncio.to_thread(content.episodes_of, result)
    ui.button("Open the report").props["href"] = f"{addresses.of_run(run.id)}/report"
    heading("Episodes", 2)
    Table("episodes", episodes, wide=True)


async def _loop(store: Store, run: SavedRun) -> None:
    if episodes := await asyncio.to_thread(store.episodes, run.id):
        heading("Episodes", 2)
        outcomes = collections.Counter(episode.status for episode in episodes)
        counts = ", ".join(f"{count:,} {name}" for name, count in outcomes.most_common())
        ui.label(f"{counts}. An episode's number opens all that it logged.").classes(NOTE)
        Table("episodes", content.loop_table(run.id, episodes), wide=True)
    if logs := store.logs(run.id):
        heading("Logged on the run", 2)
        Table("logs", content.logs_table(logs))


async def _delete(store: Store, runs: Sequence[SavedRun]) -> list[str]:
    """Asks first, and returns the ids of the runs that are gone."""
    deleted: list[str] = []
    if not runs:
        ui.notify("There is nothing to delete.")
    elif await _is_confirmed(store, runs):
        for run in runs:
            try:
                await asyncio.to_thread(store.delete_run, run.id)
                deleted.append(run.id)
            except InputError as error:
                ui.notify(str(error), type="negative")
    return deleted


async def _is_confirmed(store: Store, runs: Sequence[SavedRun]) -> bool:
    copies = [copy for run in runs if (copy := store.copy_of(run))]
    size = sum(file.stat().st_size for copy in copies for file in copy.glob("*"))
    with ui.context.client.content, ui.dialog() as dialog, ui.card():
        what = f"the run “{content.run_title(runs[0])}”" if len(runs) == 1 else f"{len(runs):,} runs"
        heading(f"Delete {what}?", 2)
        also = f", with {max(size / 1e6, 0.1):,.1f} MB of copied results" * bool(size)
        ui.label(f"The store's records and logs are deleted{also}. This cannot be undone.")
        if sum(bool(run.folder) for run in runs) > len(copies):
            ui.label("A folder that you chose for a result is left as it is.")
        with ui.row().classes("w-full justify-end"):
            ui.button("Cancel", on_click=dialog.close).props("flat")
            ui.button("Delete", on_click=lambda: dialog.submit(True)).props("color=negative")
    dialog.on("hide", dialog.delete)
    return bool(await dialog)
