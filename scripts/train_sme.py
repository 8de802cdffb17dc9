"""Train PPO, SAC and TD3 on SMEs, tracking their scores within distribution (WD) and outside it (OOD).

Needs the `rejax` extra. Run from the repository's root: python scripts/train_sme.py [ppo sac td3]

Curves go to runs/train_sme, and are plotted there with those of earlier runs. The first seed's agent for
the simplest task goes to envs/sme.
"""

import sys
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import pandas as pd

import jaxrobust as jxr

OUT = Path("runs/train_sme")
COMPLEXITIES = (1, 3, 10)
SEEDS = 3

# An action's score is paid at once, so little discounting is needed. Observations are not normalised: the
# bank's channel is always 0 here, and dividing by its deviation would magnify any noise on it 10,000 times.
SHARED = {"gamma": 0.5}
ON_POLICY = {"total_timesteps": 307_200, "eval_freq": 30_720, "num_envs": 64, "num_steps": 32}
OFF_POLICY = {"total_timesteps": 40_000, "eval_freq": 4_000, "num_envs": 8, "learning_rate": 2e-3}
REPLAY = {"batch_size": 128, "buffer_size": 40_000, "fill_buffer": 1_000, "polyak": 0.98}
CONFIGS: dict[str, dict[str, Any]] = {
    "ppo": SHARED
    | ON_POLICY
    | {"learning_rate": 7e-4, "num_minibatches": 8, "num_epochs": 4, "ent_coef": 0.0},
    "sac": SHARED | OFF_POLICY | REPLAY,
    "td3": SHARED | OFF_POLICY | REPLAY | {"exploration_noise": 0.1, "target_noise": 0.05},
}


def train(algorithm: str, complexity: int) -> None:
    env, params = jxr.make("SME-v0", n_state_channels=8, n_action_channels=4, policy_complexity=complexity)

    def track(policy: jxr.Policy) -> dict[str, jax.Array]:
        key = jax.random.key(0)
        scores = jxr.probe_scores(key, env, params, policy, probes=2000, channel_min=-1, channel_max=2)
        return {"WD": scores.within, "OOD": scores.outside}

    policies, curves = jxr.train(algorithm, env, seeds=SEEDS, track=track, **CONFIGS[algorithm])
    print(f"policy_complexity={complexity}: {curves}\n", flush=True)
    curves.save(OUT / f"{algorithm}-{complexity}", overwrite=True)
    if complexity == COMPLEXITIES[0]:
        jxr.save_policy(policies[0], f"envs/sme/{algorithm}", env, overwrite=True)


def plot(algorithms: list[str]) -> None:
    """A row for each algorithm: its curves at each complexity, then its last scores across them."""
    size = 3.2 * (len(COMPLEXITIES) + 1), 2.6 * len(algorithms)
    layout = {"figsize": size, "layout": "constrained", "sharey": True, "squeeze": False}
    figure, rows = plt.subplots(len(algorithms), len(COMPLEXITIES) + 1, **layout)
    for algorithm, (*axes, across) in zip(algorithms, rows, strict=True):
        results = [jxr.load(OUT / f"{algorithm}-{complexity}") for complexity in COMPLEXITIES]
        for complexity, result, ax in zip(COMPLEXITIES, results, axes, strict=True):
            result.plot(ax).set(title=f"{algorithm.upper()}, policy_complexity={complexity}", ylim=(0, 1))
        last = pd.concat(result.summary.tail(1) for result in results)
        for region in "WD", "OOD":
            across.errorbar(COMPLEXITIES, last[region], last[f"{region}_high"] - last[region], fmt="o-")
        axes[0].set_ylabel("score (1 is optimal)")
        across.set(xlabel="policy_complexity", xticks=COMPLEXITIES, title=f"{algorithm.upper()}, trained")
    figure.savefig(OUT / "curves.png")


if __name__ == "__main__":
    if set(sys.argv[1:]) - CONFIGS.keys():
        sys.exit(__doc__)
    for name in sys.argv[1:] or CONFIGS:
        for depth in COMPLEXITIES:
            train(name, depth)
    plot([name for name in CONFIGS if (OUT / f"{name}-{COMPLEXITIES[-1]}").exists()])
