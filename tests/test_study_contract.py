"""What every study does, whatever it asks."""

import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxrobust as jxr
from jaxrobust import cli
from jaxrobust.engine.compiled import _Executable
from jaxrobust.engine.parts import Parts
from jaxrobust.envs.olfactory import Olfactory, windy_plume
from jaxrobust.studies.machinery import trials
from jaxrobust.studies.machinery.contract import Common

ROOMS, NOISE = "tau: ${uniform: 2, 6}", jxr.sweep(jxr.ObservationNoise, std=[0.1, 0.2])
GRID = Olfactory(hit_probabilities=windy_plume((5, 9), (2, 2)), data_source_position=(2, 2), margins=4)
SME, _ = jxr.make("SME-v0", n_state_channels=4, n_action_channels=4)
POLICIES = {  # From a level, which changes what each earns.
    "Thermostat-v0": lambda level, observation, key: (observation[0] < level).astype(int),
    SME: lambda level, observation, key: observation[:4] * level,
    GRID: lambda level, observation, key: (10 * level).astype(int) % 4,
}
STUDIES = {
    "evaluate": ("Thermostat-v0", {"disturbance": NOISE, "episodes": 300}),
    "ablation": ("Thermostat-v0", {"disturbance": NOISE, "arguments": {"band": [0, 0.1]}, "episodes": 300}),
    "all_starts": ("Thermostat-v0", {"disturbance": NOISE}),
    "n_by_cell": ("Thermostat-v0", {"disturbance": NOISE}),
    "shape_robustness": (GRID, {"multipliers": [(1, 1), (1, 0.5)]}),
    "scale_robustness": (GRID, {"scales": [1, 2]}),
    "probe": (SME, {"disturbance": NOISE, "probes": 300, "channel_max": 2}),
    "breaking_point": (
        "Thermostat-v0",
        {"disturbance": jxr.sweep(jxr.ObservationNoise, std=[0, 1]), "episodes": 16},
    ),
    "failure_probability": ("Thermostat-v0", {"scenario": ROOMS, "threshold": -0.85, "episodes": 1200}),
    "sensitivity": ("Thermostat-v0", {"scenario": ROOMS, "episodes": 512}),
    "worst_case": ("Thermostat-v0", {"scenario": ROOMS, "episodes": 320}),
    "learn_attack": ("Thermostat-v0", {"epsilon": 0.1, "steps": 50_000}),
    "audit": ("Thermostat-v0", {"episodes": 4}),
}
QUICK = "evaluate", "probe", "worst_case"
every_study = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in STUDIES]
)


def prepared(name, levels=0.5, **changes):
    env, arguments = STUDIES[name]
    policy = jxr.Policy(POLICIES[env], None)

    def at(level):
        return [at(x) for x in level] if isinstance(level, list) else policy.replace(params=np.float32(level))

    policies = {key: at(x) for key, x in levels.items()} if isinstance(levels, dict) else at(levels)
    common = {
        "seed": 3,
        "horizon": 10,
        "progress": False,
        "metrics": {"best": jxr.Max(lambda step: step.reward)},
    }
    return getattr(jxr, name).prepare(env, policies, **arguments | common | changes)


def assert_same(first, second):
    assert (type(first), list(first.tables), list(first.arrays)) == (
        type(second),
        list(second.tables),
        list(second.arrays),
    )
    for name in first.tables:
        pd.testing.assert_frame_equal(first.tables[name], second.tables[name], check_exact=True)
    for name in first.arrays:
        np.testing.assert_array_equal(first.arrays[name], second.arrays[name])


@pytest.fixture
def stopping(monkeypatch):
    """A function that has the study stop once it has stored so many pieces. It returns the list of all."""
    written, limit = [], []

    def counted(write):
        def write_and_count(*arguments):
            write(*arguments)
            written.append(1)
            if [len(written)] == limit[-1:]:
                raise KeyboardInterrupt

        return write_and_count

    monkeypatch.setattr(Parts, "write", counted(Parts.write))
    monkeypatch.setattr(trials, "write_part", counted(trials.write_part))
    return lambda after: limit.append(after) or written


def test_every_study_is_here_and_takes_the_common_arguments():
    assert {name for name in jxr.__all__ if hasattr(getattr(jxr, name), "prepare")} == set(STUDIES)
    for name in STUDIES:
        parameters = list(inspect.signature(getattr(jxr, name)).parameters)
        assert parameters[:2] == ["env", "policy"] and set(parameters) >= Common.__optional_keys__


@every_study
def test_preparing_refuses_what_cannot_run_and_runs_nothing(name, tmp_path, compilations):
    prepared(name, out=tmp_path / "run")
    assert "jit(advance)" not in compilations and not (tmp_path / "run").exists()
    for fault in (
        {"seed": -1.5},
        {"horizon": 0},
        {"params": {"nothing": 1}},
        {"metrics": {"m": jxr.Max(lambda s: s.nothing)}},
    ):
        with pytest.raises(jxr.InputError):
            prepared(name, **fault)


@pytest.mark.slow
@every_study
def test_several_policies_and_seeds_get_what_each_would_alone(name, tmp_path):
    study, alone = prepared(name, {"a": [0.5, 0.6], "b": 0.4}), prepared(name, 0.6).run().summary
    result = study.run()
    assert set(study.blank().summary) == set(result.summary)
    own = result.by_seed.reset_index().query("policy == 'a' and train_seed == 1")
    numbers = alone.select_dtypes("number")
    np.testing.assert_allclose(own[numbers.columns].astype(float), numbers.astype(float), rtol=1e-6)
    result.save(tmp_path / "saved")
    assert_same(jxr.load(tmp_path / "saved"), result)
    assert "<img" in jxr.write_report(result, tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
@every_study
def test_a_stopped_study_goes_on_without_repeating_anything(name, tmp_path, stopping, monkeypatch):
    levels = {"a": 0.5, "b": 0.4}
    written, whole = stopping(after=10**9), prepared(name, levels).run(tmp_path / "whole")
    assert_same(whole, prepared(name, levels).run())
    pieces = len(written)
    written.clear()
    stopping(after=pieces // 2)
    with pytest.raises(KeyboardInterrupt):
        prepared(name, levels, out=tmp_path / "run").run()
    with pytest.raises(jxr.InputError, match="another study"):
        prepared(name, {"a": 0.5, "b": 0.7}, out=tmp_path / "run").run()
    assert_same(prepared(name, levels, out=tmp_path / "run").run(), whole)
    assert len(written) == pieces
    monkeypatch.setattr(_Executable, "run", None)  # No episode can run now.
    assert_same(prepared(name, levels, out=tmp_path / "run").run(), whole)


def test_the_worst_case_of_one_of_several_policies_replays():
    result = prepared("worst_case", {"a": 0.5, "b": 0.9}).run()
    own = result.select("b")
    assert jxr.replay(own, 0, 1).episode_return == own.episodes["episode_return"][1] < -1


# Where no trace identifies the study

OWN = """
import gymnasium, numpy as np

class Paying(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.tau = 3.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {{}}

    def step(self, action):
        return np.zeros(1, np.float32), {reward} * self.tau, True, False, {{}}

def rest(observation):
    return 0
"""


@pytest.mark.slow
@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(
    "study", ["episodes: 400", f"study: worst_case\nepisodes: 320\nscenario:\n  {ROOMS}"]
)
def test_episodes_of_an_edited_environment_are_never_mixed(
    study, finished, tmp_path, stopping, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("jaxrobust.cli.run.start_jax", lambda: None)
    Path("s.yaml").write_text(f"env: own.py:Paying\npolicy: own.py:rest\nhorizon: 5\n{study}")
    Path("own.py").write_text(OWN.format(reward=1))
    stopping(after=10**9 if finished else 2)
    assert (cli.main(["run", "s.yaml", *["--out", "runs/first"] * finished]) == 0) == finished
    [first] = Path("runs").iterdir()
    Path("own.py").write_text(OWN.format(reward=-100))
    assert cli.main(["run", "s.yaml", "--out", str(first)]) == 2
    assert "differ when they are run again" in capsys.readouterr().err
    assert cli.main(["run", "s.yaml"]) == 0
    [second] = set(Path("runs").iterdir()) - {first}
    assert (jxr.load(second).episodes["episode_return"] <= -200).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The policy")
def test_a_change_that_shows_in_one_condition_is_found(tmp_path):
    def run(bonus):
        def policy(observation):
            return np.array([bonus * (float(observation[0]) > 50)])

        return jxr.evaluate(
            "gymnasium:Pendulum-v1",
            policy,
            jxr.sweep(jxr.ObservationBias, offset=[*range(40), 99]),
            episodes=8,
            horizon=3,
            out=tmp_path,
        )

    assert_same(run(0.0), run(0.0))
    with pytest.raises(jxr.InputError, match="another study"):
        run(1.0)


NUMPY_STUDY = """
import numpy as np, jaxrobust as jxr
policy = lambda o: int(np.asarray(o)[0] < {limit})
result = jxr.evaluate("Thermostat-v0", policy, episodes=400, horizon=10, out={out!r})
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The policy")
def test_a_numpy_policy_resumes_in_a_new_process(tmp_path, stopping):
    stopping(after=2)
    with pytest.raises(KeyboardInterrupt):
        exec(NUMPY_STUDY.format(limit=0.5, out=str(tmp_path)), {})
    with pytest.raises(jxr.InputError, match="differ when they are run again"):
        exec(NUMPY_STUDY.format(limit=0.6, out=str(tmp_path)), {})
    subprocess.run([sys.executable, "-c", NUMPY_STUDY.format(limit=0.5, out=str(tmp_path))], check=True)
    exec(NUMPY_STUDY.format(limit=0.5, out=None), unbroken := {})
    assert_same(jxr.load(tmp_path), unbroken["result"])
