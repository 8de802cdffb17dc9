"""Figures against conditions, drawn values and distance. Nothing here changes matplotlib's settings."""

import math
import re
from collections.abc import Iterator
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from jaxrobust.core.errors import InputError, unknown
from jaxrobust.results import statistics
from jaxrobust.results.display import is_cost, subject, worded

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
_MOST_ROWS = 60  # In a list of conditions. More cannot be read, so the worst are shown.
_MOST_POINTS = 2000
MOST_EPISODES = 250_000  # In a figure of single episodes. Of more, it shows a random sample.
_MOST_PANELS = 24
_BINS = 16


def conditions(result: Any, ax: Any, y: str | None) -> Any:
    summary, swept = result.summary, result.settings["swept"]["columns"]
    [ax] = panels(ax, 1)
    if len(result.settings["conditions"]) == 1 and y is None:
        _distributions(ax, result)
    elif len(swept) == 1:
        _curves(ax, result, swept[0], y)
    elif len(swept) == 2 and not _line_keys(result) and _is_full_grid(summary.dropna(subset=swept), swept):
        y = column(summary, y or "mean_return")
        heat_map(ax, summary.dropna(subset=swept).pivot(index=swept[0], columns=swept[1], values=y), y)
    else:
        _ranges(ax, result, column(summary, y or "mean_return"))
    ax.set_title(title(result, result.settings["swept"]["kind"]), wrap=True)
    say_cost(ax.figure.axes[-1] if ax.images else ax, result)
    if invalid := summary["invalid"].sum():
        ax.annotate(
            f"{invalid:,} invalid episodes have no return",
            (0.5, 0.02),
            xycoords="axes fraction",
            color="C3",
            ha="center",
        )
    return ax


def _line_keys(result: Any) -> list[str]:
    """The columns whose values each get a line of their own."""
    return [*["policy"] * ("policy" in result.summary), *result.settings.get("ablated", ())]


def _distributions(ax: Any, result: Any) -> None:
    episodes, sample = _episodes(result)
    episodes = episodes.dropna(subset="episode_return")
    edges = np.histogram_bin_edges(episodes["episode_return"], 40)
    for name, rows in series(episodes, _line_keys(result)):
        ax.hist(rows["episode_return"], edges, alpha=0.7, label=name)
    ax.set(xlabel="return", ylabel=f"episodes{sample}")
    legend(ax)


def _episodes(result: Any) -> tuple[pd.DataFrame, str]:
    """Those to draw, and words for a label if they are only a sample."""
    episodes, count = result.tables.sample("episodes", MOST_EPISODES), result.tables.count("episodes")
    return episodes, f"\n(a random {len(episodes):,} of {count:,})" * (len(episodes) < count)


def _curves(ax: Any, result: Any, x: str, y: str | None) -> None:
    summary = result.summary
    alone, tails, y = not _line_keys(result), y is None, column(summary, y or "mean_return")
    for name, rows in series(summary, _line_keys(result)):
        swept = rows.dropna(subset=x).sort_values(x)
        color = band(ax, swept[x], swept, y, label=name or ("mean, 95% interval" if tails else None))
        if alone and tails:
            ax.plot(swept[x], swept["worst5_return"], ".-", color="C3", linewidth=1, label="worst 5%")
        for value in rows.loc[rows[x].isna(), y]:
            style = {"color": "0.4", "label": "baseline"} if alone else {"color": color}
            ax.axhline(value, linestyle="--", linewidth=1, **style)
    values = np.unique(summary[x].dropna())
    if values[0] > 0 and values[-1] / values[0] >= 100:
        ax.set_xscale("log")
    elif not (values % 1).any():
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.set_xlabel(text(x))
    label_axis(ax.yaxis, y)
    if tails and alone:
        ax.set_ylabel("return")
    legend(ax)


def _ranges(ax: Any, result: Any, y: str) -> None:
    summary = result.summary
    if _line_keys(result) == ["policy"] and len(result.settings["conditions"]) == 1:  # They are the rows.
        summary = summary.drop(columns="condition").rename(columns={"policy": "condition"})
    # A condition with no valid episode has no figure, and is the worst of all.
    sign = -1 if is_cost(result.settings) and y.endswith(("return", "difference")) else 1
    worst = (sign * summary[y]).fillna(-np.inf).groupby(summary["condition"], observed=True, sort=False).min()
    shown = list(worst.index[worst.rank(method="first") <= _MOST_ROWS])
    groups = list(series(summary[summary["condition"].isin(shown)], _line_keys(result)))
    for number, (name, rows) in enumerate(groups):
        place = np.arange(len(rows)) + 0.15 * (number - (len(groups) - 1) / 2)
        (points,) = ax.plot(rows[y], place, "o", markersize=4, label=name)
        if f"{y}_low" in rows:
            ax.hlines(place, rows[f"{y}_low"], rows[f"{y}_high"], color=points.get_color())
    ax.set_yticks(range(len(shown)), [text(name).replace(" + ", "\n+ ") for name in shown], fontsize="small")
    ax.set_ylim(len(shown) - 0.5, -0.5)
    end = "lowest" if sign > 0 else "highest"
    ax.set_ylabel(f"the {end} {len(shown)} of {len(worst)} conditions" if len(shown) < len(worst) else "")
    if ax.get_gid() == "ours":
        ax.figure.set_size_inches(8, max(2.5, 1.2 + 0.32 * len(shown)))
    ax.grid(axis="y", alpha=0.3)
    label_axis(ax.xaxis, y)
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1))


def _is_full_grid(rows: pd.DataFrame, swept: list[str]) -> bool:
    return not rows.duplicated(swept).any() and len(rows) == math.prod(rows[swept].nunique())


def scenario(result: Any, ax: Any, y: str) -> np.ndarray:
    episodes, sample = _episodes(result)
    y, drawn = column(episodes, y), result.settings["drawn"]
    names = [name for name in episodes if name in drawn or name.rpartition("_")[0] in drawn][:_MOST_PANELS]
    if not names:
        raise InputError("This result has no values drawn from a scenario.")
    axes = panels(ax, len(names), size=(3.6, 2.9), sharey=True)
    groups = list(series(episodes, ["policy", "condition"]))
    for ax, name in zip(axes, names, strict=True):
        for label, rows in groups:
            _against(ax, rows[name], rows[y], label, points=len(groups) == 1)
        ax.set_xlabel(text(name))
        if ax.get_subplotspec() is None or ax.get_subplotspec().is_first_col():
            label_axis(ax.yaxis, y)
            say_cost(ax, result)
    legend(axes[0])
    suptitle(axes, title(result, f"means with 95% intervals{sample}"))
    return axes


def _against(ax: Any, x: pd.Series, y: pd.Series, label: str | None, points: bool) -> None:
    """The mean outcome in bins of equal count, over a sample of the episodes."""
    numeric = pd.api.types.is_numeric_dtype(x) and x.dtype != bool
    bins = pd.qcut(x, _BINS, duplicates="drop") if numeric and x.nunique() > _BINS else x
    estimate = statistics.rate if y.dtype == bool else statistics.episode_mean
    figures = np.array([estimate(part.to_numpy()[None]) for _, part in y.groupby(bins, observed=True)])[
        ..., 0
    ]
    grouped = x.groupby(bins, observed=True)
    centres = grouped.mean().to_numpy() if numeric else [text(name) for name in grouped.groups]
    if points and numeric and y.dtype != bool:
        ax.plot(x[:_MOST_POINTS], y[:_MOST_POINTS], ".", color="0.75", markersize=2, rasterized=True)
    if not numeric:
        ax.margins(x=0.5 / len(centres))
    errors = abs(figures[:, 1:] - figures[:, :1]).T
    ax.errorbar(centres, figures[:, 0], errors, fmt="o-" if numeric else "o", markersize=3, label=label)


def probes(result: Any, ax: Any) -> Any:
    [ax] = panels(ax, 1)
    outside, summary = result.distance_table(10).reset_index(), result.summary.reset_index()
    outside["x"] = (outside["distance_low"] + outside["distance_high"]) / 2
    rows = pd.concat([summary[summary["region"] == "within"].assign(x=0.0), outside])
    if not result.settings["reach"] and "condition" not in rows:
        ax.hist(result.scores[~np.isnan(result.scores)], np.linspace(0, 1, 41))
        ax.set(xlabel="score (1 is optimal)", ylabel="probes", title=title(result, "within distribution"))
        return ax
    for name, part in series(rows, ["condition"]):
        band(ax, part["x"], part, "mean_score", label=name)
    ax.set(
        xlabel="L∞ distance from the unit cube (0: within distribution)", ylabel="mean score (1 is optimal)"
    )
    ax.set(ylim=(-0.02, 1.02), title=title(result))
    legend(ax)
    return ax


# Pieces that all figures share


def panels(
    ax: Any, count: int, size: tuple[float, float] = (6.4, 4.2), across: int = 3, **shared: Any
) -> np.ndarray:
    """`count` axes: the user's, or those of a new figure."""
    if ax is not None:
        if not all(isinstance(each, Axes) for each in np.ravel(ax)):
            raise InputError(f"ax must be matplotlib axes, not {ax!r:.60}. Choose a column with y=.")
        if np.size(ax) < count:
            raise InputError(f"This plot has {count} panels, but ax has {np.size(ax)}.")
        return np.ravel(ax)[:count]
    across = min(count, across)
    down = math.ceil(count / across)
    _, axes = plt.subplots(
        down,
        across,
        figsize=(size[0] * across, size[1] * down),
        layout="constrained",
        squeeze=False,
        **shared,
    )
    for each in axes.flat:
        each.set_gid("ours")  # Only a figure made here may be resized or retitled.
    for spare in axes.ravel()[count:]:
        spare.remove()
    return axes.ravel()[:count]


def figure_of(axes: Any) -> Any:
    return np.ravel(axes)[0].figure


def series(table: pd.DataFrame, keys: list[str]) -> Iterator[tuple[str | None, pd.DataFrame]]:
    """The table's groups by those of `keys` that vary in it, each with its label."""
    keys = [key for key in keys if key in table and table[key].nunique() > 1]
    if not keys:
        yield None, table
    for names, rows in table.groupby(keys, observed=True, sort=False) if keys else ():
        words = [x if isinstance(x, str) else f"{key} {x}" for key, x in zip(keys, names, strict=True)]
        yield text(", ".join(words)), rows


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


def band(ax: Any, x: Any, rows: pd.DataFrame, y: str, **style: Any) -> Any:
    """A curve with its interval. Returns its colour."""
    (line,) = ax.plot(x, rows[y], marker="o" if len(rows) <= 40 else "", markersize=4, **style)
    if f"{y}_low" in rows:
        ax.fill_between(
            x, rows[f"{y}_low"], rows[f"{y}_high"], color=line.get_color(), alpha=0.2, linewidth=0
        )
    return line.get_color()


def heat_map(ax: Any, values: pd.DataFrame, name: str, limits: Any = (None, None)) -> None:
    """A pivoted table, its index upward, with the figures written in where they fit."""
    rate = name.endswith("_rate")
    low, high = (0, 1) if rate else limits
    image = ax.imshow(values.to_numpy(float), origin="lower", aspect="auto", vmin=low, vmax=high)
    for axis, labels in ((ax.xaxis, values.columns), (ax.yaxis, values.index)):
        every = math.ceil(len(labels) / 12)
        axis.set_ticks(range(0, len(labels), every), [f"{value:.3g}" for value in labels[::every]])
        axis.set_label_text(text(labels.name).replace("_multiplier", " multiplier"))
    for (row, col), value in np.ndenumerate(values.to_numpy(float)) if max(values.shape) <= 12 else ():
        if not np.isnan(value):
            written = f"{value:.0%}" if rate else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
            color = "white" if image.norm(value) < 0.6 else "black"
            ax.text(col, row, written, ha="center", va="center", color=color, fontsize=7.5)
    label_axis(ax.figure.colorbar(image, ax=ax).ax.yaxis, name)


def column(table: pd.DataFrame, name: str) -> str:
    numeric = list(table.select_dtypes(["number", "bool"]))
    if name not in numeric:
        raise unknown("column to plot", name, numeric)
    return name


def label_axis(axis: Any, name: str) -> None:
    axis.set_label_text(text(_TITLES.get(name, name.replace("_", " "))))
    if name.endswith("_rate") or name == "success":
        axis.set_major_formatter(ticker.PercentFormatter(1))


def say_cost(ax: Any, result: Any) -> None:
    for axis in ax.xaxis, ax.yaxis:
        axis.set_label_text(worded(axis.get_label_text(), result.settings))


def legend(ax: Any, **place: Any) -> None:
    # Passing the labels keeps those that start with an underscore, which matplotlib would drop.
    named = [
        a
        for a in [*ax.lines, *ax.containers, *ax.patches]
        if not a.get_label().startswith(("_child", "_nolegend", "_container")) and a.get_label()
    ]
    if 0 < len(named) <= 20:
        ax.legend(named, [artist.get_label() for artist in named], fontsize="small", framealpha=0.7, **place)


def title(result: Any, detail: str | None = None) -> str:
    return text(", ".join(filter(None, [subject(result.settings), detail])))


def suptitle(axes: np.ndarray, words: str) -> None:
    if axes[0].get_gid() == "ours":
        axes[0].figure.suptitle(words, wrap=True)


def text(value: Any) -> str:
    """Users' text as it is, never as mathematics."""
    return str(value).replace("$", r"\$")
