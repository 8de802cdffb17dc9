"""The error that bad input raises, and the checks that many arguments share."""

import contextlib
import difflib
import math
import numbers
import sysconfig
import textwrap
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

_LONGEST_LIST = 800  # Characters.


class InputError(ValueError):
    """An argument or a file cannot be used. The message names the cause."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with near matches, or else the choices."""
    choices = list(known)
    if near := difflib.get_close_matches(str(name), choices):
        return InputError(f"Unknown {what} {name!r}. Did you mean {' or '.join(map(repr, near))}?")
    listed = textwrap.shorten(", ".join(choices) or "none", _LONGEST_LIST, placeholder=" and more")
    return InputError(f"Unknown {what} {name!r}. Choose from: {listed}.")


def real_number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    """`value` as a float, if it is one finite number within the bounds."""
    if getattr(value, "shape", None) == ():
        with contextlib.suppress(TypeError):  # A key or a traced value, which is refused below.
            value = np.asarray(value).item()
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and abs(value) < 1e308):
        raise InputError(f"{name} must be a finite number, not {' '.join(repr(value).split()):.80}.")
    number = float(value)
    if number < least:
        raise InputError(f"{name} must be at least {least:,}, not {value!r}.")
    if number > most:
        raise InputError(f"{name} must be at most {most:,}, not {value!r}.")
    return number


def whole_number(name: str, value: Any, least: float = 1, most: float = math.inf) -> int:
    """`value` as an int, if it is a whole number within the bounds. `1e6` is one."""
    if not real_number(name, value, least, most).is_integer():
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    return int(value)


@contextlib.contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Report a failure while tracing users' code as one short error that says where it happened."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0]}"
        if type(error).__name__.startswith(("Tracer", "Concretization")):
            cause = "it must be written in JAX (jax.numpy, and jnp.where in place of `if`)"
        libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), str(Path(__file__).parent))
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(libraries)
        ]
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        raise InputError(f"{culprit} failed{place}: {cause}") from None
