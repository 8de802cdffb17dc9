"""What searches over a scenario find: a worst case, a failure probability, and sensitivities."""

import math
from typing import Any

import numpy as np
import pandas as pd

from jaxrobust.core.fields import show
from jaxrobust.core.outcomes import NO_EFFECT
from jaxrobust.results.display import rounded
from jaxrobust.results.result import BaseResult, Result
from jaxrobust.results.weaknesses import from_worst_case
from jaxrobust.scenarios import Scenario


class WorstCase(Result, kind="worst_case"):
    """`summary` and `episodes` are the worst case's, on episodes that the search never saw."""

    main_figure = "mean_return"

    @property
    def values(self) -> dict[str, Any]:
        """The worst case, by the scenario's dotted keys."""
        return self.settings["values"]

    @property
    def candidates(self) -> pd.DataFrame:
        """All that were tried, with their `search_round` and `search_mean`."""
        return self.tables["candidates"]

    def scenario(self) -> Scenario:
        """To train under: the searched one, with each range running from its median to the worst case."""
        return from_worst_case(self.settings["scenario"], self.values)

    def brief(self) -> pd.DataFrame:
        figures = super().brief().iloc[0]
        rows = []
        for name, x in self.values.items():
            clashes = name in figures or f"scenario.{name}" in self.settings["drawn"]
            rows.append(
                (f"scenario.{name}" if clashes else name, x if isinstance(x, str) else show(np.asarray(x)))
            )
        heading = "any case" if self.settings["tied"] else "worst case"
        return pd.DataFrame([*rows, *figures.items()], columns=[heading, "value"])

    def plot(self, ax: Any = None, y: str | None = None) -> Any:
        """The candidates against each value, in an array of axes. With `y`, that column of the summary."""
        from jaxrobust.results import search_plots

        return search_plots.candidates(self, ax) if y is None else super().plot(ax, y)

    def figures(self) -> dict[str, Any]:
        from jaxrobust.results import plots

        return {"candidates": self.plot()[0].figure, "return": plots.conditions(self, None, None).figure}


class FailureProbability(BaseResult, kind="failure_probability"):
    """`summary` has one row."""

    main_figure = "probability"

    @property
    def failures(self) -> pd.DataFrame:
        """The values drawn for failed episodes. `failure_weight` is the probability that each stands for."""
        return self.tables["failures"]

    def brief(self) -> pd.DataFrame:
        row = self.summary.iloc[0]
        cells = {
            "probability": _chance(row["probability"]),
            "interval": f"[{_chance(row['probability_low'])}, {_chance(row['probability_high'])}]",
            "episodes run": f"{self.settings['episodes_run']:,}",
            "failures counted": f"{row['failures']:,.0f}",
            "effective failures": f"{row['effective_failures']:,.0f}",
        }
        return pd.DataFrame([cells | ({"invalid": f"{row['invalid']:,.0f}"} if row["invalid"] else {})])

    def plot(self, ax: Any = None) -> Any:
        """Where along each value the failures lie. `ax` and the result are arrays of axes."""
        from jaxrobust.results import search_plots

        return search_plots.failures(self, ax)


class Sensitivity(BaseResult, kind="sensitivity"):
    """`summary` has a row for each input, with its `first_order` and `total` index, the greatest first."""

    main_figure, row_keys = "total", ("input",)

    def brief(self) -> pd.DataFrame:
        table = self.summary[["input"]].copy()
        for name in ("first_order", "total"):
            figures = self.summary[[name, f"{name}_low", f"{name}_high"]].to_numpy()
            table[name.replace("_", " ")] = [_index(*row) for row in figures]
        if "no_effect" in self.summary and self.summary["no_effect"].any():
            table["note"] = np.where(self.summary["no_effect"], NO_EFFECT, "")
        return table

    def plot(self, ax: Any = None) -> Any:
        from jaxrobust.results import search_plots

        return search_plots.indices(self, ax)


def _chance(value: float) -> str:
    return rounded(value, 1) if value > 0.999 else f"{value:.3g}"


def _index(value: float, low: float, high: float) -> str:
    """No sample shows that an index is 0, so one that rounds to it is given as a bound."""
    if math.isnan(value):
        return "unresolved"
    high = math.ceil(1000 * high) / 1000
    return f"{value:.3f} [{low:.3f}, {high:.3f}]" if round(value, 3) else f"< {high:.3f}"
