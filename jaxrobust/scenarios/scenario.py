"""`Scenario`: a template whose values may be distributions, drawn one at a time or in batches."""

import copy
import os
import re
import secrets
import sys
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrobust.core.documents import read_text, to_yaml
from jaxrobust.core.errors import InputError, whole_number
from jaxrobust.scenarios.distributions import LARGEST, Draw
from jaxrobust.scenarios.language import Parsed, parse_data, parse_text
from jaxrobust.scenarios.leaves import Leaf, leaves_of
from jaxrobust.scenarios.names import split_id
from jaxrobust.scenarios.sampler import Sampler
from jaxrobust.scenarios.store import Store

Source = Mapping[str, Any] | str | os.PathLike[str]

MAX_SEED = 2**32 - 1
_BLOCK = 256  # Episodes that `resolve` draws at once, since a call costs far more than a draw.
_FILE_NAME = re.compile(r"(?:(?!: |\$\{).)*\.(?:ya?ml|json)", re.IGNORECASE)


class Values(dict[str, Any]):
    """A dict whose keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The scenario has no key {name!r} here. Its keys are: {', '.join(self)}.")
        return self[name]


class SavedText(str):
    """The scenario of a saved result. It is read as it was then, with any slip that is now refused."""


class Scenario:
    """Nested values, any of which may be a distribution or a reference to another.

    >>> scenario = Scenario("gravity: ${uniform: 8.8, 9.8}", seed=0)
    >>> scenario.sample(jax.random.key(0), 1000)["gravity"].shape
    (1000,)
    """

    yaml: str
    seed: int | None
    scenario_id: str | None  # The name alone.
    version: int | None
    store: Store | None  # The one that holds that version.
    sampler: Sampler

    def __init__(
        self,
        scenario: "Source | Scenario | None" = None,
        seed: int | None = None,
        scenario_id: str | None = None,
        *,
        store: Store | None = None,
    ) -> None:
        self.init(scenario, seed, scenario_id, store=store)

    def init(
        self,
        scenario: "Source | Scenario | None" = None,
        seed: int | None = None,
        scenario_id: str | None = None,
        *,
        store: Store | None = None,
    ) -> "Scenario":
        """Sets up from a dict, YAML text or a file.

        `scenario_id`, `name` or `name:version`, loads from the store or, beside a scenario, saves to it.
        """
        seed = None if seed is None else whole_number("seed", seed, 0, MAX_SEED)
        name, version = (None, None) if scenario_id is None else split_id(scenario_id)
        store = None if scenario_id is None else store or Store()
        if isinstance(scenario, Scenario):
            seed = scenario.seed if seed is None else seed
            if scenario_id is None:
                name, version, store = scenario.scenario_id, scenario.version, scenario.store
        if store and scenario_id and scenario is None:
            saved = store.scenario(scenario_id)
            text, version, parsed = saved.yaml, saved.version, parse_text(saved.yaml, saved.id, strict=False)
        else:
            text, parsed = _read(scenario)
            if store and scenario_id:
                version = store.ensure_scenario(scenario_id, text).version
        self.yaml, self.seed, self.scenario_id, self.version = text, seed, name, version
        self.store, self.sampler, self._parsed = store, Sampler.of(parsed), parsed
        self._resolver = Resolver(self, seed)
        return self

    @property
    def template(self) -> dict[str, Any]:
        """The nested values as written."""
        return copy.deepcopy(self._parsed.template)

    @property
    def stored_as(self) -> str | None:
        """`name:version`, if the scenario is in a store."""
        return self.scenario_id and f"{self.scenario_id}:{self.version}"

    @property
    def dimensions(self) -> tuple[str, ...]:
        """A name for each random scalar, in the order of the last axis that `from_unit` takes."""
        return self.sampler.dimensions

    @property
    def open_ends(self) -> np.ndarray:
        """[dimensions, 2]: whether each lacks a lower bound, and an upper one."""
        ends = [(draw.support.floor, draw.support.ceiling, draw.family) for draw in self._parsed.draws]
        return np.array(
            [[kind == "gaussian" or end in (-LARGEST, LARGEST) for end in both] for *both, kind in ends]
        )

    @property
    def leaves(self) -> list[Leaf]:
        """Every value, in the order written."""
        return list(leaves_of(self._parsed.tree))

    @property
    def labels(self) -> dict[str, tuple[Any, ...]]:
        """By dotted path, the choices of each category that samples give as indices."""
        return {leaf.path: leaf.labels for leaf in self.leaves if leaf.labels}

    def resolve(self) -> tuple[Values, dict[str, dict[str, Any]]]:
        """The next episode's nested values, and by dotted path each draw's `value` and `distribution`."""
        return self._resolver.next()[1:]

    def sample(self, key: Array, n: int, method: str = "random") -> dict[str, Any]:
        """`n` draws, as a nested dict of arrays [n, ...]. `method` is random, sobol or latin."""
        return self.sampler.sample(key, n, method)

    def sample_at(self, key: Array, episodes: Any) -> dict[str, Any]:
        """The rows of `sample` with these numbers, without drawing the others."""
        return self.sampler.sample_at(key, episodes)

    def from_unit(self, u: Any) -> dict[str, Any]:
        """The inverse CDF: the values at the points `u` [..., dimensions] of the unit cube."""
        return self.sampler.from_unit(u)

    def __repr__(self) -> str:
        return f"Scenario({self._parsed.template!r})"


class Resolver:
    """Gives the rows of `sample(jax.random.key(seed), n)` one by one, as Python values."""

    def __init__(self, scenario: Scenario, seed: int | None) -> None:
        self.seed = secrets.randbelow(MAX_SEED + 1) if seed is None else seed
        self._parsed, self._sampler = scenario._parsed, scenario.sampler
        self._numbers = iter(range(2**32))
        self._block: tuple[int, list[np.ndarray]] = (-1, [])

    def next(self) -> tuple[int, Values, dict[str, dict[str, Any]]]:
        number = next(self._numbers)
        values: list[Any] = []
        for draw, outcome in zip(self._parsed.draws, self._outcomes(number), strict=True):
            values.append(_exact(draw, outcome, values))
        drawn = {
            path: {"value": _filled(node, values), "distribution": name}
            for path, (name, node) in self._parsed.distributions.items()
        }
        return number, _filled(self._parsed.tree, values), drawn

    def _outcomes(self, number: int) -> list[Any]:
        start, columns = self._block  # Read once, so that threads cannot mix two blocks.
        if start != number - number % _BLOCK:
            start, key = number - number % _BLOCK, jax.random.key(self.seed)
            columns = self._sampler.outcomes_at(key, np.arange(start, start + _BLOCK))
            self._block = start, columns
        return [column[number - start].item() for column in columns]


def _read(source: "Source | Scenario | None") -> tuple[str, Parsed]:
    if isinstance(source, Scenario):
        return source.yaml, source._parsed
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _FILE_NAME.fullmatch(source)):
        text = read_text(source)
        parsed = parse_text(text, str(source))
        if not parsed.template:  # It would vary nothing, which reads as perfect robustness.
            raise InputError(f"The scenario file {source} is empty.")
        return text, parsed
    if isinstance(source, str):
        return str(source), parse_text(source, strict=not isinstance(source, SavedText))
    if (omegaconf := sys.modules.get("omegaconf")) and omegaconf.OmegaConf.is_config(source):
        source = omegaconf.OmegaConf.to_container(source, resolve=False)
    parsed = parse_data({} if source is None else source)
    return to_yaml(parsed.template), parsed


def _exact(draw: Draw, outcome: Any, earlier: list[Any]) -> Any:
    """A draw without float32's rounding of its choices and bounds."""
    if draw.family == "categorical":
        return _filled(draw.arguments[0][outcome], earlier)
    return draw.support.kind(min(max(outcome, draw.support.least), draw.support.most))


def _filled(node: Any, values: list[Any]) -> Any:
    if isinstance(node, dict):
        return Values({key: _filled(child, values) for key, child in node.items()})
    if isinstance(node, list):
        return [_filled(item, values) for item in node]
    return values[node.position] if isinstance(node, Draw) else node
