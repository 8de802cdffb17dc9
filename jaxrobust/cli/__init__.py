"""The command line. A subcommand is a module with `main(argv) -> exit status`.

A subcommand imports JAX only once its arguments are parsed, so that `--help` is quick.
"""

import contextlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence

from jaxrobust.cli import audit, eval_robustness, run, ui
from jaxrobust.cli.console import BAD_INPUT, COMMANDS, PIPE_CLOSED, interrupt, say
from jaxrobust.core.errors import InputError, unknown
from jaxrobust.core.version import __version__

_MODULES = {"audit": audit, "eval_robustness": eval_robustness, "run": run, "ui": ui}


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A terminal that lacks ± must not cost a run its report.
    try:
        with _sigterm_interrupts(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say(f"warning: {message}")
            status = _dispatch(argv)
            sys.stdout.flush()
            return status
    except InputError as error:
        say(f"error: {error}")
        return BAD_INPUT
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt as stop:
        say("Stopped." + " The same command continues from what was saved." * (argv[0] in ("run", "audit")))
        return 128 + (stop.args[0] if stop.args else signal.SIGINT)


def _dispatch(argv: list[str]) -> int:
    match argv:
        case [] | ["-h" | "--help", *_]:
            commands = "\n".join(f"  {name:<16} {about}" for name, about in COMMANDS.items())
            print(f"usage: jaxrobust COMMAND ... (COMMAND --help says more)\n\n{commands}")
            print("\nTo begin: jaxrobust run thermostat")
        case ["--version"]:
            print(f"jaxrobust {__version__}")
        case [name, *rest] if name in COMMANDS:
            return _MODULES[name].main(rest)
        case _:
            raise unknown("command", argv[0], COMMANDS)
    return 0


@contextlib.contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    """A scheduler's SIGTERM unwinds as Ctrl-C does, so that no file is left half written."""
    earlier = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
