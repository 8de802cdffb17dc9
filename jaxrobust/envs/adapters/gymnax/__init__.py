"""gymnax's environments, ours, and users' own in the same form."""

import inspect
from collections.abc import Iterable
from typing import Any

import gymnax

from jaxrobust.core.aliases import Env
from jaxrobust.core.errors import InputError, unknown
from jaxrobust.envs.adapters.gymnax.adapter import GymnaxAdapter
from jaxrobust.envs.built_in import BUILT_IN
from jaxrobust.envs.protocol import Family


def _adapt(env: Env) -> GymnaxAdapter | None:
    """By its methods, since gymnax's own wrappers have no base class in common with its environments."""
    fits = all(hasattr(env, name) for name in ("default_params", "reset", "step"))
    return GymnaxAdapter(env) if fits and not isinstance(env, type) else None


def _ids(wanted: str) -> Iterable[str]:
    return [*gymnax.registered_envs, *BUILT_IN]


def _make(env_id: str, arguments: dict[str, Any]) -> GymnaxAdapter:
    if env_id in BUILT_IN:
        kind = BUILT_IN[env_id]()
        known = inspect.signature(kind).parameters
        for name in arguments.keys() - known.keys():
            raise unknown(f"{env_id} argument", name, known)
        if missing := [n for n, p in known.items() if p.default is p.empty and n not in arguments]:
            raise InputError(f"{env_id} needs {' and '.join(missing)}: make({env_id!r}, {missing[0]}=...).")
        return GymnaxAdapter(kind(**arguments))
    try:
        return GymnaxAdapter(gymnax.make(env_id, **arguments)[0])
    except TypeError as error:
        fault = f"{env_id} cannot be made with {arguments}: {error}. Parameters go in params=."
        raise InputError(fault) from error


FAMILY = Family(_adapt, _ids, _make)
