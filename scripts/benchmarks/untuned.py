"""Environments and policies other than those that the engine was tuned on."""

import functools
import math

import gymnax
import jax
import jax.numpy as jnp
import numpy as np

import jaxrobust as jxr
from benchmarks.sweeps import compare, expert, network
from benchmarks.timing import beside, case, check_agreement, in_turns, ours, timed


@case
def acrobot() -> None:
    """A 64×64 policy that seldom reaches the goal, 16 × 512 episodes"""
    compare("Acrobot-v1", network(6, 64, 64, 3, head=jnp.argmax), strongest=1.0, episodes=512)


@case
def minatar_breakout() -> None:
    """A 400×128 ReLU policy, 16 × 128 episodes"""
    compare(
        "Breakout-MinAtar", network(400, 128, 3, activation=jax.nn.relu, head=jnp.argmax), 0.5, episodes=128
    )


@case
def minatar_freeway() -> None:
    """A linear policy, 16 × 16 episodes that all last 2,500 steps"""
    compare("Freeway-MinAtar", network(700, 3, head=jnp.argmax), strongest=0.5, episodes=16)


@case
def minatar_asterix() -> None:
    """A linear policy, 16 × 128 episodes"""
    compare("Asterix-MinAtar", network(400, 5, head=jnp.argmax), strongest=0.5, episodes=128)


@case
def wide_relu() -> None:
    """Pendulum, a 256×256 ReLU policy, 16 × 512 episodes"""
    compare("Pendulum-v1", network(3, 256, 256, 1, activation=jax.nn.relu), strongest=0.5, episodes=512)


@case
def reacher() -> None:
    """A 64×64 policy with two outputs, 16 × 1,024 episodes"""
    compare("Reacher-misc", network(8, 64, 64, 2), strongest=0.5, episodes=1024)


@case
def every_environment() -> None:
    """gymnax's with real-valued observations, a linear policy, up to 100 steps: our time, and the expert's"""
    stds = np.linspace(0, 0.5, 16, dtype=np.float32)
    noise = jxr.sweep(jxr.ObservationNoise, std=stds)
    for env_id in gymnax.registered_envs:
        if env_id in ("SME-v0", "MNISTBandit-bsuite"):  # One needs arguments, and one a download.
            continue
        env, params = jxr.make(env_id)
        params = params.replace(max_steps_in_episode=min(int(params.max_steps_in_episode), 100))
        observation, space = env.reset(jax.random.key(0), params)[0], env.action_space(params)
        if not jnp.issubdtype(observation.dtype, jnp.floating):
            continue
        choice = {"head": jnp.argmax if hasattr(space, "n") else lambda x, s=space: x.reshape(s.shape)}
        policy = network(observation.size, getattr(space, "n", math.prod(space.shape)), **choice)
        episodes = 4096 if observation.size < 100 else 64
        arguments = {"episodes": episodes, "params": params, "baseline": False, "progress": False}
        timing = timed(functools.partial(jxr.evaluate, env, policy, noise, **arguments), repeats=3)
        keys = jax.random.split(jax.random.key(0), episodes)
        theirs = timed(functools.partial(expert(env, params, policy.apply), policy.params, stds, keys), 2)
        returns = timing.value.episodes["episode_return"].to_numpy().reshape(len(stds), -1)
        check_agreement(f"the expert on {env_id}", returns, theirs.value)
        first = f"first calls {timing.first:.1f} s and {theirs.first:.1f} s"
        beside(f"{env_id:<25}{timing.warm:6.3f} s", theirs.warm, timing.warm, first)


@case
def recurrent() -> None:
    """Pendulum, a GRU with 64 units, 16 × 512 episodes"""
    from flax import linen

    env, params = jxr.make("Pendulum-v1")
    cell, blank, stds = linen.GRUCell(64), jnp.zeros(64), np.linspace(0, 0.5, 16, dtype=np.float32)
    weights = cell.init(jax.random.key(0), blank, jnp.zeros(3))

    def act(weights: dict, memory: jax.Array, observation: jax.Array) -> tuple[jax.Array, jax.Array]:
        memory, output = cell.apply(weights, memory, observation)
        return output[:1], memory

    def episode(weights: dict, std: jax.Array, key: jax.Array) -> jax.Array:
        def step(carry: tuple, key: jax.Array) -> tuple:
            observation, state, memory, total = carry
            action, memory = act(weights, memory, observation + std * jax.random.normal(key, (3,)))
            observation, state, reward, *_ = env.step_env(key, state, action, params)
            return (observation, state, memory, total + reward), None

        keys = jax.random.split(key, 201)
        return jax.lax.scan(step, (*env.reset(keys[0]), blank, 0.0), keys[1:])[0][-1]

    policy = jxr.MemoryPolicy(
        lambda *_: blank, lambda w, m, percept, _: act(w, m, percept.observation), weights
    )
    noise = jxr.sweep(jxr.ObservationNoise, std=stds)
    evaluate = functools.partial(
        jxr.evaluate, env, policy, noise, episodes=512, baseline=False, progress=False
    )
    returns = ours(evaluate).value.episodes["episode_return"].to_numpy().reshape(16, -1)
    expert = jax.jit(jax.vmap(jax.vmap(episode, (None, None, 0)), (None, 0, None)))
    keys = jax.random.split(jax.random.key(0), 512)
    check_agreement("expert", returns, in_turns("expert", lambda: expert(weights, stds, keys), evaluate))

    @jax.jit
    def rollout(key: jax.Array) -> jax.Array:
        return jxr.rollout(key, env, params, policy, noise, episodes=512).episode_return

    timing = ours(jitted := functools.partial(rollout, keys[0]), repeats=1, name="a jitted rollout")
    check_agreement("expert", timing.value, in_turns("expert", lambda: expert(weights, stds, keys), jitted))
