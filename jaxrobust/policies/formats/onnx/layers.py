"""ONNX's operations for neural networks: activations, and dense, convolutional and recurrent layers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn

from jaxrobust.policies.formats.onnx.operations import Node, Operation

_product = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)
_GATES = {"Relu": nn.relu, "Sigmoid": nn.sigmoid, "Tanh": jnp.tanh}


def _matmul(a: Any, b: Any, transposed: bool = False) -> jax.Array:
    """A batch of one is multiplied as a vector, so that all lanes together make one plain matrix product."""
    if b.ndim != 2:
        return _product(a, b)
    rows = a.reshape(-1) if a.size == a.shape[-1] else a
    product = jnp.tensordot(rows, b, ((-1,), (int(transposed),)), precision=lax.Precision.HIGHEST)
    return product.reshape(*a.shape[:-1], -1)


def _gemm(node: Node, a: Any, b: Any, c: Any = None) -> jax.Array:
    def scaled(x: Any, name: str) -> Any:
        return x if node.get(name, 1) == 1 else x * node.get(name)

    product = scaled(_matmul(a.T if node.get("transA") else a, b, bool(node.get("transB"))), "alpha")
    return product if c is None else product + scaled(c, "beta")


def _softmax(function: Callable[..., jax.Array]) -> Operation:
    def run(node: Node, x: Any) -> jax.Array:
        if node.opset >= 13:
            return function(x, axis=node.get("axis", -1))
        return function(x, axis=tuple(range(node.get("axis", 1) % x.ndim, x.ndim)))

    return run


def _standardised(node: Node, x: Any, first_axis: int, centres: bool = True) -> jax.Array:
    axes = tuple(range(first_axis % x.ndim, x.ndim))
    x = x - x.mean(axes, keepdims=True) if centres else x
    return x * lax.rsqrt((x * x).mean(axes, keepdims=True) + node.get("epsilon", 1e-5))


def _by_channel(x: Any, values: Any) -> Any:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _batch_norm(node: Node, x: Any, scale: Any, bias: Any, mean: Any, variance: Any) -> jax.Array:
    node.refuse(training_mode=node.get("training_mode") or len(node.outputs) > 1)
    factor = scale / jnp.sqrt(variance + node.get("epsilon", 1e-5))
    return (x - _by_channel(x, mean)) * _by_channel(x, factor) + _by_channel(x, bias)


def _group_norm(node: Node, x: Any, scale: Any, bias: Any) -> jax.Array:
    groups = x.reshape(len(x), node.get("num_groups", x.shape[1]), -1)
    scale, bias = (_by_channel(x, jnp.repeat(each, x.shape[1] // each.size)) for each in (scale, bias))
    return _standardised(node, groups, 2).reshape(x.shape) * scale + bias


def _dropout(node: Node, x: Any, ratio: Any = None, training: Any = None) -> Any:
    node.refuse(training_mode=any(node.whole(training) or ()))
    return x


def _window(node: Node, x: Any, kernel: Any) -> tuple[list[int], list[int], list[tuple[int, int]]]:
    """Its strides, dilations and padding."""
    count, mode = x.ndim - 2, node.get("auto_pad", "NOTSET")
    strides, dilations = node.get("strides", [1] * count), node.get("dilations", [1] * count)
    if mode.startswith("SAME"):
        spans = (np.array(kernel) - 1) * dilations + 1
        return (
            strides,
            dilations,
            lax.padtype_to_pads(x.shape[2:], spans, strides, mode.removesuffix("_UPPER")),
        )
    pads = node.get("pads", [0] * 2 * count)
    return strides, dilations, list(zip(pads[:count], pads[count:], strict=True))


def _convolution(node: Node, x: Any, kernel: Any, bias: Any = None) -> jax.Array:
    strides, dilations, pads = _window(node, x, kernel.shape[2:])
    y = lax.conv_general_dilated(
        x, kernel, strides, pads, None, dilations, None, node.get("group", 1), precision="highest"
    )
    return y if bias is None else y + _by_channel(x, bias)


def _pool(node: Node, x: Any) -> jax.Array:
    kernel = node.get("kernel_shape")
    strides, dilations, pads = _window(node, x, kernel)
    node.refuse(Indices=any(node.outputs[1:]))
    overhangs = [0] * len(pads)  # With `ceil_mode`, a last window that begins inside may end outside.
    for axis, (before, after) in enumerate(pads) if node.get("ceil_mode") else ():
        room = x.shape[2 + axis] + before + after - (kernel[axis] - 1) * dilations[axis] - 1
        extra = -room % strides[axis]
        overhangs[axis] = extra if room + extra < x.shape[2 + axis] + before else 0

    def reduced(values: Any, start: float, combine: Any, pads: Any) -> jax.Array:
        padding = [(0, 0)] * 2 + [(a, b + extra) for (a, b), extra in zip(pads, overhangs, strict=True)]
        return lax.reduce_window(
            values, start, combine, (1, 1, *kernel), (1, 1, *strides), padding, None, (1, 1, *dilations)
        )

    if node.kind == "MaxPool":
        return reduced(x, -math.inf, lax.max, pads)
    counted = jnp.pad(jnp.ones_like(x), [(0, 0)] * 2 + pads, constant_values=node.get("count_include_pad", 0))
    return reduced(x, 0.0, lax.add, pads) / reduced(counted, 0.0, lax.add, [(0, 0)] * len(pads))


def _lstm_step(node: Node, gates: Any, x: Any, state: Any, weights: Any, bias: Any) -> Any:
    enter, leave, forget, new = jnp.split(x + _matmul(state[0], weights, True) + bias, 4, -1)
    cell = gates[0](forget) * state[1] + gates[0](enter) * gates[1](new)
    return gates[0](leave) * gates[2](cell), cell


def _gru_step(node: Node, gates: Any, x: Any, state: Any, weights: Any, bias: Any) -> Any:
    [hidden], (update, reset, new) = state, jnp.split(x, 3, -1)
    own = jnp.split(_matmul(hidden, weights, True) + bias, 3, -1)
    update, reset, last = gates[0](update + own[0]), gates[0](reset + own[1]), slice(-hidden.shape[-1], None)
    new += (
        reset * own[2]
        if node.get("linear_before_reset")
        else _matmul(reset * hidden, weights[last], True) + bias[last]
    )
    return ((1 - update) * gates[1](new) + update * hidden,)


def _rnn_step(node: Node, gates: Any, x: Any, state: Any, weights: Any, bias: Any) -> Any:
    return (gates[0](x + _matmul(state[0], weights, True) + bias),)


def _recurrent(step: Callable[..., Any], states: int, *activations: str) -> Operation:
    def run(
        node: Node, x: Any, inward: Any, onward: Any, bias: Any = None, lengths: Any = None, *given: Any
    ) -> Any:
        names, count = node.get("activations", activations * len(inward)), len(activations)
        node.refuse(
            activations=not _GATES.keys() >= set(names),
            sequence_lens=set(node.whole(lengths) or ()) - {len(x)},
            P=any(each is not None for each in given[states:]),
            **{name: node.get(name) for name in ("clip", "input_forget", "layout")},
        )
        bias = jnp.zeros((len(inward), 2 * inward.shape[1])) if bias is None else bias
        zeros = jnp.zeros((len(inward), x.shape[1], onward.shape[2]))
        first = [zeros if each is None else jnp.asarray(each) for each in (*given, None, None)[:states]]

        def one_way(way: int) -> tuple[jax.Array, ...]:
            gates, biases = [_GATES[name] for name in names[way * count :]], jnp.split(bias[way], 2)

            def advance(state: Any, value: jax.Array) -> Any:
                state = step(node, gates, value, state, onward[way], biases[1])
                return state, state[0]

            state = tuple(each[way] for each in first)
            if x.shape[:2] == (1, 1):  # As vectors, since axes of length one slow a CPU's loops down.
                inputs = _matmul(x.ravel(), inward[way], True) + biases[0]
                state, hidden = advance([each.ravel() for each in state], inputs)
                return hidden[None, None], *(each[None] for each in state)
            inputs = _matmul(x, inward[way], True) + biases[0]
            state, hidden = lax.scan(
                advance, state, inputs, reverse=way == 1 or node.get("direction") == "reverse"
            )
            return hidden, *state

        hidden, *last = zip(*map(one_way, range(len(inward))), strict=True)
        return jnp.stack(hidden, 1), *map(jnp.stack, last)

    return run


LAYERS: dict[str, Operation] = {
    "Celu": lambda node, x: nn.celu(x, node.get("alpha", 1.0)),
    "Elu": lambda node, x: nn.elu(x, node.get("alpha", 1.0)),
    "Erf": lambda node, x: lax.erf(x),
    "Gelu": lambda node, x: nn.gelu(x, approximate=node.get("approximate") == "tanh"),
    "HardSigmoid": lambda node, x: jnp.clip(node.get("alpha", 0.2) * x + node.get("beta", 0.5), 0, 1),
    "HardSwish": lambda node, x: nn.hard_swish(x),
    "LeakyRelu": lambda node, x: nn.leaky_relu(x, node.get("alpha", 0.01)),
    "LogSoftmax": _softmax(nn.log_softmax),
    "Mish": lambda node, x: nn.mish(x),
    "PRelu": lambda node, x, slope: jnp.where(x < 0, slope * x, x),
    "Relu": lambda node, x: nn.relu(x),
    "Selu": lambda node, x: node.get("gamma", 1.05070102) * nn.elu(x, node.get("alpha", 1.67326319)),
    "Sigmoid": lambda node, x: nn.sigmoid(x),
    "Softmax": _softmax(nn.softmax),
    "Softplus": lambda node, x: nn.softplus(x),
    "Softsign": lambda node, x: nn.soft_sign(x),
    "Swish": lambda node, x: x * nn.sigmoid(node.get("alpha", 1.0) * x),
    "ThresholdedRelu": lambda node, x: jnp.where(x > node.get("alpha", 1.0), x, 0),
    "Einsum": lambda node, *operands: jnp.einsum(node.get("equation"), *operands, precision="highest"),
    "Gemm": _gemm,
    "MatMul": lambda node, a, b: _matmul(a, b),
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LayerNormalization": lambda node, x, scale, bias=None: (
        _standardised(node, x, node.get("axis", -1)) * scale + (0 if bias is None else bias)
    ),
    "LpNormalization": lambda node, x: (
        x / jnp.linalg.norm(x, node.get("p", 2), node.get("axis", -1), keepdims=True)
    ),
    "RMSNormalization": lambda node, x, scale: (
        _standardised(node, x, node.get("axis", -1), centres=False) * scale
    ),
    "Dropout": _dropout,
    "Conv": _convolution,
    "AveragePool": _pool,
    "MaxPool": _pool,
    "GlobalAveragePool": lambda node, x: x.mean(tuple(range(2, x.ndim)), keepdims=True),
    "GlobalMaxPool": lambda node, x: x.max(tuple(range(2, x.ndim)), keepdims=True),
    "GRU": _recurrent(_gru_step, 1, "Sigmoid", "Tanh"),
    "LSTM": _recurrent(_lstm_step, 2, "Sigmoid", "Tanh", "Tanh"),
    "RNN": _recurrent(_rnn_step, 1, "Tanh"),
}
