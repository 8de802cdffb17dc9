"""A study that runs through a folder, so that it holds little in memory and survives being stopped.

The journal names the study and how it is cut into blocks. Finished blocks become parts. Once all are
there, they make a result like any saved one, and the journal and the parts are removed.
"""

import contextlib
import itertools
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxrobust.engine import cluster, runner
from jaxrobust.engine.identity import digest
from jaxrobust.engine.job import Job, Reader, extent
from jaxrobust.errors import InputError
from jaxrobust.paths import expanded
from jaxrobust.results import files
from jaxrobust.results.result import Report, load
from jaxrobust.studies.parts import Parts

Folder = str | os.PathLike[str]

_CIRCUMSTANCES = ("lanes", "device", "versions")  # Settings that say where a study ran, and not what it is.
_BLOCKS_PER_SEAT = 4  # At least, so that stopping a study of slow episodes loses only some of them.
_LARGEST_RESULT = {
    "tables": ["summary", "episodes", "trajectories", "by_seed"],
    "arrays": True,
    "replay": True,
}
_ADVICE = "What is finished is kept, and the same call goes on from there."


def stream(
    out: Folder,
    jobs: Sequence[Job],
    settings: Mapping[str, Any],
    tabled: Any,
    progress: bool,
    finish: Callable[[list[Reader]], Report],
) -> Any:
    """Run what `out` lacks of `jobs`, and open the result that `finish` makes from a reader for each.

    `tabled` is whatever shows in the tables without being in the jobs or the settings.
    """
    if not isinstance(out, str | os.PathLike) or not str(out):
        raise InputError(f"out must be the path of a folder, not {out!r}.")
    folder, settings = expanded(out), json.loads(json.dumps(settings))
    essentials = {name: value for name, value in settings.items() if name not in _CIRCUMSTANCES}
    work = [(job.identity(), jax.tree.leaves(job.rows), job.conditions, job.episodes) for job in jobs]
    settings["study"] = digest(essentials, tabled, work)
    with contextlib.ExitStack() as held:
        with cluster.together():
            if cluster.leads() and ((folder / files.JOURNAL).exists() or not _is_finished(folder, settings)):
                held.enter_context(files.locked(folder))
                _begin(folder, settings, jobs)
        with cluster.together():
            parts = [] if _is_finished(folder, settings) else _resume(folder, settings, jobs)
            _fill(folder, parts, progress and cluster.leads())
        with cluster.together():
            if parts and cluster.leads():
                result = finish([each.read for each in parts])
                result.settings["study"] = settings["study"]
                with files.reporting(folder, _ADVICE):
                    files.put(folder, result.contents, result.origin)
        return load(folder)


def _is_finished(folder: Path, settings: Mapping[str, Any]) -> bool:
    saved = files.saved_settings(folder)
    if saved is not None:
        _check_same(folder, saved, settings)
    return saved is not None


def _begin(folder: Path, settings: Mapping[str, Any], jobs: Sequence[Job]) -> None:
    with files.reporting(folder):
        if _is_finished(folder, settings):
            files.discard_work(folder)
        elif not (folder / files.JOURNAL).exists():
            files.check_room(folder, _LARGEST_RESULT, "Choose another folder.")
            work = folder / files.UNFINISHED
            if any(path.suffix != ".partial" for path in work.glob("*")):
                raise InputError(f"{work} holds files that are not this study's. Choose another folder.")
            work.mkdir(exist_ok=True)
            cuts = [{"layout": job.layout, "block": _block_size(job)} for job in jobs]
            journal = {"format_version": files.FORMAT_VERSION, "settings": settings, "jobs": cuts}
            with files.replacing(folder / files.JOURNAL) as scratch:
                scratch.write_text(json.dumps(journal), encoding="utf-8")


def _block_size(job: Job) -> int:
    blocks = _BLOCKS_PER_SEAT * runner.seat_count() * jax.process_count()
    share = math.ceil(job.conditions * job.episodes / blocks / job.width) * job.width
    return min(share, job.capacity * job.together)


def _resume(folder: Path, settings: Mapping[str, Any], jobs: Sequence[Job]) -> list[Parts]:
    """Each job's parts, with the job laid out as when the study began."""
    journal = files.read_json(folder / files.JOURNAL, ("settings", "jobs"))
    if journal is None:
        raise InputError(f"This process does not find the study in {folder}. All must share that folder.")
    _check_same(folder, journal["settings"], settings)
    if (began := _platform(journal["settings"])) != _platform(settings):
        raise files.FolderTakenError(
            f"The study in {folder} began with {began}, which may round otherwise than "
            f"{_platform(settings)}. Finish it there, or choose another folder."
        )
    parts = []
    for number, (job, cut) in enumerate(zip(jobs, journal["jobs"], strict=True)):
        job.adopt(cut["layout"])
        parts.append(Parts(folder, number, job, cut["block"]))
    return parts


def _platform(settings: Mapping[str, Any]) -> str:
    return f"JAX {settings['versions'].get('jax')} on {settings['device'].partition(':')[0]}"


def _check_same(folder: Path, theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    if theirs.get("study") == ours["study"]:
        return
    shared = [name for name in ours if name in theirs and name not in (*_CIRCUMSTANCES, "study")]
    if changed := [name for name in shared if json.dumps(theirs[name]) != json.dumps(ours[name])]:
        cause = f"another study, which differs in: {', '.join(changed)}"
    elif "study" not in theirs:
        cause = "a result that was not made with out="
    elif _platform(theirs) != _platform(ours):
        cause = f"a study that ran with {_platform(theirs)}"
    else:
        cause = "another study, whose policy, environment, starts or measures differ"
    raise files.FolderTakenError(f"{folder} holds {cause}. Choose another folder.")


def _fill(folder: Path, parts: Sequence[Parts], progress: bool) -> None:
    """Run this process's share of the blocks that have no part yet."""
    numbers, of_job = itertools.count(), {each.job: each for each in parts}
    share = [(each, [place for place in each.blocks() if cluster.is_mine(next(numbers))]) for each in parts]
    missing = [(each.job, [place for place in places if not each.has(place)]) for each, places in share]
    total, left = (
        sum(math.prod(extent(*place)) for _, places in work for place in places) for work in (share, missing)
    )
    with contextlib.closing(runner.run_blocks(missing, total, progress, total - left)) as blocks:
        for job, conditions, episodes, outcomes in blocks:
            with files.reporting(folder, _ADVICE):
                of_job[job].write((conditions, episodes), outcomes)
