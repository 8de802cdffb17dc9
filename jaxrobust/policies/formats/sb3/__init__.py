"""Stable-Baselines3 checkpoints as JAX policies, read without PyTorch and without running their code."""

import dataclasses
import warnings
from pathlib import Path

from jaxrobust.core.aliases import Params
from jaxrobust.core.paths import as_path, reading
from jaxrobust.envs.protocol import Adapter
from jaxrobust.envs.registry import without_module
from jaxrobust.envs.retired import is_registered, successor_of
from jaxrobust.policies.formats.protocol import Format, Request, SavedEnvironment
from jaxrobust.policies.formats.sb3 import folders
from jaxrobust.policies.formats.sb3.algorithms import read_actor
from jaxrobust.policies.formats.sb3.archive import read_checkpoint
from jaxrobust.policies.formats.sb3.network import as_agent
from jaxrobust.policies.formats.sb3.normalization import (
    find_statistics,
    read_statistics,
    used_normalization,
    without_contact_forces,
)
from jaxrobust.policies.formats.sb3.preparation import Preparation, Statistics
from jaxrobust.policies.formats.sb3.spaces import SavedSpace, check_observations, fitted_action_shape
from jaxrobust.policies.formats.sb3.wrappers import read_preparation
from jaxrobust.policies.policy import AnyPolicy
from jaxrobust.policies.situation import check_fit

_KIND = "a Stable-Baselines3 checkpoint"


def _read(path: Path, request: Request) -> AnyPolicy:
    """The agent as a greedy policy that acts on raw observations as its `predict` does."""
    with reading(path, _KIND):
        file = folders.find_checkpoint(path)
    config, normalization, adapter = folders.zoo_config(file), request.normalization, request.adapter
    with reading(file, _KIND):
        checkpoint = read_checkpoint(file)
        actor, weights = read_actor(checkpoint)
        preparation = read_preparation(config, actor.network.entries, adapter)
        if normalization is None:
            used = "normalize" in config or used_normalization(checkpoint, preparation.entries)
            normalization = find_statistics(file, used and not (adapter and adapter.normalises)) or False
        entries = preparation.normalised
    statistics = (
        None if normalization is False else read_statistics(as_path("normalization", normalization), entries)
    )
    if statistics := without_contact_forces(checkpoint, entries, statistics) or statistics:
        weights["normalization"] = statistics
        preparation = dataclasses.replace(preparation, normalise=Statistics(entries))
    if adapter:
        actor = dataclasses.replace(actor, shape=fitted(preparation, actor.space, adapter, request.params))
    policy = preparation.around(as_agent(actor, weights, file.stem))
    if adapter and (preparation.has_memory or actor.network.is_masked):
        check_fit(policy, adapter, request.params)
    return policy


def _zoo_environment(path: Path) -> SavedEnvironment:
    with reading(path, _KIND):
        name = without_module(folders.environment_id(folders.find_checkpoint(path)))
    if successor := not is_registered(name) and successor_of(name):
        warnings.warn(
            f"{name} is retired, so {successor[0]} stands in for it. Its spaces and meaning are the same.",
            stacklevel=3,
        )
    return SavedEnvironment(*successor or (name, {}), {})


def fitted(
    preparation: Preparation, actions: SavedSpace, adapter: Adapter, params: Params
) -> tuple[int, ...] | None:
    """The shape in which the environment takes the actions, if its spaces fit the agent's."""
    if not preparation.has_memory:  # Otherwise several shapes do, and the preparation checks them.
        check_observations(preparation.entries, adapter.observation_space(params))
    return fitted_action_shape(
        actions, [adapter.action_space(each) for each in (params, adapter.default_params)]
    )


FORMAT = Format(
    "a Stable-Baselines3 or RL Zoo run",
    folders.holds_checkpoint,
    _read,
    _zoo_environment,
    folders.numbered,
    options=("normalization",),
)
