"""How an episode ends."""

import enum


class Ending(enum.IntEnum):
    """How an episode ended, as `rollout` reports it."""

    TERMINATED = 0
    TRUNCATED = 1
    INVALID = 2


RUNNING = -1
# Inside the engine, codes from INVALID up also say what was wrong.
INVALID_CAUSES = ("observation", "action", "reward")
