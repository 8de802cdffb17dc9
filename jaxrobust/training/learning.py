"""An evaluation's episode in which the caller is the policy. Both forms of `wrap` are made of this."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxrobust.core.aliases import Action
from jaxrobust.core.draws import root_of
from jaxrobust.core.errors import InputError
from jaxrobust.core.spaces import zeros_of
from jaxrobust.disturbances.conditions import as_conditions
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.binding import Binding
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.episode import Row, Task
from jaxrobust.engine.setup import Setup
from jaxrobust.policies.adapt import as_policy
from jaxrobust.policies.policy import Learner, Percept


class Lessons:
    """The `task` that a learner's episodes share, and a row for each."""

    def __init__(
        self, setup: Setup, disturbance: Any, scenario: Any, mapping: Mapping[str, str] | None, policy: Any
    ) -> None:
        if len(conditions := as_conditions(disturbance)) > 1:
            raise InputError("wrap takes one disturbance or chain. To vary its strength, use a scenario.")
        self._chain = conditions[0]
        self._binding = None if scenario is None else Binding(scenario, setup.adapter, setup.params, mapping)
        # Tracing an evaluation refuses all that `evaluate` would, such as a parameter that is never read.
        action = zeros_of(setup.adapter.action_space(setup.params))
        learner = Learner(_forget, _obey, action, attacked=None if policy is None else as_policy(policy))
        setup.jobs(learner, conditions, self._cases(jax.random.key(0), 1024))
        greatest = Chain((self._binding.bounds.parts if self._binding else ()) + self._chain.parts)
        self.task = dataclasses.replace(setup.task(learner, greatest), measures={})

    def draw(self, key: jax.Array) -> tuple[jax.Array, Row]:
        """The root of a new episode's draws, and its row."""
        scenario_key, episode_key = jax.random.split(key)
        cases = self._cases(scenario_key, 1)
        drawn, start = jax.tree.map(lambda x: x[0], (cases.params, cases.start))
        chain = Chain(jax.tree.map(lambda x: x[0, 0], cases.disturbance).parts + self._chain.parts)
        return root_of(episode_key), row_of(chain, drawn, start)

    def _cases(self, key: jax.Array, count: int) -> Cases:
        return self._binding.draw(Cases.of(count), key) if self._binding else Cases.of(count)


def row_of(chain: Chain, params: dict[str, Any], start: dict[str, Any]) -> Row:
    return Row(0, jax.tree.map(jnp.asarray, chain), (True,) * len(chain.parts), params, start)


def told(task: Task, action: Action) -> Task:
    """The task whose policy takes this action."""
    return dataclasses.replace(task, policy=task.policy.replace(params=action))


def _forget(action: Action, key: jax.Array) -> None:
    return None


def _obey(action: Action, memory: None, percept: Percept, key: jax.Array) -> tuple[Any, ...]:
    """Stands in for a learner, which reads its rewards."""
    return action, memory, {"told": percept.last_reward}
