"""Estimates with 95% intervals, in closed form. Arrays are [groups, episodes], and NaN is a missing value."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxrobust.core.outcomes import Design

CONFIDENCE = 0.95
_Z = float(special.ndtri((1 + CONFIDENCE) / 2))

# Groups with no valid episode have NaN figures, which is no cause for a warning.
_quietly = np.errstate(invalid="ignore", divide="ignore")


class Estimate(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


INDEPENDENT = Design()


@_quietly
def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The count, mean and sample variance along the last axis."""
    count, total = np.full(values.shape[:-1], values.shape[-1]), np.sum(values, -1, float)
    missing = np.isnan(values) if np.isnan(total).any() else None
    if missing is not None:
        count, total = count - missing.sum(-1), np.sum(values, -1, float, where=~missing)
    deviations = values - (total / count)[..., None]
    if missing is not None:
        deviations[missing] = 0
    squares = np.einsum("...i,...i", deviations, deviations)
    return count, total / count, squares / np.where(count > 1, count - 1, np.nan)


def mean(values: np.ndarray, design: Design = INDEPENDENT) -> Estimate:
    """With Student's interval."""
    return student(*_mean_and_error(values, design))


@_quietly
def difference(values: np.ndarray, others: np.ndarray, design: Design = INDEPENDENT) -> Estimate:
    """Of their means: episode by episode if they are paired, and otherwise with Welch's interval."""
    if design.paired:
        return mean(values - others.astype(float), design)
    (one, *first), (other, *second) = (_mean_and_error(x, design) for x in (values, others))
    variance = first[0] ** 2 + second[0] ** 2
    freedom = variance**2 / sum(error**4 / own for error, own in (first, second))
    return student(one - other, np.sqrt(variance), np.where(variance > 0, freedom, first[1]))


@_quietly
def trimmed_mean(values: np.ndarray, ordered: np.ndarray, low: Any, high: Any, design: Design) -> Estimate:
    """The mean of the values ranked from `low` up to `high`, with Tukey and McLaughlin's interval."""
    count, kept = (~np.isnan(values)).sum(-1), high - low
    ends = np.take_along_axis(ordered, np.stack([low, high - 1], -1).clip(0), -1).astype(float)
    _, error, freedom = _mean_and_error(np.clip(values, ends[:, :1], ends[:, 1:]), design)
    ranks = np.arange(ordered.shape[-1])
    value = np.sum(ordered, -1, float, where=(ranks >= low[:, None]) & (ranks < high[:, None])) / kept
    return student(value, error * count / kept, np.minimum(freedom, kept - 1))


def interquartile_and_worst(values: np.ndarray, design: Design = INDEPENDENT) -> tuple[Estimate, Estimate]:
    count, ordered = (~np.isnan(values)).sum(-1), np.sort(values, -1)
    middle, worst = (trimmed_mean(values, ordered, low, high, design) for low, high in tail_ranks(count))
    return middle, worst


def tail_ranks(count: Any) -> list[tuple[Any, Any]]:
    """The middle half, as `scipy.stats.trim_mean` cuts it, and the lowest 5%, rounded up."""
    return [(count // 4, count - count // 4), (0 * count, -(-count // 20))]


@_quietly
def rate(flags: np.ndarray, design: Design = INDEPENDENT) -> Estimate:
    """With Wilson's interval. Under another design it counts the independent episodes worth as much."""
    count: Any = flags.shape[-1]
    share = np.count_nonzero(flags, -1) / count
    if design.weights is not None or design.repeats > 1 or design.replicates > 1:
        share, error, freedom = _mean_and_error(flags.astype(float), design)
        spread = error * special.stdtrit(freedom, (1 + CONFIDENCE) / 2) / _Z
        weights = np.ones(count) if design.weights is None else design.weights
        count = np.where(
            spread > 1e-12, share * (1 - share) / spread**2, weights.sum() ** 2 / (weights**2).sum()
        )
    return wilson(share, count)


def wilson(share: Any, count: Any) -> Estimate:
    centre, scale = share + _Z**2 / (2 * count), 1 + _Z**2 / count
    half = _Z * np.sqrt(np.maximum(share * (1 - share), 0) / count + _Z**2 / (4 * count**2))
    low, high = (centre - half) / scale, (centre + half) / scale
    return Estimate(share, np.where(share > 0, low, 0.0), np.where(share < 1, high, 1.0))


@_quietly
def _mean_and_error(values: np.ndarray, design: Design) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, its standard error, and the degrees of freedom of that error."""
    if design.replicates > 1:
        blocks = moments(values.reshape(len(values), design.replicates, -1))[1]
        count, _, variance = moments(blocks)
        return moments(values)[1], np.sqrt(variance / count), count - 1
    if design.weights is None and design.repeats == 1:
        count, average, variance = moments(values)
        return average, np.sqrt(variance / count), count - 1
    weights = np.where(np.isnan(values), 0, 1.0 if design.weights is None else design.weights)
    weights /= weights.sum(-1, keepdims=True)
    average = np.where(weights.sum(-1) > 0, np.nansum(weights * values, -1), np.nan)
    # With no repeats, the spread between starts stands in for the spread at each, which it bounds.
    strata = (len(values), -1, design.repeats if design.repeats > 1 else values.shape[-1])
    count, _, variance = moments(values.reshape(strata))
    if design.repeats == 1:
        variance = (
            np.nansum(weights * (values - average[:, None]) ** 2, -1, keepdims=True) * count / (count - 1)
        )
    squared_error = np.nansum((weights**2).reshape(strata).sum(-1) * variance, -1)
    return average, np.sqrt(squared_error), np.maximum(count - 1, 0).sum(-1)


def student(value: np.ndarray, error: np.ndarray, freedom: np.ndarray) -> Estimate:
    half = error * special.stdtrit(freedom, (1 + CONFIDENCE) / 2)
    return Estimate(value, value - half, value + half)
