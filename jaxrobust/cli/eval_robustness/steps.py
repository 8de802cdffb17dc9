"""The episodes step by step, in blocks of bounded size and in the order of eval_results.csv."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrobust.cli.eval_robustness.conditions import Condition
from jaxrobust.engine.episode import RUNNING
from jaxrobust.engine.host import OUTCOME, HostJob
from jaxrobust.engine.job import Job, Outcomes

# The signals by their names in the tables, and the fields of a step that hold them.
_SOURCES = {
    "observation": "next_observation",
    "cost": "reward",
    "reference": "info.reference",
    "reference_error": "info.reference_error",
}
OUTCOMES: tuple[str, ...] = ("episode_return", "length", "ending")
_BLOCK_VALUES = 1 << 23  # If every episode lasts to the horizon.
_PLACE = ("condition", "episode", "step")


class Steps(NamedTuple):
    """Whole episodes of one condition, with a row for each step."""

    position: int
    episode: np.ndarray
    step: np.ndarray
    signals: dict[str, np.ndarray]  # Each [rows, channels].
    outcomes: Outcomes  # With a row for each episode. Only the host's steps have them.


def channel_counts(conditions: Sequence[Condition]) -> dict[str, int]:
    """The most channels that each signal has. A wrapper may add a reference that the baseline lacks."""
    firsts = []
    for job in dict.fromkeys(condition.job for condition in conditions):
        steps: Any = job.steps(slice(0, 1), slice(0, 1))
        with contextlib.closing(steps):
            firsts.append(_signals(next(steps)))
    return {name: max(first[name].shape[1] for first in firsts) for name in _SOURCES}


def all_steps(conditions: Sequence[Condition], counts: Mapping[str, int]) -> Iterator[Steps]:
    for job, neighbours in itertools.groupby(enumerate(conditions), lambda item: item[1].job):
        positions = {condition.index: position for position, condition in neighbours}
        room = max(_BLOCK_VALUES // (int(job.task.horizon) * (sum(counts.values()) + len(_PLACE))), 1)
        across, stop = max(room // job.episodes, 1), max(positions) + 1
        for first, start in itertools.product(
            range(min(positions), stop, across), range(0, job.episodes, room)
        ):
            block = slice(first, min(first + across, stop)), slice(start, min(start + room, job.episodes))
            yield from _block(job, *block, positions)


def _block(job: Job, conditions: slice, episodes: slice, positions: Mapping[int, int]) -> Iterator[Steps]:
    # What a host environment draws may escape the seed, so its outcomes must come from these very steps.
    kept = OUTCOMES if isinstance(job, HostJob) else ()
    fields = {name: name for name in _PLACE} | {name: OUTCOME + name for name in kept}
    steps = job.steps(conditions, episodes)
    parts = [{name: step[field] for name, field in fields.items()} | _signals(step) for step in steps]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.lexsort([columns[name] for name in reversed(_PLACE)])
    for rows in np.split(order, np.flatnonzero(np.diff(columns["condition"][order])) + 1):
        last = rows[columns["ending"][rows] != RUNNING] if kept else rows
        yield Steps(
            positions[columns["condition"][rows[0]]],
            columns["episode"][rows],
            columns["step"][rows],
            {name: columns[name][rows] for name in _SOURCES},
            {name: columns[name][last] for name in kept},
        )


def _signals(step: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A dict's entries, and an array's elements, are channels one after another."""
    signals, rows = {}, len(step["step"])
    for name, source in _SOURCES.items():
        parts = [x.reshape(rows, -1) for field, x in step.items() if f"{field}.".startswith(f"{source}.")]
        joined = np.concatenate(parts, axis=1) if parts else np.zeros((rows, 0), np.float32)
        signals[name] = joined.astype(np.int8) if joined.dtype == bool else joined
    return signals
