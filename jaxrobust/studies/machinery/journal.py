"""A study's folder, which lets it hold little in memory and survive being stopped.

The journal names the study and how it is cut into blocks. Once all episodes are there, they make a result
like any saved one, and the journal is removed. Nothing stored is used for a call that would not give it.
"""

import contextlib
import json
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxrobust.core.endings import Ending
from jaxrobust.core.errors import InputError
from jaxrobust.core.folders import FolderTakenError, OutputFolder, replacing, reporting
from jaxrobust.core.outcomes import Block, Outcomes, extent
from jaxrobust.engine import cluster, runner
from jaxrobust.engine.identity import digest
from jaxrobust.engine.job import Job
from jaxrobust.engine.parts import ADVICE, Parts
from jaxrobust.envs.protocol import Revised
from jaxrobust.results import files
from jaxrobust.results.result import BaseResult, load

ROUNDS = "rounds"  # A search keeps its episodes in this subfolder, also once it is finished.
_CIRCUMSTANCES = (
    "lanes",
    "device",
    "cpu_rewrites",
    "versions",
    "learned",
)  # Where a study ran, not what it is.
_BLOCKS_PER_THREAD = 4  # At least, so that stopping a study of slow episodes loses only some of them.
_TABLES = "summary episodes trajectories by_seed curve curves skipped scales candidates failures"
_ANY_RESULT = {"tables": _TABLES.split(), "arrays": True, "replay": True}
_ROUNDING = 1e-5  # A library's matrix product may round by the row's place in its batch.


class Journal:
    """Entering it takes up the folder, or refuses to. All processes of a cluster enter it together."""

    def __init__(
        self, folder: OutputFolder, jobs: Sequence[Job], settings: Mapping[str, Any], rest: Any
    ) -> None:
        self.folder, self._jobs, self._settings = folder, jobs, json.loads(json.dumps(settings))
        essentials = {name: value for name, value in self._settings.items() if name not in _CIRCUMSTANCES}
        work = [(job.identity(), jax.tree.leaves(job.rows), job.conditions, job.episodes) for job in jobs]
        self._settings["study"] = digest(essentials, rest, work)
        self._path = folder.path / files.JOURNAL

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as held, self.revising():
            study, self._cuts = cluster.from_leader(lambda: self._begin(held))
            self.is_finished = not self._cuts
            with cluster.together():
                if study != self._settings["study"]:
                    raise InputError("The processes differ in their studies. All must make the same call.")
                cluster.appeared(self.folder.path / files.MANIFEST if self.is_finished else self._path)
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @contextlib.contextmanager
    def revising(self) -> Iterator[None]:
        """If one process finds its environment `Revised`, all do. What is inside must fail `together`."""
        adapter = self._jobs[0].task.adapter
        try:
            yield
        except Exception as error:
            found = cluster.exchange(json.dumps(adapter.learned) if isinstance(error, Revised) else "")
            if cluster.size() == 1 or not any(found):
                raise
            for learned in filter(None, found):
                with contextlib.suppress(Revised):
                    adapter.adopt(json.loads(learned))
            raise Revised from None

    def result(self) -> BaseResult:
        """The finished study, which the first process has saved."""
        for name in cluster.from_leader(lambda: files.saved_names(self.folder.path)):
            cluster.appeared(self.folder.path / name)
        return load(self.folder.path)

    def parts(self) -> list[Parts]:
        """Each job's, with the job laid out as when the study began."""
        for job, cut in zip(self._jobs, self._cuts, strict=True):
            job.adopt(cut["layout"])
        work = self._path.parent
        return [Parts(work / str(n), job, self._cuts[n]["block"]) for n, job in enumerate(self._jobs)]

    def finish(self, result: BaseResult | None) -> None:
        with cluster.together():
            if result is not None:
                result.settings["study"] = self._settings["study"]
                files.put(self.folder, result.contents, result.origin, ADVICE)

    def discard(self) -> None:
        """Remove the work done so far."""
        if not self.is_finished:
            shutil.rmtree(self.folder.path / ROUNDS, ignore_errors=True)
            files.discard_work(self.folder.path)

    def recheck(self, job: Job, stored: Sequence[tuple[Block, Outcomes]], count: int) -> None:
        """Run about `count` of the `stored` episodes again, from all over the table and from its extremes."""
        conditions, episodes = np.concatenate([np.mgrid[block].reshape(2, -1) for block, _ in stored], axis=1)
        columns = {
            name: np.concatenate([part[name].reshape(math.prod(extent(*at)), -1) for at, part in stored])
            for name in stored[0][1]
        }
        spread = (np.arange(count) + np.random.default_rng(0).random(count)) * len(episodes) / count
        extremes = [pick(values[:, 0]) for values in columns.values() for pick in (np.argmin, np.argmax)]
        rows = np.union1d(spread.astype(int), extremes)
        if job.task.adapter.is_ordered:  # Only the first can run again without those before them.
            rows = np.arange(min(count, len(episodes)))
        [again] = runner.collect([job.only(conditions[rows], episodes[rows])], len(rows), progress=False)
        for name, values in columns.items():
            most = Ending.INVALID if name == "ending" else np.inf  # A table does not say why one was invalid.
            ours = np.minimum(again[name].reshape(len(rows), -1), most)
            theirs = np.minimum(values[rows], most)
            if not np.allclose(ours, theirs, rtol=_ROUNDING, atol=0, equal_nan=True):
                raise self.changed()

    def changed(self) -> FolderTakenError:
        return self.folder.taken(
            "another study: its episodes differ when they are run again. The environment or the policy has "
            "changed, or draws numbers that the seed does not set"
        )

    def _begin(self, held: contextlib.ExitStack) -> list[Any]:
        """The study's digest, and how each job is cut up unless the study is finished."""
        self._take_up(held)
        return [self._settings["study"], [] if self._has_result() else self._read()]

    def _take_up(self, held: contextlib.ExitStack) -> None:
        if not self._path.exists() and self._has_result():  # Opening a result must not need to write.
            return
        held.enter_context(self.folder.lock())
        with reporting(self.folder.path):
            if self._has_result():
                files.discard_work(self.folder.path)
            elif not self._path.exists():
                unsaved = [f"{files.UNFINISHED}/{x.name}" for x in self._path.parent.glob("*.partial")]
                self.folder.check_room([*files.names(_ANY_RESULT), ROUNDS, f"{files.UNFINISHED}/*"], unsaved)
                cuts = [{"layout": job.layout, "block": _block_size(job)} for job in self._jobs]
                journal = {"format_version": files.FORMAT_VERSION, "settings": self._settings, "jobs": cuts}
                with replacing(self._path) as scratch:
                    scratch.write_text(json.dumps(journal), encoding="utf-8")

    def _has_result(self) -> bool:
        if (saved := files.saved_settings(self.folder.path)) is not None:
            self._check_same(saved)
        return saved is not None

    def _read(self) -> list[dict[str, Any]]:
        if (journal := files.read_json(self._path, ("settings", "jobs"))) is None:
            raise InputError(f"The study in {self.folder.path} has been removed meanwhile.")
        self._check_same(journal["settings"])
        if (began := _platform(journal["settings"])) != (here := _platform(self._settings)):
            raise self.folder.taken(f"a study that began with {began}, which may round otherwise than {here}")
        return journal["jobs"]

    def _check_same(self, saved: Mapping[str, Any]) -> None:
        self._jobs[0].task.adapter.adopt(saved.get("learned", {}))
        if saved.get("study") == self._settings["study"]:
            return
        theirs, ours = ({**settings, **settings.get("asked", {})} for settings in (saved, self._settings))
        shared = [name for name in ours if name in theirs and name not in (*_CIRCUMSTANCES, "study", "asked")]
        if changed := [name for name in shared if json.dumps(theirs[name]) != json.dumps(ours[name])]:
            raise self.folder.taken(f"another study, which differs in: {', '.join(changed)}")
        if "study" not in theirs:
            raise self.folder.taken("a result that was not made with out=")
        if _platform(theirs) != _platform(ours):
            raise self.folder.taken(f"a study that ran with {_platform(theirs)}")
        raise self.folder.taken("another study, whose policy, environment, starts or measures differ")


def _block_size(job: Job) -> int:
    if job.task.adapter.is_ordered:
        return job.episodes
    blocks = _BLOCKS_PER_THREAD * runner.thread_count() * cluster.size()
    unit = job.least_block if job.processes else job.width
    share = math.ceil(job.conditions * job.episodes / blocks / unit) * unit
    return min(share, job.capacity * job.together)


def _platform(settings: Mapping[str, Any]) -> str:
    unrewritten = "" if settings.get("cpu_rewrites", True) else " without its rewrites"
    return f"JAX {settings['versions'].get('jax')} on {settings['device'].partition(':')[0]}{unrewritten}"
