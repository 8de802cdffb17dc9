"""Agents that were trained inside wrappers, or with masks or memory, against their libraries' own loops."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import jaxrobust as jxr

sb3, contrib = pytest.importorskip("stable_baselines3"), pytest.importorskip("sb3_contrib")
torch, vec_env = pytest.importorskip("torch"), pytest.importorskip("stable_baselines3.common.vec_env")
TimeFeatureWrapper = pytest.importorskip("sb3_contrib.common.wrappers").TimeFeatureWrapper
evaluate_policy = pytest.importorskip("stable_baselines3.common.evaluation").evaluate_policy

torch.set_num_threads(1)
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(predict runs|Monitor)")]


class OneStart(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=0)


def pendulum():
    return OneStart(gym.make("Pendulum-v1", max_episode_steps=12))


def vector(stages):
    env = vec_env.DummyVecEnv([lambda: TimeFeatureWrapper(pendulum()) if "time" in stages else pendulum()])
    for stage in stages:
        if stage != "time":
            env = (
                vec_env.VecNormalize(env, norm_reward=False)
                if stage == "norm"
                else vec_env.VecFrameStack(env, 2)
            )
    return env


def trained(env, algorithm=sb3.PPO, policy="MlpPolicy", **options):
    """With weights large enough for every input to show in the return."""
    model = algorithm(
        policy, env, n_steps=32, batch_size=32, n_epochs=1, seed=0, policy_kwargs=options
    ).learn(32)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter.normal_(std=0.3)
    if normaliser := model.get_vec_normalize_env():
        normaliser.training = False
    return model


def earned(env, policy):
    return jxr.evaluate(env, policy, episodes=2).summary["mean_return"].item()


def in_zoo_layout(model, folder, config):
    (folder / "agent").mkdir()
    model.save(folder / "agent.zip")
    (folder / "agent/config.yml").write_text(config)
    if normaliser := model.get_vec_normalize_env():
        normaliser.save(folder / "agent/vecnormalize.pkl")
    return folder


TIME = "env_wrapper: sb3_contrib.common.wrappers.TimeFeatureWrapper\n"
STACK_FIRST = "vec_env_wrapper:\n- stable_baselines3.common.vec_env.VecFrameStack: {n_stack: 2}"


@pytest.mark.parametrize(
    ("stages", "config"),
    [
        (["norm"], "normalize: true"),
        (["norm", "stack"], "frame_stack: 2"),
        (["stack", "norm"], STACK_FIRST),
        (["time", "norm", "stack"], TIME + "frame_stack: 2"),
    ],
)
def test_wrappers_are_applied_once_whichever_of_them_the_environment_has(stages, config, tmp_path):
    model = trained(env := vector(stages), net_arch=[8])
    expected = pytest.approx(evaluate_policy(model, env, 1)[0], abs=1e-3)
    folder = in_zoo_layout(model, tmp_path, config)
    envs = [pendulum(), env, vector([stage for stage in stages if stage != "norm"])]
    envs += [gym.wrappers.FrameStackObservation(pendulum(), 2)] * ("stack" in stages)
    for each in envs:
        assert earned(each, jxr.load_policy(folder, each)) == expected
    assert earned(env, jxr.load_policy(folder)) == expected
    for each in [env] if "time" in stages else envs[:2]:
        assert earned(each, model) == expected


def test_a_model_without_its_statistics_or_in_other_spaces_is_refused_through_predict(tmp_path):
    model = trained(env := vector(["norm"]))
    in_zoo_layout(model, tmp_path, "")
    loaded = sb3.PPO.load(tmp_path / "agent.zip")
    with pytest.raises(jxr.InputError, match=r"trained with VecNormalize.*normalization=PATH"):
        earned(pendulum(), loaded)
    policy = jxr.from_predict(loaded, normalization=tmp_path / "agent/vecnormalize.pkl")
    assert earned(pendulum(), policy) == pytest.approx(evaluate_policy(model, env, 1)[0], abs=1e-3)
    with pytest.raises(jxr.InputError, match=r"observes Box of shape \(3,\), but"):
        earned("MountainCarContinuous-v0", model)
    with pytest.raises(jxr.InputError, match=r"actions run from \[-2.\]"):
        earned(gym.wrappers.RescaleAction(pendulum(), np.float32(-1), np.float32(1)), model)


def test_the_zoos_ars_agent_needs_its_statistics_through_predict_too(shared):
    folder, env = shared / "checkpoints/ars-Pendulum-v1", gym.make("Pendulum-v1")
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    model = contrib.ARS.load(
        folder / "Pendulum-v1.zip", custom_objects=spaces | {"lr_schedule": None, "delta_std_schedule": None}
    )
    with pytest.raises(jxr.InputError, match="trained with VecNormalize"):
        earned("Pendulum-v1", model)
    policy = jxr.from_predict(model, normalization=folder / "Pendulum-v1/vecnormalize.pkl")
    assert -250 < jxr.evaluate("Pendulum-v1", policy, episodes=200).summary["mean_return"].item() < -150


@pytest.mark.parametrize(
    "options", [{"n_lstm_layers": 2}, {"shared_lstm": True, "enable_critic_lstm": False}]
)
def test_recurrent_ppo_loads_saves_and_is_attacked(options, tmp_path):
    model = trained(
        env := vector(["norm"]), contrib.RecurrentPPO, "MlpLstmPolicy", lstm_hidden_size=6, **options
    )
    policy = jxr.load_policy(in_zoo_layout(model, tmp_path, ""), "Pendulum-v1")
    copy = jxr.load_policy(jxr.save_policy(policy, tmp_path / "copy", "Pendulum-v1"))
    expected = pytest.approx(evaluate_policy(model, env, 1)[0], abs=1e-3)
    assert earned(pendulum(), policy) == expected and earned(pendulum(), copy) == expected
    assert jxr.evaluate(pendulum(), policy, jxr.ObservationAttack(0.3), episodes=2).summary["difference"][1]


class Items(gym.Env):
    """Each of five items pays 1, once. A repeat costs 1. The observation does not show which are taken."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(5)

    def reset(self, *, seed=None, options=None):
        self.left, self.steps = np.ones(5, bool), 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        reward, self.left[action], self.steps = 2.0 * self.left[action] - 1, False, self.steps + 1
        return np.ones(1, np.float32), reward, self.steps == 5, False, {}

    def action_masks(self):
        return self.left.tolist()


def test_maskable_ppo_gets_the_environments_masks(tmp_path):
    model = trained(Items(), contrib.MaskablePPO)
    model.save(tmp_path / "agent")
    loaded = jxr.load_policy(tmp_path / "agent", Items())
    for policy in model, loaded, loaded.sampled():
        assert jxr.evaluate(Items(), policy, episodes=300).summary["mean_return"].item() == 5
    assert jxr.evaluate(Items(), loaded, jxr.ObservationAttack(1), episodes=4).summary["mean_return"][1] == 5
    assert jxr.wrap(Items(), jxr.ObservationNoise(0.1)).reset(seed=0)[0] != 1
    with pytest.raises(jxr.InputError, match="a saved policy cannot"):
        jxr.save_policy(loaded, tmp_path / "copy", Items())
    bare = type("Bare", (gym.Env,), {name: x for name, x in vars(Items).items() if name != "action_masks"})
    with pytest.raises(jxr.InputError, match="no action_masks method"):
        jxr.load_policy(tmp_path / "agent", bare())


@pytest.mark.parametrize(
    ("algorithm", "name"), [("SAC", "Pendulum-v1"), ("PPO", "CartPole-v1"), ("DQN", "CartPole-v1")]
)
def test_sbx_agents_run_compiled_and_act_as_their_predict(algorithm, name, recwarn):
    model = getattr(pytest.importorskip("sbx"), algorithm)("MlpPolicy", name, seed=0)
    steps = jxr.evaluate(name, model, episodes=8, horizon=10, record=8).trajectories
    expected = model.predict(steps.filter(regex="^seen").to_numpy(), deterministic=True)[0]
    np.testing.assert_allclose(steps.filter(regex="^action").to_numpy().ravel(), expected.ravel(), atol=1e-5)
    assert not [each for each in recwarn if "runs in Python" in str(each.message)]
    sampled = jxr.evaluate(name, jxr.from_predict(model, deterministic=False), episodes=2, horizon=3)
    assert sampled.settings["actions"] == "sampled"


@pytest.mark.parametrize("use_sde", [True, False])
def test_an_sbx_agent_keeps_its_noise_where_its_predict_does(use_sde):
    model = pytest.importorskip("sbx").SAC("MlpPolicy", "Pendulum-v1", use_sde=use_sde, seed=0)
    theirs = {model.predict(np.ones(3), deterministic=False)[0].item() for _ in range(4)}
    policy, frozen = jxr.from_predict(model, deterministic=False), jxr.ObservationDropout(1.0, fill=1.0)
    result = jxr.evaluate("Pendulum-v1", policy, frozen, baseline=False, episodes=2, horizon=4, record=2)
    actions = result.trajectories.filter(regex="^action").to_numpy().reshape(2, 4)
    assert len(set(actions[0])) == len(theirs) == (1 if use_sde else 4)
    assert actions[0, 0] != actions[1, 0]
