"""The summary table: a row of figures for each group of episodes."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxrobust.core.endings import Ending
from jaxrobust.core.outcomes import Block, Design, Outcomes, Reader, cut_up, runs
from jaxrobust.results import statistics
from jaxrobust.results.statistics import Estimate

COUNTS = ("episodes", "invalid")
_CORE = ("episode_return", "length", "ending", "success")
_PIECE = 1 << 20  # Episodes summarised at once, which bounds the temporary arrays.

Moments = tuple[np.ndarray, np.ndarray, np.ndarray]  # The count, the mean and the sample variance.


def pieces(conditions: int, episodes: int) -> Iterator[Block]:
    """Runs of consecutive rows of the episodes' table, each small enough to work on."""
    return runs(conditions, episodes, _PIECE)


def summarize(
    read: Reader, episodes: int, design: Design, exact: np.ndarray, baseline: bool
) -> dict[str, np.ndarray]:
    """Figures by name, for each condition. Those that are `exact` get no intervals.

    The arithmetic is the same whether `read` takes the outcomes from memory or from disk.
    """
    independent = design.weights is None and design.repeats == design.replicates == 1
    sample = _Sample(read, episodes, baseline)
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


def without_differences(figures: Mapping[str, np.ndarray], no_effect: np.ndarray) -> dict[str, np.ndarray]:
    """The columns that mark these rows. They have no difference, as one of 0 would read as robustness."""
    names = "difference", "difference_low", "difference_high"
    return {name: np.where(no_effect, np.nan, figures[name]) for name in names} | {"no_effect": no_effect}


class _Statistic(NamedTuple):
    """A figure from all of its values or, if they are independent, from their moments."""

    of_values: Callable[[np.ndarray, Design], Any]
    of_moments: Callable[..., Any]


_MEAN = _Statistic(statistics.mean, lambda n, mean, var: statistics.student(mean, np.sqrt(var / n), n - 1))
_RATE = _Statistic(statistics.rate, lambda n, mean, _: statistics.wilson(mean, n))
_COUNT = _Statistic(lambda x, _: np.count_nonzero(x, -1), lambda n, mean, _: np.rint(n * mean).astype(int))
_AVERAGE = _Statistic(lambda x, _: statistics.moments(x)[1], lambda n, mean, _: mean)
_DEVIATION = _Statistic(lambda x, _: np.sqrt(statistics.moments(x)[2]), lambda n, _, var: np.sqrt(var))


def _quantities(
    outcomes: Outcomes, baseline: np.ndarray | None, weighted: bool
) -> Iterator[tuple[str, _Statistic, np.ndarray]]:
    """Each column of the summary but the tails: its name, its statistic, and the values it is taken of."""
    ending, returns, success = outcomes["ending"], outcomes["episode_return"], outcomes.get("success")
    invalid = ending >= Ending.INVALID.value
    yield "mean_return", _MEAN, returns
    yield "std_return", _DEVIATION, returns
    if baseline is not None:
        yield "difference", _MEAN, returns - baseline.astype(float)
    yield "mean_length", _MEAN, outcomes["length"]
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


class _Sample:
    def __init__(self, read: Reader, episodes: int, baseline: bool) -> None:
        self._read, self._episodes, self._has_baseline = read, episodes, baseline

    def at_once(self, conditions: slice, design: Design) -> dict[str, Any]:
        episodes, plain = slice(0, self._episodes), dataclasses.replace(design, weights=None)
        outcomes = self._read(conditions, episodes)
        quantities = _quantities(outcomes, self._baseline(episodes), design.weights is not None)
        figures = {
            name: statistic.of_values(values, design if name.startswith("weighted_") else plain)
            for name, statistic, values in quantities
        }
        if (baseline := self._baseline(episodes)) is not None and not design.paired:
            is_baseline = np.arange(conditions.start, conditions.stop) == 0
            apart = statistics.difference(outcomes["episode_return"], baseline, plain)
            figures["difference"] = Estimate(*np.where(is_baseline, figures["difference"], apart))
        return _with_tails(figures, *statistics.interquartile_and_worst(outcomes["episode_return"], plain))

    def in_pieces(self, condition: slice) -> dict[str, Any]:
        """For one condition of independent episodes. Only the returns are held, for their ranks."""
        seen: dict[str, tuple[_Statistic, list[Moments]]] = {}
        for _, episodes in pieces(1, self._episodes):
            outcomes = self._read(condition, episodes)
            if not seen:
                returns = np.empty(self._episodes, outcomes["episode_return"].dtype)
            returns[episodes] = outcomes["episode_return"][0]
            for name, statistic, values in _quantities(outcomes, self._baseline(episodes), weighted=False):
                seen.setdefault(name, (statistic, []))[1].append(_moments(values))
        returns.sort()
        count = int(np.searchsorted(returns, returns.dtype.type(np.nan)))
        with np.errstate(invalid="ignore", divide="ignore"):
            figures = {name: kind.of_moments(*_pooled(parts)) for name, (kind, parts) in seen.items()}
            tails = [_trimmed_mean(returns[:count], *ranks) for ranks in statistics.tail_ranks(count)]
        return _with_tails(figures, *tails)

    def _baseline(self, episodes: slice) -> np.ndarray | None:
        return self._read(slice(0, 1), episodes)["episode_return"] if self._has_baseline else None


def _with_tails(figures: dict[str, Any], middle: Estimate, worst: Estimate) -> dict[str, Any]:
    first = {name: figures[name] for name in ("mean_return", "std_return")}
    return first | {"iqm_return": middle, "worst5_return": worst} | figures


def _moments(values: np.ndarray) -> Moments:
    if values.dtype != bool:
        return statistics.moments(values)
    count = np.full(len(values), values.shape[-1])
    share = np.count_nonzero(values, -1) / count
    return count, share, share * (1 - share) * count / np.maximum(count - 1, 1)


def _pooled(parts: list[Moments]) -> Moments:
    """The moments of all the parts together. A part may be empty, and so have a NaN mean."""
    counts, means, variances = (np.stack(figure, -1) for figure in zip(*parts, strict=True))
    count = counts.sum(-1)
    mean = np.sum(counts * means, -1, where=counts > 0) / count
    within = np.sum((counts - 1) * variances, -1, where=counts > 1)
    between = np.sum(counts * (means - mean[:, None]) ** 2, -1, where=counts > 0)
    return count, mean, (within + between) / np.where(count > 1, count - 1, np.nan)


def _trimmed_mean(ordered: np.ndarray, low: int, high: int) -> Estimate:
    """`statistics.trimmed_mean` for one long sorted sample, without a copy of it."""
    if low == high:
        return Estimate(*np.full((3, 1), np.nan))
    kept = [_moments(ordered[None, low:high][piece]) for piece in pieces(1, high - low)]
    ends = np.array([[[low], [ordered[low]], [0]], [[len(ordered) - high], [ordered[high - 1]], [0]]])
    count, _, variance = _pooled([*kept, *map(tuple, ends)])  # Values beyond the ends count as the ends.
    error = np.sqrt(variance * count) / (high - low)
    return statistics.student(_pooled(kept)[1], error, np.array([high - low - 1]))


def across_seeds(by_seed: pd.DataFrame, keys: list[str], labels: list[str]) -> pd.DataFrame:
    """Figures averaged over training seeds, with the seed as the unit. `labels` describe a group of `keys`.

    All seeds meet the same episodes, so their spread does not show the episodes' own sampling error.
    An interval is therefore never narrower than the seeds' own are on average.
    """
    groups = by_seed.drop(columns="train_seed").groupby(keys, sort=False, observed=True, dropna=False)
    figures = [name for name in by_seed if name not in (*keys, *labels, "train_seed")]
    summary = groups[labels].first().join(groups.size().rename("train_seeds"))
    summary = summary.join(groups[figures].mean())
    summary[list(COUNTS)] = groups[list(COUNTS)].sum()
    for name in [name for name in figures if f"{name}_low" in figures]:
        seeds = groups[name].agg(list)
        padded = np.array(list(itertools.zip_longest(*seeds, fillvalue=np.nan)), float).T
        _, low, high = statistics.mean(padded)
        least, most = (0, 1) if name.endswith("_rate") else (None, None)
        summary[f"{name}_low"] = np.fmin(summary[f"{name}_low"], low).clip(least, most)
        summary[f"{name}_high"] = np.fmax(summary[f"{name}_high"], high).clip(least, most)
    return summary.reset_index()
