"""Functions compared by what they compute.

Code is compiled only when its trace differs, so a new lambda or an equal environment compiles nothing.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrobust.draws import is_key

# Calls whose meaning is their body's. Their other parameters are new objects on every trace.
_BODY_OF = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_COMPARED_BY_VALUE = 1024  # Elements. Larger constants inside an inner `jit` are compared by identity.


class Code:
    """A jaxpr that equals any other with the same computation."""

    def __init__(self, jaxpr: core.Jaxpr) -> None:
        self.jaxpr = jaxpr
        self._structure = _structure(jaxpr)
        self._hash = hash(self._structure)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self._structure == other._structure

    def __call__(self, constants: Sequence[Any], *arguments: Any) -> list[jax.Array]:
        return jax.core.eval_jaxpr(self.jaxpr, constants, *arguments)

    def reads(self, outputs: Sequence[bool]) -> list[bool]:
        """Which arguments the chosen outputs depend on."""
        return dce_jaxpr(self.jaxpr, list(outputs))[1][-len(self.jaxpr.invars) :]


class Traced(NamedTuple):
    code: Code
    constants: list[Any]  # The arrays that the function closed over.
    output: Any  # Shapes and dtypes, in the function's own structure.


def trace(function: Callable[..., Any], *arguments: Any) -> Traced:
    """Trace `function` with matrix products in full precision, which is not every device's default."""
    with jax.default_matmul_precision(matmul_precision()):
        # The lambda is new, so JAX cannot answer from its own cache.
        closed, output = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*arguments)
    return Traced(Code(closed.jaxpr), list(closed.consts), output)


def matmul_precision() -> str:
    return jax.config.values["jax_default_matmul_precision"] or "highest"


def body_of(equation: core.JaxprEqn) -> Any:
    """The closed jaxpr that `equation` merely calls, if it is such a call."""
    name = _BODY_OF.get(equation.primitive.name)
    return name and equation.params[name]


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """All of them, those inside calls, branches and loops too."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def listing(jaxpr: core.Jaxpr, literal: Callable[[Any], Any]) -> tuple[Any, list[tuple[Any, Any, Any]], Any]:
    """Its input types, its (primitive, parameters, operands) and its outputs, with variables by number."""
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    numbers = {variable: number for number, variable in enumerate(inputs)}

    def named(atoms: Sequence[Any]) -> Hashable:
        return tuple(literal(atom) if isinstance(atom, core.Literal) else numbers[atom] for atom in atoms)

    operations = []
    for equation in jaxpr.eqns:
        parameters = body_of(equation) or sorted(equation.params.items())
        operations.append((equation.primitive, parameters, named(equation.invars)))
        for variable in equation.outvars:
            numbers[variable] = len(numbers)
    return tuple(variable.aval for variable in inputs), operations, named(jaxpr.outvars)


def _structure(jaxpr: core.Jaxpr) -> Hashable:
    inputs, operations, outputs = listing(jaxpr, lambda literal: _value(literal.val))
    return inputs, tuple((kind, _parameter(given), operands) for kind, given, operands in operations), outputs


def _parameter(value: Any) -> Hashable:
    if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
        return _inner_structure(value)
    return tuple(map(_parameter, value)) if isinstance(value, tuple | list) else value


@functools.lru_cache(maxsize=2048)
def _inner_structure(value: Any) -> Hashable:
    return Code(getattr(value, "jaxpr", value)), tuple(map(_value, getattr(value, "consts", ())))


def _value(array: Any) -> Hashable:
    if np.size(array) > _COMPARED_BY_VALUE or is_key(array):
        return "object", id(array)  # The jaxpr keeps it alive, so the id cannot be reused.
    array = np.asarray(array)
    return array.dtype, array.shape, array.tobytes()
