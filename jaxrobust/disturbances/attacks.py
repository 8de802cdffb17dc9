"""Observations chosen by an adversary who knows the policy's weights."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxrobust.core.aliases import Observation
from jaxrobust.core.errors import InputError, unknown, whole_number
from jaxrobust.core.spaces import is_float
from jaxrobust.disturbances.hooks import channel_masks
from jaxrobust.disturbances.protocol import Disturbance, field
from jaxrobust.disturbances.signals import SignalFault
from jaxrobust.disturbances.step import Step
from jaxrobust.disturbances.victims import Victim

_NORMS = ("linf", "l2")
_MOST_ITERATIONS = 1000
_LAG_MEMORY = 0.95  # Below 1, so that an output that stands still is opposed too.

Harm = Callable[[Any], jax.Array]  # Of what the policy is shown. The attack makes it as great as it can.
# Gives the harm, and whether the true observation is its minimum, where the gradient is zero.
Objective = Callable[[Observation, Victim, Step], tuple[Harm, bool]]


class Ball:
    """The changes to a signal that a budget allows. A move is a point of the unit ball, with all channels."""

    def __init__(self, value: Any, reach: jax.Array, norm: str) -> None:
        if norm not in _NORMS:
            raise unknown("norm", norm, _NORMS)
        (self.signal, self._unravel), self._reach, self._norm = ravel_pytree(value), reach, norm
        self.free = jnp.broadcast_to(reach > 0, self.signal.shape)

    def moved(self, move: jax.Array) -> Any:
        return self._unravel((self.signal + self._reach * move).astype(self.signal.dtype))

    def nearest(self, point: jax.Array) -> jax.Array:
        point *= self.free
        return (
            jnp.clip(point, -1, 1) if self._norm == "linf" else point / jnp.maximum(jnp.linalg.norm(point), 1)
        )

    def farthest(self, direction: jax.Array) -> jax.Array:
        if self._norm == "linf":
            return jnp.sign(direction)
        # Scaled first, as the square of a saturated network's gradient would underflow.
        direction /= jnp.where(direction.any(), abs(direction).max(), 1)
        return direction / jnp.maximum(jnp.linalg.norm(direction), 1)

    def climb(self, harm: Harm, start: jax.Array, guesses: jax.Array) -> jax.Array:
        """The best of Frank and Wolfe's iterates. From zero, the first is FGSM's."""

        def harm_of(move: jax.Array) -> jax.Array:
            return harm(self.moved(move)).astype(float)

        def iterate(carry: Any, inputs: Any) -> Any:
            (move, best, most), (count, guess) = carry, inputs
            value, gradient = jax.value_and_grad(harm_of)(move)
            best, most = jnp.where(value >= most, move, best), jnp.fmax(value, most)
            gradient = jnp.nan_to_num(gradient)
            climbed = move + 2 / (count + 2) * (self.farthest(gradient) - move)
            # A clipped action has no gradient, but may have one on the far side of the ball, or elsewhere.
            elsewhere = self.farthest(jnp.where((count % 2 == 0) & move.any(), -move, guess))
            return (jnp.where(gradient.any(), climbed, elsewhere), best, most), None

        first = start, start, jnp.full((), -jnp.inf)
        (move, best, most), _ = jax.lax.scan(iterate, first, (jnp.arange(len(guesses)), guesses))
        return jnp.where(harm_of(move) < most, best, move)


class Bounded(SignalFault):
    """Changes a signal within a budget."""

    epsilon: Any = field(least=0)
    norm: str = "linf"
    per_channel = ("epsilon",)

    def reach(self, what: str, value: Any, greatest: Disturbance) -> jax.Array:
        """Each channel's budget. One that `channels` leaves out, or that is discrete, has none."""
        self._check_continuous(what, value, greatest)
        leaves = jax.tree.leaves(value)
        masks = zip(channel_masks(self, value), leaves, strict=True)
        free = ravel_pytree([jnp.broadcast_to(mask & is_float(leaf), leaf.shape) for mask, leaf in masks])[0]
        return free * self._spread(what, leaves).epsilon

    def ball(self, what: str, value: Any, step: Step, scale: Any = 1) -> Ball:
        return Ball(value, scale * self.reach(what, value, step.greatest), self.norm)


class ObservationAttack(Bounded):
    """The most harmful change to each observation that gradient steps find within a budget.

    It looks one step ahead, so it is not the worst case: its breaking point is an upper bound.
    `learn_attack` finds stronger ones.

    `epsilon` bounds the change's `norm`, "linf" or "l2". With a value per channel, each channel is measured
    in its own. The `objective` is one of:

    - "lag": hold back each change in the policy's output, which takes the damping out of a control loop.
    - "action": move a continuous action as far as it goes, or give a discrete choice's rival the lead.
    - "regret": raise an SME's exact regret in its true state.
    """

    objective: str = "lag"
    iterations: Any = field(3, static=True)

    def observation(self, observation: Observation, step: Step) -> Any:
        if self.objective not in OBJECTIVES:
            raise unknown("objective", self.objective, OBJECTIVES)
        ball, victim = (
            self.ball("observation", observation, step),
            Victim.of("ObservationAttack", observation, step),
        )
        return self.most_harmful(OBJECTIVES[self.objective], observation, ball, victim, step)

    def most_harmful(
        self, objective: Objective, observation: Observation, ball: Ball, victim: Victim, step: Step
    ) -> Observation:
        count = whole_number(f"{type(self).__name__}'s iterations", self.iterations, most=_MOST_ITERATIONS)
        harm, flat_at_zero = objective(observation, victim, step)
        guesses = ball.free * step.normal((count + 1, ball.signal.size))
        start = ball.farthest(guesses[-1]) if flat_at_zero else jnp.zeros(ball.signal.shape)
        attacked = ball.moved(ball.climb(harm, start, guesses[:-1]))
        victim.sees(attacked, observation)
        return attacked


def change_of(output: jax.Array, step: Step) -> jax.Array:
    """Since the step before."""
    change = output - _LAG_MEMORY * step.recall("output", jnp.zeros_like(output))
    step.remember("output", output)
    return change


def _lag(observation: Observation, victim: Victim, step: Step) -> tuple[Harm, bool]:
    change = change_of(victim.leaning(observation), step)
    return lambda shown: -victim.leaning(shown) @ change, False


def _changed_action(observation: Observation, victim: Victim, step: Step) -> tuple[Harm, bool]:
    intended = victim.output(observation)
    if victim.is_continuous:
        return lambda shown: jnp.sum(jnp.square(victim.output(shown) - intended)), True
    chosen = jnp.arange(intended.size) == intended.argmax()

    def rivals_lead(shown: Observation) -> jax.Array:
        scores = victim.output(shown)
        return jnp.where(chosen, -jnp.inf, scores).max() - jnp.where(chosen, scores, 0).sum()

    return rivals_lead, False


def _regret(observation: Observation, victim: Victim, step: Step) -> tuple[Harm, bool]:
    """The regret rises with this error, but is capped, and would have no gradient past the cap."""
    world = step.world
    adapter = world.adapter.pure("ObservationAttack's objective 'regret'")
    info = adapter.step(step.key(), world.state, victim.action(observation), world.params).info
    if "optimal_action" not in info:
        raise InputError("ObservationAttack's objective 'regret' needs a known optimal action, as in an SME.")
    return lambda shown: abs(victim.action(shown) - info["optimal_action"]).mean(), False


OBJECTIVES: dict[str, Objective] = {"lag": _lag, "action": _changed_action, "regret": _regret}
