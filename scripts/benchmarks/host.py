"""Simulators that step in Python, in worker processes, beside Stable-Baselines3's two vector environments."""

import functools
import os
import pickle
import tempfile
import time
import types
from collections.abc import Callable, Sequence
from pathlib import Path

import gymnasium

import jaxrobust as jxr
from benchmarks.host_envs import make_bullet_hopper, make_bullet_pendulum, make_highway, make_own_hopper
from benchmarks.timing import ROOT, beside, case, check_agreement, ours, timed
from jaxrobust.envs.host import bench
from jaxrobust.envs.registry import resolve

ZOO = ROOT.parent / "shared" / "checkpoints"
DEFAULT_EPISODES = 1000
DUMMY_SIZES, SUBPROC_SIZES = (8, 32), (2, 8)
SHARE_FOR_SUBPROC = 8  # It runs one in so many episodes, as it can be slow.


def beside_vec_envs(
    make: Callable[[], gymnasium.Env], checkpoint: Path | None, episodes: int, gains: Sequence[float] = ()
) -> None:
    """Our time includes the trials, and starting workers and environments. Theirs includes neither.

    Without a checkpoint the agent is an untrained one, or a linear one with these `gains`.
    """
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = checkpoint or untrained(make, Path(scratch, "ppo.zip"), gains)
        policy = jxr.load_policy(checkpoint, make)
        jxr.evaluate(make, policy, episodes=2, progress=False)  # Compiles.
        run = functools.partial(jxr.evaluate, make, policy, episodes=episodes, progress=False)
        timing = ours(run, repeats=0)
        steps = timing.value.episodes["length"].sum()
        print(f"  {steps / timing.warm:,.0f} steps/s")
        one_core = on_one_core(run)
        beside("jaxrobust on one core", one_core, timing.warm)
        share = cost_of_checks(make) / (timing.warm * DEFAULT_EPISODES / episodes)
        print(f"  the checks are {share + 1 / bench.CHECKED_EVERY:.1%} of a default run")
        for kind, sizes in (DummyVecEnv, DUMMY_SIZES), (SubprocVecEnv, SUBPROC_SIZES):
            for size in sizes:
                count = episodes if kind is DummyVecEnv else max(episodes // SHARE_FOR_SUBPROC, 64)
                seconds, returns, lengths = evaluate_policy(kind([make] * size), checkpoint, count)
                check_agreement(kind.__name__, timing.value.episodes["episode_return"], returns)
                beside(f"{kind.__name__} of {size}", seconds * steps / sum(lengths), timing.warm)


class WithoutGym(pickle.Unpickler):
    """The Zoo's statistics hold spaces of the retired `gym`, which are not needed."""

    def find_class(self, module: str, name: str) -> type:
        return types.SimpleNamespace if module.startswith("gym.") else super().find_class(module, name)


def untrained(make: Callable[[], gymnasium.Env], path: Path, gains: Sequence[float]) -> Path:
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", make(), seed=0, device="cpu", policy_kwargs={"net_arch": []} if gains else None)
    if gains:
        model.policy.action_net.weight.data[0] = model.policy.action_net.weight.new_tensor(gains)
    model.save(path)
    return path


def evaluate_policy(envs, checkpoint: Path, episodes: int) -> tuple[float, list[float], list[int]]:
    from sb3_contrib import TRPO
    from stable_baselines3 import PPO
    from stable_baselines3.common import evaluation, vec_env

    for path in checkpoint.rglob("vecnormalize.pkl"):
        with path.open("rb") as file:
            saved = WithoutGym(file).load()
        envs = vec_env.VecNormalize(envs, False, saved.norm_obs, False, saved.clip_obs, epsilon=saved.epsilon)
        envs.obs_rms = saved.obs_rms
    spaces = {"observation_space": envs.observation_space, "action_space": envs.action_space}
    schedules = {"learning_rate": 0.0, "lr_schedule": lambda _: 0.0, "clip_range": lambda _: 0.0}
    kind, path = TRPO if "trpo" in checkpoint.name else PPO, next(checkpoint.glob("*.zip"), checkpoint)
    model = kind.load(path, device="cpu", custom_objects=spaces | schedules)
    envs.seed(0)
    envs.reset()
    began = time.perf_counter()
    returns, lengths = evaluation.evaluate_policy(
        model, envs, episodes, return_episode_rewards=True, warn=False
    )
    seconds = time.perf_counter() - began
    envs.close()
    return seconds, returns, lengths


def on_one_core(run: Callable[[], object]) -> float:
    """Every thread of this process is held to that core."""
    cores, threads = os.sched_getaffinity(0), list(map(int, os.listdir("/proc/self/task")))  # noqa: PTH208
    for thread in threads:
        os.sched_setaffinity(thread, [min(cores)])
    seconds = timed(run, repeats=0).warm
    for thread in threads:
        os.sched_setaffinity(thread, cores)
    return seconds


def cost_of_checks(make: Callable[[], gymnasium.Env]) -> float:
    """The seconds of those that come before a run."""
    return timed(lambda: resolve(make)[0].arrangement, repeats=1).warm


@case
def host_lunar_lander() -> None:
    """1,000 episodes of LunarLander, with the Zoo's PPO agent"""
    beside_vec_envs(functools.partial(gymnasium.make, "LunarLander-v3"), ZOO / "ppo-LunarLander-v2", 1000)


@case
def host_bipedal_walker() -> None:
    """256 episodes of BipedalWalker, with the Zoo's PPO agent"""
    beside_vec_envs(functools.partial(gymnasium.make, "BipedalWalker-v3"), ZOO / "ppo-BipedalWalker-v3", 256)


@case
def host_own_hopper() -> None:
    """512 episodes of a subclass of Hopper, with the Zoo's TRPO agent"""
    beside_vec_envs(make_own_hopper, ZOO / "trpo-Hopper-v3", 512)


@case
def host_bullet_pendulum() -> None:
    """1,000 episodes of PyBullet's inverted pendulum, with a linear controller that balances it"""
    beside_vec_envs(make_bullet_pendulum, None, 1000, gains=[0.1, 0.2, 0, 3, 0.5])


@case
def host_bullet_hopper() -> None:
    """1,000 episodes of PyBullet's Hopper, with an untrained PPO agent"""
    beside_vec_envs(make_bullet_hopper, None, 1000)


@case
def host_highway() -> None:
    """128 episodes of highway-fast-v0, with an untrained PPO agent"""
    beside_vec_envs(make_highway, None, 128)
