"""Intervals when a sample may have met no failure, across seeds, for costs and under saturation."""

import functools
import re

import jax.numpy as jnp
import numpy as np
import pytest
from formulas import Formula, echo
from hosts import Toy, still
from jax.scipy.special import ndtr
from scipy import special, stats

import jaxrobust as jxr
from jaxrobust.results import statistics
from jaxrobust.results.report import worst_episodes

evaluate = functools.partial(jxr.evaluate, progress=False)
RATES, SIZES = [1e-4, 1e-3, 1e-2, 0.1, 0.5], [30, 300, 10_000]
GAMBLE = Formula(lambda p, _, noise: jnp.where(ndtr(noise) < p.a, 20.0, 500.0))


def covers(estimate, truth):
    return np.mean((estimate.low <= truth) & (truth <= estimate.high))


@pytest.mark.parametrize("episodes", SIZES)
@pytest.mark.parametrize("rate", RATES)
def test_means_differences_and_tails_cover(rate, episodes):
    generator = np.random.default_rng(0)
    luck, spread = generator.uniform(size=(400, episodes)), generator.normal(size=(400, episodes))
    returns, baseline = np.where(luck < rate, 20.0, 500), np.where(luck < rate / 3, 20.0, 500)
    assert covers(statistics.episode_mean(returns), 500 - 480 * rate) >= 0.92
    assert covers(statistics.episode_mean(returns + 5 * spread), 500 - 480 * rate) >= 0.92
    assert covers(statistics.difference(returns, baseline).estimate(), -320 * rate) >= 0.92
    assert covers(statistics.interquartile_and_worst(returns)[1], 500 - 480 * min(20 * rate, 1)) >= 0.92
    mean = statistics.episode_mean(returns)
    assert (mean.low >= 0).all() and (mean.high <= 500).all() and (mean.low < mean.high).all()
    if rate >= 0.1:
        student = statistics.mean(returns)
        assert np.mean(mean.high - mean.low) <= 1.25 * np.mean(student.high - student.low)


def test_two_outcomes_give_clopper_and_pearsons_interval():
    for successes, end in (1, "high"), (39, "low"), (40, "low"):
        estimate = statistics.episode_mean((np.arange(40)[None] < successes) * 3.0)
        exact = stats.binomtest(successes, 40).proportion_ci()
        assert getattr(estimate, end) / 3 == pytest.approx(getattr(exact, end))


@pytest.mark.slow
def test_the_shipped_agents_interval_covers_under_slight_noise():
    env, noise = jxr.make("CartPole-v1")[0], jxr.ObservationNoise(0.1)
    run = functools.partial(
        evaluate, env, jxr.load_policy("envs/cartpole/ppo.zip", env), noise, baseline=False
    )
    truth = run(episodes=100_000, seed=99).summary["mean_return"].item()
    ends = np.array([run(seed=s).summary[["mean_return_low", "mean_return_high"]].iloc[0] for s in range(60)])
    assert truth < 500 and ((ends[:, 0] <= truth) & (truth <= ends[:, 1])).sum() >= 54


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "episodes", "seeds"), [(1 / 480, 256, 60), (0.1, 30, 60), (0.5, 30, 200)])
@pytest.mark.long
def test_breaking_points_cover(rate, episodes, seeds):
    sweep, options = jxr.sweep(jxr.ParameterChange, a=[0, min(4.8 * rate, 1)]), {"episodes": episodes}
    covered = 0
    for seed in range(seeds):
        row = jxr.breaking_point(
            GAMBLE, echo, sweep, threshold=500 - 480 * rate, seed=seed, **options
        ).summary.iloc[0]
        covered += not (row["breaking_point_low"] > rate or row["breaking_point_high"] < rate)
    assert covered >= 0.92 * seeds


def test_only_what_nothing_random_can_reach_has_no_width():
    changes = [jxr.ParameterChange(a=0.0), jxr.ParameterChange(a=1e-9)]
    summary = evaluate(
        Formula(lambda p, _, noise: 500.0 + 1e9 * p.a - 480 * (noise > 9)), echo, changes
    ).summary
    for name in "mean_return", "iqm_return", "worst5_return":
        assert (summary[f"{name}_low"] < summary[name]).all() and (
            summary[f"{name}_high"] == summary[name]
        ).all()
    assert summary["mean_return_low"][0] == pytest.approx(500 * 0.025 ** (1 / 1000))
    assert (summary["difference_high"] > summary["difference_low"]).tolist() == [False, False, True]


def test_printed_digits_show_the_interval():
    result = evaluate(
        Formula(lambda p, _, noise: -0.04 + 1e-4 * noise - 40 * p.a), echo, jxr.ParameterChange(a=1)
    )
    printed = [float(x) for x in re.findall(r"-[\d.]+", result.brief()["return"][0])]
    exact = result.summary.loc[0, ["mean_return", "mean_return_low", "mean_return_high"]].tolist()
    assert printed == pytest.approx(exact, abs=(exact[2] - exact[1]) / 20) and len(set(printed)) == 3


def earning(*levels):
    return [jxr.Policy(lambda level, observation, key: observation + level, np.float32(x)) for x in levels]


def test_across_seeds_the_iqm_is_of_the_seeds_and_the_tail_of_all_episodes():
    env = Formula(lambda p, action, noise: action + 0.01 * noise)
    row = evaluate(env, {"ppo": earning(500, 500, 500, 500, 9)}, episodes=100).summary.iloc[0]
    assert (row["iqm_return"], row["worst5_return"]) == pytest.approx((500, 9), abs=0.05)
    assert 0 <= row["mean_return_low"] < row["mean_return"] < row["mean_return_high"] < 500.1
    assert row["iqm_return_low"] < row["iqm_return"] and row["worst5_return_low"] >= 0


@pytest.mark.slow
def test_a_search_gives_each_seeds_figure_and_their_spread():
    env, sweep = Formula(lambda p, action, _: action - p.a), jxr.sweep(jxr.ParameterChange, a=[0, 10])
    result = jxr.breaking_point(env, {"ppo": earning(2, 3, 7)}, sweep, threshold=0, episodes=2)
    assert result.by_seed["breaking_point"].tolist() == pytest.approx([2, 3, 7])
    spread = result.across_seeds.iloc[0][["seeds", "least", "median", "most", "std", "mean"]]
    assert spread.tolist() == pytest.approx([3, 2, 3, 7, 7**0.5, 4]) and "Across training seeds" in repr(
        result
    )


class Costly(Formula):
    worse = "higher"


def cost(params, action, noise):
    return 10 + params.a + action + noise


@pytest.mark.slow
@pytest.mark.parametrize(("env", "options"), [(Formula(cost), {"worse": "higher"}), (Costly(cost), {})])
def test_for_a_cost_the_worst_are_the_highest(env, options):
    result = evaluate(env, {"low": earning(0, 1), "high": earning(5, 6)}, episodes=4000, **options)
    tail = stats.norm.pdf(special.ndtri(0.95)) / 0.05
    assert result.by_seed["worst5_return"].tolist() == pytest.approx(
        np.array([10, 11, 15, 16]) + tail, abs=0.1
    )
    assert (
        "cost" in result.brief() and "return" not in result.brief() and result.plot().get_xlabel() == "cost"
    )
    assert worst_episodes(result)["episode_return"][0] == result.episodes["episode_return"].max()
    assert jxr.compare(result).summary["improvement_probability"].item() == 1
    found = jxr.breaking_point(env, echo, jxr.sweep(jxr.ParameterChange, a=[0, 9]), threshold=14, **options)
    assert found.summary["breaking_point"].item() == pytest.approx(4, abs=0.2) and "cost above" in repr(found)


def test_a_gymnasium_environment_declares_a_cost_and_a_bad_side_is_refused():
    env = Toy()
    env.worse = "higher"
    assert "cost" in evaluate(env, still, episodes=2).brief()
    with pytest.raises(jxr.InputError, match="Did you mean 'higher'"):
        evaluate(Formula(cost), echo, worse="high")


@pytest.mark.slow
def test_a_result_says_when_actions_saturate():
    pendulum, calm = jxr.make("Pendulum-v1")[0], lambda observation: 0 * observation[:1]
    result = evaluate(
        pendulum, calm, jxr.sweep(jxr.ActionImpulse, magnitude=[1, 50, 1000], time=1.0), episodes=20
    )
    assert result.summary["saturated_rate"].tolist() == [0, 0, 1, 1] and "saturated" in repr(result)
    impulses = jxr.sweep(jxr.ActionImpulse, magnitude=[0, 1000], time=1.0)
    found = jxr.breaking_point(pendulum, calm, impulses, threshold=-3000, episodes=20)
    assert found.summary["status"].item() == "saturates" and "holds" not in repr(found)
    assert "saturated_rate" not in evaluate(pendulum, calm, jxr.ActionBias(1.0), episodes=20).summary


@pytest.mark.slow
def test_a_search_stops_early_where_the_verdict_is_clear_and_when_time_is_up():
    env, sweep = Formula(lambda p, _, noise: 10 - p.a + noise), jxr.sweep(jxr.ParameterChange, a=[0, 10])
    result = jxr.breaking_point(env, echo, sweep, threshold=5, episodes=1024)
    episodes = result.curve.set_index("strength")["episodes"]
    assert (episodes[0], episodes[5], episodes[10]) == (64, 1024, 64)
    hurried = jxr.breaking_point(env, echo, sweep, threshold=5, episodes=1024, seconds=0.001)
    row = hurried.summary.iloc[0]
    assert row["breaking_point_low"] < 5 < row["breaking_point_high"] and "Time ran out" in repr(hurried)
