"""Files that only PyTorch can open, by running code in them: TorchScript, `.pt2` and pickled modules."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

from jaxrobust.core.errors import InputError, blaming
from jaxrobust.core.paths import check_size, reading
from jaxrobust.policies.formats import pytorch
from jaxrobust.policies.formats.protocol import Format, Request
from jaxrobust.policies.formats.tensors import MAX_WEIGHT_BYTES, Tensors
from jaxrobust.policies.policy import AnyPolicy
from jaxrobust.policies.situation import check_fit

_KIND = "a PyTorch file"
_SCRIPT, _EXPORTED = "constants.pkl", "archive_format"  # The members that mark these zips.
_MARKED = {_SCRIPT: "TorchScript", _EXPORTED: "an exported program"}


def _members(path: Path) -> list[str]:
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        return [name.partition("/")[2] for name in archive.namelist()]


def _holds(path: Path) -> bool:
    """Stable-Baselines3 keeps any suffix that it is given, so a zip's content decides."""
    if not path.is_file():
        return False
    if members := _members(path):
        return "data.pkl" in members or _EXPORTED in members
    return path.suffix in (".pt", ".pth", ".pt2", ".jit")


def _read(path: Path, request: Request) -> AnyPolicy:
    with reading(path, _KIND):
        mark = next((name for name in _members(path) if name in _MARKED), "")
        if not (mark or request.run_code):
            check_size("It", path.stat().st_size, MAX_WEIGHT_BYTES)
            if isinstance(Tensors(path.read_bytes()).records, dict | tuple | list):
                raise InputError(pytorch.ONLY_WEIGHTS)
        if not request.run_code:
            raise InputError(
                f"It is {_MARKED.get(mark, 'a pickled module')}, so opening it runs its code. "
                "If you trust it, pass run_code=True.",
                about="run_code",
            )
        module = _opened(path, mark)
        if not pytorch.is_module(module):
            raise InputError(f"It holds a {type(module).__name__}, not a module. {pytorch.ONLY_WEIGHTS}")
        policy = pytorch.converted(module, None, None, path.stem)
        if request.adapter:
            check_fit(policy, request.adapter, request.params)
    return policy


def _opened(path: Path, mark: str) -> Any:
    try:
        import torch
        from torch.jit._serialization import load as load_script  # PyTorch 2.16 has no public name for it.
    except ModuleNotFoundError:
        raise InputError("Opening it needs PyTorch. An ONNX export of it would not.") from None
    with blaming("Opening it"), warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated.
        if mark == _EXPORTED:
            return torch.export.load(path).module()
        return load_script(path, "cpu") if mark else torch.load(path, "cpu", weights_only=False)


FORMAT = Format(_KIND, _holds, _read)
