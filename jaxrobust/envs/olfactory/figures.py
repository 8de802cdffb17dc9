"""How good a search was, next to a straight walk to the source."""

import functools
import operator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxrobust.core.measures import Measure, Transition
from jaxrobust.envs.olfactory.state import OlfactoryParams, OlfactoryState

DISCOUNT = 0.99
NORMS = {"L1": 1, "L2": 2}
_LONGEST_CYCLE, _STUCK_STEPS = 8, 32


@dataclass(frozen=True)
class SearchFigures(Measure):
    norm: int

    def init(self, state: OlfactoryState, params: OlfactoryParams) -> Any:
        offset = (jnp.stack(state.position) - params.source_position).astype(jnp.float32)
        return jnp.linalg.norm(offset, self.norm) - params.source_radius, jnp.int32(0), jnp.bool_(False)

    def update(self, accumulator: Any, step: Transition) -> Any:
        return accumulator[0], step.length, step.terminated

    def finish(self, accumulator: Any) -> dict[str, jax.Array]:
        optimal, steps, success = accumulator
        return {
            "optimal_steps_count": optimal,
            "extra_steps": steps - optimal,
            "t_min_over_t": jnp.where(success, optimal / steps, 0),
            "discounted_rewards": jnp.where(success, DISCOUNT**steps, 0),
        }


@dataclass(frozen=True)
class Stuck(Measure):
    """Whether a search failed with each of its last steps leading to a cell that it had just left."""

    def init(self, state: OlfactoryState, params: OlfactoryParams) -> Any:
        return (jnp.int32(-1),) * _LONGEST_CYCLE, jnp.int32(0)

    def update(self, accumulator: Any, step: Transition) -> Any:
        (recent, returns), cell = accumulator, jnp.int32(0)
        for axis, here in enumerate(step.state.position):
            cell = cell * step.params.grid_shape[axis] + jnp.asarray(here, jnp.int32)
        has_returned = functools.reduce(operator.or_, [cell == each for each in recent])
        return (cell, *recent[:-1]), jnp.where(has_returned & ~step.terminated, returns + 1, 0)

    def finish(self, accumulator: Any) -> jax.Array:
        return accumulator[1] >= _STUCK_STEPS
