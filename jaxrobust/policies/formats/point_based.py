"""The archive that a point-based olfactory agent saves."""

from jaxrobust.policies.formats.protocol import Format
from jaxrobust.policies.olfactory.point_based_agent import load_point_based

FORMAT = Format(
    "a point-based agent's .npz",
    holds=lambda path: path.suffix == ".npz",
    read=lambda path, request: load_point_based(path, request.adapter),
)
