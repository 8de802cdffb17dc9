"""The command line from start to exit, each time in a new process."""

import compileall
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import ROOT, beside, case, timed

RELEASE = "cd9de3d"
SWEEP = "run thermostat 'disturbance={sweep: {ObservationNoise: {std: [0.1, 0.3]}}}'"
SHAPES = "{study: shape_robustness, env: Olfactory-v0, policy: infotaxis, multipliers: [0.4, 0.8, 1, 1.4]}"
EVAL = "eval_robustness envs/thermostat/ppo ObservationNoise --cfg 'std: [0.05, 0.1]' --data_dir runs"


def commands(lines: dict[str, str]) -> None:
    """Each with an empty compilation cache, and then again."""
    for name, line in lines.items():
        words = [str(ROOT / word) if word.startswith("envs/") else word for word in shlex.split(line)]
        show(name, "-m", "jaxrobust", *words)


def show(name: str, *arguments: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}}
        timing = timed(
            lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True, **options),
            repeats=1,
        )
    print(f"  {name:<44}{timing.first:6.2f} s, and {timing.warm:.2f} s the second time")


@case
def command_small() -> None:
    """Small work, beside the import that every command needs"""
    commands({"--help": "--help", "run, 3 × 10 episodes": f"{SWEEP} episodes=10", "eval_robustness": EVAL})
    show("python -c 'import gymnax'", "-c", "import gymnax")


@case
def command_built_in() -> None:
    """The built-in studies, with their figures and reports"""
    commands({f"run {name}": f"run {name}" for name in ("thermostat", "sme", "olfactory")})


@case
def command_large() -> None:
    """Long CSV files"""
    commands(
        {
            "run, a million episodes of 20 steps": f"{SWEEP} episodes=333333 horizon=20",
            "eval_robustness, 1.35 million steps, plots": f"{EVAL} -n 3000 --save_result --save_plots",
        }
    )


@case
def command_audit() -> None:
    """A PPO agent on CartPole"""
    commands({"audit": "audit envs/cartpole/ppo.zip --env CartPole-v1"})


@case
def beside_the_release() -> None:
    """Commands with empty caches, beside those of the last release, which git must have"""
    with tempfile.TemporaryDirectory() as released:
        (shapes := Path(released, "shapes.yaml")).write_text(SHAPES, encoding="utf-8")
        lines = {
            "run thermostat": ("run thermostat", 5),
            "audit of CartPole": ("audit envs/cartpole/ppo.zip --env CartPole-v1", 2),
            "shape_robustness, 16 plumes": (f"run {shapes}", 1),
        }
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True)
        subprocess.run(["tar", "-x", "-C", released], input=archive.stdout, check=True)
        for checkout in ROOT, released:
            compileall.compile_dir(f"{checkout}/jaxrobust", quiet=1)
        for name, (line, repeats) in lines.items():
            ours, theirs = np.median([[cold(line, ROOT), cold(line, released)] for _ in range(repeats)], 0)
            print(f"  {name:<34}{ours:9.4f} s")
            beside("  released", theirs, ours)


def cold(line: str, checkout: Path | str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "jaxrobust", *line.split(), "--out", f"{folder}/out"]
        options = {"cwd": checkout, "env": os.environ | {"XDG_CACHE_HOME": folder}}
        return timed(lambda: subprocess.run(command, check=True, capture_output=True, **options), 0).first
