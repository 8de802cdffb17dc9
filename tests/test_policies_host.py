import threading
import time

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrobust as jxr

pytestmark = pytest.mark.filterwarnings("ignore:.*slower than a policy written in JAX")


def returns(policy, env="Thermostat-v0", **options):
    return jxr.evaluate(env, policy, **{"episodes": 40, "horizon": 12, **options}).episodes["episode_return"]


def heat_if_cold(observation):
    return 1 if observation[0] < 0.5 else 0


@pytest.fixture(scope="module")
def expected():
    return returns(jxr.agents.bang_bang("Thermostat-v0"))


def test_numpy_code_works_with_a_note_and_compiles_once(expected, compilations):
    with pytest.warns(UserWarning, match="heat_if_cold runs in Python on every step, which is slower"):
        np.testing.assert_allclose(returns(heat_if_cold), expected, atol=1e-6)
    compilations.clear()
    result = jxr.evaluate("Thermostat-v0", heat_if_cold, episodes=40, horizon=12, seed=1)
    assert not compilations
    assert result.settings["actions"] == "deterministic"


def test_a_batched_function_gets_writable_batches_from_one_thread_at_a_time(expected):
    sizes, inside = set(), threading.Lock()

    def batched(observations):
        assert type(observations) is np.ndarray and inside.acquire(blocking=False)
        observations -= 0.5
        sizes.add(len(observations))
        time.sleep(0.001)
        inside.release()
        return observations[:, 0] < 0

    np.testing.assert_allclose(returns(jxr.from_numpy(batched, batched=True)), expected, atol=1e-6)
    assert max(sizes) >= 16


def test_numpy_random_numbers_are_drawn_on_every_step():
    result = jxr.evaluate("Thermostat-v0", lambda _: np.random.randint(2), episodes=4, record=4)  # noqa: NPY002
    assert 0.35 < result.trajectories["action"].mean() < 0.65
    assert result.settings["actions"] == "sampled"


class Integrator:
    total = 0.0

    def __call__(self, observation):
        self.total += float(observation[0])
        return np.array([self.total])


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda x: jnp.ones(7) @ x, "dot_general requires contracting dimensions"),
        (lambda x: jnp.ones(1) if jnp.sum(x) > 0 else -jnp.ones(1), "must be written in JAX"),
        (lambda x: jnp.tanh(x[:1]) if x[0] > 0 else -jnp.tanh(x[:1]), "must be written in JAX"),
        (lambda x: np.asarray(x)[7], r"test_policies_host.py, line \d+\): IndexError"),
        (lambda x: np.asarray(x), r"returned float32\[3, 3\] for 3 observations, but one action is"),
        (Integrator(), "keeps state, write it as a MemoryPolicy"),
        (lambda x: None if x[0] > 0 else "left", "must return numbers"),
        (Integrator, "is a class"),
    ],
)
def test_faults_are_named_before_anything_runs(policy, message):
    with pytest.raises(jxr.InputError, match=message):
        returns(policy, "Pendulum-v1")


def test_a_failure_or_a_fraction_spoils_only_its_own_episode():
    def fussy(observation):
        return {1: 1, 2: 1, 3: 0.5, 5: 0}[round(10 * float(observation[0]))]

    starts = {"temperature": [0.1, 0.9, 0.3, 0.2]}
    with pytest.warns(RuntimeWarning) as caught:
        result = jxr.evaluate("Thermostat-v0", fussy, starts=starts, horizon=1)
    assert list(result.episodes["ending"]) == ["truncated", "invalid", "invalid", "truncated"]
    assert any("KeyError: 9" in str(warning.message) for warning in caught)


def test_python_code_is_not_saved(tmp_path):
    with pytest.raises(jxr.InputError, match="runs Python code"):
        jxr.save_policy(heat_if_cold, tmp_path, "Thermostat-v0")


class Plain:
    def predict(self, observations, deterministic=False):
        assert deterministic
        return observations[:, 0] < 0.5, None


class Counter:
    """Pushes right on every third step. Its state has the episodes on axis 1, as an LSTM's has."""

    observation_space = gymnasium.spaces.Box(-5, 5, (4,))

    def predict(self, observations, state=None, episode_start=None, deterministic=False):
        count = np.full((1, len(observations), 2), 7.0) if state is None else state[0]
        return count[0, :, 0] % 3 == 0, (count + 1,)


def test_an_object_with_predict(expected, compilations):
    model = Plain()
    with pytest.warns(UserWarning, match="Plain.predict runs in Python"):
        np.testing.assert_allclose(returns(model), expected, atol=1e-6)
    compilations.clear()
    returns(model)
    assert not compilations


def test_recurrent_state_starts_afresh_in_refilled_lanes():
    twin = jxr.MemoryPolicy(
        lambda *_: 0, lambda _, memory, percept, key: ((percept.step + 7) % 3 == 0, memory)
    )
    ours, theirs = (returns(p, "CartPole-v1", episodes=100, horizon=60) for p in (Counter(), twin))
    assert theirs.nunique() > 3
    np.testing.assert_array_equal(ours, theirs)


def test_recurrent_state_of_unknown_shape_is_refused_by_name():
    model = Counter()
    model.observation_space = None
    with pytest.raises(jxr.InputError, match="Counter is recurrent"):
        returns(model, "CartPole-v1")


@pytest.mark.slow
def test_a_live_sb3_model_keeps_its_normalisation(tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    training = VecNormalize(make_vec_env("Pendulum-v1"))
    model = sb3.PPO("MlpPolicy", training, n_steps=64, learning_rate=0.01, seed=0).learn(64)
    model.save(tmp_path / "ppo")
    training.save(tmp_path / "vecnormalize.pkl")
    loaded = jxr.load_policy(tmp_path / "ppo")
    np.testing.assert_allclose(returns(model, "Pendulum-v1"), returns(loaded, "Pendulum-v1"), atol=1e-3)
    sampled = jxr.evaluate("Pendulum-v1", jxr.from_predict(model, deterministic=False), episodes=4, horizon=3)
    assert sampled.settings["actions"] == "sampled"


@pytest.mark.slow
def test_recurrent_ppo_acts_as_in_its_own_loop():
    model = pytest.importorskip("sb3_contrib").RecurrentPPO(
        "MlpLstmPolicy", "Pendulum-v1", policy_kwargs={"lstm_hidden_size": 8, "ortho_init": False}, seed=0
    )
    steps = jxr.evaluate("Pendulum-v1", model, episodes=3, horizon=8, record=3).trajectories
    for _, episode in steps.groupby("episode"):
        state, actions = None, []
        for observation in episode.filter(regex="^seen").to_numpy():
            action, state = model.predict(observation, state, deterministic=True)
            actions.append(action)
        np.testing.assert_allclose(episode.filter(regex="^action"), actions, atol=1e-5)


@pytest.mark.slow
def test_an_sme_rl_model_is_probed_in_its_own_shapes(shared):
    model = pytest.importorskip("stable_baselines3").PPO.load(shared / "agents/ppo-sme.zip")
    env, _ = jxr.make("SME-v0", n_state_channels=8, n_action_channels=4)
    ours, theirs = (jxr.probe(env, p, probes=64) for p in (jxr.load_policy(shared / "agents/ppo-sme"), model))
    np.testing.assert_allclose(ours.actions, theirs.actions, atol=1e-5)


@pytest.mark.parametrize("memory", [0.3, 0.9])
def test_a_filter_in_front_of_a_discrete_choice_is_refused(memory):
    average = np.zeros(4)

    def smoothed(observation):
        average[:] = memory * average + (1 - memory) * np.asarray(observation)
        return int(average[2] + average[3] >= 0)

    with pytest.raises(jxr.InputError, match="keeps state"):
        returns(smoothed, "CartPole-v1")


@pytest.mark.parametrize("shape", ["", "accelerator"])
def test_python_meets_only_the_steps_of_real_episodes(shape, monkeypatch):
    monkeypatch.setenv("JAXROBUST_SHAPE", shape)
    met = []
    policy = jxr.from_numpy(lambda seen: met.append(len(seen)) or (seen[:, 2] > 0) * 1, batched=True)
    study = jxr.evaluate.prepare("CartPole-v1", policy, episodes=21)
    met.clear()
    lengths = study.run().episodes["length"]
    assert sum(met) == lengths.sum() < 21 * lengths.max()
