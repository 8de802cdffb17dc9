"""Where episodes start."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.envs.olfactory.arguments import integers, numbers, one_of
from jaxrobust.envs.olfactory.geometry import Layout, floor, reaches_source
from jaxrobust.envs.olfactory.readings import bucket
from jaxrobust.envs.olfactory.state import OlfactoryParams

ROW = 256
SMALLEST_LIST = 2**16


def start_weights(
    zone: Any, layout: Layout, odor_present: np.ndarray, unscaled_grid: np.ndarray, scale: float
) -> np.ndarray:
    """A map of the grid, proportional to the chance of starting in each cell.

    A box describes the grid before scaling, and is scaled with it. So is an array of that grid's shape.
    """
    weights = np.zeros(tuple(layout.grid), np.float32)
    if isinstance(zone, str):
        everywhere = one_of("start_zone", zone, ["data_zone", "odor_present"]) == "data_zone"
        weights[box_slices(layout.bounds)] = 1 if everywhere else odor_present
        return weights
    array = numbers("start_zone", zone)
    if array.shape in (tuple(unscaled_grid), tuple(layout.grid)):
        if array.min() < 0 or array.max() == 0:
            raise InputError("start_zone's probabilities must not be negative, or all 0.")
        return _spread(array / array.max(), layout.grid).astype(np.float32)
    if array.shape != (len(layout.grid), 2):
        raise InputError(
            f"start_zone must be a box, with [first, stop] for each axis, or probabilities in the grid's "
            f"shape {tuple(unscaled_grid.tolist())}, but has shape {array.shape}."
        )
    first, stop = integers("start_zone", zone).T
    if not ((first >= 0) & (first < stop) & (stop <= unscaled_grid)).all():
        raise InputError(
            f"start_zone {array.astype(int).tolist()} is empty or leaves the grid of shape "
            f"{unscaled_grid.tolist()}."
        )
    first = np.minimum(floor(first * scale), layout.grid - 1)
    weights[box_slices(np.stack([first, np.maximum(floor(stop * scale), first + 1)], axis=1))] = 1
    return weights


def box_slices(bounds: np.ndarray) -> tuple[slice, ...]:
    return tuple(slice(first, stop) for first, stop in bounds)


def _spread(weights: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """`weights` shared among the cells of another grid by their overlap, so that none is lost."""
    for axis, (old, new) in enumerate(zip(weights.shape, grid, strict=True)):
        if old != new:
            # The cuts of both grids divide the axis into pieces, each within one old and one new cell.
            cuts = np.union1d(np.arange(old + 1) * new, np.arange(new + 1) * old)
            pieces = np.moveaxis(weights, axis, -1)[..., cuts[:-1] // new] * np.diff(cuts)
            summed = np.add.reduceat(pieces, np.searchsorted(cuts, np.arange(new) * old), axis=-1)
            weights = np.moveaxis(summed, -1, axis)
    return weights


def start_list(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of the start cells and their weights, both padded and in rows of `ROW`."""
    cells = np.flatnonzero(weights)
    if not len(cells):
        raise InputError("start_zone leaves no cell to start from, once the source's cells are removed.")
    padding = (0, bucket(len(cells), SMALLEST_LIST) - len(cells))
    listed = np.pad(cells.astype(np.int32), padding), np.pad(weights.ravel()[cells], padding)
    return listed[0].reshape(-1, ROW), listed[1].reshape(-1, ROW)


def listed_starts(params: OlfactoryParams) -> tuple[np.ndarray, np.ndarray]:
    """The start cells [axes, starts] and their probabilities."""
    weights, numbered = np.asarray(params.start_weights, np.float64), np.asarray(params.start_cells)
    cells = np.array(np.unravel_index(numbered[weights > 0], np.asarray(params.grid_shape)))
    away = ~_at_source(cells, params)  # The source may have been changed since the list was made.
    if not away.any():
        raise InputError("With these parameters every start is already at the source.")
    weights = weights[weights > 0][away]
    return cells[:, away].astype(np.int32), weights / weights.sum()


def check_cells(cells: np.ndarray, params: OlfactoryParams) -> None:
    grid = np.asarray(params.grid_shape)
    faults = {
        f"is outside the grid of shape {grid.tolist()}": ((cells.T < 0) | (grid <= cells.T)).any(axis=1),
        "is already at the source": _at_source(cells, params),
    }
    for fault, found in faults.items():
        if found.any():
            raise InputError(f"The start {cells[:, found.argmax()].tolist()} {fault}.")


def _at_source(cells: np.ndarray, params: OlfactoryParams) -> np.ndarray:
    return reaches_source(cells, np.asarray(params.source_position), np.float32(params.source_radius))


def draw_start(key: jax.Array, cells: jax.Array, weights: jax.Array) -> jax.Array:
    # A row and then a cell in it: two short cumulative sums are quicker and more exact than one long one.
    row_key, cell_key = jax.random.split(key)
    weights = jnp.asarray(weights)
    row = jax.random.choice(row_key, len(weights), p=weights.sum(axis=1))
    return jax.random.choice(cell_key, jnp.asarray(cells)[row], p=weights[row])
