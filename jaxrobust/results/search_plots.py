"""Figures of searches over a scenario."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker

from jaxrobust.results import layout, marks
from jaxrobust.results.display import worded
from jaxrobust.results.layout import panels, text, wrapped
from jaxrobust.results.plots import title

_MOST_PANELS, _MOST_POINTS, _MOST_INPUTS = 24, 4000, 40
_PANEL = (3.6, 2.9)


def candidates(result: Any, ax: Any) -> np.ndarray:
    rows = result.candidates
    rows = rows[(np.arange(len(rows)) % (len(rows) // _MOST_POINTS + 1) == 0) | rows["search_mean"].isna()]
    names = rows.columns.drop(["search_round", "search_mean"])[:_MOST_PANELS]
    axes = panels(ax, len(names), size=_PANEL, sharey=True)
    invalid = rows["search_mean"].isna()
    for ax, name in zip(axes, names, strict=True):
        x = _plottable(rows[name])
        dots = ax.scatter(x, rows["search_mean"], c=rows["search_round"], s=5, rasterized=True)
        marks.invalid_at(ax, x[invalid], result.settings["worse"] == "higher")
        if name in result.episodes and not result.settings["tied"]:
            ax.axvline(_plottable(result.episodes[name][:1]).iloc[0], color="C3", lw=1, label="worst case")
        ax.set_xlabel(wrapped(name))
    for each in layout.first_column(axes):
        each.set_ylabel(text(f"mean {worded(result.settings['measure'], result.settings)}"))
    ax.scatter([], [], s=5, color="0.4", label="candidate")
    layout.colour_bar(dots, axes).set_label_text("round")
    layout.suptitle(
        axes, title(result, "all candidates tied" if result.settings["tied"] else "candidates tried")
    )
    layout.legend(axes)
    return axes


def failures(result: Any, ax: Any) -> np.ndarray:
    rows = result.failures
    names = rows.columns.drop("failure_weight")[:_MOST_PANELS]
    axes = panels(ax, len(names), size=_PANEL)
    shares = rows["failure_weight"] / rows["failure_weight"].sum()
    for ax, name in zip(axes, names, strict=True):
        x = _plottable(rows[name])
        if rows.empty:
            ax.text(0.5, 0.5, "no failure found", ha="center", transform=ax.transAxes)
        elif x.dtype.kind == "f" and x.nunique() > 1:
            # The sampling reaches far into tails that hold next to none of the probability.
            ends = np.quantile(x, [1e-4, 1 - 1e-4], weights=shares, method="inverted_cdf")
            ax.hist(x.to_numpy(float), 40, range=tuple(ends.astype(float)), weights=shares)
        else:
            totals = shares.groupby(x).sum()
            ax.bar(totals.index, totals)
        ax.set_xlabel(wrapped(name))
        ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    for each in layout.first_column(axes):
        each.set_ylabel("share of failures")
    found = result.brief().iloc[0]
    layout.suptitle(axes, title(result, f"fails with probability {found['probability']} {found['interval']}"))
    return axes


def indices(result: Any, ax: Any) -> Any:
    rows = result.summary.head(_MOST_INPUTS)
    [ax] = panels(ax, 1, size=(8.5, 3))
    places = np.arange(len(rows))
    for shift, name, label in [(-0.2, "total", "with interactions (total)"), (0.2, "first_order", "alone")]:
        ax.barh(places + shift, rows[name], 0.4, label=label)
        marks.whiskers(ax, places + shift, rows, name, color="k", linewidth=1)
    for place in places[rows["total"].isna()]:
        ax.text(0.02, place, "unresolved", va="center", transform=ax.get_yaxis_transform())
    ax.set_xlim(left=0)
    layout.name_rows(ax, rows["input"], 0.4)
    ax.set_xlabel(text(f"share of the variance of {worded(result.settings['measure'], result.settings)}"))
    some = f", the greatest {len(rows)} of {len(result.summary)}" * (len(rows) < len(result.summary))
    ax.set_title(title(result, f"Sobol indices{some}"))
    layout.legend(ax)
    return ax


def _plottable(values: pd.Series) -> pd.Series:
    return values if pd.api.types.is_numeric_dtype(values) else values.astype(str).map(text)
