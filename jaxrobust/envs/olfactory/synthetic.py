"""Plumes that need no data file. Any wind blows towards +x."""

import functools
from typing import Any

import numpy as np
import scipy

from jaxrobust.core.errors import InputError, real_number
from jaxrobust.envs.olfactory.arguments import integers, per_axis
from jaxrobust.envs.olfactory.geometry import MAX_CELLS

TURBULENT_SHAPE = (1000, 27, 123)
TURBULENT_SOURCE = (13, 0)
TURBULENT_MARGINS = (14, 62)


@functools.cache
def turbulent_plume() -> np.ndarray:
    """The built-in plume's concentrations [1000, 27, 123], read-only, with the source at (13, 0).

    A Gaussian ribbon meanders about the axis, and log-normal eddies tear it into filaments. Both drift
    downwind, and the last frame leads smoothly into the first.
    """
    random = np.random.RandomState(0)  # Its stream is the same in every version of NumPy.
    _, height, length = TURBULENT_SHAPE
    y = np.arange(height, dtype=np.float32)[:, None] - TURBULENT_SOURCE[0]
    x = np.arange(length, dtype=np.float32)
    growth = np.sqrt((x + 1) / length)

    def drifting(rows: int, smoothing: tuple[float, float], speed: int) -> np.ndarray:
        return _drifting_noise(random, rows, smoothing, speed)

    centre = growth * (3.6 * drifting(1, (0, 14), 2) + 1.4 * drifting(1, (0, 4), 3))
    width = 0.6 + 2.4 * growth
    eddies = 1.5 * drifting(height, (0.9, 1.8), 2) + 1.1 * drifting(height, (0.6, 0.9), 3)
    plume = 1e-5 / (1 + x / 8) * np.exp(eddies - x / 150 - 0.5 * ((y - centre) / width) ** 2)
    plume.flags.writeable = False
    return plume


def _drifting_noise(
    random: np.random.RandomState, rows: int, smoothing: tuple[float, float], speed: int
) -> np.ndarray:
    """[frames, rows, length]: smooth noise of unit variance that moves `speed` cells downwind per frame."""
    frames, _, length = TURBULENT_SHAPE
    ring = scipy.ndimage.gaussian_filter(
        random.standard_normal((rows, speed * frames)), smoothing, mode="wrap"
    )
    along = np.arange(length) - speed * np.arange(frames)[:, None]
    standard = ((ring - ring.mean()) / ring.std()).astype(np.float32)
    return np.ascontiguousarray(standard.take(along, axis=1, mode="wrap").swapaxes(0, 1))


def windy_plume(
    shape: Any, source: Any, *, emission_rate: float = 2.5, wind_speed: float = 2.0, lifetime: float = 150.0
) -> np.ndarray:
    """The chance of a hit in each cell, in the model of Loisy and Heinonen (2023), for `hit_probabilities`.

    The keywords are their dimensionless R, V and τ.
    """
    offsets, distance = _from_source(shape, source)
    rate = real_number("emission_rate", emission_rate, least=0)
    wind = real_number("wind_speed", wind_speed, least=0, most=1e6)
    lifetime = real_number("lifetime", lifetime, least=1e-6)
    decay = wind * np.sqrt(1 / lifetime + 1 / 4)
    mean_hits = rate / np.maximum(distance, 1) * np.exp(wind * offsets[-1] / 2 - distance * decay)
    return np.where(distance > 0, -np.expm1(-mean_hits), 1.0)


def isotropic_plume(
    shape: Any, source: Any, *, intensity: float = 1.0, dispersion_length: float = 1.0
) -> np.ndarray:
    """The chance of a hit in each cell without wind, in the model of Loisy and Eloy (2022).

    The keywords are their I and L, which OTTO calls R_dt and lambda_over_dx.
    """
    offsets, distance = _from_source(shape, source)
    intensity = real_number("intensity", intensity, least=0)
    length = real_number("dispersion_length", dispersion_length, least=1)
    away = np.maximum(distance, 1)
    spread = (
        scipy.special.k0(away / length) / np.log(2 * length)
        if len(offsets) == 2
        else np.exp(-away / length) / (2 * away)
    )
    return np.where(distance > 0, -np.expm1(-intensity * spread), 1.0)


def _from_source(shape: Any, source: Any) -> tuple[list[np.ndarray], Any]:
    """Each cell's offset along each axis, and its distance."""
    shape = integers("shape", shape)
    if shape.shape not in [(2,), (3,)] or shape.min() < 1 or np.prod(shape, dtype=float) > MAX_CELLS:
        raise InputError(f"shape must be 2 or 3 sizes, of 1 to {MAX_CELLS:,} cells, not {shape.tolist()}.")
    source = per_axis("source", integers("source", source), len(shape))
    offsets = [cells - at for cells, at in zip(np.indices(tuple(shape), sparse=True), source, strict=True)]
    return offsets, np.sqrt(sum(offset**2 for offset in offsets))
