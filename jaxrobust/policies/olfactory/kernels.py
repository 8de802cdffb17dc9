"""Reductions that XLA runs as one vectorised pass on CPU, and that `as_one_kernel` accepts at any length."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def sums(terms: Sequence[jax.Array], axes: Sequence[int] | None = None) -> list[jax.Array]:
    """The sum of each of several arrays of one shape, all in a single vectorised pass.

    Separate sums would first store their operands, and take twenty times as long. Sharing the pass also
    gives equal terms equal sums, which exact ties depend on.
    """
    if len(terms) == 1:
        return [total(terms[0], axes)]
    return _reduce(terms, lax.add, 0, axes)


def total(values: jax.Array, axes: Sequence[int] | None = None) -> jax.Array:
    # XLA hands the reduction of a lone array to a library, which is slower here, so reduce it twice.
    once, again = _reduce([values, values], lax.add, 0, axes)
    return (once + again) / 2


def greatest(values: jax.Array) -> jax.Array:
    """The maximum of integers."""
    return lax.max(*_reduce([values, values], lax.max, jnp.iinfo(values.dtype).min, None))


def _reduce(
    terms: Sequence[jax.Array], combine: Callable[..., Any], identity: int, axes: Sequence[int] | None
) -> list[jax.Array]:
    initial = tuple(np.asarray(identity, term.dtype) for term in terms)
    axes = range(terms[0].ndim) if axes is None else axes
    return list(lax.reduce(tuple(terms), initial, lambda a, b: tuple(map(combine, a, b)), tuple(axes)))
