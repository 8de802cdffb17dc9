"""Scenarios and attacks to train under, from what an audit or a search has found."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from formulas import Formula, FormulaParams, echo

import jaxrobust as jxr


def ranges(scenario):
    return {leaf.path: (*np.ravel(leaf.least), *np.ravel(leaf.most)) for leaf in scenario.leaves}


@pytest.mark.slow
def test_an_audits_scenario_reaches_past_its_weakest_faults(tmp_path):
    # It breaks at a = 2.5, at count = 6, and at an action of 0.5 either way.
    env = Formula(lambda p, action, _: 5 - action**2 - jnp.maximum(p.a - 2, 0) ** 2 - (p.count < 7))
    params, faults = FormulaParams(a=2.0, count=10), ["a", "count", "ObservationBias", "LearnedAttack"]
    audit = jxr.audit(env, echo, params=params, threshold=4.75, episodes=8, include=faults)
    audit = jxr.load(audit.save(tmp_path))
    found = ranges(scenario := audit.scenario(reach=2))
    assert found["disturbances.ParameterScale.a"] == pytest.approx((1, 1.5), rel=0.01)
    assert found["disturbances.ParameterChange.count"] == (2, 10)
    assert found["disturbances.ObservationBias.offset"] == pytest.approx((-1, 1), rel=0.02)
    assert list(ranges(audit.scenario(faults=1))) == ["disturbances.ParameterScale.a"]
    assert audit.attack.epsilon == pytest.approx([0.5], rel=0.02)
    wrapped = jxr.wrap(env, scenario=scenario, params=params)
    seen = jax.vmap(wrapped.reset)(jax.random.split(jax.random.key(0), 1000))[0]
    assert 0.95 < abs(seen).max() < 1.02


@pytest.mark.slow
def test_every_fault_of_an_audit_can_be_trained_under():
    policy = jxr.Policy(lambda gains, seen, key: (seen @ gains)[None], np.float32([0, -10, -2]))
    audit = jxr.audit("Pendulum-v1", policy, horizon=30, episodes=8, drop=0.01, skip="*Attack")
    scenario = audit.scenario(faults=100)
    assert len(scenario.template["disturbances"]) > 20
    result = jxr.evaluate("Pendulum-v1", policy, scenario=scenario, horizon=30, episodes=16)
    assert not result.summary["invalid"].any()
    drawn = scenario.sample(jax.random.key(0), 4000)["disturbances"]
    assert "ObservationDropout" in drawn
    acting = np.array([np.mean(fields["probability"] > 0) for fields in drawn.values()])
    assert acting == pytest.approx(2 / len(drawn), abs=0.02)


def test_a_worst_cases_scenario_runs_from_the_median_to_the_worst():
    text = "a: ${uniform: 0, 4}\ncount: ${discrete: 0, 10, true}\nx: ${a}"
    env = Formula(lambda p, *_: p.count - p.a - p.x)
    worst = jxr.worst_case(env, echo, text, params=FormulaParams(count=1), episodes=640)
    assert worst.scenario().template == {
        "a": "${uniform: 2.0, 4.0}",
        "count": "${discrete: 0, 5, true}",
        "x": "${a}",
    }
