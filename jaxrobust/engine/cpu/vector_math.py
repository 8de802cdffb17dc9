"""Float32 functions that XLA's CPU backend calls one element at a time, rewritten to vectorise."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Elementwise = Callable[..., jax.Array]

# π/2 as a sum of parts so short that their products with a quadrant number below 4096 are exact.
_HALF_PI = (1.5703125, 4.837512969970703e-4, 7.549533620476723e-8, 2.5633440682570896e-12)
_MOST_QUADRANTS = 4095
_MOST_QUOTIENT = 2048
# Taylor coefficients in r², highest first. On |r| ≤ π/4 the next terms are far below rounding.
_SINE = (1 / 362880, -1 / 5040, 1 / 120, -1 / 6)
_COSINE = (-1 / 3628800, 1 / 40320, -1 / 720, 1 / 24, -1 / 2, 1.0)


def _guarded(fast: Elementwise, exact: Elementwise, too_large: Elementwise) -> Elementwise:
    """`fast`, except where an argument is too large for it. `exact` runs only if some lane needs it."""

    def mixed(*args: jax.Array) -> jax.Array:
        # Keeping `fast` where it holds leaves a lane's rounding independent of its neighbours.
        return jnp.where(too_large(*args), exact(*args), fast(*args))

    @jax.custom_batching.custom_vmap
    def function(*args: jax.Array) -> jax.Array:
        return lax.cond(too_large(*args).any(), mixed, fast, *args)

    @function.def_vmap
    def _one_branch_for_all_lanes(size: int, batched: list[bool], *args: Any) -> tuple[jax.Array, bool]:
        spread = (x if b else lax.broadcast(x, (size,)) for x, b in zip(args, batched, strict=True))
        return function(*spread), True

    return lambda *args: function(*jnp.broadcast_arrays(*args))


def _polynomial(coefficients: tuple[float, ...], x: jax.Array) -> jax.Array:
    return functools.reduce(lambda total, c: total * x + c, coefficients[1:], jnp.float32(coefficients[0]))


def _sine(x: jax.Array, quarter_turns: int = 0) -> jax.Array:
    quadrant = jnp.rint(x * (2 / np.pi))
    r = functools.reduce(lambda rest, part: rest - quadrant * part, _HALF_PI, x)
    turns = quadrant.astype(jnp.int32) + quarter_turns
    sine, cosine = r + r * (r * r) * _polynomial(_SINE, r * r), _polynomial(_COSINE, r * r)
    value = jnp.where(turns & 1, cosine, sine)
    value = jnp.where(turns & 2, -value, value)
    return value if quarter_turns else jnp.where(x == 0, x, value)  # The sine of −0 is −0.


def _many_turns(x: jax.Array) -> jax.Array:
    return abs(x) > _MOST_QUADRANTS * np.pi / 2


def _remainder(x: jax.Array, y: jax.Array) -> jax.Array:
    """Exactly C's `fmod`: `y` is cut into halves, whose products with the quotient need no rounding."""
    size, divisor = abs(x), abs(y)
    high = (divisor.view(jnp.uint32) & np.uint32(0xFFFFF000)).view(jnp.float32)

    def rest(quotient: jax.Array) -> jax.Array:
        return size - quotient * high - quotient * (divisor - high)

    quotient = jnp.floor(size / divisor)
    # The division may have rounded up to a whole number.
    return jnp.copysign(rest(jnp.where(rest(quotient) < 0, quotient - 1, quotient)), x)


def _large_quotient(x: jax.Array, y: jax.Array) -> jax.Array:
    return (abs(x) >= _MOST_QUOTIENT * abs(y)) | (abs(y) > 1e30) | (abs(y) < 1e-30)


VECTORISED: dict[str, Elementwise] = {
    "sin": _guarded(_sine, lax.sin, _many_turns),
    "cos": _guarded(functools.partial(_sine, quarter_turns=1), lax.cos, _many_turns),
    "rem": _guarded(_remainder, lax.rem, _large_quotient),
}
