"""Runs, episodes and the local store."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jaxrobust.core.errors import InputError
from jaxrobust.results.weaknesses import from_worst_case
from jaxrobust.scenarios import Metrics, Run, Scenario, Store, Summary, finish, init

TEXT = "gravity: ${uniform: -9.8, -8.8}  # Earth\nrobot: {mass: 2}\n"


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXROBUST_HOME", str(tmp_path / "home"))
    return Store()


def test_a_run_records_values_logs_and_outcomes(store):
    with init(project="lab", name="first", scenario=TEXT, seed=1, api_key="hunter2") as run:
        with run.create_episode() as episode:
            assert (episode.robot.mass, episode["gravity"]) == (2, episode.gravity)
            position = np.zeros(2)
            for step in range(2):
                position += 1
                episode.log({"reward": np.float32(step), "position": position})
            episode.success()
            episode.log({"late": True})
        with pytest.raises(ZeroDivisionError), run.create_episode():
            print(1 / 0)
        run.create_episode().fail()
        run.create_episode()
        run.log({"note": "é"})

    (saved,) = store.runs()
    assert (saved.project, saved.name, saved.status, saved.yaml) == ("lab", "first", "finished", TEXT)
    episodes = store.episodes(run.id)
    assert [e.status for e in episodes] == ["success", "errored", "failed", "finished"]
    assert episodes[0].logs == {"reward": [0, 1], "position": [[1, 1], [2, 2]], "late": [True]}
    assert episodes[1].error.startswith("ZeroDivisionError")
    again = Scenario(TEXT, seed=1)
    assert [e.drawn for e in episodes] == [{"gravity": again.resolve()[0].gravity} for _ in range(4)]
    assert store.logs(run.id) == {"note": ["é"]}
    assert not any(b"hunter2" in path.read_bytes() for path in store.folder.iterdir())
    with pytest.raises(InputError, match="already ended"):
        run.create_episode()


def test_without_blocks_everything_is_saved_at_once_and_can_be_repeated(store):
    run = Run(scenario=Scenario(TEXT), project="lab")
    episode = run.create_episode()
    episode.log({"reward": 3})
    assert store.episodes(run.id)[0].logs == {"reward": [3]}
    assert Run(TEXT, seed=store.run(run.id).settings["seed"]).create_episode().gravity == episode.gravity
    with pytest.raises(AttributeError, match="gravity, robot"):
        _ = episode.gravty
    with pytest.raises(InputError, match="can be stored"):
        episode.log({"model": object()})


def test_an_interrupted_run_keeps_its_logs(store):
    with pytest.raises(KeyboardInterrupt), init(scenario=TEXT) as run, run.create_episode() as episode:
        episode.log({"reward": 1})
        raise KeyboardInterrupt
    assert store.run(run.id).status == "canceled"
    assert store.episodes(run.id)[0].logs == {"reward": [1]}


def test_versions(store):
    scenario = Scenario().init(scenario=TEXT, seed=4, scenario_id="lab:1")
    assert (scenario.scenario_id, scenario.version, scenario.seed) == ("lab", 1, 4)
    assert (Scenario(scenario).stored_as, Scenario(scenario).seed) == ("lab:1", 4)
    assert Scenario(scenario.template, scenario_id="lab:1").stored_as == "lab:1"
    with pytest.raises(InputError, match="lab:1 already exists with other content"):
        Scenario("a: 1", scenario_id="lab:1")
    assert [Scenario("a: 1", scenario_id="lab").version for _ in range(2)] == [2, 2]
    store.save_scenario("lab", "a: 1", "Indoors")
    store.save_scenario("lab", "a: 2")
    store.save_scenario("Étang (2)")
    listed = [(saved.id, saved.description) for saved in store.scenarios()]
    assert listed == [("Étang (2):1", ""), ("lab:4", "Indoors")]
    assert Scenario(scenario_id="lab").template == {"a": 2}
    assert Scenario(scenario_id="lab:1").yaml == TEXT
    with pytest.raises(InputError, match="Unknown scenario 'lab:9'"):
        Scenario(scenario_id="lab:9")
    with pytest.raises(InputError, match="reversed") as caught:
        store.save_scenario("lab", "a: 1\nb: ${uniform: 1, 0}")
    assert caught.value.line == 2
    assert len(store.versions("lab")) == 4


def test_runs_are_listed_by_scenario_and_version(store, tmp_path):
    store.save_scenario("lab", "a: 1")
    store.save_scenario("lab", "a: 2")
    old = init(scenario_id="lab:1")
    assert old.create_episode().a == 1
    new = store.record_run("lab", {"episodes": np.int32(8), "api_key": "hunter2"}, tmp_path / "result")
    loose = store.record_run(yaml="b: 1")
    assert [run.id for run in store.runs()] == [loose, new, old.id]
    assert [run.id for run in store.runs("lab")] == [new, old.id]
    (run,) = store.runs("lab:2")
    assert (run.settings, run.folder, run.yaml) == ({"episodes": 8}, str(tmp_path / "result"), "a: 2")


def test_concurrent_saves_lose_nothing(store):
    texts = [f"a: {i}" for i in range(32)]
    with ThreadPoolExecutor(8) as pool:
        saved = list(pool.map(lambda text: Store().save_scenario("lab", text), texts))
    assert [s.yaml for s in saved] == texts
    assert store.versions("lab") == sorted(saved)
    assert [s.version for s in sorted(saved)] == list(range(1, 33))


@pytest.mark.parametrize("name", ["", "\u200b", " a", "a\n", "a\0", "\ud800", "a:0", "a:1:2", "a" * 101, 5])
def test_bad_names(store, name):
    with pytest.raises(InputError, match="not a scenario name"):
        store.save_scenario(name)


def test_names_are_ordinary_text_and_never_paths(store):
    names = ["..", "../out", "/out", "a\\b", "Mars 🚀", "mass < 5", "Newton's cradle", "Øre: 5 m/s", "हिन्दी"]
    for name in reversed(names):
        store.save_scenario(name, "a: 1")
        assert Scenario(scenario_id=f"{name}:1").stored_as == f"{name}:1"
    assert [saved.name for saved in store.scenarios()] == names
    assert [path.name for path in store.folder.parent.rglob("*")] == ["home", "store.sqlite"]


def test_an_accent_is_the_same_however_it_was_typed(store):
    store.save_scenario("caf\xe9")
    assert store.save_scenario("cafe\u0301").id == "caf\xe9:2"
    run_id = store.record_run("cafe\u0301")
    assert [run.id for run in store.runs("cafe\u0301")] == [run_id]
    assert len(store.versions("cafe\u0301")) == 2


def test_text_that_was_stored_before_it_was_refused_still_opens(store):
    text = "a: 1\nnotes:\n  room:12"
    with pytest.raises(InputError, match="space is missing"):
        store.save_scenario("lab", text)
    store.save_scenario("lab")
    with contextlib.closing(sqlite3.connect(store.folder / "store.sqlite")) as db, db:
        db.execute("UPDATE scenarios SET yaml = ?", (text,))
    with init(scenario_id="lab") as run:
        assert run.create_episode().notes == "room:12"


def test_deleting_a_run_takes_its_copy_and_nothing_of_the_users(store, tmp_path):
    results = store.folder / "results"
    copy, chosen, outside = results / ("a" * 32), results / "mine", tmp_path / ("b" * 32)
    for folder in copy, chosen, outside:
        (folder / "inside").mkdir(parents=True)
    first, *others = [store.record_run(folder=folder) for folder in (copy, copy, chosen, outside)]
    store.delete_run(first)
    assert copy.exists()  # Another run has it too.
    for run_id in others:
        store.delete_run(run_id)
    assert (store.runs(), copy.exists(), chosen.exists(), outside.exists()) == ([], False, True, True)
    with init(id="mine", scenario=TEXT) as run:
        run.create_episode().log({"a": 1})
        run.log({"b": 2})
        with pytest.raises(InputError, match="still running"):
            store.delete_run("mine")
    store.delete_run("mine")
    assert (store.runs(), store.episodes("mine"), store.logs("mine")) == ([], [], {})
    assert not list(store.folder.glob(".*"))


def test_a_scenario_without_an_id_touches_no_store(store):
    Scenario(TEXT)
    assert not store.folder.exists()


def test_foreign_files_are_refused_and_left_alone(store):
    store.save_scenario("lab")
    path = store.folder / "store.sqlite"
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99"):
        store.scenarios()
    path.write_text("not a database, " * 20)
    with pytest.raises(InputError, match="Cannot use the store"):
        store.save_scenario("lab")
    assert path.read_text() == "not a database, " * 20


def test_a_program_written_for_humalab_stores_what_it_logs(store):
    with init(name="lab", id="mine", scenario=TEXT, seed=0, auto_create_scenario=True, timeout=5) as run:
        run.add_metric("score", Summary("mean"))
        run.add_metric("loss", loss := Metrics())
        for score in 1, 2, 9:
            run.log({"score": score, "best": score}, replace=score == 9)
        with pytest.raises(InputError, match="mean is taken of numbers"):
            run.log({"score": "high"})
        loss.log(0.5)
        run.log({"loss": 0.25}, x={"loss": 10})
        loss.log(0.125, x=20)
        with run.create_episode(episode_id="first") as episode:
            episode.add_metric("height", Summary("max"))
            for height in 3, 5, 4:
                episode.log({"height": height})
            assert Scenario(episode.yaml).template == {"gravity": episode.gravity, "robot": {"mass": 2}}
            episode.finish("failed", "It fell.")
        finish("canceled")
    assert store.run("mine")[4:6] == ("lab scenario", 1) and store.run("mine").status == "canceled"
    assert store.logs("mine") == {
        "score": [1, 9],
        "score (mean)": [5],
        "best": [1, 9],
        "loss": [0.5, 0.25, 0.125],
        "loss (x)": [0, 10, 20],
    }
    [saved] = store.episodes("mine")
    assert saved[2:] == (
        "failed",
        "It fell.",
        {"episode_id": ["first"], "height": [3, 5, 4], "height (max)": [5]},
    )
    with pytest.raises(InputError, match="already a run 'mine'"):
        init(id="mine")


def test_a_saved_search_whose_scenario_has_a_slip_still_gives_one_to_train_under():
    text = "tau: ${uniform: 2, 4}\nnotes:\n  room:12"
    with pytest.raises(InputError, match="space"):
        Scenario(text)
    assert from_worst_case(text, {"tau": 4.0}).template == {"tau": "${uniform: 3.0, 4.0}", "notes": "room:12"}
