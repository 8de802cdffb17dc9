"""`jaxrobust run`."""

from pathlib import Path

from jaxrobust.cli.console import Parser, start_jax
from jaxrobust.cli.entries import Entry
from jaxrobust.core.errors import unknown
from jaxrobust.core.paths import expanded

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.yaml"))}

_EPILOG = """\
examples:
  jaxrobust run thermostat
  jaxrobust run study.yaml episodes=100000 params.gravity=12 --out runs/heavy

exit status: 0 done, 1 a requirement is not met, 2 bad input, 130 or 143 stopped
"""


def main(argv: list[str]) -> int:
    parser = Parser("run", _EPILOG)
    parser.add_argument("study", metavar="STUDY", help=f"a YAML file, or one of: {', '.join(BUILT_IN)}")
    add_study_options(parser)
    options = parser.parse_intermixed_args(argv)
    path = _find(options.study)
    root = Entry.read(path)
    start_jax()

    from jaxrobust.cli.execution import execute

    return execute(root, path.stem, options)


def add_study_options(parser: Parser) -> None:
    """Those that `execute` reads."""
    where = "where to save, and to resume from (default: a new folder under ./runs)"
    parser.add_argument(
        "overrides", metavar="KEY=VALUE", nargs="*", default=[], help="sets a key of the study"
    )
    parser.add_argument("--out", metavar="FOLDER", type=expanded, help=where)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--check", action="store_true", help="only validate: run nothing, write nothing")


def _find(study: str) -> Path:
    path = expanded(study)
    if study in BUILT_IN and not path.is_file():
        return BUILT_IN[study]
    if study.isidentifier() and not path.exists():
        raise unknown("study", study, [*BUILT_IN, *map(str, Path().glob("*.yaml"))])
    return path
