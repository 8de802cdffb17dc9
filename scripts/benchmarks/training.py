"""Evaluation inside a jitted training loop, and many checkpoints in one call."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxrobust as jxr
from benchmarks.sweeps import cartpole_agent, expert, network
from benchmarks.timing import case, check_agreement, in_turns, ours

UPDATES = 4
CHECKPOINTS = 32


def training_loop(returns: Callable[[Any, jax.Array], jax.Array]) -> Callable[[Any], jax.Array]:
    """A scan that changes the weights and evaluates them, with no learning to dilute the difference."""

    def update(weights: Any, key: jax.Array) -> Any:
        return jax.tree.map(lambda x: 0.999 * x, weights), returns(weights, key)

    return jax.jit(
        lambda weights: jax.lax.scan(update, weights, jax.random.split(jax.random.key(0), UPDATES))[1]
    )


def in_loop(env_id: str, policy: jxr.Policy, episodes: int = 512) -> None:
    env, params = jxr.make(env_id)
    stds = np.linspace(0, 0.5, 16, dtype=np.float32)
    noise, by_hand = jxr.sweep(jxr.ObservationNoise, std=stds), expert(env, params, policy.apply)

    def rollout(weights: Any, key: jax.Array) -> jax.Array:
        return jxr.rollout(
            key, env, params, policy.replace(params=weights), noise, episodes=episodes
        ).episode_return

    our_loop = functools.partial(training_loop(rollout), policy.params)
    timing = ours(our_loop, repeats=3)
    loop = training_loop(lambda weights, key: by_hand(weights, stds, jax.random.split(key, episodes)))
    check_agreement("expert", timing.value[-1], in_turns("expert", lambda: loop(policy.params), our_loop)[-1])


@case
def training_loop_cartpole() -> None:
    """`rollout` in a jitted scan of 4 updates: a PPO agent, 16 strengths × 512 episodes that end early"""
    in_loop("CartPole-v1", cartpole_agent())


@case
def training_loop_pendulum() -> None:
    """The same with a 64×64 tanh policy, and episodes of 200 steps"""
    in_loop("Pendulum-v1", network(3, 64, 64, 1))


@case
def training_loop_untuned() -> None:
    """The same for Acrobot, for a 256×256 ReLU policy, for MinAtar's Breakout, and for 16 × 10 episodes"""
    in_loop("Acrobot-v1", network(6, 64, 64, 3, head=jnp.argmax), episodes=128)
    in_loop("Pendulum-v1", network(3, 256, 256, 1, activation=jax.nn.relu), episodes=128)
    in_loop("Breakout-MinAtar", network(400, 128, 3, activation=jax.nn.relu, head=jnp.argmax), episodes=16)
    in_loop("CartPole-v1", cartpole_agent(), episodes=10)


@case
def checkpoints() -> None:
    """Pendulum, 64×64 tanh policies, 32,768 episodes in all: one policy, or 32 stacked checkpoints"""
    policy, scales = network(3, 64, 64, 1), jnp.linspace(0.9, 1, CHECKPOINTS)
    stack = policy.replace(params=jax.vmap(lambda s: jax.tree.map(lambda x: s * x, policy.params))(scales))

    def evaluate(policies: Any, episodes: int) -> jxr.Result:
        return jxr.evaluate("Pendulum-v1", policies, episodes=episodes, progress=False)

    many = ours(lambda: evaluate({"run": stack.unstack()}, 1024), repeats=5, name="32 checkpoints × 1,024")
    for episodes in 1024, 1024 * CHECKPOINTS:
        one = ours(lambda n=episodes: evaluate(policy, n), repeats=5, name=f"one policy × {episodes:,}")
        rates = [each.value.episodes["length"].sum() / each.warm for each in (many, one)]
        print(f"  {rates[0] / 1e6:.1f} million steps a second, {rates[0] / rates[1]:.2f} of that one's")
    last = many.value.episodes.query(f"train_seed == {CHECKPOINTS - 1}")
    check_agreement("one policy", last["episode_return"], one.value.episodes["episode_return"])
