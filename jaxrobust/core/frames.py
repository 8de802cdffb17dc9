"""Observations that stack several frames. A sensor's fault acts on the newest, and stays with it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Array, Memory, Observation, Space


@dataclasses.dataclass(frozen=True, eq=False)
class Stack:
    """Where the frames lie in one array of the observation.

    `places` is [frames, *a frame's shape], the oldest first, and points into the flat array. A channel that
    is not stacked has one place for all frames.
    """

    places: np.ndarray
    repeats_first: bool  # Whether an episode begins with copies of its first frame, rather than with padding.

    def showing(
        self, memory: Memory, is_first: Array, true: Array
    ) -> Callable[[Array], tuple[Array, Memory]]:
        """A function from the newest frame as seen, to the whole array as seen and the next step's memory."""
        now = true.ravel()[self.places]
        seen_before, true_before = (now, now) if memory is None else memory
        origin = np.zeros(true.size, int)
        for age, places in enumerate(self.places):
            origin[places.ravel()] = age * places.size + np.arange(places.size)

        def show(frame: Array) -> tuple[Array, Memory]:
            at_first = (frame, now[-1]) if self.repeats_first else (now[:-1], now[:-1])
            seen, was = (
                jnp.where(is_first, first, x[1:])
                for first, x in zip(at_first, (seen_before, true_before), strict=True)
            )
            # A wrapper above the stack may scale each place in its own way. The error then carries over.
            older = jnp.where(now[:-1] == was, seen, now[:-1] + (seen - was))
            frames = jnp.concatenate([older, frame[None]])
            return frames.ravel()[origin].reshape(true.shape), (frames, now)

        return show


@dataclasses.dataclass(frozen=True, eq=False)
class Frames:
    stacks: tuple[Stack, ...]  # For each array of the observation, in JAX's order.
    space: Space  # Of one frame.

    def newest(self, observation: Observation) -> Observation:
        leaves, structure = jax.tree.flatten(observation)
        return jax.tree.unflatten(
            structure, [x.ravel()[stack.places[-1]] for stack, x in zip(self.stacks, leaves, strict=True)]
        )

    def showing(self, memory: Memory, is_first: Array, true: Observation) -> Callable[[Observation], Any]:
        """`Stack.showing` for a whole observation."""
        leaves, structure = jax.tree.flatten(true)
        parts = zip(self.stacks, memory or [None] * len(leaves), leaves, strict=True)
        shows = [stack.showing(own, is_first, x) for stack, own, x in parts]

        def show(frame: Observation) -> tuple[Observation, Memory]:
            seen, memories = zip(
                *(f(x) for f, x in zip(shows, jax.tree.leaves(frame), strict=True)), strict=True
            )
            return jax.tree.unflatten(structure, seen), memories

        return show
