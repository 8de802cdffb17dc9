"""ONNX's operations on elements and on shapes. Each takes its node, and then its operands."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.errors import InputError

MAX_ELEMENTS = 1 << 28  # In any one array.
_MOST_MADE_IN_NUMPY = 4096

Operation = Callable[..., Any]  # A tuple stands for several results, and a list for a sequence.


class Node(NamedTuple):
    kind: str
    inputs: tuple[str, ...]  # One that is left out has no name.
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    opset: int
    xp: Any = jnp  # NumPy, if its operands are known.

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def whole(self, operand: Any, name: str = "") -> Any:
        """A list of whole numbers, or None. Early opsets have an attribute in place of the operand."""
        value = self.get(name) if operand is None else operand
        if isinstance(value, jax.Array):
            raise InputError(
                f"Its {self.kind} has a shape that depends on its input, which is not supported."
            )
        return None if value is None else np.ravel(value).astype(np.int64).tolist()

    def refuse(self, **unsupported: Any) -> None:
        for name in [name for name, is_used in unsupported.items() if is_used]:
            raise InputError(f"Its {self.kind} has a setting of {name} that is not supported.")

    def making(self, shape: Iterable[int]) -> Any:
        """The library for a new array of this shape. JAX takes no memory for it until it runs."""
        return self.xp if check_elements(shape) <= _MOST_MADE_IN_NUMPY else jnp


def check_elements(shape: Iterable[int]) -> int:
    if (count := math.prod(shape)) > MAX_ELEMENTS:
        raise InputError(f"It has an array of more than {MAX_ELEMENTS:,} numbers.")
    return count


def _plain(name: str) -> Operation:
    return lambda node, *operands: getattr(node.xp, name)(*operands)


def _folded(name: str) -> Operation:
    return lambda node, *operands: functools.reduce(getattr(node.xp, name), operands)


def _reduction(reduce: Callable[..., Any]) -> Operation:
    def run(node: Node, x: Any, axes: Any = None) -> Any:
        axes = node.whole(axes, "axes")
        if not axes and node.get("noop_with_empty_axes"):
            return x
        return reduce(node.xp, x, axis=tuple(axes) if axes else None, keepdims=bool(node.get("keepdims", 1)))

    return run


def _position(name: str) -> Operation:
    def run(node: Node, x: Any) -> Any:
        node.refuse(select_last_index=node.get("select_last_index"))
        options = {"axis": node.get("axis", 0), "keepdims": bool(node.get("keepdims", 1))}
        # A NaN gives an invalid choice, not a plausible one.
        return node.xp.where(node.xp.isnan(x).any(**options), -1, getattr(node.xp, name)(x, **options))

    return run


def _cast(node: Node, x: Any, dtype: Any) -> Any:
    return x.astype(dtype if isinstance(x, np.ndarray) else jax.dtypes.canonicalize_dtype(dtype))


def _divide(node: Node, a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else node.xp.sign(a) * node.xp.sign(b) * (abs(a) // abs(b))


def _power(node: Node, x: Any, power: Any) -> Any:
    """A whole power has a gradient at negative numbers too."""
    is_whole = isinstance(power, np.ndarray) and power.ndim == 0 and power % 1 == 0 and 0 <= power < 64
    return _cast(node, x ** (int(power) if is_whole else power), x.dtype)


def _clip(node: Node, x: Any, low: Any = None, high: Any = None) -> Any:
    low, high = node.get("min", low), node.get("max", high)
    x = x if low is None else node.xp.where(x < low, low, x)
    return x if high is None else node.xp.where(x > high, high, x)


def _reshape(node: Node, x: Any, shape: Any) -> Any:
    copies = not node.get("allowzero")
    return x.reshape(
        [x.shape[n] if copies and not size else size for n, size in enumerate(node.whole(shape))]
    )


def _slice(
    node: Node, x: Any, starts: Any = None, ends: Any = None, axes: Any = None, steps: Any = None
) -> Any:
    starts, index = node.whole(starts, "starts"), [slice(None)] * x.ndim
    axes, steps = node.whole(axes, "axes") or range(len(starts)), node.whole(steps) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, node.whole(ends, "ends"), steps, strict=True):
        start, stop, step = slice(start, end, step).indices(x.shape[axis])
        index[axis] = slice(start, None if stop < 0 else stop, step)
    return x[tuple(index)]


def _split(node: Node, x: Any, sizes: Any = None) -> tuple[Any, ...]:
    axis, count = node.get("axis", 0), len(node.outputs)
    sizes = node.whole(sizes, "split") or [math.ceil(x.shape[axis] / count)] * count
    return tuple(node.xp.split(x, np.cumsum(sizes[:-1], dtype=int), axis))


def _split_to_sequence(node: Node, x: Any, sizes: Any = None) -> list[Any]:
    axis, whole = node.get("axis", 0), node.whole(sizes) or [1]
    cuts = (
        np.cumsum(whole[:-1], dtype=int) if np.ndim(sizes) else np.arange(whole[0], x.shape[axis], whole[0])
    )
    pieces = node.xp.split(x, cuts, axis)
    return (
        [piece.squeeze(axis) for piece in pieces] if sizes is None and not node.get("keepdims", 1) else pieces
    )


def _gather(node: Node, x: Any, indices: Any) -> Any:
    if isinstance(indices, np.ndarray) and not indices.ndim:  # Far quicker than a gather.
        return x[(slice(None),) * (node.get("axis", 0) % x.ndim) + (int(indices),)]
    return node.xp.take(x, indices, node.get("axis", 0))


def _scatter(node: Node, x: Any, indices: Any, updates: Any) -> Any:
    node.refuse(reduction=node.get("reduction", "none") != "none")
    return jnp.asarray(x).at[tuple(node.xp.moveaxis(indices, -1, 0))].set(updates)


def _expand(node: Node, x: Any, shape: Any) -> Any:
    shape = np.broadcast_shapes(x.shape, tuple(node.whole(shape)))
    return node.making(shape).broadcast_to(x, shape)


def _filled(node: Node, shape: Any) -> Any:
    value = node.get("value", np.zeros((), np.float32)).reshape(())
    return node.making(shape := node.whole(shape)).broadcast_to(value, shape)


def _range(node: Node, start: Any, limit: Any, delta: Any) -> Any:
    node.whole(limit)
    count = max(math.ceil((limit.item() - start.item()) / delta.item()), 0)
    return _cast(node, start + delta * node.making([count]).arange(count), start.dtype)


def _one_hot(node: Node, indices: Any, depth: Any, values: Any) -> Any:
    [depth] = node.whole(depth)
    codes = jax.nn.one_hot(
        jnp.where(indices < 0, indices + depth, indices).astype(int),
        depth,
        dtype=bool,
        axis=node.get("axis", -1),
    )
    return jnp.where(codes, values[1], values[0])


def _pad(node: Node, x: Any, pads: Any = None, value: Any = None, axes: Any = None) -> Any:
    pads, widths, mode = node.whole(pads, "pads"), [(0, 0)] * x.ndim, node.get("mode", "constant")
    for axis, *width in zip(
        node.whole(axes) or range(x.ndim), *np.reshape(pads, (2, -1)).tolist(), strict=True
    ):
        widths[axis] = tuple(width)
    options = {"constant_values": node.get("value", 0) if value is None else value.reshape(())}
    return jnp.pad(x, widths, mode, **(options if mode == "constant" else {}))


_PLAIN = {
    **{
        name: name.lower()
        for name in ("Abs", "Add", "Atan", "Ceil", "Cos", "Equal", "Exp", "Floor", "Greater")
    },
    **{
        name: name.lower() for name in ("IsNaN", "Less", "Log", "Round", "Sign", "Sin", "Sqrt", "Tan", "Tanh")
    },
    **{name: f"logical_{name.lower()}" for name in ("And", "Not", "Or", "Xor")},
    **{"GreaterOrEqual": "greater_equal", "LessOrEqual": "less_equal", "Mul": "multiply", "Neg": "negative"},
    **{"Reciprocal": "reciprocal", "Sub": "subtract", "Where": "where"},
}

OPERATIONS: dict[str, Operation] = {
    **{kind: _plain(name) for kind, name in _PLAIN.items()},
    "Max": _folded("maximum"),
    "Min": _folded("minimum"),
    "Sum": _folded("add"),
    "Mean": lambda node, *operands: sum(operands) / len(operands),
    "Div": _divide,
    "Mod": lambda node, a, b: (node.xp.fmod if node.get("fmod") else node.xp.mod)(a, b),
    "Pow": _power,
    "Clip": _clip,
    "ArgMax": _position("argmax"),
    "ArgMin": _position("argmin"),
    "ReduceL1": _reduction(lambda xp, x, **how: abs(x).sum(**how)),
    "ReduceL2": _reduction(lambda xp, x, **how: xp.sqrt((x * x).sum(**how))),
    "ReduceLogSumExp": _reduction(lambda xp, x, **how: jax.nn.logsumexp(x, **how)),
    "ReduceMax": _reduction(lambda xp, x, **how: x.max(**how)),
    "ReduceMean": _reduction(lambda xp, x, **how: x.mean(**how)),
    "ReduceMin": _reduction(lambda xp, x, **how: x.min(**how)),
    "ReduceProd": _reduction(lambda xp, x, **how: x.prod(**how)),
    "ReduceSum": _reduction(lambda xp, x, **how: x.sum(**how)),
    "ReduceSumSquare": _reduction(lambda xp, x, **how: (x * x).sum(**how)),
    "Cast": lambda node, x: _cast(node, x, node.get("to")),
    "CastLike": lambda node, x, like: _cast(node, x, like.dtype),
    "Identity": lambda node, x: x,
    "Shape": lambda node, x: np.array(x.shape[node.get("start") : node.get("end")], np.int64),
    "Size": lambda node, x: np.array(x.size, np.int64),
    "Reshape": _reshape,
    "Flatten": lambda node, x: x.reshape(math.prod(x.shape[: node.get("axis", 1)]), -1),
    "Squeeze": lambda node, x, axes=None: x.squeeze(tuple(node.whole(axes, "axes") or ()) or None),
    "Unsqueeze": lambda node, x, axes=None: node.xp.expand_dims(x, node.whole(axes, "axes")),
    "Transpose": lambda node, x: node.xp.transpose(x, node.get("perm")),
    "Concat": lambda node, *operands: node.xp.concatenate(operands, node.get("axis")),
    "Slice": _slice,
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "SequenceAt": lambda node, sequence, position: sequence[node.whole(position)[0]],
    "Gather": _gather,
    "GatherElements": lambda node, x, indices: node.xp.take_along_axis(x, indices, node.get("axis", 0)),
    "ScatterND": _scatter,
    "Expand": _expand,
    "Tile": lambda node, x, times: node.making([x.size, *node.whole(times)]).tile(x, node.whole(times)),
    "ConstantOfShape": _filled,
    "Range": _range,
    "OneHot": _one_hot,
    "Pad": _pad,
}
