import functools
import random
import threading

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hosts import SEED, TellsSeed, evaluate, seeds_of

import jaxrobust as jxr


def lean(observation):
    return (observation[2] > 0).astype(int)


def cartpole():
    return gymnasium.make("CartPole-v1")


def plain_length(seed, **attributes):
    env = cartpole()
    vars(env.unwrapped).update(attributes)
    observation, _ = env.reset(seed=seed)
    for length in range(1, 501):
        observation, _, terminated, _, _ = env.step(int(lean(observation)))
        if terminated:
            return length


class Walk(gymnasium.Env):
    """Moves by `gain` times the action, in float64, and falls at `edge`."""

    unread = 1.0
    observation_space = spaces.Dict(
        {"position": spaces.Box(-np.inf, np.inf, (1,), np.float64), "steps": spaces.Discrete(1000)}
    )
    action_space = spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self):
        self.gain, self.edge, self.penalty, self.dt, self.steps = 1, 100.0, 0.0, 0.5, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = np.zeros(1), 0
        return {"position": self.position, "steps": 0}, {}

    def step(self, action):
        assert action.dtype == np.float64 and np.isfinite(action).all()
        self.position, self.steps = self.position + self.gain * action, self.steps + 1
        fell = self.position[0] >= self.edge
        reward = self.position[0] - (self.penalty if fell else 0)
        info = {"reference_error": self.position[0] or 0, "text": "ignored"}
        return {"position": self.position, "steps": self.steps}, reward, fell, False, info


def walk():
    return gymnasium.wrappers.TimeLimit(Walk(), 5)


def forward(observation):
    return jnp.ones(1)


@pytest.mark.slow
def test_episodes_are_those_of_a_plain_loop_with_the_same_seeds_in_every_condition():
    change = jxr.ParameterChange(masspole=0.5)
    result = evaluate(TellsSeed(cartpole()), lean, change, episodes=150, metrics=SEED)
    nominal, heavy = (rows for _, rows in result.episodes.groupby("condition", observed=True))
    seeds = seeds_of(nominal)
    assert seeds == seeds_of(heavy) and len(set(seeds)) == 150
    assert nominal["length"].tolist() == [plain_length(seed) for seed in seeds]
    derived = {"masspole": 0.5, "total_mass": 1.5, "polemass_length": 0.25}
    assert heavy["length"].tolist() == [plain_length(seed, **derived) for seed in seeds]
    assert (result.episodes["episode_return"] == result.episodes["length"]).all()
    assert set(result.episodes["ending"]) == {"terminated"}


@pytest.mark.slow
def test_every_way_to_give_an_environment_gives_the_same_table():
    gymnasium.register("HostPole-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=500)
    try:
        forms = [
            cartpole,
            "HostPole-v0",
            "gymnasium:CartPole-v1",
            gymnasium.make_vec("CartPole-v1", 2),
            gymnasium.make_vec("CartPole-v1", 2, "sync"),
        ]
        expected = evaluate(cartpole(), lean, episodes=5).episodes
        for env in forms:
            pd.testing.assert_frame_equal(evaluate(env, lean, episodes=5).episodes, expected)
    finally:
        del gymnasium.registry["HostPole-v0"]
    assert not evaluate(cartpole, lean, episodes=5, seed=1).episodes.equals(expected)


@pytest.mark.slow
def test_an_asynchronous_vector_environment():
    envs = gymnasium.make_vec("CartPole-v1", 1, "async", vector_kwargs={"context": "spawn"})
    try:
        assert evaluate(envs, lean, episodes=5).episodes.equals(evaluate(cartpole, lean, episodes=5).episodes)
    finally:
        envs.close()


@pytest.mark.parametrize(("horizon", "length"), [(None, 5), (3, 3), (9, 9)])
def test_horizons_on_both_sides_of_the_time_limit(horizon, length):
    episodes = evaluate(walk, forward, episodes=2, horizon=horizon).episodes
    assert episodes[["length", "ending"]].to_numpy().tolist() == [[length, "truncated"]] * 2
    assert episodes["episode_return"].tolist() == [length * (length + 1) / 2] * 2


def test_recorded_steps_show_disturbances_in_time_and_agree_with_the_table():
    disturbance = jxr.chain(
        jxr.ParameterScale(gain=2.5, start=3),
        jxr.ActionImpulse(10.0, time=0.5),
        jxr.ObservationBias(0.25, channels="position"),
    )
    result = evaluate(walk, forward, disturbance, episodes=3, record=2, metrics={"rms": jxr.TrackingError()})
    steps = result.trajectories[result.trajectories["condition"] != "baseline"]
    positions = np.array([1, 12, 13, 15.5, 18])
    assert steps["reward"].tolist() == steps["info.reference_error"].tolist() == [*positions] * 2
    seen, true = (steps.filter(regex=f"^{name}.position").to_numpy() for name in ("seen", "observation"))
    assert (seen - true == 0.25).all()
    assert result.summary["mean_return"].tolist() == [15, positions.sum()]
    assert result.episodes["rms"].iloc[-1] == pytest.approx(np.sqrt(np.mean(positions**2)))


class Windy(gymnasium.RewardWrapper):
    def __init__(self, generator):
        super().__init__(walk())
        self.generator = generator

    def reward(self, reward):
        return self.generator.random()


class Gusts:
    def __init__(self):
        self.inner = random.Random(0)

    def random(self):
        return self.inner.random()


@pytest.mark.parametrize(
    "env",
    [Windy(np.random.default_rng()), Windy(Gusts()), lambda: Windy(np.random.RandomState(0))],
    ids=["copied", "nested", "made"],
)
def test_a_wrappers_own_generator_differs_between_episodes_and_not_between_conditions(env):
    result = evaluate(env, forward, jxr.ParameterChange(gain=2), episodes=10)
    nominal, changed = result.episodes["episode_return"].to_numpy().reshape(2, -1)
    assert len(set(nominal)) == 10 and (nominal == changed).all()
    assert jxr.replay(result, 1, 7).matches


@pytest.mark.parametrize("streamed", [False, True])
def test_draws_that_escape_the_seed_are_recorded_as_tabled_and_never_replayed(streamed, tmp_path):
    def env():
        return gymnasium.wrappers.TransformReward(walk(), lambda _: np.random.default_rng().random())

    change, out = jxr.ParameterChange(gain=2), tmp_path if streamed else None
    result = evaluate(env, forward, change, episodes=5, record=3, out=out)
    sums = result.trajectories.groupby(["condition", "episode"], observed=True)["reward"].sum()
    np.testing.assert_allclose(sums, result.episodes.query("episode < 3")["episode_return"], rtol=1e-6)
    means = result.episodes.groupby("condition", observed=True)["episode_return"].mean()
    np.testing.assert_allclose(result.summary["mean_return"], means, rtol=1e-6)
    with pytest.raises(jxr.InputError, match="no episode can run again"):
        jxr.replay(
            result, 1, 0, **({"env": env, "policy": forward, "disturbance": change} if streamed else {})
        )


def test_a_scenario_sets_attributes_for_each_episode():
    result = evaluate(walk, forward, scenario="gain: ${uniform: 1, 2}", episodes=300)
    np.testing.assert_allclose(result.episodes["episode_return"], 15 * result.episodes["gain"], rtol=1e-6)


def test_an_attribute_read_only_at_a_fall_can_change():
    result = evaluate(walk, forward, jxr.ParameterChange(penalty=10), params={"edge": 5}, episodes=1)
    assert result.episodes["episode_return"].tolist() == [15, 5]
    assert set(result.episodes["ending"]) == {"terminated"}


def test_an_environment_that_cannot_be_copied_runs_itself_and_is_restored():
    env = walk()
    env.unwrapped.lock = threading.Lock()
    result = evaluate(env, forward, jxr.ParameterChange(gain=2), episodes=2, horizon=6)
    assert result.episodes["episode_return"].tolist() == [21, 21, 42, 42]
    assert (env.unwrapped.gain, env._max_episode_steps, type(env.unwrapped)) == (1, 5, Walk)
    assert isinstance(env.unwrapped.gain, int)


def test_an_invalid_action_never_reaches_the_environment():
    def breaks(observation):
        return jnp.where(observation["steps"] == 2, jnp.nan, jnp.ones(1))

    with pytest.warns(RuntimeWarning, match="action was not finite"):
        episodes = evaluate(walk, breaks, episodes=2).episodes
    assert episodes[["length", "ending"]].to_numpy().tolist() == [[3, "invalid"]] * 2


def test_memory_starts_afresh_in_a_refilled_lane_and_sampling_is_reported():
    def count(_, steps, percept, key):
        return steps + 0 * jax.random.uniform(key), steps + 1

    result = evaluate(walk, jxr.MemoryPolicy(lambda *_: 0.0, count), episodes=300)
    assert result.episodes["episode_return"].tolist() == [0 + 1 + 3 + 6 + 10] * 300
    assert result.settings["actions"] == "sampled"


def test_discrete_observations_and_tuples():
    result = evaluate(gymnasium.make("Blackjack-v1"), lambda seen: seen[0] < 17, episodes=20, horizon=30)
    assert set(result.episodes["episode_return"]) <= {-1, 0, 1}
    assert set(result.episodes["ending"]) == {"terminated"}


def test_new_values_and_a_new_environment_compile_nothing(compilations):
    evaluate(walk, forward, jxr.ParameterChange(gain=2), episodes=2)
    compilations.clear()
    evaluate(walk(), forward, jxr.ParameterChange(gain=3), episodes=9, seed=4, horizon=7)
    assert not compilations


@pytest.mark.slow
def test_a_wrapper_around_one_of_ours_runs_on_the_host_with_its_parameters():
    def doubled():
        return gymnasium.wrappers.TransformReward(gymnasium.make("Thermostat-v0"), lambda reward: 2 * reward)

    change = jxr.ParameterChange(tau=1e-3)  # The heater then reaches 1 at once, 0.4 above the band.
    result = evaluate(doubled(), lambda _: 1, change, episodes=2, horizon=160, baseline=False)
    assert result.episodes["episode_return"].tolist() == pytest.approx([-0.8 * 160] * 2)


def test_a_checkpoint_loads_for_a_gymnasium_environment():
    env = cartpole()
    result = evaluate(env, jxr.load_policy("envs/cartpole/ppo.zip", env), episodes=2, horizon=200)
    assert result.episodes["length"].tolist() == [200, 200]


def test_a_folder_is_not_resumed_with_another_wrapper(tmp_path):
    evaluate(gymnasium.wrappers.ClipReward(walk(), 0, 1), forward, episodes=2, out=tmp_path / "run")
    again = evaluate(gymnasium.wrappers.ClipReward(walk(), 0, 1), forward, episodes=2, out=tmp_path / "run")
    assert again.summary["mean_return"].item() == 5
    with pytest.raises(jxr.InputError):
        evaluate(gymnasium.wrappers.ClipReward(walk(), 0, 2), forward, episodes=2, out=tmp_path / "run")


def unequal():
    envs = gymnasium.make_vec("CartPole-v1", 2, "sync")
    envs.set_attr("gravity", [9.8, 12.0])
    return envs


class Speaks(Walk):
    observation_space = spaces.Text(5)


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (walk, {"disturbance": jxr.ParameterChange(gian=2)}, "Did you mean 'gain'"),
        (walk, {"disturbance": jxr.ParameterChange(unread=2)}, "never reads the parameter 'unread'"),
        (walk, {"disturbance": jxr.ParameterChange(steps=2)}, "Unknown parameter 'steps'"),
        (walk, {"disturbance": jxr.StatePush(position=1)}, "StatePush acts on the state"),
        (walk, {"starts": {"position": [1.0]}}, "Start states cannot be set"),
        (walk, {"success": lambda step: step.state.position > 0}, "shows no state such as 'position'"),
        (Walk, {}, "give horizon="),
        (Speaks, {}, "Text space"),
        (unequal(), {}, "gravity is not the same"),
        (gymnasium.wrappers.vector.ClipReward(unequal(), 0, 1), {}, "ClipReward wraps a whole vector"),
        (functools.partial(lambda env: env, walk()), {"episodes": 2}, "new environment on each call"),
        (lambda: 3, {}, "must return a gymnasium.Env"),
        ("Blackjak-v1", {}, "Did you mean 'Blackjack-v1'"),
    ],
)
def test_refusals_name_their_cause(env, arguments, message):
    with pytest.raises(jxr.InputError, match=message):
        evaluate(env, forward, **arguments)


def test_a_parameter_that_only_drawing_reads_is_refused():
    with pytest.raises(jxr.InputError, match="never reads the parameter 'LINK_LENGTH_2'"):
        evaluate(gymnasium.make("Acrobot-v1"), lambda _: 0, jxr.ParameterScale(LINK_LENGTH_2=2))


def test_rollout_is_refused():
    with pytest.raises(jxr.InputError, match="steps on the host"):
        jxr.rollout(jax.random.key(0), walk, None, forward, episodes=2)
