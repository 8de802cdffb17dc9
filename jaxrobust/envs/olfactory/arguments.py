"""Checks on the arguments that hold several numbers."""

import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrobust.core.errors import InputError, unknown

MAX_THRESHOLDS = 255


def numbers(name: str, value: Any) -> np.ndarray:
    """`value` as a float64 array of finite numbers."""
    refusal = InputError(f"{name} must hold finite numbers in a regular array, not {reprlib.repr(value)}.")
    try:
        array = np.asarray(value)
    except ValueError:
        raise refusal from None
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise refusal
    return array.astype(np.float64)


def integers(name: str, value: Any) -> np.ndarray:
    array = numbers(name, value)
    if (array % 1).any() or (abs(array) >= 2**30).any():
        raise InputError(f"{name} must hold whole numbers of cells, not {reprlib.repr(value)}.")
    return array.astype(np.int64)


def per_axis(name: str, array: np.ndarray, axes: int) -> np.ndarray:
    if array.shape != (axes,):
        raise InputError(f"{name} needs one number for each of the {axes} axes, not {array.tolist()}.")
    return array


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """The choice that `value` names, in any case."""
    for choice in choices:
        if isinstance(value, str) and value.lower() == choice.lower():
            return choice
    raise unknown(name, value, choices)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def layer_thresholds(value: Any, layers: Sequence[str]) -> list[tuple[float, ...]]:
    """Each layer's, from those of all or from a dict by layer."""
    if not isinstance(value, Mapping):
        return [_sorted_thresholds(value)] * len(layers)
    given = {str(layer): _sorted_thresholds(each) for layer, each in value.items()}
    for layer in given.keys() - set(layers):
        raise unknown("layer", layer, layers)
    if len(given) < len(layers) or len(set(map(len, given.values()))) > 1:
        raise InputError(f"thresholds needs equally many numbers for each of the layers {list(layers)}.")
    return [given[layer] for layer in layers]


def _sorted_thresholds(value: Any) -> tuple[float, ...]:
    given = numbers("thresholds", value)
    distinct = np.unique(given)
    if given.ndim > 1 or not 0 < given.size == distinct.size <= MAX_THRESHOLDS or distinct[0] <= 0:
        raise InputError(
            f"thresholds must be 1 to {MAX_THRESHOLDS} different numbers above 0, not {reprlib.repr(value)}."
        )
    return tuple(distinct.tolist())
