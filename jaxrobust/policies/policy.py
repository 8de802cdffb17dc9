"""The two forms of policy, with and without memory. Both act on one observation."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrobust.core.aliases import Action, Memory, Observation, Weights
from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import is_concrete

INVALID_CHOICE = -1


class Percept(NamedTuple):
    """What a policy with memory is told before it acts."""

    observation: Observation
    last_action: Action  # As the policy commanded it, before any disturbance. Zero on step 0.
    last_reward: jax.Array  # Zero on step 0.
    step: jax.Array  # From 0.


class _Variants:
    """The policies that one policy stands for."""

    params: Weights
    sample: Callable[..., Any] | None
    replace: Callable[..., Any]

    def sampled(self) -> Self:
        """The policy that draws its actions with `sample`. Without one, this policy."""
        return self if self.sample is None else self.replace(apply=self.sample, sample=None)

    def unstack(self) -> list[Self]:
        """A policy for each entry along the leading axis of `params`, such as `vmap` over seeds leaves."""
        lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(self.params)}
        if len(lengths) != 1 or () in lengths:
            raise InputError("These are not stacked policies: their params must all share a leading axis.")
        params = jax.device_get(self.params) if is_concrete(self.params) else self.params
        entries = (jax.tree.map(operator.itemgetter(i), params) for i in range(*lengths.pop()))
        return [self.replace(params=entry) for entry in entries]


class Policy(_Variants, struct.PyTreeNode):
    """A policy without memory: `apply(params, observation, key) -> action`, as in gymnax.

    `logits(params, observation)` may expose the scores behind a discrete choice.
    `sample` may be a second `apply` that draws its actions, for `sampled()`.
    With `keeps_key`, every step of an episode gets the same key.
    """

    apply: Callable[..., Any] = struct.field(pytree_node=False)
    params: Weights = None
    logits: Callable[..., jax.Array] | None = struct.field(pytree_node=False, default=None)
    name: str | None = struct.field(pytree_node=False, default=None)
    sample: Callable[..., Any] | None = struct.field(pytree_node=False, default=None)
    keeps_key: bool = struct.field(pytree_node=False, default=False)

    def __call__(self, observation: Observation, key: jax.Array | None = None) -> Action:
        return self.apply(self.params, observation, jax.random.key(0) if key is None else key)

    def start(self, key: jax.Array) -> Memory:
        return key if self.keeps_key else None

    def act(
        self, memory: Memory, percept: Percept, key: jax.Array
    ) -> tuple[Action, Memory, dict[str, jax.Array]]:
        return self(percept.observation, memory if self.keeps_key else key), memory, {}


class MemoryPolicy(_Variants, struct.PyTreeNode):
    """A policy that remembers: a recurrent network, a belief filter, a state machine.

    `init(params, key) -> memory` runs at the start of every episode.
    `apply(params, memory, percept, key)` returns `(action, memory)`, or `(action, memory, diagnostics)`.
    Diagnostics are a dict of numbers; each is summed over the episode into a column of the result.
    `lanes` sets how many episodes a CPU core runs together. With 1 there is no `vmap`, so a large memory
    stays in cache and `lax.switch` runs one branch.
    `logits(params, memory, percept)` may expose the scores behind a discrete choice.
    """

    init: Callable[..., Any] = struct.field(pytree_node=False)
    apply: Callable[..., Any] = struct.field(pytree_node=False)
    params: Weights = None
    name: str | None = struct.field(pytree_node=False, default=None)
    lanes: int | None = struct.field(pytree_node=False, default=None)
    sample: Callable[..., Any] | None = struct.field(pytree_node=False, default=None)
    logits: Callable[..., jax.Array] | None = struct.field(pytree_node=False, default=None)

    def start(self, key: jax.Array) -> Memory:
        return self.init(self.params, key)

    def act(
        self, memory: Memory, percept: Percept, key: jax.Array
    ) -> tuple[Action, Memory, dict[str, jax.Array]]:
        match self.apply(self.params, memory, percept, key):
            case (action, memory):
                return action, memory, {}
            case (action, memory, dict(diagnostics)):
                return action, memory, diagnostics
        raise InputError("A MemoryPolicy must return (action, memory) or (action, memory, diagnostics).")


AnyPolicy = Policy | MemoryPolicy


class Learner(MemoryPolicy):
    """Stands in for a caller who chooses the actions. Attacks follow the gradient of `attacked`, if any."""

    attacked: AnyPolicy | None = None


def best_choice(scores: jax.Array) -> jax.Array:
    """The index of the greatest score. A NaN among them gives an invalid action, not a plausible one."""
    return jnp.where(jnp.isnan(scores).any(), INVALID_CHOICE, jnp.argmax(scores).astype(jnp.int32))
