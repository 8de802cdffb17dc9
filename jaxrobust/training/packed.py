"""A compiled function for one environment, where passing an array costs more than the arithmetic."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Leaves, Tree
from jaxrobust.core.calls import Call
from jaxrobust.core.tracing import Code, trace


class Packed:
    """`function(carry, inputs) -> (carry, outputs)`, with NumPy's arrays as inputs and outputs.

    The carry stays with JAX, as one array of each type. `carry` is like the one that it gives.
    It runs on a CPU, as the environment does.
    """

    def __init__(
        self, function: Callable[..., Any], carry: Tree, inputs: Tree, call: Call | None = None
    ) -> None:
        inputs = jax.tree.map(lambda x: np.zeros(np.shape(x), jnp.result_type(x)), inputs)
        self._inputs, taken = _Layout(inputs), _Layout(carry)

        def packed(carried: Leaves, given: Leaves) -> tuple[Leaves, Leaves]:
            self.carry, outputs = function(taken.unpacked(carried), self._inputs.unpacked(given))
            self.carry, results = jax.tree.map(jax.typeof, self.carry), (self.carry, outputs)
            self._outputs = _Layout(outputs)
            return _Layout(results[0]).packed(results[0], jnp), self._outputs.packed(outputs, jnp)

        code, constants, (kept, _) = trace(packed, taken.zeros(), self._inputs.zeros(), call=call)
        self._code, self._kept = code, len(kept)
        self._constants = jax.device_put(constants, jax.devices("cpu")[0])

    def __call__(self, carry: Leaves | None, inputs: Tree) -> tuple[Leaves, Tree]:
        results = _run(self._code, self._constants, *carry or (), *self._inputs.packed(inputs, np))
        return results[: self._kept], self._outputs.unpacked([np.array(x) for x in results[self._kept :]])


@functools.partial(jax.jit, static_argnums=0)
def _run(code: Code, constants: Leaves, *arguments: Any) -> Leaves:
    """So that equal environments, such as those of a vector environment, compile once."""
    return code(constants, *arguments)


class _Layout:
    """Where each array of a tree lies, in one flat array for each type."""

    def __init__(self, tree: Tree) -> None:
        self._structure: Any = jax.tree.structure(tree)
        self._sizes: dict[Any, int] = {}
        self._places = []
        for leaf in (x if hasattr(x, "dtype") else jax.typeof(x) for x in jax.tree.leaves(tree)):
            start = self._sizes.get(leaf.dtype, 0)
            self._sizes[leaf.dtype] = stop = start + int(np.prod(leaf.shape))
            self._places.append((list(self._sizes).index(leaf.dtype), slice(start, stop), leaf.shape))

    def zeros(self) -> Leaves:
        return [np.zeros(size, dtype) for dtype, size in self._sizes.items()]

    def packed(self, tree: Tree, xp: Any) -> Leaves:
        pairs = list(zip(self._structure.flatten_up_to(tree), self._places, strict=True))
        return [
            xp.concatenate([xp.ravel(xp.asarray(x, dtype)) for x, place in pairs if place[0] == number])
            for number, dtype in enumerate(self._sizes)
        ]

    def unpacked(self, flat: Leaves) -> Tree:
        return self._structure.unflatten([flat[n][place].reshape(shape) for n, place, shape in self._places])
