"""Policies compared in pairs."""

from typing import Any

import numpy as np
import pandas as pd

from jaxrobust.results.display import is_cost, number_format, whole_percentage, worded
from jaxrobust.results.result import BaseResult

OVERALL = "mean of all"


class Comparison(BaseResult, kind="compare"):
    """`summary` has a row per pair and condition, and one for the mean over conditions."""

    @property
    def profiles(self) -> pd.DataFrame:
        """For each policy, the share of (training seed, condition) scores above each threshold."""
        return self.tables["profiles"]

    def plot(self, ax: Any = None, y: str = "difference") -> Any:
        """`difference` or `improvement_probability` under each condition."""
        from jaxrobust.results import layout, marks, plots

        [ax] = layout.panels(ax, 1)
        y, labels = plots.column(self.summary, y), self.summary[self.settings["keys"]].agg(", ".join, axis=1)
        every = labels.unique()
        shown = every[np.unique(np.linspace(0, len(every) - 1, plots.MOST_ROWS + 1).round().astype(int))]
        pairs = self.summary[labels.isin(shown)].groupby(["policy", "reference"], sort=False)
        for number, (names, rows) in enumerate(pairs):
            places = np.arange(len(rows)) + plots.staggered(number, len(pairs))
            marks.dots(ax, places, rows, y, layout.text(" against ".join(names)), number)
            marks.invalid_rows(ax, places, rows, plots.is_high_worse(self, y), along="y")
        ax.axvline(0 if y == "difference" else 0.5, label="no difference", **marks.GUIDE)
        layout.name_rows(ax, shown, plots.row_inches(len(pairs)))
        ax.set_ylabel(f"{len(shown)} of {len(every):,} conditions" * (len(shown) < len(every)))
        ax.set_xlabel(f"difference in {self._measure}" if y == "difference" else y.replace("_", " "))
        ax.set_title(plots.title(self))
        layout.legend(ax)
        return ax

    def plot_profiles(self, ax: Any = None) -> Any:
        from jaxrobust.results import layout, marks, plots

        [ax] = layout.panels(ax, 1)
        for number, (name, rows) in enumerate(plots.series(self.profiles, ["policy"])):
            marks.steps(ax, rows, name, number)
        side = "below" if is_cost(self.settings) else "above"
        ax.set(
            xlabel=self._measure, ylabel=f"share of seeds and\nconditions {side} it", title=plots.title(self)
        )
        layout.legend(ax)
        return ax

    def figures(self) -> dict[str, Any]:
        figures = {name: self.plot(y=name).figure for name in self._known()}
        return figures | {"profiles": self.plot_profiles().figure}

    def brief(self) -> pd.DataFrame:
        table = self.summary[["policy", "reference", *self.settings["keys"]]].copy()
        forms = {
            "difference": f"{{:+{number_format(self.summary['difference'])}}}".format,
            "improvement_probability": whole_percentage,
        }
        for heading, name in zip(["difference", "P(better)"], self._known(), strict=False):
            write = forms[name]
            figures = self.summary[[name, f"{name}_low", f"{name}_high"]].to_numpy()
            table[heading] = [
                (write(x) if pd.notna(x) else "–") + f" [{write(low)}, {write(high)}]" * pd.notna(low)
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
