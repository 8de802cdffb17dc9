"""Float32 functions that XLA's CPU backend calls one element at a time, rewritten to vectorise."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrobust.core.vectors import MOST_QUADRANTS, sine

Elementwise = Callable[..., jax.Array]

_MOST_QUOTIENT = 2048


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


VECTORISED: dict[str, Elementwise] = {
    "sin": _guarded(sine, lax.sin, _many_turns),
    "cos": _guarded(functools.partial(sine, quarter_turns=1), lax.cos, _many_turns),
    "rem": _guarded(_remainder, lax.rem, _large_quotient),
}
