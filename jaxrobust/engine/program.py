"""An episode traced into three flat functions, which know nothing of environments or policies."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.draws import is_key
from jaxrobust.engine import episode
from jaxrobust.engine.episode import RUNNING, Lane, Row, Task
from jaxrobust.engine.fingerprint import fingerprint
from jaxrobust.engine.tracing import Code, Traced, equations, trace
from jaxrobust.errors import InputError
from jaxrobust.fields import named_fields, path_name
from jaxrobust.spaces import shapes_of

# These parts of a lane take their shape from the first step, and start as zeros.
_GROWN = ("memories.", "tally.accumulators.", "tally.diagnostics.")
_SHARED = ("root", "policy_root", "horizon", "params", "policy")

Leaves = list[Any]


class Stage(NamedTuple):
    code: Code
    constants: slice  # Its place in the program's operands.

    def __hash__(self) -> int:
        return hash(self.code)


@dataclasses.dataclass(frozen=True)
class Program:
    """`begin(row)`, `step(lane)` and `finish(lane)` on lists of arrays. Equal programs compile once.

    Each takes `operands` first: the seed, parameters and weights, then whatever users' code closed over.
    A lane's first leaf is its ending.
    """

    stages: tuple[Stage, Stage, Stage]
    shared: int  # How many operands all the stages take.
    columns: tuple[str, ...]
    names: tuple[str, ...]  # Of a lane's leaves.

    def begin(self, operands: Leaves, row: Leaves) -> Leaves:
        return self._run(self.stages[0], operands, row)

    def step(self, operands: Leaves, lane: Leaves) -> Leaves:
        return self._run(self.stages[1], operands, lane)

    def finish(self, operands: Leaves, lane: Leaves) -> dict[str, jax.Array]:
        return dict(zip(self.columns, self._run(self.stages[2], operands, lane), strict=True))

    @property
    def operands(self) -> Sequence[Any]:
        jaxprs = [stage.code.jaxpr for stage in self.stages]
        variables = jaxprs[0].invars[: self.shared] + [v for jaxpr in jaxprs for v in jaxpr.constvars]
        return [variable.aval for variable in variables]

    @property
    def row(self) -> Sequence[Any]:
        return [variable.aval for variable in self.stages[0].code.jaxpr.invars[self.shared :]]

    @property
    def lane(self) -> Sequence[Any]:
        return [variable.aval for variable in self.stages[0].code.jaxpr.outvars]

    @property
    def outcomes(self) -> dict[str, Any]:
        return {name: v.aval for name, v in zip(self.columns, self.stages[2].code.jaxpr.outvars, strict=True)}

    @functools.cached_property
    def calls_python(self) -> bool:
        return any("callback" in e.primitive.name for each in self.stages for e in equations(each.code.jaxpr))

    def _run(self, stage: Stage, operands: Leaves, leaves: Leaves) -> Leaves:
        return stage.code(operands[stage.constants], *operands[: self.shared], *leaves)


class Reads(NamedTuple):
    """Which leaves the outcomes depend on."""

    shared: tuple[bool, ...]
    row: tuple[bool, ...]
    lane: tuple[bool, ...]


@functools.lru_cache(maxsize=256)
def reads(program: Program, also: tuple[str, ...] = ()) -> Reads:
    """What the columns read, along with the lane leaves whose names start as in `also`."""
    live = np.array(program.stages[2].code.reads([True] * len(program.columns)))
    live[program.shared :] |= [name.startswith(also) for name in program.names]
    return _sources(program, live)


@functools.lru_cache(maxsize=256)
def has_one_length(program: Program) -> bool:
    """Whether all valid episodes end on the same step, as neither their rows nor any draw has a say."""
    over = np.array([False] * program.shared + [name == "over" for name in program.names])
    sources = _sources(program, over, through_ending=False)
    return not any(sources.row) and not any(sources.shared[: _SHARED.index("horizon")])


def _sources(program: Program, live: np.ndarray, through_ending: bool = True) -> Reads:
    """What the `live` operands and lane leaves depend on, over any number of steps."""
    begin, step, _ = (stage.code for stage in program.stages)
    count = program.shared
    followed = through_ending | (np.arange(len(live)) != count)
    while (wider := live | followed & step.reads(live[count:].tolist())).sum() > live.sum():
        live = wider
    first = begin.reads(live[count:].tolist())
    return Reads(
        tuple((live[:count] | first[:count]).tolist()), tuple(first[count:]), tuple(live[count:].tolist())
    )


class TracedTask:
    """A task traced for rows like `row`: its `program`, and the `operands` to run it with."""

    def __init__(self, task: Task, row: Row, advance: Callable[..., Any] = episode.advance) -> None:
        self._advance = advance
        self._take(task)
        rows, structure = jax.tree.flatten(row)
        code = task.env, task.measures, task.greatest, advance, self._structure, self._leaves, structure
        seen = fingerprint(code)
        slot = _slot(seen, *map(jax.typeof, self._shared + rows), repr(jax.config.values)) if seen else []
        self.program, constants, lane = slot[0] if slot else self._traced(row)
        if not slot and not self.program.calls_python:  # A callback would keep the objects of this call.
            slot.append((self.program, jax.tree.map(_own_copy, constants), lane))
        self.operands, self.lane = self._shared + constants, lane._replace(row=row)

    def _traced(self, row: Row) -> tuple[Program, Leaves, Lane]:
        begin, step = self._settled(row)
        finish = self.trace(episode.finish, step.output)
        stages, constants = [], Leaves()
        for traced in (begin, step, finish):
            first = len(self._shared) + len(constants)
            stages.append(Stage(traced.code, slice(first, first + len(traced.constants))))
            constants += traced.constants
        names = tuple(named_fields(step.output))
        return Program((*stages,), len(self._shared), tuple(finish.output), names), constants, step.output  # type: ignore[arg-type]

    def with_weights(self, task: Task) -> "TracedTask":
        """For a task that differs in the numbers of its policy alone, which needs no new trace."""
        twin = copy.copy(self)
        twin._take(task)
        twin.operands = twin._shared + self.operands[len(self._shared) :]
        return twin

    def _take(self, task: Task) -> None:
        self._task = task
        leaves, self._structure = jax.tree.flatten([getattr(task, name) for name in _SHARED])
        # Policies may hold functions or text among their weights.
        self._leaves = [None if _is_numeric(leaf) else leaf for leaf in leaves]
        self._shared = [leaf for leaf in leaves if _is_numeric(leaf)]

    @property
    def policy_samples(self) -> bool:
        return reads(self.program).shared[_SHARED.index("policy_root")]

    @property
    def is_random(self) -> bool:
        return reads(self.program).shared[_SHARED.index("root")] or self.policy_samples

    @property
    def row_reads(self) -> Row:
        return jax.tree.unflatten(jax.tree.structure(self.lane.row), reads(self.program).row)

    def trace(self, function: Callable[[Task, Any], Any], argument: Any) -> Traced:
        """Trace `function(task, argument)` with the task's arrays as arguments, never as constants."""

        def with_task(shared: Leaves, argument: Any) -> Any:
            arrays = iter(shared)
            values = jax.tree.unflatten(
                self._structure, [next(arrays) if x is None else x for x in self._leaves]
            )
            return function(
                dataclasses.replace(self._task, **dict(zip(_SHARED, values, strict=True))), argument
            )

        return trace(with_task, self._shared, argument)

    def _settled(self, row: Row) -> tuple[Traced, Traced]:
        """`begin` and `step` for a lane that a step leaves in the same shapes and dtypes."""
        begin = self.trace(lambda task, row: jax.tree.map(_strong, episode.begin(task, row)), row)
        lane = begin.output
        for _ in range(4):
            step = self.trace(lambda task, lane: settled(lane, self._advance(task, lane)[0]), lane)
            if _layout(step.output) == _layout(lane):
                break
            lane = step.output
        else:
            raise InputError("The episode's state takes another shape on every step. It must keep one.")
        if _layout(begin.output) != _layout(lane):
            begin = self.trace(lambda task, row: filled(episode.begin(task, row), lane), row)
        return begin, step


@functools.lru_cache(maxsize=64)
def _slot(*key: Any) -> list[tuple[Program, Leaves, Lane]]:
    """Where the trace of everything with this key is kept."""
    return []


def _own_copy(constant: Any) -> Any:
    return constant if isinstance(constant, jax.Array) else np.array(constant)


def settled(lane: Lane, stepped: Lane) -> Lane:
    """`stepped` in the shapes of the `lane` before it, with the tally standing still if that had ended."""
    before, running = named_fields(lane), lane.tally.ending == RUNNING
    for name in before.keys() - named_fields(stepped).keys():
        if not name.startswith(_GROWN):
            raise InputError(f"{_part(name)} exists after a reset but not after a step.")

    def settle(path: Any, new: Any) -> jax.Array:
        name = path_name(path)
        if name.startswith(_GROWN) and np.shape(before.get(name, 0)) != np.shape(new):
            before.pop(name, None)
        if name not in before:
            if not name.startswith(_GROWN):
                raise InputError(f"{_part(name)} exists after a step but not after a reset.")
            return _strong(new)
        old = before[name]
        if np.size(new) != old.size:
            raise InputError(
                f"{_part(name)} is {shapes_of(old)} after a reset but {shapes_of(new)} after a step."
            )
        new = _cast(new, old.shape, old.dtype if is_key(old) else jnp.result_type(old, new))
        return jnp.where(running, new, old) if name.startswith("tally.") else new

    return jax.tree.map_with_path(settle, stepped)


def filled(first: Lane, like: Lane) -> Lane:
    known = named_fields(first)

    def fill(path: Any, leaf: Any) -> jax.Array:
        return _cast(jnp.broadcast_to(known.get(path_name(path), 0), leaf.shape), leaf.shape, leaf.dtype)

    return jax.tree.map_with_path(fill, like)


def _cast(value: Any, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    aval = jax.typeof(value)
    if aval.dtype != dtype or aval.weak_type:
        value = jax.lax.convert_element_type(value, dtype)
    return value if aval.shape == shape else jnp.reshape(value, shape)


def _strong(value: Any) -> jax.Array:
    return _cast(value, np.shape(value), jax.typeof(value).dtype)


def _layout(lane: Lane) -> Any:
    return jax.tree.structure(lane), [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(lane)]


def _part(name: str) -> str:
    owner = "policy" if name.startswith("memory") else "environment"
    return f"The {owner}'s {name.removeprefix('tally.')}"


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float)
