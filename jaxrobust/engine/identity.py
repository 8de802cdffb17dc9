"""Digests of arrays and computations that are the same in every process."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxrobust.core.draws import is_key
from jaxrobust.core.tracing import listing

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def digest(*values: Any) -> str:
    """Of arrays, jaxprs and plain values, in any nesting of lists, tuples and dicts."""
    total = hashlib.sha256()
    for piece in _pieces(values):
        total.update(f"{len(piece)}:{piece}".encode() if isinstance(piece, str) else piece)
    return total.hexdigest()[:32]


def _pieces(value: Any) -> Iterator[Any]:
    if isinstance(value, core.Jaxpr):
        yield from _pieces([_listed(value), value.consts])
    elif isinstance(value, Mapping):
        yield from _pieces(list(value.items()))
    elif isinstance(value, set | frozenset):
        yield from _pieces(sorted(map(digest, value)))
    elif isinstance(value, list | tuple):
        yield f"{len(value)} items"
        for item in value:
            yield from _pieces(item)
    elif hasattr(value, "__array__") and not isinstance(value, type):
        is_jax_key = isinstance(value, jax.Array) and is_key(value)  # JAX cannot judge pandas' dtypes.
        array = np.asarray(jax.random.key_data(value) if is_jax_key else value)
        yield f"{value.dtype} {array.shape}"
        yield repr(array.tolist()) if array.dtype == object else array.ravel().view(np.uint8)
    else:
        yield _ADDRESS.sub("", repr(value))


def _listed(jaxpr: core.Jaxpr) -> list[Any]:
    inputs, operations, outputs = listing(jaxpr, lambda literal: np.asarray(literal.val, literal.aval.dtype))
    # Python code has no name that lasts. Whoever takes up stored episodes must run some of them again.
    operations = [(kind, None if "callback" in kind.name else given, xs) for kind, given, xs in operations]
    return [[aval.str_short() for aval in inputs], operations, outputs]
