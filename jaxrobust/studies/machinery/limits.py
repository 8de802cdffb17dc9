"""How large a study may be. A larger one is refused before anything is allocated for it."""

from typing import Any

from jaxrobust.core.errors import InputError
from jaxrobust.disturbances.conditions import as_conditions
from jaxrobust.engine.cases import MOST_PER_CONDITION
from jaxrobust.studies.machinery.labels import labelled_policies

MOST_IN_MEMORY = 200_000_000
MOST_STREAMED = 10_000_000_000
MOST_DRAWN = 2_000_000_000  # Values of a scenario, which are held at 4 bytes each.
# Bytes for an episode without measures or drawn values: in the tables, on disk, and held while streaming.
_TABLE_BYTES, _DISK_BYTES, _HELD_BYTES = 50, 15, 8


def check_size(episodes: int, policy: Any, disturbance: Any, baseline: Any, streamed: bool) -> None:
    """For a study that runs `episodes` for each policy and condition."""
    conditions = len(as_conditions(disturbance)) + (baseline is True and disturbance is not None)
    check_total(episodes * conditions * len(labelled_policies(policy)), streamed)
    if episodes > MOST_PER_CONDITION:
        raise InputError(
            f"{_needs(episodes, _HELD_BYTES)} of memory even with out=. "
            f"The limit is {MOST_PER_CONDITION:,} episodes in each condition."
        )


def check_total(episodes: int, streamed: bool) -> None:
    if streamed and episodes > MOST_STREAMED:
        raise InputError(f"{_needs(episodes, _DISK_BYTES)} of disk. The limit is {MOST_STREAMED:,} episodes.")
    if not streamed and episodes > MOST_IN_MEMORY:
        raise InputError(
            f"{_needs(episodes, _TABLE_BYTES)} of memory. The limit is {MOST_IN_MEMORY:,} episodes, "
            f"or {MOST_STREAMED:,} when out=FOLDER streams them to disk."
        )


def check_draws(episodes: int, values: int) -> None:
    if episodes * values > MOST_DRAWN:
        raise InputError(
            f"{_needs(episodes, 4 * values)} of memory for the scenario's draws. "
            f"The limit is {MOST_DRAWN:,} drawn values."
        )


def _needs(episodes: int, each: int) -> str:
    return f"{episodes:,} episodes would need about {episodes * each // 10**9:,} GB"
