"""Acting on alpha vectors: the product of every vector with the belief, and the action of the greatest.

Reading the vectors is nearly all of a step. So they are kept in half precision, with a cell's values side by
side, which lets the usual number fit a core's cache and be read in long unbroken stretches.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrobust.core.devices import devices, is_accelerator
from jaxrobust.policies.olfactory.belief import Filter, Planner
from jaxrobust.policies.olfactory.support import VECTOR, Belief, Support

SCALE = 2.0**15  # Puts values of 0 to 1 at the top of float16's range, for the small ones' sake.
FEWEST = 128  # XLA unrolls a loop over fewer vectors instead of vectorising it, so zeros fill up to this.


def vector_planner(filter: Filter, alphas: Any, actions: Any) -> Planner:
    """The rule for `alphas` [vectors, cells], each of which has one of `actions`."""
    by_cell = jnp.pad((alphas.T * SCALE).astype(jnp.float16), [(0, 0), (0, max(0, FEWEST - len(alphas)))])
    table = by_cell[filter.support.cell_numbers()]
    return Planner(filter, _best_vector, (table, jnp.asarray(actions, jnp.int32)))


def vectors_of(planner: Planner) -> tuple[np.ndarray, np.ndarray]:
    """The vectors [vectors, *grid] and their actions."""
    table, actions = map(np.asarray, planner.arrays)
    alphas = planner.filter.support.maps(np.moveaxis(table, -1, 0)[: len(actions)])
    return alphas.astype(np.float32) / SCALE, actions


def _best_vector(support: Support, arrays: Any, belief: Belief, key: None) -> jax.Array:
    table, actions = arrays
    values = _all_at_once if is_accelerator(devices()[0]) else _run_by_run
    return actions[jnp.argmax(values(support, table, belief)[: len(actions)])]


def _all_at_once(support: Support, table: jax.Array, belief: Belief) -> jax.Array:
    """For all lanes together this is one matrix product, where a loop would launch a kernel for each run."""
    mass = lax.dynamic_update_slice(
        jnp.zeros(table.shape[:-1], jnp.float32), belief.mass, support.locate(belief.corner)
    )
    return jnp.tensordot(mass, table.astype(jnp.float32), mass.ndim)


def _run_by_run(support: Support, table: jax.Array, belief: Belief) -> jax.Array:
    runs = belief.mass.reshape(-1, VECTOR)
    sizes = (1,) * (table.ndim - 2) + (VECTOR, table.shape[-1])

    def add_run(run: jax.Array, values: jax.Array) -> jax.Array:
        starts = (*support.locate(support.cell_at(belief.corner, run * VECTOR)), jnp.int32(0))
        block = lax.dynamic_slice(table, starts, sizes, allow_negative_indices=False).reshape(VECTOR, -1)
        return values + sum(runs[run, cell] * block[cell] for cell in range(VECTOR))

    return lax.fori_loop(jnp.int32(0), jnp.int32(len(runs)), add_run, jnp.zeros(sizes[-1], jnp.float32))
