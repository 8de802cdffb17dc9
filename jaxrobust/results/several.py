"""The results of one search or probe for each of several policies, as one result."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxrobust.core.errors import InputError, unknown
from jaxrobust.results.display import worded
from jaxrobust.results.result import BaseResult
from jaxrobust.results.seeds import spread_across_seeds

KEYS = ["policy", "train_seed"]
_MOST_DRAWN = 12  # Policies.


class Several(BaseResult, kind="several"):
    """It has the tables of one policy's result, with `policy` and `train_seed` in front of each.

    Arrays gain a leading axis of policies and seeds, and other values become dicts by (policy, train_seed).
    """

    @classmethod
    def of(cls, results: Sequence[tuple[Mapping[str, Any], BaseResult]]) -> BaseResult:
        """From each policy's keys and result. A lone policy has no keys, and keeps its result."""
        keys, first = results[0]
        if not keys:
            return first
        every = [result.settings for _, result in results]
        common = {name: x for name, x in first.settings.items() if all(s.get(name) == x for s in every)}
        members = [
            {**keys, "settings": {name: x for name, x in result.settings.items() if name not in common}}
            for keys, result in results
        ]
        settings = common | {"policy": None, "kind": first.kind, "members": members}
        settings |= {"keys": [*KEYS, *first.settings.get("keys", [])]}
        by_key = {(keys["policy"], keys["train_seed"]): result for keys, result in results}
        tables = {name: _joined({k: x.tables[name] for k, x in by_key.items()}) for name in first.tables}
        return cls(
            settings,
            tables,
            {name: np.stack([x.arrays[name] for x in by_key.values()]) for name in first.arrays},
        )

    @property
    def by_seed(self) -> pd.DataFrame:
        """The summary, which has each training seed's own figures."""
        return self.summary

    @property
    def across_seeds(self) -> pd.DataFrame:
        """For each policy, the spread of its training seeds' main figure, and their mean."""
        table = self.summary.reset_index(drop=self.summary.index.names == [None])
        keys = ["policy", *(key for key in self._kind.row_keys if key in table)]
        return spread_across_seeds(table, keys, self._kind.main_figure or "")

    @property
    def derived(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self._kind.derived, *["across_seeds"] * self._has_seeds)

    def __repr__(self) -> str:
        if not self._has_seeds:
            return super().__repr__()
        table = self.across_seeds.to_string(
            index=False, max_rows=self._most_rows, float_format="{:.4g}".format
        )
        figure = worded((self._kind.main_figure or "").replace("_", " "), self.settings)
        return f"{super().__repr__()}\n\nAcross training seeds, {figure}:\n{table}"

    @property
    def _has_seeds(self) -> bool:
        return bool(self._kind.main_figure) and any(
            member["train_seed"] for member in self.settings["members"]
        )

    def select(self, policy: str, train_seed: int = 0) -> Any:
        """One policy's result, as if the study had run for it alone."""
        [result] = self._members(policy=policy, train_seed=train_seed).values()
        return result

    def __getattr__(self, name: str) -> Any:
        if (
            name.startswith("_")
            or name == "settings"
            or not isinstance(getattr(self._kind, name, None), property)
        ):
            raise AttributeError(
                f"A result of several policies has no {name!r}. Choose one with select(policy)."
            )
        if name in self.tables or name in self.arrays:
            return self.tables[name] if name in self.tables else self.arrays[name]
        values = {key: getattr(result, name) for key, result in self._members().items()}
        first = next(iter(values.values()))
        if isinstance(first, pd.DataFrame):
            return _joined(values)
        return np.stack(list(values.values())) if isinstance(first, np.ndarray) else values

    def headline(self) -> list[str]:
        if "intervals" in self.settings and "actions" in self.settings:  # They are the same for all.
            return super().headline()
        return [line for result in self._members().values() for line in result.headline()]

    def brief(self) -> pd.DataFrame:
        table = _joined({key: result.brief() for key, result in self._members().items()})
        table = table.astype(object).fillna("")
        return table if table["train_seed"].any() else table.drop(columns="train_seed")

    def plot(self, ax: Any = None, **which: Any) -> Any:
        """Each policy's own picture, for up to 12. `policy=` and `train_seed=` choose among them."""
        from jaxrobust.results import layout

        members = list(self._members(**which).values())[:_MOST_DRAWN]
        if len(members) == 1:
            return members[0].plot(ax)
        if ax is None and not self._kind.one_panel:
            return np.concatenate([np.ravel(result.plot()) for result in members])
        axes = layout.panels(ax, len(members), size=(5.6, 3.8), across=2, sharex=True, sharey=True)
        with layout.one_legend(axes):
            return np.array([result.plot(each) for result, each in zip(members, axes, strict=True)])

    def drawn_members(self) -> list[Any]:
        """The results of those policies that get figures of their own."""
        return list(self._members().values())[:_MOST_DRAWN]

    def figures(self) -> dict[str, Any]:
        if self._kind.one_panel:
            return super().figures()
        members = enumerate(self.drawn_members())
        return {
            f"{n} {x.settings['policy']} {name}": figure
            for n, x in members
            for name, figure in x.figures().items()
        }

    @property
    def _most_rows(self) -> int:  # type: ignore[override]
        return BaseResult._most_rows * min(len(self.settings["members"]), _MOST_DRAWN)

    @property
    def _kind(self) -> type[BaseResult]:
        return BaseResult.kinds[self.settings["kind"]]

    def _members(self, **which: Any) -> dict[tuple[str, int], Any]:
        members = list(enumerate(self.settings["members"]))
        seeded = any(member["train_seed"] for _, member in members)
        for name, value in which.items():
            if name not in KEYS:
                raise InputError(f"Choose by policy= and train_seed=. For {name}=, plot select(policy).")
            choices = dict.fromkeys(str(member[name]) for _, member in members)
            if not (members := [(n, member) for n, member in members if member[name] == value]):
                raise unknown(name, value, choices)
        common = {name: x for name, x in self.settings.items() if name not in ("kind", "members")}
        results = {}
        for number, member in members:
            key = member["policy"], member["train_seed"]
            named = {
                "policy": f"{key[0]} (seed {key[1]})" if seeded else key[0],
                "keys": common["keys"][len(KEYS) :],
            }
            tables = {name: _part(self.tables[name], key) for name in self.tables}
            arrays = {name: values[number] for name, values in self.arrays.items()}
            results[key] = self._kind(common | member["settings"] | named, tables, arrays)
            results[key].part_of = self, dict(zip(KEYS, key, strict=True))
        return results


def _joined(tables: Mapping[tuple[str, int], pd.DataFrame]) -> pd.DataFrame:
    """The keys go into the index of tables that have one of their own, and else into columns."""
    table = pd.concat(tables, names=KEYS)
    return table.reset_index(KEYS).reset_index(drop=True) if table.index.names[-1] is None else table


def _part(table: pd.DataFrame, key: tuple[str, int]) -> pd.DataFrame:
    if table.index.names[0] is not None:
        return table[[row[: len(KEYS)] == key for row in table.index]].droplevel(KEYS)
    return table[(table[KEYS] == list(key)).all(axis=1)].drop(columns=KEYS).reset_index(drop=True)
