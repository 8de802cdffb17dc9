"""A scenario as a unit cube, whose points a search turns into episodes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrobust.core.courses import COURSE, are_alike
from jaxrobust.core.errors import InputError
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.binding import Binding
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.setup import Setup
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.plan import Plan
from jaxrobust.studies.machinery.trials import Trials

IDLE = "The scenario has no effect: episodes take the same steps whatever it draws."
FIRST_NUMBER = 2**31  # Lower episode numbers are `evaluate`'s, and stay fresh for checking what was found.


class Cube:
    """A point has a coordinate from 0 to 1 for each of the scenario's random values: its quantile.

    It remembers what a search has used, so each policy's search takes a `copy.copy` of it.
    """

    def __init__(self, setup: Setup, scenario: Any, mapping: Mapping[str, str] | None) -> None:
        self._binding = Binding(scenario, setup.adapter, setup.params, mapping)
        self._setup, self._mapping, self._next_number = setup, dict(mapping or {}), FIRST_NUMBER
        self.scenario, self.names = self._binding.scenario, list(self._binding.scenario.dimensions)
        if not self.names:
            raise InputError(
                "The scenario has no random values, such as ${uniform: 0, 1}, to search over.",
                about="scenario",
            )
        self._greatest: Chain | None = None

    def plan(self, policy: Any) -> Plan:
        """One episode at its centre."""
        cases = self.cases(np.full((1, len(self.names)), 0.5), np.zeros(1))
        return Plan([Variant(self._setup, cases)], policy, None, baseline=False)

    def fresh(self, count: int) -> np.ndarray:
        """Episode numbers that no earlier round has had."""
        self._next_number += count
        return np.arange(self._next_number - count, self._next_number)

    def cases(self, points: np.ndarray, numbers: np.ndarray) -> Cases:
        cases = self._binding.bind(Cases(numbers.astype(np.uint32)), self.scenario.from_unit(points))
        # Buffers are sized by the greatest values, and a narrowing search must not compile smaller ones.
        self._greatest = jax.tree.map(np.maximum, self._greatest or cases.greatest, cases.greatest)
        return dataclasses.replace(cases, greatest=jax.tree.map(np.asarray, self._greatest))

    def has_effect(self, trials: Trials, rows: int) -> bool:
        """Whether any of a round's episodes takes another course at another point."""
        numbers = np.resize(self.fresh(rows // 2).repeat(2), rows)
        points = np.random.default_rng(0).uniform(0.001, 0.999, (rows, len(self.names)))
        courses = trials.run(self.cases(points, numbers))[COURSE][0]
        return not are_alike(courses[: rows - 1 : 2], courses[1::2]).all()

    def settings(self) -> dict[str, Any]:
        scenario = self.scenario
        return {"scenario": scenario.yaml, "scenario_id": scenario.stored_as, "mapping": self._mapping}
