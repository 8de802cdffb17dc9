"""A short digest of an episode's whole course, by which a disturbance that changed nothing is told.

It covers every observation, action and reward. Its lowest bit says whether the disturbance had any strength,
and the next whether it ever took an action outside the action space.
"""

import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Array, Tree

COURSE = "_course"  # Its name among the outcomes. No table shows it.


def extended(course: Array, signals: Tree, reward: Array, has_strength: Array, saturates: Array) -> jax.Array:
    """The digest after one more step."""
    words = [jnp.asarray(x, jnp.float32).view(jnp.uint32) for x in (_weighted_sum(signals), reward)]
    mixed = ((course >> 2) + words[0] + words[1] * np.uint32(0x85EBCA6B)) * np.uint32(0x9E3779B1)
    flags = (course & 3) | jnp.asarray(has_strength, jnp.uint32)
    if saturates is not False:
        flags |= jnp.asarray(saturates, jnp.uint32) << 1
    return (mixed << 2) ^ (mixed >> 15 << 2) | flags


def differs(new: Array, old: Array) -> Array:
    """Whether any element does. On a CPU, a product is far quicker than `any`."""
    if np.size(new) == 1:
        return jnp.reshape(new != old, ())
    return _weighted_sum(jnp.asarray(new != old, jnp.float32)) > 0


def has_strength(courses: np.ndarray) -> np.ndarray:
    return (courses & 1).any(-1)


def have_saturated(courses: np.ndarray) -> np.ndarray:
    return courses & 2 > 0


def are_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first >> 2 == second >> 2


def _weighted_sum(tree: Tree) -> Array:
    leaves, generator = (
        [jnp.asarray(x, jnp.float32).ravel() for x in jax.tree.leaves(tree)],
        np.random.default_rng(0),
    )
    return functools.reduce(
        operator.add, [x @ generator.uniform(1, 2, x.size).astype(np.float32) for x in leaves]
    )
