"""The contents of a Stable-Baselines3 zip: its settings and its tensors."""

import base64
import io
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import DAMAGE, check_size
from jaxrobust.policies.formats.sb3.pickles import Record, unpickle

MAX_SETTINGS_BYTES = 32 << 20
MAX_WEIGHT_BYTES = 256 << 20

_STORAGE_TYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2"}


class Tensors:
    """A PyTorch state dict. Each tensor is read when it is taken, so `names` are those still unused."""

    def __init__(self, payload: bytes) -> None:
        if payload.startswith(b"\x80"):
            raise InputError("Its weights are in the format of PyTorch before 1.6. Load and save it again.")
        self._zip = ZipFile(io.BytesIO(payload))
        self._folder = self._zip.namelist()[0].partition("/")[0]
        self._bytes_read = 0
        self.records: dict[str, Any] = unpickle(self._member("data.pkl"))
        if f"{self._folder}/byteorder" in self._zip.namelist() and self._member("byteorder") != b"little":
            raise InputError("Its weights were saved on a big-endian machine.")

    @property
    def names(self) -> list[str]:
        return list(self.records)

    def take(self, name: str) -> np.ndarray:
        return self.read(self.records.pop(name), name)

    def read(self, record: Any, name: str) -> np.ndarray:
        match record:
            case Record(
                short_name="_rebuild_tensor_v2",
                args=((_, Record(short_name=storage), str(key), *_), int(offset), shape, strides, *_),
            ) if storage in _STORAGE_TYPES:
                values = np.frombuffer(self._member(f"data/{key}"), _STORAGE_TYPES[storage])
            case _:
                raise InputError(f"Its entry {name!r} is not a tensor of floating-point numbers.")
        if len(shape) > 2 or not 0 < math.prod(map(int, shape)) <= values.size:
            raise ValueError(f"the shape of {name} does not fit its data")
        # The constructor checks that offset and strides stay inside the buffer.
        steps = [int(stride) * values.itemsize for stride in strides]
        return np.ndarray(shape, values.dtype, values, offset * values.itemsize, steps).astype(np.float64)

    def _member(self, name: str) -> bytes:
        name = f"{self._folder}/{name}"
        self._bytes_read += self._zip.getinfo(name).file_size
        check_size("Its actor", self._bytes_read, MAX_WEIGHT_BYTES)
        return _extract(self._zip, name, MAX_WEIGHT_BYTES)


@dataclass(frozen=True)
class Checkpoint:
    data: dict[str, Any]  # The algorithm's attributes. One that JSON cannot hold is a pickle and its text.
    tensors: Tensors
    path: Path
    folder: str  # Inside the zip.

    @property
    def options(self) -> dict[str, Any]:
        """The `policy_kwargs`, with classes as text."""
        return self.data.get("policy_kwargs") or {}

    def unpickled(self, name: str) -> Any:
        """An attribute that was saved as a pickle, or None if it is unset."""
        entry = self.data.get(name)
        return None if entry is None else unpickle(base64.b64decode(entry[":serialized:"]))

    def optimizer(self) -> Tensors | None:
        """The state of the optimiser that trained the actor, if it was saved."""
        with ZipFile(self.path) as archive:
            for name in (f"{self.folder}{part}.optimizer.pth" for part in ("actor", "policy")):
                if name in archive.namelist():
                    return Tensors(_extract(archive, name, MAX_WEIGHT_BYTES))
        return None


def read_checkpoint(path: Path) -> Checkpoint:
    with ZipFile(path) as archive:
        folder = _only_folder(archive.namelist())
        data = json.loads(_extract(archive, folder + "data", MAX_SETTINGS_BYTES))
        tensors = Tensors(_extract(archive, folder + "policy.pth", MAX_WEIGHT_BYTES))
    return Checkpoint(data, tensors, path, folder)


def is_other_zip(path: Path) -> bool:
    """Whether `path` is a sound zip with no agent in it, such as the metrics in a Hugging Face download."""
    try:
        with ZipFile(path) as archive:
            return not _agent_folders(archive.namelist())
    except (OSError, *DAMAGE):
        return False


def _agent_folders(names: list[str]) -> list[str]:
    """A zip that was unpacked and packed again has its files under a folder."""
    return [name.removesuffix("policy.pth") for name in names if name.rpartition("/")[2] == "policy.pth"]


def _only_folder(names: list[str]) -> str:
    folders = _agent_folders(names)
    if len(folders) > 1 or any(name.endswith((".zip", ".pkl")) for name in names):
        raise InputError("It holds more than a single agent's own files. Unpack it first.")
    if "parameters" in names:
        raise InputError("It is from Stable Baselines 2 (TensorFlow), not from Stable-Baselines3.")
    if not folders:
        raise InputError("It has no policy.pth, so it was not written by Stable-Baselines3's model.save().")
    return folders[0]


def _extract(archive: ZipFile, name: str, limit: int) -> bytes:
    member = archive.getinfo(name)
    check_size(f"Unpacked, its {name!r}", member.file_size, limit)
    # zipfile bounds the output of these two methods alone, and only when it is given a size.
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise InputError("It is compressed by a method other than deflate. Pack it again as a plain zip.")
    with archive.open(member) as stream:
        return stream.read(member.file_size)
