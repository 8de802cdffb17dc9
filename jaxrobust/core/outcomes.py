"""The table that the engine fills and results summarise, and how it is cut into blocks."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxrobust.core.errors import InputError, unknown

_SIDES = {"lower": 1, "higher": -1}
SATURATES = "saturates"  # Said of one whose harm stops growing, as the actions have left the action space.
NO_EFFECT = "no effect"  # Said of a disturbance that left every episode step for step as it was.

Outcomes = dict[str, np.ndarray]  # Each [conditions, episodes, ...].
Block = tuple[slice, slice]  # Some conditions and some episodes.
Reader = Callable[[slice, slice], Outcomes]  # The finished outcomes of a block.


@dataclasses.dataclass(frozen=True)
class Design:
    """How a group's episodes were chosen, which decides its intervals. By default, independently."""

    repeats: int = 1  # Runs of this many consecutive episodes share a start or a stratum.
    replicates: int = 1  # The episodes are this many independent quasi-random samples, end to end.
    weights: Any = None  # [episodes], for a weighted mean.
    paired: bool = True  # Whether an episode meets the same start and draws in every condition.


def cut_up(conditions: slice, episodes: slice, across: int, down: int) -> Iterator[Block]:
    """Blocks of at most `across` conditions and `down` episodes."""
    for e in range(episodes.start, episodes.stop, down):
        for c in range(conditions.start, conditions.stop, across):
            yield slice(c, min(c + across, conditions.stop)), slice(e, min(e + down, episodes.stop))


def runs(conditions: int, episodes: int, size: int) -> Iterator[Block]:
    """Blocks of at most `size` rows, in the order of a table that goes by condition and then by episode."""
    across = max(size // episodes, 1)
    for first in range(0, conditions, across):
        yield from cut_up(slice(first, min(first + across, conditions)), slice(0, episodes), across, size)


def extent(conditions: slice, episodes: slice) -> tuple[int, int]:
    return conditions.stop - conditions.start, episodes.stop - episodes.start


def reader_of(outcomes: Outcomes) -> Reader:
    return lambda *block: {name: values[block] for name, values in outcomes.items()}


def within(outer: Block, other: Block) -> tuple[slice, ...]:
    """Where `other` overlaps `outer`, counted from the corner of `outer`."""
    pairs = zip(outer, other, strict=True)
    return tuple(slice(max(b.start - a.start, 0), min(a.stop, b.stop) - a.start) for a, b in pairs)


def sign_of(worse: Any) -> int:
    """The factor that makes lower values worse."""
    if not isinstance(worse, str) or worse not in _SIDES:
        raise InputError(*unknown("side", worse, _SIDES).args, about="worse")
    return _SIDES[worse]
