"""Real processes, joined on loopback, must end in the tables of a single one."""

import functools
import json
import os
import socket
import subprocess
import sys

import cluster_member
import pandas as pd
import pytest

import jaxrobust as jxr
from jaxrobust.engine.cluster import _own_gpus

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")


def run(function, folder, count, **environment):
    """Each process's exit status, the lines of its output by their first words, and its errors."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    environment |= {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environment |= {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_LOCALID": "0"}
    environment |= {"SLURM_NTASKS": str(count), "SLURM_STEP_NUM_TASKS": str(count), "JAX_PLATFORMS": "cpu"}
    environment |= {"JAX_COORDINATOR_PORT": str(port), "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    command = [sys.executable, cluster_member.__file__, function, folder]
    logs = [(folder / f"{function}-{rank}.log") for rank in range(count)]
    processes = []
    try:
        for rank, log in enumerate(logs):
            with log.open("w") as file:
                own = environment | {"SLURM_PROCID": str(rank)}
                processes.append(subprocess.Popen(command, env=own, stdout=file, stderr=file))
        statuses = [process.wait(timeout=600) for process in processes]
    finally:
        for process in processes:
            process.kill()
    said = [dict(line.partition(" ")[::2] for line in log.read_text().splitlines()) for log in logs]
    return statuses, said, "\n".join(log.read_text()[-3000:] for log in logs)


@functools.cache
def alone(name):
    return cluster_member.STUDIES[name](None)


def assert_as_alone(folder, name):
    for table, expected in alone(name).tables.items():
        pd.testing.assert_frame_equal(jxr.load(folder).tables[table], expected, check_exact=True)


@pytest.mark.slow
def test_three_processes_share_every_kind_of_study_though_one_is_late(tmp_path):
    statuses, said, logs = run("late_and_slow", tmp_path, 3, LATE_SECONDS="32")
    assert statuses == [0, 0, 0], logs
    for name in cluster_member.STUDIES:
        assert_as_alone(tmp_path / name, name)
        done = [json.loads(each["done"])[name] for each in said]
        assert {each["summary"] for each in done} == {alone(name).summary.to_csv()}
        assert min(each["rows"] for each in done) > 0.5 * max(each["rows"] for each in done), name
    assert alone("host").settings["learned"]
    assert all("must make the same call" in each["refused"] for each in said)


@pytest.mark.slow
def test_two_processes_go_on_after_one_was_killed(tmp_path):
    statuses, _, logs = run("killed", tmp_path, 2)
    assert all(statuses) and list(tmp_path.glob("search/rounds/*")), logs
    statuses, said, logs = run("resumed", tmp_path, 2)
    assert statuses == [0, 0], logs
    for folder, name in ("table", "table"), ("search", "search"), ("out of step", "search"):
        assert_as_alone(tmp_path / folder, name)
    done = [json.loads(each["done"]) for each in said]
    assert sum(each["table"]["rows"] for each in done) == 0
    assert 0 < sum(each["search"]["rows"] for each in done) < alone("search").settings["episodes_run"]
    assert "Process 1 has ended" in said[0]["refused"]


@pytest.mark.parametrize(
    ("tasks", "visible", "on_node", "per_task", "expected"),
    [
        (4, "0,1,2,3", "4", "", [[0], [1], [2], [3]]),
        (2, "4,5,6,7", "4", "", [[0, 1], [2, 3]]),
        (1, "0,1,2,3", "4", "", [[0, 1, 2, 3]]),
        (4, "0,1", "2", "", [[0], [1], [0], [1]]),
        (3, "2", "3", "1", [[0], [0], [0]]),
        (2, "0,1", "2", "a100:2", [[0, 1], [0, 1]]),
        (2, "0,1", "4", "", [[0, 1], [0, 1]]),
        (2, "", "0", "", [None, None]),
    ],
)
def test_a_task_takes_its_own_gpus_among_those_that_it_sees(tasks, visible, on_node, per_task, expected):
    slurm = {"CUDA_VISIBLE_DEVICES": visible, "SLURM_GPUS_ON_NODE": on_node, "SLURM_GPUS_PER_TASK": per_task}
    slurm["SLURM_GTIDS"] = ",".join(map(str, range(tasks)))
    assert [_own_gpus(slurm | {"SLURM_LOCALID": str(task)}) for task in range(tasks)] == expected
