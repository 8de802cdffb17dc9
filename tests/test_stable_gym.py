"""The two environments against episodes of stable-gym's own."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrobust as jxr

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
