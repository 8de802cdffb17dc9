"""A task traced into a program."""

import copy
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from jaxrobust.core.aliases import Leaves, Tree
from jaxrobust.core.calls import Call
from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import is_array, named_fields
from jaxrobust.core.measures import Transition
from jaxrobust.core.tracing import Traced, trace
from jaxrobust.engine import episode, purity
from jaxrobust.engine.episode import Lane, Row, Task
from jaxrobust.engine.lanes import filled, form_of, settled, strong
from jaxrobust.engine.program import SHARED, Program, Stage, reads

Begin = Callable[[Task, Row], Lane]
Advance = Callable[[Task, Lane], tuple[Lane, Transition]]


class TracedTask:
    """A task traced for rows like `row`: its `program`, and its own copy of the `operands` to run it with.

    `describe` takes the arguments of the program's step, and gives that step's `fields` in a trajectory.
    """

    def __init__(self, task: Task, row: Row, begin: Begin, advance: Advance) -> None:
        self._take(task)

        def first(task: Task, row: Row) -> Lane:
            return jax.tree.map(strong, begin(task, row))

        def following(task: Task, lane: Lane) -> tuple[Lane, dict[str, Any]]:
            stepped, step = advance(task, lane)
            return settled(lane, stepped), episode.step_fields(lane, step)

        start = reset = self.trace(first, row)
        lane = start.output
        for _ in range(4):  # Until a step leaves the lane in the same shapes and dtypes.
            step = self.trace(following, lane)
            if form_of(step.output[0]) == form_of(lane):
                break
            lane = step.output[0]
        else:
            raise InputError("The episode's state takes another shape on every step. It must keep one.")
        if form_of(start.output) != form_of(lane):
            start = self.trace(lambda task, row: filled(begin(task, row), lane), row)
        (self.lane, self.fields), names = step.output, tuple(named_fields(lane))
        self.describe = step.code.giving(slice(len(names), None))
        finish = self.trace(episode.finish, self.lane)
        stages = []
        constants: Leaves = []
        for traced in start, step._replace(code=step.code.giving(slice(len(names)))), finish:
            place = len(self._shared) + len(constants)
            stages.append(Stage(traced.code, slice(place, place + len(traced.constants))))
            constants += traced.constants
        self.program = Program((*stages,), len(self._shared), tuple(finish.output), names)  # type: ignore[arg-type]
        self.operands = task.call.owned(self._shared + constants)
        purity.check(self.trace, task, [(first, row, reset), (following, lane, step)], self.program)

    def for_task(self, task: Task) -> "TracedTask":
        """For a task with the same `signature`, which needs no new trace."""
        twin = copy.copy(self)
        twin._take(task)
        twin.operands = task.call.owned(twin._shared) + self.operands[len(self._shared) :]
        return twin

    @property
    def policy_samples(self) -> bool:
        return reads(self.program).shared[SHARED.index("policy_root")]

    @property
    def is_random(self) -> bool:
        return reads(self.program).shared[SHARED.index("root")] or self.policy_samples

    @property
    def row_reads(self) -> tuple[Row, Row]:
        """Whether the outcomes depend on each of a row's values: at all, and after the reset."""
        found, structure = reads(self.program), jax.tree.structure(self.lane)
        return jax.tree.unflatten(jax.tree.structure(self.lane.row), found.row), jax.tree.unflatten(
            structure, found.lane
        ).row

    def trace(
        self, function: Callable[[Task, Any], Tree], argument: Tree, call: Call | None = None
    ) -> Traced:
        """Trace `function(task, argument)` with the task's arrays as arguments, never as constants."""

        def with_task(shared: Leaves, argument: Tree) -> Tree:
            arrays = iter(shared)
            values = jax.tree.unflatten(
                self._structure, [next(arrays) if x is None else x for x in self._leaves]
            )
            return function(
                dataclasses.replace(self._task, **dict(zip(SHARED, values, strict=True))), argument
            )

        return trace(with_task, self._shared, argument, call=call or self._task.call)

    def _take(self, task: Task) -> None:
        self._task = task
        leaves, self._structure = jax.tree.flatten([getattr(task, name) for name in SHARED])
        # Policies may hold functions or text among their weights.
        self._leaves = [None if is_array(leaf) else leaf for leaf in leaves]
        self._shared = list(filter(is_array, leaves))


def signature(task: Task, row: Row) -> Hashable:
    """What a trace depends on within one setup. A run's checkpoints share it, as do a search's rounds."""
    leaves, structure = jax.tree.flatten((task.policy.replace(name=None), row))
    types = [jax.typeof(x) if is_array(x) or isinstance(x, jax.ShapeDtypeStruct) else id(x) for x in leaves]
    sizes = [x.tobytes() if isinstance(x, np.ndarray) else x for x in jax.tree.leaves(task.greatest)]
    return structure, task.followed, *types, *sizes
