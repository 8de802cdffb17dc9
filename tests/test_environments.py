"""The SME, the thermostat and the mended gymnax tasks against their originals."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrobust as jxr

KEY = jax.random.key(0)
SME_TASKS = json.loads((Path(__file__).parent / "data/sme.json").read_text())
AGENTS = [
    *("a2c-Pendulum-v1", "dqn-MountainCar-v0", "ppo-Acrobot-v1", "ppo-CartPole-v1"),
    *("ppo-MountainCarContinuous-v0", "ppo-Pendulum-v1", "sac-MountainCarContinuous-v0"),
]


@pytest.mark.parametrize("task", SME_TASKS, ids=lambda task: "-".join(map(str, task["config"].values())))
def test_a_seed_gives_the_task_of_sme_rl(task):
    env, params = jxr.make("SME-v0", **task["config"], same_initial_state=True)
    np.testing.assert_allclose(params.transition_weights, task["transition_weights"], atol=1e-6)
    np.testing.assert_allclose(params.transition_bias, task["transition_bias"], atol=1e-6)
    padded = np.pad(task["states"], [(0, 0), (0, 2)])
    np.testing.assert_allclose(jxr.agents.optimal(env)(padded), task["optimal_actions"], atol=1e-4)
    observation, state = env.reset(KEY)
    np.testing.assert_allclose(observation, task["observations"][0], atol=1e-6)
    for step, action in enumerate(task["actions"]):
        if step >= 6:  # Errors double each step, so from here on each step starts from the reference's state.
            state = state.replace(channels=jnp.array(task["observations"][step][:-2]))
        _, state, reward, terminated, truncated, info = env.step(KEY, state, jnp.array(action))
        np.testing.assert_allclose(info["final_observation"], task["observations"][step + 1], atol=1e-4)
        assert reward == pytest.approx(task["rewards"][step], abs=1e-4)
        assert (terminated, truncated) == (task["terminated"][step], task["truncated"][step])
        if terminated:
            break


@pytest.mark.parametrize("horizon", [None, 7, 23])
def test_the_optimum_scores_one_on_every_step_and_the_bank_is_paid_at_any_horizon(horizon):
    env, _ = jxr.make("SME-v0", n_state_channels=3, n_action_channels=2, episode_length=12, reward_every=5)
    episodes = jxr.evaluate(env, jxr.agents.optimal(env), episodes=20, horizon=horizon).episodes
    np.testing.assert_allclose(episodes.episode_return, horizon or 12, atol=1e-4)


def test_the_thermostat_follows_its_formula():
    env, params = jxr.make("Thermostat-v0", tau=2)
    state = env.reset(KEY)[1].replace(temperature=0.0)
    for action, expected in [(1, 0.393469), (1, 0.632121), (0, 0.383400)]:
        observation, state, reward, terminated, _, info = env.step(KEY, state, action, params)
        assert observation[0] == pytest.approx(expected, abs=1e-6)
        assert reward == pytest.approx(-max(0, abs(expected - 0.5) - 0.1), abs=1e-6)
        assert (info["reference"], terminated) == (0.5, False)
        assert info["reference_error"] == pytest.approx(expected - 0.5, abs=1e-6)


@pytest.mark.slow
def test_the_mountain_car_stops_at_the_wall_as_in_gymnasium():
    env, params = jxr.make("MountainCarContinuous-v0")
    original = gymnasium.make("MountainCarContinuous-v0").unwrapped
    original.state = np.float32([-1.1, -0.06])
    state = env.reset(KEY)[1].replace(position=-1.1, velocity=-0.06)
    for _ in range(6):
        observation, state, *_ = env.step_env(KEY, state, jnp.array([-1.0]), params)
        np.testing.assert_allclose(observation, original.step(np.float32([-1]))[0], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_trained_agents_earn_their_gymnasium_returns(shared, agent):
    expected = json.loads((shared / "agents" / agent / "expected.json").read_text())
    policy = jxr.load_policy(shared / "agents" / agent / f"{expected['env']}.zip", expected["env"])
    noise = jxr.sweep(
        jxr.ObservationNoise, std=[row["observation_noise_std"] for row in expected["gymnasium"]]
    )
    summary = jxr.evaluate(expected["env"], policy, noise, episodes=1000, baseline=False).summary
    for ours, theirs in zip(summary.itertuples(), expected["gymnasium"], strict=True):
        error = np.hypot(ours.std_return / np.sqrt(ours.episodes), theirs["standard_error"])
        assert abs(ours.mean_return - theirs["mean_return"]) <= 4 * error


@pytest.mark.parametrize(
    ("env_id", "arguments", "message"),
    [
        ("SME-v0", {"n_state_channels": 0, "n_action_channels": 1}, "n_state_channels must be at least 1"),
        ("SME-v0", {"n_state_channels": 4000, "n_action_channels": 1, "policy_complexity": 99}, "limit"),
        ("Thermostat-v0", {"tua": 2}, "Did you mean 'tau'"),
        ("Thermostat-v0", {"tau": -1}, "tau must be at least 0"),
        ("CartPole-v1", {"gravity": 3}, "params="),
    ],
)
def test_bad_arguments_are_named(env_id, arguments, message):
    with pytest.raises(jxr.InputError, match=message):
        jxr.make(env_id, **arguments)


@pytest.mark.slow
def test_an_smes_episode_length_sets_the_length_however_it_is_changed():
    env, _ = jxr.make("SME-v0", n_state_channels=2, n_action_channels=1, episode_length=12, reward_every=5)
    lengths, best = jxr.sweep(jxr.ParameterChange, episode_length=[7, 23]), jxr.agents.optimal(env)
    for arguments, expected in [
        ({"disturbance": lengths}, [12, 7, 23]),
        ({"disturbance": lengths, "horizon": 15}, [15, 7, 15]),
        ({"params": {"episode_length": 23}}, [23]),
    ]:
        episodes = jxr.evaluate(env, best, episodes=1, **arguments).episodes
        assert episodes["length"].tolist() == expected
        assert episodes["episode_return"].tolist() == pytest.approx(
            expected, abs=1e-3
        )  # The last bank is paid.


@pytest.mark.slow
def test_plotting_libraries_load_only_when_something_is_drawn():
    code = """
import sys, jaxrobust as jxr
env, params = jxr.make("Pong-misc")
jxr.evaluate, jxr.agents, jxr.load_policy
assert not {"seaborn", "matplotlib.pyplot", "scipy.stats", "flax.nnx"} & sys.modules.keys()
import jax
image = env.render(env.reset(jax.random.key(0), params)[1], params)
import matplotlib.pyplot as plt, seaborn
assert plt.gcf() is image.figure and seaborn.__file__
"""
    subprocess.run([sys.executable, "-c", code], check=True)
