"""Users' own classes and functions, named as `module:name` or `file.py:name`."""

import functools
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxrobust.core.errors import InputError, blaming, unknown
from jaxrobust.core.paths import expanded

_REFERENCE = re.compile(r"(.+\.py|[^\W\d]\w*(?:\.\w+)*):([^\W\d]\w*)")


def is_reference(text: Any) -> bool:
    return isinstance(text, str) and bool(_REFERENCE.fullmatch(text))


def load_object(reference: str, folder: Path = Path()) -> Any:
    """What `reference` names. Files, and modules that are not installed, are looked for in `folder`."""
    match = _REFERENCE.fullmatch(reference)
    if not match:
        raise InputError(f"{reference!r} names no code. Write module:name or file.py:name.")
    source, name = match.groups()
    if source.endswith(".py"):
        module = _run_file((folder / expanded(source)).resolve())
    else:
        _make_importable(folder.resolve())
        with blaming(f"Importing {source}"):
            if importlib.util.find_spec(package := source.partition(".")[0]) is None:
                raise InputError(
                    f"There is no module {package}, neither installed nor in {folder.resolve()}."
                )
            module = importlib.import_module(source)
    if not hasattr(module, name):
        raise unknown(f"name in {source}:", name, [key for key in vars(module) if not key.startswith("_")])
    return getattr(module, name)


def call(function: Callable[..., Any], arguments: Mapping[str, Any], **offered: Any) -> Any:
    """Call with a user's `arguments`, and with those of `offered` that the function takes."""
    name, parameters = function.__name__, inspect.signature(function).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in arguments:
            if key not in parameters or key in offered:
                raise unknown(f"{name} argument", key, [key for key in parameters if key not in offered])
    for key, parameter in parameters.items():
        gathers = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not (gathers or key in arguments or key in offered):
            raise InputError(f"{name} needs the argument {key!r}.")
    with blaming(name):
        return function(**{key: value for key, value in offered.items() if key in parameters}, **arguments)


def forget_files() -> None:
    """They may have been edited since an earlier command of this process."""
    _run_file.cache_clear()


@functools.cache
def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    _make_importable(path.parent)
    # Two studies may each have an example.py, and a user's random.py must not replace Python's.
    name = f"{path.stem}_{_run_file.cache_info().currsize}"
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with blaming(f"Importing {path.name}"):
        spec.loader.exec_module(module)
    return module


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
