"""Figures of breaking points."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker

from jaxrobust.core.outcomes import NO_EFFECT, SATURATES
from jaxrobust.results.display import amount, worded
from jaxrobust.results.plots import band, legend, panels, suptitle, text, title

_WEAKEST = 9
_VERDICTS = {1: ("safe", "C0", "o"), 0: ("unclear", "0.5", "."), -1: ("broken", "C3", "x")}


def crossing(result: Any, ax: Any) -> Any:
    [ax] = panels(ax, 1)
    _curve(ax, result, result.curve, result.summary.iloc[0])
    ax.set(xlabel=text(result.settings["strength"]), title=title(result, result.summary["status"][0]))
    legend(ax)
    return ax


def region(result: Any, ax: Any) -> Any:
    [ax] = panels(ax, 1)
    curve, summary = result.curve, result.summary
    for verdict, rows in curve.groupby("verdict"):
        label, color, marker = _VERDICTS[verdict]
        ax.plot(rows["strength"], rows["against"], marker, color=color, markersize=3, alpha=0.6, label=label)
    weakest, strongest = curve["strength"].iloc[[0, -1]]
    safe_to = summary["breaking_point_low"].fillna(weakest)
    ax.fill_betweenx(summary["against"], weakest, safe_to, color="C0", alpha=0.15, linewidth=0)
    broken_from = summary["breaking_point_high"].fillna(strongest)
    ax.fill_betweenx(summary["against"], safe_to, broken_from, color="0.5", alpha=0.25, linewidth=0)
    crosses = summary["status"] != "broken from the start"
    ax.plot(summary["breaking_point"].where(crosses), summary["against"], "k", label="breaking point")
    ax.set(xlabel=text(result.settings["strength"]), ylabel=text(result.settings["against"]))
    ax.set_title(title(result, "safe region"))
    ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def ranking(result: Any, ax: Any) -> Any:
    rows = result.summary.dropna(subset="size")
    [ax] = panels(ax, 1, size=(10, 1.6 + 0.24 * max(len(rows), 4)))
    scale = (rows["size"] / rows["breaking_point"]).fillna(1)
    low, high = rows["breaking_point_low"].fillna(0), rows["breaking_point_high"].fillna(rows["tried_up_to"])
    places = np.arange(len(rows))
    ax.hlines(places, low * scale, high * scale)
    ax.plot(rows["size"], places, "o", markersize=4)
    ax.set_yticks(places, map(text, rows["disturbance"]), fontsize="small")
    ax.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    words = [f"{amount(row.breaking_point, row.whole)} {row.unit}" for row in rows.itertuples()]
    owns = (
        rows["in_own_units"].where(rows["own_value"].notna(), "") if "own_value" in rows else [""] * len(rows)
    )
    words = [f"{own}: {each}" if own else each for own, each in zip(owns, words, strict=True)]
    words = [f"{each} ({note})" if note else each for each, note in zip(words, rows["note"], strict=True)]
    ax.secondary_yaxis("right").set_yticks(places, words, fontsize="small")
    ax.set_xscale("log" if len(rows) and rows["size"].min() > 0 else "linear")
    ax.xaxis.set_major_formatter(lambda value, _: amount(value, whole=False))
    if ax.get_xscale() == "log":
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    ax.grid(alpha=0.3)
    held = result.summary["breaking_point"].isna().sum()
    idle = (result.summary["status"] == NO_EFFECT).sum()
    clipped = (result.summary["status"] == SATURATES).sum()
    rest = f"{held - idle - clipped} more did not break it" + f"; {idle} had no effect" * bool(idle)
    rest += f"; {clipped} saturated" * bool(clipped)
    if rules := len(result.summary) - len(rows) - held:
        rest += f"; {rules} changes to the task's rules are not ranked"
    ax.set_xlabel(f"size at which the policy breaks, with 95% interval\n({rest})")
    ax.set_title(title(result, "weakest first"))
    return ax


def weakest(result: Any) -> np.ndarray:
    rows = result.summary.head(_WEAKEST)
    axes = panels(None, len(rows), size=(3.6, 2.7), sharey=True)
    for ax, (_, row) in zip(axes, rows.iterrows(), strict=True):
        curve = result.curves[result.curves["disturbance"] == row["disturbance"]]
        reach = 4 * row["breaking_point_high"]
        _curve(ax, result, curve[curve["strength"] <= reach] if reach > 0 else curve, row)
        ax.set_title(text(row["disturbance"]), fontsize="medium")
        ax.set_xlabel(row["unit"])
        if row["whole"]:
            ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        else:
            ax.xaxis.set_major_formatter(lambda value, _: amount(value, whole=False))
            ax.locator_params("x", nbins=5)
        if not ax.get_subplotspec().is_first_col():
            ax.set_ylabel("")
    legend(axes[0])
    suptitle(axes, title(result, "the weakest points"))
    return axes


def _curve(ax: Any, result: Any, curve: pd.DataFrame, found: pd.Series) -> None:
    band(ax, curve["strength"], curve, "mean", label="mean, 95% interval")
    ax.lines[-1].set_marker("")
    ax.axhline(result.settings["threshold"], color="0.4", linestyle="--", linewidth=1, label="threshold")
    if not np.isnan(found["breaking_point"]):
        ax.axvline(found["breaking_point"], color="C3", linewidth=1, label="breaking point")
        ends = found[["breaking_point_low", "breaking_point_high"]].to_numpy(float)
        ends = np.where(np.isnan(ends), curve["strength"].iloc[[0, -1]], ends)
        ax.axvspan(*ends, color="C3", alpha=0.15, linewidth=0)
    if (invalid := curve[curve["invalid"] > 0]).size:
        place = ax.get_xaxis_transform()
        ax.plot(invalid["strength"], [0.03] * len(invalid), "xC3", transform=place, label="invalid episodes")
    ax.set_ylabel(text(f"mean {worded(result.settings['measure'], result.settings)}"))
