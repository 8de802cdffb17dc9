"""One call of the library, which sees users' code and arrays as they are now.

JAX assumes that a function, and a NumPy array that it has converted, never change. In a notebook both do.
This is the one place that gets past its caches, and the only one that reaches into `jax._src` to do so.
"""

import contextlib
import dataclasses
import functools
import numbers
import os
import threading
import types
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax import lax
from jax._src import config, dtypes, pjit
from jax._src.interpreters import partial_eval
from jax._src.literals import TypedNdArray

from jaxrobust.core.aliases import Array, Leaves

_CURRENT = jax.make_user_context()  # Its value is part of every key in JAX's caches.
_ONE_TRACE_AT_A_TIME = threading.RLock()
_canonical, _infer_params = dtypes.canonicalize_value, pjit._infer_params
_LIBRARIES = f"{Path(jax.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}"
_DATA = (jax.core.Tracer, jax.Array, np.ndarray, np.dtype, numbers.Number, str, lax.Precision, type(None))


class _Mark:
    """Sets one call's entries in JAX's caches apart from all others."""


class Call:
    """Traces made within one call share JAX's caches with each other, and with nothing else."""

    def __init__(self, is_twin: bool = False) -> None:
        if not is_twin:
            _forget_earlier_calls()
        self._mark = _Mark()
        self._copies: dict[int, tuple[Array, Array]] = {}  # With each original, so that its id stays its own.
        self._x64, self._partitionable = config.enable_x64.value, config.threefry_partitionable.value

    @functools.cached_property
    def twin(self) -> "Call":
        """A second look at the same code, which shows whether that keeps state between calls."""
        return Call(is_twin=True)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Inside, JAX runs every function again, and converts this call's copy of every NumPy array."""

        def canonical(value: object) -> object:
            ours = isinstance(value, np.ndarray) and _CURRENT.value is self._mark
            return _canonical(self._copy(value) if ours else value)

        with (
            _ONE_TRACE_AT_A_TIME,
            _CURRENT(self._mark),
            mock.patch.object(dtypes, "canonicalize_value", canonical),
            mock.patch.object(pjit, "_infer_params", _traced_jit),
        ):
            yield

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        """Those of JAX's that still act on a traced program, for a later time or another thread."""
        with jax.enable_x64(self._x64), jax.threefry_partitionable(self._partitionable):
            yield

    def owned(self, leaves: Leaves) -> Leaves:
        """Copies, which users can neither change in place nor donate. Each array is copied once."""
        with jax.core.eval_context():
            return list(map(self._copy, leaves))

    def _copy(self, value: Array) -> Array:
        # A TypedNdArray is JAX's conversion of one of these copies.
        if isinstance(value, jax.core.Tracer | TypedNdArray) or not isinstance(value, np.ndarray | jax.Array):
            return value
        if id(value) not in self._copies:
            copy = value.copy() if isinstance(value, np.ndarray) else jax.device_put(value, may_alias=False)
            self._copies[id(value)] = self._copies[id(copy)] = value, copy
        return self._copies[id(value)][1]


def compiler_settings() -> Hashable:
    """All that JAX itself would compile a function again for."""
    return config.trace_context()


@contextlib.contextmanager
def without_source_paths() -> Iterator[None]:
    """A program that is lowered inside does not say which files it was traced from."""
    with config.include_full_tracebacks_in_locations(True), config.traceback_in_locations_limit(0):
        yield


def _traced_jit(function: Any, how: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """All calls share the trace of a `jit` that can reach no code of users', such as `jnp.where`'s."""
    if not _is_steady((function, *args, *kwargs.values())):
        return _infer_params(function, how, args, kwargs)
    with _CURRENT(None):
        return _infer_params(function, how, args, kwargs)


def _is_steady(value: Any) -> bool:
    """Whether it is made of nothing but data, and of JAX's and our own top-level functions and records."""
    if isinstance(value, _DATA):
        return True
    if type(value) is types.FunctionType:
        return value.__closure__ is None and value.__code__.co_filename.startswith(_LIBRARIES)
    if type(value) not in (tuple, list) and not type(value).__module__.startswith("jaxrobust."):
        return False
    if dataclasses.is_dataclass(value):
        value = list(vars(value).values())
    return isinstance(value, tuple | list) and all(map(_is_steady, value))


def _forget_earlier_calls() -> None:
    """JAX would keep their traces, and the arrays in those, for as long as the traced functions live."""
    traces, arguments = partial_eval.trace_to_jaxpr, pjit._infer_params_cached
    marked = {key[0] for key in traces.cache_keys() if _Mark in map(type, key[1])}
    for function in [function for reference in marked if (function := reference()) is not None]:
        traces.evict_weakref(function)
        # JAX's own functions hold no arrays, and users' eager calls of them would compile again.
        if not str(getattr(function, "__module__", "")).startswith("jax."):
            arguments.evict_weakref(function)
