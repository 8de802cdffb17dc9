"""A job: one task, and a table of rows to run it on."""

import abc
import copy
import math
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from jaxrobust.core.aliases import Array, Device, Params
from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import check_exact, is_concrete
from jaxrobust.core.outcomes import Outcomes, extent
from jaxrobust.engine.bundles import bundled
from jaxrobust.engine.episode import Row, Task, reset_params
from jaxrobust.engine.traced import Advance, Begin, TracedTask, signature
from jaxrobust.envs.protocol import Adapter

# Runs a block of conditions and episodes, until the event is set, reporting episodes as they finish.
Worker = Callable[[slice, slice, threading.Event, Callable[[int], None]], Outcomes]
Steps = dict[str, np.ndarray]  # A row for each step: its `condition`, its `episode`, and a job's `fields`.
Traces = dict[Hashable, TracedTask]  # Those made so far for one setup, by their `signature`.

PLACE = ("condition", "episode", "step")
_MOST_RECORDED_BYTES = 1 << 30
_MOST_CHECKED = 1 << 18  # Rows whose parameters are worked out beforehand.


class Recording(NamedTuple):
    steps: Steps  # Ordered by condition, episode and step.
    outcomes: Outcomes  # Of those very steps. What Python code draws may escape the seed.


class Job(abc.ABC):
    """Every leaf of `rows` has the axes [conditions, episodes, ...], where an axis of 1 serves all.

    Whatever is wrong with a job is refused when it is made, before anything runs.
    """

    stages: ClassVar[tuple[Begin, Advance]]  # What is traced.
    width: int  # Episodes that run together.
    capacity: int  # The most rows in a block.
    idles_freely = False  # Whether an idle lane costs so little that a block need not fill the width.
    together = 1  # Blocks of other multiples of conditions leave lanes idle.

    def __init__(self, task: Task, rows: Row, conditions: int, episodes: int, traces: Traces) -> None:
        self.task, self.rows, self.conditions, self.episodes = task, rows, conditions, episodes
        self.row = jax.tree.map(_one_row, rows)
        self.horizon = int(task.horizon) if is_concrete(task.horizon) else None
        if not task.adapter.shows_state:
            for part in [part for part in rows.disturbance.parts if "state" in part.hooks()]:
                kind = type(part).__name__
                raise InputError(
                    f"{kind} acts on the state, which {task.adapter.name} keeps to itself.", about=kind
                )
        if is_concrete(rows.params):
            check_exact(task.params, rows.params, "parameter")
        if self.horizon is not None and is_concrete(task.params):
            self._check_disturbance(self.horizon)
        if (key := signature(task, self.row)) not in traces:
            traces[key] = TracedTask(task, self.row, *self.stages)
        self.traced = traces[key].for_task(task)
        self.program, self.policy_samples = self.traced.program, self.traced.policy_samples
        self._check_effect(*self.traced.row_reads)
        # Whether `identity` has all that decides the outcomes. Python code may change unseen.
        self.is_identified = task.adapter.traces and not self.program.calls_python
        # Whether another seed could give other outcomes. There is no telling what the host draws.
        self.is_random = self.traced.is_random or not task.adapter.traces

    @property
    def least_block(self) -> int:
        """The fewest rows that are worth a block of their own."""
        return 1 if self.idles_freely else self.width // self.together

    @property
    def processes(self) -> int | None:
        """If its environment steps on the host: how many blocks can do so at once."""
        return None

    @property
    def columns(self) -> dict[str, Array]:
        """The shape and dtype of each of an episode's outcomes."""
        return self.program.outcomes

    @property
    def fields(self) -> dict[str, Array]:
        """The same for each of a recorded step's values."""
        return self.traced.fields

    @abc.abstractmethod
    def worker(self, device: Device) -> Worker:
        """Compiles what the device needs. Several threads may then call the result at once."""

    def compile(self, device: Device) -> object:  # noqa: B027
        """Start in the background what `worker` would have to wait for."""

    @abc.abstractmethod
    def _play(self, conditions: slice, episodes: slice, outcomes: Outcomes) -> Iterator[Steps]:
        """Each item is one step of the episodes still running. Those that end go into `outcomes`."""

    @abc.abstractmethod
    def identity(self) -> Any:
        """What decides the outcomes besides `rows`, for `identity.digest`."""

    @property
    def layout(self) -> list[Any]:
        """What else may decide their rounding, in JSON's types."""
        return []

    def adopt(self, layout: list[Any]) -> None:  # noqa: B027
        """Run with the `layout` of an earlier run."""

    def zeros(self, conditions: slice, episodes: slice) -> Outcomes:
        return {
            name: np.zeros(extent(conditions, episodes) + x.shape, x.dtype)
            for name, x in self.columns.items()
        }

    def record(self, conditions: slice, episodes: slice, keep: Callable[[str], bool] = bool) -> Recording:
        """Run these episodes, and keep every step's place and those fields whose names pass `keep`."""
        steps, size, outcomes = [], 0, self.zeros(conditions, episodes)
        with self.task.call.settings():
            for step in self._play(conditions, episodes, outcomes):
                steps.append({name: values for name, values in step.items() if name in PLACE or keep(name)})
                size += sum(values.nbytes for values in steps[-1].values())
                if size > _MOST_RECORDED_BYTES:
                    raise InputError("The trajectories exceed the limit of 1 GB. Record fewer episodes.")
        joined = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
        order = np.lexsort([joined[name] for name in reversed(PLACE)])
        return Recording({name: values[order] for name, values in joined.items()}, outcomes)

    def only(self, conditions: np.ndarray, episodes: np.ndarray) -> Self:
        """These pairs alone, as the episodes of one condition. They must not share draws."""
        job = copy.copy(self)
        job.rows = jax.tree.map(lambda x: x[conditions % x.shape[0], episodes % x.shape[1]][None], self.rows)
        job.conditions, job.episodes = 1, len(episodes)
        return job

    def part(self, conditions: slice, episodes: slice) -> Self:
        """This block alone, in the same program and layout."""

        def cut(leaf: Array) -> Array:
            leaf = leaf[conditions] if leaf.shape[0] > 1 else leaf
            return leaf[:, episodes] if leaf.shape[1] > 1 else leaf

        job = copy.copy(self)
        job.rows, (job.conditions, job.episodes) = jax.tree.map(cut, self.rows), extent(conditions, episodes)
        return job

    def undisturbed(self, episodes: int) -> Self:
        """Its first episodes in this very program, with every condition's parts switched off."""
        job, drawn = self.part(slice(0, 1), slice(0, self.episodes)), self.task.followed or 0
        switches = (*job.rows.switches[:drawn], *map(np.zeros_like, job.rows.switches[drawn:]))
        job.rows, job.episodes = job.rows._replace(switches=switches), episodes
        return job

    def block(
        self, conditions: slice, episodes: slice, capacity: int, xp: Any = np, together: int = 1
    ) -> tuple[Row, int]:
        """Rows on one axis, `bundled` and padded to `capacity`, and how many bundles there are."""
        size = extent(conditions, episodes)

        def padded(leaf: Array, like: Array) -> Array:
            table = xp.broadcast_to(xp.asarray(leaf, like.dtype), size + like.shape)
            return bundled(table, together, capacity, xp)

        rows = jax.tree.map(padded, self.part(conditions, episodes).rows, self.row)
        return rows, math.ceil(size[0] / together) * size[1]

    def _check_effect(self, read: Row, read_later: Row) -> None:
        """A change that does nothing would read as perfect robustness."""
        adapter = self.task.adapter
        for part, is_read in zip(read.disturbance.parts, read.switches, strict=True):
            part.check_is_read(is_read)
        for values in [read.params, *(part.changed_parameters for part in read.disturbance.parts)]:
            for name, is_read in values.items():
                if name == "max_steps_in_episode":
                    raise InputError(
                        f"{name} cannot vary between episodes. Set it with horizon=.", about=name
                    )
                if not is_read or (adapter.simulation and name in adapter.simulation.inert):
                    raise unread(name, adapter)
        changers = [part for part in self.rows.disturbance.parts if "parameters" in part.hooks()]
        if len(changers) == 1 and not self.rows.params and is_concrete(self.task.params):
            changers[0].check_alone(self.task.params)
        for part, later in zip(self.rows.disturbance.parts, read_later.disturbance.parts, strict=True):
            starts_late = part.start is not None and is_concrete(part.start) and part.start.max() > 0
            if part.needs_time or starts_late or part.stop is not None:
                for name in [name for name, is_read in later.changed_parameters.items() if not is_read]:
                    fault = f"Only the reset reads {name!r}, so changing it later has no effect."
                    raise InputError(fault, about=name)

    def _check_disturbance(self, horizon: int) -> None:
        params, parts = self.task.params, self.rows.disturbance.parts
        changes_params = self.rows.params or any("parameters" in part.hooks() for part in parts)
        timed = changes_params and any(part.in_seconds for part in parts)
        if timed and is_concrete((self.rows, self.task.root)):
            # Which step a time falls in then depends on each row's own time step.
            block = slice(0, self.conditions), slice(0, min(self.episodes, _MOST_CHECKED // self.conditions))
            rows, _ = self.block(*block, capacity=self.conditions * block[1].stop)
            parts = rows.disturbance.parts
            with jax.ensure_compile_time_eval():
                params = jax.vmap(self._scalar_params)(
                    rows._replace(switches=tuple(map(np.ones_like, rows.switches)))
                )
        for part, stacked in zip(parts, self.rows.disturbance.parts, strict=True):
            if is_concrete(stacked):
                part, own = (part, params) if part.in_seconds else (stacked, self.task.params)
                part.check(self.task.adapter, own, horizon)

    def _scalar_params(self, row: Row) -> Params:
        return jax.tree.map(lambda leaf: None if np.ndim(leaf) else leaf, reset_params(self.task, row))


def unread(name: str, adapter: Adapter) -> InputError:
    reason = adapter.simulation and adapter.simulation.inert.get(name)
    fault = f"The episode never reads the parameter {name!r}, so changing it has no effect."
    fault += f" {reason[0].upper()}{reason[1:]}." if reason else ""
    return InputError(fault, about=name)


def _one_row(leaf: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape[2:], jax.dtypes.canonicalize_dtype(leaf.dtype))
