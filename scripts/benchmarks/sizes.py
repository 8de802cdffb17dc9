"""Very small and very large studies, and the share of a call that goes into its tables."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxrobust as jxr
from benchmarks.sweeps import cartpole_agent, compare, expert, network
from benchmarks.timing import beside, case, ours, timed
from jaxrobust.studies.machinery.plan import Plan

STDS = np.linspace(0, 0.5, 16, dtype=np.float32)
POLICIES = {
    "CartPole-v1": cartpole_agent,
    "Pendulum-v1": lambda: network(3, 64, 64, 1),
    "Acrobot-v1": lambda: network(6, 64, 64, 3, head=jnp.argmax),
    "Breakout-MinAtar": lambda: network(400, 128, 3, activation=jax.nn.relu, head=jnp.argmax),
}


def sweeping(env_id: str, policy: Any, episodes: int, stds: Any = STDS) -> Callable[[], jxr.Result]:
    env, evaluate, noise = jxr.make(env_id)[0], jxr.evaluate, jxr.sweep(jxr.ObservationNoise, std=stds)
    return lambda: evaluate(env, policy, noise, episodes=episodes, baseline=False, progress=False)


def first_call(env_id: str, by_hand: bool) -> float:
    policy = POLICIES[env_id]()
    work, run = sweeping(env_id, policy, 10), expert(*jxr.make(env_id), policy.apply)
    if by_hand:
        return timed(lambda: run(policy.params, STDS, jax.random.split(jax.random.key(0), 10)), 0).first
    return timed(work, 0).first


@case
def ten_episodes_cold() -> None:
    """16 × 10 episodes, as the first call of a new process, after the imports"""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for env_id in POLICIES:
            seconds = list(pool.map(first_call, [env_id] * 6, [False, True] * 3))
            print(f"  {env_id:<34}{statistics.median(seconds[::2]):9.4f} s")
            beside("  expert", statistics.median(seconds[1::2]), statistics.median(seconds[::2]))


@case
def ten_episodes_warm() -> None:
    """CartPole, a trained 64×64 agent, 16 × 10 episodes"""
    compare("CartPole-v1", cartpole_agent(), strongest=0.5, episodes=10)


@case
def ten_times_the_episodes() -> None:
    """CartPole with a trained 64×64 agent, and Pendulum with a linear policy, 16 × 20,480 episodes"""
    compare("CartPole-v1", cartpole_agent(), strongest=0.5, episodes=20_480)
    compare("Pendulum-v1", network(3, 1), strongest=0.5, episodes=20_480)


def short_episodes(total: int) -> Callable[[], jxr.Result]:
    return sweeping("CartPole-v1", network(4, 2, head=jnp.argmax), total // 4, [1, 2, 3, 4])


@case
def ten_million_episodes() -> None:
    """CartPole, 4 strengths, a linear policy that fails within about 20 steps"""
    for total in (100_000, 1_000_000, 10_000_000):
        work = short_episodes(total)
        ours(lambda work=work: work().summary, repeats=2, name=f"{total:,} episodes")


@case
def tables() -> None:
    """The share of a call that is not running episodes: planning, tables and intervals"""
    sme = jxr.make("SME-v0", n_state_channels=8, n_action_channels=4)[0]
    pendulum, prober = network(3, 64, 64, 1), network(10, 64, 64, 4)
    running, outcomes = [], Plan.outcomes

    def all_at_once(plan: Plan, progress: bool) -> Any:
        began, done = time.perf_counter(), list(outcomes(plan, progress))
        running.append(time.perf_counter() - began)
        return iter(done)

    def share(work: Callable[[], Any]) -> float:
        seconds = timed(work, 0).first
        return 1 - running[-1] / seconds

    for name, work in {
        "CartPole, 16 × 2,048": sweeping("CartPole-v1", cartpole_agent(), 2048),
        "Pendulum, linear, 16 × 20,480": sweeping("Pendulum-v1", network(3, 1), 20_480),
        "32 policies × 1,024": lambda: jxr.evaluate("Pendulum-v1", {"run": [pendulum] * 32}, episodes=1024),
        "A million probes": lambda: jxr.probe(sme, prober, probes=10**6, channel_max=2),
        "A million episodes of 20 steps": short_episodes(10**6),
        "Ten million of them": short_episodes(10**7),
    }.items():
        with mock.patch.object(Plan, "outcomes", all_at_once):
            print(f"  {name:<34}{statistics.median([share(work) for _ in range(4)][1:]):9.1%}")
