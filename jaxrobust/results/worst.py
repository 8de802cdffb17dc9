"""A result's worst episodes. Where many tie, each condition gets its turn."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxrobust.results.display import group_name, is_cost
from jaxrobust.results.result import BaseResult

WORST = 10
TIED = "tied episodes"
_MOST_NAMED = 6  # Conditions, in the sentence about ties.
_LEVEL = "_level"  # Of a return: the lower, the worse.


class Worst(NamedTuple):
    episodes: pd.DataFrame
    ties: str  # How many more episodes are as bad as the last of them, and where they are.


def worst_of(result: BaseResult) -> Worst:
    """The invalid episodes, which have no return, and then those with the worst."""
    sign, kept, counts, cutoff = -1 if is_cost(result.settings) else 1, [], [], np.inf
    for piece in result.tables.pieces("episodes"):  # They may not fit in memory together.
        keys = [key for key in result.settings.get("keys", ()) if key in piece]
        levels = (sign * piece["episode_return"]).fillna(-np.inf)
        if len(levels) >= WORST:
            cutoff = min(cutoff, np.partition(levels, WORST - 1)[WORST - 1])
        groups = piece.assign(**{_LEVEL: levels})[levels <= cutoff].groupby([_LEVEL, *keys], dropna=False)
        kept.append(groups.head(WORST))
        counts.append(groups.size().reset_index(name=TIED))
    tied = pd.concat(counts).groupby([_LEVEL, *keys], dropna=False, as_index=False)[TIED].sum()
    rows = _in_turn(pd.concat(kept).merge(tied), keys).head(WORST)
    ties = _ties(tied[tied[_LEVEL] == rows[_LEVEL].iloc[-1]], rows, keys, sign)
    rows = rows.drop(columns=[_LEVEL, *[TIED] * bool(rows[TIED].max() == 1)])
    return Worst(rows.reset_index(drop=True), ties)


def _in_turn(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Among equals, one of each policy and condition before a second of any, and the most frequent first."""
    rows = rows.sort_values(TIED, ascending=False, kind="stable")
    turns = pd.DataFrame({_LEVEL: rows[_LEVEL]})
    turns["condition"] = rows.groupby([_LEVEL, *keys], dropna=False).cumcount()
    policy = [rows["policy"]] if "policy" in keys else []
    turns["policy"] = rows.groupby([turns[_LEVEL], turns["condition"], *policy]).cumcount()
    return rows.loc[turns.sort_values(list(turns), kind="stable").index]


def _ties(tied: pd.DataFrame, shown: pd.DataFrame, keys: list[str], sign: int) -> str:
    level, total = tied[_LEVEL].iloc[0], tied[TIED].sum()
    if total == 1:
        return ""
    measure = "return" if sign > 0 else "cost"
    what = "are invalid" if level == -np.inf else f"tie at a {measure} of {sign * level:z.5g}"
    words = f"{total:,} episodes {what}, of which the table has {(shown[_LEVEL] == level).sum()}"
    if not keys:
        return f"{words}."
    tied = tied.sort_values(TIED, ascending=False, kind="stable")
    named = tied[:_MOST_NAMED].to_dict("records")
    parts = [f"{row[TIED]:,} in {group_name(keys, [row[key] for key in keys])}" for row in named]
    if len(rest := tied[_MOST_NAMED:]):
        parts.append(f"{rest[TIED].sum():,} in {len(rest):,} more")
    return f"{words}. There are {'; '.join(parts)}."
