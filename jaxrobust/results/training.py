"""Figures tracked during training."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from jaxrobust.results import statistics
from jaxrobust.results.display import number_format
from jaxrobust.results.result import BaseResult
from jaxrobust.results.summary import flatten


class TrainingResult(BaseResult, kind="training"):
    """`history` has a row per training seed and step. `summary` has each step's mean over the seeds."""

    @classmethod
    def of(cls, history: pd.DataFrame, settings: dict[str, Any]) -> "TrainingResult":
        tracked = list(history.columns.drop(["train_seed", "step"]))
        wide, seeds = history.pivot(index="step", columns="train_seed"), history["train_seed"].nunique()
        figures = flatten({name: statistics.mean(wide[name].to_numpy()) for name in tracked})
        # A seed that diverged must not drop out of the mean unseen.
        summary = pd.DataFrame({"step": wide.index, **figures})
        for name in tracked:
            summary.loc[wide[name].isna().any(axis=1).to_numpy(), [name, f"{name}_low", f"{name}_high"]] = (
                None
            )
        intervals = (
            f"Means of {seeds} training seeds, with 95% intervals." if seeds > 1 else "One training seed."
        )
        settings = settings | {"tracked": tracked, "actions": "deterministic", "intervals": intervals}
        return cls(settings, {"summary": summary, "history": history})

    @property
    def history(self) -> pd.DataFrame:
        return self.tables["history"]

    def plot(self, ax: Any = None, y: str | Sequence[str] | None = None) -> Any:
        """The tracked figures named in `y`, or all of them, against environment steps."""
        from matplotlib import ticker

        from jaxrobust.results import layout, marks, plots

        [ax] = layout.panels(ax, 1)
        names = [y] if isinstance(y, str) else y or self.settings["tracked"]
        for number, name in enumerate(names):
            name = plots.column(self.summary, name)
            marks.band(ax, self.summary["step"], self.summary, name, layout.text(name), number)
        ax.set(
            xlabel="training steps",
            ylabel=layout.text(names[0]) if len(names) == 1 else "value",
            title=plots.title(self),
        )
        ax.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        layout.legend(ax)
        return ax

    def brief(self) -> pd.DataFrame:
        table = self.summary[["step"]].map("{:,}".format)
        for name in self.settings["tracked"]:
            halves = self.summary[f"{name}_high"] - self.summary[name]
            pairs, form = zip(self.summary[name], halves, strict=True), number_format(self.summary[name])
            table[name] = [f"{value:{form}}" + f" ± {half:{form}}" * pd.notna(half) for value, half in pairs]
        return table
