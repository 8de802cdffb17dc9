"""Formulas such as `abs(state.theta) < 0.1`, in Python's syntax. They are walked, never executed."""

import ast
import functools
import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from jaxrobust.core.errors import InputError, unknown

_MOST_CHARACTERS = 500  # Which also bounds the nesting.
_SIGNS = str.maketrans({"−": "-", "≤": "<=", "≥": ">=", "\xa0": " ", "\n": " "})
_FUNCTIONS = ("abs", "sqrt", "exp", "log", "sin", "cos", "sum", "mean", "min", "max", "all", "any")
_CONSTANTS = {"pi": 3.141592653589793, "true": True, "false": False}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


class Expression:
    def __init__(self, text: str) -> None:
        if len(text) > _MOST_CHARACTERS:
            raise InputError(f"A formula has at most {_MOST_CHARACTERS} characters. Use file.py:function.")
        self.text = text.translate(_SIGNS).strip()
        try:
            self._tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError):
            raise InputError(f"{text!r} is not a formula, such as 'abs(x) < 0.05 and y == 1'.") from None
        if any(isinstance(node, ast.Tuple) for node in ast.walk(self._tree)):
            raise InputError(f"{text!r} has a comma. Write decimals with a point, and join tests with 'and'.")

    @property
    def names(self) -> list[str]:
        """The variables that it reads."""
        found = (node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name))
        return [name for name in dict.fromkeys(found) if name not in (*_FUNCTIONS, *_CONSTANTS)]

    def evaluate(self, variables: Mapping[str, Any], numpy: Any) -> Any:
        """Its value, computed with NumPy or `jax.numpy`."""
        try:
            return _value(self._tree, {**_CONSTANTS, **variables}, numpy)
        except InputError as error:
            raise InputError(f"In {self.text!r}: {error}") from error
        except (TypeError, ValueError, ArithmeticError, RecursionError) as error:
            raise InputError(f"{self.text!r} cannot be computed: {str(error).splitlines()[0]}") from None


def _value(node: ast.expr, variables: Mapping[str, Any], numpy: Any) -> Any:
    value = functools.partial(_value, variables=variables, numpy=numpy)
    match node:
        case ast.Constant(int() | float() | str() as constant):
            return constant
        case ast.Name(name):
            return _member(variables, name, "name")
        case ast.Attribute(owner, name) | ast.Subscript(owner, ast.Constant(str(name))):
            return _member(value(owner), name, f"field of {ast.unparse(owner)}")
        case ast.Subscript(owner, position):
            array, index = value(owner), operator.index(value(position))
            if not -len(array) <= index < len(array):  # JAX would read the nearest item instead.
                raise InputError(f"{ast.unparse(owner)} has {len(array)} items, numbered from 0.")
            return array[index]
        case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
            return getattr(numpy, name)(value(argument))
        case ast.UnaryOp(ast.Not(), operand):
            return numpy.logical_not(value(operand))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](value(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            # In floats, where Python's integers would let 9**9**9 run for hours.
            return _OPERATORS[type(op)](1.0 * value(left), value(right))
        case ast.BoolOp(op, operands):
            join = numpy.logical_and if isinstance(op, ast.And) else numpy.logical_or
            return functools.reduce(join, map(value, operands))
        case ast.Compare(left, ops, others) if all(type(op) in _OPERATORS for op in ops):
            pairs = itertools.pairwise(map(value, [left, *others]))
            tests = [_OPERATORS[type(op)](*pair) for op, pair in zip(ops, pairs, strict=True)]
            return functools.reduce(numpy.logical_and, tests)
    raise InputError(
        f"{ast.unparse(node)} is not allowed. Use + - * / **, comparisons, and, or, not, "
        f"and these on one argument: {', '.join(_FUNCTIONS)}."
    )


def _member(owner: Any, name: str, what: str) -> Any:
    if not isinstance(owner, Mapping):
        fields = getattr(owner, "_fields", None) or getattr(owner, "__dataclass_fields__", ())
        owner = {field: getattr(owner, field) for field in fields}
    if name not in owner:
        raise unknown(what, name, owner)
    return owner[name]
