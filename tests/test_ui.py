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
from jaxrobust.ui import content


def test_each_random_number_has_a_histogram_that_follows_its_distribution():
    found = content.histograms(
        "g: ${gaussian: 1, 2}\n"
        "fixed: 3\n"
        "place: [0, '${uniform: 2, 3}']\n"
        "n: ${discrete: 0, 100}\n"
        "floor: ${categorical: [wood, ice, wood], [2, 1, 1]}\n"
    )
    assert [each.name for each in found] == ["g", "place[1]", "n", "floor"]
    g, place, n, floor = found
    np.testing.assert_allclose(g.counts / content.DRAWS, np.diff(stats.norm(1, 2).cdf(g.edges)), atol=0.012)
    np.testing.assert_allclose(place.edges[[0, -1]], [2, 3], atol=0.01)
    np.testing.assert_allclose(n.counts / content.DRAWS, 0.04, atol=0.008)
    shares = dict(zip(floor.choices, floor.counts / content.DRAWS, strict=True))
    assert shares == pytest.approx({"wood": 0.75, "ice": 0.25}, abs=0.02)


@pytest.mark.parametrize("yaml", ["", "# nothing yet", "gravity: 9.8", "notes: {by: me}"])
def test_a_scenario_without_distributions_has_no_histograms(yaml):
    assert content.histograms(yaml) == []


def test_typed_text_is_never_a_path_or_code(tmp_path):
    (tmp_path / "own.yaml").write_text("gravity: ${uniform: 0, 1}")
    ran = tmp_path / "ran"
    for typed in (str(tmp_path / "own.yaml"), f"a: !!python/object/apply:os.mkdir ['{ran}']"):
        with pytest.raises(InputError, match="line 1"):
            content.histograms(typed)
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
    table = content.loop_table(Store().episodes(run.id))
    assert list(table) == ["episode", "outcome", "outcome", "last note"]
    assert table.to_numpy().tolist() == [
        [0, "success", drawn[0], "text"],
        [1, "success", drawn[1], [1, 2]],
        [2, "failed", drawn[2], 3],
    ]
    assert list(content.in_order(table, 2, descending=True)) == list(np.argsort(drawn)[::-1])
    assert list(content.in_order(table, 3, descending=False)) == [2, 1, 0]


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
