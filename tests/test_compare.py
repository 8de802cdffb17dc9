import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxrobust as jxr
from jaxrobust.results.pairs import improvement_probability, paired_difference, performance_profiles

NOISE = jxr.sweep(jxr.ObservationNoise, std=[0.1, 0.3])


def thermostats(*thresholds):
    return jxr.Policy(
        lambda limit, x, key: jnp.where(jnp.isnan(limit), -1, x[0] < limit), np.float32(thresholds)
    ).unstack()


def study(policies, **options):
    return jxr.evaluate("Thermostat-v0", policies, NOISE, **{"episodes": 40, "horizon": 20, **options})


@pytest.fixture(scope="module")
def result():
    return study(
        {"a": thermostats(0.5, 0.55, 0.45, 0.7), "b": thermostats(0.6, 0.8, 0.3), "$c$": thermostats(0.9)}
    )


@pytest.mark.slow
def test_stacked_policies_are_training_seeds_of_one_compilation(result, compilations):
    stacked = study({"a": thermostats(*np.linspace(0.3, 0.7, 9))})
    study({"a": thermostats(0.1, 0.2)})
    assert compilations == ["jit(advance)"]
    last = [
        each.episodes.query(f"policy == 'a' and train_seed == {n}") for each, n in ((stacked, 8), (result, 3))
    ]
    np.testing.assert_array_equal(last[0]["episode_return"], last[1]["episode_return"])
    with pytest.raises(jxr.InputError, match="share a leading axis"):
        jxr.Policy(print, (np.ones(3), np.ones(2))).unstack()


@pytest.mark.slow
def test_policies_share_a_trace_only_if_their_weights_are_all_that_differs():
    [cold, warm], reverse = thermostats(0.5, 0.7), lambda limit, x, key: x[0] > limit
    policies = [cold, warm, warm.replace(apply=reverse), warm.replace(params=np.int32(1)), cold]
    together = study({"all": policies}).by_seed["mean_return"]
    np.testing.assert_array_equal(together, np.ravel([study(p).summary["mean_return"] for p in policies]))


def test_figures_match_brute_force(result):
    comparison = jxr.compare(result)
    scores = result.by_seed.pivot(index=["policy", "train_seed"], columns="condition", values="mean_return")
    assert len(comparison.summary) == 3 * 4
    for row in comparison.summary.itertuples():
        columns = list(scores) if row.condition == "mean of all" else [row.condition]
        first, second = (scores.loc[name, columns].to_numpy() for name in (row.policy, row.reference))
        wins = [(x > y) + (x == y) / 2 for x, y in itertools.product(first, second)]
        assert row.improvement_probability == pytest.approx(np.mean(wins))
        assert row.difference == pytest.approx(first.mean() - second.mean(), abs=1e-6)
        assert row.difference_low < row.difference < row.difference_high
    for row in comparison.profiles.iloc[::3].itertuples():
        own = scores.loc[row.policy].to_numpy()
        assert (
            (own > row.threshold + 1e-9).mean() - 1e-9
            <= row.share
            <= (own > row.threshold - 1e-9).mean() + 1e-9
        )


def test_single_agents_get_the_paired_t_interval_and_seeds_get_welchs():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 1, 30)) + 10 * rng.normal(size=30)
    expected = stats.ttest_rel(first[0], second[0]).confidence_interval()
    np.testing.assert_allclose(paired_difference(first, second)[1:], expected)
    first, second = rng.normal(size=(4, 30)), 3 * rng.normal(size=(6, 30))
    expected = stats.ttest_ind(first.mean(1), second.mean(1), equal_var=False).confidence_interval()
    np.testing.assert_allclose(paired_difference(first, second, exact=True)[1:], expected)


def test_more_episodes_do_not_shrink_an_interval_across_seeds():
    seeds, rng = np.array([[0.0], [1.0], [3.0]]), np.random.default_rng(0)
    few, many = (paired_difference(*(seeds + 0.1 * rng.normal(size=(2, 3, n)))) for n in (10, 10_000))
    assert many.high - many.low == pytest.approx(few.high - few.low, rel=0.1)


@pytest.mark.parametrize(("between_seeds", "between_episodes"), [(1, 0.1), (0.02, 3), (0.5, 2)])
def test_differences_cover(between_seeds, between_episodes):
    rng, covered = np.random.default_rng(1), []
    for _ in range(1000):
        shared = 5 * rng.normal(size=20)
        first, second = (
            shared
            + between_seeds * rng.normal(size=(n, 1))
            + between_episodes * rng.normal(size=20)
            + 0.1 * rng.normal(size=(n, 20))
            for n in (4, 5)
        )
        _, low, high = paired_difference(first + 1, second)
        covered.append(low <= 1 <= high)
    assert 0.93 <= np.mean(covered) <= 0.985


@pytest.mark.parametrize(("seeds", "shift"), [(2, 0), (3, 0), (3, 2), (4, 0), (5, 1), (10, 1), (10, 3)])
def test_probabilities_cover_with_few_seeds(seeds, shift):
    rng, truth = np.random.default_rng(2), stats.norm.cdf(shift / np.sqrt(2))
    estimates = [improvement_probability(x + shift, y) for x, y in rng.normal(size=(500, 2, seeds, 1))]
    assert np.mean([low <= truth <= high for _, low, high in estimates]) >= 0.93
    assert np.mean([high - low for _, low, high in estimates]) < 1.5 / np.sqrt(seeds)


def test_a_profile_counts_seeds_not_conditions():
    profile = performance_profiles({"a": np.arange(10.0)[:, None].repeat(50, 1)})
    assert profile["share"].iloc[[0, -1]].tolist() == [1, 0]
    np.testing.assert_allclose(
        profile.iloc[1][["share", "share_low", "share_high"]].tolist(), [0.9, 0.596, 0.982], atol=1e-3
    )


def test_a_difference_of_rates_is_uncertain_when_all_episodes_agree():
    result = study({"a": thermostats(0.5), "b": thermostats(2.0)}, success=lambda step: step.reward > -0.35)
    row = jxr.compare(result, y="success").summary.iloc[0]
    assert (row.difference, row.difference_high) == (1, 1)
    assert row.difference_low == pytest.approx(stats.binomtest(40, 40).proportion_ci().low)


def test_exact_figures_have_no_interval():
    pair = {"a": thermostats(0.5), "b": thermostats(0.8)}
    summary = jxr.compare(jxr.all_starts("Thermostat-v0", pair, horizon=20)).summary
    assert summary["difference"][0] > 0
    assert summary[["difference_low", "improvement_probability_low"]].isna().all(axis=None)
    assert summary["improvement_probability"].isna().all()  # One seed each cannot tell it.


def test_a_seed_with_only_invalid_episodes_loses():
    with pytest.warns(RuntimeWarning, match="invalid"):
        result = study({"a": thermostats(0.5, np.nan), "b": thermostats(0.9, 0.95)})
    comparison = jxr.compare(result)
    assert comparison.summary.loc[0, ["improvement_probability", "invalid"]].tolist() == [0.5, 40]
    assert comparison.profiles.query("policy == 'a'")["share"].max() == 0.5
    assert "invalid" in repr(comparison)


def test_it_prints_plots_saves_and_loads(result, tmp_path):
    comparison = jxr.compare(result, "b")
    assert set(comparison.summary["reference"]) == {"b"}
    assert "training seed as the unit (4 of a, 3 of b, 1 of $c$)" in repr(comparison)
    loaded = jxr.load(comparison.save(tmp_path))
    pd.testing.assert_frame_equal(loaded.profiles, comparison.profiles)
    assert repr(loaded) == repr(comparison)
    legends = [[x.get_text() for x in each.axes[0].get_legend().texts] for each in loaded.figures().values()]
    guides = ["no difference", "95% interval"]  # After two pairs, or three policies.
    assert [legends[0][2:], legends[1][2:], legends[2][3:]] == [guides, guides, guides[1:]]


def test_mistakes_are_named(result):
    with pytest.raises(jxr.InputError, match="Unknown policy 'd'"):
        jxr.compare(result, "d")
    with pytest.raises(jxr.InputError, match="Did you mean 'episode_return'"):
        jxr.compare(result, y="episode_returns")
    with pytest.raises(jxr.InputError, match="two or more policies"):
        jxr.compare(study(thermostats(0.5)[0]))
