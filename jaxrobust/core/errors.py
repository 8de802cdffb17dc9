"""The error that bad input raises, and the checks that many arguments share."""

import contextlib
import difflib
import math
import numbers
import sysconfig
import textwrap
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

_LONGEST_LIST = 800  # Characters.
_PACKAGE = Path(__file__).parents[1]


class InputError(ValueError):
    """An argument or a file cannot be used. The message names the cause.

    `about` has the names of the arguments or fields at fault, by which a study file finds their lines.
    """

    def __init__(self, *message: object, about: str | Iterable[str] = ()) -> None:
        super().__init__(*message)
        self.about = (about,) if isinstance(about, str) else tuple(about)


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with near matches, or else the choices."""
    choices = list(known)
    if near := difflib.get_close_matches(str(name), choices):
        advice = f"Did you mean {' or '.join(map(repr, near))}?"
    else:
        listed = textwrap.shorten(", ".join(choices) or "none", _LONGEST_LIST, placeholder=" and more")
        advice = f"Choose from: {listed}."
    return InputError(f"Unknown {what} {name!r}. {advice}", about=(what, str(name)))


def invalid(name: str, requirement: str) -> InputError:
    """The error for an argument, whose `name` may have an owner in front: "ActionDelay's steps"."""
    return InputError(f"{name} {requirement}.", about=name.split()[-1])


def real_number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    """`value` as a float, if it is one finite number within the bounds."""
    if getattr(value, "shape", None) == ():
        with contextlib.suppress(TypeError):  # A key or a traced value, which is refused below.
            value = np.asarray(value).item()
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and abs(value) < 1e308):
        raise invalid(name, f"must be a finite number, not {' '.join(repr(value).split()):.80}")
    number = float(value)
    if number < least:
        raise invalid(name, f"must be at least {least:,}, not {value!r}")
    if number > most:
        raise invalid(name, f"must be at most {most:,}, not {value!r}")
    return number


def whole_number(name: str, value: Any, least: float = 1, most: float = math.inf) -> int:
    """`value` as an int, if it is a whole number within the bounds. `1e6` is one."""
    if not real_number(name, value, least, most).is_integer():
        raise invalid(name, f"must be a whole number, not {value!r}")
    return int(value)


@contextlib.contextmanager
def expecting(fault: Callable[[], str]) -> Iterator[None]:
    """Report a failed check of chex's as an `InputError`, in the words that `fault` gives."""
    try:
        yield
    except AssertionError as error:
        raise InputError(fault()) from error


@contextlib.contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Report a failure in users' code as one short error that says where. Its cause is their own error."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), str(_PACKAGE))
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(libraries)
        ]
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        raise InputError(f"{culprit} failed{place}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    from jax import errors  # Only now, as `--help` must not wait for JAX.

    match error:
        case (
            errors.ConcretizationTypeError()
            | errors.TracerArrayConversionError()
            | errors.TracerIntegerConversionError()
        ):
            return "it must be written in JAX (jax.numpy, and jnp.where in place of `if`)"
        case errors.UnexpectedTracerError():
            return "it keeps state in Python from one call to the next. A policy can be a MemoryPolicy"
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0]}"
