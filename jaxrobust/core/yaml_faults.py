"""Mistakes in YAML, in plain words and at the line that holds them.

PyYAML reports where it gave up, which is often a line later. Some mistakes it accepts as text.
"""

import itertools
import math
import re
from typing import Any

import yaml

# `normal` is not one of ours, but whoever writes it means one.
_DISTRIBUTION = re.compile(
    r"((log_|truncated_)?(uniform|gaussian|normal)|bernoulli|categorical|discrete)(_[123]d)?"
)
_START = re.compile(r" *(?:- +)*")
_KEY = r"(?P<key>[^\W\d][\w.-]*):"
_NO_SPACE = re.compile(rf"{_KEY}(?!//)[^\s\\]")
# In valid YAML, `agents:lean` is more likely a name than a key and its value.
_SURELY_NO_SPACE = re.compile(rf"""{_KEY}(?:[-+.\d$\[{{"']|(?:true|false)\b)""")
_BRACKET_IN_KEY = re.compile(rf"{_KEY}[$\[{{]")
_HAS_KEY = re.compile(r":(\s|$)")
BAD_ESCAPE = "In double quotes, a backslash starts an escape, and this one is not valid. Use single quotes."
_QUOTE = "If it is text, put it in quotes."


def refusal(mark: Any, cause: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(note=cause, problem_mark=mark)


def explain(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    """The line, from 1, and the cause. What was never closed is reported where it was opened."""
    mark: Any = error.problem_mark
    opened: Any = error.context_mark
    if error.note:
        return mark.line + 1, error.note
    if text[mark.index : mark.index + 1] == "\t":
        return mark.line + 1, "This line is indented with a tab. Use spaces."
    if text.startswith("```", mark.index):
        return mark.line + 1, "This line is a Markdown fence, which is not part of the YAML. Delete it."
    opener = text[opened.index : opened.index + 1] if opened else ""
    if opener in ("[", "{") and " flow " in str(error.context):
        closer = "]" if opener == "[" else "}"
        return opened.line + 1, f"A '{opener}' is not closed by '{closer}', or a comma is missing inside it."
    if opener in ("'", '"') and "quoted scalar" in str(error.context) and "unexpected" in str(error.problem):
        return opened.line + 1, f"The quote {opener} is not closed."
    if opener == '"' and "escape" in str(error.problem):
        return mark.line + 1, BAD_ESCAPE
    if found := _Layout(text).fault(error):
        return found[0] + 1, found[1]
    if opened and isinstance(error, yaml.scanner.ScannerError):
        mark = opened
    detail = ", ".join(filter(None, (error.context, error.problem)))
    return mark.line + 1, f"This is not valid YAML ({detail})."


def check_word(node: yaml.ScalarNode, text: str) -> None:
    """Refuses bare text in which a line starts as `key:1` does."""
    start, end = node.start_mark, node.end_mark
    starts_line = not text[start.index - start.column : start.index].strip()
    for number, line in enumerate(text[start.index : end.index].split("\n")):
        if (number or starts_line) and (match := _SURELY_NO_SPACE.match(line.strip())):
            mark = yaml.Mark("", 0, start.line + number, 0, None, 0)
            raise refusal(mark, f"{_no_space(match)} {_QUOTE}")


def check_key(key: yaml.ScalarNode) -> None:
    """Refuses `Noise:{std: 1}`, in which YAML sees the key `Noise:{std`."""
    if not key.style and (match := _BRACKET_IN_KEY.match(key.value)):
        raise refusal(key.start_mark, f"A space is missing after the colon of {match['key']!r}.")


def check_file(root: yaml.Node | None) -> None:
    """Refuses a file that is one bare word because none of its colons has a space."""
    if isinstance(root, yaml.ScalarNode) and not root.style and (match := _NO_SPACE.match(root.value)):
        raise refusal(root.start_mark, _no_space(match))


def check_braces(node: yaml.MappingNode) -> None:
    """Refuses a distribution without its `$`. `{gaussian: 0.1}` is too short for one, and passes."""
    if not (node.flow_style and node.value):
        return
    (key, first), *rest = node.value
    if not isinstance(key, yaml.ScalarNode) or key.style:
        return
    name = re.split("[:, ]", key.value)[0]
    alone = isinstance(first, yaml.SequenceNode) or name.startswith("bernoulli") or name != key.value
    if _DISTRIBUTION.fullmatch(name) and (all(value.value == "" for _, value in rest) if rest else alone):
        raise refusal(node.start_mark, no_dollar(name))


def no_dollar(name: str) -> str:
    return f"The $ is missing before this distribution. Write ${{{name}: ...}}."


def _no_space(match: re.Match[str]) -> str:
    value = match.string[match.end("key") + 1 :]
    shown = value if len(value) < 40 else "..."
    return f"A space is missing after the colon. Write '{match['key']}: {shown}'."


class _Layout:
    """A text's lines, numbered from 0, in which to find a wrong indentation, colon or dash."""

    def __init__(self, text: str) -> None:
        self._lines = re.split("[\n\x85\u2028\u2029]", text)  # As PyYAML counts them.

    def fault(self, error: yaml.MarkedYAMLError) -> tuple[int, str] | None:
        mark: Any = error.problem_mark
        opened: Any = error.context_mark
        problem, at = str(error.problem), mark.line
        if problem.startswith("could not find expected ':'"):
            return self._no_key(opened.line)
        if problem.startswith("mapping values are not allowed"):
            return self._late_colon(at, mark.column)
        if problem.startswith("sequence entries are not allowed"):
            return at, "A list cannot start on its key's line. Move it to the next line, or write [1, 2]."
        if problem.startswith(("expected <block end>", "expected '<document start>'")):
            return self._misplaced(at, mark.column)
        return None

    def _no_key(self, at: int) -> tuple[int, str]:
        content = self._content(at)
        if match := _NO_SPACE.match(content):
            return at, _no_space(match)
        if re.match(r"-[^\s-]", content):
            return at, f"A space is missing after the dash. Write '- {content[1:]:.40}'."
        return (
            at,
            "This line has no colon after its key. Write 'key: value', or indent it under a key.",
        )

    def _late_colon(self, at: int, column: int) -> tuple[int, str]:
        """A key's colon came inside a value, which began on this line or on one above."""
        if match := _NO_SPACE.match(self._content(at)):
            return at, _no_space(match)
        above = self._above(at)
        if _HAS_KEY.search(self._lines[at][:column]) or not above:
            return at, f"This line has a second colon. Give each key a line of its own. {_QUOTE}"
        first = None
        for line in above:
            if _HAS_KEY.search(self._lines[line]) and not _NO_SPACE.match(self._content(line)):
                break
            first = line
        if first is not None:
            return self._no_key(first)
        if self._indent(above[0]) % 2 and (found := self._stray_first(above, at)):
            return found
        return at, (
            f"This line is indented further than line {above[0] + 1}, whose key already has a value. "
            f"Indent it by {_spaces(self._key_column(above[0]))} to line the two up."
        )

    def _misplaced(self, at: int, column: int) -> tuple[int, str] | None:
        indent, above = self._indent(at), self._above(at)
        if match := _NO_SPACE.match(self._content(at)):
            return at, _no_space(match)
        if not above or column != indent:
            return None
        last = above[0]
        has_key = _HAS_KEY.search(self._lines[last]) or self._is_item(last)
        if _NO_SPACE.match(self._content(last)) or (not has_key and self._indent(last) <= indent):
            return self._no_key(last)
        # The columns at which a key or a dash may stand here, each with the nearest line that has one.
        keys: dict[int, int] = {}
        dashes: dict[int, int] = {}
        limit = math.inf
        for line in above:
            if self._key_column(line) < limit and _HAS_KEY.search(self._lines[line]):
                keys.setdefault(self._key_column(line), line)
            if self._is_item(line) and self._indent(line) < limit:
                dashes[self._indent(line)] = line
            limit = min(limit, self._indent(line) + self._is_item(line))
        alike, others = (dashes, keys) if self._is_item(at) else (keys, dashes)
        if indent in alike:
            return None
        if found := self._stray_first(above, at):
            return found
        if not alike or (indent in others and self._indent(others[indent]) == indent):
            return at, (
                "Keys and the items of a list are mixed here. Indent a list under its key, "
                "and line up the keys of each item after its dash."
            )
        nearest = sorted(sorted(alike, key=lambda level: abs(level - indent))[:2])
        choices = ", or ".join(f"{_spaces(level)} to match line {alike[level] + 1}" for level in nearest)
        return at, f"This line is indented by {_spaces(indent)}, and lines up with none above. Use {choices}."

    def _stray_first(self, above: list[int], at: int) -> tuple[int, str] | None:
        """YAML takes a block's indentation from its first line, and so blames the second if that is wrong."""
        indent = self._indent(at)
        block = list(itertools.takewhile(lambda line: self._indent(line) > indent, above)) or above[:1]
        first, outside = block[-1], above[len(block) :]
        own = self._indent(first)
        if any(self._indent(line) <= own for line in block[:-1]) or self._is_item(first) != self._is_item(at):
            return None
        if outside:
            below = (n for n in range(at + 1, len(self._lines)) if self._holds_something(n))
            following = next((self._indent(n) for n in below if self._indent(n) <= indent), None)
            is_odd = own % 2 > indent % 2 or (own > indent == following)
            is_stray = is_odd and self._indent(outside[0]) < min(own, indent)
        else:
            is_stray = indent == 0
        advice = f"but line {at + 1}, which belongs beside it, by {indent}. Line the two up."
        return (first, f"This line is indented by {_spaces(own)}, {advice}") if is_stray else None

    def _above(self, at: int) -> list[int]:
        """The earlier lines that hold something, nearest first."""
        return list(filter(self._holds_something, reversed(range(at))))

    def _holds_something(self, at: int) -> bool:
        return not re.match(r"\s*(#|$)|---\s*$", self._lines[at])

    def _content(self, at: int) -> str:
        return self._lines[at][self._key_column(at) :].strip()

    def _indent(self, at: int) -> int:
        return len(self._lines[at]) - len(self._lines[at].lstrip())

    def _key_column(self, at: int) -> int:
        match = _START.match(self._lines[at], self._indent(at))
        return match.end() if match else 0

    def _is_item(self, at: int) -> bool:
        return self._key_column(at) > self._indent(at)


def _spaces(count: int) -> str:
    return f"{count} space{'s' * (count != 1)}"
