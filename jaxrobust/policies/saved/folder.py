"""A saved policy on disk: `policy.json`, and its arrays as an Orbax checkpoint in `weights/`."""

import contextlib
import hashlib
import json
import logging
import math
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrobust.errors import InputError
from jaxrobust.paths import check_size

FORMAT_VERSION = 1
MANIFEST = "policy.json"
WEIGHTS = "weights"
MAX_MANIFEST_BYTES = 32 << 20
MAX_WEIGHT_BYTES = 1 << 30

Arrays = Mapping[str, np.ndarray]


def holds_policy(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def write(folder: Path, description: Mapping[str, Any], arrays: Arrays, overwrite: bool) -> None:
    """Save all or nothing. Whatever else the folder holds stays, and so does a different policy."""
    check_size("The policy", sum(x.nbytes for x in arrays.values()), MAX_WEIGHT_BYTES)
    manifest = {"format_version": FORMAT_VERSION, "arrays": list(arrays), "digest": _digest(arrays)}
    text = json.dumps(manifest | dict(description), separators=(",", ":")) + "\n"
    try:
        _refuse_to_destroy(folder, text, overwrite)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.absolute(), prefix=".saving-") as scratch:
            Path(scratch, MANIFEST).write_text(text, encoding="utf-8")
            if arrays:
                with _checkpointer() as checkpointer:
                    checkpointer.save(
                        Path(scratch, WEIGHTS), {str(i): x for i, x in enumerate(arrays.values())}
                    )
                for marker in Path(scratch, WEIGHTS).glob("commit_success.txt"):
                    marker.write_text("")  # It names the folder's full path, and policies get shared.
            if (folder / WEIGHTS).exists():
                (folder / WEIGHTS).replace(Path(scratch, "earlier"))
            for name in [WEIGHTS] * bool(arrays) + [MANIFEST]:
                Path(scratch, name).replace(folder / name)
    except OSError as error:
        raise InputError(f"Cannot save to {folder}: {error.strerror or error}.") from None


def read_manifest(folder: Path) -> dict[str, Any]:
    check_size(MANIFEST, (folder / MANIFEST).stat().st_size, MAX_MANIFEST_BYTES)
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if (version := manifest["format_version"]) > FORMAT_VERSION:
        raise InputError(f"It has format {version}, which needs a newer jaxrobust.")
    return manifest


def read_arrays(folder: Path, manifest: Mapping[str, Any]) -> Arrays:
    if not manifest["arrays"]:
        return {}
    if not (folder / WEIGHTS).is_dir():
        raise InputError(f"Its {WEIGHTS} folder is missing.")
    with _checkpointer() as checkpointer:
        try:
            layouts = checkpointer.metadata(folder.absolute() / WEIGHTS).item_metadata.tree.values()
            size = sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in layouts)
            check_size("It", size, MAX_WEIGHT_BYTES)
            stored = checkpointer.restore(folder.absolute() / WEIGHTS)
        except InputError:
            raise
        except Exception:  # Orbax raises the bare class.
            raise ValueError("its weights cannot be read") from None
    arrays = {name: np.asarray(stored[str(i)]) for i, name in enumerate(manifest["arrays"])}
    if _digest(arrays) != manifest["digest"]:
        raise ValueError(f"its weights are not those that {MANIFEST} describes")
    return arrays


def _refuse_to_destroy(folder: Path, text: str, overwrite: bool) -> None:
    if holds_policy(folder) and b'"format_version"' in (earlier := (folder / MANIFEST).read_bytes()):
        if not overwrite and earlier.strip() != text.strip().encode():
            raise InputError(
                f"{folder} holds a different policy. Choose another folder, or pass overwrite=True."
            )
        return
    for name in MANIFEST, WEIGHTS:
        if (folder / name).exists():
            raise InputError(
                f"{folder / name} exists and is not part of a saved policy. Choose another folder."
            )


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(f"{array.dtype.name}{list(array.shape)}".encode() + array.tobytes())
    return digest.hexdigest()


@contextlib.contextmanager
def _checkpointer() -> Iterator[Any]:
    # Orbax would give a root logger that has no handler one, and a later `basicConfig` would do nothing.
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        import orbax.checkpoint as ocp

        with ocp.PyTreeCheckpointer() as checkpointer:
            yield checkpointer
    finally:
        logging.root.removeHandler(placeholder)
