"""What comes before and after the episodes: loading policies, and saving, drawing and comparing results."""

import functools
import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

import jaxrobust as jxr
from benchmarks.timing import ROOT, beside, case, ours, timed
from jaxrobust.results.files import write_csv
from jaxrobust.results.report import write_report

ROOM: dict[str, Any] = {"horizon": 8, "progress": False}
SCENARIO = {"tau": "${uniform: 2, 4}", "target": "${uniform: 0.4, 0.6}"}


def below(level: float) -> jxr.Policy:
    return jxr.Policy(lambda level, observation, key: observation[0] < level, np.float32(level))


def drawn(plot: Callable[[], Any]) -> None:
    figure = np.ravel(plot())[0].figure
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


@case
def loading() -> None:
    """A 64×64 PPO agent from its zip, and as a saved policy"""
    from stable_baselines3 import PPO

    path = ROOT / "envs/cartpole/ppo.zip"
    timing = timed(lambda: jxr.load_policy(path, "CartPole-v1"))
    print(f"  {'load_policy, zip':<34}{timing.warm:9.4f} s   first call {timing.first:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        for name, work in {
            "save_policy": lambda: jxr.save_policy(timing.value, folder, "CartPole-v1"),
            "load_policy, saved": lambda: jxr.load_policy(folder, "CartPole-v1"),
        }.items():
            _, first, warm = timed(work)
            print(f"  {name:<34}{warm:9.4f} s   first call {first:.2f} s")
    beside("PPO.load", timed(lambda: PPO.load(path, device="cpu")).warm, timing.warm)


def after_episodes(count: int, folder: Path) -> dict[str, Callable[[], Any]]:
    result = jxr.evaluate("Thermostat-v0", below(0.5), episodes=count, scenario=SCENARIO, **ROOM)
    agents = {
        name: [below(level + seed / 50) for seed in range(5)] for name, level in [("a", 0.4), ("b", 0.5)]
    }
    seeds = jxr.evaluate("Thermostat-v0", agents, episodes=max(count // 10, 2), **ROOM)
    return {
        "print": lambda: repr(result),
        "save": lambda: result.save(folder, overwrite=True),
        "load": lambda: jxr.load(folder),
        "load and read the episodes": lambda: jxr.load(folder).episodes,
        "CSV": lambda: write_csv(result.episodes, folder / "episodes.csv"),
        "plot against the scenario": lambda: drawn(result.plot),
        "HTML report": lambda: write_report(result, folder / "report.html"),
        "replay": lambda: jxr.replay(result, 0, count - 1),
        "replay from the folder": lambda: jxr.replay(jxr.load(folder), 0, count - 1),
        "compare 2 × 5 seeds": lambda: jxr.compare(seeds),
    }


@case
def results() -> None:
    """Seconds for the second call on a result of 10, a million and ten million episodes"""
    rows: dict[str, str] = {}
    for count in 10, 10**6, 10**7:
        with tempfile.TemporaryDirectory() as folder:
            for name, work in after_episodes(count, Path(folder)).items():
                rows[name] = rows.get(name, "") + f"{timed(work, repeats=1).warm:9.3f}"
    print("\n".join(f"  {name:<34}{seconds}" for name, seconds in rows.items()))


@case
def searches() -> None:
    """Each search with its default budget, on a trained 64×64 CartPole agent"""
    subject = "CartPole-v1", jxr.load_policy(ROOT / "envs/cartpole/ppo.zip")
    scenario = {
        "gravity": "${uniform: 5, 30}",
        "length": "${uniform: 0.2, 2}",
        "disturbances": {"ObservationNoise": {"std": "${uniform: 0, 0.1}"}},
    }
    studies: list[tuple[Any, Any, dict[str, Any]]] = [
        (jxr.breaking_point, jxr.sweep(jxr.ObservationNoise, std=[0, 1]), {}),
        (jxr.worst_case, scenario, {}),
        (jxr.failure_probability, scenario, {"threshold": 30}),
        (jxr.sensitivity, scenario, {}),
    ]
    for study, over, options in studies:
        ours(functools.partial(study, *subject, over, progress=False, **options), 1, study.__name__)
