"""Opening a policy from disk, with the reader of its format."""

import os
from pathlib import Path

from jaxrobust.core.aliases import Env, Params
from jaxrobust.core.errors import InputError, invalid, whole_number
from jaxrobust.core.paths import as_path, listing, reading
from jaxrobust.envs.registry import resolve
from jaxrobust.policies.formats import point_based, saved, sb3
from jaxrobust.policies.formats.protocol import Format, Normalization, Request, SavedEnvironment
from jaxrobust.policies.policy import AnyPolicy

# The first that holds a path reads it.
FORMATS = [saved.FORMAT, point_based.FORMAT, sb3.FORMAT]

_STABLE_LEARNING_CONTROL = ("torch_save", "tf2_save", "vars.pkl")


def load_policy(
    path: str | os.PathLike[str],
    env: Env = None,
    *,
    params: Params = None,
    deterministic: bool | None = None,
    checkpoint: int | None = None,
    normalization: Normalization = None,
) -> AnyPolicy:
    """A policy from disk, acting on raw observations. No code in the file is run.

    Args:
        path: A folder from `save_policy`, a Stable-Baselines3 zip, a run's folder that holds either, or a
            point-based agent's `.npz`.
        env: An id or an environment, whose spaces must fit the policy's.
        params: The environment's parameters, if not its defaults.
        deterministic: False samples actions. By default only a policy with no other mode does.
        checkpoint: The number in `NAME_N_steps.zip`, or at the end of a subfolder's name.
        normalization: A Stable-Baselines3 agent's VecNormalize file, or False for none. By default it is
            looked for beside the checkpoint, and an agent that shows a need for one is refused without it.
    """
    if not isinstance(deterministic, bool | None):
        raise invalid("deterministic", f"must be True or False, not {deterministic!r}")
    kind, found = _find(path, checkpoint)
    if normalization is not None and not kind.takes_normalization:
        raise InputError(
            f"{found} holds its own normalisation. normalization= is for Stable-Baselines3 files."
        )
    adapter, params = (None, None) if env is None else resolve(env, params)
    policy = kind.read(found, Request(adapter, params, deterministic, normalization))
    return policy.sampled() if deterministic is False else policy


def saved_environment(path: str | os.PathLike[str], checkpoint: int | None = None) -> SavedEnvironment:
    """The environment that a saved policy or an RL Zoo run names. Its `make()` gives `(env, params)`."""
    kind, found = _find(path, checkpoint)
    return kind.environment(found)


def _find(given: str | os.PathLike[str], checkpoint: int | None) -> tuple[Format, Path]:
    path = as_path("path", given)
    with reading(path, "a policy or a folder of checkpoints"):
        if checkpoint is None:
            checkpoint = next((n for kind in FORMATS if (n := kind.latest(path)) is not None), None)
        if checkpoint is not None:
            path = _numbered(path, whole_number("checkpoint", checkpoint, least=0))
        for kind in FORMATS:
            if kind.holds(path):
                return kind, path
        raise _unreadable(path)


def _numbered(folder: Path, number: int) -> Path:
    numbered = sorted(each for kind in FORMATS for each in kind.numbered(folder))
    matches = [path for each, path in numbered if each == number]
    if len(matches) > 1:
        raise InputError(f"Several checkpoints have the number {number}: {listing(matches)}.")
    if not matches:
        numbers = ", ".join(str(each) for each, _ in numbered[:30]) + ", ..." * (len(numbered) > 30)
        raise InputError(f"There is no checkpoint {number}. The numbered ones are: {numbers or 'none'}.")
    return matches[0]


def _unreadable(path: Path) -> InputError:
    if not path.exists():
        return InputError("There is no such file or folder.")
    if inside := sorted(path.glob("*/*.zip")):
        return InputError(f"It holds no policy itself. Give one run's folder, such as {inside[0].parent}.")
    what = f"holds no checkpoint: it is neither {', nor '.join(kind.name for kind in FORMATS)}"
    if any((path / name).exists() for name in _STABLE_LEARNING_CONTROL):
        what = "is in Stable Learning Control's own format, which only its code can read"
    return InputError(
        f"It {what}. Put the actor's weights in a jaxrobust.Policy(apply, weights), "
        "write it with jaxrobust.save_policy(policy, folder, env), and give that folder."
    )
