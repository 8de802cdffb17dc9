"""Using the time that XLA takes to compile, during which Python is idle."""

import collections
import contextlib
import importlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from jaxrobust.core.cores import core_count

_FREE_CORES = threading.Semaphore(core_count())
_WANTED = collections.deque[str]()


def in_background[T](work: Callable[[], T]) -> Future[T]:
    """It waits for a free core. With a queue, a program that is interrupted would first work that off."""
    _FREE_CORES.acquire()
    thread = ThreadPoolExecutor(1)
    future = thread.submit(work)
    future.add_done_callback(lambda _: _FREE_CORES.release())
    thread.shutdown(wait=False)
    return future


def will_need(*modules: str) -> None:
    """Slow imports that can wait until a study has run. They may then be made earlier, by `result_of`."""
    _WANTED.extend(modules)


def result_of[T](future: Future[T]) -> T:
    with contextlib.suppress(IndexError):
        while not future.done():
            importlib.import_module(_WANTED.popleft())
    return future.result()
