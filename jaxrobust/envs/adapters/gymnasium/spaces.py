"""Gymnasium's spaces as gymnax's."""

import gymnasium
import jax

from jaxrobust.core.errors import InputError
from jaxrobust.core.gymnax import spaces
from jaxrobust.core.spaces import Choices, Discrete


def to_gymnax(space: gymnasium.Space) -> spaces.Space:
    dtype = None if space.dtype is None else jax.dtypes.canonicalize_dtype(space.dtype)
    match space:
        case gymnasium.spaces.Dict():
            return spaces.Dict({name: to_gymnax(part) for name, part in space.items()})
        case gymnasium.spaces.Tuple():
            return spaces.Tuple([to_gymnax(part) for part in space])
        case gymnasium.spaces.Discrete():
            return Discrete(int(space.n), int(space.start))
        case gymnasium.spaces.MultiDiscrete():
            return Choices(space.start, space.start + space.nvec - 1, space.shape, dtype)
        case gymnasium.spaces.MultiBinary():
            return Choices(0, 1, space.shape, dtype)
        case gymnasium.spaces.Box():
            return spaces.Box(space.low, space.high, space.shape, dtype)
    raise InputError(f"A {type(space).__name__} space cannot be held in arrays of a fixed shape.")
