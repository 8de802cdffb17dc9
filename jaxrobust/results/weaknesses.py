"""Scenarios to train under, made from the weaknesses that a study has found."""

import collections
import functools
import json
import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxrobust.core.errors import InputError, real_number, whole_number
from jaxrobust.disturbances.protocol import Disturbance
from jaxrobust.scenarios import Scenario
from jaxrobust.scenarios.scenario import SavedText

_TOGETHER = 2  # Faults that act in one episode, on average.
_MOST_DRAWN = 64  # Channels of one field. More all take the middle of their range.
_OF_A_RANGE = re.compile(r"\$\{\s*(uniform|log_uniform|gaussian|truncated_gaussian|discrete)(_\dd)?\s*:")


def fault_table(faults: Iterable[tuple[str, str, Disturbance, Disturbance]]) -> pd.DataFrame:
    """From each fault's label and name, and the fault at its least and its greatest strength."""
    rows = [
        (
            label,
            name,
            type(ends[0]).__name__,
            json.dumps([x.settings() for x in ends], default=np.ndarray.tolist),
        )
        for label, name, *ends in faults
    ]
    return pd.DataFrame(rows, columns=["disturbance", "name", "kind", "ends"], dtype=str)


def from_audit(summary: pd.DataFrame, faults: pd.DataFrame, count: Any, reach: Any) -> Scenario:
    count, reach = whole_number("faults", count), real_number("reach", reach, least=0)
    breaking = summary[summary["rank"].notna() & (summary["breaking_point"] > 0)].merge(
        faults, on="disturbance"
    )
    if breaking.empty:
        raise InputError("The audit found no fault that breaks the policy, but for any attacks.")
    groups = [rows for _, rows in breaking.groupby("name", sort=False)][:count]  # Up and down are one fault.
    disturbances, numbers = {}, collections.Counter[str]()
    for rows in groups:
        ends = [json.loads(text) for text in rows["ends"]]
        shares = np.minimum(reach * rows["breaking_point"] / rows["tried_up_to"], 1)
        fields = {}
        for name in ends[0][0]:
            values = [
                x
                for pair, share in zip(ends, shares, strict=True)
                for x in _up_to(share, *(end[name] for end in pair))
            ]
            is_fixed = all(end[name] == ends[0][0][name] for pair in ends for end in pair)
            fields[name] = (
                ends[0][0][name]
                if is_fixed
                else _drawn(np.min(values, 0), np.max(values, 0), rows["whole"].any())
            )
        if len(groups) > _TOGETHER:
            fields["probability"] = _sometimes(_TOGETHER / len(groups), fields.get("probability"))
        numbers[kind := rows["kind"].iloc[0]] += 1
        disturbances[f"{kind}_{numbers[kind]}" if numbers[kind] > 1 else kind] = fields
    return Scenario({"disturbances": disturbances})


def from_worst_case(text: str, worst: Mapping[str, Any]) -> Scenario:
    """Each range is narrowed to the side of its median on which the worst case lies."""
    scenario = Scenario(SavedText(text))
    template: Any = scenario.template
    medians: Any = scenario.from_unit(np.full((1, len(scenario.dimensions)), 0.5))
    for leaf in [leaf for leaf in scenario.leaves if leaf.random]:
        parent = functools.reduce(operator.getitem, leaf.keys[:-1], template)
        written: Any = parent[leaf.keys[-1]]
        if kind := isinstance(written, str) and _OF_A_RANGE.match(written):
            ends = [functools.reduce(operator.getitem, leaf.keys, medians)[0], worst[leaf.path]]
            parent[leaf.keys[-1]] = _drawn(np.min(ends, 0), np.max(ends, 0), kind[1] == "discrete")
    return Scenario(template)


def _sometimes(share: float, probability: Any) -> str:
    """A fault's `probability` in this share of episodes, and 0 in the rest."""
    if probability is None:
        return f"${{bernoulli: {share:.3g}}}"
    return f"${{categorical: [0, {probability}], [{1 - share:.3g}, {share:.3g}]}}"


def _up_to(share: float, least: Any, greatest: Any) -> list[np.ndarray]:
    least, greatest = np.asarray(least, float), np.asarray(greatest, float)
    return [least, least + share * (greatest - least)]


def _drawn(low: np.ndarray, high: np.ndarray, whole: bool) -> Any:
    """Uniformly, and each element by itself."""
    if low.size > _MOST_DRAWN:
        return ((low + high) / 2).tolist()
    if low.ndim:
        return [_drawn(*ends, whole) for ends in zip(low, high, strict=True)]
    if whole:
        return f"${{discrete: {np.floor(low + 1e-6):.0f}, {np.ceil(high - 1e-6):.0f}, true}}"
    low, high = (0 if abs(x) < 1e-9 * (high - low) else float(f"{x:.4g}") for x in (low, high))  # type: ignore[assignment]
    return f"${{uniform: {low}, {high}}}" if low < high else low
