"""What studies return: tables that print, plot, save and load."""

import html
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import as_path
from jaxrobust.results import files, typeset
from jaxrobust.results.display import compact, headline
from jaxrobust.results.stored import Tables


class BaseResult:
    """Tables, arrays, and the `settings` that produced them. Every subclass saves and loads whole."""

    kinds: ClassVar[dict[str, type["BaseResult"]]] = {}
    kind: ClassVar[str]
    derived: tuple[str, ...] = ()  # Tables that are made when asked for.
    one_panel = False  # Whether `plot` draws on one small axes.
    main_figure: str | None = None  # The column of `summary` whose spread across training seeds is given.
    row_keys: tuple[str, ...] = ()  # The columns that tell its rows apart.
    origin: Any = None  # What `replay` runs: the study itself, or the file that was saved of it.
    first_job: Any = None  # As an `origin`, in the process that ran it, even if it streamed to a folder.
    folder: Path | None = None  # Where it was last saved, or loaded from.
    part_of: tuple["BaseResult", dict[str, Any]] | None = None  # The result and keys that it was selected by.
    _most_rows = 60  # In print.

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind, BaseResult.kinds[kind] = kind, cls

    def __init__(
        self,
        settings: dict[str, Any],
        tables: Mapping[str, Any],
        arrays: dict[str, np.ndarray] | None = None,
    ) -> None:
        self.settings, self.arrays = settings, arrays or {}
        self.tables = tables if isinstance(tables, Tables) else Tables(tables)

    @property
    def summary(self) -> pd.DataFrame:
        return self.tables["summary"]

    @property
    def contents(self) -> files.Contents:
        return self.kind, self.settings, self.tables, self.arrays

    def plot(self, ax: Any = None) -> Any:
        """The study's main picture, on `ax` or a new figure. Returns the axes."""
        raise NotImplementedError

    def figures(self) -> dict[str, Any]:
        """Every picture that suits this result, as matplotlib figures by name."""
        return {"summary": np.ravel(self.plot())[0].figure}

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write to `folder`, for `load`. A different result already there is kept, unless `overwrite`."""
        folder = as_path("folder", folder)
        files.write(folder, self.contents, overwrite, self.origin)
        self.folder = folder.absolute()
        return folder

    def brief(self) -> pd.DataFrame:
        """The summary's main figures as text, for printing."""
        return compact(self.summary, self.settings)

    def headline(self) -> list[str]:
        return headline(self.settings)

    def to_latex(self) -> str:
        """The printed table as a `tabular`, which needs no package."""
        return typeset.latex(self.brief(), self.headline())

    def to_markdown(self) -> str:
        return typeset.markdown(self.brief(), self.headline())

    def __repr__(self) -> str:
        table = self.brief().to_string(index=False, max_rows=self._most_rows)
        return "\n".join([*self.headline(), table])

    def _repr_html_(self) -> str:
        lines = "<br>".join(map(html.escape, self.headline()))
        # The classes stop Jupyter from reading `$` in users' text as mathematics.
        table = self.brief().to_html(index=False, max_rows=self._most_rows)
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{lines}</p>{table}</div>'


class Result(BaseResult, kind="evaluate"):
    """Episodes by condition. `summary` has a row per condition and `episodes` a row per episode."""

    @property
    def episodes(self) -> pd.DataFrame:
        return self.tables["episodes"]

    @property
    def by_seed(self) -> pd.DataFrame:
        """The summary for each policy and training seed."""
        return self._table("by_seed", "evaluate a dict of policies")

    @property
    def trajectories(self) -> pd.DataFrame:
        """A row per step of the recorded episodes."""
        return self._table("trajectories", "pass record=N to keep each condition's first N episodes")

    def plot(self, ax: Any = None, y: str | None = None) -> Any:
        """A column of the summary against what was swept or, for a scenario alone, against what was drawn."""
        from jaxrobust.results import plots

        if self.settings["drawn"] and len(self.settings["conditions"]) == 1 and ax is None and y is None:
            return self.plot_scenario()
        return plots.conditions(self, ax, y)

    def plot_scenario(self, ax: Any = None, y: str = "episode_return") -> Any:
        """A column of the episodes against each drawn value. `ax` and the result are arrays of axes."""
        from jaxrobust.results import scenario_plots

        return scenario_plots.scenario(self, ax, y)

    def plot_trajectories(self, ax: Any = None, y: str | list[str] | None = None, **which: Any) -> Any:
        """Recorded episodes over time, with a panel for each column in `y` and a colour for each condition.

        `condition=`, `policy=` and `episode=` choose among them. `ax` and the result are arrays of axes.
        """
        from jaxrobust.results import trajectory_plots

        return trajectory_plots.trajectories(self, ax, y, which)

    def figures(self) -> dict[str, Any]:
        from jaxrobust.results import plots

        figures = {"return": plots.conditions(self, None, None).figure}
        if len(self.summary) > 1 and "success_rate" in self.summary:
            figures["success"] = self.plot(y="success_rate").figure
        if self.settings["drawn"]:
            figures["scenario"] = self.plot_scenario()[0].figure
        return figures

    def _table(self, name: str, how: str) -> pd.DataFrame:
        if name not in self.tables:
            raise InputError(f"This result has no {name} table: {how}.")
        return self.tables[name]


def load(folder: str | os.PathLike[str]) -> Any:
    """A result as it was saved. Its episodes are read when they are asked for."""
    path = as_path("folder", folder)
    (kind, settings, tables, arrays), origin = files.read(path)
    if kind not in BaseResult.kinds:
        raise InputError(f"The result in {folder} is of the kind {kind!r}, which needs a newer jaxrobust.")
    result = BaseResult.kinds[kind](settings, tables, arrays)
    result.origin, result.folder = origin, path.absolute()
    return result
