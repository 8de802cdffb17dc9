"""Results as one HTML file that needs no other file, no script and no network."""

import base64
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib.pyplot as plt
import pandas as pd

from jaxrobust.core.errors import InputError
from jaxrobust.core.folders import replacing
from jaxrobust.core.paths import as_path
from jaxrobust.core.version import __version__
from jaxrobust.results.display import is_cost
from jaxrobust.results.result import BaseResult
from jaxrobust.results.stored import Tables

MOST_ROWS = 500  # Of a table. The saved result has them all.
WORST = 10
_DPI = 144
_LONG_TABLES = ("episodes", "trajectories")
_ENCODED_TABLES = ("attack", "faults")  # Only the result itself reads them.
_LONGEST_SETTING = 2000


class Verdict(NamedTuple):
    requirement: str
    met: bool
    detail: str


class _Table(NamedTuple):
    headings: list[str]
    numeric: list[bool]
    rows: list[tuple[str, ...]]
    total: int


def write_report(
    results: BaseResult | Mapping[str, BaseResult],
    path: str | os.PathLike[str],
    *,
    title: str = "Robustness report",
    description: str = "",
    verdicts: Mapping[str, Sequence[Verdict]] | None = None,
    pictures: Mapping[str, Mapping[str, bytes]] | None = None,
) -> Path:
    """Write one result, or several by name, with their tables, figures, worst episodes and settings.

    `verdicts` are each result's requirements, and `pictures` its `pictures_of`, where those are at hand.
    """
    path = as_path("path", path)
    results = {"": results} if isinstance(results, BaseResult) else results
    if not (
        isinstance(results, Mapping) and all(isinstance(result, BaseResult) for result in results.values())
    ):
        raise InputError("A report is made from a study's result, or from a dict of results by name.")
    sections = [
        _section(name, result, (verdicts or {}).get(name, []), (pictures or {}).get(name))
        for name, result in results.items()
    ]
    source = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    page = template.render(title=title, description=description, sections=sections, version=__version__)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
    return path


def pictures_of(result: BaseResult) -> dict[str, bytes]:
    """Its figures as PNG files."""
    pictures = {}
    for name, figure in result.figures().items():
        figure.savefig(file := io.BytesIO(), format="png", dpi=_DPI)
        plt.close(figure)
        pictures[name] = file.getvalue()
    return pictures


def tables_of(result: BaseResult) -> Tables:
    """Its stored tables, and those that it derives."""
    derived = {name: getattr(result, name) for name in result.derived}
    return Tables(
        {name: x for name, x in result.tables.data.items() if name not in _ENCODED_TABLES} | derived
    )


def worst_episodes(result: BaseResult) -> pd.DataFrame:
    """The invalid ones, which have no return, and then those with the worst."""
    sign = -1 if is_cost(result.settings) else 1

    def worst(episodes: pd.DataFrame) -> pd.DataFrame:
        return episodes.loc[(sign * episodes["episode_return"]).fillna(float("-inf")).nsmallest(WORST).index]

    return worst(pd.concat(map(worst, result.tables.pieces("episodes")), ignore_index=True)).reset_index(
        drop=True
    )


def _section(name: str, result: BaseResult, verdicts: Sequence[Verdict], pictures: Any) -> dict[str, Any]:
    pictures = pictures_of(result) if pictures is None else pictures
    tables = tables_of(result)
    return {
        "name": name,
        "headline": result.headline(),
        "verdicts": verdicts,
        "brief": _table(result.brief()),
        "pictures": {key: base64.b64encode(picture).decode() for key, picture in pictures.items()},
        "worst": _table(worst_episodes(result)) if tables.count("episodes") else None,
        "tables": {key: _table(tables[key]) for key in tables if key not in _LONG_TABLES},
        "settings": dict(_settings(result.settings)),
    }


def _table(frame: pd.DataFrame) -> _Table:
    shown = frame.head(MOST_ROWS).reset_index(drop=frame.index.names == [None])
    columns = [[_cell(value) for value in column.astype(object)] for _, column in shown.items()]
    numeric = [all(cell[:1] in "0123456789+-–" for cell in column) for column in columns]
    return _Table([str(name) for name in shown], numeric, list(zip(*columns, strict=True)), len(frame))


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "–"
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _settings(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            value = ", ".join(f"{key} = {_cell(item)}" for key, item in value.items())
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if value is not None and text not in ("", "[]"):
            yield name, text[:_LONGEST_SETTING] + "…" * (len(text) > _LONGEST_SETTING)
