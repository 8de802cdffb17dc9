"""Writing a policy to disk."""

import os
from pathlib import Path
from typing import Any

from jaxrobust.core.aliases import Env, Params
from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import is_concrete
from jaxrobust.core.paths import as_path
from jaxrobust.envs.registry import resolve
from jaxrobust.policies.adapt import as_policy
from jaxrobust.policies.formats.saved import as_data
from jaxrobust.policies.formats.saved import folder as files
from jaxrobust.policies.formats.saved.environment import describe


def save_policy(
    policy: Any, folder: str | os.PathLike[str], env: Env, *, params: Params = None, overwrite: bool = False
) -> Path:
    """Write a policy and its environment to `folder`, for `load_policy`.

    A different policy already there is kept, unless `overwrite`.
    """
    policy, path = as_policy(policy), as_path("folder", folder)
    adapter, params = resolve(env, params)
    if not is_concrete(policy.params):
        raise InputError("A policy cannot be saved under jit or vmap. Return it, and save it outside.")
    description, arrays = as_data(policy, adapter, params)
    environment = describe(adapter, params)
    description |= {"env_name": adapter.name, "env": environment and environment._asdict()}
    files.write(path, description, arrays, overwrite)
    return path
