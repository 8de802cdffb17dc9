"""The folder of a run: what goes into it, and the care that nothing already there is lost."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxrobust.cli.console import say
from jaxrobust.core.folders import FolderTakenError, OutputFolder, numbered, replacing, reporting
from jaxrobust.results import files
from jaxrobust.results.report import Picture, Verdict, pictures_of, tables_of
from jaxrobust.results.result import BaseResult

RUNS = Path("runs")
RECORD = "jaxrobust-run.json"  # What was asked for, written first.
REPORT = "report.html"  # Written last, so it marks a finished run.
_LOCK = ".run.lock"  # A single study has the same folder, and its own lock.
MOST_CSV_ROWS = 1_000_000  # About what a spreadsheet opens.


@contextlib.contextmanager
def claimed(out: Path | None, name: str, request: dict[str, Any], resume: bool = True) -> Iterator[Path]:
    """The folder for a run, kept from other jobs. `request` describes each subfolder's study as JSON data.

    It is `out`, unless that holds other work. Without `out` it is a new folder under ./runs or, with
    `resume`, one in which the same request was left unfinished.
    """
    record = json.dumps(request, indent=2, sort_keys=True)
    with contextlib.ExitStack() as held:
        with reporting(out or RUNS):
            if out is None:
                out = _own(slug(name) or "study", record, resume, held)
            else:
                held.enter_context(
                    (folder := OutputFolder(out, "Choose another --out.")).lock(_LOCK, seconds=0)
                )
                _given(folder, record, request)
        with replacing(out / RECORD) as scratch:
            scratch.write_text(record, encoding="utf-8")
        yield out


def slug(name: str) -> str:
    """`name` as one safe part of a path."""
    return re.sub(r"[^\w-]+", "-", name).strip("-")[:60]


def export(result: BaseResult, folder: Path) -> dict[str, Picture]:
    """Write the CSV tables and the figures beside a saved result. Returns the figures."""
    pictures, tables = pictures_of(result), tables_of(result)
    with OutputFolder(folder).publishing() as new:
        for name, table in tables.data.items():
            if len(table) > MOST_CSV_ROWS:
                say(f"The {name} table has more than {MOST_CSV_ROWS:,} rows, so it is saved as Parquet only.")
            elif name != "summary":  # Saving has written that.
                files.write_csv(tables[name], new / f"{name}.csv")
        (new / "figures").mkdir()
        for name, picture in pictures.items():
            (new / "figures" / f"{slug(name)}.png").write_bytes(picture.png)
    return pictures


def as_text(name: str, result: BaseResult, verdicts: Sequence[Verdict] = ()) -> str:
    lines = [f"{'met' if v.met else 'NOT MET'}: {v.requirement}. {v.detail}" for v in verdicts]
    return "\n".join([*[f"== {name} =="] * bool(name), repr(result), *lines, ""])


def as_data(name: str, result: BaseResult, folder: Path, verdicts: Sequence[Verdict] = ()) -> dict[str, Any]:
    """A result for `--json`. What is not finite is null."""
    summary = result.summary.reset_index(drop=result.summary.index.names == [None])
    return {
        "name": name,
        "folder": str(folder),
        "settings": json.loads(json.dumps(result.settings), parse_constant=lambda _: None),
        "summary": json.loads(summary.to_json(orient="records", double_precision=15)),
        "requirements": [verdict._asdict() for verdict in verdicts],
    }


def _given(folder: OutputFolder, record: str, subfolders: Iterable[str]) -> None:
    if (earlier := _record(folder.path)) == record:
        return
    # A run that failed before its first episode leaves only its record, which is nothing to lose.
    patterns = [REPORT, "figures", "*.csv", files.JOURNAL, f"*/{files.JOURNAL}", *filter(None, subfolders)]
    if earlier and any(any(folder.path.glob(pattern)) for pattern in [*patterns, f"*/{files.MANIFEST}"]):
        raise folder.taken(f"another study, as its {RECORD} shows")
    folder.check_room(patterns)


def _own(name: str, record: str, resume: bool, held: contextlib.ExitStack) -> Path:
    RUNS.mkdir(exist_ok=True)
    for path in itertools.chain([RUNS / name], numbered(RUNS / name, 2)):
        unfinished = resume and _record(path) == record and not (path / REPORT).exists()
        with contextlib.suppress(FileExistsError, FolderTakenError):
            path.mkdir(exist_ok=unfinished)
            held.enter_context(OutputFolder(path).lock(_LOCK, seconds=0))
            break
    return path


def _record(folder: Path) -> str | None:
    path = folder / RECORD
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None
