"""Small vectors and matrices whose entries are separate values. A constant 0 or 1 costs no arithmetic.

A motion is (turning rate about y, velocity in x, in z), and a force is (moment, force in x, in z), both taken
at the root's pivot. With the origin there, float32 loses nothing far down the track.
"""

import functools
from collections.abc import Iterable, Sequence

from jaxrobust.core.aliases import Array

Vector = Sequence[Array]
Symmetric = dict[tuple[int, int], Array]  # Its entries (i, j) with i ≥ j. Those that are missing are 0.


def times(a: Array, b: Array) -> Array:
    if _is(a, 0) or _is(b, 0):
        return 0.0
    return b if _is(a, 1) else a if _is(b, 1) else a * b


def total(*terms: Array) -> Array:
    return functools.reduce(lambda a, b: b if _is(a, 0) else a if _is(b, 0) else a + b, terms)


def dot(a: Vector, b: Vector) -> Array:
    return total(0.0, *map(times, a, b))


def plus(a: Vector, b: Vector, factor: Array = 1.0) -> list[Array]:
    """`a + factor * b`."""
    return [total(x, times(factor, y)) for x, y in zip(a, b, strict=True)]


def along(point: Vector, direction: Vector) -> list[Array]:
    """A force along `direction` at `point`. Its product with a motion is that point's speed along it."""
    return [dot(point, (-direction[1], direction[0])), *direction]


def product(matrix: Symmetric, vector: Vector) -> list[Array]:
    size = range(len(vector))
    return [dot([matrix.get((max(i, j), min(i, j)), 0.0) for j in size], vector) for i in size]


def accumulate(matrix: Symmetric, entries: Iterable[tuple[tuple[int, int], Array]]) -> None:
    for place, value in entries:
        matrix[place] = total(matrix.get(place, 0.0), value)


def outer(a: Vector, b: Vector) -> Iterable[tuple[tuple[int, int], Array]]:
    """The lower entries of `a bᵀ`."""
    return [((i, j), times(a[i], b[j])) for i in range(len(a)) for j in range(i + 1)]


class Factors:
    """`Lᵀ D L` of a positive definite matrix. Taken from the last joint up, a tree's zeros stay zeros."""

    def __init__(self, matrix: Symmetric, size: int) -> None:
        rest = dict(matrix)
        self._inverses: list[Array] = [0.0] * size
        self._rows: list[list[Array]] = [[]] * size
        for k in reversed(range(size)):
            row = [rest.get((k, j), 0.0) for j in range(k)]
            self._inverses[k] = 1 / rest[k, k]
            self._rows[k] = [times(x, -self._inverses[k]) for x in row]
            accumulate(rest, outer(self._rows[k], row))

    def solve(self, vector: Vector) -> list[Array]:
        solution: list[Array] = []
        for value, inverse, row in zip(self._reduced(vector), self._inverses, self._rows, strict=True):
            solution.append(total(times(value, inverse), dot(row, solution)))
        return solution

    def compliance(self, vector: Vector) -> Array:
        """`vector @ solve(vector)`."""
        return dot([times(x, x) for x in self._reduced(vector)], self._inverses)

    def _reduced(self, vector: Vector) -> list[Array]:
        values = list(vector)
        for k in reversed(range(len(values))):
            values[:k] = plus(values[:k], self._rows[k], values[k])
        return values


def _is(value: Array, constant: int) -> bool:
    return isinstance(value, float) and value == constant
