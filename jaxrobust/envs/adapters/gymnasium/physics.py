"""The physics of any `MujocoEnv`, edited in its own model while its own code runs."""

import contextlib
import copy
import functools
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import gymnasium
import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.envs.protocol import Fields

STATE = ("qpos", "qvel")
# Its own numbers that are no physics. Gymnasium's tasks keep their reward weights under a leading underscore.
_SETTINGS = ("width", "height", "frame_skip", "camera_id", "init_qpos", "init_qvel")


def is_mujoco(env: gymnasium.Env) -> bool:
    """Whether it is a `MujocoEnv`, on a release of MuJoCo that we can edit."""
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_env")
    return bool(
        module and isinstance(env.unwrapped, module.MujocoEnv) and importlib.util.find_spec("mujoco.batch")
    )


def is_setting(name: str) -> bool:
    return name in _SETTINGS or name.startswith("_")


class Simulated:
    """One environment's model and data. `restore` undoes every edit."""

    def __init__(self, env: Any, model: Any) -> None:
        import mujoco

        self._mujoco, self._env, self._model, self._own = mujoco, env, model, env.model
        self._given = {name: np.asarray(x, np.float32)[None] for name, x in model.arrays.items()}
        self._originals: dict[str, np.ndarray] = {}
        self._is_stale = self.has_diverged = False
        self._forces = np.zeros((model.mj.nbody, 6))

    def has(self, name: str) -> bool:
        """The model's arrays come before any attribute of the same name, such as a `gravity` of its own."""
        return name in self._model.arrays or not hasattr(self._env, name)

    def set(self, name: str, value: np.ndarray) -> None:
        self._given[name], self._is_stale = value[None], True

    def state(self) -> Fields:
        return {name: getattr(self._env.data, name) for name in STATE}

    def push(self, change: Mapping[str, np.ndarray]) -> None:
        self._env.set_state(*(now + change[name] for name, now in self.state().items()))

    @contextlib.contextmanager
    def resetting(self, start: Mapping[str, np.ndarray]) -> Iterator[None]:
        """A start replaces the state that the environment sets, so that its wrappers observe it."""
        env, set_state = self._env, self._env.set_state
        self._edit()

        def set_start(qpos: np.ndarray, qvel: np.ndarray) -> None:
            set_state(start.get("qpos", qpos), start.get("qvel", qvel))

        with mock.patch.object(env, "set_state", set_start) if start else contextlib.nullcontext():
            yield
        if any(not np.allclose(self.state()[name], values) for name, values in start.items()):
            raise InputError(
                "The environment's reset does not end with set_state, so starts cannot be set.",
                about="starts",
            )
        # A reset that draws its own physics may have undone ours.
        self._is_stale = bool(self._originals) or env.model is not self._own

    @contextlib.contextmanager
    def stepping(self) -> Iterator[None]:
        """Our forces add to the environment's own. MuJoCo warns of a divergence, and silently resets."""
        self._edit()
        data = self._env.data
        warnings, own = data.warning.number.copy(), data.xfrc_applied.copy()
        data.xfrc_applied += self._forces
        self.has_diverged = False
        try:
            yield
        except self._mujoco.FatalError:
            self.has_diverged = True
        np.copyto(data.xfrc_applied, own, where=data.xfrc_applied == own + self._forces)
        self.has_diverged |= (data.warning.number != warnings).any()

    def restore(self) -> None:
        self._env.model = self._own
        for name, values in self._originals.items():
            self._write(name, values)
        self._originals.clear()

    def _edit(self) -> None:
        if not self._is_stale:
            return

        from jaxrobust.envs.robots.editing import DERIVED, edits_of

        edits, self._is_stale = edits_of(self._model, self._given, 1), False
        self.restore()
        fields, self._forces = edits.fields, edits.forces[0]
        if edits.needs_pairs[0]:
            self._env.model, fields = copy.copy(self._model.paired), edits.paired_fields
        for name in [*fields, *DERIVED * bool(edits.derives[0])] if self._env.model is self._own else ():
            self._originals[name] = np.array(functools.reduce(getattr, name.split("."), self._own))
        for name, values in fields.items():
            self._write(name, values[0])
        if edits.derives[0]:
            self._mujoco.mj_setConst(self._env.model, self._scratch)

    @functools.cached_property
    def _scratch(self) -> Any:
        """`mj_setConst` overwrites the data that it works in."""
        return self._mujoco.MjData(self._own)

    def _write(self, name: str, values: np.ndarray) -> None:
        *path, field = name.split(".")
        setattr(functools.reduce(getattr, path, self._env.model), field, values)
