"""The `Env-*` folders of olfactory-navigation, read and written."""

import json
import os
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.core.folders import OVERWRITE, OutputFolder
from jaxrobust.core.paths import as_path, expanded
from jaxrobust.envs.olfactory.frames import map_npy, open_plume
from jaxrobust.envs.olfactory.geometry import Layout

MAX_BYTES = 2**20
COPIED = ("shape", "margins", "source_radius", "layers", "interpolation_method", "boundary_condition")
NEEDED = ("data_source_position", "data_shape", "start_type")
_FILES = _RECORD, _DATA, _STARTS = "METADATA.json", "data.npy", "start_probabilities.npy"
_OWN = "jaxrobust"  # The key of those arguments which the original keeps with an agent, and so does not read.
_OWN_NAMES = ("thresholds", "moves", "space_aware", "time_shift", "time_loop", "distance_metric")


def saved_arguments(folder: str | os.PathLike[str], data: Any) -> dict[str, Any]:
    """The arguments that make the saved environment again."""
    path = expanded(folder)
    path = path if path.is_file() else path / _RECORD
    saved = _read_metadata(path)
    if missing := [key for key in COPIED + NEEDED if key not in saved]:
        raise InputError(f"{path} is not a saved environment: it lacks {', '.join(missing)}.")
    data = _find_data(path, saved.get("data_file_path")) if data is None else data
    stored_size = next(iter(open_plume("data", data, saved["layers"]).values())).shape[1:]
    own = saved[_OWN] if isinstance(saved.get(_OWN), dict) else {}
    return {
        **{key: saved[key] for key in COPIED},
        **{key: own[key] for key in _OWN_NAMES if key in own},
        "data": data,
        "data_source_position": _stored_source(saved, stored_size),
        "start_zone": _start_zone(path, str(saved["start_type"])),
        "odor_present_threshold": saved.get("odor_present_threshold", 0.0),
    }


def write_folder(
    parent: str | os.PathLike[str],
    overwrite: bool,
    facts: dict[str, Any],
    own: dict[str, Any],
    layout: Layout,
    chunks: Iterable[tuple[int, np.ndarray]],
    starts: np.ndarray,
) -> Path:
    """`chunks` are the frames of each layer in turn, a few at a time."""
    if Path(name := f"Env-{facts['name']}").name != name:
        raise InputError(f"A name cannot hold a path, as {facts['name']!r} does. Give that as folder.")
    folder = OutputFolder(as_path("folder", parent) / name, OVERWRITE)
    folder.check_room(() if overwrite else _FILES)
    record = facts | {
        "dimensions": len(layout.grid),
        "shape": layout.grid,
        "margins": layout.margins,
        "data_shape": layout.size,
        "data_bounds": layout.bounds,
        "source_position": layout.source,
        "data_source_position": layout.offset,
        "original_data_source_position": layout.offset,
        "preprocess_data": False,
        "data_processed": True,
        "start_type": "custom",
        _OWN: own,
    }
    shape = [len(facts["layers"])] if facts["layers"] else []
    with folder.publishing(_RECORD, _FILES) as new:
        (new / _RECORD).write_text(json.dumps(record, indent=4, default=lambda x: x.tolist()), "utf-8")
        np.save(new / _STARTS, starts)
        _write_frames(new / _DATA, (*shape, facts["timesteps"], *layout.size.tolist()), chunks)
    return folder.path


def _write_frames(path: Path, shape: tuple[int, ...], chunks: Iterable[tuple[int, np.ndarray]]) -> None:
    with path.open("wb") as file:
        for _, chunk in chunks:
            if not file.tell():
                header = np.lib.format.header_data_from_array_1_0(chunk)
                np.lib.format.write_array_header_1_0(file, header | {"shape": shape, "fortran_order": False})
            file.write(chunk.tobytes())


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
    candidates = [folder / _DATA]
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
        return np.array(map_npy(path.with_name(_STARTS)))
    except (OverflowError, ValueError) as error:
        raise InputError(f"The start zone {start_type!r} of {path} cannot be read: {error}") from None
