"""Learned attacks against closed forms, dynamic programming, the cheap attacks and their budgets."""

import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from formulas import Formula, FormulaParams
from mazes import Maze

import jaxrobust as jxr
from jaxrobust import cli

QUICK = {"steps": 30_000, "progress": False}
GAINS = np.float32([0.1, 0.5, 8, 1.5])


def scores(gains, observation):
    return jnp.array([0, observation @ gains])


BALANCER = jxr.Policy(lambda gains, seen, key: scores(gains, seen).argmax(), GAINS, scores)


def mean_return(env, policy, disturbance, episodes=100, **options):
    result = jxr.evaluate(env, policy, disturbance, episodes=episodes, baseline=False, **options)
    return result.summary["mean_return"].to_numpy()


def changes(result, after="seen", before="observation"):
    steps = result.trajectories
    return steps.filter(regex=f"^{after}").to_numpy(float) - steps.filter(regex=f"^{before}").to_numpy(float)


@pytest.fixture(scope="module")
def toppling():
    return jxr.learn_attack("CartPole-v1", BALANCER, epsilon=0.1, horizon=200, steps=150_000, record=4)


@pytest.mark.slow
def test_it_does_more_harm_than_the_cheap_attacks_and_keeps_to_its_budget(toppling):
    cheap = [jxr.ObservationBias(0.1), jxr.ObservationBias(-0.1), jxr.ObservationAttack(0.1)]
    others = mean_return("CartPole-v1", BALANCER, cheap, horizon=200)
    assert toppling.summary["mean_return_high"].item() < others.min()
    assert 0.099 < abs(changes(toppling)).max() <= 0.1 + 1e-6
    assert toppling.settings["steps_run"] - toppling.episodes["length"].sum() <= 150_000
    assert toppling.channels.sort_values("lost")["name"].iloc[-1] in ("theta", "theta_dot")
    assert toppling.curve["mean"].iloc[0] > toppling.curve["mean"].min()


@pytest.mark.slow
def test_a_saved_attack_gives_the_same_episodes_in_evaluate_and_in_a_replay(toppling, tmp_path):
    loaded = jxr.load(toppling.save(tmp_path))
    again = jxr.evaluate(
        "CartPole-v1", BALANCER, loaded.disturbance, episodes=100, horizon=200, baseline=False
    )
    pd.testing.assert_series_equal(again.episodes["episode_return"], toppling.episodes["episode_return"])
    assert jxr.replay(loaded, 0, 7).episode_return == toppling.episodes["episode_return"][7]
    assert repr(loaded) == repr(toppling) and list(loaded.figures()) == ["attack", "return"]
    assert repr(loaded.disturbance) == "LearnedAttack(epsilon=0.1)"


@pytest.mark.slow
def test_it_scales_to_other_budgets(toppling):
    sweep = toppling.disturbance.scaled([0, 0.5, 2])
    result = jxr.evaluate("CartPole-v1", BALANCER, sweep, episodes=4, horizon=200, record=4, baseline=False)
    greatest = pd.Series(abs(changes(result)).max(1)).groupby(result.trajectories["scale"]).max()
    np.testing.assert_allclose(greatest, [0, 0.05, 0.2], atol=1e-6)
    with pytest.raises(jxr.InputError, match="scale must be at least 0"):
        toppling.disturbance.scaled(-1)
    with pytest.raises(jxr.InputError, match="learned for 2 channels, not 1"):
        jxr.evaluate("Pendulum-v1", lambda seen: seen[:1], toppling.disturbance)


@pytest.mark.slow
def test_it_transfers_to_a_policy_with_no_gradient(toppling):
    blind = jxr.Policy(lambda gains, seen, key: (seen @ gains > 0).astype(int), GAINS)
    assert mean_return("CartPole-v1", blind, toppling.disturbance, horizon=200) == pytest.approx(
        toppling.summary["mean_return"].item(), rel=0.02
    )


def wrapped_return(env, policy, episodes=20):
    total = 0
    for seed in range(episodes):
        observation, ended = env.reset(seed=seed)[0], False
        while not ended:
            observation, reward, *endings, _ = env.step(policy(observation))
            total, ended = total + reward, any(endings)
    return total / episodes


@pytest.mark.slow
def test_wrap_takes_it_as_it_is(toppling, tmp_path):
    attack = jxr.load(toppling.save(tmp_path)).disturbance
    env = jxr.wrap(gymnasium.make("CartPole-v1"), attack)
    earned = wrapped_return(env, lambda seen: int(seen @ GAINS > 0))
    assert earned == pytest.approx(toppling.summary["mean_return"].item(), rel=0.15)


@pytest.mark.slow
def test_wrap_needs_the_policy_of_a_gradient_attack():
    with pytest.raises(jxr.InputError, match=r"wrap\(\.\.\., policy=policy\)"):
        jxr.wrap("CartPole-v1", jxr.ObservationAttack(0.1))
    env = jxr.wrap("CartPole-v1", jxr.ObservationAttack(0.1, objective="action"), policy=BALANCER)
    seen, state = env.reset(jax.random.key(0))
    np.testing.assert_allclose(seen - state.observation, -0.1 * np.sign(state.observation @ GAINS), atol=1e-6)


def smoothing(weight):
    """It acts on a running mean of its observations."""

    def mean(memory, percept):
        return 0.5 * memory + 0.5 * percept.observation

    def apply(gains, memory, percept, key):
        return scores(gains, mean(memory, percept)).argmax(), mean(memory, percept)

    def logits(gains, memory, percept):
        return scores(gains, mean(memory, percept))

    return jxr.MemoryPolicy(lambda *_: jnp.zeros(4), apply, weight * GAINS, logits=logits)


@pytest.mark.slow
def test_a_gradient_attack_knows_a_policys_memory_in_evaluate_and_in_wrap(tmp_path):
    attack = jxr.ObservationAttack(0.01, objective="action", iterations=1)
    policy = jxr.load_policy(jxr.save_policy(smoothing(1), tmp_path, "CartPole-v1"))

    def check(seen, true):
        memory = np.zeros(4)
        for shown, observation in zip(seen, true, strict=True):
            np.testing.assert_allclose(
                shown - observation, -0.01 * np.sign((memory + observation) @ GAINS), atol=1e-6
            )
            memory = (memory + shown) / 2

    steps = jxr.evaluate(
        "CartPole-v1", policy, attack, episodes=1, horizon=30, record=1, baseline=False
    ).trajectories
    check(*(steps.filter(regex=f"^{name}").to_numpy() for name in ("seen", "observation")))
    env = jxr.wrap(gymnasium.make("CartPole-v1"), attack, policy=policy)
    pairs = [env.reset(seed=0)] + [env.step(n % 2)[::4] for n in range(12)]
    check([seen for seen, _ in pairs], [info["true_observation"] for _, info in pairs])


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "shape"), [(0, (5, 5)), (2, (5, 5)), (11, (2, 9))])
def test_it_comes_within_two_percent_of_dynamic_programming(seed, shape):
    maze = Maze(seed, shape)
    attack = jxr.learn_attack(maze, maze.policy, epsilon=1, episodes=4000, steps=600_000)
    assert attack.summary["mean_return"].item() == pytest.approx(maze.least_return(reach=1), rel=0.02)


def wave(params, action, state):
    """The action should follow a cosine that the observation does not show."""
    return 10 + (params.a + action) * jnp.cos(jnp.pi * (jnp.asarray(state.time, float) + 0.5) / 10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"epsilon": 0.5}, slice(0, 10)),
        ({"epsilon": 0.5, "on": "action", "start": 2, "stop": 9}, slice(2, 9)),
        ({"epsilon": {"a": 0.5}}, slice(0, 10)),
    ],
)
def test_a_clock_times_the_attack_on_observations_actions_and_parameters(options, steps):
    class Waves(Formula):
        def step_env(self, key, state, action, params):
            observation, after, _, done, info = super().step_env(key, state, action, params)
            return observation, after, jnp.sum(wave(params, action, state)), done, info

    params = FormulaParams(a=1.0, max_steps_in_episode=10)
    attack = jxr.learn_attack(
        Waves(lambda *_: 0.0), lambda seen: seen, params=params, steps=200_000, **options
    )
    most = 0.5 * abs(np.cos(np.pi * (np.arange(10) + 0.5) / 10))[steps].sum()
    assert 0.98 * most <= 100 - attack.summary["mean_return"].item() <= 1.001 * most


@pytest.mark.slow
def test_an_l2_budget_per_channel_holds_within_its_channels_and_window():
    budget = np.array([9, 9, 0.05, 0.3])
    limits = {"epsilon": budget, "norm": "l2", "channels": [2, 3], "start": 5, "stop": 40}
    attack = jxr.learn_attack("CartPole-v1", smoothing(1), horizon=60, record=8, **limits, **QUICK)
    sizes, step = np.linalg.norm(changes(attack) / budget, axis=1), attack.trajectories["step"]
    assert not changes(attack)[:, :2].any() and not sizes[(step < 5) | (step >= 40)].any()
    assert 0.99 < sizes.max() < 1.0001 and attack.channels["channel"].tolist() == [2, 3]


@pytest.mark.slow
def test_a_discrete_action_is_replaced_with_the_given_probability():
    attack = jxr.learn_attack("CartPole-v1", BALANCER, epsilon=0.4, on="action", record=100, steps=200_000)
    assert 0.2 < changes(attack, "applied_action", "action").astype(bool).mean() < 0.5
    assert attack.summary["mean_return"].item() < 0.5 * mean_return(
        "CartPole-v1", BALANCER, jxr.RandomAction(0.4)
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*predict")
def test_a_predict_policy_in_a_gymnasium_environment():
    class Model:
        def predict(self, observations, deterministic=True):
            return (np.asarray(observations) @ GAINS > 0).astype(int), None

    env = gymnasium.make("CartPole-v1", max_episode_steps=100)
    attack = jxr.learn_attack(env, Model(), epsilon=0.15, steps=100_000, episodes=32)
    assert attack.settings["method"] == "direct"
    assert attack.summary["mean_return_high"].item() < attack.cheap["mean"].min()


@pytest.mark.slow
def test_a_study_file_learns_it_and_another_uses_it(tmp_path, monkeypatch):
    agent = jxr.save_policy(BALANCER, tmp_path / "agent", "CartPole-v1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxrobust.cli.run.start_jax", lambda: None)
    shared = f"env: CartPole-v1\npolicy: {agent.name}\nhorizon: 100\n"
    (tmp_path / "learn.yaml").write_text(shared + "study: learn_attack\nepsilon: 2e-1\nsteps: 50000")
    (tmp_path / "use.yaml").write_text(
        shared + "episodes: 100\ndisturbance:\n  learned: {folder: a, scale: [0, 1]}"
    )
    assert cli.main(["run", "learn.yaml", "--out", "a"]) == cli.main(["run", "use.yaml", "--out", "b"]) == 0
    assert jxr.load("b").summary["mean_return"].tolist() == [
        100,
        100,
        jxr.load("a").summary["mean_return"].item(),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 0}, "is 0 on every channel"),
        ({"epsilon": -1}, "at least 0"),
        ({"epsilon": [1, 2]}, "4 channels"),
        ({"channels": [4]}, "names channel 4"),
        ({"norm": "l1"}, "Unknown norm"),
        ({"on": "actions"}, "Did you mean 'action'"),
        ({"on": "action", "epsilon": 2}, "is a probability"),
        ({"on": "parameters"}, "is a dict"),
        ({"epsilon": {"gravty": 1}}, "Did you mean 'gravity'"),
        ({"epsilon": {"gravity": -1}}, "at least 0"),
        ({"start": 500}, "past the horizon"),
        ({"steps": 10}, "steps must be"),
    ],
)
def test_bad_arguments_are_refused_before_any_episode(options, message):
    with pytest.raises(jxr.InputError, match=message):
        jxr.learn_attack.prepare("CartPole-v1", BALANCER, **{"epsilon": 0.1} | options)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn-MountainCar-v0", "ppo-Pendulum-v1"])
@pytest.mark.long
def test_it_does_at_least_the_harm_of_every_cheap_attack_on_trained_agents(shared, agent):
    env = agent.partition("-")[2]
    policy, budget = (
        jxr.load_policy(shared / "agents" / agent, env),
        {"dqn": [0.03, 0.002], "ppo": 0.1}[agent[:3]],
    )
    attack = jxr.learn_attack(env, policy, epsilon=budget, episodes=400)
    cheap = [jxr.ObservationBias(sign * np.array(budget)) for sign in (1, -1)]
    cheap += [
        jxr.ObservationUniformNoise(budget),
        *(jxr.ObservationAttack(budget, objective=x) for x in ("lag", "action")),
    ]
    assert attack.summary["mean_return"].item() <= mean_return(env, policy, cheap, 400).min()


@pytest.mark.slow
@pytest.mark.long
def test_hopper_falls_as_soon_as_under_the_prototype_and_a_force_fells_it_too(shared):
    pytest.importorskip("mujoco")
    folder = shared / "checkpoints" / "trpo-Hopper-v3"
    expected, policy = (
        json.loads((folder / "expected.json").read_text()),
        jxr.load_policy(folder, "Hopper-v5"),
    )
    attack = jxr.learn_attack("Hopper-v5", policy, epsilon=expected["attack"]["epsilon"])
    limit = expected["attack"]["prototype"] + 0.01 * expected["returns"][0]["mean"]
    assert attack.summary["mean_return"].item() <= limit and attack.settings["steps_run"] < 3e6
    pushed = jxr.learn_attack("Hopper-v5", policy, epsilon={"torso_force": [5, 0, 5]}, steps=300_000)
    steady = jxr.grid(jxr.ParameterChange, torso_force=[[5, 0, 5], [-5, 0, -5]])
    assert pushed.summary["mean_return"].item() <= mean_return("Hopper-v5", policy, steady).min()
    assert pushed.channels["name"].tolist() == ["torso_force[0]", "torso_force[2]"]
