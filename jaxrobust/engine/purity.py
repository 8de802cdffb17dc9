"""Refusing code that keeps state in Python. Tracing would freeze that state at another value on each call."""

import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrobust.core.aliases import Tree
from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import is_concrete
from jaxrobust.core.tracing import Traced
from jaxrobust.engine import episode
from jaxrobust.engine.episode import Lane, Task
from jaxrobust.engine.program import Program
from jaxrobust.policies.host import TWO_ANSWERS

_MOST_STEPS = 1000
_DEPTH, _MOST_ITEMS = 4, 32  # Of a glance.
_IMPURE = (
    "The environment, a disturbance or a measure gave two answers to the same arguments. "
    "It must draw from its key alone, and keep nothing in Python between calls."
)


class ImpureError(InputError):
    """Something other than the policy keeps state."""


def check(
    trace: Callable[..., Traced],
    task: Task,
    stages: Sequence[tuple[Callable[..., Tree], Tree, Traced]],
    program: Program,
) -> None:
    """Trace the `stages` again: each is a function, its argument, and what its first trace gave."""
    twin, held, lane = task.call.twin, _glance(task.policy.apply), stages[-1][1]
    repeats = all(trace(function, argument, twin).is_same(first) for function, argument, first in stages)
    if repeats and (program.calls_python or _glance(task.policy.apply) == held):
        return
    # A policy that counts its calls may act on that count only late in an episode.
    first = trace(_choice, lane)
    steps = min(int(task.horizon), _MOST_STEPS) if is_concrete(task.horizon) else 1
    if not all(trace(_choice, lane, twin).is_same(first) for _ in range(steps)):
        raise InputError(TWO_ANSWERS)
    if not repeats:
        raise ImpureError(_IMPURE)


def _choice(task: Task, lane: Lane) -> Tree:
    return episode.act(task, lane, lane.observation)


def _glance(value: Any, depth: int = _DEPTH) -> Any:
    """Some of what `value` holds, to tell whether a closer look is needed. Only the traces can refuse it."""
    if isinstance(value, int | float | str):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.flat[:_MOST_ITEMS].tobytes()
    if isinstance(value, Iterator):
        return object()  # It shows nothing of where it stands.
    if not depth or isinstance(value, types.ModuleType | type):
        return None
    if isinstance(value, types.FunctionType):
        scope, cells = value.__globals__, value.__closure__ or ()
        parts = [
            *(scope.get(name) for name in value.__code__.co_names),
            *map(_content, cells),
            *vars(value).values(),
        ]
    elif isinstance(value, types.MethodType):
        parts = [value.__self__]
    else:
        held = getattr(value, "__dict__", value)
        parts = list(held.values() if isinstance(held, Mapping) else held if isinstance(held, list) else ())
    return len(parts), [_glance(part, depth - 1) for part in parts[-_MOST_ITEMS:]]


def _content(cell: types.CellType) -> Any:
    return None if cell == types.CellType() else cell.cell_contents  # It may be empty.
