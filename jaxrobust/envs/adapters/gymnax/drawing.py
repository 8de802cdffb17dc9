"""Pictures of the environments that gymnax can draw."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np

from jaxrobust.core.aliases import Env, Params, State

Drawer = Callable[[Params, State, Sequence[int]], Iterable[np.ndarray]]

_CLASSIC = ("Acrobot-v1", "CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1")
_OTHERS = ("Catch-bsuite", "FourRooms-misc", "MetaMaze-misc", "PointRobot-misc", "Pong-misc", "-MinAtar")


def drawer(env: Env, name: str) -> Drawer | None:
    draw = _by_gymnasium if name in _CLASSIC else _by_gymnax if name.endswith(_OTHERS) else None
    return draw and functools.partial(draw, env)


def _by_gymnasium(env: Env, params: Params, states: State, shown: Sequence[int]) -> Iterator[Any]:
    """gymnax's Visualizer would start pygame anew for each frame."""
    from gymnax.visualize import vis_gym

    twin: Any = gymnasium.make(env.name, render_mode="rgb_array").unwrapped
    with twin:
        vis_gym.set_gym_params(twin, env.name, params)
        for state in _each(states, shown):
            twin.state, twin.last_u = vis_gym.get_gym_state(state, env.name), getattr(state, "last_u", None)
            yield twin.render()


def _by_gymnax(env: Env, params: Params, states: State, shown: Sequence[int]) -> Iterator[Any]:
    import matplotlib.pyplot as plt
    from gymnax.visualize import Visualizer

    visualizer = Visualizer(env, params, _each(states, shown))
    try:
        visualizer.init()
        for frame in range(len(shown)):
            visualizer.update(frame)
            visualizer.ax.set_title("")
            visualizer.fig.canvas.draw()
            yield np.array(visualizer.fig.canvas.buffer_rgba())
    finally:
        plt.close(visualizer.fig)


def _each(states: State, shown: Sequence[int]) -> list[State]:
    return [jax.tree.map(operator.itemgetter(step), states) for step in shown]
