"""Running disturbances' hooks for one step of one episode."""

import copy
import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.disturbances.protocol import Chain, Disturbance
from jaxrobust.draws import Draws, Shape
from jaxrobust.errors import InputError, blaming, unknown
from jaxrobust.fields import named_fields
from jaxrobust.spaces import shapes_of


@dataclasses.dataclass
class World:
    """What disturbances may read on one step, and the place where they keep their state."""

    env: Any
    params: Any  # With this step's changes, once the `parameters` hooks have run.
    state: Any  # None while the episode is being reset.
    policy: Any
    draws: Draws
    memories: dict[str, Any]
    greatest: Chain  # Each field's greatest value over the whole run.
    passing: Any = False  # Whether an impulse or a window has acted on this step.

    def disturb(self, chain: Chain, switches: tuple[Any, ...], hook: str, value: Any) -> Any:
        """`value` after each part's `hook`, where and when that part acts."""
        parts = zip(chain.parts, switches, self.greatest.parts, part_names(chain), strict=True)
        for part, enabled, greatest, name in parts:
            if hook not in part.hooks():
                continue
            with blaming(f"{type(part).__name__}.{hook}"):
                _check_channels(greatest, hook, value)
                step = Step(self, part, greatest, name, hook)
                disturbed = getattr(part, hook)(value, step)
                value = _blend(part, hook, enabled & step.active, disturbed, value)
            if part.passes:
                self.passing |= enabled & step.active
        return value


class Step:
    """A hook's view of the current step: time, random draws, its own memory, and the `world`."""

    def __init__(self, world: World, part: Disturbance, greatest: Any, name: str, hook: str) -> None:
        self.world = world
        self.greatest = greatest  # For sizing buffers: this disturbance at its greatest, in NumPy.
        self.index = jnp.asarray(world.draws.step)  # From 0.
        self._part, self._name, self._scope, self._draws_made = part, name, f"{name}.{hook}", 0

    @functools.cached_property
    def active(self) -> Any:
        """Whether this step is in the window and won the draw for `probability`."""
        return self._part.acts(self)

    @property
    def elapsed(self) -> jax.Array:
        """Steps since the window opened."""
        return self.index if self._part.start is None else self.index - self._part.start

    def normal(self, shape: Shape = ()) -> jax.Array:
        """A fresh standard draw. An episode meets the same ones in every condition."""
        return self.world.draws.normal(self._next_stream(), shape)

    def uniform(self, shape: Shape = ()) -> jax.Array:
        return self.world.draws.uniform(self._next_stream(), shape)

    def key(self) -> jax.Array:
        return self.world.draws.key(self._next_stream())

    def chance(self) -> jax.Array:
        """The one uniform draw that decides, for all its hooks, whether the disturbance acts."""
        return self.world.draws.uniform(self._name)

    def recall(self, name: str, initial: Any) -> Any:
        """What `remember` stored on the step before, or `initial` on an episode's first."""
        stored = self.buffer(name, initial)
        return jax.tree.map(lambda first, later: jnp.where(self.index == 0, first, later), initial, stored)

    def buffer(self, name: str, like: Any) -> Any:
        """`recall` for large values. What this episode has not stored in them is arbitrary."""
        return self.world.memories.get(f"{self._scope}.{name}", like)

    def remember(self, name: str, value: Any) -> Any:
        self.world.memories[f"{self._scope}.{name}"] = value
        return value

    def named(self, name: str) -> "Step":
        """This step with draws and memory of its own, which stay the same whatever else is named."""
        named = copy.copy(self)
        named._scope = f"{self._scope}.{name}"
        return named

    def _next_stream(self) -> str:
        self._draws_made += 1
        return f"{self._scope}.{self._draws_made}"


def part_names(chain: Chain) -> list[str]:
    """Names by kind, not position, so that a part keeps its draws when other kinds join the chain."""
    kinds = [type(part).__name__ for part in chain.parts]
    return [
        f"{kind}{kinds[:i].count(kind) + 1}" if kind in kinds[:i] else kind for i, kind in enumerate(kinds)
    ]


def channel_masks(part: Disturbance, value: Any) -> list[Any]:
    """For each leaf of `value`, which elements `part.channels` selects. Indices run through all leaves."""
    leaves = named_fields(value)
    if part.channels is None:
        return [True] * len(leaves)
    if isinstance(part.channels, str | tuple):
        chosen = (part.channels,) if isinstance(part.channels, str) else part.channels
        covers = {name: [leaf == name or leaf.startswith(f"{name}.") for leaf in leaves] for name in chosen}
        for name, covered in covers.items():
            if not any(covered):
                raise unknown("channel", name, filter(None, leaves))
        return [any(column) for column in zip(*covers.values(), strict=True)]
    masks, offset = [], 0
    for leaf in leaves.values():
        indices = offset + np.arange(math.prod(np.shape(leaf))).reshape(np.shape(leaf))
        masks.append(functools.reduce(jnp.logical_or, [indices == c for c in jnp.ravel(part.channels)]))
        offset += indices.size
    return masks


def _check_channels(greatest: Disturbance, hook: str, value: Any) -> None:
    kind = type(greatest).__name__
    if greatest.channels is not None and hook == "parameters":
        raise InputError(f"{kind} chooses parameters by name, and takes no channels.")
    count = sum(np.size(leaf) for leaf in jax.tree.leaves(value))
    if isinstance(greatest.channels, np.ndarray) and greatest.channels.max() >= count:
        raise InputError(
            f"{kind} names channel {greatest.channels.max()}, but the {hook} has 0 to {count - 1}."
        )


def _blend(part: Disturbance, hook: str, active: Any, disturbed: Any, value: Any) -> Any:
    kind, (leaves, structure) = type(part).__name__, jax.tree.flatten(value)
    if named_fields(disturbed).keys() != named_fields(value).keys() or not all(
        np.shape(new) == np.shape(old)
        and np.can_cast(jnp.result_type(new), jnp.result_type(old), "same_kind")
        for new, old in zip(jax.tree.leaves(disturbed), leaves, strict=True)
        if new is not old
    ):
        raise InputError(f"{kind}.{hook} got {shapes_of(value)} and must not return {shapes_of(disturbed)}.")

    def blend(new: Any, old: Any, mask: Any) -> Any:
        if new is old or mask is False:
            return old
        # Flat, as a CPU vectorises only the last axis, and an image's is short.
        chosen = jnp.where(active & jnp.ravel(mask), jnp.ravel(new), jnp.ravel(old))
        return chosen.reshape(np.shape(old)).astype(jnp.result_type(old))

    return jax.tree.unflatten(
        structure, map(blend, jax.tree.leaves(disturbed), leaves, channel_masks(part, value))
    )
