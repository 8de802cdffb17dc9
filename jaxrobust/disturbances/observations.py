"""Disturbances of what the policy sees. `signals` says what each kind does."""

from typing import Any

import jax.numpy as jnp

from jaxrobust.core.aliases import Observation
from jaxrobust.core.errors import InputError
from jaxrobust.core.spaces import draw_from, is_float
from jaxrobust.disturbances import signals
from jaxrobust.disturbances.protocol import Disturbance, field
from jaxrobust.disturbances.step import Step


class OnObservation(signals.SignalFault):
    def observation(self, observation: Observation, step: Step) -> Observation:
        return self.on_signal("observation", observation, step)


class ObservationNoise(signals.Noise, OnObservation): ...


class ObservationUniformNoise(signals.UniformNoise, OnObservation): ...


class ObservationCorrelatedNoise(signals.CorrelatedNoise, OnObservation): ...


class ObservationBias(signals.Bias, OnObservation): ...


class ObservationGain(signals.Gain, OnObservation): ...


class ObservationDrift(signals.Drift, OnObservation): ...


class ObservationQuantization(signals.Quantization, OnObservation): ...


class ObservationSaturation(signals.Saturation, OnObservation): ...


class ObservationDropout(signals.Dropout, OnObservation): ...


class ObservationStuck(signals.Stuck, OnObservation): ...


class ObservationDelay(signals.Delay, OnObservation): ...


class RandomObservation(Disturbance):
    """With `probability` on each step, a uniform draw from the observation space replaces the reading."""

    probability: Any = field(least=0, most=1)

    def observation(self, observation: Observation, step: Step) -> Observation:
        return draw_from(step.world.sensor_space, observation, step.uniform)


class FalseDetection(OnObservation):
    """With `probability` on each step, a discrete reading of 0 becomes `level`. It is the first channel."""

    probability: Any = field(least=0, most=1)
    level: Any = field(1, least=1, whole=True, single=True)
    continuous = False

    def disturb(self, signal: Any, step: Step) -> Any:
        return _reading_as(jnp.where(_reading(self, signal) == 0, self.level, signal[0]), signal)


class MissedDetection(OnObservation):
    """With `probability` on each step, a discrete reading becomes 0. It is the first channel."""

    probability: Any = field(least=0, most=1)
    continuous = False

    def disturb(self, signal: Any, step: Step) -> Any:
        return _reading_as(jnp.zeros_like(_reading(self, signal)), signal)


def _reading_as(reading: Any, signal: Any) -> Any:
    # Not `.at[0].set`, which is a scatter, and would keep a one-lane loop from being one kernel.
    return jnp.concatenate([reading[None].astype(signal.dtype), signal[1:]])


def _reading(disturbance: Disturbance, signal: Any) -> Any:
    if is_float(signal):
        kind = type(disturbance).__name__
        raise InputError(f"{kind} is for discrete readings. Use ObservationDropout.", about=kind)
    return signal[0]
