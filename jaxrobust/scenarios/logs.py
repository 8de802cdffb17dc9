"""What a run or an episode has logged, and which part of it the store still lacks."""

import json
import operator
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

from jaxrobust.core.errors import InputError, unknown
from jaxrobust.scenarios.stopping import changing_logs
from jaxrobust.scenarios.store import to_json

_SUMMARIES: dict[str, Callable[[list[Any]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "first": operator.itemgetter(0),
    "last": operator.itemgetter(-1),
    "none": lambda _: None,
}


class Metrics:
    """A series of values, each at an `x` that is by default its number. `graph_type` is ignored."""

    def __init__(self, graph_type: Any = None) -> None:
        self.values: list[Any] = []
        self._places: dict[int, Any] = {}  # The given x, by number.
        self._saved = 0  # How many of the first values the store holds.
        self._is_outdated = False  # Whether it holds others, which must go.

    def log(self, data: Any, x: Any = None, replace: bool = False) -> None:
        """Adds a value, or with `replace` puts it in place of the last."""
        data, x = snapshot([data, x])
        with changing_logs():
            self._add(data, x, replace)

    def _add(self, data: Any, x: Any, replace: bool) -> None:
        if replace and self.values:
            self.values.pop()
        is_first_x = x is not None and not self._places
        if self._saved and (len(self.values) < self._saved or is_first_x):
            self._saved, self._is_outdated = 0, True
        if x is not None:
            self._places[len(self.values)] = x
        self.values.append(data)

    def _columns(self, name: str, start: int) -> dict[str, list[Any]]:
        places = [self._places.get(n, n) for n in range(start, len(self.values))]
        return {name: self.values[start:]} | ({f"{name} (x)": places} if self._places else {})


class Summary(Metrics):
    """A series whose `summary` is stored beside it: its min, max, mean, first or last value, or none."""

    def __init__(self, summary: str) -> None:
        if summary not in _SUMMARIES:
            raise unknown("summary", summary, _SUMMARIES)
        super().__init__()
        self.summary = summary

    def _add(self, data: Any, x: Any, replace: bool) -> None:
        if self.summary in ("min", "max", "mean") and not isinstance(data, int | float):
            raise InputError(f"A {self.summary} is taken of numbers, and {data!r:.60} is none.")
        super()._add(data, x, replace)


class Logs:
    """The logging calls that runs and episodes share."""

    def __init__(self) -> None:
        self._series: dict[str, Metrics] = {}
        self._saved_at = time.monotonic()

    def log(self, data: Mapping[str, Any], x: Mapping[str, Any] | None = None, replace: bool = False) -> None:
        """Records values, each at its `x` if any. A key keeps all its values, unless `replace` is set."""
        if not isinstance(data, Mapping) or not isinstance(x or {}, Mapping):
            wrong = x if isinstance(data, Mapping) else data
            raise InputError(f"log takes a dict such as {{'reward': 1.0}}, not {type(wrong).__name__}.")
        data, places = snapshot([dict(data), dict(x or {})])
        with changing_logs():
            for name, value in data.items():
                self._series.setdefault(name, Metrics())._add(value, places.get(name), replace)
        self._logged()

    def log_code(self, key: str, code_content: str) -> None:
        self.log({key: code_content}, replace=True)

    def add_metric(self, name: str, metric: Metrics) -> None:
        """Values logged under `name`, or on `metric` itself, go into it."""
        if not isinstance(metric, Metrics):
            raise InputError(f"A metric is a Metrics or a Summary, not a {type(metric).__name__}.")
        if self._series.setdefault(name, metric) is not metric:
            raise InputError(f"Something is already logged as {name!r}.")
        metric._saved = 0

    def _logged(self) -> None:
        raise NotImplementedError

    def _summarise(self) -> None:
        for name, series in list(self._series.items()):
            if isinstance(series, Summary) and series.values:
                value = _SUMMARIES[series.summary](series.values)
                self._series.setdefault(f"{name} ({series.summary})", Metrics()).log(value, replace=True)

    def _unsaved(self) -> dict[str, Metrics]:
        return {name: each for name, each in self._series.items() if each._saved < len(each.values)}

    def _store(self, save: Callable[[dict[str, list[Any]], list[str]], None]) -> None:
        """`save` gets the new values by key, and the keys whose stored values they replace."""
        with changing_logs():
            unsaved = self._unsaved()
            logs, rewritten = dict[str, list[Any]](), list[str]()
            for name, series in unsaved.items():
                logs |= (columns := series._columns(name, series._saved))
                rewritten += columns if series._is_outdated else []
            save(logs, rewritten)
            for series in unsaved.values():
                series._saved, series._is_outdated = len(series.values), False
            self._saved_at = time.monotonic()


def snapshot(value: Any) -> Any:
    """A plain copy, so that a bad value fails where it is logged and later changes do not show."""
    return json.loads(to_json(value))
