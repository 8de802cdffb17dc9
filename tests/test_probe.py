import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxrobust as jxr

ENV, PARAMS = jxr.make("SME-v0", n_state_channels=3, n_action_channels=2)


def middle(observation):
    return 0.5 + observation[-2:]  # Probes show zeros there.


def test_scores_are_exact_and_probes_lie_where_they_should():
    result = jxr.probe(ENV, middle, probes=20_001, channel_min=-1, channel_max=2, wd_weight=0.25)
    optimal = special.ndtr((result.states - 0.5) @ PARAMS.layers[0])
    np.testing.assert_allclose(result.optimal_actions, optimal, atol=1e-5)
    np.testing.assert_array_equal(result.actions, np.full((20_001, 2), 0.5))
    np.testing.assert_allclose(result.scores, np.maximum(0, 1 - 4 * abs(optimal - 0.5).mean(1)), atol=1e-5)
    assert result.summary.probes.to_dict() == {"within": 5000, "outside": 15_001}
    assert result.summary.mean_score["within"] == pytest.approx(result.scores[:5000].mean())
    assert result.summary.mean_regret["outside"] == pytest.approx(result.regrets[5000:].mean())
    distance = np.maximum(-result.states, result.states - 1).max(1).clip(0)
    np.testing.assert_allclose(result.distances, distance, atol=1e-6)
    assert stats.kstest(result.states[:5000].ravel(), "uniform").pvalue > 0.001
    assert stats.kstest(distance[5000:], "uniform").pvalue > 0.001
    far = result.by_distance.iloc[-1]
    assert far.mean_score == pytest.approx(result.scores[distance >= 0.8].mean(), abs=1e-4)


@pytest.mark.parametrize(("least", "most"), [(-0.2, 2), (-1, 1), (0, 1.5)])
def test_unequal_bounds_are_kept(least, most):
    result = jxr.probe(ENV, middle, probes=20_000, channel_min=least, channel_max=most, wd_weight=0)
    assert least - 1e-6 <= result.states.min() < least + 0.01
    assert most - 0.01 < result.states.max() <= most + 1e-6
    assert stats.kstest(result.distances, "uniform", (0, max(-least, most - 1))).pvalue > 0.001


def test_with_no_room_outside_every_probe_is_within():
    result = jxr.probe(ENV, middle)
    assert result.summary.probes.tolist() == [10_000, 0]
    assert stats.kstest(result.states.ravel(), "uniform").pvalue > 0.001
    assert result.by_distance.empty


@pytest.mark.slow
def test_disturbances_and_the_pure_form():
    optimal, biases = jxr.agents.optimal(ENV), jxr.sweep(jxr.ActionBias, offset=[0.05, 0.1])
    result = jxr.probe(ENV, optimal, biases, probes=100, channel_max=2, seed=4)
    np.testing.assert_allclose(result.summary.mean_score, np.repeat([1, 0.8, 0.6], 2), atol=1e-5)
    assert result.summary.loc[("ActionBias(offset=0.1)", "outside"), "difference"] == pytest.approx(-0.4)
    noise = jxr.ObservationNoise(0.1)
    noisy = jxr.probe(ENV, optimal, noise, probes=100, channel_max=2, seed=4)
    pure = jax.jit(lambda key: jxr.probe_scores(key, ENV, PARAMS, optimal, noise, probes=100, channel_max=2))
    scores = pure(jax.random.key(4))
    np.testing.assert_allclose(scores.scores, noisy.scores, atol=1e-5)
    np.testing.assert_allclose([scores.within, scores.outside], noisy.summary.mean_score, atol=1e-5)
    np.testing.assert_array_equal(noisy.states, result.states)
    assert scores.within < 0.8


@pytest.mark.slow
def test_invalid_actions_are_counted_and_spoil_no_other_probe():
    result = jxr.probe(ENV, lambda o: jnp.where(o[0] > 1, jnp.nan, 0.5) + o[-2:], channel_max=2)
    assert result.summary.invalid.tolist() == [0, (result.states[:, 0] > 1).sum()]
    assert result.summary.mean_score.notna().all()


@pytest.mark.slow
def test_the_trained_agent_scores_as_in_sme_rl(shared):
    expected = json.loads((shared / "agents/ppo-sme.json").read_text())
    env, _ = jxr.make("SME-v0", **expected["config"])
    policy = jxr.load_policy(shared / "agents/ppo-sme.zip", env)
    result = jxr.probe(env, policy, probes=100_000, channel_min=-1, channel_max=2)
    np.testing.assert_allclose(
        result.summary.mean_score, [expected["within"], expected["outside"]], atol=0.005
    )
    np.testing.assert_allclose(
        result.by_distance.mean_score, list(expected["outside_by_distance"].values()), atol=0.012
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "Thermostat-v0"}, "SME"),
        ({"channel_min": 0.5}, "channel_min must be at most 0"),
        ({"wd_weight": 2}, "wd_weight"),
        ({"probes": 10**11}, "probes must be at most"),
        ({"disturbance": jxr.ActionImpulse(1, time=3)}, "past the horizon"),
        ({"disturbance": jxr.ParameterScale(transition_bias=2)}, "never reads"),
        ({"disturbance": jxr.ObservationDelay(2)}, "single decision"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(jxr.InputError, match=message):
        jxr.probe(**({"env": ENV, "policy": middle} | arguments))
