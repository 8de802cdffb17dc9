"""The environment that a policy was saved with, as an id, arguments and changed parameters."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrobust.core.aliases import Params
from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import named_fields
from jaxrobust.envs.protocol import Adapter
from jaxrobust.envs.registry import resolve
from jaxrobust.policies.formats.protocol import SavedEnvironment

_MOST_NUMBERS = 10_000  # In one argument or parameter.


def describe(adapter: Adapter, params: Params) -> SavedEnvironment | None:
    """None where `make` cannot give `env` again: a user's own class, a wrapper, or a plume held in memory."""
    env = adapter.env
    arguments = getattr(env, "_arguments", adapter.arguments)  # The olfactory grid keeps them as given.
    try:
        saved = SavedEnvironment(adapter.name, {name: _plain(x) for name, x in arguments.items()}, {})
        remade, defaults = saved.make()
        if type(remade) is not type(env) or _settings(remade) != _settings(env):
            return None
        if len({jax.tree.structure(defaults), jax.tree.structure(params)}) > 1:
            return None
        ours, theirs = named_fields(params), named_fields(defaults)
        changed = {name: _plain(x) for name, x in ours.items() if not _same(x, theirs[name])}
        # Setting one parameter may move another that is derived from it.
        theirs = named_fields(resolve(remade, changed)[1])
        return saved._replace(
            params=changed | {n: _plain(x) for n, x in ours.items() if not _same(x, theirs[n])}
        )
    except InputError:
        return None


def _same(first: Any, second: Any) -> bool:
    return np.array_equal(np.asarray(first, np.float32), np.asarray(second, np.float32))


def _settings(env: Any) -> dict[str, Any]:
    """An argument that is not kept under its own name still leaves its mark on these."""
    kinds = (int, float, str, np.ndarray, jax.Array)
    small = {name: x for name, x in vars(env).items() if isinstance(x, kinds) and np.size(x) <= _MOST_NUMBERS}
    return {name: np.asarray(x).tolist() for name, x in small.items() if not name.startswith("_")}


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike) or (isinstance(value, str) and Path(value).is_file()):
        return str(Path(value).absolute())
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.size <= _MOST_NUMBERS:
        return np.asarray(value).tolist()
    raise InputError(f"A {type(value).__name__} cannot be written down.")
