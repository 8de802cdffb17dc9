"""Rows and lanes as [conditions, episodes], so that what is the same along an axis is computed once.

An episode's draws are the same in every condition, and with large observations they are most of a step.
A bundle is one episode under `together` conditions, which start and are replaced at the same time.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxrobust.core.aliases import Array
from jaxrobust.engine.tiling import Tiling


class Bundles:
    """The `axes` of a tile's lanes. Without shared draws, each lane is a bundle, and they have one axis."""

    def __init__(self, tiling: Tiling) -> None:
        self.together, self.count = tiling.together, tiling.width // tiling.together
        self.axis = int(tiling.together > 1)  # That of the bundles.
        # One lane runs unbatched, so that `lax.cond` and `lax.switch` run only the branch taken.
        self.axes = (self.together, self.count)[1 - self.axis :] if tiling.width > 1 else ()
        self._same = {"row.episode": 1, "step": 2 if tiling.lockstep else 1} if self.axis else {}

    def lacking(self, names: Sequence[str]) -> list[int]:
        """For each of a lane's leaves: how many of the `axes` it is the same along, and so lacks."""
        return [self._same.get(name, 0) for name in names]

    def map(self, function: Callable[[Any], Any], taken: Any, given: Any) -> Callable[[Any], Any]:
        """A lane's function for all lanes, whose argument and result are `lacking` so many axes."""
        for axis in reversed(range(len(self.axes))):
            into, out = jax.tree.map(lambda same, axis=axis: None if axis < same else 0, (taken, given))
            function = jax.vmap(function, [into], out, axis_size=self.axes[axis])
        return function

    def spread(self, rows: Array) -> Array:
        """`bundled` rows, with an axis for the conditions of a bundle."""
        return rows.reshape(self.together, len(rows) // self.together, *rows.shape[1:]) if self.axis else rows

    def flattened(self, rows: Array) -> Array:
        return jax.lax.collapse(rows, 0, 2) if self.axis else rows


def bundled(table: Array, together: int, capacity: int, xp: Any) -> Array:
    """[conditions, episodes, ...] as `capacity` rows: [together, bundles], padded and then flattened."""
    if missing := -len(table) % together:
        table = xp.concatenate([table, table[-1:].repeat(missing, 0)])
    groups, episodes, rest = len(table) // together, table.shape[1], table.shape[2:]
    rows = table.reshape(groups, together, episodes, *rest).swapaxes(0, 1)
    padding = xp.zeros((together, capacity // together - groups * episodes, *rest), table.dtype)
    rows = xp.concatenate([rows.reshape(together, groups * episodes, *rest), padding], axis=1)
    return rows.reshape(capacity, *rest)


def unbundled(rows: Array, size: tuple[int, int], together: int) -> Array:
    """The table of this `size` that `bundled` made `rows` from."""
    groups, episodes, rest = math.ceil(size[0] / together), size[1], rows.shape[1:]
    table = rows.reshape(together, len(rows) // together, *rest)[:, : groups * episodes]
    table = table.reshape(together, groups, episodes, *rest).swapaxes(0, 1)
    return table.reshape(groups * together, episodes, *rest)[: size[0]]
