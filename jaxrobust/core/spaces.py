"""Actions and observations as an environment's spaces describe them."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Action, Array, Space, Tree
from jaxrobust.core.errors import InputError
from jaxrobust.core.gymnax import spaces

_FEW_CHANNELS = 16
_UNBOUNDED = 1e30  # gymnax writes a missing bound as the greatest float.


class Discrete(spaces.Discrete):
    """`n` choices from `start` on. gymnax's own begin at 0."""

    def __init__(self, n: int, start: int) -> None:
        super().__init__(n)
        self.start = start


class Choices(spaces.Box):
    """Several discrete choices, for which gymnax has no space. Unlike a Box's, its bounds are enforced."""


def bounds_of(part: Space) -> tuple[Any, Any]:
    """Both ends of a Box or a Discrete."""
    if isinstance(part, spaces.Discrete):
        start = part.start if isinstance(part, Discrete) else 0
        return start, start + part.n - 1
    return part.low, part.high


def map_space(function: Callable[..., Any], space: Space, *values: Any) -> Any:
    """Apply `function(subspace, *parts)` to every Box or Discrete inside `space`."""
    if isinstance(space, spaces.Dict):
        return {name: map_space(function, s, *(v[name] for v in values)) for name, s in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_space(function, *parts) for parts in zip(space.spaces, *values, strict=True))
    return function(space, *values)


def is_float(value: Any) -> bool:
    return bool(jnp.issubdtype(jnp.result_type(value), jnp.floating))


def zeros_of(space: Space) -> Tree:
    return map_space(lambda part: jnp.zeros(part.shape, _dtype(part)), space)


def fit_action(space: Space, action: Action) -> tuple[Action, Array]:
    """A policy's output in the space's shape and dtype, and whether it is an action at all.

    Bounds are not enforced: that is the environment's business.
    """
    valid = []

    def fit(part: Space, value: Any) -> jax.Array:
        sizes = [np.size(leaf) for leaf in jax.tree.leaves(value)]
        if isinstance(value, dict | str) or sum(sizes) != math.prod(part.shape):
            discrete = isinstance(part, spaces.Discrete)
            wanted = "one whole number" if discrete else f"an array of shape {tuple(part.shape)}"
            raise InputError(f"The policy returned {shapes_of(value)}, but an action is {wanted}.")
        value = jnp.asarray(value)
        value = value if value.shape == tuple(part.shape) else value.reshape(part.shape)
        fitted = value if value.dtype == _dtype(part) else value.astype(_dtype(part))
        if is_float(value) and not is_float(fitted):
            valid.append((fitted == value).all())
        if isinstance(part, spaces.Discrete | Choices):
            low, high = bounds_of(part)
            within = (value >= low) & (value <= high)
            valid.append(within.all() if part.shape else within)
        return fitted

    action = map_space(fit, space, action)
    return action, every([*valid, is_finite(action)])


def is_pushed_out(space: Space, action: Action, applied: Action) -> Array:
    """Whether any channel of `applied` lies outside its bounds, and further than that of `action`."""
    flags = []

    def check(part: Space, own: jax.Array, value: jax.Array) -> None:
        if is_float(value):
            flags.append(((value < jnp.minimum(own, part.low)) | (value > jnp.maximum(own, part.high))).any())

    map_space(check, space, action, applied)
    return functools.reduce(operator.or_, flags) if flags else False


def is_finite(tree: Tree) -> Array:
    def check(leaf: Any) -> jax.Array:
        if np.ndim(leaf) != 1 or leaf.size <= _FEW_CHANNELS:
            return jnp.isfinite(leaf).all()
        # Only finite numbers give 0 when multiplied by it. On CPU this is thirty times as fast.
        return leaf @ jax.lax.optimization_barrier(jnp.zeros(leaf.size, leaf.dtype)) == 0

    return every([check(leaf) for leaf in jax.tree.leaves(tree) if is_float(leaf)])


def every(flags: list[Any]) -> Any:
    result = flags[0] if flags else jnp.bool(True)
    for flag in flags[1:]:
        result &= flag
    return result


def shapes_of(value: Tree) -> str:
    """Shapes and dtypes, for messages: `float32[4]`."""

    def array(leaf: Any) -> str:
        return f"{leaf.dtype}{list(leaf.shape)}" if hasattr(leaf, "dtype") else type(leaf).__name__

    return str(jax.tree.map(array, value)).replace("'", "")


def _dtype(space: Space) -> Any:
    return jax.dtypes.canonicalize_dtype(space.dtype)


def has_bounds(space: Space) -> bool:
    """Whether `draw_from` has more than one value to give in any channel."""

    def check(part: Space) -> bool:
        low, high = (np.asarray(end, float) for end in bounds_of(part))
        with np.errstate(invalid="ignore"):
            return bool(np.any((high > low) & (high - low < _UNBOUNDED)))

    return any(jax.tree.leaves(map_space(check, space)))


def draw_from(space: Space, like: Tree, uniform: Callable[[tuple[int, ...]], jax.Array]) -> Tree:
    """A uniform draw from `space` in the form of `like`. Channels with no real bounds keep their value."""

    def draw(part: Space, value: jax.Array) -> jax.Array:
        low, high = bounds_of(part)
        span = jnp.asarray(high, float) - low + (not is_float(value))
        drawn = low + span * uniform(value.shape)
        drawn = drawn if is_float(value) else jnp.minimum(jnp.floor(drawn), high)
        return jnp.where(span < _UNBOUNDED, drawn, value).astype(value.dtype)

    return jax.tree.unflatten(jax.tree.structure(like), jax.tree.leaves(map_space(draw, space, like)))
