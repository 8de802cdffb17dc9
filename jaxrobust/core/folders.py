"""Output folders. Results, saved policies and the commands all write through this, and so lose nothing."""

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import filelock

from jaxrobust.core.errors import InputError

OVERWRITE = "Choose another folder, or pass overwrite=True."
_SCRATCH = ".saving-"


class FolderTakenError(InputError):
    """A folder holds other work than that which was to be saved or resumed there, or another job has it."""


class OutputFolder:
    """`remedy` ends every refusal, with what the user can do about it."""

    def __init__(self, path: Path, remedy: str = "Choose another folder.") -> None:
        self.path, self.remedy = path, remedy

    def taken(self, what: str) -> FolderTakenError:
        return FolderTakenError(f"{self.path} holds {what}. {self.remedy}")

    def check_room(self, patterns: Iterable[str], own: Collection[str] = ()) -> None:
        """Refuse a folder in which anything but its `own` files has one of these names."""
        for path in (path for pattern in patterns for path in self.path.glob(pattern)):
            if (name := path.relative_to(self.path).as_posix()) not in own:
                raise self.taken(f"{name} from other work")

    def lock(self, name: str = ".lock", seconds: float = 1.0) -> contextlib.AbstractContextManager[object]:
        """Take the folder for this job alone. The system frees the lock of a process that is killed."""
        with reporting(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                held = filelock.FileLock(self.path / name).acquire(timeout=seconds)
            except filelock.Timeout:
                raise FolderTakenError(
                    f"Another job is writing to {self.path}. Wait. {self.remedy}"
                ) from None
            for scratch in self.path.glob(f"{_SCRATCH}*"):  # A killed job's.
                shutil.rmtree(scratch, ignore_errors=True)
        return held

    @contextlib.contextmanager
    def publishing(
        self, record: str = "", replaced: Collection[str] = (), advice: str = ""
    ) -> Iterator[Path]:
        """A place to write files, which move in if all goes well, in place of the `replaced` ones.

        The `record` is the file by which readers know the others. It is the first to go and the last to
        come, so that no mixture of old and new ever opens.
        """
        with reporting(self.path, advice):
            self.path.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=self.path.absolute()) as scratch:
                (new := Path(scratch, "new")).mkdir()
                yield new
                for file in filter(Path.is_file, new.rglob("*")):
                    _flush(file)
                for name in sorted(replaced, key=lambda name: name != record):
                    with contextlib.suppress(FileNotFoundError):
                        (self.path / name).replace(Path(scratch, f"earlier-{name}"))
                for path in sorted(new.iterdir(), key=lambda path: path.name == record):
                    _move(path, self.path / path.name)


@contextlib.contextmanager
def reporting(path: Path, advice: str = "") -> Iterator[None]:
    """A full disk, or a folder that cannot be written, as a plain message."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot save to {path}: {cause}. {advice}".strip()) from None


@contextlib.contextmanager
def replacing(path: Path, advice: str = "") -> Iterator[Path]:
    """A place to write one file, which then appears at `path` whole or not at all."""
    scratch = path.with_name(f"{path.name}.{os.getpid()}.partial")
    with reporting(path, advice):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            _flush(scratch)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def numbered(path: Path, first: int) -> Iterator[Path]:
    """`path-1`, `path-2` and so on."""
    return (path.with_name(f"{path.name}-{number}") for number in itertools.count(first))


def _move(source: Path, target: Path) -> None:
    """A folder joins one that is there already."""
    if source.is_dir() and target.is_dir():
        for path in list(source.iterdir()):
            _move(path, target / path.name)
    else:
        source.replace(target)


def _flush(path: Path) -> None:
    """Otherwise a power cut could leave an empty file under the final name."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
