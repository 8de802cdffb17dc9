"""MuJoCo's robots beside EnvPool, Stable-Baselines3 and a bare `mujoco.batch`, in steps of live episodes."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np

import jaxrobust as jxr
from benchmarks.timing import ROOT, case, check_agreement, peak_megabytes, timed

SECONDS = 3  # For each baseline.
LANES = 256
SMALL_STUDY = """
import time
import jaxrobust as jxr
evaluate, began = jxr.evaluate, time.perf_counter()
policy = jxr.load_policy("envs/hopper/ppo", "Hopper-v5")
evaluate("Hopper-v5", policy, jxr.sweep(jxr.ParameterScale, mass=[0.8, 1.2]), episodes=16, progress=False)
print(f"  loading and evaluating {time.perf_counter() - began:.1f} s")
"""


def agents(env_id: str) -> tuple[Any, jxr.Policy]:
    """An untrained 256×256 SAC agent, as Stable-Baselines3 and as jaxrobust hold it."""
    from stable_baselines3 import SAC

    model = SAC("MlpPolicy", gymnasium.make(env_id), seed=0, buffer_size=1, device="cpu")
    with tempfile.TemporaryDirectory() as scratch:
        model.save(f"{scratch}/sac.zip")
        return model, jxr.load_policy(f"{scratch}/sac.zip", normalization=False)


def rate(step: Callable[[], int]) -> float:
    """Steps a second of a loop whose every turn says how many it took."""
    for _ in range(20):
        step()
    count, began = 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < SECONDS:
        count += step()
    return count / seconds


def envpool_rate(env_id: str, act: Callable[..., Any]) -> float:
    import envpool

    pool = envpool.make_gymnasium(env_id, num_envs=LANES, seed=0)
    observation, ended = pool.reset()[0], np.zeros(LANES, bool)

    def step() -> int:
        nonlocal observation, ended
        live = LANES - ended.sum()  # The step after an ending only resets.
        observation, _, terminated, truncated, _ = pool.step(np.asarray(act(observation), float))
        ended = terminated | truncated
        return live

    return rate(step)


def bare_rate(env_id: str, act: Callable[..., Any]) -> float:
    """The task's own observations and endings, but for contact forces, which `Batch` does not give."""
    from mujoco.batch import Batch

    robot, _ = jxr.make(env_id, physics="mujoco")
    task, generator, batch = robot.task, np.random.default_rng(0), Batch(robot.model.mj, LANES)
    fields, ages = {name: batch.bind(name) for name in ("qpos", "qvel", *task.reads)}, np.zeros(LANES)
    substeps, ended = round(task.dt / robot.model.mj.opt.timestep), np.ones(LANES, bool)
    decide = jax.jit(lambda now: (act(jax.vmap(task.observe)(now)), jax.vmap(task.is_healthy)(now)))

    def step() -> int:
        nonlocal ended
        for lane in np.flatnonzero(ended):
            batch.qpos[lane], batch.qvel[lane] = task.start(generator.random, generator.standard_normal)
        ages[ended] = 0
        batch.ctrl, healthy = decide(fields)
        ended = ~ended & (~np.asarray(healthy) | (ages >= 1000))
        batch.step(None, substeps)
        ages[:] += 1
        return LANES

    return rate(step)


def compare(env_id: str, physics: str, episodes: int, horizon: int = 1000) -> None:
    import mujoco
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import DummyVecEnv

    mujoco.set_mju_user_warning(lambda _: None)  # HalfCheetah's file draws one each time that it loads.
    (model, policy), (env, _) = agents(env_id), jxr.make(env_id, physics=physics)
    scales = {"mass": [0.8, 1.2], "friction": [0.7, 1.3] if physics == "planar" else [1]}
    sweep = jxr.chain(
        jxr.grid(jxr.ParameterScale, **scales), jxr.sweep(jxr.ObservationNoise, std=[0.01, 0.05])
    )
    timing = timed(
        lambda: jxr.evaluate(env, policy, sweep, episodes=episodes, horizon=horizon, progress=False), 1
    )
    table = timing.value.episodes
    ours, length = table["length"].sum() / timing.warm, table["length"].mean()
    print(f"  {env_id:<16}{ours:12,.0f} steps/s, {length:.0f} an episode, peak {peak_megabytes():,.0f} MB")
    envs = DummyVecEnv([lambda: gymnasium.make(env_id, max_episode_steps=horizon)] * 64)
    envs.seed(0)
    count = 64 * max(round(150 / length), 1)
    theirs = timed(lambda: evaluate_policy(model, envs, count, return_episode_rewards=True, warn=False), 0)
    check_agreement("Stable-Baselines3", table["episode_return"][:episodes], theirs.value[0])
    act = jax.jit(jax.vmap(policy))
    rates = {
        "evaluate_policy, 64 environments": sum(theirs.value[1]) / theirs.warm,
        "EnvPool": envpool_rate(env_id, act),
    }
    rates |= {"bare Batch": bare_rate(env_id, act)} if physics == "mujoco" else {}
    for name, value in rates.items():
        print(f"    {name:<34}{value:10,.0f} steps/s   we are {ours / value:.2f}× as fast")


@case
def robots_planar() -> None:
    """The planar step: a 256×256 policy under a sweep of mass, friction and noise"""
    for env_id, episodes in {"Hopper-v5": 4096, "Walker2d-v5": 2048, "HalfCheetah-v5": 456}.items():
        compare(env_id, "planar", episodes)


@case
def robots_batch() -> None:
    """Through mujoco.batch: a 256×256 policy under a sweep of mass and noise"""
    for env_id, episodes, horizon in [
        ("HalfCheetah-v5", 204, 500),
        ("Ant-v5", 204, 100),
        ("Humanoid-v5", 512, 1000),
    ]:
        compare(env_id, "mujoco", episodes, horizon)


@case
def robots_first_call() -> None:
    """A whole process that runs 3 × 16 Hopper episodes, with an empty cache and then again"""
    import mujoco  # noqa: F401

    with tempfile.TemporaryDirectory() as cache:
        settings = {"cwd": ROOT, "env": os.environ | {"XDG_CACHE_HOME": cache}, "check": True}
        timing = timed(functools.partial(subprocess.run, [sys.executable, "-c", SMALL_STUDY], **settings), 1)
    print(f"  with imports: first process {timing.first:.1f} s, second {timing.warm:.1f} s")
