"""From stored concentrations to the table that a step reads: resized, cut into levels and packed.

A level takes as few bits as it needs, so the table is usually 1/32 the size of a float32 plume.
"""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxrobust.core.errors import InputError
from jaxrobust.envs.olfactory.frames import Frames, read_chunks, read_frame

INTERPOLATIONS = ("Linear", "Nearest", "Cubic")
CELLS_AT_ONCE = 2**22
SMALLEST_TABLE = 2**22  # Bytes. The usual shape and scale sweeps fit in it, and so share one program.
LARGEST_TABLE = 2**31 - 1  # Indices are int32.


def resize(frames: np.ndarray, size: Any, method: str) -> np.ndarray:
    """`frames` [time, ...] interpolated to `size`, with corners aligned."""
    for axis, new in enumerate(size, start=1):
        if frames.shape[axis] != new:
            frames = _resize_axis(frames, axis, new, method)
    return frames


def _resize_axis(frames: np.ndarray, axis: int, new: int, method: str) -> np.ndarray:
    old = frames.shape[axis]
    points = np.linspace(0, old - 1, new)
    if method == "Nearest":
        return frames.take(np.ceil(points - 0.5).astype(int), axis)
    if method == "Cubic" and old > 2:
        spline = scipy.interpolate.make_interp_spline(np.arange(old), frames, k=min(3, old - 1), axis=axis)
        return spline(points).astype(frames.dtype)
    below = points.astype(int)
    weight = (points - below).astype(frames.dtype).reshape(-1, *[1] * (frames.ndim - 1 - axis))
    lower = frames.take(below, axis)
    return lower + weight * (frames.take(below + 1, axis, mode="clip") - lower)


def resized_chunks(plume: list[Frames], size: np.ndarray, method: str) -> Iterator[tuple[int, np.ndarray]]:
    """Each with the number of its layer."""
    for layer, frames in enumerate(plume):
        count = max(1, CELLS_AT_ONCE // int(np.maximum(size, frames.shape[1:]).prod()))
        for chunk in read_chunks(frames, count):
            yield layer, resize(chunk, size, method)


def bucket(length: int, smallest: int) -> int:
    """`length` rounded up to one of a few sizes, so that variants of a plume share a compiled program."""
    return max(smallest, 1 << (length - 1).bit_length())


def _frame_bytes(cells: Any) -> Any:
    return (cells + 7) // 8


def level_table(
    plume: list[Frames], size: np.ndarray, method: str, thresholds: list[tuple[float, ...]]
) -> tuple[np.ndarray, np.ndarray]:
    """The packed levels [bits, bytes], and each layer's greatest concentration in each cell.

    A row holds one bit of every level, ordered by layer, frame and cell. Each frame starts a new byte.
    """
    length = len(plume) * plume[0].shape[0] * _frame_bytes(int(size.prod()))
    if length > LARGEST_TABLE:
        raise InputError(f"At shape {size.tolist()} the plume has more than {8 * LARGEST_TABLE:,} readings.")
    width = min(bucket(length, SMALLEST_TABLE), LARGEST_TABLE)
    table = np.zeros((len(thresholds[0]).bit_length(), width), np.uint8)
    peaks, filled = dict[int, np.ndarray](), 0
    for layer, chunk in resized_chunks(plume, size, method):
        peaks[layer] = np.maximum(peaks.get(layer, chunk[0]), chunk.max(axis=0))
        levels = sum((chunk >= threshold).view(np.uint8) for threshold in thresholds[layer])
        for bit, row in enumerate(table):
            packed = np.packbits(np.reshape(levels, (len(chunk), -1)) & (1 << bit), axis=1, bitorder="little")
            row[filled : filled + packed.size] = packed.ravel()
        filled += packed.size
    return table, np.stack(list(peaks.values()))


def read_level(table: jax.Array, frame: jax.Array, cell: jax.Array, cells: jax.Array) -> jax.Array:
    """One level. `frame` counts on through the layers, and `cell` is one of a frame's `cells`."""
    byte = frame * _frame_bytes(cells) + (cell >> 3)
    bits = [(table[bit, byte].astype(jnp.int32) >> (cell & 7) & 1) << bit for bit in range(len(table))]
    return sum(bits[1:], bits[0])


def count_levels(table: np.ndarray, frames: range, cells: int, levels: int) -> np.ndarray:
    """[levels, cells]: in how many of `frames` each cell is at each level."""
    width = _frame_bytes(cells)
    packed = table[:, frames.start * width : frames.stop * width].reshape(len(table), len(frames), width)
    counts = np.zeros((levels, cells), np.int64)
    for chunk in np.array_split(packed, math.ceil(len(frames) * cells / CELLS_AT_ONCE), axis=1):
        bits = np.unpackbits(chunk, axis=2, count=cells, bitorder="little")
        found = sum(row << bit for bit, row in enumerate(bits))
        counts += [np.sum(found == level, axis=0) for level in range(levels)]
    return counts


def probability_table(
    plume: list[Frames], size: np.ndarray, method: str, bounds: int
) -> tuple[np.ndarray, np.ndarray]:
    """The chance of at least so many hits, from 1 to `bounds`, by layer, number and cell, in one row.

    Beyond one, hits come by Poisson's law. Also gives each layer's chances of any hit.
    """
    given = np.concatenate([read_frame(frames, 0) for frames in plume])
    if given.min() < 0 or given.max() > 1:
        raise InputError(
            f"hit_probabilities must lie in [0, 1], but run from {given.min():g} to {given.max():g}."
        )
    maps = resize(given, size, method).clip(0, 1)
    with np.errstate(divide="ignore"):  # A certain hit is any number of them.
        mean = -np.log1p(-maps.astype(np.float64))
    chances = np.stack([maps, *(scipy.special.gammainc(hits, mean) for hits in range(2, bounds + 1))], axis=1)
    table = np.zeros(bucket(chances.size, SMALLEST_TABLE // 16), np.float32)
    table[: chances.size] = chances.ravel()
    return table, maps
