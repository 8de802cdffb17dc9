"""Figures across training seeds, with the seed as the unit."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from jaxrobust.core.outcomes import Design
from jaxrobust.results import statistics
from jaxrobust.results.statistics import Estimate
from jaxrobust.results.summary import COUNTS, flatten


def across_seeds(
    by_seed: pd.DataFrame, keys: list[str], labels: list[str], returns: Iterable[np.ndarray], sign: int
) -> pd.DataFrame:
    """A row for each group of `keys`, which its `labels` describe. `returns` has its [seeds, episodes].

    All seeds meet the same episodes, so their spread does not show the episodes' own sampling error.
    An interval is therefore never narrower than the seeds' own are on average.
    """
    groups = by_seed.drop(columns="train_seed").groupby(keys, sort=False, observed=True, dropna=False)
    figures = [name for name in by_seed if name not in (*keys, *labels, "train_seed")]
    summary = groups[labels].first().join(groups.size().rename("train_seeds"))
    summary = summary.join(groups[figures].mean())
    summary[list(COUNTS)] = groups[list(COUNTS)].sum()
    for name in [name for name in figures if f"{name}_low" in figures]:
        _, low, high = statistics.mean(_padded(groups[name].agg(list)))
        least, most = _range(name, by_seed)
        summary[f"{name}_low"] = np.fmin(summary[f"{name}_low"], np.maximum(low, least))
        summary[f"{name}_high"] = np.fmax(summary[f"{name}_high"], np.minimum(high, most))
    own_errors = (
        groups[f"mean_return_{end}"].mean() - groups["mean_return"].mean() for end in ("low", "high")
    )
    for row, (own, below, above) in enumerate(zip(returns, *own_errors, strict=True)):
        if len(own) > 1:
            for name, values in flatten(_tails(own, below, above, sign)).items():
                summary.iloc[row, summary.columns.get_loc(name)] = values[0]
    return summary.reset_index()


def spread_across_seeds(table: pd.DataFrame, keys: Sequence[str], figure: str) -> pd.DataFrame:
    """For each group of `keys`, how the seeds' own `figure` varies. `seeds` counts those that have one."""
    groups = table.groupby(list(keys), sort=False, observed=True)[figure]
    spread = groups.agg(seeds="count", least="min", median="median", most="max", std="std")
    return spread.assign(**flatten({"mean": statistics.mean(_padded(groups.agg(list)))})).reset_index()


def _tails(returns: np.ndarray, below: float, above: float, sign: int) -> dict[str, Estimate]:
    """The IQM of the seeds' means, as rliable has it, and the worst of all their episodes together."""
    means = statistics.moments(returns)[1][None]
    count = (~np.isnan(means)).sum(-1)
    middle = statistics.trimmed_mean(means, np.sort(means), *statistics.tail_ranks(count)[0], Design())
    value, low, high = statistics.student(*middle[:3])
    pooled = returns.reshape(1, -1)
    least, most = np.fmin(np.fmin.reduce(pooled, -1), 0), np.fmax(np.fmax.reduce(pooled, -1), 0)
    low, high = np.fmin(low, value + below).clip(least), np.fmax(high, value + above).clip(max=most)
    worst = statistics.interquartile_and_worst(pooled, Design(replicates=len(returns)), sign)[1]
    return {"iqm_return": Estimate(value, low, high), "worst5_return": worst}


def _range(name: str, by_seed: pd.DataFrame) -> tuple[float, float]:
    """What is known to be possible: from 0 to any seed's figure, under any condition."""
    if name.endswith("_rate"):
        return 0, 1
    seen = by_seed[[name, f"{name}_low", f"{name}_high"]].stack()
    return (-np.inf, np.inf) if name == "difference" else (min(seen.min(), 0), max(seen.max(), 0))


def _padded(lists: pd.Series) -> np.ndarray:
    return np.array(list(itertools.zip_longest(*lists, fillvalue=np.nan)), float).T
