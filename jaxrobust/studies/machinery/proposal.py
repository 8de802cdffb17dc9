"""Where importance sampling draws its points: a mixture of normals that moves toward the failures.

Points are in standard normal coordinates, in which the scenario itself is N(0, I).
"""

import dataclasses
from typing import Self

import numpy as np
from scipy import special

_CLUSTERS = 8
_FITTING_STEPS = 12
_WIDE_SHARE = 0.2
_NARROWEST = 1e-4
_NEARER = 0.65


@dataclasses.dataclass(frozen=True)
class Mixture:
    """Normals with independent coordinates."""

    shares: np.ndarray  # [components]
    means: np.ndarray  # [components, dimensions]
    deviations: np.ndarray  # [components, dimensions]

    @classmethod
    def centred(cls, dimensions: int, deviation: float = 1.0) -> Self:
        return cls(np.ones(1), np.zeros((1, dimensions)), np.full((1, dimensions), deviation))

    @classmethod
    def of(cls, *parts: tuple[float, "Mixture"]) -> Self:
        """Mixtures joined, each with its share."""
        scaled = [(share * part.shares, part.means, part.deviations) for share, part in parts]
        return cls(*map(np.concatenate, zip(*scaled, strict=True)))

    def sample(self, generator: np.random.Generator, count: int) -> np.ndarray:
        chosen = generator.choice(len(self.shares), count, p=self.shares)
        return self.means[chosen] + self.deviations[chosen] * generator.standard_normal(
            self.means[chosen].shape
        )

    def weights(self, points: np.ndarray) -> np.ndarray:
        """How much likelier each point is under the scenario than here."""
        return np.exp(-np.square(points).sum(-1) / 2 - special.logsumexp(self.log_parts(points), -1))

    def log_parts(self, points: np.ndarray) -> np.ndarray:
        """[points, components]: each one's part of the density, up to a factor that all normals share."""
        precisions = self.deviations**-2
        squares = np.square(points) @ precisions.T - 2 * points @ (self.means * precisions).T
        squares += (np.square(self.means) * precisions).sum(-1)
        return np.log(self.shares) - np.log(self.deviations).sum(-1) - squares / 2


def plain_share(noisy: bool) -> float:
    """The share drawn from the scenario itself. No weight can exceed its inverse."""
    return 0.3 if noisy else 0.1


def proposal(dimensions: int, noisy: bool, aimed: Mixture | None = None) -> Mixture:
    """The scenario itself, a wide normal, and the `aimed` one.

    The wide one finds regions that the margin does not lead to. In many dimensions it must be narrower, or
    its weights would vanish.
    """
    wide = Mixture.centred(dimensions, min(1 + 4 / np.sqrt(dimensions), 3))
    if noisy and aimed:  # Bad luck also fails episodes short of where most do, and those weigh the most.
        nearer = Mixture(aimed.shares, _NEARER * aimed.means, np.ones_like(aimed.means))
        aimed = Mixture.of((0.5, aimed), (0.5, nearer))
    plain = plain_share(noisy)
    return Mixture.of(
        (plain, Mixture.centred(dimensions)), (_WIDE_SHARE, wide), (1 - plain - _WIDE_SHARE, aimed or wide)
    )


def aimed_at(points: np.ndarray, weights: np.ndarray, generator: np.random.Generator) -> Mixture:
    """Two normals on each cluster of the points: one of twice its variance, and one of the scenario's.

    The first fits a small region. The second keeps the weights' variance finite in an open-ended one.
    """
    # Capped, so that one heavy point cannot take the whole fit.
    weights = np.minimum(weights, np.sort(weights)[-int(np.sqrt(len(weights)))]) + 1e-300
    weights /= weights.sum()
    means = _spread_out(points, weights, generator)
    clusters = Mixture(np.ones(len(means)), means, np.ones_like(means))
    for _ in range(_FITTING_STEPS):
        belonging = special.softmax(clusters.log_parts(points), -1) * weights[:, None] + 1e-100
        shares = belonging.sum(0)
        belonging /= shares
        clusters = Mixture(shares, belonging.T @ points, clusters.deviations)
    variances = belonging.T @ np.square(points) - np.square(clusters.means)
    # A cluster of few points is pulled toward the scenario's own variance.
    counts = 1 / np.square(belonging).sum(0)[:, None]
    deviations = np.sqrt(2 * np.maximum(variances, 0) + counts**-2).clip(_NARROWEST, 1)
    shares = np.sqrt(shares) / np.sqrt(shares).sum()  # A light cluster may be a region only just found.
    fitted, plain = (Mixture(shares, clusters.means, d) for d in (deviations, clusters.deviations))
    return Mixture.of((0.5, fitted), (0.5, plain))


def _spread_out(points: np.ndarray, weights: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """First centres as k-means++ picks them, so that each distant region gets one."""
    centres, nearest = list[np.ndarray](), np.full(len(points), 1e6)
    while len(centres) < _CLUSTERS and (chances := weights * nearest).any():
        centres.append(points[generator.choice(len(points), p=chances / chances.sum())])
        nearest = np.minimum(nearest, np.square(points - centres[-1]).sum(-1))
    return np.array(centres)
