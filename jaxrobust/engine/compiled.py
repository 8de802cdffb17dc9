"""Jobs whose whole loop is compiled."""

import functools
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Array, Device, Leaves
from jaxrobust.core.calls import compiler_settings
from jaxrobust.core.devices import devices
from jaxrobust.core.effort import Effort, compiler_options
from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import is_concrete
from jaxrobust.core.meanwhile import in_background, result_of
from jaxrobust.core.outcomes import Block, Outcomes, cut_up, extent, within
from jaxrobust.core.tracing import Code
from jaxrobust.engine import episode
from jaxrobust.engine.bundles import unbundled
from jaxrobust.engine.episode import Row, Task
from jaxrobust.engine.job import Job, Steps, Traces, Worker
from jaxrobust.engine.program import Program
from jaxrobust.engine.tile import Lanes, Loop, Tile, has_ended
from jaxrobust.engine.tiling import Tiling, around_simulator, choose_tiling, for_one_tile

_CALL_SECONDS = 0.1  # Compiled code cannot be interrupted, so each call is kept about this short.
_FIRST_BUDGET = 16  # Steps, until the cost of one is known.


class CompiledJob(Job):
    stages = episode.begin, episode.advance

    def __init__(self, task: Task, rows: Row, conditions: int, episodes: int, traces: Traces) -> None:
        super().__init__(task, rows, conditions, episodes, traces)
        adapter, lanes = task.adapter.pure("the compiled loop"), getattr(task.policy, "lanes", None)
        if task.usual_rows:
            conditions, episodes = 1, task.usual_rows
        if adapter.kernels and adapter.simulation:
            self.idles_freely = True
            tiling = around_simulator(conditions * episodes, adapter.simulation.microseconds, devices()[0])
        else:
            tiling = choose_tiling(self.program, conditions, episodes, self.horizon, devices()[0], lanes)
        if task.usual_rows:  # It will run many rounds.
            tiling = tiling._replace(effort=max(tiling.effort, Effort.SOME.value))
        self.adopt(list(tiling))

    def identity(self) -> Any:
        return [stage.code.jaxpr for stage in self.program.stages], self.program.columns, self.traced.operands

    @property
    def layout(self) -> list[Any]:
        return list(self.tiling)

    def adopt(self, layout: list[Any]) -> None:
        self.tiling = Tiling(*layout)
        self.width = self.tiling.width
        self.capacity = self.tiling.capacity
        self.together = self.tiling.together

    def worker(self, device: Device) -> Worker:
        return _Executable(self, device).run

    def compile(self, device: Device) -> Future[Any]:
        if not is_concrete((self.traced.operands, self.rows)):
            raise InputError(
                "Tables cannot be made under jit, scan or vmap. Use rollout or probe_scores there."
            )
        with self.task.call.settings():
            return _compile(self.program, self.tiling, device, compiler_settings())

    def _play(self, conditions: slice, episodes: slice, outcomes: Outcomes) -> Iterator[Steps]:
        """The executable that fills the table runs a step at a time, and another describes each step.

        A recording loop of its own would round differently, and a chaotic task would then show another
        episode than the one in the table.
        """
        tiling = self.tiling
        executable = _Executable(self, devices()[0])
        operands = (
            executable.operands[self.program.stages[1].constants],
            executable.operands[: self.program.shared],
        )
        describe = _describer(devices()[0].platform, tiling.effort)
        down = min(episodes.stop - episodes.start, self.width // tiling.together)
        across = self.width // tiling.together // down * tiling.together
        for block in cut_up(conditions, episodes, across, down):
            rows, count, tile = executable.start(*block)
            names = dict(zip(("condition", "episode"), (x.ravel() for x in np.mgrid[block]), strict=True))
            lane = unbundled(np.arange(self.width), extent(*block), self.together).ravel()
            tile, finished = executable.advance(rows, count, tile, budget=1)  # Only fills the lanes.
            while finished < count:
                running, values = jax.device_get(
                    describe(self.traced.describe, self.program, tiling, *operands, tile.lanes)
                )
                step = names | {name: x[lane] for name, x in zip(self.fields, values, strict=True)}
                yield {name: column[running[lane]] for name, column in step.items()}
                tile, finished = executable.advance(rows, count, tile, budget=1)
            for name, values in executable.outcomes(tile, block).items():
                outcomes[name][within((conditions, episodes), block)] = values

    def outcomes(self) -> dict[str, jax.Array]:
        """All outcomes from one tile, as a pure computation that a caller can trace."""
        size = self.conditions, self.episodes
        tiling = for_one_tile(self.tiling, *size)
        rows, count = self.block(slice(0, size[0]), slice(0, size[1]), tiling.capacity, jnp, tiling.together)
        outcomes = _run_whole(self.program, tiling, self.traced.operands, jax.tree.leaves(rows), count)
        return {name: unbundled(x, size, tiling.together) for name, x in outcomes.items()}


class _Executable:
    """A job compiled for one device, with its weights and parameters already there."""

    def __init__(self, job: CompiledJob, device: Device) -> None:
        self._advance = result_of(job.compile(device))
        self._job, self._device, self._budget = job, device, _budget(job.program, job.tiling, device)
        with job.task.call.settings():
            self._empty = _empty(job.program, job.tiling, device)
            self.operands = jax.device_put(job.traced.operands, device)

    def start(self, conditions: slice, episodes: slice) -> tuple[Leaves, int, Tile]:
        rows, count = self._job.block(conditions, episodes, self._job.capacity, together=self._job.together)
        return jax.device_put(jax.tree.leaves(rows), self._device), count, self._empty

    def advance(self, rows: Leaves, count: int, tile: Tile, budget: int) -> tuple[Tile, int]:
        tile, finished = self._advance(self.operands, rows, np.int32(count), tile, np.int32(budget))
        return tile, int(finished)

    def run(
        self, conditions: slice, episodes: slice, stop: threading.Event, report: Callable[[int], None]
    ) -> Outcomes:
        """A block that has more episodes than a tile holds takes several."""
        job, size = self._job, extent(conditions, episodes)
        down = job.capacity // job.together // math.ceil(size[0] / job.together)
        tiles = [self._run_tile(*each, stop, report) for each in cut_up(conditions, episodes, size[0], down)]
        if len(tiles) == 1:
            return tiles[0]
        return {name: np.concatenate([tile[name] for tile in tiles], axis=1) for name in tiles[0]}

    def _run_tile(
        self, conditions: slice, episodes: slice, stop: threading.Event, report: Callable[[int], None]
    ) -> Outcomes:
        rows, count, tile = self.start(conditions, episodes)
        size, finished, stride = extent(conditions, episodes), 0, self._job.tiling.stride
        while finished < count and not stop.is_set():
            began, before = time.perf_counter(), finished
            budget = math.ceil(self._budget[0] / stride) * stride
            tile, finished = self.advance(rows, count, tile, budget)
            if finished < count:
                growth = min(_CALL_SECONDS / (time.perf_counter() - began), 64)
                self._budget[0] = int(np.clip(budget * growth, 1, 1 << 30))
            report(math.prod(size) * finished // count - math.prod(size) * before // count)
        return self.outcomes(tile, (conditions, episodes))

    def outcomes(self, tile: Tile, block: Block) -> Outcomes:
        columns = {name: np.asarray(tile.outcomes[name]) for name in self._job.program.columns}
        return {name: unbundled(x, extent(*block), self._job.together) for name, x in columns.items()}


@functools.lru_cache(maxsize=128)
def _compile(program: Program, tiling: Tiling, device: Device, settings: Hashable) -> Future[Any]:
    """Ahead of time, so that threads neither compile the same twice nor miss the caller's JAX `settings`."""
    advance, arguments = loop_for(program, tiling, device)
    options = compiler_options(device.platform, tiling.effort)
    compiling = in_background(functools.partial(advance.lower(*arguments).compile, options))
    compiling.add_done_callback(_forget_if_failed)
    return compiling


def _forget_if_failed(compiling: Future[Any]) -> None:
    """A failure, such as a lack of memory, need not come again."""
    if compiling.exception():
        _compile.cache_clear()


def loop_for(program: Program, tiling: Tiling, device: Device) -> tuple[Any, tuple[Any, ...]]:
    """`Loop.advance` jitted, and the types of its arguments on a device, which need not be present."""
    loop, sharding = Loop(program, tiling), jax.sharding.SingleDeviceSharding(device)

    def like(x: Any, *leading: int) -> jax.ShapeDtypeStruct:
        weak = getattr(x, "weak_type", False)
        return jax.ShapeDtypeStruct((*leading, *x.shape), x.dtype, weak_type=weak, sharding=sharding)

    operands, rows = [like(x) for x in program.operands], [like(x, tiling.capacity) for x in program.row]
    number, tile = like(np.int32(0)), jax.tree.map(like, loop.empty())
    return jax.jit(loop.advance), (operands, rows, number, tile, number)


@functools.lru_cache(maxsize=128)
def _budget(program: Program, tiling: Tiling, device: Device) -> list[int]:
    """Holds how many steps fit in a call, which later jobs then need not find out again."""
    return [_FIRST_BUDGET]


@functools.lru_cache(maxsize=4)
def _empty(program: Program, tiling: Tiling, device: Device) -> Tile:
    """Every block starts from this one tile, as making its many arrays costs more than a short block."""
    return jax.device_put(Loop(program, tiling).empty(), device)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run_whole(
    program: Program, tiling: Tiling, operands: Leaves, rows: Leaves, count: Array
) -> dict[str, jax.Array]:
    loop = Loop(program, tiling)

    def resume(carry: tuple[Tile, Any]) -> tuple[Tile, Any]:
        return loop.advance(operands, rows, count, carry[0], jnp.iinfo(jnp.int32).max)

    return jax.lax.while_loop(lambda carry: carry[1] < count, resume, (loop.empty(jnp), 0))[0].outcomes


@functools.cache
def _describer(platform: str, effort: int) -> Callable[..., tuple[jax.Array, list[jax.Array]]]:
    return jax.jit(described, static_argnums=(0, 1, 2), compiler_options=compiler_options(platform, effort))


def described(
    code: Code, program: Program, tiling: Tiling, constants: Leaves, shared: Leaves, lanes: Lanes
) -> tuple[jax.Array, list[jax.Array]]:
    loop = Loop(program, tiling)

    def describe(lane: Lanes) -> tuple[jax.Array, list[jax.Array]]:
        return ~has_ended(lane), code(constants, *shared, *loop.unpack(lane))

    def flat(x: Array) -> jax.Array:
        return jnp.reshape(x, (tiling.width, *np.shape(x)[len(loop.bundles.axes) :]))

    return jax.tree.map(flat, loop.bundles.map(describe, loop.lacking, 0)(lanes))
