"""The operands of an exported program, as the bytes in which they are stored."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Leaves
from jaxrobust.core.draws import as_key, is_key
from jaxrobust.core.tracing import Code


def constants_of(code: Code) -> Leaves:
    return [variable.aval for variable in code.jaxpr.constvars]


def arguments_of(exported: Any) -> Any:
    return jax.tree.unflatten(exported.in_tree, exported.in_avals)[0]


def stored_form(like: Any) -> jax.ShapeDtypeStruct:
    """Random keys travel as their words."""
    return (
        jax.eval_shape(jax.random.key_data, like)
        if is_key(like)
        else jax.ShapeDtypeStruct(like.shape, like.dtype)
    )


def typed(values: Leaves, likes: Any) -> Iterator[Any]:
    for value, like in zip(values, likes, strict=True):
        yield as_key(value, like.dtype) if is_key(like) else value


def as_bytes(value: Any, like: Any) -> np.ndarray:
    array = np.asarray(jax.random.key_data(value)) if is_key(like) else np.asarray(value, like.dtype)
    return array.ravel().view(np.uint8)


def from_bytes(data: np.ndarray, like: Any) -> jax.Array:
    return jnp.asarray(data.view(like.dtype).reshape(like.shape))
