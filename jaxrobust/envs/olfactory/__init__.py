"""Olfactory search: an agent on a grid looks for the source of a plume that it meets only now and then."""

from jaxrobust.envs.olfactory.environment import Olfactory
from jaxrobust.envs.olfactory.state import OlfactoryParams, OlfactoryState
from jaxrobust.envs.olfactory.synthetic import isotropic_plume, turbulent_plume, windy_plume

__all__ = [
    "Olfactory",
    "OlfactoryParams",
    "OlfactoryState",
    "isotropic_plume",
    "turbulent_plume",
    "windy_plume",
]
