"""How a job's rows are laid out on a device's lanes."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrobust.core.aliases import Device
from jaxrobust.core.devices import devices, is_accelerator
from jaxrobust.core.effort import Effort
from jaxrobust.core.tracing import equations
from jaxrobust.core.vectors import rewrites_are_on
from jaxrobust.engine import cluster
from jaxrobust.engine.program import Program, has_one_length
from jaxrobust.envs.simulated import simulate_p

_ROWS_PER_LANE = 64  # Lanes idle while a tile's last episodes end; this many rows make that a small loss.
_FEW_ROWS_PER_LANE = 8  # For a small job, which would take longer to pad than to run.
_SHORT_HORIZON = 10  # Steps. Up to here, waiting for all lanes costs less than refilling them one by one.
_TILE_BYTES = 32 << 20  # For a tile's rows and outcomes.
_CPU_LANES, _CPU_LANE_BYTES = 1024, 2 << 20  # About a core's cache.
_CPU_VALUES = 1 << 25  # Computed on a step of all lanes. A heavier step gains nothing from more lanes.
_IDLE_LANES = 48  # On CPU, going through a step's kernels costs about as much as this many more lanes.
_FEW_LANES = 64
_ACCELERATOR_LANES, _ACCELERATOR_LANE_BYTES = 1 << 18, 1 << 30
_ACCELERATOR_ROWS = 1 << 20  # In a tile.
# Values computed on a step of all lanes. So few take no time, and so many fill the device.
_FREE_VALUES, _ACCELERATOR_VALUES, _FEW_ACCELERATOR_LANES = 1 << 28, 1 << 32, 2048
_FREE_LANES = 1 << 14  # Up to here, a light step's time on an accelerator is that of launching its kernels.
_ACCELERATOR_STRIDE, _LONG_STEP_VALUES = 32, 1 << 30  # Beside so long a step, a wait for the host is nothing.
_SIMULATED_LANES, _SIMULATED_ROWS_PER_LANE, _LIGHT_STEP_MICROSECONDS = (64, 288, 1008), 16, 10
_MOST_TOGETHER = 32
_WORTH_SHARING = 1 << 19  # Draws in a job. Fewer are not worth a program for each number of conditions.
_MANY_DRAWS = 8  # On a step.
_WEIGHTS_A_DRAW, _VALUES_A_DRAW = 300, 100  # Each takes about as long as one draw.
_WORK_FOR_LEAST_EFFORT, _WORK_FOR_SOME_EFFORT = 1 << 25, 1 << 33  # Values computed in a job, at most.
_TURNS = 10  # A guess, for a `while_loop`.


class Tiling(NamedTuple):
    """How a tile is laid out. Rounding may depend on it; the random draws never do."""

    width: int  # Lanes.
    capacity: int  # Rows.
    lockstep: bool = False  # Refill only when every lane has ended.
    stride: int = 1  # Steps between looks at who has ended; on a GPU each look waits for the host.
    cpu: bool = True
    together: int = 1  # Conditions that run an episode side by side, and so make its draws once.
    rewritten: bool = True  # Whether a CPU runs the rewrites of `engine/cpu`.
    effort: int = Effort.FULL.value  # Of compiling for a CPU.

    @property
    def is_narrow(self) -> bool:
        """Whether it has so few lanes that vectorising them would take longer than it saves."""
        return self.width <= _FEW_LANES


def choose_tiling(
    program: Program, conditions: int, episodes: int, horizon: int | None, device: Device, lanes: int | None
) -> Tiling:
    """A tiling from a short list, so that most changes in the number of rows compile nothing."""
    cpu, short = not is_accelerator(device), horizon is not None and horizon <= _SHORT_HORIZON
    lockstep = short or has_one_length(program)
    most = _most_lanes(program, lanes) if cpu else _most_accelerator_lanes(program, device)
    steps = conditions * episodes * (horizon or _SHORT_HORIZON)
    # An accelerator draws so fast that sharing a few draws gains nothing, even in lockstep.
    shares = _shares_draws(program, steps, lockstep and cpu)
    together = _even_share(conditions, min(most, _MOST_TOGETHER)) if shares else 1
    rows = _round_up(conditions, together) * episodes
    row_bytes = _bytes([*program.row, *program.outcomes.values()])
    if cpu:
        width, stride, room = _cpu_width(together, most, rows, lockstep), 1, _TILE_BYTES / row_bytes
        per_lane = _ROWS_PER_LANE if rows > 2 * _FEW_ROWS_PER_LANE * width else _FEW_ROWS_PER_LANE
    else:
        share = math.ceil(rows / len(devices()) / cluster.size())
        width = _accelerator_width(together, most, share, _FREE_VALUES / _work(program)[1])
        stride = 1 if short or _waits_anyway(program, width) else _ACCELERATOR_STRIDE
        room = min(max(_TILE_BYTES, _accelerator_bytes(device)) / row_bytes, _ACCELERATOR_ROWS)
        per_lane = min(_floor_power_of_two(share / width), _ROWS_PER_LANE)
    effort = _effort(program, max(rows, width) * (horizon or math.inf)) if cpu else Effort.SOME
    per_lane = min(per_lane, _floor_power_of_two(room / width))
    return Tiling(width, width * per_lane, lockstep, stride, cpu, together, rewrites_are_on(), effort.value)


def around_simulator(rows: int, microseconds: float, device: Device) -> Tiling:
    """For a step that calls out to a simulator, which skips idle lanes.

    There are enough lanes to spread the cost of that call, and few widths, so that a search compiles once.
    The effort is the same for any number of rows, as a robot's episode would magnify its rounding.
    """
    if microseconds > _LIGHT_STEP_MICROSECONDS:
        width, effort = _SIMULATED_LANES[rows > _SIMULATED_LANES[1]], Effort.SOME
    else:  # An idle lane's policy then costs as much as a live one's physics.
        width = max((each for each in _SIMULATED_LANES if 4 * each <= rows), default=_SIMULATED_LANES[0])
        effort = Effort.FULL
    capacity, cpu = width * _SIMULATED_ROWS_PER_LANE, device.platform == "cpu"
    return Tiling(width, capacity, cpu=cpu, rewritten=False, effort=effort.value)


def for_one_tile(tiling: Tiling, conditions: int, episodes: int) -> Tiling:
    """One that holds all rows. Only XLA's threads can then use more cores, and they need more lanes."""
    width, rows = tiling.width, _round_up(conditions, tiling.together) * episodes
    if tiling.cpu and not tiling.is_narrow and rows >= 2 * width:
        evenly = _round_up(_even_share(rows, 8 * width), 16 * tiling.together)
        width = evenly if tiling.lockstep else width * (4 if rows >= 16 * width else 2)
    return tiling._replace(width=width, capacity=_round_up(rows, width))


def _effort(program: Program, steps: float) -> Effort:
    """The least that loses far less time in running than it saves in compiling."""
    (draws, values), weights = _work(program), sum(operand.size for operand in program.operands)
    plain = steps * (values + _VALUES_A_DRAW * draws)
    products = steps * weights * _VALUES_A_DRAW / _WEIGHTS_A_DRAW  # Only the least effort slows these.
    if plain > _WORK_FOR_SOME_EFFORT or not rewrites_are_on():
        return Effort.FULL
    return Effort.SOME if plain + products > _WORK_FOR_LEAST_EFFORT else Effort.LEAST


def _most_lanes(program: Program, wanted: int | None) -> int:
    fitting = min(_CPU_LANE_BYTES / _bytes(program.lane), max(_CPU_VALUES / _work(program)[1], _FEW_LANES))
    return min(wanted or _floor_power_of_two(fitting), _CPU_LANES)


def _cpu_width(together: int, most: int, rows: int, lockstep: bool) -> int:
    widths = [min(4**n, most) for n in range(2, 10)]
    if together > 1:
        widths = [together << n for n in range(most.bit_length()) if together << n <= 1.5 * most]
    share = rows / 2  # Leaves rows for a second core.
    if lockstep:
        return min(widths, key=lambda width: math.ceil(share / width) * (width + _IDLE_LANES))
    return max((width for width in widths if width <= share), default=widths[0])


def _accelerator_bytes(device: Device) -> int:
    """Two tiles are in flight, each with its lanes twice over, its rows and its outcomes."""
    return (device.memory_stats() or {}).get("bytes_limit", 8 * _ACCELERATOR_LANE_BYTES) // 8


def _most_accelerator_lanes(program: Program, device: Device) -> int:
    lane_bytes = _bytes(program.lane) + 2 * _largest_intermediate(program.stages[1].code.jaxpr)
    filling = max(_ACCELERATOR_VALUES / _work(program)[1], _FEW_ACCELERATOR_LANES)
    return _floor_power_of_two(min(_accelerator_bytes(device) / lane_bytes, filling, _ACCELERATOR_LANES))


def _accelerator_width(together: int, most: int, rows: int, free: float) -> int:
    """Few widths where idle lanes are free, as each takes seconds to compile. Beyond, under a fifth idle."""
    if rows <= min(_FREE_LANES, most, 4 ** max(int(math.log(max(free, 1), 4)), 4)):
        return _round_up(min(next(4**n for n in itertools.count(4) if 4**n >= rows), most), together)
    even = _even_share(rows, most)
    return _round_up(_round_up(even, _floor_power_of_two(even / 4)), together)


def _waits_anyway(program: Program, width: int) -> bool:
    """Whether a step waits for the host itself, or is so long that a wait after each costs nothing."""
    names = {each.primitive.name for each in equations(program.stages[1].code.jaxpr)}
    has_loop = bool(names & {"while", simulate_p.name})  # A simulator's solver is one.
    return program.calls_python or has_loop or width * _work(program)[1] > _LONG_STEP_VALUES


def _shares_draws(program: Program, steps: int, lockstep: bool) -> bool:
    """Conditions that share an episode's draws wait for the longest of them, so the draws must matter."""
    (draws, values), weights = _work(program), sum(operand.size for operand in program.operands)
    if program.calls_python:  # Which takes far longer than any draws.
        return False
    rest = weights / _WEIGHTS_A_DRAW + values / _VALUES_A_DRAW
    return draws * steps >= _WORTH_SHARING and (lockstep or draws >= max(_MANY_DRAWS, rest))


@functools.lru_cache(maxsize=256)
def _work(program: Program) -> tuple[int, int]:
    """About how many random words a lane draws on a step, and how many other values it computes."""

    def count(jaxpr: Any) -> np.ndarray:
        total = np.zeros(2, int)
        for equation in jaxpr.eqns:
            name = equation.params.get("name")
            sizes = [v.aval.size for v in equation.outvars if hasattr(v.aval, "size")]
            inner = list(core.jaxprs_in_params(equation.params))
            if equation.primitive.name == "random_bits" or name == "threefry":
                total[0] += sizes[0]
            elif inner and name != "to_normal":
                turns = _TURNS if equation.primitive.name == "while" else equation.params.get("length", 1)
                total += turns * sum(map(count, inner))
            else:
                total[1] += sum(sizes)
        return total

    step = program.stages[1].code.jaxpr
    return tuple(count(dce_jaxpr(step, [True] * len(step.outvars))[0]).tolist())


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


def _even_share(count: int, most: int) -> int:
    return math.ceil(count / math.ceil(count / most))


def _round_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def _floor_power_of_two(x: float) -> int:
    return 1 << int(math.log2(max(x, 1)))
