"""eval_statistics.csv and eval_results.csv, whose column names users' scripts rely on."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxrobust.cli.eval_robustness.conditions import Condition
from jaxrobust.cli.eval_robustness.steps import Steps
from jaxrobust.core.endings import Ending
from jaxrobust.core.outcomes import Outcomes
from jaxrobust.results.files import write_csv

STATISTICS, RESULTS = "eval_statistics.csv", "eval_results.csv"
_INVALID = "InvalidEpisodes"


def statistics(conditions: Sequence[Condition], outcomes: Sequence[Outcomes]) -> pd.DataFrame:
    figures = pd.DataFrame(map(_figures, outcomes))
    if invalid := figures[_INVALID].sum():
        warnings.warn(
            f"{invalid:,} episodes met an observation, action or reward that is not valid, such as NaN. "
            f"They have no return, count as deaths, and are shown under {_INVALID}.",
            stacklevel=1,
        )
    return _disturbers(conditions, "Disturber").join(figures if invalid else figures.drop(columns=_INVALID))


def printed(conditions: Sequence[Condition], table: pd.DataFrame) -> str:
    figures = table.loc[:, "AverageEpRet":].set_axis([condition.label for condition in conditions])
    return figures.to_string(float_format="{:.5g}".format, na_rep="–")


class ResultsFile:
    """A row for each step, written block by block."""

    def __init__(self, path: Path, conditions: Sequence[Condition], counts: Mapping[str, int]) -> None:
        self._path, self._conditions, self._counts = path, conditions, counts
        labels = [condition.label for condition in conditions]
        self._labels = _disturbers(conditions, "disturber").assign(disturbance_label=labels)

    def add(self, steps: Steps) -> None:
        seconds = self._conditions[steps.position].seconds
        time = steps.step if seconds is None else np.round(steps.step * seconds, 12)
        columns: dict[str, Any] = {"step": steps.step, "time": time, "episode": steps.episode}
        for signal, values in steps.signals.items():
            for channel in range(self._counts[signal]):
                name = signal if signal == "cost" else f"{signal}_{channel + 1}"
                columns[name] = values[:, channel] if channel < values.shape[1] else np.nan
        for name, values in self._labels.items():
            columns[str(name)] = pd.Categorical([values[steps.position]]).repeat(len(time))
        write_csv(pd.DataFrame(columns), self._path, append=True)


def _figures(outcomes: Outcomes) -> dict[str, float]:
    """Deviations divide by the count, as Stable Learning Control's do."""
    returns, died = pd.Series(outcomes["episode_return"], dtype=float), outcomes["ending"] != Ending.TRUNCATED
    return {
        "AverageEpRet": returns.mean(),
        "StdEpRet": returns.std(ddof=0),
        "MaxEpRet": returns.max(),
        "MinEpRet": returns.min(),
        "AverageEpLen": outcomes["length"].mean(),
        "AverageDeathRate": died.mean(),
        "StdDeathRate": died.std(),
        _INVALID: np.sum(outcomes["ending"] >= Ending.INVALID),
    }


def _disturbers(conditions: Sequence[Condition], prefix: str) -> pd.DataFrame:
    """The disturber's name and a column for each field, which the baseline leaves empty."""
    return pd.DataFrame([{prefix: c.disturber} | _spread(prefix, c.fields) for c in conditions])


def _spread(name: str, value: Any) -> dict[str, Any]:
    """A column for each item of a list, numbered from 1."""
    if not isinstance(value, Mapping | list):
        return {name: value}
    items = value.items() if isinstance(value, Mapping) else enumerate(value, 1)
    return {column: x for key, item in items for column, x in _spread(f"{name}_{key}", item).items()}
