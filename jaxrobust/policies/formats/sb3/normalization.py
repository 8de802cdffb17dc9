"""VecNormalize statistics: whether an agent needs them, which file has them, and their values."""

import itertools
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import check_size, listing, reading
from jaxrobust.policies.formats.pickles import to_array, unpickle
from jaxrobust.policies.formats.sb3 import folders
from jaxrobust.policies.formats.sb3.archive import MAX_SETTINGS_BYTES, Checkpoint
from jaxrobust.policies.formats.sb3.network import Weights
from jaxrobust.policies.formats.sb3.spaces import Entries, SavedSpace, by_entry, without_ones

REMEDY = "Pass normalization=PATH, or normalization=False if its observations were not normalised."
_SQUARES = ("exp_avg_sq", "square_avg")
_STANDARD_SIZES = (0.65, 1.7)  # The range in which `_input_sizes` puts inputs of mean 0 and deviation 1.
_WITH_CONTACT_FORCES, _CONTACT_CHANNELS = (111, 113, 376, 378), 84  # Sizes of observations that end in them.
_CONSTANT, _NEAR = 0.01, 0.25


def find_statistics(path: Path, used: bool | None) -> Path | None:
    """The statistics of the checkpoint at `path`. `used` is whether its training had any, if known."""
    candidates = folders.own_statistics(path)
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        if used is False:
            return None
        candidates, certain = folders.nearby_statistics(path)
        if certain:
            if folders.is_snapshot(path):
                warnings.warn(
                    f"{path.name} has no VecNormalize statistics of its own, so it gets {certain}. Those may "
                    "be from later in training, and the agent may then score otherwise than it did at the "
                    "time. Pass normalization=PATH to choose.",
                    stacklevel=4,
                )
            return certain
    if candidates:
        files = listing(candidates)
        raise InputError(f"It is unclear whether its VecNormalize statistics are in {files}. {REMEDY}")
    if used:
        expected = Path(path.stem, "vecnormalize.pkl")
        raise InputError(
            f"It seems to be trained with VecNormalize, but {expected} is not beside it. {REMEDY}"
        )
    return None


def used_normalization(checkpoint: Checkpoint, entries: Entries) -> bool | None:
    """Whether a checkpoint shows signs of VecNormalize. None if it cannot tell."""
    trained = checkpoint.data.get("_last_obs") is not None
    has_original = checkpoint.data.get("_last_original_obs") is not None
    if "buffer_size" not in checkpoint.data:  # It is on-policy.
        return has_original or (False if trained else None)
    if not has_original:
        return None
    # Without VecNormalize, off-policy algorithms keep the previous observation as the original one.
    seen, original = (by_entry(checkpoint.unpickled(name)) for name in ("_last_obs", "_last_original_obs"))
    widths = [space.width for _, space in entries]
    sizes = np.split(_input_sizes(checkpoint, sum(widths)), np.cumsum(widths)[:-1])
    signs = (
        _was_scaled(space, to_array(original[key]), to_array(seen[key]) if trained else None, size)
        for (key, space), size in zip(entries, sizes, strict=True)
        if space.kind == "Box"
    )
    return any(signs) or None


def read_statistics(path: Path, entries: Entries) -> Weights | None:
    """A mean, a scale and a clip for each input of the network, or None if only rewards were normalised."""
    with reading(path, "a saved VecNormalize"):
        check_size("It", path.stat().st_size, MAX_SETTINGS_BYTES)
        saved = unpickle(path.read_bytes())
        name = getattr(saved, "name", type(saved).__name__)
        if name != "stable_baselines3.common.vec_env.vec_normalize.VecNormalize":
            raise InputError(f"It holds a {name}, not Stable-Baselines3's own VecNormalize.")
        if not saved.state["norm_obs"]:
            return None
        moments = by_entry(saved.state["obs_rms"])
        if keys := saved.state.get("norm_obs_keys"):
            moments = {key: value for key, value in moments.items() if key is None or key in keys}
        if not moments.keys() <= dict(entries).keys():
            raise InputError("These statistics are for observations with other entries than the agent's.")
        columns = [_entry_statistics(space, moments.get(key), saved.state) for key, space in entries]
        return dict(zip(("mean", "inverse_std", "clip"), np.concatenate(columns, axis=1), strict=True))


def without_contact_forces(
    checkpoint: Checkpoint, entries: Entries, statistics: Weights | None
) -> Weights | None:
    """Statistics that hold the contact forces at 0, for an Ant or a Humanoid that was trained so.

    mujoco-py left them at 0, and today's MuJoCo does not. Such an agent's weights for them are untrained.
    """
    [(_, space), *others] = entries
    if others or space.kind != "Box" or space.width not in _WITH_CONTACT_FORCES:
        return None
    width, forces = space.width, slice(space.width - _CONTACT_CHANNELS, space.width)
    if statistics:
        is_zero = (statistics["mean"] == 0) & (statistics["inverse_std"] > 1 / _CONSTANT)
    else:
        is_zero = _input_sizes(checkpoint, width) == 0
    if not is_zero[forces].all() or is_zero[: forces.start].mean() > 0.5:
        return None
    warnings.warn(
        f"Channels {forces.start} to {width - 1}, the contact forces, were always 0 in its training, "
        "so this agent goes on seeing 0 there.",
        stacklevel=4,
    )
    blind = statistics or {
        "mean": np.zeros(width),
        "inverse_std": np.ones(width),
        "clip": np.full(width, np.inf),
    }
    return blind | {"inverse_std": np.where(np.arange(width) < forces.start, blind["inverse_std"], 0)}


def _entry_statistics(space: SavedSpace, moments: Any, settings: dict[str, Any]) -> np.ndarray:
    if moments is None:
        return np.tile([[0.0], [1.0], [np.inf]], space.width)
    mean, variance = to_array(moments.state["mean"]), to_array(moments.state["var"])
    if space.counts or without_ones(mean.shape) != without_ones(space.shape):
        raise InputError(f"These statistics have shape {mean.shape}, but the agent observes {space}.")
    variance = variance + to_array(settings["epsilon"])
    if not (np.isfinite(mean).all() and (variance > 0).all()):
        raise InputError("These statistics have a mean that is not finite or a variance that is not above 0.")
    clip = np.broadcast_to(to_array(settings["clip_obs"]), mean.shape)
    return np.stack([mean.ravel(), variance.ravel() ** -0.5, clip.ravel()])


def _input_sizes(checkpoint: Checkpoint, width: int) -> np.ndarray:
    """About the root mean square of each input that the actor last trained on, or NaN.

    A weight's gradient is its bias's times its input, and Adam and RMSprop keep the mean squares of both.
    """
    optimizer = checkpoint.optimizer()
    if optimizer is not None:
        states = itertools.islice(optimizer.records["state"].values(), 3)  # gSDE's deviations may be first.
        squares = [
            optimizer.read(state[name], name) for state in states for name in _SQUARES if name in state
        ]
        for weight, bias in itertools.pairwise(squares):
            if weight.shape == (*bias.shape, width) and bias.sum() > 0:
                return np.sqrt(weight.sum(0) / bias.sum())
    return np.full(width, np.nan)


def _was_scaled(space: SavedSpace, original: np.ndarray, seen: np.ndarray | None, sizes: np.ndarray) -> bool:
    """From the last raw observation, the last that the agent saw, and the usual `sizes` of those."""

    def fits(observation: np.ndarray) -> bool:
        return bool(((space.low <= observation) & (observation <= space.high)).all())

    if seen is not None and (seen.dtype, seen.shape) != (original.dtype, original.shape):
        return True
    too_large = sizes > _STANDARD_SIZES[1] * np.maximum(abs(space.low), abs(space.high)).ravel() + _CONSTANT
    if fits(original) and (too_large.any() or (seen is not None and not fits(seen))):
        return True
    # Raw inputs are seldom all of size 1. Where they are, one observation is mostly near the one before.
    varying = sizes[sizes > _CONSTANT]
    alike = varying.size and varying.max() < 2 * varying.min()
    standard = alike and _STANDARD_SIZES[0] < varying.mean() < _STANDARD_SIZES[1]
    return bool(standard and (seen is None or abs(seen - original).max() > _NEAR))
