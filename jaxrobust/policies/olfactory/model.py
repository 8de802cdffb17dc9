"""What an agent knows of its world, as NumPy arrays over the whole grid."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy

from jaxrobust.core.errors import InputError
from jaxrobust.envs.olfactory import Olfactory
from jaxrobust.envs.olfactory.geometry import confine, source_cells
from jaxrobust.envs.registry import resolve

MAX_OUTCOMES = 512  # The compiled step has a term for each.
MAX_VALUES = 2**25


class Model(NamedTuple):
    likelihood: np.ndarray  # [layers, levels, *grid]. Zero on source cells, which read "source".
    prior: np.ndarray  # [*grid]
    at_source: np.ndarray  # [*grid]
    source: np.ndarray  # [axes]
    moves: np.ndarray  # [actions, axes]
    sniffed_layers: np.ndarray  # [actions]
    wraps: np.ndarray  # [axes]

    def offsets(self) -> np.ndarray:
        """[*grid, axes]: each cell's, from the source."""
        return np.moveaxis(np.indices(self.prior.shape), 0, -1) - self.source

    def successors(self) -> np.ndarray:
        """[actions, cells]: the flat index of the cell that each action leads to."""
        shape = self.prior.shape
        cells = np.indices(shape).reshape(len(shape), -1)
        moved = [tuple(map(confine, cells + move[:, None], shape, self.wraps)) for move in self.moves]
        return np.stack([np.ravel_multi_index(position, shape) for position in moved])

    def distances(self) -> np.ndarray:
        """[*grid]: the fewest moves to a source cell, or infinity."""
        successors = self.successors()
        cells = np.broadcast_to(np.arange(self.prior.size), successors.shape)
        links = np.ones(cells.size), (successors.ravel(), cells.ravel())
        backwards = scipy.sparse.coo_array(links, shape=(self.prior.size,) * 2).tocsr()
        sources = np.flatnonzero(self.at_source)
        distances = scipy.sparse.csgraph.dijkstra(backwards, indices=sources, unweighted=True, min_only=True)
        return distances.reshape(self.prior.shape)


def resolve_olfactory(env: Any, params: Any) -> tuple[Olfactory, Any]:
    adapter, params = resolve(env, params)
    if not isinstance(adapter.env, Olfactory):
        raise InputError(f"This agent needs the Olfactory-v0 environment, not {adapter.name}.")
    return adapter.env, params


def model_of(env: Any, params: Any = None) -> Model:
    env, params = resolve_olfactory(env, params)
    _check_size(env, int(np.prod(np.asarray(params.grid_shape, np.int64))))
    source = np.asarray(params.source_position)
    at_source = source_cells(np.asarray(params.grid_shape), source, params.source_radius)
    likelihood, prior = env.level_shares(params) * ~at_source, env.start_map(params)
    return Model(likelihood, prior, at_source, source, env.moves, env.sniffed_layers, np.array(env.wraps))


def _check_size(env: Olfactory, cells: int) -> None:
    outcomes, values = env.num_actions * env.num_levels, len(env.layers) * env.num_levels * cells
    if outcomes > MAX_OUTCOMES:
        raise InputError(f"A belief agent takes at most {MAX_OUTCOMES} actions × levels, not {outcomes:,}.")
    if values > MAX_VALUES:
        raise InputError(
            f"A belief agent takes at most {MAX_VALUES:,} layers × levels × cells, not {values:,}."
        )


def level_of(observation: Any) -> Any:
    """The level in an observation, as the nearest whole number: noise may have been added to it."""
    return jnp.ravel(observation)[0].round().astype(jnp.int32)
