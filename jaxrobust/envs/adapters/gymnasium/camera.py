"""Pictures of a Gymnasium environment, which can only be taken as it runs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxrobust.envs.host.physics import is_mujoco


class Camera:
    """After an episode in which it was shown every step, it gives a picture of each `shown` one."""

    def __init__(self, shown: Sequence[int]) -> None:
        self._shown, self._step, self._taken = set(shown), 0, list[np.ndarray]()

    def take(self, env: Any) -> None:
        """Gymnasium's own MuJoCo renderer needs a screen, so there only the pose is kept."""
        if self._step in self._shown:
            self._env, mode, env.render_mode = env, env.render_mode, "rgb_array"
            try:
                self._taken.append(np.array(env.data.qpos if is_mujoco(env) else env.render()))
            finally:
                env.render_mode = mode
        self._step += 1

    def __iter__(self) -> Iterator[np.ndarray]:
        if not is_mujoco(self._env):
            return iter(self._taken)

        from jaxrobust.envs.robots.drawing import pictures

        renderer = self._env.mujoco_renderer
        return pictures(self._env.model, renderer.camera_id, renderer.default_cam_config, self._taken)
