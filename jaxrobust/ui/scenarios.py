"""The pages that list, add and edit scenarios."""

import json
from collections.abc import Callable

from nicegui import ui

from jaxrobust.core.documents import DocumentError
from jaxrobust.core.errors import InputError
from jaxrobust.scenarios import Store
from jaxrobust.scenarios.store import SavedScenario
from jaxrobust.ui import content
from jaxrobust.ui.editor import Editor
from jaxrobust.ui.widgets import NOTE, heading, snippet, table


def listing(store: Store) -> None:
    with ui.row().classes("w-full items-center justify-between"):
        heading("Scenarios")
        ui.button("New scenario").props("href=/new")
    empty = "There are none yet. A scenario says what the world may do: its values can be distributions."
    table(content.scenarios_table(store.scenarios(), store.runs()), empty, wrap=True)


def adding(store: Store) -> None:
    def add() -> None:
        try:
            saved = store.save_scenario(name.value.strip(), editor.text, description.value, new=True)
        except DocumentError as error:
            _refuse(editor, error)
        except InputError as error:
            name.error = str(error) if name.value.strip() else "Give the scenario a name."
        else:
            _ask_before_leaving(False)
            ui.navigate.to(content.scenario_address(saved.id))

    heading("New scenario")
    name = ui.input("Name", validation={}).props("outlined dense autofocus").classes("w-full")
    description = _description("")
    editor = Editor("", "Add scenario", add)
    name.on("keydown.enter", add)
    _watch(description, editor, lambda: bool(description.value or editor.text))


class Editing:
    """Any version opens for editing, and saving always adds one."""

    def __init__(self, store: Store, saved: SavedScenario) -> None:
        self._store = store
        self._above = ui.row().classes("w-full items-center")
        self._description = _description(saved.description)
        self._editor = Editor(saved.yaml, "Save as a new version", self._save)
        self._below = ui.column().classes("w-full")
        _watch(self._description, self._editor, self._changed)
        self._show(saved)

    def _show(self, saved: SavedScenario) -> None:
        versions = self._store.versions(saved.name)
        self._saved, self._newest = saved, versions[-1].version
        self._unedited = (self._description.value, self._editor.text)
        with self._above.clear():
            _versions(saved, versions)
        with self._below.clear():
            _uses(self._store, saved)

    def _changed(self) -> bool:
        return (self._description.value, self._editor.text) != self._unedited

    def _save(self) -> None:
        if not self._changed() and self._saved.version == self._newest:
            ui.notify("Nothing has changed.")
            return
        try:
            saved = self._store.save_scenario(self._saved.name, self._editor.text, self._description.value)
        except InputError as error:
            _refuse(self._editor, error)
            return
        if (before := saved.version - 1) > self._newest:
            message = f"Version {before} was saved while you edited. Both are kept, and not merged."
            ui.notify(message, type="warning", timeout=0, close_button=True)
        ui.notify(f"Saved as {saved.id}.", type="positive")
        _ask_before_leaving(False)
        ui.run_javascript(f"history.replaceState(null, '', {json.dumps(content.scenario_address(saved.id))})")
        self._show(saved)


def _versions(saved: SavedScenario, versions: list[SavedScenario]) -> None:
    heading(saved.id)
    with ui.dropdown_button("Versions", auto_close=True).props("outline dense").classes("pl-3"):
        for each in reversed(versions):
            link = ui.item(f"Version {each.version}, {content.local_time(each.created)}")
            link.props["href"] = content.scenario_address(each.id)
    ui.label(f"Saved {content.local_time(saved.created)}.").classes(NOTE)
    if saved != versions[-1]:
        ui.link(f"The newest version is {versions[-1].version}.", content.scenario_address(versions[-1].id))


def _uses(store: Store, saved: SavedScenario) -> None:
    heading("Runs", 2)
    table(content.runs_table(store.runs(saved.name)), "None yet. To make one:")
    snippet(
        f'jxr.evaluate(env, policy, scenario=jxr.Scenario(scenario_id="{saved.id}"))\n'
        f'jaxrobust run study.yaml "scenario={saved.id}"'
    )


def _description(text: str) -> ui.textarea:
    return ui.textarea("Description", value=text).props("outlined dense autogrow").classes("w-full")


def _refuse(editor: Editor, error: InputError) -> None:
    editor.blame(error)
    if isinstance(error, DocumentError):
        editor.code.reveal_line(error.line)
    ui.notify("Not saved.", type="negative")


def _watch(description: ui.textarea, editor: Editor, changed: Callable[[], bool]) -> None:
    for field in (description, editor.code):
        field.on_value_change(lambda: _ask_before_leaving(changed()))


def _ask_before_leaving(unsaved: bool) -> None:
    ui.run_javascript(f"window.onbeforeunload = {'event => event.preventDefault()' if unsaved else 'null'}")
