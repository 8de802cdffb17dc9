"""Where the data zone and the source lie on the grid, and how an agent moves across it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.envs.olfactory.arguments import integers, numbers, one_of, per_axis

MAX_CELLS = 2**28
MAX_ACTIONS = 256
# Whether (z, y, x) wrap.
BOUNDARIES = {
    "stop": (False, False, False),
    "wrap": (True, True, True),
    "wrap_vertical": (False, True, False),
    "wrap_horizontal": (False, False, True),
}
# North, East, South, West, Up, Down, as (z, y, x).
UNIT_MOVES = np.array([(0, -1, 0), (0, 0, 1), (0, 1, 0), (0, 0, -1), (1, 0, 0), (-1, 0, 0)])


class Layout(NamedTuple):
    """Each field has one whole number per axis."""

    grid: np.ndarray
    origin: np.ndarray  # The data zone's first cell on the grid.
    size: np.ndarray  # Of the data zone.
    offset: np.ndarray  # Of the source, from the origin.

    @property
    def source(self) -> np.ndarray:
        return self.origin + self.offset

    @property
    def bounds(self) -> np.ndarray:
        """[axes, 2]: the data zone's first cell, and the one after its last."""
        return np.stack([self.origin, self.origin + self.size], axis=1)

    @property
    def margins(self) -> np.ndarray:
        return np.stack([self.origin, self.grid - self.origin - self.size], axis=1)

    @property
    def fits(self) -> bool:
        return bool((self.size > 0).all() and (self.margins >= 0).all())

    def multiplied(self, multiplier: np.ndarray) -> "Layout":
        """The plume stretched about its source. The margins absorb the change."""
        offset = floor(self.offset * multiplier)
        return Layout(self.grid, self.source - offset, floor(self.size * multiplier), offset)

    def resized(self, grid: np.ndarray, margins: np.ndarray) -> "Layout":
        """The plume stretched to fill `grid` less `margins`."""
        size = grid - margins.sum(axis=1)
        if (size < 1).any():
            raise InputError(
                f"A grid of shape {grid.tolist()} leaves no room inside the margins {margins.tolist()}."
            )
        return Layout(grid, margins[:, 0], size, floor(self.offset * (size / self.size)))


def floor(values: np.ndarray) -> np.ndarray:
    # The clip keeps absurd products within int64, so that they are refused for their size.
    return np.floor(np.clip(values, -(2**40), 2**40)).astype(np.int64)


def lay_out(frame_shape: tuple[int, ...], source: Any, margins: Any, shape: Any, scale: float) -> Layout:
    """The layout before any multiplier."""
    size, axes = np.array(frame_shape), len(frame_shape)
    margins = _margins(margins, axes)
    offset = per_axis("data_source_position", integers("data_source_position", source), axes)
    stored = Layout(size + margins.sum(axis=1), margins[:, 0], size, offset)
    grid = stored.grid if shape is None else per_axis("shape", integers("shape", shape), axes)
    layout = stored.resized(floor(grid * scale), floor(margins * scale))
    if np.prod(layout.grid, dtype=float) > MAX_CELLS:
        raise InputError(f"A grid of shape {layout.grid.tolist()} has more than {MAX_CELLS:,} cells.")
    if ((layout.source < 0) | (layout.source >= layout.grid)).any():
        raise InputError(
            f"data_source_position {offset.tolist()} puts the source at {layout.source.tolist()}, "
            f"outside the grid of shape {layout.grid.tolist()}."
        )
    return layout


def _margins(value: Any, axes: int) -> np.ndarray:
    margins = integers("margins", value)
    if margins.shape not in [(), (axes,), (axes, 2)] or (margins < 0).any():
        raise InputError(
            f"margins must be one number, {axes} (one per axis) or {axes} pairs (before and after), "
            f"none of them negative, not {margins.tolist()}."
        )
    return np.broadcast_to(margins[:, None] if margins.ndim == 1 else margins, (axes, 2))


def read_multiplier(value: Any, axes: int) -> np.ndarray:
    multiplier = numbers("multiplier", value)
    if (multiplier <= 0).any():
        raise InputError(f"multiplier must be above 0, not {multiplier.tolist()}.")
    return np.full(axes, multiplier) if multiplier.ndim == 0 else per_axis("multiplier", multiplier, axes)


def read_boundary(value: Any, axes: int) -> tuple[bool, ...]:
    """Whether each axis wraps."""
    return BOUNDARIES[one_of("boundary_condition", value, BOUNDARIES)][-axes:]


def read_actions(moves: Any, axes: int, layers: int) -> tuple[np.ndarray, np.ndarray]:
    """Each action's move [actions, axes], and the layer that it sniffs [actions]."""
    if moves is None:
        moves = UNIT_MOVES[: 2 * axes, -axes:]
    rows = integers("moves", list(moves.values()) if isinstance(moves, Mapping) else moves)
    if rows.ndim != 2 or not len(rows) or rows.shape[1] not in (axes, axes + (layers > 1)):
        raise InputError(f"moves must be a list of moves of {axes} numbers each, not of shape {rows.shape}.")
    if rows.shape[1] == axes:
        rows = np.column_stack([np.repeat(np.arange(layers), len(rows)), np.tile(rows, (layers, 1))])
    if len(rows) > MAX_ACTIONS:
        raise InputError(f"moves and layers make {len(rows):,} actions; the limit is {MAX_ACTIONS}.")
    if not np.isin(rows[:, 0], range(layers)).all():
        raise InputError(f"A move's first number is its layer, and must be from 0 to {layers - 1}.")
    return rows[:, 1:].astype(np.int32), rows[:, 0].astype(np.int32)


def confine(position: Any, size: Any, wraps: bool) -> Any:
    """A coordinate brought back onto its axis. For NumPy and JAX arrays alike."""
    return position % size if wraps else position.clip(0, size - 1)


def reaches_source(position: Any, source: Any, radius: Any) -> Any:
    """Whether `position`, a coordinate (or array of them) per axis, is within `radius` of `source`."""
    squared = sum((here - source[axis]).astype(np.float32) ** 2 for axis, here in enumerate(position))
    # The slack keeps a cell at exactly the radius, such as √2, inside it after rounding.
    return squared <= radius * radius * (1 + 1e-6)


def source_cells(grid: Any, source: Any, radius: Any) -> np.ndarray:
    """A boolean map of the grid."""
    return reaches_source(np.indices(tuple(grid), sparse=True), np.asarray(source), np.float32(radius))
