"""An agent's forward pass on one observation. These classes hold structure alone; numbers are in `params`."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.draws import Draws
from jaxrobust.core.errors import InputError
from jaxrobust.policies.formats.sb3.spaces import Entries, SavedSpace, entry_of
from jaxrobust.policies.policy import INVALID_CHOICE, AnyPolicy, MemoryPolicy, Percept, Policy, best_choice
from jaxrobust.policies.situation import allowed_actions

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
CNN_STRIDES = (4, 2, 1)
_RULED_OUT = -1e8  # The logit of a masked choice, as in sb3-contrib.

_product = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


@dataclass(frozen=True)
class Network:
    """From an observation to logits, Q-values or mean actions."""

    entries: Entries
    activation: str
    last_activation: str | None = None  # Of the last hidden layer, if it has another.
    scales_images: bool = True
    is_masked: bool = False

    def __call__(self, params: Weights, observation: Any) -> jax.Array:
        return self.output(params, self.latent(params, observation)[0])

    def latent(self, params: Weights, observation: Any, memory: Any = ()) -> tuple[jax.Array, Any]:
        """The last hidden layer, and the state of each LSTM layer."""
        x = jnp.concatenate([self._features(params, key, space, observation) for key, space in self.entries])
        states = []
        for layer, (hidden, cell) in zip(params.get("lstm", ()), memory, strict=True):
            enter, forget, new, leave = jnp.split(_dense(layer, jnp.concatenate([x, hidden])), 4)
            cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(enter) * jnp.tanh(new)
            states.append((x := jax.nn.sigmoid(leave) * jnp.tanh(cell), cell))
        for number, layer in enumerate(params["hidden"], 1):
            is_last = number == len(params["hidden"])
            x = ACTIVATIONS[(is_last and self.last_activation) or self.activation](_dense(layer, x))
        return x, states

    def output(self, params: Weights, latent: jax.Array) -> jax.Array:
        output = _dense(params["output"], latent)
        if not self.is_masked or (allowed := allowed_actions()) is None:
            return output
        if allowed.shape != output.shape:
            raise InputError(f"The agent scores {output.size} choices, but the mask has {allowed.size}.")
        return jnp.where(allowed, output, _RULED_OUT)

    def _features(self, params: Weights, key: str | None, space: SavedSpace, observation: Any) -> jax.Array:
        x = space.shaped(entry_of(observation, key))
        if space.counts:
            return _one_hot(x.ravel(), space.counts)
        x = x / 255 if space.is_image and self.scales_images else x
        if (layers := params.get("cnn", {}).get(key or "")) is None:
            return x.ravel()
        for layer, stride in zip(layers[:-1], CNN_STRIDES, strict=True):
            x = jax.lax.conv(x[None], layer["weight"], (stride, stride), "VALID", precision="highest")[0]
            x = jax.nn.relu(x + layer["bias"][:, None, None])
        return jax.nn.relu(_dense(layers[-1], x.ravel()))


@dataclass(frozen=True)
class Actor:
    """A policy's `apply`: the network, then the choice of an action from its output."""

    network: Network
    space: SavedSpace
    shape: tuple[int, ...] | None  # Of the action. None gives a tuple of choices.
    squashed: bool  # Whether a Box action is a rescaled tanh, rather than clipped.
    sampling: Literal["softmax", "epsilon", "fixed_std", "network_std", "gsde"] | None

    def __call__(self, params: Weights, observation: Any, key: jax.Array) -> Any:
        return self.choose(params, self.network.latent(params, observation)[0], key)

    def choose(self, params: Weights, latent: jax.Array, key: jax.Array) -> Any:
        output = self.network.output(params, latent)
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


@dataclass(frozen=True)
class Recurrent:
    """A `MemoryPolicy`'s `apply` for an actor with LSTM layers or, without a key, its `logits`."""

    actor: Actor

    def __call__(self, params: Weights, memory: Any, percept: Percept, key: jax.Array | None = None) -> Any:
        (states, first_key), network = memory, self.actor.network
        latent, states = network.latent(params, percept.observation, states)
        if key is None:
            return network.output(params, latent)
        action = self.actor.choose(params, latent, first_key if self.actor.sampling == "gsde" else key)
        return action, (states, first_key)


def as_agent(actor: Actor, weights: Weights, name: str) -> AnyPolicy:
    """The greedy policy. With gSDE it keeps its key, as `predict` never draws a new exploration matrix."""
    params = jax.tree.map(lambda values: jnp.asarray(values, jnp.float32), weights)
    greedy, has_logits = dataclasses.replace(actor, sampling=None), actor.space.kind == "Discrete"
    if "lstm" not in params:
        logits, sample = actor.network if has_logits else None, actor if actor.sampling else None
        return Policy(greedy, params, logits, name, sample, keeps_key=actor.sampling == "gsde")
    apply = Recurrent(greedy)
    return MemoryPolicy(
        _at_rest, apply, params, name, sample=Recurrent(actor), logits=apply if has_logits else None
    )


def _at_rest(params: Weights, key: jax.Array) -> Any:
    return [(jnp.zeros(layer["bias"].size // 4, jnp.float32),) * 2 for layer in params["lstm"]], key


def _dense(layer: Weights, x: jax.Array) -> jax.Array:
    return _product(x, layer["weight"]) + layer["bias"]


def _one_hot(value: jax.Array, counts: tuple[int, ...]) -> jax.Array:
    codes = [jnp.trunc(entry) == jnp.arange(count) for entry, count in zip(value, counts, strict=True)]
    # A value outside the space has no code, and all zeros would pass for one.
    return jnp.concatenate([jnp.where(code.any(), code.astype(jnp.float32), jnp.nan) for code in codes])
