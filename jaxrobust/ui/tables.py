"""Tables that are searched, sorted and paged on the server, so that the browser holds only what it shows."""

import dataclasses
import json
import math
from collections.abc import Callable
from typing import Any

import pandas as pd
from nicegui import ui

from jaxrobust.ui.cells import Cell, as_text, in_order, matching
from jaxrobust.ui.widgets import NOTE

_ROWS = 20
_LONGEST_CELL = 400  # Characters. A log can hold images.
_LONGEST_FACT = 20_000
# Users' text goes only where Vue renders it as text.
_CELL = """
<q-td :props="props" :data-label="props.col.label" :class="{empty: props.value.text === ''}">
  <q-btn v-if="props.value.button" flat dense color="negative" :label="props.value.text"
    @click="$parent.$emit('pressed', props.row.id)" />
  <div v-else class="value">
    <a v-if="props.value.href" :href="props.value.href" class="nicegui-link">{{ props.value.text }}</a>
    <div v-else :class="{long: props.value.text.length > 200}">{{ props.value.text }}</div>
    <q-btn v-if="props.value.cut" flat dense color="primary" label="Show all"
      @click="$parent.$emit('opened', props.value.cut)" />
    <div v-if="props.value.note" class="note">{{ props.value.note }}</div>
    <div v-if="props.value.warning" class="note warning">{{ props.value.warning }}</div>
  </div>
</q-td>
"""
_KEEP_PLACE = """
const url = new URL(location);
for (const [key, value] of Object.entries(%s)) {
  if (value) url.searchParams.set(key, value);
  else url.searchParams.delete(key);
}
history.replaceState(null, "", url);
"""


class Table:
    """The search, the order and the page are kept in the address under `name`, so that Back returns to them.

    A `wide` table scrolls sideways. The others wrap, and become a card for each row on a narrow screen.
    A `fixed` table cannot be sorted. `on_delete` adds a button to each row, and gets its index label.
    """

    def __init__(
        self,
        name: str,
        data: pd.DataFrame,
        empty: str = "",
        *,
        wide: bool = False,
        search: bool = False,
        fixed: bool = False,
        on_delete: Callable[[Any], Any] | None = None,
    ) -> None:
        self._name, self._data, self._on_delete = name, data, on_delete
        self._longest = _LONGEST_CELL if wide or search else _LONGEST_FACT
        self.found = self._shown = data
        if data.empty:
            ui.label(empty).classes(NOTE)
            return
        asked = ui.context.client.request.query_params
        self._search = asked.get(f"{name}-search", "") if search else ""
        if search:
            box = ui.input("Search", value=self._search, on_change=lambda event: self._find(event.value))
            box.props("outlined dense clearable type=search").classes("w-full")
        columns = [
            {"name": str(i), "field": str(i), "label": str(label), "align": "left", "sortable": not fixed}
            for i, label in enumerate(data)
        ]
        columns += [{"name": "delete", "field": "delete", "label": ""}] * bool(on_delete)
        view = self._view = ui.table(rows=[], columns=columns, pagination_controls=len(data) > _ROWS)
        view.classes(f"w-full {'wide' if wide else 'cards'} {'sorted' * (not fixed)}").add_slot(
            "body-cell", _CELL
        )
        view.props(f'flat bordered dense :rows-per-page-options=[{_ROWS}] no-data-label="Nothing matches."')
        view.on("request", lambda event: self._move(event.args["pagination"]), ["pagination"])
        view.on("opened", lambda event: self._open(*event.args))
        if on_delete:
            view.on("pressed", lambda event: on_delete(event.args))
        by, page = asked.get(f"{name}-sort", ""), asked.get(f"{name}-page", "")
        self._show(
            {
                "sortBy": by if by in map(str, range(data.shape[1])) else None,
                "descending": f"{name}-descending" in asked,
                "page": int(page[:9]) if page.isdecimal() else 1,
            }
        )

    def drop(self, labels: list[Any]) -> None:
        self._data = self._data.drop(labels, errors="ignore")
        self._move(self._view.pagination)

    def _find(self, search: str | None) -> None:
        self._search = search or ""
        self._move(self._view.pagination | {"page": 1})

    def _move(self, paging: dict[str, Any]) -> None:
        self._show(paging)
        paging = self._view.pagination
        place = {
            "search": self._search,
            "sort": paging["sortBy"],
            "descending": bool(paging["sortBy"] and paging["descending"]),
            "page": paging["page"] > 1 and paging["page"],
        }
        code = _KEEP_PLACE % json.dumps({f"{self._name}-{key}": value for key, value in place.items()})
        self._view.client.run_javascript(code)

    def _show(self, paging: dict[str, Any]) -> None:
        found = self.found = matching(self._data, self._search)
        page = max(min(paging["page"], math.ceil(len(found) / _ROWS)), 1)
        rows: Any = slice((page - 1) * _ROWS, page * _ROWS)
        if by := paging.get("sortBy"):
            rows = in_order(found.iloc[:, int(by)], paging["descending"])[rows]
        self._shown = found.iloc[rows]
        button = {"delete": {"text": "Delete", "button": True}} if self._on_delete else {}
        self._view.rows = [
            {"id": label} | {str(i): self._cell(value, n, i) for i, value in enumerate(row)} | button
            for n, (label, *row) in enumerate(self._shown.itertuples(name=None))
        ]
        self._view.pagination = paging | {"page": page, "rowsPerPage": _ROWS, "rowsNumber": len(found)}

    def _cell(self, value: Any, row: int, column: int) -> dict[str, Any]:
        cell = dataclasses.asdict(value) if isinstance(value, Cell) else {"text": as_text(value)}
        if len(cell["text"]) > self._longest:
            return cell | {"text": f"{cell['text'][: _LONGEST_CELL // 4]} …", "cut": [row, column]}
        return cell

    def _open(self, row: int, column: int) -> None:
        with ui.dialog(value=True) as dialog, ui.card().classes("w-full"):
            ui.label(as_text(self._shown.iat[row, column])).classes("whole")
            ui.button("Close", on_click=dialog.close)
        dialog.on("hide", dialog.delete)
