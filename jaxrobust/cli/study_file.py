"""A study file as a list of studies, each of which is one call of the library."""

import contextlib
import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jaxrobust as jxr
from jaxrobust.cli import loading
from jaxrobust.cli.entries import Entry, parse_override
from jaxrobust.cli.outputs import slug
from jaxrobust.cli.requirements import Requirement
from jaxrobust.core.errors import unknown, whole_number
from jaxrobust.core.folders import FolderTakenError
from jaxrobust.results.result import BaseResult
from jaxrobust.studies.machinery.contract import Study

MOST_STUDIES = 1000

_IN_TURN: dict[str, Callable[..., Any]] = {  # Each is made for those before it.
    "env": loading.environment,
    "params": loading.parameters,
    "policy": loading.policy,
    "policies": loading.policies,
}
_LOADERS: dict[str, Callable[[Entry], Any]] = {
    "disturbance": loading.disturbance,
    "scenario": loading.scenario,
    "against": loading.disturbance,
    "success": loading.step_function,
    "margin": loading.step_function,
    "metrics": loading.metrics,
}
_OF_THE_FILE = ("title", "description", "studies")
_PLURALS = {"env": "envs", "policy": "policies", "seed": "seeds"}
_SINGULARS = {plural: singular for singular, plural in _PLURALS.items()}
_SET_BY_THE_COMMAND = ("progress", "out")
_NOT_ARGUMENTS = ("study", "require", "result")


@dataclasses.dataclass(frozen=True)
class StudyEntry:
    name: str
    entry: Entry  # Its keys, with one environment and one seed.
    sources: Mapping[str, str] = dataclasses.field(
        default_factory=dict
    )  # Earlier studies that it takes, by task.

    @property
    def function(self) -> Any:
        return _function(self.entry.value)

    @property
    def computation(self) -> dict[str, Any]:
        """The keys that decide its result."""
        return {key: value for key, value in self.entry.data.items() if key != "require"}

    def requirements(self) -> list[Requirement]:
        entry = self.entry.value.get("require")
        return [Requirement.of(item) for item in entry.listed("requirements")] if entry else []

    def arguments(self, opened: dict[str, Any] | None = None) -> dict[str, Any]:
        """The function's arguments, with every file opened.

        Studies that share `opened` load a plume, or train an agent, once between them.
        """
        entries = {key: item for key, item in self.entry.value.items() if key not in _NOT_ARGUMENTS}
        arguments: dict[str, Any] = {}
        opened, origin = {} if opened is None else opened, ""
        for key in [key for key in _IN_TURN if key in entries]:
            item = entries.pop(key)
            if (origin := origin + repr((key, item))) not in opened:
                opened[origin] = _IN_TURN[key](item, **arguments)
            arguments[_SINGULARS.get(key, key)] = opened[origin]
        return arguments | {
            k: _LOADERS[k](item) if k in _LOADERS else item.data for k, item in entries.items()
        }

    def prepared(self, opened: dict[str, Any], out: Path) -> Study[BaseResult]:
        """It will run through a folder under `out`, so its limits are those of streaming."""
        arguments = self.arguments(opened)
        with self.blamed():
            return self.function.prepare(**arguments, out=out)

    def derived(self, earlier: Mapping[str, BaseResult]) -> BaseResult:
        """The result of one that takes others'."""
        taken = {task: earlier[name] for task, name in self.sources.items()}
        with self.blamed():
            return self.function(taken if self.function is jxr.aggregate else taken[""], **self.arguments())

    def blamed(self) -> contextlib.AbstractContextManager[None]:
        return self.entry.blamed_by_name(FolderTakenError)


@dataclasses.dataclass(frozen=True)
class StudyFile:
    title: str
    description: str
    studies: list[StudyEntry]

    @classmethod
    def of(cls, root: Entry, name: str, overrides: Sequence[str] = ()) -> "StudyFile":
        if root.value is None:
            raise root.error("The file is empty. A study needs at least `env` and `policy`.")
        shared, for_studies = root.mapping("A study file"), []
        for dotted, new in map(parse_override, overrides):
            if dotted not in _OF_THE_FILE:
                for_studies.append((dotted, new))
            elif new.value is None:
                shared.pop(dotted, None)
            else:
                shared[dotted] = new
        title = shared.pop("title", root.holding(name)).text("title")
        description = shared.pop("description").text("description") if "description" in shared else ""
        own = shared.pop("studies").mapping("studies") if "studies" in shared else {"": root.holding({})}
        merged = _overridden({key: _merged(shared, entry) for key, entry in own.items()}, for_studies)
        studies: dict[str, list[StudyEntry]] = {}
        room = MOST_STUDIES
        for key, entry in merged.items():
            studies[key] = list(itertools.islice(_expanded(key, _checked(entry), studies), room + 1))
            room -= len(studies[key])
            if room < 0:
                raise root.error(
                    f"A file holds at most {MOST_STUDIES:,} studies, counting each env and seed."
                )
        return cls(title, description, _distinct(list(itertools.chain(*studies.values())), root))


def _function(entries: dict[str, Entry]) -> Any:
    """Any study of jaxrobust's, `compare` or `aggregate`. Its keys are its function's arguments."""

    def is_study(name: Any) -> bool:
        return name in ("compare", "aggregate") or (
            name in jxr.__all__ and hasattr(getattr(jxr, name), "prepare")
        )

    kind = entries.get("study", Entry("evaluate"))
    if not is_study(kind.value):
        raise kind.error(unknown("study", kind.data, filter(is_study, jxr.__all__)))
    return getattr(jxr, kind.value)


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function).parameters)


def _keys(entries: dict[str, Entry]) -> list[str]:
    names = [name for name in _parameters(_function(entries)) if name not in _SET_BY_THE_COMMAND]
    return ["study", "require", *names, *(_PLURALS[name] for name in names if name in _PLURALS)]


def _other_number(key: str) -> str | None:
    return _PLURALS.get(key) or _SINGULARS.get(key)


def _merged(shared: dict[str, Entry], study: Entry) -> Entry:
    """A study's keys over the shared ones. `null` drops a shared key, and is a slip anywhere else."""
    own = study.mapping("A study")
    for key, item in [*shared.items(), *(pair for pair in own.items() if pair[0] not in shared)]:
        if item.value is None:
            raise item.error(f"{key} has no value. Give it one, or remove the line.")
    if "result" in own:  # It runs no episodes, so the shared keys are not for it.
        return study
    kept = {key: item for key, item in shared.items() if _other_number(key) not in own}
    return study.holding({key: item for key, item in (kept | own).items() if item.value is not None})


def _overridden(studies: dict[str, Entry], overrides: list[tuple[str, Entry]]) -> dict[str, Entry]:
    """An override reaches every study that takes its key, whatever the file says there."""
    aimed = [(*_aim(dotted, new, list(studies)), new) for dotted, new in overrides]
    # The kind of a study decides its keys, and what is said of one study outranks what is said of all.
    for names, dotted, new in sorted(aimed, key=lambda each: (each[1] != "study", -len(each[0]))):
        key = dotted.partition(".")[0]
        takers = [name for name in names if key in _keys(studies[name].value)]
        takers = takers or [name for name in names if new.value is None and key in studies[name].value]
        if not takers:
            known = dict.fromkeys(key for name in names for key in _keys(studies[name].value))
            raise new.error(unknown("key", key, known))
        for name in takers:
            entries = studies[name].overridden(dotted, new).value.items()
            kept = {k: item for k, item in entries if item.value is not None and k != _other_number(key)}
            studies[name] = studies[name].holding(kept)
    return studies


def _aim(dotted: str, new: Entry, names: list[str]) -> tuple[list[str], str]:
    """The studies that an override is for, and its path in them."""
    if not dotted.startswith("studies."):
        return names, dotted
    for name in sorted(names, key=len, reverse=True):  # A name may have dots of its own.
        if dotted.startswith(prefix := f"studies.{name}."):
            return [name], dotted.removeprefix(prefix)
    if (name := dotted.split(".")[1]) in names:
        raise new.error(f"Name the key to set, as in {dotted}.episodes=100.")
    raise new.error(unknown("study", name, filter(None, names)))


def _checked(study: Entry) -> Entry:
    function, keys = _function(study.value), _keys(study.value)
    for key, item in study.value.items():
        if key not in keys:
            raise item.error(unknown(f"{function.__name__} key", key, [*keys, *_OF_THE_FILE]))
        if key in _SINGULARS and _SINGULARS[key] in study.value:
            raise item.error(f"Give either {_SINGULARS[key]} or {key}, not both.")
    for name, parameter in _parameters(function).items():
        if parameter.default is parameter.empty and not {name, _PLURALS.get(name)} & study.value.keys():
            raise study.error(f"{function.__name__} needs the key {name!r}.")
    return study


def _expanded(name: str, study: Entry, earlier: dict[str, list[StudyEntry]]) -> Iterator[StudyEntry]:
    """A study for each of its environments and seeds, or for each of the results that it takes."""
    entries = dict(study.value)
    if source := entries.get("result"):
        aggregates, taken = _function(entries) is jxr.aggregate, list[tuple[str, StudyEntry]]()
        for item in source.value if aggregates and isinstance(source.value, list) else [source]:
            if item.text("result") not in earlier:
                raise item.error(unknown("earlier study", item.value, earlier))
            taken += [(each.name.removeprefix(item.value), each) for each in earlier[item.value]]
        if aggregates:
            tasks = [rest.removeprefix(", ") or each.name for rest, each in taken]
            tasks = tasks if len(set(tasks)) == len(tasks) else [each.name for _, each in taken]
            yield StudyEntry(
                name, study, {task: each.name for task, (_, each) in zip(tasks, taken, strict=True)}
            )
        for rest, each in () if aggregates else taken:
            own = study.holding(entries | {"result": source.holding(each.name)})
            yield StudyEntry(name + rest, own, {"": each.name})
        return
    envs = loading.named(entries.pop("envs"), "envs") if "envs" in entries else {"": entries["env"]}
    seeds: dict[str, dict[str, Entry]] = {} if "seeds" in entries else {"": {}}
    for seed in entries.pop("seeds").listed("seeds") if "seeds" in entries else []:
        with seed.blamed():
            seeds[f"seed {whole_number('A seed', seed.data, least=0)}"] = {"seed": seed}
    for env_label, env in envs.items():
        for seed_label, seed_entry in seeds.items():
            label = ", ".join(filter(None, (name, env_label, seed_label)))
            yield StudyEntry(label, study.holding(entries | {"env": env} | seed_entry))


def _distinct(studies: list[StudyEntry], root: Entry) -> list[StudyEntry]:
    """Each needs a subfolder of its own, also where file names ignore case."""
    if not studies:
        raise root.error("There is no study to run: `studies` is empty.")
    folders: dict[str, StudyEntry] = {}
    for study in studies:
        if folders.setdefault(slug(study.name).lower(), study) is not study or (
            len(studies) > 1 and not slug(study.name)
        ):
            raise study.entry.error(f"The name {study.name!r} needs letters or digits that set it apart.")
    return studies
