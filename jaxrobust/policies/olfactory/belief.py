"""The Bayes filter over the agent's own cell, which all belief agents share."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax

from jaxrobust.policies.olfactory.kernels import total
from jaxrobust.policies.olfactory.model import Model, level_of
from jaxrobust.policies.olfactory.support import VECTOR, Belief, Support, cut
from jaxrobust.policies.policy import MemoryPolicy, Percept

TINY = float(np.finfo(np.float32).tiny)


class Filter(struct.PyTreeNode):
    support: Support = struct.field(pytree_node=False)
    likelihood: jax.Array  # A table [layers, levels].
    prior: Belief
    restarts: jax.Array  # [layers, levels, *box]: the prior after one reading, if it allows that reading.

    @classmethod
    def of(cls, model: Model) -> "Filter":
        return cls.from_arrays(model.likelihood, model.prior, model.wraps, model.moves, model.sniffed_layers)

    @classmethod
    def from_arrays(
        cls, likelihood: Any, prior: Any, wraps: Any, moves: Any, sniffed_layers: Any
    ) -> "Filter":
        likelihood, prior = likelihood.astype(np.float32), prior.astype(np.float32)
        starts = np.argwhere(prior)
        first, size = starts.min(axis=0), np.ptp(starts, axis=0) + 1
        box = np.append(size[:-1], -(-size[-1] // VECTOR) * VECTOR)

        def boxed(maps: np.ndarray) -> jax.Array:
            padding = [(0, 0)] * (maps.ndim - 1) + [(0, int(box[-1] - size[-1]))]
            return jnp.asarray(np.pad(cut(maps, first, size), padding))

        joint = likelihood * prior
        evidence = joint.sum(axis=tuple(range(2, joint.ndim)), keepdims=True)
        restarts = np.where(evidence > TINY, joint / np.maximum(evidence, TINY), prior)
        support = Support(
            prior.shape,
            tuple(box.tolist()),
            tuple(wraps.tolist()),
            tuple(map(tuple, moves.tolist())),
            tuple(sniffed_layers.tolist()),
        )
        start = Belief(boxed(prior), tuple(jnp.asarray(first, jnp.int32)))
        return cls(support, support.table(likelihood), start, boxed(restarts))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The arguments of `from_arrays`."""
        support, mass = self.support, np.asarray(self.prior.mass)
        prior = np.zeros(support.grid, np.float32)
        prior[*(np.argwhere(mass) + np.array(self.prior.corner)).T] = mass[mass > 0]
        facts = {name: np.array(getattr(support, name)) for name in ("wraps", "moves", "sniffed_layers")}
        return {"likelihood": support.maps(self.likelihood), "prior": prior, **facts}

    def update(
        self, belief: Belief, action: jax.Array, level: jax.Array, has_read: Any = True
    ) -> tuple[Belief, jax.Array]:
        """The belief after a move and a reading, and whether it had ruled that reading out.

        If it had, the search starts over: from the prior, given that reading. With none, it is the prior.
        """
        support = self.support
        moved = belief._replace(corner=support.after(belief.corner, action))
        reading = support.layer(action), level.clip(0, self.likelihood.shape[1] - 1)

        def weighed(mass: jax.Array) -> jax.Array:
            return mass * support.view(self.likelihood, reading, moved.corner)

        evidence = total(weighed(moved.mass))
        impossible = has_read & (evidence < TINY)
        starts_over = impossible | jnp.logical_not(has_read)

        def in_general(mass: jax.Array) -> jax.Array:
            for edge in support.edges(support.moves):
                mass = edge.pile_up(moved._replace(mass=mass)).mass
            start = jnp.where(has_read, self.restarts[reading], self.prior.mass)
            return jnp.where(starts_over, start, usually(mass))

        def usually(mass: jax.Array) -> jax.Array:
            return weighed(mass) * (1 / evidence)

        # Most steps meet no edge, and a single lane then skips that work.
        mass = lax.cond(starts_over | support.piles_up(moved, action), in_general, usually, moved.mass)
        corner = jax.tree.map(partial(jnp.where, starts_over), self.prior.corner, moved.corner)
        return Belief(mass, corner), impossible


class Planner(struct.PyTreeNode):
    """A belief agent's weights: the filter, and a rule `choose(support, arrays, belief, key) -> action`."""

    filter: Filter
    choose: Callable[..., jax.Array] = struct.field(pytree_node=False)
    arrays: Any
    draws: bool = struct.field(pytree_node=False, default=False)  # If not, `key` is None.


class BeliefAgent(MemoryPolicy):
    """A policy whose memory is a belief. It reports how many readings were impossible as `recoveries`."""

    @classmethod
    def of(cls, name: str, planner: Planner) -> Self:
        return cls(_begin, _act, planner, name, lanes=1)


def _begin(planner: Planner, key: jax.Array) -> Belief:
    return planner.filter.prior


def _act(planner: Planner, belief: Belief, percept: Percept, key: jax.Array) -> tuple[Any, ...]:
    action = jnp.asarray(percept.last_action, jnp.int32).reshape(())
    has_read = percept.step > 0  # There is no reading before the first move.
    level = level_of(percept.observation)
    return _step(planner, belief, action, level, has_read, key if planner.draws else None)


@jax.jit  # The engine can make one kernel of a call, even where it cannot of the whole step.
def _step(planner: Planner, belief: Belief, action: Any, level: Any, has_read: Any, key: Any) -> Any:
    belief, impossible = planner.filter.update(belief, action, level, has_read)
    action = planner.choose(planner.filter.support, planner.arrays, belief, key)
    return action.astype(jnp.int32), belief, {"recoveries": impossible.astype(jnp.int32)}
