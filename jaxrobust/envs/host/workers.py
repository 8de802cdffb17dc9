"""A bench in a process of its own.

loky starts it without running the user's script again. cloudpickle sends it lambdas and a notebook's
classes.
"""

import contextlib
import importlib.util
import inspect
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Sequence
from concurrent.futures import CancelledError
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium
from loky.backend import get_context

from jaxrobust.core.errors import InputError
from jaxrobust.envs.host.bench import Bench, Finding
from jaxrobust.envs.host.layers import as_numbers
from jaxrobust.envs.host.member import Recipe

PATIENCE = "JAXROBUST_WORKER_TIMEOUT"

_POLL, _BEAT = 0.1, 1.0  # Seconds.
# Each has one core, and leaves the accelerator to this process.
_VARIABLES = {
    "JAX_PLATFORMS": "cpu",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}
_ADVICE = "With out=, finished episodes are kept. JAXROBUST_WORKERS=0 steps it in this process."


class WorkerLost(InputError):
    """A worker has died, or has not answered."""


class Worker:
    """It has a `Bench`'s methods. Each waits through `patience` seconds of silence, or until `stop`."""

    def __init__(self, patience: float) -> None:
        self.patience, self.stop, context = patience, threading.Event(), get_context("loky")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), env=_VARIABLES, daemon=True)
        self._process.start()
        self._is_busy = False
        theirs.close()

    def __getattr__(self, method: str) -> Any:
        return lambda *arguments: self._call(method, arguments)

    def mirror(self, layers: Sequence[Any], recipe: Recipe) -> None:
        """Give it what this process has: files loaded by path, a registered id, and changed constants."""
        specs = {
            name: vars(x).get("__spec__") for name, x in list(sys.modules.items()) if inspect.ismodule(x)
        }
        self._call("find_in", ({name: x.origin for name, x in specs.items() if x and x.has_location},))
        kinds = {kind for layer in layers for kind in type(layer).__mro__ if issubclass(kind, gymnasium.Env)}
        # A class that cannot be imported travels whole, and with the globals that it uses.
        kinds = {
            kind for kind in kinds if kind.__module__ != "__main__" and "<locals>" not in kind.__qualname__
        }
        owners = [*kinds, *{sys.modules[kind.__module__] for kind in kinds if kind.__module__ in sys.modules}]
        constants = [
            (owner, name, value)
            for owner in owners
            for name, value in vars(owner).items()
            if not name.startswith("__") and (isinstance(value, str) or as_numbers(value) is not None)
        ]
        spec = layers[-1].spec
        self._call("mirror", (spec and gymnasium.registry.get(spec.id), constants))
        self._call("load", (recipe,))  # Which imports what that needs, and may take long.

    def close(self) -> None:
        """It has a moment to close its environments, unless it is busy."""
        self._connection.close()
        self._process.join(0 if self._is_busy else _BEAT)
        if self._process.is_alive():
            os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        self._process.join()

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        message = (pickle if method in ("reset", "step") else cloudpickle).dumps((method, arguments))
        self._is_busy = True
        try:
            self._connection.send_bytes(message)
            while (answer := self._receive()) is None:
                pass
        except (EOFError, OSError):
            self._process.join(_BEAT)
            code = self._process.exitcode
            how = f"by {signal.Signals(-code).name}" if code and code < 0 else f"with exit code {code}"
            raise WorkerLost(
                f"A worker process died {how} while running the environment. {_ADVICE}"
            ) from None
        self._is_busy, (value, error, where) = False, answer
        if error:
            raise error from RuntimeError(f"In a worker process:\n{where}")
        return value

    def _receive(self) -> Any:
        """An answer, or None for a sign of life. Waits are counted, since a laptop may sleep through one."""
        for _ in range(int(self.patience / _POLL) + 1):
            if self._connection.poll(_POLL):
                return pickle.loads(self._connection.recv_bytes())
            if self.stop.is_set():
                raise CancelledError
        self.close()
        raise WorkerLost(
            f"The environment hangs: a worker process has not answered for {self.patience:.0f} s. "
            f"If it needs longer, set {PATIENCE} to more seconds. {_ADVICE}"
        )


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends its workers.
    warnings.simplefilter("ignore")  # The parent's trial has shown them once.
    last = time.monotonic()

    def beat() -> None:
        nonlocal last
        if time.monotonic() > last + _BEAT:
            connection.send(None)
            last = time.monotonic()

    bench = Bench(beat)
    with contextlib.suppress(EOFError, OSError):
        while True:
            connection.send_bytes(_answer(bench, connection.recv_bytes()))
    bench.close()
    sys.stdout.flush()
    os._exit(0)  # Unloading a simulator's libraries would only keep the parent waiting.


def _answer(bench: Bench, message: bytes) -> bytes:
    try:
        method, arguments = pickle.loads(message)
        answer: Any = (_OWN.get(method) or getattr(bench, method))(*arguments), None, ""
    except (Exception, Finding) as error:
        is_ours = isinstance(error, InputError | Finding)
        answer = (
            None,
            error if is_ours else InputError(f"{type(error).__name__}: {error}"),
            traceback.format_exc(),
        )
    return pickle.dumps(answer, pickle.HIGHEST_PROTOCOL)


def _mirror(spec: Any, constants: list[tuple[Any, str, Any]]) -> None:
    if spec:
        gymnasium.registry[spec.id] = spec
    for owner, name, value in constants:
        setattr(owner, name, value)


class _Files(dict):
    """The files of the parent's modules, for those that no import would find, as a study file's are."""

    def find_spec(self, name: str, *_: Any) -> Any:
        return importlib.util.spec_from_file_location(name, self[name]) if name in self else None


_OWN: dict[str, Any] = {
    "mirror": _mirror,
    "load": lambda recipe: None,
    "find_in": lambda files: sys.meta_path.append(_Files(files)),
}
