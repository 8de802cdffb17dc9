"""The environment that a policy is being traced for. Checkpoints fit themselves to it."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Array, Params, Space, State
from jaxrobust.core.errors import InputError
from jaxrobust.core.spaces import Discrete, fit_action, zeros_of
from jaxrobust.envs.protocol import Adapter
from jaxrobust.policies.policy import AnyPolicy, Percept


class Situation(NamedTuple):
    adapter: Adapter
    params: Params
    state: State  # None while the policy is being saved.
    is_running: Array = True  # A lane steps on after its episode has ended.

    @property
    def actions(self) -> Space:
        return self.adapter.action_space(self.params)


_CURRENT = contextvars.ContextVar[Situation | None]("situation", default=None)


def situation() -> Situation | None:
    """None if the policy is called outside any environment."""
    return _CURRENT.get()


@contextlib.contextmanager
def acting_in(adapter: Adapter, params: Params, state: State, is_running: Array = True) -> Iterator[None]:
    token = _CURRENT.set(Situation(adapter, params, state, is_running))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def as_choice(index: jax.Array) -> jax.Array:
    """The action that a network's score with this index stands for."""
    space = (now := situation()) and now.actions
    return index + space.start if isinstance(space, Discrete) and space.start else index


def allowed_actions() -> Array | None:
    """The environment's mask. Outside any, there is none."""
    if (now := situation()) is None:
        return None
    if now.state is None:
        raise InputError("The agent reads its environment's action masks, which a saved policy cannot.")
    if (mask := now.adapter.action_mask(now.state, now.params)) is None:
        raise InputError(
            f"The agent needs action masks, but {now.adapter.name} has no action_masks method. "
            "Wrap it as in training, such as in sb3-contrib's ActionMasker."
        )
    return jnp.ravel(mask).astype(bool)


def first_percept(adapter: Adapter, params: Params) -> Percept:
    observation = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), adapter.first(params)[0])
    return Percept(observation, zeros_of(adapter.action_space(params)), jnp.zeros(()), jnp.int32(0))


def check_fit(policy: AnyPolicy, adapter: Adapter, params: Params) -> None:
    """Refuse a policy that cannot take the environment's observations, or give its actions."""

    def act(percept: Percept, state: State, key: jax.Array) -> None:
        with acting_in(adapter, params, state):
            fit_action(adapter.action_space(params), policy.act(policy.start(key), percept, key)[0])

    jax.eval_shape(act, first_percept(adapter, params), adapter.first(params)[1], jax.random.key(0))
