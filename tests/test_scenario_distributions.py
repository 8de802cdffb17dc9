"""Every distribution against scipy."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxrobust.scenarios import Scenario

KEY = jax.random.key(7)
N = 2**16


def truncated(mean, std, low, high):
    return stats.truncnorm((low - mean) / std, (high - mean) / std, mean, std)


CONTINUOUS = {
    "uniform: -9.8, -8.8": stats.uniform(-9.8, 1),
    "log_uniform: 1e-6, 1e3": stats.loguniform(1e-6, 1e3),
    "gaussian: 3, 0.5": stats.norm(3, 0.5),
    **{
        "truncated_gaussian: " + ", ".join(map(str, arguments)): truncated(*arguments)
        for arguments in [
            (1, 2, -1, 4),
            (0, 1, 7, 9),
            (0, 1, 30, 40),
            (0, 1, -40, -30),
            (0, 1, 4.9, 5.2),
            (0, 1, 5.01, 5.2),
            (0, 1, -np.inf, -4),
            (0, 1, -np.inf, np.inf),
            (-100, 1, 0, np.inf),
            (0, 1e4, -1, 1),
        ]
    },
}
COUNTED = {
    "bernoulli: 0.3": stats.bernoulli(0.3),
    "discrete: -3, 4": stats.randint(-3, 4),
    "discrete: -3, 4, true": stats.randint(-3, 5),
    "categorical: [a, b, c]": stats.randint(0, 3),
    "categorical: [2, 5, 7], [1, 6, 3]": stats.rv_discrete(values=([2, 5, 7], [0.1, 0.6, 0.3])),
    f"categorical: {list(range(40))}": stats.randint(0, 40),
}
TEXTS = [*CONTINUOUS, *COUNTED]
NAMES = {text: f"x{i}" for i, text in enumerate(TEXTS)}
ALL = Scenario({NAMES[text]: f"${{{text}}}" for text in TEXTS})

TAIL = np.logspace(-9, -1.1, 17)  # No level lies on a jump of a discrete CDF.
LEVELS = np.concatenate([TAIL, np.linspace(0.1234, 0.8765, 30), 1 - TAIL[::-1], [0, 1]])


@pytest.fixture(scope="module")
def sample():
    return jax.device_get(ALL.sample(KEY, N))


@pytest.fixture(scope="module")
def quantiles():
    return jax.device_get(ALL.from_unit(np.tile(LEVELS[:, None], len(TEXTS))))


@pytest.mark.slow
@pytest.mark.parametrize("text", CONTINUOUS)
def test_continuous_draws_fit(sample, text):
    assert stats.kstest(sample[NAMES[text]].astype(float), CONTINUOUS[text].cdf).pvalue > 1e-3


@pytest.mark.parametrize("text", COUNTED)
def test_counted_draws_fit(sample, text):
    values, counts = np.unique(sample[NAMES[text]], return_counts=True)
    assert values.dtype == np.int32
    assert stats.chisquare(counts, N * COUNTED[text].pmf(values)).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("text", TEXTS)
def test_quantiles_match_far_into_both_tails(quantiles, text):
    found, truth = quantiles[NAMES[text]], (CONTINUOUS | COUNTED)[text]
    spread = 0 if "log" in text else truth.ppf(0.9) - truth.ppf(0.1)
    np.testing.assert_allclose(found[:-2], truth.ppf(LEVELS[:-2]), rtol=3e-6, atol=1e-6 * spread)
    assert np.isfinite(found).all()
    assert found[-2] == found.min()
    assert found[-1] == found.max()


def test_dimensions_are_independent(sample):
    correlations = stats.spearmanr(np.stack(list(sample.values()), axis=1)).statistic
    assert abs(correlations - np.eye(len(TEXTS))).max() < 4.5 / np.sqrt(N)


@pytest.mark.slow
def test_edge_cases():
    scenario = Scenario("""
        never: ${bernoulli: 0}
        always: ${bernoulli: 1}
        point: ${uniform: 2, 2}
        still: ${gaussian: 2, 0}
        only: ${discrete: 2, 2, true}
        weighted: ${categorical: [0, 1, 2, 3, 4], [0, 0, 0.1, 0, 0]}
        remote: ${truncated_gaussian: 0, 1e-20, 2, 3}
    """)
    found = scenario.from_unit(jax.numpy.linspace(np.zeros(7), np.ones(7), 9))
    for name, values in found.items():
        assert set(values.tolist()) == {{"never": 0, "always": 1}.get(name, 2)}, name


def test_large_integer_ranges_use_every_value():
    # With 32 random bits, every third of these 3·2³⁰ values would be twice as likely as the others.
    scenario = Scenario("wide: ${discrete: -1073741824, 2147483648}")
    drawn = np.asarray(scenario.sample(KEY, N)["wide"], np.int64)
    assert stats.kstest(drawn, stats.uniform(-(2**30), 3 * 2**30).cdf).pvalue > 1e-3
    assert stats.chisquare(np.bincount(drawn % 384)).pvalue > 1e-3
    assert scenario.from_unit([[0], [1]])["wide"].tolist() == [-(2**30), 2**31 - 1]


@pytest.mark.slow
def test_random_arguments_give_the_conditional_distribution():
    scenario = Scenario("""
        x: ${uniform: ${low}, ${high}}
        high: ${uniform: ${low}, 3}
        low: ${uniform: 0, 1}
        y: ${gaussian: ${x}, ${log_uniform: 0.1, 1}}
        count: ${discrete: -2, ${discrete: 1, 3}}
        either: ${categorical: [${low}, -1], [${bernoulli: 0.5}, 1]}
    """)
    s = jax.device_get(scenario.sample(KEY, N))
    assert stats.kstest((s["x"] - s["low"]) / (s["high"] - s["low"]), "uniform").pvalue > 1e-3
    assert np.var(s["y"] - s["x"]) == pytest.approx(stats.loguniform(0.1, 1).moment(2), rel=0.04)
    assert stats.chisquare(np.bincount(s["count"] + 2), N * np.array([7, 7, 7, 3]) / 24).pvalue > 1e-3
    assert stats.binomtest(int((s["either"] == s["low"]).sum()), N, 0.25).pvalue > 1e-3


CUBE = Scenario("u: ${uniform_3d: 0, 1}")


@pytest.mark.slow
@pytest.mark.parametrize(("method", "n"), [("sobol", 256), ("latin", 250)])
def test_designs_stratify_and_each_point_is_uniform(method, n):
    keys = jax.random.split(KEY, 400)
    points = np.asarray(jax.vmap(lambda key: CUBE.sample(key, n, method)["u"])(keys), float)
    strata = np.sort(points, axis=1) * n - np.arange(n)[:, None]
    assert ((strata > -1e-4) & (strata < 1 + 1e-4)).all()
    assert stats.kstest(points[:, 3].ravel(), "uniform").pvalue > 1e-3
    integrals = points.prod(axis=2).mean(axis=1)
    assert stats.ttest_1samp(integrals, 1 / 8).pvalue > 1e-3

    peer = {"sobol": stats.qmc.Sobol, "latin": stats.qmc.LatinHypercube}[method]
    theirs = np.mean([stats.qmc.discrepancy(peer(3, rng=seed).random(n)) for seed in range(40)])
    assert np.mean([stats.qmc.discrepancy(p) for p in points[:40]]) == pytest.approx(theirs, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("n", [3, 5000])
def test_latin_axes_are_paired_at_random(n):
    """Under a random pairing, the correlation of n ranks has mean 0 and variance 1 / (n − 1)."""
    keys = jax.random.split(KEY, 1000)
    points = np.asarray(jax.vmap(lambda key: CUBE.sample(key, n, "latin")["u"])(keys), float)
    ranks = np.floor(points * n) - (n - 1) / 2
    episodes = np.arange(n) - (n - 1) / 2
    for other in (ranks[..., 1], episodes):
        scaled = (ranks[..., 0] * other).mean(1) / episodes.var() * np.sqrt(n - 1)
        assert abs(scaled.mean()) < 0.1 and scaled.var() == pytest.approx(1, abs=0.15)
