"""What all subcommands share: their parser, their messages, and starting JAX."""

import argparse
import gc
import os
import signal
import sys
from typing import Any, NoReturn

from jaxrobust.core.errors import InputError

COMMANDS = {
    "audit": "Find where a policy breaks, under every disturbance that fits, and rank the weak points.",
    "eval_robustness": "Sweep a disturber over a saved policy, as in Stable Learning Control.",
    "run": "Run a study file, or a built-in study, and save its tables, figures and report.",
    "ui": "Open a local page for the stored scenarios and runs.",
}
UNMET, BAD_INPUT, PIPE_CLOSED = 1, 2, 141  # Exit statuses.
CACHE_BYTES = 100_000_000  # About 1,500 programs. JAX looks at every one whenever it adds another.


class Parser(argparse.ArgumentParser):
    """The parser of one subcommand. Its complaints are one line, like every other error."""

    def __init__(self, command: str, epilog: str | None = None) -> None:
        super().__init__(
            prog=f"jaxrobust {command}",
            description=COMMANDS[command],
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")


def say(message: str) -> None:
    """Everything but a command's answer goes to standard error."""
    print(message, file=sys.stderr, flush=True)


def start_jax() -> None:
    """Load the library, keep compilations between runs, and join the other tasks of a SLURM step.

    Call it before any JAX work, and before users' code is imported.
    """
    # Modules hold no garbage, yet searching them for it, as they load and again at exit, takes a second.
    gc.disable()
    try:
        from jaxrobust.engine import cluster

        _keep_compilations()
        cluster.join_slurm()
        signal.signal(signal.SIGTERM, interrupt)  # `jax.distributed` takes this signal for itself.
        from jaxrobust.studies import evaluate  # noqa: F401

        gc.freeze()
    finally:
        gc.enable()


def _keep_compilations() -> None:
    """JAX's own environment variables take precedence."""
    import jax
    import platformdirs

    settings: dict[str, Any] = {"jax_persistent_cache_min_compile_time_secs": 0.05}  # Most take under 1 s.
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("jaxrobust")
        settings |= {"jax_compilation_cache_dir": str(folder), "jax_compilation_cache_max_size": CACHE_BYTES}
    for name, value in settings.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)


def interrupt(number: int, frame: Any) -> NoReturn:
    raise KeyboardInterrupt(number)
