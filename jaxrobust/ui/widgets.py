"""Parts that several pages share."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from nicegui import ui

from jaxrobust.core.errors import InputError
from jaxrobust.scenarios import Store

NOTE = "text-gray-600"
_COLOR = "#24579b"
# The cookie has taken the token's place, so it need not stay in the address bar or in a copied link.
_HIDE_TOKEN = """<script>{
  const url = new URL(location);
  if (url.searchParams.has("token")) {
    url.searchParams.delete("token");
    history.replaceState(null, "", url);
  }
}</script>"""


@contextlib.contextmanager
def frame(store: Store) -> Iterator[None]:
    """What surrounds every page."""
    ui.colors(primary=_COLOR)
    ui.add_css(Path(__file__).with_name("style.css"))
    ui.add_head_html(_HIDE_TOKEN)
    with ui.header().classes("items-baseline gap-x-6 gap-y-0 px-4 sm:px-8 py-3"):
        ui.label("jaxrobust").classes("text-lg font-bold")
        for name, address in (("Scenarios", "/"), ("Runs", "/runs")):
            ui.link(name, address).classes("text-white text-base no-underline hover:underline")
        ui.label(f"Store: {store.folder}").classes("sm:ml-auto text-xs opacity-80")
    with ui.column().classes("w-full max-w-7xl mx-auto sm:px-4"), faults_shown():
        yield


@contextlib.contextmanager
def faults_shown() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        fault(str(error)).props("role=alert")


def fault(text: str) -> ui.label:
    return ui.label(text).classes("fault")


def heading(text: str, level: int = 1) -> ui.label:
    size = "text-2xl" if level == 1 else "text-lg mt-2"
    return ui.label(text).classes(f"{size} font-medium").props(f"role=heading aria-level={level}")


def snippet(text: str) -> None:
    ui.label(text).classes("snippet")
