"""Audit agents, retrain them against what the audit found, and audit them again with a newly learned attack.

Run from the repository's root: python scripts/train_against.py [rejax | sb3] [SEEDS]

It needs the `rejax` extra or the `peers` extra. Its table goes to runs/train_against.
"""

import sys
import tempfile
from pathlib import Path

import gymnasium
import pandas as pd

import jaxrobust as jxr

ENV = "Pendulum-v1"
# Pushes on the state break every agent at about the same strength, as the motor cannot hold against them.
AUDIT = {"include": ["observation", "action"], "progress": False}


def with_rejax(seed, disturbance=None, scenario=None):
    envs = 64 if scenario is None else 256  # Under faults, an update needs more episodes.
    steps = 200 * 64 * envs
    [policy], _ = jxr.train(
        "ppo",
        jxr.wrap(ENV, disturbance, scenario=scenario),
        seed=seed,
        total_timesteps=steps,
        eval_freq=steps,
        num_envs=envs,
        num_steps=64,
        num_minibatches=8,
        num_epochs=4,
        gamma=0.95,
        learning_rate=1e-3,
        ent_coef=0.003,
        normalize_observations=True,
        normalize_rewards=True,
        agent_kwargs={"hidden_layer_sizes": (32, 32), "activation": "tanh"},
    )
    return policy


def with_sb3(seed, disturbance=None, scenario=None):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    envs = make_vec_env(lambda: jxr.wrap(gymnasium.make(ENV), disturbance, scenario=scenario), 4, seed)
    model = PPO("MlpPolicy", envs, 1e-3, n_steps=1024, gamma=0.9, use_sde=True, sde_sample_freq=4, seed=seed)
    with tempfile.TemporaryDirectory() as folder:
        model.learn(100_000 if scenario is None else 200_000).save(Path(folder, "ppo.zip"))
        return jxr.load_policy(folder, ENV)


def figures(policy):
    audit = jxr.audit(ENV, policy, **AUDIT)
    weakest, nominal = (
        audit.summary.iloc[0],
        jxr.evaluate(ENV, policy, episodes=1000).summary["mean_return"].item(),
    )
    return audit, {"return": nominal, "weakest": weakest["disturbance"], "breaks at": weakest["size"]}


def before_and_after(train, seed):
    audit, before = figures(train(seed))
    _, after = figures(train(seed, audit.attack.replace(probability=0.5), audit.scenario()))
    return pd.concat({"before": pd.Series(before), "after": pd.Series(after)})


if __name__ == "__main__":
    library, seeds = [*sys.argv[1:2], "rejax"][0], int([*sys.argv[2:3], 5][0])
    table = pd.DataFrame(
        [before_and_after({"rejax": with_rejax, "sb3": with_sb3}[library], n) for n in range(seeds)]
    )
    table["after", "ratio"] = table["after", "breaks at"] / table["before", "breaks at"]
    print(table.to_string(float_format="{:.3g}".format))
    Path("runs/train_against").mkdir(parents=True, exist_ok=True)
    table.to_csv(f"runs/train_against/{library}.csv")
