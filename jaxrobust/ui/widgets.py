"""Parts that several pages share. Users' text goes only where Vue renders it as text."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from nicegui import ui

from jaxrobust.core.errors import InputError
from jaxrobust.scenarios import Store
from jaxrobust.ui.content import Histogram, Link, as_text, in_order

NOTE = "text-gray-600"
FAULT = "w-full px-3 py-2 bg-red-50 text-red-900 border-l-4 border-red-700 whitespace-pre-wrap"
_COLOR = "#24579b"
_ROWS = 20
_LONGEST_CELL = 400
_NAMED_BARS = 8
_STYLE = """
body { overflow-wrap: anywhere; }
.nicegui-link { color: var(--q-primary); }
.q-table td { min-width: 6rem; }
.q-btn { text-transform: none; }
.cm-editor .cm-line.faulty { background: #fde0dd; box-shadow: inset 3px 0 #b91c1c; }
"""
_CELL = """
<q-td :props="props">
  <a v-if="props.value.href" :href="props.value.href" class="nicegui-link">{{ props.value.text }}</a>
  <span v-else>{{ props.value.text }}</span>
</q-td>
"""


@contextlib.contextmanager
def frame(store: Store) -> Iterator[None]:
    """What surrounds every page."""
    ui.colors(primary=_COLOR)
    ui.add_css(_STYLE)
    with ui.header().classes("items-baseline gap-6 px-8 py-3"):
        ui.label("jaxrobust").classes("text-lg font-bold")
        for name, address in (("Scenarios", "/"), ("Runs", "/runs")):
            ui.link(name, address).classes("text-white text-base no-underline hover:underline")
        ui.label(f"Store: {store.folder}").classes("ml-auto text-xs opacity-80")
    with ui.column().classes("w-full max-w-7xl mx-auto px-4"), faults_shown():
        yield


@contextlib.contextmanager
def faults_shown() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        ui.label(str(error)).classes(FAULT).props("role=alert")


def heading(text: str, level: int = 1) -> ui.label:
    size = "text-2xl" if level == 1 else "text-lg mt-2"
    return ui.label(text).classes(f"{size} font-medium").props(f"role=heading aria-level={level}")


def snippet(text: str) -> None:
    ui.label(text).classes("w-full p-3 bg-gray-100 font-mono text-sm whitespace-pre-wrap")


def table(data: pd.DataFrame, empty: str = "", wrap: bool = False) -> None:
    """A table that is sorted and paged here, so that the browser holds only the rows that it shows."""
    if data.empty:
        ui.label(empty).classes(NOTE)
        return

    def show(paging: dict[str, Any]) -> None:
        by, start = paging.get("sortBy"), (paging["page"] - 1) * _ROWS
        order = in_order(data, int(by), paging["descending"]) if by else np.arange(len(data))
        rows = data.iloc[order[start : start + _ROWS]].itertuples(index=False, name=None)
        view.rows = [{"id": n} | {str(i): _cell(x) for i, x in enumerate(row)} for n, row in enumerate(rows)]
        view.pagination = paging | {"rowsPerPage": _ROWS, "rowsNumber": len(data)}

    columns = [
        {"name": str(i), "field": str(i), "label": str(name), "align": "left", "sortable": True}
        for i, name in enumerate(data)
    ]
    view = ui.table(rows=[], columns=columns, pagination=_ROWS, pagination_controls=len(data) > _ROWS)
    view.classes("w-full").props(
        f"flat bordered dense :rows-per-page-options=[{_ROWS}] {'wrap-cells' * wrap}"
    )
    view.add_slot("body-cell", _CELL)
    view.on("request", lambda event: show(event.args["pagination"]), ["pagination"])
    show({"page": 1})


def chart(histogram: Histogram) -> None:
    shares = (100 * histogram.counts / histogram.counts.sum()).tolist()
    axis: dict[str, Any] = {"type": "category", "data": histogram.choices}
    series: dict[str, Any] = {"type": "bar", "data": shares, "barMaxWidth": 40}
    if histogram.choices and len(shares) <= _NAMED_BARS:  # ECharts would leave out names that overlap.
        axis["axisLabel"] = {"interval": 0, "width": 200 / len(shares), "overflow": "truncate"}
    if histogram.edges is not None:
        edges = histogram.edges.tolist()
        labels = {"showMinLabel": False, "showMaxLabel": False, "hideOverlap": True}
        axis = {"min": edges[0], "max": edges[-1], "splitLine": {"show": False}, "axisLabel": labels}
        steps = list(zip(edges, [*shares, shares[-1]], strict=True))
        area = {"areaStyle": {"opacity": 1}, "lineStyle": {"width": 0}, "symbol": "none"}
        series = {"type": "line", "step": "end", "data": steps, **area}
    options = {
        "animation": False,
        "color": [_COLOR],
        "grid": {"left": 44, "right": 12, "top": 8, "bottom": 24},
        "xAxis": axis,
        "yAxis": {"splitNumber": 2, "axisLabel": {"formatter": "{value}%"}, "axisLine": {"onZero": False}},
        "series": [series | {"silent": True}],
    }
    with ui.column().classes("gap-0 min-w-0").props("role=figure"):
        ui.label(histogram.name).classes("font-mono text-xs")
        ui.echart(options).classes("w-full h-28")


def _cell(value: Any) -> dict[str, str]:
    text = as_text(value)
    if len(text) > _LONGEST_CELL:  # A log can hold images. Its latest values come last.
        text = f"{text[: _LONGEST_CELL // 2]} … {text[-_LONGEST_CELL // 2 :]}"
    return {"text": text, "href": value.href if isinstance(value, Link) and value.text else ""}
