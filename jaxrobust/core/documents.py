"""The one YAML reader and writer, for scenarios, study files and flags.

PyYAML finds the structure. What a bare word means is decided here, since its YAML 1.1 rules read
`1e-3` as text, `010` as 8, `1:30` as 90 and `no` as false. Keys are always text.
"""

import itertools
import math
import os
import re
from typing import Any, NamedTuple

import yaml

from jaxrobust.core import yaml_faults
from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import expanded
from jaxrobust.core.yaml_faults import refusal

MAX_BYTES = 1_000_000
MAX_VALUES = 50_000
MAX_DEPTH = 32

Keys = tuple[str | int, ...]  # The way to a value: keys of mappings and positions in lists.

_WORDS: dict[str, Any] = {"": None, "~": None, "null": None, "true": True, "false": False}
_WORDS |= {".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
_SWITCHES = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?(?:{_DIGITS}|0x[0-9a-f]+|0o[0-7]+)")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[0-9][0-9.]*(?:[,'’\s][0-9][0-9.]*)+(?:e[-+]?[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"[-+−]?[0-9]+,[0-9]+(?:[eE][-+]?[0-9]+)?")
_BRACE_OR_QUOTED = re.compile(r"""[{}]|(?<=[\s,:\[])(?:"(?:[^"\\\n]|\\.)*"|'[^'\n]*')""")
_ONE_WORD = re.compile(r"(?!.*:\s)[^{\n]*")
_STANDARD_TAG = "tag:yaml.org,2002:"


class Document(NamedTuple):
    data: Any
    lines: dict[Keys, int]  # The line, from 1, of every value.


class DocumentError(InputError):
    """YAML text cannot be read. The parts of the message are kept, for editors."""

    def __init__(self, source: str, line: int, cause: str) -> None:
        super().__init__(source, line, cause)
        self.source, self.line, self.cause = source, line, cause

    def __str__(self) -> str:
        return f"{self.source}, line {self.line}: {self.cause}"


def parse_yaml(text: str, source: str = "YAML text") -> Any:
    """`text` as dicts, lists, text, numbers, booleans and None. `source` names it in errors."""
    # A flag's value may be one word with a colon in it, such as lab:2.
    return parse_document(text, source, strict=not _ONE_WORD.fullmatch(text)).data


def read_yaml(path: str | os.PathLike[str]) -> Any:
    return parse_document(read_text(path), str(path)).data


def parse_document(text: str, source: str, switches_are_text: bool = False, strict: bool = True) -> Document:
    """As `parse_yaml`, with lines. `switches_are_text` is for places where `on` or `no` can only be text.

    `strict` also refuses valid YAML that is very likely a slip, such as `theta:1` on a line of its own.
    """
    if len(text) > MAX_BYTES:
        raise _too_large(source)
    text = re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))
    try:
        root = _Composer(text).get_single_node()
        if strict:
            yaml_faults.check_file(root)
        builder = _Builder(text, switches_are_text, strict)
        return Document(root and builder.build(root, ()), builder.lines)
    except yaml.reader.ReaderError as error:
        cause = f"The character U+{error.character:04X} is not allowed in YAML."
        raise DocumentError(source, text.count("\n", 0, error.position) + 1, cause) from None
    except yaml.MarkedYAMLError as error:
        raise DocumentError(source, *yaml_faults.explain(error, text)) from None


def read_text(path: str | os.PathLike[str]) -> str:
    """The text of a YAML file."""
    try:
        with expanded(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise _too_large(str(path))
    try:
        return yaml.reader.Reader(content).prefix(len(content)).strip("\ufeff\0")
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise DocumentError(str(path), line, "This is not UTF-8 text. Save the file as UTF-8.") from None


def to_yaml(data: Any) -> str:
    """Text that `parse_yaml`, and any other YAML reader, turns back into `data`."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=MAX_BYTES)


def closing_brace(text: str, start: int) -> int | None:
    """The position just after the `}` that closes the `${` at `start`, if there is one."""
    depth = 0
    for match in _BRACE_OR_QUOTED.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if depth == 0:
            return match.end()
    return None


def _too_large(source: str) -> InputError:
    return InputError(f"{source} is larger than the limit of {MAX_BYTES:,} bytes for YAML.")


class _Composer(yaml.BaseLoader):
    """Text to nodes. Unlike PyYAML's own, it takes a bare `${...}` as one word, whatever is inside."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        # The scanner steers by this view but copies from the text, so quoted text is unchanged.
        spaced = re.sub("[\xa0\u202f]", " ", text)
        self._view = re.sub(r"(?m)\S.*|^[ \t]+(?=#|$)", lambda line: line[0].expandtabs(1), spaced) + "\0"
        self._in_word = False
        self._expression = range(0)
        self._depth = self._count = 0

    def peek(self, index: int = 0) -> str:
        at = self.index + index
        if self._in_word and at >= self._expression.stop and self._view.startswith("${", at):
            end = closing_brace(self._view, at)
            if end is None:
                raise refusal(self.get_mark(), "A '${' is not closed by '}'.")
            self._expression = range(at, end)
        return "$" if at in self._expression else self._view[at]

    def scan_plain(self) -> Any:
        self._in_word = True
        token = super().scan_plain()
        self._in_word = False
        return token

    def scan_flow_scalar(self, style: Any) -> Any:
        try:
            token = super().scan_flow_scalar(style)
        except (ValueError, OverflowError):  # An escape beyond Unicode's last character.
            raise refusal(self.get_mark(), yaml_faults.BAD_ESCAPE) from None
        # JSON escapes an emoji as two halves, which PyYAML leaves apart.
        token.value = token.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return token

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        self._count += not (isinstance(parent, yaml.MappingNode) and index is None)  # Keys are not values.
        _check_size(self.peek_event().start_mark, self._depth, self._count)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return ""  # So that a node has a tag only if one was written.


def _check_size(mark: Any, depth: int, count: int) -> None:
    if depth > MAX_DEPTH:
        raise refusal(mark, f"Values are nested deeper than the limit of {MAX_DEPTH} levels.")
    if count > MAX_VALUES:
        raise refusal(mark, f"With aliases expanded, there are more than the limit of {MAX_VALUES:,} values.")


class _Builder:
    """Nodes to plain data. Aliases become copies, and count towards the limits each time."""

    def __init__(self, text: str, switches_are_text: bool, strict: bool) -> None:
        self._text, self._switches_are_text, self._strict = text, switches_are_text, strict
        self._count = 0
        self.lines: dict[Keys, int] = {}

    def build(self, node: yaml.Node, keys: Keys, depth: int = 1) -> Any:
        self._visit(node, depth)
        self.lines.setdefault(keys, node.start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node)
        if isinstance(node, yaml.SequenceNode):
            items = [self.build(item, (*keys, i), depth + 1) for i, item in enumerate(node.value)]
            if node.flow_style and all(isinstance(item, int | float) for item in items):
                self._check_commas(node.value)
            return items
        data = {}
        for name, (key, value) in self._entries(node, depth).items():
            self.lines[(*keys, name)] = key.start_mark.line + 1
            data[name] = self.build(value, (*keys, name), depth + 1)
        return data

    def _visit(self, node: yaml.Node, depth: int) -> None:
        # Long text counts for more, or a few aliases of it could fill the memory.
        self._count += 1 + len(node.value) // 100
        _check_size(node.start_mark, depth, self._count)
        allowed = ("", "str", "int", "float") if isinstance(node, yaml.ScalarNode) else ("", "map", "seq")
        if node.tag.removeprefix(_STANDARD_TAG) not in allowed:
            tag = node.tag.replace(_STANDARD_TAG, "!!")
            raise refusal(node.start_mark, f"The tag {tag} is not supported. Write a plain value.")

    def _entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.ScalarNode, yaml.Node]]:
        """The key and value nodes of a mapping by name, with those that `<<` merges in."""
        if not isinstance(node, yaml.MappingNode):
            raise refusal(node.start_mark, "'<<' must be followed by a mapping or a list of mappings.")
        if self._strict:
            yaml_faults.check_braces(node)
        own: dict[str, tuple[yaml.ScalarNode, yaml.Node]] = {}
        for key, value in node.value:
            self._check_key(key, value, own)
            own[key.value] = key, value
        if "<<" not in own or own["<<"][0].style:
            return own
        _, bases = own.pop("<<")
        merged: dict[str, tuple[yaml.ScalarNode, yaml.Node]] = {}
        for base in reversed(bases.value) if isinstance(bases, yaml.SequenceNode) else [bases]:
            self._visit(base, depth + 1)
            merged |= self._entries(base, depth + 1)
            self._count += len(base.value)
        return merged | own

    def _check_key(self, key: yaml.Node, value: yaml.Node, earlier: dict[str, Any]) -> None:
        if not isinstance(key, yaml.ScalarNode):
            raise refusal(key.start_mark, "A key must be text, not a list or a mapping.")
        self._count += len(key.value) // 100
        if self._strict:
            yaml_faults.check_key(key)
        if key.value in earlier:
            first = earlier[key.value][0].start_mark.line + 1
            raise refusal(key.start_mark, f"The key {key.value!r} is already on line {first}.")
        if value.value == "" and not self._between(key, value).strip() and value.end_mark is value.start_mark:
            hint = (
                "Write decimals with a point."
                if key.value.isdigit()
                else "Write 'key: value', with the space after the colon."
            )
            raise refusal(key.start_mark, f"{key.value!r} stands between braces with no value. {hint}")

    def _check_commas(self, numbers: list[yaml.Node]) -> None:
        """Refuses `[0,5, 1,5]`. With even spacing, as in `[0,5]`, commas are taken to separate."""
        pairs = [a.value + self._between(a, b) + b.value for a, b in itertools.pairwise(numbers)]
        if any(re.search(r",\s", pair) for pair in pairs):
            for node, pair in zip(numbers, pairs, strict=False):
                if _DECIMAL_COMMA.fullmatch(pair):
                    advice = "Write decimals with a point, and a space after each comma."
                    raise refusal(node.start_mark, f"{pair} may be one number or two. {advice}")

    def _between(self, first: yaml.Node, second: yaml.Node) -> str:
        return self._text[first.end_mark.index : second.start_mark.index]

    def _scalar(self, node: yaml.ScalarNode) -> Any:
        tag = node.tag.removeprefix(_STANDARD_TAG)
        if tag == "str" or (node.style and not tag):
            return node.value
        if self._strict:
            yaml_faults.check_word(node, self._text)
        if self._switches_are_text and node.value.lower() in _SWITCHES:
            return node.value
        try:
            value = _meaning(node.value)
        except InputError as error:
            raise refusal(node.start_mark, str(error)) from None
        if tag and type(value) not in ((int,) if tag == "int" else (int, float)):
            raise refusal(node.start_mark, f"{node.value!r} does not fit its tag, !!{tag}.")
        return float(value) if tag == "float" else value


def _meaning(text: str) -> Any:
    """The value of an unquoted word. A word that YAML readers or people disagree on is refused."""
    word = text.lower().replace("−", "-").replace("–", "-")  # Minus signs pasted from papers.
    or_quote = "or put it in quotes if it is text."
    if word in _WORDS:
        return _WORDS[word]
    if word in _SWITCHES:
        raise InputError(f"{text!r} may be a switch or text. Write {_SWITCHES[word]}, {or_quote}")
    if _GROUPED.fullmatch(word):
        advice = "Write a number as 1234.5 and a list as [1, 2]"
        raise InputError(f"{text!r} has a decimal comma or separators between digits. {advice}, {or_quote}")
    if word.startswith(("“", "„", "‘")) and word.endswith(("”", "“", "’")):
        raise InputError(f"{text} is in typographic quotes. Use straight ones.")
    if not (_INTEGER.fullmatch(word) or _FLOAT.fullmatch(word)):
        return text
    if re.fullmatch("[-+]?0[0-9_]+", word):
        raise InputError(f"{text} may be octal, decimal or text. Drop the leading zero, {or_quote}")
    if len(word) > 200 or ("x" not in word and "o" not in word and math.isinf(float(word))):
        raise InputError(f"The number {text[:30]} is too large or too long.")
    return int(word, 0) if _INTEGER.fullmatch(word) else float(word)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        bare = re.fullmatch(r"[^\W\d][\w./-]*( [\w./-]+)*", text) and text.lower() not in _WORDS | _SWITCHES
        return self.represent_scalar(f"{_STANDARD_TAG}str", text, style=None if bare else '"')


_Dumper.add_representer(str, _Dumper.represent_text)
