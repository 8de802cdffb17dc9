"""The scenario language and the `Scenario` class."""

import json

import jax
import numpy as np
import pytest

from jaxrobust.core.errors import InputError
from jaxrobust.scenarios import Scenario
from jaxrobust.scenarios.distributions import FAMILIES

KEY = jax.random.key(3)
TEXT = """\
gravity: ${uniform: -9.8, -8.8}  # m/s²
again: ${gravity}
surface: ${categorical: [wood, "wet, ice", off]}
robot:
  friction: ${categorical: [0.1, 0.7]}
  position: ${gaussian_2d: [0, 100], 1e-3}
  height: ${.position[1]}
  name: arm
objects:
  - {label: "cup_${robot.name}", size: [0.1, ${discrete: 1, 4}]}
dt: 0.02
steps: 200
"""


@pytest.fixture(scope="module")
def lab():
    return Scenario(TEXT, seed=3)


@pytest.mark.slow
def test_resolve_gives_plain_values_and_exact_constants():
    values, drawn = Scenario(TEXT, seed=3).resolve()
    assert json.loads(json.dumps(values)) == values
    assert -9.8 <= values["gravity"] == values.again <= -8.8
    assert values.robot.friction in (0.1, 0.7)
    assert values.robot.height == values.robot.position[1] == pytest.approx(100, abs=0.01)
    assert (values.dt, values.steps, values.objects[0].label) == (0.02, 200, "cup_arm")
    assert list(drawn) == ["gravity", "surface", "robot.friction", "robot.position", "objects[0].size[1]"]
    assert drawn["robot.position"] == {"value": values.robot.position, "distribution": "gaussian_2d"}


def test_sample_layout(lab):
    assert jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", lab.sample(KEY, 256)) == {
        "gravity": "float32[256]",
        "again": "float32[256]",
        "surface": "int32[256]",
        "robot": {"friction": "float32[256]", "position": "float32[256, 2]", "height": "float32[256]"},
        "objects": [{"size": "float32[256, 2]"}],
        "dt": "float32[256]",
        "steps": "int32[256]",
    }
    assert lab.labels == {"surface": ("wood", "wet, ice", "off")}
    assert lab.dimensions[2:] == (
        "robot.friction",
        "robot.position[0]",
        "robot.position[1]",
        "objects[0].size[1]",
    )
    leaves = {leaf.path: leaf for leaf in lab.leaves}
    assert [path for path, leaf in leaves.items() if leaf.shape is None] == ["robot.name", "objects[0].label"]
    assert (leaves["dt"].random, leaves["again"].random, leaves["robot.position"].shape) == (
        False,
        True,
        (2,),
    )
    size = leaves["objects[0].size"]
    assert (size.keys, size.least.tolist(), size.most.tolist()) == (
        ("objects", 0, "size"),
        [0.1, 1],
        [0.1, 3],
    )


def test_resolve_walks_through_the_rows_of_sample(lab):
    scenario = Scenario().init(scenario=TEXT, seed=3)
    rows = [scenario.resolve()[0] for _ in range(512)][256:]
    sample = lab.sample_at(KEY, np.arange(256, 512))
    assert [row.gravity for row in rows] == sample["gravity"].tolist()
    assert [row.surface for row in rows] == [lab.labels["surface"][i] for i in sample["surface"].tolist()]
    assert Scenario(TEXT).resolve() != Scenario(TEXT).resolve()


@pytest.mark.slow
def test_sample_is_pure_and_rows_stand_alone(lab):
    whole = lab.sample(KEY, 256)
    picked = np.array([[255, 0], [7, 7]])
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[picked], b), whole, lab.sample_at(KEY, picked))
    keys = jax.numpy.stack([KEY, jax.random.key(4)])
    mapped = jax.jit(jax.vmap(lambda sampler, key: sampler.sample(key, 256), (None, 0)))(lab.sampler, keys)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b[0]), whole, mapped)
    assert (mapped["gravity"][0] != mapped["gravity"][1]).mean() > 0.99


@pytest.mark.slow
def test_references_repeat_and_keys_are_independent():
    same = "${truncated_gaussian: 1, 0.3, 0, 2}"
    first = Scenario({"a": same, "b": same, "c": "${a}"}).sample(KEY, 4096)
    np.testing.assert_array_equal(first["c"], first["a"])
    assert abs(np.corrcoef(first["a"], first["b"])[0, 1]) < 0.06
    grown = Scenario({"new": same, "b": same, "z": "${bernoulli: 0.5}", "a": same}).sample(KEY, 4096)
    np.testing.assert_array_equal([grown["a"], grown["b"]], [first["a"], first["b"]])


def test_reference_forms():
    scenario = Scenario(r"""
        a: {x: [1, 2], inner: {up: ${..x.1}, beside: ${.up}}}
        copy: ${a}
        through: ${copy.x[0]}
        dotted.key: 5
        other: ${ dotted.key }
        text: '\${a} is ${through}'
    """)
    values = scenario.resolve()[0]
    assert values["copy"] is not values.a
    assert values["copy"] == values.a == {"x": [1, 2], "inner": {"up": 2, "beside": 2}}
    assert (values.through, values.other, values.text) == (1, 5, "${a} is 1")
    assert scenario.sample(KEY, 2)["other"].tolist() == [5, 5]


@pytest.mark.slow
def test_vector_forms():
    scenario = Scenario("""
        a: ${uniform_1d: 2, 2}
        b: ${discrete_3d: [1, 2, 3], [2, 3, 3], [false, false, true]}
        c: ${categorical_1d: [x]}
        d: ${categorical_2d: [[1, 2], [3, 4]], [[0, 1], [1, 0]]}
    """)
    assert scenario.resolve()[0] == {"a": [2.0], "b": [1, 2, 3], "c": ["x"], "d": [2, 3]}
    assert jax.tree.map(np.shape, scenario.sample(KEY, 256)) == {
        "a": (256, 1),
        "b": (256, 3),
        "c": (256, 1),
        "d": (256, 2),
    }


def test_other_numbers_compile_nothing(lab, caplog):
    lab.sample(KEY, 256)
    other = TEXT.replace("-9.8, -8.8", "1, 2").replace("0.02", "0.5").replace("1, 4", "0, 1e3")
    key = jax.random.key(9)
    with jax.log_compiles():
        Scenario(TEXT).sample(KEY, 256)
        assert np.asarray(Scenario(other).sample(key, 256)["gravity"]).min() >= 1
        assert "Compiling" not in caplog.text
        Scenario("novel: 1").sample(key, 256)
        assert "Compiling" in caplog.text


def test_every_source_gives_the_same_scenario(tmp_path, lab):
    path = tmp_path / "lab.yaml"
    path.write_text(TEXT, "utf-8-sig", newline="\r\n")
    expected = Scenario(lab, seed=1).resolve()
    compact = TEXT.replace("uniform: -9.8, ", "uniform:-9.8,")
    for source in (path, str(path), lab.template, Scenario(lab.template).yaml, compact):
        assert Scenario(source, seed=1).resolve() == expected
    assert Scenario({"a": np.float32(0.5), "b": (np.arange(2),)}).template == {"a": 0.5, "b": [[0, 1]]}
    path.write_text("")
    with pytest.raises(InputError, match="is empty"):
        Scenario(path)
    assert Scenario().resolve() == ({}, {})
    assert Scenario("# nothing").sample(KEY, 3) == {}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("${uniform: 2, 1}", "reversed"),
        ("${uniform: 2}", "max is missing"),
        ("${uniform: 0,5,1,5}", "4 arguments"),
        ("${gaussian: 0,5, 1}", "one number or two"),
        ("${unifrom: 0, 1}", "Did you mean 'uniform'"),
        ("${normal: 0, 1}", "Did you mean 'gaussian'"),
        ("${normal(0, 1)}", "Did you mean 'gaussian'"),
        ("${Normal_2d: 0, 1}", "Did you mean 'gaussian_2d'"),
        ("${truncated_normal: 0, 1, 0, 1}", "Did you mean 'truncated_gaussian'"),
        ("${randint: 0, 4}", "Did you mean 'discrete'"),
        ("${lognormal: 0, 1}", "Choose from"),
        ("'{uniform: 0, 1}'", r"The \$ is missing"),
        ("${oc.env: HOME}", "Unknown distribution"),
        ("${uniform: 0, one}", "must be a number"),
        ("${uniform: 0, true}", "finite number"),
        ("${uniform: 0, .inf}", "finite number"),
        ("${uniform: [0, 1], [1, 2]}", "add _2d"),
        ("${uniform_2d: [0, 0, 0], [1, 1]}", "2 entries"),
        ("${uniform 0, 1}", "colon"),
        ("$(uniform:0,1)", "looks like a distribution"),
        ("${log_uniform: 0, 1}", "above 0"),
        ("${gaussian: 0, -1}", "at least 0"),
        ("${truncated_gaussian: 0, 0, 1, 2}", "above 0"),
        ("${bernoulli: 1.5}", "at most 1"),
        ("${categorical: a, b}", "must be a list"),
        ("${categorical: [a, b], [1]}", "2 choices need as many weights"),
        ("${categorical: [a, b], [0, 0]}", "one weight"),
        ("${categorical: [a, b], [2, -1]}", "at least 0"),
        ("${discrete: 1, 1}", "excluded"),
        ("${discrete: 0, 2.5}", "whole number"),
        ("${discrete: 0, 1e10}", "at most 2,147,483,648"),
        ("${discrete: 0, 5, 1}", "true"),
        ("${discrete: 0, ${wind}}", "whole number"),
        ("${gaussian: 0, ${wind}}", "at least 0.*wind, from -1 to 1"),
        ("${uniform: 0, ${wind}}", "reversed"),
        ("${wnid}", "Did you mean 'wind'"),
        ("${wind.speed}", "leads nowhere"),
        ("${wind} * 2", "whole value"),
        ("${robot}", "cycle: robot -> robot.mass -> robot"),
        ("1e39", "too large"),
    ],
)
def test_errors_give_path_line_and_cause(value, cause):
    with pytest.raises(InputError, match=rf"^Scenario, line 3: robot\.mass: .*{cause}"):
        Scenario(f"wind: ${{uniform: -1, 1}}\nrobot:\n  mass: {value}")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_forgotten_dollar_is_named(family):
    with pytest.raises(InputError, match=rf"line 2: The \$ is missing.*{family}"):
        Scenario(f"a: 1\nb: {{{family}: 0, 1}}")


def looped():
    data = {}
    data["self"] = data
    return data


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"a": [{"b": "${uniform: 1, 0}"}]}, r"key a\[0\]\.b: .*reversed"),
        ({"a": "${uniform: 0, 1"}, "not closed"),
        ({"a": object()}, "not object"),
        ({"a": {"b": 1}, "a.b": 2}, "same dotted path"),
        ("just words", "must be a mapping"),
        ("missing.yaml", "Cannot read missing.yaml"),
        (looped(), "nested deeper"),
        ({"a": np.zeros(10**7)}, "limit of 50,000"),
        ({"a0": 1} | {f"a{i + 1}": [f"${{a{i}}}"] * 9 for i in range(20)}, "limit of 50,000"),
        ({"a0": "x"} | {f"a{i + 1}": f"${{a{i}}}" * 9 for i in range(20)}, "characters"),
        ({f"a{i}": f"${{a{i + 1}}}" for i in range(2000)}, "nested deeper"),
        ({"a": "${bernoulli: " * 500 + "1" + "}" * 500}, "limit"),
        ({"a": ["${uniform_3d: 0, 1}"] * 400}, "limit of 1,000"),
    ],
)
def test_bad_sources(source, cause):
    with pytest.raises(InputError, match=cause):
        Scenario(source)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: s.sample(0, 4), "JAX key"),
        (lambda s: s.sample(KEY, 0), "at least 1"),
        (lambda s: s.sample(KEY, 4, "sobel"), "'sobol'"),
        (lambda s: jax.jit(s.sample)(KEY, 4), "static"),
        (lambda s: s.sample_at(KEY, [-1]), "whole numbers"),
        (lambda s: s.sample_at(KEY, [0.5]), "whole numbers"),
        (lambda s: s.from_unit([0.5]), "shape"),
        (lambda s: s.from_unit([2] * 6), "between 0 and 1"),
        (lambda s: Scenario(s, seed=-1), "seed"),
    ],
)
def test_bad_arguments(lab, call, cause):
    with pytest.raises(InputError, match=cause):
        call(lab)
