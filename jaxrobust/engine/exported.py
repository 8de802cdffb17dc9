"""A job's loop as StableHLO, which runs an episode again without the code that it was traced from."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Leaves
from jaxrobust.core.calls import compiler_settings, without_source_paths
from jaxrobust.core.devices import devices
from jaxrobust.core.effort import Effort, compiler_options
from jaxrobust.core.outcomes import Outcomes
from jaxrobust.core.tracing import Code
from jaxrobust.engine import opened
from jaxrobust.engine.compiled import CompiledJob, described
from jaxrobust.engine.job import Job
from jaxrobust.engine.program import Program
from jaxrobust.engine.serial import arguments_of, as_bytes, constants_of, from_bytes, stored_form, typed
from jaxrobust.engine.tile import Loop, Tile
from jaxrobust.engine.tiling import Tiling
from jaxrobust.envs.simulated import Kernel

_ONE_LANE = Tiling(1, 1, rewritten=False)


class Exported(NamedTuple):
    """Arrays are kept as their bytes. The programs know their shapes and dtypes."""

    # One advances a tile, and one describes its next step. An accelerator's are followed by two for a CPU.
    programs: list[np.ndarray]
    operands: list[np.ndarray]
    constants: list[np.ndarray]  # The description's.
    fields: list[str]
    # If it calls out to a simulator: the adapter's `kernels` that its start and its step call, by number.
    # The programs are then those of `engine/opened.py`.
    calls: list[list[int]] | None = None
    effort: int = Effort.FULL  # As the table's loop was compiled.

    @classmethod
    def of(cls, job: Job) -> "Exported | None":
        """None if it runs Python code, or a kernel that a later JAX may lack."""
        if not (isinstance(job, CompiledJob) and job.is_identified):
            return None
        describe, tiling = job.traced.describe, job.tiling
        kernels, calls = tuple(job.task.adapter.pure("exporting").kernels), None
        with job.task.call.settings(), without_source_paths():
            settings = compiler_settings()
            try:
                if kernels:
                    programs, calls = opened.export(job.program, tiling, describe, kernels, settings)
                else:
                    programs = _export(job.program, tiling, describe, _platform(), settings)
                    if not tiling.cpu:
                        programs = [*programs, *_export(job.program, _ONE_LANE, describe, "cpu", settings)]
            except (NotImplementedError, ValueError):
                return None
            operands = list(map(as_bytes, job.traced.operands, job.program.operands))
        return cls(
            programs,
            operands,
            operands[job.program.stages[1].constants],
            list(job.fields),
            calls,
            tiling.effort,
        )

    def play(self, row: Leaves, kernels: Sequence[Kernel] = ()) -> tuple[Outcomes, list[Outcomes]]:
        """One row's outcomes and its steps, each with a leading axis of 1. Any machine has a CPU for it."""
        is_native = (
            self.calls is None
            and _platform() in _loaded(self.effort, *_codes(self.programs[:2]))[0].platforms
        )
        with jax.default_device(devices()[0] if is_native else jax.local_devices(backend="cpu")[0]):
            if self.calls is None:
                return self._play(self.programs[:2] if is_native else self.programs[-2:], row)
            called = [[kernels[number] for number in numbers] for numbers in self.calls]
            return opened.play(
                self.programs, self.operands, self.constants, self.fields, called, row, self.effort
            )

    def _play(self, programs: list[np.ndarray], row: Leaves) -> tuple[Outcomes, list[Outcomes]]:
        advance, describe, step, look = _loaded(self.effort, *_codes(programs))
        (operands, rows, _, tile, _), (constants, _, _) = arguments_of(advance), arguments_of(describe)
        operands = list(map(from_bytes, self.operands, operands))
        constants = list(map(from_bytes, self.constants, constants))
        rows = [jnp.broadcast_to(jnp.asarray(x, to.dtype), to.shape) for x, to in zip(row, rows, strict=True)]
        lanes, held, taken, outcomes = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), tile)
        tile = lanes, held + len(rows[0]), taken, outcomes  # No lane holds a row yet.
        one = np.int32(1)
        tile, finished = step(operands, rows, one, tile, one)  # Only fills the lane.
        steps = []
        while not finished:
            running, values = jax.device_get(look(constants, operands, tile[0]))
            steps.append({name: x[:1][running[:1]] for name, x in zip(self.fields, values, strict=True)})
            tile, finished = step(operands, rows, one, tile, one)
        return {name: np.asarray(x)[:1] for name, x in tile[3].items()}, steps


@functools.lru_cache(maxsize=128)
def _export(
    program: Program, tiling: Tiling, code: Code, platform: str, settings: Hashable
) -> list[np.ndarray]:
    """The very loop of the table, since another would round differently."""
    loop = Loop(program, tiling)

    def advance(operands: Leaves, rows: Leaves, count: Any, tile: Any, budget: Any) -> Any:
        tile, finished = loop.advance(
            list(typed(operands, program.operands)), rows, count, Tile(*tile), budget
        )
        return tuple(tile), finished

    def describe(constants: Leaves, operands: Leaves, lanes: Any) -> Any:
        shared = list(typed(operands, program.operands))[: program.shared]
        return described(code, program, tiling, list(typed(constants, constants_of(code))), shared, lanes)

    operands, constants = list(map(stored_form, program.operands)), list(map(stored_form, constants_of(code)))
    rows = [jax.ShapeDtypeStruct((tiling.capacity, *x.shape), x.dtype) for x in program.row]
    tile, number = tuple(loop.empty()), np.int32(0)
    export = functools.partial(jax.export.export, platforms=[platform])
    programs = [
        export(jax.jit(advance))(operands, rows, number, tile, number),
        export(jax.jit(describe))(constants, operands, tile[0]),
    ]
    return [np.frombuffer(each.serialize(), np.uint8) for each in programs]


@functools.lru_cache(maxsize=8)
def _loaded(effort: int, *programs: bytes) -> tuple[Any, Any, Any, Any]:
    """Both programs, and their functions, which compile once for all replays."""
    advance, describe = (jax.export.deserialize(bytearray(program)) for program in programs)
    options = compiler_options(_platform() if _platform() in advance.platforms else "cpu", effort)
    step, look = (jax.jit(each.call, compiler_options=options) for each in (advance, describe))
    return advance, describe, step, look


def _codes(programs: list[np.ndarray]) -> list[bytes]:
    return [program.tobytes() for program in programs]


def _platform() -> str:
    """As `jax.export` names it."""
    return {"gpu": "cuda"}.get(platform := devices()[0].platform, platform)
