"""Compiling a computation of many small operations into one native function, on CPU.

XLA otherwise schedules each operation by itself, which costs ten times what a belief filter's operations do.
It makes such functions of its own small loops, and no option widens that, so this leans on its internals.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core

from jaxrobust.core.aliases import Array, Tree
from jaxrobust.core.tracing import body_of, interpret, unchanged
from jaxrobust.core.vectors import KNOWN_RELEASES

# XLA aborts the process if such a function needs its runtime, as a scatter, a sort, a matrix product or a
# callback does. So only the operations that are known not to are let in.
_SELF_CONTAINED = """
    jit cond scan custom_jvp_call custom_vmap_call optimization_barrier xla_metadata_value
    broadcast_in_dim concatenate dynamic_slice dynamic_update_slice iota pad reshape slice split squeeze stack
    transpose unstack select_n convert_element_type bitcast_convert_type random_bits random_wrap random_unwrap
    abs add div floor integer_pow max min mul neg rem round sign sub exp expm1 log log1p sqrt is_finite
    eq ge gt le lt ne and not or xor shift_left shift_right_arithmetic shift_right_logical argmax argmin
"""
# With one long array and one result, these go to a library or to several threads.
_UNLESS_LONG = "reduce reduce_and reduce_or reduce_sum reduce_max reduce_min while"
_LONGEST = 512
_WORTH_A_KERNEL = 20  # Operations.
_DTYPES = (jnp.bool_, jnp.integer, jnp.float16, jnp.float32, jnp.float64, jax.dtypes.prng_key)


def as_one_kernel(function: Callable[..., Tree], *args: Tree) -> Tree:
    """`function(*args)`, as one native function where that is possible, which it is not under `vmap`."""
    if jax.default_backend() != "cpu" or jax.__version_info__[:2] not in KNOWN_RELEASES:
        return function(*args)
    # Traced values that it closes over become arguments. The inner `jit` keeps true constants to itself.
    traced, output = jax.make_jaxpr(jax.jit(function), return_shape=True)(*args)
    run: Any = partial(jax.core.eval_jaxpr, traced)
    run = _kernel(run) if _is_self_contained(traced) else run
    return jax.tree.unflatten(jax.tree.structure(output), run(traced.consts, *jax.tree.leaves(args)))


def with_kernels(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`function`, in which each long `jit` call that can be is one native function."""

    def rule(equation: core.JaxprEqn, *operands: Array) -> Sequence[Array]:
        body = equation.primitive.name == "jit" and body_of(equation)
        if not body or len(body.eqns) < _WORTH_A_KERNEL:
            return unchanged(equation, *operands)
        return as_one_kernel(partial(unchanged, equation), *operands)

    def run(*args: Tree) -> Tree:
        closed, output = jax.make_jaxpr(function, return_shape=True)(*args)
        return jax.tree.unflatten(jax.tree.structure(output), interpret(closed, jax.tree.leaves(args), rule))

    return run


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    @jax.custom_batching.custom_vmap
    def call(*args: Any) -> Any:
        # XLA also aborts if the function has an argument that it never touches. So all are handed back, and
        # barriers keep constants from being folded in and the unused copies from being pruned.
        echoing = jax.jit(lambda *args: (function(*args), lax.optimization_barrier(args)))
        results, echo = echoing(*lax.optimization_barrier(args))
        results = set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")
        return lax.optimization_barrier((results, echo))[0]

    @call.def_vmap
    def mapped(size: int, batched: list[Any], *args: Any) -> tuple[Any, Any]:
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
        results = jax.vmap(function, in_axes=axes, axis_size=size)(*args)
        return results, jax.tree.map(lambda _: True, results)

    return call


def _is_self_contained(jaxpr: Any) -> bool:
    for equation in jaxpr.eqns:
        name, results = equation.primitive.name, [variable.aval for variable in equation.outvars]
        if name in _UNLESS_LONG.split():
            allowed = len(results) > 1 or all(value.aval.size <= _LONGEST for value in equation.invars)
        else:
            allowed = name in _SELF_CONTAINED.split()
        if not (
            allowed
            and all(any(jnp.issubdtype(result.dtype, kind) for kind in _DTYPES) for result in results)
            and all(map(_is_self_contained, core.jaxprs_in_params(equation.params)))
        ):
            return False
    return True
