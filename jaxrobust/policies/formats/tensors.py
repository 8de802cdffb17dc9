"""A PyTorch state dict, read without PyTorch and without running its pickle."""

import io
import math
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import check_size
from jaxrobust.policies.formats.pickles import Record, unpickle

MAX_WEIGHT_BYTES = 256 << 20

_STORAGE_TYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2"}
_ITEM_BYTES = {"Float": 4, "Double": 8, "Half": 2, "Long": 8, "Int": 4, "Short": 2}  # The others take 1.
_OLD_FORMAT = 0x1950A86A20F9469CFC6C  # The number with which files from before PyTorch 1.6 begin.
_BIG_ENDIAN = "Its weights were saved on a big-endian machine."


class Tensors:
    """Each tensor is read when it is taken, so `names` are those still unused."""

    def __init__(self, payload: bytes) -> None:
        self._bytes_read = 0
        self._storages: dict[str, bytes] | None = None
        self.records: dict[str, Any] = (
            self._open_old(payload) if payload[:1] == b"\x80" else self._open(payload)
        )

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
                payload = self._member(f"data/{key}") if self._storages is None else self._storages[key]
                values = np.frombuffer(payload, _STORAGE_TYPES[storage])
            case _:
                raise InputError(f"Its entry {name!r} is not a tensor of floating-point numbers.")
        self._bytes_read += values.nbytes
        check_size("Its actor", self._bytes_read, MAX_WEIGHT_BYTES)
        if len(shape) > 4 or not 0 < math.prod(map(int, shape)) <= values.size:
            raise ValueError(f"the shape of {name} does not fit its data")
        # The constructor checks that offset and strides stay inside the buffer.
        steps = [int(stride) * values.itemsize for stride in strides]
        return np.ndarray(shape, values.dtype, values, offset * values.itemsize, steps).astype(np.float64)

    def _open(self, payload: bytes) -> Any:
        self._zip = ZipFile(io.BytesIO(payload))
        self._folder = self._zip.namelist()[0].partition("/")[0]
        if f"{self._folder}/byteorder" in self._zip.namelist() and self._member("byteorder") != b"little":
            raise InputError(_BIG_ENDIAN)
        return unpickle(self._member("data.pkl"))

    def _open_old(self, payload: bytes) -> Any:
        """Five pickles, the last of which lists the storages. Each then follows as a count and its values."""
        stream, kinds = io.BytesIO(payload), dict[str, str]()
        if unpickle(stream) != _OLD_FORMAT:
            raise ValueError("its weights were not written by torch.save")
        unpickle(stream)  # The format's version.
        if not unpickle(stream)["little_endian"]:
            raise InputError(_BIG_ENDIAN)
        records = unpickle(stream, lambda storage: kinds.update({str(storage[2]): storage[1].short_name}))
        self._storages = {}
        for key in unpickle(stream):
            count = min(int.from_bytes(stream.read(8), "little"), len(payload))
            self._storages[key] = stream.read(count * _ITEM_BYTES.get(kinds[key].removesuffix("Storage"), 1))
        return records

    def _member(self, name: str) -> bytes:
        return extract(self._zip, f"{self._folder}/{name}", MAX_WEIGHT_BYTES)


def extract(archive: ZipFile, name: str, limit: int) -> bytes:
    member = archive.getinfo(name)
    if member.header_offset < 0:
        raise ValueError("some of its bytes are missing")
    check_size(f"Unpacked, its {name!r}", member.file_size, limit)
    # zipfile bounds the output of these two methods alone, and only when it is given a size.
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise InputError("It is compressed by a method other than deflate. Pack it again as a plain zip.")
    with archive.open(member) as stream:
        return stream.read(member.file_size)
