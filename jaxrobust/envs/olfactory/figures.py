"""How good a search was, next to a straight walk to the source."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxrobust.core.measures import Measure, Transition
from jaxrobust.envs.olfactory.state import OlfactoryParams, OlfactoryState

DISCOUNT = 0.99
NORMS = {"L1": 1, "L2": 2}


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
