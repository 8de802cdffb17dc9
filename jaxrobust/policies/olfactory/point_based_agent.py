"""The point-based agent: saving and loading. `training/point_based.py` trains it."""

import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import expanded
from jaxrobust.policies.olfactory.alpha_vectors import vector_planner, vectors_of
from jaxrobust.policies.olfactory.belief import BeliefAgent, Filter, Planner
from jaxrobust.policies.olfactory.look_ahead import look_ahead_planner, numbers_of
from jaxrobust.policies.olfactory.model import resolve_olfactory

FORMAT_VERSION = 2  # The first has only alpha vectors.
MAX_VALUES = 2**30  # In the vectors and beliefs together, each of which has a value for every cell.
MAX_BYTES = 5 * MAX_VALUES  # Of a file's arrays: the most vectors, and the largest model.
_DAMAGE = OSError, EOFError, LookupError, MemoryError, TypeError, ValueError, zipfile.BadZipFile, zlib.error


class PointBased(BeliefAgent):
    """Acts on a trained value of beliefs: by its best alpha vector, or by a step of look-ahead."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes that value and the agent's model to one NumPy archive, such as `agent.npz`."""
        value = numbers_of(self.params) or dict(
            zip(("alphas", "actions"), vectors_of(self.params), strict=True)
        )
        arrays: dict[str, Any] = value | self.params.filter.to_arrays()
        path = expanded(path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                np.savez_compressed(file, format_version=FORMAT_VERSION, **arrays)
        except OSError as error:
            raise InputError(f"The agent cannot be saved as {path}: {error.strerror}.") from None


def load_point_based(path: str | os.PathLike[str], env: Any = None) -> PointBased:
    """An agent that `save` wrote, with the model that it was trained on. `env` is checked to suit it."""
    path = expanded(path)
    try:
        with np.load(path) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GB.")
            if (version := archive["format_version"].item()) not in range(1, FORMAT_VERSION + 1):
                raise InputError(
                    f"{path} has format version {version}; this jaxrobust reads up to {FORMAT_VERSION}."
                )
            arrays = {name: archive[name] for name in archive if name != "format_version"}
            planner = _by_vectors(**arrays) if "alphas" in arrays else _by_look_ahead(**arrays)
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.") from None
    except _DAMAGE:
        raise InputError(f"{path} is not a saved point-based agent, or it is damaged.") from None
    if env is not None:
        _check_suits(planner.filter, resolve_olfactory(env, None)[0], path)
    return PointBased.of("point_based", planner)


def _by_look_ahead(distances: np.ndarray, shape: np.ndarray, **model: np.ndarray) -> Planner:
    filter = Filter.from_arrays(**model)
    if (distances.shape, shape.shape) != (filter.support.grid, (3,)) or not np.isfinite(
        distances.sum() + shape.sum()
    ):
        raise ValueError("The value does not match the model.")
    return look_ahead_planner(filter, distances, shape)


def _by_vectors(alphas: np.ndarray, actions: np.ndarray, **model: np.ndarray) -> Planner:
    filter = Filter.from_arrays(**model)
    support = filter.support
    known_actions = np.isin(actions, range(len(support.moves))).all()
    if alphas.shape != (len(actions), *support.grid) or not known_actions or not np.isfinite(alphas).all():
        raise ValueError("The vectors do not match the model.")
    return vector_planner(filter, alphas.reshape(len(alphas), -1), actions)


def _check_suits(filter: Filter, env: Any, path: Path) -> None:
    trained_for: Any = filter.support.moves, filter.support.sniffed_layers, filter.likelihood.shape[1]
    if not all(map(np.array_equal, trained_for, (env.moves, env.sniffed_layers, env.num_levels))):
        raise InputError(f"{path} was trained with other moves, layers or levels than this environment has.")
