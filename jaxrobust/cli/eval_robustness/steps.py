"""The episodes step by step, in blocks of bounded size and in the order of eval_results.csv."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrobust.cli.eval_robustness.conditions import Condition
from jaxrobust.core.outcomes import Outcomes, runs
from jaxrobust.engine.job import PLACE

# The signals by their names in the tables, and the fields of a step that hold them.
_SOURCES = {
    "observation": "next_observation",
    "cost": "reward",
    "reference": "info.reference",
    "reference_error": "info.reference_error",
}
_BLOCK_VALUES = 1 << 23  # If every episode lasts to the horizon.


class Steps(NamedTuple):
    """Whole episodes of one condition, with a row for each step."""

    position: int
    episode: np.ndarray
    step: np.ndarray
    signals: dict[str, np.ndarray]  # Each [rows, channels].
    outcomes: Outcomes  # With a row for each episode.


def channel_counts(conditions: Sequence[Condition]) -> dict[str, int]:
    """The most channels that each signal has. A wrapper may add a reference that the baseline lacks."""
    every = [condition.plan.jobs[0].fields for condition in conditions]
    return {name: max(sum(x.size for x in _parts(fields, name)) for fields in every) for name in _SOURCES}


def all_steps(conditions: Sequence[Condition], counts: Mapping[str, int]) -> Iterator[Steps]:
    for first, group in [(n, each.group) for n, each in enumerate(conditions) if each.index == 0]:
        room = max(_BLOCK_VALUES // (int(group.setup.horizon) * (sum(counts.values()) + len(PLACE))), 1)
        for block in runs(len(group.conditions), group.cases.count, room):
            steps, outcomes = group.record(
                *block, keep=lambda field: field.startswith(tuple(_SOURCES.values()))
            )
            for number, index in enumerate(range(block[0].start, block[0].stop)):
                rows = slice(*np.searchsorted(steps["condition"], [index, index + 1]))
                own = {name: values[rows] for name, values in steps.items()}
                signals = {name: _channels(_parts(own, name), len(own["step"])) for name in _SOURCES}
                ended = {name: values[number] for name, values in outcomes.items()}
                yield Steps(first + index, own["episode"], own["step"], signals, ended)


def _parts(fields: Mapping[str, Any], signal: str) -> list[Any]:
    return [x for field, x in fields.items() if f"{field}.".startswith(f"{_SOURCES[signal]}.")]


def _channels(parts: list[np.ndarray], rows: int) -> np.ndarray:
    """A dict's entries, and an array's elements, one after another."""
    joined = np.concatenate([x.reshape(rows, -1) for x in parts] or [np.zeros((rows, 0), np.float32)], 1)
    return joined.astype(np.int8) if joined.dtype == bool else joined
