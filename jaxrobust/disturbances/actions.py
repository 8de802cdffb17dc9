"""Disturbances of what the environment gets. `signals` says what the shared kinds do."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Action, Params
from jaxrobust.core.errors import InputError
from jaxrobust.core.spaces import draw_from
from jaxrobust.disturbances import signals
from jaxrobust.disturbances.protocol import Disturbance, field
from jaxrobust.disturbances.step import Step
from jaxrobust.envs.protocol import Adapter


class OnAction(signals.SignalFault):
    def action(self, action: Action, step: Step) -> Action:
        return self.on_signal("action", action, step)


class ActionNoise(signals.Noise, OnAction): ...


class ActionUniformNoise(signals.UniformNoise, OnAction): ...


class ActionCorrelatedNoise(signals.CorrelatedNoise, OnAction): ...


class ActionBias(signals.Bias, OnAction): ...


class ActionGain(signals.Gain, OnAction): ...


class ActionDrift(signals.Drift, OnAction): ...


class ActionQuantization(signals.Quantization, OnAction): ...


class ActionSaturation(signals.Saturation, OnAction): ...


class ActionDropout(signals.Dropout, OnAction): ...


class ActionStuck(signals.Stuck, OnAction): ...


class ActionDelay(signals.Delay, OnAction): ...


class ActionImpulse(OnAction):
    """Adds `magnitude` on the one step that contains `time`: seconds if there is a time step, else steps."""

    magnitude: Any
    time: Any = field(least=0, single=True)
    per_channel, in_seconds = ("magnitude",), True

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        return signal + self.magnitude

    def acts(self, step: Step) -> Any:
        # "Has it come yet" fires once even if the time step changes along the way.
        come = step.index >= self._step(step.world.adapter, step.world.params, jnp)
        came = step.recall("came", False)
        step.remember("came", come | came)
        return come & ~came & super().acts(step)

    def check(self, adapter: Adapter, params: Params, horizon: int) -> None:
        super().check(adapter, params, horizon)
        steps = self._step(adapter, params, np)
        if steps.max() >= horizon:
            time = np.broadcast_to(self.time, steps.shape).flat[steps.argmax()]
            raise InputError(
                f"ActionImpulse's time {time:g} is in step {steps.max():.0f}, "
                f"past the horizon of {horizon} steps.",
                about="ActionImpulse",
            )
        if np.any(steps < (0 if self.start is None else self.start)) or np.any(
            steps >= (horizon if self.stop is None else self.stop)
        ):
            raise InputError(
                "ActionImpulse's time is outside its window, so it would never act.", about="ActionImpulse"
            )

    @property
    def passes(self) -> bool:
        return True

    def _step(self, adapter: Adapter, params: Params, xp: Any) -> Any:
        seconds = adapter.time_step(params)
        if seconds is None:
            return xp.floor(self.time)
        # In float32, 0.15 / 0.05 may fall just short of 3.
        return xp.floor(self.time / xp.asarray(seconds) * (1 + 4e-7))


class ActionRepeat(OnAction):
    """Each action is held for `repeats` more steps, as by a controller that runs too slowly."""

    repeats: Any = field(least=0, whole=True, single=True)
    continuous, needs_time = False, True

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        fresh = step.elapsed % (self.repeats + 1) == 0
        return step.remember("held", jnp.where(fresh, signal, step.recall("held", signal)))


class RandomAction(Disturbance):
    """With `probability` on each step, a uniform draw from the action space replaces the action."""

    probability: Any = field(least=0, most=1)

    def action(self, action: Action, step: Step) -> Action:
        return draw_from(step.world.adapter.action_space(step.world.params), action, step.uniform)
