"""The output folders of Stable Learning Control's LAC and SAC, read without its code or its pickle."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.core.gymnax import spaces
from jaxrobust.core.paths import check_size, reading
from jaxrobust.envs.registry import resolve, without_module
from jaxrobust.policies.formats.protocol import Format, Request, SavedEnvironment
from jaxrobust.policies.formats.sb3.algorithms import check_widths, read_linear, read_stack
from jaxrobust.policies.formats.sb3.network import ACTIVATIONS, Actor, Network, as_agent
from jaxrobust.policies.formats.sb3.spaces import SavedSpace, check_observations
from jaxrobust.policies.formats.settings import read_json
from jaxrobust.policies.formats.tensors import MAX_WEIGHT_BYTES, Tensors
from jaxrobust.policies.policy import AnyPolicy

_KIND = "an output folder of Stable Learning Control"
_WEIGHTS, _MAX_CONFIG_BYTES = "model_state.pt", 1 << 20


def _run_of(path: Path) -> Path | None:
    """The output folder, from itself or from a folder or file inside it that leads to the weights."""
    if any((path / name).is_dir() for name in ("torch_save", "tf2_save")):
        return path
    inside = [folder.parent for folder in (path, *path.parents[:3]) if folder.name == "torch_save"]
    return inside[0] if inside and (path.name == _WEIGHTS or (path / _WEIGHTS).is_file()) else None


def _read(path: Path, request: Request) -> AnyPolicy:
    run, config = _run_of(path) or path, _config(path)
    file = path if path.is_file() else (run / "torch_save" if path == run else path) / _WEIGHTS
    adapter, params = (
        (request.adapter, request.params) if request.adapter else resolve(*_environment(path).make())
    )
    actions = adapter.action_space(adapter.default_params)
    with reading(path, _KIND):
        if not (run / "torch_save").is_dir():
            raise InputError("It was trained with TensorFlow. Export its actor to ONNX, and give that file.")
        check_size(_WEIGHTS, file.stat().st_size, MAX_WEIGHT_BYTES)
        tensors, options = Tensors(file.read_bytes()), config.get("ac_kwargs") or {}
        hidden = read_stack(tensors, "ac.pi.net")
        mean, log_std = (read_linear(tensors, f"ac.pi.{name}_layer") for name in ("mu", "log_std"))
        for name in [name for name in tensors.names if name.startswith("ac.pi.")]:
            raise InputError(f"Its actor has the tensor {name!r}, which is no part of LAC's or SAC's own.")
        entries = ((None, SavedSpace("Box", (len([*hidden, mean][0]["weight"]),))),)
        space = SavedSpace("Box", mean["bias"].shape)
        for last in mean, log_std:
            check_widths(entries, [*hidden, last], space, {}, [])
        check_observations(entries, adapter.observation_space(params))
        if not isinstance(actions, spaces.Box) or np.prod(actions.shape) != space.size:
            raise InputError(f"The agent's actions are {space}, which {adapter.name} does not take.")
        network = Network(
            entries, _activation(options, "activation"), _activation(options, "output_activation")
        )
    low, high = (np.broadcast_to(bound, actions.shape).ravel() for bound in (actions.low, actions.high))
    weights = {"hidden": hidden, "output": mean, "log_std": log_std, "low": low, "high": high}
    actor = Actor(network, space, tuple(actions.shape), squashed=True, sampling="network_std")
    return as_agent(actor, weights, run.absolute().name)


def _config(path: Path) -> dict[str, Any]:
    with reading(file := (_run_of(path) or path) / "config.json", "Stable Learning Control's configuration"):
        return dict(read_json(file, _MAX_CONFIG_BYTES))


def _activation(options: dict[str, Any], setting: str) -> str:
    given = options.get(setting, "ReLU")
    given = given.get("actor", "ReLU") if isinstance(given, dict) else given
    names = {name.lower(): name for name in ACTIVATIONS} | {"none": "Identity"}
    if (name := str(given).rpartition(".")[2].strip("'>").lower()) not in names:
        raise InputError(
            f"Its {setting}, {given!s:.100}, cannot be reproduced. These can: {', '.join(ACTIVATIONS)}."
        )
    return names[name]


def _environment(path: Path) -> SavedEnvironment:
    if not isinstance(name := _config(path).get("env"), str):
        raise InputError(f"{path} does not say which environment it is for, so give one.", about="env")
    return SavedEnvironment(without_module(name), {}, {})


def _numbered(run: Path) -> list[tuple[int, Path]]:
    folders = [file.parent for file in run.glob(f"torch_save/checkpoints/iter*/{_WEIGHTS}")]
    return [(int(match[1]), x) for x in folders if (match := re.fullmatch(r"iter(\d+)", x.name))]


FORMAT = Format(_KIND, lambda path: _run_of(path) is not None, _read, _environment, _numbered)
