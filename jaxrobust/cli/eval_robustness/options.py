"""The flags, each declared once and read alike from the command line and from an `--eval_cfg` file."""

# ruff: noqa: RUF009 (`_flag` returns a dataclass field)

import argparse
import dataclasses
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxrobust.cli.console import Parser
from jaxrobust.cli.entries import Entry
from jaxrobust.core.documents import parse_yaml
from jaxrobust.core.errors import InputError, real_number, unknown, whole_number
from jaxrobust.core.paths import expanded

Read = Callable[[Entry, str], Any]  # From what was written, and the flag's name, to its value.

_EPILOG = """\
examples:
  jaxrobust eval_robustness logs/ppo ObservationRandomNoiseDisturber --cfg "{'std': [0.05, 0.1]}" --save_plots
  jaxrobust eval_robustness ActionImpulseDisturber --help
"""
_EXAMPLE = "\"{'mean': [0.25, 0.25], 'std': [0.05, 0.1]}\""
# Python's literals are YAML but for these. Quoted text is matched first, and so left as it is.
_PYTHON_ONLY = {"(": "[", ")": "]", "None": "null"}
_QUOTED_OR_PYTHON_ONLY = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|[()]|\bNone\b""")


def _parsed(entry: Entry, name: str) -> Any:
    """Its data. Text, which is all that a command line has, is read as YAML, JSON or a Python literal."""
    if not isinstance(entry.value, str):
        return entry.data
    text = _QUOTED_OR_PYTHON_ONLY.sub(lambda match: _PYTHON_ONLY.get(match[0], match[0]), entry.value)
    return parse_yaml(text, name)


def _switch(entry: Entry, name: str) -> bool:
    if not isinstance(entry.value, bool | None):
        raise InputError(f"{name} takes true, false or no value, not {entry.data!r:.60}.")
    return entry.value is not False


def _whole(least: int) -> Read:
    return lambda entry, name: whole_number(name, _parsed(entry, name), least)


def _checkpoint(entry: Entry, name: str) -> int | None:
    number = -1 if entry.value == "last" else _whole(-1)(entry, name)
    return None if number == -1 else number


def _scale(entry: Entry, name: str) -> float:
    return real_number(name, _parsed(entry, name), 0.1, 5)


def _channels(entry: Entry, name: str) -> list[int]:
    items = [] if entry.value in (None, []) else [_parsed(item, name) for item in entry.listed(name)]
    numbers = [number for item in items for number in (item if isinstance(item, list) else [item])]
    return list(dict.fromkeys(whole_number(f"Each of {name}", number) for number in numbers))


def _config(entry: Entry, name: str) -> dict[str, Any]:
    config = _parsed(entry, name)
    if not isinstance(config, dict):
        raise InputError(f"{name} must be a dictionary such as {_EXAMPLE}, not {entry.data!r:.60}.")
    return config


def _environment(entry: Entry, name: str) -> Entry:
    if isinstance(entry.value, str) and ("{" in entry.value or ": " in entry.value):
        return entry.holding(Entry.of(_parsed(entry, name), entry.place).value)
    return entry


def _statistics_file(entry: Entry, name: str) -> Path | bool:
    return False if entry.value in (False, "false", "False") else entry.path(name)


def _word(entry: Entry, name: str) -> str:
    """A run may well be called 7."""
    return str(entry.value) if type(entry.value) is int else entry.text(name)


def _as_written(entry: Entry, name: str) -> Entry:
    return entry


def _flag(read: Read, about: str, *aliases: str, default: Any = None, shown: str = "N") -> Any:
    """`shown` stands for the value in the help."""
    details = {"read": read, "about": about, "aliases": aliases, "shown": shown}
    return dataclasses.field(default=False if read is _switch else default, metadata=details)


@dataclasses.dataclass(frozen=True)
class Options:
    folder: Path = _flag(Entry.path, "a saved policy, or a Stable-Baselines3 or RL Zoo run", "fpath")
    disturber: Entry = _flag(_as_written, "a name from --list, or your own module:Class", shown="DISTURBER")
    disturber_config: dict[str, Any] | None = _flag(
        _config, f"its fields, whose lists pair into conditions: {_EXAMPLE}", "--cfg", shown="DICT"
    )
    list_disturbers: bool = _flag(_switch, "list the disturbers", "--list")
    env: Entry | None = _flag(
        _environment, "an id, 'ID: {argument: value}' or file.py:function (default: FOLDER's)", shown="ENV"
    )
    normalization: Any = _flag(
        _statistics_file, "the agent's VecNormalize file, or false (default: looked for)", shown="FILE"
    )
    data_dir: Path | None = _flag(Entry.path, "where eval/ goes (default: FOLDER)", shown="DIR")
    itr: int | None = _flag(_checkpoint, "a numbered checkpoint (default: the final one)", "-i")
    len: int | None = _flag(_whole(0), "the most steps in an episode (default: the environment's)", "-l")
    episodes: int = _flag(_whole(1), "episodes in each condition", "-n", default=100)
    seed: int = _flag(_whole(0), "chooses the random draws", default=0)
    render: bool = _flag(_switch, "save an animation of each condition's first episode", "-r")
    deterministic: bool = _flag(_switch, "take the policy's best action instead of sampling", "-d")
    disable_baseline: bool = _flag(_switch, "leave out the undisturbed condition")
    save_result: bool = _flag(_switch, "write every step to eval_results.csv", "--save", "--save_results")

    observations: list[int] | None = _flag(_channels, "those to plot, from 1 (default: up to 6)", "--obs")
    references: list[int] | None = _flag(_channels, "likewise; with no number, none is plotted", "--refs")
    reference_errors: list[int] | None = _flag(_channels, "likewise", "--ref_errs")
    absolute_reference_errors: bool = _flag(_switch, "plot the errors without their sign", "--abs_ref_errs")
    merge_reference_errors: bool = _flag(_switch, "plot the sum of the errors", "--merge_ref_errs")
    use_subplots: bool = _flag(_switch, "put up to 6 conditions in one figure")
    use_time: bool = _flag(_switch, "plot against time instead of steps")
    save_plots: bool = _flag(_switch, "write the plots to figures/")
    figs_fmt: str = _flag(Entry.text, "their format", default="pdf", shown="FORMAT")
    font_scale: float = _flag(_scale, "the size of their text", default=1.5, shown="X")

    use_wandb: bool = _flag(_switch, "log the tables and plots to Weights & Biases")
    wandb_job_type: str = _flag(_word, "the run's job type", default="eval", shown="TEXT")
    wandb_project: str | None = _flag(_word, "its project (default: jaxrobust)", shown="TEXT")
    wandb_group: str | None = _flag(_word, "its group", shown="TEXT")
    wandb_run_name: str | None = _flag(_word, "its name (default: FOLDER's and DISTURBER's)", shown="TEXT")

    @classmethod
    def read(cls, entries: Mapping[str, Entry]) -> "Options":
        values = {}
        for name, entry in entries.items():
            read = _FLAGS[name].metadata["read"]
            if entry.value is None and _FLAGS[name].default is None and read is not _channels:
                continue
            with entry.blamed():
                values[name] = read(entry, name if entry.place else f"--{name}")
        return cls(**values)

    def settings(self) -> dict[str, Any]:
        """Those that decide what is written, in JSON's types."""

        def plain(value: Any) -> Any:
            value = value.data if isinstance(value, Entry) else value
            return str(value.resolve()) if isinstance(value, Path) else value

        names = [
            name for name in _FLAGS if "wandb" not in name and name not in ("data_dir", "list_disturbers")
        ]
        return {name: plain(getattr(self, name)) for name in names}


_FLAGS = {flag.name: flag for flag in dataclasses.fields(Options)}
_KEYS = {key.lstrip("-"): name for name, flag in _FLAGS.items() for key in (name, *flag.metadata["aliases"])}
_HEADINGS = {"disturber": "run", "observations": "plots", "use_wandb": "Weights & Biases"}


def make_parser() -> Parser:
    parser = Parser("eval_robustness", _EPILOG)
    parser.usage = "%(prog)s FOLDER DISTURBER [--cfg DICT] [options]"
    parser.add_argument("folder", metavar="FOLDER", nargs="?", help=_FLAGS["folder"].metadata["about"])
    parser.add_argument("second", metavar="DISTURBER", nargs="?", help="DISTURBER --help lists its fields")
    parser.add_argument(
        "--eval_cfg", metavar="FILE", help="a YAML file of these options; flags take precedence"
    )
    for name, flag in list(_FLAGS.items())[1:]:
        if name in _HEADINGS:
            group = parser.add_argument_group(_HEADINGS[name])
        read, about = flag.metadata["read"], flag.metadata["about"]
        form: dict[str, Any] = {
            "metavar": flag.metadata["shown"],
            "nargs": "*" if read is _channels else None,
        }
        if read is _switch:
            form = {"action": "store_true"}
        elif flag.default is not None:
            about += f" (default: {flag.default})"
        group.add_argument(f"--{name}", *flag.metadata["aliases"], default=None, help=about, **form)
    return parser


def given_entries(parser: argparse.ArgumentParser, argv: list[str]) -> dict[str, Entry]:
    """What was written for each option, on the command line or else in the file."""
    typed = {name: x for name, x in vars(parser.parse_intermixed_args(argv)).items() if x is not None}
    if (second := typed.pop("second", None)) and typed.setdefault("disturber", second) != second:
        parser.error(f"two disturbers are given, {second} and {typed['disturber']}")
    from_file = _read_file(expanded(typed.pop("eval_cfg"))) if "eval_cfg" in typed else {}
    return from_file | {name: Entry.of(value) for name, value in typed.items()}


def _read_file(path: Path) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for key, entry in Entry.read(path).mapping("The file").items():
        if (name := _KEYS.get(key.lstrip("-"))) is None:
            raise entry.error(unknown("key", key, _KEYS))
        if entries.setdefault(name, entry) is not entry:
            raise entry.error(f"{key} is another name for a key that is given above.")
    return entries
