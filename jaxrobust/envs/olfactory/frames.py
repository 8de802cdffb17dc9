"""Plumes as they are stored: arrays, .npy and HDF5 files. Files are read a few frames at a time."""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import h5py
import numpy as np

from jaxrobust.core.errors import InputError, unknown
from jaxrobust.core.paths import DAMAGE, expanded

READ_AHEAD = 16  # Chunks at a time, where reading one costs nearly as much.
COLUMNS_AT_ONCE = 16  # Of a file in Fortran order. So few are turned into rows within a core's cache.


class Frames(NamedTuple):
    """One layer of a plume."""

    shape: tuple[int, ...]  # Time first.
    read: Callable[[Any], np.ndarray]
    interleaved: bool = False  # A frame is stored among others: in Fortran order, or in HDF5's blocks.


def open_plume(name: str, data: Any, layers: Any, *, timeless: bool = False) -> dict[str, Frames]:
    """The layers of `data` by label. `timeless` data are one map per layer, given as a single frame."""
    if not isinstance(layers, bool | list | tuple) or layers in ([], ()):
        raise InputError(f"layers must be true, false or a list of names, not {layers!r}.")
    if isinstance(data, str | os.PathLike):
        plume = _open_file(expanded(data).absolute(), layers)
    else:
        array = _as_array(name, data)
        plume = _split_layers(Frames(array.shape, array.__getitem__), layers)
    if timeless:
        plume = {label: Frames((1, *f.shape), partial(_as_frame, f.read)) for label, f in plume.items()}
    shapes = {frames.shape for frames in plume.values()}
    if len(shapes) != 1:
        raise InputError(f"The layers of {name} must have one shape, not {sorted(shapes)}.")
    shape = shapes.pop()
    if len(shape) not in (3, 4) or 0 in shape:
        time = "" if timeless else "time, "
        raise InputError(
            f"{name}{' in each layer' if layers else ''} must have the axes [{time}y, x] or [{time}z, y, x], "
            f"but has rank {len(shape) - timeless} and shape {shape[timeless:]}."
        )
    return plume


def read_frame(frames: Frames, time: int) -> np.ndarray:
    """[1, ...]: one frame as finite floats."""
    return _finite_floats(frames.read(slice(time, time + 1)), time)


def read_chunks(frames: Frames, count: int) -> Iterator[np.ndarray]:
    """All frames as finite floats, `count` at a time."""
    stride = count * (READ_AHEAD if frames.interleaved else 1)
    for first in range(0, frames.shape[0], stride):
        values = frames.read(slice(first, first + stride))
        for start in range(0, len(values), count):
            yield _finite_floats(values[start : start + count], first + start)
        del values  # Before the next are read.


def _finite_floats(values: np.ndarray, start: int) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise InputError(f"A plume must hold real numbers, not {values.dtype}.")
    # Always a copy, since a view would keep all that was read with it.
    values = values.astype(np.result_type(values.dtype, np.float32), order="C")
    if not np.isfinite(values).all():
        frame, *cell = np.argwhere(~np.isfinite(values))[0].tolist()
        raise InputError(f"The plume holds NaN or infinity, first in frame {start + frame} at cell {cell}.")
    return values


def _as_array(name: str, data: Any) -> np.ndarray:
    try:
        return np.asarray(data)
    except ValueError:
        raise InputError(f"{name} must be a regular array, with frames of one shape.") from None


def _as_frame(read: Callable[[slice], np.ndarray], _: slice) -> np.ndarray:
    return read(slice(None))[None]


def _split_layers(whole: Frames, layers: Any) -> dict[str, Frames]:
    if not layers:
        return {"0": whole}
    count = whole.shape[0] if whole.shape else 0
    labels = [str(label) for label in (range(count) if layers is True else layers)]
    if not len(set(labels)) == len(labels) == count:
        raise InputError(f"layers must name each of the {count} layers on the first axis once, not {layers}.")
    return {
        label: Frames(whole.shape[1:], partial(_read_layer, whole.read, layer), whole.interleaved)
        for layer, label in enumerate(labels)
    }


def _read_layer(read: Callable[[Any], np.ndarray], layer: int, times: slice) -> np.ndarray:
    return read((layer, times))


def _open_file(path: Path, layers: Any) -> dict[str, Frames]:
    if path.suffix.lower() not in (".npy", ".h5", ".hdf5"):
        raise InputError(f"A plume file must end in .npy, .h5 or .hdf5, unlike {path}.")
    if not path.is_file():
        raise InputError(f"There is no plume file {path}.")
    if path.suffix.lower() == ".npy":
        array = map_npy(path)
        fortran = not array.flags.c_contiguous
        read = _read_columns if fortran else _read_npy
        return _split_layers(Frames(array.shape, partial(read, path), fortran), layers)
    with _hdf5(path) as file:
        return _open_hdf5(path, file, layers)


def map_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (SyntaxError, TokenError):  # NumPy parses the header as Python.
        raise InputError(f"{path} cannot be read as a NumPy array: its header is damaged.") from None
    except (OSError, *DAMAGE) as error:
        raise InputError(f"{path} cannot be read as a NumPy array of numbers: {error}") from None


def _read_npy(path: Path, index: Any) -> np.ndarray:
    # A fresh map for each read, because a lasting one would keep every page that was read resident.
    return np.array(map_npy(path)[index])


def _read_columns(path: Path, index: Any) -> np.ndarray:
    """In Fortran order every frame touches the whole file, but a few columns touch only their part."""
    values = np.empty_like(map_npy(path)[index], order="C", subok=False)
    for first in range(0, values.shape[-1], COLUMNS_AT_ONCE):
        columns = ..., slice(first, first + COLUMNS_AT_ONCE)
        values[columns] = map_npy(path)[index][columns]
    return values


@contextlib.contextmanager
def _hdf5(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path) as file:
            yield file
    except InputError:
        raise
    except (OSError, *DAMAGE) as error:
        raise InputError(f"{path} cannot be read as HDF5: {error}") from None


def _open_hdf5(path: Path, file: h5py.File, layers: Any) -> dict[str, Frames]:
    if not layers:
        return {"0": _hdf5_frames(path, file)}
    names = [name for name in _in_order(file) if getattr(file[name], "ndim", 2) >= 2]
    if len(names) == 1 and isinstance(file[names[0]], h5py.Dataset):
        return _split_layers(_hdf5_frames(path, file), layers)
    chosen = names if layers is True else [str(layer) for layer in layers]
    if missing := [name for name in chosen if name not in names]:
        raise unknown("layer", missing[0], names)
    return {name: _hdf5_frames(path, file[name]) for name in chosen}


def _in_order(group: h5py.Group) -> list[str]:
    """Numbered names by number, and then the others as the file lists them."""
    return sorted(group, key=lambda name: int(name) if name.isdecimal() else np.inf)


def _hdf5_frames(path: Path, node: h5py.Group | h5py.Dataset) -> Frames:
    if isinstance(node, h5py.Dataset):
        return Frames(node.shape, partial(_read_dataset, path, node.name), node.chunks is not None)
    shapes: dict[str, Any] = {name: getattr(node[name], "shape", None) for name in _in_order(node)}
    if numbered := [name for name, shape in shapes.items() if name.isdecimal() and shape is not None]:
        if len({shapes[name] for name in numbered}) > 1:
            raise InputError(f"The frames in {path} differ in shape.")
        gaps = np.diff([int(name) for name in numbered])
        if len(set(gaps)) > 1:
            raise InputError(f"A frame is missing in {path}, after frame {numbered[gaps.argmax()]}.")
        read = partial(_read_numbered, path, node.name, numbered)
        return Frames((len(numbered), *shapes[numbered[0]]), read)
    # Coordinates and times are often saved beside the frames, and have fewer axes.
    ranks = {name: len(shape) for name, shape in shapes.items() if shape}
    highest = [name for name in ranks if ranks[name] == max(ranks.values())]
    if len(highest) != 1:
        raise InputError(
            f'{path} must hold datasets named "0", "1", … or one dataset of all frames, but holds '
            f"{list(shapes)[:8]}. If these are layers, list them in layers."
        )
    return _hdf5_frames(path, node[highest[0]])


def _read_dataset(path: Path, name: str, index: Any) -> np.ndarray:
    with _hdf5(path) as file:
        return file[name][index]


def _read_numbered(path: Path, group: str, names: list[str], times: slice) -> np.ndarray:
    with _hdf5(path) as file:
        frames = file[group]
        return np.stack([frames[name][()] for name in names[times]])
