"""Figures across tasks and seeds, as Agarwal et al. (2021) define them. Scores are [..., seeds, tasks]."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy

from jaxrobust.results.display import with_interval
from jaxrobust.results.result import BaseResult
from jaxrobust.results.statistics import CONFIDENCE, Estimate

VIEWS = ("nominal", "average", "worst")
FIGURES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "iqm": lambda scores: scipy.stats.trim_mean(_runs(scores), 0.25, axis=-1),
    "mean": lambda scores: scores.mean((-2, -1)),
    "median": lambda scores: np.median(scores.mean(-2), -1),
    "optimality_gap": lambda scores: 1 - np.minimum(scores, 1).mean((-2, -1)),
}
_TITLES = {"iqm": "IQM", "mean": "mean", "median": "median", "optimality_gap": "optimality gap"}
_RESAMPLES, _AT_ONCE = 4000, 200


def improvement(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The chance that a seed of `first` outscores one of `second` on a task. A tie is half."""
    return (np.sign(first[..., :, None, :] - second[..., None, :, :]).mean((-3, -2, -1)) + 1) / 2


def profile(thresholds: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return (_runs(scores)[..., None] > thresholds).mean(-2)


def bootstrapped(
    figure: Callable[..., np.ndarray], seed: int, *scores: np.ndarray, limits: tuple[Any, Any] = (None, None)
) -> Estimate:
    """With the percentile interval of a bootstrap that draws seeds within each task, widened for few seeds.

    One seed gives none.
    """
    value, generator = figure(*scores), np.random.default_rng(seed)
    if max(map(len, scores)) == 1:
        return Estimate(value, value * np.nan, value * np.nan)

    def drawn(own: np.ndarray) -> np.ndarray:
        return own[generator.integers(len(own), size=(_AT_ONCE, *own.shape)), np.arange(own.shape[1])]

    values = np.concatenate([figure(*map(drawn, scores)) for _ in range(_RESAMPLES // _AT_ONCE)])
    ends = np.quantile(values, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return Estimate(value, *np.clip(value + (ends - value) * max(map(_widening, scores)), *limits))


def _widening(scores: np.ndarray) -> float:
    """The bootstrap takes its few seeds for all there are. So its interval is to be as wide as Student's."""
    seeds = len(scores)
    if seeds == 1 or not (variances := scores.var(0)).any():
        return 1
    freedom = (seeds - 1) * variances.sum() ** 2 / (variances**2).sum()  # Satterthwaite's.
    # With so few seeds in all, even the extreme resamples lie nearer than a normal curve's ends.
    reach = min(scipy.special.ndtri(level := (1 + CONFIDENCE) / 2), np.sqrt(scores.size))
    return np.sqrt(seeds / (seeds - 1)) * scipy.special.stdtrit(freedom, level) / reach


class Aggregate(BaseResult, kind="aggregate"):
    """`summary` has a row for each policy under the nominal, the average and the worst condition."""

    @property
    def scores(self) -> pd.DataFrame:
        """Each training seed's normalised score on each task."""
        return self.tables["scores"]

    @property
    def improvements(self) -> pd.DataFrame:
        """For each pair of policies, the probability that the first is better."""
        return self.tables["improvements"]

    @property
    def profiles(self) -> pd.DataFrame:
        """The share of scores above each threshold."""
        return self.tables["profiles"]

    def headline(self) -> list[str]:
        return [f"{', '.join(self.settings['references'])}. {self.settings['intervals']}"]

    def brief(self) -> pd.DataFrame:
        table = self.summary[["condition", "policy"]].copy()
        for name, title in _TITLES.items():
            rows = self.summary[[name, f"{name}_low", f"{name}_high"]].to_numpy(float)
            table[title] = [with_interval(value, low, high, "z.3f") for value, low, high in rows]
        return table

    def plot(self, ax: Any = None, y: str = "iqm") -> Any:
        """One of the summary's figures, in a panel for each condition. `ax` and the result are arrays."""
        from jaxrobust.results import plots

        y = plots.column(self.summary, y)
        return self._ranges(
            ax, self.summary, self.summary["policy"], y, f"{_TITLES.get(y, y)} of normalised scores"
        )

    def plot_improvements(self, ax: Any = None) -> Any:
        rows = self.improvements
        labels = rows["policy"] + " over " + rows["reference"]
        axes = self._ranges(ax, rows, labels, "probability", "probability of improvement")
        for each in axes:
            each.axvline(0.5, color="0.4", linestyle="--", linewidth=1)
        return axes

    def plot_profiles(self, ax: Any = None) -> Any:
        from jaxrobust.results import plots

        views = self.profiles.groupby("condition", sort=False)
        axes = plots.panels(ax, len(views), size=(3.8, 3.2), sharex=True, sharey=True)
        for each, (view, table) in zip(axes, views, strict=True):
            for name, rows in table.groupby("policy", sort=False):
                (line,) = each.step(rows["threshold"], rows["share"], where="post", label=plots.text(name))
                edges = rows["threshold"], rows["share_low"], rows["share_high"]
                each.fill_between(*edges, step="post", color=line.get_color(), alpha=0.15, linewidth=0)
            each.set(title=f"{view} condition", xlabel="normalised score")
        axes[0].set_ylabel("share of runs above it, with 95% band")
        plots.legend(axes[0])
        return axes

    def figures(self) -> dict[str, Any]:
        axes = {name: self.plot(y=name) for name in ("iqm", "optimality_gap")}
        axes |= {"improvements": self.plot_improvements()} if len(self.improvements) else {}
        return {name: each[0].figure for name, each in (axes | {"profiles": self.plot_profiles()}).items()}

    def _ranges(self, ax: Any, table: pd.DataFrame, labels: pd.Series, y: str, title: str) -> Any:
        from jaxrobust.results import plots

        views, names = table.groupby("condition", sort=False), list(labels.unique())
        axes = plots.panels(ax, len(views), size=(3.8, 1.4 + 0.35 * len(names)), sharex=True, sharey=True)
        for each, (view, rows) in zip(axes, views, strict=True):
            each.hlines(range(len(rows)), rows[f"{y}_low"], rows[f"{y}_high"])
            each.plot(rows[y], range(len(rows)), "o")
            each.set_yticks(range(len(names)), map(plots.text, names))
            each.set(title=f"{view} condition", ylim=(len(names) - 0.5, -0.5))
        axes[len(axes) // 2].set_xlabel(f"{title}, with 95% interval")
        return axes


def _runs(scores: np.ndarray) -> np.ndarray:
    return scores.reshape(*scores.shape[:-2], -1)
