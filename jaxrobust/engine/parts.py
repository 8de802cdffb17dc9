"""A job's outcomes on disk while its study is unfinished: a Parquet file for each part."""

import contextlib
import itertools
import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxrobust.core.errors import InputError
from jaxrobust.core.folders import replacing
from jaxrobust.core.outcomes import Block, Outcomes, cut_up, extent, within
from jaxrobust.engine import cluster, runner
from jaxrobust.engine.job import Job

ADVICE = "What is finished is kept, and the same call goes on from there."
_FEW_ROWS = 1 << 18


class Parts:
    """Runs of consecutive rows, so that the table can be read back in its order.

    A block of about `size` rows makes one part or, if it is not such a run, one for each condition.
    A small job keeps its blocks whole, as reading them more than once is quicker than writing many files.
    """

    def __init__(self, stem: Path, job: Job, size: int) -> None:
        self.job, self._stem = job, stem
        groups = max(min(size // job.episodes, job.capacity) // job.together, 1)
        self._down, self._block_across = min(size // job.together, job.episodes), groups * job.together
        is_whole = self._down == job.episodes or job.conditions * job.episodes <= _FEW_ROWS
        self._across = self._block_across if is_whole else 1

    def blocks(self) -> list[Block]:
        whole = slice(0, self.job.conditions), slice(0, self.job.episodes)
        return list(cut_up(*whole, self._block_across, self._down))

    def has(self, block: Block) -> bool:
        return all(self._path(place).exists() for place in self._covering(*block))

    def write(self, block: Block, outcomes: Outcomes) -> None:
        for place in self._covering(*block):
            write_part(self._path(place), {name: x[within(block, place)] for name, x in outcomes.items()})

    def read(self, conditions: slice, episodes: slice) -> Outcomes:
        wanted, outcomes = (conditions, episodes), {}
        for place in self._covering(*wanted):
            for name, values in read_part(cluster.appeared(self._path(place)), extent(*place)).items():
                if name not in outcomes:
                    outcomes[name] = np.empty(extent(*wanted) + values.shape[2:], values.dtype)
                outcomes[name][within(wanted, place)] = values[within(place, wanted)]
        return outcomes

    def _covering(self, conditions: slice, episodes: slice) -> list[Block]:
        def aligned(wanted: slice, step: int, end: int) -> slice:
            return slice(wanted.start // step * step, min(math.ceil(wanted.stop / step) * step, end))

        conditions = aligned(conditions, self._across, self.job.conditions)
        episodes = aligned(episodes, self._down, self.job.episodes)
        return list(cut_up(conditions, episodes, self._across, self._down))

    def _path(self, place: Block) -> Path:
        return Path(f"{self._stem}-{place[0].start}-{place[1].start}.parquet")


def write_part(path: Path, outcomes: Outcomes) -> None:
    channels = {name: values.shape[2:] for name, values in outcomes.items()}
    columns = {
        name: pa.FixedSizeListArray.from_arrays(x.ravel(), x[0, 0].size) if channels[name] else x.ravel()
        for name, x in outcomes.items()
    }
    table = pa.table(columns, metadata={"channels": json.dumps(channels)})
    with replacing(path, ADVICE) as scratch:
        pq.write_table(table, scratch, use_dictionary=False, compression="lz4", write_page_checksum=True)


def read_part(path: Path, size: tuple[int, int]) -> Outcomes:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read(use_threads=False)
        outcomes = {}
        for name, channels in json.loads(table.schema.metadata[b"channels"]).items():
            column = table[name].combine_chunks()
            flat = (column.flatten() if channels else column).to_numpy(zero_copy_only=False)
            outcomes[name] = flat.reshape(*size, *channels)
    except (OSError, ValueError) as error:
        path.unlink(missing_ok=True)
        raise InputError(f"{path} was damaged ({error}). Run the study again to replace it.") from None
    return outcomes


def fill(parts: Sequence[Parts], progress: bool) -> None:
    """Run this process's share of the blocks that have no part yet."""
    numbers, of_job = itertools.count(), {each.job: each for each in parts}
    share = [(each, [block for block in each.blocks() if cluster.is_mine(next(numbers))]) for each in parts]
    missing = [(each.job, [block for block in blocks if not each.has(block)]) for each, blocks in share]
    total, left = (
        sum(math.prod(extent(*block)) for _, blocks in work for block in blocks) for work in (share, missing)
    )
    with contextlib.closing(runner.run_blocks(missing, total, progress, total - left)) as finished:
        for job, conditions, episodes, outcomes in finished:
            of_job[job].write((conditions, episodes), outcomes)
