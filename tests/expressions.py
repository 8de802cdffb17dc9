"""Random JAX expressions, each decided by a seed.

Values are small multiples of a quarter, or not finite, and operations that round end a chain. So no order
of evaluation can flip a comparison, and two correct programs agree on every output.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

DTYPES = [jnp.float32] * 3 + [jnp.int32, jnp.uint8, jnp.int16, jnp.float16, jnp.bool_]


def inputs(seed, lanes):
    rng = np.random.default_rng(seed)
    values = rng.integers(-16, 17, (lanes, 12)) / 4
    odd = rng.choice([np.nan, np.inf, -np.inf, -0.0], values.shape)
    return np.where(rng.random(values.shape) < 0.02, odd, values).astype(np.float32)


def expression(seed, length=30):
    """A function from 12 numbers to a list of arrays."""

    def function(x):
        rng = np.random.default_rng(seed)
        pool, ends = [x, x.reshape(2, 3, 2), x[:6].reshape(2, 3), x[:2], x[0]], []
        for _ in range(length):
            value = pool[rng.integers(len(pool))]
            if rng.random() < 0.25:
                ends.append(_pick(rng, ROUNDING)(rng, value.astype(jnp.float32)))
            else:
                results = jax.tree.leaves(_pick(rng, EXACT)(rng, value))
                ends += results
                pool += [_tamed(result) for result in results if 0 < result.size <= 48]
        return ends

    return function


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _tamed(x):
    is_large = jnp.isfinite(x) & (abs(x.astype(jnp.float32)) > 4)
    return x if x.dtype == bool else jnp.where(is_large, jnp.ones_like(x), x)


def _axes(rng, x):
    return tuple(int(axis) for axis in rng.permutation(x.ndim)[: rng.integers(x.ndim + 1)])


def _ranked(x):
    return x if x.ndim else x[None]


def _along(operation):
    return lambda rng, x: operation(_ranked(x), int(rng.integers(_ranked(x).ndim)))


def _number(x):
    return x.astype(jnp.int32) if x.dtype == bool else x


def _partner(rng, x):
    """Another operand: the same values elsewhere, a constant, or one that broadcasts."""
    constant = (rng.integers(0, 8, x.shape) / 2).astype(x.dtype)
    return _pick(rng, [jnp.roll(x, 1), constant, x.ravel()[-1], x[..., :1] if x.ndim else x])


def broadcast(rng, x):
    rank = x.ndim + int(rng.integers(2))
    places = [int(axis) for axis in rng.permutation(rank)[: x.ndim]]
    shape = [x.shape[places.index(axis)] if axis in places else 1 for axis in range(rank)]
    return lax.broadcast_in_dim(x, [size if size > 1 else int(rng.integers(1, 3)) for size in shape], places)


def reshape(rng, x):
    shape = _pick(rng, [(x.size,), (1, x.size), x.shape[::-1], (*x.shape, 1)])
    return lax.reshape(x, shape, _pick(rng, [None, tuple(int(a) for a in rng.permutation(x.ndim))]))


def cut(rng, x):
    starts = [int(rng.integers(size)) for size in x.shape]
    limits = [int(rng.integers(start, size + 1)) for start, size in zip(starts, x.shape, strict=True)]
    return lax.slice(x, starts, limits, _pick(rng, [None, [int(n) for n in rng.integers(1, 3, x.ndim)]]))


def convert(rng, x):
    dtype = _pick(rng, DTYPES)
    return jnp.nan_to_num(abs(_number(x)), posinf=1).astype(dtype)  # Others have no defined result.


def bitcast(rng, x):
    # XLA keeps neither a NaN's bits nor a zero's sign.
    bits = lax.bitcast_convert_type(
        abs(jnp.nan_to_num(x.astype(jnp.float32))), _pick(rng, [jnp.uint8, jnp.uint16])
    )
    whole = lax.bitcast_convert_type(bits, jnp.int32)
    return bits, whole, lax.bitcast_convert_type(whole, jnp.float32), whole >> 20, whole ^ (whole << 1)


def elementwise(rng, x):
    x = _number(x)
    unary = [jnp.abs, jnp.negative, jnp.sign, jnp.floor, jnp.ceil, jnp.round, jnp.isfinite, jax.nn.relu]
    binary = [jnp.add, jnp.subtract, jnp.maximum, jnp.minimum, jnp.less, jnp.equal, jnp.fmod, jnp.remainder]
    y = _partner(rng, x)
    return _pick(rng, unary)(x), _pick(rng, binary)(x, y), jnp.where(x > y, x, y), jnp.floor(x * y)


def reduce(rng, x):
    axes = _axes(rng, x)
    return _pick(rng, [jnp.sum, jnp.max, jnp.min, jnp.any, jnp.all])(x, axes), lax.reduce_max(
        _number(x), axes
    )


def product(rng, x):
    x = jnp.floor(_ranked(x).astype(_pick(rng, [jnp.float32, jnp.float32, jnp.float16])))
    axes = _axes(rng, x)
    order = rng.permutation(x.ndim)
    others = tuple(int(np.flatnonzero(order == axis)[0]) for axis in axes)
    batch = int(rng.integers(2)) if axes else 0
    numbers = (axes[batch:], others[batch:]), (axes[:batch], others[:batch])
    weights = rng.integers(-2, 3, (x.size, int(rng.integers(1, 6)))).astype(x.dtype)
    square = lax.dot_general(x, x.transpose(order), numbers, preferred_element_type=jnp.float32)
    return square, x.ravel() @ weights, weights.T @ x.ravel()


def index(rng, x):
    flat = x.ravel()
    at = jnp.argmax(flat)
    return (
        flat[at],
        flat.at[at].set(flat[0]),
        lax.dynamic_slice(flat, [at], [1]),
        flat[rng.integers(x.size, size=3)],
    )


def control(rng, x):
    x, flag = _number(x), x.ravel()[0] > 0
    return _pick(
        rng,
        [
            lambda: lax.cond(flag, lambda v: v + 1, jnp.abs, x),
            lambda: lax.scan(lambda total, v: (total + v, total), jnp.zeros((), x.dtype), x.ravel()),
            lambda: lax.while_loop(lambda c: c[0] < 2 + flag, lambda c: (c[0] + 1, c[1] + 1), (0, x)),
            lambda: jax.jit(lambda v: jnp.flip(v) - v)(x),
            lambda: jax.vmap(lambda v: v + v.max(), in_axes=-1)(_ranked(x)),
        ],
    )()


def draw(rng, x):
    key = jax.random.fold_in(jax.random.key(int(rng.integers(9)), impl=None), jnp.argmax(x))
    width = _pick(rng, [jnp.uint32, jnp.uint32, jnp.uint8])
    keys = jax.random.split(key, _pick(rng, [2, (2, 2)]))
    return jax.random.bits(key, x.shape, width) % 5, jax.random.key_data(keys) % 5


EXACT = [
    *(broadcast, broadcast, reshape, cut, convert, bitcast, elementwise, elementwise, reduce, product),
    *(index, control, draw),
    lambda rng, x: x.transpose(rng.permutation(x.ndim)),
    lambda rng, x: (jnp.squeeze(x), lax.rev(x, _axes(rng, x)), jnp.pad(_ranked(x), 1)),
    _along(lambda x, axis: (jnp.concatenate([x, x[..., ::-1]], axis), jnp.stack([x, jnp.flip(x)], axis))),
    _along(lambda x, axis: (jnp.unstack(x, axis=axis), jnp.split(x, [math.ceil(x.shape[axis] / 2)], axis))),
    _along(
        lambda x, axis: (jnp.argmax(x, axis), jnp.argmin(x, axis), jnp.cumsum(x, axis), jnp.sort(x, axis))
    ),
    _along(lambda x, axis: lax.broadcasted_iota(_number(x).dtype, x.shape, axis) + x),
]
ROUNDING = [
    lambda rng, x: _pick(rng, [jnp.sin, jnp.cos])(x * _pick(rng, [1, 64, 2.0**20])),
    lambda rng, x: _pick(rng, [jnp.exp, jnp.tanh, jnp.log, jnp.sqrt, jax.nn.sigmoid, lax.erf, jnp.expm1])(x),
    lambda rng, x: _pick(rng, [jnp.divide, jnp.power, jnp.arctan2])(abs(x) + 1, _partner(rng, x) + 0.125),
    lambda rng, x: jax.nn.softmax(_ranked(x)),
    lambda rng, x: jax.grad(lambda v: (jax.nn.relu(v) * v).sum())(x),
]
