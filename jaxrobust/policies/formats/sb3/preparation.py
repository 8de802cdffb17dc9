"""What wrappers did to observations in training: a time feature, normalisation and a stack of frames.

They become part of the policy, so that disturbances act on raw observations. What the environment has
already done is not done again.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Memory, Observation
from jaxrobust.core.errors import InputError
from jaxrobust.policies.formats.sb3.network import Weights
from jaxrobust.policies.formats.sb3.spaces import Entries, SavedSpace, entry_of
from jaxrobust.policies.policy import AnyPolicy, MemoryPolicy, Percept, Policy
from jaxrobust.policies.situation import situation

_TIMED_ENTRY = "observation"  # Of a dict.


class TimeFeature(NamedTuple):
    """sb3-contrib's `TimeFeatureWrapper`, which appends the share of the time limit that is left."""

    steps: int = 1000  # For an environment with no limit.
    is_constant: bool = False

    def at(self, step: Any) -> jax.Array:
        own = (now := situation()) and getattr(now.adapter.default_params, "max_steps_in_episode", None)
        left = 1 if self.is_constant else 1 - step / (self.steps if own is None else own)
        return jnp.asarray(left, jnp.float32)


@dataclasses.dataclass(frozen=True)
class Preparation:
    """`entries` are what the agent observes. `normalise` comes after the stack if it `stacks_first`."""

    entries: Entries
    time: TimeFeature | None = None
    frames: int = 1
    normalise: Callable[[Weights, Observation], Observation] | None = None
    stacks_first: bool = False
    along_first_axis: bool = False  # As images are stacked in any case.

    @property
    def frame(self) -> Entries:
        return tuple((key, self._frame_of(space)) for key, space in self.entries)

    @property
    def normalised(self) -> Entries:
        """What the statistics describe."""
        return self.entries if self.stacks_first else self.frame

    @property
    def has_memory(self) -> bool:
        return bool(self.time) or self.frames > 1

    def around(self, agent: AnyPolicy) -> AnyPolicy:
        """The agent on raw observations."""
        if not (self.has_memory or self.normalise):
            return agent
        bare, sampled = agent.replace(params=None, name=None), agent.sampled().replace(params=None, name=None)
        apply, sample = _Prepared(self, bare), _Prepared(self, sampled) if agent.sample else None
        logits = _Prepared(self, bare, scores=True) if agent.logits else None
        if type(agent) is not Policy or self.has_memory:
            return MemoryPolicy(_Start(self, bare), apply, agent.params, agent.name, None, sample, logits)
        logits_of, sample_of = (each and _Memoryless(each) for each in (logits, sample))
        return agent.replace(apply=_Memoryless(apply), logits=logits_of, sample=sample_of)

    def empty_stack(self) -> Memory:
        return [jnp.zeros(space.shape, jnp.float32) for _, space in self.entries if self.frames > 1]

    def __call__(
        self, params: Weights, stack: Memory, observation: Observation, step: Any
    ) -> tuple[Any, Memory]:
        is_done = bool((now := situation()) and now.adapter.normalises)
        normalise = self.normalise if self.normalise and not is_done else lambda _, x: x
        if not self.has_memory or (self.stacks_first and is_done):
            return normalise(params, observation), stack
        frames = {key: self._newest(key, x, entry_of(observation, key), step) for key, x in self.frame}
        observation = frames.get(None, frames)
        observation = observation if self.stacks_first else normalise(params, observation)
        if self.frames > 1:
            stack = [
                self._pushed(x, old, entry_of(observation, key))
                for (key, x), old in zip(self.frame, stack, strict=True)
            ]
            stacks = {key: x for (key, _), x in zip(self.entries, stack, strict=True)}
            observation = stacks.get(None, stacks)
        return normalise(params, observation) if self.stacks_first else observation, stack

    def _axis(self, space: SavedSpace) -> int:
        return 0 if space.is_image or self.along_first_axis else -1

    def _frame_of(self, space: SavedSpace) -> SavedSpace:
        if self.frames == 1:
            return space
        if space.kind != "Box" or not space.shape or space.shape[self._axis(space)] % self.frames:
            raise InputError(f"It observes {space}, which is no stack of {self.frames} frames.")
        low, high = (np.split(bound, self.frames, self._axis(space))[-1] for bound in (space.low, space.high))
        return dataclasses.replace(space, shape=low.shape, low=low, high=high)

    def _newest(self, key: str | None, frame: SavedSpace, value: Any, step: Any) -> jax.Array:
        """One frame with its time feature. The environment may stack them in either library's way."""
        value = jnp.asarray(value, jnp.float32)
        if value.size > frame.size and self.frames > 1:
            is_leading = value.ndim > len(frame.shape) or (
                frame.is_image and value.shape[1:] == frame.shape[1:]
            )
            axis = 0 if is_leading or self.along_first_axis else -1
            value = value if value.shape[axis] % self.frames else jnp.split(value, self.frames, axis)[-1]
            value = value[0] if value.ndim > len(frame.shape) and len(value) == 1 else value
        if self.time and key in (None, _TIMED_ENTRY) and value.size == frame.size - 1:
            value = jnp.append(value, self.time.at(step))
        return frame.shaped(value)

    def _pushed(self, frame: SavedSpace, stack: jax.Array, new: jax.Array) -> jax.Array:
        axis = self._axis(frame)
        return jnp.concatenate([jax.lax.slice_in_dim(stack, frame.shape[axis], None, axis=axis), new], axis)


@dataclasses.dataclass(frozen=True)
class Statistics:
    """Normalises with `params["normalization"]`, which has a value for each input of the network."""

    entries: Entries

    def __call__(self, params: Weights, observation: Observation) -> Observation:
        values, start = {}, 0
        for key, space in self.entries:
            own = {name: x[start : start + space.width] for name, x in params["normalization"].items()}
            values[key], start = entry_of(observation, key), start + space.width
            if space.kind == "Box":
                scaled = (space.shaped(values[key]).ravel() - own["mean"]) * own["inverse_std"]
                values[key] = jnp.clip(scaled, -own["clip"], own["clip"]).reshape(space.shape)
        return values.get(None, values)


@dataclasses.dataclass(frozen=True)
class _Start:
    preparation: Preparation
    agent: AnyPolicy

    def __call__(self, params: Weights, key: jax.Array) -> Memory:
        is_plain = isinstance(self.agent, Policy)  # Its key is kept for all, as `sampled` may need it.
        return self.preparation.empty_stack(), key if is_plain else self.agent.replace(params=params).start(
            key
        )


@dataclasses.dataclass(frozen=True)
class _Prepared:
    """A `MemoryPolicy`'s `apply`, or its `logits`."""

    preparation: Preparation
    agent: Any
    scores: bool = False

    def __call__(self, params: Weights, memory: Memory, percept: Percept, key: Any = None) -> Any:
        observation, stack = self.preparation(params, memory[0], percept.observation, percept.step)
        agent, percept = self.agent.replace(params=params), percept._replace(observation=observation)
        if self.scores:
            return agent.logits(
                params, *((observation,) if isinstance(agent, Policy) else (memory[1], percept))
            )
        action, own, diagnostics = agent.act(memory[1], percept, key)
        return action, (stack, own), diagnostics


@dataclasses.dataclass(frozen=True)
class _Memoryless:
    """The same for a `Policy`."""

    prepared: Any

    def __call__(self, params: Weights, observation: Observation, key: Any = None) -> Any:
        answer = self.prepared(params, ([], key), Percept(observation, None, None, None), key)  # type: ignore[arg-type]
        return answer if self.prepared.scores else answer[0]
