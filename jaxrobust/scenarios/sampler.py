"""A scenario's pure half: a pytree whose structure is static and whose numbers are traced.

An *operand* here is an array of constants, a `_Drawn`, or a tuple of operands to stack.
"""

import functools
import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrobust.core.draws import Shape, checked_key, root_of
from jaxrobust.core.errors import InputError, unknown, whole_number
from jaxrobust.scenarios import designs
from jaxrobust.scenarios.distributions import Draw, common_kind
from jaxrobust.scenarios.language import Parsed, children
from jaxrobust.scenarios.leaves import array_form, is_random, scalars
from jaxrobust.scenarios.quantiles import QUANTILES, Unit

_Rows = tuple[list[Array], list[Array]]  # Each group's values and outcomes, [members, episodes].

MAX_SAMPLE = 2**28
_DTYPES: dict[type, type] = {float: np.float64, int: np.int32, bool: np.bool_, str: np.int32}


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Drawn:
    """Stands for the value of the dimension at this position."""

    position: int


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Group:
    """Dimensions that one call of a quantile serves, so that compiling hardly grows with their number."""

    family: str = field(metadata={"static": True})
    positions: tuple[int, ...] = field(metadata={"static": True})
    salts: Any  # [members, 2]: hashes of the names, which give each dimension draws of its own.
    arguments: list[Any]  # Operands [members, ...].


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sampler:
    """Pass one to a compiled function, and scenarios that differ only in their numbers share a program."""

    dimensions: tuple[str, ...] = field(metadata={"static": True})
    groups: list[_Group]  # Each comes after those that it depends on.
    outputs: dict[str, Any]  # Operands, nested as the scenario is.

    @classmethod
    def of(cls, parsed: Parsed) -> "Sampler":
        names = tuple(draw.name for draw in parsed.draws)
        return cls(names, _groups(parsed.draws), _outputs(parsed.tree) or {})

    def sample(self, key: Array, n: int, method: str = "random") -> dict[str, Any]:
        """`n` draws, as a nested dict of arrays [n, ...]. `method` is random, sobol or latin."""
        if not isinstance(method, str) or method not in designs.METHODS:
            raise unknown("sampling method", method, designs.METHODS)
        if isinstance(n, jax.core.Tracer):
            raise InputError("n sets the shape of the sample, so it must be static under jit.")
        episodes = jnp.arange(whole_number("n", n, most=MAX_SAMPLE), dtype=jnp.uint32)
        return _nest(self, _draw(self.groups, checked_key(key), episodes, method)[0], episodes.shape)

    def sample_at(self, key: Array, episodes: Any) -> dict[str, Any]:
        """The random method's draws for these episode numbers, as arrays [*episodes.shape, ...]."""
        episodes = episodes if isinstance(episodes, jax.Array) else np.asarray(episodes)
        if episodes.dtype.kind not in "iu" or (
            isinstance(episodes, np.ndarray) and (episodes.astype(np.int64) >> 32).any()
        ):
            raise InputError("episodes must be whole numbers from 0 to 2³² − 1.")
        values, _ = _draw(self.groups, checked_key(key), episodes.astype(np.uint32), "random")
        return _nest(self, values, episodes.shape)

    def from_unit(self, u: Any) -> dict[str, Any]:
        """The values at the points `u` [..., dimensions] of the unit cube. Each rises with its coordinate."""
        u = u.astype(float) if isinstance(u, jax.Array) else np.asarray(u, float)
        if u.shape[-1:] != (len(self.dimensions),):
            raise InputError(f"u must have shape [..., {len(self.dimensions)}], not {list(u.shape)}.")
        if isinstance(u, np.ndarray) and not ((u >= 0) & (u <= 1)).all():
            raise InputError("u must lie between 0 and 1.")
        return _nest(self, _invert(self.groups, Unit.of_floats(u))[0], u.shape[:-1])

    def outcomes_at(self, key: Array, episodes: np.ndarray) -> list[np.ndarray]:
        """An array per dimension. Every category is an index, so that the host can look it up exactly."""
        outcomes = jax.device_get(_draw(self.groups, key, episodes.astype(np.uint32), "random")[1])
        rows = _by_position(self.groups, outcomes)
        return [rows[position] for position in range(len(rows))]


@functools.partial(jax.jit, static_argnames="method")
def _draw(groups: list[_Group], key: Array, episodes: Array, method: str) -> _Rows:
    def coordinate(root: Array, axis: Array) -> Unit:
        return designs.coordinate(method, root, episodes.ravel(), axis, dimensions)

    root, dimensions = root_of(key), sum(len(group.positions) for group in groups)
    units = [jax.vmap(coordinate)(root ^ group.salts, jnp.array(group.positions)) for group in groups]
    return _quantiles(groups, units, episodes.size)


@jax.jit
def _invert(groups: list[_Group], unit: Unit) -> _Rows:
    *shape, dimensions = unit.below.shape
    by_axis = [part.reshape(math.prod(shape), dimensions).T for part in unit]
    units = [Unit(*(part[np.array(group.positions)] for part in by_axis)) for group in groups]
    return _quantiles(groups, units, math.prod(shape))


def _quantiles(groups: list[_Group], units: list[Unit], size: int) -> _Rows:
    def episode(units: list[Unit]) -> _Rows:
        values: list[Array] = []
        outcomes = []
        for group, unit in zip(groups, units, strict=True):
            arguments = _filled(group.arguments, _by_position(groups, values))
            if group.family not in ("categorical", "discrete"):
                arguments = [argument.astype(float) for argument in arguments]
            value = outcome = _each(QUANTILES[group.family], unit, *arguments)
            if group.family == "categorical":
                value = jax.vmap(lambda choices, index: choices[index])(arguments[0], outcome)
            values.append(value)
            outcomes.append(outcome)
        return values, outcomes

    return jax.vmap(episode, in_axes=1, out_axes=1, axis_size=size)(units)


def _each(quantile: Callable[..., Array], *members: Any) -> Array:
    """A loop, since `vmap` would round a member differently when its group grows."""
    return jax.lax.map(lambda member: quantile(*member), members)


@functools.partial(jax.jit, static_argnames="shape")
def _nest(sampler: Sampler, values: list[Array], shape: Shape) -> dict[str, Any]:
    """Compiled apart from the draws, or XLA would copy a group's arithmetic into each of its outputs."""

    def episode(values: list[Array]) -> dict[str, Any]:
        return _filled(sampler.outputs, _by_position(sampler.groups, values))

    nested = jax.vmap(episode, in_axes=1, axis_size=math.prod(shape))(values)
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), nested)


def _by_position(groups: list[_Group], arrays: list[Any]) -> dict[int, Any]:
    """The rows of the first groups' arrays, by dimension."""
    pairs = zip(groups, arrays, strict=False)
    return {position: array[row] for group, array in pairs for row, position in enumerate(group.positions)}


def _filled(operands: Any, values: dict[int, Array]) -> Any:
    """A tree of operands as a tree of arrays."""

    def read(operand: Any) -> Array:
        if isinstance(operand, tuple):
            return jnp.stack([read(item) for item in operand])
        return values[operand.position] if isinstance(operand, _Drawn) else operand

    return jax.tree.map(read, operands, is_leaf=lambda x: isinstance(x, tuple | _Drawn))


def _groups(draws: list[Draw]) -> list[_Group]:
    levels: dict[Draw, int] = {}
    alike: dict[tuple[Any, ...], list[Draw]] = {}
    for draw in draws:
        inputs = scalars(list(draw.arguments))
        levels[draw] = 1 + max(levels.get(x, 0) for x in inputs)
        alike.setdefault((levels[draw], draw.family, draw.support.kind, len(inputs)), []).append(draw)
    return [_group(alike[likeness]) for likeness in sorted(alike, key=lambda likeness: likeness[0])]


def _group(draws: list[Draw]) -> _Group:
    family, kind = draws[0].family, draws[0].support.kind
    columns = [list(column) for column in zip(*(draw.arguments for draw in draws), strict=True)]
    dtypes: list[type] = [np.int32 if family == "discrete" else np.float64] * len(columns)
    if family == "categorical":
        dtypes[0] = _DTYPES[kind]
    if kind is str:
        columns[0] = [list(range(len(choices))) for choices in columns[0]]
    hashes = [hashlib.blake2s(draw.name.encode(errors="replace"), digest_size=8).digest() for draw in draws]
    salts = np.frombuffer(b"".join(hashes), "<u4").reshape(-1, 2)
    return _Group(family, tuple(draw.position for draw in draws), salts, list(map(_operand, columns, dtypes)))


def _outputs(node: Any) -> Any:
    """The operands of the arrays under a node, or None if there are none."""
    if array_form(node):
        return _operand(node, _DTYPES[common_kind(scalars(node))])
    inside = {key: _outputs(child) for key, child in children(node)}
    kept = {key: output for key, output in inside.items() if output is not None}
    if not kept:
        return None
    return kept if isinstance(node, dict) else list(inside.values())


def _operand(node: Any, dtype: type) -> Any:
    if isinstance(node, Draw):
        return _Drawn(node.position)
    if is_random(node):
        return tuple(_operand(item, dtype) for item in node)
    # An excluded bound of 2³¹ wraps round, as `discrete` expects.
    return np.asarray(node, np.int64).astype(dtype) if dtype is np.int32 else np.asarray(node, dtype)
