"""Gymnasium environments on the host beside Stable-Baselines3, and the SME's Gymnasium form beside sme-rl."""

import contextlib
import io
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import jaxrobust as jxr
from benchmarks.timing import ROOT, beside, case, check_agreement, ours, timed

ENVS = 256
STEPS = 5_000


def beside_evaluate_policy(env_id: str, checkpoint: Path) -> None:
    """Our time includes making the environments; theirs does not."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import DummyVecEnv

    env = gymnasium.make(env_id)
    policy = jxr.load_policy(checkpoint, env)
    timing = ours(lambda: jxr.evaluate(env, policy, episodes=ENVS, progress=False), repeats=3)
    model, envs = PPO.load(checkpoint, device="cpu"), DummyVecEnv([lambda: gymnasium.make(env_id)] * ENVS)
    envs.seed(0)
    theirs = timed(lambda: evaluate_policy(model, envs, ENVS, return_episode_rewards=True, warn=False), 2)
    check_agreement("Stable-Baselines3", timing.value.episodes["episode_return"], theirs.value[0])
    steps = timing.value.episodes["length"].sum(), sum(theirs.value[1])
    rates = f"{steps[1] / theirs.warm:,.0f} steps/s against our {steps[0] / timing.warm:,.0f}"
    beside("evaluate_policy", theirs.warm, timing.warm, rates)
    limit = steps[0] * seconds_per_step(env_id)
    beside("the environments' step alone", limit, timing.warm, f"{limit / timing.warm:.0%} of our time")


def seconds_per_step(env_id: str, rounds: int = 200) -> float:
    """With no policy, wrappers, resets or bookkeeping."""
    envs, seconds = [gymnasium.make(env_id).unwrapped for _ in range(ENVS)], 0.0
    ended = envs
    for _ in range(rounds):
        for env in ended:
            env.reset()
        action, began = envs[0].action_space.sample(), time.perf_counter()
        ended = [env for env in envs if env.step(action)[2]]
        seconds += time.perf_counter() - began
    return seconds / (rounds * ENVS)


@case
def gymnasium_pendulum() -> None:
    """256 episodes of Gymnasium's own Pendulum, with an untrained 64×64 PPO agent"""
    from stable_baselines3 import PPO

    with tempfile.TemporaryDirectory() as scratch:
        PPO("MlpPolicy", "Pendulum-v1", seed=0, device="cpu").save(Path(scratch, "ppo.zip"))
        beside_evaluate_policy("Pendulum-v1", Path(scratch, "ppo.zip"))


@case
def gymnasium_cartpole() -> None:
    """256 episodes of Gymnasium's own CartPole, with a trained PPO agent"""
    beside_evaluate_policy("CartPole-v1", ROOT / "envs/cartpole/ppo.zip")


@case
def gymnasium_sme() -> None:
    """5,000 steps of one SME through Gymnasium's API, resets included"""
    import sme_rl

    actions = np.random.default_rng(0).uniform(size=(STEPS, 1, 4)).astype(np.float32)

    def play(env: Any) -> np.ndarray:
        rewards = np.zeros(STEPS)
        env.reset(seed=0)
        for step, action in enumerate(actions):
            _, reward, _, truncated, _ = env.step(action)
            rewards[step] = float(reward)
            if truncated:
                env.reset()
        return rewards

    env = jxr.SME(8, 4)
    with contextlib.redirect_stdout(io.StringIO()):
        original = sme_rl.SME(8, 4)
    timing, theirs = ours(lambda: play(env), repeats=5), timed(lambda: play(original))
    check_agreement("sme-rl", timing.value, theirs.value)
    rates = f"{STEPS / theirs.warm:,.0f} steps/s against our {STEPS / timing.warm:,.0f}"
    beside("sme-rl", theirs.warm, timing.warm, rates)
