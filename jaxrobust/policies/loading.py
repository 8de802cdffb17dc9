"""Opening a policy from disk, whether `save_policy` or Stable-Baselines3 wrote it."""

import os
import re
from pathlib import Path
from typing import Any, Literal

from jaxrobust.errors import InputError, whole_number
from jaxrobust.paths import as_path, reading
from jaxrobust.policies import saved, sb3
from jaxrobust.policies.policy import AnyPolicy
from jaxrobust.policies.saved.environment import SavedEnvironment
from jaxrobust.policies.saved.folder import MANIFEST, holds_policy
from jaxrobust.policies.sb3 import folders

_IN_SEQUENCE = re.compile(r"((step|checkpoint|ckpt|itr|epoch)s?[-_]?)?\d+")


def load_policy(
    path: str | os.PathLike[str],
    env: Any = None,
    *,
    params: Any = None,
    deterministic: bool | None = None,
    checkpoint: int | None = None,
    normalization: str | os.PathLike[str] | Literal[False] | None = None,
) -> AnyPolicy:
    """A saved policy or a Stable-Baselines3 agent, acting on raw observations. No code in the file is run.

    Args:
        path: A folder from `save_policy`, a Stable-Baselines3 zip, or a run's folder that holds either.
        env: An id or an environment, whose spaces must fit the policy's.
        params: The environment's parameters, if not its defaults.
        deterministic: False samples actions. By default only a policy with no other mode does.
        checkpoint: The number in `NAME_N_steps.zip`, or at the end of a subfolder's name.
        normalization: A Stable-Baselines3 agent's VecNormalize file, or False for none. By default it is
            looked for beside the checkpoint, and an agent that shows a need for one is refused without it.
    """
    if not isinstance(deterministic, bool | None):
        raise InputError(f"deterministic must be True or False, not {deterministic!r}.")
    found = _find(path, checkpoint)
    if not holds_policy(found):
        policy: AnyPolicy = sb3.read_policy(found, env, params, normalization)
    elif normalization is None:
        policy = saved.read_policy(found, env, params, must_be_greedy=deterministic is True)
    else:
        raise InputError(
            f"{found} holds its own normalisation. normalization= is for Stable-Baselines3 files."
        )
    return policy.sampled() if deterministic is False else policy


def saved_environment(path: str | os.PathLike[str], checkpoint: int | None = None) -> SavedEnvironment:
    """The environment that a saved policy or an RL Zoo run names. Its `make()` gives `(env, params)`."""
    found = _find(path, checkpoint)
    if holds_policy(found):
        return saved.read_environment(found)
    return SavedEnvironment(sb3.zoo_environment(found), {}, {})


def _find(path: Any, checkpoint: Any) -> Path:
    """The checkpoint with that number. Without one, a folder of numbered saved policies gives its last."""
    path = as_path("path", path)
    with reading(path, "a folder of checkpoints"):
        path = path.parent if path.name == MANIFEST else path
        inside = sorted(file.parent for file in path.glob(f"*/{MANIFEST}"))
        ours = [(int(match[0]), folder) for folder in inside if (match := re.search(r"\d+$", folder.name))]
        if checkpoint is None:
            if not inside or holds_policy(path):
                return path
            # Folders such as seed_0 and seed_1 are no sequence, so the last is no better than another.
            if not all(_IN_SEQUENCE.fullmatch(folder.name) for folder in inside):
                raise InputError(f"This folder holds saved policies ({folders.listing(inside)}). Give one.")
            checkpoint = max(ours)[0]
        number = whole_number("checkpoint", checkpoint, least=0)
        numbered = sorted(ours + folders.numbered(path))
        matches = [file for each, file in numbered if each == number]
        if len(matches) > 1:
            raise InputError(f"Several checkpoints have the number {number}: {folders.listing(matches)}.")
        if not matches:
            numbers = ", ".join(str(each) for each, _ in numbered[:30]) + ", ..." * (len(numbered) > 30)
            raise InputError(f"There is no checkpoint {number}. The numbered ones are: {numbers or 'none'}.")
        return matches[0]
