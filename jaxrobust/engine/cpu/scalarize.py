"""Rewrite one lane's function so that, once mapped over lanes, a CPU runs it in full vectors.

Under `vmap` an observation of 3 channels becomes a [lanes, 3] array, and XLA's CPU loops over that
short last axis. Splitting every small array into scalars leaves only [lanes] arrays, whose loops
vectorise. The values are the same up to rounding.
"""

import collections
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from jaxrobust.core import draws
from jaxrobust.core.draws import as_key, hashed, is_key
from jaxrobust.core.tracing import body_of, equations, interpret, unchanged
from jaxrobust.engine.cpu.vector_math import VECTORISED

SMALL = 16  # Arrays of up to this many elements are split.
_SMALL_PRODUCT = 64  # Matrix products of up to this many multiplications are written out.
_FEW_OUTPUTS = 4  # A layer with no more than this many runs as one dot product for each.
_MOST_OPERATIONS = 20_000  # Beyond this, compiling the split function costs more than it saves.
_WORTH_KEEPING = 8  # Operations. A value that took fewer is cheaper to compute again than to store.

_COSTLY = {"div", "erf", "erf_inv", "exp", "log", "logistic", "pow", "rem", "rsqrt", "sqrt", "tanh"}
_ELEMENTWISE = _COSTLY | {
    *("abs", "add", "and", "atan2", "bitcast_convert_type", "ceil", "clamp", "convert_element_type", "copy"),
    *("cos", "eq", "erfc", "expm1", "floor", "ge", "gt", "integer_pow", "is_finite", "le", "log1p", "lt"),
    *("max", "min", "mul", "ne", "neg", "not", "or", "round", "select_n", "shift_left"),
    *("shift_right_logical", "sign", "sin", "square", "stop_gradient", "sub", "add_any", "xor"),
}
_CHEAP = _ELEMENTWISE - _COSTLY | {"jit"}

_DRAWING = {"threefry": hashed, "to_normal": draws.to_normal}

Scalars = np.ndarray  # Of dtype object, holding one traced scalar per element.


def scalarized(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, computed on scalars wherever its arrays are small."""

    def run(*args: Any) -> Any:
        closed, output = jax.make_jaxpr(function, return_shape=True)(*args)
        leaves = jax.tree.leaves(args)
        if _operations(closed) > _MOST_OPERATIONS:
            results = interpret(closed, leaves, unchanged)
        else:
            split = jax.make_jaxpr(lambda *leaves: list(map(_join, interpret(closed, leaves, _on_scalars))))
            results = _keep_shared_values(split(*leaves), leaves)
        return jax.tree.unflatten(jax.tree.structure(output), results)

    return run


def is_small(array: Any) -> bool:
    return 0 < array.size <= SMALL and not is_key(array)


# Splitting


def _operations(closed: Any) -> int:
    return sum(
        _operations(body) if (body := body_of(e)) else sum(v.aval.size for v in e.outvars if _small(v))
        for e in closed.eqns
    )


def _small(variable: Any) -> bool:
    return hasattr(variable.aval, "size") and is_small(variable.aval)


def _on_scalars(equation: Any, *operands: Any) -> Sequence[Any]:
    name, settings = equation.primitive.name, _settings(equation)
    if (function := _drawing(equation)) and all(map(_small, equation.outvars)):
        shape = equation.outvars[0].aval.shape
        elements = np.broadcast(*map(_split, operands), np.empty(shape))
        results = [jax.tree.leaves(function(*x[:-1])) for x in elements]
        return [_scalars(column, shape) for column in zip(*results, strict=True)]
    if body := body_of(equation):
        return interpret(body, operands, _on_scalars)
    if name == "dot_general" and _small(equation.outvars[0]) and _is_plain_product(equation):
        return [_product(equation, *operands)]
    if name in ("random_bits", "random_split") and _uses_our_generator(equation):
        return [_random(name, operands[0], settings["shape"])]
    if all(map(_small, [*equation.invars, *equation.outvars])):
        if name in _REARRANGE and settings.keys() <= inspect.signature(_REARRANGE[name]).parameters.keys():
            result = _REARRANGE[name](*map(_split, operands), **settings)
            return result if equation.primitive.multiple_results else [result]
        if name in _ELEMENTWISE and _is_elementwise(equation):
            elements = np.broadcast(*map(_split, operands), np.empty(equation.outvars[0].aval.shape))
            return [_scalars([_operate(equation, *x[:-1])[0] for x in elements], elements.shape)]
    return _operate(equation, *map(_join, operands))


def _settings(equation: Any) -> dict[str, Any]:
    """Those that are set. An operation with one that its rewrite does not know is left as it is."""
    return {name: value for name, value in equation.params.items() if value is not None}


def _is_elementwise(equation: Any) -> bool:
    """A bitcast to a type of another width is not: it adds an axis, or takes one away."""
    shapes = {variable.aval.shape for variable in equation.invars}
    return np.broadcast_shapes(*shapes) == equation.outvars[0].aval.shape


def _drawing(equation: Any) -> Callable[..., Any] | None:
    """Which of our long elementwise functions this calls. Left as calls, they are traced only once."""
    function, body = _DRAWING.get(equation.params.get("name")), body_of(equation)
    if not (function and body and body.debug_info.func_filename == draws.__file__):
        return None
    # Under `vmap` a call keeps its name, but its operands may lie along other axes than its results.
    shapes = {variable.aval.shape for variable in [*equation.invars, *equation.outvars]} - {()}
    moves_axes = any(each.primitive.name == "transpose" for each in equations(body))
    return function if len(shapes) <= 1 and not moves_axes else None


def _operate(equation: Any, *operands: Any) -> Sequence[Any]:
    vectorised = VECTORISED.get(equation.primitive.name)
    if vectorised and equation.outvars[0].aval.dtype == jnp.float32 and not _settings(equation):
        return [vectorised(*operands)]
    return unchanged(equation, *operands)


def _is_plain_product(equation: Any) -> bool:
    """In float32, without batch axes or a named algorithm."""
    settings, dtypes = _settings(equation), {v.aval.dtype for v in [*equation.invars, *equation.outvars]}
    known = settings.keys() <= {"dimension_numbers", "precision", "preferred_element_type"}
    plain = known and isinstance(settings.get("precision", ()), tuple)
    return plain and dtypes == {np.dtype(np.float32)} and not settings["dimension_numbers"][1][0]


def _product(equation: Any, left: Any, right: Any) -> Any:
    """A matrix product with a small result, which XLA's own kernels fill poorly."""
    first, second, result = (variable.aval for variable in [*equation.invars, *equation.outvars])
    contracted, _ = equation.params["dimension_numbers"]
    length = math.prod(first.shape[axis] for axis in contracted[0])
    if 0 < length <= SMALL and length * result.size <= _SMALL_PRODUCT:
        return np.tensordot(_split(left), _split(right), contracted)
    if (first.ndim, second.ndim) == (1, 2) and result.size <= _FEW_OUTPUTS:
        columns = jnp.unstack(_join(right), axis=1 - contracted[1][0])
        return _scalars(
            [lax.dot(_join(left), column, precision="highest") for column in columns], result.shape
        )
    return unchanged(equation, _join(left), _join(right))[0]


def _scalars(items: Sequence[Any], shape: tuple[int, ...]) -> Scalars:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _is_split(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def _split(value: Any) -> Scalars:
    if _is_split(value):
        return value
    return _scalars(jnp.unstack(jnp.ravel(value)) if np.ndim(value) else [value], np.shape(value))


def _join(value: Any) -> Any:
    if not _is_split(value):
        return value
    if not value.ndim:
        return value.item()
    # Unlike `stack`, under `vmap` this puts the lanes first, as the quicker matrix kernel needs.
    return jnp.concatenate([jnp.reshape(x, 1) for x in value.flat]).reshape(value.shape)


def _broadcast(x: Scalars, shape: tuple[int, ...], broadcast_dimensions: tuple[int, ...]) -> Scalars:
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    spread: Any = np.expand_dims(x.transpose(np.argsort(broadcast_dimensions).tolist()), new_axes)
    return np.broadcast_to(spread, shape)


def _reduced(reduce: Callable[[list[Any]], Any], x: Scalars, axes: tuple[int, ...]) -> Scalars:
    x = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
    shape = x.shape[: x.ndim - len(axes)]
    return _scalars([reduce(list(x[(*i, ...)].flat)) for i in np.ndindex(shape)], shape)


def _fold(operation: Callable[[Any, Any], Any]) -> Callable[..., Scalars]:
    return lambda x, axes: _reduced(functools.partial(functools.reduce, operation), x, axes)


def _search(better: Callable[[Any, Any], Any]) -> Callable[..., Scalars]:
    return lambda x, axes, index_dtype: _reduced(
        lambda items: _first_best(better, items, index_dtype), x, axes
    )


def _first_best(better: Callable[[Any, Any], Any], items: list[Any], index_dtype: Any) -> Any:
    index, best = jnp.zeros((), index_dtype), items[0]
    for position, item in enumerate(items[1:], start=1):
        wins = better(item, best) | (jnp.isnan(item) & ~jnp.isnan(best))
        index, best = jnp.where(wins, position, index), jnp.where(wins, item, best)
    return index


_REARRANGE: dict[str, Callable[..., Any]] = {
    "argmax": _search(lax.gt),
    "argmin": _search(lax.lt),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "iota": lambda dtype, shape, dimension: _scalars(
        list(np.indices(shape)[dimension].astype(dtype).flat), shape
    ),
    "reduce_and": _fold(lax.bitwise_and),
    "reduce_max": _fold(lax.max),
    "reduce_min": _fold(lax.min),
    "reduce_or": _fold(lax.bitwise_or),
    "reduce_sum": _fold(lax.add),
    "reshape": lambda x, new_sizes, dimensions=None: (
        np.transpose(x, dimensions).reshape(new_sizes) if dimensions else x.reshape(new_sizes)
    ),
    "slice": lambda x, start_indices, limit_indices, strides=None: x[
        (*map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...)
    ],
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: [part.squeeze(axis) for part in np.split(x, x.shape[axis], axis)],
}


def _uses_our_generator(equation: Any) -> bool:
    """Whether `hashed` gives this operation's very bits, without the loop that JAX runs it in."""
    key, partitionable = equation.invars[0].aval, jax.config.values["jax_threefry_partitionable"]
    usual = key.shape == () and str(key.dtype) == "key<fry>" and partitionable
    return usual and 0 < equation.outvars[0].aval.size <= SMALL and equation.params.get("bit_width", 32) == 32


def _random(name: str, key: jax.Array, shape: tuple[int, ...]) -> Any:
    """JAX's `random_bits` or `random_split`, which hash a counter."""
    k0, k1 = jnp.unstack(jax.random.key_data(key))
    words = [hashed(k0, k1, np.uint32(0), np.uint32(i)) for i in range(math.prod(shape))]
    if name == "random_split":
        return as_key(jnp.array(words).reshape(*shape, 2), key.dtype)
    return _scalars([a ^ b for a, b in words], shape)


# Keeping


def _keep_shared_values(closed: Any, arguments: list[Any]) -> list[Any]:
    """Stop XLA from computing a value again in every loop that uses it.

    It copies any chain of cheap operations into each of its users, a whole random draw included, but
    never a division. Dividing by a 1 that it cannot see through marks a value to be stored.
    """
    work: dict[Any, int] = {}
    shared, one = _shared_variables(closed), lax.optimization_barrier(jnp.float32(1))

    def rule(equation: Any, *operands: Any) -> Sequence[Any]:
        results = unchanged(equation, *operands)
        if _drawing(equation) is hashed:
            work.update(dict.fromkeys(equation.outvars, _WORTH_KEEPING))
        elif equation.primitive.name in _CHEAP and len(results) == 1:
            variable = equation.outvars[0]
            work[variable] = min(1 + sum(work.get(v, 0) for v in _variables(equation.invars)), _WORTH_KEEPING)
            # Raw bits may be a subnormal number or a NaN, which even a division by 1 changes.
            is_number = _is_float_scalar(variable) and equation.primitive.name != "bitcast_convert_type"
            if work[variable] == _WORTH_KEEPING and variable in shared and is_number:
                del work[variable]
                return [lax.div(results[0], one)]
        return results

    return interpret(closed, arguments, rule)


def _shared_variables(jaxpr: core.Jaxpr) -> set[Any]:
    """Those with several users, themselves or through integers and flags, which cannot be marked."""
    uses = collections.Counter(v for equation in jaxpr.eqns for v in set(_variables(equation.invars)))
    uses.update(_variables(jaxpr.outvars))
    shared = {variable for variable, count in uses.items() if count > 1}
    for equation in reversed(jaxpr.eqns):
        if any(v in shared and not _is_float_scalar(v) for v in equation.outvars):
            shared.update(_variables(equation.invars))
    return shared


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def _is_float_scalar(variable: Any) -> bool:
    return _small(variable) and variable.aval.shape == () and variable.aval.dtype == jnp.float32
