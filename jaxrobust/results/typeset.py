"""A printed table as LaTeX or Markdown. Whatever a user has named stays text."""

import re
from collections.abc import Sequence

import pandas as pd

_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", '"': "''"}
    | {"±": r"$\pm$", "×": r"$\times$", "–": "--", "−": "$-$", "∞": r"$\infty$", "²": r"$^2$"}
    | {"≤": r"$\le$", "≥": r"$\ge$", "…": r"\ldots{}"}
)
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau"
)
_LATEX |= {
    0x3B1 + n: f"$\\{name}$"
    for n, name in enumerate(f"{_GREEK} upsilon phi chi psi omega".split())
    if name != "-"
}
_NUMBER = re.compile(r"[-+<>]?[\d.]|–$|$")


def latex(table: pd.DataFrame, notes: Sequence[str]) -> str:
    """A `tabular` that needs no package. The `notes` are comments above it."""

    def row(cells: Sequence[str]) -> str:
        return (
            " & ".join(re.sub(r"(?<![\w-])-(?=\d)", "$-$", cell.translate(_LATEX)) for cell in cells) + r" \\"
        )

    headings, *rows = _cells(table)
    columns = "".join("lr"[is_number] for is_number in _numeric(rows, len(headings)))
    lines = [f"% {_one_line(note)}" for note in notes]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\hline", row(headings), r"\hline", *map(row, rows)]
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def markdown(table: pd.DataFrame, notes: Sequence[str]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_|<>&$~#!@]|\](?=[(\[:])", r"\\\g<0>", _one_line(text))

    headings, *rows = _cells(table)
    rule = "|" + "".join(["---|", "--:|"][is_number] for is_number in _numeric(rows, len(headings)))
    first, *others = ("| " + " | ".join(map(escaped, cells)) + " |" for cells in [headings, *rows])
    return "\n".join([first, rule, *others, "", *map(escaped, notes), ""])


def _cells(table: pd.DataFrame) -> list[list[str]]:
    return [list(map(_one_line, cells)) for cells in [table.columns, *table.to_numpy(object)]]


def _numeric(rows: list[list[str]], count: int) -> list[bool]:
    return [all(_NUMBER.match(row[column]) for row in rows) for column in range(count)]


def _one_line(text: object) -> str:
    return " ".join("".join(x if x.isprintable() else " " for x in str(text)).split())
