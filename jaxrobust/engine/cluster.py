"""Several processes, joined by `jax.distributed`.

They talk through JAX's coordination service, which lets them wait for each other for any length of time.
Its collective operations give up after 30 seconds at the start, and after 30 minutes later on.
"""

import atexit
import contextlib
import functools
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
from flax import serialization
from jax._src import distributed  # The service's client has no public name.

from jaxrobust.core.errors import InputError

_JOIN_SECONDS = 3600  # For the slowest task to start.
_WAIT_MILLISECONDS = 500  # Ctrl-C, and a process that has left, are noticed between two waits.
_FILE_SECONDS = 120  # NFS remembers a folder's contents for up to a minute by default.
_EXCHANGES = itertools.count()


def join_slurm() -> bool:
    """Join the other tasks of an `srun` step, if there are any. Call it before anything else uses JAX."""
    # Only `srun` sets this. A batch script's own commands run once, whatever the job's number of tasks.
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and not jax.distributed.is_initialized():
        jax.distributed.initialize(
            cluster_detection_method="slurm",
            local_device_ids=_own_gpus(os.environ),
            initialization_timeout=_JOIN_SECONDS,
        )
        _leave_together()
        jax.devices()  # Each waits here for the others' devices, and only for two minutes.
    return jax.distributed.is_initialized()


def _own_gpus(slurm: Mapping[str, str]) -> list[int] | None:
    """Among those that this task sees. JAX would take the one of its number, which it may not see."""
    visible = slurm.get("CUDA_VISIBLE_DEVICES") or slurm.get("ROCR_VISIBLE_DEVICES")
    if not visible or "JAX_LOCAL_DEVICE_IDS" in slurm:
        return None
    seen, neighbours = len(visible.split(",")), len(slurm.get("SLURM_GTIDS", "").split(","))
    even = max(int(slurm.get("SLURM_GPUS_ON_NODE", seen)) // neighbours, 1)
    own = min(int(slurm.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2] or even), seen)
    return [(int(slurm["SLURM_LOCALID"]) * own + n) % seen for n in range(own)]


def size() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def rank() -> int:
    return jax.process_index() if jax.distributed.is_initialized() else 0


def leads() -> bool:
    """Whether this is the process that writes what must be written once."""
    return rank() == 0


def is_mine(number: int) -> bool:
    """Numbered pieces of work are dealt out in turn."""
    return number % size() == rank()


def exchange(message: Any) -> list[Any]:
    """Every process's message, once all have sent one. It is made of arrays and JSON's types."""
    if size() == 1:
        return [message]
    _leave_together()
    number, client = next(_EXCHANGES), _client()
    packed = serialization.msgpack_serialize(message, in_place=True)  # A copy would sort its keys.
    client.key_value_set_bytes(f"jaxrobust/{number}/{rank()}", packed)
    messages = [_awaited(f"jaxrobust/{number}/{process}", process) for process in range(size())]
    client.key_value_delete(f"jaxrobust/{number - 1}/{rank()}")  # Whoever sent this one has read the last.
    return list(map(serialization.msgpack_restore, messages))


@contextlib.contextmanager
def together() -> Iterator[None]:
    """All processes leave the block at once, and all fail if one does, so that none waits for ever."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        exchange(str(error) or type(error).__name__)
        raise
    for process, failure in enumerate(exchange("")):
        if failure:
            raise InputError(f"Process {process} failed: {failure}")


def on_leader[T](work: Callable[[], T]) -> T | None:
    """The first process does it. The others wait for it, and fail if it does."""
    with together():
        return work() if leads() else None


def from_leader(work: Callable[[], Any]) -> Any:
    """`on_leader`, with all getting the answer."""
    return exchange(on_leader(work))[0]


def appeared(path: Path) -> Path:
    """`path`, once this machine sees the file that another process has written there."""
    deadline = time.monotonic() + _FILE_SECONDS
    while size() > 1 and not path.exists():
        if time.monotonic() > deadline:
            raise InputError(f"Process {rank()} does not find {path}. All must share that folder.")
        for folder in path.parents[:3]:
            with contextlib.suppress(OSError):
                os.scandir(folder).close()  # Opening a folder makes NFS ask its server about it again.
        time.sleep(0.1)
    return path


def _client() -> Any:
    return distributed.global_state.client


def _read(get: Callable[..., bytes], *arguments: Any) -> bytes | None:
    try:
        return get(*arguments)
    except jax.errors.JaxRuntimeError as error:
        if error.error_code_string not in ("DEADLINE_EXCEEDED", "NOT_FOUND"):
            raise
        return None


def _awaited(key: str, sender: int) -> bytes:
    client, has_left = _client(), False
    while (message := _read(client.blocking_key_value_get_bytes, key, _WAIT_MILLISECONDS)) is None:
        if has_left:
            raise InputError(f"Process {sender} has ended without this study. All must make the same calls.")
        has_left = _read(client.key_value_try_get_bytes, f"jaxrobust/left/{sender}") is not None
    return message


@functools.cache
def _leave_together() -> None:
    """At exit JAX waits five minutes for the others and then ends them all, so we wait before it does."""

    @atexit.register
    def leave() -> None:
        if jax.distributed.is_initialized():
            _client().key_value_set_bytes(f"jaxrobust/left/{rank()}", b"left")
            for process in range(0 if hasattr(sys, "last_exc") else size()):  # A crash does not wait.
                _awaited(f"jaxrobust/left/{process}", process)
