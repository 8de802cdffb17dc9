"""An episode traced into three flat functions, which know nothing of environments or policies."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxrobust.core.aliases import Array, Leaves
from jaxrobust.core.courses import COURSE
from jaxrobust.core.tracing import Code, equations

SHARED = ("root", "policy_root", "horizon", "params", "policy")  # The parts of a task that are operands.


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
    def operands(self) -> Sequence[Array]:
        jaxprs = [stage.code.jaxpr for stage in self.stages]
        variables = jaxprs[0].invars[: self.shared] + [v for jaxpr in jaxprs for v in jaxpr.constvars]
        return [variable.aval for variable in variables]

    @property
    def row(self) -> Sequence[Array]:
        return [variable.aval for variable in self.stages[0].code.jaxpr.invars[self.shared :]]

    @property
    def lane(self) -> Sequence[Array]:
        return [variable.aval for variable in self.stages[0].code.jaxpr.outvars]

    @property
    def outcomes(self) -> dict[str, Array]:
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
    """What the columns read, along with the lane leaves whose names start as in `also`.

    The digest of an episode's course is no column here, as it reads even what has no effect.
    """
    live = np.array(program.stages[2].code.reads([name != COURSE for name in program.columns]))
    live[program.shared :] |= [name.startswith(also) for name in program.names]
    return _sources(program, live)


@functools.lru_cache(maxsize=256)
def has_one_length(program: Program) -> bool:
    """Whether all valid episodes end on the same step, as neither their rows nor any draw has a say."""
    over = np.array([False] * program.shared + [name == "over" for name in program.names])
    sources = _sources(program, over, through_ending=False)
    return not any(sources.row) and not any(sources.shared[: SHARED.index("horizon")])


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
