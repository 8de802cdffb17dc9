"""Running jobs' blocks on every core or device, from the host."""

import collections
import math
import os
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrobust.engine.job import Job, Outcomes, Worker, cut_up, devices
from jaxrobust.progress import episode_bar

_MANY_JOBS_A_SEAT = 4


class Block(NamedTuple):
    """A finished tile."""

    job: Job
    conditions: slice
    episodes: slice
    outcomes: Outcomes


def run(jobs: Sequence[Job], total: int, progress: bool = True) -> Iterator[Block]:
    """Finished blocks in order, holding only a few at a time. `total` rows fill the progress bar."""
    # With many jobs, whole ones keep every seat busy, and each block costs a little to start and to end.
    shares = 1 if len(jobs) >= _MANY_JOBS_A_SEAT * seat_count() else seat_count()
    return run_blocks(((job, list(_blocks(job, shares))) for job in jobs), total, progress)


def run_blocks(
    wanted: Iterable[tuple[Job, list[tuple[slice, slice]]]], total: int, progress: bool, done: int = 0
) -> Generator[Block, None, None]:
    """`run` for blocks of the caller's choosing, when `done` of the `total` rows are finished already."""
    seats, x64 = _seats(), jax.config.values["jax_enable_x64"]
    free, pending = collections.deque(seats), collections.deque[Future[Block]]()
    stop, lock = threading.Event(), threading.Lock()
    bar = episode_bar(progress, total, done)

    def report(episodes: int) -> None:
        with lock:
            bar.update(episodes)

    def work(job: Job, workers: dict[Any, Worker], conditions: slice, episodes: slice) -> Block:
        device = free.popleft()
        try:
            with jax.enable_x64(x64):  # Threads do not inherit it.
                return Block(job, conditions, episodes, workers[device](conditions, episodes, stop, report))
        finally:
            free.append(device)

    with bar, ThreadPoolExecutor(len(seats)) as pool:
        try:
            for job, blocks in wanted:
                workers = {device: job.worker(device) for device in set(seats) if blocks}
                for block in blocks:
                    pending.append(pool.submit(work, job, workers, *block))
                    if len(pending) > 2 * len(seats):
                        yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def collect(jobs: Sequence[Job], total: int, progress: bool = True) -> Iterator[Outcomes]:
    """Each job's whole outcomes."""
    outcomes: Outcomes = {}
    for job, conditions, episodes, values in run(jobs, total, progress):
        for name, block in values.items():
            if name not in outcomes:
                outcomes[name] = np.empty((job.conditions, job.episodes, *block.shape[2:]), block.dtype)
            outcomes[name][conditions, episodes] = block
        if (conditions.stop, episodes.stop) == (job.conditions, job.episodes):
            yield outcomes
            outcomes = {}


def seat_count() -> int:
    """How many blocks this process runs at once."""
    return len(_seats())


def _seats() -> list[Any]:
    """The device of each thread. XLA's own threads do little for small arrays; a tile on each core does."""
    available = devices()
    if len(available) > 1 or available[0].platform != "cpu":
        return available * 2  # One tile is prepared while another runs.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return available * (cores or 1)


def _blocks(job: Job, seats: int) -> Iterator[tuple[slice, slice]]:
    """Equal blocks, as many for each seat. Each holds every condition if it can, to even out their work."""
    groups = math.ceil(job.conditions / job.together)
    width, capacity, rows = job.width // job.together, job.capacity // job.together, groups * job.episodes
    count = math.ceil(rows / capacity / seats) * seats
    size = min(max(math.ceil(rows / count), width), capacity)
    across = min(groups, size)
    down = min(math.ceil(size / across), capacity // across)
    return cut_up(slice(0, job.conditions), slice(0, job.episodes), across * job.together, down)
