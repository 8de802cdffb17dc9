"""A scenario's YAML, beside what it draws or what is wrong with it."""

import asyncio
import math
import re
from collections.abc import Callable

from nicegui import ui

from jaxrobust.core.documents import DocumentError
from jaxrobust.core.errors import InputError
from jaxrobust.ui.content import DRAWS, Histogram, histograms
from jaxrobust.ui.widgets import FAULT, NOTE, chart, snippet

_PAUSE = 0.4  # Seconds without typing before the text is checked.
_CHARTS = 8  # On a page.
# NiceGUI drops a message of 1 MB, after which the server would save another text than the browser shows.
_STOP_HUGE_PASTE = """(event) => {
  const data = event.clipboardData ?? event.dataTransfer;
  if (new Blob([JSON.stringify(data.getData("text").split("\\n")), ...data.files]).size < 900000) return;
  event.preventDefault();
  event.stopPropagation();
  emit();
}"""
_EXAMPLES = """\
gravity: ${uniform: 8.8, 9.8}
masspole: ${log_uniform: 0.05, 0.5}
length: ${truncated_gaussian: 0.5, 0.1, 0.2, 1}
start:
  theta: ${gaussian: 0, 0.05}
disturbances:
  ActionDelay:
    steps: ${discrete: 0, 4}
notes:
  surface: ${categorical: [wood, ice], [3, 1]}
  wet: ${bernoulli: 0.2}"""


class Editor:
    def __init__(self, yaml: str, action: str, on_save: Callable[[], None]) -> None:
        # CodeMirror reports edits by position, in a text whose line ends it has made one character each.
        yaml = re.sub("\r\n?", "\n", yaml)
        with ui.element().classes("w-full grid md:grid-cols-2 gap-6 items-start"):
            with ui.column().classes("min-w-0 gap-2"):
                ui.label("YAML").classes(NOTE)
                self.code = ui.codemirror(
                    yaml,
                    language="YAML",
                    theme="githubLight",
                    indent="  ",
                    line_wrapping=True,
                    on_change=self._check_soon,
                    keymap={"Mod-s": on_save},
                ).classes("w-full h-72 resize-y overflow-auto border border-gray-300")
                with ui.row(wrap=False).classes("w-full"):  # An error must not move the button.
                    ui.button(action, on_click=on_save).classes("shrink-0")
                    self._fault = ui.label().classes(FAULT).props("role=alert").set_visibility(False)
                with ui.expansion("Examples", value=not yaml).classes("w-full").props("dense"):
                    snippet(_EXAMPLES)
            self._preview = ui.column().classes("min-w-0 gap-2")
        too_much = InputError("That was not pasted: the editor takes up to about 900 kB at once.")
        for event in ("paste.capture", "drop.capture"):
            self.code.on(event, lambda: self.blame(too_much), js_handler=_STOP_HUGE_PASTE)
        with self._preview:
            ui.spinner(size="lg")
        ui.timer(0, self._check, once=True)

    @property
    def text(self) -> str:
        return self.code.value

    def blame(self, error: InputError) -> None:
        """Show an error, and mark its line if it has one."""
        self._fault.text, self._fault.visible = str(error), True
        if isinstance(error, DocumentError):
            line = min(error.line, self.text.count("\n") + 1)
            self._fault.text = f"Line {line}: {error.cause}"
            self.code.decorations = [{"kind": "line", "line": line, "class": "faulty"}]

    def clear_fault(self) -> None:
        self._fault.visible, self.code.decorations = False, []

    async def _check_soon(self) -> None:
        text = self.text
        await asyncio.sleep(_PAUSE)
        if text == self.text:
            await self._check()

    async def _check(self) -> None:
        text = self.text
        try:
            found = await asyncio.to_thread(histograms, text)
        except InputError as error:
            if text == self.text:
                self.blame(error)
                self._preview.classes("opacity-30")  # They are of an earlier text.
        else:
            if text == self.text:
                self.clear_fault()
                self._draw(found, 1)

    def _draw(self, found: list[Histogram], page: int) -> None:
        with self._preview.clear().classes(remove="opacity-30"):
            about = f"Shares of {DRAWS:,} draws" if found else "Each distribution gets a histogram here."
            ui.label(about).classes(NOTE)
            with ui.grid(columns=2).classes("w-full"):
                for histogram in found[(page - 1) * _CHARTS : page * _CHARTS]:
                    chart(histogram)
            if len(found) > _CHARTS:
                pages = ui.pagination(1, math.ceil(len(found) / _CHARTS), value=page).props("max-pages=8")
                pages.on_value_change(lambda event: self._draw(found, event.value or 1))
