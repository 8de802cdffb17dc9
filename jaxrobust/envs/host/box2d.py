"""The physics of Gymnasium's LunarLander and BipedalWalker, which lies in Box2D and in module constants."""

import functools
import sys
from collections.abc import Callable
from typing import Any

_LANDER, _WALKER = "gymnasium.envs.box2d.lunar_lander", "gymnasium.envs.box2d.bipedal_walker"

# It keeps one Box2D world, whose order of contacts carries over. Only half of all episodes show that.
KEEPS_RESIDUE = (f"{_WALKER}.BipedalWalker",)


def _set_gravity(env: Any, value: float) -> None:
    env.world.gravity = env.world.gravity[0], value


def _set_lander_gravity(env: Any, value: float) -> None:
    env.gravity = value  # From which each reset makes a new world.
    _set_gravity(env, value)


def _switch_wind(env: Any, is_on: bool) -> None:
    if is_on and not env.enable_wind:  # Only a reset with the wind on draws its phases.
        seed = env.np_random_seed
        env.wind_idx, env.torque_idx = (seed * factor % 19_998 - 9_999 for factor in (7_919, 12_347))
    env.enable_wind = is_on


def _set_wind(env: Any, power: float) -> None:
    if not env.enable_wind:
        env.turbulence_power = 0.0
    _switch_wind(env, True)
    env.wind_power = power


def _set_friction(env: Any, value: float) -> None:
    env.fd_edge.friction = env.fd_polygon.friction = value
    for body in env.terrain:
        body.fixtures[0].friction = value
    for contact in env.world.contacts:  # Each keeps the friction that it began with.
        contact.ResetFriction()


def _constant(module: str, name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """One that `step` reads. Each environment has its own value, which stands there only during its step."""

    def get(env: Any) -> float:
        return vars(env).get(name, getattr(sys.modules[module], name))

    def set_(env: Any, value: float) -> None:
        if name not in vars(env):
            env.step = functools.partial(_step_with, module, name, env, env.step)
        setattr(env, name, value)

    return get, set_


def _step_with(module: str, name: str, env: Any, step: Callable[[Any], Any], action: Any) -> Any:
    constants = vars(sys.modules[module])
    usual, constants[name] = constants[name], getattr(env, name)
    try:
        return step(action)
    finally:
        constants[name] = usual


PARAMETERS = {
    f"{_LANDER}.LunarLander": {
        "gravity": (lambda env: env.gravity, _set_lander_gravity),
        "enable_wind": (lambda env: env.enable_wind, _switch_wind),
        "wind": (lambda env: env.wind_power * env.enable_wind, _set_wind),
        "main_engine_power": _constant(_LANDER, "MAIN_ENGINE_POWER"),
        "side_engine_power": _constant(_LANDER, "SIDE_ENGINE_POWER"),
    },
    f"{_WALKER}.BipedalWalker": {
        "gravity": (lambda env: env.world.gravity[1], _set_gravity),
        "motor_torque": _constant(_WALKER, "MOTORS_TORQUE"),
        "ground_friction": (lambda env: env.fd_edge.friction, _set_friction),
    },
}
