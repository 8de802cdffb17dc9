"""Finding the conditions that left every episode as the baseline's. That is no evidence of robustness."""

import numpy as np

from jaxrobust.core.courses import COURSE, are_alike, has_strength, have_saturated
from jaxrobust.core.outcomes import Reader, runs
from jaxrobust.engine import runner
from jaxrobust.engine.job import Job
from jaxrobust.studies.machinery.groups import Group

_PIECE = 1 << 20  # Episodes compared at once.
_FIRST_FEW = 8


def without_effect(group: Group, read: Reader, clearly_differs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of a group's conditions: whether it had strength but no effect, and whether it had neither."""
    count, episodes = len(group.conditions), group.cases.count
    alike, strong = ~clearly_differs, np.zeros(count, bool)
    for conditions, some in runs(count, episodes, _PIECE):
        if not clearly_differs[conditions].all():
            courses = read(conditions, some)[COURSE]
            alike[conditions] &= are_alike(courses, read(slice(0, 1), some)[COURSE]).all(1)
            strong[conditions] |= has_strength(courses)
    for positions, job in group.jobs:
        # Another program than the baseline's may round otherwise, so it is compared with itself.
        if 0 not in positions and job.task.adapter.traces:
            suspects = [at for at in positions if strong[at] and not alike[at] and not clearly_differs[at]]
            for first in dict.fromkeys([min(_FIRST_FEW, episodes), min(_PIECE, episodes)]):
                suspects = _as_undisturbed(job, read, suspects, first) if suspects else []
            alike[suspects] = True
    is_baseline = np.arange(count) == 0
    return alike & strong, is_baseline | (alike & ~strong & (not group.setup.adapter.is_ordered))


def saturated_rate(group: Group, read: Reader) -> np.ndarray:
    """For each condition, the share of episodes in which a disturbed action left the action space."""
    counts = np.zeros(len(group.conditions))
    if any("action" in part.hooks() for _, job in group.jobs for part in job.rows.disturbance.parts):
        for conditions, some in runs(len(counts), group.cases.count, _PIECE):
            counts[conditions] += have_saturated(read(conditions, some)[COURSE]).sum(-1)
    return counts / group.cases.count


def _as_undisturbed(job: Job, read: Reader, positions: list[int], episodes: int) -> list[int]:
    [own] = runner.collect([job.undisturbed(episodes)], episodes, progress=False)
    return [
        at
        for at in positions
        if are_alike(read(slice(at, at + 1), slice(0, episodes))[COURSE], own[COURSE]).all()
    ]
