"""Policies compared in pairs."""

from typing import Any

import numpy as np
import pandas as pd

from jaxrobust.results.display import is_cost, number_format, worded
from jaxrobust.results.result import BaseResult

OVERALL = "mean of all"
_MOST_ROWS = 40  # In a plot.


class Comparison(BaseResult, kind="compare"):
    """`summary` has a row per pair and condition, and one for the mean over conditions."""

    @property
    def profiles(self) -> pd.DataFrame:
        """For each policy, the share of (training seed, condition) scores above each threshold."""
        return self.tables["profiles"]

    def plot(self, ax: Any = None, y: str = "difference") -> Any:
        """`difference` or `improvement_probability` under each condition."""
        from jaxrobust.results import plots

        [ax] = plots.panels(ax, 1)
        y, labels = plots.column(self.summary, y), self.summary[self.settings["keys"]].agg(", ".join, axis=1)
        shown = list(labels.unique())
        shown = [shown[i] for i in np.unique(np.linspace(0, len(shown) - 1, _MOST_ROWS).round().astype(int))]
        pairs = self.summary[labels.isin(shown)].groupby(["policy", "reference"], sort=False)
        for number, (names, rows) in enumerate(pairs):
            place = np.arange(len(rows)) + 0.6 * ((number + 0.5) / len(pairs) - 0.5)
            (points,) = ax.plot(rows[y], place, "o", markersize=4, label=plots.text(" against ".join(names)))
            if f"{y}_low" in rows:
                ax.hlines(place, rows[f"{y}_low"], rows[f"{y}_high"], color=points.get_color())
        ax.axvline(0 if y == "difference" else 0.5, color="0.4", linestyle="--", linewidth=1)
        ax.set_yticks(range(len(shown)), map(plots.text, shown), fontsize="small")
        alone = " against ".join(names) if len(pairs) == 1 else None
        ax.set(ylim=(len(shown) - 0.5, -0.5), title=plots.title(self, alone))
        ax.set_xlabel(f"difference in {self._measure}" if y == "difference" else y.replace("_", " "))
        if not alone:
            plots.legend(ax)
        return ax

    def plot_profiles(self, ax: Any = None) -> Any:
        from jaxrobust.results import plots

        [ax] = plots.panels(ax, 1)
        for name, rows in plots.series(self.profiles, ["policy"]):
            (line,) = ax.step(rows["threshold"], rows["share"], where="post", label=name)
            edges = rows["threshold"], rows["share_low"], rows["share_high"]
            ax.fill_between(*edges, step="post", color=line.get_color(), alpha=0.15, linewidth=0)
        side = "below" if is_cost(self.settings) else "above"
        ax.set(
            xlabel=self._measure, ylabel=f"share of seeds and conditions {side} it", title=plots.title(self)
        )
        plots.legend(ax)
        return ax

    def figures(self) -> dict[str, Any]:
        figures = {name: self.plot(y=name).figure for name in self._known()}
        return figures | {"profiles": self.plot_profiles().figure}

    def brief(self) -> pd.DataFrame:
        table = self.summary[["policy", "reference", *self.settings["keys"]]].copy()
        forms = {
            "difference": "+" + number_format(self.summary["difference"]),
            "improvement_probability": ".0%",
        }
        for heading, name in zip(["difference", "P(better)"], self._known(), strict=False):
            form = forms[name]
            figures = self.summary[[name, f"{name}_low", f"{name}_high"]].to_numpy()
            table[heading] = [
                (f"{x:{form}}" if pd.notna(x) else "–") + f" [{low:{form}}, {high:{form}}]" * pd.notna(low)
                for x, low, high in figures
            ]
        return table.assign(invalid=self.summary["invalid"]) if self.summary["invalid"].any() else table

    def _known(self) -> list[str]:
        """The probability of improvement needs several training seeds."""
        return [
            "difference",
            *["improvement_probability"] * bool(self.summary["improvement_probability"].notna().any()),
        ]

    @property
    def _measure(self) -> str:
        name = self.settings["y"].removeprefix("episode_").replace("_", " ").replace("$", r"\$")
        return worded(f"mean {name}", self.settings)
