"""An episode as a script that any member can play again, and the course that it takes."""

import copy
import itertools
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrobust.envs.host.member import Member

Script = list[tuple[str, tuple[Any, ...]]]  # Methods of a member, with their arguments.

_SLIGHT = 0.02  # A difference that the order of a solver's contacts can make within one step.


class Mark(NamedTuple):
    """What one reset or step gave."""

    digest: int
    size: float

    @classmethod
    def of(cls, observation: Any, *signals: Any) -> "Mark":
        values = np.concatenate([*leaves_of(observation), *signals], axis=None, dtype=float)
        size = float(np.abs(values).sum())
        return cls(zlib.crc32(values.data), size if math.isfinite(size) else 0)


Course = list[Mark]


def leaves_of(observation: Any) -> Iterator[np.ndarray]:
    if isinstance(observation, Mapping):
        observation = tuple(observation[name] for name in sorted(observation))
    if isinstance(observation, tuple):
        yield from (leaf for part in observation for leaf in leaves_of(part))
    elif observation is not None:
        yield np.asarray(observation)


def own_copy(action: Any) -> Any:
    """An environment may change the one that it is given."""
    return action.copy() if isinstance(action, np.ndarray | np.generic) else copy.deepcopy(action)


def playing(member: Member, script: Script) -> Iterator[tuple[Any, ...]]:
    """The observation and signals of each reset and step, until the episode ends."""
    for method, arguments in script:
        try:
            answer = getattr(member, method)(*map(own_copy, arguments))
        except Exception:
            if method != "step":
                raise
            return  # It may refuse a random action, such as one that it has masked.
        if method == "reset":
            yield (answer,)
        elif method == "step":
            yield answer[:4]
            if answer[2] or answer[3]:
                return


def play(member: Member, script: Script, after_each: Callable[[], Any] = lambda: None) -> Course:
    course = []
    for answer in playing(member, script):
        course.append(Mark.of(*answer))
        after_each()
    return course


def play_beside(member: Member, script: Script, neighbour: Member, other: Script) -> Course:
    """The course of `script` when each of its steps is followed by one of the neighbour's."""
    turns = itertools.zip_longest(playing(member, script), playing(neighbour, other))
    return [Mark.of(*answer) for answer, _ in turns if answer]


def random_script(space: Any, seed: int, steps: int) -> Script:
    space = copy.deepcopy(space)
    space.seed(seed)
    return [("reset", (seed,)), *(("step", (space.sample(),)) for _ in range(steps))]


def part_slightly(first: Sequence[Mark], second: Sequence[Mark]) -> bool:
    """Whether the first difference between two courses, if any, is of the size of a numerical one."""
    one, other = next((pair for pair in zip(first, second, strict=False) if pair[0] != pair[1]), (None, None))
    return not (one and other) or abs(one.size - other.size) <= _SLIGHT * one.size
