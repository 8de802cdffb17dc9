import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from formulas import Formula, drawn, echo
from scipy import special, stats
from toys import Clock

import jaxrobust as jxr

UNIT, NORMAL = drawn("uniform: 0, 1", 6), drawn("gaussian: 0, 1", 6)
PIT = np.array([0.2, 0.9, 0.5, 0.35, 0.7, 0.1])


def beyond(probability):
    return -special.ndtri(probability)


def on_six(formula):
    return Formula(lambda params, action, noise: formula(params.x, noise), 6)


def survives_saving(result, folder):
    loaded = jxr.load(result.save(folder))
    for name, table in result.tables.items():
        pd.testing.assert_frame_equal(loaded.tables[name], table)
    for figure in loaded.figures().values():
        figure.draw_without_rendering()
    return repr(loaded) == repr(result)


# The worst case


@pytest.mark.slow
def test_worst_case_finds_a_pit_and_scores_it_afresh(compilations):
    env = on_six(lambda x, noise: jnp.sum((x - PIT) ** 2) + noise)
    worst = jxr.worst_case(env, echo, UNIT, seed=3)
    assert compilations.count("jit(advance)") == 1
    np.testing.assert_allclose(worst.values["x"], PIT, atol=0.03)
    assert worst.settings["episodes_run"] == 20_480 and worst.settings["repeats"] == 8
    plain = jxr.evaluate(env, echo, params=worst.values, episodes=512, seed=3)
    np.testing.assert_allclose(worst.episodes["episode_return"], plain.episodes["episode_return"], atol=1e-6)


@pytest.mark.slow
def test_a_worst_case_replays_and_saves(tmp_path):
    worst = jxr.worst_case(on_six(lambda x, noise: x[0] + noise), echo, UNIT, episodes=1280)
    assert survives_saving(worst, tmp_path)
    for result in (worst, jxr.load(tmp_path)):
        again = jxr.replay(result, "baseline", worst.episodes["episode_return"].idxmin())
        assert again.matches and again.episode_return == worst.episodes["episode_return"].min()


@pytest.mark.slow
def test_worst_case_reaches_the_ends_of_ranges_but_not_of_tails():
    scenario = {"x": ["${uniform: 1, 2}", "${uniform: 1, 2}"], "a": "${gaussian: 0, 1}"}
    worst = jxr.worst_case(Formula(lambda p, *_: p.x[0] - p.x[1] + p.a, 2), echo, scenario, episodes=2000)
    assert worst.values["x"] == pytest.approx([1, 2]) and worst.settings["repeats"] == 1
    assert worst.values["a"] == pytest.approx(-beyond(0.001), abs=1e-4)


def test_worst_case_prefers_invalid_episodes_to_any_return():
    env = Formula(lambda p, *_: jnp.where(p.a > 0.9, jnp.nan, p.a))
    with pytest.warns(RuntimeWarning, match="invalid"):
        worst = jxr.worst_case(env, echo, {"a": "${uniform: 0, 1}"}, episodes=2000)
    assert worst.values["a"] > 0.9 and worst.summary["invalid"][0] == 50


@pytest.mark.slow
def test_worst_case_searches_starts_and_strengths_with_one_program(compilations):
    scenario = """
    start: {place: "${uniform: -1, 1}"}
    disturbances: {ObservationDelay: {steps: "${discrete: 0, 12}"}}
    """
    worst = jxr.worst_case(Clock(), lambda seen: jnp.array([seen[2] - seen[0], 0]), scenario, episodes=1280)
    assert worst.values == pytest.approx({"start.place": -1, "disturbances.ObservationDelay.steps": 0})
    assert compilations.count("jit(advance)") == 1


def rarely_near_a_corner(x, noise):
    """500, but for failures whose chance rises from next to none to 10% at the corner (1, 0, 1, 0, 1, 0)."""
    distance = jnp.sum(abs(x - np.arange(1, 7) % 2))
    return jnp.where(noise > beyond(0.1) + distance, 0.0, 500.0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_worst_case_finds_rare_failures_at_a_corner_of_a_plateau(seed):
    worst = jxr.worst_case(on_six(rarely_near_a_corner), echo, UNIT, seed=seed)
    np.testing.assert_allclose(worst.values["x"], [1, 0, 1, 0, 1, 0], atol=0.1)
    assert not worst.settings["tied"] and worst.settings["episodes_run"] == 20_480


@pytest.mark.slow
def test_worst_case_finds_a_corner_that_nothing_leads_to():
    env = on_six(lambda x, _: jnp.where((x > 0.999).all(), 0.0, 1.0))
    worst = jxr.worst_case(env, echo, UNIT)
    assert worst.summary["mean_return"][0] == 0 and "tied at a mean return of 1," in repr(worst)


def test_worst_case_says_when_all_candidates_tied():
    env = Formula(lambda p, _, noise: jnp.maximum(p.a, 2) + noise)
    worst = jxr.worst_case(env, echo, {"a": "${uniform: 0, 1}"}, episodes=320)
    assert worst.settings["tied"] and "nothing worse was found" in repr(worst)
    assert "worst case" not in repr(worst) and not worst.plot()[0].lines


@pytest.mark.slow
def test_a_scenario_key_that_clashes_with_a_measure_has_its_source_in_front():
    env, scenario = Formula(lambda p, *_: p.a), {"length": "${uniform: 2, 3}"}
    options = {"mapping": {"length": "a"}, "episodes": 2000}
    worst = jxr.worst_case(env, echo, scenario, **options)
    rows = worst.brief().set_index("worst case")["value"]
    assert worst.values == {"length": 2} and rows.index.is_unique and float(rows["scenario.length"]) == 2
    [ax] = worst.plot()
    assert ax.get_xlabel() == "scenario.length" and ax.lines[0].get_xdata()[0] == 2
    failures = jxr.failure_probability(env, echo, scenario, threshold=2.1, **options).failures
    assert failures["scenario.length"].between(2, 2.1).all()
    assert list(jxr.sensitivity(env, echo, scenario, **options).summary["input"]) == ["scenario.length"]


LANDSCAPES = {
    "bowl": lambda x: jnp.sum((x - PIT) ** 2),
    "ripples": lambda x: jnp.sum(4 * (x - PIT) ** 2 - 0.3 * jnp.cos(8 * np.pi * (x - PIT))),
    "decoy": lambda x: -jnp.exp(-jnp.sum((x - 0.6) ** 2)) / 2 - jnp.exp(-6 * jnp.sum((x - PIT) ** 2)),
    "corner": lambda x: -jnp.prod(x),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LANDSCAPES)
def test_worst_case_beats_random_search_with_twenty_times_the_episodes(name):
    env, found = on_six(lambda x, _: LANDSCAPES[name](x)), []
    for seed in range(3):
        worst = jxr.worst_case(env, echo, UNIT, seed=seed, episodes=5120)
        random = jxr.evaluate(env, echo, scenario=UNIT, seed=seed, episodes=20 * 5120)
        found.append((worst.summary["mean_return"][0], random.episodes["episode_return"].min()))
    print(np.round(found, 4).T)
    assert all(ours <= theirs for ours, theirs in found)


# Failure probabilities

RARE = {
    "one region": lambda x, _: beyond(1e-6) - x.sum() / 6**0.5,
    "two regions": lambda x, _: jnp.minimum(beyond(5e-7) - x[0], beyond(5e-7) + (x[0] + x[1]) / 2**0.5),
    "a region that the margin hides": lambda x, _: jnp.minimum(
        beyond(5e-7) - x[0], 30 * (beyond(5e-7) + x[1])
    ),
    "a small ball": lambda x, _: jnp.sum((x[:2] - 1) ** 2) - stats.ncx2.ppf(1e-6, 2, 2),
}


def failing(formula, **options):
    return jxr.failure_probability(on_six(formula), echo, NORMAL, threshold=0, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", RARE)
def test_one_in_a_million_from_a_hundredth_of_the_episodes(name, compilations):
    result = failing(RARE[name])
    row = result.summary.iloc[0]
    # Plain sampling needs 25 million episodes for a standard error of 20%.
    assert result.settings["episodes_run"] <= 250_000 and compilations.count("jit(advance)") <= 1
    assert 0.8e-6 < row["probability_low"] < row["probability"] < row["probability_high"] < 1.2e-6
    assert result.failures["failure_weight"].sum() == pytest.approx(row["probability"], rel=0.1)


@pytest.mark.slow
def test_failure_by_margin_by_success_and_by_invalid_episodes(tmp_path):
    env, options = on_six(lambda x, _: jnp.where(x[1] > beyond(1e-3), jnp.nan, x[0])), {"episodes": 30_000}
    by_margin = jxr.failure_probability(
        env, echo, NORMAL, margin=lambda s: s.reward + beyond(1e-3), **options
    )
    by_success = jxr.failure_probability(
        env, echo, NORMAL, success=lambda s: s.reward > -beyond(1e-3), **options
    )
    for result in (by_margin, by_success):
        assert (
            result.summary["probability"][0] == pytest.approx(2e-3, rel=0.1) and result.summary["invalid"][0]
        )
    assert survives_saving(by_margin, tmp_path)


@pytest.mark.slow
def test_no_failure_gives_a_bound_that_plain_sampling_supports(tmp_path):
    result = failing(lambda x, _: 1 + x[0] ** 2, episodes=12_000)
    row = result.summary.iloc[0]
    assert row["probability"] == row["probability_low"] == 0
    assert row["probability_high"] == pytest.approx(-np.log(0.025) / (0.1 * row["episodes"]))
    assert "Few failures" in repr(result) and survives_saving(result, tmp_path)


def test_the_interval_allows_for_noise_that_was_never_seen_to_fail():
    result = failing(lambda x, noise: jnp.where(noise > beyond(2e-6), -1, beyond(1e-6) - x[0]))
    row = result.summary.iloc[0]
    assert row["high_without_unseen"] < 3e-6 < row["probability_high"] and "own noise" in repr(result)


def coverage(formula, truth, highs=("probability_high",)):
    rows = pd.concat(failing(formula, episodes=24_000, seed=seed).summary for seed in range(200))
    covered = [np.mean((rows["probability_low"] <= truth) & (rows[high] >= truth)) for high in highs]
    print(f"coverage {covered}, greatest error {abs(rows['probability'] / truth - 1).max():.1%}")
    return covered


@pytest.mark.slow
def test_intervals_cover_the_true_probability():
    assert 0.9 <= coverage(RARE["two regions"], 1e-6)[0] <= 0.99


@pytest.mark.slow
@pytest.mark.long
def test_intervals_cover_the_true_probability_of_noisy_episodes():
    def formula(x, noise):
        return beyond(3e-3) - 0.8 * x[0] - 0.6 * noise

    # This formula has no unseen way to fail, so the allowance for one can only add coverage.
    without, allowing = coverage(formula, 3e-3, ["high_without_unseen", "probability_high"])
    assert 0.9 <= without <= 0.99 and allowing >= without


@pytest.mark.slow
@pytest.mark.long
def test_default_intervals_cover_a_rarer_probability_of_noisy_episodes():
    assert 0.9 <= coverage(lambda x, noise: beyond(1e-3) - 0.8 * x[0] - 0.6 * noise, 1e-3)[0] <= 0.99


# Sensitivity


@pytest.mark.slow
def test_sobol_indices_of_the_ishigami_function(compilations, tmp_path):
    env = Formula(lambda p, *_: jnp.sin(p.x[0]) * (1 + 0.1 * p.x[2] ** 4) + 7 * jnp.sin(p.x[1]) ** 2, 3)
    result = jxr.sensitivity(env, echo, drawn(f"uniform: {-np.pi}, {np.pi}", 3))
    first, second, both = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * np.pi**8 * 8 / 225
    truth = np.array([[first, first + both], [second, second], [0, both]]) / (first + second + both)
    assert list(result.summary["input"]) == ["x[0]", "x[1]", "x[2]"]
    print(f"greatest error {abs(result.summary[['first_order', 'total']].to_numpy() - truth).max():.4f}")
    np.testing.assert_allclose(result.summary[["first_order", "total"]], truth, atol=0.02)
    assert compilations.count("jit(advance)") == 1 and survives_saving(result, tmp_path)


def noisy_indices(**options):
    env = Formula(lambda p, _, noise: 2 * p.a + noise)
    return jxr.sensitivity(env, echo, {"a": "${gaussian: 0, 1}"}, **options).summary


@pytest.mark.slow
def test_an_episodes_own_noise_is_an_input():
    summary = noisy_indices()
    assert "noise" in summary["input"][1]
    np.testing.assert_allclose(summary[["first_order", "total"]], [[0.8, 0.8], [0.2, 0.2]], atol=0.02)


@pytest.mark.slow
def test_invalid_episodes_count_as_the_worst():
    env = Formula(lambda p, *_: jnp.where(p.x[0] > 0.5, jnp.nan, p.x[1] > 0.5), 2)
    result = jxr.sensitivity(env, echo, drawn("uniform: 0, 1", 2), episodes=20_000)
    np.testing.assert_allclose(result.summary[["first_order", "total"]], [[1 / 3, 2 / 3]] * 2, atol=0.02)
    assert "invalid episodes" in repr(result)


@pytest.mark.slow
@pytest.mark.long
def test_intervals_cover_the_true_indices():
    rows = pd.concat(noisy_indices(episodes=8192, seed=seed).head(1) for seed in range(100))
    for name in ("first_order", "total"):
        covered = np.mean((rows[f"{name}_low"] <= 0.8) & (rows[f"{name}_high"] >= 0.8))
        print(f"coverage {covered:.1%}")
        assert covered >= 0.88


def rare_indices(side, **options):
    """Of failing where both values are below `side`. Each total index is 1 / (1 + side)."""
    env = Formula(lambda p, *_: jnp.where((p.x < side).all(), 0.0, 500.0), 2)
    return jxr.sensitivity(env, echo, drawn("uniform: 0, 1", 2), episodes=4096, **options)


@pytest.mark.slow
@pytest.mark.parametrize("side", [0.02, 0.1])
def test_intervals_cover_the_indices_of_rare_failures(side):
    results = [rare_indices(side, seed=seed) for seed in range(30)]
    rows = pd.concat(result.summary for result in results)
    for name, truth in {"first_order": side / (1 + side), "total": 1 / (1 + side)}.items():
        assert np.mean((rows[f"{name}_low"] <= truth) & (rows[f"{name}_high"] >= truth)) >= 0.9
    assert all("Give more episodes" in repr(result) for result in results)


@pytest.mark.slow
def test_no_index_reads_as_an_exact_zero(tmp_path):
    constant = rare_indices(-1)
    assert constant.summary["total"].isna().all() and (constant.summary["total_high"] == 1).all()
    assert "no index is known" in repr(constant) and survives_saving(constant, tmp_path)
    env = Formula(lambda p, *_: p.x[0] + (p.x[1] < 1e-9), 2)
    unseen = jxr.sensitivity(env, echo, drawn("uniform: 0, 1", 2), episodes=4096)
    assert unseen.summary["total_high"][1] > 0 and unseen.brief()["total"][1].startswith("< 0.0")
    ax = unseen.plot()
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().y1 <= ax.xaxis.label.get_window_extent().y0


@pytest.mark.parametrize(
    ("study", "scenario", "options", "message"),
    [
        (jxr.worst_case, {"a": 1}, {}, "no random values"),
        (jxr.worst_case, {"b": "${uniform: 0, 1}"}, {}, "drives nothing"),
        (jxr.worst_case, {"a": "${uniform: 0, 1}"}, {}, "never reads the parameter 'a'"),
        (jxr.worst_case, UNIT, {"episodes": 10}, "at least 320"),
        (jxr.worst_case, UNIT, {"repeats": 1000}, "at most 64"),
        (jxr.sensitivity, UNIT, {"episodes": 100}, "at least 1,024"),
        (jxr.failure_probability, UNIT, {}, "what a failure is"),
        (jxr.failure_probability, UNIT, {"margin": 0.2}, "is a function"),
        (jxr.failure_probability, UNIT, {"margin": lambda step: step.reward > 0}, "not true or false"),
        (jxr.failure_probability, UNIT, {"threshold": 0, "episodes": 1e12}, "at most"),
    ],
)
def test_bad_input(study, scenario, options, message):
    with pytest.raises(jxr.InputError, match=message):
        study(on_six(lambda x, _: x[0]), echo, scenario, **options)
