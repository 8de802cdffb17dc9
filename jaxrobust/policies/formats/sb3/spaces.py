"""The spaces that an agent was trained on, and whether an environment's fit them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.core.gymnax import spaces as gymnax_spaces
from jaxrobust.core.spaces import bounds_of
from jaxrobust.policies.formats.pickles import Record, to_array


@dataclass(frozen=True)
class SavedSpace:
    """A space that is not a dict. Bounds are left out of comparisons, since they are parameters."""

    kind: str  # Box, Discrete, MultiDiscrete or MultiBinary.
    shape: tuple[int, ...]
    counts: tuple[int, ...] = ()  # The number of choices in each entry of a Discrete or MultiDiscrete.
    low: Any = field(default=None, compare=False, repr=False)
    high: Any = field(default=None, compare=False, repr=False)
    is_image: bool = False  # An agent has the colours of one first.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        """How many of a network's inputs or outputs stand for it."""
        return sum(self.counts) or self.size

    def shaped(self, value: Any) -> jax.Array:
        """One observation in this shape, as floats."""
        value = jnp.asarray(value, jnp.float32)
        if self.is_image and value.shape != self.shape == (value.shape[-1], *value.shape[:-1]):
            return jnp.moveaxis(value, -1, 0)
        if without_ones(value.shape) != without_ones(self.shape):
            raise InputError(f"The agent takes one observation of shape {self.shape}, not {value.shape}.")
        return value.reshape(self.shape)

    def __str__(self) -> str:
        if self.counts:
            return f"{self.kind}({', '.join(map(str, self.counts))})"
        return f"{self.kind} of shape {self.shape}"


# A Dict's entries in the order that the network reads them. Any other space is one entry named None.
Entries = tuple[tuple[str | None, SavedSpace], ...]


def by_entry(value: Any) -> dict[Any, Any]:
    """A dict as it is, and anything else as the entry None."""
    return value if isinstance(value, dict) else {None: value}


def entry_of(observation: Any, key: str | None) -> Any:
    if key is None and isinstance(observation, Mapping):
        raise InputError("The agent observes an array, but was given a dict.")
    if key is not None and not (isinstance(observation, Mapping) and key in observation):
        raise InputError(f"The agent observes a dict with the entry {key!r}, which this observation lacks.")
    return observation if key is None else observation[key]


def live_entries(space: Any) -> Entries | None:
    """Of a model in memory. None for a space that Stable-Baselines3 does not take."""
    parts = by_entry(dict(space.spaces) if isinstance(space, gymnasium.spaces.Dict) else space)
    entries = tuple((key, found) for key, part in parts.items() if (found := _live_space(part)))
    return entries if len(entries) == len(parts) else None


def _live_space(space: Any) -> SavedSpace | None:
    match space:
        case gymnasium.spaces.Box():
            return _box(space.low, space.high)
        case gymnasium.spaces.MultiBinary():
            return SavedSpace("MultiBinary", space.shape)
        case gymnasium.spaces.Discrete() if not space.start:
            return SavedSpace("Discrete", (), (int(space.n),))
        case gymnasium.spaces.MultiDiscrete() if not space.start.any():
            return SavedSpace("MultiDiscrete", space.shape, tuple(space.nvec.ravel().tolist()))
    return None


def _box(low: np.ndarray, high: np.ndarray) -> SavedSpace:
    is_image = low.ndim == 3 and low.dtype == np.uint8 and not low.any() and bool((high == 255).all())
    return SavedSpace("Box", low.shape, low=low, high=high.reshape(low.shape), is_image=is_image)


def read_entries(record: Record) -> Entries:
    spaces = record.state["spaces"] if record.short_name == "Dict" else record
    return tuple((key, read_space(space)) for key, space in by_entry(spaces).items())


def read_space(record: Record) -> SavedSpace:
    kind, state = record.short_name, record.state
    if not record.name.startswith(("gym.", "gymnasium.")):
        raise InputError(f"Its space {record.name} is not one of Gymnasium's own.")
    if kind == "Box":
        return _box(to_array(state["low"]), to_array(state["high"]))
    if kind == "MultiBinary":
        return SavedSpace(kind, tuple(map(int, state["_shape" if "_shape" in state else "shape"])))
    if kind not in ("Discrete", "MultiDiscrete"):
        raise InputError(f"Its {kind} space is not supported.")
    if to_array(state.get("start", 0)).any():
        raise InputError(f"Its {kind} space does not start at 0, which Stable-Baselines3 does not support.")
    counts = to_array(state["n" if kind == "Discrete" else "nvec"])
    return SavedSpace(kind, counts.shape, tuple(int(count) for count in counts.flat))


def check_observations(entries: Entries, env_space: Any) -> None:
    offered = by_entry(dict(env_space.spaces) if isinstance(env_space, gymnax_spaces.Dict) else env_space)
    theirs = {key: _from_gymnax(space) for key, space in offered.items()}
    if any(key not in theirs or not _fits(space, theirs[key]) for key, space in entries):
        raise InputError(
            f"The agent observes {_describe(dict(entries))}, but the environment gives {_describe(theirs)}."
        )


def fitted_action_shape(space: SavedSpace, env_spaces: list[Any]) -> tuple[int, ...] | None:
    """The shape in which the environment takes the agent's actions, or None for a tuple of choices.

    `env_spaces` are its action spaces under the given and the default parameters. Bounds may match either,
    because a changed torque limit is a fair test, but bounds that a wrapper rescaled in training are not.
    """
    theirs = [_from_gymnax(env_space) for env_space in env_spaces]
    if not _fits(space, theirs[0]):
        raise InputError(f"The agent's actions are {space}, but the environment takes {theirs[0]}.")
    if space.kind == "Box" and not any(_same_bounds(space, other) for other in theirs):
        raise InputError(
            f"The agent's actions run {_bounds(space)}, but the environment's run {_bounds(theirs[0])}. "
            "If a wrapper rescaled them in training, wrap this environment alike."
        )
    return None if theirs[0].kind == "MultiDiscrete" else theirs[0].shape


def without_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Axes of length one change no value's place, and sme-rl's spaces have one that ours lack."""
    return tuple(length for length in shape if length != 1)


def _from_gymnax(space: Any) -> SavedSpace:
    match space:
        case gymnax_spaces.Discrete() if bounds_of(space)[0]:
            return SavedSpace(f"Discrete from {bounds_of(space)[0]}", ())
        case gymnax_spaces.Discrete():
            return SavedSpace("Discrete", (), (int(space.n),))
        case gymnax_spaces.Box():
            shape = tuple(np.atleast_1d(space.shape).astype(int).tolist())
            low, high = (np.broadcast_to(bound, shape) for bound in (space.low, space.high))
            return SavedSpace("Box", shape, low=low, high=high)
        case gymnax_spaces.Tuple() if all(isinstance(part, gymnax_spaces.Discrete) for part in space.spaces):
            return SavedSpace(
                "MultiDiscrete", (len(space.spaces),), tuple(int(part.n) for part in space.spaces)
            )
    return SavedSpace(type(space).__name__, ())


def _fits(ours: SavedSpace, theirs: SavedSpace) -> bool:
    if ours.is_image and theirs.shape == (*ours.shape[1:], ours.shape[0]):
        return True
    if without_ones(ours.shape) != without_ones(theirs.shape):
        return False
    # gymnax has no MultiDiscrete or MultiBinary, so a Box of the same range stands for them.
    if theirs.kind == "Box" and ours.kind in ("MultiDiscrete", "MultiBinary"):
        highest = np.subtract(ours.counts or 2, 1)
        return not theirs.low.any() and bool((theirs.high.ravel() == highest).all())
    return (ours.kind, ours.counts) == (theirs.kind, theirs.counts)


def _same_bounds(ours: SavedSpace, theirs: SavedSpace) -> bool:
    pairs = (ours.low, theirs.low), (ours.high, theirs.high)
    return ours.size == theirs.size and all(np.allclose(a.ravel(), b.ravel()) for a, b in pairs)


def _bounds(space: SavedSpace) -> str:
    low, high = (np.array2string(bound.ravel(), threshold=8) for bound in (space.low, space.high))
    return f"from {low} to {high}"


def _describe(spaces: dict[str | None, SavedSpace]) -> str:
    return ", ".join(str(space) if key is None else f"{key!r}: {space}" for key, space in spaces.items())
