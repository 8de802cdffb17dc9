"""Gymnasium's MuJoCo locomotion tasks. One that is stock runs as array code, and any other as it is."""

import importlib.util
import sys
import warnings
from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np

from jaxrobust.core.aliases import Array, Env, State
from jaxrobust.core.devices import devices, is_accelerator
from jaxrobust.core.errors import InputError, blaming
from jaxrobust.envs.adapters.gymnasium.adapter import PREFIX, GymnasiumAdapter
from jaxrobust.envs.adapters.gymnax.adapter import GymnaxAdapter
from jaxrobust.envs.host.layers import layers_of, time_limits
from jaxrobust.envs.host.physics import is_mujoco
from jaxrobust.envs.host.sources import try_factory
from jaxrobust.envs.protocol import Adapter, Family, PureAdapter


class RobotAdapter(GymnaxAdapter):
    def __init__(self, robot: Any, for_tables: bool = True) -> None:
        stepped = robot.for_tables(not is_accelerator(devices()[0])) if for_tables else robot
        super().__init__(stepped)
        self.env, simulator = robot, stepped.simulator
        self.kernels = () if simulator.in_jax else (simulator, simulator.without_a_step())
        self.arguments = robot.arguments

    def for_callers(self, user: str) -> PureAdapter:
        return RobotAdapter(self.env, for_tables=False)

    def idled(self, state: State, has_ended: Array) -> State:
        return state.idled(has_ended)


def _adapt(env: Env, physics: str = "auto") -> Adapter | None:
    loaded = sys.modules.get("jaxrobust.envs.robots.environment")
    if loaded and isinstance(env, loaded.Robot):
        return RobotAdapter(env)
    if not (isinstance(env, gymnasium.Env) and is_mujoco(env)):
        return None

    from jaxrobust.envs.robots.environment import Robot
    from jaxrobust.envs.robots.stock import task_of

    if (task := task_of(env)) is None:
        return None
    limits = [layer._max_episode_steps for layer in time_limits(layers_of(env))]
    horizon = {"max_steps_in_episode": np.asarray(min(*limits, 2**31 - 1), np.int32)} if limits else {}
    return RobotAdapter(Robot(env, task, horizon, physics))


def _ids(wanted: str) -> Iterable[str]:
    entries = ((name, str(spec.entry_point)) for name, spec in gymnasium.registry.items())
    return [
        PREFIX * wanted.startswith(PREFIX) + name
        for name, entry in entries
        if entry.startswith("gymnasium.envs.mujoco")
    ]


def _make(env_id: str, arguments: dict[str, Any]) -> Adapter:
    if not (importlib.util.find_spec("mujoco") and importlib.util.find_spec("mujoco.batch")):
        raise InputError(f"{env_id} needs MuJoCo 4.2 or later. Install the `mujoco` extra.", about="env")

    physics, own = (
        arguments.get("physics", "auto"),
        {key: x for key, x in arguments.items() if key != "physics"},
    )

    name = env_id.removeprefix(PREFIX)

    def make() -> gymnasium.Env:
        from jaxrobust.envs.robots.quiet import quiet

        with quiet, blaming(f"Making {env_id}"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")  # An agent needs the version that it knows.
            return gymnasium.make(name, **own)

    if not env_id.startswith(PREFIX) and (adapter := _adapt(make(), physics)):
        return adapter
    if physics not in ("auto", "mujoco"):
        raise InputError(f"{env_id} runs its own Python code, so its physics is MuJoCo's.", about="physics")
    return GymnasiumAdapter(try_factory(make), own)


FAMILY = Family(_adapt, _ids, _make)
