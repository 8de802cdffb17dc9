import re

import numpy as np
import pandas as pd
import pytest
from reports import evaluation

import jaxrobust as jxr
from jaxrobust.results import Result, plots, report, report_tables, stored, worst
from jaxrobust.results.report import Verdict, write_report

MARKUP = "<script>alert('é')</script> {{ 7 * 7 }}"


@pytest.fixture(scope="module")
def result():
    policy, noise = jxr.agents.bang_bang("Thermostat-v0"), jxr.sweep(jxr.ObservationNoise, std=[0.1, 0.3])
    return jxr.evaluate("Thermostat-v0", {MARKUP: policy}, noise, episodes=32, horizon=10)


def test_the_page_stands_alone_and_text_stays_text(result, tmp_path):
    verdicts = {MARKUP: [Verdict(MARKUP, False, MARKUP)]}
    path = write_report(
        {MARKUP: result}, tmp_path / "r.html", title=MARKUP, description=MARKUP, verdicts=verdicts
    )
    page = path.read_text("utf-8")
    assert "<script" not in page and "&lt;script&gt;alert(&#39;é&#39;)&lt;/script&gt; {{ 7 * 7 }}" in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
    assert f"{result.episodes['episode_return'].min():.5g}" in page
    assert all(cell in page for cell in result.brief()["return"])
    assert "Requirements met: 0 of 1" in page and "matmul_precision" in page


def test_invalid_episodes_are_the_worst():
    episodes = pd.DataFrame({"episode": range(20), "episode_return": [*range(19), np.nan]})
    assert list(report.worst_episodes(Result({}, {"episodes": episodes}))["episode"]) == [19, *range(9)]


@pytest.mark.parametrize("piece", [50, 10**6])
def test_ties_are_spread_over_conditions_and_counted(piece, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "_PIECE_ROWS", piece)
    failures = {("good", "wind"): 26, ("bad", "wind"): 453, ("bad", "calm"): 2, ("good", "calm"): 0}
    returns = {key: np.arange(500) >= count for key, count in failures.items()}
    returns["good", "calm"] = [*np.ones(499), -1]
    episodes, ties = worst.worst_of(jxr.load(evaluation(returns).save(tmp_path)))
    rows = episodes[["policy", "condition", "tied episodes"]].to_numpy().tolist()
    turn = [["bad", "wind", 453], ["good", "wind", 26], ["bad", "calm", 2]]
    assert rows == [["good", "calm", 1], *turn, *turn, *turn[:2], turn[0]]
    assert episodes["episode"].dtype == int  # Even if a piece has none of them.
    assert ties == (
        "481 episodes tie at a return of 0, of which the table has 9. "
        "There are 453 in bad, wind; 26 in good, wind; 2 in bad, calm."
    )


def test_a_policy_with_many_conditions_does_not_crowd_out_another():
    returns = {("a", f"c{n}"): [0, 0] for n in range(20)} | {("b", "c0"): [0, 1]}
    assert list(report.worst_episodes(evaluation(returns))["policy"][:2]) == ["a", "b"]


def test_invalid_episodes_are_counted_as_worse_than_any_cost():
    result = evaluation({("a", "c"): [9, *[np.nan] * 12], ("a", "d"): [np.nan, 99]}, reward="cost")
    episodes, ties = worst.worst_of(result)
    assert episodes["episode_return"].isna().all() and set(episodes["condition"]) == {"c", "d"}
    assert ties.startswith("13 episodes are invalid")


def test_a_table_that_is_cut_keeps_its_worst_rows(monkeypatch):
    monkeypatch.setattr(report_tables, "MOST_ROWS", 2)
    result = evaluation({("a", "fine"): [5], ("a", "poor"): [1], ("a", "so"): [4], ("a", "nan"): [9, np.nan]})
    table = report_tables.shortened(result, result.brief(), result.summary)
    assert [row[0] for row in table.rows] == ["poor", "nan"] and table.note.startswith("The worst 2 of 4")


@pytest.mark.slow
def test_a_large_saved_result_is_read_in_pieces(result, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "_PIECE_ROWS", 25)
    loaded = jxr.load(result.save(tmp_path))
    write_report(loaded, tmp_path / "r.html")
    pd.testing.assert_frame_equal(loaded.tables.sample("episodes", 50), result.tables.sample("episodes", 50))
    pd.testing.assert_frame_equal(report.worst_episodes(loaded), report.worst_episodes(result))
    assert not isinstance(loaded.tables.data["episodes"], pd.DataFrame)


def test_a_figure_of_many_episodes_shows_an_even_sample_and_says_so(monkeypatch):
    rows = stored.Tables({"rows": pd.DataFrame({"number": range(100_000)})}).sample("rows", 10_000)["number"]
    assert rows.is_unique and np.bincount(rows // 25_000) == pytest.approx([2500] * 4, abs=200)
    monkeypatch.setattr(plots, "MOST_EPISODES", 10)
    result = jxr.evaluate("Thermostat-v0", jxr.agents.bang_bang("Thermostat-v0"), episodes=32, horizon=10)
    ax = result.plot()
    assert f"a random {sum(bar.get_height() for bar in ax.patches):.0f} of 32" in ax.get_ylabel()


def test_a_replay_has_a_report(result, tmp_path):
    assert "matches" in write_report(jxr.replay(result, 0, 0), tmp_path / "r.html").read_text("utf-8")


def test_other_things_are_refused(tmp_path):
    with pytest.raises(jxr.InputError, match="study's result"):
        write_report([1], tmp_path / "r.html")
