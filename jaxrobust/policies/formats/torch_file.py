"""Files that only PyTorch can open, by running code in them: TorchScript, and pickled modules."""

import warnings
import zipfile
from pathlib import Path

from jaxrobust.core.errors import InputError, blaming
from jaxrobust.core.paths import check_size, reading
from jaxrobust.policies.formats import pytorch
from jaxrobust.policies.formats.protocol import Format, Request
from jaxrobust.policies.formats.tensors import MAX_WEIGHT_BYTES, Tensors
from jaxrobust.policies.policy import AnyPolicy
from jaxrobust.policies.situation import check_fit

_KIND = "a PyTorch file"


def _members(path: Path) -> list[str]:
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        return [name.partition("/")[2] for name in archive.namelist()]


def _holds(path: Path) -> bool:
    """Stable-Baselines3 keeps any suffix that it is given, so a zip's content decides."""
    if not path.is_file():
        return False
    return "data.pkl" in members if (members := _members(path)) else path.suffix in (".pt", ".pth", ".jit")


def _read(path: Path, request: Request) -> AnyPolicy:
    with reading(path, _KIND):
        if not ((is_script := "constants.pkl" in _members(path)) or request.run_code):
            check_size("It", path.stat().st_size, MAX_WEIGHT_BYTES)
            if isinstance(Tensors(path.read_bytes()).records, dict | tuple | list):
                raise InputError(pytorch.ONLY_WEIGHTS)
        if not request.run_code:
            raise InputError(
                f"It is {'TorchScript' if is_script else 'a pickled module'}, so opening it runs its code. "
                "If you trust it, pass run_code=True.",
                about="run_code",
            )
        try:
            import torch
        except ModuleNotFoundError:
            raise InputError("Opening it needs PyTorch. An ONNX export of it would not.") from None
        with blaming("Opening it"), warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated.
            module = torch.jit.load(path, "cpu") if is_script else torch.load(path, "cpu", weights_only=False)
        if not pytorch.is_module(module):
            raise InputError(f"It holds a {type(module).__name__}, not a module. {pytorch.ONLY_WEIGHTS}")
        policy = pytorch.converted(module, None, None, path.stem)
        if request.adapter:
            check_fit(policy, request.adapter, request.params)
    return policy


FORMAT = Format(_KIND, _holds, _read)
