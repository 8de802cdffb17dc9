"""A scenario as a unit cube, whose points a search turns into episodes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.job import Outcomes
from jaxrobust.errors import InputError
from jaxrobust.studies.binding import Binding
from jaxrobust.studies.cases import Cases
from jaxrobust.studies.search.trials import Trials

_FIRST_NUMBER = 2**31  # Lower episode numbers are `evaluate`'s, and stay fresh for checking what was found.


class Space:
    """A point has a coordinate from 0 to 1 for each of the scenario's random values: its quantile."""

    def __init__(self, trials: Trials, scenario: Any, mapping: Mapping[str, str] | None) -> None:
        self._binding = Binding(scenario, trials.setup.env, trials.setup.params, mapping)
        self.trials, self._mapping, self._next_number = trials, dict(mapping or {}), _FIRST_NUMBER
        self.scenario, self.names = self._binding.scenario, list(self._binding.scenario.dimensions)
        if not self.names:
            raise InputError("The scenario has no random values, such as ${uniform: 0, 1}, to search over.")
        self._greatest: Chain | None = None

    def is_noisy(self) -> bool:
        """Whether episodes at one point can differ."""
        cases = self.cases(np.full((1, len(self.names)), 0.5), np.zeros(1))
        return self.trials.plan(cases).groups[0].jobs[0][1].is_random

    def fresh(self, count: int) -> np.ndarray:
        """Episode numbers that no earlier round has had."""
        self._next_number += count
        return np.arange(self._next_number - count, self._next_number)

    def cases(self, points: np.ndarray, numbers: np.ndarray) -> Cases:
        cases = self._binding.bind(Cases(numbers.astype(np.uint32)), self.scenario.from_unit(points))
        # Buffers are sized by the greatest values, and a narrowing search must not compile smaller ones.
        self._greatest = jax.tree.map(np.maximum, self._greatest or cases.greatest, cases.greatest)
        return dataclasses.replace(cases, greatest=jax.tree.map(np.asarray, self._greatest))

    def run(self, points: np.ndarray, numbers: np.ndarray) -> Outcomes:
        """An episode at each point. The outcomes have one condition."""
        return self.trials.run(self.cases(points, numbers))

    def settings(self) -> dict[str, Any]:
        scenario = self.scenario
        return {"scenario": scenario.yaml, "scenario_id": scenario.stored_as, "mapping": self._mapping}
