"""A result on disk: a folder with a JSON manifest, Parquet tables and NumPy arrays. Nothing is pickled."""

import contextlib
import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import filelock
import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from jaxrobust.errors import InputError
from jaxrobust.results.stored import StoredFile, StoredTable, Tables, checksum, parquet_options

FORMAT_VERSION = 1
MANIFEST = "result.json"
UNFINISHED = "unfinished"  # A study that streams keeps its work in this subfolder until it is whole.
JOURNAL = f"{UNFINISHED}/study.json"
_ARRAYS, _REPLAY, _SCRATCH, _LOCK = "arrays.npz", "replay.npz", ".saving", ".lock"
_LOCK_SECONDS = 1.0
_CSV_ROWS = 1 << 14
_REMEDY = "Choose another folder, or pass overwrite=True."

Contents = tuple[str, dict[str, Any], Tables, dict[str, np.ndarray]]


class FolderTakenError(InputError):
    """A folder holds other work than the one that was to be saved or resumed there."""


class Writable(Protocol):
    def write(self, path: Path) -> None: ...


@contextlib.contextmanager
def reporting(folder: Path, advice: str = "") -> Iterator[None]:
    """A full disk, or a folder that cannot be written, as a plain message."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot save to {folder}: {cause}. {advice}".strip()) from None


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The folder for this job alone. The system frees the lock of a process that is killed."""
    lock = filelock.FileLock(folder / _LOCK, timeout=_LOCK_SECONDS)
    with reporting(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another job is writing to {folder}. Wait, or choose another folder.") from None
    with held:
        yield


def write(folder: Path, contents: Contents, overwrite: bool, replay: Writable | None = None) -> None:
    """Save all or nothing. Whatever else the folder holds stays, and so does a different result."""
    with locked(folder), reporting(folder):
        manifest, earlier = _manifest_of(contents, replay), _manifest(folder)
        if not overwrite:
            if earlier and earlier["digest"] != manifest["digest"]:
                raise FolderTakenError(f"{folder} holds a different result. {_REMEDY}")
            if not earlier and (folder / JOURNAL).exists():
                raise FolderTakenError(f"{folder} holds an unfinished study. {_REMEDY}")
            check_room(folder, manifest, _REMEDY)
        put(folder, contents, replay)


def put(folder: Path, contents: Contents, replay: Writable | None) -> None:
    """`write`, for a caller that holds the lock and has checked that nothing will be lost."""
    manifest, earlier, scratch = _manifest_of(contents, replay), _manifest(folder), folder / _SCRATCH
    shutil.rmtree(scratch, ignore_errors=True)  # A killed job's.
    scratch.mkdir()
    try:
        _fill(scratch, contents, replay)
        manifest["checksums"] = {}
        for name in manifest["tables"]:
            with (scratch / f"{name}.parquet").open("rb") as file:
                manifest["checksums"][name] = checksum(file)
        (scratch / MANIFEST).write_text(json.dumps(manifest, indent=2), encoding="utf-8")
        for name in _files(manifest):
            _flush(scratch / name)
        for name in reversed(_files(earlier) if earlier else []):  # Its manifest first: no mixture opens.
            (folder / name).unlink(missing_ok=True)
        for name in _files(manifest):
            (scratch / name).replace(folder / name)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    discard_work(folder)


def discard_work(folder: Path) -> None:
    """Remove the parts of a study that streamed. The journal goes last, as it marks them as ours."""
    if (folder / JOURNAL).exists():
        for part in (folder / UNFINISHED).glob("*.parquet*"):
            part.unlink()
        shutil.rmtree(folder / UNFINISHED)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write a file, which then appears at `path` whole or not at all."""
    scratch = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        yield scratch
        _flush(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def read(folder: Path) -> tuple[Contents, StoredFile | None]:
    """A result's contents, of which the tables are read when asked for, and its file for replays."""
    manifest = _manifest(folder)
    if manifest is None:
        if (folder / JOURNAL).exists():
            raise InputError(f"The study in {folder} is unfinished. Run it again with that folder to go on.")
        raise InputError(f"There is no saved result in {folder}: it has no {MANIFEST}.")
    try:
        tables = Tables(
            {
                name: StoredTable(folder / f"{name}.parquet", manifest["checksums"][name])
                for name in manifest["tables"]
            }
        )
        replay = StoredFile(folder / _REPLAY) if manifest["replay"] else None
        arrays = {}
        if manifest["arrays"]:
            with np.load(folder / _ARRAYS) as stored:
                arrays = dict(stored)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"The result in {folder} is damaged: {error}") from None
    return (manifest["kind"], manifest["settings"], tables, arrays), replay


def saved_settings(folder: Path) -> dict[str, Any] | None:
    """Those of the finished result in `folder`, if there is one."""
    manifest = _manifest(folder)
    return manifest and manifest["settings"]


def read_json(path: Path, keys: tuple[str, ...]) -> dict[str, Any] | None:
    """These keys of a manifest or a journal, if the file exists."""
    try:
        document = json.loads(path.read_bytes())
        if (version := document["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} has format {version}, which needs a newer jaxrobust.")
        if not all(name.isidentifier() for name in document.get("tables", [])):
            raise ValueError("a table's name is not a plain word")
        return {key: document[key] for key in keys}
    except (FileNotFoundError, NotADirectoryError):
        return None
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged, or is not jaxrobust's: {error!r}.") from None


def check_room(folder: Path, manifest: Mapping[str, Any], remedy: str) -> None:
    """Refuse to write over a file that belongs to no result."""
    earlier = _manifest(folder)
    for name in _files(manifest):
        if (folder / name).exists() and not (earlier and name in _files(earlier)):
            raise FolderTakenError(f"{folder / name} exists and is not part of a result. {remedy}")


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str], append: bool = False) -> None:
    """A table for spreadsheets, in which text that looks like a formula stays text.

    Arrow writes the rows, about ten times as fast as pandas.
    """
    table = table.reset_index(drop=table.index.names == [None])
    columns = [x if _is_numeric(x) else x.map(_as_text, na_action="ignore") for _, x in table.items()]
    rows = pa.table([pa.array(column, from_pandas=True) for column in columns], list(map(str, table)))
    with Path(path).open("ab" if append else "wb") as file:
        if not file.tell():
            table.iloc[:0].rename(columns=_as_text).to_csv(file, index=False, lineterminator="\n")
        csv.write_csv(rows, file, csv.WriteOptions(include_header=False, batch_size=_CSV_ROWS))


def _is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column.cat.categories if column.dtype == "category" else column)


def _as_text(value: Any) -> str:
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return "'" * formula + str(value)


def _fill(scratch: Path, contents: Contents, replay: Writable | None) -> None:
    _, _, tables, arrays = contents
    for name, table in tables.data.items():
        if isinstance(table, pd.DataFrame):
            table.to_parquet(scratch / f"{name}.parquet", **parquet_options(table))
        else:
            table.write(scratch / f"{name}.parquet")
    write_csv(tables["summary"], scratch / "summary.csv")
    if arrays:
        np.savez(scratch / _ARRAYS, allow_pickle=False, **arrays)
    if replay:
        replay.write(scratch / _REPLAY)


def _flush(path: Path) -> None:
    """Otherwise a power cut could leave an empty file under the final name."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _manifest_of(contents: Contents, replay: Writable | None) -> dict[str, Any]:
    kind, settings, tables, arrays = contents
    return {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "tables": list(tables),
        "arrays": bool(arrays),
        "replay": bool(replay),
        "digest": _digest(contents),
        "settings": settings,
    }


def _manifest(folder: Path) -> dict[str, Any] | None:
    return read_json(
        folder / MANIFEST, ("kind", "tables", "checksums", "arrays", "replay", "digest", "settings")
    )


def _files(manifest: Mapping[str, Any]) -> list[str]:
    tables = [f"{name}.parquet" for name in manifest["tables"]]
    return [
        *tables,
        *[_ARRAYS] * manifest["arrays"],
        *[_REPLAY] * manifest["replay"],
        "summary.csv",
        MANIFEST,
    ]


def _digest(contents: Contents) -> str:
    kind, settings, tables, _ = contents
    identity = json.dumps([kind, settings, {name: len(table) for name, table in tables.data.items()}])
    return hashlib.sha256((identity + tables["summary"].to_csv()).encode()).hexdigest()
