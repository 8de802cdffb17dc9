"""A short digest of an episode's whole course, by which a disturbance that changed nothing is told.

It covers every observation, action and reward. Its lowest bit says whether the disturbance had any strength.
"""

import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Array, Tree

COURSE = "_course"  # Its name among the outcomes. No table shows it.


def extended(course: Array, signals: Tree, reward: Array, has_strength: Array) -> jax.Array:
    """The digest after one more step."""
    words = [jnp.asarray(x, jnp.float32).view(jnp.uint32) for x in (_weighted_sum(signals), reward)]
    mixed = ((course >> 1) + words[0] + words[1] * np.uint32(0x85EBCA6B)) * np.uint32(0x9E3779B1)
    return (mixed << 1) ^ (mixed >> 15 << 1) | (course & 1) | jnp.asarray(has_strength, jnp.uint32)


def differs(new: Array, old: Array) -> Array:
    """Whether any element does. On a CPU, a product is far quicker than `any`."""
    return _weighted_sum(jnp.asarray(new != old, jnp.float32)) > 0


def has_strength(courses: np.ndarray) -> np.ndarray:
    return (courses & 1).any(-1)


def are_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first >> 1 == second >> 1


def _weighted_sum(tree: Tree) -> Array:
    leaves, generator = (
        [jnp.asarray(x, jnp.float32).ravel() for x in jax.tree.leaves(tree)],
        np.random.default_rng(0),
    )
    return functools.reduce(
        operator.add, [x @ generator.uniform(1, 2, x.size).astype(np.float32) for x in leaves]
    )
