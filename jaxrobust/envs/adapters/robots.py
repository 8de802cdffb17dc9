"""Gymnasium's MuJoCo locomotion tasks. One that is stock runs as array code, and any other as it is."""

import importlib.util
import sys
import warnings
from collections.abc import Iterable
from typing import Any

import gymnasium

from jaxrobust.core.aliases import Array, Env, State
from jaxrobust.core.devices import devices
from jaxrobust.core.errors import InputError, blaming
from jaxrobust.envs.adapters.gymnasium.adapter import PREFIX, from_factory
from jaxrobust.envs.adapters.gymnasium.physics import is_mujoco
from jaxrobust.envs.adapters.gymnasium.pool import own_horizon
from jaxrobust.envs.adapters.gymnax.adapter import GymnaxAdapter
from jaxrobust.envs.protocol import Adapter, Family, PureAdapter


class RobotAdapter(GymnaxAdapter):
    def __init__(self, robot: Any, for_tables: bool = True) -> None:
        stepped = robot.for_cpu_tables() if for_tables and devices()[0].platform == "cpu" else robot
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

    task = task_of(env)
    return None if task is None else RobotAdapter(Robot(env, task, own_horizon(env), physics))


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

    from jaxrobust.envs.robots.model import quiet

    physics, own = (
        arguments.get("physics", "auto"),
        {name: x for name, x in arguments.items() if name != "physics"},
    )

    @quiet
    def make() -> gymnasium.Env:
        with blaming(f"Making {env_id}"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")  # An agent needs the version that it knows.
            return gymnasium.make(env_id.removeprefix(PREFIX), **own)

    if not env_id.startswith(PREFIX) and (adapter := _adapt(make(), physics)):
        return adapter
    if physics not in ("auto", "mujoco"):
        raise InputError(f"{env_id} runs its own Python code, so its physics is MuJoCo's.", about="physics")
    return from_factory(make, own)


FAMILY = Family(_adapt, _ids, _make)
