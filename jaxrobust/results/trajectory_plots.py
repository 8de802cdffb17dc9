"""Recorded episodes over time."""

from typing import Any

import numpy as np
import pandas as pd

from jaxrobust.results import layout, plots

_MOST_PANELS, _MOST_SERIES, _MOST_EPISODES = 8, 10, 20


def trajectories(result: Any, ax: Any, y: str | list[str] | None, which: dict[str, Any]) -> np.ndarray:
    steps = plots.chosen(result.trajectories, which)
    names = [plots.column(steps, name) for name in np.atleast_1d(y)] if y is not None else _usual(steps)
    keys = list(result.settings["keys"])
    groups = list(plots.series(steps, keys))
    axes = layout.panels(ax, len(names), size=(8, 1.9 if len(names) > 1 else 3.5), across=1, sharex=True)
    for number, (label, rows) in enumerate(groups[:_MOST_SERIES]):
        episodes = [each for _, each in plots.series(rows, ["train_seed", "episode"])][:_MOST_EPISODES]
        style = {"color": f"C{number}", "linewidth": 1, "alpha": 1 if len(episodes) == 1 else 0.6}
        for panel, name in zip(axes, names, strict=True):
            lines = [panel.plot(each["step"], each[name].astype(float), **style)[0] for each in episodes]
            lines[0].set_label(label or "_nolegend")
            panel.set_ylabel(layout.text(name))
    axes[-1].set_xlabel("step")
    some = f"the first {_MOST_SERIES} of {len(groups)} conditions" if len(groups) > _MOST_SERIES else None
    layout.suptitle(axes, plots.title(result, some))
    layout.legend(axes)
    return axes


def _usual(steps: pd.DataFrame) -> list[str]:
    """The first few channels of the observation and of the action, and the reward."""
    rest = [*plots.channels(steps, "action")[:2], "reward"]
    return [*plots.channels(steps, "observation")[: _MOST_PANELS - len(rest)], *rest]
