"""An ONNX graph: read as data, and run by JAX. Shapes and other small constants are worked out in NumPy."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import DAMAGE, check_size
from jaxrobust.policies.formats.onnx.layers import LAYERS
from jaxrobust.policies.formats.onnx.operations import OPERATIONS, Node, check_elements

MAX_BYTES, MAX_NODES = 1 << 30, 20_000
_KNOWN = OPERATIONS | LAYERS
_OPSETS = range(7, 28)
_MOST_IN_NUMPY = 256  # Elements of an operation's operands.

Weights = dict[str, Any]


class Port(NamedTuple):
    """An input or an output, as the file declares it."""

    shape: tuple[int | None, ...] | None
    dtype: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    nodes: Sequence[Node]
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    constants: Mapping[str, np.ndarray]

    def needed(self, names: Iterable[str]) -> tuple[list[Node], set[str]]:
        """The nodes and the values that these depend on."""
        nodes, values = [], set(names)
        for node in reversed(self.nodes):
            if values.intersection(node.outputs):
                nodes.append(node)
                values.update(name for each in _within([node]) for name in each.inputs if name)
                values.update(name for branch in _branches(node) for name in branch.outputs)
        return nodes[::-1], values

    def unknown_operations(self, names: Iterable[str]) -> list[str]:
        return sorted({node.kind for node in _within(self.needed(names)[0])} - _KNOWN.keys() - {"If"})

    def check_operations(self, names: Iterable[str]) -> None:
        if unknown := self.unknown_operations(names):
            draws = any(kind.startswith(("Random", "Multinomial", "Bernoulli")) for kind in unknown)
            advice = " It samples its action: use the output with the greedy one, or export that." * draws
            raise InputError(
                f"It has the operation {', '.join(unknown):.200}, which is not supported.{advice}"
            )

    def run(self, given: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
        """The named values, from the weights and the inputs."""
        values = {**self.constants, **given}
        for node in self.needed(names)[0]:
            operands = [values[name] if name else None for name in node.inputs]
            results = _chosen(node, operands[0], values) if node.kind == "If" else _computed(node, operands)
            values.update(zip(node.outputs, results, strict=False))
        return [values[name] for name in names]


def read_graph(payload: bytes, folder: Path | None) -> tuple[Graph, Weights]:
    """`folder` may hold tensors that the file keeps outside itself."""
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ModuleNotFoundError:
        raise InputError('Reading ONNX and PyTorch models needs: pip install "jaxrobust[onnx]".') from None
    try:
        model = onnx.load_model_from_string(payload)
    except DecodeError:
        raise ValueError("it cannot be parsed") from None
    versions = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
    if not (model.graph.output and versions):
        raise ValueError("it has no graph")
    if versions[0] not in _OPSETS:
        raise InputError(
            f"It has opset {versions[0]}. Those from {_OPSETS[0]} to {_OPSETS[-1]} are supported."
        )
    graph = _Reader(onnx, versions[0], folder).graph(model.graph, set())
    # Weights are arguments of the compiled program, which other files of the same form can then share.
    weights = {name: x for name, x in graph.constants.items() if x.dtype.kind == "f" and x.size > 1}
    constants = {name: x for name, x in graph.constants.items() if name not in weights}
    return dataclasses.replace(graph, constants=constants), weights


class _Reader:
    def __init__(self, onnx: Any, opset: int, folder: Path | None) -> None:
        self._onnx, self._opset, self._folder, self._nodes, self._bytes = onnx, opset, folder, 0, 0

    def graph(self, proto: Any, outer: set[str]) -> Graph:
        self._nodes += len(proto.node)
        if self._nodes > MAX_NODES:
            raise InputError(f"It has more than {MAX_NODES:,} operations.")
        constants = {tensor.name: self._tensor(tensor) for tensor in proto.initializer}
        inputs = {port.name: self._port(port) for port in proto.input if port.name not in constants}
        nodes, defined = [], {"", *outer, *constants, *inputs}
        for each in proto.node:
            for name in [name for name in each.input if name not in defined]:
                raise ValueError(f"{name!r:.60} is used before it is computed, or depends on itself")
            kind = each.op_type if each.domain in ("", "ai.onnx") else f"{each.domain}.{each.op_type}"
            attributes = {x.name: self._attribute(x, defined) for x in each.attribute}
            if kind == "Constant":
                [value] = attributes.values()
                constants[each.output[0]] = _single_precision(np.asarray(value))
            else:
                nodes.append(Node(kind, tuple(each.input), tuple(each.output), attributes, self._opset))
            defined.update(each.output)
        for name in [port.name for port in proto.output if port.name not in defined]:
            raise ValueError(f"its output {name!r:.60} is never computed")
        return Graph(nodes, inputs, {port.name: self._port(port) for port in proto.output}, constants)

    def _attribute(self, proto: Any, defined: set[str]) -> Any:
        value = self._onnx.helper.get_attribute_value(proto)
        if isinstance(value, self._onnx.GraphProto):
            return self.graph(value, defined)
        if proto.name == "to":
            return self._dtype(value)
        return self._tensor(value) if isinstance(value, self._onnx.TensorProto) else _text(value)

    def _port(self, proto: Any) -> Port:
        tensor = proto.type.tensor_type
        shape = tuple(size.dim_value if size.dim_value > 0 else None for size in tensor.shape.dim)
        return Port(shape if tensor.HasField("shape") else None, self._dtype(tensor.elem_type or 1))

    def _dtype(self, code: int) -> np.dtype:
        return _single_precision(np.zeros((), self._onnx.helper.tensor_dtype_to_np_dtype(code))).dtype

    def _tensor(self, proto: Any) -> np.ndarray:
        check_elements(proto.dims)
        if proto.data_location == proto.EXTERNAL:
            proto.raw_data = self._external({entry.key: entry.value for entry in proto.external_data})
            proto.data_location = proto.DEFAULT
        return _single_precision(self._onnx.numpy_helper.to_array(proto))

    def _external(self, place: Mapping[str, str]) -> bytes:
        file = self._folder and (self._folder / place["location"]).resolve()
        if not (self._folder and file and file.is_relative_to(self._folder.resolve())):
            raise InputError(f"It keeps weights in {place['location']!r:.100}, outside its own folder.")
        if not file.is_file():
            raise InputError(f"It keeps its weights in {place['location']!r:.100}, which is not beside it.")
        offset = int(place.get("offset", 0))
        self._bytes += (length := int(place.get("length", file.stat().st_size - offset)))
        if min(offset, length) < 0:
            raise ValueError("its weights lie outside their file")
        check_size("With its weights, it", self._bytes, MAX_BYTES)
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)


def _single_precision(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind in "OSUc":
        raise InputError(f"It has a tensor of {array.dtype}. Only real numbers are supported.")
    return array if array.dtype.kind in "biu" else array.astype(np.float32, copy=False)


def _text(value: Any) -> Any:
    return (
        list(map(_text, value))
        if isinstance(value, list)
        else value.decode()
        if isinstance(value, bytes)
        else value
    )


def _branches(node: Node) -> list[Graph]:
    return [value for value in node.attributes.values() if isinstance(value, Graph)]


def _within(nodes: Iterable[Node]) -> Iterator[Node]:
    """These, and all in their branches."""
    for node in nodes:
        yield node
        for branch in _branches(node):
            yield from _within(branch.nodes)


def _computed(node: Node, operands: list[Any]) -> list[Any]:
    arrays = jax.tree.leaves(operands)
    is_small = (
        all(isinstance(x, np.ndarray) for x in arrays) and sum(x.size for x in arrays) <= _MOST_IN_NUMPY
    )
    try:
        with np.errstate(all="ignore"):
            results = _KNOWN[node.kind](node._replace(xp=np if is_small else jnp), *operands)
    except InputError:
        raise
    except DAMAGE as error:
        raise ValueError(f"the {node.kind} that gives {node.outputs[0]!r:.40} fails: {error}") from error
    results = [
        np.asarray(x) if isinstance(x, np.generic) else x
        for x in (results if isinstance(results, tuple) else [results])
    ]
    for result in jax.tree.leaves(results):
        check_elements(result.shape)
    return results


def _chosen(node: Node, condition: Any, values: Mapping[str, Any]) -> list[Any]:
    """Both branches run, unless the condition is known, as one on a shape is."""
    branches = node.attributes["then_branch"], node.attributes["else_branch"]
    if isinstance(condition, np.ndarray):
        branch = branches[not condition.item()]
        return branch.run(values, list(branch.outputs))
    pairs = zip(*(branch.run(values, list(branch.outputs)) for branch in branches), strict=True)
    return [jnp.where(condition.reshape(()), *pair) for pair in pairs]
