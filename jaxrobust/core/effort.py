"""How hard XLA works on a program for a CPU. Compiling takes far longer than most studies take to run."""

import enum
import functools
from typing import Any

import jax
from jax._src import compiler

from jaxrobust.core.vectors import KNOWN_RELEASES

_BACKEND = "xla_backend_extra_options"
_ALWAYS = {
    "xla_cpu_prefer_vector_width": 512,  # Ignored by processors with narrower vectors.
    # Every core already has a tile, so splitting one across threads only adds hand-overs.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# XLA's older code generator makes all kernels in one pass. The newer spends some 10 ms on each.
_QUICKLY = (
    "xla_cpu_disable_new_fusion_emitters",
    "xla_cpu_disable_loop_unrolling",
    "xla_cpu_disable_slp_vectorizer",
)


class Effort(enum.IntEnum):
    """The value is LLVM's level of optimisation. Its third takes a tenth longer to compile, for nothing."""

    LEAST = 0  # Compiles five times as fast as FULL, and runs three to eight times as slowly.
    SOME = 1  # Compiles about twice as fast, and runs up to a third slower.
    FULL = 2


def compiler_options(platform: str, effort: int = Effort.FULL) -> dict[str, Any] | None:
    """For `jax.jit` and `compile`. Rounding may differ from one effort to another."""
    if platform != "cpu":
        return None
    options = _ALWAYS | {"xla_backend_optimization_level": int(effort)}
    if effort < Effort.FULL and jax.__version_info__[:2] in KNOWN_RELEASES:
        _allow_backend_options()
        options |= {_BACKEND: ",".join(_QUICKLY), "xla_cpu_parallel_codegen_split_count": 1 + int(effort)}
    return options


@functools.cache
def _allow_backend_options() -> None:
    """XLA takes these only from XLA_FLAGS, for the whole process. This lets one program have its own."""
    original: Any = compiler.get_compile_options

    @functools.wraps(original)
    def with_backend_options(*args: Any, **kwargs: Any) -> Any:
        overrides = dict(kwargs.get("env_options_overrides") or {})
        if not (names := overrides.pop(_BACKEND, "")):
            return original(*args, **kwargs)
        options = original(*args, **kwargs | {"env_options_overrides": overrides})
        # Protocol buffers that follow each other are merged.
        return options.ParseFromString(options.SerializeAsString() + b"".join(map(_set, names.split(","))))

    compiler.get_compile_options = with_backend_options


def _set(name: str) -> bytes:
    """`executable_build_options { debug_options { xla_backend_extra_options { name: "true" } } }`"""

    def field(tag: bytes, content: bytes) -> bytes:
        return tag + bytes([len(content)]) + content

    entry = field(b"\x0a", name.encode()) + field(b"\x12", b"true")
    return field(b"\x1a", field(b"\x1a", field(b"\xa2\x1f", entry)))
