"""Breaking points: of one disturbance, of one against another, and of all that an audit tries."""

import math
from collections.abc import Callable
from typing import Any

import pandas as pd

from jaxrobust.core.errors import InputError
from jaxrobust.core.outcomes import NO_EFFECT, SATURATES
from jaxrobust.disturbances.learned import Learned
from jaxrobust.results.attacks import unpacked
from jaxrobust.results.display import amount
from jaxrobust.results.result import BaseResult
from jaxrobust.results.weaknesses import from_audit
from jaxrobust.scenarios import Scenario


class BreakingPoint(BaseResult, kind="breaking_point"):
    """`summary` has one row, or one for each strength of the second disturbance."""

    one_panel = True
    main_figure, row_keys = "breaking_point", ("against",)

    @property
    def curve(self) -> pd.DataFrame:
        """The mean at every strength tried. `verdict` is 1 for safe, -1 for broken and 0 for unclear."""
        return self.tables["curve"]

    def brief(self) -> pd.DataFrame:
        table = _findings(self.summary, lambda row, value: f"{value:.4g}")
        if self.settings["against"]:
            table.insert(0, self.settings["against"], [f"{level:.4g}" for level in self.summary["against"]])
        return table.rename(columns={"breaks at": f"breaks at {self.settings['strength']}"})

    def plot(self, ax: Any = None) -> Any:
        """The mean against strength or, with two disturbances, the safe region."""
        from jaxrobust.results import breaking_plots

        return (breaking_plots.region if self.settings["against"] else breaking_plots.crossing)(self, ax)


class Audit(BaseResult, kind="audit"):
    """`summary` has a row for each disturbance, the weakest point first."""

    _most_rows = 200
    main_figure, row_keys = "breaking_point", ("disturbance",)

    @property
    def curves(self) -> pd.DataFrame:
        """The mean at every strength tried."""
        return self.tables["curves"]

    @property
    def examples(self) -> pd.DataFrame:
        """The worst episode just past each breaking point, for `replay`."""
        return self.tables["examples"]

    @property
    def skipped(self) -> pd.DataFrame:
        """What did not fit or failed, and why."""
        return self.tables["skipped"]

    @property
    def scales(self) -> pd.DataFrame:
        """Each channel's range and spread in undisturbed episodes, and the `scale` that 100% stands for."""
        return self.tables["scales"]

    @property
    def attack(self) -> Learned:
        """The attack that it learned, at the budget that breaks the policy, if one does."""
        if "attack" not in self.tables or self.tables["attack"].empty:
            raise InputError("This audit learned no attack. learn_attack does.")
        attack, scales = (
            unpacked(self.tables["attack"]),
            self.scales.query("signal == 'observation'")["scale"],
        )
        points = self.summary.query("disturbance == 'LearnedAttack' and breaking_point > 0")["breaking_point"]
        return attack.replace(epsilon=points.item() * scales.to_numpy()) if len(points) else attack

    def scenario(self, faults: int = 6, reach: float = 2) -> Scenario:
        """To train under: the weakest `faults` but attacks, each up to `reach` times its breaking point."""
        if "faults" not in self.tables:
            raise InputError("This audit was saved without its faults' definitions. Run it again.")
        return from_audit(self.summary, self.tables["faults"], faults, reach)

    def brief(self) -> pd.DataFrame:
        summary = self.summary
        table = _findings(summary, lambda row, value: amount(value, row.whole))
        table.insert(0, "disturbance", summary["disturbance"])
        table.insert(0, "rank", summary["rank"].astype("string").fillna("–"))
        table.insert(3, "unit", summary["unit"])
        if "in_own_units" in summary:  # Older results have neither.
            table.insert(2, "in own units", summary["in_own_units"])
            table.insert(6, "channel to blame", summary["channel_name"])
        return table

    def plot(self, ax: Any = None) -> Any:
        """The ranking."""
        from jaxrobust.results import breaking_plots

        return breaking_plots.ranking(self, ax)

    def figures(self) -> dict[str, Any]:
        from jaxrobust.results import breaking_plots

        return {"ranking": self.plot().figure, "weakest": breaking_plots.weakest(self)[0].figure}


def _findings(summary: pd.DataFrame, show: Callable[[Any, float], str]) -> pd.DataFrame:
    def cells(row: Any) -> tuple[str, str]:
        point, low, high = (
            "?" if math.isnan(value) else show(row, value)
            for value in (row.breaking_point, row.breaking_point_low, row.breaking_point_high)
        )
        if row.status == "no crossing":
            return f"holds to {low}", ""
        if row.status in (NO_EFFECT, SATURATES):
            return row.status, ""
        return point, f"[{low}, {high}]"

    table = pd.DataFrame(map(cells, summary.itertuples()), columns=["breaks at", "interval"])
    notes = summary["status"].replace(["crossing", "no crossing", NO_EFFECT, SATURATES], "")
    if "note" in summary:
        notes = (notes + ", " + summary["note"]).str.strip(", ")
    return table.assign(note=notes) if (notes != "").any() else table
