"""An agent's forward pass on one observation. These classes hold structure alone; numbers are in `params`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.draws import Draws
from jaxrobust.core.errors import InputError
from jaxrobust.policies.formats.sb3.spaces import Entries, SavedSpace, without_ones
from jaxrobust.policies.policy import INVALID_CHOICE, best_choice

Weights = dict[str, Any]

# By their names in torch.nn, with PyTorch's default settings.
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "CELU": jax.nn.celu,
    "ELU": jax.nn.elu,
    "GELU": partial(jax.nn.gelu, approximate=False),
    "Hardsigmoid": jax.nn.hard_sigmoid,
    "Hardswish": jax.nn.hard_swish,
    "Hardtanh": jax.nn.hard_tanh,
    "Identity": jax.nn.identity,
    "LeakyReLU": jax.nn.leaky_relu,
    "LogSigmoid": jax.nn.log_sigmoid,
    "Mish": jax.nn.mish,
    "ReLU": jax.nn.relu,
    "ReLU6": jax.nn.relu6,
    "SELU": jax.nn.selu,
    "SiLU": jax.nn.silu,
    "Sigmoid": jax.nn.sigmoid,
    "Softplus": jax.nn.softplus,
    "Softsign": jax.nn.soft_sign,
    "Tanh": jnp.tanh,
}
SAC_LOG_STD_RANGE = (-20.0, 2.0)

_product = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


@dataclass(frozen=True)
class Network:
    """From a raw observation to logits, Q-values or mean actions."""

    entries: Entries
    activation: str

    def __call__(self, params: Weights, observation: Any) -> jax.Array:
        return _dense(params["output"], self.latent(params, observation))

    def latent(self, params: Weights, observation: Any) -> jax.Array:
        x = jnp.concatenate([_encode(space, _entry(observation, key)) for key, space in self.entries])
        if statistics := params.get("normalization"):
            x = (x - statistics["mean"]) * statistics["inverse_std"]
            x = jnp.clip(x, -statistics["clip"], statistics["clip"])
        for layer in params["hidden"]:
            x = ACTIVATIONS[self.activation](_dense(layer, x))
        return x


@dataclass(frozen=True)
class Actor:
    """A policy's `apply`: the network, then the choice of an action from its output."""

    network: Network
    space: SavedSpace
    shape: tuple[int, ...] | None  # Of the action. None gives a tuple of choices.
    squashed: bool  # Whether a Box action is a rescaled tanh, rather than clipped.
    sampling: Literal["softmax", "epsilon", "fixed_std", "network_std", "gsde"] | None

    def __call__(self, params: Weights, observation: Any, key: jax.Array) -> Any:
        latent = self.network.latent(params, observation)
        output = _dense(params["output"], latent)
        if self.space.kind == "Box":
            action = self._continuous(params, latent, output, key)
        elif self.space.kind == "MultiBinary":
            action = self._binary(output, key)
        else:
            action = self._choices(params, output, key)
        return tuple(action) if self.shape is None else action.reshape(self.shape)

    def _continuous(self, params: Weights, latent: jax.Array, action: jax.Array, key: jax.Array) -> jax.Array:
        if "clip_mean" in params:
            action = jnp.clip(action, -params["clip_mean"], params["clip_mean"])
        if self.sampling:
            action += self._noise(params, latent, key)
        low, high = params["low"], params["high"]
        if self.squashed:
            return low + 0.5 * (jnp.tanh(action) + 1.0) * (high - low)
        return jnp.clip(action, low, high)

    def _noise(self, params: Weights, latent: jax.Array, key: jax.Array) -> jax.Array:
        if self.sampling == "network_std":
            std = jnp.exp(jnp.clip(_dense(params["log_std"], latent), *SAC_LOG_STD_RANGE))
        else:
            std = params["std"]
        noise = std * Draws(jax.random.key_data(key), 0).normal("action", std.shape)
        return _product(latent, noise) if self.sampling == "gsde" else noise

    def _binary(self, logits: jax.Array, key: jax.Array) -> jax.Array:
        if self.sampling:
            logits += jax.random.logistic(key, logits.shape, logits.dtype)
        return jnp.where(jnp.isnan(logits), INVALID_CHOICE, (logits > 0).astype(jnp.int32))

    def _choices(self, params: Weights, scores: jax.Array, key: jax.Array) -> jax.Array:
        if self.sampling == "softmax":
            scores += jax.random.gumbel(key, scores.shape, scores.dtype)
        elif self.sampling == "epsilon":
            draws = jax.random.uniform(key, (scores.size + 1,), scores.dtype)
            explores = (draws[0] < params["exploration_rate"]) & ~jnp.isnan(scores)
            scores = jnp.where(explores, draws[1:], scores)
        return jnp.stack([best_choice(part) for part in jnp.split(scores, np.cumsum(self.space.counts)[:-1])])


def _dense(layer: Weights, x: jax.Array) -> jax.Array:
    return _product(x, layer["weight"]) + layer["bias"]


def _entry(observation: Any, key: str | None) -> Any:
    if key is None and isinstance(observation, Mapping):
        raise InputError("The agent observes an array, but was given a dict.")
    if key is not None and not (isinstance(observation, Mapping) and key in observation):
        raise InputError(f"The agent observes a dict with the entry {key!r}, which this observation lacks.")
    return observation if key is None else observation[key]


def _encode(space: SavedSpace, value: Any) -> jax.Array:
    value = jnp.asarray(value, jnp.float32)
    if without_ones(value.shape) != without_ones(space.shape):
        raise InputError(f"The agent takes one observation of shape {space.shape}, not {value.shape}.")
    value = value.ravel()
    if not space.counts:
        return value
    codes = [jnp.trunc(entry) == jnp.arange(count) for entry, count in zip(value, space.counts, strict=True)]
    # A value outside the space has no code, and all zeros would pass for one.
    return jnp.concatenate([jnp.where(code.any(), code.astype(jnp.float32), jnp.nan) for code in codes])
