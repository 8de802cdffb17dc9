"""The episodes that every condition runs: their numbers, starts and drawn values."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxrobust.core.aliases import Array, Params, State
from jaxrobust.core.errors import InputError, invalid, whole_number
from jaxrobust.core.fields import check_exact, get_field, named_fields
from jaxrobust.core.outcomes import Design
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.envs.protocol import Adapter

MOST_PER_CONDITION = 1_000_000_000


@dataclasses.dataclass(frozen=True)
class Cases:
    """Arrays have a leading axis of episodes, and the disturbance's fields have [1, episodes or 1]."""

    numbers: Array  # They choose the random draws.
    params: dict[str, Any] = dataclasses.field(default_factory=dict)
    start: dict[str, Any] = dataclasses.field(default_factory=dict)
    disturbance: Chain = dataclasses.field(default_factory=Chain)  # A scenario's, so in the baseline too.
    greatest: Chain = dataclasses.field(default_factory=Chain)
    columns: dict[str, Any] = dataclasses.field(default_factory=dict)  # For the table of episodes.
    design: Design = dataclasses.field(default_factory=Design)
    drawn: tuple[str, ...] = ()  # The columns that come from a scenario.
    sampled: bool = False  # Whether another seed would give other cases.
    firsts: np.ndarray | None = None  # For each condition, what is added to the `numbers`.

    @classmethod
    def of(cls, episodes: Any) -> "Cases":
        return cls(np.arange(whole_number("episodes", episodes, most=MOST_PER_CONDITION), dtype=np.uint32))

    @classmethod
    def at(cls, start: Mapping[str, np.ndarray], repeats: Any = 1, probabilities: Any = None) -> "Cases":
        """`repeats` consecutive episodes from each start."""
        count = len(next(iter(start.values())))
        repeats = whole_number("repeats", repeats, most=MOST_PER_CONDITION // count)
        start = {name: np.repeat(values, repeats, axis=0) for name, values in start.items()}
        weights = None if probabilities is None else np.repeat(probabilities, repeats)
        columns = {**start} if weights is None else {**start, "start_probability": weights}
        return dataclasses.replace(
            cls.of(count * repeats), start=start, columns=columns, design=Design(repeats, weights=weights)
        )

    @property
    def count(self) -> int:
        return len(self.numbers)


def start_state(adapter: Adapter, params: Params) -> State:
    """The shapes and dtypes of the state that starts are set in."""
    if not adapter.sets_starts:
        raise InputError(
            f"Start states cannot be set in {adapter.name}, which does not observe a state that it is given. "
            "If it is inside a wrapper, pass it without.",
            about=("starts", "start"),
        )
    return adapter.first(params)[1]


def read_starts(adapter: Adapter, params: Params, starts: Any) -> dict[str, np.ndarray]:
    """State fields [starts, ...] from a dict, a DataFrame, states, or rows of `start_fields`."""
    state = start_state(adapter, params)
    if isinstance(starts, list | tuple) and starts and isinstance(starts[0], type(state) | Mapping):
        try:
            starts = jax.tree.map(lambda *leaves: np.stack(leaves), *starts)
        except ValueError:
            raise InputError("Every one of starts must give the same fields, in the same shapes.") from None
    if isinstance(starts, pd.DataFrame | Mapping):
        fields = {str(name): values for name, values in starts.items()}
    elif type(starts) is type(state) and not isinstance(starts, jax.Array):
        fields = named_fields(starts)
    else:
        fields = _rows_as_fields(adapter, starts)
    arrays = {}
    for name, values in fields.items():
        shape, values = get_field(state, name, "state field").shape, _numbers(values)
        if _squeezed(shape) not in (_squeezed(values.shape), _squeezed(values.shape[1:])):
            raise InputError(
                f"The state field {name!r} has shape {shape}, but starts gives {values.shape}.", about=name
            )
        arrays[name] = values.reshape(-1, *shape)
    counts = {len(values) for values in arrays.values()}
    if len(counts - {1}) > 1 or not counts:
        raise InputError(f"The fields of starts must have one length, not {sorted(counts)}.")
    arrays = {name: np.broadcast_to(x, (max(counts), *x.shape[1:])) for name, x in arrays.items()}
    check_starts(adapter, params, state, arrays)
    return arrays


def check_starts(adapter: Adapter, params: Params, state: State, fields: Mapping[str, np.ndarray]) -> None:
    check_exact(state, fields, "state field")
    adapter.check_starts(dict(fields), params)


def _rows_as_fields(adapter: Adapter, starts: Any) -> dict[str, np.ndarray]:
    if not (names := adapter.start_fields):
        raise InputError(
            "Give starts as a dict of state fields, such as {'theta': [0.0, 0.1]}, or as states."
        )
    rows = _numbers(starts)
    if len(names) == 1:
        return {names[0]: rows}
    if rows.ndim not in (1, 2) or rows.shape[-1] != len(names):
        raise InputError(f"Each start must be ({', '.join(names)}), but starts has shape {rows.shape}.")
    return dict(zip(names, rows.T, strict=True))


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _numbers(values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:  # Ragged lists.
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or not array.size or not np.isfinite(array).all():
        raise invalid("starts", f"must hold finite numbers, and at least one start, not {values!r:.60}")
    return array
