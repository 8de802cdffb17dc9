"""The contents of a Stable-Baselines3 zip: its settings and its tensors."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import DAMAGE
from jaxrobust.policies.formats.pickles import unpickle
from jaxrobust.policies.formats.tensors import MAX_WEIGHT_BYTES, Tensors, extract

MAX_SETTINGS_BYTES = 32 << 20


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
                    return Tensors(extract(archive, name, MAX_WEIGHT_BYTES))
        return None


def read_checkpoint(path: Path) -> Checkpoint:
    with ZipFile(path) as archive:
        folder = _only_folder(archive.namelist())
        data = json.loads(extract(archive, folder + "data", MAX_SETTINGS_BYTES))
        tensors = Tensors(extract(archive, folder + "policy.pth", MAX_WEIGHT_BYTES))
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
