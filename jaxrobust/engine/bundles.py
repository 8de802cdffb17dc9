"""Lanes seen as [conditions, episodes], so that what is the same along an axis is computed once.

An episode's draws are the same in every condition, and with large observations they are most of a step.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax

from jaxrobust.engine.tiling import Tiling


class Bundles:
    """For a list of values that has these `names`. In a tile, an episode's conditions are neighbours."""

    def __init__(self, tiling: Tiling, names: Sequence[str]) -> None:
        self._size = tiling.together, tiling.width // tiling.together
        same = {"row.episode": 1, "step": 2 if tiling.lockstep else 1}
        self._same = [same.get(name, 0) for name in names]  # Along how many of the axes, which it then lacks.

    def spread(self, values: list[Any]) -> list[Any]:
        def spread(x: jax.Array, same: int) -> jax.Array:
            return x.reshape(self._size[::-1] + x.shape[1:]).swapaxes(0, 1)[(0,) * same]

        return self._each(spread, values)

    def flatten(self, values: list[Any]) -> list[Any]:
        def flatten(x: jax.Array, same: int) -> jax.Array:
            return lax.collapse(lax.broadcast(x, self._size[:same]).swapaxes(0, 1), 0, 2)

        return self._each(flatten, values)

    def map(self, function: Callable[[Any], Any], results: "Bundles") -> Callable[[Any], Any]:
        """`function` over values that are `spread`."""
        for axis in (1, 0):
            taken, given = (
                [None if axis < same else 0 for same in bundles._same] for bundles in (self, results)
            )
            function = jax.vmap(function, [taken], given, axis_size=self._size[axis])
        return function

    def _each(self, function: Callable[[jax.Array, int], jax.Array], values: list[Any]) -> list[Any]:
        return jax.tree.map(
            lambda same, value: jax.tree.map(lambda x: function(x, same), value), self._same, values
        )
