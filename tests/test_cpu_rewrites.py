"""Rewritten programs against plain ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from expressions import expression, inputs
from jax import lax

import jaxrobust as jxr
from jaxrobust.core.vectors import SWITCH
from jaxrobust.engine.cpu.one_kernel import as_one_kernel, with_kernels
from jaxrobust.engine.cpu.scalarize import scalarized

SEEDS = range(40)


def assert_agree(rewritten, plain):
    for ours, theirs in zip(rewritten, plain, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), rtol=2e-6, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_random_expressions_keep_their_values_on_scalars(seed):
    function, x = expression(seed, length=15), inputs(seed, lanes=32)
    assert_agree(jax.jit(jax.vmap(scalarized(function)))(x), jax.jit(jax.vmap(function))(x))


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_random_expressions_keep_their_values_in_one_kernel(seed):
    """They are short, so that many hold only what a kernel may."""
    parts = [expression(seed * 10 + part, length=2) for part in range(4)]
    plain = jax.jit(lambda x: [y for part in parts for y in part(x)])
    direct = jax.jit(lambda x: [y for part in parts for y in as_one_kernel(part, x)])
    found = jax.jit(with_kernels(lambda x: [y for part in parts for y in jax.jit(part)(x)]))
    for x in inputs(seed, lanes=8):
        assert_agree(direct(x), plain(x))
        assert_agree(found(x), plain(x))


def transposing(observation):
    limits = jnp.array([[0.5, 0.9], [0.1, 0.3]]) + 0 * observation[0]
    return (observation[0] < lax.broadcast_in_dim(limits, (2, 3, 2), (2, 0))[0, 0, 1]).astype(int)


def reading_bytes(observation):
    return (lax.bitcast_convert_type(observation[0], jnp.uint8)[3] < 63).astype(int)  # Below 0.5.


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "limit"), [(transposing, 0.1), (reading_bytes, 0.5)])
def test_unusual_forms_of_operations_act_as_they_say(policy, limit):
    truth = jxr.evaluate("Thermostat-v0", lambda o: (o[0] < limit).astype(int), episodes=100)
    for episodes in 100, 1000:
        returns = jxr.evaluate("Thermostat-v0", policy, episodes=episodes).episodes["episode_return"]
        np.testing.assert_allclose(returns[:100], truth.episodes["episode_return"], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the rewrites are for a CPU")
@pytest.mark.parametrize("episodes", [1, 1000])
def test_the_switch_turns_every_rewrite_off(monkeypatch, episodes):
    def run():
        result = jxr.evaluate("Pendulum-v1", lambda o: -o[2:], episodes=episodes, horizon=10)
        return result.settings["cpu_rewrites"], result.episodes

    was_on, rewritten = run()
    monkeypatch.setenv(SWITCH, "0")
    for name in "scalarized", "as_one_kernel", "with_kernels":
        monkeypatch.setattr(f"jaxrobust.engine.tile.{name}", None)
    is_on, plain = run()
    assert (was_on, is_on) == (True, False)
    pd.testing.assert_frame_equal(rewritten, plain, rtol=1e-4)
    monkeypatch.setenv(SWITCH, "off")
    with pytest.raises(jxr.InputError, match=SWITCH):
        run()
