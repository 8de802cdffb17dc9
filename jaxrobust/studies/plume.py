"""An olfactory agent in plumes of other shapes and sizes than the one that it was built for."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxrobust.draws import seed_key
from jaxrobust.envs.olfactory import Olfactory
from jaxrobust.envs.registry import env_name, resolve
from jaxrobust.errors import InputError, real_number, whole_number
from jaxrobust.measures import Measure
from jaxrobust.results.starts import PlumeResult
from jaxrobust.studies.cases import Cases
from jaxrobust.studies.groups import World
from jaxrobust.studies.limits import check_size
from jaxrobust.studies.plan import Plan
from jaxrobust.studies.setup import Setup
from jaxrobust.studies.streaming import Folder

DEFAULT_FACTORS = tuple(percent / 100 for percent in range(20, 201, 20))
_MOST_VARIANTS = 2500


def shape_robustness(
    env: Any,
    policy: Any,
    disturbance: Any = None,
    *,
    multipliers: Any = DEFAULT_FACTORS,
    repeats: int = 1,
    seed: int = 0,
    horizon: int | None = None,
    baseline: bool = True,
    metrics: Mapping[str, Measure] | None = None,
    progress: bool = True,
    out: Folder | None = None,
) -> PlumeResult:
    """All the nominal starts, with the plume stretched about its source by each (y, x) multiplier that fits.

    `multipliers` is a list of factors, of which every pair is tried, or a list of (y, x) pairs.
    """
    env, key = _olfactory(env, "shape_robustness"), seed_key(seed)
    pairs = _pairs(multipliers)
    start, probabilities = env.starts()
    check_size(len(probabilities) * whole_number("repeats", repeats), policy, disturbance, baseline, out)
    cases, worlds, misfits = Cases.at(start, repeats, probabilities), [], []
    for pair in pairs:
        multiplier = (1.0,) * (len(env.shape) - 2) + pair
        if env.fits(multiplier):
            variant = env.multiplied(multiplier, start_zone=env.start_map())
            setup = Setup.of(variant, None, key, horizon, metrics=metrics)
            worlds.append(World(setup, cases, {"y_multiplier": pair[0], "x_multiplier": pair[1]}))
        else:
            misfits.append(list(pair))
    if not worlds:
        raise InputError(f"With none of these multipliers does the plume fit its grid of shape {env.shape}.")
    settings = {
        "seed": int(seed),
        "repeats": int(repeats),
        "metrics": list(metrics or {}),
        "misfits": misfits,
    }
    return Plan(worlds, policy, disturbance, baseline).run(PlumeResult, settings, 0, progress, out=out)


def scale_robustness(
    env: Any,
    policy: Any,
    disturbance: Any = None,
    *,
    scales: Any = DEFAULT_FACTORS,
    repeats: int = 1,
    seed: int = 0,
    horizon: int | None = None,
    baseline: bool = True,
    metrics: Mapping[str, Measure] | None = None,
    progress: bool = True,
    out: Folder | None = None,
) -> PlumeResult:
    """All the starts of the world enlarged by each of `scales`. The agent keeps the model that it has."""
    env, key = _olfactory(env, "scale_robustness"), seed_key(seed)
    worlds, count = [], 0
    for scale in dict.fromkeys(_factors("scales", scales)):
        setup = Setup.of(env.scaled(scale), None, key, horizon, metrics=metrics)
        start, probabilities = setup.env.starts()
        count += len(probabilities) * whole_number("repeats", repeats)
        check_size(count, policy, disturbance, baseline, out)
        worlds.append(World(setup, Cases.at(start, repeats, probabilities), {"scale": scale}))
    settings = {"seed": int(seed), "repeats": int(repeats), "metrics": list(metrics or {})}
    return Plan(worlds, policy, disturbance, baseline).run(PlumeResult, settings, 0, progress, out=out)


def _olfactory(env: Any, study: str) -> Olfactory:
    env, _ = resolve(env)
    if not isinstance(env, Olfactory):
        raise InputError(
            f"{study} changes the plume of an Olfactory-v0, which {env_name(env)} does not have."
        )
    return env


def _factors(name: str, values: Any) -> list[float]:
    values = _listed(name, values)
    return [real_number(f"Each of {name}", value, least=0) for value in values]


def _pairs(multipliers: Any) -> list[tuple[float, ...]]:
    items = _listed("multipliers", multipliers)
    if not any(np.asarray(item, object).ndim for item in items):
        items = _listed("multipliers", itertools.product(items, repeat=2))
    pairs = [tuple(_factors("multipliers", item)) for item in items]
    if any(len(pair) != 2 for pair in pairs):
        raise InputError("multipliers must be a list of factors, or a list of (y, x) pairs.")
    return list(dict.fromkeys(pairs))


def _listed(name: str, values: Any) -> list[Any]:
    items = list(itertools.islice(values, _MOST_VARIANTS + 1)) if isinstance(values, Iterable) else [values]
    if not 0 < len(items) <= _MOST_VARIANTS:
        raise InputError(f"{name} must give between 1 and {_MOST_VARIANTS:,} variants.")
    return items
