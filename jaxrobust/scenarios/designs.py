"""Where the points of a sample lie in the unit cube: at random, on a Sobol net, or on a Latin hypercube."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust.core.draws import Draws
from jaxrobust.scenarios.quantiles import Unit, high_word

METHODS = ("random", "sobol", "latin")
_SWAPS = 32  # Two points meet the same swaps, and so stay related, with a chance of 2⁻³².


def coordinate(method: str, root: Array, episodes: Array, axis: Array, dimensions: int) -> Unit:
    """One coordinate of every point. `root` is the axis's own. Sobol and Latin take all their episodes."""
    coarse = Draws(root, episodes).bits("scenario")
    if method == "sobol":
        directions = jnp.asarray(_directions(dimensions, (len(episodes) - 1).bit_length()))
        coarse = _sobol(episodes, directions[:, axis], Draws(root, 0).bits("scenario scramble", (4, 2)))
    elif method == "latin":
        coarse = _latin(_shuffled(episodes, Draws(root, 0).bits("scenario order", (_SWAPS, 3))), coarse)
    return Unit.of_words(coarse, Draws(root, episodes).bits("scenario fine"))


def _sobol(episodes: Array, directions: Array, scramble: Array) -> Array:
    """Sobol points under a hashed nested scramble, which makes each one uniform and keeps the net."""
    mirrored = jnp.zeros_like(episodes)
    for digit, direction in enumerate(_mirror(directions)):
        mirrored ^= (episodes >> digit & 1) * direction
    # Sums, and products with even numbers, let each digit depend only on the digits before it.
    for shift, factor in scramble:
        mirrored += shift
        mirrored ^= mirrored * (factor << 1)
    return _mirror(mirrored)


def _shuffled(places: Array, secrets: Array) -> Array:
    """0 to n − 1 in a random order, by the swap-or-not shuffle. A sort takes 30 times as long."""
    count = np.uint32(len(places))

    def swap(places: Array, secret: Array) -> tuple[Array, None]:
        total, factor, shift = high_word(secret[0], count), secret[1], secret[2]
        partners = jnp.where(places > total, total + count, total) - places
        swaps = (jnp.maximum(places, partners) * factor + shift) >> 31  # Both of a pair get the same bit.
        return jnp.where(swaps, partners, places), None

    return lax.scan(swap, places, secrets)[0]


def _latin(stratum: Array, jitter: Array) -> Array:
    """(stratum + jitter) / n in 32-bit fixed point: one point in each of n equal strata."""
    whole, fraction = (np.uint32(word) for word in divmod((2**64 - 1) // len(stratum), 2**32))
    return stratum * whole + high_word(stratum, fraction) + high_word(jitter, whole)


@functools.cache
def _directions(dimensions: int, digits: int) -> np.ndarray:
    """Direction numbers [digits, dimensions]. scipy walks in Gray-code order: point 2ᵏ⁺¹ − 1 is the kth."""
    from scipy.stats import qmc  # Slow to import, and only this design needs it.

    engine = qmc.Sobol(dimensions, scramble=False)
    engine.random(1)
    points = [engine.fast_forward(2**digit - 1).random(1) for digit in range(digits)]
    return (np.reshape(points, (digits, dimensions)) * 2**32).astype(np.uint32)


def _mirror(word: Array) -> Array:
    """The 32 bits in reverse order."""
    for shift, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF), (16, 0x0000FFFF)):
        word = (word >> shift & mask) | (word & mask) << shift
    return word
