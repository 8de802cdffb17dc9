"""What a graph's inputs and outputs stand for: observations, recurrent state and the action."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Observation
from jaxrobust.core.errors import InputError, invalid, unknown
from jaxrobust.policies.formats.onnx.graph import Graph, Port
from jaxrobust.policies.formats.onnx.operations import check_elements
from jaxrobust.policies.formats.sb3.spaces import without_ones

MASKS = "action_masks"  # An input of Unity's.
_AFFIXES = re.compile(r"(^|[_.])(in|out|input|output|next|new|prev|old)(?=$|[_.\d])|(?<=^[hc])[0n]$|_")
# Names that settle which of several outputs that fit is the action. The first that any has decides.
_ACTION_NAMES = ("deterministic", r"(^|_)(mean|mu|loc|mode)(_|$)", r"^act|actions?$", "logit|q_?val|prob")
_PASSING = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def size_of(port: Port) -> int | None:
    """For one episode, if the file says."""
    return None if port.shape is None or None in port.shape[-1:] else math.prod(n or 1 for n in port.shape)


def zeros(port: Port) -> jax.Array:
    check_elements(shape := [size or 1 for size in port.shape or ()])
    return jnp.zeros(shape, jax.dtypes.canonicalize_dtype(port.dtype))


def state_pairs(graph: Graph, given: Any, observed: Collection[str]) -> dict[str, str]:
    """Each input that is state, with the output that feeds it: by their names, or else last to last."""
    if given is not None:
        if not isinstance(given, Mapping):
            raise invalid("state", "must be a dict from inputs to outputs, such as {'h_in': 'h_out'}")
        for what, names, ports in ("input", given, graph.inputs), ("output", given.values(), graph.outputs):
            for name in [name for name in names if not (isinstance(name, str) and name in ports)]:
                raise unknown(what, name, ports)
        return dict(given)
    inputs, outputs = [name for name in graph.inputs if name not in (*observed, MASKS)], list(graph.outputs)

    def fits(name: str, output: str) -> bool:
        size = size_of(graph.outputs[output])
        return size in (None, size_of(graph.inputs[name])) and graph.outputs[output].dtype.kind == "f"

    stems = {stem: name for name in outputs if (stem := _stem(name))}
    pairs = {name: stems[_stem(name)] for name in inputs if _stem(name) in stems}
    pairs = {name: output for name, output in pairs.items() if fits(name, output)}
    if not pairs:
        for name, output in zip(reversed(inputs[not observed :]), reversed(outputs[1:]), strict=False):
            if not fits(name, output):
                break
            pairs[name] = output
    return pairs if len(pairs) < min(len(graph.inputs), len(outputs)) else {}


def fed(ports: Mapping[str, Port], observation: Observation) -> dict[str, jax.Array]:
    """A dict's entries go to the inputs of their names. One array is dealt out to the inputs in turn."""
    if isinstance(observation, Mapping):
        if ports.keys() <= observation.keys():
            return {name: _fitted(name, port, observation[name]) for name, port in ports.items()}
        sizes = [size_of(port) for port in ports.values()]
        fitting = [key for key, x in observation.items() if [np.size(x)] == sizes]
        if len(fitting) != 1:
            raise InputError(
                f"The model's inputs are {list(ports)}, but the observation has {list(observation)}."
            )
        observation = observation[fitting[0]]
    value = jnp.asarray(observation)
    if len(ports) == 1:
        return {name: _fitted(name, port, value) for name, port in ports.items()}
    lengths = [size_of(port) or 0 for port in ports.values()]
    if sum(lengths) != value.size or not all(lengths):
        raise InputError(
            f"The model's inputs are {list(ports)}, but the observation is one array of shape {value.shape}. "
            "If some are recurrent state, pair them with their outputs: state={'h_in': 'h_out'}."
        )
    pieces = jnp.split(value.ravel(), np.cumsum(lengths)[:-1])
    return {name: _fitted(name, port, x) for (name, port), x in zip(ports.items(), pieces, strict=True)}


def action_among(names: list[str], fits: Callable[[str], bool], advice: str) -> str:
    fitting = list(filter(fits, names)) if len(names) > 1 else names
    for pattern in _ACTION_NAMES:
        fitting = [name for name in fitting if re.search(pattern, name.lower())] or fitting
    if len(fitting) != 1:
        which = (
            f"Several of its outputs could be the action: {fitting}"
            if fitting
            else f"None of {names} is an action"
        )
        raise InputError(f"{which:.300}. {advice}", about="output")
    return fitting[0]


def scores_behind(graph: Graph, name: str) -> str:
    """The logits from which this value is a choice or probabilities, or else the value itself."""
    producers, scores = {output: node for node in graph.nodes for output in node.outputs}, name
    for _ in graph.nodes:
        if (node := producers.get(name)) is None or node.kind not in (*_PASSING, "ArgMax", "Softmax"):
            break
        name = node.inputs[0]
        scores = scores if node.kind in _PASSING else name
    return scores


def _stem(name: str) -> str:
    return _AFFIXES.sub("", name.lower())


def _fitted(name: str, port: Port, value: Any) -> jax.Array:
    value = jnp.asarray(value).astype(jax.dtypes.canonicalize_dtype(port.dtype))
    if port.shape is None or size_of(port) is None:
        return value.reshape((1,) * (len(port.shape or [0] * (value.ndim + 1)) - value.ndim) + value.shape)
    shape = tuple(size or 1 for size in port.shape)
    if len(shape) > 1 and math.prod(shape[1:]) == value.size:  # It may have been exported for a larger batch.
        shape = (1, *shape[1:])
    if value.ndim == 3 and value.shape != shape[-3:] == (value.shape[-1], *value.shape[:-1]):
        value = jnp.moveaxis(value, -1, 0)  # An image with its colours last.
    own, given = without_ones(shape), without_ones(value.shape)
    if math.prod(shape) != value.size or (own != given and min(len(own), len(given)) > 1):
        raise InputError(
            f"The model's input {name!r} has the shape {shape}, but the observation has {value.shape}."
        )
    return value.reshape(shape)
