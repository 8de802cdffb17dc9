import copy
import json
import pickle
import subprocess
import sys
import types

import gymnasium
import gymnax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import jaxrobust as jxr

SIZES = {"n_state_channels": 8, "n_action_channels": 4}
PLUME = {"hit_probabilities": np.full((5, 7), 0.5), "data_source_position": (2, 1)}
OURS = [
    ("SME-v0", SIZES),
    ("Thermostat-v0", {}),
    ("Olfactory-v0", PLUME),
    ("Olfactory-v0", PLUME | {"space_aware": True}),
]


def run(code):
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("env_id", "arguments"), OURS)
def test_gymnasiums_checker_passes(env_id, arguments):
    check_env(gymnasium.make(env_id, **arguments))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning", "ignore:We recommend you to use a symmetric")
@pytest.mark.parametrize(("env_id", "arguments"), [*OURS, ("Olfactory-v0", {})])
def test_stable_baselines_checker_passes(env_id, arguments):
    checker = pytest.importorskip("stable_baselines3.common.env_checker")
    checker.check_env(gymnasium.make(env_id, **arguments))


@pytest.mark.parametrize(("env_id", "arguments"), OURS[:3])
def test_gymnax_makes_them(env_id, arguments):
    assert gymnax.make(env_id, **arguments)[0].name == env_id


@pytest.mark.parametrize("imports", ["gymnasium, jaxrobust", "jaxrobust, gymnasium"])
def test_importing_registers_with_gymnasium_and_loads_no_jax(imports):
    run(f"import sys, {imports}; gymnasium.spec('SME-v0'); assert 'jax' not in sys.modules")


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["gymnax, gymnasium, jaxrobust", "jaxrobust, gymnasium, gymnax"])
def test_making_works_in_either_order_of_imports(imports):
    run(f"import {imports}; gymnax.make('Thermostat-v0'); gymnasium.make('SME-v0', **{SIZES}).reset()")


def test_the_thermostat_follows_its_formula_with_a_changed_attribute():
    env = gymnasium.make("Thermostat-v0")
    (start,), _ = env.reset(seed=0)
    env.tau = 2
    (temperature,), reward, _, _, info = env.step(1)
    assert temperature == pytest.approx(1 + (start - 1) * np.exp(-1 / 2))
    assert reward == pytest.approx(-max(0, abs(temperature - 0.5) - 0.1), abs=1e-6)
    assert info["reference_error"] == pytest.approx(temperature - 0.5, abs=1e-6)
    assert [env.step(0)[3] for _ in range(149)] == [False] * 148 + [True]


def test_copies_go_on_alike_and_apart():
    env = jxr.SME(**SIZES)
    env.reset(seed=1)
    others = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    expected = env.step(np.full((1, 4), 0.3))
    for other in others:
        observation, reward, *_ = other.step([0.3] * 4)
        assert (observation.tolist(), reward) == (expected[0].tolist(), expected[1])


def test_bad_use_is_refused():
    env = gymnasium.make("Thermostat-v0")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset()
    for action in (2, 0.5, [0, 1], "on"):
        with pytest.raises(jxr.InputError, match=r"must fit Discrete\(2\)"):
            env.step(action)
    with pytest.raises(jxr.InputError, match="Did you mean 'episode_length'"):
        jxr.SME(8, 4, episode_lenght=3)
    with pytest.raises(jxr.InputError, match="load_policy"):
        jxr.SME(8, 4).eval("ppo.zip")


def test_evaluate_runs_a_bare_one_compiled_with_its_attributes():
    env = gymnasium.make("Thermostat-v0")
    env.tau = 2
    result = jxr.evaluate(env, lambda _: 1, starts=[0.0], horizon=1)
    assert result.episodes["episode_return"].item() == pytest.approx(0.393469 - 0.4, abs=1e-6)


def test_eval_scores_any_predictor_and_stores_the_arrays(tmp_path):
    model = types.SimpleNamespace(predict=lambda observation, deterministic: (observation[:, :4], None))
    results = jxr.SME(8, 4).eval(model, tmp_path / "new" / "run", -1.0, 2.0, 100, 0.25)
    states, optimal, actions, scores = results
    assert ((states >= 0) & (states <= 1)).all(axis=1).tolist() == [True] * 25 + [False] * 75
    assert (actions == states[:, :4]).all()
    np.testing.assert_allclose(scores, np.maximum(0, 1 - 4 * abs(actions - optimal).mean(1)), atol=1e-6)
    with np.load(tmp_path / "new" / "run.npz") as stored:
        assert all(map(np.array_equal, results, map(stored.get, ("states", "opt_a", "a", "reward"))))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_it_steps_and_scores_as_sme_rl_does(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "SME-v0", gymnasium.spec("SME-v0"))  # sme-rl registers its own.
    sme_rl, torch = pytest.importorskip("sme_rl"), pytest.importorskip("torch")
    arguments = {"episode_length": 5, "reward_every": 2, "seed": 3, "same_initial_state": True}
    ours, theirs = jxr.SME(8, 4, **arguments), sme_rl.SME(8, 4, **arguments)
    np.testing.assert_allclose(ours.reset()[0], theirs.reset()[0][0], atol=1e-6)
    for action in np.random.default_rng(0).uniform(0.4, 0.6, (5, 1, 4)).astype(np.float32):
        for mine, original in zip(ours.step(action)[:4], theirs.step(action)[:4], strict=True):
            np.testing.assert_allclose(np.ravel(mine), np.ravel(original), atol=1e-4)
    model = types.SimpleNamespace(predict=lambda *_, **__: (np.zeros(4), None))
    states, optimal, _, _ = ours.eval(model, channel_min=-1.0, probes=50)
    np.testing.assert_allclose(optimal, theirs.optimal_policy(torch.tensor(states)).detach(), atol=1e-5)


@pytest.mark.slow
def test_sme_rls_quick_start():
    ppo = pytest.importorskip("stable_baselines3").PPO
    pytest.importorskip("torch").set_num_threads(1)  # More only wait for each other on so small a network.
    env = gymnasium.make("SME-v0", **SIZES, episode_length=100)
    model = ppo("MlpPolicy", env, seed=0, n_steps=512, n_epochs=4, learning_rate=3e-3)
    before = env.eval(model)[3].mean()
    model.learn(total_timesteps=8192)
    assert env.eval(model)[3].mean() > before + 0.05


@pytest.mark.slow
def test_an_agent_trained_on_sme_rl_gets_its_published_scores(shared):
    ppo = pytest.importorskip("stable_baselines3").PPO
    expected = json.loads((shared / "agents/ppo-sme.json").read_text())
    model = ppo.load(shared / "agents/ppo-sme.zip", device="cpu")
    scores = jxr.SME(**expected["config"]).eval(model, None, -1.0, 2.0, 100_000)[3]
    assert scores.reshape(2, -1).mean(1) == pytest.approx(
        [expected["within"], expected["outside"]], abs=0.006
    )


def test_the_thermostat_takes_the_temperature_that_it_is_given():
    env, cooled = gymnasium.make("Thermostat-v0"), np.exp(-1 / 3)
    assert env.reset(seed=0, options={"temperature": 1.0})[0] == [1]
    assert env.step(0)[0] == pytest.approx([cooled])
    for name, value in ("temperature", 0.5), ("curr_temp", np.array([0.25])):
        setattr(env.unwrapped, name, value)
        assert env.step(0)[0] == pytest.approx(np.ravel(value) * cooled)
        assert env.unwrapped.temperature == pytest.approx(np.ravel(value)[0] * cooled)
    with pytest.raises(jxr.InputError, match="Did you mean 'temperature'"):
        env.reset(options={"temprature": 1.0})


def test_an_smes_episode_length_may_be_set_as_an_attribute():
    env = jxr.SME(**SIZES)
    env.episode_length = 3
    env.reset(seed=0)
    assert [env.step(env.action_space.low)[3] for _ in range(3)] == [False, False, True]


def test_eval_takes_our_own_policies():
    env = jxr.SME(**SIZES)
    states, optimal, actions, scores = env.eval(jxr.agents.optimal(env), probes=50)
    np.testing.assert_allclose([actions, env.optimal_policy(states)], [optimal, optimal], atol=1e-6)
    np.testing.assert_allclose(scores, 1, atol=1e-5)
