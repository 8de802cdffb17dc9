"""One evaluation for each value of an environment's constructor arguments."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np

from jaxrobust.core.aliases import Env
from jaxrobust.core.errors import InputError, blaming, invalid, whole_number
from jaxrobust.engine.cases import Cases
from jaxrobust.envs.registry import make
from jaxrobust.results.result import Result
from jaxrobust.studies.machinery.contract import Common, Given, Study, study
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.limits import check_size
from jaxrobust.studies.machinery.plan import Plan
from jaxrobust.studies.machinery.table_study import TableStudy

_MOST_VARIANTS = 1000


@study
def ablation(
    env: str,
    policy: Any = None,
    disturbance: Any = None,
    *,
    arguments: Mapping[str, Any],
    policy_for: Callable[[Env], Any] | None = None,
    episodes: int = 1000,
    baseline: bool = True,
    record: int = 0,
    **common: Unpack[Common],
) -> Study[Result]:
    """`evaluate` in one table for every combination of the `arguments` that are given as a `range` or a list.

    Args:
        env: An id, which `make` gets with each combination.
        policy_for: In place of `policy`, a function from each environment to its own policy or policies.
    """
    given = Given(**common)
    if not isinstance(env, str):
        raise invalid("env", "must be an id, since each environment is made anew. A study file has `envs`")
    if (policy is None) == (policy_for is None):
        raise InputError("Give either one policy for all the environments, or policy_for.")
    varied, variants = _varied(arguments), []
    count = math.prod(map(len, varied.values())) * whole_number("episodes", episodes)
    for values in itertools.product(*varied.values()):
        keys = dict(zip(varied, values, strict=True))
        made, own = make(env, **{**arguments, **keys})[0], None
        if policy_for:
            with blaming("policy_for"):
                own = policy_for(made)
        check_size(count, policy if own is None else own, disturbance, baseline, given.streams)
        variants.append(Variant(given.setup(made), Cases.of(episodes), keys, own))
    plan = Plan(variants, policy, disturbance, baseline, given.streams)
    return TableStudy(Result, given, plan, {"ablated": list(varied)}, record)


def _varied(arguments: Any) -> dict[str, list[Any]]:
    if not isinstance(arguments, Mapping):
        raise invalid("arguments", "must be a dict such as {'policy_complexity': [1, 3]}")
    varied = {name: x for name, x in arguments.items() if isinstance(x, list | range)}
    if not varied or not 0 < math.prod(map(len, varied.values())) <= _MOST_VARIANTS:
        raise invalid("arguments", f"must have lists that give between 1 and {_MOST_VARIANTS:,} combinations")
    for name, values in varied.items():
        if not all(map(np.isscalar, values)):
            raise invalid(
                name, "can vary over numbers or texts. Give one value of several numbers as a tuple"
            )
    return {name: list(dict.fromkeys(values)) for name, values in varied.items()}
