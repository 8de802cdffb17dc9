"""Results as one HTML file that needs no other file, no script and no network."""

import base64
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from jaxrobust.core.errors import InputError
from jaxrobust.core.folders import replacing
from jaxrobust.core.paths import as_path
from jaxrobust.core.version import __version__
from jaxrobust.results import findings
from jaxrobust.results.breaking import Audit
from jaxrobust.results.report_tables import as_text, cell, shortened
from jaxrobust.results.result import BaseResult
from jaxrobust.results.several import Several
from jaxrobust.results.stored import Tables
from jaxrobust.results.worst import worst_of

TITLE = "Robustness report"
_LONG_TABLES = ("episodes", "trajectories")
_ENCODED_TABLES = ("attack", "faults")  # Only the result itself reads them.
_LONGEST_SETTING = 2000


class Verdict(NamedTuple):
    requirement: str
    met: bool
    detail: str


class Picture(NamedTuple):
    """A figure as a PNG file, and the same laid out for a phone."""

    png: bytes
    inches: float
    narrow: bytes


class Failure(NamedTuple):
    """A failing episode of an audit."""

    caption: str
    code: str = ""  # One line that runs it again.
    usage: str = ""  # What that line needs.
    video: bytes = b""
    media_type: str = ""


Failures = Callable[[Audit, str], Failure]  # From an audit and the name of a fault.


def write_report(
    results: BaseResult | Mapping[str, BaseResult],
    path: str | os.PathLike[str],
    *,
    title: str = TITLE,
    description: str = "",
    verdicts: Mapping[str, Sequence[Verdict]] | None = None,
    pictures: Mapping[str, Mapping[str, Picture]] | None = None,
    failures: Failures | None = None,
) -> Path:
    """The page of `jaxrobust.write_report`. Nothing here simulates, so that one supplies `failures`."""
    path = as_path("path", path)
    results = {"": results} if isinstance(results, BaseResult) else results
    if not (
        isinstance(results, Mapping) and all(isinstance(result, BaseResult) for result in results.values())
    ):
        raise InputError("A report is made from a study's result, or from a dict of results by name.")
    sections = [
        _section(name, result, (verdicts or {}).get(name, []), (pictures or {}).get(name))
        | {"answers": [_answer(audit, failures) for audit in _audits(result)]}
        for name, result in results.items()
    ]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = templates.get_template("report.html.jinja").render(
        title=title, description=description, sections=sections, version=__version__
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
    return path


def pictures_of(result: BaseResult) -> dict[str, Picture]:
    from jaxrobust.results import layout

    wide = {name: (layout.png(figure), figure.get_figwidth()) for name, figure in result.figures().items()}
    with layout.narrow():
        return {name: Picture(*wide[name], layout.png(figure)) for name, figure in result.figures().items()}


def tables_of(result: BaseResult) -> Tables:
    """Its stored tables, and those that it derives."""
    derived = {name: getattr(result, name) for name in result.derived}
    return Tables(
        {name: x for name, x in result.tables.data.items() if name not in _ENCODED_TABLES} | derived
    )


def worst_episodes(result: BaseResult) -> pd.DataFrame:
    return worst_of(result).episodes


def _audits(result: BaseResult) -> list[Audit]:
    """One for each policy."""
    members = result.drawn_members() if isinstance(result, Several) else [result]
    return [each for each in members if isinstance(each, Audit)]


def _answer(audit: Audit, failures: Failures | None) -> dict[str, Any]:
    from jaxrobust.results import breaking_plots, layout

    points = [
        {
            "name": row["disturbance"],
            "finding": findings.finding(row, audit.scales),
            "curve": layout.png(breaking_plots.fault(audit, row).figure),
            "failure": failures(audit, row["disturbance"]) if failures else None,
        }
        for row in findings.weakest_rows(audit.summary)
    ]
    names = {key: audit.settings[key] for key in ("env", "policy")}
    return names | {"verdict": findings.verdict(audit), "points": points}


def _section(name: str, result: BaseResult, verdicts: Sequence[Verdict], pictures: Any) -> dict[str, Any]:
    tables = tables_of(result)
    worst = worst_of(result) if tables.count("episodes") else None
    return {
        "name": name,
        "headline": result.headline(),
        "verdicts": verdicts,
        "brief": shortened(result, result.brief(), result.summary),
        "pictures": pictures_of(result) if pictures is None else pictures,
        "worst": worst and as_text(*worst),
        "tables": {key: shortened(result, tables[key]) for key in tables if key not in _LONG_TABLES},
        "settings": dict(_settings(result.settings)),
    }


def _settings(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            value = ", ".join(f"{key} = {cell(item)}" for key, item in value.items())
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if value is not None and text not in ("", "[]"):
            yield name, text[:_LONGEST_SETTING] + "…" * (len(text) > _LONGEST_SETTING)
