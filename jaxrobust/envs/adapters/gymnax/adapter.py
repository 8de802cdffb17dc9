"""A gymnax environment behind the protocol. Its optional members, which the manual lists, are read here."""

import functools
import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrobust.core.aliases import Action, Array, Env, Observation, Params, Space, State
from jaxrobust.core.errors import blaming
from jaxrobust.core.fields import with_fields
from jaxrobust.core.measures import Measure
from jaxrobust.envs.adapters.gymnax import drawing
from jaxrobust.envs.adapters.gymnax.mends import mended, mended_params
from jaxrobust.envs.adapters.gymnax.wrapped import steps_directly, through_step
from jaxrobust.envs.protocol import Fields, PureAdapter, Response


class GymnaxAdapter(PureAdapter):
    """`params` stand in for the environment's own defaults."""

    def __init__(self, env: Env, params: Params = None) -> None:
        self.env = env = mended(env)
        self.name = str(getattr(env, "name", type(env).__name__))
        self.default_params = mended_params(env.default_params if params is None else params)
        self.success, self.start_fields = getattr(env, "success", None), getattr(env, "start_fields", ())
        self.worse = getattr(env, "worse", "lower")
        # A start would have to pass through the wrappers, which observe only in `reset` and `step`.
        self.sets_starts = steps_directly(env) and getattr(env, "sets_starts", True)
        self._draw = getattr(env, "draw_episode", None) or drawing.drawer(env, self.name)
        self.renders = self._draw is not None
        self.simulation = self._asked("simulation", None)
        self._stepped = env if steps_directly(env) else through_step(env)

    @functools.cached_property
    def arguments(self) -> Mapping[str, Any]:  # type: ignore[override]
        names = inspect.signature(type(self.env)).parameters
        return {name: getattr(self.env, name) for name in names if hasattr(self.env, name)}

    def reset(self, key: jax.Array, params: Params, start: Mapping[str, Array]) -> tuple[Observation, State]:
        with blaming("The environment's reset"):
            observation, state = self._stepped.reset_env(key, params)
            if start:
                state = with_fields(state, start, "state field")
                observation = self._stepped.observe(key, state, None, params)
        return observation, state

    def step(self, key: jax.Array, state: State, action: Action, params: Params) -> Response:
        # `step_env`, as `step` would pay for a reset on every step and hide the last observation.
        with blaming("The environment's step"):
            observation, state, reward, terminated, info = self._stepped.step_env(key, state, action, params)
            truncated = info.get("truncated", False)
            truncated = None if truncated is None else self._stepped.is_truncated(state, params) | truncated
        return Response(observation, state, reward, terminated, truncated, info)

    def observation_space(self, params: Params) -> Space:
        return self.env.observation_space(params)

    def action_space(self, params: Params) -> Space:
        return self.env.action_space(params)

    def action_mask(self, state: State, params: Params) -> Array | None:
        return self._asked("action_masks", None, state, params)

    def completed(self, params: Params) -> Params:
        return mended_params(params)

    def time_step(self, params: Params) -> Array | None:
        return self._asked("time_step", getattr(params, "dt", None), params)

    def measures(self, params: Params) -> dict[str, Measure]:
        return self._asked("measures", {}, params)

    def starts(self, params: Params) -> tuple[Fields, np.ndarray] | None:
        return self._asked("starts", None, params)

    def check_starts(self, fields: Fields, params: Params) -> None:
        self._asked("check_starts", None, {n: fields[n] for n in self.start_fields if n in fields}, params)

    def scenery(self, params: Params) -> dict[str, np.ndarray]:
        return self._asked("scenery", {}, params)

    def step_columns(self, steps: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self._asked("step_columns", {}, steps)

    def draw(self, params: Params, states: State, shown: Sequence[int]) -> Iterable[np.ndarray]:
        return self._draw(params, states, shown) if self._draw else ()

    def _asked(self, method: str, default: Any, *arguments: Any) -> Any:
        own = getattr(self.env, method, None)
        return own(*arguments) if callable(own) else default
