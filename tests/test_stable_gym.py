"""The two environments against episodes of stable-gym's own."""

import json
import sys
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pandas as pd
import pytest

import jaxrobust as jxr
from jaxrobust.cli import main

EPISODES = json.loads((Path(__file__).parent / "data/stable-gym.json").read_text())


@pytest.mark.parametrize("name", EPISODES)
def test_episodes_equal_the_originals(name):
    env, params = jxr.make(name)
    step = jax.jit(env.step_env)
    for episode in EPISODES[name]:
        first, state = np.float32(episode["observations"][0]), env.reset_env(jax.random.key(0), params)[1]
        start = {"mrna": first[:3], "proteins": first[3:6]}
        state = state.replace(
            **start if name == "Oscillator-v1" else dict(zip(env.start_fields, first, strict=True))
        )
        np.testing.assert_allclose(env.get_obs(state, params), first, atol=1e-5)
        for number, action in enumerate(episode["actions"]):
            observation, state, cost, ended, _ = step(jax.random.key(0), state, np.float32(action), params)
            np.testing.assert_allclose(observation, episode["observations"][number + 1], rtol=1e-5, atol=1e-4)
            assert cost == pytest.approx(episode["costs"][number], rel=1e-4, abs=1e-4)
            assert ended == (episode["terminated"] and number == len(episode["actions"]) - 1)


MOTOR = """
import gymnasium
import numpy as np


class Motor(gymnasium.Env):
    observation_space, action_space = (gymnasium.spaces.Box(-1.0, 1.0, (size,)) for size in (4, 1))

    def reset(self, *, seed=None, options=None):
        return np.zeros(4, np.float32), {}

    def step(self, action):
        force = np.clip(action, self.action_space.low, self.action_space.high)
        return np.zeros(4, np.float32), float(force[0]), False, False, {}


gymnasium.register("Motor-v1", "own_motors:Motor", max_episode_steps=3)
"""


@pytest.fixture
def shoved(tmp_path, monkeypatch):
    """Runs eval_robustness with impulses, and gives its statistics."""
    monkeypatch.setattr("jaxrobust.cli.eval_robustness.start_jax", lambda: None)  # Its changes would last.

    def run(magnitudes, time, *flags):
        impulses = str({"magnitude": magnitudes, "time": time})
        command = ["eval_robustness", str(tmp_path / "agent"), "ActionImpulseDisturber", "--cfg", impulses]
        assert main([*command, *flags]) == 0
        return pd.read_csv(next(tmp_path.rglob("eval_statistics.csv")))

    return run


@pytest.mark.slow
def test_shoves_beyond_the_motor_topple_the_pole_as_often_as_in_the_original(shoved, tmp_path):
    gains = np.float32([3, 5, 80, 15])
    jxr.save_policy(lambda seen: (seen @ gains).clip(-20, 20)[None], tmp_path / "agent", "CartPoleCost-v1")
    flags = "--env", "stable_gym:CartPoleCost-v1", "-n", "400", "-l", "120"
    unharmed, light, middling, hard = shoved([50, 150, 1000], 1.01, *flags)["AverageDeathRate"]
    # The original lost 0, 9 and 10 of ten episodes. These are the exact 95% intervals of that.
    assert unharmed <= light < 0.31 and 0.55 < middling <= hard == 1


def test_an_id_may_name_its_module_but_a_checkpoints_imports_nothing(shoved, tmp_path, monkeypatch):
    (tmp_path / "own_motors.py").write_text(MOTOR)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(gymnasium, "registry", registry := dict(gymnasium.registry))
    monkeypatch.setattr(gymnasium.envs.registration, "registry", registry)
    jxr.save_policy(lambda seen: seen[:1] * 0, tmp_path / "agent", "CartPoleCost-v1")
    saved = tmp_path / "agent/policy.json"
    saved.write_text(saved.read_text().replace("CartPoleCost-v1", "own_motors:Motor-v1"))
    assert jxr.saved_environment(tmp_path / "agent").id == "Motor-v1" and "own_motors" not in sys.modules
    found = shoved([50], 1, "--env", "own_motors:Motor-v1", "-n", "2")
    assert found["AverageEpRet"].tolist() == [0, 50]
