"""Whether the process that began a run is still there.

A process holds one file lock for all its open runs in a store, and each run has a marker that names that
lock. The system frees the lock however the process ends. A process id could be reused, or be another host's.
"""

import contextlib
import hashlib
import os
import threading
import uuid
from pathlib import Path
from typing import NamedTuple

import filelock


class _Held(NamedTuple):
    lock: filelock.BaseFileLock
    runs: set[str]


_HELD: dict[tuple[int, Path], _Held] = {}  # By process too, since a forked child does not own its parent's.
_CHANGING = threading.RLock()


def claim(store: Path, run_id: str) -> None:
    """Marks the run as this process's."""
    marker, key = _marker(store, run_id), (os.getpid(), store)
    with _CHANGING:
        if key not in _HELD or not Path(_HELD[key].lock.lock_file).exists():  # The store may be a new one.
            lock = filelock.FileLock(store / f".{uuid.uuid4().hex}.lock", thread_local=False)
            lock.acquire()
            _HELD[key] = _Held(lock, set())
        _HELD[key].runs.add(run_id)
        marker.write_text(Path(_HELD[key].lock.lock_file).stem[1:], encoding="ascii")


def release(store: Path, run_id: str) -> None:
    """Removes the run's marker, and its lock if no run needs that any more."""
    key = (os.getpid(), store)
    with _CHANGING, contextlib.suppress(OSError):
        if key in _HELD:
            _HELD[key].runs.discard(run_id)
            if not _HELD[key].runs:
                _HELD.pop(key).lock.release()
        if not is_alive(store, run_id):
            _lock_of(store, run_id).unlink(missing_ok=True)
        _marker(store, run_id).unlink()


def is_alive(store: Path, run_id: str) -> bool:
    try:
        if not (path := _lock_of(store, run_id)).exists():
            return False
        with filelock.FileLock(path, timeout=0):
            return False
    except FileNotFoundError:
        return False
    except OSError:  # The lock is held, or may not be tried, as in a store that is read-only.
        return True


def _marker(store: Path, run_id: str) -> Path:
    return store / f".{hashlib.sha256(run_id.encode()).hexdigest()[:32]}.running"


def _lock_of(store: Path, run_id: str) -> Path:
    name = _marker(store, run_id).read_text(encoding="ascii", errors="ignore")
    return store / f".{''.join(filter(str.isalnum, name))}.lock"
