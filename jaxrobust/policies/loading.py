"""Opening a policy from disk, with the reader of its format."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrobust.core.aliases import Env, Params
from jaxrobust.core.errors import InputError, invalid, whole_number
from jaxrobust.core.paths import as_path, listing, reading
from jaxrobust.envs.registry import resolve
from jaxrobust.policies.formats import brax, onnx, point_based, saved, sb3, slc, torch_file
from jaxrobust.policies.formats.protocol import Format, Normalization, Request, SavedEnvironment
from jaxrobust.policies.policy import AnyPolicy

# The first that holds a path reads it.
FORMATS = [
    saved.FORMAT,
    point_based.FORMAT,
    onnx.FORMAT,
    brax.FORMAT,
    slc.FORMAT,
    torch_file.FORMAT,
    sb3.FORMAT,
]


def load_policy(
    path: str | os.PathLike[str],
    env: Env = None,
    *,
    params: Params = None,
    deterministic: bool | None = None,
    checkpoint: int | None = None,
    normalization: Normalization = None,
    output: str | int | None = None,
    state: Mapping[str, str] | None = None,
    run_code: bool = False,
) -> AnyPolicy:
    """A policy from disk, acting on raw observations. No code in the file is run, unless `run_code`.

    Args:
        path: A folder from `save_policy`, brax or Stable Learning Control; a Stable-Baselines3 zip or its
            run's folder; an ONNX or TorchScript file; or a point-based agent's `.npz`.
        env: An id or an environment, whose spaces must fit the policy's.
        params: The environment's parameters, if not its defaults.
        deterministic: False samples actions. By default only a policy with no other mode does.
        checkpoint: The number in `NAME_N_steps.zip`, or at the end of a subfolder's name.
        normalization: A Stable-Baselines3 agent's VecNormalize file, or False for none. By default it is
            looked for beside the checkpoint, and an agent that shows a need for one is refused without it.
        output: The name or number of an ONNX file's output that is the action, where that is unclear.
        state: Likewise, each of its inputs that is recurrent state, with the output that feeds it.
        run_code: Whether PyTorch may open TorchScript, a `.pt2` or a pickled module, which runs its code.
    """
    if not isinstance(deterministic, bool | None):
        raise invalid("deterministic", f"must be True or False, not {deterministic!r}")
    kind, found = _find(path, checkpoint)
    if not isinstance(run_code, bool):
        raise invalid("run_code", f"must be True or False, not {run_code!r}")
    options: dict[str, Any] = {"normalization": normalization, "output": output, "state": state}
    for name in [name for name, value in options.items() if value is not None and name not in kind.options]:
        takers = " or ".join(each.name for each in FORMATS if name in each.options)
        raise InputError(f"{found} is {kind.name}, and {name}= is for {takers}.", about=name)
    adapter, params = (None, None) if env is None else resolve(env, params)
    policy = kind.read(found, Request(adapter, params, deterministic, **options, run_code=run_code))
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
    return InputError(
        f"It {what}. Put the actor's weights in a jaxrobust.Policy(apply, weights), "
        "write it with jaxrobust.save_policy(policy, folder, env), and give that folder."
    )
