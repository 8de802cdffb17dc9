"""Figures of breaking points."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker

from jaxrobust.core.outcomes import NO_EFFECT, SATURATES
from jaxrobust.results import marks
from jaxrobust.results.display import amount, worded
from jaxrobust.results.findings import OwnUnits, share_of
from jaxrobust.results.layout import (
    NARROW_INCHES,
    first_column,
    is_narrow,
    legend,
    name_rows,
    panels,
    suptitle,
    text,
    wrapped,
)
from jaxrobust.results.plots import title

_WEAKEST = 9
_VERDICTS = {1: ("safe", "C0", "o"), 0: ("unclear", "0.5", "."), -1: ("broken", "C3", "x")}
_ENDS = ["breaking_point_low", "breaking_point_high"]
_POINT, _ITS_INTERVAL, _OPEN = "breaking point", "its 95% interval", "open end"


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
    marks.crosses(ax, *curve.loc[curve["invalid"] > 0, ["strength", "against"]].to_numpy().T)
    limits, levels = curve["strength"].iloc[[0, -1]].to_numpy(), summary["against"]
    safe_to, broken_from = (summary[end].fillna(limit) for end, limit in zip(_ENDS, limits, strict=True))
    ax.fill_betweenx(levels, limits[0], safe_to, color="C0", alpha=0.15, linewidth=0, label="safe region")
    points = summary["breaking_point"].where(summary["status"] != "broken from the start")
    ax.plot(points, levels, "k", marker="|", label=_POINT)
    ax.fill_betweenx(levels, safe_to, broken_from, color="0.5", alpha=0.25, linewidth=0, label=_ITS_INTERVAL)
    for end, limit, other in zip(_ENDS, limits, limits[::-1], strict=True):
        _arrows(ax, limit, levels[summary[end].isna()], limit > other, color="k")
    ax.set(xlabel=text(result.settings["strength"]), ylabel=text(result.settings["against"]))
    ax.set_title(title(result, "safe region"))
    legend(ax)
    return ax


def ranking(result: Any, ax: Any) -> Any:
    rows = result.summary.dropna(subset="size")
    [ax] = panels(ax, 1, size=(10, 3))
    ax.set_xscale("log" if len(rows) and rows["size"].min() > 0 else "linear")
    _sizes(ax, rows)
    name_rows(ax, rows["disturbance"])
    if not is_narrow():
        words = [text(_in_short(row)) for _, row in rows.iterrows()]
        ax.secondary_yaxis("right").set_yticks(range(len(rows)), words, fontsize="small")
    ax.xaxis.set_major_formatter(lambda value, _: amount(value, whole=False))
    if ax.get_xscale() == "log":
        decades = np.ptp(np.log10(ax.get_xlim()))
        subs = (1, 2, 5) if decades < 1.2 else (1, 3) if decades < (1.8 if is_narrow() else 3) else (1,)
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=subs, numticks=4 if is_narrow() else None))
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    ax.tick_params(labelsize="small")
    ax.grid(alpha=0.3)
    if rows.empty:
        ax.set_xticks([])
        ax.text(0.5, 0.5, "no breaking point found", ha="center", transform=ax.transAxes)
    held = result.summary["breaking_point"].isna().sum()
    idle = (result.summary["status"] == NO_EFFECT).sum()
    clipped = (result.summary["status"] == SATURATES).sum()
    rest = f"{held - idle - clipped} more did not break it" + f"; {idle} had no effect" * bool(idle)
    rest += f"; {clipped} saturated" * bool(clipped)
    if rules := len(result.summary) - len(rows) - held:
        rest += f"; {rules} changes to the task's rules are not ranked"
    if len(delays := rows[(rows["unit"] == "steps") & (rows["size"] > 0)]):
        rest += f"; a step counts as {(delays['size'] / delays['breaking_point']).iloc[0]:.0%}"
    ax.set_xlabel(f"size at which the policy breaks\n({rest})")
    ax.set_title(title(result, "weakest first"))
    legend(ax)
    return ax


def _in_short(row: pd.Series) -> str:
    own = f"{row['in_own_units']}: " if pd.notna(row.get("own_value")) else ""
    return own + share_of(row, row["breaking_point"]) + f" ({row['note']})" * bool(row["note"])


def _sizes(ax: Any, rows: pd.DataFrame) -> None:
    places = np.arange(len(rows))
    ends = rows[_ENDS].mul((rows["size"] / rows["breaking_point"]).fillna(1), axis=0).to_numpy(float).T
    ax.plot(rows["size"], places, "o", markersize=4, label=_POINT)
    if (bounds := (rows["note"] != "").to_numpy()).any():  # Among ranked faults, only attacks have a note.
        style = {"color": "C0", "markerfacecolor": "white", "markersize": 5}
        ax.plot(rows["size"][bounds], places[bounds], "o", label="upper bound, by an attack", **style)
    closed = ends[ends > 0] if ax.get_xscale() == "log" else ends[~np.isnan(ends)]
    ax.update_datalim(np.c_[closed, np.zeros(len(closed))], updatey=False)
    ax.margins(x=0.08)
    limits = ax.set_xlim(ax.get_xlim())
    drawn = [np.where(np.isnan(end), limit, end) for end, limit in zip(ends, limits, strict=True)]
    ax.hlines(places, np.maximum(drawn[0], limits[0]), drawn[1], label=_ITS_INTERVAL)
    for end, limit, is_right in zip(ends, limits, (False, True), strict=True):
        _arrows(ax, limit, places[np.isnan(end)], is_right, color="C0")


def weakest(result: Any) -> np.ndarray:
    rows = result.summary.head(_WEAKEST)
    axes = panels(None, len(rows), size=(3.6, 2.9), sharey=True)
    for ax, (_, row) in zip(axes, rows.iterrows(), strict=True):
        _fault(ax, result, row)
        if ax not in first_column(axes):
            ax.set_ylabel("")
    suptitle(axes, title(result, "the weakest points"))
    legend(axes)
    return axes


def fault(result: Any, row: pd.Series) -> Any:
    """The curve of one row of an audit, in a figure that fits any screen."""
    [ax] = panels(None, 1, size=(NARROW_INCHES, 2.7))
    _fault(ax, result, row)
    legend(ax)
    return ax


def _fault(ax: Any, result: Any, row: pd.Series) -> None:
    curve = result.curves[result.curves["disturbance"] == row["disturbance"]]
    if (reach := 4 * row["breaking_point_high"]) > 0:
        curve = curve[curve["strength"] <= reach]
    if units := OwnUnits.of(row):
        points = {name: units.value(row[name]) for name in ["breaking_point", *_ENDS]}
        _curve(ax, result, curve.assign(strength=units.value(curve["strength"])), pd.Series(points))
        unit = {"×": "times nominal", "": "its value"}.get(units.unit, units.unit)
    else:
        _curve(ax, result, curve, row)
        unit = row["unit"] if row["whole"] else f"% {row['unit']}"
        if not row["whole"]:
            ax.xaxis.set_major_formatter(lambda value, _: amount(value, whole=False))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=bool(row["whole"]), steps=[1, 2, 5, 10]))
    ax.set_xlabel(wrapped(f"{row['disturbance']}: {unit}", 40))


def _curve(ax: Any, result: Any, curve: pd.DataFrame, found: pd.Series) -> None:
    strengths, settings = curve["strength"], result.settings
    marks.band(ax, strengths, curve, "mean", "mean")
    ax.lines[-1].set_markersize(2.5)
    ax.axhline(settings["threshold"], label="threshold", **marks.GUIDE)
    if not np.isnan(found["breaking_point"]):
        ax.axvline(found["breaking_point"], color="C3", linewidth=1, label=_POINT)
        ends, tried = found[_ENDS].to_numpy(float), strengths.iloc[[0, -1]].to_numpy(float)
        # An open end runs off the axes, since nothing was found beyond which the point cannot lie.
        limits = sorted(ax.get_xlim(), reverse=bool(tried[0] > tried[1]))
        ax.axvspan(*np.where(np.isnan(ends), limits, ends), color="C3", alpha=0.15, lw=0, label=_ITS_INTERVAL)
        for limit in np.array(limits)[np.isnan(ends)]:
            _arrows(ax, limit, [0.5], limit == max(limits), color="C3", transform=ax.get_xaxis_transform())
        ax.set_xlim(sorted(limits))
    marks.invalid_rows(ax, strengths, curve, settings["worse"] == "higher")
    ax.set_ylabel(text(f"mean {worded(settings['measure'], settings)}"))


def _arrows(ax: Any, x: float, places: Any, is_right: bool, **style: Any) -> None:
    if len(places):
        shape = ">" if is_right else "<"
        ax.plot([x] * len(places), places, shape, markersize=6, clip_on=False, label=_OPEN, **style)
