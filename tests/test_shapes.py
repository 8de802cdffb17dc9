"""However a tile is laid out, the episodes are the same."""

import math
import warnings
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from toys import Clock, echo

import jaxrobust as jxr
from jaxrobust.core.effort import Effort
from jaxrobust.engine import runner
from jaxrobust.engine.tiling import Tiling, choose_tiling

SHAPES = {
    "one lane": Tiling(1, 8),
    "lockstep": Tiling(4, 8, lockstep=True),
    "vectorised": Tiling(128, 256),
    "accelerator": Tiling(64, 256, stride=32, cpu=False),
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.parametrize("rows", [17_000, 66_000, 300_000, 10**6, 10**8])
def test_an_accelerator_pads_little_and_keeps_its_blocks_small(rows):
    shape = shape_of("CartPole-v1", balance, 1, rows, "gpu")
    assert math.ceil(rows / shape.width) * shape.width < 1.25 * rows
    assert shape.capacity <= min(2**20, 1.25 * rows) and shape.stride == 32


def test_every_accelerator_gets_a_block(monkeypatch):
    eight = [jax.devices()[0]] * 8
    [job] = jxr.evaluate.prepare("CartPole-v1", balance, episodes=100_000).jobs
    for module in "tiling", "runner":
        monkeypatch.setattr(f"jaxrobust.engine.{module}.devices", lambda: eight)
    gpu = SimpleNamespace(platform="gpu", memory_stats=dict)
    job.adopt(list(choose_tiling(job.program, 1, 100_000, 500, gpu, None)))
    assert len(list(runner._blocks(job, 2 * len(eight)))) == len(eight)


@pytest.mark.slow
def test_a_chaotic_task_replays_exactly_in_an_accelerators_shape_and_elsewhere(
    laid_out, tmp_path, monkeypatch
):
    laid_out(SHAPES["accelerator"])
    env, _ = jxr.make("SME-v0", n_state_channels=8, n_action_channels=4)
    weights = np.random.default_rng(0).normal(size=(10, 4)).astype(np.float32)
    result = jxr.evaluate(env, lambda seen: jax.nn.sigmoid(seen @ weights), episodes=20, horizon=70)
    result.save(tmp_path / "result")
    loaded = jxr.load(tmp_path / "result")
    assert all(jxr.replay(each, 0, n).matches for each in (result, loaded) for n in range(20))
    first = jxr.replay(loaded, 0, 3).trajectory
    monkeypatch.setattr("jaxrobust.engine.exported._platform", lambda: "tpu")
    with warnings.catch_warnings(action="ignore"):  # Another program rounds otherwise, and says so.
        elsewhere = jxr.replay(jxr.load(tmp_path / "result"), 0, 3).trajectory
    assert len(elsewhere) == 70
    pd.testing.assert_frame_equal(elsewhere[:4], first[:4], atol=1e-3)


@pytest.mark.slow
def test_the_effort_of_compiling_changes_no_episode_and_a_saved_result_keeps_its_own(laid_out, tmp_path):
    env, _ = jxr.make("SME-v0", n_state_channels=4, n_action_channels=2)
    usual = study().episodes
    for effort in Effort.LEAST, Effort.SOME:
        laid_out(Tiling(16, 128, effort=effort.value))
        pd.testing.assert_frame_equal(study().episodes, usual)
        chaotic = jxr.evaluate(
            env, lambda seen: jax.nn.sigmoid(3 * seen[:2] - seen[2:4]), episodes=4, horizon=60
        )
        chaotic.save(folder := tmp_path / effort.name)
        assert all(jxr.replay(jxr.load(folder), 0, n).matches for n in range(4))
