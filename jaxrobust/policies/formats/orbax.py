"""Orbax checkpoints, in which saved policies and brax keep their arrays."""

import contextlib
import functools
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import check_size

MAX_WEIGHT_BYTES = 1 << 30


def read_checkpoint(folder: Path) -> Any:
    """As NumPy arrays, whichever devices they were saved from."""
    with _checkpointer() as checkpointer:
        from orbax.checkpoint import RestoreArgs

        try:
            layouts = checkpointer.metadata(folder.absolute()).item_metadata.tree
            size = sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in jax.tree.leaves(layouts))
            check_size("It", size, MAX_WEIGHT_BYTES)
            as_numpy = jax.tree.map(lambda _: RestoreArgs(restore_type=np.ndarray), layouts)
            return checkpointer.restore(folder.absolute(), restore_args=as_numpy)
        except InputError:
            raise
        except Exception:  # Orbax raises the bare class.
            raise ValueError("its weights cannot be read") from None


def write_checkpoint(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    if jax.process_index():  # There Orbax leaves NumPy arrays out, so a process outside the cluster writes.
        from loky import ProcessPoolExecutor

        with ProcessPoolExecutor(1, env={"JAX_PLATFORMS": "cpu"}) as outsider:
            return outsider.submit(write_checkpoint, folder, arrays).result()
    with _checkpointer() as checkpointer:
        checkpointer.save(folder, arrays)
    for marker in folder.glob("commit_success.txt"):
        marker.write_text("")  # It names the folder's full path, and policies get shared.


@contextlib.contextmanager
def _checkpointer() -> Iterator[Any]:
    # Orbax would give a root logger that has no handler one, and a later `basicConfig` would do nothing.
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        import orbax.checkpoint as ocp

        # In a cluster it would wait for every other process, which need not be saving or loading at all.
        me = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
        handler = ocp.PyTreeCheckpointHandler(
            multiprocessing_options=alone, type_handler_registry=_one_array_at_a_time()
        )
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            yield checkpointer
    finally:
        logging.root.removeHandler(placeholder)


class _InTurn:
    """Orbax reads all arrays at once. After one fails, each read that is left prints a traceback."""

    async def metadata(self, infos: Sequence[Any]) -> list[Any]:
        read = super().metadata  # type: ignore[misc]
        return [(await read([info]))[0] for info in infos]

    async def deserialize(self, infos: Sequence[Any], args: Sequence[Any]) -> list[Any]:
        read = super().deserialize  # type: ignore[misc]
        return [(await read([info], [arg]))[0] for info, arg in zip(infos, args, strict=True)]


@functools.cache
def _one_array_at_a_time() -> Any:
    from orbax.checkpoint import type_handlers as handlers

    kinds = {
        np.ndarray: handlers.NumpyHandler,
        jax.Array: handlers.ArrayHandler,
        **dict.fromkeys((int, float, np.number), handlers.ScalarHandler),
    }
    return handlers.create_type_handler_registry(
        *((kind, type(base.__name__, (_InTurn, base), {})()) for kind, base in kinds.items()),
        (str, handlers.StringHandler()),
    )
