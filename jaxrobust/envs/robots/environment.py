"""A task on a simulator, as a gymnax environment."""

import copy
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrobust.core.aliases import Array, Observation
from jaxrobust.core.errors import InputError, unknown
from jaxrobust.core.gymnax import environment, spaces
from jaxrobust.envs.protocol import Fields
from jaxrobust.envs.robots import planar
from jaxrobust.envs.robots.batch import MuJoCo
from jaxrobust.envs.robots.model import Model
from jaxrobust.envs.robots.parameters import Physics
from jaxrobust.envs.robots.simulator import Simulator
from jaxrobust.envs.robots.tasks import Task
from jaxrobust.envs.simulations import Simulation

PHYSICS = ("auto", "planar", "mujoco", "mjx")


class Hidden(NamedTuple):
    simulated: Array  # The simulator's state, as its last step left it.
    position: Array  # The field that shows how far the robot has come, in `TERMS`.
    idle: Array


@struct.dataclass
class RobotState(environment.EnvState):
    time: Array
    qpos: Array
    qvel: Array
    _hidden: Hidden

    def idled(self, has_ended: Array) -> "RobotState":
        return dataclasses.replace(self, _hidden=self._hidden._replace(idle=has_ended))


class Robot(environment.Environment[RobotState, Physics]):
    """Gymnasium's `env`, which is the stock `task`, with its model as it is now."""

    def __init__(self, env: gymnasium.Env, task: Task, limit: Fields, physics: str) -> None:
        if physics not in PHYSICS:
            raise unknown("physics", physics, PHYSICS)
        inner: Any = env.unwrapped
        self.task, self.physics, self.model = task, physics, Model(inner.model, inner.fullpath)
        self._name = inner.spec.id if inner.spec else f"{type(task).__name__}-v{task.version}"
        self.digest = self.model.digest  # By which a saved policy knows that an id gives this very model.
        self.arguments = dict(inner.spec.kwargs if inner.spec else {}) | (
            {"physics": physics} if physics != "auto" else {}
        )
        self._job = self.model, int(inner.frame_skip), task.reads
        boxes: list[Any] = [env.observation_space, env.action_space]
        self._spaces = [spaces.Box(box.low, box.high, box.shape, float) for box in boxes]
        self._camera = inner.mujoco_renderer.camera_id, inner.mujoco_renderer.default_cam_config
        self._limit = limit
        if physics == "planar" and (reason := planar.why_not(*self._job)):
            raise InputError(f"The planar step does not cover this model: {reason}.", about="physics")

    @functools.cached_property
    def simulator(self) -> Simulator:
        """For callers that trace it."""
        if self.physics == "mujoco":
            return MuJoCo(*self._job, threads=0)
        if self.physics != "mjx" and not planar.why_not(*self._job):
            return planar.Planar(*self._job)

        from jaxrobust.envs.robots import mjx  # It takes a second to import.

        mjx.check_supported(self.model)
        return mjx.MJX(*self._job)

    def for_tables(self, on_cpu: bool) -> Self:
        """The same robot as a study runs it. MJX is never chosen, as its returns differ from MuJoCo's."""
        is_planar = self.physics in ("auto", "planar") and not planar.why_not(*self._job)
        if self.physics == "mjx" or (is_planar and not on_cpu):
            return self
        twin = copy.copy(self)
        twin.simulator = (
            planar.SharedPlanar(*self._job) if is_planar else MuJoCo(*self._job, threads=int(on_cpu))
        )
        return twin

    def reset_env(self, key: jax.Array, params: Physics) -> tuple[Observation, RobotState]:
        keys = iter(jax.random.split(key))
        qpos, qvel = self.task.start(
            lambda size: jax.random.uniform(next(keys), (size,)),
            lambda size: jax.random.normal(next(keys), (size,)),
        )
        simulated = _with_motion(jnp.zeros(self.simulator.shapes[0]), qpos, qvel)
        now, position = self._fields(simulated, self._derived(simulated, params, False), params)
        return self.task.observe(now), RobotState(
            jnp.int32(0), qpos, qvel, Hidden(simulated, position, jnp.bool(False))
        )

    def step_env(self, key: jax.Array, state: RobotState, action: Array, params: Physics) -> tuple[Any, ...]:
        (last, before, idle), action = state._hidden, jnp.asarray(action, float)
        simulated = _with_motion(last, state.qpos, state.qvel)
        # A push is no progress. Gymnasium's `set_state` likewise derives the positions anew.
        pushed = (state.qpos != last[0, : state.qpos.size]).any()
        placed = self._fields(simulated, self._derived(simulated, params, idle | ~pushed), params)[1]
        before = jnp.where(pushed, placed, before)
        simulated, derived = self.simulator(simulated, action, idle, params)
        now, position = self._fields(simulated, derived, params)
        reward, terminated, info = self.task.judge(now, (position - before).sum(0), action)
        state = RobotState(
            state.time + 1, now["qpos"], now["qvel"], Hidden(simulated, position, jnp.bool(False))
        )
        return self.task.observe(now), state, reward, terminated, info

    def get_obs(self, state: RobotState, params: Physics | None = None, key: Any = None) -> Observation:
        params = self.default_params if params is None else params
        simulated = _with_motion(state._hidden.simulated, state.qpos, state.qvel)
        return self.task.observe(self._fields(simulated, self._derived(simulated, params, False), params)[0])

    def _derived(self, simulated: Array, params: Physics, idle: Array) -> dict[str, Array]:
        """Without a step."""
        still = self.simulator.without_a_step()
        return still(simulated, jnp.zeros(self.model.mj.nu), idle, params)[1] if self.task.reads else {}

    def _fields(
        self, simulated: Array, derived: dict[str, Array], params: Physics
    ) -> tuple[dict[str, Array], Array]:
        """What the task reads, and the field that shows how far the robot has come."""
        exact = {name: simulated[:, self.simulator.places[name]] for name in ("qpos", "qvel")}
        exact |= {name: derived[name] for name in self.task.reads[:1]}
        now = derived | {name: terms[0] for name, terms in exact.items()} | {"body_mass": params.body_mass}
        return now, exact[self.task.reads[0]] if derived else exact["qpos"][:, :2]

    def is_truncated(self, state: RobotState, params: Physics) -> Array:
        return state.time >= getattr(params, "max_steps_in_episode", np.iinfo(np.int32).max)

    def time_step(self, params: Physics) -> float:
        return self.task.dt

    def simulation(self) -> Simulation:
        simulator, inert = self.simulator, self.model.inert(self.simulator.in_jax)
        cost = simulator.microseconds * simulator.substeps * self.model.mj.nv
        return Simulation(simulator.name, self.model.digest, cost, inert, self.model.audited(inert))

    def draw_episode(self, params: Physics, states: RobotState, shown: Sequence[int]) -> Iterator[np.ndarray]:
        from jaxrobust.envs.robots.drawing import pictures

        return pictures(self.model.mj, *self._camera, np.asarray(states.qpos)[list(shown)])

    @property
    def name(self) -> str:
        return self._name

    @property
    def default_params(self) -> Physics:
        return self.model.params(**self._limit)

    @property
    def num_actions(self) -> int:
        return self.model.mj.nu

    def observation_space(self, params: Any = None) -> spaces.Box:
        return self._spaces[0]

    def action_space(self, params: Any = None) -> spaces.Box:
        return self._spaces[1]


def _with_motion(simulated: Array, qpos: Array, qvel: Array) -> jax.Array:
    first = jnp.concatenate([qpos, qvel, simulated[0, qpos.size + qvel.size :]])
    return jnp.concatenate([first[None], simulated[1:]])
