"""Running a chain's hooks, where and when each of its parts acts."""

import functools
import math
import operator
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Array, Tree
from jaxrobust.core.courses import differs
from jaxrobust.core.errors import InputError, blaming, expecting, unknown
from jaxrobust.core.fields import named_fields, whole_fields
from jaxrobust.core.spaces import shapes_of
from jaxrobust.disturbances.protocol import Chain, Disturbance
from jaxrobust.disturbances.step import Step, World


class Hooks(NamedTuple):
    """One episode's disturbance."""

    chain: Chain
    switches: tuple[Array, ...]  # For each part. A baseline has them off.
    greatest: Chain  # Each field's greatest value over the whole run.
    followed: int | None  # The first part whose strength is noted. Those before it are a scenario's.

    def __call__(self, world: World, hook: str, value: Tree) -> Tree:
        """`value` after each part's `hook`."""
        parts = zip(self.chain.parts, self.switches, self.greatest.parts, part_names(self.chain), strict=True)
        for number, (part, enabled, greatest, name) in enumerate(parts):
            if hook not in part.hooks():
                continue
            with blaming(f"{type(part).__name__}.{hook}"):
                check_channels(greatest, hook, value)
                step = Step(world, part, greatest, name, hook)
                disturbed = getattr(part, hook)(value, step)
                before, value = value, _blend(part, hook, enabled & step.active, disturbed, value)
            world.acting |= enabled & step.active
            if self.followed is not None and number >= self.followed:
                world.has_strength |= enabled & _changes(part, disturbed, before)
            if part.passes:
                world.passing |= enabled & step.active
        return value


def part_names(chain: Chain) -> list[str]:
    """Names by kind, not position, so that a part keeps its draws when other kinds join the chain."""
    kinds = [type(part).__name__ for part in chain.parts]
    return [
        f"{kind}{kinds[:i].count(kind) + 1}" if kind in kinds[:i] else kind for i, kind in enumerate(kinds)
    ]


def channel_masks(part: Disturbance, value: Tree) -> list[Any]:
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
        masks.append(functools.reduce(operator.or_, [indices == c for c in part.channels.ravel()]))
        offset += indices.size
    return masks


def _changes(part: Disturbance, disturbed: Tree, value: Tree) -> Array:
    olds, flag = named_fields(value), False
    for name, new in whole_fields(disturbed).items():
        if new is not olds[name]:
            flag |= differs(new, olds[name])
    return flag if part.probability is None else flag & (part.probability > 0)


def check_channels(greatest: Disturbance, hook: str, value: Tree) -> None:
    kind = type(greatest).__name__
    if greatest.channels is not None and hook == "parameters":
        raise InputError(f"{kind} chooses parameters by name, and takes no channels.", about=kind)
    count = sum(np.size(leaf) for leaf in jax.tree.leaves(value))
    if isinstance(greatest.channels, np.ndarray) and greatest.channels.max() >= count:
        raise InputError(
            f"{kind} names channel {greatest.channels.max()}, but the {hook} has 0 to {count - 1}.",
            about=kind,
        )


def _blend(part: Disturbance, hook: str, active: Array, disturbed: Tree, value: Tree) -> Tree:
    kind, (leaves, structure) = type(part).__name__, jax.tree.flatten(value)
    with expecting(
        lambda: f"{kind}.{hook} got {shapes_of(value)} and must not return {shapes_of(disturbed)}."
    ):
        chex.assert_equal(list(named_fields(disturbed)), list(named_fields(value)))
        for new, old in zip(jax.tree.leaves(disturbed), leaves, strict=True):
            if new is not old:
                chex.assert_shape(new, np.shape(old))
                chex.assert_equal(np.can_cast(jnp.result_type(new), jnp.result_type(old), "same_kind"), True)

    def blend(new: Any, old: Any, mask: Any) -> Any:
        if new is old or mask is False:
            return old
        # Flat, as a CPU vectorises only the last axis, and an image's is short.
        chosen = jnp.where(active & jnp.ravel(mask), jnp.ravel(new), jnp.ravel(old))
        return chosen.reshape(np.shape(old)).astype(jnp.result_type(old))

    return jax.tree.unflatten(
        structure, map(blend, jax.tree.leaves(disturbed), leaves, channel_masks(part, value))
    )
