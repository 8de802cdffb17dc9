"""Wrappers that learn the scale of observations or rewards. An evaluation must teach them nothing."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from jaxrobust.envs.host.layers import Edits


def running_statistics(layers: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """With the depth of its wrapper, each object in the form of Gymnasium's `RunningMeanStd`."""
    for depth, layer in enumerate(layers[:-1]):
        for held in vars(layer).values():
            for each in held.values() if isinstance(held, dict) else [held]:
                fields = getattr(each, "__dict__", ())
                if "mean" in fields and "count" in fields and callable(getattr(each, "update", None)):
                    yield depth, each


def freeze(layers: Sequence[Any], edits: Edits) -> None:
    for _, statistics in running_statistics(layers):
        edits.set(statistics, "update", lambda *_, **__: None)


def reward_normaliser(layers: Sequence[Any]) -> int | None:
    """The depth of the innermost one."""
    depths = [
        depth
        for depth, statistics in running_statistics(layers)
        if not np.ndim(statistics.mean) and not isinstance(layers[depth], gymnasium.ObservationWrapper)
    ]
    return max(depths, default=None)


def untrained(layers: Sequence[Any]) -> list[str]:
    """The observation normalisers that have met no observation."""
    found = [depth for depth, each in running_statistics(layers) if np.ndim(each.mean) and each.count < 1]
    return [type(layers[depth]).__name__ for depth in found]


class Standardised(gymnasium.wrappers.TransformObservation):
    """Stands for a vector environment's normaliser, with the statistics that it had learned."""


def standardises(layers: Sequence[Any]) -> bool:
    trained = (np.ndim(each.mean) and each.count >= 1 for _, each in running_statistics(layers))
    return any(trained) or any(isinstance(layer, Standardised) for layer in layers)


class Tap:
    """Adds up the rewards that reach a `wrapper` from beneath. It passes them on times `factor`."""

    def __init__(self, wrapper: Any, edits: Edits) -> None:
        self.total, self.factor, self._step = 0.0, 1, wrapper.env.step
        edits.set(wrapper.env, "step", self._tapped)

    def _tapped(self, action: Any) -> tuple[Any, ...]:
        observation, reward, *rest = self._step(action)
        self.total += reward
        return observation, reward * self.factor, *rest
