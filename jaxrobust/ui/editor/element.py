"""The editor as a NiceGUI element."""

import nicegui.elements.codemirror  # noqa: F401 (It serves the CodeMirror that the component imports.)
from nicegui import ui

from jaxrobust.scenarios import Store
from jaxrobust.scenarios.store import SavedScenario
from jaxrobust.ui.editor.api import described
from jaxrobust.ui.previews import DRAWS


class Editor(ui.element, component="editor.js", esm={"jaxrobust-editor": "parts"}):  # type: ignore[call-arg, unused-ignore]
    """The text lives in the browser alone, and each request carries all of it.

    NiceGUI's own editor sends edits, so one that is lost leaves the server with another text, and its page
    reloads when the server restarts. This element therefore closes its page's socket.
    """

    def __init__(self, store: Store, saved: SavedScenario | None) -> None:
        super().__init__()
        self.props.update(store=str(store.folder), opened=saved and described(store, saved), draws=DRAWS)
        self.classes("w-full")
