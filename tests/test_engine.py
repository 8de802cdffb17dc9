"""The engine against closed forms and a plain step-by-step loop."""

import os
import signal
import subprocess
import sys
import threading

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from toys import Clock, DictClock, earn_one, echo, rest

import jaxrobust as jxr
from jaxrobust.core.devices import is_accelerator
from jaxrobust.core.draws import Draws, root_of
from jaxrobust.engine import runner

pytestmark = pytest.mark.usefixtures("either_shape")


def linear(weights, observation, key):
    return jnp.argmax(observation @ weights)


BALANCER = jxr.Policy(linear, np.array([[0, 0.1], [0, 0.3], [0, 1.0], [0, 0.5]], np.float32))
NOISE = jxr.sweep(jxr.ObservationNoise, std=[0.1, 0.4])


def plain_loop(env, params, policy, std, seed, episode):
    """One episode through gymnax's own step, with the engine's draws."""
    root = root_of(jax.random.key(seed))
    observation, state = env.reset(Draws(root, episode).key("reset"), params)
    total = 0.0
    for step in range(params.max_steps_in_episode):
        noise = Draws(root, episode, step).normal("ObservationNoise.observation.1", observation.shape)
        action = policy(observation + std * noise)
        observation, state, reward, terminated, truncated, _ = env.step(
            jax.random.key(0), state, action, params
        )
        total += float(reward)
        if terminated or truncated:
            return total, step + 1, "terminated" if terminated else "truncated"


@pytest.mark.parametrize(
    ("env_id", "policy"),
    [("CartPole-v1", BALANCER), ("Pendulum-v1", lambda o: -0.3 * o[2:] + o[1:2])],
    ids=["cartpole", "pendulum"],
)
@pytest.mark.parametrize("episodes", [40, 2000], ids=["narrow", "vectorised"])
def test_matches_a_plain_loop(env_id, policy, episodes):
    env, params = gymnax.make(env_id)
    params = params.replace(max_steps_in_episode=40)
    episodes = jxr.evaluate(env, policy, NOISE, episodes=episodes, seed=3, params=params).episodes
    for row in episodes[episodes.episode.isin([0, 17, 39])].itertuples():
        total, length, ending = plain_loop(env, params, policy, np.nan_to_num(row.std), 3, row.episode)
        assert (row.length, row.ending) == (length, ending)
        assert row.episode_return == pytest.approx(total, rel=1e-4)


def test_exactly_the_episodes_asked_for_come_back_in_order():
    luck = {"luck": jxr.Last(lambda step: step.state.luck)}
    params = {"ends_at": 1, "end_spread": 18.0}
    episodes = jxr.evaluate(Clock(), earn_one, episodes=100_003, params=params, metrics=luck).episodes
    assert episodes.episode.tolist() == list(range(100_003))
    assert (episodes.length == np.ceil(np.float32(1) + np.float32(18) * episodes.luck)).mean() > 0.9999
    assert (episodes.episode_return == episodes.length).all()
    assert episodes.length.mean() == pytest.approx(10.5, abs=0.07)  # Short episodes are not favoured.
    few = jxr.evaluate(Clock(), earn_one, episodes=10, params=params, metrics=luck).episodes
    pd.testing.assert_frame_equal(few, episodes[:10])


def test_device_memory_follows_the_tile(monkeypatch):
    capacities = []
    monkeypatch.setattr(
        runner, "run", lambda jobs, *_, **__: capacities.extend(j.capacity for j in jobs) or 1 / 0
    )
    for episodes in (3 * 10**6, 10**7):
        with pytest.raises(ZeroDivisionError):
            jxr.evaluate(Clock(), rest, episodes=episodes)
    assert max(capacities) <= (2**20 if is_accelerator(jax.devices()[0]) else 2**16)


@pytest.mark.parametrize(
    ("ends_at", "horizon", "length", "ending"),
    [
        (7, None, 7, "terminated"),
        (20, None, 20, "terminated"),
        (21, None, 20, "truncated"),
        (99, 15, 15, "truncated"),
        (99, 50, 50, "truncated"),
        (30, 50, 30, "terminated"),
    ],
)
def test_endings_and_horizons(ends_at, horizon, length, ending):
    last = {"last": jxr.Last(lambda step: step.observation[0])}
    result = jxr.evaluate(
        Clock(), earn_one, episodes=20, params={"ends_at": ends_at}, horizon=horizon, metrics=last
    )
    for column in ("length", "episode_return", "last"):
        assert (result.episodes[column] == length).all()
    assert (result.episodes.ending == ending).all()
    assert result.summary.terminated_rate[0] == (ending == "terminated")


def test_long_returns_do_not_drift():
    result = jxr.evaluate(Clock(), rest, episodes=1, params={"wage": 0.1}, horizon=1_000_000)
    assert result.episodes.episode_return[0] == pytest.approx(100_000, rel=1e-6)


@pytest.mark.parametrize(
    ("policy", "params", "cause"),
    [
        (earn_one, {"broken_at": 5}, "observation"),
        (earn_one, {"broken_at": 0}, "observation"),
        (lambda o: jnp.array([1.0, jnp.where(o[1] < 0.5, jnp.nan, 0)]), {}, "action"),
        (lambda o: jnp.array([jnp.where(o[1] < 0.5, 3e38, 1), 0]), {}, "reward"),
    ],
)
def test_non_finite_values_end_only_their_own_episode(policy, params, cause):
    luck = {"luck": jxr.Last(lambda step: step.state.luck)}
    with pytest.warns(RuntimeWarning, match=f"invalid.*{cause}"):
        result = jxr.evaluate(
            Clock(), policy, episodes=100, params=params, metrics=luck, success=lambda s: s.length > 0
        )
    episodes, summary = result.episodes, result.summary.iloc[0]
    broken = episodes.luck < 0.5
    assert 30 < broken.sum() < 70
    assert ((episodes.ending == "invalid") == broken).all()
    assert episodes.episode_return[broken].isna().all()
    assert (episodes.episode_return[~broken] == 20).all()
    assert (summary.invalid, summary.mean_return) == (broken.sum(), 20)
    assert summary.success_rate == pytest.approx(1 - broken.mean())
    assert "invalid" in repr(result)


@pytest.mark.parametrize("action", [2, -1, 0.5])
def test_an_action_outside_a_discrete_space_is_invalid(action):
    with pytest.warns(RuntimeWarning, match="discrete choices"):
        assert jxr.evaluate("Thermostat-v0", lambda o: action, episodes=3).summary.invalid[0] == 3


def test_memory_starts_afresh_in_refilled_lanes():
    def count(params, steps, percept, key):
        agrees = (percept.step == steps) & (percept.last_action[0] == jnp.maximum(steps - 1, 0))
        agrees &= percept.last_reward == jnp.where(steps > 0, steps - 1 + 100, 0)
        return jnp.array([steps, 0.0]), steps + 1, {"mistakes": ~agrees}

    policy, params = jxr.MemoryPolicy(lambda params, key: 0, count), {"ends_at": 1, "end_spread": 15.0}
    # The bias reaches the reward, but not the action that the policy is told that it commanded.
    episodes = jxr.evaluate(
        Clock(), policy, jxr.ActionBias(100), episodes=120, params=params, baseline=False
    ).episodes
    assert (
        episodes.episode_return == episodes.length * (episodes.length - 1) / 2 + 100 * episodes.length
    ).all()
    assert (episodes.mistakes == 0).all()


def test_a_policy_may_keep_a_key_in_its_memory():
    def draw(params, key, percept, _):
        key, now = jax.random.split(key)
        return jax.random.uniform(now, (2,)), key

    summary = jxr.evaluate(Clock(), jxr.MemoryPolicy(lambda params, key: key, draw), episodes=2000).summary
    assert summary.mean_return[0] == pytest.approx(10, abs=0.12)
    assert summary.std_return[0] == pytest.approx(np.sqrt(20 / 12), rel=0.06)


def test_the_result_says_whether_actions_were_sampled():
    logits = jnp.log(jnp.array([0.4, 0.6]))
    greedy = jxr.Policy(lambda p, o, key: jnp.argmax(p) * jnp.ones(2), logits)
    sampled = jxr.Policy(lambda p, o, key: jax.random.categorical(key, p) * jnp.ones(2), logits)
    first, second = (jxr.evaluate(Clock(), p, episodes=20_000, horizon=1) for p in (greedy, sampled))
    assert (first.summary.mean_return[0], first.settings["actions"]) == (1, "deterministic")
    assert second.summary.mean_return[0] == pytest.approx(0.6, abs=0.015)
    assert second.settings["actions"] == "sampled"
    assert "sampled" in repr(second)


def test_dict_observations():
    result = jxr.evaluate(DictClock(), lambda o: jnp.array([o["count"], 0]), episodes=5, record=1)
    assert (result.episodes.episode_return == 190).all()
    assert result.trajectories["observation.count"].tolist() == list(range(20))


def test_reset_and_step_may_disagree_on_dtypes():
    class Loose(Clock):
        def reset_env(self, key, params):
            _, state = super().reset_env(key, params)
            return jnp.zeros(3, int), state.replace(place=0)

        def step_env(self, key, state, action, params):
            return super().step_env(key, state.replace(place=state.place + 0.25), action, params)

    assert jxr.evaluate(Loose(), lambda o: o[::-2], episodes=2).episodes.episode_return[0] == 190 / 4


def test_a_field_that_changes_shape_is_named():
    class Growing(Clock):
        def step_env(self, key, state, action, params):
            observation, state, *rest = super().step_env(key, state, action, params)
            return observation, state.replace(place=jnp.zeros(4)), *rest

    with pytest.raises(jxr.InputError, match=r"state\.place is float32\[\] after a reset but float32\[4\]"):
        jxr.evaluate(Growing(), rest)


def test_new_values_compile_nothing(compilations):
    def run(weights, strengths, seed, **more):
        env, _ = gymnax.make("CartPole-v1")
        noise = jxr.sweep(jxr.ObservationNoise, std=strengths)
        return jxr.evaluate(
            env, lambda o: jnp.argmax(o @ weights), noise, seed=seed, **({"episodes": 30} | more)
        )

    first = run(BALANCER.params, [0.1, 0.2], 0, horizon=500, params={"gravity": 9.8})
    compilations.clear()
    second = run(
        -BALANCER.params,
        [1, np.float32(2), np.float64(3)],
        5,
        episodes=20,
        horizon=90,
        params={"gravity": 10},
    )
    assert compilations == []
    assert first.summary.mean_return[0] > 400
    assert second.summary.mean_return[0] < 15


def test_products_are_traced_in_full_precision_and_recorded():
    precisions = []

    def policy(observation):
        precisions.append(jax.config.values["jax_default_matmul_precision"])
        return jnp.zeros(2)

    settings = jxr.evaluate(Clock(), policy, episodes=2).settings
    assert set(precisions) == {"highest"} == {settings["matmul_precision"]}
    assert settings["versions"]["jax"] == jax.__version__
    assert settings["device"].startswith(jax.default_backend())
    assert settings["prng"]["jax_default_prng_impl"] == "threefry2x32"


def test_float64_mode():
    with jax.enable_x64():
        result = jxr.evaluate(
            "Thermostat-v0", lambda o: o[0] < 0.5, jxr.ObservationNoise(0.1), episodes=9, horizon=1
        )
        wages = jxr.evaluate(Clock(), rest, episodes=2, params={"wage": 1 + 1e-12}).episodes
    assert result.settings["x64"]
    assert result.summary.invalid.sum() == 0
    assert wages.episode_return[0] == pytest.approx(20 + 20e-12, abs=1e-13)


@pytest.mark.slow
def test_rollout_gives_the_episodes_of_evaluate_under_jit_scan_and_vmap():
    env, params = jxr.make("CartPole-v1")
    options = {"episodes": 30, "horizon": 60, "success": "truncated"}

    def run(key, weights, strengths):
        noise = jxr.sweep(jxr.ObservationNoise, std=strengths)
        return jxr.rollout(key, env, params, lambda o: jnp.argmax(o @ weights), noise, **options)

    def scanned(key):
        return jax.lax.scan(lambda w, _: (w, run(key, w, jnp.array([0.1, 0.4]))), BALANCER.params, length=2)[
            1
        ]

    results = jax.jit(jax.vmap(scanned))(jax.vmap(jax.random.key)(jnp.arange(2)))
    assert results.length.shape == (2, 2, 2, 30)
    for seed in range(2):
        table = jxr.evaluate(env, BALANCER, NOISE, seed=seed, baseline=False, **options).episodes
        for name in ("episode_return", "length", "success"):
            np.testing.assert_array_equal(getattr(results, name)[seed, 1].ravel(), table[name])
        np.testing.assert_array_equal(results.ending[seed, 1].ravel(), table.ending.cat.codes)


def test_evaluate_under_jit_points_to_rollout():
    with pytest.raises(jxr.InputError, match="Use rollout"):
        jax.jit(lambda gain: jxr.evaluate(Clock(), lambda o: gain * o[:2]))(1.0)


@pytest.mark.slow
def test_rollout_shapes_and_mixed_kinds():
    key, mixed = jax.random.PRNGKey(0), [jxr.ActionBias(1), jxr.ParameterChange(wage=2), jxr.ActionBias(3)]
    assert jxr.rollout(key, Clock(), None, rest, episodes=5).episode_return.shape == (5,)
    result = jxr.rollout(key, Clock(), None, rest, mixed, episodes=5)
    assert result.episode_return[:, 0].tolist() == [20, 40, 60]
    assert result.success is None
    assert jxr.evaluate(Clock(), rest, mixed, episodes=5).summary.mean_return.tolist() == [0, 20, 40, 60]


@pytest.mark.slow
def test_recorded_steps_are_those_of_the_table_even_in_a_chaotic_task():
    env, _ = jxr.make("SME-v0", n_state_channels=3, n_action_channels=2)
    result = jxr.evaluate(
        env, lambda o: 0.5 + 0.4 * jnp.sin(7 * o[:2]), jxr.ActionNoise(0.1), episodes=300, record=3
    )
    recorded = result.trajectories.groupby(["condition", "episode"], observed=True).reward.sum()
    np.testing.assert_allclose(recorded, result.episodes.query("episode < 3").episode_return, rtol=1e-5)


def test_wrappers_are_not_bypassed():
    from gymnax.wrappers.purerl import FlattenObservationWrapper, GymnaxWrapper

    class Doubled(GymnaxWrapper):
        def step(self, key, state, action, params):
            observation, state, reward, *rest = self._env.step(key, state, action, params)
            return observation, state, 2 * reward, *rest

    env, last = FlattenObservationWrapper(Doubled(Clock())), {"last": jxr.Last(lambda step: step.state.time)}
    episode = jxr.evaluate(env, earn_one, episodes=1, params={"ends_at": 7}, metrics=last).episodes.iloc[0]
    assert (episode.episode_return, episode.length, episode["last"], episode.ending) == (
        14,
        7,
        7,
        "terminated",
    )


@pytest.mark.slow
def test_ctrl_c_stops_long_work_and_a_bar_shows(monkeypatch, capsys):
    study = jxr.evaluate.prepare(Clock(), echo, episodes=64, horizon=10**9)
    study.jobs[0].worker(jax.devices()[0])  # So that the signal comes once it has compiled.
    monkeypatch.setattr("jaxrobust.core.progress._QUIET_SECONDS", 0)
    threads = threading.active_count()
    timer = threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):  # Left alone, this would run for hours.
            study.run()
    finally:
        timer.join()
        signal.signal(signal.SIGINT, handler)
    assert not [t for t in threading.enumerate()[threads:] if t.name.startswith("ThreadPool")]
    assert "episodes" in capsys.readouterr().err


@pytest.mark.slow
def test_importing_changes_no_global_setting():
    program = """
import copy, jax, matplotlib, yaml
def settings():
    resolvers = [copy.deepcopy(kind.yaml_implicit_resolvers) for kind in (yaml.SafeLoader, yaml.SafeDumper)]
    return dict(jax.config.values), dict(dict.items(matplotlib.rcParams)), resolvers
before = settings()
import jaxrobust
[getattr(jaxrobust, name) for name in jaxrobust.__all__]
after = settings()
assert after[1:] == before[1:] and before[0].items() <= after[0].items()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def wrong_shape(observation):
    return observation @ jnp.ones((7, 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "Cartpole-v1"}, "Did you mean 'CartPole-v1'"),
        ({"env": (Clock(), None)}, "pass the first"),
        ({"env": "SME-v0"}, "needs n_state_channels"),
        ({"policy": "agent.zip"}, "load_policy"),
        ({"policy": 3}, "Expected a Policy"),
        ({"policy": lambda o: o}, r"returned float32\[3\], but an action is an array of shape \(2,\)"),
        ({"policy": lambda o: None}, "returned None"),
        ({"policy": wrong_shape}, r"policy, on an observation float32\[3\], failed \(test_engine.py, line"),
        ({"policy": jxr.MemoryPolicy(lambda p, k: 0, lambda *_: jnp.zeros(2))}, "must return"),
        ({"disturbance": jxr.ObservationNoise}, "Give it values"),
        ({"disturbance": []}, "Expected a disturbance"),
        ({"episodes": 0}, "episodes must be at least 1"),
        ({"episodes": 2.5}, "whole number"),
        ({"episodes": 10**12}, "episodes"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"seed": jax.random.key(0)}, "seed must be a finite number"),
        ({"horizon": 0}, "horizon must be at least 1"),
        ({"params": {"wages": 1}}, "Did you mean 'wage'"),
        ({"params": {"ends_at": 1.5}}, "cannot hold 1.5"),
        ({"params": gymnax.make("CartPole-v1")[1]}, "not made for"),
        ({"success": lambda step: step.episode_return}, "true or false"),
        ({"success": lambda step: step.retrun > 0}, "retrun"),
        ({"metrics": {"a": lambda step: 1}}, "dict of names and measures"),
        ({"metrics": {"length": jxr.Sum(lambda step: 1)}}, "'length'"),
        ({"starts": [{"place": 1.0}, {"luck": 1.0}]}, "the same fields"),
        ({"starts": {"plaice": [1.0]}}, "Did you mean 'place'"),
        ({"starts": {"place": [1.0, 2.0]}, "episodes": 3}, "multiple of the 2 starts"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(jxr.InputError, match=message) as caught:
        jxr.evaluate(**({"env": Clock(), "policy": rest} | arguments))
    assert len(str(caught.value).splitlines()) == 1
