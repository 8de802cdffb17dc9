"""The contract that every disturbance keeps, as a check for users' own."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.disturbances.conditions import as_conditions
from jaxrobust.draws import seed_key
from jaxrobust.engine.episode import Ending
from jaxrobust.engine.job import Outcomes
from jaxrobust.measures import Sum
from jaxrobust.policies.policy import MemoryPolicy, Percept, as_policy
from jaxrobust.spaces import draw_from, zero_action
from jaxrobust.studies.cases import Cases
from jaxrobust.studies.groups import World
from jaxrobust.studies.plan import Plan
from jaxrobust.studies.setup import Setup

_EPISODES = 40  # More than there are lanes, so that lanes are used again.


def check_disturbance(
    disturbance: Any, env: Any = "Pendulum-v1", *, zero: Any = None, policy: Any = None, params: Any = None
) -> None:
    """Raise AssertionError unless `disturbance` behaves in `env`, under `policy` or else random actions.

    It must keep shapes and dtypes, stay finite, have an effect, and give an episode the same course
    whichever ran before it. `zero`, the same kind at zero strength, must give the undisturbed episodes
    and share its compiled program.
    """
    watched = {
        "signals": Sum(lambda step: _digest((step.seen, step.applied_action))),
        "world": Sum(lambda step: _digest(step.state)),
    }
    setup = Setup.of(env, params, seed_key(0), metrics=watched)
    space = setup.env.action_space(setup.params)

    def act(_: Any, memory: Any, percept: Percept, key: jax.Array) -> tuple[Any, ...]:
        action = draw_from(space, zero_action(space), lambda shape: jax.random.uniform(key, shape))
        return action, memory, {"told": _digest(percept.last_reward)}

    actor = MemoryPolicy(lambda *_: None, act) if policy is None else as_policy(policy)

    def run(cases: Cases) -> Outcomes:
        conditions = as_conditions([disturbance] if zero is None else [disturbance, zero])
        plan = Plan([World(setup, cases)], actor, conditions, baseline=True)
        [(group, outcomes)] = plan.outcomes(progress=False)
        _require(len(group.jobs) == 1, f"{zero} differs from {disturbance} in more than its numbers")
        return outcomes

    cases = Cases.of(_EPISODES)
    forward, backward = run(cases), run(dataclasses.replace(cases, numbers=cases.numbers[::-1]))
    _require((forward["ending"] < Ending.INVALID).all(), f"{disturbance} gives values that are not valid")
    repeatable = all(np.array_equal(x, backward[name][:, ::-1]) for name, x in forward.items())
    _require(repeatable, f"{disturbance} depends on more than its fields, its draws and its own episode")
    _require(any((x[1] != x[0]).any() for x in forward.values()), f"{disturbance} has no effect")
    _require(zero is None or all((x[2] == x[0]).all() for x in forward.values()), f"{zero} is not nominal")


def _digest(tree: Any) -> jax.Array:
    """One number that changes when almost any value does."""
    values = jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(tree)])
    return jnp.sum(jnp.square(values + np.linspace(0.3, 0.7, values.size)))


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise AssertionError(f"{fault}.")
