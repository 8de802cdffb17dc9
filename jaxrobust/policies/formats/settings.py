"""The JSON files in which a checkpoint describes its network."""

import json
from pathlib import Path
from typing import Any

from jaxrobust.core.paths import check_size


def read_json(file: Path, most_bytes: int) -> Any:
    """For use inside `reading`, which adds the checkpoint's path to an error."""
    check_size(file.name, file.stat().st_size, most_bytes)
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"{file.name} is not valid JSON: {error}") from None
