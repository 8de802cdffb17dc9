"""Reads the `Env-*` folders that olfactory-navigation saves."""

import json
import os
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import expanded
from jaxrobust.envs.olfactory.frames import open_plume

MAX_BYTES = 2**20
COPIED = ("shape", "margins", "source_radius", "layers", "interpolation_method", "boundary_condition")
NEEDED = ("data_source_position", "data_shape", "start_type")


def saved_arguments(folder: str | os.PathLike[str], data: Any) -> dict[str, Any]:
    """The arguments that make the saved environment again."""
    path = expanded(folder)
    path = path if path.is_file() else path / "METADATA.json"
    saved = _read_metadata(path)
    if missing := [key for key in COPIED + NEEDED if key not in saved]:
        raise InputError(f"{path} is not a saved environment: it lacks {', '.join(missing)}.")
    data = _find_data(path, saved.get("data_file_path")) if data is None else data
    stored_size = next(iter(open_plume("data", data, saved["layers"]).values())).shape[1:]
    return {
        **{key: saved[key] for key in COPIED},
        "data": data,
        "data_source_position": _stored_source(saved, stored_size),
        "start_zone": _start_zone(path, str(saved["start_type"])),
        "odor_present_threshold": saved.get("odor_present_threshold", 0.0),
    }


def _stored_source(saved: dict[str, Any], stored_size: tuple[int, ...]) -> Any:
    """The source's cell in the plume as it is stored, which may be before or after resizing."""
    if list(stored_size) == saved["data_shape"]:
        return saved["data_source_position"]
    return saved.get("original_data_source_position", saved["data_source_position"])


def _read_metadata(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no saved environment at {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES:,} bytes, so it is not a METADATA.json.")
    try:
        saved = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    return saved if isinstance(saved, dict) else {}


def _find_data(path: Path, recorded: Any) -> Path:
    """The plume: saved in the folder, where it was recorded to be, or moved into or beside the folder."""
    folder = path.absolute().parent
    candidates = [folder / "data.npy"]
    if isinstance(recorded, str):
        name = PureWindowsPath(recorded).name  # Understands both kinds of slash.
        candidates += [Path(recorded), folder / name, folder.parent / name]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise InputError(f"The plume of {path}, {recorded}, is not on this machine. Give its path as data.")


def _start_zone(path: Path, start_type: str) -> Any:
    """A named zone, a box that is spelled `custom_<first>_<stop>_…`, or the saved probabilities."""
    kind, *edges = start_type.split("_")
    if kind != "custom":
        return start_type
    try:
        if edges:
            return np.array(edges, dtype=int).reshape(-1, 2)
        return np.load(path.with_name("start_probabilities.npy"))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"The start zone {start_type!r} of {path} cannot be read: {error}") from None
