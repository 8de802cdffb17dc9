"""What a scenario's keys drive: parameters, the start state, and disturbances' strengths.

gravity: ${uniform: 8, 12}            # A top-level key is an environment parameter.
start: {theta: ${gaussian: 0, 0.05}}
disturbances: {ObservationNoise: {std: ${uniform: 0, 0.1}}}
notes: {author: anything}
"""

import contextlib
import dataclasses
import functools
import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxrobust.core.aliases import Params
from jaxrobust.core.errors import InputError, unknown
from jaxrobust.core.fields import get_field, is_concrete, named_fields, path_name
from jaxrobust.core.outcomes import Design
from jaxrobust.disturbances.protocol import Chain, Disturbance, kind_named
from jaxrobust.engine.cases import Cases, check_starts, start_state
from jaxrobust.envs.protocol import Adapter
from jaxrobust.scenarios import Leaf, Scenario

REPLICATES = 8  # Independent scramblings of a quasi-random sample, whose spread gives its intervals.
_SECTIONS = ("start", "disturbances", "notes")


def as_scenario(scenario: Any) -> Scenario:
    return scenario if isinstance(scenario, Scenario) else Scenario(scenario)


class Binding:
    """A scenario's values tied to their targets. `mapping` renames keys, or whole branches, to targets."""

    def __init__(
        self, scenario: Any, adapter: Adapter, params: Params, mapping: Mapping[str, str] | None = None
    ) -> None:
        self.scenario, self._adapter, self._params = as_scenario(scenario), adapter, params
        leaves = self.scenario.leaves
        self._parameters: dict[str, Leaf] = {}
        self._start: dict[str, Leaf] = {}
        self._disturbances: dict[str, dict[str, Leaf]] = {}
        for leaf, target in zip(leaves, _targets(leaves, {} if mapping is None else mapping), strict=True):
            if not _is_under(target, "notes"):
                with _about(leaf.path):
                    self._tie(leaf, target)

    def draw(self, cases: Cases, key: jax.Array, sampling: str = "random") -> Cases:
        """`cases` with one draw of the scenario for each episode."""
        if sampling == "random" or not self.scenario.dimensions:
            return self.bind(cases, self.scenario.sample(key, cases.count, sampling))
        if cases.count % REPLICATES or cases.start:
            raise InputError(
                f"sampling={sampling!r} needs a multiple of {REPLICATES} episodes, and no starts=.",
                about="sampling",
            )
        sample = functools.partial(self.scenario.sample, n=cases.count // REPLICATES, method=sampling)
        replicates = jax.vmap(sample)(jax.random.split(key, REPLICATES))
        values = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), replicates)
        return self.bind(dataclasses.replace(cases, design=Design(replicates=REPLICATES)), values)

    def bind(self, cases: Cases, sample: dict[str, Any]) -> Cases:
        """`cases` with these values of the scenario, each [episodes, ...]."""
        concrete = is_concrete(sample)
        sample = jax.device_get(sample) if concrete else sample

        def picked(leaves: Mapping[str, Leaf]) -> dict[str, Any]:
            return {name: _pick(sample, leaf) for name, leaf in leaves.items()}

        if clash := self._start.keys() & cases.start.keys():
            raise InputError(f"Both starts= and the scenario set {min(clash)}.")
        start = picked(self._start) | cases.start
        if concrete and self._start:
            check_starts(self._adapter, self._params, self._state, start)
        parts, largest = [], []
        for name, fields in self._disturbances.items():
            drawn = picked({field: leaf for field, leaf in fields.items() if leaf.random})
            if concrete:  # Making it at both extremes checks every draw against the fields' limits.
                _disturbance(name, fields, {field: values.min(axis=0) for field, values in drawn.items()})
            most = {field: x.max(axis=0) if concrete else _bound(fields[field]) for field, x in drawn.items()}
            largest.append(_disturbance(name, fields, most))
            parts.append(_per_episode(largest[-1], drawn))
        random = {leaf.path: leaf for leaf in self.scenario.leaves if leaf.random and concrete}
        columns = {path: _column(random[path], values) for path, values in picked(random).items()}
        return dataclasses.replace(
            cases,
            params=picked(self._parameters),
            start=start,
            disturbance=Chain(tuple(parts)),
            greatest=Chain(tuple(largest)),
            columns=cases.columns | columns,
            drawn=tuple(columns),
            sampled=cases.sampled or bool(columns),
        )

    @functools.cached_property
    def bounds(self) -> Chain:
        """The scenario's disturbances at the greatest values that it can draw."""
        return Chain(
            tuple(
                _disturbance(
                    name, fields, {field: _bound(leaf) for field, leaf in fields.items() if leaf.random}
                )
                for name, fields in self._disturbances.items()
            )
        )

    @functools.cached_property
    def _state(self) -> Any:
        return start_state(self._adapter, self._params)

    def _tie(self, leaf: Leaf, target: str) -> None:
        section, _, name = target.partition(".")
        if section == "disturbances":
            kind, _, name = name.partition(".")
            _kind(kind)
            tied = self._disturbances.setdefault(kind, {})
            if not name and (leaf.shape is not None or leaf.least):
                raise InputError(f"It must hold the fields of {kind} by name.")
        elif section == "start":
            get_field(self._state, name, "state field")
            tied = self._start
        elif target in named_fields(self._params):
            name, tied = target, self._parameters
        else:
            refusal = unknown("parameter", target, [*named_fields(self._params), *_SECTIONS])
            raise InputError(f"It drives nothing. {refusal} Or move it under `notes`, or use mapping=.")
        if leaf.labels or (leaf.shape is None and section != "disturbances"):
            raise InputError("It must be a number or a list of numbers, not text.")
        if name in tied:
            raise InputError(f"It drives {target}, as {tied[name].path} already does.")
        tied[name] = leaf


def _targets(leaves: list[Leaf], mapping: Mapping[str, str]) -> list[str]:
    if not isinstance(mapping, Mapping) or not all(
        isinstance(x, str) for pair in mapping.items() for x in pair
    ):
        raise InputError(
            "mapping must be a dict from the scenario's keys to targets, such as {'physics.g': 'g'}.",
            about="mapping",
        )
    for source in mapping:
        if not any(_is_under(leaf.path, source) for leaf in leaves):
            raise unknown("scenario key in mapping", source, [leaf.path for leaf in leaves])

    def target(path: str) -> str:
        source = max((source for source in mapping if _is_under(path, source)), key=len, default=None)
        return path if source is None else (mapping[source] + path.removeprefix(source)).lstrip(".")

    return [target(leaf.path) for leaf in leaves]


def _is_under(path: str, branch: str) -> bool:
    return path == branch or path.startswith((f"{branch}.", f"{branch}["))


def _pick(sample: Any, leaf: Leaf) -> Any:
    return functools.reduce(operator.getitem, leaf.keys, sample)


def _column(leaf: Leaf, values: np.ndarray) -> Any:
    if leaf.labels is None:
        return values
    names, codes = np.unique([str(label) for label in leaf.labels], return_inverse=True)
    return pd.Categorical.from_codes(codes[values], names) if values.ndim == 1 else names[codes[values]]


def _kind(name: str) -> type[Disturbance]:
    """`ObservationNoise_2` is a second ObservationNoise, since a key can stand only once."""
    return kind_named(re.sub(r"_\d+$", "", name))


def _disturbance(name: str, fields: Mapping[str, Leaf], drawn: Mapping[str, Any]) -> Disturbance:
    constant = {field: np.asarray(leaf.least).tolist() for field, leaf in fields.items() if field}
    with _about(f"disturbances.{name}"):
        return _kind(name)(**{**constant, **drawn})


def _bound(leaf: Leaf) -> np.ndarray:
    """Stands in for the greatest draw where the draws are traced."""
    return np.where(np.isfinite(leaf.most), leaf.most, np.maximum(leaf.least, 1))


def _per_episode(disturbance: Disturbance, drawn: Mapping[str, Any]) -> Disturbance:
    """Its fields on the axes [1, episodes] where they are drawn, and [1, 1] where not."""

    def stack(path: Any, value: np.ndarray) -> Any:
        field = path_name(path[-1:])
        return drawn[field][None].astype(jnp.result_type(value)) if field in drawn else value[None, None]

    return jax.tree.map_with_path(stack, disturbance)


@contextlib.contextmanager
def _about(path: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(
            f"Scenario key {path}: {error}", about=(*error.about, path.rpartition(".")[2])
        ) from error
