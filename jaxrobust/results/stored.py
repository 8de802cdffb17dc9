"""Tables that need not be in memory: those in a saved result, and those on their way into one."""

import collections
import contextlib
import dataclasses
import hashlib
import io
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jaxrobust.core.errors import InputError

_SMALL_BYTES = 16 << 20
_PIECE_ROWS = 500_000


class StoredFile:
    """A file of a saved result. A small one is copied at once, and so outlives its folder."""

    def __init__(self, path: Path) -> None:
        self._path, self._stamp = path.absolute(), _stamp(path)
        self._bytes = path.read_bytes() if self._stamp[0] < _SMALL_BYTES else None

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self._bytes is None and not (self._path.exists() and _stamp(self._path) == self._stamp):
            raise InputError(f"{self._path} has been changed or removed since the result was opened.")
        with self._path.open("rb") if self._bytes is None else io.BytesIO(self._bytes) as file:
            yield file

    def write(self, path: Path) -> None:
        with self.open() as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)


class StoredTable(StoredFile):
    def __init__(self, path: Path, checksum: str) -> None:
        super().__init__(path)
        self._checksum = checksum
        with self.open() as file:
            self._rows = pq.read_metadata(file).num_rows

    def __len__(self) -> int:
        return self._rows

    @contextlib.contextmanager
    def checked(self) -> Iterator[IO[bytes]]:
        """Parquet would read a changed byte as another number."""
        with self.open() as file:
            if checksum(file) != self._checksum:
                raise InputError(f"{self._path} is damaged, or has been changed since it was saved.")
            yield file

    def read(self, filters: Any = None) -> pd.DataFrame:
        with self.checked() as file:
            return pd.read_parquet(file, filters=filters)


@dataclasses.dataclass(frozen=True)
class TableInPieces:
    """A table that is written piece by piece. Every piece takes the columns and types of `template`."""

    template: pd.DataFrame
    pieces: Iterable[pd.DataFrame]
    rows: int

    def __len__(self) -> int:
        return self.rows

    def write(self, path: Path) -> None:
        schema = pa.Schema.from_pandas(self.template, preserve_index=False)
        categories = self.template.select_dtypes("category")
        with pq.ParquetWriter(path, schema, **parquet_options(self.template)) as writer:
            for piece in self.pieces:
                piece = piece.reindex(columns=self.template.columns)
                for name, column in categories.items():
                    piece[name] = piece[name].cat.set_categories(column.cat.categories)
                piece = piece.astype(self.template.dtypes)
                writer.write_table(pa.Table.from_pandas(piece, schema, preserve_index=False))


class Tables(collections.UserDict[str, Any]):
    """DataFrames by name. One that is on disk is read when it is first asked for."""

    def __getitem__(self, name: str) -> pd.DataFrame:
        if isinstance(self.data[name], StoredTable):
            self.data[name] = self.data[name].read()
        return self.data[name]

    def where(self, name: str, column: str, value: Any) -> pd.DataFrame:
        """The rows with this value, without reading the others."""
        table = self.data[name]
        if isinstance(table, StoredTable):
            return table.read([(column, "==", value)])
        return table[table[column] == value]

    def count(self, name: str) -> int:
        return len(self.data.get(name, ()))

    def pieces(self, name: str) -> Iterator[pd.DataFrame]:
        """A table's rows in order. Those of a streamed study may not fit in memory together."""
        table = self.data[name]
        if not isinstance(table, StoredTable):
            yield table
            return
        with table.checked() as file:
            for batch in pq.ParquetFile(file, pre_buffer=False).iter_batches(_PIECE_ROWS):
                yield batch.to_pandas()

    def sample(self, name: str, most: int) -> pd.DataFrame:
        """The whole table, or of a larger one about `most` random rows, in their order."""
        if self.count(name) <= most:
            return self[name]
        # Geometric gaps give every row the same chance, at the cost of the chosen ones alone.
        chosen = np.random.default_rng(0).geometric(most / self.count(name), 2 * most).cumsum() - 1
        parts = []
        for piece in self.pieces(name):
            parts.append(piece.iloc[chosen[: np.searchsorted(chosen, len(piece))]])
            chosen = chosen[len(parts[-1]) :] - len(piece)
        return pd.concat(parts, ignore_index=True)


def parquet_options(table: pd.DataFrame) -> dict[str, Any]:
    """Dictionaries take longer to build than they save on columns of measurements."""
    return {"use_dictionary": list(table.select_dtypes("category")), "compression": "zstd"}


def checksum(file: Any) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
