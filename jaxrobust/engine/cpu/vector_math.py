"""Float32 functions that XLA's CPU backend calls one element at a time, or computes the long way."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrobust.core.vectors import MOST_QUADRANTS, polynomial, sine

Elementwise = Callable[..., jax.Array]

_MOST_QUOTIENT = 2048
# A minimax fit of tanh(x) / x as a ratio of polynomials in x², highest first. Its relative error is 1e-8.
_TANH_FITTED_TO = 8.3
_TANH_ABOVE = (1.47113904e-08, 2.15552797e-05, 0.00355208338, 0.134283533, 1)
_TANH_BELOW = (8.32127476e-07, 0.000337866291, 0.0260911235, 0.46761681, 1)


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


def _many_turns(x: jax.Array) -> jax.Array:
    return abs(x) > MOST_QUADRANTS * np.pi / 2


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


def _tanh(x: jax.Array) -> jax.Array:
    """About as exact as XLA's, in fewer operations. Each `where` is one instruction, unlike a `clip`."""
    square = jnp.where(x * x > _TANH_FITTED_TO**2, _TANH_FITTED_TO**2, x * x)
    above, below = x * polynomial(_TANH_ABOVE, square), polynomial(_TANH_BELOW, square)
    above = jnp.where(above > below, below, above)  # After the division, this would take a loop of its own.
    return jnp.where(above < -below, -below, above) / below


VECTORISED: dict[str, Elementwise] = {
    "sin": _guarded(sine, lax.sin, _many_turns),
    "cos": _guarded(functools.partial(sine, quarter_turns=1), lax.cos, _many_turns),
    "rem": _guarded(_remainder, lax.rem, _large_quotient),
    "tanh": _tanh,
}
