"""Finding the frames in an observation, from how its values move on from step to step."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.wrappers import FrameStackObservation

from jaxrobust.core.aliases import Space
from jaxrobust.core.frames import Frames, Stack
from jaxrobust.core.gymnax import spaces
from jaxrobust.core.spaces import bounds_of, map_space
from jaxrobust.envs.host.courses import leaves_of
from jaxrobust.envs.host.trial import Trial


def frames_of(trial: Trial, space: Space) -> Frames | None:
    """None unless a wrapper stacks what lies beneath it."""
    if not trial.observations or any(each is None for each in trial.observations):
        return None
    steps = [list(leaves_of(each)) for each in trial.observations]
    courses = [np.stack(leaf).reshape(len(steps), -1) for leaf in zip(*steps, strict=True)]
    shapes = dict.fromkeys(shape for layer in trial.layers[1:] for shape in _shapes(layer.observation_space))
    known = next((layer for layer in trial.layers if isinstance(layer, FrameStackObservation)), None)
    found = [_stack(course, list(shapes), known) for course in courses]
    if not any(found):
        return None
    wholes = [Stack(np.arange(x.size).reshape(1, *x.shape), False) for x in steps[0]]
    stacks = tuple(stack or whole for stack, whole in zip(found, wholes, strict=True))
    own = jax.tree.unflatten(jax.tree.structure(map_space(id, space)), stacks)
    return Frames(stacks, _frame_space(space, own))


def _stack(course: np.ndarray, shapes: list[tuple[int, ...]], known: Any) -> Stack | None:
    """`course` is [steps, channels]. A frame has one of the `shapes`."""
    if known:
        shapes = list(_shapes(known.env.observation_space))
    size, layouts = course.shape[1], []
    for shape in shapes:
        fitting = size // max(math.prod(shape), 1)
        counts = [known.stack_size] if known else [fitting]
        layouts += [each for count in counts if 1 < count <= fitting for each in _layouts(shape, count, size)]
    for places in layouts:
        frames = course[:, places]
        # Values that never change would fit any layout, and stand for a stack only where there is one.
        if np.array_equal(frames[1:, :-1], frames[:-1, 1:]) and (known or (frames[1:] != frames[:-1]).any()):
            repeats = (frames[0] == frames[0, -1]).all()
            return Stack(
                _with_the_rest(places, size), known.padding_type == "reset" if known else bool(repeats)
            )
    # Something above the stack changes each value, as a normaliser does. It is taken to leave them in place.
    return (
        Stack(_with_the_rest(layouts[0], size), known.padding_type == "reset") if known and layouts else None
    )


def _layouts(shape: tuple[int, ...], count: int, size: int) -> Iterator[np.ndarray]:
    """Frames joined along any axis, in either order, before or after any other channels."""
    stacked = count * math.prod(shape)
    for offset, axis in itertools.product(dict.fromkeys([0, size - stacked]), range(len(shape) + 1)):
        places = np.moveaxis(
            offset + np.arange(stacked).reshape(*shape[:axis], count, *shape[axis:]), axis, 0
        )
        yield from (places, places[::-1])


def _with_the_rest(places: np.ndarray, size: int) -> np.ndarray:
    rest = np.setdiff1d(np.arange(size), places)
    return np.c_[places.reshape(len(places), -1), np.tile(rest, (len(places), 1))] if rest.size else places


def _shapes(space: Any) -> Iterator[tuple[int, ...]]:
    if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        for part in space.spaces.values() if isinstance(space, gymnasium.spaces.Dict) else space:
            yield from _shapes(part)
    elif space.shape is not None:
        yield space.shape


def _frame_space(space: Space, stack: Any) -> Space:
    """`stack` has the space's structure."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({name: _frame_space(part, stack[name]) for name, part in space.spaces.items()})
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(list(map(_frame_space, space.spaces, stack)))
    low, high = (np.broadcast_to(x, space.shape).ravel()[stack.places[-1]] for x in bounds_of(space))
    return spaces.Box(low, high, stack.places.shape[1:], space.dtype)
