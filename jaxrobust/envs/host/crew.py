"""The benches of one environment: one in this process, and as many workers as a study's work pays for."""

import contextlib
import logging
import math
import os
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any

from jaxrobust.core.cores import core_count
from jaxrobust.core.errors import InputError, real_number, whole_number
from jaxrobust.envs.host.bench import Bench
from jaxrobust.envs.host.courses import Course, play
from jaxrobust.envs.host.generators import borrowed
from jaxrobust.envs.host.trial import Trial
from jaxrobust.envs.host.workers import PATIENCE, Worker, WorkerLost

WORKERS = "JAXROBUST_WORKERS"

_SECONDS_FOR_A_WORKER = 1.0  # Of stepping. A worker takes about half of that to start.
_LONGER_THAN_RANDOM = 30  # An agent's episode may be so many times the trial's.
_SECONDS_FOR_MAKING = 0.15  # A bench's first environments.
_TURN_SECONDS = 8e-4  # What the engine takes between two steps of a pool, whatever its size.
_LEAST_PATIENCE, _PATIENCE_TO_START, _SLOWER_THAN_USUAL = 30.0, 180.0, 200


class Crew:
    def __init__(self, trial: Trial) -> None:
        self._trial, self.local, self._lock = trial, Bench(), threading.Lock()
        self._workers: list[Worker] = []
        self._idle: list[Worker] = []
        self._seconds: float | None = None  # Of the stepping that the running study has announced.
        self._course: Course | None = None
        self._turns, self._making, self._made = 0.0, 0.0, 1
        self._can_travel = not trial.recipe.source.is_single

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._seconds = 0.0
        try:
            yield
        finally:
            self._seconds, workers, self._workers, self._idle = None, self._workers, [], []
            for worker in workers:
                worker.close()

    @property
    def is_running(self) -> bool:
        return self._seconds is not None

    def expect(self, episodes: int, horizon: int) -> None:
        if self._seconds is not None:
            self._seconds += self._steps(episodes, horizon) * self._trial.seconds_a_step

    def workers(self, episodes: int, horizon: int) -> int:
        """How many would pay, with so many more episodes."""
        if not self._can_travel:
            return 0
        if (asked := _from_environment(WORKERS)) is not None:
            return whole_number(WORKERS, asked, least=0, most=1024)
        seconds = (self._seconds or 0) + self._steps(episodes, horizon) * self._trial.seconds_a_step
        count = min(int(seconds / _SECONDS_FOR_A_WORKER), core_count())
        return count if count > 1 else 0

    def lanes(self) -> int:
        """How many a bench should have by this turn of the engine's, which is counted.

        More lanes share the cost of a turn, and each costs an environment to make. As nobody knows how long
        the episodes will be, making them may take as long as the turns so far have.
        """
        self._turns += 1 / max(len(self._workers), 1)
        each = max(self._trial.seconds_to_make, self._making / self._made)
        affordable = (_SECONDS_FOR_MAKING + self._turns * _TURN_SECONDS) / each
        return math.ceil(min(affordable, 100 * _TURN_SECONDS / self._trial.seconds_a_step))

    def note_making(self, count: int, seconds: float) -> None:
        """Many environments take longer than the trial's one, as each needs new memory."""
        self._made, self._making = self._made + count, self._making + seconds

    @contextlib.contextmanager
    def bench(self, stop: threading.Event, here: bool) -> Iterator[Any]:
        """A worker, or else the local bench when it is free."""
        worker = self._worker(stop) if self.is_running and not here and self.workers(0, 1) else None
        if worker:
            yield worker
            self._idle.append(worker)  # After an error it may be in the middle of something.
            return
        with self._lock:
            if stop.is_set():
                raise CancelledError
            try:
                yield self.local
            finally:
                self.local.leave()

    def _worker(self, stop: threading.Event) -> Worker | None:
        """None if the environment cannot be sent to one, or is not the same there."""
        with contextlib.suppress(IndexError):
            worker = self._idle.pop()
            worker.stop = stop
            return worker
        trial = self._trial
        try:
            worker = Worker(_PATIENCE_TO_START)
            worker.stop = stop
            self._workers.append(worker)
            worker.mirror(trial.layers, trial.recipe)
            worker.patience = self._patience()
            if not worker.reproduces(trial.recipe, trial.probe, self._expected()):
                raise InputError("it takes another course there")
        except (WorkerLost, CancelledError):
            raise
        except Exception as error:
            if self._can_travel:
                logging.getLogger("jaxrobust").warning("The environment runs without workers: %s", error)
            self._can_travel = False
            return None
        return worker

    def _expected(self) -> Course:
        recipe = self._trial.recipe
        with self._lock, borrowed(recipe.seeded):
            if self._course is None:
                with recipe.member(warm=True) as member:
                    self._course = play(member, self._trial.probe)
            return self._course

    def forget(self) -> None:
        """The recipe has changed, so nothing made from it can stay."""
        self._course = None
        self.local.close()

    def _patience(self) -> float:
        if (asked := _from_environment(PATIENCE)) is not None:
            return real_number(PATIENCE, asked, least=1)
        return max(
            _LEAST_PATIENCE, _SLOWER_THAN_USUAL * (self._trial.seconds_a_step + self._trial.seconds_to_make)
        )

    def _steps(self, episodes: int, horizon: int) -> int:
        trial = self._trial
        return episodes * (
            min(horizon, _LONGER_THAN_RANDOM * len(trial.probe)) if trial.has_ended else horizon
        )


def _from_environment(name: str) -> float | None:
    try:
        return float(os.environ[name]) if os.environ.get(name) else None
    except ValueError:
        raise InputError(f"{name} must be a number, not {os.environ[name]!r:.40}.") from None
