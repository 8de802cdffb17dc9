"""What users stored with a released version. The files in data/format-1 were written by cd9de3d."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxrobust as jxr
from jaxrobust.envs.olfactory import Olfactory, windy_plume
from jaxrobust.scenarios import Store

STORED = Path(__file__).parent / "data/format-1"
THEN = json.loads((STORED / "expected.json").read_text("utf-8"))  # What that version printed and computed.


@pytest.mark.parametrize("name", THEN["printed"])
def test_every_kind_of_result_opens_whole(name, tmp_path):
    result = jxr.load(STORED / "results" / name)
    assert repr(result) == THEN["printed"][name]
    assert {table: len(result.tables[table]) for table in result.tables} == THEN["rows"][name]
    assert "<img" in jxr.write_report(result, tmp_path / "report.html").read_text("utf-8")
    result.save(tmp_path / "again")
    assert repr(jxr.load(tmp_path / "again")) == THEN["printed"][name]


def test_a_result_keeps_its_episodes_and_trajectories():
    result = jxr.load(STORED / "results/recorded")
    returns = [-0.15508, -0.09608, -0.05026, -0.04715, -0.15508, -0.17039, -0.11368, -0.10984]
    np.testing.assert_allclose(result.episodes.episode_return, returns, atol=1e-5)
    np.testing.assert_allclose(result.summary.mean_return, np.reshape(returns, (2, 4)).mean(1), atol=1e-5)
    assert (len(result.trajectories), result.settings["horizon"]) == (10, 5)
    assert "ObservationNoise(std=0.1)" in repr(result)
    assert result.plot().lines


@pytest.mark.slow
def test_an_episode_replays_from_the_stored_programs():
    result = jxr.load(STORED / "results/evaluate")
    assert jxr.replay(result, 1, 3, policy="a", train_seed=1).matches


def test_a_finished_folder_of_another_program_is_left_whole(tmp_path):
    folder = shutil.copytree(STORED / "results/evaluate", tmp_path / "run")
    policy = jxr.agents.bang_bang("Thermostat-v0")
    policies, noise = {"a": [policy, policy.replace(params=0.6)]}, jxr.ObservationNoise(0.1)
    with pytest.raises(jxr.InputError, match="holds a"):
        jxr.evaluate("Thermostat-v0", policies, noise, episodes=4, horizon=5, out=folder)
    again = jxr.evaluate("Thermostat-v0", policies, noise, episodes=4, horizon=5)
    assert repr(jxr.load(folder)) == THEN["printed"]["evaluate"]
    np.testing.assert_allclose(
        jxr.load(folder).episodes.episode_return, again.episodes.episode_return, atol=1e-6
    )


def test_a_saved_policy_acts_as_it_did():
    policy = jxr.load_policy(STORED / "policy", "Pendulum-v1")
    returns = jxr.evaluate("Pendulum-v1", policy, episodes=4, horizon=10).episodes["episode_return"]
    np.testing.assert_allclose(returns, THEN["policy"], rtol=1e-5)
    assert (policy.name, jxr.saved_environment(STORED / "policy").params) == ("smoothed", {"m": 1.5})


@pytest.mark.parametrize("load", [jxr.load_policy, jxr.agents.load_point_based])
def test_a_point_based_agent_searches_as_it_did(load):
    env = Olfactory(hit_probabilities=windy_plume((5, 9), (2, 2)), data_source_position=(2, 2))
    agent = load(STORED / "agent.npz")
    assert jxr.all_starts(env, agent, horizon=30).episodes["length"].tolist() == THEN["agent"]


def test_a_scenario_store_keeps_its_versions_runs_and_logs(tmp_path):
    store = Store(shutil.copytree(STORED / "store", tmp_path / "store"))
    first = store.scenario("rooms:1")
    assert (first.yaml, first.description) == ("tau: ${uniform: 2, 6}\n", "Quick and slow rooms")
    assert store.scenario("rooms").id == "rooms:2"
    [run] = store.runs("rooms:1")
    assert (run.project, run.name, store.logs(run.id)) == ("heating", "first", {"note": ["warm"]})
    episodes = store.episodes(run.id)
    assert [episode.status for episode in episodes] == ["failed", "success"]
    assert [episode.drawn["tau"] for episode in episodes] == THEN["taus"]
    assert [episode.logs["rate"] for episode in episodes] == [[1 / tau] for tau in THEN["taus"]]
