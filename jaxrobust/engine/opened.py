"""Exporting an episode that calls out to a simulator. StableHLO cannot hold such a call.

So each stage is opened there: it gives the call's operands, and takes its results as arguments.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Leaves
from jaxrobust.core.devices import devices
from jaxrobust.core.effort import compiler_options
from jaxrobust.core.outcomes import Outcomes
from jaxrobust.core.tracing import Code, interpret, unchanged
from jaxrobust.engine.program import Program
from jaxrobust.engine.serial import arguments_of, constants_of, from_bytes, stored_form, typed
from jaxrobust.engine.tile import Loop, has_ended, idle_past
from jaxrobust.engine.tiling import Tiling
from jaxrobust.envs.simulated import Kernel, simulate_p


@functools.lru_cache(maxsize=128)
def export(
    program: Program, tiling: Tiling, code: Code, kernels: tuple[Kernel, ...], settings: Hashable
) -> tuple[list[np.ndarray], list[list[int]]]:
    """The start, the step, its description and the end, and the kernels that the first two call.

    They have the table's width, since another would round differently. Only the first lane runs.
    """
    loop = Loop(program, tiling)

    def stage(number: int, operands: Leaves, values: Any) -> Any:
        return loop.over_lanes(list(typed(operands, program.operands)))[number](values)

    def begin(operands: Leaves, row: Leaves) -> Any:
        return idle_past(1, jnp.arange(tiling.width), stage(0, operands, row))

    def describe(operands: Leaves, constants: Leaves, lanes: Any) -> Any:
        fixed = (
            list(typed(constants, constants_of(code))),
            *list(typed(operands, program.operands))[: program.shared],
        )
        return jax.vmap(lambda lane: code(*fixed, *loop.unpack(lane)))(lanes)

    operands, constants = list(map(stored_form, program.operands)), list(map(stored_form, constants_of(code)))
    rows, lanes = (
        [jax.ShapeDtypeStruct((tiling.width, *x.shape), x.dtype) for x in program.row],
        loop.empty().lanes,
    )
    stages = [
        _opened(begin, operands, rows),
        _opened(functools.partial(stage, 1), operands, lanes),
        _opened(describe, operands, constants, lanes),
        _opened(functools.partial(stage, 2), operands, lanes),
    ]
    return [each for each, _ in stages], [list(map(kernels.index, called)) for _, called in stages[:2]]


def play(
    programs: Sequence[np.ndarray],
    operands: Leaves,
    constants: Leaves,
    fields: list[str],
    called: list[list[Kernel]],
    row: Leaves,
    effort: int,
) -> tuple[Outcomes, list[Outcomes]]:
    """One row's outcomes and its steps."""
    begin, step, describe, finish = (_Stage(program.tobytes(), effort) for program in programs)
    operands = list(map(from_bytes, operands, describe.arguments[1]))
    constants = list(map(from_bytes, constants, describe.arguments[2]))
    rows = [
        jnp.broadcast_to(jnp.asarray(x, to.dtype), to.shape)
        for x, to in zip(row, begin.arguments[2], strict=True)
    ]
    (lanes, _), steps = begin.run(called[0], operands, rows), []
    while not has_ended(lanes)[0]:
        after, answers = step.run(called[1], operands, lanes)
        values = describe.call(answers, operands, constants, lanes)[0]
        steps.append({name: np.asarray(x)[:1] for name, x in zip(fields, values, strict=True)})
        lanes = after
    return {name: np.asarray(x)[:1] for name, x in finish.run([], operands, lanes)[0].items()}, steps


def _opened(function: Callable[..., Any], *like: Any) -> tuple[np.ndarray, list[Kernel]]:
    closed, output = jax.make_jaxpr(function, return_shape=True)(*like)
    calls = [equation for equation in closed.eqns if equation.primitive is simulate_p]

    def run(answers: list[Leaves], *arguments: Any) -> Any:
        requests: list[Leaves] = []

        def rule(equation: Any, *operands: Any) -> Sequence[Any]:
            if equation.primitive is not simulate_p:
                return unchanged(equation, *operands)
            requests.append(list(operands))
            return answers[len(requests) - 1]

        results = interpret(closed, jax.tree.leaves(arguments), rule)
        return jax.tree.unflatten(jax.tree.structure(output), results), requests

    answers = [[stored_form(variable.aval) for variable in call.outvars] for call in calls]
    exported = jax.export.export(jax.jit(run), platforms=["cpu", "cuda", "tpu"])(answers, *like)
    return np.frombuffer(exported.serialize(), np.uint8), [call.params["kernel"] for call in calls]


class _Stage:
    def __init__(self, program: bytes, effort: int) -> None:
        exported = jax.export.deserialize(bytearray(program))
        self.arguments = arguments_of(exported)
        self.call = jax.jit(exported.call, compiler_options=compiler_options(devices()[0].platform, effort))

    def run(self, kernels: Sequence[Kernel], *arguments: Any) -> tuple[Any, list[Leaves]]:
        """Each pass finds the operands of one more call."""
        answers = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), self.arguments[0])
        for number, kernel in enumerate(kernels):
            answers[number] = simulate_p.bind(*self.call(answers, *arguments)[1][number], kernel=kernel)
        return self.call(answers, *arguments)[0], answers
