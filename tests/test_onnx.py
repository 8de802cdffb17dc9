"""ONNX files as other exporters lay them out, and damaged ones."""

import contextlib
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from strategies import damaged, seeded

import jaxrobust as jxr

onnx = pytest.importorskip("onnx")


def model(inputs, outputs, body, opset=17):
    """In ONNX's own text format, with a 3×2 matrix `w`."""
    header = f'<ir_version: 9, opset_import: ["" : {opset}]>'
    return onnx.parser.parse_model(
        f"{header} g ({inputs}) => ({outputs}) <float[3,2] w = {{1,2,3,4,5,6}}> {{{body}}}"
    )


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, *arguments, **options):
        (tmp_path / "p.onnx").write_bytes(
            content if isinstance(content, bytes) else content.SerializeToString()
        )
        return jxr.load_policy(tmp_path / "p.onnx", *arguments, **options)

    return write_and_load


SUM = "s = ReduceMax <axes = [1]> (x)"
TWO = model("float[N,3] x", "float[N,1] a, float[N,1] b", f"{SUM} a = Neg(s) b = Abs(s)")


def test_one_of_several_outputs_is_chosen_by_size_by_name_or_by_the_user(load):
    by_size = model("float[N,3] x", "float[N,2] a, float[N,1] b", f"{SUM} a = MatMul(x, w) b = Abs(s)")
    by_name = model(
        "float[N,3] x", "float[N,1] value, float[N,1] actions", f"{SUM} value = Neg(s) actions = Abs(s)"
    )
    for policy in load(by_size, "Pendulum-v1"), load(by_name), load(TWO, output="b"), load(TWO, output=1):
        assert policy([1.0, 2, 0]).tolist() == [2]
    with pytest.raises(jxr.InputError, match=r"could be the action: \['a', 'b'\].*output="):
        load(TWO, "Pendulum-v1")


@pytest.mark.slow
def test_unitys_layout_with_masks_constants_state_and_a_sampled_output(load):
    inputs = "float[N,2] obs_0, float[N,1] obs_1, float[N,1] action_masks, float[N,1,1] recurrent_in"
    outputs = (
        "float[1] version_number, float[N,1] continuous_actions, float[N,1] deterministic_continuous_actions"
    )
    body = f"""version_number = Constant <value = float[1] {{3}}> ()
    x = Concat <axis = 1> (obs_0, obs_1) {SUM}
    recurrent_out = Add(recurrent_in, s) mean = Flatten(recurrent_out) noise = RandomNormalLike(mean)
    continuous_actions = Add(mean, noise) deterministic_continuous_actions = Mul(mean, action_masks)"""
    unity = model(inputs, f"{outputs}, float[N,1,1] recurrent_out", body)
    steps = jxr.evaluate("Pendulum-v1", load(unity), episodes=2, horizon=4, record=2).trajectories
    sums = steps.filter(regex="^seen").max(axis=1).groupby(steps["episode"]).cumsum()
    np.testing.assert_allclose(steps["action_0"], sums, rtol=1e-5)
    with pytest.raises(jxr.InputError, match=r"RandomNormalLike, which is not supported. It samples"):
        load(unity, output="continuous_actions")


@pytest.mark.slow
def test_scores_behind_a_choice_are_its_logits(load):
    body = "z = Concat <axis = 1> (x, x, x) q = MatMul(z, w) p = Softmax(q) a = ArgMax <axis = 1> (p)"
    policy = load(model("float[N,1] x", "int64[N,1] a", body), "Thermostat-v0")
    assert policy([0.1]) == 1 and policy([np.nan]) == -1
    np.testing.assert_allclose(policy.logits(policy.params, [0.1]), [0.9, 1.2], rtol=1e-6)
    drawn = jax.vmap(lambda key: policy.sampled()([0.1], key))(jax.random.split(jax.random.key(0), 20_000))
    assert drawn.mean() == pytest.approx(1 / (1 + np.exp(-0.3)), abs=0.015)


def test_a_dicts_entries_go_to_the_inputs_of_their_names(load):
    policy = load(model("float[N,3] arm, float[N,3] goal", "float[N,3] a", "a = Sub(goal, arm)"))
    assert policy({"goal": np.ones(3), "arm": np.arange(3.0), "other": 0}).tolist() == [1, 0, -1]


def external(location, **place):
    content = model("float[N,3] x", "float[N,2] a", "a = MatMul(x, w)")
    [tensor] = content.graph.initializer
    tensor.ClearField("float_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **place}.items():
        tensor.external_data.add(key=key, value=str(value))
    return content


def test_external_weights_are_read_only_from_its_own_folder(load, tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("elsewhere") / "w.data"
    for file in outside, tmp_path / "w.data":
        file.write_bytes(np.ones(6, np.float32).tobytes())
    (tmp_path / "link").symlink_to(outside)
    assert load(external("w.data"))(np.ones(3)).tolist() == [3, 3]
    for location in outside, f"../{outside.parent.name}/w.data", "link":
        with pytest.raises(jxr.InputError, match="outside its own folder"):
            load(external(location))
    for place, message in ({"length": 2**40}, "above the limit"), ({"offset": 8}, "damaged"):
        with pytest.raises(jxr.InputError, match=message):
            load(external("w.data", **place))


def simple(body, opset=17):
    return model("float[N,3] x", "float[N,3] a", body, opset)


HUGE = "n = Constant <value = int64[2] {100000, 100000}> ()"
DOUBLING = "c0 = Constant <value = int64[1] {1}> () " + " ".join(
    f"c{n + 1} = Concat <axis = 0> (c{n}, c{n})" for n in range(60)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no graph"),
        (b"version https://git-lfs.github.com/spec/v1\n", "damaged"),
        (simple("a = Det(x)"), "operation Det"),
        (simple("a = my.domain.Relu(x)"), "operation my.domain.Relu"),
        (simple("a = Add(x, a)"), "depends on itself"),
        (simple("b = Relu(a) a = Add(x, b)"), "depends on itself"),
        (simple("b = Relu(x)"), "never computed"),
        (simple("a = Relu(w)"), "depends on an observation"),
        (simple("a = MatMul(w, x)"), "damaged.*the MatMul that gives 'a' fails"),
        (simple("a = Relu(x)", opset=99), "opset 99"),
        (simple(f"{HUGE} c = ConstantOfShape(n) a = Add(x, c)"), "more than 268,435,456"),
        (simple(f"{HUGE} a = Tile(x, n)"), "more than 268,435,456"),
        (simple(f"{DOUBLING} a = Add(x, c60)"), "more than 268,435,456"),
        (simple("a = Relu(x) " * 20_001), "more than 20,000 operations"),
        (external("absent.data"), "not beside it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(content, message, load):
    with pytest.raises(jxr.InputError, match=message):
        load(content)


@pytest.mark.slow
@seeded(300)
@given(
    damaged(
        model(
            "float[N,3] x",
            "float[N,1] a",
            f"y = Gemm(x, w) z = Tanh(y) {SUM.replace('(x)', '(z)')} a = Neg(s)",
        ).SerializeToString()
    )
)
def test_a_damaged_file_is_refused_or_gives_an_action(content):
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(jxr.InputError):
        (path := Path(folder, "p.onnx")).write_bytes(content)
        assert jxr.load_policy(path, "Pendulum-v1")(np.ones(3)).shape == (1,)
