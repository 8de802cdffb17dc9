"""The distributions of the scenario language: their arguments, and the values that they can take.

An argument may itself be random. It is then checked over all that it can be, so that no draw can
meet reversed bounds or a negative deviation later, inside compiled code.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxrobust.core.errors import InputError, real_number

# These keep every intermediate value finite, and above zero, in float32.
LARGEST, SMALLEST = 1e30, 1e-30
LARGEST_INTEGER = 2**31 - 1
# Probabilities are resolved to 2⁻³³, which a normal variable reaches at 6.34 deviations.
_REACH = 6.4


class Support(NamedTuple):
    """What a value can be."""

    kind: type  # float, int, bool or str.
    least: float
    most: float
    floor: Any = None  # The arguments that bound it, where it has them.
    ceiling: Any = None


@dataclass(frozen=True, eq=False, repr=False)
class Draw:
    """One random scalar. Each argument is a constant, an earlier draw, or a list of those."""

    position: int  # Among the scenario's dimensions.
    name: str
    family: str
    arguments: tuple[Any, ...]
    support: Support

    def __repr__(self) -> str:
        return f"the random value {self.name}"


def support_of(value: Any) -> Support:
    if isinstance(value, Draw):
        return value.support
    if not isinstance(value, int | float):
        return Support(str, math.nan, math.nan)
    return Support(type(value) if abs(value) <= LARGEST_INTEGER else float, value, value)


def common_kind(values: list[Any]) -> type:
    """The narrowest kind that holds all of `values`."""
    return max((support_of(value).kind for value in values), key=(bool, int, float, str).index)


def parameters_of(family: str, count: int) -> list[str]:
    """The names of a family's first `count` parameters, if it takes that many."""
    parameters = inspect.signature(FAMILIES[family]).parameters.values()
    names = [p.name for p in parameters]
    required = [p.name for p in parameters if p.default is p.empty]
    if not len(required) <= count <= len(names):
        usage = ", ".join(name if name in required else f"optionally {name}" for name in names)
        if count < len(required):
            raise InputError(f"{family} takes {usage}, but {required[count]} is missing.")
        hint = "Put the choices in [brackets]" if family == "categorical" else "Write decimals with a point"
        raise InputError(f"{family} takes {usage}, but has {count} arguments. {hint}.")
    return names[:count]


Checked = tuple[tuple[Any, ...], Support]  # The arguments with defaults filled in, and the support.


def _uniform(min: Any, max: Any) -> Checked:
    low, high = _number("min", min), _number("max", max)
    _check_order("min", min, "max", max)
    return (min, max), Support(float, low.least, high.most, min, max)


def _log_uniform(min: Any, max: Any) -> Checked:
    _positive("min", min)
    return _uniform(min, max)


def _gaussian(mean: Any, std: Any) -> Checked:
    centre, reach = _number("mean", mean), _REACH * _number("std", std, least=0).most
    return (mean, std), Support(float, centre.least - reach, centre.most + reach)


def _truncated_gaussian(mean: Any, std: Any, min: Any, max: Any) -> Checked:
    _number("mean", mean)
    _positive("std", std)
    low = -LARGEST if min in (-math.inf, "-inf") else min
    high = LARGEST if max in (math.inf, "inf") else max
    return (mean, std, low, high), _uniform(low, high)[1]


def _bernoulli(p: Any) -> Checked:
    _number("p", p, least=0, most=1)
    return (p,), Support(int, 0, 1)


def _categorical(choices: Any, weights: Any = None) -> Checked:
    if not isinstance(choices, list) or not choices:
        raise InputError(f"choices must be a list such as [1, 2] or [wood, ice], not {_shown(choices)}.")
    if any(isinstance(choice, list | dict) for choice in choices):
        raise InputError("Each choice must be a number or text.")
    weights = [1] * len(choices) if weights is None else weights
    if not isinstance(weights, list) or len(weights) != len(choices):
        raise InputError(f"{len(choices)} choices need as many weights, not {_shown(weights)}.")
    if sum(_number("A weight", weight, least=0).least for weight in weights) < SMALLEST:
        raise InputError("At least one weight must be above 0.")
    kind = common_kind(choices)
    if kind is str and any(isinstance(choice, Draw) for choice in choices):
        raise InputError("Choices that include text must all be constant.")
    spans = [support_of(x) for x in (range(len(choices)) if kind is str else choices)]
    return (choices, weights), Support(kind, min(s.least for s in spans), max(s.most for s in spans))


def _discrete(low: Any, high: Any, include_high: Any = False) -> Checked:
    if not isinstance(include_high, bool):
        raise InputError(
            f"The third argument must be true (include high) or false, not {_shown(include_high)}."
        )
    gap = int(not include_high)
    first, last = _integer("low", low, LARGEST_INTEGER), _integer("high", high, LARGEST_INTEGER + gap)
    _check_order("low", low, "high", high)
    if gap and first.most >= last.least:
        raise InputError(
            "high is excluded, so it must be above low. Add true as a third argument to include it."
        )
    return (low, high, include_high), Support(int, first.least, last.most - gap, low, high)


FAMILIES: dict[str, Callable[..., Checked]] = {
    "uniform": _uniform,
    "log_uniform": _log_uniform,
    "gaussian": _gaussian,
    "truncated_gaussian": _truncated_gaussian,
    "bernoulli": _bernoulli,
    "categorical": _categorical,
    "discrete": _discrete,
}


def _number(name: str, value: Any, least: float = -LARGEST, most: float = LARGEST) -> Support:
    support = support_of(value)
    if isinstance(value, list):
        raise InputError(f"{name} must be one number. For lists, add _2d or _3d to the distribution's name.")
    if support.kind is str:
        raise InputError(f"{name} must be a number, not {_shown(value)}.")
    if not isinstance(value, Draw):
        real_number(name, value, least, most)
    elif support.least < least or support.most > most:
        limit = f"at least {least:g}" if support.least < least else f"at most {most:g}"
        raise InputError(f"{name} must be {limit}, but it is {_shown(value)}.")
    return support


def _positive(name: str, value: Any) -> None:
    if _number(name, value).least < SMALLEST:
        raise InputError(f"{name} must be above 0 (at least {SMALLEST:g}), but it is {_shown(value)}.")


def _integer(name: str, value: Any, most: int) -> Support:
    support = _number(name, value, -LARGEST_INTEGER, most)
    if support.kind is float and (isinstance(value, Draw) or value != int(value)):
        raise InputError(f"{name} must be a whole number, not {_shown(value)}.")
    return support


def _check_order(low_name: str, low: Any, high_name: str, high: Any) -> None:
    """Refuses bounds that can be reversed. `high: ${uniform: ${low}, 2}` is known to be above `low`."""
    if support_of(low).most <= support_of(high).least:
        return
    if set(_bounds(low, "ceiling")).isdisjoint(_bounds(high, "floor")):
        raise InputError(
            f"The bounds are reversed: {low_name} ({_shown(low)}) is above {high_name} ({_shown(high)})."
        )


def _bounds(value: Any, side: str) -> Iterator[Draw]:
    while isinstance(value, Draw):
        yield value
        value = getattr(value.support, side)


def _shown(value: Any) -> str:
    if isinstance(value, Draw) and value.support.kind is not str:
        return f"{value}, from {value.support.least:g} to {value.support.most:g}"
    if isinstance(value, list | dict):  # References can make these far too long to print.
        return f"a list of {len(value)}" if isinstance(value, list) else "a mapping"
    return repr(value)
