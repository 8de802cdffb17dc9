"""SBX's agents, whose networks are JAX's already, as compiled policies."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrobust.core.errors import InputError, blaming
from jaxrobust.policies.policy import Policy

_TOLERANCE = 1e-4


def is_agent(model: Any) -> bool:
    """Whether it is one whose `predict` is the library's own."""
    return all(
        getattr(getattr(x, "predict", None), "__module__", "").startswith(("sbx.", "stable_baselines3."))
        for x in (model, getattr(model, "policy", None))
    ) and type(model.policy).__module__.startswith("sbx.")


def compiled(model: Any, deterministic: bool) -> Policy:
    """It acts with the weights that the model has when a study begins."""
    policy, observed, space = model.policy, model.observation_space, model.action_space

    def apply(_: Any, observation: Any, key: jax.Array, deterministic: bool = deterministic) -> jax.Array:
        if isinstance(observed, spaces.Dict):
            batch = jnp.concatenate([jnp.ravel(observation[name]) for name in observed])[None]
        else:
            batch = jnp.reshape(observation, (1, *observed.shape))
        if deterministic or not (hasattr(policy, "noise_key") or hasattr(model, "exploration_rate")):
            action = policy._predict(batch, deterministic=True)
        elif hasattr(model, "exploration_rate"):
            chance, choice = jax.random.uniform(key, (2,))
            greedy = policy._predict(batch, deterministic=True)
            action = jnp.where(chance < model.exploration_rate, (choice * space.n).astype(int), greedy)
        else:
            action = policy.sample_action(policy.actor_state, batch, key)
        action = action.reshape(space.shape)
        if not isinstance(space, spaces.Box):
            return action
        if policy.squash_output:
            return space.low + (action.clip(-1, 1) + 1) / 2 * (space.high - space.low)
        return action.clip(space.low, space.high)

    example = jax.tree.map(
        lambda x: np.full(x.shape, 0.5).astype(x.dtype),
        dict(observed) if isinstance(observed, spaces.Dict) else observed,
    )
    with blaming(f"{type(model).__name__}.predict"):
        ours = apply(None, example, jax.random.key(0), True)
        theirs, _ = model.predict(example, deterministic=True)
    if not np.allclose(ours, theirs, _TOLERANCE, _TOLERANCE):
        raise InputError(f"Compiled, this {type(model).__name__} does not act as its predict does.")
    # With gSDE, `predict` keeps its noise key. Each episode here stands for one such agent.
    keeps_key = not deterministic and bool(getattr(policy, "use_sde", False))
    return Policy(apply, name=type(model).__name__, keeps_key=keeps_key)
