"""Summaries, printing, plots and files."""

import json

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from toys import Clock, rest

import jaxrobust as jxr
from jaxrobust.results.files import write_csv


def lucky(observation):
    return observation[1:]


def run(policy=lucky, disturbance=None, **options):
    disturbance = disturbance or jxr.sweep(jxr.ActionNoise, std=[0.1, 0.3], mean=-0.2)
    return jxr.evaluate(Clock(), policy, disturbance, **({"episodes": 200} | options))


@pytest.fixture(scope="module")
def result():
    return run(
        success=lambda step: step.episode_return > 5, metrics={"peak": jxr.Max(lambda s: s.reward)}, record=1
    )


@pytest.mark.slow
def test_the_summary_is_what_the_episodes_say(result):
    returns = result.episodes.episode_return.to_numpy().reshape(3, 200)
    row = result.summary.iloc[2]
    assert row.mean_return == pytest.approx(returns[2].mean())
    assert row.iqm_return == pytest.approx(stats.trim_mean(returns[2], 0.25))
    assert row.worst5_return == pytest.approx(np.sort(returns[2])[:10].mean())
    paired = stats.ttest_rel(returns[2], returns[0]).confidence_interval()
    unseen = np.ptp([0, *returns.ravel()]) * 3.7 / 200
    assert (
        paired.low - unseen
        < row.difference_low
        < paired.low
        < paired.high
        < row.difference_high
        < paired.high + unseen
    )
    assert row.difference_high - row.difference_low < row.mean_return_high - row.mean_return_low
    wilson = stats.binomtest(int((returns[2] > 5).sum()), 200).proportion_ci(method="wilson")
    np.testing.assert_allclose([row.success_rate_low, row.success_rate_high], wilson)
    assert row.mean_peak == pytest.approx(result.episodes.peak[400:].mean())


@pytest.mark.slow
def test_across_training_seeds_more_episodes_do_not_shrink_the_interval():
    seeds = [jxr.Policy(lambda level, o, key: level + 0.1 * o[1:], level) for level in (0.0, 1.0, 3.0)]
    few, many = (run({"mine": seeds, "rest": rest}, jxr.ActionBias(1), episodes=n) for n in (100, 1000))
    assert many.summary[["policy", "train_seeds", "episodes"]].to_numpy().tolist()[::2] == [
        ["mine", 3, 3000],
        ["rest", 1, 1000],
    ]
    means = many.by_seed.query("policy == 'mine' and condition == 'baseline'").mean_return
    interval = stats.ttest_1samp(means, 0).confidence_interval()
    # Student's interval of so few seeds passes both ends of what was seen.
    assert (
        interval.low < many.episodes.episode_return.min()
        and interval.high > many.episodes.episode_return.max()
    )
    interval = 0, many.by_seed.mean_return_high.max()
    for summary in (few.summary, many.summary):
        np.testing.assert_allclose(
            summary.loc[0, ["mean_return_low", "mean_return_high"]].tolist(), interval, atol=0.2
        )
    assert many.episodes.groupby(["policy", "train_seed"], observed=True).size().tolist() == [2000] * 4


@pytest.mark.slow
def test_save_and_load_whole(result, tmp_path):
    env, _ = jxr.make("SME-v0", n_state_channels=2, n_action_channels=1)
    probes = jxr.probe(env, lambda o: o[:1], jxr.sweep(jxr.ActionNoise, std=[0.1]), probes=100, channel_max=2)
    for name, saved in {"episodes": result, "probes": probes}.items():
        saved.save(tmp_path / name / "é $x")
        loaded = jxr.load(str(tmp_path / name / "é $x"))
        assert (type(loaded), repr(loaded), loaded.settings) == (type(saved), repr(saved), saved.settings)
        for table in saved.tables:
            pd.testing.assert_frame_equal(loaded.tables[table], saved.tables[table], check_exact=True)
        np.testing.assert_equal(dict(loaded.arrays), dict(saved.arrays))
        assert loaded.plot().lines


@pytest.mark.slow
def test_saving_loses_nothing(result, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    result.save(tmp_path)
    result.save(tmp_path)
    other = run(seed=1)
    with pytest.raises(jxr.InputError, match="overwrite=True"):
        other.save(tmp_path)
    assert jxr.load(tmp_path).settings["seed"] == 0
    other.save(tmp_path, overwrite=True)
    assert jxr.load(tmp_path).tables.keys() == other.tables.keys()
    assert (tmp_path / "notes.txt").read_text() == "mine"
    with pytest.raises(jxr.InputError, match=r"notes\.txt"):
        result.save(tmp_path / "notes.txt")


def test_what_is_not_a_result_is_refused(result, tmp_path):
    with pytest.raises(jxr.InputError, match="no saved result"):
        jxr.load(tmp_path)
    result.save(tmp_path)
    (tmp_path / "summary.parquet").write_bytes(b"PAR1")
    with pytest.raises(jxr.InputError, match="damaged"):
        jxr.load(tmp_path)
    manifest = json.loads((tmp_path / "result.json").read_text())
    (tmp_path / "result.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(jxr.InputError, match="newer jaxrobust"):
        jxr.load(tmp_path)


@pytest.mark.slow
def test_users_text_stays_text(tmp_path):
    result = run({"=1+1": lucky, "<b>$\\frac$</b>": rest, "_hidden": rest})
    assert "<b>" not in result._repr_html_()
    assert "&lt;b&gt;" in result._repr_html_()
    assert '\n"\'=1+1",' in (result.save(tmp_path) / "summary.csv").read_text()
    ax = result.plot()
    ax.figure.canvas.draw()
    names = [each.get_text() for each in ax.get_legend().get_texts()]
    assert names[:3] == ["=1+1", "<b>\\$\\frac\\$</b>", "_hidden"]


def test_csv_files_read_back_as_they_were(tmp_path):
    table = pd.DataFrame(
        {
            "a, b": np.float32([0.1, np.nan, -np.inf]),
            "flag": [True, False, True],
            "rank": pd.array([1, None, 3], "Int64"),
            "label": pd.Categorical(['say "é",\nthen', None, "-x"]),
            "level": pd.Categorical([0.5, 0.5, -1.5]),
            "none": pd.Categorical([None] * 3),
            "@mixed": [-1, "=1", [2, 3]],
        }
    )
    for _ in range(2):
        write_csv(table, tmp_path / "table.csv", append=True)
    expected = {
        "a, b": [0.1, np.nan, -np.inf],
        "flag": [True, False, True],
        "rank": [1, np.nan, 3],
        "label": ['say "é",\nthen', np.nan, "'-x"],
        "level": [0.5, 0.5, -1.5],
        "none": [np.nan] * 3,
        "'@mixed": ["-1", "'=1", "[2, 3]"],
    }
    twice = pd.DataFrame({name: values * 2 for name, values in expected.items()})
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "table.csv"), twice)


def test_arguments_of_the_wrong_type(result):
    for call, message in [(result.save, "a path"), (jxr.load, "a path"), (result.plot, "matplotlib axes")]:
        for value in 3, "":
            with pytest.raises(jxr.InputError, match=message):
                call(value)


def test_printing(result):
    lines = repr(result).splitlines()
    assert lines[0].startswith(
        "Clock, lucky, deterministic actions, seed 0. 95% intervals. Where actions saturated"
    )
    assert f"{result.summary.mean_return[2]:.2f} ±" in lines[-1]
    assert lines[2].split()[0] == "baseline"


def test_rounding_hides_no_rare_failure():
    result = jxr.evaluate(Clock(), lucky, episodes=20_000, success=lambda step: step.state.luck > 2e-4)
    assert 0.9995 < result.summary.success_rate[0] < 1
    assert ">99.9%" in repr(result)


@pytest.mark.slow
def test_plots_show_the_summary(result):
    _, ax = plt.subplots()
    assert result.plot(ax=ax, y="success_rate") is ax
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), result.summary[["std", "success_rate"]][1:])
    grid = run(disturbance=jxr.grid(jxr.ActionNoise, std=[0.1, 0.3], mean=[0, 1, 2]))
    np.testing.assert_array_equal(grid.plot().images[0].get_array().ravel(), grid.summary.mean_return[1:])
    mixed = run(disturbance=[jxr.ActionNoise(0.1), jxr.ActionNoise([1, 2])])
    np.testing.assert_array_equal(mixed.plot().lines[0].get_xdata(), mixed.summary.mean_return)
    assert sum(bar.get_height() for bar in jxr.evaluate(Clock(), lucky, episodes=50).plot().patches) == 50
    with pytest.raises(jxr.InputError, match="Did you mean 'mean_return'"):
        result.plot(y="mean_retrun")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*episodes are invalid")
def test_a_result_with_no_valid_episode_prints_and_plots():
    for disturbance in (None, jxr.sweep(jxr.ActionNoise, std=[0.1, 0.3])):
        result = jxr.evaluate(Clock(), lambda o: jnp.full(2, jnp.nan), disturbance, episodes=3)
        assert repr(result).split()[-1] == "3"
        assert "invalid" in result.plot().texts[0].get_text()


def test_recorded_episodes_are_plotted_by_condition():
    rooms, policy = jxr.sweep(jxr.ParameterChange, tau=[6]), jxr.agents.bang_bang("Thermostat-v0")
    result = jxr.evaluate("Thermostat-v0", policy, rooms, episodes=3, horizon=9, record=2)
    assert [len(ax.lines) for ax in result.plot_trajectories()] == [4, 4, 4]
    [ax] = result.plot_trajectories(y="next_state.temperature", condition=1, episode=1)
    expected = result.trajectories["next_state.temperature"][-9:]
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], [expected])
