"""What the page shows, and its command, without a server."""

import socket
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxrobust as jxr
from jaxrobust.cli import main
from jaxrobust.core.errors import InputError
from jaxrobust.scenarios import Store
from jaxrobust.ui import cells, content, outlines, previews
from jaxrobust.ui.access import Access


@pytest.mark.slow
def test_each_random_number_has_a_histogram_that_follows_its_distribution():
    found = previews.histograms(
        "g: ${gaussian: 1, 2}\n"
        "fixed: 3\n"
        "place: [0, '${uniform: 2, 3}']\n"
        "n: ${discrete: 0, 100}\n"
        "floor: ${categorical: [wood, ice, wood], [2, 1, 1]}\n"
    )
    assert [each.name for each in found] == ["g", "place[1]", "n", "floor"]
    g, place, n, floor = found
    np.testing.assert_allclose(g.counts / previews.DRAWS, np.diff(stats.norm(1, 2).cdf(g.edges)), atol=0.012)
    np.testing.assert_allclose(place.edges[[0, -1]], [2, 3], atol=0.01)
    np.testing.assert_allclose(n.counts / previews.DRAWS, 0.04, atol=0.008)
    shares = dict(zip(floor.choices, floor.counts / previews.DRAWS, strict=True))
    assert shares == pytest.approx({"wood": 0.75, "ice": 0.25}, abs=0.02)


@pytest.mark.parametrize("yaml", ["", "# nothing yet", "gravity: 9.8", "notes: {by: me}"])
def test_a_scenario_without_distributions_has_no_histograms(yaml):
    assert previews.histograms(yaml) == []


def test_typed_text_is_never_a_path_or_code(tmp_path):
    (tmp_path / "own.yaml").write_text("gravity: ${uniform: 0, 1}")
    ran = tmp_path / "ran"
    for typed in (str(tmp_path / "own.yaml"), f"a: !!python/object/apply:os.mkdir ['{ran}']"):
        with pytest.raises(InputError, match="line 1"):
            previews.histograms(typed)
    assert not ran.exists()


def test_a_loops_episodes_show_draws_outcomes_and_logs_and_sort_by_any_of_them():
    with jxr.init(scenario="outcome: ${uniform: 0, 1}", seed=0) as run:
        drawn = []
        for note in ("text", [1, 2], 3):
            with run.create_episode() as episode:
                drawn.append(episode.outcome)
                episode.log({"note": 0})
                episode.log({"note": note})
                episode.fail() if note == 3 else episode.success()
    table = content.loop_table(run.id, Store().episodes(run.id))
    assert list(table) == ["episode", "outcome", "outcome", "last note"]
    assert table.iloc[:, 1:].to_numpy().tolist() == [
        ["success", drawn[0], "text"],
        ["success", drawn[1], "[1, 2]"],
        ["failed", drawn[2], "3"],
    ]
    assert list(cells.in_order(table.iloc[:, 2], descending=True)) == list(np.argsort(drawn)[::-1])
    assert list(cells.in_order(table.iloc[:, 3], descending=False)) == [2, 1, 0]


@pytest.mark.parametrize("kind", [object, "str", "category"])
@pytest.mark.parametrize(
    "ordered",
    [
        ["-1,200 ± 3", "-58.7 ± 9", "1e-05", "58.7 [50.1, 60.0]", "235.8 ± 1", "1,000.5", "1.2e+09", "inf"],
        ["0.0%", "<0.1%", "0.1%", "9.0%", "99.9%", ">99.9%", "100.0%"],
        ["Push(x=-2)", "Push(x=-1)", "Push(x=0.05)", "Push(x=0.1)", "Push(x=2)", "Push(x=10)"],
        ["2024-01-09 10:00", "2024-01-10 09:00", "2024-02-01 08:00"],
        ["apple", "Étang", "fog 2", "Fog 10", "Zoo"],
    ],
    ids=lambda ordered: ordered[-1],
)
def test_text_sorts_as_a_reader_expects_with_missing_values_last(ordered, kind):
    column = pd.Series([None, *ordered[1::2], *ordered[::2]], dtype=kind)
    for descending in False, True:
        *found, last = column[cells.in_order(column, descending)]
        assert found == (ordered[::-1] if descending else ordered) and pd.isna(last)


def test_a_log_uniform_value_is_flat_on_its_log_axis():
    [found] = previews.histograms("mass: ${log_uniform: 0.001, 1}")
    np.testing.assert_allclose(found.counts / previews.DRAWS, 1 / 30, atol=0.008)
    places, labels = zip(*found.as_data()["ticks"], strict=True)
    assert labels == ("0.001", "0.01", "0.1", "1")
    np.testing.assert_allclose(places, np.linspace(0, 1, 4), atol=0.005)


@pytest.mark.parametrize("bounds", ["0.3, 9.5", "1, 1.00001", "1e-30, 1e30", "1.1, 4.9", "2, 450"])
def test_a_log_axis_has_enough_ticks_to_be_read(bounds):
    [found] = previews.histograms(f"mass: ${{log_uniform: {bounds}}}")
    assert 2 <= len({label for _, label in found.as_data()["ticks"]}) <= 7


def test_a_long_sweep_is_listed_by_its_ends_and_hides_no_other_kind():
    conditions = ["baseline", *(f"Noise(std={n})" for n in range(9)), "Delay(steps=1)"]
    cell = outlines.disturbances({"conditions": conditions, "drawn": ["gravity", "notes.floor"]})
    assert cell.text == "Noise(std=0) to Noise(std=8), 9 in all\nDelay(steps=1)"
    assert cell.note == "drawn: gravity"


def test_the_token_is_new_at_each_start_and_the_cookies_key_is_private(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_state_path", lambda *_: tmp_path / "state")
    first, again, other = (Access.to(tmp_path / name) for name in "aab")
    assert first.token != again.token and first.cookie == again.cookie != other.cookie
    assert (tmp_path / "state/page-key").stat().st_mode & 0o077 == 0
    (tmp_path / "state/page-key").unlink()
    assert Access.to(tmp_path / "a").cookie != first.cookie


def test_too_many_episodes_are_refused(monkeypatch):
    monkeypatch.setattr(content, "MOST_EPISODES", 2)
    with pytest.raises(InputError, match="has 3 episodes"):
        content.episodes_of(jxr.Result({}, {"episodes": pd.DataFrame({"episode": range(3)})}))


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "nicegui", None)
    assert main(["ui"]) == 2
    assert "jaxrobust[ui]" in capsys.readouterr().err


def test_a_port_that_cannot_be_used_is_named(monkeypatch, capsys):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["ui", "--port", str(taken.getsockname()[1])]) == 2
    assert "Choose another with --port" in capsys.readouterr().err
    assert main(["ui", "--port", "70000"]) == 2
    assert "at most 65,535" in capsys.readouterr().err
