"""A Gymnasium environment's numeric attributes as its parameters."""

import contextlib
import dis
import functools
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any, Self

import gymnasium
import jax
import numpy as np

from jaxrobust.envs.adapters.gymnax.mends import with_cartpole_derived
from jaxrobust.envs.attributes import Attributes

_LARGEST = 4096  # Elements. Larger arrays are data, such as maps.


class CartPoleAttributes(Attributes):
    """Gymnasium's CartPole steps with `total_mass` and `polemass_length`, which it computes only once."""

    def replace(self, /, **changes: Any) -> Self:
        return super().replace(**with_cartpole_derived(self, changes))


def numeric_attributes(env: gymnasium.Env) -> dict[str, np.ndarray]:
    """Copies of the numbers and small arrays on the environment and its class. Properties are left alone."""
    names = [name for name in dir(env) if not (name.startswith("__") or hasattr(gymnasium.Env, name))]
    arrays = {name: as_numbers(inspect.getattr_static(env, name, None)) for name in names}
    return {name: array for name, array in arrays.items() if array is not None}


def as_numbers(value: Any) -> np.ndarray | None:
    """`value` as JAX will hold it, if it is numeric. `max_speed = 8` is no promise to stay whole."""
    parts = value if isinstance(value, list | tuple) else [value]
    plain = all(isinstance(part, int | float | np.generic) for part in parts)
    if not (plain or isinstance(value, np.ndarray | jax.Array)):
        return None
    array = np.asarray(value) if plain or value.dtype.kind in "biuf" else np.asarray(None)
    if array.dtype.kind not in "biuf" or not 0 < array.size <= _LARGEST:
        return None
    with np.errstate(over="ignore"):
        return array.astype(bool if array.dtype == bool else jax.dtypes.canonicalize_dtype(float))


def in_form_of(original: Any, value: np.ndarray) -> Any:
    """`value` in the type of the attribute that it replaces, as far as that can hold it."""
    if value.dtype.kind == "f":
        value = value.astype(str).astype(float)  # So float32's 9.81 is 9.81 again, not 9.8100004196167.
    dtype = np.asarray(original).dtype
    if dtype.kind == "f" or (value == np.round(value)).all():
        value = value.astype(dtype)
    if isinstance(original, np.ndarray | np.generic | jax.Array):
        return value[()]
    return tuple(value.tolist()) if isinstance(original, tuple) else value.tolist()


@contextlib.contextmanager
def watching(env: gymnasium.Env) -> Iterator[tuple[set[str], set[str]]]:
    """The names of the attributes that are read, and of those that are assigned, inside the block."""
    kind: Any = type(env)
    read, assigned = set[str](), set[str]()

    class Watched(kind):
        __slots__ = ()

        def __getattribute__(self, name: str) -> Any:
            read.add(name)
            return super().__getattribute__(name)

        def __setattr__(self, name: str, value: Any) -> None:
            assigned.add(name)
            super().__setattr__(name, value)

    env.__class__ = Watched
    try:
        yield read, assigned
    finally:
        env.__class__ = kind


def named_in_code(layers: list[gymnasium.Env]) -> set[str]:
    """The attributes that these objects' methods may read, apart from making and drawing them.

    A short trial misses what only a rare branch reads, such as the penalty for a crash.
    """
    methods = [
        getattr(method, "fget", method)
        for kind in {kind for layer in layers for kind in type(layer).__mro__}
        for name, method in vars(kind).items()
        if name != "__init__" and "render" not in name
    ]
    codes = [inspect.unwrap(method).__code__ for method in methods if inspect.isfunction(method)]
    return set().union(*map(_loaded_names, codes))


@functools.lru_cache(maxsize=4096)
def _loaded_names(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_ATTR"}
    return names.union(*(_loaded_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
