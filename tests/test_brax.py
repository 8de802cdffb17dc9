"""brax's inference functions and checkpoints, against brax itself."""

import functools
import importlib

import jax
import numpy as np
import pytest
from scipy.stats import ks_2samp

import jaxrobust as jxr

statistics = pytest.importorskip("brax.training.acme.running_statistics")


def agent(algorithm, size, folder=None, **options):
    """A function from `deterministic` to its inference function. Its weights and statistics are random."""
    networks, checkpoint = (
        importlib.import_module(f"brax.training.agents.{algorithm}.{x}") for x in ("networks", "checkpoint")
    )
    factory = functools.partial(getattr(networks, f"make_{algorithm}_networks"), **options)
    made, generator = (
        factory(size, 1, preprocess_observations_fn=statistics.normalize),
        np.random.default_rng(0),
    )
    like = (
        {name: np.zeros(shape) for name, shape in size.items()} if isinstance(size, dict) else np.zeros(size)
    )
    batch = jax.tree.map(lambda x: generator.normal(1, 2, (9, *x.shape)).astype(np.float32), like)
    weights = jax.tree.map(
        lambda x: generator.normal(0.1, 0.2, x.shape).astype(np.float32),
        made.policy_network.init(jax.random.key(0)),
    )
    params = statistics.update(statistics.init_state(like), batch), weights
    if folder:
        checkpoint.save(
            folder,
            10,
            (params[0], jax.tree.map(np.zeros_like, weights)),
            config := checkpoint.network_config(size, 1, True, factory),
        )
        checkpoint.save(folder, 200, params, config)
    return functools.partial(networks.make_inference_fn(made), params), batch


@pytest.mark.parametrize("deterministic", [True, False])
def test_an_inference_function_is_passed_as_it_is(deterministic):
    function = agent("ppo", 3)[0](deterministic=deterministic)
    result = jxr.evaluate("Pendulum-v1", jax.jit(function), episodes=2, horizon=5, record=2)
    assert result.settings["actions"] == ("deterministic" if deterministic else "sampled")
    if deterministic:
        expected = function(result.trajectories.filter(regex="^seen").to_numpy(), None)[0]
        np.testing.assert_allclose(result.trajectories[["action_0"]], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "size", "options"),
    [
        ("ppo", 3, {}),
        (
            "ppo",
            {"state": (3,), "privileged": (7,)},
            {"policy_obs_key": "privileged", "activation": jax.nn.elu},
        ),
        ("ppo", 3, {"distribution_type": "normal", "noise_std_type": "log", "mean_clip_scale": 0.5}),
        ("ppo", 3, {"distribution_type": "normal", "state_dependent_std": True}),
        ("sac", 3, {"hidden_layer_sizes": (8, 8), "policy_network_layer_norm": True}),
    ],
)
def test_a_checkpoint_acts_as_its_inference_function(algorithm, size, options, tmp_path):
    make, batch = agent(algorithm, size, tmp_path, **options)
    policy, keys = jxr.load_policy(tmp_path), jax.random.split(jax.random.key(0), 4000)
    np.testing.assert_allclose(jax.vmap(policy)(batch), make(deterministic=True)(batch, None)[0], atol=1e-5)
    one = jax.tree.map(lambda x: x[0], batch)
    ours, theirs = (jax.vmap(f, (None, 0))(one, keys) for f in (policy.sampled(), make(deterministic=False)))
    assert ks_2samp(ours.ravel(), theirs[0].ravel()).pvalue > 1e-3
    assert jxr.load_policy(tmp_path, checkpoint=10)(one) == 0
    with pytest.raises(jxr.InputError, match=r"takes one observation of shape \(\d,\), not \(2,\)"):
        jxr.load_policy(tmp_path, "MountainCarContinuous-v0")
