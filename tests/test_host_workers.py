"""Environments in worker processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import gymnasium
import pandas as pd
import pytest
from hosts import Toy, evaluate, returns_of, still

import jaxrobust as jxr
from jaxrobust import cli

PID = {"pid": jxr.Last(lambda step: step.info["pid"])}


def pendulum():
    """In wrappers that no other process could import."""

    class Told(gymnasium.Wrapper):
        def step(self, action):
            *results, info = self.env.step(action)
            return *results, info | {"pid": os.getpid()}

    return Told(gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda x: 2 * x))


@pytest.mark.slow
def test_results_do_not_depend_on_the_number_of_workers(monkeypatch):
    faults = [jxr.ObservationNoise(0.3), jxr.ParameterDrift(m=0.01)]
    tables = {}
    for workers in 0, 2, 3:
        monkeypatch.setenv("JAXROBUST_WORKERS", str(workers))
        env = pendulum() if workers == 2 else pendulum
        tables[workers] = evaluate(
            env, lambda x: -x[2:], faults, episodes=30, horizon=40, metrics=PID
        ).episodes
        pids = set(tables[workers].pop("pid"))
        assert len(pids) == max(workers, 1) and (os.getpid() in pids) == (not workers)
        assert not multiprocessing.active_children()
        pd.testing.assert_frame_equal(tables[workers], tables[0], check_exact=True)


def test_a_small_job_stays_in_the_process():
    assert set(evaluate(pendulum, still, episodes=20, metrics=PID).episodes["pid"]) == {os.getpid()}


@pytest.mark.slow
def test_workers_have_the_ids_and_constants_of_this_process(monkeypatch):
    monkeypatch.setenv("JAXROBUST_WORKERS", "2")
    monkeypatch.setattr(Toy, "length", 3)
    monkeypatch.setitem(
        gymnasium.registry, "Toy-v0", gymnasium.envs.registration.EnvSpec("Toy-v0", "hosts:Toy")
    )
    assert returns_of(evaluate(lambda: gymnasium.make("Toy-v0"), still, episodes=4)).tolist() == [[3] * 4]


def failing(how, flag):
    """Its 60th episode in a process fails, for as long as the file exists."""

    class Fails(gymnasium.Wrapper):
        def step(self, action):
            if action[0] == 2 and flag.exists():
                os.environ["BEGUN"] = str(int(os.environ.get("BEGUN", 0)) + 1)
                if os.environ["BEGUN"] == "60":
                    how()
            return self.env.step(action)

    return lambda: Fails(gymnasium.make("Pendulum-v1", max_episode_steps=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "died by SIGSEGV"),
        (lambda: os._exit(3), "died with exit code 3"),
        (lambda: time.sleep(600), "hangs: a worker process has not answered for 8 s"),
        (lambda: 1 / 0, "step failed .*ZeroDivisionError"),
    ],
)
def test_a_worker_that_fails_gives_a_clear_error_and_loses_no_finished_work(
    how, message, tmp_path, monkeypatch
):
    monkeypatch.setenv("JAXROBUST_WORKERS", "2")
    monkeypatch.setenv("JAXROBUST_WORKER_TIMEOUT", "8")
    (flag := tmp_path / "flag").touch()
    env, policy, out = failing(how, flag), lambda x: still(x) + 2, tmp_path / "run"
    with pytest.raises(jxr.InputError, match=message):
        evaluate(env, policy, episodes=200, out=out)
    assert list(out.rglob("*.parquet")) and not multiprocessing.active_children()
    flag.unlink()
    assert evaluate(env, policy, episodes=200, out=out).episodes.equals(
        evaluate(env, policy, episodes=200).episodes
    )


SCRIPT = """
import multiprocessing, os, pathlib, signal, sys, time
import gymnasium, jaxrobust as jxr

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job's children ignore it.
multiprocessing.set_start_method("spawn")  # With no guard for __main__, as in a notebook.


class Slow(gymnasium.Wrapper):
    def step(self, action):
        if action[0] > 2:
            pathlib.Path(sys.argv[1], str(os.getpid())).touch()
            time.sleep(600)
        return self.env.step(action)


jxr.evaluate(lambda: Slow(gymnasium.make("Pendulum-v1")), lambda x: 0 * x[:1] + 3, progress=False)
"""


@pytest.mark.slow
def test_ctrl_c_leaves_no_worker_behind(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    (pids := tmp_path / "pids").mkdir()
    environment = os.environ | {"JAXROBUST_WORKERS": "2", "JAXROBUST_WORKER_TIMEOUT": "300"}
    options = {"env": environment, "start_new_session": True, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script, pids], **options) as process:
        while len(list(pids.iterdir())) < 2 and process.poll() is None:
            time.sleep(0.1)
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=120)[1].count("KeyboardInterrupt") == 1
    for path in pids.iterdir():
        with pytest.raises(ProcessLookupError):
            os.kill(int(path.name), 0)


@pytest.mark.slow
def test_an_environment_in_a_study_files_own_code_runs_in_workers_and_is_aggregated(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("JAXROBUST_WORKERS", "2")
    (tmp_path / "mine.py").write_text(
        "import gymnasium\n"
        "class Mine(gymnasium.Wrapper): pass\n"
        "def make(): return Mine(gymnasium.make('CartPole-v1', max_episode_steps=40))\n"
        "def lean(seen): return (seen[2] + seen[3] > 0).astype(int)\n"
    )
    (file := tmp_path / "study.yaml").write_text(
        "env: mine.py:make\npolicy: mine.py:lean\n"
        "studies: {pole: {episodes: 9}, all: {study: aggregate, result: pole}}"
    )
    assert cli.main(["run", str(file), "--out", str(tmp_path / "out")]) == 0
    assert "without workers" not in caplog.text
    assert jxr.load(tmp_path / "out/all").settings["references"]["pole"] == pytest.approx([21, 40], abs=2)
