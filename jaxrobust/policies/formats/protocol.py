"""What `load_policy` asks of a kind of policy file."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jaxrobust.core.aliases import Env, Params
from jaxrobust.core.errors import InputError
from jaxrobust.envs.protocol import Adapter
from jaxrobust.envs.registry import make, resolve
from jaxrobust.policies.policy import AnyPolicy

Normalization = str | os.PathLike[str] | Literal[False] | None


class Request(NamedTuple):
    """`load_policy`'s arguments."""

    adapter: Adapter | None  # If there is one, the policy must fit it.
    params: Params
    deterministic: bool | None
    normalization: Normalization = None
    output: str | int | None = None
    state: Mapping[str, str] | None = None
    run_code: bool | None = None


class SavedEnvironment(NamedTuple):
    id: str
    arguments: dict[str, Any]  # For `make`.
    params: dict[str, Any]  # Those that differ from the defaults, by name.

    def make(self) -> tuple[Env, Params]:
        """The environment and its parameters."""
        env, _ = make(self.id, **self.arguments)
        return env, resolve(env, self.params or None)[1]


def no_environment(path: Path) -> SavedEnvironment:
    raise InputError(f"{path} does not say which environment it is for, so give one.", about="env")


class Format(NamedTuple):
    name: str
    holds: Callable[[Path], bool]  # Whether a path is for this reader, be its content sound or damaged.
    read: Callable[[Path, Request], AnyPolicy]  # Greedy if it can be. It runs no code from the file unasked.
    environment: Callable[[Path], SavedEnvironment] = no_environment
    numbered: Callable[[Path], list[tuple[int, Path]]] = lambda folder: []  # A run's checkpoints.
    latest: Callable[[Path], int | None] = lambda folder: None  # The one that the folder stands for, if any.
    options: tuple[str, ...] = ()  # The optional fields of a `Request` that it reads.
