"""The output folder, which appears whole and never at the cost of an earlier one."""

import contextlib
import filecmp
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrobust.cli.console import say
from jaxrobust.core.folders import OutputFolder, numbered

SETTINGS = "eval_settings.json"


@contextlib.contextmanager
def publishing(folder: Path, settings: Mapping[str, Any]) -> Iterator[Path]:
    """A place to write, whose files become `folder` if all goes well."""
    with OutputFolder(folder.parent).publishing(advice="Choose another --data_dir.") as scratch:
        (new := scratch / folder.name).mkdir()
        (new / SETTINGS).write_text(json.dumps(settings, indent=2, ensure_ascii=False), encoding="utf-8")
        yield new
        if folder.exists() and not _repeats(new, folder):
            names = numbered(folder.with_name(f"{folder.name}-earlier"), 1)
            say(f"The earlier output is now in {folder.rename(next(x for x in names if not x.exists()))}")


def _repeats(new: Path, earlier: Path) -> bool:
    """The tables count too, since a policy may have been trained further under the same name."""
    names = [SETTINGS, *(table.name for table in new.glob("*.csv"))]
    return filecmp.cmpfiles(new, earlier, names, shallow=False)[0] == names
