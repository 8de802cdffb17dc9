"""The summary table: a row of figures for each group of episodes."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxrobust.core.endings import Ending
from jaxrobust.core.outcomes import Block, Design, Outcomes, Reader, cut_up, runs
from jaxrobust.results import statistics
from jaxrobust.results.statistics import Estimate, Sample

COUNTS = ("episodes", "invalid")
_CORE = ("episode_return", "length", "ending", "success")
_PIECE = 1 << 20  # Episodes summarised at once, which bounds the temporary arrays.


class Moments(NamedTuple):
    size: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    least: np.ndarray
    most: np.ndarray

    def sample(self) -> Sample:
        return Sample(self.mean, np.sqrt(self.variance / self.size), self.size - 1, self.size, *self[3:])


def pieces(conditions: int, episodes: int) -> Iterator[Block]:
    """Runs of consecutive rows of the episodes' table, each small enough to work on."""
    return runs(conditions, episodes, _PIECE)


def summarize(
    read: Reader, episodes: int, design: Design, exact: np.ndarray, baseline: bool, sign: int
) -> dict[str, np.ndarray]:
    """Figures by name, for each condition. The `exact` ones get no intervals. A cost's `sign` is -1.

    The arithmetic is the same whether `read` takes the outcomes from memory or from disk.
    """
    independent = design.weights is None and design.repeats == design.replicates == 1
    sample = _Episodes(read, episodes, baseline, sign)
    across, blocks = max(_PIECE // episodes, 1), []
    for conditions, _ in cut_up(slice(0, len(exact)), slice(0, 1), across, 1):
        long = independent and design.paired and episodes > _PIECE
        figures = sample.in_pieces(conditions) if long else sample.at_once(conditions, design)
        blocks.append(flatten(figures, exact[conditions]))
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    return {"episodes": np.full(len(exact), episodes), **columns}


def flatten(figures: Mapping[str, Any], exact: Any = False) -> dict[str, np.ndarray]:
    """Each estimate as three columns: `name`, `name_low` and `name_high`."""
    columns = {}
    for name, figure in figures.items():
        columns[name] = figure.value if isinstance(figure, Estimate) else figure
        if isinstance(figure, Estimate):
            columns[f"{name}_low"] = np.where(exact, np.nan, figure.low)
            columns[f"{name}_high"] = np.where(exact, np.nan, figure.high)
    return columns


def without_differences(
    figures: Mapping[str, Any], no_effect: Any, undisturbed: Any
) -> dict[str, np.ndarray]:
    """The difference is exactly 0 where nothing was disturbed.

    There is none where a disturbance had no effect, as one of 0 would read as robustness.
    """
    value, columns = figures["difference"], {}
    for name in "difference", "difference_low", "difference_high":
        own = np.where(undisturbed & ~np.isnan(figures[name]), value, figures[name])
        columns[name] = np.where(no_effect, np.nan, own)
    return columns | {"no_effect": no_effect}


class _Statistic(NamedTuple):
    """A figure from all of its values or, if they are independent, from their `Moments`."""

    of_values: Callable[[np.ndarray, Design], Any]
    of_moments: Callable[[Moments], Any]


def _mean_from(zero: float) -> _Statistic:
    return _Statistic(
        lambda x, design: Sample.of(x, design).from_zero(zero).estimate(),
        lambda x: x.sample().from_zero(zero).estimate(),
    )


_MEAN, _LENGTH = _mean_from(0), _mean_from(1)
_RATE = _Statistic(statistics.rate, lambda x: statistics.wilson(x.mean, x.size))
_COUNT = _Statistic(lambda x, _: np.count_nonzero(x, -1), lambda x: np.rint(x.size * x.mean).astype(int))
_AVERAGE = _Statistic(lambda x, _: statistics.moments(x)[1], lambda x: x.mean)
_DEVIATION = _Statistic(lambda x, _: np.sqrt(statistics.moments(x)[2]), lambda x: np.sqrt(x.variance))


def _quantities(outcomes: Outcomes, weighted: bool) -> Iterator[tuple[str, _Statistic, np.ndarray]]:
    """Each column but the tails and the difference: its name, its statistic, and the values it is of."""
    ending, returns, success = outcomes["ending"], outcomes["episode_return"], outcomes.get("success")
    invalid = ending >= Ending.INVALID.value
    yield "mean_return", _MEAN, returns
    yield "std_return", _DEVIATION, returns
    yield "mean_length", _LENGTH, outcomes["length"]
    yield "terminated_rate", _RATE, ending == Ending.TERMINATED.value
    yield "invalid", _COUNT, invalid
    if success is not None:
        yield "success_rate", _RATE, success
    if weighted:
        yield "weighted_return", _MEAN, returns
        if success is not None:
            yield "weighted_success_rate", _RATE, success
    measures = {name: x for name, x in outcomes.items() if name not in _CORE and x.ndim == 2}
    for name, values in measures.items():
        if values.dtype == bool:
            yield f"{name}_rate", _RATE, values & ~invalid
            continue
        values = np.where(invalid, np.nan, values)
        yield f"mean_{name}", _MEAN, values
        yield f"std_{name}", _DEVIATION, values
        # A mean over the episodes that recovered, say, misleads without their share.
        yield f"{name}_defined_rate", _AVERAGE, ~np.isnan(values)
    if success is not None:
        yield "std_length", _DEVIATION, outcomes["length"]
        for name, values in {"length": outcomes["length"], **measures}.items():
            values = np.where(success, values, np.nan)
            yield f"mean_{name}_on_success", _AVERAGE, values
            yield f"std_{name}_on_success", _DEVIATION, values


class _Episodes:
    def __init__(self, read: Reader, episodes: int, baseline: bool, sign: int) -> None:
        self._read, self._episodes, self._has_baseline, self._sign = read, episodes, baseline, sign

    def at_once(self, conditions: slice, design: Design) -> dict[str, Any]:
        episodes, plain = slice(0, self._episodes), dataclasses.replace(design, weights=None)
        outcomes = self._read(conditions, episodes)
        returns, baseline = outcomes["episode_return"], self._baseline(episodes)
        figures = {
            name: statistic.of_values(values, design if name.startswith("weighted_") else plain)
            for name, statistic, values in _quantities(outcomes, design.weights is not None)
        }
        gap = None if baseline is None else statistics.difference(returns, baseline, plain)
        return _in_order(figures, *statistics.interquartile_and_worst(returns, plain, self._sign), gap)

    def in_pieces(self, condition: slice) -> dict[str, Any]:
        """For one condition of independent episodes. Only the returns are held, for their ranks."""
        seen: dict[str, tuple[_Statistic, list[Moments]]] = {}
        baselines, gaps = [], []
        for _, episodes in pieces(1, self._episodes):
            outcomes = self._read(condition, episodes)
            if not seen:
                returns = np.empty(self._episodes, outcomes["episode_return"].dtype)
            returns[episodes] = outcomes["episode_return"][0]
            for name, statistic, values in _quantities(outcomes, weighted=False):
                seen.setdefault(name, (statistic, []))[1].append(_moments(values))
            if (baseline := self._baseline(episodes)) is not None:
                baselines.append(_moments(baseline))
                gaps.append(_moments(outcomes["episode_return"] - baseline.astype(float)))
        returns.sort()
        count = np.searchsorted(returns, returns.dtype.type(np.nan))[None]
        ordered, gap = returns[: count[0]], None
        with np.errstate(invalid="ignore", divide="ignore"):
            figures = {name: kind.of_moments(_pooled(parts)) for name, (kind, parts) in seen.items()}
            ranks = statistics.tail_ranks(int(count[0]), self._sign)
            middle, tail = (_trimmed_mean(ordered, *each) for each in ranks)
            if gaps:
                sides = (_pooled(each).sample().from_zero() for each in (seen["mean_return"][1], baselines))
                gap = _pooled(gaps).sample().as_difference(*sides)
        edge = returns[statistics.beyond_tail(count, self._sign)]
        return _in_order(
            figures, middle.estimate(), statistics.tail_estimate(tail, count, edge, self._sign), gap
        )

    def _baseline(self, episodes: slice) -> np.ndarray | None:
        return self._read(slice(0, 1), episodes)["episode_return"] if self._has_baseline else None


def _in_order(
    figures: dict[str, Any], middle: Estimate, worst: Estimate, gap: Sample | None
) -> dict[str, Any]:
    first = {name: figures[name] for name in ("mean_return", "std_return")}
    first |= {"iqm_return": middle, "worst5_return": worst}
    return first | ({} if gap is None else {"difference": gap.estimate()}) | figures


def _moments(values: np.ndarray) -> Moments:
    ends = np.fmin.reduce(values, -1).astype(float), np.fmax.reduce(values, -1).astype(float)
    if values.dtype != bool:
        return Moments(*statistics.moments(values), *ends)
    count = np.full(len(values), values.shape[-1])
    share = np.count_nonzero(values, -1) / count
    return Moments(count, share, share * (1 - share) * count / np.maximum(count - 1, 1), *ends)


def _pooled(parts: list[Moments]) -> Moments:
    """The moments of all the parts together. A part may be empty, and so have a NaN mean."""
    counts, means, variances, least, most = (np.stack(figure, -1) for figure in zip(*parts, strict=True))
    count = counts.sum(-1)
    mean = np.sum(counts * means, -1, where=counts > 0) / count
    within = np.sum((counts - 1) * variances, -1, where=counts > 1)
    between = np.sum(counts * (means - mean[:, None]) ** 2, -1, where=counts > 0)
    variance = (within + between) / np.where(count > 1, count - 1, np.nan)
    return Moments(count, mean, variance, np.fmin.reduce(least, -1), np.fmax.reduce(most, -1))


def _trimmed_mean(ordered: np.ndarray, low: int, high: int) -> Sample:
    """`statistics.trimmed_mean` for one long sorted sample, without a copy of it."""
    if low == high:
        return Sample(*np.full((6, 1), np.nan))
    kept = [_moments(ordered[None, low:high][piece]) for piece in pieces(1, high - low)]
    # Values beyond the ends count as the ends.
    ends = [(low, ordered[low]), (len(ordered) - high, ordered[high - 1])]
    whole = _pooled([*kept, *(Moments(*np.array([[n], [x], [0], [x], [x]])) for n, x in ends)])
    error, freedom = np.sqrt(whole.variance * whole.size) / (high - low), np.array([high - low - 1])
    return Sample(
        _pooled(kept).mean, error, freedom, whole.size, *ordered[[0, -1], None].astype(float)
    ).from_zero()
