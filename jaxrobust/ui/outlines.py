"""What tells one run from another in a list: how it was set up, what disturbed it, and how it did."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrobust.core.errors import InputError
from jaxrobust.results import files
from jaxrobust.results.display import is_cost, percentage, subject, worded
from jaxrobust.results.result import Result, load
from jaxrobust.scenarios.store import SavedRun
from jaxrobust.ui.cells import MISSING, Cell

_NAMED = 4  # Conditions or drawn values, of however many.
_READ: dict[tuple[str, int], tuple[Cell | None, str | None]] = {}  # By folder, and when that last changed.


def setup(run: SavedRun) -> str:
    settings, parts = run.settings, []
    if {"env", "policy"} <= settings.keys() and subject(settings) != run.name:
        parts.append(subject(settings))
    if run.project != "default":
        parts.append(f"project {run.project}")
    if isinstance(settings.get("episodes"), int):
        parts.append(_episodes(settings["episodes"]))
    if "seed" in settings:
        parts.append(f"seed {settings['seed']}")
    return ", ".join(parts)


def disturbances(settings: Mapping[str, Any]) -> Cell:
    """The conditions of an evaluation, above the values that its scenario drew."""
    names = [str(name) for name in settings.get("conditions", []) if name != "baseline"]
    if len(names) > _NAMED:  # A sweep is shown by its ends.
        kinds = [list(group) for _, group in itertools.groupby(names, lambda name: name.partition("(")[0])]
        names = [f"{each[0]} to {each[-1]}, {len(each):,} in all" if each[1:] else each[0] for each in kinds]
    paths = [str(path) for path in settings.get("drawn", [])]
    drawn = _some(
        [path.removeprefix("disturbances.") for path in paths if not path.startswith("notes.")], ", "
    )
    return Cell(_some(names, "\n") or MISSING, note=drawn and f"drawn: {drawn}")


def outcome(run: SavedRun, statuses: Mapping[str, int], may_read: bool) -> tuple[Cell, str]:
    """The headline figure, and what has become of the result if it cannot be opened."""
    if run.folder is None:
        return _of_loop(statuses), "Only its settings were kept" if "conditions" in run.settings else ""
    try:
        key = run.folder, Path(run.folder, files.MANIFEST).stat().st_mtime_ns
        if key not in _READ:
            if not may_read:
                return Cell(MISSING, note="not read yet: reload the page"), ""
            _READ[key] = _of_evaluation(run.folder)
        figure, study = _READ[key]
    except (FileNotFoundError, NotADirectoryError):
        return Cell(MISSING), "Its result is gone" if Path(run.folder).is_dir() else "Its folder is gone"
    except (InputError, OSError):
        return Cell(MISSING), "Its result cannot be read"
    if figure is None or run.settings.get("study") not in (None, study):
        return Cell(MISSING), "Its folder holds another result"
    return figure, ""


def _of_evaluation(folder: str) -> tuple[Cell | None, str | None]:
    """The mean return where it is worst, and the study's digest."""
    result = load(folder)
    if not isinstance(result, Result):
        return None, None
    settings, brief = result.settings, result.brief()
    returns = result.summary["mean_return"].to_numpy(float)
    # The first undefined mean, if there is one, counts as the worst.
    row = brief.iloc[int(returns.argmax() if is_cost(settings) else returns.argmin())]
    measure = worded("return", settings)
    note = f"mean {measure}" + f", worst of {len(brief):,}" * (len(brief) > 1)
    if "success" in row:
        note += f"; success {row['success']}"
    return Cell(row[measure], note=note), settings.get("study")


def _of_loop(statuses: Mapping[str, int]) -> Cell:
    total, successes = sum(statuses.values()), statuses.get("success", 0)
    if not (judged := successes + statuses.get("failed", 0)):
        return Cell(MISSING, note=_episodes(total) if total else "")
    note = f"success in {successes:,} of {_episodes(judged)}"
    return Cell(
        percentage(successes / judged), note=note + f", and {total - judged:,} more" * (total > judged)
    )


def _episodes(count: int) -> str:
    return f"{count:,} episode{'s' * (count != 1)}"


def _some(names: list[str], separator: str) -> str:
    rest = len(names) - _NAMED
    return separator.join(names[:_NAMED] + [f"and {rest:,} more"] * (rest > 0))
