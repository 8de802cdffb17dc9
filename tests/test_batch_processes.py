"""Studies in processes of their own: killed, short of disk, and on several devices."""

import os
import random
import signal
import subprocess
import sys

import pandas as pd
import pytest

import jaxrobust as jxr

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs signals and rlimits")]

STUDY = """
import jaxrobust as jxr
noise = jxr.sweep(jxr.ObservationNoise, std=[0.1, 0.2])
policy = lambda x: (x[0] < 0.5) * 1
result = jxr.evaluate("Thermostat-v0", policy, noise, episodes=300_000, horizon=10, out=out)
"""
# Signals itself at the nth time that it is about to sync or rename a file.
STOP = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job's children ignore it.
calls = iter(range(10**6))
def stopping(function):
    def call(*arguments):
        if next(calls) == {after}:
            os.kill(os.getpid(), {signal})
        return function(*arguments)
    return call
import jaxrobust.studies.evaluate
os.fsync, os.replace = stopping(os.fsync), stopping(os.replace)
"""
REPORT_WORK = """
from jaxrobust.engine.compiled import _Executable
run = _Executable.run
_Executable.run = lambda self, *arguments: os.write(1, b"%d\\n" % self._device.id) and run(self, *arguments)
"""


@pytest.fixture(scope="module")
def unbroken():
    names = {"out": None}
    exec(STUDY, names)
    return names["result"]


def start(folder, before="", after="", **environment):
    code = f"import os, sys\nout = sys.argv[1]\n{before}\n{STUDY}\n{after}"
    direct = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code, folder], env=direct | environment, **pipes)


def finish(process):
    try:
        return (*process.communicate(timeout=120), process.returncode)
    finally:
        process.kill()


def assert_whole(folder, unbroken):
    for name, table in unbroken.tables.items():
        pd.testing.assert_frame_equal(jxr.load(folder).tables[name], table, check_exact=True)


def test_a_run_killed_at_random_points_resumes(tmp_path, unbroken):
    rng = random.Random(0)
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        stop = STOP.format(after=rng.randrange(4, 10), signal=int(number))
        assert finish(start(tmp_path, stop, PYTHONHASHSEED=str(int(number))))[2] == -number
    assert len(list(tmp_path.glob("unfinished/*.parquet"))) >= 3
    # Once more, while the finished files move into place.
    late = "import jaxrobust.studies.evaluate\nreplace = os.replace\n"
    late += "os.replace = lambda a, b: os.kill(os.getpid(), 9) if str(b).endswith('.csv') else replace(a, b)"
    assert finish(start(tmp_path, late))[2] == -signal.SIGKILL
    _, errors, status = finish(start(tmp_path, after="assert jxr.replay(result, 2, 299_999).matches"))
    assert status == 0, errors
    assert_whole(tmp_path, unbroken)


def test_a_full_disk_loses_nothing(tmp_path, unbroken):
    for most in (10_000, 1_000_000):  # Too little for a part, and then for the whole table.
        limit = f"import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, ({most}, {most}))"
        assert "InputError: Cannot save to" in finish(start(tmp_path, limit))[1]
    blocks, errors, status = finish(start(tmp_path, REPORT_WORK))
    assert (status, blocks) == (0, ""), errors
    assert_whole(tmp_path, unbroken)


def test_eight_devices_share_the_work_evenly_and_give_the_tables_of_one(tmp_path, unbroken):
    in_memory = 'os.write(1, b"then\\n"); jxr.evaluate("Thermostat-v0", policy, episodes=100_000, horizon=10)'
    eight = {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu", "JAXROBUST_SHAPE": "accelerator"}
    devices, errors, status = finish(start(tmp_path, REPORT_WORK, in_memory, **eight))
    assert status == 0, errors
    for blocks in devices.split("then"):
        assert set(blocks.split()) == set("01234567")
    assert_whole(tmp_path, unbroken)
