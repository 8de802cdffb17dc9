import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from formulas import Formula, FormulaParams, echo

import jaxrobust as jxr

BUILT_IN = {name for name in jxr.__all__ if getattr(vars(jxr.disturbances).get(name), "hooks", list)()}


def accounted_for(result):
    tried = {label.split()[0] for label in result.summary["disturbance"]}
    return tried | set(result.skipped["disturbance"]) | {"ParameterChange", "ParameterScale"}


@pytest.mark.slow
def test_breaking_points_known_in_closed_form(tmp_path):
    # Observations and actions are constant at 0, so their scale is 1.
    env = Formula(lambda p, action, _: 5 - action**2 - jnp.maximum(p.a - 2, 0) ** 2 - (p.count < 7))
    params = FormulaParams(a=2.0, count=10)
    result = jxr.audit(env, echo, params=params, threshold=4.75, episodes=200)
    found = result.summary.set_index("disturbance")
    exact = {"a up": 0.25, "count down": 4, "ObservationBias down": 0.5, "ActionImpulse up": 0.5}
    exact |= {"ObservationAttack action": 0.5}
    assert found["breaking_point"][list(exact)].to_dict() == pytest.approx(exact, rel=0.01)
    random = {"ObservationNoise": 0.5, "ActionUniformNoise": 0.75**0.5, "RandomAction": 0.75}
    assert found["breaking_point"][list(random)].to_dict() == pytest.approx(random, rel=0.15)
    assert list(found.index[:2]) == ["a up", "count down"] and found["status"]["a down"] == "no effect"
    assert found["condition"]["count down"] == "ParameterChange(count=6)"
    reasons = result.skipped.set_index("disturbance")["reason"]
    assert "never reads" in reasons["x"] and "never reads its rewards" in reasons["RewardNoise"]
    assert accounted_for(result) >= BUILT_IN
    assert found["note"]["ObservationAttack action"] == "upper bound" and "not the worst case" in repr(result)
    scales = result.scales.set_index("signal")
    assert (scales["spread"] == 0).all() and list(scales["scale"]) == [1, 1, 5]
    loaded = jxr.load(result.save(tmp_path))
    pd.testing.assert_frame_equal(loaded.summary, result.summary)
    assert repr(loaded) == repr(result) and list(loaded.figures()) == ["ranking", "weakest"]


@pytest.mark.slow
def test_a_rule_that_ends_episodes_has_a_breaking_point_but_no_rank():
    class Limited(Formula):
        def step_env(self, key, state, action, params):
            observation, state, reward, _, info = super().step_env(key, state, action, params)
            return observation, state, reward, state.time >= params.a, info

    params = FormulaParams(a=8.0, max_steps_in_episode=8)
    result = jxr.audit(Limited(lambda *_: 1.0), echo, params=params, threshold=4.5, episodes=2)
    row = result.summary.set_index("disturbance").loc["a down"]
    assert row["breaking_point"] == pytest.approx(0.5, abs=0.02) and pd.isna(row["rank"])
    assert "not ranked" in repr(result) and "not ranked" in result.plot().get_xlabel()
    assert "ParameterDrift" in set(result.skipped["disturbance"])


def test_a_policy_that_is_always_invalid_is_refused():
    with pytest.raises(jxr.InputError, match="Every undisturbed episode is invalid"):
        jxr.audit(Formula(lambda p, action, _: action), lambda seen: seen / 0)


@pytest.mark.slow
def test_cartpole_findings_hold_when_evaluated_alone(compilations):
    env, _ = jxr.make("CartPole-v1")
    weights = np.array([0.1, 0.5, 8, 1.5], np.float32)
    policy = jxr.Policy(lambda w, seen, key: (seen @ w > 0).astype(int), weights)
    options = {
        "horizon": 50,
        "episodes": 64,
        "metrics": {"sway": jxr.Mean(lambda step: abs(step.state.theta_dot))},
    }
    result = jxr.audit(env, policy, measure="sway", worse="higher", **options)
    found = result.summary.set_index("disturbance")
    # One for each family, one to learn the attack and one to try it, and one for each fault that is blamed.
    assert compilations.count("jit(advance)") <= 4 + 2 + 2 and accounted_for(result) >= BUILT_IN
    assert found["size"].dropna().is_monotonic_increasing
    assert {f"{name} {way}" for name in ("masscart", "total_mass") for way in ("up", "down")} <= set(
        found.index
    )
    rules = found[found["note"] == "rule of the task"]
    assert {label.split()[0] for label in rules.index} == {"x_threshold", "theta_threshold_radians"}
    assert rules["rank"].isna().all() and list(found.index[-4:]) == list(rules.index)
    assert "no logits" in result.skipped.set_index("disturbance")["reason"]["ObservationAttack"]
    spread = result.scales.query("signal == 'observation'")["spread"].to_numpy()
    alone = {
        "ObservationNoise": lambda s: jxr.ObservationNoise(s * spread),
        "ActionDelay": jxr.ActionDelay,
        "length up": lambda s: jxr.ParameterScale(length=1 + s),
        "masscart up": lambda s: jxr.ParameterScale(masscart=1 + s),
        "total_mass up": lambda s: jxr.ParameterScale(total_mass=1 + s),
    }
    for name, make in alone.items():
        curve = result.curves[result.curves["disturbance"] == name]
        episodes = jxr.evaluate(
            env, policy, [*map(make, curve["strength"])], baseline=False, **options
        ).episodes
        sways = episodes["sway"].to_numpy().reshape(len(curve), -1)
        assert curve["mean"].max() > 1.05 * curve["mean"].min()
        np.testing.assert_allclose(
            curve["mean"], [x[:n].mean() for x, n in zip(sways, curve["episodes"], strict=True)], rtol=0.01
        )


@pytest.mark.slow
def test_it_blames_a_channel_by_name_and_speaks_in_the_environments_units():
    policy = jxr.Policy(lambda w, seen, key: (seen @ w > 0).astype(int), np.float32([0.1, 0.5, 10, 2]))
    faults = ["ObservationBias", "ActionDelay", "length"]
    result = jxr.audit("CartPole-v1", policy, include=faults, episodes=32)
    found, scales = result.summary.set_index("disturbance"), result.scales.query("signal == 'observation'")
    assert scales["name"].tolist() == ["x", "x_dot", "theta", "theta_dot"]
    bias = found.loc["ObservationBias up"]
    # A bias of so many spreads weighs on the policy's sum by its weight times that spread.
    assert (
        bias["channel"] == np.argmax(policy.params * scales["scale"]) and bias["channel_name"] == "theta_dot"
    )
    assert bias["own_value"] == pytest.approx(bias["breaking_point"] * scales["scale"].iloc[3])
    delay, length = found.loc["ActionDelay"], found.loc["length up"]
    assert delay["in_own_units"] == f"{20 * delay['breaking_point']:.0f} ms"
    assert length["own_value"] == pytest.approx(0.5 * (1 + length["breaking_point"]))


@pytest.mark.slow
@pytest.mark.parametrize("increase", [1 / 64, 1 / 4, 2])
def test_a_failure_between_strengths_that_hold_is_found(increase):
    env = Formula(lambda p, *_: 1.0 - (abs(p.a / 2 - 1 - increase) < 0.1 * increase))
    result = jxr.audit(env, echo, params=FormulaParams(a=2.0), threshold=0.5, episodes=4, include="a")
    row = result.summary.set_index("disturbance").loc["a up"]
    assert row["breaking_point"] == pytest.approx(0.9 * increase, rel=0.1)
    assert row["status"] == "several crossings" and "not tried" not in repr(result)


def test_a_derived_parameter_that_was_set_by_hand_stays_while_its_sources_do():
    env, params = jxr.make("CartPole-v1")
    faults = [jxr.ParameterScale(masscart=1), jxr.ParameterScale(masscart=2)]
    metrics = {"mass": jxr.Mean(lambda step: step.params.total_mass)}
    options = {"params": params.replace(total_mass=5.0), "metrics": metrics, "episodes": 1, "horizon": 2}
    result = jxr.evaluate(env, lambda seen: 0, faults, **options)
    assert result.episodes["mass"].tolist() == pytest.approx([5, 5, 2.1])
