"""What a learned adversary makes of the true observation and the time: the features that it weighs."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxrobust.core.aliases import Observation
from jaxrobust.core.errors import InputError

_MOST_AXES, _MOST_STATES, _LANDMARKS = 32, 128, 8
_MOST_FITTED = 2048  # Observations.
_CLIP = 5  # Standard deviations.


@dataclasses.dataclass(frozen=True, eq=False)
class Senses:
    """The features are 1, a clock, the standardised observation, and how near it lies to each landmark.

    A task with few distinct observations has a landmark on each, which makes the adversary a table.
    With several `periods`, each part of an episode has its own weights for the landmarks.
    """

    center: np.ndarray
    spread: np.ndarray
    axes: np.ndarray  # [channels, axes] The principal ones of a large observation. A small one has none.
    landmarks: np.ndarray
    sharpness: np.ndarray
    length: np.ndarray  # Of an episode.
    is_table: bool
    periods: int = 1

    @classmethod
    def fitted(cls, observations: np.ndarray, length: float) -> Self:
        """To observations [steps, channels]."""
        observations = np.nan_to_num(observations.astype(float), posinf=0, neginf=0)
        center, spread = observations.mean(0), observations.std(0)
        spread = np.where(spread > 1e-6 * abs(center), spread, np.inf)  # A constant channel tells nothing.
        points, axes = (observations - center) / spread, np.zeros((len(center), 0))
        sample = slice(None, None, len(points) // _MOST_FITTED + 1)
        if len(center) > _MOST_AXES:
            axes = np.linalg.svd(points[sample], full_matrices=False)[2][:_MOST_AXES].T
            axes = axes / max((points[sample] @ axes).std(), 1e-9)
            points = points @ axes
        points = points.clip(-_CLIP, _CLIP)
        landmarks = np.unique(points.round(4), axis=0)
        if not (is_table := len(landmarks) <= _MOST_STATES):
            landmarks = scipy.cluster.vq.kmeans(points[sample], _LANDMARKS, iter=1, rng=0)[0]
        gaps = scipy.spatial.distance.cdist(landmarks, landmarks, "sqeuclidean") + np.diag(
            [np.inf] * len(landmarks)
        )
        sharpness = 10 / gaps.min() if is_table else 2 / max(np.median(gaps.min(0)), 1e-6)
        numbers = center, spread, axes, landmarks, sharpness, length
        return cls(*(np.asarray(x, np.float32) for x in numbers), is_table)  # type: ignore[call-arg,arg-type]

    @property
    def sizes(self) -> np.ndarray:
        """For each feature, a weight that matters about as much as any other's."""
        count, axes = self.landmarks.shape
        return np.r_[1, 0.5, np.full(axes, axes**-0.5), np.ones(count * self.periods)]

    @property
    def linear(self) -> int:
        """How many features come before those of the landmarks."""
        return 2 + self.landmarks.shape[1]

    def standardised(self, observation: Observation) -> jax.Array:
        signal = jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(observation)])
        if signal.shape != self.center.shape:
            raise InputError(
                f"The attack was learned on observations of {self.center.size} channels, not {signal.size}."
            )
        return self.projected(signal)

    def projected(self, signals: Any) -> Any:
        points = (signals - self.center) / self.spread
        return points @ self.axes if self.axes.size else points

    def nearest(self, observations: np.ndarray) -> np.ndarray:
        """The landmark of each of the observations [steps, channels]."""
        return scipy.spatial.distance.cdist(
            self.projected(observations).clip(-_CLIP, _CLIP), self.landmarks
        ).argmin(1)

    def __call__(self, observation: Observation, index: Any) -> jax.Array:
        point = self.standardised(observation).clip(-_CLIP, _CLIP)
        clock = 2 * jnp.minimum(index / self.length, 1) - 1
        nearness = jax.nn.softmax(self.sharpness * (2 * self.landmarks @ point - (self.landmarks**2).sum(1)))
        if self.periods > 1:
            nearness = jnp.outer(jnp.arange(self.periods) == self.period(index), nearness).ravel()
        return jnp.concatenate([jnp.stack([1.0, clock]), point, nearness])

    def period(self, index: Any) -> Any:
        return (index * self.periods // int(self.length)).clip(max=self.periods - 1)
