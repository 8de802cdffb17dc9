"""The draws and the CPU rewrites against JAX, NumPy and scipy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import special, stats

from jaxrobust.core.draws import Draws, root_of, threefry
from jaxrobust.core.tracing import trace
from jaxrobust.engine.cpu.scalarize import scalarized


def test_the_generator_is_threefry(rng):
    key, counts = rng.integers(0, 2**32, 2, np.uint32), rng.integers(0, 2**32, (2, 50), np.uint32)
    np.testing.assert_array_equal(threefry(*key, *counts), threefry_2x32(jnp.asarray(key), counts))


def test_draws_are_standard_and_independent_along_every_axis():
    def draw(seed, stream, step, kind="normal"):
        root = root_of(jax.random.key(seed))
        return np.array(
            jax.vmap(lambda e: getattr(Draws(root, e, step), kind)(stream, (2,)))(np.arange(200_000))
        )

    first = draw(0, "a", 0)
    np.testing.assert_allclose(first, special.ndtri(draw(0, "a", 0, "uniform").astype(float)), atol=3e-6)
    assert stats.kstest(first.ravel(), "norm").pvalue > 0.01
    others = [first[:, 1], np.roll(first[:, 0], 1), draw(1, "a", 0), draw(0, "b", 0), draw(0, "a", 1)]
    correlations = np.corrcoef(np.column_stack([first[:, 0], *others]).T)
    assert abs(correlations - np.eye(len(correlations))).max() < 0.01


def on_lanes(function, *arguments):
    return jax.jit(jax.vmap(scalarized(function)))(*arguments)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines_are_within_two_units_in_the_last_place(name, rng):
    wide = rng.choice([-1, 1], 200_000) * 10 ** rng.uniform(-20, 30, 200_000)
    x = np.concatenate([rng.uniform(-7, 7, 200_000), np.arange(-5000, 5000) * np.pi / 2, wide]).astype(
        np.float32
    )
    truth, ours = getattr(np, name)(x.astype(float)), on_lanes(getattr(jnp, name), x)
    assert (abs(ours - truth) / np.spacing(abs(truth).astype(np.float32))).max() <= 2
    assert np.isnan(on_lanes(getattr(jnp, name), np.float32([np.nan, np.inf]))).all()
    # A lane's value does not depend on whether another needed the slow path.
    np.testing.assert_array_equal(on_lanes(getattr(jnp, name), x[:1024]), ours[:1024])


def test_tanh_is_within_six_units_in_the_last_place_and_reaches_its_bounds(rng):
    wide = rng.choice([-1, 1], 200_000) * 10 ** rng.uniform(-30, 38, 200_000)
    x = np.concatenate([rng.uniform(-10, 10, 400_000), wide, [0, np.inf, -np.inf]]).astype(np.float32)
    truth, ours = np.tanh(x.astype(float)), np.asarray(on_lanes(jnp.tanh, x))
    assert (abs(ours - truth) / np.spacing(abs(truth).astype(np.float32))).max() <= 6
    assert abs(ours).max() == 1 and (abs(ours[abs(x) > 9]) == 1).all()
    assert np.isnan(on_lanes(jnp.tanh, np.float32([np.nan]))).all()


def test_remainders_are_exact(rng):
    y = (rng.choice([-1, 1], 300_000) * 10 ** rng.uniform(-3, 3, 300_000)).astype(np.float32)
    multiples = y[:100_000] * rng.integers(-2000, 2000, 100_000).astype(np.float32)
    x = np.concatenate([multiples, y[100_000:] * 10 ** rng.uniform(-2, 9, 200_000)]).astype(np.float32)
    odd = np.float32([0, 1, -1, np.inf, np.nan, 3e38, 1e-33])
    x, y = np.append(x, np.repeat(odd, len(odd))), np.append(y, np.tile(odd, len(odd)))
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(on_lanes(jnp.fmod, x, y), np.fmod(x, y))


WEIGHTS = np.random.default_rng(0).normal(size=(6, 40)).astype(np.float32)


def arranging(x):
    grid = x.reshape(2, 3)
    return [
        *(
            grid.T,
            grid.sum(0),
            grid.max(1),
            grid.min(),
            (grid > 0).any(1),
            (grid > -1).all(),
            x[::2],
            x[::-1],
        ),
        *(
            grid.argmax(1),
            grid.argmin(0),
            jnp.argmax(x.at[2].set(jnp.nan)),
            jnp.argmax(x * 0),
            x + jnp.arange(6),
        ),
        *(jnp.concatenate([grid, grid[:, :1]], 1), jnp.stack([x, -x], 1), *jnp.split(x, [1, 4]), *grid),
        *(grid[:, None] * grid[None], jax.lax.reshape(grid, (6,), (1, 0)), x[jnp.argmax(x)], jnp.cumsum(x)),
        *(jax.nn.relu(x), jax.nn.softmax(x), jnp.clip(x, -0.5, 0.5), jnp.eye(2), x[:0], x.astype(int) % 2),
    ]


def multiplying(x):
    grid, hidden = x.reshape(2, 3), jnp.tanh(x @ WEIGHTS)
    batched = jnp.einsum("ij,ij->i", grid, grid)
    return x @ x, grid @ grid.T, batched, hidden @ WEIGHTS[:2].T, WEIGHTS[:3] @ hidden, hidden @ hidden


def drawing(x):
    key = jax.random.fold_in(jax.random.key(1), x[0].view(jnp.uint32))
    first, second = jax.random.split(key)
    bits = (
        jax.random.bits(first, (2, 3)) >> 8,
        jax.random.bits(first, (3,), jnp.uint8),
        jax.random.bits(key, (9, 11)) >> 8,
        jax.random.key_data(jax.random.split(key, 20)) >> 8,
        Draws(jax.random.key_data(key), 3, 4).normal("a", (2, 2)),
    )
    return *bits, jax.random.normal(second, (3,)), jax.random.randint(second, (), 0, 9)


def branching(x):
    return jax.lax.cond(x[0] > 0, jnp.sin, jnp.cos, x), jax.lax.while_loop(
        lambda v: v < 9, lambda v: v + 1, x[1]
    )


@pytest.mark.slow
@pytest.mark.parametrize("function", [arranging, multiplying, drawing, branching])
def test_scalarizing_keeps_values_shapes_and_dtypes(function, rng):
    x = rng.normal(size=(32, 6)).astype(np.float32)
    for ours, theirs in zip(on_lanes(function, x), jax.jit(jax.vmap(function))(x), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), rtol=1e-9, atol=2e-5)


def test_code_is_equal_exactly_when_the_computation_is():
    def code(function):
        return trace(function, np.zeros(3, np.float32)).code

    def looped(k):
        return lambda x: jax.lax.fori_loop(0, 3, lambda _, v: jax.nn.relu(v) * k, x)

    assert code(looped(2.0)) == code(looped(2.0)) != code(looped(3.0))
    assert code(lambda x: x + WEIGHTS[0, :3]) == code(lambda y: y + WEIGHTS[1, :3])
    assert code(lambda x: x[0] - x[1]) != code(lambda x: x[1] - x[0])
    assert code(lambda x: x + 0.0) != code(lambda x: x + -0.0)
    assert code(jax.jit(lambda x: x + WEIGHTS[0, :3])) != code(jax.jit(lambda x: x + WEIGHTS[1, :3]))
