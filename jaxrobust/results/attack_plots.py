"""The figure of a learned attack: how the search went, and which channels do the harm."""

from typing import Any

import numpy as np
from matplotlib import ticker

from jaxrobust.results import marks
from jaxrobust.results.display import worded
from jaxrobust.results.layout import legend, name_rows, panels, suptitle, text
from jaxrobust.results.plots import title


def overview(result: Any, ax: Any) -> np.ndarray:
    count = len(result.channels)
    axes = panels(ax, 1 + (count > 1), size=(6, 4.2), across=2)
    measure = text(worded(result.settings["measure"], result.settings))
    _curve(axes[0], result, measure)
    if count > 1:
        _channels(axes[1], result.channels, measure)
    suptitle(axes, title(result, "learned attack"))
    legend(axes)
    return axes


def _curve(ax: Any, result: Any, measure: str) -> None:
    names = {"guided": "along the gradient", "direct": "direct"}
    colours: dict[str, str] = {}
    for _, rows in result.curve.groupby("lineage"):
        strategy, horizon = rows.iloc[0][["strategy", "horizon"]]
        label = names[strategy] + f", first {horizon} steps" * bool(horizon < result.settings["horizon"])
        shown = None if label in colours else label
        colour = colours.setdefault(label, f"C{len(colours)}")
        rows = rows.reindex(range(rows.index[0], rows.index[-1] + 1))  # Gaps, where another had its turn.
        ax.plot(rows["steps"], rows["mean"], ".-", color=colour, markersize=3, label=shown)
    means, sign = result.cheap.set_index("attack")["mean"], 1 if result.settings["worse"] == "lower" else -1
    worst = (sign * means.iloc[1:]).idxmin()
    ax.axhline(means.iloc[0], color="0.4", linestyle=":", label=means.index[0])
    ax.axhline(means[worst], color="0.4", linestyle="--", label=f"best cheap attack ({worst})")
    ax.axhline(result.settings["attacked"], color="k", label="final attack, fresh episodes")
    ax.set(xlabel="steps", ylabel=f"mean {measure}\nof a round's candidates")
    ax.xaxis.set_major_formatter(ticker.EngFormatter())


def _channels(ax: Any, rows: Any, measure: str) -> None:
    places = np.arange(len(rows))
    ax.barh(places, rows["lost"])
    marks.whiskers(ax, places, rows, "lost", color="k", linewidth=1)
    ax.axvline(0, color="k", linewidth=0.6)
    name_rows(ax, rows["name"], max(2.6 / len(rows), 0.2))  # No lower than the curve beside it needs.
    ax.set_xlabel(f"harm to the {measure} that is lost\nwithout the channel")
