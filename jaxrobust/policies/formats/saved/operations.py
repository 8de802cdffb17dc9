"""The array operations that a saved policy may consist of.

This table is the file format's vocabulary. Names and arguments may be added but never changed: when JAX
renames something, the entry here adapts, so that old files keep their meaning.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrobust.core.errors import InputError

# Settings of JAX's primitives that choose a layout or a rounding, but not what is computed.
_INCIDENTAL = {
    *("accuracy", "indices_are_sorted", "is_stable", "out_sharding", "precision", "sharding"),
    *("unique_indices", "weak_type"),
}


class Operation(NamedTuple):
    run: Callable[..., Any]  # Takes the operands, then the arguments by name.
    arguments: tuple[str, ...] = ()


def _dot_general(a: Any, b: Any, dimension_numbers: Any, preferred_element_type: Any) -> jax.Array:
    return lax.dot_general(a, b, dimension_numbers, "highest", preferred_element_type)


def _convolution(x: Any, kernel: Any, dimension_numbers: Any, **arguments: Any) -> jax.Array:
    numbers = lax.ConvDimensionNumbers(*dimension_numbers)
    return lax.conv_general_dilated(x, kernel, dimension_numbers=numbers, precision="highest", **arguments)


def _gather(x: Any, indices: Any, dimension_numbers: Any, **arguments: Any) -> jax.Array:
    return lax.gather(x, indices, lax.GatherDimensionNumbers(*dimension_numbers), **arguments)


def _scatter(scatter: Callable[..., jax.Array]) -> Operation:
    def run(x: Any, indices: Any, updates: Any, dimension_numbers: Any, mode: str) -> jax.Array:
        return scatter(x, indices, updates, lax.ScatterDimensionNumbers(*dimension_numbers), mode=mode)

    return Operation(run, ("dimension_numbers", "mode"))


def _pooling(combine: Callable[..., jax.Array], start: float) -> Operation:
    def run(x: Any, **arguments: Any) -> jax.Array:
        return lax.reduce_window(x, np.array(start, x.dtype), combine, **arguments)

    window = "window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation"
    return Operation(run, window)


def _random_bits(key: jax.Array, bit_width: int, shape: tuple[int, ...]) -> jax.Array:
    return _for_each(lambda key: jax.random.bits(key, shape, f"uint{bit_width}"), key)


def _for_each(function: Callable[..., jax.Array], *operands: jax.Array) -> jax.Array:
    """JAX's public random functions take one key, where its primitives take arrays of them."""
    shape = jnp.broadcast_shapes(*map(jnp.shape, operands))
    for _ in shape:
        function = jax.vmap(function)
    return function(*(jnp.broadcast_to(x, shape) for x in operands))


_ELEMENTWISE = """abs acos acosh add asin asinh atan atan2 atanh cbrt ceil clamp cos cosh div eq erf erf_inv
    erfc exp exp2 expm1 floor ge gt is_finite le lgamma log log1p logistic lt max min mul ne neg nextafter pow
    rem rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt square
    stop_gradient sub tan tanh"""
_CONVOLUTION = """window_strides padding lhs_dilation rhs_dilation dimension_numbers feature_group_count
    batch_group_count preferred_element_type"""

OPERATIONS: dict[str, Operation] = {
    **{name: Operation(getattr(lax, name)) for name in _ELEMENTWISE.split()},
    **{name: Operation(getattr(lax, f"bitwise_{name}")) for name in ("and", "not", "or", "xor")},
    **{
        f"reduce_{name}": Operation(getattr(lax, f"reduce_{name}"), ("axes",))
        for name in ("and", "max", "min", "or", "prod", "sum")
    },
    **{name: Operation(getattr(lax, name), ("axis", "reverse")) for name in ("cummax", "cumprod", "cumsum")},
    "add_any": Operation(lax.add),
    "argmax": Operation(
        lambda x, axes, index_dtype: lax.argmax(x, axes[0], index_dtype), ("axes", "index_dtype")
    ),
    "argmin": Operation(
        lambda x, axes, index_dtype: lax.argmin(x, axes[0], index_dtype), ("axes", "index_dtype")
    ),
    "bitcast_convert_type": Operation(lax.bitcast_convert_type, ("new_dtype",)),
    "broadcast_in_dim": Operation(lax.broadcast_in_dim, ("shape", "broadcast_dimensions")),
    "concatenate": Operation(lambda *xs, dimension: lax.concatenate(xs, dimension), ("dimension",)),
    "conv_general_dilated": Operation(_convolution, tuple(_CONVOLUTION.split())),
    "convert_element_type": Operation(lax.convert_element_type, ("new_dtype",)),
    "copy": Operation(jnp.asarray),
    "dot_general": Operation(_dot_general, ("dimension_numbers", "preferred_element_type")),
    "dynamic_slice": Operation(
        lambda x, *at, slice_sizes: lax.dynamic_slice(x, at, slice_sizes), ("slice_sizes",)
    ),
    "dynamic_update_slice": Operation(lambda x, update, *at: lax.dynamic_update_slice(x, update, at)),
    "gather": Operation(_gather, ("dimension_numbers", "slice_sizes", "mode", "fill_value")),
    "integer_pow": Operation(lax.integer_pow, ("y",)),
    "iota": Operation(lax.broadcasted_iota, ("dtype", "shape", "dimension")),
    "le_to": Operation(lambda a, b: (a <= b) | jnp.isnan(b)),  # The order of sorting, with NaN last.
    "lt_to": Operation(lambda a, b: (a < b) | (jnp.isnan(b) & ~jnp.isnan(a))),
    "pad": Operation(lax.pad, ("padding_config",)),
    "random_bits": Operation(_random_bits, ("bit_width", "shape")),
    "random_fold_in": Operation(lambda key, data: _for_each(jax.random.fold_in, key, data)),
    "random_seed": Operation(
        lambda seed, impl: _for_each(lambda s: jax.random.key(s, impl=impl), seed), ("impl",)
    ),
    "random_split": Operation(
        lambda key, shape: _for_each(lambda k: jax.random.split(k, shape), key), ("shape",)
    ),
    "random_unwrap": Operation(jax.random.key_data),
    "random_wrap": Operation(jax.random.wrap_key_data, ("impl",)),
    "reduce_window_max": _pooling(lax.max, -np.inf),
    "reduce_window_sum": _pooling(lax.add, 0),
    "reshape": Operation(lax.reshape, ("new_sizes", "dimensions")),
    "rev": Operation(lax.rev, ("dimensions",)),
    "round": Operation(lax.round, ("rounding_method",)),
    "scatter": _scatter(lax.scatter),
    "scatter-add": _scatter(lax.scatter_add),
    "slice": Operation(lax.slice, ("start_indices", "limit_indices", "strides")),
    "sort": Operation(lambda *xs, **arguments: lax.sort(xs, **arguments), ("dimension", "num_keys")),
    "split": Operation(lax.split, ("sizes", "axis")),
    "squeeze": Operation(lax.squeeze, ("dimensions",)),
    "stack": Operation(lambda *xs, axis: jnp.stack(xs, axis), ("axis",)),
    "tile": Operation(jnp.tile, ("reps",)),
    "transpose": Operation(lax.transpose, ("permutation",)),
    "unstack": Operation(jnp.unstack, ("axis",)),
}


def written_arguments(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A primitive's settings as JSON. One that the table would drop is refused, not ignored."""
    if name == "pure_callback":
        raise InputError("This policy cannot be saved: it runs Python code, and a saved policy holds none.")
    if name not in OPERATIONS:
        raise InputError(f"This policy cannot be saved: the format has no {name!r} operation.")
    kept = OPERATIONS[name].arguments
    for setting in settings.keys() - kept - _INCIDENTAL:
        if settings[setting] is not None and not setting.startswith("update_"):  # A scatter's name tells.
            raise InputError(f"This policy cannot be saved: the format has no {name!r} with {setting!r}.")
    return {setting: _written(settings[setting]) for setting in kept}


def run(name: str, operands: list[Any], arguments: Mapping[str, Any]) -> list[jax.Array]:
    operation = OPERATIONS[name]
    result = operation.run(*operands, **{key: _read(arguments[key]) for key in operation.arguments})
    return list(result) if isinstance(result, list | tuple) else [result]


def _written(value: Any) -> Any:
    match value:
        case tuple() | np.dtype() if hasattr(value, "name"):  # The tuple is a kind of random key.
            return value.name
        case tuple() | list():
            return [_written(part) for part in value]
        case lax.GatherScatterMode():
            return {"FILL_OR_DROP": "fill"}.get(value.name, value.name.lower())
        case float() | np.floating():
            return {"float": repr(float(value))}  # JSON has no NaN or infinity.
        case np.generic():
            return value.item()
    return value


def _read(value: Any) -> Any:
    if isinstance(value, dict):
        return float(value["float"])
    return tuple(map(_read, value)) if isinstance(value, list) else value
