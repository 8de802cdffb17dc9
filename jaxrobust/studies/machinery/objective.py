"""The measure that a search judges episodes by."""

import dataclasses
from typing import Any

import numpy as np

from jaxrobust.core.courses import COURSE
from jaxrobust.core.endings import Ending
from jaxrobust.core.errors import InputError, invalid, unknown
from jaxrobust.core.outcomes import Outcomes, sign_of


@dataclasses.dataclass(frozen=True)
class Objective:
    """One number for each episode, and the side on which it is worse."""

    name: str
    worse: str

    @classmethod
    def of(cls, measure: Any, worse: Any) -> "Objective":
        if not isinstance(measure, str):
            raise invalid("measure", f"must be a name, such as 'return' or a metric's, not {measure!r:.60}")
        worse = "lower" if worse is None and measure == "success" else worse
        if worse is None:
            raise InputError(f"Say which way {measure!r} gets worse: worse='lower' or worse='higher'.")
        sign_of(worse)
        return cls(measure, worse)

    @property
    def sign(self) -> int:
        return sign_of(self.worse)

    @property
    def label(self) -> str:
        return "cost" if (self.name, self.worse) == ("return", "higher") else self.name

    @property
    def side(self) -> str:
        return "below" if self.worse == "lower" else "above"

    def values(self, outcomes: Outcomes) -> np.ndarray:
        """Flags or floats. An invalid episode has the worse flag, or NaN."""
        is_invalid = outcomes["ending"] >= Ending.INVALID
        columns = {
            name.removeprefix("episode_"): x for name, x in outcomes.items() if x.ndim == 2 and name != COURSE
        }
        columns["terminated"] = columns.pop("ending") == Ending.TERMINATED
        if self.name == "success" and self.name not in columns:
            raise InputError("This environment does not define success. Give success=.")
        values = outcomes.get(self.name) if self.name.startswith("episode_") else columns.get(self.name)
        if values is None:
            raise unknown("measure", self.name, columns)
        if values.dtype == bool:
            return np.where(is_invalid, self.worse == "higher", values)
        if not np.isfinite(values[~is_invalid]).all():
            raise InputError(
                f"A search needs a number from every episode, but {self.name!r} is not finite in some."
            )
        return np.where(is_invalid, np.nan, values.astype(float))
