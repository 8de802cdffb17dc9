"""Estimates against scipy, and intervals against their stated coverage."""

import numpy as np
import pytest
from scipy import stats

from jaxrobust.core.outcomes import Design
from jaxrobust.results import statistics


def coverage(estimate, truth):
    return ((estimate.low <= truth) & (truth <= estimate.high)).mean()


def test_wilson():
    np.testing.assert_allclose(
        np.ravel(statistics.rate(np.arange(10)[None] < 9)), [0.9, 0.596, 0.982], atol=5e-4
    )
    np.testing.assert_allclose(np.ravel(statistics.rate(np.zeros((1, 100), bool))), [0, 0, 0.037], atol=5e-4)


@pytest.mark.parametrize("count", [2, 7, 101])
def test_estimates_match_scipy_and_skip_missing_values(count, rng):
    values = rng.exponential(size=count)
    padded = rng.permutation(np.append(values, [np.nan] * 5))[None]
    interval = stats.ttest_1samp(values, 0).confidence_interval()
    np.testing.assert_allclose(np.ravel(statistics.mean(padded)), [values.mean(), *interval])
    middle, worst = statistics.interquartile_and_worst(padded)
    assert middle.value[0] == pytest.approx(stats.trim_mean(values, 0.25))
    assert worst.value[0] == pytest.approx(np.sort(values)[: int(np.ceil(count / 20))].mean())


def test_too_few_values_give_no_interval_and_no_warning(recwarn):
    values = np.array([[np.nan, np.nan], [3, np.nan]])
    for estimate in (statistics.mean(values), *statistics.interquartile_and_worst(values)):
        np.testing.assert_array_equal(estimate, [[np.nan, 3], [np.nan] * 2, [np.nan] * 2])
    assert not recwarn


def test_intervals_cover(rng):
    values = rng.normal(size=(2000, 1000))
    middle, worst = statistics.interquartile_and_worst(values)
    assert coverage(statistics.mean(values), 0) == pytest.approx(0.95, abs=0.015)
    assert coverage(middle, 0) == pytest.approx(0.95, abs=0.015)
    assert coverage(worst, -stats.norm.pdf(stats.norm.ppf(0.05)) / 0.05) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("weighted", [False, True])
def test_stratified_intervals_leave_out_the_spread_between_strata(weighted, rng):
    levels = np.repeat(rng.uniform(size=40), 5)
    weights = np.repeat(rng.uniform(size=40), 5) if weighted else None
    design, truth = Design(repeats=5, weights=weights), np.average(levels, weights=weights)
    means = statistics.mean(levels + 0.05 * rng.normal(size=(2000, 200)), design)
    assert coverage(means, truth) == pytest.approx(0.95, abs=0.015)
    rates = statistics.rate(rng.uniform(size=(2000, 200)) < levels, design)
    assert coverage(rates, truth) == pytest.approx(0.95, abs=0.02)


@pytest.mark.slow
def test_quasi_random_intervals_come_from_replicates(rng):
    points = np.array([stats.qmc.LatinHypercube(1, rng=rng).random(32) for _ in range(8000)]).reshape(
        1000, 256
    )
    estimate = statistics.mean(points**2, Design(replicates=8))
    assert coverage(estimate, 1 / 3) == pytest.approx(0.95, abs=0.025)
    assert (estimate.high - estimate.low).mean() < 0.005


@pytest.mark.parametrize("episodes", [30, 50, 100, 400])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_worst_twentieth_of_few_unbounded_costs_is_covered(rng, episodes, sign):
    true = np.exp(0.5**2 / 2) * stats.norm.sf(stats.norm.ppf(0.95) - 0.5) / 0.05
    _, worst = statistics.interquartile_and_worst(-sign * rng.lognormal(0, 0.5, (2000, episodes)), sign=sign)
    assert 0.93 < coverage(worst, -sign * true) < 0.995
