"""The contract that every disturbance keeps, as a check for users' own."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.draws import seed_key
from jaxrobust.core.endings import Ending
from jaxrobust.core.measures import Sum
from jaxrobust.core.outcomes import Outcomes
from jaxrobust.core.spaces import draw_from, zeros_of
from jaxrobust.disturbances.conditions import as_conditions
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.purity import ImpureError
from jaxrobust.engine.setup import Setup
from jaxrobust.policies.adapt import as_policy
from jaxrobust.policies.policy import MemoryPolicy, Percept
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.plan import Plan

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
    space = setup.adapter.action_space(setup.params)

    def act(_: Any, memory: Any, percept: Percept, key: jax.Array) -> tuple[Any, ...]:
        action = draw_from(space, zeros_of(space), lambda shape: jax.random.uniform(key, shape))
        return action, memory, {"told": _digest(percept.last_reward)}

    actor = MemoryPolicy(lambda *_: None, act) if policy is None else as_policy(policy)

    impure = f"{disturbance} depends on more than its fields, its draws and its own episode"

    def run(cases: Cases) -> Outcomes:
        conditions = as_conditions([disturbance] if zero is None else [disturbance, zero])
        try:
            plan = Plan([Variant(setup, cases)], actor, conditions, baseline=True)
        except ImpureError as error:
            raise AssertionError(f"{impure}, or the environment does.") from error
        [outcomes] = plan.outcomes(progress=False)
        _require(len(plan.jobs) == 1, f"{zero} differs from {disturbance} in more than its numbers")
        return outcomes

    cases = Cases.of(_EPISODES)
    forward, backward = run(cases), run(dataclasses.replace(cases, numbers=cases.numbers[::-1]))
    _require((forward["ending"] < Ending.INVALID).all(), f"{disturbance} gives values that are not valid")
    repeatable = all(np.array_equal(x, backward[name][:, ::-1]) for name, x in forward.items())
    _require(repeatable, impure)
    _require(any((x[1] != x[0]).any() for x in forward.values()), f"{disturbance} has no effect")
    _require(zero is None or all((x[2] == x[0]).all() for x in forward.values()), f"{zero} is not nominal")


def _digest(tree: Any) -> jax.Array:
    """One number that changes when almost any value does."""
    values = jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(tree)])
    return jnp.sum(jnp.square(values + np.linspace(0.3, 0.7, values.size)))


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise AssertionError(f"{fault}.")
