"""Environments that do their work in `step`, as gymnax's wrappers do. Calling `step_env` would bypass it."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxrobust.core.errors import InputError
from jaxrobust.core.gymnax import environment

_NOT_RESET = "_not_reset"  # A key of `info`.


def steps_directly(env: Any) -> bool:
    methods = [getattr(type(env), name, None) for name in ("step", "reset")]
    return all(getattr(method, "__module__", "").startswith("gymnax.environments.") for method in methods)


def rewrapped(env: Any, change: Callable[[Any], Any]) -> Any:
    """A wrapper around `change(inner)` in place of its inner environment. Anything else as it is."""
    name = next((name for name in ("_env", "env") if hasattr(vars(env).get(name), "default_params")), "")
    if not name or (changed := change(vars(env)[name])) is vars(env)[name]:
        return env
    wrapper = object.__new__(type(env))
    vars(wrapper).update(vars(env), **{name: changed})
    return wrapper


def through_step(env: Any) -> Any:
    return _ThroughStep(_without_reset(env))


def _without_reset(env: Any) -> Any:
    """A copy in which gymnax's own `step` does not reset, so that an episode's true last state comes out.

    That may lie inside wrappers, or be what a class's own `step` calls through `super`.
    """
    if steps_directly(env):
        return _Direct(env)
    if (wrapper := rewrapped(env, _without_reset)) is not env:
        return wrapper
    if not isinstance(env, environment.Environment):
        return env
    changed: Any = object.__new__(type(type(env).__name__, (type(env), _Inherited), {}))
    vars(changed).update(vars(env))
    return changed


def _step(env: Any, key: jax.Array, state: Any, action: Any, params: Any = None) -> tuple[Any, ...]:
    params = env.default_params if params is None else params
    observation, state, reward, terminated, info = env.step_env(key, state, action, params)
    truncated = env.is_truncated(state, params)
    info = {**info, "terminated": terminated, "truncated": truncated, "final_observation": observation}
    return observation, state, reward, terminated, truncated, info | {_NOT_RESET: None}


class _Inherited(environment.Environment):
    step = _step


class _Proxy:
    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)


class _Direct(_Proxy):
    step = _step


class _ThroughStep(_Proxy):
    def reset_env(self, key: jax.Array, params: Any) -> Any:
        return self.env.reset(key, params)

    def step_env(self, key: jax.Array, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
        results = self.env.step(key, state, action, params)
        if len(results) not in (5, 6):
            raise InputError(f"The environment's step must return five or six values, not {len(results)}.")
        observation, state, reward, *flags, info = results
        terminated, truncated = flags if len(flags) == 2 else _told_apart(flags[0], info)
        if _NOT_RESET not in info:  # Else `observation` is the last one, and has been through every wrapper.
            last = info.get("final_observation", observation)
            observation = jax.tree.map(lambda a, b: jnp.where(flags[0] | flags[-1], a, b), last, observation)
        return (
            observation,
            state,
            reward,
            terminated,
            {name: x for name, x in info.items() if name != _NOT_RESET} | {"truncated": truncated},
        )

    def is_truncated(self, state: Any, params: Any) -> bool:
        return False  # `step` has said so in its info.


def _told_apart(done: Any, info: Mapping[str, Any]) -> tuple[Any, Any]:
    """gymnax's older step has one flag for both endings. The newer one beneath it leaves both in `info`."""
    if "terminated" in info and "truncated" in info:
        truncated = info["truncated"] & ~info["terminated"]
        return done & ~truncated, done & truncated
    return done, None
