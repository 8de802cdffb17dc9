"""Seeded property tests: any study file is read or refused, and a valid one equals its Python call."""

import copy
import functools
import operator
import re
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from strategies import damaged, seeded

import jaxrobust as jxr
from jaxrobust.cli.entries import Entry
from jaxrobust.cli.execution import Execution
from jaxrobust.cli.study_file import StudyFile
from jaxrobust.core.documents import parse_yaml, to_yaml

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

THERMOSTAT = "env: Thermostat-v0\npolicy: bang_bang\n"
DRAWN = THERMOSTAT + "scenario: {tau: '${uniform: 2, 4}'}\n"
PLUME = "env: {Olfactory-v0: {scale: 0.2}}\npolicy: {cast_and_surge: {}}\n"
VALID = [
    """\
title: Every key
description: of an evaluation
env: {Thermostat-v0: {tau: 2}}
params: {tau: 3}
policies: {a: [bang_bang, bang_bang]}
episodes: 8
seed: 1
horizon: 5
baseline: true
record: 1
disturbance:
  - ActionDelay: {steps: 2}
  - chain:
      - grid: {ParameterScale: {tau: [1, 2]}}
      - sweep: {ObservationNoise: {std: [1e-1], channels: [[0]]}}
success: abs(observation[0]) < 1 and truncated
metrics:
  heat: {Sum: action}
  back: {RecoveryTime: {tolerance: 0.1, error: state.temperature}}
require:
  - {that: success_rate > 0.5, where: std <= 0.1}
""",
    THERMOSTAT + "scenario: {a: '${uniform: 2, 4}'}\nmapping: {a: tau}\nsampling: sobol\nepisodes: 8\n",
    """\
envs: [Thermostat-v0]
policies: {a: bang_bang, b: bang_bang}
studies:
  first: {study: all_starts, seeds: [0], repeats: 2, starts: {temperature: [0, 1]}}
  ranks: {study: compare, result: first, reference: a}
""",
    THERMOSTAT + "study: n_by_cell\ncell_width: 0.5\nn_by_cell: 2\n",
    """\
study: probe
env: {SME-v0: {n_state_channels: 2, n_action_channels: 1}}
policy: optimal
probes: 8
channel_min: -1
wd_weight: 0.5
""",
    THERMOSTAT
    + """\
study: breaking_point
disturbance: {sweep: {ObservationNoise: {std: [0, 1]}}}
against: {sweep: {ObservationDelay: {steps: [0, 1]}}}
measure: return
worse: lower
threshold: -3
""",
    DRAWN + "study: worst_case\nepisodes: 4096\nmeasure: return\n",
    DRAWN + "study: failure_probability\nepisodes: 20000\nmargin: 1 - state.temperature\n",
    DRAWN + "study: sensitivity\nepisodes: 4096\n",
    PLUME + "study: shape_robustness\nmultipliers: [[1, 1]]\n",
    PLUME + "study: scale_robustness\nscales: [1]\n",
]
ODD = [
    *(None, True, 0, -1, 1.5, 10**30, 1e-300, float("inf"), float("nan")),
    *("", "word", "a\0b", "é" * 300, "absent.py:f", "${open", "1 +", "reward"),
    *([], [[]], [None], [1, [2]], ["a", 1], {}, {"": None}, {"a": {"b": [1]}}, {"sweep": 1}),
]


def places(data, keys=()):
    """The way to every value."""
    inside = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    for key, value in inside:
        yield (*keys, key)
        yield from places(value, (*keys, key))


def at(data, keys):
    return functools.reduce(operator.getitem, keys, data)


def changed(data, keys, value):
    data = copy.deepcopy(data)
    at(data, keys[:-1])[keys[-1]] = value
    return data


def override_of(keys, value):
    listed = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=10**6)
    return f"{'.'.join(map(str, keys))}={listed.strip()[1:-1]}"


def checked(content, *overrides):
    """The studies of a file, after all that `jaxrobust run --check` does."""
    Path("s.yaml").write_bytes(content)
    file = StudyFile.of(Entry.read(Path("s.yaml")), "s", overrides)
    Execution(file)
    return file.studies


def is_read_or_refused(content, *overrides):
    try:
        checked(content, *overrides)
    except jxr.InputError as error:
        place = "|".join([r"s\.yaml(, line \d+)?: ", *(f"'?{re.escape(text[:20])}" for text in overrides)])
        assert re.match(place, str(error)) and "\n" not in str(error)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize("text", VALID, ids=range(len(VALID)))
def test_the_files_that_are_damaged_below_are_valid(text):
    assert checked(text.encode())


@seeded(500)
@given(st.sampled_from(VALID).flatmap(lambda text: damaged(text.encode())))
def test_a_damaged_file_is_read_or_refused(content):
    is_read_or_refused(content)


STUDIES = [parse_yaml(text) for text in VALID]
VALUES = st.sampled_from(ODD) | st.sampled_from([at(data, keys) for data in STUDIES for keys in places(data)])
PLACES = st.sampled_from([(data, keys) for data in STUDIES for keys in places(data)])
NAMES = st.sampled_from(sorted({keys[-1] for data in STUDIES for keys in places(data)}, key=str))


@seeded(500)
@example((STUDIES[6], ("env",)), True, "mapping", False)
@given(PLACES, VALUES, st.none() | NAMES, st.booleans())
def test_a_misplaced_value_is_read_or_refused(place, value, name, as_override):
    """In place of another, or beside it under a key from elsewhere."""
    data, keys = place
    if name is not None and isinstance(at(data, keys[:-1]), dict):
        keys = (*keys[:-1], name)
    if as_override:
        is_read_or_refused(to_yaml(data).encode(), override_of(keys, value))
    else:
        is_read_or_refused(to_yaml(changed(data, keys, value)).encode())


@st.composite
def disturbances(draw, kinds):
    """As a study file has it, and as Python does."""
    kind, field, values = draw(kinds)
    form, values = (
        draw(st.sampled_from([None, "sweep", "grid"])),
        draw(st.lists(values, min_size=2, max_size=2)),
    )
    if form is None:
        return {kind.__name__: {field: values[0]}}, kind(**{field: values[0]})
    fields = {field: values, "start": [0, 2]}
    return {form: {kind.__name__: fields}}, getattr(jxr, form)(kind, **fields)


STRENGTHS = st.sampled_from([0, 1e-5, 0.25, 1])
FAULTS = disturbances(
    st.sampled_from(
        [
            (jxr.ObservationNoise, "std", STRENGTHS),
            (jxr.RandomAction, "probability", STRENGTHS),
            (jxr.ActionDelay, "steps", st.integers(0, 3)),
            (jxr.ParameterScale, "tau", st.floats(0.5, 2)),
        ]
    )
)
FORMULAS = {
    "truncated": lambda step: step.truncated,
    "abs(state.temperature - 0.5) < 0.1": lambda step: abs(step.state.temperature - 0.5) < 0.1,
    "not observation[0] > params.target": lambda step: step.observation[0] <= step.params.target,
}
PLAIN = st.fixed_dictionaries(
    {"episodes": st.integers(1, 20), "horizon": st.integers(4, 12)},
    optional={
        "seed": st.integers(0, 2**32 - 1),
        "baseline": st.booleans(),
        "params": st.fixed_dictionaries({"target": st.floats(0.25, 0.75)}),
        "scenario": st.just({"band": "${uniform: 0, 2e-1}"}),
    },
)


@settings(seeded(8), phases=[Phase.generate])  # Each example compiles, so shrinking would take minutes.
@given(PLAIN, st.lists(FAULTS, min_size=1, max_size=2), st.sampled_from(list(FORMULAS)), st.data())
def test_a_valid_file_gives_the_tables_of_its_python_call(plain, faults, formula, data):
    written, made = map(list, zip(*faults, strict=True))
    if data.draw(st.booleans()):
        written, made = {"chain": written}, jxr.chain(*made)
    study = plain | {"env": "Thermostat-v0", "policy": "bang_bang", "disturbance": written}
    study |= {"success": formula, "metrics": {"heat": {"Sum": "action"}}}
    moved = data.draw(st.sampled_from(sorted(study)))
    override = override_of([moved], study.pop(moved))
    text = yaml.safe_dump(study, default_flow_style=data.draw(st.booleans()), sort_keys=False)
    [read] = checked(text.encode(), override)

    policy = jxr.agents.bang_bang("Thermostat-v0", plain.get("params"))
    measures = {"success": FORMULAS[formula], "metrics": {"heat": jxr.measures.Sum(lambda step: step.action)}}
    expected = jxr.evaluate("Thermostat-v0", policy, made, **plain, **measures)
    for name, table in read.function(**read.arguments()).tables.items():
        pd.testing.assert_frame_equal(table, expected.tables[name], check_like=True, check_exact=True)
