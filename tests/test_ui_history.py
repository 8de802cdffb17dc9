"""Evaluations under a stored scenario become runs in its store."""

import shutil
import warnings
from pathlib import Path

import pandas as pd
import pytest

import jaxrobust as jxr
from jaxrobust.cli import main
from jaxrobust.core.errors import InputError
from jaxrobust.scenarios import Scenario, Store
from jaxrobust.studies.machinery import history
from jaxrobust.ui import content

WORLD = "gravity: ${uniform: 8, 12}\nnotes:\n  surface: ${categorical: [wood, ice]}\n"


def lean(observation):
    return (observation[2] > 0).astype(int)


def evaluate(scenario, **options):
    return jxr.evaluate("CartPole-v1", lean, scenario=scenario, episodes=16, **options)


@pytest.fixture
def lab():
    return Scenario(WORLD, scenario_id="lab")


@pytest.mark.slow
def test_a_run_keeps_a_copy_of_its_result_under_the_version_it_used(lab):
    store = Store()
    store.save_scenario("lab", "gravity: 1")
    result = evaluate(lab, seed=3)
    [run] = store.runs()
    assert (run.scenario, run.version, run.name, run.settings["seed"]) == ("lab", 1, "CartPole-v1, lean", 3)
    assert Path(run.folder).is_relative_to(store.folder)
    pd.testing.assert_frame_equal(history.result_of(run).episodes, result.episodes)


def test_a_scenario_that_is_not_stored_touches_no_store():
    evaluate(WORLD)
    assert not list(Store().folder.iterdir())


def test_the_run_goes_to_the_scenarios_own_store_which_can_be_moved(tmp_path):
    evaluate(Scenario(Scenario(WORLD, scenario_id="lab", store=Store(tmp_path / "a"))))
    assert not list(Store().folder.iterdir())
    [run] = Store((tmp_path / "a").rename(tmp_path / "b")).runs("lab:1")
    assert len(history.result_of(run).episodes) == 16


def test_an_out_folder_is_listed_once_and_never_mistaken_for_a_later_result(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    evaluate(lab, out="out")
    evaluate(lab, out="out")
    [run] = Store().runs()
    assert run.folder == str(tmp_path / "out") and not (Store().folder / "results").exists()
    assert len(history.result_of(run).episodes) == 16
    shutil.rmtree("out")
    with pytest.raises(InputError, match="no saved result"):
        history.result_of(run)
    evaluate(lab, out="out", seed=1)
    with pytest.raises(InputError, match="another result"):
        history.result_of(run)


def test_a_result_past_the_limit_leaves_its_settings_and_says_so(lab, monkeypatch):
    monkeypatch.setattr(history, "MOST_COPIED_BYTES", 100)
    evaluate(lab)
    [run] = Store().runs()
    assert run.folder is None and run.settings["episodes"] == 16 and "only its settings" in run.description
    assert not (Store().folder / "results").exists()


@pytest.mark.parametrize("spoiled", ["store.sqlite", "results"])
def test_a_store_that_cannot_be_written_loses_no_result(lab, caplog, spoiled):
    (Store().folder / spoiled).write_text("neither a database nor a folder " * 10)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        assert len(evaluate(lab).episodes) == 16
    assert "not in the store" in caplog.text


@pytest.mark.slow
def test_the_command_line_records_a_run_but_not_a_check(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxrobust.cli.run.start_jax", lambda: None)  # It changes JAX's global settings.
    study = tmp_path / "study.yaml"
    study.write_text(f"title: Leaning\nenv: CartPole-v1\npolicy: {__file__}:lean\nepisodes: 16\n")
    assert main(["run", str(study), "scenario=lab:1", "--check"]) == 0
    assert Store().runs() == []
    assert main(["run", str(study), "scenario=lab:1", "--out", str(tmp_path / "out")]) == 0
    [run] = Store().runs("lab:1")
    assert run.name == "Leaning"
    assert Path(run.folder) == tmp_path / "out" and len(history.result_of(run).episodes) == 16


def test_the_list_reads_a_result_once_and_notices_what_becomes_of_it(lab, tmp_path, monkeypatch):
    def listed(seconds):
        monkeypatch.setattr(content, "_READING_SECONDS", seconds)
        return content.runs_table(Store(), Store().runs()).iloc[-1]

    result = evaluate(lab, out=tmp_path / "out")
    assert "not read yet" in listed(0)["result"].note
    assert listed(60)["result"].text == listed(0)["result"].text == result.brief()["return"][0]
    shutil.rmtree(tmp_path / "out")
    evaluate(lab, out=tmp_path / "out", seed=1)
    assert listed(60)["status"].warning == "Its folder holds another result"
    (tmp_path / "out/result.json").write_text("{")
    assert listed(60)["status"].warning == "Its result cannot be read"


def test_adding_refuses_a_name_that_is_taken(lab):
    with pytest.raises(InputError, match="already a scenario"):
        Store().save_scenario("lab", "gravity: 1", new=True)
    assert len(Store().versions("lab")) == 1
