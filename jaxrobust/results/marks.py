"""The marks that figures share. Each puts its own meaning in the legend."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker

from jaxrobust.results.display import number_format, percentage
from jaxrobust.results.layout import LETTER_INCHES, text

INTERVAL, INVALID = "95% interval", "invalid episodes (worst)"
GUIDE = {"color": "0.4", "linestyle": "--", "linewidth": 1}  # A line to compare with.
_CROSS = {"marker": "X", "facecolor": "C3", "edgecolor": "white", "linewidth": 0.5, "s": 45, "zorder": 4}
_MARKERS = "os^Dv*P<>h"
_MOST_MARKERS, _MOST_CROSSES = 40, 2000
_TITLES = {
    "mean_return": "mean return",
    "episode_return": "return",
    "iqm_return": "interquartile mean return",
    "worst5_return": "mean of the worst 5% of returns",
    "difference": "return minus the baseline's",
    "mean_length": "mean steps",
    "length": "steps",
    "mean_t_min_over_t": "optimal steps / steps taken",
}


def look(number: int) -> dict[str, Any]:
    """A colour and a marker that tell a hundred series apart."""
    return {"color": f"C{number % 10}", "marker": _MARKERS[number // 10 % len(_MARKERS)], "markersize": 4}


def band(ax: Any, x: Any, rows: pd.DataFrame, y: str, label: str | None, number: int = 0) -> None:
    """A curve with its interval."""
    style = look(number)
    ax.plot(x, rows[y], label=label or "mean", markevery=math.ceil(len(rows) / _MOST_MARKERS) or 1, **style)
    if f"{y}_low" in rows:
        shade(ax, x, rows[f"{y}_low"], rows[f"{y}_high"], style["color"])


def shade(ax: Any, x: Any, low: pd.Series, high: pd.Series, color: Any, **style: Any) -> None:
    if low.notna().any():
        ax.fill_between(x, low, high, color=color, linewidth=0, label=INTERVAL, **style)
        bands = [each for each in ax.collections if each.get_label() == INTERVAL]
        for band in bands:
            band.set_alpha(min(0.2, 0.7 / len(bands)))  # Many would add up to hide their curves.


def steps(ax: Any, rows: pd.DataFrame, label: str | None, number: int) -> None:
    """A performance profile."""
    style = look(number) | {"markevery": 0.2}
    ax.step(rows["threshold"], rows["share"], where="post", label=label, **style)
    shade(ax, rows["threshold"], rows["share_low"], rows["share_high"], style["color"], step="post")


def dots(ax: Any, places: Any, rows: pd.DataFrame, y: str, label: str | None, number: int = 0) -> None:
    """Figures with their intervals, in the rows of a chart."""
    style = look(number)
    ax.plot(rows[y], places, linestyle="", label=label or "value", **style)
    whiskers(ax, places, rows, y, color=style["color"])


def whiskers(ax: Any, places: Any, rows: pd.DataFrame, y: str, **style: Any) -> None:
    if f"{y}_low" in rows and rows[f"{y}_low"].notna().any():
        ax.hlines(places, rows[f"{y}_low"], rows[f"{y}_high"], label=INTERVAL, **style)


def invalid_at(ax: Any, places: Any, is_high_worse: bool, along: str = "x") -> None:
    """Invalid episodes have no value, so they go beyond all others, at the edge that is worse."""
    if not len(places):
        return
    places = np.asarray(places)[:: math.ceil(len(places) / _MOST_CROSSES)]
    edge = np.full(len(places), 0.965 if is_high_worse else 0.035)
    if along == "x":
        ax.set_ymargin(0.1)
        crosses(ax, places, edge, transform=ax.get_xaxis_transform())
        if places.dtype.kind in "fiu":  # No other mark may lie there.
            ax.update_datalim(np.c_[places, edge], updatey=False)
    else:
        ax.set_xmargin(0.12)
        crosses(ax, edge, places, transform=ax.get_yaxis_transform())
    ax.autoscale_view()


def invalid_rows(ax: Any, x: Any, rows: pd.DataFrame, is_high_worse: bool, along: str = "x") -> None:
    """`invalid_at` those of a summary's rows that have any."""
    if "invalid" in rows:
        invalid_at(ax, np.asarray(x)[rows["invalid"].to_numpy() > 0], is_high_worse, along)


def invalid_bar(ax: Any, place: float, count: int, width: float, color: str) -> None:
    """In a histogram. It is hatched, since its place is no value."""
    ax.bar(place, count, width, facecolor="white", edgecolor=color, hatch="xxxx", label=INVALID)


def crosses(ax: Any, x: Any, y: Any, **style: Any) -> None:
    if len(x):
        ax.scatter(x, y, label=INVALID, **_CROSS, **style)


def heat_map(
    ax: Any, values: pd.DataFrame, invalid: pd.DataFrame, name: str, limits: Any = (None, None)
) -> None:
    """A pivoted table, its index upward, with the figures written in where they fit."""
    is_rate, cells = name.endswith("_rate"), values.to_numpy(float)
    low, high = (0, 1) if is_rate else limits
    image = ax.imshow(cells, origin="lower", aspect="auto", vmin=low, vmax=high)
    write = percentage if is_rate else f"{{:{number_format(pd.Series(cells.ravel()))}}}".format
    letters = max((len(write(value)) for value in cells[~np.isnan(cells)]), default=1)
    # How many written figures fit across and down, beside the colour bar.
    room = 0.9 * ax.bbox.size / ax.figure.dpi / (LETTER_INCHES * max(letters, 4) + 0.04, 0.2)
    for axis, labels, most in zip((ax.xaxis, ax.yaxis), (values.columns, values.index), room, strict=True):
        every = math.ceil(len(labels) / max(int(most), 1))
        axis.set_ticks(range(0, len(labels), every), [f"{value:.4g}" for value in labels[::every]])
        axis.set_label_text(text(labels.name).replace("_multiplier", " multiplier"))
    for (row, col), value in np.ndenumerate(cells) if (cells.shape[::-1] <= room).all() else ():
        if not np.isnan(value):
            color = "white" if image.norm(value) < 0.6 else "black"
            ax.text(col, row, write(value), ha="center", va="center", color=color, fontsize="small")
    rows, cols = np.nonzero(invalid.to_numpy(float) > 0)
    crosses(ax, cols + 0.3, rows + 0.3)
    label_axis(ax.figure.colorbar(image, ax=ax).ax.yaxis, name)


def label_axis(axis: Any, name: str) -> None:
    axis.set_label_text(text(_TITLES.get(name, name.replace("_", " "))))
    if name.endswith("_rate") or name == "success":
        axis.set_major_formatter(ticker.PercentFormatter(1))
