"""Any environment, by id or as an object, behind the adapter of its family."""

import dataclasses
import importlib
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrobust.core.aliases import Env, Params
from jaxrobust.core.errors import InputError, blaming, unknown
from jaxrobust.core.fields import check_exact, named_fields, with_fields
from jaxrobust.envs.adapters import gymnasium, gymnax, playground, robots
from jaxrobust.envs.built_in import BUILT_IN
from jaxrobust.envs.protocol import Adapter
from jaxrobust.envs.retired import is_registered, successor_of

# The first that knows an id, or takes an object, has it.
FAMILIES = [robots.FAMILY, gymnax.FAMILY, gymnasium.FAMILY, playground.FAMILY]
_WITH_MODULE = re.compile(rf"(?!{gymnasium.PREFIX})([\w.]+):([\w./-]+-v\d+)")


def make(env_id: str, /, **arguments: Any) -> tuple[Env, Params]:
    """An environment and its default parameters.

    The id is looked for among ours, gymnax's (with known faults mended), Gymnasium's and MuJoCo Playground's.
    Gymnasium's form `module:Name-v1` imports the module first.
    """
    adapter = _made(env_id, arguments)
    return adapter.env, adapter.default_params


def resolve(env: Env, params: Params = None) -> tuple[Adapter, Params]:
    """An environment's adapter and its parameters. `params` may be a dict of changes by name."""
    adapter = _made(env, {}) if isinstance(env, str) else _adapted(env)
    defaults = adapter.default_params
    if params is None:
        return adapter, defaults
    if isinstance(params, Mapping) and not isinstance(defaults, Mapping):
        return adapter, _changed(with_declared_types(defaults), params)
    params = adapter.completed(params)
    if missing := named_fields(defaults).keys() - named_fields(params).keys():
        raise InputError(
            f"params has no {min(missing)!r}, so it is not made for {adapter.name}.", about="params"
        )
    return adapter, params


def with_declared_types(params: Params) -> Params:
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


def _made(env_id: str, arguments: dict[str, Any]) -> Adapter:
    if not isinstance(env_id, str):
        raise InputError(f"An environment's id is text, such as 'CartPole-v1', not {env_id!r:.60}.")
    if named := _WITH_MODULE.fullmatch(env_id):
        env_id = _registered_by(*named.groups())
    if (successor := successor_of(env_id)) and not is_registered(env_id):
        nearest = " with ".join(str(each) for each in successor if each)
        raise InputError(
            f"{env_id} is retired. {nearest} is its nearest version.",
            about="env",
        )
    known: dict[str, None] = {}
    for family in FAMILIES:
        known |= dict.fromkeys(family.ids(env_id))
        if env_id in known and family.make:
            return family.make(env_id, arguments)
    raise unknown("environment", env_id, known)


def without_module(env_id: str) -> str:
    """For an id out of a file, since opening one must import nothing."""
    return named[2] if (named := _WITH_MODULE.fullmatch(env_id)) else env_id


def _registered_by(module: str, name: str) -> str:
    if module in ("stable_gym", "jaxrobust") and name in BUILT_IN:  # The first need not be installed.
        return name
    with blaming(f"Importing {module}"):
        importlib.import_module(module)
    return gymnasium.PREFIX + name


def _adapted(env: Env) -> Adapter:
    if isinstance(env, Adapter):
        return env
    for family in FAMILIES:
        if adapter := family.adapt(env):
            return adapter
    hint = " make() returns (env, params); pass the first." if isinstance(env, tuple) else ""
    raise InputError(
        f"Expected an id, or a gymnax, Gymnasium or Playground environment, not a {type(env).__name__}.{hint}"
    )


def _changed(params: Params, values: Mapping[str, Any]) -> Params:
    for name, value in values.items():
        try:
            numeric = np.asarray(value).dtype.kind in "biuf" and not np.isnan(value).any()
        except ValueError:  # Lists of unequal lengths.
            numeric = False
        if not numeric:
            raise InputError(f"The parameter {name!r} must be a number, not {value!r:.60}.", about=name)
    check_exact(params, values, "parameter")
    with jax.ensure_compile_time_eval():
        return with_fields(params, values, "parameter")
