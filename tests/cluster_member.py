"""What each process of a cluster runs in test_cluster.py: `python cluster_member.py FUNCTION FOLDER`."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import jax
import numpy as np

import jaxrobust as jxr

if __name__ == "__main__":  # Before gymnax is imported, which uses JAX.
    if sys.argv[1] == "killed":
        jax.distributed.initialize(heartbeat_timeout_seconds=15)
    assert jxr.join_slurm()

from hosts import Toy

from jaxrobust.engine import compiled, host
from jaxrobust.studies.machinery.trials import Trials

NOISE = jxr.sweep(jxr.ObservationNoise, std=[0.1, 0.2])
RANK = int(os.environ.get("SLURM_PROCID", 0))


class Wears(Toy):
    """Its reset forgets the wear, which only a run can show, as no random action is so strong."""

    wear = 0

    def pay(self):
        self.wear += abs(self.action[0]) >= 2
        return self.np_random.random() - self.wear


def heats(observation):
    return (observation[0] < 0.5) * 1


STUDIES = {
    "table": lambda out: jxr.evaluate("Thermostat-v0", heats, NOISE, episodes=30_000, horizon=10, out=out),
    "search": lambda out: jxr.breaking_point(
        "Thermostat-v0", heats, jxr.sweep(jxr.ObservationNoise, std=[0, 2]), horizon=30, episodes=64, out=out
    ),
    "audit": lambda out: jxr.audit(
        "Thermostat-v0", heats, include="ObservationNoise", horizon=30, episodes=32, out=out
    ),
    "host": lambda out: jxr.evaluate(Wears, lambda seen: seen * 0 + 2, episodes=1500, out=out),
}
rows = []


def count_rows(before=lambda: None):
    for kind in compiled._Executable, host._Driver:

        def counted(self, conditions, episodes, *rest, run=kind.run):
            before()
            rows.append((conditions.stop - conditions.start) * (episodes.stop - episodes.start))
            return run(self, conditions, episodes, *rest)

        kind.run = counted


def run_studies(folder, names=STUDIES):
    done = {}
    for name in names:
        rows.clear()
        summary = STUDIES[name](folder / name).summary
        done[name] = {"rows": sum(rows), "summary": summary.to_csv()}
    print("done", json.dumps(done))


def late_and_slow(folder):
    """One comes later than JAX's collectives would wait, and one's files take a while to show."""
    count_rows()
    replace = os.replace

    def delayed(source, target):
        replace(source, hidden := f"{target}.hidden")
        threading.Timer(1, replace, [hidden, target]).start()

    if RANK == 1:
        time.sleep(float(os.environ["LATE_SECONDS"]))
    if RANK == 2:
        os.replace = delayed
    run_studies(folder)
    os.replace = replace

    weights = np.arange(3, dtype=np.float32)
    policy = jxr.Policy(lambda weights, seen, key: (seen[0] < weights[1]) * 1, weights)
    for name in [f"only-{RANK}"] * (RANK < 2) + ["all"]:
        jxr.save_policy(policy, folder / name, "Thermostat-v0")
        np.testing.assert_array_equal(jax.tree.leaves(jxr.load_policy(folder / name).params)[0], weights)

    try:  # A process that differs must not spoil the result, nor leave the others waiting.
        jxr.evaluate("Thermostat-v0", heats, episodes=10, seed=RANK, out=folder / "differing")
    except jxr.InputError as error:
        print("refused", error)


def killed(folder):
    """The second dies in the middle of a search."""
    STUDIES["table"](folder / "table")
    count_rows(lambda: RANK == 1 and len(rows) == 3 and os.kill(os.getpid(), signal.SIGKILL))
    STUDIES["search"](folder / "search")


def resumed(folder):
    count_rows()
    run_studies(folder, ["table", "search"])
    if RANK == 1:  # As if a time limit had passed here, and not yet for the first.
        Trials.is_late = True
    STUDIES["search"](folder / "out of step")
    if RANK == 0:
        try:
            STUDIES["table"](folder / "alone")
        except jxr.InputError as error:
            print("refused", error)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
