"""A summary as a reader wants it: the main figures, rounded to what their intervals support."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from jaxrobust.core.outcomes import NO_EFFECT

_HEADINGS = {
    "episodes": "episodes",
    "probes": "probes",
    "mean_return": "return",
    "mean_score": "score",
    "mean_regret": "regret",
    "difference": "vs baseline",
    "iqm_return": "IQM",
    "worst5_return": "worst 5%",
    "worst5_score": "worst 5%",
    "mean_length": "length",
    "terminated_rate": "terminated",
    "success_rate": "success",
    "saturated_rate": "saturated",
    "invalid": "invalid",
}
_WITH_INTERVAL = ("mean_return", "mean_score", "difference", "success_rate")
_MOST_EXTRA_DIGITS = 5
_EVEN = 0.05  # The most by which an interval's two sides differ, as a share of its width.
_ONLY_IF_ANY = ("terminated_rate", "invalid")


def headline(settings: Mapping[str, Any]) -> list[str]:
    facts = [subject(settings), f"{settings['actions']} actions", f"seed {settings['seed']}"]
    return [", ".join(facts) + f". {settings['intervals']}"]


def subject(settings: Mapping[str, Any]) -> str:
    """The environment, and the policy if its name says anything."""
    env, policy = settings["env"], settings["policy"]
    return env if policy in (None, "<lambda>", env) else f"{env}, {policy}"


def group_name(keys: Sequence[str], values: Sequence[Any]) -> str:
    """Of the rows with these values in their key columns. A number needs its column's name."""
    return ", ".join(x if isinstance(x, str) else f"{key} {x}" for key, x in zip(keys, values, strict=True))


def is_cost(settings: Mapping[str, Any]) -> bool:
    return settings.get("reward") == "cost"


def worded(label: str, settings: Mapping[str, Any]) -> str:
    """A label of ours, with "cost" for "return" where the reward is one."""
    return re.sub(r"\breturn(?=s?\b)", "cost", label) if is_cost(settings) else label


def percentage(share: float) -> str:
    """Rounding must not hide a rare failure."""
    return "<0.1%" if 0 < share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def whole_percentage(share: float) -> str:
    """With a decimal only where it would otherwise read as none or all."""
    return percentage(share) if 0 < share <= 0.005 or 0.995 <= share < 1 else f"{share:.0%}"


def rounded(value: float, unlike: float, digits: int = 3) -> str:
    """With more `digits` where fewer would hide how it differs from `unlike`, such as a nominal value."""
    if 0 < (gap := abs(value - unlike)) < abs(value):
        digits = min(max(digits, math.floor(math.log10(abs(value))) - math.floor(math.log10(gap)) + 2), 7)
    return f"{float(f'{value:.{digits}g}'):z,.7g}"


def compact(summary: pd.DataFrame, settings: Mapping[str, Any]) -> pd.DataFrame:
    summary = summary.reset_index(drop=summary.index.names == [None])
    headings = {name: worded(heading, settings) for name, heading in _HEADINGS.items()} | {
        column: name for name in settings.get("metrics", []) for column in (f"mean_{name}", f"{name}_rate")
    }
    undisturbed = settings.get("conditions") == ["baseline"]
    keys = [key for key in settings["keys"] if key in summary and not (key == "condition" and undisturbed)]
    table = summary[keys].astype(str)
    for name, heading in headings.items():
        if name in summary and not _says_nothing(summary, name):
            table[heading] = _column(summary, name)
    if "no_effect" in summary and "difference" in summary:
        table.loc[summary["no_effect"], _HEADINGS["difference"]] = NO_EFFECT
    return table


def number_format(values: pd.Series, margins: pd.Series | None = None) -> str:
    """One format for a column. Its largest value gets four digits, and its narrowest margin at least one."""
    largest = values.abs().max()
    decimals = max(3 - math.floor(math.log10(largest)), 0) if 0 < largest < math.inf else 0
    if margins is not None and (narrowest := margins[margins > 0].min()) > 0:
        decimals = max(decimals, min(-math.floor(math.log10(narrowest)), decimals + _MOST_EXTRA_DIGITS))
    return f"z,.{decimals}f" if largest < 1e9 else ".3g"


def with_interval(value: float, low: float, high: float, form: str) -> str:
    """With ± only if the interval is even about the value."""
    if math.isnan(low):
        return "–" if math.isnan(value) else f"{value:{form}}"
    below, above = value - low, high - value
    if abs(above - below) <= _EVEN * (above + below):
        return f"{value:{form}} ± {(above + below) / 2:{form}}"
    return f"{value:{form}} [{low:{form}}, {high:{form}}]"


def _says_nothing(summary: pd.DataFrame, name: str) -> bool:
    if name == "terminated_rate" and "success_rate" in summary:
        return bool(summary[name].equals(summary["success_rate"]) or not summary[name].any())
    return name in _ONLY_IF_ANY and not summary[name].any()


def _column(summary: pd.DataFrame, name: str) -> list[str]:
    values = summary[name]
    if pd.api.types.is_integer_dtype(values):
        return [f"{value:,}" for value in values]
    share = summary.get(f"{name.removeprefix('mean_')}_defined_rate")
    if name in _WITH_INTERVAL and share is None:
        rows = summary[[name, f"{name}_low", f"{name}_high"]].to_numpy(float)
        if name.endswith("_rate"):
            return [_rate(*row) for row in rows]
        form = number_format(values, (summary[f"{name}_high"] - summary[f"{name}_low"]) / 2)
        return [with_interval(value, low, high, form) for value, low, high in rows]
    write = percentage if name.endswith("_rate") else f"{{:{number_format(values)}}}".format
    cells = ["–" if math.isnan(value) else write(value) for value in values]
    if share is None:
        return cells
    return [
        cell + f" (in {whole_percentage(part)})" * (0 < part < 1)
        for cell, part in zip(cells, share, strict=True)
    ]


def _rate(share: float, low: float, high: float) -> str:
    if math.isnan(low):
        return "–" if math.isnan(share) else percentage(share)
    digits = max(-math.floor(math.log10(100 * (high - low))), 1) if high > low else 1
    return f"{percentage(share)} [{100 * low:.{digits}f}, {100 * high:.{digits}f}]"


def amount(value: float, whole: bool) -> str:
    """A strength of an audit."""
    return f"{value:.0f}" if whole else f"{rounded(100 * value, 100 * (0.999 < value < 1))}%"
