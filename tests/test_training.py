from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrobust as jxr

ENVS = Path(__file__).parents[1] / "envs"


def in_training_loop(measure, first_weights):
    """`measure(key, weights)` at three steps of a jitted scan, under vmap over two seeds: [seed, step]."""

    def run(seed, weights):
        step = lambda weights, _: (weights + 0.25, measure(jax.random.key(seed), weights))  # noqa: E731
        return jax.lax.scan(step, weights, length=3)[1]

    return jax.jit(jax.vmap(run))(jnp.arange(2), first_weights)


@pytest.mark.slow
def test_rollout_in_a_training_loop_gives_the_episodes_of_evaluate():
    env, params = jxr.make("CartPole-v1")
    noise = jxr.sweep(jxr.ObservationNoise, std=[0.1, 0.5])

    def policy(weights):
        return jxr.Policy(lambda gain, x, key: (x[2] + gain * x[3] > 0).astype(int), weights)

    def measure(key, weights):
        return jxr.rollout(key, env, params, policy(weights), noise, episodes=24, horizon=40)

    tracked = in_training_loop(measure, jnp.array([-0.25, 0.0]))
    assert len(np.unique(tracked.length)) > 10
    for seed, step in np.ndindex(2, 3):
        agent = policy(np.float32(0.25 * (seed + step - 1)))
        result = jxr.evaluate(env, agent, noise, episodes=24, horizon=40, seed=seed, baseline=False)
        np.testing.assert_array_equal(
            tracked.episode_return[seed, step].ravel(), result.episodes["episode_return"]
        )
        np.testing.assert_array_equal(tracked.ending[seed, step].ravel(), result.episodes["ending"].cat.codes)


@pytest.mark.slow
def test_probe_scores_in_a_training_loop_give_the_scores_of_probe():
    env, params = jxr.make("SME-v0", n_state_channels=2, n_action_channels=1)
    options = {"probes": 64, "channel_min": -1, "channel_max": 2}

    def policy(weights):
        return jxr.Policy(lambda gain, x, key: gain * x[:1], weights)

    tracked = in_training_loop(
        lambda key, w: jxr.probe_scores(key, env, params, policy(w), **options), jnp.ones(2)
    )
    for seed, step in np.ndindex(2, 3):
        result = jxr.probe(env, policy(np.float32(1 + 0.25 * step)), seed=seed, **options)
        np.testing.assert_allclose(tracked.scores[seed, step], result.scores, atol=1e-5)
        means = [tracked.within[seed, step], tracked.outside[seed, step]]
        np.testing.assert_allclose(means, result.summary["mean_score"], atol=1e-5)


@pytest.mark.slow
def test_the_thermostat_agent_holds_the_band_from_one():
    policy = jxr.load_policy(ENVS / "thermostat/ppo")
    result = jxr.evaluate("Thermostat-v0", policy, starts={"temperature": [1.0]}, record=1)
    temperatures = result.trajectories["next_state.temperature"]
    assert temperatures[5:].between(0.4, 0.6).all()
    # No policy loses less: these are all the ways to take the first ten steps.
    reached, returns = np.ones(1), np.zeros(1)
    for _ in range(10):
        reached = np.concatenate([heater + (reached - heater) * np.exp(-1 / 3) for heater in (0, 1)])
        returns = np.tile(returns, 2) - np.maximum(0, abs(reached - 0.5) - 0.1)
    assert result.summary["mean_return"][0] == pytest.approx(returns.max(), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "sac", "td3"])
def test_the_sme_agents_are_near_the_optimum(algorithm):
    env, _ = jxr.saved_environment(ENVS / "sme" / algorithm).make()
    result = jxr.probe(env, jxr.load_policy(ENVS / "sme" / algorithm, env), probes=400)
    assert result.summary["mean_score"]["within"] > 0.8
    # A channel that was constant in training must not be magnified.
    noisy = jxr.evaluate(
        env, jxr.load_policy(ENVS / "sme" / algorithm), jxr.ObservationNoise(0.02), episodes=8
    )
    assert noisy.summary["mean_return"].min() > 80


@pytest.mark.slow
def test_the_agent_trained_under_a_scenario_is_more_robust_than_its_twin():
    twins = {name: jxr.load_policy(ENVS / "cartpole" / name) for name in ("robust", "nominal")}
    askew = [jxr.ObservationBias(offset, channels=[2]) for offset in (-0.1, 0.1)]
    result = jxr.evaluate("CartPole-v1", twins, askew, episodes=32, seed=7)
    assert (result.summary.query("condition == 'baseline'")["mean_return"] > 475).all()
    assert (jxr.compare(result).summary["difference_low"][1:3] > 200).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "env_id"),
    [
        *((name, "CartPole-v1") for name in ("ppo", "dqn", "iqn", "pqn")),
        *((name, "Pendulum-v1") for name in ("ppo", "sac", "td3")),
    ],
)
def test_a_rejax_state_acts_as_rejax_does(name, env_id, tmp_path):
    kind = pytest.importorskip("rejax").get_algo(name)
    algorithm = kind.create(env=jxr.RejaxEnvironment(env_id), normalize_observations=True, num_envs=1)
    state = algorithm.init_state(jax.random.key(0))
    moments = state.obs_rms_state
    state = state.replace(obs_rms_state=moments.replace(mean=moments.mean - 1, var=moments.var / 4))
    policy, observation = jxr.from_rejax(algorithm, state), jnp.linspace(-1, 1, len(moments.mean))
    copy = jxr.load_policy(jxr.save_policy(policy, tmp_path, env_id))

    def act(key):
        ours = [each(observation, key) for each in (policy, copy, policy.sampled(), copy.sampled())]
        return [x.reshape(()) for x in (*ours, algorithm.make_act(state)(observation, key))]

    greedy, saved, *sampled, theirs = map(
        np.asarray, jax.jit(jax.vmap(act))(jax.random.split(jax.random.key(1), 4001))
    )
    np.testing.assert_allclose(sampled, [theirs] * 2, atol=1e-5)
    np.testing.assert_allclose([greedy, saved], greedy[0], atol=1e-5)
    # Clipping and squashing keep a normal's median where its mean was.
    assert greedy[0] == pytest.approx(np.median(theirs), abs=0.15)


@pytest.mark.slow
def test_training_learns_and_tracks_what_evaluate_measures(tmp_path):
    pytest.importorskip("rejax")
    env, params = jxr.make("Thermostat-v0")
    noise = jxr.sweep(jxr.ObservationNoise, std=[0.0, 0.2])

    def track(policy):
        returns = jxr.rollout(jax.random.key(0), env, params, policy, noise, episodes=16).episode_return
        return {"return": returns.mean(-1), "logit": policy.logits(policy.params, [0.5])[0]}

    config = {
        "num_envs": 32,
        "num_steps": 32,
        "gamma": 0.8,
        "learning_rate": 3e-3,
        "normalize_observations": True,
    }
    disturbed = jxr.wrap(env, scenario="tau: ${uniform: 2.5, 3.5}")
    policies, curves = jxr.train("ppo", disturbed, seeds=2, track=track, total_timesteps=8192.0, **config)
    assert curves.history[["train_seed", "step"]].values.tolist() == [
        [n, 4096 * i] for n, i in np.ndindex(2, 3)
    ]
    last = curves.history.query("step == 8192")[["return_0", "return_1"]].to_numpy()
    result = jxr.evaluate(env, {"ppo": policies}, noise, episodes=16, baseline=False)
    np.testing.assert_allclose(last.ravel(), result.by_seed["mean_return"], rtol=0.02)
    assert (last[:, 0] > -3).all()
    logits = [policy.logits(policy.params, [0.5])[0] for policy in policies]
    np.testing.assert_allclose(curves.history.query("step == 8192")["logit"], logits, atol=1e-5)
    assert abs(logits[0] - logits[1]) > 1e-4
    loaded = jxr.load(curves.save(tmp_path))
    assert loaded.summary["return_1"].iloc[-1] == pytest.approx(last[:, 1].mean())
    assert "Means of 2 training seeds" in repr(loaded) and len(loaded.plot().lines) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "a2c"}, "Unknown algorithm 'a2c'"),
        ({"total_steps": 5}, "total_steps"),
        ({"num_envs": 0}, "num_envs must be at least 1"),
        ({"track": lambda policy: 1.0}, "track must return a dict"),
        (
            {"track": lambda policy: {"x": 1 / 0}},
            r"track failed \(test_training.py, line \d+\): ZeroDivision",
        ),
    ],
)
def test_training_mistakes_are_named(arguments, message):
    pytest.importorskip("rejax")
    with pytest.raises(jxr.InputError, match=message):
        jxr.train(**{"algorithm": "ppo", "env": "Thermostat-v0", **arguments})


@pytest.mark.slow
def test_a_large_rollout_on_its_wider_tile_gives_the_episodes_of_evaluate():
    env, params = jxr.make("CartPole-v1")
    policy, noise = (lambda x: (x[2] > 0).astype(int)), jxr.ObservationNoise(0.1)
    lengths = jxr.rollout(jax.random.key(3), env, params, policy, noise, episodes=9001).length
    result = jxr.evaluate(env, policy, noise, episodes=9001, seed=3, baseline=False)
    np.testing.assert_array_equal(lengths, result.episodes["length"])


@pytest.mark.slow
@pytest.mark.parametrize(("eval_freq", "steps"), [(128, [0, 2048, 4096, 6144]), (3000, [0, 4096, 6144])])
def test_it_takes_the_steps_that_were_asked_for(eval_freq, steps):
    pytest.importorskip("rejax")
    settings = {"eval_freq": eval_freq, "num_envs": 16, "num_steps": 128}
    assert (
        jxr.train("ppo", "Thermostat-v0", total_timesteps=6144, **settings)[1].history["step"].tolist()
        == steps
    )
    with pytest.raises(jxr.InputError, match="multiple of an update's 2,048 steps, such as 4,096"):
        jxr.train("ppo", "Thermostat-v0", total_timesteps=3000, **settings)
