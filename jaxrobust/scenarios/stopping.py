"""Saves what open runs have logged when the process exits or gets SIGTERM, as from a scheduler.

The signal then goes on to whatever would have handled it, so the process ends as it otherwise would.
"""

import atexit
import contextlib
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import jax

_SAVES: list[Callable[[], None]] = []
_logs_lock = threading.RLock()


class _Thread(threading.local):
    depth = 0  # Of `uninterrupted` blocks.
    postponed: Callable[[], None] | None = None


_THREAD = _Thread()


class _Handler:
    def __init__(self, earlier: Any) -> None:
        self.earlier = earlier

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if _THREAD.depth:
            _THREAD.postponed = lambda: self(number, frame)
            return
        _save_all()
        if callable(self.earlier):
            self.earlier(number, frame)
        else:
            signal.signal(number, self.earlier)
            signal.raise_signal(number)


def watch(save: Callable[[], None]) -> None:
    """Has `save` called when the process stops, until `forget`."""
    _SAVES.append(save)
    guard()


def guard() -> bool:
    """Puts our handler in front of SIGTERM's present one. False if the signal could still lose logs."""
    earlier = signal.getsignal(signal.SIGTERM)
    if isinstance(earlier, _Handler) or earlier == signal.SIG_IGN:
        return True
    if not callable(earlier) and jax.distributed.is_initialized():
        return True  # It takes the signal outside Python, and lets the process go on.
    return earlier is not None and _handle(_Handler(earlier))


def forget(save: Callable[[], None]) -> None:
    with contextlib.suppress(ValueError):
        _SAVES.remove(save)
    if not _SAVES:
        _stand_down()


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """SIGTERM waits for this block. In the middle of a write, saving would wait on its own lock."""
    _THREAD.depth += 1
    try:
        yield
    finally:
        _THREAD.depth -= 1
        if not _THREAD.depth and (postponed := _THREAD.postponed):
            _THREAD.postponed = None
            postponed()


@contextlib.contextmanager
def changing_logs() -> Iterator[None]:
    """As `uninterrupted`, for one thread at a time: on SIGTERM the main thread saves the others' logs too."""
    with uninterrupted(), _logs_lock:
        yield


@atexit.register
def _save_all() -> None:
    with uninterrupted():
        for save in list(_SAVES):
            try:
                save()
            except Exception as error:  # The other runs must still be saved, and the signal passed on.
                logging.getLogger(__name__).warning("A run's last logs were not saved. %s", error)


def _handle(handler: Any) -> bool:
    try:
        signal.signal(signal.SIGTERM, handler)
    except ValueError:  # Only the main thread may.
        return False
    return True


def _stand_down() -> None:
    if isinstance(handler := signal.getsignal(signal.SIGTERM), _Handler):
        _handle(handler.earlier)


def _start_afresh() -> None:
    """A forked worker must not store its parent's logs again, or wait for a thread that it lacks."""
    global _logs_lock
    _logs_lock = threading.RLock()
    _SAVES.clear()
    _stand_down()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
