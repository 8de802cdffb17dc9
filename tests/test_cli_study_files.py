"""What a study file means, and what it is told when it is wrong."""

import json
import re
import sys

import numpy as np
import pandas as pd
import pytest

import jaxrobust as jxr
from jaxrobust.cli.entries import Entry
from jaxrobust.cli.execution import Execution
from jaxrobust.cli.expressions import Expression
from jaxrobust.cli.requirements import Requirement
from jaxrobust.cli.study_file import StudyFile
from jaxrobust.results import Result

BASE = "env: Thermostat-v0\npolicy: bang_bang\n"
OWN = """
import jaxrobust as jxr

class Stuck(jxr.Disturbance):
    at: float
    def observation(self, observation, step):
        return observation * 0 + self.at

def below(env, limit):
    return lambda observation: (observation[0] < limit).astype(int)
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def read(text, *overrides):
        (tmp_path / "s.yaml").write_bytes(text.encode())
        return StudyFile.of(Entry.read(tmp_path / "s.yaml"), "s", overrides).studies

    return read


def test_disturbances_mean_what_they_do_in_python(read):
    [study] = read(
        BASE
        + """disturbance:
  - ActionDelay: {steps: 2}
  - grid: {ObservationNoise: {std: [1e-1, .2], mean: [0, 1]}}
  - chain:
      - sweep: {ParameterScale: {tau: [1, 2]}}
      - RandomAction: {probability: 0.5}
"""
    )
    expected = [
        jxr.ActionDelay(2),
        jxr.grid(jxr.ObservationNoise, std=[0.1, 0.2], mean=[0, 1]),
        jxr.chain(jxr.sweep(jxr.ParameterScale, tau=[1, 2]), jxr.RandomAction(0.5)),
    ]
    assert repr(study.arguments()["disturbance"]) == repr(expected)


def test_own_code_and_formulas_against_a_closed_form(read, tmp_path):
    """A sensor stuck at 0 keeps the heater on, so T = 1 − exp(−n / τ) from T = 0."""
    (tmp_path / "own.py").write_text(OWN)
    [study] = read("""
env: Thermostat-v0
params: {tau: 2}
policy: {own.py:below: {limit: 0.5}}
disturbance: {own.py:Stuck: {at: 0}}
baseline: false
starts: {temperature: [0]}
horizon: 4
success: 0.8 < state.temperature < 0.9 and not terminated
metrics:
  top: {Max: "observation[0]"}
  hot: {Violations: {constraint: info.reference_error <= 0}}
""")
    episode = study.function(**study.arguments()).episodes.iloc[0]
    assert episode["success"] and episode["hot"] == 3 and episode["top"] == pytest.approx(1 - np.exp(-2))


def test_studies_share_keys_and_multiply(read):
    studies = read(
        """
envs: {slow: {Thermostat-v0: {tau: 9}}, usual: Thermostat-v0}
policies: {a: [bang_bang, bang_bang], b: bang_bang}
episodes: 5
studies:
  plain: {seeds: [1, 2], episodes: 7}
  starts: {study: all_starts, env: Thermostat-v0, policy: bang_bang, episodes: null}
  ranks: {study: compare, result: plain}
""",
        "episodes=9",
        "studies.starts.repeats=2",
    )
    variants = [f"{env}, seed {seed}" for env in ("slow", "usual") for seed in (1, 2)]
    assert [s.name for s in studies] == [
        *(f"plain, {v}" for v in variants),
        "starts",
        *(f"ranks, {v}" for v in variants),
    ]
    first = studies[0].arguments()
    assert (first["env"].default_params.tau, first["seed"], first["episodes"]) == (9, 1, 9)
    assert len(first["policy"]["a"]) == 2 and studies[-1].sources == {"": "plain, usual, seed 2"}
    assert studies[4].arguments().keys() == {"env", "policy", "repeats"}


def test_overrides_reach_into_lists_and_names(read):
    text = BASE + "horizon: 3\ndisturbance: [{ActionDelay: {steps: 1}}]"
    [study] = read(text, "disturbance.0.ActionDelay.steps=4", "env.Thermostat-v0.tau=5", "horizon=null")
    assert study.computation == {
        "env": {"Thermostat-v0": {"tau": 5}},
        "policy": "bang_bang",
        "disturbance": [{"ActionDelay": {"steps": 4}}],
    }


def test_an_override_of_one_study_starts_from_the_shared_keys_and_outranks_others(read):
    text = BASE + "params: {tau: 2, band: 0.2}\nstudies: {a: {}, a.1: {}}"
    first, second = read(text, "studies.a.1.params.tau=5", "studies.a.episodes=3", "episodes=9")
    assert (first.computation["params"], first.computation["episodes"]) == ({"tau": 2, "band": 0.2}, 3)
    assert (second.computation["params"], second.computation["episodes"]) == ({"tau": 5, "band": 0.2}, 9)
    for override in ("studies.b.episodes=3", "epsiodes=null"):
        with pytest.raises(jxr.InputError, match="Unknown"):
            read(text, override)


def test_studies_share_what_they_open_alike(read):
    opened = {}
    studies = read(BASE + "studies: {a: {seeds: [0, 1]}, b: {params: {target: 0.2}}}")
    first, second, third = (study.arguments(opened) for study in studies)
    assert first["env"] is third["env"] and first["policy"] is second["policy"]
    assert first["policy"] is not third["policy"]


def test_an_unknown_reference_is_refused_before_its_source_runs(read):
    text = "env: Thermostat-v0\npolicies: {ppo: bang_bang, sac: bang_bang}\n"
    text += "studies: {a: {}, b: {study: compare, result: a, reference: pop}}"
    with pytest.raises(jxr.InputError, match=r"line 3: .*Did you mean 'ppo'"):
        Execution(StudyFile("s", "", read(text)))


def test_a_scenario_inline_in_a_file_or_in_the_store(read, tmp_path):
    text = "tau: ${uniform: 2, 4}"
    (tmp_path / "rooms.yaml").write_text(text)
    expected = jxr.Scenario(text, seed=0, scenario_id="rooms").resolve()[0]
    for form in (f"\n  {text}", "rooms.yaml", "rooms:1"):
        [study] = read(f"{BASE}scenario: {form}")
        assert jxr.Scenario(study.arguments()["scenario"], seed=0).resolve()[0] == expected


def test_plumes_are_found_beside_the_study(read, tmp_path):
    (tmp_path / "Env-x").mkdir()
    np.save(tmp_path / "plume.npy", np.ones((2, 5, 7)))
    saved = {"shape": [5, 7], "data_shape": [5, 7], "margins": 0, "source_radius": 1, "layers": False}
    saved |= {"interpolation_method": "Linear", "boundary_condition": "stop", "start_type": "data_zone"}
    (tmp_path / "Env-x/METADATA.json").write_text(json.dumps(saved | {"data_source_position": [2, 0]}))
    for env in (
        "{Olfactory-v0: {data: plume.npy, data_source_position: [2, 0]}}",
        "{Env-x: {data: plume.npy}}",
    ):
        [study] = read(f"env: {env}\npolicy: cast_and_surge")
        assert tuple(study.arguments()["env"].shape) == (5, 7)


def test_a_file_from_windows_reads_the_same(read):
    text = BASE + "episodes: 1e3\n"
    assert read("\ufeff" + text.replace("\n", "\r\n"))[0].computation == read(text)[0].computation


@pytest.mark.parametrize(
    ("lines", "line", "message"),
    [
        ("epsiodes: 3", 3, "Did you mean 'episodes'"),
        ("episodes: -3", 3, "episodes must be at least 1"),
        ("disturbance:", 3, "disturbance has no value"),
        ("studies:", 3, "must be a mapping"),
        ("study: evaluation", 3, "Did you mean 'evaluate'"),
        ("out: here", 3, "Unknown evaluate key 'out'"),
        ("policies: [bang_bang]", 3, "not both"),
        ("disturbance:\n  - ObsNoise: {std: 1}", 4, "'ObservationNoise'"),
        ("disturbance:\n  sweep:\n    ObservationNoise: {sd: [1]}", 4, "Did you mean 'std'"),
        ("disturbance:\n  ActionDelay: {steps: 1}\n  RandomAction: {probability: 1}", 3, "go in a list"),
        ("disturbance:\n  ActionNoise: {std: 1}", 4, "discrete action"),
        ("disturbance: absent.py:Kind", 3, "There is no file"),
        ("disturbance: json:JSONDecoder", 3, "not a subclass"),
        ("params: {tua: 3}", 3, "Did you mean 'tau'"),
        ("success: state.temprature > 0", 3, "Did you mean 'temperature'"),
        ("success: observation[1] > 0", 3, "has 1 items"),
        ("success: reward > 0,5", 3, "comma"),
        ("success: state.__class__", 3, "Unknown field"),
        ("success: open('x')", 3, "not allowed"),
        ("metrics:\n  a: {Summ: reward}", 4, "Did you mean 'Sum'"),
        ("metrics:\n  a: RecoveryTime", 4, "needs the argument 'tolerance'"),
        ("params: {tau: [1, [2]]}", 3, "must be a number"),
        ("scenario:\n  tau: 3\n  band: ${unifrom: 0, 1}", 5, "'uniform'"),
        ("require: [mean_retrun > 0]", 3, "Did you mean 'mean_return'"),
        ("require:\n  - mean_return < 0\n  - {that: mean_return > 0, where: std < 1}", 5, "name 'std'"),
        ("require: success_rate > 0.5", 3, "Unknown name 'success_rate'"),
        ("require: mean_return", 3, "not a comparison"),
        ("require: true", 3, "must be text"),
        ("episodes: 5\nstudies:\n  a: {study: all_starts}", 3, "Unknown all_starts key 'episodes'"),
        ("studies:\n  a: {study: compare, result: b}", 4, "earlier study"),
        ("studies:\n  a: {}\n  b: {study: compare, result: a}", 5, "two or more policies"),
        ("studies:\n  a: {}\n  b: {envs: {}}", 5, "no envs"),
        (f"studies:\n  a: {{env: {'x' * 300}}}", 4, "Unknown environment"),
        ("studies:\n  a b: {}\n  A/b: {}", 5, "set it apart"),
    ],
)
def test_mistakes_are_placed(read, lines, line, message):
    with pytest.raises(jxr.InputError, match=rf"s\.yaml, line {line}: .*{re.escape(message)}"):
        Execution(StudyFile("s", "", read(BASE + lines)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "env: Thermostat-v0\npolicies: {a: [bang_bang, bang_bang]}\nmetrics: {e: TrackingError}\n"
        "disturbance: [{ActionDelay: {steps: 1}}, {ParameterScale: {tau: 2}}]\nsuccess: truncated",
        BASE + "study: n_by_cell",
        "env: {Olfactory-v0: {scale: 0.2}}\npolicy: cast_and_surge\nstudy: scale_robustness\nscales: [1, 2]",
        "env: gymnasium:CartPole-v1\npolicy: own.py:left\nepisodes: 2",
    ],
    ids=["seeds", "cells", "scales", "host"],
)
def test_the_columns_known_beforehand_are_those_of_the_result(read, tmp_path, text):
    (tmp_path / "own.py").write_text("def left(observation):\n    return 0")
    [study] = read(text, "horizon=3")
    prepared = study.function.prepare(**study.arguments())
    assert prepared.blank().summary.dtypes.equals(prepared.run().summary.dtypes)


def test_too_many_studies_are_refused(read):
    with pytest.raises(jxr.InputError, match="at most 1,000 studies"):
        read(f"{BASE}seeds: {list(range(1001))}")


def test_formulas_follow_python():
    for text in ("-x**2 + 3 / y", "1 < x <= 2 or y != 4", "not x > y", "abs(x - y) * 1e-3"):
        assert Expression(text).evaluate({"x": 2.0, "y": 4.0}, np) == eval(text, {"x": 2.0, "y": 4.0})
    for text in ("9**9**9**9", "~" * 499 + "1"):
        with pytest.raises(jxr.InputError, match="cannot be computed"):
            Expression(text).evaluate({}, np)


@pytest.mark.parametrize(
    ("requirement", "met"),
    [
        ({"that": "rate > 0.5", "where": "condition == 'good'"}, True),
        ({"that": "rate > 0.95", "where": "condition == 'good'"}, False),
        ({"that": "rate > 0.5", "where": "condition == 'invalid'"}, False),
        ({"that": "not rate < 0.5", "where": "condition == 'nan'"}, False),
        ({"that": "rate != 0", "where": "condition == 'nan'"}, False),
        ({"that": "rate > 0.5", "where": "condition == 'absent'"}, False),
        ({"that": "rate", "where": "condition == 'good'"}, False),
        ("rat > 0.5", False),
        ("rate > 0.5", False),
    ],
)
def test_only_what_is_shown_to_hold_is_met(requirement, met):
    summary = pd.DataFrame({"condition": ["good", "invalid", "nan"], "rate": [0.9, 1, np.nan]})
    result = Result({"keys": ["condition"]}, {"summary": summary.assign(invalid=[0, 1, 0])})
    assert Requirement.of(Entry.of(requirement)).judge(result).met is met
