"""A summary as a reader wants it: the main figures, rounded to what their intervals support."""

import math
from collections.abc import Mapping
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
    "invalid": "invalid",
}
_WITH_INTERVAL = ("mean_return", "mean_score", "difference", "success_rate")
_ONLY_IF_ANY = ("terminated_rate", "invalid")


def headline(settings: Mapping[str, Any]) -> list[str]:
    facts = [subject(settings), f"{settings['actions']} actions", f"seed {settings['seed']}"]
    return [", ".join(facts) + f". {settings['intervals']}"]


def subject(settings: Mapping[str, Any]) -> str:
    """The environment, and the policy if its name says anything."""
    env, policy = settings["env"], settings["policy"]
    return env if policy in (None, "<lambda>", env) else f"{env}, {policy}"


def percentage(share: float) -> str:
    """Rounding must not hide a rare failure."""
    return "<0.1%" if 0 < share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def compact(summary: pd.DataFrame, settings: Mapping[str, Any]) -> pd.DataFrame:
    summary = summary.reset_index(drop=summary.index.names == [None])
    headings = _HEADINGS | {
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


def number_format(values: pd.Series) -> str:
    """One format for a column, which gives its largest value four digits."""
    largest = values.abs().max()
    decimals = max(3 - math.floor(math.log10(largest)), 0) if 0 < largest < math.inf else 0
    return f"z,.{decimals}f" if largest < 1e9 else ".3g"


def _says_nothing(summary: pd.DataFrame, name: str) -> bool:
    if name == "terminated_rate" and "success_rate" in summary:
        return bool(summary[name].equals(summary["success_rate"]) or not summary[name].any())
    return name in _ONLY_IF_ANY and not summary[name].any()


def _column(summary: pd.DataFrame, name: str) -> list[str]:
    values = summary[name]
    if pd.api.types.is_integer_dtype(values):
        return [f"{value:,}" for value in values]
    form = number_format(values)
    write = percentage if name.endswith("_rate") else f"{{:{form}}}".format
    cells = ["–" if math.isnan(value) else write(value) for value in values]
    share = summary.get(f"{name.removeprefix('mean_')}_defined_rate")
    if share is not None:
        return [cell + f" (in {part:.0%})" * (0 < part < 1) for cell, part in zip(cells, share, strict=True)]
    if name not in _WITH_INTERVAL:
        return cells
    lows, highs = summary[f"{name}_low"], summary[f"{name}_high"]
    if name.endswith("_rate"):
        ranges = [f" [{100 * low:.1f}, {100 * high:.1f}]" for low, high in zip(lows, highs, strict=True)]
    else:
        ranges = [f" ± {half:{form}}" for half in (highs - lows) / 2]
    return [cell + ("" if math.isnan(low) else r) for cell, r, low in zip(cells, ranges, lows, strict=True)]


def amount(value: float, whole: bool) -> str:
    """A strength of an audit."""
    return f"{value:.0f}" if whole else f"{float(f'{100 * value:.3g}'):,g}%"
