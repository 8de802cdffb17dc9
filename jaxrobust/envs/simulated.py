"""A simulator's step as a single JAX operation, which takes all lanes at once.

Tracing an episode then costs nothing for its physics, and a simulator outside the program sees whole batches.
"""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend import core
from jax.interpreters import batching, mlir

from jaxrobust.core.aliases import Array, Leaves

Shape = tuple[int, ...]


class Kernel(abc.ABC):
    """A function of many lanes. Equal kernels compute the same, and `repr` names one in every process.

    Each operand has a row for every lane, or one row for all. Each result has a row for every lane.
    """

    @property
    @abc.abstractmethod
    def shapes(self) -> Sequence[Shape]:
        """Of one lane's results, which have the dtype of the first operand."""

    @abc.abstractmethod
    def over_lanes(self, on_cpu: bool, *operands: jax.Array) -> Leaves:
        """The results, in JAX. It is traced only when a program is compiled."""

    def on_one_lane(self, *operands: Array) -> list[jax.Array]:
        return [x[0] for x in simulate_p.bind(*(jnp.asarray(x)[None] for x in operands), kernel=self)]

    def results(self, *operands: Any) -> list[jax.ShapeDtypeStruct]:
        lanes = max(x.shape[0] for x in operands)
        return [jax.ShapeDtypeStruct((lanes, *shape), operands[0].dtype) for shape in self.shapes]


def on_host(
    function: Callable[..., Sequence[np.ndarray]], results: Any, on_cpu: bool, *operands: Array
) -> Leaves:
    """`function` of NumPy arrays. On a CPU it reads XLA's own buffers, as copying them costs a light step."""
    if not on_cpu:
        return jax.pure_callback(lambda *args: list(function(*map(np.asarray, args))), results, *operands)

    def call(context: Any, buffers: Any, *args: Any) -> None:
        for buffer, values in zip(buffers, function(*map(np.asarray, args)), strict=True):
            np.asarray(buffer)[...] = values

    return buffer_callback(call, results)(*operands)


def _shapes(*operands: Any, kernel: Kernel) -> list[Any]:
    return [jax.core.ShapedArray(x.shape, x.dtype) for x in kernel.results(*operands)]


def _more_lanes(operands: Leaves, axes: Sequence[int | None], *, kernel: Kernel) -> tuple[Leaves, list[int]]:
    operands = [
        x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes, strict=True)
    ]
    size = max(x.shape[0] for x in operands), max(x.shape[1] for x in operands)

    def flat(x: jax.Array) -> jax.Array:
        return (
            x[0] if x.shape[:2] == (1, 1) else jax.lax.collapse(jnp.broadcast_to(x, size + x.shape[2:]), 0, 2)
        )

    results = simulate_p.bind(*map(flat, operands), kernel=kernel)
    return [x.reshape(size + x.shape[1:]) for x in results], [0] * len(results)


@functools.partial(jax.jit, static_argnames="kernel")
def _now(*operands: jax.Array, kernel: Kernel) -> Leaves:
    return simulate_p.bind(*operands, kernel=kernel)


def _lowering(on_cpu: bool) -> Any:
    return mlir.lower_fun(lambda *operands, kernel: kernel.over_lanes(on_cpu, *operands))


simulate_p = core.Primitive("simulate")
simulate_p.multiple_results = True
simulate_p.def_impl(_now)
simulate_p.def_abstract_eval(_shapes)
batching.primitive_batchers[simulate_p] = _more_lanes
mlir.register_lowering(simulate_p, _lowering(on_cpu=False))
mlir.register_lowering(simulate_p, _lowering(on_cpu=True), platform="cpu")
