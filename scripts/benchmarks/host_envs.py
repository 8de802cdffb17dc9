"""The environments of `host`. Worker processes import this, and need nothing of the rest."""

import gymnasium
import numpy as np


def make_bullet_hopper() -> gymnasium.Env:
    return gymnasium.make("pybullet_envs_gymnasium:HopperBulletEnv-v0")


def make_bullet_pendulum() -> gymnasium.Env:
    return gymnasium.make("pybullet_envs_gymnasium:InvertedPendulumBulletEnv-v0")


def make_highway() -> gymnasium.Env:
    return gymnasium.make("highway_env:highway-fast-v0")


def make_own_hopper() -> gymnasium.Env:
    from gymnasium.envs.mujoco.hopper_v4 import HopperEnv

    class Thrifty(HopperEnv):
        def control_cost(self, action: np.ndarray) -> float:
            return 2 * super().control_cost(action)

    return gymnasium.wrappers.TimeLimit(Thrifty(), 1000)
