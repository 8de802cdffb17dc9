"""What a disturbance's hook is told of the step that it acts on."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrobust.core.aliases import Array, Env, Memory, Observation, Params, Space, State
from jaxrobust.core.draws import Draws, Shape
from jaxrobust.envs.protocol import Adapter
from jaxrobust.policies.policy import Percept


@dataclasses.dataclass
class World:
    """What disturbances may read on one step, and the place where they keep their memory."""

    adapter: Adapter
    params: Params  # With this step's changes, once the `parameters` hooks have run.
    state: State  # None while the episode is being reset.
    policy: Any
    draws: Draws
    memories: dict[str, Memory]
    # Until the policy has acted: its memory, and what it would be told without this step's disturbances.
    policy_memory: Memory = None
    percept: Percept | None = None
    passing: Array = False  # Whether an impulse or a window has acted on this step.
    acting: Array = False  # Whether anything has.
    has_strength: Array = False  # Whether a condition's part would change something, in or out of its window.
    # Where frames are stacked, a hook gets the newest alone. This gives the policy's observation from that.
    whole: Callable[[Observation], Observation] = lambda frame: frame

    @property
    def sensor_space(self) -> Space:
        """Of what an `observation` hook gets."""
        frames = self.adapter.frames
        return frames.space if frames else self.adapter.observation_space(self.params)

    @property
    def env(self) -> Env:
        return self.adapter.env


class Step:
    """A hook's view of the current step: time, random draws, its own memory, and the `world`."""

    def __init__(self, world: World, part: Any, greatest: Any, name: str, hook: str) -> None:
        self.world = world
        self.greatest = greatest  # For sizing buffers: this disturbance at its greatest, in NumPy.
        self.index = jnp.asarray(world.draws.step)  # From 0.
        self._part, self._name, self._scope, self._draws_made = part, name, f"{name}.{hook}", 0

    @functools.cached_property
    def active(self) -> Array:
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

    def recall(self, name: str, initial: Memory) -> Memory:
        """What `remember` stored on the step before, or `initial` on an episode's first."""
        stored = self.buffer(name, initial)
        return jax.tree.map(lambda first, later: jnp.where(self.index == 0, first, later), initial, stored)

    def buffer(self, name: str, like: Memory) -> Memory:
        """`recall` for large values. What this episode has not stored in them is arbitrary."""
        return self.world.memories.get(f"{self._scope}.{name}", like)

    def remember(self, name: str, value: Memory) -> Memory:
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
