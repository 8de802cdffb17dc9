"""Fit a linear controller to each of stable-gym's two environments, with CMA-ES.

Run from the repository's root: python scripts/train_stable_gym.py
"""

import cmaes
import jax
import numpy as np

import jaxrobust as jxr

FOLDERS = {"Oscillator-v1": "envs/oscillator", "CartPoleCost-v1": "envs/cartpole_cost"}
# A weight of 1 is then about the size that each channel calls for.
UNITS = {"Oscillator-v1": np.full(8, 0.1), "CartPoleCost-v1": np.array([3, 3, 50, 10])}
GENERATIONS, CANDIDATES, EPISODES = 150, 32, 64


def train(env_id: str) -> jxr.Policy:
    env, params = jxr.make(env_id)
    space, units = env.action_space(params), np.append(UNITS[env_id], 0.3).astype(np.float32)

    def act(weights, observation, key):
        return (weights[:, :-1] @ observation + weights[:, -1]).clip(space.low, space.high)

    def controller(point):
        return jxr.Policy(act, point.reshape(-1, len(units)) * units, name="linear")

    def cost(point, key):
        episodes = jxr.rollout(key, env, params, controller(point), episodes=EPISODES)
        # An episode that ends early must not be spared the cost of the steps that it missed.
        missed = params.max_steps_in_episode - episodes.length
        return (episodes.episode_return + params.max_cost * missed).mean()

    costs = jax.jit(jax.vmap(cost, (0, None)))
    search = cmaes.CMA(np.zeros(space.shape[0] * len(units)), 1, population_size=CANDIDATES, seed=0)
    for key in jax.random.split(jax.random.key(0), GENERATIONS):
        points = np.array([search.ask() for _ in range(CANDIDATES)])
        search.tell(list(zip(points, costs(points, key).tolist(), strict=True)))
    return controller(search.mean.astype(np.float32))


if __name__ == "__main__":
    for env_id, folder in FOLDERS.items():
        jxr.save_policy(policy := train(env_id), f"{folder}/linear", env_id, overwrite=True)
        print(jxr.evaluate(env_id, policy))
