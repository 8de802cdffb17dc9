"""A result's tables as the text that a report shows."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxrobust.results.display import is_cost, rounded
from jaxrobust.results.result import BaseResult

MOST_ROWS = 500  # Of a table. The saved result has them all.
_MOST_CURVE_ROWS = 5000  # Enough for every curve of a robot's audit.
_LETTER_PIXELS, _CELL_PIXELS, _MARGIN_PIXELS = 8, 18, 48
_WRAPS_AT = 18  # Letters. A longer cell takes several lines.


class Table(NamedTuple):
    headings: list[str]
    numeric: list[bool]
    rows: list[tuple[str, ...]]
    note: str  # Above it, about the rows that are left out.

    @staticmethod
    def wraps(text: str) -> bool:
        return len(text) > _WRAPS_AT

    @property
    def pixels(self) -> int:
        """About the narrowest window that shows all of its columns side by side."""
        columns = zip(self.headings, self.numeric, zip(*self.rows, strict=True), strict=False)
        return _MARGIN_PIXELS + sum(_LETTER_PIXELS * _letters(*column) + _CELL_PIXELS for column in columns)


def _letters(heading: str, is_numeric: bool, cells: tuple[str, ...]) -> int:
    """The least width of a column. Its heading and its long texts break between words."""
    longest = max(map(len, cells))
    words = [word for text in (heading, *cells) for word in text.split()]
    return max(longest if is_numeric else min(longest, _WRAPS_AT), *map(len, words), 1)


def as_text(frame: pd.DataFrame, note: str = "") -> Table:
    shown = frame.reset_index(drop=frame.index.names == [None])
    columns = [[cell(value) for value in column.astype(object)] for _, column in shown.items()]
    numeric = [all(map(_is_number, column)) for column in columns]
    return Table([str(name) for name in shown], numeric, list(zip(*columns, strict=True)), note)


def shortened(result: BaseResult, frame: pd.DataFrame, figures: pd.DataFrame | None = None) -> Table:
    """A table that is too long keeps its worst rows. `figures` has their numbers, if the table has text."""
    most, figures = MOST_ROWS, frame if figures is None or len(figures) != len(frame) else figures
    if {"disturbance", "strength", "verdict"} <= set(frame):
        most, frame = _MOST_CURVE_ROWS, _weakest_first(frame, result.summary)
        figures = frame[[]]
    if len(frame) <= most:
        return as_text(frame)
    harm = _harm(result, figures)
    kept = np.arange(most) if harm is None else np.sort(np.argsort(-harm, kind="stable")[:most])
    words = f"The {'first' if harm is None else 'worst'} {most:,} of {len(frame):,} rows."
    return as_text(frame.iloc[kept], f"{words} The saved result has them all.")


def cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "–"
    if not isinstance(value, float):
        return str(value)
    return rounded(value, 1) if 0.99999 < value < 1 else f"{value:.5g}"


def _is_number(text: str) -> bool:
    """Or one with its interval."""
    return not text.strip("0123456789+-–−±%.,e<>?[] ") or text in ("inf", "-inf")


def _weakest_first(curves: pd.DataFrame, summary: pd.DataFrame) -> pd.DataFrame:
    """An audit stores its curves in the order that it tried them."""
    keys = [key for key in ("policy", "train_seed", "disturbance") if key in summary]
    places = summary.groupby(keys[:-1]).cumcount() if keys[:-1] else np.arange(len(summary))
    order = curves[keys].merge(summary[keys].assign(place=places), how="left")["place"]
    return curves.iloc[np.argsort(order.to_numpy(), kind="stable")]


def _harm(result: BaseResult, figures: pd.DataFrame) -> np.ndarray | None:
    """How bad each row is, where a table says. One with invalid episodes is the worst."""
    signs = {
        "mean_return": 1 if is_cost(result.settings) else -1,
        "search_mean": 1 if result.settings.get("worse") == "higher" else -1,
        "mean_score": -1,
        "slack": -1,
        "failure_weight": 1,
    }
    for name in [name for name in signs if name in figures]:
        harm = signs[name] * figures[name].to_numpy(float)
        return np.where(np.isnan(harm) | np.asarray(figures.get("invalid", 0) > 0), np.inf, harm)
    return None
