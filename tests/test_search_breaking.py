import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from formulas import Formula, echo
from scipy import special
from toys import Clock

import jaxrobust as jxr

SQUARED_ERROR = Formula(lambda params, action, noise: -(action**2))  # Its mean is −(mean² + std²).
NOISE = jxr.sweep(jxr.ObservationNoise, std=[0, 1])


def along(formula, ends=(0, 1), **options):
    """The one row of a search along the parameter `a`."""
    env, sweep = Formula(formula), jxr.sweep(jxr.ParameterChange, a=ends)
    return jxr.breaking_point(env, echo, sweep, episodes=8, **options).summary.iloc[0]


def interval(row):
    return row["breaking_point_low"], row["breaking_point_high"]


@pytest.mark.slow
def test_it_finds_a_known_crossing_with_one_program(compilations):
    jxr.breaking_point(SQUARED_ERROR, echo, NOISE, threshold=-0.25, episodes=1000)
    assert compilations.count("jit(advance)") <= 1
    compilations.clear()
    result = jxr.breaking_point(SQUARED_ERROR, echo, NOISE, threshold=-0.09, episodes=1000, seed=1)
    row = result.summary.iloc[0]
    assert not compilations and len(result.curve) > 17
    assert row["status"] == "crossing" and row["breaking_point"] == pytest.approx(0.3, rel=0.06)
    assert np.diff(interval(row)) == pytest.approx(2 * 1.96 * 0.3 / np.sqrt(2 * 1000), rel=0.2)
    found = jxr.ObservationNoise(row["breaking_point"])
    again = jxr.evaluate(SQUARED_ERROR, echo, found, episodes=1000, seed=1)
    assert again.summary["mean_return"].iloc[1] == pytest.approx(-0.09, rel=1e-3)


def test_a_falling_sweep_and_an_exact_crossing():
    row = along(lambda p, *_: p.a, ends=(2, 1, 0), threshold=0.7)
    assert row["breaking_point"] == pytest.approx(0.7)
    assert interval(row) == pytest.approx((0.7, 0.7), abs=0.002)
    assert row["condition"] == "ParameterChange(a=0.7)"


@pytest.mark.slow
def test_it_says_when_there_is_no_crossing_or_several():
    def wave(params, *_):
        return jnp.cos(3 * np.pi * params.a)

    several, none, never = (along(wave, threshold=threshold) for threshold in (0, -2, 2))
    assert (several["status"], several["crossings"]) == ("several crossings", 3)
    assert several["breaking_point"] == pytest.approx(1 / 6, abs=1e-3)
    assert none["status"] == "no crossing" and np.isnan(none["breaking_point"])
    assert none["breaking_point_low"] == 1
    assert (never["status"], never["breaking_point"]) == ("broken from the start", 0)


def test_invalid_episodes_break_a_policy_whatever_the_others_earn():
    row = along(lambda p, _, noise: jnp.where((p.a > 0.4) & (noise > 0), jnp.nan, 1), threshold=0)
    assert row["breaking_point"] == pytest.approx(0.4, abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("offset", [100, 0, -100])
def test_the_default_threshold_ignores_the_sign_of_returns(offset):
    env = Formula(lambda params, action, noise: params.a - action**2)
    result = jxr.breaking_point(env, echo, NOISE, params={"a": offset}, episodes=4000)
    assert result.settings["threshold"] == pytest.approx(offset - 0.25 / 3, abs=0.005)
    assert result.summary["breaking_point"][0] == pytest.approx(12**-0.5, rel=0.05)


@pytest.mark.slow
def test_a_policy_no_better_than_random_is_measured_against_itself():
    assert along(lambda p, *_: -8 - 4 * p.a)["breaking_point"] == pytest.approx(0.5)


@pytest.mark.slow
def test_whole_strengths_and_metrics(compilations):
    lag = {"lag": jxr.Max(lambda step: step.length - 1 - step.seen[0])}
    delays = jxr.sweep(jxr.ObservationDelay, steps=[0, 50])
    options = {"metrics": lag, "measure": "lag", "worse": "higher", "episodes": 64}
    row = jxr.breaking_point(Clock(), lambda seen: seen[:2], delays, threshold=4.5, **options).summary.iloc[0]
    assert (row["breaking_point"], *interval(row)) == (5, 5, 5)
    assert compilations.count("jit(advance)") == 1


@pytest.mark.slow
def test_a_whole_parameter():
    env, sweep = Formula(lambda p, *_: -1.0 * p.count), jxr.sweep(jxr.ParameterChange, count=[0, 100])
    assert (
        jxr.breaking_point(env, echo, sweep, threshold=-40.5, episodes=2).summary["breaking_point"][0] == 41
    )


@pytest.mark.slow
def test_several_varying_values_give_a_share_of_the_way():
    sweep = jxr.sweep(jxr.ParameterChange, x=[[0, 0], [1, 3]])
    result = jxr.breaking_point(Formula(lambda p, *_: -p.x.sum(), 2), echo, sweep, threshold=-1, episodes=2)
    assert result.summary["breaking_point"][0] == pytest.approx(0.25)
    assert result.summary["condition"][0] == "ParameterChange(x=[0.25, 0.75])"


@pytest.mark.slow
def test_two_disturbances_map_a_quarter_circle(tmp_path):
    bias = jxr.sweep(jxr.ObservationBias, offset=[0, 0.64])
    result = jxr.breaking_point(SQUARED_ERROR, echo, NOISE, bias, threshold=-0.25, episodes=1000)
    inside = result.summary[result.summary["against"] < 0.45]
    np.testing.assert_allclose(np.hypot(inside["against"], inside["breaking_point"]), 0.5, rtol=0.06)
    assert (result.summary["status"][-2:] == "broken from the start").all()
    loaded = jxr.load(result.save(tmp_path))
    pd.testing.assert_frame_equal(loaded.curve, result.curve)
    assert repr(loaded) == repr(result) and loaded.plot().get_ylabel() == "ObservationBias offset"


@pytest.mark.parametrize(
    ("disturbance", "options", "message"),
    [
        (jxr.ObservationNoise(1), {}, "sweep of one kind"),
        ([jxr.ObservationNoise(0), jxr.ActionNoise(1)], {}, "sweep of one kind"),
        (jxr.sweep(jxr.ObservationNoise, std=[1, 1]), {}, "all the same"),
        (jxr.sweep(jxr.ObservationNoise, std=[0, 2, 1]), {}, "only rise or only fall"),
        (NOISE, {"threshold": 1, "drop": 0.1}, "not both"),
        (NOISE, {"threshold": "low"}, "finite number"),
        (NOISE, {"measure": "length"}, "which way"),
        (NOISE, {"measure": "retrun", "worse": "lower"}, "Did you mean 'return'"),
        (NOISE, {"measure": "success"}, "does not define success"),
        (NOISE, {"measure": "success", "success": "truncated", "threshold": 90}, "between 0 and 1"),
        (NOISE, {"episodes": 1}, "at least 2"),
    ],
)
def test_bad_input(disturbance, options, message):
    with pytest.raises(jxr.InputError, match=message):
        jxr.breaking_point(SQUARED_ERROR, echo, disturbance, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "truth"),
    [
        ({"threshold": -0.25}, 0.5),
        ({}, 12**-0.5),
        (
            {"measure": "success", "success": lambda step: abs(step.action) < 0.5, "threshold": 0.8},
            0.5 / special.ndtri(0.9),
        ),
    ],
    ids=["mean", "estimated threshold", "rate"],
)
@pytest.mark.long
def test_intervals_cover_the_true_breaking_point(options, truth):
    rows = [
        jxr.breaking_point(SQUARED_ERROR, echo, NOISE, seed=s, **options).summary.iloc[0] for s in range(200)
    ]
    covered = np.mean([low <= truth <= high for low, high in map(interval, rows)])
    # The allowance for unseen outcomes may widen an exact interval, of 3.92 deviations, by a quarter.
    exact = 3.92 * np.std([row["breaking_point"] for row in rows])
    assert covered >= 0.92 and np.mean([np.diff(interval(row)) for row in rows]) <= 1.25 * exact


@pytest.mark.slow
def test_intervals_cover_the_true_mean():
    noise = jxr.ObservationNoise(0.5)
    rows = pd.concat(
        jxr.evaluate(SQUARED_ERROR, echo, noise, baseline=False, seed=s).summary for s in range(200)
    )
    covered = np.mean((rows["mean_return_low"] <= -0.25) & (rows["mean_return_high"] >= -0.25))
    print(f"coverage {covered:.1%}")
    assert 0.9 <= covered <= 0.99
