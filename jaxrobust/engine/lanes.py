"""Keeping a lane's shapes and dtypes the same from step to step, as a compiled loop needs."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxrobust.core.aliases import Array, Tree
from jaxrobust.core.draws import is_key
from jaxrobust.core.endings import RUNNING
from jaxrobust.core.errors import InputError, expecting
from jaxrobust.core.fields import named_fields, path_name
from jaxrobust.core.spaces import shapes_of
from jaxrobust.engine.episode import Lane

# These parts of a lane take their shape from the first step, and start as zeros.
_GROWN = ("memories.", "tally.accumulators.", "tally.diagnostics.")


def settled(lane: Lane, stepped: Lane) -> Lane:
    """`stepped` in the shapes of the `lane` before it, with the tally standing still if that had ended."""
    before, running = named_fields(lane), lane.tally.ending == RUNNING
    for name in before.keys() - named_fields(stepped).keys():
        if not name.startswith(_GROWN):
            raise InputError(f"{_part(name)} exists after a reset but not after a step.")

    def settle(path: Any, new: Array) -> jax.Array:
        name = path_name(path)
        if name.startswith(_GROWN) and np.shape(before.get(name, 0)) != np.shape(new):
            before.pop(name, None)
        if name not in before:
            if not name.startswith(_GROWN):
                raise InputError(f"{_part(name)} exists after a step but not after a reset.")
            return strong(new)
        old = before[name]
        with expecting(
            lambda: f"{_part(name)} is {shapes_of(old)} after a reset but {shapes_of(new)} after a step."
        ):
            chex.assert_equal(np.size(new), old.size)
        new = _cast(new, old.shape, old.dtype if is_key(old) else jnp.result_type(old, new))
        return jnp.where(running, new, old) if name.startswith("tally.") else new

    return jax.tree.map_with_path(settle, stepped)


def filled(first: Tree, like: Tree) -> Tree:
    """`first` in the form that steps give it, with zeros for the parts that only they make."""
    known = named_fields(first)

    def fill(path: Any, leaf: Array) -> jax.Array:
        return _cast(jnp.broadcast_to(known.get(path_name(path), 0), leaf.shape), leaf.shape, leaf.dtype)

    return jax.tree.map_with_path(fill, like)


def _cast(value: Array, shape: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
    aval = jax.typeof(value)
    if aval.dtype != dtype or aval.weak_type:
        value = jax.lax.convert_element_type(value, dtype)
    return value if aval.shape == shape else jnp.reshape(value, shape)


def strong(value: Array) -> jax.Array:
    """With a dtype of its own, which a Python number lacks."""
    return _cast(value, np.shape(value), jax.typeof(value).dtype)


def form_of(lane: Lane) -> Any:
    return jax.tree.structure(lane), [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(lane)]


def _part(name: str) -> str:
    owner = "policy" if name.startswith("memory") else "environment"
    return f"The {owner}'s {name.removeprefix('tally.')}"
