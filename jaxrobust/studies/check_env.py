"""A checker for users' own gymnax environments."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Env, Params, Space
from jaxrobust.core.calls import Call
from jaxrobust.core.errors import InputError, blaming
from jaxrobust.core.fields import named_fields
from jaxrobust.core.spaces import bounds_of, draw_from, map_space, shapes_of, zeros_of
from jaxrobust.envs.protocol import PureAdapter
from jaxrobust.envs.registry import resolve, with_declared_types
from jaxrobust.policies.policy import Policy
from jaxrobust.studies.evaluate import rollout

_EPISODES, _STEPS = 16, 200
_SLACK = 1e-5  # float32 may round a value just past its bound.


def check_env(env: Env, params: Params = None) -> None:
    """Run a gymnax environment with random actions, and raise an `InputError` that names its first fault.

    It must trace, keep the shapes of its state, draw only from its keys, keep its observations finite and in
    their space, give finite rewards, and truncate at `max_steps_in_episode` without calling that termination.
    """
    adapter, params = resolve(env, params)
    if not adapter.traces:
        raise InputError(f"{adapter.name} is a Gymnasium environment. Use gymnasium.utils.env_checker.")
    with blaming("The environment's action_space or observation_space"):
        actions, observations = adapter.action_space(params), adapter.observation_space(params)
    if not hasattr(params, "max_steps_in_episode"):
        raise InputError("The parameters need max_steps_in_episode, as gymnax's EnvParams has.")
    policy = Policy(lambda _, observation, key: _random_action(actions, key))
    # The engine's own tracing names what is wrong with shapes, and code that keeps state or cannot be traced.
    jax.eval_shape(lambda: rollout(jax.random.key(0), adapter, params, policy, episodes=1))
    steps = min(int(params.max_steps_in_episode), _STEPS)
    params = with_declared_types(params.replace(max_steps_in_episode=steps))
    with Call().tracing():
        traced = jax.jit(functools.partial(_play, adapter.pure("check_env"), policy, steps)).trace(params)
    play = traced.lower().compile()
    start, (observation, reward, terminated, truncated) = jax.device_get(play(params))
    ended = terminated | truncated
    alive = np.cumsum(ended, axis=0) - ended == 0  # [steps, episodes]
    _check_observations("a reset", observations, start)
    _check_observations("a step", observations, jax.tree.map(lambda x: x[alive], observation))
    if not np.isfinite(reward[alive]).all():
        raise InputError("A reward was not finite.")
    if (alive[-1] & ~ended[-1]).any():
        raise InputError(
            f"An episode went past max_steps_in_episode={steps}. Add 1 to state.time on each step."
        )
    # With one step more allowed, the same step must end the same episodes.
    longer = with_declared_types(params.replace(max_steps_in_episode=steps + 1))
    if alive[-1].any() and terminated[-1][alive[-1]].all() and not play(longer)[1][2][-1][alive[-1]].any():
        raise InputError(
            "step_env reports the time limit as termination, which would count as failure. "
            "Leave the limit to is_truncated."
        )


def _random_action(space: Space, key: jax.Array) -> Any:
    return draw_from(space, zeros_of(space), lambda shape: jax.random.uniform(key, shape))


def _play(adapter: PureAdapter, policy: Policy, steps: int, params: Params) -> Any:
    """First observations [episodes], and what each step gave [steps, episodes]."""

    @jax.vmap
    def step(state: Any, key: jax.Array) -> Any:
        acting, stepping = jax.random.split(key)
        action = policy(None, acting)
        observation, state, reward, terminated, truncated, _ = adapter.step(stepping, state, action, params)
        flags = [jnp.asarray(flag, bool).reshape(()) for flag in (terminated, truncated)]
        return state, (observation, reward, *flags)

    keys = jax.random.split(jax.random.key(0), (steps + 1, _EPISODES))
    start, state = jax.vmap(lambda key: adapter.reset(key, params, {}))(keys[0])
    with blaming("Stepping from a reset's state in a loop, as training does,"):
        return start, jax.lax.scan(step, state, keys[1:])[1]


def _check_observations(when: str, space: Space, observations: Any) -> None:
    def check(part: Any, values: np.ndarray) -> None:
        low, high = bounds_of(part)
        if values.shape[1:] != tuple(np.atleast_1d(part.shape)):
            raise InputError(
                f"After {when} an observation is {shapes_of(values[0])}, but its space is {part}."
            )
        if not np.isfinite(values).all():
            raise InputError(f"After {when} an observation was not finite.")
        if (outside := abs(np.clip(values.astype(float), low, high) - values) > _SLACK).any():
            raise InputError(f"After {when} an observation held {values[outside][0]:g}, outside its {part}.")

    try:
        map_space(check, space, observations)
    except (KeyError, IndexError, AttributeError):
        parts = ", ".join(filter(None, named_fields(observations))) or "one array"
        raise InputError(f"After {when} an observation has {parts}, but its space is {space}.") from None
