import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxrobust as jxr

NOISE = jxr.sweep(jxr.ObservationNoise, std=[0.1, 0.2])
ROOM = {"episodes": 20, "horizon": 12, "scenario": {"tau": "${uniform: 2, 4}"}}


def below(level):
    return jxr.Policy(lambda level, observation, key: (observation[0] < level).astype(int), level)


@pytest.fixture(scope="module")
def result():
    return jxr.evaluate("Thermostat-v0", {"a": [below(0.5), below(0.6)], "b": below(0.3)}, NOISE, **ROOM)


def test_the_trajectory_follows_the_rooms_equation(result):
    again = jxr.replay(result, "ObservationNoise(std=0.2)", 7, policy="a", train_seed=1)
    stored = result.episodes.query("policy == 'a' and train_seed == 1 and std > 0.15 and episode == 7").iloc[
        0
    ]
    steps = again.trajectory
    assert again.matches and again.episode_return == stored["episode_return"]
    assert list(steps["step"]) == list(range(12))
    assert list(steps["action"]) == list(steps["seen_0"] < 0.6)
    expected = steps["action"] + (steps["observation_0"] - steps["action"]) * np.exp(-1 / stored["tau"])
    np.testing.assert_allclose(steps["next_observation_0"], expected, atol=1e-6)
    assert "matches" in repr(again) and len(again.plot()) == 3


@pytest.mark.slow
def test_a_saved_result_replays_alone_even_after_being_moved(result, tmp_path):
    jxr.load(result.save(tmp_path / "first")).save(tmp_path / "second")
    shutil.rmtree(tmp_path / "first")
    again = jxr.replay(jxr.load(tmp_path / "second"), 1, 19, policy="b")
    assert again.matches
    pd.testing.assert_frame_equal(again.trajectory, jxr.replay(result, 1, 19, policy="b").trajectory)


def test_a_mismatch_is_reported(result, tmp_path):
    loaded = jxr.load(result.save(tmp_path))
    with pytest.warns(RuntimeWarning, match="differs"):
        again = jxr.replay(loaded, 0, 3, env="Thermostat-v0", policy={"b": below(0.9)}, disturbance=NOISE)
    assert not again.matches


@pytest.mark.parametrize(
    ("condition", "episode", "keys", "message"),
    [
        (0, 0, {}, "Give policy="),
        (0, 0, {"policy": "a"}, "Give train_seed="),
        (0, 0, {"policy": "c"}, "Unknown policy"),
        (0, 0, {"scale": 2}, "Unknown key column"),
        ("basline", 0, {"policy": "b"}, "Did you mean 'baseline'"),
        (3, 0, {"policy": "b"}, "at most 2"),
        (0, 20, {"policy": "b"}, "at most 19"),
    ],
)
def test_an_unclear_choice_is_refused(result, condition, episode, keys, message):
    with pytest.raises(jxr.InputError, match=message):
        jxr.replay(result, condition, episode, **keys)


@pytest.mark.slow
def test_a_chaotic_task_replays_exactly_from_its_file(tmp_path):
    env, _ = jxr.make("SME-v0", n_state_channels=8, n_action_channels=4)
    weights = jax.random.normal(jax.random.key(1), (env.observation_space(env.default_params).shape[0], 4))
    policy = jxr.Policy(
        lambda key, x, _: jax.nn.sigmoid(x @ weights + jax.random.normal(key)), jax.random.key(2)
    )
    result = jxr.evaluate(env, policy, NOISE, episodes=300, out=tmp_path)
    assert jxr.replay(result, 2, 299).matches


@pytest.mark.slow
def test_python_code_is_asked_for_by_keyword(tmp_path):
    def policy(observation):
        like = jax.ShapeDtypeStruct((), jnp.int32)
        return jax.pure_callback(
            lambda x: np.int32(x[..., 0] < 0.5), like, observation, vmap_method="expand_dims"
        )

    result = jxr.evaluate("Thermostat-v0", policy, NOISE, **ROOM, out=tmp_path)
    with pytest.raises(jxr.InputError, match="Give env=, policy="):
        jxr.replay(result, 1, 5)
    assert jxr.replay(result, 1, 5, env="Thermostat-v0", policy=policy, disturbance=NOISE).matches
