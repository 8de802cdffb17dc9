"""A disturbance that changes no episode never reads as robustness."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments.classic_control import pendulum

import jaxrobust as jxr

SWING = {"horizon": 20, "episodes": 16}


def pump(observation):
    return 0.5 * observation[2:]


def balance(observation):
    return (observation[2] + 0.3 * observation[3] + 0.03 * observation[1] > 0).astype(int)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Pendulum-v1", "gymnasium:Pendulum-v1"])
def test_a_table_tells_no_effect_from_zero_strength_and_from_a_small_one(env, tmp_path):
    conditions = [
        jxr.ObservationNoise(0.0),
        jxr.ObservationNoise(1e-3),
        jxr.ParameterScale(max_speed=10),  # It is read on every step, and never reached.
        jxr.ObservationBias(5.0, channels=[0]),
        jxr.ObservationDropout(0.0),
    ]
    result = jxr.evaluate(env, lambda o: -pump(o), conditions, horizon=5, episodes=16, out=tmp_path)
    summary = result.summary
    assert summary["no_effect"].tolist() == [False, False, False, True, True, False]
    assert summary["difference"].isna().tolist() == summary["no_effect"].tolist()
    assert str(result).count("no effect") == 2
    assert not any(name.startswith("_") for name in result.episodes)


def test_equal_returns_by_other_steps_are_robustness():
    summary = jxr.evaluate("CartPole-v1", balance, jxr.ObservationNoise(0.01), episodes=8, horizon=50).summary
    assert summary["difference"].tolist() == [0, 0] and not summary["no_effect"].any()


def test_a_window_that_no_episode_reaches_has_no_effect():
    late = jxr.StatePush(theta=1.0, start=400, stop=401)
    assert jxr.evaluate("CartPole-v1", lambda _: 0, late, episodes=8).summary["no_effect"].tolist() == [
        False,
        True,
    ]


@pytest.mark.slow
def test_only_where_no_training_seed_is_affected():
    policies = {"deaf": [pump, pump], "mixed": [pump, lambda o: o[:1]]}
    summary = jxr.evaluate("Pendulum-v1", policies, jxr.ObservationBias(1.0, channels=[0]), **SWING).summary
    assert summary["no_effect"].tolist() == [False, True, False, False]


@pytest.mark.slow
def test_searches_say_so():
    idle = {"disturbances": {"ObservationBias": {"offset": "${uniform: 0, 1}", "channels": [0]}}}
    sweep = jxr.sweep(jxr.ObservationBias, offset=[0, 1], channels=[[0]])
    point = jxr.breaking_point("Pendulum-v1", pump, sweep, threshold=-1e4, **SWING)
    assert point.summary["status"][0] == "no effect" and "holds" not in str(point)
    assert "no effect" in str(jxr.worst_case("Pendulum-v1", pump, idle, horizon=5, episodes=640))
    assert "no effect" in str(
        jxr.failure_probability("Pendulum-v1", pump, idle, threshold=-1e4, horizon=5, episodes=1200)
    )
    ranked = jxr.sensitivity("Pendulum-v1", pump, idle | {"g": "${uniform: 5, 15}"}, horizon=5, episodes=1000)
    assert list(ranked.summary["input"][ranked.summary["no_effect"]]) == [
        "disturbances.ObservationBias.offset"
    ]


def test_probes_say_so():
    env, _ = jxr.make("SME-v0", n_state_channels=4, n_action_channels=5)
    shifts = jxr.sweep(jxr.ObservationBias, offset=0.2, channels=[[0], [1]])
    assert jxr.probe(env, lambda o: o[1:], shifts, probes=64).summary["no_effect"].groupby(
        "condition", sort=False
    ).all().tolist() == [False, True, False]


class Fragile(gymnasium.Wrapper):
    def step(self, action):
        if self.unwrapped.m > 3:
            raise RuntimeError("too heavy")
        return self.env.step(action)


@pytest.mark.slow
def test_an_audit_tries_what_it_is_told_and_survives_a_failing_fault(tmp_path):
    def make():
        return Fragile(gymnasium.make("Pendulum-v1"))

    choice = {"include": ["m", "max_speed", "Action*"], "skip": "action", "threshold": -1e4}
    with pytest.warns(RuntimeWarning, match="too heavy"):
        result = jxr.audit(make, lambda o: jnp.zeros(1), horizon=3, episodes=2, out=tmp_path, **choice)
    status = result.summary.set_index("disturbance")["status"].to_dict()
    assert status == {"m down": "no effect", "max_speed up": "no effect", "max_speed down": "no crossing"}
    assert "too heavy" in result.skipped.set_index("disturbance")["reason"]["m up"]
    with pytest.raises(jxr.InputError, match="Did you mean 'ActionNoise'"):
        jxr.audit(pendulum.Pendulum(), pump, include="ActionNois", **SWING)
    assert np.isnan(result.summary["breaking_point"]).all()
