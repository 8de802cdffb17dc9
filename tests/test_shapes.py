"""However a tile is laid out, the episodes are the same."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from toys import Clock, echo

import jaxrobust as jxr
from jaxrobust.engine.tiling import Tiling, choose_tiling

SHAPES = {
    "one lane": Tiling(1, 8),
    "lockstep": Tiling(4, 8, lockstep=True),
    "vectorised": Tiling(128, 256),
    "accelerator": Tiling(64, 256, stride=8, cpu=False),
    "shared draws": Tiling(96, 192, together=3),
    "shared draws in lockstep": Tiling(8, 16, lockstep=True, together=2),
    "shared draws on an accelerator": Tiling(32, 64, stride=8, cpu=False, together=4),
}
SHARING = [name for name, shape in SHAPES.items() if shape.together > 1]
FAULTS = jxr.chain(jxr.sweep(jxr.ObservationNoise, std=[0.1, 0.2, 0.4, 0.8]), jxr.ActionDelay(0, jitter=1))


def balance(observation):
    return (observation @ jnp.array([0.1, 0.3, 1.0, 0.5]) > 0).astype(int)


def study(**changes):
    return jxr.evaluate("CartPole-v1", balance, FAULTS, **{"episodes": 37, "horizon": 60} | changes)


@pytest.mark.parametrize("name", SHAPES)
def test_tiling_changes_nothing(name, laid_out):
    usual = study(record=2)
    laid_out(SHAPES[name])
    other = study(record=2)
    assert usual.episodes.length.nunique() > 10
    pd.testing.assert_frame_equal(other.episodes, usual.episodes)
    pd.testing.assert_frame_equal(other.trajectories, usual.trajectories, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHARING)
@pytest.mark.long
def test_shared_draws_stream_replay_and_roll_out(name, laid_out, tmp_path):
    usual = study(episodes=700).episodes
    laid_out(SHAPES[name])
    for episodes in 1, 5, 700:
        streamed = study(episodes=episodes, out=tmp_path / str(episodes))
        expected = usual[usual.episode < episodes].reset_index(drop=True)
        pd.testing.assert_frame_equal(streamed.episodes, expected)
    assert jxr.replay(streamed, 4, 699).matches
    assert jxr.replay(study(), 3, 36).matches
    pure = jxr.rollout(jax.random.key(0), "CartPole-v1", None, balance, FAULTS, episodes=700, horizon=60)
    np.testing.assert_array_equal(pure.length.ravel(), usual.length[700:])


def test_an_invalid_episode_leaves_those_that_share_its_draws_alone(laid_out):
    def fragile(observation):
        return jnp.where(observation[2] > 1, jnp.nan, observation[1:])

    def run():
        with pytest.warns(RuntimeWarning, match="invalid"):
            return jxr.evaluate(
                Clock(), fragile, jxr.sweep(jxr.ObservationNoise, std=[0.6, 0.1]), episodes=50
            )

    usual = run()
    laid_out(Tiling(12, 24, lockstep=True, together=3))
    pd.testing.assert_frame_equal(run().episodes, usual.episodes, atol=1e-5)
    assert usual.summary.invalid[1] > 20 > usual.summary.invalid[2] == 0


def shape_of(env, policy, conditions=16, episodes=2048, platform="cpu"):
    job = jxr.evaluate(env, policy, jxr.ObservationNoise(0.1), episodes=1, horizon=2).origin.entries[0]["job"]
    device = SimpleNamespace(platform=platform, memory_stats=dict)
    return choose_tiling(job.program, conditions, episodes, 200, device, None)


def test_conditions_wait_for_each_other_only_where_it_pays():
    steady, early = shape_of("Pendulum-v1", lambda o: o[:1]), shape_of("CartPole-v1", balance)
    assert (steady.lockstep, steady.together) == (True, 16)
    assert (early.lockstep, early.together) == (False, 1)
    assert not shape_of(Clock(), echo).lockstep  # Its luck decides when it ends.
    assert shape_of("Breakout-MinAtar", lambda o: jnp.argmax(o[0, :3, 0]))[2::3] == (False, 16)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_any_job_gets_whole_bundles_and_few_idle_conditions(platform):
    for conditions, episodes in [(2, 10**7), (17, 300), (33, 999), (100_000, 1), (1, 10**6), (3, 1)]:
        shape = shape_of("Pendulum-v1", lambda o: o[:1], conditions, episodes, platform)
        assert shape.width % shape.together == shape.capacity % shape.width == 0
        assert -conditions % shape.together <= 0.04 * conditions
