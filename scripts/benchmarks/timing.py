"""How cases are registered, timed and checked."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

ROOT = Path(__file__).parents[2]
CASES: dict[str, Callable[[], None]] = {}


def case(function: Callable[[], None]) -> Callable[[], None]:
    CASES[function.__name__] = function
    return function


class Timing(NamedTuple):
    value: Any
    first: float  # Seconds, compilation included.
    warm: float  # The median of the later calls.


def timed(work: Callable[[], Any], repeats: int = 5) -> Timing:
    seconds = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        value = jax.block_until_ready(work())
        seconds.append(time.perf_counter() - began)
    return Timing(value, seconds[0], statistics.median(seconds[1:] or seconds))


def ours(work: Callable[[], Any], repeats: int = 7, name: str = "jaxrobust") -> Timing:
    """Time and report our side. Call it first, so that no baseline has raised the peak memory."""
    timing = timed(work, repeats)
    first = f"first call {timing.first:.2f} s, of which compiling {max(timing.first - timing.warm, 0):.2f} s"
    first = first if repeats else "one call"
    print(f"  {name:<34}{timing.warm:9.4f} s   {first}, peak {peak_megabytes():,.0f} MB")
    return timing


def beside(name: str, seconds: float, our_seconds: float, note: str = "") -> None:
    """Report a baseline's time for the same work."""
    ratio = seconds / our_seconds
    print(f"  {name:<34}{seconds:9.4f} s   {ratio:,.{1 if ratio < 100 else 0}f}× our time   {note}".rstrip())


def in_turns(name: str, work: Callable[[], Any], our_work: Callable[[], Any], repeats: int = 5) -> Any:
    """Time and report a baseline in turns with our side, as a shared machine drifts. Gives its value."""
    first = timed(work, 0)
    seconds = np.array([[timed(each, 0).first for each in (work, our_work)] for _ in range(repeats)])
    ratios, theirs = seconds[:, 0] / seconds[:, 1], np.median(seconds[:, 0])
    note = f"({ratios.min():.1f} to {ratios.max():.1f}), first call {first.first:.2f} s"
    beside(name, theirs, theirs / np.median(ratios), note)
    return first.value


def check_agreement(name: str, first: Any, second: Any) -> None:
    """Two samples [conditions, episodes] must have the same means, within 4.5 combined standard errors."""
    first, second = np.atleast_2d(first).astype(float), np.atleast_2d(second).astype(float)
    error = np.sqrt(first.var(-1) / first.shape[-1] + second.var(-1) / second.shape[-1])
    gap = abs(first.mean(-1) - second.mean(-1))
    if not (gap <= 4.5 * error + 1e-6 * abs(second.mean(-1))).all():
        sys.exit(f"  The answers differ from {name}'s: {first.mean(-1)} and {second.mean(-1)}")


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
