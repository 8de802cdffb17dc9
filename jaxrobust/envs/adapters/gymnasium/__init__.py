"""Gymnasium's environments, which step on the host."""

from collections.abc import Iterable
from typing import Any

import gymnasium

from jaxrobust.core.aliases import Env
from jaxrobust.envs.adapters.gymnasium.adapter import PREFIX, from_factory, from_instance, from_vector
from jaxrobust.envs.protocol import Adapter, Family


def _adapt(env: Env) -> Adapter | None:
    if isinstance(env, gymnasium.Env):
        return from_instance(env)
    if isinstance(env, gymnasium.vector.VectorEnv):
        return from_vector(env)
    makes_one = issubclass(env, gymnasium.Env) if isinstance(env, type) else callable(env)
    return from_factory(env) if makes_one else None


def _ids(wanted: str) -> Iterable[str]:
    return [PREFIX * wanted.startswith(PREFIX) + name for name in gymnasium.registry]


def _make(env_id: str, arguments: dict[str, Any]) -> Adapter:
    return from_factory(lambda: gymnasium.make(env_id.removeprefix(PREFIX), **arguments), arguments)


FAMILY = Family(_adapt, _ids, _make)
