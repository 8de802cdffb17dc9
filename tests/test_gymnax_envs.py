import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers.purerl import FlattenObservationWrapper, GymnaxWrapper, LogWrapper, StickyActionWrapper

import jaxrobust as jxr
from jaxrobust.core.draws import Draws, root_of
from jaxrobust.engine.tiling import Tiling
from jaxrobust.envs.built_in import BUILT_IN
from jaxrobust.envs.registry import resolve

EPISODES, HORIZON = 3, 25
IDS = [name for name in gymnax.registered_envs if name not in BUILT_IN and name != "MNISTBandit-bsuite"]


class WithKeys:
    """`env.step` splits its key. This makes it hand `step_env` the very key that it was given."""

    def __init__(self, env):
        self.env, self.key = env, None

    def __getattr__(self, name):
        return getattr(self.env, name)

    def step_env(self, _, *arguments):
        return self.env.step_env(self.key, *arguments)

    def step(self, key, *arguments):
        self.key = key
        return type(self.env).step.__wrapped__(self, key, *arguments)


def plain_loop(env, params, policy):
    """Returns, lengths and terminations from gymnax's own `reset` and `step`, with the engine's keys."""
    step, root = jax.jit(WithKeys(env).step), root_of(jax.random.key(0))
    for episode in range(EPISODES):
        observation, state = env.reset(Draws(root, episode).key("reset"), params)
        total, length, terminated, truncated = 0.0, 0, False, False
        while not (terminated or truncated or length == HORIZON):
            draws = Draws(root, episode, length)
            action = policy(observation, draws.key("policy"))
            observation, state, reward, terminated, truncated, _ = step(
                draws.key("step"), state, action, params
            )
            total, length = total + np.asarray(reward).item(), length + 1
        yield total, length, bool(terminated)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", IDS)
def test_every_environment_agrees_with_a_plain_loop(env_id, laid_out):
    laid_out(Tiling(128, 128))  # Wide enough to be vectorised.
    env, params = jxr.make(env_id)
    policy = jxr.Policy(lambda _, observation, key: env.action_space(params).sample(key))
    episodes = jxr.evaluate(env, policy, episodes=EPISODES, horizon=HORIZON).episodes
    returns, lengths, terminated = zip(
        *plain_loop(env, params.replace(max_steps_in_episode=HORIZON), policy), strict=True
    )
    assert tuple(episodes["length"]) == lengths
    assert tuple(episodes["ending"]) == tuple("terminated" if end else "truncated" for end in terminated)
    np.testing.assert_allclose(episodes["episode_return"], returns, rtol=1e-4, atol=1e-4)


def lean(observation):
    return (observation[2] > 0).astype(int)


@pytest.mark.slow
def test_wrappers_keep_the_episodes_the_mends_and_the_last_observation():
    env, _ = gymnax.make("CartPole-v1")
    arguments = {"episodes": 8, "metrics": {"angle": jxr.Last(lambda step: abs(step.observation[2]))}}
    change = jxr.ParameterChange(masspole=0.5)
    bare = jxr.evaluate(env, lean, change, **arguments).episodes
    arguments["metrics"]["logged"] = jxr.Last(lambda step: step.info["returned_episode_returns"])
    wrapped = jxr.evaluate(LogWrapper(FlattenObservationWrapper(env)), lean, change, **arguments).episodes
    assert wrapped["length"].tolist() == bare["length"].tolist() == wrapped["logged"].tolist()
    assert (wrapped["angle"] > 0.209).all()


def test_a_wrapper_is_not_bypassed_and_a_longer_horizon_passes_through_it():
    always_off = StickyActionWrapper(jxr.make("Thermostat-v0")[0], 1.0)
    last = {"temperature": jxr.Last(lambda step: step.observation[0])}
    episodes = jxr.evaluate(always_off, lambda _: 1, episodes=2, horizon=160, metrics=last).episodes
    assert episodes["length"].tolist() == [160, 160]
    assert (episodes["temperature"] < 1e-6).all()


class Shifted(GymnaxWrapper):
    """Changes observations and leaves `final_observation` alone, as users' wrappers often do."""

    def reset(self, key, params):
        observation, state = self._env.reset(key, params)
        return observation + 10, state

    def step(self, key, state, action, params):
        observation, *rest = self._env.step(key, state, action, params)
        return observation + 10, *rest


def test_the_last_observation_goes_through_a_users_wrapper_too():
    least = {"least": jxr.Max(lambda step: -step.observation)}
    result = jxr.evaluate(Shifted(jxr.make("Thermostat-v0")[0]), lambda _: 1, episodes=2, metrics=least)
    assert (result.episodes["least"] <= -10).all()


def test_a_subclass_of_cartpole_keeps_its_derived_parameters_fresh():
    class Mine(type(gymnax.make("CartPole-v1")[0])):
        pass

    assert resolve(Mine(), {"masspole": 0.5})[1].total_mass == 1.5


def test_what_a_wrapper_cannot_do_is_refused():
    env, _ = jxr.make("Thermostat-v0")
    with pytest.raises(jxr.InputError, match="inside a wrapper"):
        jxr.evaluate(Shifted(env), lambda _: jnp.int32(1), starts={"temperature": [0.5]})


@pytest.mark.slow
def test_a_large_whole_number_is_an_ordinary_parameter():
    for steps in 123_456_789, 2**31 - 1:
        result = jxr.evaluate("CartPole-v1", lambda _: 0, episodes=2, params={"max_steps_in_episode": steps})
        assert (result.settings["horizon"], set(result.episodes["ending"])) == (steps, {"terminated"})


CLASSIC = {  # The fields of gymnax's state in the order of Gymnasium's, and how far each may lie from 0.
    "CartPole-v1": {"x": 2.4, "x_dot": 3, "theta": 0.209, "theta_dot": 3},
    "Pendulum-v1": {"theta": 7, "theta_dot": 8},
    "MountainCar-v0": {"position": 1.2, "velocity": 0.07},
    "MountainCarContinuous-v0": {"position": 1.2, "velocity": 0.07},
    "Acrobot-v1": {"joint_angle1": 3, "joint_angle2": 3, "velocity_1": 4, "velocity_2": 8},
}


@pytest.mark.parametrize("env_id", CLASSIC)
def test_a_classic_task_steps_as_gymnasiums_from_any_state(env_id):
    theirs, fields = gymnasium.make(env_id).unwrapped, CLASSIC[env_id]
    states = np.random.default_rng(0).uniform(-1, 1, (1000, len(fields))) * list(fields.values())
    if "position" in fields:
        states = np.r_[[[0.5, -0.02], [-1.2, -0.02]], states[states[:, 0] < 0.6]]
    theirs.action_space.seed(0)
    actions, (adapter, params) = np.array([theirs.action_space.sample() for _ in states]), resolve(env_id)

    def step(values, action):
        _, state = adapter.reset(jax.random.key(0), params, dict(zip(fields, values, strict=True)))
        response = adapter.step(jax.random.key(0), state, action, params)
        return jnp.r_[response.observation, response.reward.ravel(), response.terminated.ravel()]

    def truth(values, action):
        theirs.reset()
        theirs.state = values
        return np.r_[theirs.step(action)[:3]]

    ours = jax.jit(jax.vmap(step))(states, actions)
    np.testing.assert_allclose(ours, list(map(truth, states, actions)), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("values", [5, 6])
def test_a_class_with_its_own_step_shows_its_last_state_and_its_last_fall(values):
    class Doubled(type(jxr.make("CartPole-v1")[0])):
        def step(self, key, state, action, params=None):
            observation, state, reward, *flags, info = super().step(key, state, action, params)
            return 2 * observation, state, reward, *(flags if values == 6 else [flags[0] | flags[1]]), info

    def run(env):
        last = {"angle": jxr.Last(lambda x: x.state.theta), "seen": jxr.Last(lambda x: x.observation[2])}
        return jxr.evaluate(env, lambda seen: 1, episodes=16, horizon=9, metrics=last).episodes

    plain, doubled = run("CartPole-v1"), run(Doubled())
    assert ((plain["length"] == 9) & (plain["ending"] == "terminated")).any()
    assert doubled["ending"].tolist() == plain["ending"].tolist()
    np.testing.assert_allclose(doubled[["angle", "seen"]], plain[["angle", "seen"]] * [1, 2], rtol=1e-5)
