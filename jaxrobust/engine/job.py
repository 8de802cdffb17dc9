"""A job: one task, and a table of rows to run it on."""

import abc
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxrobust.engine.episode import Row, Task, reset_params
from jaxrobust.errors import InputError
from jaxrobust.fields import check_exact, is_concrete

Outcomes = dict[str, np.ndarray]  # Each [conditions, episodes, ...].
Reader = Callable[[slice, slice], Outcomes]  # The finished outcomes of these conditions and episodes.
# Runs a block of conditions and episodes, until the event is set, reporting episodes as they finish.
Worker = Callable[[slice, slice, threading.Event, Callable[[int], None]], Outcomes]

_MOST_RECORDED_BYTES = 1 << 30
_MOST_CHECKED = 1 << 18  # Rows whose parameters are worked out beforehand.


class Job(abc.ABC):
    """Every leaf of `rows` has the axes [conditions, episodes, ...], where an axis of 1 serves all.

    Whatever is wrong with a job is refused when it is made, before anything runs.
    """

    width: int  # Episodes that run together.
    capacity: int  # The most rows in a block.
    together = 1  # Blocks of other multiples of conditions leave lanes idle.
    is_random: bool  # Whether another seed could give other outcomes.
    policy_samples: bool

    def __init__(self, task: Task, rows: Row, conditions: int, episodes: int) -> None:
        self.task, self.rows, self.conditions, self.episodes = task, rows, conditions, episodes
        self.row = jax.tree.map(_one_row, rows)
        self.horizon = int(task.horizon) if is_concrete(task.horizon) else None
        if is_concrete(rows.params):
            check_exact(task.params, rows.params, "parameter")
        if self.horizon is not None and is_concrete(task.params):
            self._check_disturbance(self.horizon)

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
                part.check(self.task.env, own, horizon)

    def _scalar_params(self, row: Row) -> Any:
        return jax.tree.map(lambda leaf: None if np.ndim(leaf) else leaf, reset_params(self.task, row))

    @abc.abstractmethod
    def worker(self, device: Any) -> Worker:
        """Compiles what the device needs. Several threads may then call the result at once."""

    @abc.abstractmethod
    def steps(self, conditions: slice, episodes: slice) -> Iterator[dict[str, np.ndarray]]:
        """The same episodes as they unfold. Each item is one step of those still running, a row for each.

        Its fields are `condition`, `episode`, and those of `episode.describe`.
        """

    @abc.abstractmethod
    def identity(self) -> Any:
        """All that decides the outcomes besides `rows`, for `identity.digest`."""

    @property
    def layout(self) -> list[Any]:
        """What else may decide their rounding, in JSON's types."""
        return []

    def adopt(self, layout: list[Any]) -> None:  # noqa: B027
        """Run with the `layout` of an earlier run."""

    def trajectories(self, conditions: slice, episodes: slice) -> dict[str, np.ndarray]:
        """All `steps`, ordered by condition, episode and step."""
        steps, size = [], 0
        for step in self.steps(conditions, episodes):
            steps.append(step)
            if (size := size + sum(values.nbytes for values in step.values())) > _MOST_RECORDED_BYTES:
                raise InputError("The trajectories take more than the limit of 1 GB. Record fewer episodes.")
        joined = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
        order = np.lexsort([joined[name] for name in ("step", "episode", "condition")])
        return {name: values[order] for name, values in joined.items()}

    def block(
        self, conditions: slice, episodes: slice, capacity: int, xp: Any = np, together: int = 1
    ) -> tuple[Row, int]:
        """Rows on one axis, `bundled` and padded to `capacity`, and how many there are."""
        size = extent(conditions, episodes)
        count = math.ceil(size[0] / together) * together * size[1]

        def cut(leaf: Any, like: Any) -> Any:
            leaf = leaf[conditions] if leaf.shape[0] > 1 else leaf
            leaf = leaf[:, episodes] if leaf.shape[1] > 1 else leaf
            flat = bundled(xp.broadcast_to(xp.asarray(leaf, like.dtype), size + like.shape), together, xp)
            return xp.concatenate([flat, xp.zeros((capacity - count, *like.shape), like.dtype)])

        return jax.tree.map(cut, self.rows, self.row), count


def devices() -> list[Any]:
    """All local devices, unless `jax.default_device` has chosen."""
    chosen = jax.config.values["jax_default_device"]
    return jax.local_devices(backend=chosen) if chosen is None or isinstance(chosen, str) else [chosen]


def cut_up(conditions: slice, episodes: slice, across: int, down: int) -> Iterator[tuple[slice, slice]]:
    """Blocks of at most `across` conditions and `down` episodes."""
    for e in range(episodes.start, episodes.stop, down):
        for c in range(conditions.start, conditions.stop, across):
            yield slice(c, min(c + across, conditions.stop)), slice(e, min(e + down, episodes.stop))


def extent(conditions: slice, episodes: slice) -> tuple[int, int]:
    return conditions.stop - conditions.start, episodes.stop - episodes.start


def bundled(table: Any, together: int, xp: Any) -> Any:
    """[conditions, episodes, ...] on one axis, where each episode has `together` conditions side by side."""
    if missing := -len(table) % together:
        table = xp.concatenate([table, table[-1:].repeat(missing, 0)])
    return (
        table.reshape(len(table) // together, together, *table.shape[1:])
        .swapaxes(1, 2)
        .reshape(-1, *table.shape[2:])
    )


def unbundled(rows: Any, size: tuple[int, int], together: int) -> Any:
    """The table of this `size` that `bundled` made `rows` from."""
    groups, episodes, rest = math.ceil(size[0] / together), size[1], rows.shape[1:]
    table = rows[: groups * episodes * together].reshape(groups, episodes, together, *rest).swapaxes(1, 2)
    return table.reshape(groups * together, episodes, *rest)[: size[0]]


def _one_row(leaf: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape[2:], jax.dtypes.canonicalize_dtype(leaf.dtype))
