"""Several processes, joined by `jax.distributed`. They exchange nothing but word of how each has fared."""

import contextlib
import os
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxrobust.core.errors import InputError

_MESSAGE_BYTES = 1024


def join_slurm() -> bool:
    """Join the other tasks of an `srun` step, if there are any. Call it before anything else uses JAX."""
    # Only `srun` sets this. A batch script's own commands run once, whatever the job's number of tasks.
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and not jax.distributed.is_initialized():
        jax.distributed.initialize(cluster_detection_method="slurm")
    return jax.distributed.is_initialized()


def leads() -> bool:
    """Whether this is the process that writes what must be written once."""
    return jax.process_index() == 0


def is_mine(number: int) -> bool:
    """Numbered pieces of work are dealt out in turn."""
    return number % jax.process_count() == jax.process_index()


@contextlib.contextmanager
def together() -> Iterator[None]:
    """All processes leave the block at once, and all fail if one does, so that none waits for ever."""
    try:
        yield
    except Exception as error:
        _exchange(str(error) or type(error).__name__)
        raise
    for process, failure in enumerate(_exchange("")):
        if failure:
            raise InputError(f"Process {process} failed: {failure}")


def _exchange(message: str) -> list[str]:
    if jax.process_count() == 1:
        return [message]
    padded = np.frombuffer(message.encode()[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES), np.uint8)
    return [
        row.tobytes().decode(errors="ignore").strip() for row in multihost_utils.process_allgather(padded)
    ]
