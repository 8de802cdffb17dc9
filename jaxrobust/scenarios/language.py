"""From a dict or YAML text to a checked tree of constants and draws.

The arguments of `${name: arguments}` are a YAML list without its brackets, so the reader of the file
parses them too, and a number is spelled the same inside and outside. A reference becomes the very
node that it names, and therefore is never drawn again.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxrobust.core import documents
from jaxrobust.core.documents import MAX_BYTES, MAX_DEPTH, MAX_VALUES, DocumentError, Keys
from jaxrobust.core.errors import InputError, unknown
from jaxrobust.core.yaml_faults import no_dollar
from jaxrobust.scenarios.distributions import FAMILIES, Draw, parameters_of

MAX_DIMENSIONS = 1000
_MAX_CHAIN = 100  # Levels of nesting and of references that wait on one another.
_NAMES = [family + suffix for suffix in ("", "_1d", "_2d", "_3d") for family in FAMILIES]
_MISTYPED = re.compile(rf"(\$\s*[({{\[]?|\{{\$?)\s*({'|'.join(_NAMES)})\b")
# What NumPy, SciPy and tuning libraries call them, in lower case and without underscores.
_OTHER_NAMES = {
    "gaussian": ("normal", "norm", "gauss", "randn"),
    "truncated_gaussian": ("truncatednormal", "truncnormal", "truncnorm"),
    "categorical": ("choice", "choices"),
    "discrete": ("randint", "int", "integer", "integers", "uniformint", "intuniform", "discreteuniform"),
    "uniform": ("rand", "random", "range"),
}
_OPENING = re.compile(r"(?<!\\)\$\{")


class Parsed(NamedTuple):
    template: dict[str, Any]  # As written.
    tree: dict[str, Any]  # The same nesting, with a `Draw` for each random scalar.
    draws: list[Draw]  # Each comes after those that it depends on.
    distributions: dict[str, tuple[str, Any]]  # By dotted path: the name as written, and the node.


def parse_text(text: str, source: str = "Scenario", strict: bool = True) -> Parsed:
    """Text from the store is not read as `strict`, so that whatever was once saved still opens."""
    data, lines = documents.parse_document(text, source, strict=strict)
    return parse_data({} if data is None else data, source, lines)


def parse_data(data: Any, source: str = "Scenario", lines: Mapping[Keys, int] | None = None) -> Parsed:
    try:
        if not isinstance(data, Mapping):
            raise _Fault((), "A scenario must be a mapping, with lines such as 'gravity: ${uniform: 9, 10}'.")
        template = _Copier().copy(data)
        resolver = _Resolver(template)
        tree = resolver.node(())
        _Copier().copy(tree)  # References can multiply a tree as aliases do.
    except _Fault as fault:
        keys, cause = fault.args
        message = f"{dotted(keys)}: {cause}" if keys else cause
        if not lines:
            named = f"{source}, key {message}" if keys else message
            raise InputError(named, about=[key for key in keys if isinstance(key, str)][-1:]) from None
        line = next(lines[keys[:end]] for end in range(len(keys), -1, -1) if keys[:end] in lines)
        raise DocumentError(source, line, message) from None
    return Parsed(template, tree, resolver.draws, resolver.distributions)


def dotted(keys: Keys) -> str:
    """The path as users write it: `objects[0].mass`."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")


def children(node: Any) -> Iterator[tuple[Any, Any]]:
    """The keys and values of a dict, the positions and items of a list, and nothing for the rest."""
    return iter(node.items()) if isinstance(node, dict) else enumerate(node if isinstance(node, list) else ())


class _Fault(Exception):
    """The keys of the value at fault, and the cause."""


class _Copier:
    """Copies data into plain Python types, within the limits that YAML text has."""

    def __init__(self) -> None:
        self._count = 0

    def copy(self, value: Any, keys: Keys = ()) -> Any:
        self._count += 1 + (len(value) // 100 if isinstance(value, str) else getattr(value, "size", 0) // 100)
        if self._count > MAX_VALUES:
            raise _Fault(keys[:1], f"The scenario expands to more than the limit of {MAX_VALUES:,} values.")
        if len(keys) >= MAX_DEPTH:
            raise _Fault(keys[:1], f"Values are nested deeper than the limit of {MAX_DEPTH} levels.")
        if hasattr(value, "__array__"):
            value = np.asarray(value).tolist()
        if isinstance(value, Mapping):
            copy = {str(key): self.copy(item, (*keys, str(key))) for key, item in value.items()}
            if len(copy) < len(value):
                raise _Fault(keys, "Two keys are the same when written as text.")
            return copy
        if isinstance(value, list | tuple | range):
            return [self.copy(item, (*keys, i)) for i, item in enumerate(value)]
        if value is not None and not isinstance(value, Draw) and type(value) not in (str, bool, int, float):
            raise _Fault(
                keys, f"A value must be a number, text, a list or a dict, not {type(value).__name__}."
            )
        if isinstance(value, int | float) and 3e38 < abs(value) < math.inf:
            raise _Fault(keys, "The number is too large for float32.")
        return value


class _Resolver:
    """Evaluates each value of a template once, following references as it meets them."""

    def __init__(self, template: dict[str, Any]) -> None:
        self.draws: list[Draw] = []
        self.distributions: dict[str, tuple[str, Any]] = {}
        self._written: dict[Keys, Any] = {}
        self._by_path: dict[str, Keys] = {}
        self._nodes: dict[Keys, Any] = {}
        self._waiting: list[Keys] = []
        self._depth = self._work = 0
        self._index(template, ())

    def _index(self, value: Any, keys: Keys) -> None:
        self._written[keys] = value
        if keys and self._by_path.setdefault(".".join(_parts(dotted(keys))), keys) != keys:
            raise _Fault(keys, "Another key has the same dotted path.")
        for key, child in children(value):
            self._index(child, (*keys, key))

    def node(self, keys: Keys) -> Any:
        if keys in self._nodes:
            return self._nodes[keys]
        if keys in self._waiting:
            cycle = [*self._waiting[self._waiting.index(keys) :], keys]
            raise InputError(f"References form a cycle: {' -> '.join(map(dotted, cycle))}.")
        self._waiting.append(keys)
        value = self._written[keys]
        try:
            self._spend(depth=1)
            if isinstance(value, dict | list):
                nodes = {key: self.node((*keys, key)) for key, _ in children(value)}
                value = nodes if isinstance(value, dict) else list(nodes.values())
            else:
                value = self._evaluate(value, dotted(keys))
        except InputError as error:
            raise _Fault(keys, error.cause if isinstance(error, DocumentError) else str(error)) from None
        self._depth -= 1
        self._nodes[self._waiting.pop()] = value
        return value

    def _spend(self, depth: int = 0, work: int = 0) -> None:
        self._depth += depth
        self._work += work
        if self._depth > _MAX_CHAIN:
            raise InputError(
                f"References and distributions are nested deeper than the limit of {_MAX_CHAIN}."
            )
        if self._work > 2 * MAX_BYTES:
            raise InputError(f"The scenario expands to more than the limit of {2 * MAX_BYTES:,} characters.")

    def _evaluate(self, value: Any, name: str) -> Any:
        """A written value or argument as a node. `name` is what a draw made here is called."""
        if isinstance(value, list):
            self._spend(depth=1)
            items = [self._evaluate(item, f"{name}[{i}]") for i, item in enumerate(value)]
            self._depth -= 1
            return items
        if not isinstance(value, str):
            return value
        text = value.strip()
        if not text.startswith("${") or documents.closing_brace(text, 0) != len(text):
            return self._fill_in(value)
        head, colon, arguments = text[2:-1].partition(":")
        return self._distribution(head.strip(), arguments, name) if colon else self._reference(head.strip())

    def _fill_in(self, text: str) -> str:
        """Text with its references to constants replaced, as in `runs/${name}`."""
        if "${" not in text and (mistyped := _MISTYPED.match(text)):
            if "$" not in text:
                raise InputError(no_dollar(mistyped[2]))
            raise InputError(f"{text!r} looks like a distribution. Write one as ${{uniform: 0, 1}}.")
        pieces, done = [], 0
        while opening := _OPENING.search(text, done):
            end = documents.closing_brace(text, opening.start())
            if end is None:
                raise InputError("A '${' is not closed by '}'.")
            path = text[opening.end() : end - 1].strip()
            if ":" in path or isinstance(value := self._reference(path), Draw | dict | list):
                raise InputError(
                    f"${{{path}}} must be the whole value: only constants can stand inside text."
                )
            pieces += [text[done : opening.start()], str(value)]
            self._spend(work=len(pieces[-1]))
            done = end
        return "".join([*pieces, text[done:]]).replace("\\${", "${")

    def _reference(self, path: str) -> Any:
        """The node at `path`. One leading dot starts beside the referring key, two start a level up."""
        here, dots = self._waiting[-1], len(path) - len(path.lstrip("."))
        parts = _parts(dotted(here[:-dots])) + _parts(path) if dots else _parts(path)
        if dots <= len(here) and len(parts) <= 2 * MAX_DEPTH:
            # The written keys may end before the path does: at a reference, or at a _2d distribution.
            for end in range(len(parts), 0, -1):
                if (keys := self._by_path.get(".".join(parts[:end]))) is None:
                    continue
                if end == len(parts) or isinstance(self._written[keys], str):
                    return _descend(self.node(keys), parts[end:], path)
        if re.match(rf"({'|'.join(_NAMES)})\b", path):
            raise InputError("A colon must follow the distribution's name, as in ${uniform: 0, 1}.")
        if call := re.match(r"(\w+)\s*[(\s,]\s*[-\d.\[]", path):
            raise _unknown_distribution(call[1])
        raise unknown("key", path, [dotted(keys) for keys in self._by_path.values() if keys != here][:200])

    def _distribution(self, written: str, text: str, name: str) -> Any:
        if written not in _NAMES:
            raise _unknown_distribution(written)
        family, size = (written, 0) if written in FAMILIES else (written[:-3], int(written[-2]))
        self._spend(depth=1, work=len(text))
        values = documents.parse_document(f"[{text}\n]", name, switches_are_text=True, strict=False).data
        named = zip(parameters_of(family, len(values)), values, strict=True)
        arguments = {key: self._evaluate(value, f"{name}.{key}") for key, value in named}
        self._depth -= 1
        components = [
            {key: _component(key, value, i, size) for key, value in arguments.items()} for i in range(size)
        ]
        vector = [self._draw(family, component, f"{name}[{i}]") for i, component in enumerate(components)]
        node = vector or self._draw(family, arguments, name)
        self.distributions[name] = written, node
        return node

    def _draw(self, family: str, arguments: dict[str, Any], name: str) -> Draw:
        if len(self.draws) == MAX_DIMENSIONS:
            raise InputError(f"The scenario has more than the limit of {MAX_DIMENSIONS:,} random numbers.")
        self._spend(work=sum(10 * len(value) for value in arguments.values() if isinstance(value, list)))
        self.draws.append(Draw(len(self.draws), name, family, *FAMILIES[family](**arguments)))
        return self.draws[-1]


def _unknown_distribution(written: str) -> InputError:
    stem = re.sub("_[123]d$", "", written)
    suffix, plain = written[len(stem) :], re.sub("[-_ ]", "", stem.lower())
    for family in FAMILIES:
        if plain in (family.replace("_", ""), *_OTHER_NAMES.get(family, ())):
            return InputError(f"Unknown distribution {written!r}. Did you mean {family + suffix!r}?")
    # Spelling is no guide among these: the nearest to `lognormal` would be `log_uniform`.
    if "norm" in plain:
        return InputError(f"Unknown distribution {written!r}. Choose from: {', '.join(FAMILIES)}.")
    return unknown("distribution", written, _NAMES if suffix else FAMILIES)


def _parts(path: str) -> list[str]:
    """`a[0].b` and `a.0.b` are the same path."""
    return re.findall(r"[^.\[\]]+", path)


def _descend(node: Any, parts: list[str], path: str) -> Any:
    for part in parts:
        inside = {str(key): child for key, child in children(node)}
        if part not in inside:
            raise InputError(f"${{{path}}} leads nowhere: there is no {part!r} at that place.")
        node = inside[part]
    return node


def _component(parameter: str, value: Any, index: int, size: int) -> Any:
    """One axis's share of an argument. An argument that is not given per axis serves them all."""
    if not isinstance(value, list):
        return value
    if parameter in ("choices", "weights") and not (value and isinstance(value[0], list)):
        return value
    if len(value) != size:
        raise InputError(f"{parameter} must have {size} entries, one per axis, not {len(value)}.")
    return value[index]
