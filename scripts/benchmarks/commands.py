"""The command line from start to exit, each time in a new process."""

import os
import shlex
import subprocess
import sys
import tempfile

from benchmarks.timing import ROOT, case, timed

SWEEP = "run thermostat 'disturbance={sweep: {ObservationNoise: {std: [0.1, 0.3]}}}'"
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
