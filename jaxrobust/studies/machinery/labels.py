"""How conditions and policies are named in tables."""

import collections
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import show
from jaxrobust.disturbances.hooks import part_names
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.policies.adapt import as_policy
from jaxrobust.policies.formats.pytorch import is_state_dict
from jaxrobust.policies.policy import AnyPolicy


def condition_labels(conditions: Sequence[Chain]) -> list[str]:
    """A distinct label for each condition, equal ones too."""
    seen: collections.Counter[str] = collections.Counter()
    labels = []
    for label in map(repr, conditions):
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label} #{seen[label]}")
    return labels


def condition_values(conditions: Sequence[Chain], taken: Collection[str]) -> dict[str, np.ndarray]:
    """A column for each field that was given, missing where a condition has none.

    A name that is taken, or that a chain has twice, gets its kind in front: `ParameterChange.length`.
    """
    settings = [
        [
            (kind, *item)
            for kind, part in zip(part_names(c), c.parts, strict=True)
            for item in part.settings().items()
        ]
        for c in conditions
    ]
    clashing = set(taken)
    for fields in settings:
        clashing |= {name for name, count in collections.Counter(f[1] for f in fields).items() if count > 1}
    columns: dict[str, list[Any]] = collections.defaultdict(lambda: [None] * len(conditions))
    for position, fields in enumerate(settings):
        for kind, name, value in fields:
            columns[f"{kind}.{name}" if name in clashing else name][position] = value
    return {name: _column(values) for name, values in columns.items()}


def _column(values: list[Any]) -> np.ndarray:
    if all(value is None or getattr(value, "shape", None) == () for value in values):
        return np.array([np.nan if value is None else value for value in values], float)
    return np.array([x if x is None or isinstance(x, str) else show(x) for x in values], object)


def labelled_policies(policies: Any) -> list[tuple[dict[str, Any], AnyPolicy]]:
    """One policy, or a dict of names and policies or lists of training seeds, each with its key columns."""
    if isinstance(policies, list | tuple):
        raise InputError("Give several policies as a dict: {'ppo': [seed_0, seed_1], 'sac': policy}.")
    if not isinstance(policies, Mapping) or is_state_dict(policies):
        return [({}, as_policy(policies))]
    seeds = {str(name): p if isinstance(p, list | tuple) else [p] for name, p in policies.items()}
    if not seeds or not all(seeds.values()):
        raise InputError("The dict of policies, or a list in it, is empty.")
    return [
        ({"policy": name, "train_seed": seed}, as_policy(policy))
        for name, members in seeds.items()
        for seed, policy in enumerate(members)
    ]
