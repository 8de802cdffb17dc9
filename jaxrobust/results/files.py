"""A result on disk: a folder with a JSON manifest, Parquet tables and NumPy arrays. Nothing is pickled."""

import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from jaxrobust.core.errors import InputError
from jaxrobust.core.folders import OVERWRITE, OutputFolder, reporting
from jaxrobust.results.stored import StoredFile, StoredTable, Tables, checksum, parquet_options

FORMAT_VERSION = 1
MANIFEST = "result.json"
UNFINISHED = "unfinished"  # A study that streams keeps its work in this subfolder until it is whole.
JOURNAL = f"{UNFINISHED}/study.json"
_ARRAYS, _REPLAY = "arrays.npz", "replay.npz"
_CSV_ROWS = 1 << 14

Contents = tuple[str, dict[str, Any], Tables, dict[str, np.ndarray]]


class Writable(Protocol):
    def write(self, path: Path) -> None: ...


def write(path: Path, contents: Contents, overwrite: bool, replay: Writable | None = None) -> None:
    """Save all or nothing. Whatever else the folder holds stays, and so does a different result."""
    folder = OutputFolder(path, OVERWRITE)
    with folder.lock(), reporting(path):
        manifest, earlier = _manifest_of(contents, replay), _manifest(path)
        if not overwrite:
            if earlier and earlier["digest"] != manifest["digest"]:
                raise folder.taken("a different result")
            if not earlier and (path / JOURNAL).exists():
                raise folder.taken("an unfinished study")
            folder.check_room(names(manifest), own=names(earlier))
        put(folder, contents, replay)


def put(folder: OutputFolder, contents: Contents, replay: Writable | None, advice: str = "") -> None:
    """`write`, for a caller that holds the lock and has checked that nothing will be lost."""
    manifest: dict[str, Any] = _manifest_of(contents, replay) | {"checksums": {}}
    _, _, tables, arrays = contents
    with folder.publishing(MANIFEST, names(_manifest(folder.path)), advice) as new:
        for name, table in tables.data.items():
            path = new / f"{name}.parquet"
            if isinstance(table, pd.DataFrame):
                table.to_parquet(path, **parquet_options(table))
            else:
                table.write(path)
            with path.open("rb") as file:
                manifest["checksums"][name] = checksum(file)
        write_csv(tables["summary"], new / "summary.csv")
        if arrays:
            np.savez(new / _ARRAYS, allow_pickle=False, **arrays)
        if replay:
            replay.write(new / _REPLAY)
        (new / MANIFEST).write_text(json.dumps(manifest, indent=2), encoding="utf-8")
    discard_work(folder.path)


def discard_work(folder: Path) -> None:
    """Remove the parts of a study that streamed. The journal goes last, as it marks them as ours."""
    if (folder / JOURNAL).exists():
        for part in (folder / UNFINISHED).glob("*.parquet*"):
            part.unlink()
        shutil.rmtree(folder / UNFINISHED)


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


def saved_names(folder: Path) -> list[str]:
    """The files that opening it reads."""
    return [name for name in names(_manifest(folder)) if not name.endswith(".csv")]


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


def names(manifest: Mapping[str, Any] | None) -> list[str]:
    """The files of a result."""
    if manifest is None:
        return []
    tables = [f"{name}.parquet" for name in manifest["tables"]]
    return [
        *tables,
        *[_ARRAYS] * manifest["arrays"],
        *[_REPLAY] * manifest["replay"],
        "summary.csv",
        MANIFEST,
    ]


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


def _digest(contents: Contents) -> str:
    kind, settings, tables, _ = contents
    identity = json.dumps([kind, settings, {name: len(table) for name, table in tables.data.items()}])
    return hashlib.sha256((identity + tables["summary"].to_csv()).encode()).hexdigest()
