"""Agents that head for the source as if their uncertainty ended after one move."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrobust.envs.olfactory.figures import DISCOUNT
from jaxrobust.policies.olfactory.belief import BeliefAgent, Filter, Planner
from jaxrobust.policies.olfactory.kernels import greatest, sums, total
from jaxrobust.policies.olfactory.model import Model, model_of
from jaxrobust.policies.olfactory.support import Belief, Support


def qmdp(env: Any, params: Any = None) -> BeliefAgent:
    """Takes the action with the greatest expected 0.99^d, d the fewest moves left to the source."""
    model = model_of(env, params)
    filter = Filter.of(model)
    values = filter.support.table(DISCOUNT ** model.distances())
    return BeliefAgent.of("qmdp", Planner(filter, _best_on_average, values))


def _best_on_average(support: Support, values: jax.Array, belief: Belief, key: None) -> jax.Array:
    terms = [
        belief.mass * support.view(values, (), support.shift(belief.corner, move)) for move in support.moves
    ]
    return jnp.argmax(jnp.stack(sums(terms)))


def thompson(env: Any, params: Any = None) -> BeliefAgent:
    """Draws a cell from its belief on every step, and takes a shortest-path move from there."""
    model = model_of(env, params)
    filter = Filter.of(model)
    actions = filter.support.table(_best_actions(model), np.int32)
    return BeliefAgent.of("thompson", Planner(filter, _best_from_a_draw, actions, draws=True))


def _best_from_a_draw(support: Support, actions: jax.Array, belief: Belief, key: jax.Array) -> jax.Array:
    mass, quantile, cell = belief.mass, jax.random.uniform(key, dtype=jnp.float32), []
    for first in belief.corner:  # An axis at a time, since `_locate` costs the square of its length.
        index, quantile = _locate(total(mass, range(1, mass.ndim)), quantile)
        mass = mass[index]
        cell.append(first + index)
    return support.view(actions, (), tuple(cell), ())


def _locate(weights: jax.Array, quantile: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The entry that holds `quantile` of the total weight, and how far into that entry it lies."""
    index = jnp.arange(len(weights))
    before = total(jnp.where(index[:, None] > index, weights, 0), [1])
    target = quantile * (before[-1] + weights[-1])
    found = greatest(jnp.where((before <= target) & (weights > 0), index, 0))
    return found, (target - before[found]) / weights[found]


def most_likely_state(env: Any, params: Any = None) -> BeliefAgent:
    """Takes a shortest-path move from its belief's mode: the first in row-major order, if several tie."""
    model = model_of(env, params)
    filter = Filter.of(model)
    tables = filter.support.cell_numbers(), jnp.asarray(_best_actions(model).ravel(), jnp.int32)
    return BeliefAgent.of("most_likely_state", Planner(filter, _best_from_the_mode, tables))


def _best_from_the_mode(support: Support, tables: Any, belief: Belief, key: None) -> jax.Array:
    cells, actions = tables
    # Floats that are not negative order as their bits do, and the maximum of integers vectorises.
    bits = lax.bitcast_convert_type(belief.mass, jnp.int32)
    modes = jnp.where(bits == greatest(bits), support.view(cells, (), belief.corner), len(actions))
    return actions[-greatest(-modes)]


def _best_actions(model: Model) -> np.ndarray:
    """[*grid]: the lowest action that starts a shortest path to the source."""
    return model.distances().ravel()[model.successors()].argmin(axis=0).reshape(model.prior.shape)
