"""A job's outcomes on disk while its study is unfinished: a Parquet file for each part."""

import json
import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxrobust.engine.job import Job, Outcomes, cut_up, extent
from jaxrobust.errors import InputError
from jaxrobust.results import files

Place = tuple[slice, slice]  # Conditions and episodes.


class Parts:
    """Runs of consecutive rows, so that the table can be read back in its order.

    A block of about `size` rows makes one part or, if it is not such a run, one for each condition.
    """

    def __init__(self, folder: Path, number: int, job: Job, size: int) -> None:
        self.job, self._stem = job, folder / files.UNFINISHED / str(number)
        groups = max(min(size // job.episodes, job.capacity) // job.together, 1)
        self._down, self._block_across = min(size // job.together, job.episodes), groups * job.together
        self._across = self._block_across if self._down == job.episodes else 1

    def blocks(self) -> list[Place]:
        whole = slice(0, self.job.conditions), slice(0, self.job.episodes)
        return list(cut_up(*whole, self._block_across, self._down))

    def has(self, block: Place) -> bool:
        return all(self._path(place).exists() for place in self._covering(*block))

    def write(self, block: Place, outcomes: Outcomes) -> None:
        for place in self._covering(*block):
            self._write(place, {name: values[_within(block, place)] for name, values in outcomes.items()})

    def _write(self, place: Place, outcomes: Outcomes) -> None:
        channels = {name: values.shape[2:] for name, values in outcomes.items()}
        columns = {
            name: pa.FixedSizeListArray.from_arrays(x.ravel(), x[0, 0].size) if channels[name] else x.ravel()
            for name, x in outcomes.items()
        }
        table = pa.table(columns, metadata={"channels": json.dumps(channels)})
        with files.replacing(self._path(place)) as scratch:
            pq.write_table(table, scratch, use_dictionary=False, compression="lz4", write_page_checksum=True)

    def read(self, conditions: slice, episodes: slice) -> Outcomes:
        wanted, outcomes = (conditions, episodes), {}
        for place in self._covering(*wanted):
            for name, values in self._read(place).items():
                if name not in outcomes:
                    outcomes[name] = np.empty(extent(*wanted) + values.shape[2:], values.dtype)
                outcomes[name][_within(wanted, place)] = values[_within(place, wanted)]
        return outcomes

    def _read(self, place: Place) -> Outcomes:
        path = self._path(place)
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                table = file.read(use_threads=False)
            outcomes = {}
            for name, channels in json.loads(table.schema.metadata[b"channels"]).items():
                column = table[name].combine_chunks()
                flat = (column.flatten() if channels else column).to_numpy(zero_copy_only=False)
                outcomes[name] = flat.reshape(*extent(*place), *channels)
        except (OSError, ValueError) as error:
            path.unlink(missing_ok=True)
            raise InputError(f"{path} was damaged ({error}). Run the study again to replace it.") from None
        return outcomes

    def _covering(self, conditions: slice, episodes: slice) -> list[Place]:
        def aligned(wanted: slice, step: int, end: int) -> slice:
            return slice(wanted.start // step * step, min(math.ceil(wanted.stop / step) * step, end))

        conditions = aligned(conditions, self._across, self.job.conditions)
        episodes = aligned(episodes, self._down, self.job.episodes)
        return list(cut_up(conditions, episodes, self._across, self._down))

    def _path(self, place: Place) -> Path:
        return Path(f"{self._stem}-{place[0].start}-{place[1].start}.parquet")


def _within(outer: Place, other: Place) -> tuple[slice, ...]:
    """Where `other` overlaps `outer`, counted from the corner of `outer`."""
    pairs = zip(outer, other, strict=True)
    return tuple(slice(max(b.start - a.start, 0), min(a.stop, b.stop) - a.start) for a, b in pairs)
