"""Statistics of one policy against another, with the training seed as the unit."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy

from jaxrobust.results import statistics
from jaxrobust.results.statistics import CONFIDENCE, Estimate
from jaxrobust.results.summary import flatten

_MOST_THRESHOLDS = 500
_UPPER = (1 + CONFIDENCE) / 2


def paired_difference(
    first: np.ndarray, second: np.ndarray, exact: bool = False, paired: bool = True
) -> Estimate:
    """The difference of two means [seeds, episodes], whose seeds are independent and episodes shared.

    Its variance is each side's between seeds, plus that of the paired difference between episodes, unless
    they are `exact`. The degrees of freedom are Satterthwaite's.
    """
    runs = [statistics.moments(values)[1] for values in (first, second)]
    ours, theirs = statistics.moments(first.T)[1], statistics.moments(second.T)[1]
    episodes = [] if exact else [ours - theirs] if paired else [ours, theirs]
    samples = [statistics.moments(x) for x in runs + episodes]
    parts = [(variance / count, count - 1) for count, _, variance in samples if count > 1]
    value = samples[0][1] - samples[1][1]
    variance = sum(part for part, _ in parts)
    if not variance:
        return Estimate(value, value, value) if parts else _without_interval(value)
    freedom = 1 / sum((part / variance) ** 2 / freedom for part, freedom in parts)
    half = np.sqrt(variance) * scipy.special.stdtrit(freedom, _UPPER)
    return Estimate(value, value - half, value + half)


def improvement_probability(first: np.ndarray, second: np.ndarray) -> Estimate:
    """The chance that a seed of `first` outscores one of `second`, from scores [seeds, tasks]. A tie is half.

    The interval is Newcombe's score interval for the Mann-Whitney statistic, with a continuity
    correction. Unlike a bootstrap's, it does not collapse when a few seeds all happen to win.
    """
    m, n = len(first), len(second)
    ranks = scipy.stats.rankdata(np.concatenate([first, second]), axis=0)
    share = (ranks[:m].sum(0).mean() - m * (m + 1) / 2) / (m * n)
    if m == n == 1:  # One seed each says nothing of the chance, however they compare.
        return _without_interval(share * np.nan)
    if min(m, n) == 1:  # One side is a fixed agent, so this is a plain rate.
        return statistics.wilson(share, m * n)

    def excess(p: float) -> float:
        variance = p * (1 - p) * (1 + ((m + n) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))) / (m * n)
        return max(abs(share - p) - 0.5 / (m * n), 0) ** 2 - scipy.special.ndtri(_UPPER) ** 2 * variance

    inside = np.clip(share, 1e-12, 1 - 1e-12)
    low, high = (scipy.optimize.brentq(excess, end, inside) if excess(end) > 0 else end for end in (0.0, 1.0))
    return Estimate(share, np.asarray(low), np.asarray(high))


def performance_profiles(scores: Mapping[str, np.ndarray], sign: int = 1) -> pd.DataFrame:
    """For each policy's scores [seeds, tasks], the share above each threshold, or below it for a cost.

    Wilson's interval counts the seeds alone, since one seed's scores on several tasks are not independent.
    """
    scores = {name: sign * values for name, values in scores.items()}
    pooled = np.concatenate([values.ravel() for values in scores.values()])
    thresholds = np.unique(pooled[np.isfinite(pooled)])
    if len(thresholds) > _MOST_THRESHOLDS:
        thresholds = np.quantile(thresholds, np.linspace(0, 1, _MOST_THRESHOLDS), method="nearest")
    thresholds = np.concatenate([np.nextafter(thresholds[:1], -np.inf), thresholds])
    tables = []
    for name, values in scores.items():
        share = 1 - np.searchsorted(np.sort(values.ravel()), thresholds, side="right") / values.size
        figures = flatten({"share": statistics.wilson(share, len(values))}, exact=len(values) == 1)
        tables.append(pd.DataFrame({"policy": name, "threshold": sign * thresholds, **figures}))
    return pd.concat(tables, ignore_index=True)


def _without_interval(value: np.ndarray) -> Estimate:
    return Estimate(value, value * np.nan, value * np.nan)
