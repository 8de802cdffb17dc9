"""Silencing MuJoCo."""

import contextlib
import threading

import mujoco


class _Quiet(contextlib.ContextDecorator):
    """Inside, MuJoCo neither prints nor writes its log file. We report the episodes that it warned of."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before, silent = mujoco.MjLogConfig.get(), mujoco.MjLogConfig.get()
                silent.logto_console = silent.logto_file = False
                silent.set()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._before.set()


quiet = _Quiet()
