"""The moth's strategy, which needs no model of the plume."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.envs.olfactory.geometry import UNIT_MOVES
from jaxrobust.policies.olfactory.model import level_of, resolve_olfactory
from jaxrobust.policies.policy import MemoryPolicy, Percept


class Sweep(NamedTuple):
    width: jax.Array
    done: jax.Array  # Moves of this sweep that have been made.


def cast_and_surge(env: Any, params: Any = None) -> MemoryPolicy:
    """Moves upwind (West) after a hit. Otherwise it sweeps 1 North, 2 South, 3 North and so on.

    One move upwind separates the sweeps, and a hit starts them again from the narrowest.
    """
    env, _ = resolve_olfactory(env, params)
    south_north_west = UNIT_MOVES[[2, 0, 3], -len(env.shape) :]
    matches = (south_north_west[:, None] == env.moves).all(axis=2)
    if not matches.any(axis=1).all():
        raise InputError("Cast and surge needs the moves North, South and West, each of one cell.")
    return MemoryPolicy(_begin, _act, matches.argmax(axis=1).astype(np.int32), "cast_and_surge")


def _begin(actions: Any, key: jax.Array) -> Sweep:
    return Sweep(jnp.int32(1), jnp.int32(0))


def _act(actions: Any, sweep: Sweep, percept: Percept, key: jax.Array) -> tuple[jax.Array, Sweep]:
    south, north, upwind = actions
    hit = (level_of(percept.observation) > 0) & (percept.step > 0)
    turns = hit | (sweep.done == sweep.width)
    action = jnp.where(turns, upwind, jnp.where(sweep.width % 2 == 1, north, south))
    return action, Sweep(jnp.where(hit, 1, sweep.width + turns), jnp.where(turns, 0, sweep.done + 1))
