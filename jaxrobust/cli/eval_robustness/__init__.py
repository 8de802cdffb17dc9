"""`jaxrobust eval_robustness`: Stable Learning Control's command, with its flags, tables and plots."""

from jaxrobust.cli.console import start_jax
from jaxrobust.cli.entries import Entry
from jaxrobust.cli.eval_robustness.options import Options, given_entries, make_parser

_HELP = ("-h", "--help")


def main(argv: list[str]) -> int:
    parser = make_parser()
    entries = given_entries(parser, [word for word in argv if word not in _HELP])
    if any(word in _HELP for word in argv):
        print(_help_on(entries) or parser.format_help().rstrip())
        return 0
    options = Options.read(entries)
    if options.list_disturbers:
        from jaxrobust.cli.eval_robustness.disturbers import catalogue

        print(catalogue())
        return 0
    for name in "folder", "disturber":
        if name not in entries:
            parser.error(f"{name.upper()} is missing")
    start_jax()

    from jaxrobust.cli.eval_robustness.evaluation import evaluate

    evaluate(options)
    return 0


def _help_on(entries: dict[str, Entry]) -> str | None:
    """A disturber's help, if one is named. It may stand alone, in FOLDER's place."""
    entry = entries.get("disturber", entries.get("folder"))
    if entry is None or ("disturber" not in entries and entry.path("FOLDER").exists()):
        return None

    from jaxrobust.cli.eval_robustness.disturbers import Disturber

    return Disturber.named(entry).help()
