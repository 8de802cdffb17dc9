"""Where each algorithm keeps its actor, and how that actor turns its output into an action."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.policies.formats.sb3.archive import Checkpoint
from jaxrobust.policies.formats.sb3.network import ACTIVATIONS, CNN_STRIDES, Actor, Network, Weights
from jaxrobust.policies.formats.sb3.spaces import Entries, SavedSpace, read_entries, read_space
from jaxrobust.policies.formats.tensors import Tensors

MAX_LAYERS = 100

_ON_POLICY = "stable_baselines3.common.policies"
_RECURRENT, _MASKABLE = "sb3_contrib.common.recurrent.policies", "sb3_contrib.common.maskable.policies"
_EXTRACTORS = tuple(
    f"stable_baselines3.common.torch_layers.{name}"
    for name in ("FlattenExtractor", "CombinedExtractor", "NatureCNN")
)
# Where an actor's extractor may be. In the first three algorithms' files, the last is a twin or the critic's.
_EXTRACTOR_OWNERS = ("pi_", "actor.", "q_net.", "quantile_net.", "")
_TRAINING_ONLY = re.compile(
    r"((mlp_extractor\.)?value_net|(lstm_)?critic|\w+_target|(vf_)?features_extractor)\."
)
INSTEAD = (
    "Load it with its own library, and pass the model itself, or from_predict(model, normalization=PATH)."
)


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
    module, entries = _module(checkpoint), read_entries(checkpoint.unpickled("observation_space"))
    scales_images = checkpoint.options.get("normalize_images", True)
    network = Network(entries, _activation(checkpoint), None, scales_images, module == _MASKABLE)
    space = read_space(checkpoint.unpickled("action_space"))
    if network.is_masked and space.kind == "MultiBinary":  # It scores both values of each.
        space = SavedSpace("MultiDiscrete", space.shape, (2,) * space.size)
    parts = read_parts(checkpoint, space)
    front = {"cnn": _convolutions(checkpoint.tensors, entries), "lstm": _lstm(checkpoint.tensors)}
    if unused := [name for name in checkpoint.tensors.names if not _TRAINING_ONLY.match(name)]:
        raise InputError(
            f"Its policy has the tensor {unused[0]!r}, which is no part of a standard one. {INSTEAD}"
        )
    check_widths(entries, parts.layers, space, **front)

    params: Weights = {"hidden": parts.layers[:-1], "output": parts.layers[-1]}
    params |= {name: layers for name, layers in front.items() if layers}
    if space.kind == "Box":
        params |= {"low": space.low.ravel(), "high": space.high.ravel()}
    if parts.clip_mean > 0:
        params["clip_mean"] = parts.clip_mean
    return Actor(network, space, space.shape, parts.squashed, parts.sampling), params | parts.noise


def _module(checkpoint: Checkpoint) -> str:
    return checkpoint.data["policy_class"]["__module__"]


def _actor_critic(checkpoint: Checkpoint, space: SavedSpace) -> _Parts:
    tensors = checkpoint.tensors
    # Before Stable-Baselines3 1.8, the first layers could be shared with the value function.
    layers = read_stack(tensors, "mlp_extractor.shared_net") + read_stack(tensors, "mlp_extractor.policy_net")
    layers.append(read_linear(tensors, "action_net"))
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
    layers = [
        *read_stack(tensors, "actor.latent_pi"),
        read_linear(tensors, "actor.mu.0" if clipped else "actor.mu"),
    ]
    if "actor.log_std" in tensors.names:
        noise = _gsde_noise(checkpoint, "actor.log_std", layers[-1])
        clip_mean = float(checkpoint.options.get("clip_mean", 2.0)) if clipped else 0.0
        return _Parts(layers, "gsde", noise, squashed=True, clip_mean=clip_mean)
    log_std = read_linear(tensors, "actor.log_std")
    if log_std["weight"].shape != layers[-1]["weight"].shape:
        raise ValueError("its mean and deviation differ in size")
    return _Parts(layers, "network_std", {"log_std": log_std}, squashed=True)


def _deterministic_actor(checkpoint: Checkpoint, space: SavedSpace) -> _Parts:
    return _Parts(read_stack(checkpoint.tensors, "actor.mu"), None, {}, squashed=True)


def _random_search(checkpoint: Checkpoint, space: SavedSpace) -> _Parts:
    tensors, is_linear = (
        checkpoint.tensors,
        checkpoint.unpickled("policy_class").short_name == "ARSLinearPolicy",
    )
    layers = read_stack(tensors, "action_net") or [
        read_linear(tensors, "action_net")
    ]  # As before version 1.6.
    return _Parts(layers, None, {}, squashed=bool(checkpoint.options.get("squash_output", not is_linear)))


def _q_network(checkpoint: Checkpoint, space: SavedSpace, prefix: str = "q_net.q_net") -> _Parts:
    noise = {"exploration_rate": float(checkpoint.data["exploration_rate"])}
    return _Parts(read_stack(checkpoint.tensors, prefix), "epsilon", noise)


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
    _RECURRENT: _actor_critic,
    _MASKABLE: _actor_critic,
    "sb3_contrib.ars.policies": _random_search,
    "stable_baselines3.sac.policies": _soft_actor,
    "sb3_contrib.tqc.policies": _soft_actor,
    "stable_baselines3.td3.policies": _deterministic_actor,  # DDPG too.
    "stable_baselines3.dqn.policies": _q_network,
    "sb3_contrib.qrdqn.policies": _quantile_network,
}


def _reader(checkpoint: Checkpoint) -> Callable[[Checkpoint, SavedSpace], _Parts]:
    if (module := _module(checkpoint)) in _READERS:
        return _READERS[module]
    name = checkpoint.unpickled("policy_class").name
    # A class from a script or notebook is pickled whole, not by name.
    policy = name if name.startswith(module) else f"a custom class from {module[:100]}"
    raise InputError(f"Its policy, {policy}, cannot be reproduced. {INSTEAD}")


def _refuse_extractors(checkpoint: Checkpoint) -> None:
    extractor = _class_name(checkpoint.options.get("features_extractor_class", _EXTRACTORS[0]))
    if extractor not in _EXTRACTORS:
        raise InputError(f"Its features extractor, {extractor}, cannot be reproduced. {INSTEAD}")
    if checkpoint.options.get("sde_net_arch") is not None:
        raise InputError("It has a separate gSDE network (sde_net_arch), which cannot be reproduced.")


def _activation(checkpoint: Checkpoint) -> str:
    if "activation_fn" not in checkpoint.options:
        return "Tanh" if _module(checkpoint) in (_ON_POLICY, _RECURRENT, _MASKABLE) else "ReLU"
    name = _class_name(checkpoint.options["activation_fn"])
    module, _, activation = name.rpartition(".")
    if not module.startswith("torch.nn.modules.") or activation not in ACTIVATIONS:
        known = ", ".join(ACTIVATIONS)
        raise InputError(f"Its activation, {name}, cannot be reproduced. These from torch.nn can: {known}.")
    return activation


def _class_name(text: str) -> str:
    return text[8:-2] if text.startswith("<class '") else text[:200]


def read_linear(tensors: Tensors, name: str) -> Weights:
    weight = tensors.take(f"{name}.weight").T
    bias = tensors.take(f"{name}.bias") if f"{name}.bias" in tensors.names else np.zeros(weight.shape[1:])
    if weight.ndim != 2 or bias.shape != weight.shape[1:]:
        raise InputError(f"Its layer {name!r} is not a linear one, so it is no part of a standard MLP.")
    return {"weight": weight, "bias": bias}


def read_stack(tensors: Tensors, prefix: str) -> list[Weights]:
    """The linear layers of a sequence in which they alternate with activations."""
    layers: list[Weights] = []
    while f"{prefix}.{2 * len(layers)}.weight" in tensors.names:
        if len(layers) == MAX_LAYERS:
            raise InputError(f"It has more than {MAX_LAYERS} layers.")
        layers.append(read_linear(tensors, f"{prefix}.{2 * len(layers)}"))
    return layers


def _convolutions(tensors: Tensors, entries: Entries) -> dict[str, list[Weights]]:
    """The layers of each entry that goes through the stock CNN."""
    found = {}
    for key, _ in entries:
        paths = (
            f"{owner}features_extractor{'' if key is None else f'.extractors.{key}'}"
            for owner in _EXTRACTOR_OWNERS
        )
        if path := next((path for path in paths if f"{path}.cnn.0.weight" in tensors.names), None):
            kernels = [
                {name: tensors.take(f"{path}.cnn.{2 * n}.{name}") for name in ("weight", "bias")}
                for n in range(len(CNN_STRIDES))
            ]
            found[key or ""] = [*kernels, read_linear(tensors, f"{path}.linear.0")]
    return found


def _lstm(tensors: Tensors) -> list[Weights]:
    """Each layer as one that takes its input and its last output side by side."""
    layers: list[Weights] = []
    while f"lstm_actor.weight_ih_l{len(layers)}" in tensors.names and len(layers) < MAX_LAYERS:
        weights, biases = (
            [f"lstm_actor.{kind}_{x}_l{len(layers)}" for x in ("ih", "hh")] for kind in ("weight", "bias")
        )
        weight = np.hstack(list(map(tensors.take, weights))).T
        bias = sum(
            (tensors.take(name) for name in biases if name in tensors.names), np.zeros(weight.shape[1])
        )
        layers.append({"weight": weight, "bias": bias})
    return layers


def _gsde_noise(checkpoint: Checkpoint, name: str, output: Weights) -> Weights:
    """The deviation of each entry of the matrix that turns the last hidden layer into noise."""
    log_std = np.broadcast_to(checkpoint.tensors.take(name), output["weight"].shape)
    std = np.exp(log_std)
    if checkpoint.options.get("use_expln"):
        std = np.where(log_std > 0, np.log1p(np.abs(log_std)) + 1, std)
    return {"std": std}


def check_widths(entries: Entries, layers: list[Weights], space: SavedSpace, cnn: Any, lstm: Any) -> None:
    features = sum(cnn[key or ""][-1]["bias"].size if (key or "") in cnn else x.width for key, x in entries)
    states = [layer["bias"].size // 4 for layer in lstm]
    given = [features, *states, *(layer["bias"].size for layer in layers)]
    taken = [len(layer["weight"]) - state for layer, state in zip(lstm, states, strict=True)]
    if not layers or given != [*taken, *(len(layer["weight"]) for layer in layers), space.width]:
        raise ValueError("the sizes of its layers and spaces do not match")
