"""Where each algorithm keeps its actor, and how that actor turns its output into an action."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.policies.formats.sb3.archive import Checkpoint, Tensors
from jaxrobust.policies.formats.sb3.network import ACTIVATIONS, Actor, Network, Weights
from jaxrobust.policies.formats.sb3.spaces import SavedSpace, read_entries, read_space

MAX_LAYERS = 100

_ON_POLICY = "stable_baselines3.common.policies"
_FLATTENING_EXTRACTORS = (
    "stable_baselines3.common.torch_layers.FlattenExtractor",
    "stable_baselines3.common.torch_layers.CombinedExtractor",
)
_TRAINING_ONLY = re.compile(r"((mlp_extractor\.)?value_net|critic|\w+_target)\.")


@dataclass
class _Parts:
    layers: list[Weights]  # The hidden ones, then the output.
    sampling: Any  # The `Actor.sampling` of sampled actions.
    noise: Weights  # The parameters that only sampled actions read.
    squashed: bool = False
    clip_mean: float = 0.0


def read_actor(checkpoint: Checkpoint) -> tuple[Actor, Weights]:
    """The agent as it samples, and its parameters without normalisation."""
    read_parts = _reader(checkpoint)
    _refuse_extractors(checkpoint)
    network = Network(read_entries(checkpoint.unpickled("observation_space")), _activation(checkpoint))
    space = read_space(checkpoint.unpickled("action_space"))
    parts = read_parts(checkpoint, space)
    if unused := [name for name in checkpoint.tensors.names if not _TRAINING_ONLY.match(name)]:
        raise InputError(f"Its policy has the tensor {unused[0]!r}, which is no part of a standard MLP.")
    _check_widths(network, parts.layers, space)

    params: Weights = {"hidden": parts.layers[:-1], "output": parts.layers[-1]}
    if space.kind == "Box":
        params |= {"low": space.low.ravel(), "high": space.high.ravel()}
    if parts.clip_mean > 0:
        params["clip_mean"] = parts.clip_mean
    return Actor(network, space, space.shape, parts.squashed, parts.sampling), params | parts.noise


def is_on_policy(checkpoint: Checkpoint) -> bool:
    return checkpoint.data["policy_class"]["__module__"] == _ON_POLICY


def _actor_critic(checkpoint: Checkpoint, space: SavedSpace) -> _Parts:
    tensors = checkpoint.tensors
    # Before Stable-Baselines3 1.8, the first layers could be shared with the value function.
    layers = _stack(tensors, "mlp_extractor.shared_net") + _stack(tensors, "mlp_extractor.policy_net")
    layers.append(_linear(tensors, "action_net"))
    squashed = bool(checkpoint.options.get("squash_output"))
    if space.kind != "Box":
        return _Parts(layers, "softmax", {})
    if checkpoint.data.get("use_sde"):
        return _Parts(layers, "gsde", _gsde_noise(checkpoint, "log_std", layers[-1]), squashed)
    if squashed:
        raise InputError("It has squash_output without gSDE, which Stable-Baselines3 itself now refuses.")
    return _Parts(layers, "fixed_std", {"std": np.exp(tensors.take("log_std")).reshape(space.size)})


def _soft_actor(checkpoint: Checkpoint, space: SavedSpace) -> _Parts:
    tensors = checkpoint.tensors
    # Clipping the mean wraps the output layer in a sequence.
    clipped = "actor.mu.0.weight" in tensors.names
    layers = [*_stack(tensors, "actor.latent_pi"), _linear(tensors, "actor.mu.0" if clipped else "actor.mu")]
    if "actor.log_std" in tensors.names:
        noise = _gsde_noise(checkpoint, "actor.log_std", layers[-1])
        clip_mean = float(checkpoint.options.get("clip_mean", 2.0)) if clipped else 0.0
        return _Parts(layers, "gsde", noise, squashed=True, clip_mean=clip_mean)
    log_std = _linear(tensors, "actor.log_std")
    if log_std["weight"].shape != layers[-1]["weight"].shape:
        raise ValueError("its mean and deviation differ in size")
    return _Parts(layers, "network_std", {"log_std": log_std}, squashed=True)


def _deterministic_actor(checkpoint: Checkpoint, space: SavedSpace) -> _Parts:
    return _Parts(_stack(checkpoint.tensors, "actor.mu"), None, {}, squashed=True)


def _q_network(checkpoint: Checkpoint, space: SavedSpace, prefix: str = "q_net.q_net") -> _Parts:
    noise = {"exploration_rate": float(checkpoint.data["exploration_rate"])}
    return _Parts(_stack(checkpoint.tensors, prefix), "epsilon", noise)


def _quantile_network(checkpoint: Checkpoint, space: SavedSpace) -> _Parts:
    parts = _q_network(checkpoint, space, "quantile_net.quantile_net")
    # Actions follow the mean over quantiles, which is linear and so folds into the output layer.
    parts.layers[-1] = {
        name: values.reshape(*values.shape[:-1], -1, space.width).mean(axis=-2)
        for name, values in parts.layers[-1].items()
    }
    return parts


_READERS: dict[str, Callable[[Checkpoint, SavedSpace], _Parts]] = {
    _ON_POLICY: _actor_critic,  # PPO, A2C and TRPO.
    "stable_baselines3.sac.policies": _soft_actor,
    "sb3_contrib.tqc.policies": _soft_actor,
    "stable_baselines3.td3.policies": _deterministic_actor,  # DDPG too.
    "stable_baselines3.dqn.policies": _q_network,
    "sb3_contrib.qrdqn.policies": _quantile_network,
}


def _reader(checkpoint: Checkpoint) -> Callable[[Checkpoint, SavedSpace], _Parts]:
    module = checkpoint.data["policy_class"]["__module__"]
    if module in _READERS:
        return _READERS[module]
    name = checkpoint.unpickled("policy_class").name
    # A class from a script or notebook is pickled whole, not by name.
    policy = name if name.startswith(module) else f"a custom class from {module[:100]}"
    raise InputError(
        f"Its policy, {policy}, cannot be reproduced. "
        "The MLP policies of PPO, A2C, DQN, SAC, TD3, DDPG, TRPO, TQC and QR-DQN can."
    )


def _refuse_extractors(checkpoint: Checkpoint) -> None:
    extractor = _class_name(checkpoint.options.get("features_extractor_class", _FLATTENING_EXTRACTORS[0]))
    if extractor not in _FLATTENING_EXTRACTORS:
        raise InputError(f"Its features extractor, {extractor}, cannot be reproduced. MLP policies can.")
    if any(".cnn." in name for name in checkpoint.tensors.names):
        raise InputError("It has a CNN features extractor, which cannot be reproduced. MLP policies can.")
    if checkpoint.options.get("sde_net_arch") is not None:
        raise InputError("It has a separate gSDE network (sde_net_arch), which cannot be reproduced.")


def _activation(checkpoint: Checkpoint) -> str:
    if "activation_fn" not in checkpoint.options:
        return "Tanh" if is_on_policy(checkpoint) else "ReLU"
    name = _class_name(checkpoint.options["activation_fn"])
    module, _, activation = name.rpartition(".")
    if not module.startswith("torch.nn.modules.") or activation not in ACTIVATIONS:
        known = ", ".join(ACTIVATIONS)
        raise InputError(f"Its activation, {name}, cannot be reproduced. These from torch.nn can: {known}.")
    return activation


def _class_name(text: str) -> str:
    return text[8:-2] if text.startswith("<class '") else text[:200]


def _linear(tensors: Tensors, name: str) -> Weights:
    weight, bias = tensors.take(f"{name}.weight").T, tensors.take(f"{name}.bias")
    if weight.ndim != 2 or bias.shape != weight.shape[1:]:
        raise InputError(f"Its layer {name!r} is not a linear one, so it is no part of a standard MLP.")
    return {"weight": weight, "bias": bias}


def _stack(tensors: Tensors, prefix: str) -> list[Weights]:
    """The linear layers of a sequence in which they alternate with activations."""
    layers: list[Weights] = []
    while f"{prefix}.{2 * len(layers)}.weight" in tensors.names:
        if len(layers) == MAX_LAYERS:
            raise InputError(f"It has more than {MAX_LAYERS} layers.")
        layers.append(_linear(tensors, f"{prefix}.{2 * len(layers)}"))
    return layers


def _gsde_noise(checkpoint: Checkpoint, name: str, output: Weights) -> Weights:
    """The deviation of each entry of the matrix that turns the last hidden layer into noise."""
    log_std = np.broadcast_to(checkpoint.tensors.take(name), output["weight"].shape)
    std = np.exp(log_std)
    if checkpoint.options.get("use_expln"):
        std = np.where(log_std > 0, np.log1p(np.abs(log_std)) + 1, std)
    return {"std": std}


def _check_widths(network: Network, layers: list[Weights], space: SavedSpace) -> None:
    given = [sum(entry.width for _, entry in network.entries), *(layer["bias"].size for layer in layers)]
    taken = [*(len(layer["weight"]) for layer in layers), space.width]
    if not layers or given != taken:
        raise ValueError("the sizes of its layers and spaces do not match")
