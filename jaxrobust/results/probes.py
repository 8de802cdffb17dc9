"""Scores of single decisions, inside and outside the states that a policy was trained on."""

from typing import Any

import numpy as np
import pandas as pd

from jaxrobust.core.errors import whole_number
from jaxrobust.results import statistics
from jaxrobust.results.result import BaseResult
from jaxrobust.results.summary import flatten, without_differences

REGIONS = ("within", "outside")


class ProbeResult(BaseResult, kind="probe"):
    """`summary` is indexed `within` and `outside`.

    After a sweep it is indexed by condition first, and all arrays but `states` and `distances` gain a
    leading axis of conditions.
    """

    derived, one_panel = ("by_distance",), True
    main_figure, row_keys = "mean_score", ("condition", "region")

    @property
    def states(self) -> np.ndarray:
        """[probes, state channels], those within distribution first."""
        return self.arrays["states"]

    @property
    def distances(self) -> np.ndarray:
        """[probes]: the L∞ distance from the unit cube."""
        return self.arrays["distances"]

    @property
    def optimal_actions(self) -> np.ndarray:
        return self.arrays["optimal_actions"]

    @property
    def actions(self) -> np.ndarray:
        """As the environment got them, disturbances included."""
        return self.arrays["actions"]

    @property
    def scores(self) -> np.ndarray:
        return self.arrays["scores"]

    @property
    def regrets(self) -> np.ndarray:
        """Exact, since the optimal action scores 1."""
        return 1 - self.scores

    @property
    def by_distance(self) -> pd.DataFrame:
        """The outside probes in five equal bands of distance."""
        return self.distance_table(5)

    def distance_table(self, bands: int) -> pd.DataFrame:
        within, reach = self.settings["within"], self.settings["reach"]
        edges = np.linspace(0, reach, whole_number("bands", bands, most=1000) + 1)
        band = np.digitize(self.distances[within:], edges[1:-1])
        scores = np.atleast_2d(self.scores)[:, within:]
        groups = {f"{edges[i]:.3g}–{edges[i + 1]:.3g}": band == i for i in range(bands if reach else 1)}
        table = score_table(scores, groups, "distance", self.settings, {})
        repeats = len(table) // len(groups)
        table.insert(0, "distance_high", np.tile(edges[1 : len(groups) + 1], repeats))
        table.insert(0, "distance_low", np.tile(edges[: len(groups)], repeats))
        return table if reach else table.iloc[:0]

    def plot(self, ax: Any = None) -> Any:
        """The score against the distance from the training distribution."""
        from jaxrobust.results import plots

        return plots.probes(self, ax)


def score_table(
    scores: np.ndarray,
    groups: dict[str, Any],
    index: str,
    settings: dict[str, Any],
    measures: dict[str, np.ndarray],
) -> pd.DataFrame:
    """A row for each condition and each group of probes, from arrays [conditions, probes]."""
    columns = [
        flatten(
            _figures(scores[:, chosen], {n: x[:, chosen] for n, x in measures.items()}, settings["baseline"])
        )
        for chosen in groups.values()
    ]
    table = {name: np.stack([column[name] for column in columns], 1).ravel() for name in columns[0]}
    if "no_effect" in settings:
        is_baseline = np.arange(len(table["probes"])) < len(groups)
        table |= without_differences(table, np.repeat(settings["no_effect"], len(groups)), is_baseline)
    if "condition" not in settings["keys"]:
        return pd.DataFrame(table, pd.Index(list(groups), name=index))
    labels = [(condition, group) for condition in settings["conditions"] for group in groups]
    return pd.DataFrame(table, pd.MultiIndex.from_tuples(labels, names=["condition", index]))


def _figures(scores: np.ndarray, measures: dict[str, np.ndarray], baseline: bool) -> dict[str, Any]:
    counts = {"probes": np.full(len(scores), scores.shape[1]), "invalid": np.isnan(scores).sum(-1)}
    if not scores.size:
        scores = np.full((len(scores), 1), np.nan)
    mean = statistics.episode_mean(scores)
    figures = {**counts, "mean_score": mean, "mean_regret": 1 - mean.value}
    figures["iqm_score"], figures["worst5_score"] = statistics.interquartile_and_worst(scores)
    for name, values in measures.items():
        is_rate = values.dtype == bool
        if not values.size:
            estimate = mean  # Which is NaN.
        else:
            estimate = (
                statistics.rate(values & ~np.isnan(scores))
                if is_rate
                else statistics.episode_mean(np.where(np.isnan(scores), np.nan, values))
            )
        figures[f"{name}_rate" if is_rate else f"mean_{name}"] = estimate
    return figures | (
        {"difference": statistics.difference(scores, scores[:1]).estimate()} if baseline else {}
    )
