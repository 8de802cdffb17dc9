import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers import FlattenObservationWrapper
from jax import lax

import jaxrobust as jxr
from jaxrobust.policies.formats.saved import graph, operations

ROOT = Path(__file__).parents[1]
OBSERVATIONS = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32) / 4
KEYS = jax.random.split(jax.random.key(0), 64)


def actions(policy):
    return jax.jit(jax.vmap(policy))(OBSERVATIONS, KEYS)


def linear(gain=1.0):
    return jxr.Policy(
        lambda w, x, key: (w["gain"] * x[2] + w["bias"][0] > 0).astype(int),
        {"gain": gain, "bias": np.zeros(2)},
    )


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    original = jxr.load_policy(ROOT / "envs/cartpole/ppo.zip", "CartPole-v1")
    return original, jxr.save_policy(original, tmp_path_factory.mktemp("agent"), "CartPole-v1")


@pytest.mark.slow
def test_a_loaded_policy_acts_samples_and_differentiates_as_the_original(agent):
    original, folder = agent
    loaded = jxr.load_policy(folder, "CartPole-v1")
    assert loaded.name == "ppo"
    assert not any(
        str(folder).encode() in file.read_bytes() for file in folder.rglob("*.*") if file.is_file()
    )
    np.testing.assert_array_equal(actions(loaded), actions(original))
    sampled = actions(jxr.load_policy(folder, deterministic=False))
    np.testing.assert_array_equal(sampled, actions(original.sampled()))
    assert (sampled != actions(loaded)).any()
    slopes = [jax.jit(jax.jacobian(p.logits, 1))(p.params, OBSERVATIONS[0]) for p in (loaded, original)]
    np.testing.assert_allclose(*slopes, rtol=1e-6)


def everything(x, key):
    grid, index = x.reshape(2, 2), jnp.argmax(x)
    image = lax.conv_general_dilated(grid[None, None], jnp.ones((1, 1, 2, 2)), (1, 1), "SAME")
    smooth = [jax.nn.gelu, jax.nn.softplus, jax.nn.silu, jax.nn.softmax, jax.nn.standardize, jax.nn.elu]
    return [
        *(function(x) for function in [*smooth, jnp.sort, jnp.argsort, jnp.round, jnp.cumsum, jnp.flip]),
        *jnp.split(x, 2),
        *jnp.unstack(grid),
        *(grid.T @ grid, jnp.pad(x, 1), jnp.tile(x, 2), jnp.stack([x, x**3]), x[::2], x[index], x % 0.3),
        *(x[np.array([2, 0])], jnp.take(x, jnp.array([1, 9])), x.at[index].set(0), x.at[index].add(1)),
        *(jnp.arange(4) * x.prod(), (x > 0).any() & ~(x > 0).all(), jnp.argmin(x), jnp.clip(x, -jnp.inf, 0)),
        *(
            lax.dynamic_update_slice(x, x[:1], [index]),
            jnp.interp(x, jnp.array([0.0, 1]), jnp.array([2.0, 5])),
        ),
        lax.reduce_window(image, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 1, 1), "SAME"),
        lax.reduce_window(image, 0.0, lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "VALID"),
        lax.switch(index, [jnp.sin, jnp.cos, jnp.tanh], x),
        lax.scan(lambda total, item: (total * item + 1, total), 0.0, x)[1],
        *lax.reduce((x, x), (0.0, -jnp.inf), lambda a, b: (a[0] + b[0], lax.max(a[1], b[1])), (0,)),
        jax.checkpoint(jnp.exp)(x),
        jax.random.normal(jax.random.fold_in(key, 3), (2,)),
        jax.random.randint(jax.random.PRNGKey(index), (), 0, 7),
        jax.vmap(jax.random.uniform)(jax.random.split(key, 3)),
        jax.random.uniform(FIXED_KEY),
    ]


FIXED_KEY = jax.random.key(5)


@pytest.mark.slow
def test_operations_keep_their_meaning_through_json():
    constants, inputs = {}, {"x": OBSERVATIONS[0], "key": KEYS[0]}
    written = json.loads(json.dumps(graph.record(everything, inputs, constants), allow_nan=False))
    graph.check(written)
    both = jax.jit(lambda x, key: (graph.run(written, x=x, key=key, constants=constants), everything(x, key)))
    for ours, theirs in zip(*both(OBSERVATIONS[1], KEYS[1]), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-7)


def test_what_the_format_cannot_hold_is_refused_by_name(tmp_path):
    def looping(x):
        return lax.while_loop(lambda y: y < 1, lambda y: y + 1, x[:1].sum())

    with pytest.raises(jxr.InputError, match="no 'while' operation"):
        jxr.save_policy(looping, tmp_path, "Pendulum-v1")
    with pytest.raises(jxr.InputError, match="an action is one whole number"):
        jxr.save_policy(lambda x: x, tmp_path, "CartPole-v1")
    with pytest.raises(jxr.InputError, match="'tanh' with 'novel'"):
        operations.written_arguments("tanh", {"novel": 1})
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_policy_with_memory_and_constants_gives_the_same_episodes(tmp_path):
    gains = np.array([1.0, 0.5])

    def apply(params, memory, percept, key):
        total = (
            memory["total"] + percept.observation[0] - 0.5 + 0.01 * percept.last_action + percept.last_reward
        )
        drive = gains @ jnp.stack([total, percept.step * params])
        return (drive < 0).astype(int), {"total": total}, {"drive": drive}

    original = jxr.MemoryPolicy(lambda params, key: {"total": 0}, apply, 0.001)
    loaded = jxr.load_policy(jxr.save_policy(original, tmp_path, "Thermostat-v0"), "Thermostat-v0")
    first, second = (jxr.evaluate("Thermostat-v0", p, episodes=8).episodes for p in (original, loaded))
    np.testing.assert_allclose(first[["episode_return", "drive"]], second[["episode_return", "drive"]], 1e-5)


@pytest.mark.slow
def test_a_belief_agent_searches_as_before(tmp_path):
    plume = np.random.default_rng(0).random((5, 6, 9)) * 6e-6
    env, _ = jxr.make("Olfactory-v0", data=plume, data_source_position=(2, 1))
    original = jxr.agents.qmdp(env)
    loaded = jxr.load_policy(jxr.save_policy(original, tmp_path, env), env)
    lengths = [jxr.all_starts(env, each, horizon=30).episodes["length"] for each in (original, loaded)]
    np.testing.assert_array_equal(*lengths)


def test_a_policy_that_only_samples_is_never_passed_off_as_deterministic(tmp_path):
    jxr.save_policy(
        jxr.Policy(lambda _, x, key: jax.random.bernoulli(key).astype(int)), tmp_path, "CartPole-v1"
    )
    assert 10 < actions(jxr.load_policy(tmp_path)).sum() < 54
    with pytest.raises(jxr.InputError, match="sampled actions only"):
        jxr.load_policy(tmp_path, deterministic=True)


@pytest.mark.parametrize(
    ("env_id", "arguments", "changes"),
    [
        ("CartPole-v1", {}, {"masspole": 0.5, "max_steps_in_episode": 77}),
        ("CartPole-v1", {}, {"masspole": 0.5, "total_mass": 1.1}),
        ("Thermostat-v0", {"tau": 2.0}, {"target": 0.7}),
        ("SME-v0", {"n_state_channels": 3, "n_action_channels": 1, "seed": 7, "episode_length": 9}, {}),
        ("Olfactory-v0", {"data": np.ones((2, 4, 5)), "data_source_position": (1, 1), "margins": 2}, {}),
    ],
)
def test_the_environment_comes_back(tmp_path, env_id, arguments, changes):
    env, params = jxr.make(env_id, **arguments)
    params = params.replace(**changes)
    jxr.save_policy(lambda x: 0, tmp_path, env, params=params)
    remade, remade_params = jxr.saved_environment(tmp_path).make()
    assert type(remade) is type(env)
    for ours, theirs in zip(*map(jax.tree.leaves, (remade_params, params)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_an_environment_without_an_id_is_asked_for(tmp_path):
    env = FlattenObservationWrapper(jxr.make("CartPole-v1")[0])
    jxr.load_policy(jxr.save_policy(linear(), tmp_path, env), env)
    with pytest.raises(jxr.InputError, match="cannot be made by id"):
        jxr.saved_environment(tmp_path)
    with pytest.raises(jxr.InputError, match=r"observation in the shape \(4,\), not \(3,\)"):
        jxr.load_policy(tmp_path, "Pendulum-v1")


def test_saving_destroys_nothing_unasked(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for _ in range(2):
        jxr.save_policy(linear(), tmp_path, "CartPole-v1")
    with pytest.raises(jxr.InputError, match="different policy"):
        jxr.save_policy(linear(-1.0), tmp_path, "CartPole-v1")
    assert jxr.load_policy(tmp_path)([0, 0, 1, 0]) == 1
    jxr.save_policy(linear(-1.0), tmp_path, "CartPole-v1", overwrite=True)
    assert jxr.load_policy(tmp_path / "policy.json")([0, 0, 1, 0]) == 0
    assert sorted(file.name for file in tmp_path.iterdir()) == ["notes.txt", "policy.json", "weights"]
    (tmp_path / "policy.json").unlink()
    with pytest.raises(jxr.InputError, match="from other work"):
        jxr.save_policy(linear(), tmp_path, "CartPole-v1", overwrite=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version":1', '"format_version":2', "format 2, which needs a newer"),
        ('"x64":false', '"x64":true', "needs JAX_ENABLE_X64"),
        ('"tanh"', '"pure_callback"', "operation 'pure_callback', which needs a newer"),
        ('"digest":"', '"digest":"0', "weights are not those"),
        ('"graphs"', '"other"', "lacks 'graphs'"),
        ('"%3"', '"%300"', None),
        ("[64,64]", "[64,63]", "damaged"),
        ("{", "", "damaged"),
    ],
)
def test_damage_is_named(agent, tmp_path, old, new, message):
    folder = shutil.copytree(agent[1], tmp_path / "copy")
    manifest = folder / "policy.json"
    manifest.write_text(manifest.read_text().replace(old, new, 1))
    with pytest.raises(jxr.InputError, match=message):
        jxr.load_policy(folder)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_lost_weights_are_named(agent, tmp_path):
    folder = shutil.copytree(agent[1], tmp_path / "copy")
    shutil.rmtree(folder / "weights/d")
    with pytest.raises(jxr.InputError, match="weights cannot be read"):
        jxr.load_policy(folder)
    time.sleep(0.2)  # Orbax's other reads fail in the background.


def test_numbered_checkpoints(tmp_path):
    for step, gain in (9, 1.0), (10, -1.0):
        jxr.save_policy(linear(gain), tmp_path / f"step_{step}", "CartPole-v1")
    assert [jxr.load_policy(tmp_path, checkpoint=n)([0, 0, 1, 0]) for n in (9, 10, None)] == [1, 0, 0]
    with pytest.raises(jxr.InputError, match=r"no checkpoint 3\. The numbered ones are: 9, 10"):
        jxr.load_policy(tmp_path, checkpoint=3)
    (tmp_path / "step_9").rename(tmp_path / "seed_9")
    with pytest.raises(jxr.InputError, match=r"holds saved policies .*seed_9"):
        jxr.load_policy(tmp_path)


def test_a_zoo_run_names_its_environment_and_checkpoints(tmp_path):
    for name in "rl_model_500_steps", "final":
        shutil.copy(ROOT / "envs/cartpole/ppo.zip", tmp_path / f"{name}.zip")
    assert jxr.load_policy(tmp_path, checkpoint=500).name == "rl_model_500_steps"
    with pytest.raises(jxr.InputError, match="does not say which environment"):
        jxr.saved_environment(tmp_path)
    (tmp_path / "final.zip").rename(tmp_path / "ppo-CartPole-v1.zip")
    assert jxr.saved_environment(tmp_path).id == jxr.saved_environment(tmp_path, 500).id == "CartPole-v1"
    header = "!!python/object/apply:collections.OrderedDict\n"
    (tmp_path / "args.yml").write_text(header + "- - - env\n    - Acrobot-v1\n  - - env_kwargs\n    - null\n")
    assert jxr.saved_environment(tmp_path).id == "Acrobot-v1"
    (tmp_path / "args.yml").write_text(header + "- - - env_kwargs\n    - g: 3\n")
    with pytest.raises(jxr.InputError, match="env_kwargs"):
        jxr.saved_environment(tmp_path)


def test_the_shared_zoo_agents_name_their_environments(shared):
    for folder in (shared / "agents").glob("*-v?"):
        assert jxr.saved_environment(folder).id == folder.name.partition("-")[2]


@pytest.mark.slow
def test_loading_imports_no_training_library_and_leaves_logging_alone():
    script = (
        "import sys, logging, jaxrobust; jaxrobust.load_policy(sys.argv[1]);"
        "assert not logging.root.handlers;"
        "assert not {'rejax', 'distrax', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, ROOT / "envs/thermostat/ppo"], check=True)


@jax.custom_jvp
def rounded(x):
    return jnp.round(x)


rounded.defjvp(lambda xs, changes: (rounded(*xs), jnp.cos(xs[0]) * changes[0]))


@jax.custom_vjp
def signs(x, count):
    return jnp.sign(x) * count, count + 1


signs.defvjp(lambda x, count: (signs(x, count), x), lambda x, pulls: (pulls[0] / (1 + x**2), None))


@jax.custom_jvp
def root(x):
    return jnp.sqrt(x)


root.defjvp(lambda xs, changes: (root(*xs), changes[0] / xs[0]))  # Infinite at 0.


@pytest.mark.parametrize(
    "layer", [rounded, lambda x: signs(x, 2)[0], lambda x: rounded(x) + root(lax.stop_gradient(0 * x))]
)
def test_custom_derivatives_are_kept(layer, tmp_path):
    policy = jxr.Policy(lambda w, x, key: layer(w * x).sum(keepdims=True), jnp.array([9.0, -7.0, 5.0]))
    loaded = jxr.load_policy(jxr.save_policy(policy, tmp_path, "Pendulum-v1"))
    (values, gradients), (expected_values, expected) = (
        jax.vmap(jax.value_and_grad(lambda x, each=each: each(x)[0]))(OBSERVATIONS[:, :3])
        for each in (loaded, policy)
    )
    assert np.abs(expected).mean() > 1
    np.testing.assert_array_equal(values, expected_values)
    np.testing.assert_allclose(gradients, expected, rtol=1e-5)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")  # They would be printed.
def test_damaged_weights_give_one_error_and_print_nothing(tmp_path):
    policy = jxr.Policy(lambda w, x, key: sum(w) @ x, [np.full((1, 3), 0.1 * n) for n in range(40)])
    for file in jxr.save_policy(policy, tmp_path, "Pendulum-v1").glob("weights/**/d/*"):
        file.write_bytes(file.read_bytes()[::-1])
    for _ in range(10):  # Whether a read is left over is a race.
        with pytest.raises(jxr.InputError, match="weights cannot be read"):
            jxr.load_policy(tmp_path)


def test_invalid_json_is_reported_with_its_file(tmp_path):
    (tmp_path / "policy.json").write_text('{"format_version": 1,}')
    with pytest.raises(jxr.InputError, match=r"policy\.json is not valid JSON.*line 1"):
        jxr.load_policy(tmp_path)
