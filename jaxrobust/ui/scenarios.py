"""The pages that list, add and edit scenarios."""

import asyncio

from nicegui import ui

from jaxrobust.scenarios import Store
from jaxrobust.scenarios.store import SavedScenario
from jaxrobust.ui import addresses, content
from jaxrobust.ui.editor.element import Editor
from jaxrobust.ui.tables import Table
from jaxrobust.ui.widgets import heading

_LATEST_RUNS = 5


def listing(store: Store) -> None:
    with ui.row().classes("w-full items-center justify-between"):
        heading("Scenarios")
        ui.button("New scenario").props("href=/new")
    empty = "There are none yet. A scenario says what the world may do: its values can be distributions."
    Table("scenarios", content.scenarios_table(store), empty, search=True)


async def editing(store: Store, saved: SavedScenario) -> None:
    """Any version opens for editing, and saving adds one. Nothing here may need the socket: see `Editor`."""
    Editor(store, saved)
    if runs := store.runs(saved.name):
        heading("Latest runs", 2)
        Table("runs", await asyncio.to_thread(content.runs_table, store, runs[:_LATEST_RUNS]), fixed=True)
        ui.link("All runs of this scenario", addresses.of_runs(saved.name))
