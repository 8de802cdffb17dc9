"""Gymnasium's environments, which step on the host. `envs.host` does the stepping."""

import functools
from collections.abc import Iterable
from typing import Any

import gymnasium

from jaxrobust.core.aliases import Env
from jaxrobust.envs.adapters.gymnasium.adapter import PREFIX, GymnasiumAdapter
from jaxrobust.envs.host.sources import try_factory, try_instance
from jaxrobust.envs.host.vectors import is_vector, try_vector
from jaxrobust.envs.protocol import Family


def adapt(env: Env) -> GymnasiumAdapter | None:
    if isinstance(env, gymnasium.Env):
        return GymnasiumAdapter(try_instance(env))
    if is_vector(env):
        return GymnasiumAdapter(try_vector(env))
    makes_one = issubclass(env, gymnasium.Env) if isinstance(env, type) else callable(env)
    return GymnasiumAdapter(try_factory(env)) if makes_one else None


def _ids(wanted: str) -> Iterable[str]:
    return [PREFIX * wanted.startswith(PREFIX) + name for name in gymnasium.registry]


def _make(env_id: str, arguments: dict[str, Any]) -> GymnasiumAdapter:
    make = functools.partial(gymnasium.make, env_id.removeprefix(PREFIX), **arguments)
    return GymnasiumAdapter(try_factory(make), arguments)


FAMILY = Family(adapt, _ids, _make)
