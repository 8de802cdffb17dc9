"""What a result keeps so that its episodes can run again: its jobs, and on disk their rows and programs."""

import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrobust.core.aliases import Params
from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import named_fields
from jaxrobust.engine.exported import Exported
from jaxrobust.engine.identity import digest
from jaxrobust.engine.job import Job
from jaxrobust.envs.protocol import Adapter
from jaxrobust.envs.registry import make, resolve
from jaxrobust.studies.machinery.groups import Group

MOST_PROGRAM_BYTES = 1 << 30  # Of weights, parameters and programs in one result.
_INDEX = "index"


class Origin:
    """Each job with its group's `keys` and the `positions` of its conditions."""

    def __init__(self, entries: list[dict[str, Any]]) -> None:
        self.entries = entries

    @classmethod
    def of(cls, groups: Sequence[Group]) -> "Origin":
        return cls(
            [
                {"keys": dict(group.keys), "positions": positions, "episodes": job.episodes, "job": job}
                for group in groups
                for positions, job in group.jobs
            ]
        )

    def __reduce__(self) -> Any:
        """A result that is sent to another process goes without users' functions, which may not travel."""
        return type(None), ()

    def __deepcopy__(self, memo: Any) -> "Origin":
        return self

    def write(self, path: Path) -> None:
        """Arrays are named by their contents, so that those which jobs share are stored once."""
        arrays: dict[str, np.ndarray] = {}
        index, room = [], MOST_PROGRAM_BYTES
        for entry in [entry for entry in self.entries if entry.get("is_saved", True)]:
            job, program = entry["job"], None
            if exported := Exported.of(job):
                fresh: dict[str, np.ndarray] = {}
                names = [[_keep(fresh, array) for array in part] for part in exported[:3]]
                if (size := sum(x.nbytes for name, x in fresh.items() if name not in arrays)) <= room:
                    program, arrays, room = [*names, *exported[3:]], arrays | fresh, room - size
            rows = {name: _keep(arrays, leaf) if leaf is not None else None for name, leaf in _rows(job)}
            index.append({**entry, "job": {"rows": rows, "layout": job.layout, "program": program}})
        arrays[_INDEX] = np.frombuffer(json.dumps(index).encode(), np.uint8)
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)


def saved_entries(archive: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    return json.loads(archive[_INDEX].tobytes())


def saved_rows(archive: Mapping[str, np.ndarray], entry: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The leaves of a job's `rows`, by their dotted names."""
    return {
        name: archive[stored] if stored else np.arange(entry["episodes"], dtype=np.uint32)[None]
        for name, stored in entry["job"]["rows"].items()
    }


def saved_program(archive: Mapping[str, np.ndarray], entry: Mapping[str, Any]) -> Exported | None:
    if entry["job"]["program"] is None:
        return None
    stored = entry["job"]["program"]
    programs, operands, constants = ([archive[name] for name in part] for part in stored[:3])
    return Exported(programs, operands, constants, *stored[3:])


def _rows(job: Job) -> Iterator[tuple[str, np.ndarray | None]]:
    """Episode numbers that simply count need no storing."""
    names = named_fields(job.rows)
    for name, leaf in zip(names, map(np.asarray, jax.tree.leaves(job.rows)), strict=True):
        counts = name == "episode" and leaf[0, -1] == job.episodes - 1 and (leaf[:, 1:] > leaf[:, :-1]).all()
        yield name, None if counts else leaf


def _keep(arrays: dict[str, np.ndarray], array: np.ndarray) -> str:
    name = digest(array)
    arrays[name] = array
    return name


def environment_of(
    settings: Mapping[str, Any], advice: str, with_params: bool = False
) -> tuple[Adapter, Params]:
    """A saved result's, made from its name."""
    try:
        adapter, params = resolve(make(settings["env"], **settings["env_arguments"])[0])
    except InputError as error:
        raise InputError(f"{settings['env']} cannot be made from its name, so {advice}.") from error
    if adapter.simulation and adapter.simulation.model != settings["model"]:
        raise InputError(
            f"The model of {settings['env']} was edited, or is from another release of MuJoCo, so {advice}."
        )
    own = named_fields(params)
    changed = {n: x for n, x in settings["params"].items() if n in own and not np.allclose(x, own[n], atol=0)}
    return resolve(adapter, changed) if with_params and changed else (adapter, params)
