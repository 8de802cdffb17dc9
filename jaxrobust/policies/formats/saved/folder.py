"""A saved policy on disk: `policy.json`, and its arrays as an Orbax checkpoint in `weights/`."""

import contextlib
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.core.folders import OVERWRITE, OutputFolder, reporting
from jaxrobust.core.paths import check_size, listing
from jaxrobust.policies.formats.orbax import MAX_WEIGHT_BYTES, read_checkpoint, write_checkpoint
from jaxrobust.policies.formats.settings import read_json

FORMAT_VERSION = 1
MANIFEST = "policy.json"
WEIGHTS = "weights"
MAX_MANIFEST_BYTES = 32 << 20
_SAVING_SECONDS = 600
_IN_SEQUENCE = re.compile(r"((step|checkpoint|ckpt|itr|epoch)s?[-_]?)?\d+")

Arrays = Mapping[str, np.ndarray]


def folder_of(path: Path) -> Path:
    return path.parent if path.name == MANIFEST else path


def holds_policy(path: Path) -> bool:
    return (folder_of(path) / MANIFEST).is_file()


def numbered(run: Path) -> list[tuple[int, Path]]:
    """The saved policies in a folder whose names end in a number."""
    return [(int(match[0]), folder) for folder in _inside(run) if (match := re.search(r"\d+$", folder.name))]


def latest(run: Path) -> int | None:
    if not (inside := _inside(run)) or holds_policy(run):
        return None
    # Folders such as seed_0 and seed_1 are no sequence, so the last is no better than another.
    if not all(_IN_SEQUENCE.fullmatch(folder.name) for folder in inside):
        raise InputError(f"This folder holds saved policies ({listing(inside)}). Give one.")
    return max(numbered(run))[0]


def write(path: Path, description: Mapping[str, Any], arrays: Arrays, overwrite: bool) -> None:
    """Save all or nothing. Whatever else the folder holds stays, and so does a different policy."""
    check_size("The policy", sum(x.nbytes for x in arrays.values()), MAX_WEIGHT_BYTES)
    manifest = {"format_version": FORMAT_VERSION, "arrays": list(arrays), "digest": _digest(arrays)}
    text = json.dumps(manifest | dict(description), separators=(",", ":")) + "\n"
    folder = OutputFolder(path, OVERWRITE)
    is_shared = jax.distributed.is_initialized()  # Every process of a cluster may be saving it.
    with folder.lock(seconds=_SAVING_SECONDS) if is_shared else contextlib.nullcontext(), reporting(path):
        earlier = (path / MANIFEST).read_bytes().strip() if holds_policy(path) else b""
        if b'"format_version"' not in earlier:
            OutputFolder(path).check_room([MANIFEST, WEIGHTS])
        elif earlier == text.strip().encode():
            with contextlib.suppress(InputError, LookupError, ValueError):
                read_arrays(path, manifest)
                return  # It is whole, and another process may be loading it.
        elif not overwrite:
            raise folder.taken("a different policy")
        _put(folder, text, arrays)


def _put(folder: OutputFolder, text: str, arrays: Arrays) -> None:
    with folder.publishing(MANIFEST, replaced=[MANIFEST, WEIGHTS]) as new:
        (new / MANIFEST).write_text(text, encoding="utf-8")
        if arrays:
            write_checkpoint(new / WEIGHTS, {str(i): x for i, x in enumerate(arrays.values())})


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_json(folder / MANIFEST, MAX_MANIFEST_BYTES)
    if (version := manifest["format_version"]) > FORMAT_VERSION:
        raise InputError(f"It has format {version}, which needs a newer jaxrobust.")
    return manifest


def read_arrays(folder: Path, manifest: Mapping[str, Any]) -> Arrays:
    if not manifest["arrays"]:
        return {}
    if not (folder / WEIGHTS).is_dir():
        raise InputError(f"Its {WEIGHTS} folder is missing.")
    stored = read_checkpoint(folder / WEIGHTS)
    arrays = {name: np.asarray(stored[str(i)]) for i, name in enumerate(manifest["arrays"])}
    if _digest(arrays) != manifest["digest"]:
        raise ValueError(f"its weights are not those that {MANIFEST} describes")
    return arrays


def _inside(run: Path) -> list[Path]:
    return sorted(file.parent for file in run.glob(f"*/{MANIFEST}"))


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(f"{array.dtype.name}{list(array.shape)}".encode() + array.tobytes())
    return digest.hexdigest()
