"""How a belief over the agent's own cell is stored and moved.

Moves are deterministic, so a belief never outgrows the box that holds the start zone. Only that box is
stored, with the position of its corner. A move shifts the corner, and touches the mass only where it piles
up at a stopping edge. Tables over the grid are padded so that the box can be cut out of them at any corner:
by repeating the edge where moves stop, and periodically where they wrap.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

VECTOR = 16  # Rows are padded to whole SIMD vectors.

Corner = tuple[jax.Array, ...]


def cut(maps: np.ndarray, first: Any, size: Any) -> np.ndarray:
    """A box out of the last axes of `maps`."""
    index: Any = (..., *(slice(at, at + length) for at, length in zip(first, size, strict=True)))
    return maps[index]


class Belief(NamedTuple):
    mass: jax.Array  # [*box], summing to 1.
    corner: Corner  # The grid cell of the box's first entry. It may lie beyond an edge.


class Support(NamedTuple):
    """The facts that shape the compiled step."""

    grid: tuple[int, ...]
    box: tuple[int, ...]
    wraps: tuple[bool, ...]
    moves: tuple[tuple[int, ...], ...]
    sniffed_layers: tuple[int, ...]

    def reach(self, axis: int) -> int:
        return max(abs(move[axis]) for move in self.moves)

    def table(self, maps: np.ndarray, dtype: Any = np.float32) -> jax.Array:
        """`maps` [..., *grid], padded for `view`."""
        maps = maps.astype(dtype)
        for axis, (size, box, wraps) in enumerate(zip(self.grid, self.box, self.wraps, strict=True)):
            cells = np.arange(-self._padding(axis), size + box - 1 + wraps * self.reach(axis))
            maps = maps.take(cells, axis - len(self.grid), mode="wrap" if wraps else "clip")
        return jnp.asarray(maps)

    def _padding(self, axis: int) -> int:
        return self.reach(axis) if self.wraps[axis] else self.box[axis] - 1

    def view(self, table: jax.Array, index: Sequence[Any], corner: Corner, shape: Any = None) -> jax.Array:
        """The cells of `table[index]` that lie under a box at `corner`, or under one of another `shape`."""
        shape = self.box if shape is None else shape
        starts = [jnp.asarray(start, jnp.int32) for start in (*index, *self.locate(corner))]
        sizes = (1,) * (table.ndim - len(shape)) + shape
        return lax.dynamic_slice(table, starts, sizes, allow_negative_indices=False).reshape(shape)

    def surroundings(self, cells: np.ndarray) -> list[jax.Array]:
        """For each axis, the coordinates from which one move can reach the marked `cells` of the grid."""
        ranges = []
        for axis, marked in enumerate(np.nonzero(cells)):
            size = self.box[axis] if self.wraps[axis] else np.ptp(marked) + 1 + 2 * self.reach(axis)
            ranges.append(jnp.asarray(marked.min() - self.reach(axis) + np.arange(size), jnp.int32))
        return ranges

    def part(self, belief: Belief, surroundings: Sequence[jax.Array]) -> tuple[jax.Array, Corner]:
        """A part of the box that has all its mass in those `surroundings`, and where in the box it lies."""
        shape = tuple(map(min, self.box, map(len, surroundings)))
        offset = tuple(
            jnp.clip(cells[0] - at, 0, box - size)
            for cells, at, box, size in zip(surroundings, belief.corner, self.box, shape, strict=True)
        )
        return lax.dynamic_slice(belief.mass, offset, shape, allow_negative_indices=False), offset

    def maps(self, table: Any) -> np.ndarray:
        """The inverse of `table`."""
        return cut(np.asarray(table), self.locate((0,) * len(self.grid)), self.grid)

    def locate(self, cell: Sequence[Any]) -> Corner:
        """Where a cell of the grid is in a table."""
        return tuple(at + self._padding(axis) for axis, at in enumerate(cell))

    def cell_at(self, corner: Corner, index: jax.Array) -> Corner:
        """The grid cell of the box's entry number `index`."""
        return tuple(map(jnp.add, corner, jnp.unravel_index(index, self.box)))

    def cell_numbers(self) -> jax.Array:
        """A table of each cell's place in the grid's row-major order."""
        return self.table(np.arange(np.prod(self.grid)).reshape(self.grid), np.int32)

    def shift(self, corner: Corner, move: Any) -> Corner:
        """The corner after `move`. At a stopping edge, one row of the box stays on the grid."""
        return tuple(
            (at + step) % size if wraps else jnp.clip(at + step, 1 - box, size - 1)
            for at, step, size, box, wraps in zip(corner, move, self.grid, self.box, self.wraps, strict=True)
        )

    def after(self, corner: Corner, action: jax.Array) -> Corner:
        return self.shift(corner, jnp.asarray(self.moves, jnp.int32)[action])

    def layer(self, action: jax.Array) -> jax.Array:
        return jnp.asarray(self.sniffed_layers, jnp.int32)[action]

    def piles_up(self, moved: Belief, action: jax.Array) -> jax.Array:
        """Whether the action, which has moved the corner, may have pushed mass over an edge."""
        move = jnp.asarray(self.moves, jnp.int32)[action]
        pushed = [
            edge.is_crossed(moved) & (edge.side * move[edge.axis] > 0) for edge in self.edges(self.moves)
        ]
        return reduce(jnp.logical_or, pushed, jnp.bool(False))

    def edges(self, moves: Sequence[Sequence[int]]) -> Iterator["Edge"]:
        """The stopping edges that any of `moves` can push against."""
        for axis, (size, box, wraps) in enumerate(zip(self.grid, self.box, self.wraps, strict=True)):
            for side, cell in ((-1, 0), (1, size - 1)):
                depth = min(max(side * move[axis] for move in moves), box - 1)
                if depth > 0 and not wraps:
                    yield Edge(axis, side, cell, depth)


class Edge(NamedTuple):
    """A stopping edge. Its methods take a belief whose corner has moved and whose mass has not."""

    axis: int
    side: int  # The direction that leaves the grid.
    cell: int  # The edge's coordinate.
    depth: int  # How many rows one move can push over it.

    def is_crossed(self, belief: Belief) -> jax.Array:
        outermost = 0 if self.side < 0 else belief.mass.shape[self.axis] - 1
        return self.side * (belief.corner[self.axis] + outermost - self.cell) > 0

    def rows(self, belief: Belief) -> list[jax.Array]:
        """The row on the edge and those beyond it, which all end up on the edge."""
        indices = [self.cell - belief.corner[self.axis] + self.side * over for over in range(self.depth + 1)]
        return [
            jnp.where(
                (index >= 0) & (index < belief.mass.shape[self.axis]),
                lax.dynamic_slice_in_dim(belief.mass, index, 1, self.axis, allow_negative_indices=False),
                0,
            )
            for index in indices
        ]

    def pile_up(self, belief: Belief) -> Belief:
        cells = belief.corner[self.axis] + lax.broadcasted_iota(jnp.int32, belief.mass.shape, self.axis)
        over = self.side * (cells - self.cell)
        pile = jnp.where(over == 0, reduce(jnp.add, self.rows(belief)), 0)
        return belief._replace(mass=jnp.where(over < 0, belief.mass, pile))
