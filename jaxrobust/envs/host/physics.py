"""The physics of any `MujocoEnv`, edited in its own model while its own code runs."""

import contextlib
import copy
import functools
import importlib.util
import pickle
import sys
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import gymnasium
import numpy as np

from jaxrobust.core.errors import InputError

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


class SentModel:
    """A `robots.model.Model`. A worker unpacks it only to change physics, as that imports JAX."""

    def __init__(self, model: Any) -> None:
        self._pickled = pickle.dumps(model)

    @functools.cached_property
    def unpacked(self) -> Any:
        return pickle.loads(self._pickled)

    def __getstate__(self) -> dict[str, bytes]:
        return {"_pickled": self._pickled}


class Simulated:
    """One environment's model and data. `restore` undoes every edit."""

    def __init__(self, env: Any, model: SentModel) -> None:
        import mujoco

        self._mujoco, self._env, self._model, self._own = mujoco, env, model, env.model
        self._given: dict[str, np.ndarray] = {}
        self._originals: dict[str, np.ndarray] = {}
        self._forces: np.ndarray | None = None
        self._is_stale = False

    def set(self, name: str, value: np.ndarray) -> None:
        self._given[name], self._is_stale = value[None], True

    def state(self) -> dict[str, np.ndarray]:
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

    def step(self, env: gymnasium.Env, action: Any, hides_divergence: bool = True) -> tuple[Any, ...]:
        """A step of `env`, which wraps ours. One that diverges observes None.

        Our forces add to the environment's own. MuJoCo warns of a divergence, and silently resets.
        """
        self._edit()
        data, forces = self._env.data, self._forces
        warnings = data.warning.number.tobytes()
        if forces is not None:
            own = data.xfrc_applied.copy()
            data.xfrc_applied += forces
        try:
            answer = env.step(action)
        except self._mujoco.FatalError:
            if not hides_divergence:
                raise
            answer = None
        if forces is not None:
            np.copyto(data.xfrc_applied, own, where=data.xfrc_applied == own + forces)
        has_diverged = hides_divergence and data.warning.number.tobytes() != warnings
        return (None, 0, False, False, {}) if answer is None or has_diverged else answer

    def restore(self) -> None:
        self._undo()
        self._given, self._forces, self._is_stale = {}, None, False

    def _undo(self) -> None:
        self._env.model = self._own
        for name, values in self._originals.items():
            self._write(name, values)
        self._originals.clear()

    def _edit(self) -> None:
        if not self._is_stale:
            return

        from jaxrobust.envs.robots.editing import DERIVED, edits_of

        model = self._model.unpacked
        nominal = {name: np.asarray(x, np.float32)[None] for name, x in model.arrays.items()}
        edits, self._is_stale = edits_of(model, nominal | self._given, 1), False
        self._undo()
        fields, self._forces = edits.fields, edits.forces[0] if edits.forces.any() else None
        if edits.needs_pairs[0]:
            self._env.model, fields = copy.copy(model.paired), edits.paired_fields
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
