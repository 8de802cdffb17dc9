"""Point-based value iteration in the manner of Perseus (Spaan and Vlassis 2005), many backups at a time.

Beliefs and alpha vectors here span the whole grid, flattened, so that backups are matrix products.

A policy that has few vectors can walk in circles where the vector that should come next was dropped, and
its values do not show that. So training goes in rounds. After each, the policy searches in the model: the
beliefs that it meets join those that are backed up, and the round that searched best is the one returned.
"""

from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from tqdm import trange

from jaxrobust.core.vectors import rewrites_are_on
from jaxrobust.engine.cpu.one_kernel import as_one_kernel
from jaxrobust.envs.olfactory.figures import DISCOUNT
from jaxrobust.policies.olfactory.alpha_vectors import vector_planner
from jaxrobust.policies.olfactory.belief import Planner
from jaxrobust.policies.olfactory.kernels import sums
from jaxrobust.policies.olfactory.model import Model
from jaxrobust.policies.olfactory.support import Belief

ITERATIONS = 10  # In each round.
BACKUPS = 32  # In each iteration.
CONTENDERS = 8  # How many of the best vectors at each belief are weighed when some must be dropped.
EPISODES = 48  # In each trial search.
STRIDE = 8  # Moves between sampled beliefs, since neighbours in an episode are much alike.
RANDOM_MOVES = 0.1  # Their share in the first search, which spreads the beliefs beyond the guide's own.

matmul = partial(jnp.matmul, precision="highest")


class Problem(NamedTuple):
    successors: jax.Array  # [actions, cells]
    likelihood: jax.Array  # [actions, levels, cells], by the cell that the action leads to.
    at_source: jax.Array  # [cells]

    @classmethod
    def of(cls, model: Model) -> "Problem":
        likelihood = model.likelihood[model.sniffed_layers]
        flat = likelihood.reshape(*likelihood.shape[:2], -1), model.at_source.ravel()
        return cls(jnp.asarray(model.successors(), jnp.int32), *(jnp.asarray(f, jnp.float32) for f in flat))


class Vectors(NamedTuple):
    """Each is the value, cell by cell, of a plan that starts with its action."""

    alphas: jax.Array  # [vectors, cells]
    actions: jax.Array  # [vectors]
    values: jax.Array  # [vectors, beliefs]


def train_vectors(
    model: Model, guide: Planner, vectors: int, beliefs: int, rounds: int, key: jax.Array
) -> Planner:
    """The best policy of `rounds` rounds, which start from the beliefs that `guide` meets."""
    problem, cells = Problem.of(model), guide.filter.support.cell_numbers()
    moves = int(np.clip(2 * model.distances()[model.prior > 0].max(), 64, 512))
    search = partial(_search, cells=cells, samples=moves // STRIDE, rewritten=rewrites_are_on())
    points, _ = search(guide, key, RANDOM_MOVES, count=beliefs)
    alphas, actions = jnp.zeros((vectors, model.prior.size), jnp.float32), jnp.zeros(vectors, jnp.int32)
    best, best_return = guide, -np.inf
    for index in trange(rounds, desc="Training", delay=2, leave=False, disable=None):
        backup_key, search_key, mixing_key = jax.random.split(jax.random.fold_in(key, index), 3)
        current = Vectors(alphas, actions, matmul(alphas, points.T))
        for iteration_key in jax.random.split(backup_key, ITERATIONS):
            current = jax.block_until_ready(_improve(problem, points, current, iteration_key))
        alphas, actions, _ = current
        policy = vector_planner(guide.filter, alphas, actions)
        met, mean_return = search(policy, search_key, 0.0, count=beliefs // 8)
        points = points.at[jax.random.choice(mixing_key, beliefs, (len(met),), replace=False)].set(met)
        if mean_return >= best_return:
            best, best_return = policy, float(mean_return)
    return best


@partial(jax.jit, static_argnames=("samples", "count", "rewritten"))
def _search(
    policy: Planner,
    key: jax.Array,
    random_moves: float,
    cells: jax.Array,
    samples: int,
    count: int,
    rewritten: bool,
) -> tuple[jax.Array, jax.Array]:
    """`count` of the beliefs that `policy` meets in its model, on the grid, and its mean discounted reward.

    No episode finds the source. Each is weighted by the chance that it has not yet, which lowers the noise.
    """
    support = policy.filter.support

    def move(carry: Any, draws: Any) -> tuple[Any, jax.Array]:
        belief, weight = carry
        belief, found = (partial(as_one_kernel, _move) if rewritten else _move)(
            policy, belief, random_moves, draws
        )
        return (belief, weight * (1 - found) * DISCOUNT), weight * found * DISCOUNT

    def stride(carry: Any, draws: Any) -> tuple[Any, Any]:
        after, rewards = lax.scan(move, carry, draws)
        return after, (*carry, rewards)

    draws_key, choice_key = jax.random.split(key)
    draws = jax.random.uniform(draws_key, (EPISODES, samples, STRIDE, 3), jnp.float32)
    start = policy.filter.prior, jnp.float32(1)
    met, weights, rewards = lax.map(lambda episode: lax.scan(stride, start, episode)[1], draws)
    # The root favours late beliefs more than their worth does, for those are where circles begin.
    chosen = jax.random.choice(choice_key, weights.size, (count,), p=jnp.sqrt(weights.ravel()))

    def on_grid(belief: Belief) -> jax.Array:
        empty = jnp.zeros(np.prod(support.grid), jnp.float32)
        return empty.at[support.view(cells, (), belief.corner)].add(belief.mass)

    beliefs = jax.tree.map(lambda each: each[jnp.unravel_index(chosen, weights.shape)], met)
    return lax.map(on_grid, beliefs), rewards.sum() / EPISODES


def _move(policy: Planner, belief: Belief, random_moves: Any, draws: jax.Array) -> tuple[Belief, Any]:
    """The belief after a move that misses the source, and the chance that it would have found it."""
    support, likelihood = policy.filter.support, policy.filter.likelihood
    wanted = policy.choose(support, policy.arrays, belief, None)
    action = jnp.where(draws[0] < random_moves, draws[1] * len(support.moves), wanted).astype(jnp.int32)
    layer, corner = support.layer(action), support.after(belief.corner, action)
    levels = range(likelihood.shape[1])
    chances = sums([belief.mass * support.view(likelihood, (layer, level), corner) for level in levels])
    *bounds, missed = accumulate(chances)
    level = sum((draws[2] * missed >= bound).astype(jnp.int32) for bound in bounds)
    return policy.filter.update(belief, action, jnp.asarray(level))[0], (1 - missed).clip(0, 1)


@jax.jit
def _improve(problem: Problem, points: jax.Array, current: Vectors, key: jax.Array) -> Vectors:
    chosen = jax.random.randint(key, (BACKUPS,), 0, len(points))
    alphas, actions = _back_up(problem, points[chosen], current.alphas)
    fresh = Vectors(alphas, actions, matmul(points, alphas.T).T)
    pool = jax.tree.map(lambda *parts: jnp.concatenate(parts), current, fresh)
    kept = _most_useful(pool.values, len(current.alphas))
    return jax.tree.map(lambda part: part[kept], pool)


def _back_up(problem: Problem, beliefs: jax.Array, alphas: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each belief, the best plan of one action and then, for each reading, one of the `alphas`."""

    def after(successors: jax.Array, likelihood: jax.Array) -> jax.Array:
        moved = jnp.zeros_like(beliefs.T).at[successors].add(beliefs.T).T
        best = matmul(likelihood[:, None] * moved, alphas.T).argmax(axis=2)  # [levels, beliefs]
        future = sum(chance * alphas[vectors] for chance, vectors in zip(likelihood, best, strict=True))
        return (problem.at_source + DISCOUNT * future)[:, successors]

    plans = lax.map(lambda each: after(*each), (problem.successors, problem.likelihood))
    actions = (plans * beliefs).sum(axis=2).argmax(axis=0).astype(jnp.int32)
    return plans[actions, jnp.arange(len(beliefs))], actions


def _most_useful(values: jax.Array, count: int) -> jax.Array:
    """The indices of `count` vectors, after dropping one by one those whose loss lowers the values least."""
    top_values, top_vectors = lax.top_k(values.T, CONTENDERS)

    def drop(_: int, kept: jax.Array) -> jax.Array:
        place = jnp.cumsum(kept[top_vectors], axis=1) * kept[top_vectors]
        first, second = (jnp.where(place == rank, top_values, 0).sum(axis=1) for rank in (1, 2))
        leaders = jnp.where(place == 1, top_vectors, 0).sum(axis=1)
        loss = jax.ops.segment_sum(first - second, leaders, len(values))
        return kept.at[jnp.where(kept, loss, jnp.inf).argmin()].set(False)

    kept = lax.fori_loop(0, len(values) - count, drop, jnp.ones(len(values), bool))
    return jnp.flatnonzero(kept, size=count)
