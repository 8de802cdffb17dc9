"""Compile each kind of study for an H100 and export it for a TPU, on a machine that has neither.

    pip install -e ".[mujoco,h100]"
    python scripts/compile_for_accelerators.py [words that choose studies]

It fails if a study does not compile, or misses one of the limits below.
"""

import os

os.environ |= {"JAX_PLATFORMS": "cpu", "JAXROBUST_SHAPE": "accelerator"}

import math
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from benchmarks import h100
from benchmarks.olfactory import textbook
from benchmarks.sweeps import cartpole_agent, expert, network

import jaxrobust as jxr
from jaxrobust.engine.compiled import loop_for
from jaxrobust.engine.tiling import choose_tiling
from jaxrobust.policies.olfactory.alpha_vectors import vector_planner
from jaxrobust.policies.olfactory.point_based_agent import PointBased

MOST_KERNELS = 1.2  # Times the baseline's.
MOST_WAITS, MOST_PADDING = 1 / 32, 0.25
FREE_LANES = 1 << 14  # Up to here, idle lanes cost a light step nothing.
# Steps so long that launching kernels and waiting for the host are a small part of them.
LONG_STEPS = ("infotaxis", "vectors", "robot")

STDS = np.linspace(0, 0.5, 16, dtype=np.float32)
NOISE = jxr.sweep(jxr.ObservationNoise, std=STDS)
FAULTS = jxr.chain(jxr.ObservationDelay(2, jitter=1), jxr.ActionStuck(0.1), jxr.ParameterWalk(g=0.05))
SCENARIO = {"gravity": "${uniform: 5, 60}", "length": "${uniform: 0.1, 2}"}


class Case(NamedTuple):
    study: Any
    baseline: tuple[Any, ...] = ()  # A hand-written jitted function, and its arguments.


def sweep(env_id: str, policy: jxr.Policy, episodes: int = 4125) -> Case:
    study = jxr.evaluate.prepare(env_id, policy, NOISE, episodes=episodes, baseline=False)
    keys = jax.random.split(jax.random.key(0), episodes)
    return Case(study, (expert(*jxr.make(env_id), policy.apply), policy.params, STDS, keys))


def search(agent_for: Callable[[Any], Any], name: str = "") -> Case:
    env, _ = jxr.make("Olfactory-v0")
    starts = {field: np.zeros(1024, np.int32) for field in env.start_fields}
    return Case(
        jxr.all_starts.prepare(env, agent_for(env)), (textbook(env, name, 1000), starts) if name else ()
    )


def vectors(env: Any) -> PointBased:
    alphas = np.zeros((256, math.prod(env.shape)), np.float32)
    filter = jxr.agents.infotaxis(env).params.filter
    return PointBased.of("point_based", vector_planner(filter, alphas, np.zeros(len(alphas))))


def probes() -> Case:
    env, _ = jxr.make("SME-v0", n_state_channels=8, n_action_channels=4)
    return Case(jxr.probe.prepare(env, jxr.agents.optimal(env), NOISE))


def on_cartpole(study: Any, *arguments: Any, **options: Any) -> Callable[[], Case]:
    return lambda: Case(study.prepare("CartPole-v1", cartpole_agent(), *arguments, **options))


def robot(env_id: str, physics: str, *sizes: int) -> Case:
    env, _ = jxr.make(env_id, physics=physics)
    return Case(jxr.evaluate.prepare(env, network(*sizes, head=jnp.tanh), NOISE, episodes=128))


CASES: dict[str, Callable[[], Case]] = {
    "cartpole": lambda: sweep("CartPole-v1", cartpole_agent()),
    "pendulum": lambda: sweep("Pendulum-v1", network(3, 64, 64, 1)),
    "acrobot": lambda: sweep("Acrobot-v1", network(6, 64, 64, 3, head=jnp.argmax)),
    "breakout": lambda: sweep("Breakout-MinAtar", network(400, 128, 3, head=jnp.argmax), 1100),
    "faults": lambda: Case(jxr.evaluate.prepare("Pendulum-v1", network(3, 64, 1), FAULTS, episodes=33_000)),
    "probe": probes,
    "infotaxis": lambda: search(jxr.agents.infotaxis, "infotaxis"),
    "vectors": lambda: search(vectors),
    "breaking_point": on_cartpole(jxr.breaking_point, NOISE),
    "worst_case": on_cartpole(jxr.worst_case, SCENARIO),
    "failure_probability": on_cartpole(jxr.failure_probability, SCENARIO, threshold=400),
    "sensitivity": on_cartpole(jxr.sensitivity, SCENARIO),
    "audit": on_cartpole(jxr.audit),
    "learn_attack": on_cartpole(jxr.learn_attack, epsilon=0.05),
    "planar robot": lambda: robot("Hopper-v5", "planar", 11, 64, 3),
    "mjx robot": lambda: robot("Ant-v5", "mjx", 105, 64, 8),
}


def check(name: str, case: Case) -> list[str]:
    """Print a line of the table, and return the limits that the study misses."""
    job = case.study.jobs[0]
    described = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": h100.USABLE_BYTES})
    tiling = choose_tiling(job.program, job.conditions, job.episodes, job.horizon, described, None)
    advance, arguments = loop_for(job.program, tiling, jax.devices()[0])
    jax.export.export(advance, platforms=["tpu"])(*arguments)

    began = time.perf_counter()
    compiled = h100.compiled(*loop_for(job.program, tiling, h100.device()))
    seconds, memory = time.perf_counter() - began, compiled.memory_analysis()
    kernels, waits = h100.loop_cost(compiled, "steps/while") / tiling.stride
    theirs = (
        h100.loop_cost(h100.compiled(case.baseline[0], case.baseline[1:]), "while")[0]
        if case.baseline
        else math.nan
    )
    rows = job.conditions * job.episodes
    padding = 1 - rows / (math.ceil(rows / tiling.width) * tiling.width)
    megabytes = (
        memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    ) / 1e6
    print(
        f"{name:<20}{rows:>9,}{tiling.width:>9,}{padding:>9.0%}{kernels:>9.1f}{theirs:>10.0f}{waits:>8.3f}"
        f"{megabytes:>9,.0f}{seconds:>9.1f}".replace("nan", "   "),
        flush=True,
    )
    is_light = job.horizon > 10 and not name.endswith(LONG_STEPS)
    missed = {
        "kernels": kernels > MOST_KERNELS * theirs and is_light,
        "waits": waits > MOST_WAITS and is_light,
        "padding": padding > MOST_PADDING and tiling.width > FREE_LANES,
    }
    return [f"{name} is over the limit of {limit}" for limit, is_missed in missed.items() if is_missed]


if __name__ == "__main__":
    chosen = [name for name in CASES if any(word in name for word in sys.argv[1:] or [""])]
    if not chosen:
        sys.exit(f"Choose among: {', '.join(CASES)}")
    print("Kernels and waits for the host are for each step; memory is in MB, and compiling in seconds.")
    print(f"{'':<20}     rows    lanes  padding  kernels  baseline   waits   memory  compile")
    sys.exit("\n".join(miss for name in chosen for miss in check(name, CASES[name]())) or 0)
