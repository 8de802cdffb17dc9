"""MuJoCo Playground's environments as gymnax ones, with the physics of their models as parameters."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from mujoco_playground import MjxEnv, State

from jaxrobust.core.errors import InputError
from jaxrobust.envs.attributes import Attributes

_OPTIONS = ("gravity", "wind", "density", "viscosity")
_FIELDS = (
    "body_mass",
    "body_inertia",
    "body_ipos",
    "jnt_stiffness",
    "dof_damping",
    "dof_armature",
    "dof_frictionloss",
    "geom_friction",
    "actuator_gear",
    "actuator_gainprm",
    "actuator_biasprm",
)


@struct.dataclass
class PlaygroundState(State):
    time: Any


class Physics(Attributes):
    """The model's arrays, such as `body_mass`, and their named rows, such as `pole_1_mass`, kept in step."""

    __slots__ = ("_rows",)

    def __init__(self, rows: tuple[tuple[str, str, Any], ...], /, **values: Any) -> None:
        super().__init__(**values)
        self._rows = rows  # Name, field and index.

    def replace(self, /, **changes: Any) -> Self:
        values, touched = vars(self) | changes, set(changes)
        for name, field, index in self._rows:
            if name in changes:
                values[field] = jnp.asarray(values[field]).at[np.asarray(index)].set(changes[name])
                touched.add(field)
        rows = {
            name: values[field][np.asarray(index)] for name, field, index in self._rows if field in touched
        }
        return type(self)(self._rows, **values | rows)

    def tree_flatten_with_keys(self) -> tuple[Any, Any]:
        leaves, names = super().tree_flatten_with_keys()
        return leaves, (names, self._rows)

    @classmethod
    def tree_unflatten(cls, layout: Any, values: Any) -> Self:
        return cls(layout[1], **dict(zip(layout[0], values, strict=True)))


class Playground(environment.Environment):
    sets_starts = False  # It observes only in reset and step.

    def __init__(self, env: MjxEnv, name: str | None = None) -> None:
        if env.mjx_model.impl.value != "jax":
            raise InputError(
                f"Playground's {env.mjx_model.impl.value} implementation cannot restart episodes one by one. "
                "Load the environment with config_overrides={'impl': 'jax'}."
            )
        self._task, self._name = env, name or type(env.unwrapped).__name__
        config, model = env.unwrapped._config, env.mjx_model
        self._repeats = config.get("action_repeat", 1)
        values = {name: np.asarray(getattr(model.opt, name)) for name in _OPTIONS}
        values |= {name: np.asarray(getattr(model, name)) for name in _FIELDS if getattr(model, name).size}
        rows = tuple(row for field in _FIELDS for row in _rows(env.mj_model, field) if row[0] not in values)
        values |= {name: values[field][np.asarray(index)] for name, field, index in rows}
        if "episode_length" in config:
            values["max_steps_in_episode"] = np.int32(math.ceil(config.episode_length / self._repeats))  # type: ignore[assignment]
        self._params = Physics(rows, **values)

    def reset_env(self, key: jax.Array, params: Physics) -> tuple[Any, PlaygroundState]:
        with self._with(params):
            state = self._task.reset(jax.random.key_data(key))
        return state.obs, PlaygroundState(**vars(state), time=jnp.int32(0))

    def step_env(
        self, key: jax.Array, state: PlaygroundState, action: Any, params: Physics
    ) -> tuple[Any, ...]:
        # Playground's steps write into the state's dicts, so they get copies.
        inner = State(**jax.tree.map(lambda x: x, {n: x for n, x in vars(state).items() if n != "time"}))
        reward = 0.0
        with self._with(params):
            for _ in range(self._repeats):
                inner = self._task.step(inner, action)
                reward += inner.reward
        state = PlaygroundState(**vars(inner), time=state.time + 1)
        return state.obs, state, reward, inner.done != 0, dict(inner.metrics)

    @contextlib.contextmanager
    def _with(self, params: Physics) -> Iterator[None]:
        """Swaps the model while a step is traced, as Playground's own domain randomisation does."""
        env = self._task.unwrapped
        nominal, values = env.mjx_model, jax.tree.map(jnp.asarray, vars(params))
        changes = {f"opt.{name}": values[name] for name in _OPTIONS}
        changes |= {name: values[name] for name in _FIELDS if name in values}
        changes["body_subtreemass"] = _subtrees(env.mj_model) @ values["body_mass"]
        env._mjx_model = nominal.tree_replace(changes)
        try:
            yield
        finally:
            env._mjx_model = nominal

    def is_truncated(self, state: PlaygroundState, params: Physics) -> Any:
        return state.time >= getattr(params, "max_steps_in_episode", np.iinfo(np.int32).max)

    def time_step(self, params: Physics) -> float:
        return self._task.dt * self._repeats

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


def _rows(model: Any, field: str) -> Iterator[tuple[str, str, Any]]:
    kind, _, quantity = field.partition("_")
    element = "jnt" if kind == "dof" else kind
    for number in range(kind == "body", getattr(model, "nu" if kind == "actuator" else f"n{element}")):
        index: Any = number
        if kind == "dof":  # A free or ball joint has several.
            dofs = np.flatnonzero(model.dof_jntid == number).tolist()
            index = dofs[0] if len(dofs) == 1 else tuple(dofs)
        # MJX leaves out the friction of a joint that has none in the model, whatever it is set to later.
        has_effect = field != "dof_frictionloss" or model.dof_frictionloss[np.asarray(index)].all()
        if (name := getattr(model, element)(number).name) and has_effect:
            yield f"{name.replace('.', '_')}_{quantity}", field, index


def _subtrees(model: Any) -> np.ndarray:
    """[bodies, bodies]: whether the second is the first or hangs from it."""
    below = np.eye(model.nbody)
    for body in range(model.nbody - 1, 0, -1):
        below[model.body_parentid[body]] += below[body]
    return below
