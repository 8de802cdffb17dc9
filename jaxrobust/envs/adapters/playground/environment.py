"""MuJoCo Playground's environments as gymnax ones, with the physics of their models as parameters."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from mujoco_playground import MjxEnv, State

from jaxrobust.core.errors import InputError
from jaxrobust.core.gymnax import environment, spaces
from jaxrobust.envs.robots.drawing import pictures
from jaxrobust.envs.robots.mjx import MJX, edited
from jaxrobust.envs.robots.model import Model
from jaxrobust.envs.robots.parameters import FIELDS, OPTIONS, Physics
from jaxrobust.envs.simulations import Simulation


@struct.dataclass
class PlaygroundState(State):
    time: Any


class Playground(environment.Environment):
    sets_starts = False  # It observes only in reset and step.

    def __init__(self, env: MjxEnv, name: str | None = None) -> None:
        if env.mjx_model.impl.value != "jax":
            raise InputError(
                f"Playground's {env.mjx_model.impl.value} implementation cannot restart episodes one by one. "
                "Load the environment with config_overrides={'impl': 'jax'}."
            )
        self._task, self._name = env, name or type(env.unwrapped).__name__
        config, self._model = env.unwrapped._config, Model(env.mj_model)
        self._repeats, limit = config.get("action_repeat", 1), {}
        if "episode_length" in config:
            limit["max_steps_in_episode"] = np.int32(math.ceil(config.episode_length / self._repeats))
        # The environment steps its MJX model, which may have been edited since it was made.
        own = {
            name: getattr(env.mjx_model.opt if name in OPTIONS else env.mjx_model, name)
            for name in OPTIONS + FIELDS
        }
        with jax.core.eval_context():
            self._params = jax.tree.map(np.asarray, self._model.params(**limit).replace(**own))

    def reset_env(self, key: jax.Array, params: Physics) -> tuple[Any, PlaygroundState]:
        with self._with(params):
            state = self._task.reset(jax.random.key_data(key))
        return state.obs, PlaygroundState(**vars(state), time=jnp.int32(0))

    def step_env(
        self, key: jax.Array, state: PlaygroundState, action: Any, params: Physics
    ) -> tuple[Any, ...]:
        # Playground's steps write into the state's dicts, so they get copies.
        inner = State(**jax.tree.map(lambda x: x, {n: x for n, x in vars(state).items() if n != "time"}))
        reward, own = 0.0, inner.data.xfrc_applied
        pushed = own + params.xfrc_applied
        inner = inner.replace(data=inner.data.replace(xfrc_applied=pushed))
        with self._with(params):
            for _ in range(self._repeats):
                inner = self._task.step(inner, action)
                reward += inner.reward
        # Our forces last for one step. Those that the environment has set itself stay.
        after = inner.data.xfrc_applied
        inner = inner.replace(data=inner.data.replace(xfrc_applied=jnp.where(after == pushed, own, after)))
        state = PlaygroundState(**vars(inner), time=state.time + 1)
        return state.obs, state, reward, inner.done != 0, dict(inner.metrics)

    @contextlib.contextmanager
    def _with(self, params: Physics) -> Iterator[None]:
        """Swaps the model while a step is traced, as Playground's own domain randomisation does."""
        env = self._task.unwrapped
        nominal = env.mjx_model
        env._mjx_model = edited(
            nominal, self._model, {name: jnp.asarray(getattr(params, name)) for name in self._model.arrays}
        )
        try:
            yield
        finally:
            env._mjx_model = nominal

    def is_truncated(self, state: PlaygroundState, params: Physics) -> Any:
        return state.time >= getattr(params, "max_steps_in_episode", np.iinfo(np.int32).max)

    def time_step(self, params: Physics) -> float:
        return self._task.dt * self._repeats

    def simulation(self) -> Simulation:
        inert, model = self._model.inert(in_jax=True), self._model
        cost = MJX.microseconds * self._task.n_substeps * self._repeats * model.mj.nv
        return Simulation(
            MJX.name, model.digest, cost, inert, model.audited(inert)._replace(state=["data.qvel"])
        )

    def draw_episode(self, params: Physics, states: Any, shown: Sequence[int]) -> Iterator[np.ndarray]:
        camera = 0 if self._model.mj.ncam else None
        return pictures(self._model.mj, camera, None, np.asarray(states.data.qpos)[list(shown)])

    @property
    def name(self) -> str:
        return self._name

    @property
    def default_params(self) -> Physics:
        return self._params

    def action_space(self, params: Any = None) -> spaces.Box:
        return spaces.Box(-1.0, 1.0, (self._task.action_size,), float)

    def observation_space(self, params: Any = None) -> spaces.Space:
        sizes = self._task.observation_size
        if isinstance(sizes, int):
            return spaces.Box(-np.inf, np.inf, (sizes,), float)
        return spaces.Dict({name: spaces.Box(-np.inf, np.inf, shape, float) for name, shape in sizes.items()})
