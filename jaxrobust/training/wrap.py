"""`wrap`: an environment under a disturbance, to train on."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from jaxrobust.core.aliases import Env, Params
from jaxrobust.core.errors import InputError
from jaxrobust.envs.adapters.gymnasium.adapter import GymnasiumAdapter
from jaxrobust.envs.host.vectors import is_vector
from jaxrobust.envs.registry import resolve
from jaxrobust.training.wrap_gymnasium import DisturbedEnv
from jaxrobust.training.wrap_gymnax import Disturbed


def wrap(
    env: Env,
    disturbance: Any = None,
    *,
    scenario: Any = None,
    mapping: Mapping[str, str] | None = None,
    params: Params = None,
    policy: Any = None,
) -> Any:
    """`env` under a disturbance, and under a scenario that is drawn anew at every reset.

    A Gymnasium environment gives a `gymnasium.Wrapper` around it, and any other a gymnax environment.
    The agent gets the disturbed observation and reward. `info` has `true_observation` and `true_reward`.
    Attacks follow the gradient of `policy`. A learned attack can do without, as it keeps its first victim.
    """
    if not isinstance(env, gymnasium.Env):
        if is_vector(env):
            raise InputError(
                "wrap takes one environment. Wrap each member of a vector environment as you make it."
            )
        adapter = resolve(env)[0]
        if not isinstance(adapter, GymnasiumAdapter):
            return Disturbed(adapter, disturbance, scenario, mapping, params, policy)
        env = adapter.trial.recipe.source.make()
    return DisturbedEnv(env, disturbance, scenario, mapping, params, policy)
