"""An environment's parameters and state by name. Nested fields have dotted names."""

import abc
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Array, Tree
from jaxrobust.core.errors import InputError, unknown


class Overlapping(abc.ABC):
    """Parameters of which some are parts of others, as one body's mass is of all masses."""

    @abc.abstractmethod
    def widest_first(self, names: Iterable[str]) -> list[str]:
        """The order in which to change them, so that a part has the last word."""

    @abc.abstractmethod
    def is_part(self, name: str) -> bool: ...

    @abc.abstractmethod
    def is_direction(self, name: str) -> bool:
        """Whether it is a vector in space, for which one number cannot stand."""


def path_name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def named_fields(tree: Tree) -> dict[str, Array]:
    return {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def whole_fields(tree: Tree) -> dict[str, Array]:
    """`named_fields`, less those that are only parts of others."""
    fields = named_fields(tree)
    return (
        {n: x for n, x in fields.items() if not tree.is_part(n)} if isinstance(tree, Overlapping) else fields
    )


def get_field(tree: Tree, name: str, what: str) -> Array:
    fields = named_fields(tree)
    if name not in fields:
        raise unknown(what, name, fields)
    return fields[name]


def with_fields(tree: Tree, values: Mapping[str, Array], what: str) -> Tree:
    """`tree` with the named fields replaced, each in the shape and dtype that it had."""
    fitted = {}
    for name, value in values.items():
        old = get_field(tree, name, what)
        if np.shape(value) not in ((), np.shape(old)):
            fault = f"The {what} {name!r} has shape {np.shape(old)}, not {np.shape(value)}."
            raise InputError(fault, about=name)
        if not np.shape(value) and isinstance(tree, Overlapping) and tree.is_direction(name):
            raise InputError(f"The {what} {name!r} is a vector in space. Give it as [x, y, z].", about=name)
        fitted[name] = jnp.broadcast_to(jnp.asarray(value, jnp.result_type(old)), np.shape(old))
    return _replace(tree, fitted) if fitted else tree


def check_exact(tree: Tree, values: Mapping[str, Array], what: str) -> None:
    """Refuse values that an integer or boolean field would round."""
    for name, value in values.items():
        dtype = jnp.result_type(get_field(tree, name, what))
        if not jnp.issubdtype(dtype, jnp.floating):
            value = np.asarray(value)
            with np.errstate(invalid="ignore"):
                wrong = value[value.astype(dtype) != value]
            if wrong.size:
                fault = f"The {what} {name!r} is of type {dtype}, which cannot hold {wrong[0]:g}."
                raise InputError(fault, about=name)


def is_concrete(tree: Tree) -> bool:
    """Whether the values are known now, rather than traced by a caller's `jit`."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_array(value: object) -> bool:
    """Whether JAX takes it as one, as it does a plain number."""
    return isinstance(value, jax.Array | np.ndarray | np.generic | int | float)


def show(value: Any) -> str:
    """A setting as it stands in a label."""
    if isinstance(value, np.ndarray) and value.size > 16:
        return f"<{'×'.join(map(str, value.shape))} values>"
    if isinstance(value, np.ndarray):
        return f"[{', '.join(show(np.asarray(x)) for x in value)}]" if value.ndim else f"{value.item():.6g}"
    return getattr(value, "__name__", None) or repr(value)


def _replace(node: Any, values: Mapping[str, Array]) -> Any:
    items, structure = jax.tree.flatten_with_path(node, is_leaf=lambda child: child is not node)
    children = {path_name(path): child for path, child in items}
    changes: dict[str, Any] = {}
    for name, value in values.items():
        head, _, rest = (name, "", "") if name in children else name.partition(".")
        if rest:
            value = _replace(changes.get(head, children[head]), {rest: value})
        changes[head] = value
    if isinstance(node, Mapping | tuple | list):
        return jax.tree.unflatten(structure, (children | changes).values())
    # A class's own `replace` is where it keeps derived parameters up to date.
    return node.replace(**changes) if hasattr(node, "replace") else dataclasses.replace(node, **changes)
