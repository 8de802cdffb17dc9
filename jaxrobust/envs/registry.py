"""Environments by id, and any gymnax environment made ready for the engine."""

import dataclasses
import importlib
import inspect
from collections.abc import Mapping
from typing import Any

import gymnax
import jax
import numpy as np

from jaxrobust.envs.mends import mended, mended_params
from jaxrobust.envs.wrapped import steps_directly, through_step
from jaxrobust.errors import InputError, unknown
from jaxrobust.fields import check_exact, named_fields, with_fields
from jaxrobust.registration import BUILT_IN, built_in_class


def make(env_id: str, /, **arguments: Any) -> tuple[Any, Any]:
    """An environment and its default parameters.

    The id is looked for among ours, gymnax's (with known faults mended), Gymnasium's and MuJoCo Playground's.
    """
    if not isinstance(env_id, str):
        raise InputError(f"An environment's id is text, such as 'CartPole-v1', not {env_id!r:.60}.")
    if env_id in BUILT_IN:
        kind = built_in_class(env_id)
        _check_arguments(env_id, kind, arguments)
        return resolve(kind(**arguments))
    if env_id not in gymnax.registered_envs:
        known = _interop().foreign_ids(near=env_id)
        if env_id not in known:
            raise unknown("environment", env_id, dict.fromkeys([*gymnax.registered_envs, *known]))
        return resolve(_interop().make_foreign(env_id, arguments))
    try:
        return resolve(gymnax.make(env_id, **arguments)[0])
    except TypeError as error:
        raise InputError(
            f"{env_id} cannot be made with {arguments}: {error}. Parameters go in params=."
        ) from None


def resolve(env: Any, params: Any = None) -> tuple[Any, Any]:
    """An environment and its parameters. `env` may be an id, and `params` a dict of changes by name."""
    if isinstance(env, str):
        env = make(env)[0]
    if all(hasattr(env, name) for name in ("default_params", "reset", "step")) and not isinstance(env, type):
        env = mended(env)
        defaults = mended_params(env.default_params)  # A subclass of gymnax's CartPole needs it too.
    else:
        env, defaults = _interop().adapted(env)
    if params is None:
        return env, defaults
    if isinstance(params, Mapping) and not isinstance(defaults, Mapping):
        return env, _changed(with_declared_types(defaults), params)
    params = mended_params(params)
    if missing := named_fields(defaults).keys() - named_fields(params).keys():
        raise InputError(f"params has no {min(missing)!r}, so it is not made for {env_name(env)}.")
    return env, params


def runnable(env: Any) -> Any:
    """`env` with a `step_env` and `reset_env` that do all that its `step` and `reset` do."""
    return env if steps_directly(env) else through_step(env)


def env_name(env: Any) -> str:
    return str(getattr(env, "name", type(env).__name__))


def time_step(env: Any, params: Any) -> Any:
    """Seconds per step: the environment's `time_step(params)`, else its parameter `dt`, else None."""
    return env.time_step(params) if hasattr(env, "time_step") else getattr(params, "dt", None)


def with_declared_types(params: Any) -> Any:
    """`params` with `gravity=10` as a float, so that it neither compiles anew nor rounds a later change."""
    if not dataclasses.is_dataclass(params):
        return params
    declared = dataclasses.fields(params)
    floats = {f.name for f in declared if f.type in (float, "float") or isinstance(f.default, float)}

    def typed(path: Any, leaf: Any) -> Any:
        if not isinstance(leaf, int | float | np.generic | np.ndarray) or np.ndim(leaf):
            return leaf
        dtype = float if getattr(path[0], "name", None) in floats else np.result_type(leaf)
        return np.asarray(leaf, jax.dtypes.canonicalize_dtype(dtype))

    return jax.tree.map_with_path(typed, params)


def _interop() -> Any:
    """Imported on use, as it builds on the engine and the studies."""
    return importlib.import_module("jaxrobust.interop.foreign")


def _changed(params: Any, values: Mapping[str, Any]) -> Any:
    for name, value in values.items():
        try:
            numeric = np.asarray(value).dtype.kind in "biuf" and not np.isnan(value).any()
        except ValueError:  # Lists of unequal lengths.
            numeric = False
        if not numeric:
            raise InputError(f"The parameter {name!r} must be a number, not {value!r:.60}.")
    check_exact(params, values, "parameter")
    with jax.ensure_compile_time_eval():
        return with_fields(params, values, "parameter")


def _check_arguments(env_id: str, kind: type, arguments: dict[str, Any]) -> None:
    known = inspect.signature(kind).parameters
    for name in arguments.keys() - known.keys():
        raise unknown(f"{env_id} argument", name, known)
    if missing := [n for n, p in known.items() if p.default is p.empty and n not in arguments]:
        raise InputError(f"{env_id} needs {' and '.join(missing)}: make({env_id!r}, {missing[0]}=...).")
