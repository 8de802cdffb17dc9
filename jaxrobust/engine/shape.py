"""How a job's rows are laid out on a device's lanes."""

import functools
import math
from typing import Any, NamedTuple

from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrobust.engine.program import Program, has_one_length
from jaxrobust.engine.tracing import equations

_ROWS_PER_LANE = 64  # Lanes idle while a tile's last episodes end; this many rows make that a small loss.
_SHORT_HORIZON = 10  # Steps. Up to here, waiting for all lanes costs less than refilling them one by one.
_TILE_BYTES = 32 << 20  # For a tile's rows and outcomes.
_CPU_WIDTHS, _CPU_LANE_BYTES = (16, 64, 256, 1024), 2 << 20  # The lanes fill about a core's cache.
_IDLE_LANES = 48  # On CPU, going through a step's kernels costs about as much as this many more lanes.
_FEW_LANES = 64
_ACCELERATOR_LANES, _ACCELERATOR_LANE_BYTES = 1 << 18, 1 << 30
_ACCELERATOR_STRIDE = 8
_MANY_DRAWS = 1 << 23  # In a job. Sharing fewer is not worth a program for each number of conditions.


class Shape(NamedTuple):
    """How a tile is laid out. Rounding may depend on it; the random draws never do."""

    width: int  # Lanes.
    capacity: int  # Rows.
    lockstep: bool = False  # Refill only when every lane has ended.
    stride: int = 1  # Steps between looks at who has ended; on a GPU each look waits for the host.
    cpu: bool = True
    together: int = 1  # Conditions that run the same episodes in lockstep, and so make their draws once.

    @property
    def grain(self) -> tuple[int, int]:
        """The conditions and episodes that rows come in multiples of."""
        return (self.together, self.width // self.together) if self.together > 1 else (1, 1)

    @property
    def is_narrow(self) -> bool:
        """Whether it has so few lanes that vectorising them would take longer than it saves."""
        return self.width <= _FEW_LANES


def choose_shape(
    program: Program, conditions: int, episodes: int, horizon: int | None, device: Any, lanes: int | None
) -> Shape:
    """A shape from a short list, so that most changes in the number of rows compile nothing."""
    cpu, rows, step = device.platform == "cpu", conditions * episodes, program.stages[1].code.jaxpr
    short = horizon is not None and horizon <= _SHORT_HORIZON
    lockstep = short or has_one_length(program)
    if cpu:
        budget = _TILE_BYTES
        most = lanes or _floor_power_of_two(_CPU_LANE_BYTES / _bytes(program.lane))
        most, width = min(most, _CPU_WIDTHS[-1]), _cpu_width(rows / 2, lockstep)  # Half for a second core.
    else:
        # Two tiles are in flight, each with its lanes twice over, its rows and its outcomes.
        budget = (device.memory_stats() or {}).get("bytes_limit", 8 * _ACCELERATOR_LANE_BYTES) // 8
        most = _floor_power_of_two(budget / (_bytes(program.lane) + 2 * _largest_intermediate(step)))
        most, width = min(most, _ACCELERATOR_LANES), 4 ** math.ceil(math.log(max(rows, 256), 4))
    width, together = min(width, most), 1
    if lockstep and min(conditions, most) > 1 and rows * (horizon or 1) * _draws(program) >= _MANY_DRAWS:
        together, across = _grid(conditions, math.ceil(episodes / 2) if cpu else episodes, most)
        width = together * across
    row_bytes = _bytes([*program.row, *program.outcomes.values()])
    per_lane = min(_ROWS_PER_LANE, _floor_power_of_two(max(_TILE_BYTES, budget) / row_bytes / width))
    return Shape(width, width * per_lane, lockstep, 1 if cpu or short else _ACCELERATOR_STRIDE, cpu, together)


def for_one_tile(shape: Shape, conditions: int, episodes: int) -> Shape:
    """The shape that holds all rows. Only XLA's threads can then use more cores, and they need more lanes."""
    if shape.cpu and shape.width > _CPU_WIDTHS[-2]:
        shape = shape._replace(
            width=shape.width * min(_floor_power_of_two(episodes * conditions / 4 / shape.width), 4)
        )
    rows = math.prod(map(_round_up, (conditions, episodes), shape.grain))
    return shape._replace(capacity=_round_up(rows, shape.width))


def _cpu_width(rows: float, lockstep: bool) -> int:
    if lockstep:
        return min(_CPU_WIDTHS, key=lambda width: math.ceil(rows / width) * (width + _IDLE_LANES))
    return max((width for width in _CPU_WIDTHS if width <= rows), default=_CPU_WIDTHS[0])


def _grid(conditions: int, episodes: int, most: int) -> tuple[int, int]:
    """Conditions × episodes on about `most` lanes, with few to spare and whole vectors of episodes."""
    across = min(max(_floor_power_of_two(1.5 * most / conditions), 16), most // 2)
    across = _even_share(episodes, across) if episodes < 8 * across else across
    return _even_share(conditions, int(1.5 * most / across)), across


def _even_share(count: int, most: int) -> int:
    return math.ceil(count / math.ceil(count / most))


@functools.lru_cache(maxsize=256)
def _draws(program: Program) -> int:
    """How many random words a lane draws on a step."""
    step = program.stages[1].code.jaxpr
    return sum(
        equation.outvars[0].aval.size
        for equation in equations(dce_jaxpr(step, [True] * len(step.outvars))[0])
        if equation.primitive.name == "random_bits" or equation.params.get("name") == "threefry"
    )


def _bytes(leaves: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)


def _largest_intermediate(jaxpr: Any) -> int:
    """Bytes of the largest array that one lane computes, such as a hidden layer. Weights are shared."""
    shared, largest = {*jaxpr.constvars, *jaxpr.invars}, 0
    for equation in jaxpr.eqns:
        rearranges = equation.primitive.name in ("transpose", "reshape", "convert_element_type")
        if rearranges and any(equation.invars[0] is variable for variable in shared):
            shared.update(equation.outvars)
            continue
        inner = map(_largest_intermediate, core.jaxprs_in_params(equation.params))
        sizes = [_bytes([v.aval]) for v in equation.outvars if hasattr(v.aval, "size")]
        largest = max(largest, *sizes, *inner, 0)
    return largest


def _round_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def _floor_power_of_two(x: float) -> int:
    return 1 << int(math.log2(max(x, 1)))
