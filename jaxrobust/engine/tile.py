"""The compiled loop. A tile of rows runs on a fixed number of lanes, each refilled when its episode ends."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrobust.core.aliases import Array, Leaves
from jaxrobust.core.draws import as_key, is_key
from jaxrobust.core.endings import RUNNING
from jaxrobust.engine.bundles import Bundles
from jaxrobust.engine.cpu.one_kernel import as_one_kernel, with_kernels
from jaxrobust.engine.cpu.scalarize import SMALL, scalarized
from jaxrobust.engine.program import Program, reads
from jaxrobust.engine.tiling import Tiling

_VISIBLE = ("tally.state", "tally.course", "observation")  # Kept up to date, even if no column reads them.
_MOST_SCALARS = 256  # In a lane. More, as a physics engine has, take too long to compile one by one.

Lanes = list[Leaves]  # For each leaf of a lane, its pieces.
OverLanes = Callable[[Any], Any]


class Tile(NamedTuple):
    """A tile's progress. Handing it back to `Loop.advance` continues where it stopped."""

    lanes: Lanes
    held: Array  # The number of the bundle in each place. Past the tile's count, none.
    taken: Array  # How many bundles have been given a place.
    outcomes: dict[str, Array]  # [capacity]


class Loop:
    """A program laid out on lanes."""

    def __init__(self, program: Program, tiling: Tiling) -> None:
        self.program, self.tiling, self.bundles = program, tiling, Bundles(tiling)
        self.lacking = self.bundles.lacking(program.names)
        self._row_lacking = self.bundles.lacking([name for name in program.names if name.startswith("row.")])
        self._room = tiling.capacity // tiling.together  # For bundles.
        self._live = reads(program, _VISIBLE).lane
        scalars = sum(leaf.size for leaf in program.lane if leaf.size <= SMALL)
        self._rewritten = tiling.cpu and tiling.rewritten
        self._split = self._rewritten and not tiling.is_narrow and scalars <= _MOST_SCALARS

    def empty(self, xp: Any = np) -> Tile:
        """A tile before its first step: every lane has ended and holds no row."""
        axes, capacity = self.bundles.axes, self.tiling.capacity
        lanes = [
            [xp.zeros(axes[lacking:] + shape, dtype) for shape, dtype in self._pieces(leaf, live)]
            for leaf, live, lacking in zip(self.program.lane, self._live, self.lacking, strict=True)
        ]
        outcomes = {
            name: xp.zeros((capacity, *x.shape), x.dtype) for name, x in self.program.outcomes.items()
        }
        return Tile(lanes, xp.full(axes[-1:], capacity, np.int32), np.int32(0), outcomes)

    def advance(
        self, operands: Leaves, rows: Leaves, count: Array, tile: Tile, budget: Array
    ) -> tuple[Tile, Array]:
        """Run the first `count` bundles for up to `budget` steps and refills, and say how many have ended."""
        begin, step, finish = self.over_lanes(operands)
        rows, outcomes = jax.tree.map(self.bundles.spread, (rows, tile.outcomes))

        def finished(tile: Tile) -> jax.Array:
            return jnp.minimum(tile.taken, count) - jnp.sum(tile.held < count, dtype=jnp.int32)

        def round_(carry: tuple[Tile, Array]) -> tuple[Tile, Array]:
            tile, budget = carry
            lanes, budget = self._step_until_refill(step, tile, budget, (tile.taken < count))
            return self._refill(begin, finish, tile._replace(lanes=lanes), rows, count), budget - 1

        start = tile._replace(outcomes=outcomes), budget
        tile, _ = lax.while_loop(lambda c: (finished(c[0]) < count) & (c[1] > 0), round_, start)
        return tile._replace(outcomes=jax.tree.map(self.bundles.flattened, tile.outcomes)), finished(tile)

    def _step_until_refill(
        self, step: OverLanes, tile: Tile, budget: Array, rows_wait: Array
    ) -> tuple[Lanes, Array]:
        """A refill costs about one step of every lane, so it waits until idle lanes have missed that many."""
        width, stride = self.bundles.count, self.tiling.stride
        patient = self.tiling.lockstep or width == 1

        def idle(lanes: Lanes) -> jax.Array:
            return jnp.sum(self._ended(lanes), dtype=jnp.int32)

        def steps(carry: Any) -> Any:
            lanes, budget, waste = carry
            lanes = _stride(step, lanes, stride, budget)
            return lanes, jnp.maximum(budget - stride, 0), idle(lanes) + (0 if patient else waste * rows_wait)

        start = tile.lanes, budget, idle(tile.lanes)
        loop = functools.partial(lax.while_loop, lambda c: (c[2] < width) & (c[1] > 0), steps)
        # On one lane, scheduling a step's operations would cost more than they do.
        is_one = self._rewritten and not self.bundles.axes
        with jax.named_scope("steps"):
            return (as_one_kernel(loop, start) if is_one else loop(start))[:2]

    def _ended(self, lanes: Lanes) -> jax.Array:
        """For each bundle."""
        return has_ended(lanes).all(0) if self.bundles.axis else has_ended(lanes)

    def _refill(self, begin: OverLanes, finish: OverLanes, tile: Tile, rows: Leaves, count: Array) -> Tile:
        """Write out the bundles that have ended, and give their lanes the next."""
        ended, axis = self._ended(tile.lanes), self.bundles.axis
        if self.tiling.lockstep or not self.bundles.axes:
            return lax.cond(
                ended.all(), lambda: self._refill_all(begin, finish, tile, rows, count), lambda: tile
            )
        across, place = (slice(None),) * axis, jnp.where(ended, tile.held, self._room)
        write = lambda column, values: column.at[*across, place].set(values, mode="drop")  # noqa: E731
        outcomes = jax.tree.map(write, tile.outcomes, finish(tile.lanes))
        rank = jnp.cumsum(ended, dtype=jnp.int32)
        index = jnp.where(ended, jnp.minimum(tile.taken + rank - 1, self._room), tile.held)
        fresh = idle_past(count, index, begin([leaf.at[*across, index].get(mode="clip") for leaf in rows]))

        def choose(lacking: int, new: Leaves, old: Leaves) -> Leaves:
            where = [ended.reshape(-1, *[1] * (x.ndim - 1 - axis + lacking)) for x in new]
            return list(map(jnp.where, where, new, old))

        lanes = list(map(choose, self.lacking, fresh, tile.lanes))
        return Tile(lanes, index, jnp.minimum(tile.taken + rank[-1], count), outcomes)

    def _refill_all(
        self, begin: OverLanes, finish: OverLanes, tile: Tile, rows: Leaves, count: Array
    ) -> Tile:
        """With all lanes free at once, their rows are consecutive and need no gather or scatter."""
        width, axes, axis = self.bundles.count, self.bundles.axes, self.bundles.axis

        def write(column: jax.Array, values: jax.Array) -> jax.Array:
            # The first refill has nothing to write, and its zeros are overwritten by the second.
            return lax.dynamic_update_index_in_dim(column, values, jnp.maximum(tile.taken - width, 0), axis)

        def read(leaf: jax.Array) -> jax.Array:
            return lax.dynamic_slice_in_dim(leaf, tile.taken, width, axis).reshape(
                axes + leaf.shape[axis + 1 :]
            )

        index = tile.taken + jnp.arange(width, dtype=jnp.int32).reshape(axes[-1:])
        lanes = idle_past(count, index, begin([read(leaf) for leaf in rows]))
        return Tile(lanes, index, tile.taken + width, jax.tree.map(write, tile.outcomes, finish(tile.lanes)))

    def over_lanes(self, operands: Leaves) -> tuple[OverLanes, OverLanes, OverLanes]:
        """The program's `begin`, `step` and `finish` for all lanes."""
        program, mapped = self.program, self.bundles.map
        stages = [
            lambda row: self.pack(program.begin(operands, row)),
            lambda lane: self.pack(program.step(operands, self.unpack(lane))),
            lambda lane: program.finish(operands, self.unpack(lane)),
        ]
        begin, step, finish = map(scalarized, stages) if self._split else stages
        if not self.bundles.axes:
            return begin, with_kernels(step) if self._rewritten else step, finish

        def begin_all(rows: Leaves) -> Lanes:
            rows = [leaf[(0,) * lacking] for leaf, lacking in zip(rows, self._row_lacking, strict=True)]
            return mapped(begin, self._row_lacking, self.lacking)(rows)

        return begin_all, mapped(step, self.lacking, self.lacking), mapped(finish, self.lacking, 0)

    def _pieces(self, leaf: Any, live: bool) -> list[tuple[tuple[int, ...], Any]]:
        """The shapes and dtypes in which a leaf is carried: not at all, as scalars, or whole."""
        leaf = jax.eval_shape(jax.random.key_data, leaf) if is_key(leaf) else leaf
        if not live:
            return []
        return (
            [((), leaf.dtype)] * leaf.size
            if self._split and 0 < leaf.size <= SMALL
            else [(leaf.shape, leaf.dtype)]
        )

    def pack(self, lane: Leaves) -> Lanes:
        packed = []
        for value, leaf, live in zip(lane, self.program.lane, self._live, strict=True):
            pieces = self._pieces(leaf, live)
            value = jax.random.key_data(value) if is_key(leaf) else jnp.asarray(value)
            whole = len(pieces) == 1 and pieces[0][0] == value.shape
            packed.append([value] if whole else list(jnp.unstack(value.ravel())) if pieces else [])
        return packed

    def unpack(self, packed: Lanes) -> Leaves:
        lane = []
        for pieces, leaf in zip(packed, self.program.lane, strict=True):
            if not pieces:
                lane.append(jnp.zeros(leaf.shape, leaf.dtype))
                continue
            value = pieces[0] if len(pieces) == 1 else jnp.stack(pieces)
            if is_key(leaf):
                value = as_key(value.reshape(*leaf.shape, -1), leaf.dtype)
            lane.append(value.reshape(leaf.shape))
        return lane


def _stride(step: OverLanes, lanes: Lanes, count: int, budget: Array) -> Lanes:
    """A loop of fixed length, which a GPU runs without waiting for the host.

    Steps beyond the budget are thrown away, so that a replay can go one at a time in this very program.
    """
    if count == 1:
        return step(lanes)

    def within_budget(number: Array, lanes: Lanes) -> Lanes:
        return jax.tree.map(functools.partial(jnp.where, number < budget), step(lanes), lanes)

    return lax.fori_loop(0, count, within_budget, lanes)


def has_ended(lanes: Lanes) -> jax.Array:
    return lanes[0][0] != RUNNING


def idle_past(count: Array, index: jax.Array, lanes: Lanes) -> Lanes:
    return [[jnp.where(index < count, lanes[0][0], 0)], *lanes[1:]]
