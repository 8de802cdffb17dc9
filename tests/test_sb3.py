"""The loader on real agents, the folders that they come in, and damaged files. None of it needs PyTorch."""

import base64
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile

import gymnax
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from jaxrobust import load_policy, make
from jaxrobust.core.errors import InputError
from jaxrobust.policies.formats.pickles import to_array, unpickle
from jaxrobust.policies.formats.sb3 import archive

AGENTS = [
    "a2c-Pendulum-v1",
    "dqn-MountainCar-v0",
    "ppo-Acrobot-v1",
    "ppo-CartPole-v1",
    "ppo-MountainCarContinuous-v0",
    "ppo-Pendulum-v1",
    "sac-MountainCarContinuous-v0",
]
ZOO_CONFIG = (
    "!!python/object/apply:collections.OrderedDict\n- - - policy\n    - MlpPolicy\n  - - {}\n    - {}\n"
)


@pytest.mark.parametrize("agent", AGENTS)
def test_real_agents_give_their_recorded_actions(agent, shared):
    expected = json.loads((shared / "agents" / agent / "expected.json").read_text())
    policy = load_policy(shared / "agents" / agent, expected["env"])
    observations = np.float32(expected["observations"])
    actions = jax.jit(jax.vmap(lambda x: policy.apply(policy.params, x, None)))(observations)
    np.testing.assert_allclose(actions, expected["actions"], atol=2e-5)
    assert policy.name == expected["env"]
    assert (policy.logits is not None) == (actions.dtype == np.int32)
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(policy))


def test_sme_agent_acts_in_the_shape_of_the_environment(shared):
    env, _ = make("SME-v0", n_state_channels=8, n_action_channels=4)
    observation = np.linspace(0, 1, 10)
    original = load_policy(shared / "agents/ppo-sme")(observation[None])
    flat = load_policy(shared / "agents/ppo-sme", env)(observation)
    assert (original.shape, flat.shape) == ((1, 4), (4,))
    np.testing.assert_array_equal(original[0], flat)


@pytest.mark.slow
def test_loading_imports_nothing_that_the_files_name(shared):
    script = (
        "import sys; from jaxrobust import load_policy; load_policy(sys.argv[1]);"
        "assert not {'torch', 'gym', 'stable_baselines3'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, shared / "agents/ppo-Acrobot-v1"], check=True)


# The rest use a linear agent for Pendulum, written here in the formats of Stable-Baselines3 and PyTorch.


def text(value):
    return pickle.dumps(value, 2)[2:-1]


def tensor_record(key, shape, strides):
    storage = b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text(key) + b"tQ"
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + text(0) + text(shape) + text(strides) + b"tR"


def packed(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return buffer.getvalue()


def state_dict(tensors, layouts=()):
    records, members = b"", {}
    for name, values in tensors.items():
        values = np.float32(values)
        layout = dict(layouts).get(name, (values.shape, tuple(step // 4 for step in values.strides)))
        records += text(name) + tensor_record(name, *layout)
        members[f"archive/data/{name}"] = values.tobytes()
    return packed({"archive/data.pkl": b"}(" + records + b"u."} | members)


def entry(value):
    return {":serialized:": base64.b64encode(pickle.dumps(value)).decode()}


LINEAR = {"action_net.weight": [[0.1, 0.2, 0.3]], "action_net.bias": [0.0], "log_std": [0.0]}
TRAINED_RAW = {"_last_obs": entry(np.zeros((1, 3)))}
TRAINED_NORMALIZED = TRAINED_RAW | {"_last_original_obs": entry(np.ones((1, 3)))}


def members(tensors=LINEAR, **data):
    defaults = {
        "policy_class": {"__module__": "stable_baselines3.common.policies"},
        "observation_space": entry(Box(-8, 8, (3,))),
        "action_space": entry(Box(-2, 2, (1,))),
    }
    return {"data": json.dumps(defaults | data), "policy.pth": state_dict(tensors)}


def agent(tensors=LINEAR, **data):
    return packed(members(tensors, **data))


def instance(name, **state):
    fields = b"".join(text(k) + (v if isinstance(v, bytes) else text(v)) for k, v in state.items())
    return b"cstable_baselines3.common." + name + b"\n)\x81}(" + fields + b"ub"


def statistics(mean, size=3):
    arrays = {"mean": np.full(size, float(mean)), "var": np.full(size, 4.0)}
    pickled = {name: pickle.dumps(values, 3)[2:-1] for name, values in arrays.items()}
    moments = instance(b"running_mean_std\nRunningMeanStd", **pickled)
    settings = {"norm_obs": True, "clip_obs": 1.0, "epsilon": 0.0}
    return instance(b"vec_env.vec_normalize\nVecNormalize", obs_rms=moments, **settings) + b"."


@pytest.fixture
def lay_out(tmp_path):
    """Writes files, and returns the path of the first."""

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / next(iter(files))

    return write


RAW, NORMALIZED, UNTRAINED = agent(**TRAINED_RAW), agent(**TRAINED_NORMALIZED), agent()
OWN, OTHER = statistics(1), statistics(5)


@pytest.mark.parametrize(
    "files",
    [
        {"Env.zip": NORMALIZED, "Env/vecnormalize.pkl": OWN, "vecnormalize.pkl": OTHER},
        {"Env.zip": UNTRAINED, "Env/vecnormalize.pkl": OWN, "B.zip": RAW, "B/vecnormalize.pkl": OTHER},
        {"best_model.zip": NORMALIZED, "Env.zip": NORMALIZED, "Env/vecnormalize.pkl": OWN},
        {"rl_model_50_steps.zip": NORMALIZED, "Env/vecnormalize.pkl": OWN},
        {"m_5_steps.zip": NORMALIZED, "m_vecnormalize_5_steps.pkl": OWN, "vecnormalize.pkl": OTHER},
        {"m.zip": NORMALIZED, "vecnormalize.pkl": OWN, "m_vecnormalize_5_steps.pkl": OTHER},
        {"m.zip": UNTRAINED, "vec_normalize.pkl": OWN, "train_eval_metrics.zip": packed({"0.csv": ""})},
        {"m.zip": NORMALIZED, "env.pkl": OWN, "._env.pkl": OTHER, "replay_buffer.pkl": pickle.dumps([])},
        {"s1.zip": NORMALIZED, "s1_vecnorm.pkl": OWN, "s11.zip": NORMALIZED, "s11_vecnorm.pkl": OTHER},
    ],
    ids=" ".join,
)
def test_statistics_are_found(files, lay_out, recwarn):
    # (2, 1, -9) becomes (0.5, 0, -1): less the mean, over the deviation, clipped.
    assert load_policy(lay_out(files))(np.array([2, 1, -9])) == pytest.approx(0.05 - 0.3)
    is_borrowed = next(iter(files)) in ("best_model.zip", "rl_model_50_steps.zip")
    assert any("later in training" in str(each.message) for each in recwarn) == is_borrowed


@pytest.mark.parametrize(
    "files",
    [
        {"m.zip": RAW, "vecnormalize.pkl": OTHER},
        {"m.zip": UNTRAINED, "B.zip": NORMALIZED, "B/vecnormalize.pkl": OTHER, "B_vecnormalize.pkl": OTHER},
        {"m.zip": RAW, "m/config.yml": ZOO_CONFIG.format("normalize", "false")},
        {"m.zip": RAW, "m/config.yml": ZOO_CONFIG.format("frame_stack", 1)},
        {"m.zip": RAW, "config.yml": "of: [another program"},
        {"m.zip": packed({f"m/{k}": v for k, v in members().items()} | {"__MACOSX/m/._policy.pth": ""})},
    ],
    ids=" ".join,
)
def test_agents_without_statistics_act_on_raw_observations(files, lay_out):
    assert load_policy(lay_out(files))(np.ones(3)) == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"m.zip": NORMALIZED}, "trained with VecNormalize.*normalization=False"),
        ({"m.zip": UNTRAINED, "m/config.yml": ZOO_CONFIG.format("normalize", "true")}, "with VecNormalize"),
        ({"m.zip": UNTRAINED, "config.yml": ZOO_CONFIG.format("normalize", "true")}, "with VecNormalize"),
        ({"m.zip": NORMALIZED, "a.pkl": OWN, "b.pkl": OTHER}, r"unclear.*a\.pkl.*b\.pkl"),
        ({"m.zip": NORMALIZED, "n.zip": NORMALIZED, "vecnormalize.pkl": OWN}, "unclear"),
        ({"best_model.zip": UNTRAINED, "m_vecnormalize_5_steps.pkl": OWN}, "unclear"),
        ({"best_model.zip": UNTRAINED, "A/vecnormalize.pkl": OWN, "B/vecnormalize.pkl": OTHER}, "unclear"),
        ({"m.zip": UNTRAINED, "vecnormalize.pkl": OWN[:99]}, "vecnormalize.pkl is damaged"),
        ({"m.zip": UNTRAINED, "vecnormalize.pkl": pickle.dumps({})}, "holds a dict"),
        ({"m.zip": UNTRAINED, "vecnormalize.pkl": statistics(0, size=4)}, r"have shape \(4,\)"),
        ({"m.zip": UNTRAINED, "vecnormalize.pkl": statistics(np.nan)}, "not finite"),
        ({"m.zip": RAW, "m/config.yml": ZOO_CONFIG.format("frame_stack", 4)}, "no stack of 4 frames"),
        ({"best_model.zip": RAW, "Env/config.yml": "env_wrapper: [a.Blur]"}, "trained inside Blur"),
        ({"m.zip": RAW, "m/config.yml": "a: [b"}, "config.yml is damaged"),
        ({"m.zip": b""}, "not a Stable-Baselines3 checkpoint"),
        ({"m.zip": RAW[:-30]}, "damaged"),
        ({"m.zip": RAW[:50] + RAW[58:]}, "damaged.*bytes are missing"),
        ({"m.zip": "version https://git-lfs.github.com/spec/v1\n"}, "not a zip file"),
        ({"m.zip": packed({"notes.txt": ""})}, "no policy.pth"),
        ({"m.zip": packed({"run/m.zip": RAW})}, "Unpack it first"),
        ({"m.zip": packed(members() | {"vecnormalize.pkl": OWN})}, "Unpack it first"),
        ({"m.zip": packed({"data": "{}", "parameters": ""})}, "Stable Baselines 2"),
        ({"m.zip": packed(members(), zipfile.ZIP_BZIP2)}, "other than deflate"),
        ({"m.zip": packed(members() | {"data": "[" * 100_000})}, "damaged"),
        ({"m.zip": packed(members() | {"policy.pth": pickle.dumps(0)})}, "not written by torch.save"),
        ({"m.zip": agent(observation_space=entry(Discrete(10**15)))}, "sizes of its layers and spaces"),
        ({"m.zip": agent(LINEAR | {"gain": [2.0]})}, "tensor 'gain'"),
        ({"m.zip": agent(policy_kwargs={"squash_output": True})}, "squash_output without gSDE"),
        ({"m.zip": agent(policy_kwargs={"activation_fn": "<class '__main__.ReLU'>"})}, "__main__.ReLU"),
    ],
    ids=lambda value: value if isinstance(value, str) else " ".join(value),
)
def test_refusals_name_their_cause(files, cause, lay_out):
    with pytest.raises(InputError, match=cause):
        load_policy(lay_out(files))


def test_normalization_argument_settles_it(lay_out, tmp_path):
    path = lay_out({"m.zip": NORMALIZED, "m/vecnormalize.pkl": OTHER, "elsewhere/stats": OWN})
    assert load_policy(path, normalization=False)(np.ones(3)) == pytest.approx(0.6)
    assert load_policy(path, normalization=tmp_path / "elsewhere/stats")(np.ones(3)) == 0
    with pytest.raises(InputError, match="absent cannot be read"):
        load_policy(path, normalization=tmp_path / "absent")


def test_paths_may_be_folders_or_lack_the_suffix(lay_out, tmp_path):
    lay_out({"Env-v1.2.zip": RAW, "Env-v1.2/args.yml": "", "best_model.zip": RAW, "m_5_steps.zip": RAW})
    assert load_policy(tmp_path).name == load_policy(f"{tmp_path}/Env-v1.2").name == "Env-v1.2"
    lay_out({"second.zip": RAW, "unpacked/policy.pth": "", "empty/notes.txt": ""})
    causes = {
        ".": "several agents",
        "unpacked": "unpacked checkpoint",
        "empty": "no checkpoint",
        "x": "no such",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            load_policy(tmp_path / name)


@pytest.mark.parametrize("argument", [{"path": None}, {"deterministic": "no"}, {"normalization": True}])
def test_arguments_of_the_wrong_type(argument, lay_out):
    with pytest.raises(InputError, match=f"{next(iter(argument))} must be"):
        load_policy(**{"path": lay_out({"m.zip": RAW})} | argument)


def test_spaces_must_fit_the_environment(lay_out):
    path = lay_out({"m.zip": RAW})
    env, params = gymnax.make("Pendulum-v1")
    load_policy(path, env, params=params.replace(max_torque=1.0))
    with pytest.raises(InputError, match=r"observes Box of shape \(3,\), but .* \(4,\)"):
        load_policy(path, "CartPole-v1")
    with pytest.raises(InputError, match=r"one observation of shape \(3,\), not \(5, 3\)"):
        load_policy(path)(np.zeros((5, 3)))
    with pytest.raises(InputError, match=r"from \[-1.\] to \[1.\], but .* from \[-2.\] to \[2.\]"):
        load_policy(lay_out({"m.zip": agent(action_space=entry(Box(-1, 1, (1,))))}), env)


def chooser(bias):
    tensors = {"action_net.weight": np.zeros((3, 3)), "action_net.bias": bias}
    return agent(tensors, action_space=entry(Discrete(3)))


@pytest.mark.parametrize(
    ("logits", "choice"), [([0, 1, 1], 1), ([-np.inf] * 3, 0), ([np.nan, 1, 0], -1), ([1, 0, np.nan], -1)]
)
def test_ties_go_to_the_first_choice_and_nan_to_none(logits, choice, lay_out):
    path = lay_out({"m.zip": chooser(logits)})
    assert (jax.jit(jax.vmap(load_policy(path)))(np.zeros((64, 3))) == choice).all()
    assert (load_policy(path, deterministic=False)(np.zeros(3)) == -1) == (choice == -1)


def test_equal_architectures_share_a_program_with_full_precision(lay_out):
    first, second = (load_policy(lay_out({"m.zip": chooser(bias)})) for bias in ([0, 1, 2], [2, 1, 0]))
    assert jax.tree.structure(first) == jax.tree.structure(second)
    assert hash(first.apply) == hash(second.apply)
    assert "HIGHEST" in str(jax.make_jaxpr(first)(np.zeros(3)))


@pytest.mark.parametrize("layout", [((10**6, 10**6), (0, 0)), ((1, 3), (3, 10**6)), ((1, 3), (3, -1))])
def test_tensors_cannot_reach_beyond_their_data(layout, lay_out):
    files = members() | {"policy.pth": state_dict(LINEAR, {"action_net.weight": layout})}
    with pytest.raises(InputError, match="damaged"):
        load_policy(lay_out({"m.zip": packed(files)}))


def test_oversized_members_are_refused_before_they_are_unpacked(lay_out):
    content = bytearray(RAW)
    size_field = content.rindex(b"PK\x01\x02") + 24
    content[size_field : size_field + 4] = (archive.MAX_WEIGHT_BYTES + 1).to_bytes(4, "little")
    with pytest.raises(InputError, match=r"'policy\.pth' takes .* above the limit"):
        load_policy(lay_out({"m.zip": content}))


def test_code_in_a_checkpoint_is_never_run(lay_out, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    code = MakesFolder()
    assert load_policy(lay_out({"m.zip": agent(lr_schedule=entry(code))}))(np.ones(3)) == pytest.approx(0.6)
    for files in (
        {"m.zip": agent(action_space=entry(code))},
        {"m.zip": packed(members() | {"policy.pth": packed({"archive/data.pkl": pickle.dumps(code)})})},
        {"m.zip": RAW, "m/vecnormalize.pkl": pickle.dumps(code)},
    ):
        with pytest.raises(InputError):
            load_policy(lay_out(files))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_pickled_arrays_keep_their_values(protocol):
    grid = np.arange(24.0).reshape(2, 3, 4)
    for values in grid, grid.T, grid.swapaxes(0, 1), grid.astype(">i4"), grid > 3, np.float32(0.1), 2**40:
        np.testing.assert_array_equal(to_array(unpickle(pickle.dumps(values, protocol))), values)


def test_pickles_that_would_exhaust_the_machine_do_not():
    doubling_key = b")" + b"q\x00h\x00\x86" * 100
    assert unpickle(b"}" + doubling_key + b"Ns.") == {}
    assert unpickle(b"Nr\xff\xff\xff\x7f.") is None
    with pytest.raises(InputError, match="operations"):
        unpickle(b")" + b"\x85" * 10**6 + b".")
