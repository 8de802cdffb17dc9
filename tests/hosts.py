"""Small Gymnasium environments with known returns, and a plain loop to compare with."""

import functools

import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import jaxrobust as jxr

evaluate = functools.partial(jxr.evaluate, progress=False)


class Toy(gymnasium.Env):
    """`length` steps, each of which pays `pay()`. It observes the step's number."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)
    length = 5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.begin()
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time, self.action = self.time + 1, action
        return np.float32([self.time]), self.pay(), False, self.time >= self.length, self.tell()

    def begin(self):
        pass

    def pay(self):
        return 1.0

    def tell(self):
        return {}


def still(observation):
    return jnp.zeros(1)


def balance(observation):
    """Keeps CartPole up for all 500 steps."""
    return (observation @ jnp.array([0.1, 0.5, 10.0, 2.0]) > 0).astype(int)


class TellsSeed(gymnasium.Wrapper):
    """Reports each episode's seed in two halves, which float32 holds exactly."""

    def reset(self, *, seed=None, options=None):
        self.halves = np.array(divmod(seed, 2**16))
        return super().reset(seed=seed, options=options)

    def step(self, action):
        *results, info = super().step(action)
        return *results, info | {"seed": self.halves}


SEED = {name: jxr.Last(lambda step, i=i: step.info["seed"][i]) for i, name in enumerate(("high", "low"))}


def seeds_of(episodes):
    return (episodes["high"].astype(int) * 2**16 + episodes["low"].astype(int)).tolist()


def plain_return(env, act, seed, before_step=lambda step: None, horizon=10**9):
    observation, total = env.reset(seed=seed)[0], 0.0
    for step in range(horizon):
        before_step(step)
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        total += reward
        if terminated or truncated:
            break
    return total


def returns_of(result):
    """[conditions, episodes]"""
    return result.episodes["episode_return"].to_numpy().reshape(len(result.summary), -1)
