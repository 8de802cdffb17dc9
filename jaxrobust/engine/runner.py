"""Running jobs' blocks on every core or device, from the host."""

import collections
import itertools
import math
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from jaxrobust.core.aliases import Device
from jaxrobust.core.cores import core_count
from jaxrobust.core.devices import devices
from jaxrobust.core.outcomes import Block, Outcomes, cut_up
from jaxrobust.core.progress import episode_bar
from jaxrobust.engine.job import Job, Worker

_MANY_JOBS_A_THREAD = 4


class Finished(NamedTuple):
    """A block of a job, with its outcomes."""

    job: Job
    conditions: slice
    episodes: slice
    outcomes: Outcomes


def run(jobs: Sequence[Job], total: int, progress: bool = True) -> Iterator[Finished]:
    """Finished blocks in order, holding only a few at a time. `total` rows fill the progress bar."""

    # With many jobs, whole ones keep every thread busy, and each block costs a little to start and to end.
    def shares(job: Job) -> int:
        is_small = job.idles_freely and job.conditions * job.episodes <= job.width
        is_many = len(jobs) >= (1 if is_small else _MANY_JOBS_A_THREAD) * thread_count()
        # Two blocks on one accelerator only take turns, and each has its own idle lanes at the end.
        is_on_device = devices()[0].platform != "cpu" and not job.idles_freely
        return 1 if is_many else job.processes or (len(devices()) if is_on_device else thread_count())

    return run_blocks([(job, list(_blocks(job, shares(job)))) for job in jobs], total, progress)


def run_blocks(
    wanted: Sequence[tuple[Job, list[Block]]], total: int, progress: bool, done: int = 0
) -> Generator[Finished, None, None]:
    """`run` for blocks of the caller's choosing, when `done` of the `total` rows are finished already."""
    threads = _threads()
    if processes := [job.processes for job, _ in wanted if job.processes]:  # Each thread waits on one.
        threads = threads[:1] * max(processes)
    free, pending = collections.deque(threads), collections.deque[Future[Finished]]()
    stop, lock = threading.Event(), threading.Lock()
    bar = episode_bar(progress, total, done)

    def report(episodes: int) -> None:
        with lock:
            bar.update(episodes)

    def work(job: Job, workers: dict[Device, Worker], conditions: slice, episodes: slice) -> Finished:
        device = free.popleft()
        try:
            with job.task.call.settings():  # Threads do not inherit them.
                return Finished(
                    job, conditions, episodes, workers[device](conditions, episodes, stop, report)
                )
        finally:
            free.append(device)

    with bar, ThreadPoolExecutor(len(threads)) as pool:
        try:
            coming = (job for job, blocks in wanted if blocks)
            for number, (job, blocks) in enumerate(wanted):
                for later in itertools.islice(coming, 1 if number else core_count()):
                    for device in set(threads):
                        later.compile(device)
                workers = {device: job.worker(device) for device in set(threads) if blocks}
                for block in blocks:
                    pending.append(pool.submit(work, job, workers, *block))
                    if len(pending) > 2 * len(threads):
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


def thread_count() -> int:
    """How many blocks this process runs at once."""
    return len(_threads())


def _threads() -> list[Device]:
    """The device of each thread. XLA's own threads do little for small arrays; a tile on each core does."""
    available = devices()
    if len(available) > 1 or available[0].platform != "cpu":
        return available * 2  # One tile is prepared while another runs.
    return available * core_count()


def _blocks(job: Job, threads: int) -> Iterator[Block]:
    """Equal blocks, as many for each thread. Each holds every condition if it can, to even out their work."""
    groups = math.ceil(job.conditions / job.together)
    capacity, rows = job.capacity // job.together, groups * job.episodes
    if job.task.adapter.is_ordered:
        return cut_up(slice(0, job.conditions), slice(0, job.episodes), 1, job.episodes)
    count = math.ceil(rows / capacity / threads) * threads
    least = min(job.least_block, math.ceil(rows / len(devices())))  # No device goes without.
    size = min(max(math.ceil(rows / count), least), capacity)
    across = min(groups, size)
    down = min(math.ceil(size / across), capacity // across)
    return cut_up(slice(0, job.conditions), slice(0, job.episodes), across * job.together, down)
