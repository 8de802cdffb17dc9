"""A function as plain data: a flat list of array operations, which is written by tracing and run by JAX.

Unlike `jax.export`'s programs, a graph does not expire, can be mapped and differentiated, and can name
nothing outside the table of operations.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxrobust.core.draws import is_key
from jaxrobust.core.errors import InputError, unknown
from jaxrobust.core.fields import named_fields
from jaxrobust.core.spaces import is_float
from jaxrobust.policies.formats.saved import operations

MAX_STEPS = 100_000
MAX_ELEMENTS = 1 << 28  # In any one array.

_BODY = {
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "custom_vjp_call": "call_jaxpr",
    "jit": "jaxpr",
    "remat2": "jaxpr",
}
_CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call")
_HINTS = ("optimization_barrier", "xla_metadata_value")  # For the compiler; they change no value.
_REDUCTIONS = {"add": "reduce_sum", "max": "reduce_max", "min": "reduce_min", "or": "reduce_or"}

# {"inputs": {name: [dtype, shape]}, "steps": [[operation, operands, arguments, results]], "output": tree}.
# An operand is a name, or a number as [dtype, text]. An input's name is its path, a result's "%N".
Graph = dict[str, Any]


def record(function: Callable[..., Any], inputs: Mapping[str, Any], constants: dict[str, Any]) -> Graph:
    """The graph of `function(**inputs)`. Arrays that it closes over are added to `constants`."""
    # Without jit, loops of a fixed length unroll.
    with jax.disable_jit():
        closed, output = jax.make_jaxpr(lambda values: function(**values), return_shape=True)(dict(inputs))
    writer, fields = _Writer(constants), named_fields(dict(inputs))
    results = writer.call(closed, list(fields))
    steps, needed = _needed(writer.steps, results)
    return {
        "inputs": {
            name: _layout(x)
            for name, x in (fields | named_fields({"constants": constants})).items()
            if name in needed
        },
        "steps": [
            [name, xs, operations.written_arguments(name, settings), ys] for name, xs, settings, ys in steps
        ],
        "output": _written_tree(jax.tree.unflatten(jax.tree.structure(output), [_Leaf(x) for x in results])),
    }


def run(graph: Graph, **inputs: Any) -> Any:
    given = named_fields(inputs)
    values = {name: _fitted(name, given, *layout) for name, layout in graph["inputs"].items()}

    def read(operand: Any) -> Any:
        return values[operand] if isinstance(operand, str) else _number(*operand)

    for name, operands, arguments, results in graph["steps"]:
        computed = operations.run(name, [read(operand) for operand in operands], arguments)
        if any(x.size > MAX_ELEMENTS for x in computed):
            raise InputError(f"The policy computes an array of more than {MAX_ELEMENTS:,} numbers.")
        values.update(zip(results, computed, strict=True))
    return _read_tree(graph["output"], read)


def check(graph: Graph) -> None:
    """Trace a graph from a file, so that any fault shows before it is used."""
    if len(graph["steps"]) > MAX_STEPS:
        raise InputError(f"The policy has more than {MAX_STEPS:,} operations.")
    for name, *_ in graph["steps"]:
        if name not in operations.OPERATIONS:
            raise InputError(f"It has the operation {name!r:.60}, which needs a newer jaxrobust.")
    inputs = {
        name: jax.random.key(0) if dtype == "key" else jax.ShapeDtypeStruct(shape, dtype)
        for name, (dtype, shape) in graph["inputs"].items()
    }
    jax.eval_shape(lambda values: run(graph, **values), inputs)


class _Writer:
    """Flattens a jaxpr, with every call inlined."""

    def __init__(self, constants: dict[str, Any]) -> None:
        self.steps: list[Any] = []
        self._constants, self._count = constants, itertools.count()
        self._in_rule = False  # A derivative rule usually calls its own function again.

    def call(self, jaxpr: Any, operands: Sequence[Any]) -> list[Any]:
        constants = [self._constant(value) for value in jaxpr.consts]
        names = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *operands], strict=True))

        def name(atom: Any) -> Any:
            if isinstance(atom, core.Literal):
                return self._constant(np.asarray(atom.val, cast(Any, atom.aval).dtype))
            return names[atom]

        for equation in jaxpr.eqns:
            results = self._equation(equation, [name(atom) for atom in equation.invars])
            names.update(zip(equation.outvars, results, strict=True))
        return [name(atom) for atom in jaxpr.outvars]

    def _equation(self, equation: Any, operands: list[Any]) -> list[Any]:
        name = equation.primitive.name
        if name in _CUSTOM_RULES and not self._in_rule and not _is_from_jax(equation):
            self._in_rule = True
            results = self.call(_with_its_rule(equation), operands)
            self._in_rule = False
            return results
        if name in _BODY:
            return self.call(equation.params[_BODY[name]], operands)
        if name in _HINTS:
            return operands
        if name == "cond":  # Every branch runs, as it would under vmap.
            branches = [self.call(branch, operands[1:]) for branch in equation.params["branches"]]
            return [self._step("select_n", [operands[0], *xs], {})[0] for xs in zip(*branches, strict=True)]
        if name == "reduce" and (combiners := _combiners(equation.params["jaxpr"])):
            results, axes = [], {"axes": equation.params["dimensions"]}
            for kind, array, start in zip(combiners, operands, operands[len(combiners) :], strict=False):
                results += self._step(kind, [*self._step(_REDUCTIONS[kind], [array], axes), start], {})
            return results
        return self._step(name, operands, equation.params, len(equation.outvars))

    def _step(self, name: str, operands: list[Any], settings: Any, count: int = 1) -> list[str]:
        if len(self.steps) == MAX_STEPS:
            raise InputError(f"This policy cannot be saved: it has more than {MAX_STEPS:,} operations.")
        results = [f"%{next(self._count)}" for _ in range(count)]
        self.steps.append((name, operands, settings, results))
        return results

    def _constant(self, value: Any) -> Any:
        if is_key(value):
            words = self._constant(jax.random.key_data(value))
            return self._step("random_wrap", [words], {"impl": str(jax.random.key_impl(value))})[0]
        if np.ndim(value) == 0:
            return [_layout(value)[0], repr(np.asarray(value).item())]
        name = next(
            (name for name, known in self._constants.items() if known is value), str(len(self._constants))
        )
        self._constants[name] = value
        return f"constants.{name}"


def _is_from_jax(equation: Any) -> bool:
    """JAX's own rules, such as ReLU's, agree with the plain derivative wherever there is one."""
    source = equation.params["call_jaxpr"].debug_info.func_filename
    return Path(source or "").is_relative_to(Path(jax.__file__).parent)


def _with_its_rule(equation: Any) -> Any:
    """A jaxpr with the values of a call, whose plain first derivative is the call's custom one.

    It is f(x) + J(x)·(x − x) with the gradient stopped everywhere but at the first x in the brackets.
    """

    def original(*operands: Any) -> list[jax.Array]:
        return equation.primitive.bind(*operands, **equation.primitive.get_bind_params(equation.params))

    def expanded(*operands: Any) -> list[jax.Array]:
        fixed, held = jax.lax.stop_gradient(operands), equation.params["num_consts"]
        values, pull = jax.vjp(functools.partial(original, *fixed[:held]), *fixed[held:])
        zeros = [np.zeros(y.shape, jax.typeof(y).to_tangent_aval().dtype) for y in values]
        offsets = [
            x - at if is_float(x) else np.zeros(x.shape, jax.dtypes.float0)
            for x, at in zip(operands[held:], fixed[held:], strict=True)
        ]
        [changes] = jax.vjp(pull, zeros)[1](tuple(offsets))  # A custom_vjp has no forward mode.
        # A change is 0, or NaN where the derivative is infinite.
        return [
            y + jnp.where(change == 0, change, 0) if is_float(y) else y
            for y, change in zip(values, changes, strict=True)
        ]

    return jax.make_jaxpr(expanded)(*(atom.aval for atom in equation.invars))


def _combiners(jaxpr: Any) -> list[str]:
    """Each array's operation, if a `lax.reduce` is only plain reductions side by side."""
    count, names = len(jaxpr.outvars), [equation.primitive.name for equation in jaxpr.eqns]
    plain = [[*jaxpr.invars[i::count], result] for i, result in enumerate(jaxpr.outvars)]
    is_plain = [[*equation.invars, *equation.outvars] for equation in jaxpr.eqns] == plain
    return names if is_plain and set(names) <= _REDUCTIONS.keys() else []


def _needed(steps: list[Any], results: list[Any]) -> tuple[list[Any], set[str]]:
    """The steps and names that the results depend on, which leaves out a critic, say."""
    kept, needed = [], {x for x in results if isinstance(x, str)}
    for step in reversed(steps):
        if needed.intersection(step[3]):
            kept.append(step)
            needed.update(x for x in step[1] if isinstance(x, str))
    return kept[::-1], needed


def _layout(value: Any) -> list[Any]:
    return ["key" if is_key(value) else jnp.result_type(value).name, list(np.shape(value))]


def _fitted(name: str, given: Mapping[str, Any], dtype: str, shape: list[int]) -> jax.Array:
    if name not in given:
        raise unknown("input of the saved policy", name, given)
    if dtype == "key":
        key = given[name]
        return key if is_key(key) else jax.random.wrap_key_data(key)
    value = jnp.asarray(given[name], dtype)
    if [n for n in value.shape if n != 1] != [n for n in shape if n != 1]:
        raise InputError(f"The saved policy takes its {name} in the shape {tuple(shape)}, not {value.shape}.")
    return value.reshape(shape)


def _number(dtype: str, text: str) -> np.ndarray:
    return np.asarray(
        text == "True" if dtype == "bool" else int(text) if "int" in dtype else float(text), dtype
    )


class _Leaf:
    def __init__(self, operand: Any) -> None:
        self.operand = operand


def _written_tree(tree: Any) -> Any:
    if isinstance(tree, _Leaf):
        return {"value": tree.operand}
    if isinstance(tree, Mapping):
        return {"dict": {name: _written_tree(part) for name, part in tree.items()}}
    return {"tuple": [_written_tree(part) for part in tree]}


def _read_tree(tree: Any, read: Callable[[Any], Any]) -> Any:
    if "value" in tree:
        return read(tree["value"])
    if "dict" in tree:
        return {name: _read_tree(part, read) for name, part in tree["dict"].items()}
    return tuple(_read_tree(part, read) for part in tree["tuple"])
