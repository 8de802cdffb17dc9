"""Studies over starts, shapes and scales."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from toys import Clock

import jaxrobust as jxr
from jaxrobust.results import maps

DATA = Path(__file__).parent / "data"
REFERENCE = json.loads((DATA / "olfactory.json").read_text())
BANG_BANG = jxr.agents.bang_bang("Thermostat-v0")


@pytest.fixture(scope="module")
def plume():
    return jxr.make(
        "Olfactory-v0", data=np.load(DATA / "olfactory-plume.npz")["frames"], **REFERENCE["config"]
    )[0]


def west(observation):
    return 3


def thermostat_return(temperature, steps):
    total = 0
    for _ in range(steps):
        heater = temperature < 0.5
        temperature = heater + (temperature - heater) * np.exp(-1 / 3)
        total -= max(0, abs(temperature - 0.5) - 0.1)
    return total


def test_all_starts_of_the_thermostat_are_exact_until_something_is_random():
    result = jxr.all_starts("Thermostat-v0", BANG_BANG, jxr.ObservationNoise(0.1), horizon=10, repeats=4)
    baseline = result.episodes.query("condition == 'baseline'")
    np.testing.assert_array_equal(baseline.temperature, np.repeat(np.arange(101) / 100, 4))
    np.testing.assert_allclose(
        baseline.episode_return, [thermostat_return(t, 10) for t in baseline.temperature], atol=1e-5
    )
    assert result.summary.mean_return_low.isna().tolist() == [True, False]
    assert len(result.plot().lines) == 2
    assert "exact" in repr(jxr.all_starts("Thermostat-v0", BANG_BANG))


@pytest.mark.parametrize(
    "starts",
    [
        {"place": [1, 2, 3], "luck": 0.5},
        pd.DataFrame({"place": [1.0, 2, 3], "luck": 0.5}),
        [{"place": place, "luck": 0.5} for place in (1, 2, 3)],
        [
            type(Clock().reset_env(np.zeros(2, np.uint32), Clock().default_params)[1])(0, 0.5, place)
            for place in (1, 2, 3)
        ],
    ],
    ids=["dict", "table", "dicts", "states"],
)
def test_starts_of_any_environment(starts):
    episodes = jxr.all_starts(Clock(), lambda o: o[1] * o[:0:-1], starts=starts).episodes
    assert episodes.episode_return.tolist() == [10, 20, 30]
    assert episodes.place.tolist() == [1, 2, 3]


@pytest.mark.slow
def test_all_starts_on_the_grid_are_in_row_major_order_and_mapped(plume, tmp_path):
    result = jxr.all_starts(plume, west, horizon=60, record=1)
    episodes = result.episodes
    assert episodes[["y", "x"]].to_numpy().tolist() == REFERENCE["starts"]
    assert (episodes.success == (abs(episodes.y - 15) <= 2) & (episodes.x >= 20)).all()
    result.save(tmp_path)
    assert jxr.load(tmp_path).plot().collections[0].get_array().sum() == episodes.success.sum()
    assert set(result.figures()) == {"success", "steps", "trajectory"}


@pytest.mark.parametrize("horizon", [5, 60])
@pytest.mark.parametrize("policy", [west, lambda _: 1])
def test_a_steps_map_colours_as_failed_just_the_searches_that_failed(plume, policy, horizon):
    result = jxr.all_starts(plume, policy, horizon=horizon)
    image = result.plot(y="length").collections[0]
    assert np.sum(image.get_array() > image.norm.vmax) == np.sum(~result.episodes.success)


def test_maps_that_get_no_panel_are_mentioned(plume, monkeypatch):
    monkeypatch.setattr(maps, "_MOST_PANELS", 2)
    result = jxr.all_starts(plume, dict.fromkeys("abc", west), horizon=60)
    assert result.plot()[0].figure.get_suptitle().endswith("the first 2 of 3 maps")


def test_weighted_means_follow_the_start_probabilities(plume):
    weights = np.zeros(plume.shape)
    weights[15, 30], weights[9, 30] = 3, 1
    summary = jxr.all_starts(plume.variant(start_zone=weights), west, horizon=60).summary.iloc[0]
    assert (summary.success_rate, summary.weighted_success_rate) == (0.5, pytest.approx(0.75))


def test_n_by_cell_draws_from_every_block_and_estimates_the_whole(plume):
    result = jxr.n_by_cell(plume, west, n_by_cell=200, horizon=60)
    episodes, starts = result.episodes, np.array(REFERENCE["starts"])
    assert set(zip(episodes.cell_y, episodes.cell_x, strict=True)) == set(map(tuple, starts // 10 * 10))
    assert (episodes.groupby(["cell_y", "cell_x"]).size() == 200).all()
    assert ((episodes.y // 10 * 10 == episodes.cell_y) & (episodes.x // 10 * 10 == episodes.cell_x)).all()
    assert set(zip(episodes.y, episodes.x, strict=True)) <= set(map(tuple, starts))
    truth, summary = (abs(starts[:, 0] - 15) <= 2).mean(), result.summary.iloc[0]
    assert summary.weighted_success_rate_low < truth < summary.weighted_success_rate_high < truth + 0.06
    assert result.plot(y="length").collections


def test_n_by_cell_follows_the_probabilities_within_an_unlikely_block(plume):
    weights = np.zeros(plume.shape)
    weights[5, 30], weights[15, 30], weights[15, 31] = 1, 1e-20, 3e-20
    episodes = jxr.n_by_cell(plume.variant(start_zone=weights), west, n_by_cell=1000, seed=1.0).episodes
    assert np.mean(episodes.query("y == 15").x == 31) == pytest.approx(0.75, abs=0.05)


def test_n_by_cell_on_the_thermostat():
    episodes = jxr.n_by_cell("Thermostat-v0", BANG_BANG).episodes
    np.testing.assert_allclose(episodes.cell_temperature, np.repeat(np.arange(10) / 10, 10))
    assert (episodes.temperature - episodes.cell_temperature).between(-1e-9, 0.1 + 1e-9).all()


@pytest.mark.slow
def test_shapes_keep_the_nominal_starts_and_mark_what_does_not_fit(plume, compilations):
    agent = jxr.agents.qmdp(plume)
    result = jxr.shape_robustness(plume, agent, multipliers=[0.6, 1.0, 2.0], horizon=100)
    assert compilations.count("jit(advance)") <= 3
    assert result.settings["misfits"] == [[0.6, 2.0], [1.0, 2.0], [2.0, 2.0]]
    assert (result.summary.episodes == len(REFERENCE["starts"])).all()
    alone = jxr.all_starts(plume.multiplied([0.6, 1.0]), agent, starts=REFERENCE["starts"], horizon=100)
    np.testing.assert_array_equal(
        result.episodes.query("y_multiplier == 0.6 and x_multiplier == 1").length, alone.episodes.length
    )
    assert result.plot().images[0].get_array().shape == (3, 3)


@pytest.mark.slow
def test_a_plume_may_shrink_into_its_source(plume):
    small = plume.variant(scale=0.5, source_radius=4)
    result = jxr.shape_robustness(small, west, multipliers=[(0.2, 0.1)], horizon=60)
    assert result.summary.episodes.tolist() == [len(small.starts()[1])]


@pytest.mark.slow
def test_scales_use_the_scaled_starts_for_several_agents_under_disturbances(plume):
    agents = {"west": west, "cast": jxr.agents.cast_and_surge(plume)}
    result = jxr.scale_robustness(plume, agents, jxr.RandomAction(0.2), scales=[0.6, 1.4], horizon=100)
    counts = [len(plume.scaled(scale).starts()[1]) for scale in (0.6, 1.4)]
    assert result.summary.episodes.tolist() == list(np.repeat(counts, 2)) * 2
    for ax, curves in (result.plot(), 4), (result.plot(policy="cast"), 2):
        assert [each.get_text() for each in ax.get_legend().texts[curves:]] == ["as modelled", "95% interval"]


@pytest.mark.slow
def test_time_shifts_and_detection_faults_can_be_swept(plume):
    agent = jxr.agents.qmdp(plume)
    swept = jxr.all_starts(
        plume, agent, jxr.sweep(jxr.ParameterChange, time_shift=[50]), horizon=100
    ).episodes
    shifted = jxr.all_starts(plume.variant(time_shift=50), agent, horizon=100).episodes
    np.testing.assert_array_equal(swept.length[len(shifted) :], shifted.length)
    assert (swept.length[: len(shifted)] != shifted.length).mean() > 0.3
    blind = jxr.all_starts(plume, agent, jxr.MissedDetection(1), horizon=100).summary
    assert blind.success_rate[1] < blind.success_rate[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda plume: jxr.all_starts("CartPole-v1", west), "Give starts="),
        (lambda plume: jxr.all_starts(plume, west, starts=[(99, 1)]), "outside the grid"),
        (lambda plume: jxr.all_starts(plume, west, starts=[(9.5, 1)]), "cannot hold 9.5"),
        (lambda plume: jxr.all_starts(plume, west, starts=[(1, 2, 3)]), r"must be \(y, x\)"),
        (lambda plume: jxr.all_starts(plume, west, starts=[]), "at least one start"),
        (lambda plume: jxr.all_starts(plume, west, jxr.ObservationNoise(0.1)), "discrete observation"),
        (lambda plume: jxr.n_by_cell(plume, west, cell_width=0), "above 0"),
        (lambda plume: jxr.shape_robustness(plume, west, multipliers=[9]), "none of these"),
        (lambda plume: jxr.scale_robustness("Thermostat-v0", west), "Olfactory"),
    ],
)
def test_bad_arguments_are_named(plume, call, message):
    with pytest.raises(jxr.InputError, match=message):
        call(plume)
