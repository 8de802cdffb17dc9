"""YAML values that know where they were written, so that errors name the line and paths have a base."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from jaxrobust.core.documents import MAX_DEPTH, Keys, parse_document, parse_yaml, read_text
from jaxrobust.core.errors import InputError, unknown, whole_number
from jaxrobust.core.paths import expanded


class PlacedError(InputError):
    """An error whose message already says where the fault is."""


@dataclasses.dataclass(frozen=True)
class Entry:
    value: Any  # A scalar, or a list or dict of entries.
    place: str = ""
    folder: Path = Path()  # Where relative paths start.

    @classmethod
    def read(cls, path: Path) -> "Entry":
        data, lines = parse_document(read_text(path), str(path))

        def build(value: Any, keys: Keys) -> Entry:
            if isinstance(value, dict):
                value = {key: build(item, (*keys, key)) for key, item in value.items()}
            elif isinstance(value, list):
                value = [build(item, (*keys, index)) for index, item in enumerate(value)]
            return cls(value, f"{path}, line {lines[keys]}" if keys else str(path), path.parent)

        return build(data, ())

    @classmethod
    def of(cls, data: Any, place: str = "") -> "Entry":
        """Plain data from the command line, whose paths start at the working folder."""
        if isinstance(data, dict):
            data = {key: cls.of(item, place) for key, item in data.items()}
        elif isinstance(data, list):
            data = [cls.of(item, place) for item in data]
        return cls(data, place)

    @property
    def data(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.data for key, item in self.value.items()}
        return [item.data for item in self.value] if isinstance(self.value, list) else self.value

    def holding(self, value: Any) -> "Entry":
        return dataclasses.replace(self, value=value)

    def error(self, cause: object) -> InputError:
        return PlacedError(f"{self.place}: {cause}" if self.place else str(cause))

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except PlacedError:
            raise
        except InputError as error:
            raise self.error(error) from error
        except OSError as error:
            raise self.error(
                f"Cannot read {error.filename or 'a file'!s:.100}: {error.strerror or error}."
            ) from None

    @contextlib.contextmanager
    def blamed_by_name(self, *blameless: type[InputError]) -> Iterator[None]:
        """An error that is `about` one of the keys inside this gets that key's line."""
        try:
            yield
        except InputError as error:
            if isinstance(error, (PlacedError, *blameless)):
                raise
            places = {item.place: item for key, item in self.walk() if key in error.about}
            raise (places.popitem()[1] if len(places) == 1 else self).error(error) from error

    def mapping(self, what: str, known: Collection[str] | None = None) -> dict[str, "Entry"]:
        if not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping of 'key: value' lines, not {self.data!r:.60}.")
        for key, item in self.value.items():
            if known is not None and key not in known:
                raise item.error(unknown("key", key, known))
        return dict(self.value)

    def listed(self, what: str) -> list["Entry"]:
        """The items of a list, or else the one value."""
        if self.value == []:
            raise self.error(f"The list of {what} is empty.")
        return self.value if isinstance(self.value, list) else [self]

    def text(self, what: str) -> str:
        if not isinstance(self.value, str) or not self.value.strip():
            raise self.error(f"{what} must be text, not {self.data!r:.60}.")
        return self.value

    def path(self, what: str) -> Path:
        return self.folder / expanded(self.text(what))

    def call(self, what: str) -> tuple[str, dict[str, "Entry"]]:
        """The name and arguments of `name` or `name: {argument: value}`."""
        if not isinstance(self.value, dict):
            return self.text(what), {}
        if len(self.value) != 1:
            found = ", ".join(self.value) or "none"
            raise self.error(
                f"{what} is one name, or 'name: {{argument: value}}'. Here the names are: {found}."
            )
        [(name, arguments)] = self.value.items()
        return name, {} if arguments.value is None else arguments.mapping(f"The arguments of {name}")

    def walk(self) -> Iterator[tuple[str, "Entry"]]:
        """Every key at any depth, with its entry."""
        if isinstance(self.value, dict):
            yield from self.value.items()
        if isinstance(self.value, dict | list):
            for item in self.value.values() if isinstance(self.value, dict) else self.value:
                yield from item.walk()

    def overridden(self, dotted: str, new: "Entry") -> "Entry":
        """With `new` at a path such as `disturbance.0.ActionDelay.steps`."""
        if not dotted:
            return new
        key, _, rest = dotted.partition(".")
        if isinstance(self.value, list):
            with new.blamed():
                number = int(key) if key.isdecimal() else key
                index = whole_number("A position in this list", number, 0, len(self.value) - 1)
            changed = self.value[index].overridden(rest, new)
            return self.holding([*self.value[:index], changed, *self.value[index + 1 :]])
        if isinstance(self.value, str):  # A name that gains its first argument.
            return self.holding({self.value: new.holding({})}).overridden(dotted, new)
        items = self.value if isinstance(self.value, dict) else {}
        # Keys such as ppo.zip have dots of their own.
        key = max((name for name in items if f"{dotted}.".startswith(f"{name}.")), key=len, default=key)
        changed = items.get(key, new.holding({})).overridden(dotted[len(key) + 1 :], new)
        return self.holding({**items, key: changed})


def parse_override(text: str) -> tuple[str, Entry]:
    dotted, equals, value = text.partition("=")
    if not (equals and all(dotted.strip().split("."))) or dotted.count(".") > MAX_DEPTH:
        raise InputError(f"{text!r:.60} is not an override. Write key=value, such as episodes=100.")
    if not value.strip():
        raise InputError(f"{text!r} has no value. To return to the default, write {dotted}=null.")
    return dotted.strip(), Entry.of(parse_yaml(value, text), text)
