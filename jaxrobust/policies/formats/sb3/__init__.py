"""Stable-Baselines3 checkpoints as JAX policies, read without PyTorch and without running their code."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrobust.core.aliases import Params
from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import as_path, reading
from jaxrobust.envs.protocol import Adapter
from jaxrobust.envs.retired import is_registered, successor_of
from jaxrobust.policies.formats.protocol import Format, Request, SavedEnvironment
from jaxrobust.policies.formats.sb3 import folders
from jaxrobust.policies.formats.sb3.algorithms import read_actor
from jaxrobust.policies.formats.sb3.archive import read_checkpoint
from jaxrobust.policies.formats.sb3.network import Actor
from jaxrobust.policies.formats.sb3.normalization import (
    find_statistics,
    read_statistics,
    used_normalization,
    without_contact_forces,
)
from jaxrobust.policies.formats.sb3.spaces import check_observations, fitted_action_shape
from jaxrobust.policies.policy import Policy

_KIND = "a Stable-Baselines3 checkpoint"


def _read(path: Path, request: Request) -> Policy:
    """The agent as a greedy `Policy` that acts on raw observations as its `predict` does."""
    with reading(path, _KIND):
        file = folders.find_checkpoint(path)
    config, normalization = folders.zoo_config(file), request.normalization
    with reading(file, _KIND):
        checkpoint = read_checkpoint(file)
        actor, weights = read_actor(checkpoint)
        _refuse_wrappers(config)
        entries = actor.network.entries
        if normalization is None:
            used = "normalize" in config or used_normalization(checkpoint, entries)
            normalization = find_statistics(file, used) or False
    if normalization is not False:
        weights["normalization"] = read_statistics(as_path("normalization", normalization), entries)
    if blind := without_contact_forces(checkpoint, entries, weights.get("normalization")):
        weights["normalization"] = blind
    if request.adapter:
        actor = _fitted(actor, request.adapter, request.params)
    weights = {name: value for name, value in weights.items() if value is not None}
    return Policy(
        dataclasses.replace(actor, sampling=None),
        jax.tree.map(lambda values: jnp.asarray(values, jnp.float32), weights),
        logits=actor.network if actor.space.kind == "Discrete" else None,
        name=file.stem,
        sample=actor if actor.sampling else None,
        keeps_key=actor.sampling == "gsde",  # `predict` never draws a new exploration matrix.
    )


def _zoo_environment(path: Path) -> SavedEnvironment:
    with reading(path, _KIND):
        name = folders.environment_id(folders.find_checkpoint(path))
    if successor := not is_registered(name) and successor_of(name):
        warnings.warn(
            f"{name} is retired, so {successor[0]} stands in for it. Its spaces and meaning are the same.",
            stacklevel=3,
        )
    return SavedEnvironment(*successor or (name, {}), {})


def _refuse_wrappers(config: dict[str, Any]) -> None:
    for setting in "frame_stack", "env_wrapper", "vec_env_wrapper":
        if config.get(setting, "1") != "1":  # A stack of one frame changes nothing.
            raise InputError(
                f"Its config.yml sets {setting}, so it was trained on a changed environment. "
                "If yours makes the same change, load a copy of the agent without that setting."
            )


def _fitted(actor: Actor, adapter: Adapter, params: Params) -> Actor:
    check_observations(actor.network.entries, adapter.observation_space(params))
    env_spaces = [adapter.action_space(params), adapter.action_space(adapter.default_params)]
    return dataclasses.replace(actor, shape=fitted_action_shape(actor.space, env_spaces))


FORMAT = Format(
    "a Stable-Baselines3 or RL Zoo run",
    folders.holds_checkpoint,
    _read,
    _zoo_environment,
    folders.numbered,
    takes_normalization=True,
)
