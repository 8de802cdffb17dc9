"""Figures of searches over a scenario."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker

from jaxrobust.results.display import worded
from jaxrobust.results.plots import panels, suptitle, text, title

_MOST_PANELS, _MOST_POINTS, _MOST_INPUTS = 24, 4000, 40
_PANEL = (3.6, 2.9)


def candidates(result: Any, ax: Any) -> np.ndarray:
    rows = result.candidates.iloc[:: len(result.candidates) // _MOST_POINTS + 1]
    names = rows.columns.drop(["search_round", "search_mean"])[:_MOST_PANELS]
    axes = panels(ax, len(names), size=_PANEL, sharey=True)
    invalid = rows["search_mean"].isna()
    for ax, name in zip(axes, names, strict=True):
        x = _plottable(rows[name])
        dots = ax.scatter(x, rows["search_mean"], c=rows["search_round"], s=5, rasterized=True)
        if invalid.any():
            ax.plot(
                x[invalid], [0.03] * invalid.sum(), "xC3", transform=ax.get_xaxis_transform(), label="invalid"
            )
        if name in result.episodes and not result.settings["tied"]:
            ax.axvline(_plottable(result.episodes[name][:1]).iloc[0], color="C3", lw=1, label="worst case")
        ax.set_xlabel(text(name))
    axes[0].set_ylabel(text(f"mean {worded(result.settings['measure'], result.settings)}"))
    if axes[0].lines:
        axes[0].legend(fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    ax.figure.colorbar(dots, ax=axes, label="round", shrink=0.9)
    suptitle(axes, title(result, "all candidates tied" if result.settings["tied"] else "candidates tried"))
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
        ax.set_xlabel(text(name))
        ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes[0].set_ylabel("share of failures")
    found = result.brief().iloc[0]
    suptitle(axes, title(result, f"fails with probability {found['probability']} {found['interval']}"))
    return axes


def indices(result: Any, ax: Any) -> Any:
    rows = result.summary.head(_MOST_INPUTS)
    [ax] = panels(ax, 1, size=(8.5, 1.9 + 0.4 * len(rows)))
    places = np.arange(len(rows))
    for shift, name, label in [(-0.2, "total", "with interactions (total)"), (0.2, "first_order", "alone")]:
        ax.barh(places + shift, rows[name].fillna(0), 0.4, label=label)
        ax.hlines(places + shift, rows[f"{name}_low"], rows[f"{name}_high"], color="k", linewidth=1)
    ax.set_xlim(left=0)
    ax.set_yticks(places, map(text, rows["input"]))
    ax.invert_yaxis()
    measure = worded(result.settings["measure"], result.settings)
    ax.set_xlabel(text(f"share of the variance of {measure}, with 95% interval"))
    unresolved = rows["total"].isna().all()
    ax.set_title(title(result, "Sobol indices" + ", unresolved" * bool(unresolved)), pad=22)
    ax.legend(
        fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, borderaxespad=0
    )
    return ax


def _plottable(values: pd.Series) -> pd.Series:
    return values if pd.api.types.is_numeric_dtype(values) else values.astype(str).map(text)
