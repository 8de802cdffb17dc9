"""Paths from users, and plain messages for the files behind them."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from jaxrobust.core.errors import InputError, invalid

# What parsing raises on content of the wrong structure.
DAMAGE = (
    ArithmeticError,
    AttributeError,
    BadZipFile,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    zlib.error,
)


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turns whatever goes wrong while `path` is read into one message that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}", about=error.about) from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is damaged or is not {kind} ({cause[:150]}).") from None


def as_path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise invalid(name, f"must be a path, not {value!r:.60}")
    return expanded(value)


def expanded(path: str | os.PathLike[str]) -> Path:
    """`path` with `~` as the home folder."""
    if "\0" in str(path):
        raise InputError(f"The path {path!r:.60} has a null character. Put backslashes in single quotes.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises on a name that is no user's)


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{what} takes {size:,} bytes, above the limit of {limit:,}.")


def listing(files: list[Path]) -> str:
    return ", ".join(map(str, files[:3])) + (", ..." if len(files) > 3 else "")
