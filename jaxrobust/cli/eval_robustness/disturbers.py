"""Disturbers by name, their help, and the conditions that a configuration makes of one."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from jaxrobust import disturbances
from jaxrobust.cli.code import load_object
from jaxrobust.cli.entries import Entry
from jaxrobust.core.errors import InputError, blaming, unknown
from jaxrobust.disturbances.protocol import Disturbance

MOST_CONDITIONS = 1000
BASELINE = "baseline"


def _set_attributes(attributes: Any, values: Any) -> Disturbance:
    """Sets the environment's parameters. Each condition has a name and a value, or a list of each."""
    names = attributes if isinstance(attributes, list) else [attributes]
    values = values if isinstance(attributes, list) and isinstance(values, list) else [values]
    if not all(isinstance(name, str) for name in names) or not len(set(names)) == len(names) == len(values):
        raise InputError(
            f"A condition needs distinct names and a value for each, not {names!r:.60} and {values!r:.60}."
        )
    return disturbances.ParameterChange(dict(zip(names, values, strict=True)))


_ORIGINALS: dict[str, Callable[..., Disturbance]] = {
    "ObservationRandomNoiseDisturber": disturbances.ObservationNoise,
    "ActionRandomNoiseDisturber": disturbances.ActionNoise,
    "ActionImpulseDisturber": disturbances.ActionImpulse,
    "EnvAttributesDisturber": _set_attributes,
}
_OURS = {
    name: kind
    for name, kind in inspect.getmembers(disturbances, inspect.isclass)
    if Disturbance in kind.__mro__[1:]
}
_ABOUT_FIELD = {
    "channels": "those that it acts on, from 0; a list inside the list, such as [[0, 2]], for several",
    "start": "the first step on which it acts",
    "stop": "the step from which it no longer does",
    "probability": "of acting on each step",
}


@dataclasses.dataclass(frozen=True)
class Disturber:
    name: str
    kind: Callable[..., Any]

    @classmethod
    def named(cls, entry: Entry) -> "Disturber":
        with entry.blamed():
            text, known = entry.text("DISTURBER"), _ORIGINALS | _OURS
            if not re.search("[.:]", text):
                if text not in known:
                    raise unknown("disturber", text, known)
                return cls(text, known[text])
            kind = load_object(text if ":" in text else ":".join(text.rsplit(".", 1)), entry.folder)
            if not (inspect.isclass(kind) and issubclass(kind, Disturbance | gymnasium.Wrapper)):
                raise InputError(f"{text} is no subclass of jaxrobust.Disturbance or gymnasium.Wrapper.")
            return cls(kind.__name__, kind)

    @property
    def is_wrapper(self) -> bool:
        return inspect.isclass(self.kind) and issubclass(self.kind, gymnasium.Wrapper)

    @property
    def fields(self) -> dict[str, inspect.Parameter]:
        parameters = list(inspect.signature(self.kind).parameters.values())[self.is_wrapper :]
        return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}

    @property
    def needs_config(self) -> bool:
        return any(field.default is field.empty for field in self.fields.values())

    def make(self, fields: Mapping[str, Any], *env: gymnasium.Env) -> Any:
        """A disturbance, or else a wrapper around `env`."""
        with blaming(self.name):
            try:
                return self.kind(*env, **fields)
            except TypeError:
                for name in fields.keys() - self.fields.keys():
                    raise unknown(f"{self.name} field", name, self.fields) from None
                for name, field in self.fields.items():
                    if field.default is field.empty and name not in fields:
                        raise InputError(f"{self.name} needs {name}.") from None
                raise

    def help(self) -> str:
        # `getdoc` would fall back on the text of gymnasium.Wrapper.
        documented = [self.kind, vars(self.kind).get("__init__")] if self.is_wrapper else [self.kind]
        texts = [inspect.cleandoc(each.__doc__) for each in documented if each and each.__doc__]
        width, lines = max(map(len, self.fields), default=0), []
        for name, field in self.fields.items():
            about = "required" if field.default is field.empty else f"default: {field.default!r}"
            if not self.is_wrapper and field.default is None:
                about = f"optional: {_ABOUT_FIELD[name]}" if name in _ABOUT_FIELD else "optional"
            elif name == "values" and inspect.isclass(self.kind) and not self.is_wrapper:
                about = "give each by its own name instead, as in {'gravity': [9.8, 12.0]}"
            lines.append(f"  {name:<{width}}  {about}")
        heading = "Fields for --cfg. A list gives one value to each condition:"
        return "\n\n".join(
            [self.name, *texts, "\n".join([heading, *lines]) if lines else "It has no fields."]
        )


def catalogue() -> str:
    def lines(kinds: Mapping[str, Any]) -> list[str]:
        return [f"  {name:<32} {str(kind.__doc__).splitlines()[0]}" for name, kind in kinds.items()]

    own = "Your own: module:Class or file.py:Class. DISTURBER --help lists a disturber's fields."
    return "\n".join(
        ["Stable Learning Control's names:", *lines(_ORIGINALS), "", "Ours:", *lines(_OURS), "", own]
    )


def paired(config: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The fields of each condition. A single value, or a list of one, serves them all."""
    lists = {name: value if isinstance(value, list) else [value] for name, value in config.items()}
    lengths = {name: len(values) for name, values in lists.items()}
    count = max(lengths.values(), default=1)
    if not count or set(lengths.values()) - {1, count}:
        raise InputError(
            f"The configuration's lists pair into conditions, so they need one length above 0, not {lengths}."
        )
    if count > MOST_CONDITIONS:
        raise InputError(f"The configuration has {count:,} conditions. The limit is {MOST_CONDITIONS:,}.")
    return [{name: values[i % len(values)] for name, values in lists.items()} for i in range(count)]


def label_of(made: Any, name: str, fields: Mapping[str, Any]) -> str:
    """The disturber's own `disturbance_label`, or else its fields."""
    with blaming(f"{name}'s disturbance_label"):
        if (own := getattr(made, "disturbance_label", None)) is not None:
            return str(own() if callable(own) else own)
    if isinstance(made, disturbances.ParameterChange) and "attributes" in fields:
        fields = {parameter: value.tolist() for parameter, value in made.values.items()}
    return ", ".join(f"{field}={value}" for field, value in fields.items()) or name


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
