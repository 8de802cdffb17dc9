"""MuJoCo Playground's environments. The library is an extra, and takes seconds to import."""

import importlib.util
import sys
from collections.abc import Iterable
from typing import Any

from jaxrobust.core.aliases import Env
from jaxrobust.core.errors import blaming
from jaxrobust.envs.adapters.gymnax.adapter import GymnaxAdapter
from jaxrobust.envs.protocol import Adapter, Family


def _adapt(env: Env, name: str | None = None) -> Adapter | None:
    library = sys.modules.get("mujoco_playground")  # Whoever has one of its environments has imported it.
    if not (library and isinstance(env, library.MjxEnv)):
        return None

    from jaxrobust.envs.adapters.playground.environment import Playground

    return GymnaxAdapter(Playground(env, name))


def _ids(wanted: str) -> Iterable[str]:
    if "-" in wanted or not importlib.util.find_spec("mujoco_playground"):  # Its ids have no dash.
        return ()

    from mujoco_playground import registry

    return registry.ALL_ENVS


def _make(env_id: str, overrides: dict[str, Any]) -> Any:
    from mujoco_playground import registry

    with blaming(f"Making {env_id}"):
        return _adapt(registry.load(env_id, config_overrides={"impl": "jax", **overrides}), env_id)


FAMILY = Family(_adapt, _ids, _make)
