"""Arrays into DataFrames, cheaply enough for millions of rows."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from jaxrobust.core.endings import Ending
from jaxrobust.core.outcomes import Reader, extent

Columns = dict[str, Any]  # Arrays and categoricals of one length.

_ENDINGS = pd.CategoricalDtype([ending.name.lower() for ending in Ending])


def table(labels: Mapping[str, Any], condition: Any, columns: Mapping[str, Any]) -> pd.DataFrame:
    """`columns` after their `labels`. A label is one value, or one per condition, picked by `condition`."""
    return joined([labelled(labels, condition, columns)])


def labelled(labels: Mapping[str, Any], condition: Any, columns: Mapping[str, Any], each: int = 1) -> Columns:
    """The columns of `table`, where every `condition` stands for `each` rows."""
    count = len(next(iter(columns.values())))
    data = {}
    for name, value in labels.items():
        if isinstance(value, str):
            data[name] = pd.Categorical.from_codes(
                np.zeros(count, np.int8), dtype=_only(value), validate=False
            )
        elif np.ndim(value):
            data[name] = (pd.Categorical(value) if value.dtype == object else value)[condition].repeat(each)
        else:
            data[name] = np.full(count, value)
    for name, values in columns.items():
        data |= spread(name, values)
    return data


def episode_columns(
    labels: Mapping[str, Any], columns: Mapping[str, Any], read: Reader, conditions: slice, episodes: slice
) -> Columns:
    """The rows of these conditions and episodes. `columns` have a value for each episode."""
    across, down = extent(conditions, episodes)
    number = np.tile(np.arange(episodes.start, episodes.stop, dtype=np.int32), across)
    flat: Columns = {name: x.reshape(-1, *x.shape[2:]) for name, x in read(conditions, episodes).items()}
    flat["episode_return"] = flat["episode_return"].astype(float)
    codes = np.minimum(flat["ending"].astype(np.int8), Ending.INVALID.value)
    flat["ending"] = pd.Categorical.from_codes(codes, dtype=_ENDINGS, validate=False)
    per_episode = {name: values[number] for name, values in columns.items()}
    return labelled(labels, conditions, per_episode | {"episode": number} | flat, each=down)


def spread(name: str, values: Any) -> dict[str, Any]:
    """A column per channel: `name_0`, `name_1`, ..."""
    if np.ndim(values) == 1:
        return {name: values}
    return {f"{name}_{index}": column for index, column in enumerate(values.reshape(len(values), -1).T)}


def unclashed(columns: Mapping[str, Any], prefix: str, taken: Collection[str]) -> dict[str, Any]:
    return {f"{prefix}.{name}" if name in taken else name: values for name, values in columns.items()}


def joined(parts: Sequence[Columns]) -> pd.DataFrame:
    """One after another, with categories kept as categories. A column that a part lacks is NaN there."""
    if len(parts) == 1:
        return pd.DataFrame(parts[0], copy=False)
    data = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        pieces = [part.get(name) for part in parts]
        if all(isinstance(piece, pd.Categorical) for piece in pieces):
            data[name] = union_categoricals(pieces)
        else:
            sizes = (len(next(iter(part.values()))) for part in parts)
            data[name] = np.concatenate(
                [np.full(n, np.nan) if x is None else x for x, n in zip(pieces, sizes, strict=True)]
            )
    return pd.DataFrame(data, copy=False)


@functools.lru_cache(maxsize=1024)
def _only(category: str) -> pd.CategoricalDtype:
    return pd.CategoricalDtype([category])
