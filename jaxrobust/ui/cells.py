"""A table's values as text, and the order and the search that a reader expects of that text."""

import dataclasses
import json
import math
import re
from typing import Any

import numpy as np
import pandas as pd

from jaxrobust.scenarios.names import folded

MISSING = "–"
# A sign counts only at the start of a word, so that 2024-01-02 and Hopper-5 hold no negative number.
_NUMBER = re.compile(
    r"((?:(?<![\w.])[<>]?[-−]?)?(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?"
    r"|^-?inf$)"
)


@dataclasses.dataclass(frozen=True)
class Cell:
    text: str
    href: str = ""
    note: str = ""  # Smaller, on a line below.
    warning: str = ""


def as_text(value: Any) -> str:
    """With numbers rounded to six digits."""
    if isinstance(value, Cell):
        return value.text
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return MISSING
    if isinstance(value, list):
        return f"[{', '.join(map(as_text, value))}]"
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)


def in_full(value: Any) -> str:
    """A stored value with every digit."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)


def in_order(column: pd.Series, descending: bool) -> np.ndarray:
    """The positions of the values, sorted. Numbers in text sort as numbers, and missing values go last."""
    keys = column.reset_index(drop=True)
    if not pd.api.types.is_numeric_dtype(keys):
        codes, texts = pd.factorize(keys.map(as_text) if keys.dtype == object else keys)
        known = [n for n, text in enumerate(texts) if as_text(text) not in (MISSING, "", "nan")]
        ranks = np.full(len(texts) + 1, np.nan)  # The last is for the code -1, of a missing value.
        ranks[sorted(known, key=lambda n: natural(as_text(texts[n])))] = range(len(known))
        keys = pd.Series(ranks[codes])
    return keys.sort_values(ascending=not descending, kind="stable").index.to_numpy()


def matching(table: pd.DataFrame, search: str) -> pd.DataFrame:
    """The rows that hold every word of `search`, whatever its case or accents."""
    if not (words := folded(search).split()):
        return table
    rows = (folded(" ".join(map(_searched, row))) for row in table.itertuples(index=False))
    return table.loc[[all(word in row for word in words) for row in rows]]


def _searched(value: Any) -> str:
    return f"{value.text} {value.note} {value.warning}" if isinstance(value, Cell) else as_text(value)


def natural(text: str) -> list[Any]:
    """A key for sorting: text and numbers in turn."""
    parts: list[Any] = _NUMBER.split(folded(text))
    parts[1::2] = map(_number, parts[1::2])
    return parts


def _number(text: str) -> float:
    value = float(text.lstrip("<>").replace(",", "").replace("−", "-"))
    return math.nextafter(value, {"<": -math.inf, ">": math.inf}.get(text[0], value))
