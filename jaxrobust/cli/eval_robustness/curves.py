"""Means and deviations over time, kept as running moments so that no trajectory is stored."""

from collections.abc import Mapping

import numpy as np

from jaxrobust.cli.eval_robustness.options import Options
from jaxrobust.core.errors import InputError

_DEFAULT_CHANNELS = 6  # Of each signal. More cannot be told apart.


class Curve:
    """Of one number, step by step, over the episodes that reach that step. Only finite values count."""

    def __init__(self) -> None:
        self._moments = np.zeros((3, 0))  # Count, mean and sum of squared deviations.

    def add(self, steps: np.ndarray, values: np.ndarray) -> None:
        finite = np.isfinite(values)
        steps, values = steps[finite], values[finite].astype(float)
        added = np.bincount(steps, minlength=self._moments.shape[1])
        added_mean = np.bincount(steps, values, len(added)) / np.maximum(added, 1)
        added_squares = np.bincount(steps, (values - added_mean[steps]) ** 2, len(added))
        count, mean, squares = np.pad(self._moments, [(0, 0), (0, len(added) - self._moments.shape[1])])
        # Chan's update. Plain sums of squares would lose a small spread around a large mean.
        shift, share = added_mean - mean, added / np.maximum(count + added, 1)
        self._moments = np.stack(
            [count + added, mean + shift * share, squares + added_squares + shift**2 * count * share]
        )

    @property
    def mean(self) -> np.ndarray:
        count, mean, _ = self._moments
        return np.where(count > 0, mean, np.nan)

    @property
    def deviation(self) -> np.ndarray:
        count, _, squares = self._moments
        return np.sqrt(squares / np.where(count > 0, count, np.nan))


class Selection:
    """The lines that the flags ask for."""

    def __init__(self, options: Options, counts: Mapping[str, int]) -> None:
        self._absolute, self._merge = options.absolute_reference_errors, options.merge_reference_errors
        self._channels = {"cost": [1]}
        for signal in "observation", "reference", "reference_error":
            chosen, count = getattr(options, f"{signal}s"), counts[signal]
            if chosen is None:
                merged = self._merge and signal == "reference_error"
                chosen = list(range(1, 1 + (count if merged else min(count, _DEFAULT_CHANNELS))))
            if max(chosen, default=0) > count:
                has = f"has {count}, numbered from 1" if count else f"puts no {signal!r} in a step's info"
                raise InputError(f"--{signal}s asks for number {max(chosen)}, but the environment {has}.")
            self._channels[signal] = chosen

    def lines(self, signals: Mapping[str, np.ndarray]) -> dict[tuple[str, str], np.ndarray]:
        """The values of each line, by its signal and its name."""
        lines: dict[tuple[str, str], np.ndarray] = {}
        for signal, channels in self._channels.items():
            values = signals[signal]
            chosen = {str(n): values[:, n - 1].astype(float) for n in channels if n <= values.shape[1]}
            if signal == "reference_error":
                chosen = {name: abs(x) if self._absolute else x for name, x in chosen.items()}
                if self._merge and len(chosen) > 1:
                    chosen = {"sum": np.sum(list(chosen.values()), axis=0)}
            lines |= {(signal, name): x for name, x in chosen.items()}
        return lines
