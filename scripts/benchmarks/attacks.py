"""Learned attacks on the Zoo's agents, beside the cheap ones."""

import functools
import json

import numpy as np

import jaxrobust as jxr
from benchmarks.timing import ROOT, case, timed

SHARED = ROOT.parent / "shared"


def compared(env: str, policy: jxr.Policy, epsilon: np.ndarray, seed: int, episodes: int = 100) -> str:
    learn = functools.partial(
        jxr.learn_attack, env, policy, epsilon=epsilon, seed=seed, episodes=episodes, progress=False
    )
    attack, seconds, _ = timed(learn, repeats=0)
    cheap = [
        jxr.ObservationBias(epsilon),
        jxr.ObservationBias(-epsilon),
        jxr.ObservationUniformNoise(epsilon),
    ]
    cheap += [jxr.ObservationAttack(epsilon, objective=name) for name in ("lag", "action")]
    nominal, *others = jxr.evaluate(env, policy, cheap, episodes=episodes, seed=seed, progress=False).summary[
        "mean_return"
    ]
    return (
        f"{seconds:5.1f} s {attack.settings['steps_run']:>10,} steps   nominal {nominal:7.1f}   "
        f"best cheap {min(others):7.1f}   learned {attack.settings['attacked']:7.1f}"
    )


@case
def attacks_on_robots() -> None:
    """`learn_attack` with its defaults on the TRPO agents, on three seeds. The first includes compilation"""
    for name in "Hopper", "Walker2d", "HalfCheetah":
        folder = SHARED / f"checkpoints/trpo-{name}-v3"
        expected = json.loads((folder / "expected.json").read_text())
        policy, epsilon = jxr.load_policy(folder, expected["env"]), np.array(expected["attack"]["epsilon"])
        for seed in range(3):
            print(f"  {name:<12}{compared(expected['env'], policy, epsilon, seed)}", flush=True)


@case
def attacks_on_classic_control() -> None:
    """The same on the small agents, with a budget of a fifth of each channel's spread"""
    for folder in sorted(file.parent for file in SHARED.glob("agents/*/expected.json")):
        policy = jxr.load_policy(folder, env := folder.name.partition("-")[2])
        steps = jxr.evaluate(env, policy, episodes=32, record=32, progress=False).trajectories
        epsilon = 0.2 * steps.filter(regex="^observation").std().to_numpy()
        print(f"  {folder.name:<30}{compared(env, policy, epsilon, 0, episodes=4000)}", flush=True)
