"""Elementwise arithmetic in a form that fills a CPU's vector units.

Like the rewrites in `engine/cpu`, it changes values by rounding at most, and
`JAXROBUST_CPU_REWRITES=0` turns it off.
"""

import collections
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrobust.core.aliases import Array, Tree
from jaxrobust.core.errors import unknown
from jaxrobust.core.tracing import unchanged

SWITCH = "JAXROBUST_CPU_REWRITES"
KNOWN_RELEASES = [(0, 11)]  # Of JAX, for what leans on XLA's internals.
_MOST_ARRAYS = (
    240  # That a loop reads and writes. Near 250, LLVM takes them all to overlap, and stays scalar.
)

# π/2 as a sum of parts so short that their products with a quadrant number below 4096 are exact.
_HALF_PI = (1.5703125, 4.837512969970703e-4, 7.549533620476723e-8, 2.5633440682570896e-12)
MOST_QUADRANTS = 4095
# Taylor coefficients in r², highest first. On |r| ≤ π/4 the next terms are far below rounding.
_SINE = (1 / 362880, -1 / 5040, 1 / 120, -1 / 6)
_COSINE = (-1 / 3628800, 1 / 40320, -1 / 720, 1 / 24, -1 / 2, 1.0)


def rewrites_are_on() -> bool:
    if (value := os.environ.get(SWITCH, "").strip() or "1") not in ("0", "1"):
        raise unknown(f"value of {SWITCH}", value, ["0", "1"])
    return value == "1"


def sine(x: jax.Array, quarter_turns: int = 0) -> jax.Array:
    """Of a float32 within `MOST_QUADRANTS`. XLA's own calls the C library for each element."""
    quadrant = jnp.rint(x * (2 / np.pi))
    r = functools.reduce(lambda rest, part: rest - quadrant * part, _HALF_PI, x)
    turns = quadrant.astype(jnp.int32) + quarter_turns
    odd, even = r + r * (r * r) * polynomial(_SINE, r * r), polynomial(_COSINE, r * r)
    value = jnp.where(turns & 1, even, odd)
    value = jnp.where(turns & 2, -value, value)
    return value if quarter_turns else jnp.where(x == 0, x, value)  # The sine of −0 is −0.


def sine_and_cosine(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return (sine(x), sine(x, 1)) if x.dtype == jnp.float32 else (jnp.sin(x), jnp.cos(x))


def in_few_loops(function: Callable[..., Tree], *arguments: Tree) -> Tree:
    """A function of scalars, on arrays [lanes], in as few loops as a CPU can vectorise.

    XLA gives each result of elementwise code a loop of its own, which computes again what the results share.
    """
    leaves, structure = jax.tree.flatten(arguments)
    scalars = jax.tree.unflatten(structure, [jax.ShapeDtypeStruct((), x.dtype) for x in leaves])
    closed, output = jax.make_jaxpr(function, return_shape=True)(*scalars)
    jaxpr, _ = dce_jaxpr(closed, [True] * len(closed.out_avals), instantiate=True)
    values = dict(zip(jaxpr.invars, leaves, strict=True))
    for equations, inputs, outputs in _stretches(jaxpr):
        values.update(
            zip(
                outputs,
                _one_loop(equations, {v: values[v] for v in inputs}, outputs, len(leaves[0])),
                strict=True,
            )
        )
    results = [
        jnp.full_like(leaves[0], v.val) if isinstance(v, core.Literal) else values[v] for v in jaxpr.outvars
    ]
    return jax.tree.unflatten(jax.tree.structure(output), results)


def _stretches(jaxpr: Any) -> Iterator[tuple[list[Any], list[Any], list[Any]]]:
    """Runs of equations with their inputs and outputs, each as long as `_MOST_ARRAYS` allows."""
    operands = [[v for v in equation.invars if not isinstance(v, core.Literal)] for equation in jaxpr.eqns]
    last_use = {v: number for number, each in enumerate(operands) for v in each}
    last_use |= {v: len(operands) for v in jaxpr.outvars if not isinstance(v, core.Literal)}
    first = 0
    while first < len(operands):
        inputs, made = dict[Any, None](), dict[Any, None]()
        for number in range(first, len(operands)):
            inputs |= {v: None for v in operands[number] if v not in made}
            made |= dict.fromkeys(jaxpr.eqns[number].outvars)
            for v in operands[number]:
                if last_use[v] == number:
                    made.pop(v, None)
            if 2 * len(inputs) > _MOST_ARRAYS:
                break
            others = sum(v.aval.dtype.kind != "f" for v in made)
            if len(inputs) + max(len(inputs) + others, len(made)) <= _MOST_ARRAYS:
                longest = number + 1, list(inputs), list(made)
        yield jaxpr.eqns[first : longest[0]], *longest[1:]
        first = longest[0]


def _one_loop(equations: list[Any], inputs: dict[Any, Array], outputs: list[Any], lanes: int) -> list[Array]:
    """XLA keeps the body of a reduction whole. This one reduces two copies of the inputs, and ignores what it
    has so far. That holds only for a CPU, which goes through the copies in order.
    """
    # A reduction has a result for each operand, of the same dtype. Spare operands are constants.
    operands, places, free = list(inputs.values()), [], collections.defaultdict(list)
    for place, operand in enumerate(operands):
        free[operand.dtype].append(place)
    for dtype in [v.aval.dtype for v in outputs]:
        places.append(free[dtype].pop() if free[dtype] else len(operands))
        operands += [jnp.zeros(lanes, dtype)] * (places[-1] == len(operands))

    def body(_: Any, scalars: list[Array]) -> list[Array]:
        values = dict(zip(inputs, scalars, strict=False))
        for equation in equations:
            given = [v.val if isinstance(v, core.Literal) else values[v] for v in equation.invars]
            values.update(zip(equation.outvars, unchanged(equation, *given), strict=True))
        computed = {place: values[v] for place, v in zip(places, outputs, strict=True)}
        return [computed.get(place, scalar) for place, scalar in enumerate(scalars)]

    copies, zeros = [lax.broadcast(x, (2,)) for x in operands], [np.zeros((), x.dtype) for x in operands]
    # The compiler takes exponential time to prune a reduction's unused results, so the barrier uses them all.
    results = lax.optimization_barrier(lax.reduce(copies, zeros, body, (0,)))
    return [results[place] for place in places]


def polynomial(coefficients: tuple[float, ...], x: jax.Array) -> jax.Array:
    return functools.reduce(lambda total, c: total * x + c, coefficients[1:], jnp.float32(coefficients[0]))
