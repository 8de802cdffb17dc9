"""Jobs whose whole loop is compiled."""

import copy
import dataclasses
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.engine import episode
from jaxrobust.engine.episode import Row, Task
from jaxrobust.engine.job import Job, Outcomes, Worker, cut_up, devices, extent, unbundled
from jaxrobust.engine.program import Leaves, Program, TracedTask
from jaxrobust.engine.shape import Shape, choose_shape, for_one_tile
from jaxrobust.engine.tile import Loop, Tile, has_ended
from jaxrobust.engine.tracing import Code
from jaxrobust.errors import InputError
from jaxrobust.fields import is_concrete

_CALL_SECONDS = 0.1  # Compiled code cannot be interrupted, so each call is kept about this short.
_FIRST_BUDGET = 16  # Steps, until the cost of one is known.
CPU_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 2,  # The third takes a tenth longer to compile, for nothing.
    "xla_cpu_prefer_vector_width": 512,  # Ignored by processors with narrower vectors.
    # Every core already has a tile, so splitting one across threads only adds hand-overs.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


class CompiledJob(Job):
    def __init__(self, task: Task, rows: Row, conditions: int, episodes: int) -> None:
        super().__init__(task, rows, conditions, episodes)
        self.traced = TracedTask(task, self.row)
        check_parameters_are_read(self.traced.row_reads)
        self.program, lanes = self.traced.program, getattr(task.policy, "lanes", None)
        self.adopt(list(choose_shape(self.program, conditions, episodes, self.horizon, devices()[0], lanes)))
        self.is_random, self.policy_samples = self.traced.is_random, self.traced.policy_samples

    def with_weights(self, policy: Any) -> "CompiledJob":
        """The same job for a policy that differs in its numbers alone."""
        job = copy.copy(self)
        job.task = dataclasses.replace(self.task, policy=policy)
        job.traced = self.traced.with_weights(job.task)
        return job

    def identity(self) -> Any:
        return [stage.code.jaxpr for stage in self.program.stages], self.program.columns, self.traced.operands

    @property
    def layout(self) -> list[Any]:
        return list(self.shape)

    def adopt(self, layout: list[Any]) -> None:
        self.shape = Shape(*layout)
        self.width, self.capacity, self.together = self.shape.width, self.shape.capacity, self.shape.together

    def worker(self, device: Any) -> Worker:
        return _Executable(self, self.shape, device).run

    def steps(self, conditions: slice, episodes: slice) -> Iterator[dict[str, np.ndarray]]:
        """The executable that fills the table runs a step at a time, and another describes each step.

        A recording loop of its own would round differently, and a chaotic task would then show another
        episode than the one in the table.
        """
        shape = self.shape._replace(stride=1)
        executable = _Executable(self, shape, devices()[0])
        traced = self.traced.trace(episode.describe, self.traced.lane)
        operands = traced.constants, executable.operands[: self.program.shared]
        down = min(episodes.stop - episodes.start, self.width // shape.together)
        across = self.width // shape.together // down * shape.together
        for block in cut_up(conditions, episodes, across, down):
            rows, count, tile = executable.start(*block)
            names = dict(zip(("condition", "episode"), (x.ravel() for x in np.mgrid[block]), strict=True))
            lane = unbundled(np.arange(count), extent(*block), self.together).ravel()
            tile, finished = executable.advance(rows, count, tile, budget=1)  # Only fills the lanes.
            while finished < count:
                running, values = jax.device_get(
                    described(traced.code, self.program, shape, *operands, tile.lanes)
                )
                step = names | {name: x[lane] for name, x in zip(traced.output, values, strict=True)}
                yield {name: column[running[lane]] for name, column in step.items()}
                tile, finished = executable.advance(rows, count, tile, budget=1)

    def outcomes(self) -> dict[str, jax.Array]:
        """All outcomes from one tile, as a pure computation that a caller can trace."""
        size = self.conditions, self.episodes
        shape = for_one_tile(self.shape, *size)
        rows, count = self.block(slice(0, size[0]), slice(0, size[1]), shape.capacity, jnp, shape.together)
        outcomes = _run_whole(self.program, shape, self.traced.operands, jax.tree.leaves(rows), count)
        return {name: unbundled(x, size, shape.together) for name, x in outcomes.items()}


class _Executable:
    """A job compiled for one device, with its weights and parameters already there."""

    def __init__(self, job: CompiledJob, shape: Shape, device: Any) -> None:
        if not is_concrete((job.traced.operands, job.rows)):
            raise InputError(
                "Tables cannot be made under jit, scan or vmap. Use rollout or probe_scores there."
            )
        self._job, self._device, self._budget = job, device, _budget(job.program, shape, device)
        self._advance, self._empty = _compile(job.program, shape, device), _empty(job.program, shape, device)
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
        size, finished = extent(conditions, episodes), 0
        while finished < count and not stop.is_set():
            began, before, budget = time.perf_counter(), finished, self._budget[0]
            tile, finished = self.advance(rows, count, tile, budget)
            if finished < count:
                growth = min(_CALL_SECONDS / (time.perf_counter() - began), 64)
                self._budget[0] = int(np.clip(budget * growth, 1, 1 << 30))
            report(min(finished, math.prod(size)) - min(before, math.prod(size)))
        columns = {name: np.asarray(tile.outcomes[name]) for name in self._job.program.columns}
        return {name: unbundled(x, size, self._job.together) for name, x in columns.items()}


@functools.lru_cache(maxsize=128)
def _compile(program: Program, shape: Shape, device: Any) -> Any:
    """Ahead of time, so that threads neither compile side by side nor miss the caller's JAX settings."""
    loop, sharding = Loop(program, shape), jax.sharding.SingleDeviceSharding(device)

    def like(x: Any, *leading: int) -> jax.ShapeDtypeStruct:
        weak = getattr(x, "weak_type", False)
        return jax.ShapeDtypeStruct((*leading, *x.shape), x.dtype, weak_type=weak, sharding=sharding)

    operands, rows = [like(x) for x in program.operands], [like(x, shape.capacity) for x in program.row]
    number, tile = like(np.int32(0)), jax.tree.map(like, loop.empty())
    lowered = jax.jit(loop.advance).lower(operands, rows, number, tile, number)
    return lowered.compile(CPU_OPTIONS if shape.cpu else None)


@functools.lru_cache(maxsize=128)
def _budget(program: Program, shape: Shape, device: Any) -> list[int]:
    """Holds how many steps fit in a call, which later jobs then need not find out again."""
    return [_FIRST_BUDGET]


@functools.lru_cache(maxsize=4)
def _empty(program: Program, shape: Shape, device: Any) -> Tile:
    """Every block starts from this one tile, as making its many arrays costs more than a short block."""
    return jax.device_put(Loop(program, shape).empty(), device)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run_whole(
    program: Program, shape: Shape, operands: Leaves, rows: Leaves, count: Any
) -> dict[str, jax.Array]:
    loop = Loop(program, shape)

    def resume(carry: tuple[Tile, Any]) -> tuple[Tile, Any]:
        return loop.advance(operands, rows, count, carry[0], jnp.iinfo(jnp.int32).max)

    return jax.lax.while_loop(lambda carry: carry[1] < count, resume, (loop.empty(jnp), 0))[0].outcomes


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def described(
    code: Code, program: Program, shape: Shape, constants: Leaves, shared: Leaves, lanes: Any
) -> tuple[jax.Array, list[jax.Array]]:
    loop = Loop(program, shape)
    lanes = lanes if shape.width > 1 else jax.tree.map(lambda x: x[None], lanes)
    return ~has_ended(lanes), jax.vmap(lambda lane: code(constants, *shared, *loop.unpack(lane)))(lanes)


def check_parameters_are_read(reads: Row) -> None:
    """A change that does nothing would read as perfect robustness."""
    for part, is_read in zip(reads.disturbance.parts, reads.switches, strict=True):
        part.check_is_read(is_read)
    for values in [reads.params, *(part.changed_parameters for part in reads.disturbance.parts)]:
        for name, is_read in values.items():
            if name == "max_steps_in_episode":
                raise InputError("max_steps_in_episode cannot vary between episodes. Set it with horizon=.")
            if not is_read:
                raise InputError(
                    f"The episode never reads the parameter {name!r}, so changing it has no effect."
                )
