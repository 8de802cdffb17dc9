"""A policy as an attack sees it: what it would do on this step, for each observation that it may be shown."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrobust.core.aliases import Action, Observation
from jaxrobust.core.errors import InputError
from jaxrobust.core.spaces import fit_action, is_float, zeros_of
from jaxrobust.disturbances.step import Step
from jaxrobust.policies.policy import AnyPolicy, Learner, MemoryPolicy, Percept
from jaxrobust.policies.situation import acting_in

_MASKED = -1e7  # Logits below this stand for actions that are ruled out.
_INSTEAD = "Use learn_attack, which needs none"


class Victim:
    """A policy that samples gets one key throughout, and not the one that it will really act with."""

    def __init__(self, policy: AnyPolicy, step: Step) -> None:
        self._policy, self._step, world = policy, step.named("victim"), step.world
        self._space, self._key = world.adapter.action_space(world.params), self._step.key()
        self._situation = world.adapter, world.params, world.state
        self.is_continuous = any(map(is_float, jax.tree.leaves(zeros_of(self._space))))
        # The episode keeps the memory of the policy that acts. That of another is kept here.
        self._is_shadowed = isinstance(policy, MemoryPolicy) and policy is not world.policy
        self._memory: Any = world.policy_memory if isinstance(policy, MemoryPolicy) else self._key
        if self._is_shadowed:
            self._memory = self._step.recall("memory", policy.start(self._key))

    @classmethod
    def of(
        cls, kind: str, observation: Observation, step: Step, others: Sequence[AnyPolicy] = ()
    ) -> "Victim":
        """The episode's policy or, if that has no gradient, the first of the `others` that has."""
        own, fault = step.world.policy, "wrap was given no policy. Give it one: wrap(..., policy=policy)"
        for policy in [own.attacked if isinstance(own, Learner) else own, *others]:
            if policy is not None and not (fault := (victim := cls(policy, step))._flaw(observation)):
                return victim
        # An attack that has nothing to follow would read as robustness.
        raise InputError(f"{kind} needs a gradient, but {fault}.", about=kind)

    def action(self, shown: Observation) -> Action:
        return fit_action(self._space, self._act(shown)[0])[0]

    def output(self, shown: Observation) -> jax.Array:
        """As a vector: its action, or its logits."""
        if self.is_continuous:
            return ravel_pytree(self.action(shown))[0]
        policy: Any = self._policy
        percept = self._percept(shown)
        inputs = (self._memory, percept) if isinstance(policy, MemoryPolicy) else (percept.observation,)
        with acting_in(*self._situation):
            return jnp.ravel(policy.logits(policy.params, *inputs))

    def leaning(self, shown: Observation) -> jax.Array:
        """`output`, with logits about their mean, as only their differences count."""
        values = self.output(shown)
        if self.is_continuous:
            return values
        allowed = values > _MASKED
        return jnp.where(allowed, values - values.mean(where=allowed), 0)

    def sees(self, attacked: Observation, true: Observation) -> None:
        """Tell it what the attack has chosen for this step."""
        if self._is_shadowed:
            seen = jax.tree.map(lambda new, old: jnp.where(self._step.active, new, old), attacked, true)
            self._step.remember("memory", self._act(seen)[1])

    def _percept(self, shown: Observation) -> Percept:
        world: Any = self._step.world
        return world.percept._replace(observation=world.whole(shown))

    def _act(self, shown: Observation) -> tuple[Any, ...]:
        with acting_in(*self._situation):
            return self._policy.act(self._memory, self._percept(shown), self._key)

    def _flaw(self, observation: Observation) -> str:
        """Why there is no gradient, if there is none."""
        named = f"the policy {self._policy.name!r}" if self._policy.name else "the policy"
        if not self.is_continuous and self._policy.logits is None:
            return f"{named} makes a discrete choice and has no logits. {_INSTEAD}, or give it logits="
        (signal, unravel), output = ravel_pytree(observation), self.output(observation).astype(float)

        def slope(signal: jax.Array, weights: jax.Array) -> Any:
            return jax.vjp(lambda x: self.output(unravel(x)).astype(float), signal)[1](weights)

        try:
            is_read = dce_jaxpr(jax.make_jaxpr(slope)(signal, output), [True])[1][-1]
        except (ValueError, TypeError, NotImplementedError):  # As for a call to Python, or a while_loop.
            is_read = False
        return "" if is_read else f"{named} has none with respect to its observation. {_INSTEAD}"
