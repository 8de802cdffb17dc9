"""Per-episode figures, accumulated inside the loop so that no trajectory has to be stored."""

import dataclasses
import operator
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxrobust.core.aliases import Accumulator, Action, Array, Info, Observation, Params, State
from jaxrobust.core.errors import InputError, expecting, real_number


class Transition(NamedTuple):
    """One step of one episode, as measures and `success` see it."""

    length: jax.Array  # Steps so far, this one included.
    seen: Observation  # The observation that the policy acted on, disturbances included.
    action: Action  # As commanded.
    applied_action: Action  # As the environment got it.
    observation: Observation  # The true one, after the step.
    state: State  # After the step.
    reward: jax.Array
    episode_return: jax.Array  # So far, this step included.
    terminated: jax.Array
    truncated: jax.Array
    info: Info
    params: Params  # The environment's parameters during this step.
    disturbed: jax.Array  # Whether an impulse, or a disturbance with a `stop`, acted on this step.
    acting: Array = False  # Whether any disturbance acted on this step.


class Measure:
    """An accumulator. `finish` gives one number, or a dict of numbers that each become a column."""

    def init(self, state: State, params: Params) -> Accumulator:
        """The accumulator at the start of an episode, from the environment's first state."""
        return jnp.float32(0)

    def update(self, accumulator: Accumulator, step: Transition) -> Accumulator:
        raise NotImplementedError

    def finish(self, accumulator: Accumulator) -> Array:
        return accumulator


@dataclasses.dataclass(frozen=True)
class Last(Measure):
    """`quantity(step)` on the episode's last step."""

    quantity: Callable[[Transition], Array]

    def init(self, state: State, params: Params) -> Accumulator:
        return None

    def update(self, accumulator: Accumulator, step: Transition) -> Accumulator:
        return self.quantity(step)


@dataclasses.dataclass(frozen=True)
class Sum(Measure):
    """`quantity(step)` summed over the episode. Arrays count with all their elements, here and below."""

    quantity: Callable[[Transition], Array]

    def init(self, state: State, params: Params) -> Accumulator:
        return jnp.zeros(()), jnp.zeros(())

    def update(self, accumulator: Accumulator, step: Transition) -> Accumulator:
        total, rounding = accumulator
        return compensated_add(total, rounding, jnp.sum(self.quantity(step)))

    def finish(self, accumulator: Accumulator) -> Array:
        return accumulator[0]


@dataclasses.dataclass(frozen=True)
class Mean(Measure):
    """`quantity(step)` averaged over the episode."""

    quantity: Callable[[Transition], Array]

    def init(self, state: State, params: Params) -> Accumulator:
        return jnp.zeros(()), jnp.zeros(()), jnp.int32(0)

    def update(self, accumulator: Accumulator, step: Transition) -> Accumulator:
        total, rounding, _ = accumulator
        return *compensated_add(total, rounding, jnp.mean(self.quantity(step))), step.length

    def finish(self, accumulator: Accumulator) -> Array:
        return accumulator[0] / accumulator[2]


@dataclasses.dataclass(frozen=True)
class Max(Measure):
    """The greatest `quantity(step)` of the episode."""

    quantity: Callable[[Transition], Array]

    def init(self, state: State, params: Params) -> Accumulator:
        return jnp.full((), -jnp.inf)

    def update(self, accumulator: Accumulator, step: Transition) -> Accumulator:
        return jnp.maximum(accumulator, jnp.max(self.quantity(step)))


@dataclasses.dataclass(frozen=True)
class Violations(Measure):
    """The number of steps on which `constraint(step)` does not hold."""

    constraint: Callable[[Transition], Array]

    def init(self, state: State, params: Params) -> Accumulator:
        return jnp.int32(0)

    def update(self, accumulator: Accumulator, step: Transition) -> Accumulator:
        return accumulator + ~truth("A constraint", self.constraint(step)).all()


def reference_error(step: Transition) -> jax.Array:
    """The environment's own `info["reference_error"]`."""
    if "reference_error" not in step.info:
        raise InputError(
            "This environment reports no reference_error. Give the measure error=lambda step: ..."
        )
    return jnp.asarray(step.info["reference_error"])


class TrackingError(Mean):
    """The root mean square of `error(step)`."""

    def __init__(self, error: Callable[[Transition], Array] = reference_error) -> None:
        super().__init__(lambda step: jnp.square(error(step)))

    def finish(self, accumulator: Accumulator) -> Array:
        return jnp.sqrt(super().finish(accumulator))


@dataclasses.dataclass(frozen=True)
class TimeToFailure(Measure):
    """The steps taken when `failure(step)` first holds, by default termination. NaN if it never does."""

    failure: Callable[[Transition], Array] = operator.attrgetter("terminated")

    def init(self, state: State, params: Params) -> Accumulator:
        return jnp.full((), jnp.nan)

    def update(self, accumulator: Accumulator, step: Transition) -> Accumulator:
        first = jnp.isnan(accumulator) & truth("failure", self.failure(step)).any()
        return jnp.where(first, step.length, accumulator)


@dataclasses.dataclass(frozen=True)
class RecoveryTime(Measure):
    """The steps from the end of an impulse or window until `error(step)` has settled within `tolerance`.

    To settle is to stay within it until the episode is truncated. NaN if it never does, or nothing struck.
    """

    tolerance: float
    error: Callable[[Transition], Array] = reference_error

    def init(self, state: State, params: Params) -> Accumulator:
        real_number("RecoveryTime's tolerance", self.tolerance, least=0)
        return jnp.int32(0), jnp.int32(0), jnp.bool(False)

    def update(self, accumulator: Accumulator, step: Transition) -> Accumulator:
        last_struck, last_outside, _ = accumulator
        within = (abs(self.error(step)) <= self.tolerance).all()
        last_struck = jnp.where(step.disturbed, step.length, last_struck)
        settled = within & ~step.terminated & ~step.disturbed
        return last_struck, jnp.where(within, last_outside, step.length), settled

    def finish(self, accumulator: Accumulator) -> Array:
        last_struck, last_outside, settled = accumulator
        return jnp.where(settled & (last_struck > 0), jnp.maximum(last_outside + 1 - last_struck, 0), jnp.nan)


def compensated_add(total: jax.Array, rounding: jax.Array, value: Array) -> tuple[jax.Array, jax.Array]:
    """Kahan's summation, without which the sums of long episodes drift in float32."""
    corrected = value - rounding
    new = total + corrected
    return new, jnp.where(jnp.isfinite(new), (new - total) - corrected, 0)


def truth(what: str, value: Array) -> jax.Array:
    value = jnp.asarray(value)
    with expecting(
        lambda: f"{what} must give true or false, such as a comparison does, not {value.dtype} values."
    ):
        chex.assert_type(value, bool)
    return value
