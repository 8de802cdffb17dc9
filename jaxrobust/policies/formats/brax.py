"""The PPO and SAC checkpoints of brax and MuJoCo Playground, read without brax."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import reading
from jaxrobust.policies.formats.orbax import read_checkpoint
from jaxrobust.policies.formats.protocol import Format, Request
from jaxrobust.policies.formats.settings import read_json
from jaxrobust.policies.policy import Policy
from jaxrobust.policies.situation import check_fit

_KIND = "a brax checkpoint"
_DEFAULT_ACTIVATIONS = {"ppo_network_config.json": "silu", "sac_network_config.json": "relu"}
_ACTIVATIONS = (
    *(
        "celu",
        "elu",
        "gelu",
        "hard_sigmoid",
        "hard_silu",
        "hard_swish",
        "hard_tanh",
        "leaky_relu",
        "log_sigmoid",
    ),
    *("mish", "relu", "relu6", "selu", "sigmoid", "silu", "soft_sign", "softplus", "swish", "tanh"),
)
_LEAST_STD, _LAYER_NORM_EPSILON, _MAX_CONFIG_BYTES = 0.001, 1e-6, 1 << 20


@dataclasses.dataclass(frozen=True)
class _Actor:
    """A policy's `apply`, with the settings of brax's network factories."""

    key: str  # The entry of a dict that it observes.
    activation: str
    mean_clip_scale: float | None
    has_log_std: bool
    samples: bool = False

    def __call__(self, params: Any, observation: Any, key: jax.Array) -> jax.Array:
        if isinstance(observation, Mapping) and self.key not in observation:
            raise InputError(f"The agent observes the entry {self.key!r}, which this observation lacks.")
        x, network = (
            jnp.asarray(observation[self.key] if isinstance(observation, Mapping) else observation),
            params["network"],
        )
        if x.shape != (shape := network.get("MLP_0", network)["hidden_0"]["kernel"].shape[:1]):
            raise InputError(f"The agent takes one observation of shape {shape}, not {x.shape}.")
        x = (x - params["mean"]) / params["std"] if "mean" in params else x
        noise = jax.random.normal(key, (self._size(network),)) if self.samples else 0
        if "MLP_0" not in network:  # Its distribution is "tanh_normal".
            mean, spread = jnp.split(self._layers(network, x, activates_last=False), 2)
            return jnp.tanh(mean + (jax.nn.softplus(spread) + _LEAST_STD) * noise if self.samples else mean)
        x = self._layers(network["MLP_0"], x, activates_last=True)
        mean = _dense(network["Dense_0"], x)
        mean = mean if self.mean_clip_scale is None else self.mean_clip_scale * jax.nn.soft_sign(mean)
        [spread] = [_dense(network["Dense_1"], x)] if "Dense_1" in network else params["spread"].values()
        return mean + (jnp.exp(spread) if self.has_log_std else spread) * noise if self.samples else mean

    def _size(self, network: Any) -> int:
        return (
            network["Dense_0"]["bias"].size if "MLP_0" in network else _hidden(network)[-1]["bias"].size // 2
        )

    def _layers(self, network: Any, x: jax.Array, activates_last: bool) -> jax.Array:
        for number, layer in enumerate(layers := _hidden(network)):
            x = _dense(layer, x)
            if activates_last or number < len(layers) - 1:
                x = getattr(jax.nn, self.activation)(x)
                if norm := network.get(f"LayerNorm_{number}"):
                    x = jax.nn.standardize(x, epsilon=_LAYER_NORM_EPSILON) * norm["scale"] + norm["bias"]
        return x


def _hidden(network: Any) -> list[Any]:
    return [
        network[f"hidden_{number}"] for number in range(sum(name.startswith("hidden_") for name in network))
    ]


def _dense(layer: Any, x: jax.Array) -> jax.Array:
    return jnp.matmul(x, layer["kernel"], precision="highest") + layer["bias"]


def _holds(path: Path) -> bool:
    return (path / "_METADATA").is_file()


def _read(path: Path, request: Request) -> Policy:
    instead = "Restore it with brax, and pass the function that make_inference_fn gives."
    with reading(path, _KIND):
        if not (files := [path / name for name in _DEFAULT_ACTIVATIONS if (path / name).is_file()]):
            raise InputError(
                f"It has no {' or '.join(_DEFAULT_ACTIVATIONS)} to describe its network. {instead}"
            )
        config, (statistics, weights, *_) = read_json(files[0], _MAX_CONFIG_BYTES), read_checkpoint(path)
        options, network = config["network_factory_kwargs"], weights["params"]
        activation = options.get("activation", _DEFAULT_ACTIVATIONS[files[0].name])
        if activation not in _ACTIVATIONS or "hidden_0" not in network.get("MLP_0", network):
            raise InputError(f"Its network is not an MLP with one of brax's usual activations. {instead}")
        has_log_std, key = options.get("noise_std_type") == "log", options.get("policy_obs_key", "state")
        actor = _Actor(key, activation, options.get("mean_clip_scale"), has_log_std)
        params = {
            "network": network,
            "spread": network.pop("std_logparam" if has_log_std else "std_param", {}),
        }
        for name in ("mean", "std") if config["normalize_observations"] else ():
            params[name] = (
                statistics[name][key] if isinstance(statistics[name], Mapping) else statistics[name]
            )
        name = path.absolute().parent.name if path.name.isdecimal() else path.absolute().name
        policy = Policy(
            actor,
            jax.tree.map(jnp.asarray, params),
            name=name,
            sample=dataclasses.replace(actor, samples=True),
        )
        jax.eval_shape(policy.sampled(), _hidden(network.get("MLP_0", network))[0]["kernel"][:, 0])
    if request.adapter:
        check_fit(policy, request.adapter, request.params)
    return policy


def _numbered(run: Path) -> list[tuple[int, Path]]:
    """Playground's training script keeps them in a subfolder."""
    folders = [
        x for pattern in ("*", "checkpoints/*") for x in run.glob(pattern) if x.name.isdecimal() and _holds(x)
    ]
    return [(int(folder.name), folder) for folder in folders]


FORMAT = Format(
    _KIND, _holds, _read, numbered=_numbered, latest=lambda run: max(_numbered(run), default=[None])[0]
)
