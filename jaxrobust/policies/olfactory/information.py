"""Agents that move so as to learn where they are: infotaxis and its space-aware form."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax

from jaxrobust.policies.olfactory.belief import TINY, BeliefAgent, Filter, Planner
from jaxrobust.policies.olfactory.kernels import sums, total
from jaxrobust.policies.olfactory.model import model_of
from jaxrobust.policies.olfactory.support import Belief, Edge, Support

DOMINANT = 0.75  # Above one half, so that at most one cell is.


def infotaxis(env: Any, params: Any = None) -> BeliefAgent:
    """Takes the action that leaves the least expected entropy in its next belief.

    Once it is certain where it is, no action tells it anything, and it walks to the source.
    """
    model = model_of(env, params)
    at_source = np.broadcast_to(model.at_source, model.likelihood[:, :1].shape)
    noise = scipy.special.entr(model.likelihood).sum(axis=1, keepdims=True)
    filter = Filter.of(model)
    table = filter.support.table(np.concatenate([model.likelihood, at_source, noise], axis=1))
    distances = filter.support.table(np.minimum(model.distances(), model.prior.size))
    near = filter.support.surroundings(model.at_source)
    return BeliefAgent.of("infotaxis", Planner(filter, _most_informative, [table, distances, near]))


def _most_informative(support: Support, tables: list[Any], belief: Belief, key: None) -> jax.Array:
    """Entropy falls by what merges at an edge, and by H(reading) − Σ b(s)·H(reading | next(s)).

    So no logarithm is taken per cell. A dominant cell is kept out of the sums and added in closed form,
    since rounding its share would drown what the other cells contribute.
    """
    table, distances, near = tables
    planes = table.shape[1]  # The levels, "source", and the entropy of a reading.
    corners = [support.shift(belief.corner, move) for move in support.moves]
    actions = list(zip(support.sniffed_layers, corners, strict=True))

    def products(mass: jax.Array, offset: Sequence[Any], chosen: list[int]) -> list[jax.Array]:
        rest = jnp.where(mass > DOMINANT, 0, mass)
        places = [(layer, tuple(map(jnp.add, at, offset))) for layer, at in actions]
        views = [support.view(table, (layer, k), at, mass.shape) for layer, at in places for k in chosen]
        return sums([rest, *(rest * view for view in views)])

    # A CPU has registers for few sums at a time, and only cells near the source can reach it.
    spread, *totals = products(belief.mass, (0,) * len(near), [*range(1, planes - 2), planes - 1])
    found = jnp.stack(products(*support.part(belief, near), [planes - 2])[1:])
    peak, peak_index = lax.cond(
        spread < DOMINANT, _peak, lambda _: [jnp.float32(0), jnp.int32(0)], belief.mass
    )
    expected = jnp.stack(totals).reshape(len(actions), -1)
    others, noise = jnp.concatenate([expected[:, :-1], found[:, None]], axis=1), expected[:, -1]
    lowest = jnp.maximum(spread - total(others, [1])[:, None], 0)
    at_peak = [
        support.view(table, (layer, k), support.cell_at(at, peak_index), ())
        for layer, at in actions
        for k in range(planes - 1)
    ]
    gain = _reading_entropy(
        jnp.concatenate([lowest, others], axis=1), spread, peak, jnp.stack(at_peak).reshape(len(actions), -1)
    )
    merged = [sum(total(lost) for _, lost in _merging(support, belief, move)) for move in support.moves]
    left = jnp.stack([support.view(distances, (), support.cell_at(at, peak_index), ()) for at in corners])
    return jnp.argmax(jnp.where(spread < TINY, -left, gain - noise + jnp.array(merged)))


def _peak(mass: jax.Array) -> list[jax.Array]:
    """The dominant cell's mass, and its place in the box."""
    index = lax.iota(jnp.int32, mass.size).reshape(mass.shape)
    return sums([jnp.where(mass > DOMINANT, x, 0) for x in (mass, index)])


def _reading_entropy(rest: jax.Array, spread: jax.Array, peak: jax.Array, at_peak: jax.Array) -> jax.Array:
    """H(reading) − peak·H(reading | the dominant cell), without subtracting one from the other.

    `rest` [actions, readings] is each reading's probability from the other cells, whose mass is `spread`.
    """
    whole = spread + peak
    chance = (rest + peak * at_peak) / whole
    remainder = total(jnp.where(chance > DOMINANT, 0, chance), [1])[:, None]
    log_chance = jnp.where(chance > DOMINANT, jnp.log1p(-remainder), _log(chance))
    log_ratio = jnp.log1p((rest / at_peak - spread) / whole)
    # A GPU keeps subnormal numbers, and dividing by one overflows.
    from_peak = jnp.where(peak * at_peak > TINY, peak * at_peak * log_ratio, 0)
    return -total(rest * log_chance + from_peak, [1])


def _merging(support: Support, belief: Belief, move: tuple[int, ...]) -> list[tuple[Edge, jax.Array]]:
    """For each edge that `move` pushes against, the entropy that is lost in each cell along it."""
    belief = belief._replace(corner=support.shift(belief.corner, move))
    losses = []
    for edge in support.edges([move]):
        rows = edge.rows(belief)
        losses.append((edge, lax.cond(edge.is_crossed(belief), _entropy_lost, _nothing_lost, rows)))
        belief = edge.pile_up(belief)
    return losses


def _entropy_lost(rows: list[jax.Array]) -> jax.Array:
    pile, lost = rows[0], jnp.zeros_like(rows[0])
    for row in rows[1:]:
        less = jnp.minimum(pile, row)
        ratio = less / jnp.maximum(jnp.maximum(pile, row), TINY)
        pile += row
        lost += pile * jnp.log1p(ratio) - less * _log(ratio)
    return lost


def _nothing_lost(rows: list[jax.Array]) -> jax.Array:
    return jnp.zeros_like(rows[0])


def _log(probability: jax.Array) -> jax.Array:
    """Finite at 0, where it is only ever multiplied by 0."""
    return jnp.log(jnp.maximum(probability, TINY))


def space_aware_infotaxis(env: Any, params: Any = None) -> BeliefAgent:
    """Takes the action with the least expected log₂(D + 2^(H−1) − ½) (Loisy and Eloy 2022).

    D is the next belief's mean L1 distance to the source, and H its entropy in bits.
    """
    model = model_of(env, params)
    filter = Filter.of(model)
    tables = outlook_tables(filter, model.likelihood, abs(model.offsets()).sum(axis=-1))
    return BeliefAgent.of("space_aware_infotaxis", Planner(filter, _nearest_to_done, tables))


def _nearest_to_done(support: Support, tables: list[jax.Array], belief: Belief, key: None) -> jax.Array:
    chance, distance, entropy = outlook(support, tables, belief)
    return least_expected(chance, jnp.log(distance + jnp.expm1(entropy) / 2))


def outlook_tables(filter: Filter, likelihood: np.ndarray, distances: np.ndarray) -> list[jax.Array]:
    return [filter.support.table(maps) for maps in (likelihood, scipy.special.entr(likelihood), distances)]


def outlook(support: Support, tables: list[jax.Array], belief: Belief) -> tuple[jax.Array, ...]:
    """Arrays [actions, levels]: each reading's chance, and the mean distance and the entropy after it."""
    surprise = -_log(belief.mass)
    totals = [
        _after_readings(support, tables, belief, surprise, move, layer)
        for move, layer in zip(support.moves, support.sniffed_layers, strict=True)
    ]
    chance, distance, unnormalised_entropy = jnp.stack(totals, axis=1)
    entropy = unnormalised_entropy / chance + _log(chance)  # In nats, so that 2^H is exp(entropy).
    return chance, distance / chance, entropy


def least_expected(chance: jax.Array, cost: jax.Array) -> jax.Array:
    return jnp.argmin(total(jnp.where(chance > TINY, chance * cost, 0), [1]))


def _after_readings(
    support: Support, tables: list[jax.Array], belief: Belief, surprise: jax.Array, move: Any, layer: int
) -> jax.Array:
    """[3, levels]: Σ j, Σ j·distance and −Σ j·log j, where j is the joint probability of cell and level."""
    likelihoods, entropies, distances = tables
    corner = support.shift(belief.corner, move)
    readings = [(layer, level) for level in range(likelihoods.shape[1])]
    terms = []
    for reading in readings:
        joint = belief.mass * support.view(likelihoods, reading, corner)
        entropy = joint * surprise + belief.mass * support.view(entropies, reading, corner)
        terms += [joint, joint * support.view(distances, (), corner), entropy]
    totals = sums(terms)
    for edge, lost in _merging(support, belief, move):
        on_edge = (*corner[: edge.axis], jnp.int32(edge.cell), *corner[edge.axis + 1 :])
        merged = sums(
            [lost * support.view(likelihoods, reading, on_edge, lost.shape) for reading in readings]
        )
        totals[2::3] = map(jnp.subtract, totals[2::3], merged)
    return jnp.stack(totals).reshape(-1, 3).T
