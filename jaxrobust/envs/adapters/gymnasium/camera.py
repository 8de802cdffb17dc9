"""Pictures of a Gymnasium environment, which can only be taken as it runs."""

from typing import Any

import gymnasium

MOST_FRAMES = 250  # A longer episode shows every second step, or every fourth, and so on.


class Camera(gymnasium.Wrapper):
    """Keeps frames of the latest episode, and thins them as they grow too many."""

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        self.frames: dict[int, Any] = {0: self.env.render()}
        self._steps, self._every = 0, 1
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._steps += 1
        if len(self.frames) > MOST_FRAMES:
            self._every *= 2
            self.frames = {step: frame for step, frame in self.frames.items() if step % self._every == 0}
        if self._steps % self._every == 0 or result[2] or result[3]:
            self.frames[self._steps] = self.env.render()
        return result
