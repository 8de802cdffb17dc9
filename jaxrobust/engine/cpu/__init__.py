"""Rewrites of a traced program that make it faster on a CPU, and change its values by rounding at most.

Each rewrites only the operations, and the forms of them, that it knows.
`JAXROBUST_CPU_REWRITES=0` turns them all off.
"""

import os

from jaxrobust.core.errors import unknown

SWITCH = "JAXROBUST_CPU_REWRITES"


def rewrites_are_on() -> bool:
    if (value := os.environ.get(SWITCH, "").strip() or "1") not in ("0", "1"):
        raise unknown(f"value of {SWITCH}", value, ["0", "1"])
    return value == "1"
