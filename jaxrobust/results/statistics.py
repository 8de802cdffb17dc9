"""Estimates with 95% intervals, in closed form. Arrays are [groups, episodes], and NaN is a missing value.

A sample of episodes may have met none of a policy's rare failures. So its intervals allow for one more
episode, at either end of what is known to be possible: from a total of 0, where every episode starts, to any
that was seen.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxrobust.core.meanwhile import will_need
from jaxrobust.core.outcomes import Design

will_need("scipy.special")

CONFIDENCE = 0.95
INDEPENDENT = Design()
_REACH = 9  # Found by simulation, so that log-normal tails of 2 to 50 episodes are covered.

# Groups with no valid episode have NaN figures, which is no cause for a warning.
_quietly = np.errstate(invalid="ignore", divide="ignore")


class Estimate(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Sample(NamedTuple):
    """All that the interval of a mean needs."""

    value: np.ndarray
    error: np.ndarray  # The standard one.
    freedom: np.ndarray  # Of that error.
    size: np.ndarray  # How many episodes would have had to miss an outcome.
    least: np.ndarray  # The range in which such an outcome may lie.
    most: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, design: Design = INDEPENDENT) -> "Sample":
        size = np.count_nonzero(~np.isnan(values), -1) if values.dtype.kind == "f" else values.shape[-1]
        seen = np.fmin.reduce(values, -1).astype(float), np.fmax.reduce(values, -1).astype(float)
        return cls(*_mean_and_error(values, design), np.asarray(size), *seen)

    def from_zero(self, zero: float = 0) -> "Sample":
        """Its range reaches `zero`. Where nothing else was seen, it reaches one unit above that."""
        least, most = np.minimum(self.least, zero), np.maximum(self.most, zero)
        return self._replace(least=least, most=np.where(most > least, most, least + 1))

    def reaching(self, outcome: float) -> "Sample":
        return self._replace(least=np.fmin(self.least, outcome), most=np.fmax(self.most, outcome))

    def as_difference(self, first: "Sample", second: "Sample") -> "Sample":
        """It is that of these two, either of which may have an outcome that was not met."""
        ends = [end - second.value for end in (first.least, first.most)]
        ends += [first.value - end for end in (second.least, second.most)]
        return self._replace(least=np.min([self.least, *ends], 0), most=np.max([self.most, *ends], 0))

    @_quietly
    def estimate(self, confidence: Any = CONFIDENCE) -> Estimate:
        """Student's interval, or Gaffke's where that is wider, within the range."""
        _, low, high = student(self.value, self.error, self.freedom, confidence)
        low = np.minimum(low, self._with_one_at(self.least, (1 - confidence) / 2))
        high = np.maximum(high, self._with_one_at(self.most, (1 + confidence) / 2))
        return Estimate(self.value, np.maximum(low, self.least), np.minimum(high, self.most))

    def _with_one_at(self, end: np.ndarray, level: Any) -> np.ndarray:
        """A quantile of the Bayesian bootstrap's mean, by the beta distribution with its two moments.

        For outcomes of two values, that is exactly Clopper and Pearson's bound.
        """
        size, span, gap = self.size, self.most - self.least, end - self.value
        centre = self.value + gap / (size + 1)
        variance = (self.error**2 * (size - 1) + gap**2 / (size + 1)) * size / ((size + 1) * (size + 2))
        share = (centre - self.least) / span
        weight = share * (1 - share) * span**2 / variance - 1
        quantile = self.least + span * scipy.special.betaincinv(share * weight, (1 - share) * weight, level)
        return np.where(np.isnan(quantile), centre, quantile)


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
    """With Student's interval, for values that are themselves means, such as training seeds'."""
    return student(*_mean_and_error(values, design))


def episode_mean(values: np.ndarray, design: Design = INDEPENDENT) -> Estimate:
    return Sample.of(values, design).from_zero().estimate()


@_quietly
def difference(values: np.ndarray, others: np.ndarray, design: Design = INDEPENDENT) -> Sample:
    """Of their means: episode by episode if they are paired, and otherwise with Welch's error."""
    first, second = (Sample.of(x, design).from_zero() for x in (values, others))
    if design.paired:
        return Sample.of(values - others.astype(float), design).as_difference(first, second)
    variance, value = first.error**2 + second.error**2, first.value - second.value
    freedom = variance**2 / sum(each.error**4 / each.freedom for each in (first, second))
    freedom = np.where(variance > 0, freedom, first.freedom)
    return Sample(value, np.sqrt(variance), freedom, first.size, value, value).as_difference(first, second)


@_quietly
def trimmed_mean(values: np.ndarray, ordered: np.ndarray, low: Any, high: Any, design: Design) -> Sample:
    """The mean of the values ranked from `low` up to `high`, with Tukey and McLaughlin's error."""
    count, kept = (~np.isnan(values)).sum(-1), high - low
    at = np.stack([low, high - 1, 0 * low, count - 1], -1).clip(0)
    first, last, least, most = np.take_along_axis(ordered, at, -1).astype(float).T
    _, error, freedom = _mean_and_error(np.clip(values, first[:, None], last[:, None]), design)
    ranks = np.arange(ordered.shape[-1])
    value = np.sum(ordered, -1, float, where=(ranks >= low[:, None]) & (ranks < high[:, None])) / kept
    return Sample(value, error * count / kept, np.minimum(freedom, kept - 1), count, least, most).from_zero()


def interquartile_and_worst(
    values: np.ndarray, design: Design = INDEPENDENT, sign: int = 1
) -> tuple[Estimate, Estimate]:
    """With a `sign` of -1, higher values are worse."""
    count, ordered = (~np.isnan(values)).sum(-1), np.sort(values, -1)
    ranks = tail_ranks(count, sign)
    middle, tail = (trimmed_mean(values, ordered, low, high, design) for low, high in ranks)
    edge = np.take_along_axis(ordered, beyond_tail(count, sign)[:, None].clip(0), -1)[:, 0]
    return middle.estimate(), tail_estimate(tail, count, edge, sign)


def tail_ranks(count: Any, sign: int = 1) -> list[tuple[Any, Any]]:
    """The middle half, as `scipy.stats.trim_mean` cuts it, and the worst 5%, rounded up."""
    tail = -(-count // 20)
    return [(count // 4, count - count // 4), (0 * count, tail) if sign > 0 else (count - tail, count)]


def beyond_tail(count: Any, sign: int) -> Any:
    """A rank at which the true tail has surely ended."""
    rank = np.minimum(np.ceil(count / 20 + 2 * np.sqrt(count / 20) + 1).astype(int), count - 1)
    return rank if sign > 0 else count - 1 - rank


def tail_estimate(tail: Sample, count: Any, edge: np.ndarray, sign: int) -> Estimate:
    """An unseen failure would weigh on the tail's few episodes. A better one lies within `edge`.

    Where no total of 0 bounds it, the failure may lie beyond the worst seen: the farther, the wider the tail
    is and the fewer episodes it has.
    """
    whole, tail = tail, tail._replace(size=-(-count // 20))
    beyond = (tail.value - edge) * _REACH / np.maximum(tail.size, 1)
    if sign > 0:
        tail = tail._replace(least=tail.least + np.where(tail.least < 0, beyond, 0))
    else:
        tail = tail._replace(most=tail.most + np.where(tail.most > 0, beyond, 0))
    near = tail._replace(most=edge.astype(float)) if sign > 0 else tail._replace(least=edge.astype(float))
    (_, *own), (_, *usual) = near.estimate(), whole.estimate()
    return Estimate(tail.value, np.minimum(own[0], usual[0]), np.maximum(own[1], usual[1]))


@_quietly
def rate(flags: np.ndarray, design: Design = INDEPENDENT, confidence: float = CONFIDENCE) -> Estimate:
    """With Wilson's interval. Under another design it counts the independent episodes worth as much."""
    count: Any = flags.shape[-1]
    share = np.count_nonzero(flags, -1) / count
    if design.weights is not None or design.repeats > 1 or design.replicates > 1:
        share, error, freedom = _mean_and_error(flags.astype(float), design)
        spread = error * scipy.special.stdtrit(freedom, (1 + CONFIDENCE) / 2) / _z(CONFIDENCE)
        weights = np.ones(count) if design.weights is None else design.weights
        count = np.where(
            spread > 1e-12, share * (1 - share) / spread**2, weights.sum() ** 2 / (weights**2).sum()
        )
    return wilson(share, count, confidence)


def wilson(share: Any, count: Any, confidence: float = CONFIDENCE) -> Estimate:
    z = _z(confidence)
    centre, scale = share + z**2 / (2 * count), 1 + z**2 / count
    half = z * np.sqrt(np.maximum(share * (1 - share), 0) / count + z**2 / (4 * count**2))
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


def student(
    value: np.ndarray, error: np.ndarray, freedom: np.ndarray, confidence: Any = CONFIDENCE
) -> Estimate:
    half = error * scipy.special.stdtrit(freedom, (1 + confidence) / 2)
    return Estimate(value, value - half, value + half)


def _z(confidence: float) -> float:
    return float(scipy.special.ndtri((1 + confidence) / 2))
