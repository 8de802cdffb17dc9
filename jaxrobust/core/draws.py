"""Random draws that depend on (seed, stream, episode, step) and on nothing else.

There is no key to carry and split, so an episode meets the same numbers in every condition, in any
lane and on any device. The generator is JAX's own, Threefry-2x32, written out in plain integer
arithmetic: on CPU JAX runs it as a loop that XLA can neither fuse nor vectorise well.
"""

import math
import operator
import zlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import threefry2x32_p
from jax.typing import ArrayLike

from jaxrobust.core.errors import InputError, whole_number

Shape = tuple[int, ...]

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)
# fmt: off
_CENTRE = (2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
           -0.00125372503, -0.00417768164, 0.246640727, 1.50140941)
_TAILS = (-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
          -0.0076224613, 0.00943887047, 1.00167406, 2.83297682)
# fmt: on


def threefry(k0: Any, k1: Any, x0: Any, x1: Any) -> tuple[Any, Any]:
    """Two random 32-bit words from a key and a counter of two words each (Salmon et al. 2011)."""
    keys = (k0, k1, k0 ^ k1 ^ _PARITY)
    x0, x1 = x0 + k0, x1 + k1
    for block in range(1, 6):
        for rotation in _ROTATIONS[1 - block % 2]:
            x0 = x0 + x1
            x1 = x0 ^ (x1 << rotation | x1 >> 32 - rotation)
        x0, x1 = x0 + keys[block % 3], x1 + keys[(block + 1) % 3] + block
    return x0, x1


hashed = jax.jit(threefry)


def root_of(key: Any) -> Any:
    """The two words that all draws come from. Hashing keeps neighbouring seeds' streams apart."""
    words = jax.random.key_data(key) if is_key(key) else key
    operands = (
        words[:1].repeat(2),
        words[1:2].repeat(2),
        np.zeros(2, np.uint32),
        np.arange(2, dtype=np.uint32),
    )
    # NumPy has nothing to compile. Written out under `jit`, this and the next hash stall XLA for minutes.
    return operator.xor(*(threefry if isinstance(words, np.ndarray) else threefry2x32_p.bind)(*operands))


class Draws(NamedTuple):
    """The draws of one step of one episode. Each named stream is independent of the others."""

    root: jax.Array  # From `root_of`.
    episode: ArrayLike
    step: ArrayLike = 0

    def bits(self, stream: str, shape: Shape = ()) -> jax.Array:
        index = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
        return self._words(stream, index)[0]

    def uniform(self, stream: str, shape: Shape = ()) -> jax.Array:
        """Uniform in the open interval (0, 1), so that every inverse CDF is finite."""
        return _kept(_to_uniform(self.bits(stream, shape)))

    def normal(self, stream: str, shape: Shape = ()) -> jax.Array:
        return to_normal(self.bits(stream, shape))

    def key(self, stream: str) -> jax.Array:
        """An ordinary JAX key, for environments and policies."""
        return jax.random.wrap_key_data(jnp.stack(self._words(stream, np.uint32(0))), impl="threefry2x32")

    def _words(self, stream: str, index: ArrayLike) -> tuple[jax.Array, jax.Array]:
        return _words(self.root, np.uint32(zlib.crc32(stream.encode())), index, self.episode, self.step)


@jax.jit
def _words(
    root: jax.Array, stream: ArrayLike, index: ArrayLike, episode: ArrayLike, step: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    return hashed(root[0] ^ stream, root[1] + index, jnp.uint32(episode), jnp.uint32(step))


@jax.jit
def _to_uniform(bits: jax.Array) -> jax.Array:
    return (bits >> 8 | 1).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


@jax.jit
def to_normal(bits: jax.Array) -> jax.Array:
    """√2·erf⁻¹(x) by the polynomials of Giles (2010). XLA's own calls a `log1p` that does not vectorise."""
    x = 2 * _to_uniform(bits) - 1
    w = -jnp.log((1 - x) * (1 + x))
    central = w < 5
    w = jnp.where(central, w - 2.5, jnp.sqrt(w) - 3)
    total = jnp.zeros_like(w)
    for near, far in zip(_CENTRE, _TAILS, strict=True):
        total = total * w + jnp.where(central, np.float32(near), np.float32(far))
    return _kept(math.sqrt(2) * total * x)


def _kept(x: jax.Array) -> jax.Array:
    """A finite `x`, marked to be stored. XLA repeats cheap operations for each user, but never a division."""
    return x / (0 * x + 1)


def is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def checked_seed(seed: Any) -> int:
    return whole_number("seed", seed, 0, 2**32 - 1)


def seed_key(seed: Any) -> Any:
    """The words of `jax.random.key(seed)`, for `root_of`."""
    return np.array([0, checked_seed(seed)], np.uint32)


def as_key(words: jax.Array, dtype: Any) -> jax.Array:
    """The inverse of `jax.random.key_data`, for keys of this dtype."""
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(jnp.zeros((), dtype)))


def checked_key(key: Any) -> jax.Array:
    dtype, shape = getattr(key, "dtype", float), getattr(key, "shape", None)
    if shape == () if is_key(key) else (dtype, shape) == (np.uint32, (2,)):
        return key
    raise InputError("key must be one JAX key, such as jax.random.key(0).")
