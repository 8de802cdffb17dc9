"""Observations chosen by an adversary who knows the policy's weights."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrobust.core.aliases import Observation
from jaxrobust.core.errors import InputError, unknown, whole_number
from jaxrobust.core.spaces import fit_action, is_float, zeros_of
from jaxrobust.disturbances.hooks import channel_masks
from jaxrobust.disturbances.observations import OnObservation
from jaxrobust.disturbances.protocol import field
from jaxrobust.disturbances.step import Step
from jaxrobust.policies.policy import Policy

_NORMS = ("linf", "l2")
_MOST_ITERATIONS = 1000
_MASKED = -1e7  # Logits below this stand for actions that are ruled out.
_LAG_MEMORY = 0.95  # Below 1, so that an output that stands still is opposed too.

Harm = Callable[[Any], jax.Array]  # Of what the policy is shown. The attack makes it as great as it can.


class ObservationAttack(OnObservation):
    """The most harmful change to each observation that gradient steps find within a budget.

    It looks one step ahead, so it is not the worst case: its breaking point is an upper bound.

    `epsilon` bounds the change's `norm`, "linf" or "l2". With a value per channel, each channel is measured
    in its own. The `objective` is one of:

    - "lag": hold back each change in the policy's output, which takes the damping out of a control loop.
    - "action": move a continuous action as far as it goes, or give a discrete choice's rival the lead.
    - "regret": raise an SME's exact regret in its true state.
    """

    epsilon: Any = field(least=0)
    norm: str = "linf"
    objective: str = "lag"
    iterations: Any = field(3, static=True)
    per_channel = ("epsilon",)

    def observation(self, observation: Observation, step: Step) -> Any:
        self._check_settings(step.world.policy)
        self._check_continuous("observation", observation, step)
        leaves, (signal, unravel) = jax.tree.leaves(observation), ravel_pytree(observation)
        masks = zip(channel_masks(self, observation), leaves, strict=True)
        free = ravel_pytree([jnp.broadcast_to(mask & is_float(leaf), leaf.shape) for mask, leaf in masks])[0]
        reach = free * self._spread("observation", leaves, step).epsilon
        harm, flat_at_zero = _OBJECTIVES[self.objective](observation, step)

        def shown(move: jax.Array) -> Any:
            return unravel((signal + reach * move).astype(signal.dtype))

        def harm_of(move: jax.Array) -> jax.Array:
            return harm(shown(move)).astype(float)

        _check_gradient(harm_of, signal, step.world.policy)
        guesses = free * step.normal((int(self.iterations) + 1, signal.size))
        start = self._farthest(guesses[-1]) if flat_at_zero else jnp.zeros(signal.shape)
        return shown(self._climb(harm_of, start, guesses[:-1]))

    def _climb(self, harm: Harm, start: jax.Array, guesses: jax.Array) -> jax.Array:
        """The best of Frank and Wolfe's iterates in the unit ball. From zero, the first is FGSM's."""

        def iterate(carry: Any, inputs: Any) -> Any:
            (move, best, most), (count, guess) = carry, inputs
            value, gradient = jax.value_and_grad(harm)(move)
            best, most = jnp.where(value >= most, move, best), jnp.fmax(value, most)
            gradient = jnp.nan_to_num(gradient)
            climbed = move + 2 / (count + 2) * (self._farthest(gradient) - move)
            # A clipped action has no gradient, but may have one on the far side of the ball, or elsewhere.
            elsewhere = self._farthest(jnp.where((count % 2 == 0) & move.any(), -move, guess))
            return (jnp.where(gradient.any(), climbed, elsewhere), best, most), None

        first = start, start, jnp.full((), -jnp.inf)
        (move, best, most), _ = jax.lax.scan(iterate, first, (jnp.arange(len(guesses)), guesses))
        return jnp.where(harm(move) < most, best, move)

    def _farthest(self, direction: jax.Array) -> jax.Array:
        """The point of the unit ball that lies farthest in a direction."""
        if self.norm == "linf":
            return jnp.sign(direction)
        # Scaled first, as the square of a saturated network's gradient would underflow.
        direction /= jnp.where(direction.any(), abs(direction).max(), 1)
        return direction / jnp.maximum(jnp.linalg.norm(direction), 1)

    def _check_settings(self, policy: Any) -> None:
        if self.norm not in _NORMS:
            raise unknown("norm", self.norm, _NORMS)
        if self.objective not in _OBJECTIVES:
            raise unknown("objective", self.objective, _OBJECTIVES)
        whole_number("ObservationAttack's iterations", self.iterations, most=_MOST_ITERATIONS)
        if not isinstance(policy, Policy):
            raise InputError(
                f"ObservationAttack needs a Policy without memory, not a {type(policy).__name__}."
            )


def _lag(observation: Observation, step: Step) -> tuple[Harm, bool]:
    """The harm, and whether the true observation is its minimum, where the gradient is zero."""
    raw = _output(step)

    def output(shown: Observation) -> jax.Array:
        values = raw(shown)
        if _is_continuous(step):
            return values
        allowed = values > _MASKED
        return jnp.where(allowed, values - values.mean(where=allowed), 0)  # Only logits' differences count.

    now = output(observation)
    change = now - _LAG_MEMORY * step.recall("output", jnp.zeros_like(now))
    step.remember("output", now)
    return lambda shown: -output(shown) @ change, False


def _changed_action(observation: Observation, step: Step) -> tuple[Harm, bool]:
    output = _output(step)
    intended = output(observation)
    if _is_continuous(step):
        return lambda shown: jnp.sum(jnp.square(output(shown) - intended)), True
    chosen = jnp.arange(intended.size) == intended.argmax()

    def rivals_lead(shown: Observation) -> jax.Array:
        scores = output(shown)
        return jnp.where(chosen, -jnp.inf, scores).max() - jnp.where(chosen, scores, 0).sum()

    return rivals_lead, False


def _regret(observation: Observation, step: Step) -> tuple[Harm, bool]:
    """The regret rises with this error, but is capped, and would have no gradient past the cap."""
    world, act = step.world, _actor(step)
    adapter = world.adapter.pure("ObservationAttack's objective 'regret'")
    info = adapter.step(step.key(), world.state, act(observation), world.params).info
    if "optimal_action" not in info:
        raise InputError("ObservationAttack's objective 'regret' needs a known optimal action, as in an SME.")
    return lambda shown: abs(act(shown) - info["optimal_action"]).mean(), False


_OBJECTIVES = {"lag": _lag, "action": _changed_action, "regret": _regret}


def _output(step: Step) -> Callable[[Any], jax.Array]:
    """What an observation makes the policy do, as a vector: its action, or its logits."""
    policy = step.world.policy
    if _is_continuous(step):
        act = _actor(step)
        return lambda shown: ravel_pytree(act(shown))[0]
    if policy.logits is None:
        raise InputError(
            f"ObservationAttack needs a gradient, but {_named(policy)} makes a discrete choice and has no "
            "logits. Give it Policy(apply, params, logits=...), or use ObservationUniformNoise."
        )
    return lambda shown: jnp.ravel(policy.logits(policy.params, step.world.whole(shown)))


def _is_continuous(step: Step) -> bool:
    return any(map(is_float, jax.tree.leaves(zeros_of(step.world.adapter.action_space(step.world.params)))))


def _actor(step: Step) -> Callable[[Any], Any]:
    """A policy that samples gets one key throughout, and not the one that it will really act with."""
    world, key = step.world, step.key()
    space = world.adapter.action_space(world.params)
    return lambda shown: fit_action(space, world.policy(world.whole(shown), key))[0]


def _check_gradient(harm: Harm, like: jax.Array, policy: Policy) -> None:
    """An attack that has nothing to follow would read as robustness."""
    move, weight = jnp.zeros(like.shape), jnp.zeros(())
    slope = jax.make_jaxpr(lambda move, weight: jax.vjp(harm, move)[1](weight))(move, weight)
    if not dce_jaxpr(slope.jaxpr, [True])[1][-1]:
        raise InputError(
            f"ObservationAttack needs a gradient, but {_named(policy)} has none with respect to its "
            "observation. Use ObservationUniformNoise."
        )


def _named(policy: Policy) -> str:
    return f"the policy {policy.name!r}" if policy.name else "the policy"
