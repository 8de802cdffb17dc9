"""Outcomes against the values that a scenario drew."""

from typing import Any

import numpy as np
import pandas as pd

from jaxrobust.core.errors import InputError
from jaxrobust.results import marks, statistics
from jaxrobust.results.layout import LONG_CHART, first_column, legend, name_rows, panels, suptitle, wrapped
from jaxrobust.results.plots import column, episodes_to_draw, is_high_worse, say_cost, series, title, worst

_MOST_PANELS, _MOST_POINTS, _BINS = 24, 2000, 16
_MOST_LINES = 6  # More hide each other, so they become the rows of a heat map.

Groups = list[tuple[str | None, pd.DataFrame]]


def scenario(result: Any, ax: Any, y: str) -> np.ndarray:
    episodes, sample = episodes_to_draw(result)
    y, drawn = column(episodes, y), result.settings["drawn"]
    names = [name for name in episodes if name in drawn or name.rpartition("_")[0] in drawn]
    if not names:
        raise InputError("This result has no values drawn from a scenario.")
    sample += f"\n(the first {_MOST_PANELS} of {len(names)} values)" * (len(names) > _MOST_PANELS)
    names, groups = names[:_MOST_PANELS], list(series(episodes, ["policy", "condition"], escape=False))
    high = is_high_worse(result, y)
    if len(groups) > _MOST_LINES:
        axes = panels(ax, len(names), size=(8 if len(names) == 1 else 5.5, 3), across=2, sharey=True)
        sample += _rows(axes, episodes, groups, names, y, result)
    else:
        axes = panels(ax, len(names), size=(6.4, 4) if len(names) == 1 else (3.6, 2.9), sharey=True)
        for each, name in zip(axes, names, strict=True):
            _lines(each, episodes, groups, name, y, high)
        for each in first_column(axes):
            marks.label_axis(each.yaxis, y)
            say_cost(each, result)
    for each, name in zip(axes, names, strict=True):
        each.set_xlabel(wrapped(name))
    suptitle(axes, title(result, f"means by drawn value{sample}"))
    legend(axes)
    return axes


def _bins(x: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Each episode's bin, of about equal counts, and each bin's mean or name."""
    is_numeric = pd.api.types.is_numeric_dtype(x) and x.dtype != bool
    bins = pd.qcut(x, _BINS, duplicates="drop") if is_numeric and x.nunique() > _BINS else x
    grouped = x.groupby(bins, observed=True)
    return bins, grouped.mean() if is_numeric else grouped.first().astype(str).map(lambda x: wrapped(x, 24))


def _lines(ax: Any, episodes: pd.DataFrame, groups: Groups, name: str, y: str, high: bool) -> None:
    bins, centres = _bins(episodes[name])
    is_numeric, is_rate = pd.api.types.is_numeric_dtype(centres), episodes[y].dtype == bool
    places = centres if is_numeric else pd.Series(np.arange(len(centres)), centres.index)
    if len(groups) == 1 and is_numeric and not is_rate:
        some = episodes[:_MOST_POINTS]
        ax.plot(some[name], some[y], ".", color="0.75", markersize=2, rasterized=True, label="episodes")
    estimate = statistics.rate if is_rate else statistics.episode_mean
    for number, (label, rows) in enumerate(groups):
        parts = dict(list(rows[y].groupby(bins[rows.index], observed=True)))
        mean, *ends = np.array([estimate(part.to_numpy()[None]) for part in parts.values()])[..., 0].T
        style, x = marks.look(number), places.loc[list(parts)].to_numpy(float)
        ax.plot(x, mean, linestyle="-" * is_numeric, label=wrapped(label or "mean", 200), **style)
        ax.vlines(x, *ends, color=style["color"], linewidth=1, label=marks.INTERVAL)
    invalid = episodes["episode_return"].isna()
    marks.invalid_at(ax, episodes[name][invalid] if is_numeric else places.loc[bins[invalid].unique()], high)
    if not is_numeric:
        ax.set_xlim(-0.5, len(centres) - 0.5)
        _name_bins(ax, list(centres))


def _rows(
    axes: np.ndarray, episodes: pd.DataFrame, groups: Groups, names: list[str], y: str, result: Any
) -> str:
    """A row for each group, and a column for each bin. Returns words for the title if some have no row."""
    means = pd.Series([rows[y].mean() for _, rows in groups], dtype=float)
    invalid = pd.Series([rows["episode_return"].isna().mean() for _, rows in groups])
    shown, words = worst(means if is_high_worse(result, y) else -means, invalid)
    groups, tables = [groups[number] for number in shown], []
    for ax, name in zip(axes, names, strict=True):
        bins, centres = _bins(episodes[name])
        cells = [
            pd.DataFrame({"mean": rows[y].astype(float), "invalid": rows["episode_return"].isna()})
            .groupby(bins[rows.index], observed=True)
            .mean()
            .reindex(centres.index)
            for _, rows in groups
        ]
        ax.set_title(wrapped(name) * (len(groups) > LONG_CHART), fontsize="medium")
        tables.append(np.array([each["mean"] for each in cells]))
        marks.crosses(ax, *np.nonzero(np.array([each["invalid"] for each in cells]).T > 0))
        if pd.api.types.is_numeric_dtype(centres):
            ticks = np.unique(np.linspace(0, len(centres) - 1, 4).round().astype(int))
            ax.set_xticks(ticks, [f"{x:.3g}" for x in centres.iloc[ticks]], fontsize="small")
        else:
            _name_bins(ax, list(centres))
    every = pd.Series(np.concatenate(tables, axis=None))
    for ax, table in zip(axes, tables, strict=True):
        image = ax.imshow(table, aspect="auto", vmin=every.min(), vmax=every.max())
    name_rows(axes, [label for label, _ in groups])
    # On top, where a reader of a long figure meets it first.
    inch = 1 / ax.figure.get_figheight()
    bar = ax.figure.colorbar(image, ax=axes, location="top", fraction=0.3 * inch, pad=0.1 * inch)
    marks.label_axis(bar.ax.xaxis, y)
    bar.set_label(f"mean {bar.ax.get_xlabel()}")
    say_cost(bar.ax, result)
    return f"\n({words})" * bool(words)


def _name_bins(ax: Any, names: list[str]) -> None:
    every = len(names) // _BINS + 1
    is_crowded = sum(map(len, names[::every])) > 18
    ax.set_xticks(range(0, len(names), every), names[::every], fontsize="small", rotation=90 * is_crowded)
