"""ONNX files as compiled, differentiable policies."""

from pathlib import Path

from jaxrobust.core.paths import check_size, reading
from jaxrobust.policies.formats.onnx.actor import as_policy
from jaxrobust.policies.formats.onnx.graph import MAX_BYTES, read_graph
from jaxrobust.policies.formats.protocol import Format, Request
from jaxrobust.policies.policy import AnyPolicy
from jaxrobust.policies.situation import check_fit


def _read(path: Path, request: Request) -> AnyPolicy:
    with reading(path, "an ONNX model"):
        check_size("It", path.stat().st_size, MAX_BYTES)
        policy = as_policy(*read_graph(path.read_bytes(), path.parent), request, path.stem)
        if request.adapter:
            check_fit(policy, request.adapter, request.params)
    return policy


def _holds(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and path.is_file()


FORMAT = Format("an ONNX file", _holds, _read, options=("output", "state"))
