"""Pictures of a Gymnasium environment, which can only be taken as it runs."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from jaxrobust.envs.adapters.gymnasium.physics import is_mujoco


class Camera:
    """After an episode of the environment that it is `watching`, it gives a picture of each `shown` step."""

    def __init__(self, shown: Sequence[int]) -> None:
        self._shown, self._taken = set(shown), list[np.ndarray]()

    @contextlib.contextmanager
    def watching(self, env: gymnasium.Env) -> Iterator[gymnasium.Env]:
        self._env: Any = env
        self._mode = env.unwrapped.render_mode
        try:
            yield _Watched(env, self._take)
        finally:
            env.unwrapped.render_mode = self._mode

    def __iter__(self) -> Iterator[np.ndarray]:
        if not is_mujoco(self._env):
            return iter(self._taken)

        from jaxrobust.envs.robots.drawing import pictures

        inner = self._env.unwrapped
        return pictures(
            inner.model,
            inner.mujoco_renderer.camera_id,
            inner.mujoco_renderer.default_cam_config,
            self._taken,
        )

    def _take(self, step: int) -> None:
        """Gymnasium's own MuJoCo renderer needs a screen, so there only the pose is kept."""
        if step in self._shown:
            inner = self._env.unwrapped
            inner.render_mode = "rgb_array"
            self._taken.append(np.array(inner.data.qpos if is_mujoco(inner) else inner.render()))
            inner.render_mode = self._mode


class _Watched(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, take: Any) -> None:
        super().__init__(env)
        self._take, self._steps = take, 0

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        self._take(0)
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._steps += 1
        self._take(self._steps)
        return result
