"""XLA aborts the process where these go wrong, so they also show whether a new release of JAX suits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxrobust.engine.cpu.one_kernel import as_one_kernel

LONG = np.linspace(0.1, 2, 2**19, dtype=np.float32)  # XLA shares work on so many among threads.


def arithmetic(x):
    whole = (x * 100).astype(jnp.int32)
    bits = (whole << 2 | whole >> 1) ^ ~whole & lax.bitcast_convert_type(x, jnp.int32)
    smooth = jnp.exp(x) + jnp.expm1(-x) + jnp.log(x) + jnp.log1p(x) + jnp.sqrt(x) / x**2
    return bits % 7, smooth, jnp.floor(x) + x.round() * jnp.sign(x) + abs(x).clip(0.5, 1), jnp.isfinite(x)


def rearranging(x):
    first, second = jnp.split(jnp.pad(x, 1).astype(jnp.float16), 2)
    both = jnp.stack([first, second]).T
    return jnp.unstack(both, axis=1), lax.dynamic_update_slice(x, x[:4], [x[0].astype(jnp.int32)])


def reductions(x):
    few = x[:512]
    return few.sum(), few.max(), few.min(), (few > 1).any(), (few > 0).all(), x.argmax(), x.argmin()


def loops(x):
    _, x = lax.while_loop(lambda carry: carry[0] < 9, lambda carry: (carry[0] + 1, carry[1] * 2), (0, x))
    x = lax.fori_loop(0, 3, lambda i, x: lax.cond(i > 0, jnp.negative, jnp.sqrt, x), x)
    return x + jax.random.uniform(jax.random.wrap_key_data(x[:2].astype(jnp.uint32) * 0))


ONE_KERNEL = [arithmetic, rearranging, reductions, loops, lambda unread: jnp.ones(3)]
NEED_THE_RUNTIME = [
    jnp.sum,
    lambda x: jnp.sort(x[:9]),
    lambda x: lax.while_loop(lambda x: x[0] < 9, lambda x: x * 2, x),
    lambda x: x.reshape(64, -1) @ x.reshape(-1, 64),
    lambda x: x.at[(x * 9).astype(jnp.int32)].max(x),
    lambda x: lax.cond(x[0] > 0, lambda: jax.pure_callback(np.negative, x, x), lambda: x),
    lambda x: x.astype(jnp.bfloat16) * 2,
]


def assert_close(found, expected):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.float64(ours), np.float64(theirs), rtol=1e-5)


@pytest.mark.parametrize("function", ONE_KERNEL + NEED_THE_RUNTIME)
def test_only_what_needs_no_runtime_becomes_one_kernel(function):
    lowered = jax.jit(lambda x: as_one_kernel(function, x)).lower(LONG)
    assert ("xla_cpu_small_call" in lowered.as_text()) == (function in ONE_KERNEL)
    assert_close(lowered.compile()(LONG), jax.jit(function)(LONG))


def test_closing_over_traced_values_and_mapping():
    def scaled(x, factor):
        return as_one_kernel(lambda x: lax.dynamic_update_slice(x, x[:1] * factor, [factor]), x)

    x, factors = jnp.ones(3), jnp.arange(3)
    assert jax.jit(scaled)(x, 2).tolist() == [1, 1, 2]
    assert jax.jit(jax.vmap(scaled, (None, 0)))(x, factors).tolist() == [[0, 1, 1], [1, 1, 1], [1, 1, 2]]
