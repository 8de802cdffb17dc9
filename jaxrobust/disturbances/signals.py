"""Faults of sensors and actuators. Each is written once, on a signal that is an observation or an action."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrobust.core.errors import InputError
from jaxrobust.core.spaces import is_float
from jaxrobust.disturbances.hooks import channel_masks
from jaxrobust.disturbances.protocol import Disturbance, field
from jaxrobust.disturbances.step import Step

MOST_DELAY = 1024
_INSTEAD = {
    "observation": "ObservationDropout, RandomObservation or ObservationDelay",
    "action": "RandomAction, ActionRepeat or ActionDelay",
}


class SignalFault(Disturbance):
    """Disturbs a signal as one vector of channels. A dict's entries follow each other in sorted order."""

    continuous: ClassVar[bool] = True  # Whether it needs real-valued channels.
    per_channel: ClassVar[tuple[str, ...]] = ()  # Fields that may hold one value per channel.

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        raise NotImplementedError

    def on_signal(self, what: str, value: Any, step: Step) -> Any:
        leaves, structure = jax.tree.flatten(value)
        if self.continuous:
            self._check_continuous(what, value, step.greatest)
        signal = (
            jnp.concatenate([jnp.ravel(leaf) for leaf in leaves]) if len(leaves) > 1 else jnp.ravel(leaves[0])
        )
        disturbed = self._spread(what, leaves).disturb(signal, step)
        pieces = jnp.split(disturbed, np.cumsum([np.size(leaf) for leaf in leaves[:-1]], dtype=int))
        return jax.tree.unflatten(
            structure,
            [
                piece.reshape(np.shape(leaf)).astype(leaf.dtype)
                if is_float(leaf) or not self.continuous
                else leaf
                for piece, leaf in zip(pieces, leaves, strict=True)
            ],
        )

    def _check_continuous(self, what: str, value: Any, greatest: Disturbance) -> None:
        """Rounding a small disturbance away would read as perfect robustness."""
        discrete = [not is_float(leaf) for leaf in jax.tree.leaves(value)]
        if (
            any(discrete)
            and self.channels is not None
            and not isinstance(greatest.channels, jax.ShapeDtypeStruct)
        ):
            masks = channel_masks(greatest, value)
            discrete = [any(d and np.any(mask) for d, mask in zip(discrete, masks, strict=True))]
        if all(discrete):
            kind = type(self).__name__
            raise InputError(f"{kind} cannot act on a discrete {what}. Use {_INSTEAD[what]}.", about=kind)

    def _spread(self, what: str, leaves: list[Any]) -> Any:
        """A copy whose per-channel fields are single numbers or have the signal's length."""
        count = sum(np.size(leaf) for leaf in leaves)
        spread = jax.tree.map(lambda leaf: leaf, self)
        for name in self.per_channel:
            value = getattr(self, name)
            if value is None or value.shape == ():
                continue
            if value.shape == (count,) or (len(leaves) == 1 and value.shape == leaves[0].shape):
                value = value.ravel()
            elif isinstance(self.channels, jax.Array | np.ndarray) and value.shape == self.channels.shape:
                value = sum((np.arange(count) == c) * v for c, v in zip(self.channels, value, strict=True))
            else:
                raise InputError(
                    f"{type(self).__name__}'s {name} has {value.size} values, but the {what} has {count} "
                    "channels. Give one number, or one per channel; use sweep() to try several strengths.",
                    about=type(self).__name__,
                )
            setattr(spread, name, value)
        return spread


class Noise(SignalFault):
    """Independent normal noise on every channel and step."""

    std: Any = field(least=0)
    mean: Any = 0.0
    per_channel = ("std", "mean")

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        return signal + (self.mean + self.std * step.normal(signal.shape))


class UniformNoise(SignalFault):
    """Independent noise, uniform within ±`amplitude`."""

    amplitude: Any = field(least=0)
    per_channel = ("amplitude",)

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        return signal + self.amplitude * (2 * step.uniform(signal.shape) - 1)


class CorrelatedNoise(SignalFault):
    """Normal noise with deviation `std` on every step, and `correlation` between successive steps."""

    std: Any = field(least=0)
    correlation: Any = field(0.9, least=-1, most=1)
    per_channel = ("std", "correlation")

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        kept = jnp.where(step.index == 0, 0, self.correlation)
        noise = kept * step.recall("noise", jnp.zeros(signal.shape))
        noise += jnp.sqrt(1 - kept**2) * step.normal(signal.shape)
        return signal + self.std * step.remember("noise", noise)


class Bias(SignalFault):
    """A constant `offset`."""

    offset: Any
    per_channel = ("offset",)

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        return signal + self.offset


class Gain(SignalFault):
    """The signal times `factor`."""

    factor: Any
    per_channel = ("factor",)

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        return signal * self.factor


class Drift(SignalFault):
    """An offset that grows from 0 by `rate` each step."""

    rate: Any
    needs_time = True
    per_channel = ("rate",)

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        return signal + self.rate * step.elapsed


class Quantization(SignalFault):
    """Rounds to the nearest multiple of `resolution`. A resolution of 0 rounds nothing."""

    resolution: Any = field(least=0)
    per_channel = ("resolution",)

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        return jnp.where(self.resolution > 0, jnp.round(signal / self.resolution) * self.resolution, signal)


class Saturation(SignalFault):
    """Clips to within `limit` of `center`."""

    limit: Any = field(least=0)
    center: Any = 0.0
    per_channel = ("limit", "center")

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        return jnp.clip(signal, self.center - self.limit, self.center + self.limit)


class Dropout(SignalFault):
    """With `probability` on each step, the signal is lost and reads `fill`."""

    probability: Any = field(least=0, most=1)
    fill: Any = 0.0
    continuous, per_channel = False, ("fill",)

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        if (
            not is_float(signal)
            and isinstance(step.greatest.fill, np.ndarray)
            and np.any(step.greatest.fill % 1)
        ):
            raise InputError(
                f"{type(self).__name__}'s fill must be a whole number, as the signal is discrete."
            )
        return jnp.broadcast_to(self.fill, signal.shape)


class Stuck(SignalFault):
    """With `probability` on each step, the signal keeps its last value for `duration` steps."""

    probability: Any = field(1.0, least=0, most=1)
    duration: Any = field(1, least=1, whole=True, single=True)
    continuous, needs_time = False, True

    def acts(self, step: Step) -> Any:
        left = step.recall("left", jnp.int32(0))
        left = jnp.where((left == 0) & super().acts(step), self.duration, left)
        step.remember("left", jnp.maximum(left - 1, 0))
        return (left > 0) & (True if self.stop is None else step.index < self.stop)

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        return step.remember("held", jnp.where(step.active, step.recall("held", signal), signal))


class Delay(SignalFault):
    """The signal from `steps` ago, plus 0 to `jitter` more at random. The first value fills the gap."""

    steps: Any = field(least=0, most=MOST_DELAY, whole=True, single=True)
    jitter: Any = field(0, least=0, most=MOST_DELAY, whole=True, single=True)
    continuous, needs_time = False, True

    def disturb(self, signal: jax.Array, step: Step) -> jax.Array:
        return self.delayed(signal, signal, step)

    def delayed(self, signal: jax.Array, before_start: jax.Array, step: Step) -> jax.Array:
        greatest = step.greatest.steps, step.greatest.jitter
        if not all(isinstance(value, np.ndarray) for value in greatest):
            raise InputError(f"{type(self).__name__} sizes a buffer, so its values cannot be traced by jit.")
        # A few sizes only, so that most new delays compile nothing.
        room = 1 + max(4, 1 << int(sum(greatest) - 1).bit_length())
        # A ring, so that a step costs the same however long the delay.
        ring = step.buffer("ring", jnp.zeros((room, *signal.shape), signal.dtype))
        ring = step.remember("ring", lax.dynamic_update_index_in_dim(ring, signal, step.index % room, 0))
        first = step.remember("first", step.recall("first", before_start))
        source = step.index - self.steps - jnp.floor(step.uniform() * (self.jitter + 1)).astype(int)
        return jnp.where(source < 0, first, lax.dynamic_index_in_dim(ring, source % room, keepdims=False))
