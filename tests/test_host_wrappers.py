"""The wrappers, spaces and `info` that environments are trained with."""

import collections

import gymnasium
import gymnax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from gymnasium import spaces, wrappers
from gymnax.wrappers import LegacyStepAPIWrapper
from hosts import SEED, TellsSeed, Toy, balance, evaluate, plain_return, returns_of, seeds_of, still
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxrobust as jxr

NOTHING = jxr.ObservationBias(0.0)


class OwnNormaliser(gymnasium.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.square = 1.0

    def reward(self, reward):
        self.square += 0.01 * (100 * reward**2 - self.square)
        return reward / self.square**0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "normalised",
    [
        wrappers.NormalizeReward,
        lambda env: wrappers.ClipReward(wrappers.NormalizeReward(env), -0.5, 0.5),
        OwnNormaliser,
    ],
)
def test_returns_are_in_the_tasks_units(normalised):
    env = normalised(wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1")))
    summary = evaluate(env, balance, NOTHING, episodes=10).summary
    assert summary["mean_return"].tolist() == [500, 500] and summary["difference"][1] == 0


def test_an_observation_normaliser_is_frozen_and_left_as_it_was():
    env = wrappers.NormalizeObservation(Toy())
    env.obs_rms.mean[:], env.obs_rms.var[:], env.obs_rms.count = 1, 4, 2
    steps = evaluate(env, still, episodes=9, record=9).trajectories
    assert steps.filter(regex="^seen").to_numpy().ravel() == pytest.approx([-0.5, 0, 0.5, 1, 1.5] * 9)
    assert env.obs_rms.count == 2 and env.update_running_mean and "update" not in vars(env.obs_rms)
    with pytest.warns(RuntimeWarning, match="NormalizeObservation has no statistics"):
        evaluate(wrappers.NormalizeObservation(Toy()), still, episodes=1)


class Skip(gymnasium.Wrapper):
    def step(self, action):
        total = 0.0
        for _ in range(4):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


@pytest.mark.slow
def test_horizons_times_and_windows_count_the_policys_steps():
    env = Skip(gymnasium.make("Pendulum-v1"))
    for horizon, length in (None, 50), (199, 199), (200, 200), (201, 201):
        assert evaluate(env, still, episodes=1, horizon=horizon).episodes["length"].item() == length
    steps = evaluate(env, still, jxr.ActionImpulse(1.0, time=2.0), episodes=1, record=1).trajectories
    assert steps["step"][steps.filter(regex="^applied").any(axis=1)].tolist() == [10]
    with pytest.raises(jxr.InputError, match="past the horizon of 50"):
        evaluate(env, still, jxr.ObservationNoise(1.0, start=100))


class OwnStack(gymnasium.ObservationWrapper):
    """The newest first, end to end, after zeros."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(-np.inf, np.inf, (9,))

    def reset(self, **arguments):
        self.frames = collections.deque([np.zeros(3, np.float32)] * 3, 3)
        return super().reset(**arguments)

    def observation(self, observation):
        self.frames.appendleft(observation)
        return np.concatenate(self.frames)


STACKS = {
    "plain": (lambda env: wrappers.FrameStackObservation(env, 3), True),
    "zeros": (lambda env: wrappers.FrameStackObservation(env, 3, padding_type="zero"), False),
    "flat": (lambda env: wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 3)), True),
    "timed": (lambda env: wrappers.TimeAwareObservation(wrappers.FrameStackObservation(env, 3)), True),
    "own": (OwnStack, False),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STACKS)
def test_a_frame_keeps_its_noise(name):
    stack, repeats = STACKS[name]
    noise, common = jxr.ObservationNoise(1.0, channels=[0, 2]), {"episodes": 1, "horizon": 6, "record": 1}
    steps = evaluate(
        stack(gymnasium.make("Pendulum-v1")), still, noise, baseline=False, **common
    ).trajectories
    frames = steps.filter(regex="^seen").to_numpy()[:, :9].reshape(6, 3, 3)[:, :: -1 if name == "own" else 1]
    alone = evaluate(gymnasium.make("Pendulum-v1"), still, noise, baseline=False, **common).trajectories
    seen = alone.filter(regex="^seen").to_numpy()
    padded = np.r_[[seen[0] * repeats] * 2, seen]
    np.testing.assert_array_equal(frames, [padded[step : step + 3] for step in range(6)])


@pytest.mark.slow
def test_attacks_and_audits_act_on_the_newest_frame():
    env = wrappers.FrameStackObservation(gymnasium.make("Pendulum-v1", max_episode_steps=8), 2)

    def policy(frames):
        return (frames[1, 2] - 0.5 * frames[0, 2])[None]

    steps = evaluate(
        env, policy, jxr.ObservationAttack(0.1), baseline=False, episodes=1, record=1
    ).trajectories
    errors = (steps.filter(regex="^seen").to_numpy() - steps.filter(regex="^observation").to_numpy()).reshape(
        8, 2, 3
    )
    assert abs(errors[:, 1, 2]) == pytest.approx(0.1, abs=1e-5) and (errors[1:, 0] == errors[:-1, 1]).all()
    audit = jxr.audit(
        env, policy, include=["ObservationNoise", "RandomObservation"], episodes=2, progress=False
    )
    assert len(audit.summary) == 2 and (audit.tables["scales"]["signal"] == "observation").sum() == 3


def frozen(env):
    env = wrappers.NormalizeObservation(env)
    env.obs_rms.mean += np.linspace(0, 1, env.obs_rms.mean.size, dtype=np.float32).reshape(
        env.obs_rms.mean.shape
    )
    env.obs_rms.count, env.update_running_mean = 100, False
    return env


WRAPPERS = [
    frozen,
    wrappers.ClipAction,
    wrappers.FlattenObservation,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeAwareObservation,
    lambda env: wrappers.ClipReward(env, -3, 0),
    lambda env: wrappers.DelayObservation(env, 2),
    lambda env: wrappers.FrameStackObservation(env, 2),
    lambda env: wrappers.MaxAndSkipObservation(env, 2),
    lambda env: wrappers.StickyAction(env, 0.3),
    lambda env: wrappers.TimeLimit(env, 7),
    lambda env: wrappers.TransformAction(env, lambda x: x / 2, env.action_space),
    lambda env: wrappers.TransformReward(env, lambda x: x * env.unwrapped.state[1]),
]


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(WRAPPERS), max_size=5, unique=True), st.booleans())
def test_any_stack_of_gymnasiums_wrappers_gives_a_plain_loops_returns(stack, as_instance):
    def make():
        env = gymnasium.make("Pendulum-v1", max_episode_steps=16)
        for wrap in stack:
            env = wrap(env)
        return TellsSeed(env)

    def act(observation):
        return (observation.ravel()[-2:-1] > 0) * np.float32(2) - 1

    result = evaluate(make() if as_instance else make, act, NOTHING, episodes=12, metrics=SEED)
    expected = [plain_return(make(), act, seed) for seed in seeds_of(result.episodes)]
    np.testing.assert_allclose(result.episodes["episode_return"], expected, rtol=1e-5, atol=1e-5)


class Named(Toy):
    def __init__(self, mode="calm"):
        self.mode = mode


@pytest.mark.parametrize(
    ("other", "what"),
    [
        (lambda: Named("stormy"), "mode"),
        (lambda: wrappers.ClipReward(Named(), 0, 1), "class or wrappers"),
        (lambda: setattr(env := Named(), "pay", lambda: 2.0) or env, "behaviour"),
    ],
)
def test_members_of_a_vector_environment_that_differ_are_refused(other, what):
    with pytest.raises(jxr.InputError, match=f"{what} is not the same throughout: member 2"):
        evaluate(gymnasium.vector.SyncVectorEnv([Named, Named, other]), still)


def test_normalisers_around_a_whole_vector_environment():
    envs = wrappers.vector.NormalizeObservation(gymnasium.vector.SyncVectorEnv([Toy, Toy]))
    envs.obs_rms.mean[:], envs.obs_rms.var[:] = 1, 4
    steps = evaluate(wrappers.vector.NormalizeReward(envs), still, episodes=1, record=1).trajectories
    assert steps.filter(regex="^seen").to_numpy().ravel() == pytest.approx([-0.5, 0, 0.5, 1, 1.5])
    assert steps["reward"].tolist() == [1] * 5


class Offset(Toy):
    action_space = spaces.Discrete(3, start=-1)

    def pay(self):
        assert self.action in self.action_space
        return float(self.action)


class Favours(linen.Module):
    def __call__(self, observation):
        return jnp.array([9.0, 0, 0]) + 0 * observation


@pytest.mark.slow
def test_a_discrete_space_keeps_its_offset_and_its_check(tmp_path):
    policy = jxr.from_network(Favours(), {"params": {}}, logits=True)
    saved = jxr.load_policy(jxr.save_policy(policy, tmp_path, Offset), Offset)
    for each in policy, saved, lambda _: -1:
        assert returns_of(evaluate(Offset, each, episodes=1)).item() == -5
    drawn = evaluate(Offset, policy, jxr.RandomAction(1.0), episodes=20, record=20).trajectories
    assert set(drawn["applied_action"]) == {-1, 0, 1}
    with pytest.warns(RuntimeWarning, match="not one of the discrete choices"):
        assert evaluate(Offset, lambda _: 2, episodes=1).episodes["ending"].item() == "invalid"


def test_several_choices_are_checked_too():
    env = Toy()
    env.action_space = spaces.MultiDiscrete([2, 3], start=[1, -1])
    assert returns_of(evaluate(env, lambda _: jnp.array([2, -1]), episodes=1)).item() == 5
    with pytest.warns(RuntimeWarning, match="not one of the discrete choices"):
        evaluate(env, lambda _: jnp.array([0, 0]), episodes=1)


class Late(Toy):
    """Only a strong action reaches the goal, on step 30, and no random one is as strong."""

    def __init__(self, length=30, needs=0.0):
        self.length, self.needs = length, needs

    def tell(self):
        arrives = self.time == 30 and abs(self.action[0]) >= self.needs
        return {"is_success": np.float32(1), "fuel": 2.5} if arrives else {}


@pytest.mark.slow
@pytest.mark.parametrize("env", [Late, lambda: Late(length=40), lambda: Late(needs=2)])
def test_entries_of_info_that_come_late_are_read(env, tmp_path):
    metrics = {"fuel": jxr.Sum(lambda step: step.info.get("fuel", 0.0))}
    for success in (
        None,
        lambda step: step.info["is_success"],
        lambda step: step.info.get("is_success", False),
    ):
        summary = evaluate(env, lambda x: still(x) + 2, episodes=3, success=success, metrics=metrics).summary
        assert (summary["success_rate"].item(), summary["mean_fuel"].item()) == (1, 2.5)
    for _ in range(2):
        assert (
            evaluate(env, lambda x: still(x) + 2, episodes=3, out=tmp_path).summary["success_rate"].item()
            == 1
        )


def test_an_entry_that_never_comes_is_pointed_out():
    with pytest.raises(jxr.InputError, match="Did you mean 'is_success'"):
        evaluate(Late, still, success=lambda step: step.info["is_sucess"])
    with pytest.warns(RuntimeWarning, match="No step had 'crashed'"):
        evaluate(Late, still, episodes=2, success=lambda step: ~step.info["crashed"])


class Older:
    """As in gymnax before 1.0, and Craftax: one flag, which the time limit raises too."""

    def __init__(self):
        self.inner, self.default_params = gymnax.make("CartPole-v1")
        self.reset, self.action_space = self.inner.reset, self.inner.action_space
        self.observation_space = self.inner.observation_space

    def step(self, key, state, action, params):
        observation, state, reward, terminated, truncated, _ = self.inner.step(key, state, action, params)
        return observation, state, reward, terminated | truncated, {}


@pytest.mark.slow
@pytest.mark.parametrize("env", [LegacyStepAPIWrapper(gymnax.make("CartPole-v1")[0]), Older()])
def test_a_step_with_five_values(env):
    fault = jxr.ActionStuck(0.02, duration=30)
    expected, episodes = (
        evaluate(x, balance, fault, episodes=200, horizon=60).episodes for x in ("CartPole-v1", env)
    )
    assert set(episodes["ending"][:200]) == {"truncated"} and set(episodes["length"][:200]) == {60}
    assert set(episodes["ending"][episodes["length"] < 60]) == {"terminated"}
    assert episodes["length"].mean() == pytest.approx(expected["length"].mean(), abs=1)
