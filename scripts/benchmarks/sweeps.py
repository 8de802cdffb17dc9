"""Sweeps of observation noise, 16 strengths × 2,048 episodes, beside hand-written JAX and gymnax."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.experimental.rollout import RolloutWrapper

import jaxrobust as jxr
from benchmarks.timing import ROOT, case, check_agreement, in_turns, ours

EPISODES = 2048
_TURNS = {"expert": 5, "wrapper": 2}


def expert(
    env: Any, params: Any, apply: Callable[..., Any], draw: Any = jax.random.normal
) -> Callable[..., jax.Array]:
    """All strengths under one `jit(vmap(...))`: keys shared between them, no resets, only returns kept."""

    def episode(weights: Any, std: jax.Array, key: jax.Array) -> jax.Array:
        def step(carry: Any, key: jax.Array) -> Any:
            observation, state, total, alive = carry
            noise_key, policy_key, step_key = jax.random.split(key, 3)
            seen = observation + std * draw(noise_key, observation.shape)
            action = apply(weights, seen, policy_key)
            observation, state, reward, terminated, _ = env.step_env(step_key, state, action, params)
            return (observation, state, total + jnp.where(alive, reward, 0), alive & ~terminated), None

        keys = jax.random.split(key, params.max_steps_in_episode + 1)
        return jax.lax.scan(step, (*env.reset(keys[0], params), 0.0, True), keys[1:])[0][2]

    return jax.jit(jax.vmap(jax.vmap(episode, (None, None, 0)), (None, 0, None)))


def wrapper(env: Any, apply: Callable[..., Any]) -> Callable[..., jax.Array]:
    """`RolloutWrapper.batch_rollout`, called once for each strength."""

    def noisy(arguments: Any, observation: jax.Array, key: jax.Array) -> Any:
        weights, std = arguments
        return apply(weights, observation + std * jax.random.normal(key, observation.shape), key)

    rollouts = RolloutWrapper(noisy, env=env)
    return lambda weights, stds, keys: [
        rollouts.batch_rollout(keys, (weights, std))[-1][:, 0] for std in stds
    ]


def network(*sizes: int, activation: Any = jnp.tanh, head: Any = lambda x: x) -> jxr.Policy:
    """A perceptron with random weights."""
    rng = np.random.default_rng(0)
    layers = [
        (jnp.asarray(rng.normal(size=(m, n)) / np.sqrt(m)), jnp.asarray(0.1 * rng.normal(size=n)))
        for m, n in itertools.pairwise(sizes)
    ]

    def apply(layers: Any, x: jax.Array, key: jax.Array) -> jax.Array:
        x = x.ravel()
        for weights, bias in layers[:-1]:
            x = activation(x @ weights + bias)
        return head(x @ layers[-1][0] + layers[-1][1])

    return jxr.Policy(apply, layers)


def cartpole_agent() -> jxr.Policy:
    return jxr.load_policy(ROOT / "envs/cartpole/ppo.zip", "CartPole-v1")


def compare(env_id: str, policy: jxr.Policy, strongest: float, episodes: int = EPISODES) -> None:
    env, params = jxr.make(env_id)
    stds = np.linspace(0, strongest, 16, dtype=np.float32)

    def evaluate() -> jxr.Result:
        noise = jxr.sweep(jxr.ObservationNoise, std=stds)
        result = jxr.evaluate(env, policy, noise, episodes=episodes, baseline=False, progress=False)
        assert len(result.summary) == len(stds)
        return result

    timing = ours(evaluate, repeats=3)
    table = timing.value.episodes
    rate = table["length"].sum() / timing.warm
    print(f"  {rate / 1e6:.1f} million steps a second, {table['length'].mean():.0f} an episode")
    keys = jax.random.split(jax.random.key(0), episodes)
    baselines = {"expert": expert(env, params, policy.apply)}
    if episodes == EPISODES:  # The wrapper stores every step, which large observations do not allow.
        baselines["wrapper"] = wrapper(env, policy.apply)
    for name, run in baselines.items():
        theirs = in_turns(name, lambda run=run: run(policy.params, stds, keys), evaluate, _TURNS[name])
        check_agreement(name, table["episode_return"].to_numpy().reshape(len(stds), -1), theirs)


@case
def cartpole() -> None:
    """A trained 64×64 PPO agent, noise from harmless to fatal"""
    compare("CartPole-v1", cartpole_agent(), strongest=0.5)


@case
def pendulum_linear() -> None:
    """A linear policy, 200 steps"""
    compare("Pendulum-v1", network(3, 1), strongest=0.5)


@case
def pendulum_network() -> None:
    """A 64×64 tanh policy, 200 steps"""
    compare("Pendulum-v1", network(3, 64, 64, 1), strongest=0.5)
