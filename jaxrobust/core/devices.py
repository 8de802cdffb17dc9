"""The devices that programs run on."""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import platformdirs
from jax.experimental import serialize_executable
from jaxlib import xla_client

from jaxrobust.core.aliases import Device
from jaxrobust.core.effort import compiler_options


def devices() -> list[Device]:
    """All local devices, unless `jax.default_device` has chosen."""
    chosen = jax.config.values["jax_default_device"]
    return jax.local_devices(backend=chosen) if chosen is None or isinstance(chosen, str) else [chosen]


def is_accelerator(device: Device) -> bool:
    """Whether programs take an accelerator's shape. `JAXROBUST_SHAPE=accelerator` gives it to a CPU too."""
    return device.platform != "cpu" or os.environ.get("JAXROBUST_SHAPE") == "accelerator"


def kept_executable(name: Any, function: Callable[..., Any], *like: jax.ShapeDtypeStruct) -> Any:
    """`function` compiled for programs to call out to, and kept in the user's cache.

    `name` is all that it depends on. JAX's own cache is off unless a user turns it on, and is only
    found after tracing and lowering.
    """
    cpu = _spare_cpu()
    machine = platform.machine(), platform.node(), np.show_config("dicts").get("SIMD Extensions")
    key = hashlib.sha256(repr((name, machine, jax.__version__, jaxlib.__version__)).encode()).hexdigest()[:32]
    path = platformdirs.user_cache_path("jaxrobust") / "executables" / key
    with contextlib.suppress(Exception):  # A missing or damaged one is made again.
        code, inputs, outputs = pickle.loads(path.read_bytes())
        return serialize_executable.deserialize_and_load(code, inputs, outputs, cpu.client, [cpu])
    # What comes out of JAX's cache is serialised without its kernels. Under a new name nothing does.
    named: Any = functools.partial(function)
    named.__name__ = f"kept_{uuid.uuid4().hex}"
    lowered = jax.jit(named, in_shardings=jax.sharding.SingleDeviceSharding(cpu)).lower(*like)
    compiled = lowered.compile(compiler_options("cpu"))
    with contextlib.suppress(OSError):  # The cache may be read-only or full.
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            pickle.dump(serialize_executable.serialize(compiled), file)
        Path(file.name).replace(path)
    return compiled


@functools.cache
def _spare_cpu() -> Device:
    """A CPU with threads of its own. Those of JAX's may all be waiting in the programs that call out."""
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return client.local_devices()[0]
