"""What lies around a checkpoint, in the layouts of the RL Zoo, its Hugging Face uploads and SB3 scripts."""

import re
import zipfile
from pathlib import Path
from typing import Any

import yaml

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import check_size, listing, reading
from jaxrobust.core.yaml_faults import explain
from jaxrobust.policies.formats.sb3.archive import is_other_zip

MAX_CONFIG_BYTES = 64 << 10

_AGENT_NAME = re.compile(r"(?:[a-z][a-z\d_]*[-_])?([A-Z][A-Za-z\d]*-v\d+)")  # Such as ppo-CartPole-v1.
_VECNORMALIZE = re.compile(r"vec[_-]?norm(ali[sz](e|ation))?([_-]?stats)?", re.IGNORECASE)
_ZOO_CONFIG_START = b"!!python/object/apply:collections.OrderedDict"
_UNSET: tuple[object, ...] = ("", "0", "false", "False", "null", "None", "~", [], {})


def is_snapshot(file: Path) -> bool:
    """Whether EvalCallback or CheckpointCallback wrote it during a run."""
    return bool(re.fullmatch(r"best_model|.*_\d+_steps", file.stem))


def holds_checkpoint(path: Path) -> bool:
    if Path(f"{path}.zip").is_file() or (path / "policy.pth").exists() or any(path.glob("*.zip")):
        return True
    # Stable-Baselines3 keeps any suffix that it is given.
    return path.is_file() and (path.suffix == ".zip" or zipfile.is_zipfile(path))


def find_checkpoint(path: Path) -> Path:
    """The zip that `path` stands for: itself, itself with `.zip` added, or the one agent in that folder."""
    for candidate in path, Path(f"{path}.zip"):
        if candidate.is_file():
            return candidate
    if (path / "policy.pth").exists():
        raise InputError("This is an unpacked checkpoint. Give the zip itself, or zip this folder.")
    agents = _agents(path)
    choices = _finals(agents) or agents
    if len(choices) != 1:
        found = (
            f"several agents ({listing(choices)})" if choices else "no checkpoint (a zip with a policy.pth)"
        )
        raise InputError(f"This folder holds {found}. Give the path of one agent's zip.")
    return choices[0]


def zoo_config(checkpoint: Path, name: str = "config.yml") -> dict[str, Any]:
    """The settings that the RL Zoo recorded for this run, as text, without those that are off."""
    files = [checkpoint.parent / checkpoint.stem / name]
    if is_snapshot(checkpoint):
        in_subfolders = list(checkpoint.parent.glob(f"*/{name}"))
        files += in_subfolders if len(in_subfolders) == 1 else []
    # A Hugging Face upload has it beside the zip, where any other program may keep such a file too.
    if _start(checkpoint.with_name(name)).startswith(_ZOO_CONFIG_START):
        files.append(checkpoint.with_name(name))
    return next((_read_config(file) for file in files if file.is_file()), {})


def environment_id(checkpoint: Path) -> str:
    """From the run's arguments, or else from the name that the RL Zoo gives its final agent."""
    arguments = zoo_config(checkpoint, "args.yml")
    if "env_kwargs" in arguments | zoo_config(checkpoint):
        raise InputError("It was trained with env_kwargs, so give its environment yourself.", about="env")
    if isinstance(arguments.get("env"), str):
        return arguments["env"]
    named = _finals(_agents(checkpoint.parent)) if is_snapshot(checkpoint) else [checkpoint]
    if len(named) == 1 and (match := _AGENT_NAME.fullmatch(named[0].stem)):
        return match[1]
    raise InputError("It does not say which environment it is for, so give one.", about="env")


def numbered(folder: Path) -> list[tuple[int, Path]]:
    """The files of a CheckpointCallback, with their steps."""
    matches = ((re.fullmatch(r".*_(\d+)_steps", file.stem), file) for file in _agents(folder))
    return [(int(match[1]), file) for match, file in matches if match]


def own_statistics(checkpoint: Path) -> list[Path]:
    """The VecNormalize files that are named after this checkpoint."""
    return [file for file in _statistics_files(checkpoint.parent) if _is_named_after(file, checkpoint)]


def nearby_statistics(checkpoint: Path) -> tuple[list[Path], Path | None]:
    """The VecNormalize files that may be this checkpoint's, and the one that is, if the layout tells."""
    folder = checkpoint.parent
    files = _statistics_files(folder)
    if not files:
        return [], None
    finals = _finals(_agents(folder))
    if not is_snapshot(checkpoint):
        beside = [file for file in files if file.parent == folder]
        files = [file for file in beside if not any(_is_named_after(file, agent) for agent in finals)]
    # Another snapshot's statistics show that the run was normalised, but date from another moment.
    whole_run = [file for file in files if not is_snapshot(file)]
    return files, whole_run[0] if len(whole_run) == 1 and len(finals) <= 1 else None


def _agents(folder: Path) -> list[Path]:
    return [file for file in _visible(folder, "*.zip") if not is_other_zip(file)]


def _finals(agents: list[Path]) -> list[Path]:
    return [agent for agent in agents if not is_snapshot(agent)]


def _statistics_files(folder: Path) -> list[Path]:
    # A pickle opens with its class's name. The file's name counts too, so that a damaged one is reported.
    beside = [
        file
        for file in _visible(folder, "*.pkl")
        if _VECNORMALIZE.search(file.stem) or b"VecNormalize" in _start(file)
    ]
    return beside + _visible(folder, "*/vecnormalize.pkl")


def _is_named_after(statistics: Path, checkpoint: Path) -> bool:
    if statistics.parent != checkpoint.parent:
        return statistics.parent.name == checkpoint.stem
    return _words(_VECNORMALIZE.sub("_", statistics.stem)) == _words(checkpoint.stem)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name)


def _visible(folder: Path, pattern: str) -> list[Path]:
    """macOS leaves a `._` twin of each file on other file systems."""
    return sorted(file for file in folder.glob(pattern) if file.is_file() and not file.name.startswith("._"))


def _start(file: Path) -> bytes:
    if not file.is_file():
        return b""
    with reading(file, "a file"), file.open("rb") as stream:
        return stream.read(128)


def _read_config(file: Path) -> dict[str, Any]:
    with reading(file, "an RL Zoo configuration"):
        check_size("It", file.stat().st_size, MAX_CONFIG_BYTES)
        try:
            # The base loader reads past Python tags and builds only text, lists and dicts.
            config = yaml.load(file.read_bytes(), yaml.BaseLoader) or {}
        except yaml.MarkedYAMLError as error:
            line, cause = explain(error, file.read_bytes().decode(errors="replace"))
            raise ValueError(f"line {line}: {cause.removesuffix('.')}") from None
        except yaml.YAMLError:
            raise ValueError("it is not valid YAML") from None
        pairs = config.items() if isinstance(config, dict) else config[0]
        return {key: value for key, value in pairs if value not in _UNSET}
