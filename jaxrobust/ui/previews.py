"""A histogram for each random number of a scenario."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np
import pandas as pd
from matplotlib import ticker

from jaxrobust.scenarios.language import parse_text
from jaxrobust.scenarios.leaves import leaves_of
from jaxrobust.scenarios.sampler import Sampler
from jaxrobust.ui.cells import as_text

DRAWS = 10_000
_BINS = 30
_MOST_BARS = 8  # More whole numbers than these go on an axis.
_AXIS_LETTERS = 24  # What fits under an axis.


class Histogram(NamedTuple):
    name: str
    counts: np.ndarray
    edges: np.ndarray | None  # Of the bins, for a value on an axis.
    choices: list[str] | None = None  # What each count is of, for the others.
    is_log: bool = False

    def as_data(self) -> dict[str, Any]:
        """For the browser, with places along the axis as shares of its length."""
        data: dict[str, Any] = {
            "name": self.name,
            "shares": (self.counts / DRAWS).tolist(),
            "choices": self.choices,
        }
        if self.edges is None:
            return data
        scale: Any = np.log if self.is_log else np.asarray
        low, high = self.edges[[0, -1]]
        ticks = _ticks(low, high, self.is_log)
        places, edges = (np.interp(scale(x), scale([low, high]), [0, 1]) for x in (ticks, self.edges))
        labels = list(zip(places.tolist(), _labels(ticks), strict=True))
        return data | {"edges": edges.tolist(), "ticks": labels, "log": self.is_log}


def histograms(yaml: str) -> list[Histogram]:
    """From the draws that seed 0 gives."""
    parsed, found = parse_text(yaml), []
    sample = jax.device_get(Sampler.of(parsed).sample(jax.random.key(0), DRAWS))
    for leaf in (leaf for leaf in leaves_of(parsed.tree) if leaf.random):
        values = functools.reduce(operator.getitem, leaf.keys, sample)
        for index in np.ndindex(values.shape[1:]):
            node: Any = functools.reduce(operator.getitem, (*leaf.keys, *index), cast(Any, parsed.tree))
            if not isinstance(node, int | float):  # A list may hold constants.
                name = leaf.path + "".join(f"[{position}]" for position in index)
                found.append(_histogram(name, values[:, *index], node.family, leaf.labels))
    return found


def _histogram(name: str, values: np.ndarray, family: str, labels: Sequence[Any] | None) -> Histogram:
    distinct, counts = np.unique(values, return_counts=True)
    if labels:
        shares = pd.Series(counts).groupby([str(labels[i]) for i in distinct], sort=False).sum()
        return Histogram(name, shares.to_numpy(), None, list(shares.index))
    if len(distinct) <= (_MOST_BARS if family == "discrete" else _BINS):
        return Histogram(name, counts, None, [as_text(value) for value in distinct])
    finite = values[np.isfinite(values)].astype(float)
    least, most, is_log = finite.min(), finite.max(), family == "log_uniform"
    if values.dtype.kind == "i":  # Bins that held unequal numbers of integers would show false peaks.
        edges = np.append(np.arange(least, most + 1, (most - least) // _BINS + 1), most + 1) - 0.5
    else:
        edges = np.geomspace(least, most, _BINS + 1) if is_log else np.linspace(least, most, _BINS + 1)
    return Histogram(name, *np.histogram(finite, edges), is_log=is_log)


def _ticks(low: float, high: float, is_log: bool) -> np.ndarray:
    """Round numbers. The draws stop just short of a bound, which should still get its tick."""
    if is_log and high > 4 * low:
        slack = (high / low) ** 0.005
        low, high = low / slack, high * slack
        locator: ticker.Locator = ticker.LogLocator(subs=[1, 2, 5] if high < 200 * low else [1], numticks=99)
    else:
        low, high = low - 0.005 * (high - low), high + 0.005 * (high - low)
        locator = ticker.MaxNLocator(5, steps=[1, 2, 5, 10])
    ticks = np.array([tick for tick in locator.tick_values(low, high) if low <= tick <= high])
    return ticks[:: len(ticks) * (max(map(len, _labels(ticks)), default=0) + 1) // (_AXIS_LETTERS + 1) + 1]


def _labels(ticks: np.ndarray) -> list[str]:
    """With as many digits as tell them apart."""
    written = ([f"{tick:z.{digits}g}" for tick in ticks] for digits in range(5, 18))
    return next(labels for labels in written if len(set(labels)) == len(labels))
