"""What a study file demands of a summary, so that a run can gate a pipeline."""

import dataclasses

import numpy as np
import pandas as pd

from jaxrobust.cli.entries import Entry
from jaxrobust.cli.expressions import Expression
from jaxrobust.core.errors import InputError
from jaxrobust.results.report import Verdict
from jaxrobust.results.result import BaseResult


@dataclasses.dataclass(frozen=True)
class Requirement:
    """`that` holds in every row of the summary for which `where` does."""

    that: Expression
    where: Expression | None
    entry: Entry

    @classmethod
    def of(cls, entry: Entry) -> "Requirement":
        parts = {"that": entry}
        if isinstance(entry.value, dict):
            parts = entry.mapping("A requirement", ("that", "where"))
        formulas = {}
        for key, part in parts.items():
            with part.blamed():
                formulas[key] = Expression(part.text("A requirement"))
        if "that" not in formulas or not formulas["that"].names:
            raise entry.error("A requirement tests a column of the summary: 'success_rate_low > 0.95'.")
        return cls(formulas["that"], formulas.get("where"), entry)

    def __str__(self) -> str:
        return self.that.text + (f" where {self.where.text}" if self.where else "")

    def check(self, blank: BaseResult) -> None:
        """Refuse a formula that a result with these columns could not answer."""
        with self.entry.blamed():
            for test in filter(None, (self.where, self.that)):
                _holds(test, _rows(blank))

    def judge(self, result: BaseResult) -> Verdict:
        """What cannot be shown to hold is not met: a NaN, an invalid episode, no row, an unknown column."""
        rows = _rows(result)
        try:
            rows = rows[_holds(self.where, rows)] if self.where else rows
            unmet = ~_holds(self.that, rows)
        except InputError as error:
            return Verdict(str(self), False, str(error))
        if rows.empty:
            return Verdict(str(self), False, "No row of the summary is selected.")
        unmet |= rows[self.that.names].isna().any(axis=1).to_numpy()
        if "invalid" in rows:
            unmet |= rows["invalid"].to_numpy() > 0
        if not unmet.any():
            return Verdict(str(self), True, f"It holds in {len(rows):,} of {len(rows):,} rows.")
        first = self._describe(rows[unmet].iloc[0], result.settings.get("keys", []))
        return Verdict(str(self), False, f"It fails in {unmet.sum():,} of {len(rows):,} rows, first {first}.")

    def _describe(self, row: pd.Series, keys: list[str]) -> str:
        facts = [f"{name} is {_shown(row, name)}" for name in self.that.names]
        if row.get("invalid", 0):
            facts.append(f"{row['invalid']:,.0f} episodes are invalid")
        label = ", ".join(str(row[key]) for key in keys if key in row)
        return f"{f'for {label}' if label else f'in row {row.name}'}: {', '.join(facts)}"


def _rows(result: BaseResult) -> pd.DataFrame:
    return result.summary.reset_index(drop=result.summary.index.names == [None])


def _holds(test: Expression, rows: pd.DataFrame) -> np.ndarray:
    with np.errstate(all="ignore"):
        holds = np.asarray(test.evaluate({name: rows[name].to_numpy() for name in rows}, np))
    if holds.dtype != bool:
        raise InputError(f"{test.text!r} is not a comparison.")
    return np.broadcast_to(holds, len(rows))


def _shown(row: pd.Series, name: str) -> str:
    if not pd.isna(row[name]):
        return f"{row[name]:.6g}" if isinstance(row[name], float) else str(row[name])
    figure = name.removesuffix("_low").removesuffix("_high")
    return "undefined" if pd.isna(row.get(figure)) else f"undefined ({figure} has no interval here)"
