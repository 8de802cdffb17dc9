"""A step of look-ahead on a value with a few free numbers. Space-aware infotaxis is one setting of them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.policies.olfactory.belief import Filter, Planner
from jaxrobust.policies.olfactory.information import least_expected, outlook, outlook_tables
from jaxrobust.policies.olfactory.support import Belief, Support


def look_ahead_planner(filter: Filter, distances: np.ndarray, shape: Any) -> Planner:
    """It takes the least expected (x^p - 1) / p, with x = distances · belief + c (e^(βH) - 1) / 2.

    `shape` is c, β and p. At p = 0 that is log x.
    """
    tables = outlook_tables(filter, filter.support.maps(filter.likelihood), distances)
    return Planner(filter, _least_cost, (tables, jnp.asarray(shape, jnp.float32)))


def numbers_of(planner: Planner) -> dict[str, np.ndarray] | None:
    """The last arguments of `look_ahead_planner`, if that made it."""
    if planner.choose is not _least_cost:
        return None
    tables, shape = planner.arrays
    return {"distances": planner.filter.support.maps(tables[-1]), "shape": np.asarray(shape)}


def _least_cost(support: Support, arrays: Any, belief: Belief, key: None) -> jax.Array:
    tables, (weight, exponent, power) = arrays
    chance, distance, entropy = outlook(support, tables, belief)
    log = jnp.log(distance + weight * jnp.expm1(exponent * entropy) / 2)
    return least_expected(chance, jnp.where(power == 0, log, jnp.expm1(power * log) / power))
