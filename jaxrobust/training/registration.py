"""Our environments in Gymnasium's and gymnax's registries. This imports neither, as gymnax takes seconds."""

import functools
from typing import Any

import wrapt

from jaxrobust.envs.built_in import BUILT_IN


def register() -> None:
    """Registers with each library now if it has been imported, and otherwise as soon as it is."""
    wrapt.register_post_import_hook(_with_gymnasium, "gymnasium")
    wrapt.register_post_import_hook(_with_gymnax, "gymnax")


def _with_gymnasium(gymnasium: Any) -> None:
    for env_id in sorted(BUILT_IN.keys() - gymnasium.registry.keys()):  # stable-gym's own stay its own.
        # Gymnasium's default wrappers would hide `eval`. The environments do those wrappers' work.
        entry_point = f"jaxrobust.training.gymnasium_form:{env_id.partition('-')[0]}"
        gymnasium.register(env_id, entry_point, order_enforce=False, disable_env_checker=True)


def _with_gymnax(gymnax: Any) -> None:
    for env_id in BUILT_IN:
        if env_id not in gymnax.registered_envs:
            gymnax.register(env_id, functools.partial(_make, env_id))


def _make(env_id: str, /, **arguments: Any) -> Any:
    from jaxrobust.envs.registry import make

    return make(env_id, **arguments)[0]
