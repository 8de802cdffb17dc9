import re

import numpy as np
import pandas as pd
import pytest

import jaxrobust as jxr
from jaxrobust.results import Result, plots, report, stored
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
