"""An olfactory agent in plumes of other shapes and sizes than the one that it was built for."""

import itertools
from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

from jaxrobust.core.aliases import Env
from jaxrobust.core.errors import InputError, invalid, real_number, whole_number
from jaxrobust.core.fields import named_fields
from jaxrobust.engine.cases import Cases
from jaxrobust.envs.olfactory import Olfactory
from jaxrobust.envs.registry import resolve
from jaxrobust.results.starts import PlumeResult
from jaxrobust.studies.machinery.contract import Common, Given, Study, study
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.limits import check_size
from jaxrobust.studies.machinery.plan import Plan
from jaxrobust.studies.machinery.table_study import TableStudy

DEFAULT_FACTORS = tuple(percent / 100 for percent in range(20, 201, 20))
_MOST_VARIANTS = 2500
_SAME_IN_ALL = {"time_shift", "max_steps_in_episode"}  # The other parameters are the geometry.


@study
def shape_robustness(
    env: Env,
    policy: Any,
    disturbance: Any = None,
    *,
    multipliers: Any = DEFAULT_FACTORS,
    repeats: int = 1,
    baseline: bool = True,
    record: int = 0,
    **common: Unpack[Common],
) -> Study[PlumeResult]:
    """All the nominal starts, with the plume stretched about its source by each (y, x) multiplier that fits.

    `multipliers` is a list of factors, of which every pair is tried, or a list of (y, x) pairs.
    """
    given = Given(**common)
    env, changes = _olfactory(env, given, "shape_robustness")
    pairs, (start, probabilities) = _pairs(multipliers), env.starts()
    check_size(
        len(probabilities) * whole_number("repeats", repeats), policy, disturbance, baseline, given.streams
    )
    cases, variants, misfits = Cases.at(start, repeats, probabilities), [], []
    for pair in pairs:
        multiplier = (1.0,) * (len(env.shape) - 2) + pair
        if env.fits(multiplier):
            setup = given.setup(env.multiplied(multiplier, start_zone=env.start_map()), changes)
            variants.append(Variant(setup, cases, {"y_multiplier": pair[0], "x_multiplier": pair[1]}))
        else:
            misfits.append(list(pair))
    if not variants:
        raise InputError(f"With none of these multipliers does the plume fit its grid of shape {env.shape}.")
    settings = {"repeats": int(repeats), "metrics": list(given.metrics), "misfits": misfits}
    return TableStudy(
        PlumeResult, given, Plan(variants, policy, disturbance, baseline, given.streams), settings, record
    )


@study
def scale_robustness(
    env: Env,
    policy: Any,
    disturbance: Any = None,
    *,
    scales: Any = DEFAULT_FACTORS,
    repeats: int = 1,
    baseline: bool = True,
    record: int = 0,
    **common: Unpack[Common],
) -> Study[PlumeResult]:
    """All the starts of the world enlarged by each of `scales`. The agent keeps the model that it has."""
    given = Given(**common)
    env, changes = _olfactory(env, given, "scale_robustness")
    variants, count = [], 0
    for scale in dict.fromkeys(_factors("scales", scales)):
        scaled = env.scaled(scale)
        start, probabilities = scaled.starts()
        count += len(probabilities) * whole_number("repeats", repeats)
        check_size(count, policy, disturbance, baseline, given.streams)
        variants.append(
            Variant(given.setup(scaled, changes), Cases.at(start, repeats, probabilities), {"scale": scale})
        )
    settings = {"repeats": int(repeats), "metrics": list(given.metrics)}
    return TableStudy(
        PlumeResult, given, Plan(variants, policy, disturbance, baseline, given.streams), settings, record
    )


def _olfactory(env: Env, given: Given, name: str) -> tuple[Olfactory, dict[str, Any]]:
    """The grid, and the changes to its parameters that every variant is to have."""
    adapter, params = resolve(env, given.params)
    if not isinstance(env := adapter.env, Olfactory):
        raise InputError(f"{name} changes the plume of an Olfactory-v0, which {adapter.name} does not have.")
    defaults = named_fields(env.default_params)
    changes = {key: x for key, x in named_fields(params).items() if not np.array_equal(x, defaults[key])}
    for key in changes.keys() - _SAME_IN_ALL:
        raise InputError(
            f"{name} sets {key} for each variant. Give it to the environment, not in params.", about=key
        )
    return env, changes


def _factors(name: str, values: Any) -> list[float]:
    values = _listed(name, values)
    return [real_number(f"Each of {name}", value, least=0) for value in values]


def _pairs(multipliers: Any) -> list[tuple[float, ...]]:
    items = _listed("multipliers", multipliers)
    if not any(np.asarray(item, object).ndim for item in items):
        items = _listed("multipliers", itertools.product(items, repeat=2))
    pairs = [tuple(_factors("multipliers", item)) for item in items]
    if any(len(pair) != 2 for pair in pairs):
        raise invalid("multipliers", "must be a list of factors, or a list of (y, x) pairs")
    return list(dict.fromkeys(pairs))


def _listed(name: str, values: Any) -> list[Any]:
    items = list(itertools.islice(values, _MOST_VARIANTS + 1)) if isinstance(values, Iterable) else [values]
    if not 0 < len(items) <= _MOST_VARIANTS:
        raise invalid(name, f"must give between 1 and {_MOST_VARIANTS:,} variants")
    return items
