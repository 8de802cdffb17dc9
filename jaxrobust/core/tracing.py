"""Functions compared by what they compute.

Every call traces users' code again. It is compiled only when its trace differs, so a new lambda or an equal
environment compiles nothing.
"""

import functools
import hashlib
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrobust.core.aliases import Array, Leaves, Tree
from jaxrobust.core.calls import Call
from jaxrobust.core.draws import is_key

# Calls whose meaning is their body's. Their other parameters are new objects on every trace.
_BODY_OF = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
# Python functions that only the making of an operation, or its derivative, calls. Each trace has new ones.
_SPENT = {"reduce": {"computation": None}, "remat2": {"policy": None}}
_MOST_COMPILED_IN = 1024  # Elements. Larger constants of an inner `jit` become arguments, as outer ones do.

type Jaxpr = Any  # JAX's, whose variables and parameters it leaves untyped.
type Rule = Callable[..., Sequence[Any]]  # From an equation and its operands to its results.


class Code:
    """A jaxpr that equals any other with the same computation."""

    def __init__(self, jaxpr: Jaxpr) -> None:
        self.jaxpr = jaxpr

    @functools.cached_property
    def _structure(self) -> Hashable:
        return _structure(self.jaxpr)

    def __hash__(self) -> int:
        return hash(self._structure)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and (
            self._structure is other._structure or self._structure == other._structure
        )

    def __call__(self, constants: Leaves, *arguments: Array) -> list[jax.Array]:
        return jax.core.eval_jaxpr(self.jaxpr, constants, *arguments)

    def reads(self, outputs: Sequence[bool]) -> list[bool]:
        """Which arguments the chosen outputs depend on."""
        return dce_jaxpr(self.jaxpr, list(outputs))[1][-len(self.jaxpr.invars) :]

    def giving(self, outputs: slice) -> "Code":
        """The same computation, with only some of its outputs."""
        about = self.jaxpr.debug_info._replace(result_paths=None)
        return Code(self.jaxpr.replace(outvars=self.jaxpr.outvars[outputs], debug_info=about))


class Traced(NamedTuple):
    code: Code
    constants: Leaves  # The arrays that the function closed over.
    output: Tree  # Shapes and dtypes, in the function's own structure.

    def is_same(self, other: "Traced") -> bool:
        """Whether both compute the same from equal constants."""
        alike = self.code == other.code or _outline(self.code.jaxpr) == _outline(other.code.jaxpr)
        return alike and all(map(_are_equal, self.constants, other.constants))


def trace(function: Callable[..., Tree], *arguments: Tree, call: Call | None = None) -> Traced:
    """Trace `function` as it is now, with matrix products in full precision, which no GPU's default is."""
    with (call or Call()).tracing(), jax.default_matmul_precision(matmul_precision()):
        # The lambda is new, so JAX cannot answer from an earlier trace of this call.
        closed, output = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*arguments)
        if _has_hidden_constants(closed):
            closed = jax.make_jaxpr(_exposed(closed))(*jax.tree.leaves(arguments))
    # A jaxpr holds its constants, which would live as long as its compiled program is cached.
    return Traced(Code(closed.with_consts([None] * len(closed.consts))), list(closed.consts), output)


def matmul_precision() -> str:
    return jax.config.jax_default_matmul_precision or "highest"


def body_of(equation: core.JaxprEqn) -> Jaxpr | None:
    """The closed jaxpr that `equation` merely calls, if it is such a call."""
    name = _BODY_OF.get(equation.primitive.name)
    return name and equation.params[name]


def equations(jaxpr: Jaxpr) -> Iterator[core.JaxprEqn]:
    """All of them, those inside calls, branches and loops too."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def interpret(jaxpr: Jaxpr, arguments: Sequence[Any], rule: Rule) -> list[Any]:
    """Run a closed jaxpr, with `rule(equation, *operands)` in place of each operation."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*jaxpr.consts, *arguments], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, rule(equation, *map(read, equation.invars)), strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def unchanged(equation: core.JaxprEqn, *operands: Array) -> Sequence[Array]:
    """The rule that runs an operation as it is."""
    primitive = equation.primitive
    result = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return result if primitive.multiple_results else [result]


def listing(jaxpr: Jaxpr, literal: Callable[[Any], Any]) -> tuple[Any, list[tuple[Any, Any, Any]], Any]:
    """Its input types, its (primitive, parameters, operands) and its outputs, with variables by number."""
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    numbers = {variable: number for number, variable in enumerate(inputs)}

    def named(atoms: Sequence[Any]) -> Hashable:
        return tuple(literal(atom) if isinstance(atom, core.Literal) else numbers[atom] for atom in atoms)

    operations = []
    for equation in jaxpr.eqns:
        given = {**equation.params, **_SPENT.get(equation.primitive.name, {})}
        parameters = body_of(equation) or sorted(given.items())
        operations.append((equation.primitive, parameters, named(equation.invars)))
        for variable in equation.outvars:
            numbers[variable] = len(numbers)
    return tuple(variable.aval for variable in inputs), operations, named(jaxpr.outvars)


# Large constants. An inner `jit` keeps its own, and XLA would hold copies of them in every compiled program.

_HIDING = weakref.WeakKeyDictionary[Jaxpr, bool]()


def _hides_constants(equation: core.JaxprEqn) -> bool:
    if any(np.size(x) > _MOST_COMPILED_IN for x in getattr(body_of(equation), "consts", ())):
        return True
    return any(map(_has_hidden_constants, core.jaxprs_in_params(equation.params)))


def _has_hidden_constants(jaxpr: Jaxpr) -> bool:
    if jaxpr not in _HIDING:
        _HIDING[jaxpr] = any(map(_hides_constants, jaxpr.eqns))
    return _HIDING[jaxpr]


def _exposed(closed: Jaxpr) -> Callable[..., Leaves]:
    """`closed` as a function without those calls, so that tracing it finds their constants."""
    return lambda *arguments: interpret(closed, arguments, _exposing)


def _exposing(equation: core.JaxprEqn, *operands: Array) -> Sequence[Array]:
    given, values = equation.params, list(operands)
    match _hides_constants(equation) and equation.primitive.name:
        case name if name in _BODY_OF:
            return _exposed(body_of(equation))(*values)
        case "cond" if given.get("branches_platforms") is None:
            return lax.switch(values[0], list(map(_exposed, given["branches"])), *values[1:])
        case "while" if not given["cond_jaxpr"].out_avals[0].shape:  # Under `vmap`, the test may have lanes.
            test, body = _exposed(given["cond_jaxpr"]), _exposed(given["body_jaxpr"])
            first, second = given["cond_nconsts"], given["cond_nconsts"] + given["body_nconsts"]
            return lax.while_loop(
                lambda carry: test(*values[:first], *carry)[0],
                lambda carry: body(*values[first:second], *carry),
                values[second:],
            )
        case "scan":
            return _exposed_scan(equation, values)
    return unchanged(equation, *operands)


def _exposed_scan(equation: Any, values: Leaves) -> Leaves:
    """What is scanned over has an axis more outside the loop than inside. The carry has not."""
    given, body = equation.params, equation.params["jaxpr"]
    carried = sum(a.ndim == b.aval.ndim for a, b in zip(body.out_avals, equation.outvars, strict=True))
    whole = sum(a.ndim == b.aval.ndim for a, b in zip(body.in_avals, equation.invars, strict=True))

    def step(carry: Leaves, inputs: Leaves) -> tuple[Leaves, Leaves]:
        results = _exposed(body)(*values[: whole - carried], *carry, *inputs)
        return results[:carried], results[carried:]

    how = {name: given[name] for name in ("length", "reverse", "unroll")}
    carry, outputs = lax.scan(step, values[whole - carried : whole], values[whole:], **how)
    return [*carry, *outputs]


# Comparing

_STRUCTURES = weakref.WeakKeyDictionary[Jaxpr, Hashable]()  # Of inner jaxprs, many of which recur.


def _structure(jaxpr: Jaxpr) -> Hashable:
    inputs, operations, outputs = listing(jaxpr, lambda literal: _value(literal.val))
    steps = tuple((kind, _parameter(given), operands) for kind, given, operands in operations)
    return _first_equal(frozenset([(inputs, steps, outputs)]))  # Unlike a tuple, it is hashed only once.


@functools.lru_cache(maxsize=4096)
def _first_equal(structure: Hashable) -> Hashable:
    """One object for all that are equal, so that they are compared in full only here."""
    return structure


def _parameter(value: Any) -> Hashable:
    if not isinstance(value, core.Jaxpr):
        return tuple(map(_parameter, value)) if isinstance(value, tuple | list) else value
    if value not in _STRUCTURES:
        _STRUCTURES[value] = _structure(value), tuple(map(_value, value.consts))
    return _STRUCTURES[value]


def _outline(value: Any) -> Any:
    """A jaxpr without the Python objects in it, such as callbacks, which each trace may make anew."""
    if isinstance(value, core.Jaxpr):
        inputs, operations, outputs = listing(value, lambda x: _value(x.val))
        steps = [(kind, _outline(given), operands) for kind, given, operands in operations]
        return inputs, steps, outputs, list(map(_value, value.consts))
    if isinstance(value, tuple | list):
        return list(map(_outline, value))
    return value if isinstance(value, int | float | str | np.dtype) else None


def _value(array: Array) -> Hashable:
    data = np.asarray(jax.random.key_data(array) if is_key(array) else array)
    content = data.tobytes()
    return (
        data.dtype,
        data.shape,
        content if data.size <= _MOST_COMPILED_IN else hashlib.sha256(content).digest(),
    )


def _are_equal(first: Array, second: Array) -> bool:
    if first is second or isinstance(first, jax.core.Tracer) or isinstance(second, jax.core.Tracer):
        return first is second
    with jax.core.eval_context():
        first, second = (np.asarray(jax.random.key_data(x) if is_key(x) else x) for x in (first, second))
    return np.array_equal(first.ravel().view(np.uint8), second.ravel().view(np.uint8))
