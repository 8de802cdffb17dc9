"""Compiling for an H100 that is not there, and reading what a loop would cost from the compiled text."""

import functools
import importlib.resources
import re
from typing import Any

import jax
import numpy as np
from jax._src import xla_bridge
from jax.experimental import topologies

MEMORY_BYTES = 84_942_979_072
USABLE_BYTES = MEMORY_BYTES * 3 // 4  # JAX's default share.
_DESCRIPTION = f"""
    platform_name: "CUDA"
    device_description_str: "NVIDIA H100 80GB HBM3"
    runtime_version {{ major: 12 minor: 9 }}
    dnn_version_info {{ major: 9 minor: 10 }}
    gpu_device_info {{
        cuda_compute_capability {{ major: 9 }}
        core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
        device_memory_size: {MEMORY_BYTES}  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
        threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
        block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
        shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
        registers_per_block_limit: 65536  registers_per_core_limit: 65536
    }}
"""
_LAUNCHES_NOTHING = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "call"}
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?\S+ = .*?[\]})] ([a-z-]+)\((.*)$", re.MULTILINE)


@functools.cache
def device() -> Any:
    jax.devices()  # Finds the plugins.
    if "cuda" not in xla_bridge._topology_factories:  # The plugin has seen that there is no GPU.
        library = importlib.resources.files("jax_plugins.xla_cuda12") / "xla_cuda_plugin.so"
        xla_bridge.register_plugin("cuda", library_path=str(library))
    return topologies.get_topology_desc("h100", "cuda", target_config=_DESCRIPTION, topology="1x1x1").devices[
        0
    ]


def compiled(function: Any, arguments: Any) -> jax.stages.Compiled:
    sharding = jax.sharding.SingleDeviceSharding(device())
    types = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(
            x.shape, x.dtype, sharding=sharding, weak_type=getattr(x, "weak_type", False)
        ),
        arguments,
    )
    with jax.default_matmul_precision("highest"):
        lowered = function.lower(*types)
    toolkit = str(importlib.resources.files("nvidia.cuda_nvcc"))
    options = {"xla_gpu_autotune_level": 0, "xla_gpu_cuda_data_dir": toolkit}
    try:
        return lowered.compile(options)
    except (
        jax.errors.JaxRuntimeError
    ):  # Triton's kernels for some products can only be chosen by running them.
        return lowered.compile(options | {"xla_gpu_enable_triton_gemm": False})


def loop_cost(program: Any, name: str) -> np.ndarray:
    """The kernels launched, and the waits for the host, in one turn of the dearest loop of this name.

    The host must wait to choose a branch, and to end a loop whose length is not known beforehand.
    """
    bodies = dict(
        re.findall(r"^(?:ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", program.as_text(), re.MULTILINE | re.DOTALL)
    )

    def called(attribute: str, rest: str) -> list[np.ndarray]:
        names = re.findall(r"%[\w.-]+", " ".join(re.findall(rf"{attribute}=(\{{.*?\}}|\S+)", rest)))
        return [sum((cost(*each) for each in _INSTRUCTION.findall(bodies[n])), np.zeros(2)) for n in names]

    def turns(rest: str) -> int | None:
        return (known := re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)) and int(known[1])

    def turn(rest: str) -> np.ndarray:
        return called("body", rest)[0] + (0 if turns(rest) else called("condition", rest)[0] + [0, 1])

    def cost(kind: str, rest: str) -> np.ndarray:
        match kind:
            case "while":
                return turn(rest) * (turns(rest) or 1)
            case "conditional":
                return np.max(called("(?:branch_computations|_computation)", rest), axis=0) + np.array([0, 1])
            case "call":
                return called("to_apply", rest)[0]
        return np.array([kind not in _LAUNCHES_NOTHING and not kind.endswith("-done"), 0])

    loops = [rest for body in bodies.values() for kind, rest in _INSTRUCTION.findall(body) if kind == "while"]
    return max(
        (turn(rest) for rest in loops if re.search(rf'op_name="[^"]*{name}"', rest)), key=lambda x: x[0]
    )
