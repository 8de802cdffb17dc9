"""Elementwise arithmetic in a form that fills a CPU's vector units.

Like the rewrites in `engine/cpu`, it changes values by rounding at most, and `JAXROBUST_CPU_REWRITES=0` turns it off.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrobust.core.aliases import Array, Tree
from jaxrobust.core.errors import unknown

SWITCH = "JAXROBUST_CPU_REWRITES"
KNOWN_RELEASES = [(0, 10), (0, 11)]  # Of JAX, for what leans on XLA's internals.

# π/2 as a sum of parts so short that their products with a quadrant number below 4096 are exact.
_HALF_PI = (1.5703125, 4.837512969970703e-4, 7.549533620476723e-8, 2.5633440682570896e-12)
MOST_QUADRANTS = 4095
# Taylor coefficients in r², highest first. On |r| ≤ π/4 the next terms are far below rounding.
_SINE = (1 / 362880, -1 / 5040, 1 / 120, -1 / 6)
_COSINE = (-1 / 3628800, 1 / 40320, -1 / 720, 1 / 24, -1 / 2, 1.0)


def rewrites_are_on() -> bool:
    if (value := os.environ.get(SWITCH, "").strip() or "1") not in ("0", "1"):
        raise unknown(f"value of {SWITCH}", value, ["0", "1"])
    return value == "1"


def sine(x: jax.Array, quarter_turns: int = 0) -> jax.Array:
    """Of a float32 within `MOST_QUADRANTS`. XLA's own calls the C library for each element."""
    quadrant = jnp.rint(x * (2 / np.pi))
    r = functools.reduce(lambda rest, part: rest - quadrant * part, _HALF_PI, x)
    turns = quadrant.astype(jnp.int32) + quarter_turns
    odd, even = r + r * (r * r) * _polynomial(_SINE, r * r), _polynomial(_COSINE, r * r)
    value = jnp.where(turns & 1, even, odd)
    value = jnp.where(turns & 2, -value, value)
    return value if quarter_turns else jnp.where(x == 0, x, value)  # The sine of −0 is −0.


def sine_and_cosine(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return (sine(x), sine(x, 1)) if x.dtype == jnp.float32 else (jnp.sin(x), jnp.cos(x))


def in_one_loop(function: Callable[..., Tree], *arguments: Tree) -> Tree:
    """A function of scalars, on arrays [lanes] of one dtype, as a single loop on a CPU.

    XLA gives each result of elementwise code a loop of its own, which computes again what the results share.
    But it keeps the body of a reduction whole. So this reduces two copies of the arguments, with a body that
    ignores what it has so far. That holds only for a CPU, which goes through the copies in order.
    """
    leaves, structure = jax.tree.flatten(arguments)
    scalars = structure.unflatten([jax.ShapeDtypeStruct((), x.dtype) for x in leaves])
    traced, results = jax.make_jaxpr(function, return_shape=True)(*scalars)
    count = len(traced.out_avals)
    leaves += leaves[:1] * (count - len(leaves))  # A reduction has as many results as operands.

    def body(_: Any, values: list[Array]) -> list[Array]:
        computed = jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *values[: structure.num_leaves])
        return computed + values[count:]

    zeros = [np.zeros((), x.dtype) for x in leaves]
    reduced = lax.reduce([lax.broadcast(x, (2,)) for x in leaves], zeros, body, (0,))
    return jax.tree.unflatten(jax.tree.structure(results), reduced[:count])


def _polynomial(coefficients: tuple[float, ...], x: jax.Array) -> jax.Array:
    return functools.reduce(lambda total, c: total * x + c, coefficients[1:], jnp.float32(coefficients[0]))
