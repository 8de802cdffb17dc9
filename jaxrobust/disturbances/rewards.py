"""Disturbances of the reward that a policy with memory is told. Reported returns stay true."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrobust.core.errors import InputError
from jaxrobust.disturbances import signals
from jaxrobust.disturbances.step import Step


class OnReward(signals.SignalFault):
    def reward(self, reward: jax.Array, step: Step) -> Any:
        return self.on_signal("reward", reward, step)

    def check_is_read(self, is_read: bool) -> None:
        if not is_read:
            kind = type(self).__name__
            raise InputError(f"The policy never reads its rewards, so {kind} has no effect.", about=kind)


class RewardNoise(signals.Noise, OnReward): ...


class RewardDelay(signals.Delay, OnReward):
    """Each reward arrives `steps` late, with zeros before the first."""

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        return self.delayed(signal, jnp.zeros_like(signal), step)
