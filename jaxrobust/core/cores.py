"""The processor cores that this process may use. Workers load this, so it imports no JAX."""

import os


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
