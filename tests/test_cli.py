"""The command as a user runs it: answers, exit statuses and folders."""

import importlib.util
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import jaxrobust as jxr
from jaxrobust import cli
from jaxrobust.cli import audit, console, eval_robustness, outputs, run

ENVS = Path(__file__).parents[1] / "envs"
COMMAND = [sys.executable, "-m", "jaxrobust"]
STUDY = """\
env: Thermostat-v0
policy: bang_bang
episodes: 32
horizon: 10
disturbance:
  sweep: {ObservationNoise: {std: [0.1, 0.3]}}
"""
OWN_POLICY = "def act(observation):\n    print('hello')\n    return (observation[0] < {}).astype(int)\n"


@pytest.fixture(autouse=True)
def _own_folder_and_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / ".cache"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    for command in (run, audit, eval_robustness):  # The other tests of this process keep JAX's settings.
        monkeypatch.setattr(command, "start_jax", lambda: None)
    Path("study.yaml").write_text(STUDY)


@pytest.fixture
def jaxrobust(capsys):
    return lambda *argv: (cli.main([str(part) for part in argv]), *capsys.readouterr())


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(outputs, "pictures_of", lambda result: {})


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


@pytest.mark.slow
def test_a_run_saves_what_the_library_computes(jaxrobust):
    status, out, err = jaxrobust("run", "study.yaml", "--out", "out", "seed=3")
    noise = jxr.sweep(jxr.ObservationNoise, std=[0.1, 0.3])
    policy = jxr.agents.bang_bang("Thermostat-v0")
    expected = jxr.evaluate("Thermostat-v0", policy, noise, episodes=32, horizon=10, seed=3)
    assert status == 0 and repr(expected) in out and "report.html" in err
    pd.testing.assert_frame_equal(jxr.load("out").summary, expected.summary)
    for name in ("summary", "episodes"):
        column = "mean_return" if name == "summary" else "episode_return"
        assert list(pd.read_csv(f"out/{name}.csv")[column]) == pytest.approx(
            list(expected.tables[name][column])
        )
    assert Path("out/figures/return.png").read_bytes().startswith(b"\x89PNG")
    assert "ObservationNoise(std=0.3)" in Path("out/report.html").read_text("utf-8")


def test_no_result_is_ever_replaced_by_another(jaxrobust, no_figures):
    assert [jaxrobust("run", "study.yaml", "--out", "out")[0] for _ in range(2)] == [0, 0]
    before = contents("out")
    status, _, err = jaxrobust("run", "study.yaml", "--out", "out", "seed=1")
    assert status == 2 and "another study" in err and contents("out") == before
    assert [jaxrobust("run", "study.yaml", f"seed={seed}")[0] for seed in (0, 1)] == [0, 0]
    assert [jxr.load(f"runs/{name}").settings["seed"] for name in ("study", "study-2")] == [0, 1]


def test_a_users_files_are_left_alone(jaxrobust, no_figures):
    Path("episodes.csv").write_text("mine")
    assert jaxrobust("run", "study.yaml", "--out", ".")[0] == 2
    assert Path("episodes.csv").read_text() == "mine"
    assert jaxrobust("run", "study.yaml", "--out", "episodes.csv")[0] == 2


def test_two_jobs_never_share_a_folder(jaxrobust):
    with outputs.claimed(Path("out"), "study", {}):
        status, _, err = jaxrobust("run", "study.yaml", "--out", "out")
    assert status == 2 and "Another job" in err
    with outputs.claimed(None, "study", {}) as first, outputs.claimed(None, "study", {}) as second:
        assert first != second


def test_an_unfinished_run_is_left_when_the_policys_code_has_changed(jaxrobust, no_figures):
    from jaxrobust.cli.code import _run_file

    for limit in ("0.5", "0.25"):
        Path("own.py").write_text(OWN_POLICY.format(limit))
        _run_file.cache_clear()  # As in a new process.
        status, out, _ = jaxrobust("run", "study.yaml", "policy=own.py:act", "--json")
        assert status == 0
        Path(json.loads(out)["report"]).unlink()  # The policy's printing has not spoilt the JSON, either.
    first, second = (jxr.load(f"runs/{name}").summary["mean_return"][0] for name in ("study", "study-2"))
    assert first > second


def test_requirements_set_the_exit_status(jaxrobust, no_figures):
    assert jaxrobust("run", "study.yaml", "--out", "out", "require=mean_return_low > -100")[0] == 0
    status, out, _ = jaxrobust("run", "study.yaml", "--out", "out", "require=mean_return > 0", "--json")
    answer = json.loads(out, parse_constant=pytest.fail)
    assert status == 1 and not answer["met"]
    assert "3 of 3 rows" in answer["studies"][0]["requirements"][0]["detail"]
    assert answer["studies"][0]["summary"][0]["std"] is None
    assert "Not met" in Path("out/report.html").read_text("utf-8")


def test_a_check_runs_and_writes_nothing(jaxrobust, compilations):
    assert jaxrobust("run", "study.yaml", "--check", "episodes=1e5", "metrics={a: {Sum: reward}}")[0] == 0
    assert "jit(advance)" not in compilations and not Path("runs").exists()


def test_a_study_too_large_for_memory_is_valid_since_it_streams(jaxrobust):
    assert jaxrobust("run", "thermostat", "--check", "episodes=2e7")[0] == 0
    assert not Path("unused").exists()


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["rum"], "Did you mean 'run'"),
        (["run"], "STUDY"),
        (["run", "thermostate"], "Did you mean 'thermostat'"),
        (["run", "absent.yaml"], "Cannot read absent.yaml"),
        (["run", "study.yaml", "--output", "x"], "--output"),
        (["run", "study.yaml", "episodes"], "key=value"),
        (["run", "study.yaml", "episode=3"], "episode=3: Unknown key 'episode'. Did you mean 'episodes'"),
        (["run", "study.yaml", "episodes=0", "--check"], "episodes=0: episodes must be at least 1"),
        (["run", "study.yaml", "episodes=1e14"], "episodes"),
        (["audit", "bang_bang"], "--env"),
        (["audit", ENVS / "cartpole/ppo.zip"], "--env"),
    ],
)
def test_bad_input_is_one_line(jaxrobust, argv, message):
    status, out, err = jaxrobust(*argv)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err
    assert not Path("runs").exists()


@pytest.mark.parametrize("command", [["audit", "ppo"], ["eval_robustness", "ppo", "ActionDelay"]])
def test_a_saved_policy_cannot_name_code_to_run(jaxrobust, command):
    manifest = Path(shutil.copytree(ENVS / "thermostat/ppo", "ppo"), "policy.json")
    manifest.write_text(manifest.read_text().replace('"id":"Thermostat-v0"', '"id":"ppo/own.py:make"'))
    Path("ppo/own.py").write_text("open('ran', 'w').close()")
    status, _, err = jaxrobust(*command)
    assert status == 2 and "names code" in err and not Path("ran").exists()


@pytest.mark.parametrize("command", ["", "run", "audit"])
def test_help_loads_nothing_heavy(command):
    argv = [sys.executable, "-X", "importtime", *COMMAND[1:], *command.split(), "--help"]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "usage: jaxrobust" in done.stdout and not loaded & {"jax", "pandas", "matplotlib"}


@pytest.mark.slow
@pytest.mark.parametrize("study", [*run.BUILT_IN, *sorted(ENVS.glob("*/*.yaml"))], ids=lambda s: Path(s).stem)
def test_shipped_studies_run(jaxrobust, study):
    if Path(study).parent.name == "hopper" and not importlib.util.find_spec("mujoco"):
        pytest.skip("needs the mujoco extra")
    status, out, err = jaxrobust("run", study, "--json")
    assert status == 0, err
    for each in json.loads(out)["studies"]:
        assert len(jxr.load(each["folder"]).summary) == len(each["summary"])
        assert list(Path(each["folder"]).glob("figures/*.png"))


@pytest.mark.slow
def test_an_audit_finds_the_environment(jaxrobust):
    status, out, _ = jaxrobust("audit", ENVS / "thermostat/ppo", "episodes=8", "horizon=20")
    result = jxr.load("runs/audit-ppo")
    assert status == 0 and result.settings["env"] == "Thermostat-v0" and repr(result) in out
    shutil.copy(ENVS / "cartpole/ppo.zip", "CartPole-v1.zip")
    assert jaxrobust("audit", "CartPole-v1.zip", "--check")[0] == 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_resumes(number):
    argv = [*COMMAND, "run", "study.yaml", "episodes=20000", "horizon=1500"]
    earlier = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # A background job's children ignore it.
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, earlier)
        while process.poll() is None and not list(Path().glob("runs/study/unfinished/*.parquet")):
            time.sleep(0.01)
        process.send_signal(number)
        err = process.communicate()[1]
    assert process.returncode == 128 + number and "Stopped" in err and "Traceback" not in err, err
    subprocess.run(argv, check=True, capture_output=True)
    assert [path.name for path in Path("runs").iterdir()] == ["study"] and list(Path(".cache").iterdir())
    noise = jxr.sweep(jxr.ObservationNoise, std=[0.1, 0.3])
    policy = jxr.agents.bang_bang("Thermostat-v0")
    unbroken = jxr.evaluate("Thermostat-v0", policy, noise, episodes=20000, horizon=1500)
    pd.testing.assert_frame_equal(jxr.load("runs/study").episodes, unbroken.episodes)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="chooses the cache's folder as Linux does")
def test_the_cache_is_bounded_and_outlives_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (cache := tmp_path / "jaxrobust").mkdir()
    (cache / "half-cache").touch()
    (cache / "old-atime").write_bytes(bytes(8))
    with (cache / "old-cache").open("wb") as file:
        file.truncate(console.CACHE_BYTES)
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")  # Which has no ± for the table, and must do too.
    done = subprocess.run([*COMMAND, "run", "study.yaml"], check=True, capture_output=True, text=True)
    kept = {path.name.partition("-")[0] for path in cache.glob("*-cache")}
    assert kept and not kept & {"half", "old"} and "warning" not in done.stderr


def test_a_reader_that_has_left_is_no_crash():
    with subprocess.Popen([*COMMAND, "--version"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
