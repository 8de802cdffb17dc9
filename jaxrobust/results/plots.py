"""Figures against conditions and distance, and what all figures need to know of a result."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker

from jaxrobust.core.errors import unknown
from jaxrobust.results import marks
from jaxrobust.results.display import group_name, is_cost, subject, worded
from jaxrobust.results.layout import legend, name_rows, panels, text

MOST_ROWS = 101  # In a list of conditions, the baseline included. Of more, the worst are shown.
MOST_EPISODES = 250_000  # In a figure of single episodes. Of more, it shows a random sample.
_MOST_HISTOGRAMS = 6


def conditions(result: Any, ax: Any, y: str | None) -> Any:
    summary, swept = result.summary, result.settings["swept"]["columns"]
    keys, kind = _line_keys(result), result.settings["swept"]["kind"]
    [ax] = panels(ax, 1)
    if len(result.settings["conditions"]) == 1 and y is None and len(summary) <= _MOST_HISTOGRAMS:
        _distributions(ax, result)
    elif len(swept) == 1:
        _curves(ax, result, swept[0], y)
    elif len(swept) == 2 and not keys and _is_full_grid(summary.dropna(subset=swept), swept):
        y = column(summary, y or "mean_return")
        cells = summary.dropna(subset=swept).pivot(index=swept[0], columns=swept[1])
        marks.heat_map(ax, cells[y], cells["invalid"], y)
        ax.set(ylabel=_swept_label(result, swept[0]), xlabel=_swept_label(result, swept[1]))
    else:
        _ranges(ax, result, column(summary, y or "mean_return"))
    ax.set_title(title(result, kind), wrap=True)
    say_cost(ax.figure.axes[-1] if ax.images else ax, result)
    if invalid := summary["invalid"].sum():
        place = {"xycoords": ax.xaxis.label, "xytext": (0, -3), "textcoords": "offset points"}
        words = f"{invalid:,} invalid episodes have no return"
        ax.annotate(words, (0.5, 0), color="C3", ha="center", va="top", fontsize="small", **place)
    legend(ax)
    return ax


def _line_keys(result: Any) -> list[str]:
    """The columns whose values each get a line of their own."""
    return [*["policy"] * ("policy" in result.summary), *result.settings.get("ablated", ())]


def _swept_label(result: Any, name: str) -> str:
    """A field after the disturbance that it belongs to, such as `ObservationNoise std`."""
    if name.partition(".")[0] in (kind := result.settings["swept"]["kind"]).split(" + "):
        return text(name.replace(".", " ", 1))
    parts = result.settings["conditions"][-1].split(" + ")
    owners = [part.partition("(")[0] for part in parts if re.search(rf"[( ]{re.escape(name)}=", part)]
    return text(f"{owners[0] if owners else kind} {name}")


def _distributions(ax: Any, result: Any) -> None:
    episodes, sample = episodes_to_draw(result)
    edges = np.histogram_bin_edges(episodes["episode_return"].dropna(), 40)
    groups, width = list(series(episodes, _line_keys(result))), edges[1] - edges[0]
    for number, (name, rows) in enumerate(groups):
        ax.hist(rows["episode_return"].dropna(), edges, alpha=0.7, color=f"C{number}", label=name)
        if invalid := rows["episode_return"].isna().sum():  # A bar of their own, beyond the worst return.
            gap = width * (3 + number)
            place = edges[-1] + gap if is_cost(result.settings) else edges[0] - gap
            marks.invalid_bar(ax, place, invalid, width, f"C{number}")
    ax.set(xlabel="return", ylabel=f"episodes{sample}")
    ax.locator_params("y", integer=True)


def episodes_to_draw(result: Any) -> tuple[pd.DataFrame, str]:
    """With words for a label if they are only a sample."""
    episodes, count = result.tables.sample("episodes", MOST_EPISODES), result.tables.count("episodes")
    return episodes, f"\n(a random {len(episodes):,} of {count:,})" * (len(episodes) < count)


def _curves(ax: Any, result: Any, x: str, y: str | None) -> None:
    summary = result.summary
    groups = list(series(summary, _line_keys(result)))
    alone, tails, y = len(groups) == 1, y is None, column(summary, y or "mean_return")
    for number, (name, rows) in enumerate(groups):
        swept = rows.dropna(subset=x).sort_values(x)
        marks.band(ax, swept[x], swept, y, name, number)
        if alone and tails:
            ax.plot(swept[x], swept["worst5_return"], ".-", color="C3", linewidth=1, label="worst 5%")
        marks.invalid_rows(ax, swept[x], swept, is_high_worse(result, y))
        for value in rows.loc[rows[x].isna(), y].dropna():
            ax.axhline(value, **marks.GUIDE | ({} if alone else {"color": marks.look(number)["color"]}))
    if summary.loc[summary[x].isna(), y].notna().any():
        ax.hlines([], [], [], label="baseline" if alone else "baseline, in each line's colour", **marks.GUIDE)
    values = np.unique(summary[x].dropna())
    if values[0] > 0 and values[-1] / values[0] >= 100:
        ax.set_xscale("log")
    elif not (values % 1).any():
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True))
    ax.set_xlabel(_swept_label(result, x))
    marks.label_axis(ax.yaxis, y)
    if tails and alone:
        ax.set_ylabel("return")


def _ranges(ax: Any, result: Any, y: str) -> None:
    summary, keys, high = result.summary, _line_keys(result), is_high_worse(result, y)
    if len(result.settings["conditions"]) == 1 and len(summary) > 1:  # What would be lines are the rows.
        named = [rows.assign(condition=name) for name, rows in series(summary, keys, escape=False)]
        summary, keys = pd.concat(named), []
    figures = pd.DataFrame({"harm": summary[y] * (1 if high else -1), "invalid": summary["invalid"]})
    figures = figures.groupby(summary["condition"], observed=True, sort=False).max()
    shown, words = worst(figures["harm"], figures["invalid"])
    groups = list(series(summary[summary["condition"].isin(shown)], keys))
    for number, (name, rows) in enumerate(groups):
        places = pd.Index(shown).get_indexer(rows["condition"]) + staggered(number, len(groups))
        marks.dots(ax, places, rows, y, name, number)
        marks.invalid_rows(ax, places, rows, high, along="y")
    name_rows(ax, shown, row_inches(len(groups)))
    ax.set_ylabel(words)
    ax.grid(alpha=0.3)
    marks.label_axis(ax.xaxis, y)


def _is_full_grid(rows: pd.DataFrame, swept: list[str]) -> bool:
    return not rows.duplicated(swept).any() and len(rows) == math.prod(rows[swept].nunique())


def probes(result: Any, ax: Any) -> Any:
    [ax] = panels(ax, 1)
    outside, summary = result.distance_table(10).reset_index(), result.summary.reset_index()
    outside["x"] = (outside["distance_low"] + outside["distance_high"]) / 2
    rows = pd.concat([summary[summary["region"] == "within"].assign(x=0.0), outside])
    if not result.settings["reach"] and "condition" not in rows:
        ax.hist(result.scores[~np.isnan(result.scores)], np.linspace(0, 1, 41))
        if invalid := np.isnan(result.scores).sum():
            marks.invalid_bar(ax, -0.075, invalid, 0.025, "C0")
        ax.set(xlabel="score (1 is optimal)", ylabel="probes", title=title(result, "within distribution"))
    else:
        for number, (name, part) in enumerate(series(rows, ["condition"])):
            marks.band(ax, part["x"], part, "mean_score", name, number)
            marks.invalid_rows(ax, part["x"], part, is_high_worse=False)
        ax.set_xlabel("L∞ distance from the unit cube (0: within distribution)")
        ax.set(ylabel="mean score (1 is optimal)", ylim=(-0.02, 1.02), title=title(result))
    legend(ax)
    return ax


# Pieces that all figures share


def series(
    table: pd.DataFrame, keys: list[str], escape: bool = True
) -> Iterator[tuple[str | None, pd.DataFrame]]:
    """The table's groups by those of `keys` that vary in it, each with its label."""
    keys = [key for key in keys if key in table and table[key].nunique() > 1]
    if not keys:
        yield None, table
    for names, rows in table.groupby(keys, observed=True, sort=False) if keys else ():
        words = group_name(keys, names)
        yield text(words) if escape else words, rows


def worst(harm: pd.Series, invalid: pd.Series) -> tuple[list[Any], str]:
    """The labels of the rows that a chart has room for, and words for it if some are left out."""
    order = pd.DataFrame({"invalid": invalid, "harm": harm}).sort_values(["invalid", "harm"], ascending=False)
    shown = list(harm.index[harm.index.isin(order.index[:MOST_ROWS])])
    return shown, f"the worst {len(shown)} of {len(harm):,} conditions" * (len(shown) < len(harm))


def staggered(number: int, count: int) -> float:
    """The place of one of `count` series within a row."""
    return 0.7 * ((number + 0.5) / count - 0.5)


def row_inches(count: int) -> float:
    """The height of a row with `count` series."""
    return float(np.clip(0.09 * count, 0.24, 1))


def channels(steps: pd.DataFrame, signal: str) -> list[str]:
    """The columns of recorded steps that hold a signal, such as the observation."""
    return [name for name in steps if re.match(rf"{signal}($|[._])", name)]


def chosen(table: pd.DataFrame, which: dict[str, Any]) -> pd.DataFrame:
    """The rows with these values. A policy or a condition may be given by its position."""
    for name, value in which.items():
        if name not in table:
            raise unknown("column", name, table)
        if isinstance(value, int) and name in ("policy", "condition") and 0 <= value < table[name].nunique():
            value = table[name].unique()[value]
        if not (table[name] == value).any():
            raise unknown(name, value, map(str, table[name].unique()[:50]))
        table = table[table[name] == value]
    return table


def column(table: pd.DataFrame, name: str) -> str:
    numeric = list(table.select_dtypes(["number", "bool"]))
    if name not in numeric:
        raise unknown("column to plot", name, numeric)
    return name


def is_high_worse(result: Any, y: str) -> bool:
    return is_cost(result.settings) and y.endswith(("return", "difference"))


def say_cost(ax: Any, result: Any) -> None:
    for axis in ax.xaxis, ax.yaxis:
        axis.set_label_text(worded(axis.get_label_text(), result.settings))


def title(result: Any, detail: str | None = None) -> str:
    return text(", ".join(filter(None, [subject(result.settings), detail])))
