"""Runs whose process is stopped."""

import contextlib
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxrobust.scenarios import Run, Store, Summary, init, runs, store

PROGRAM = """
import os, sys
from jaxrobust.scenarios import Metrics, init

with init(id="stopped") as run, run.create_episode() as episode:
    run.add_metric("loss", loss := Metrics())
    loss.log(0.5)
    episode.log({"reward": 1})
    if not (worker := os.fork()):
        os.kill(os.getpid(), 15)
    os.waitpid(worker, 0)
    print("ready", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def signals():
    """Stands in for a program's own handler, and lists the signals that reach it."""
    received = []
    earlier = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    yield received
    signal.signal(signal.SIGTERM, earlier)


@pytest.mark.slow
def test_sigterm_saves_the_logs_once_and_still_ends_the_process():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-W", "ignore", "-c", PROGRAM], text=True, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        assert Store().run("stopped").status == Store().episodes("stopped")[0].status == "running"
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    [episode] = Store().episodes("stopped")
    assert (Store().run("stopped").status, episode.status) == ("interrupted", "interrupted")
    assert (Store().logs("stopped"), episode.logs) == ({"loss": [0.5]}, {"reward": [1]})
    Store().delete_run("stopped")
    assert not list(Store().folder.glob(".*"))


def test_a_programs_own_handler_follows_and_the_run_can_go_on(signals):
    with init() as run, run.create_episode() as episode:
        episode.add_metric("height", Summary("max"))
        episode.success()
        episode.log({"height": 1})
        signal.raise_signal(signal.SIGTERM)
        assert signals == [signal.SIGTERM]
        assert Store().episodes(run.id)[0].logs == {"height": [1], "height (max)": [1]}
        episode.log({"height": 2})
    assert Store().episodes(run.id)[0].logs == {"height": [1, 2], "height (max)": [2]}
    assert Store().run(run.id).status == "finished"


def test_a_signal_in_the_middle_of_a_write_waits_for_it(signals, monkeypatch):
    def add_logs(*arguments):
        monkeypatch.setattr(store, "_add_logs", real)
        real(*arguments)
        signal.raise_signal(signal.SIGTERM)
        assert signals == []

    with init() as run:
        real = store._add_logs
        monkeypatch.setattr(store, "_add_logs", add_logs)
        run.log({"a": 1})
        assert signals == [signal.SIGTERM]
    assert Store().logs(run.id) == {"a": [1]}


def test_a_handler_that_is_set_during_the_run_loses_no_logs(signals):
    with init() as run, run.create_episode() as episode:
        signal.signal(signal.SIGTERM, lambda *_: signals.append(Store().episodes(run.id)[0].logs))
        episode.log({"reward": 1})
        signal.raise_signal(signal.SIGTERM)
    assert signals == [{"reward": [1]}]


def test_a_thread_that_cannot_catch_the_signal_saves_at_once(signals):
    def work():
        with Run() as run, run.create_episode() as episode:
            episode.log({"reward": 1})
            return Store().episodes(run.id)[0].logs

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == {"reward": [1]}


def test_a_long_episode_saves_as_it_goes(monkeypatch):
    monkeypatch.setattr(runs, "_SAVE_EVERY", -1)
    with Run() as run, run.create_episode() as episode:
        episode.log({"reward": 1})
        assert Store().episodes(run.id)[0].logs == {"reward": [1]}


def test_a_run_that_an_older_version_left_running_is_interrupted():
    run_id = Store().record_run()
    with contextlib.closing(sqlite3.connect(Store().folder / "store.sqlite")) as db, db:
        db.execute("UPDATE runs SET status = 'running'")
    assert Store().run(run_id).status == "interrupted"
