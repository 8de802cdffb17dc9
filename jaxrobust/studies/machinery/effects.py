"""Finding the conditions that left every episode as the baseline's. That is no evidence of robustness."""

import numpy as np

from jaxrobust.core.courses import COURSE, are_alike, has_strength
from jaxrobust.core.outcomes import Reader, runs
from jaxrobust.engine import runner
from jaxrobust.engine.job import Job
from jaxrobust.studies.machinery.groups import Group

_PIECE = 1 << 20  # Episodes compared at once.
_FIRST_FEW = 8


def without_effect(group: Group, read: Reader, clearly_differs: np.ndarray) -> np.ndarray:
    """For each of a group's conditions, of which the first is the baseline."""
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
    return alike & strong


def _as_undisturbed(job: Job, read: Reader, positions: list[int], episodes: int) -> list[int]:
    [own] = runner.collect([job.undisturbed(episodes)], episodes, progress=False)
    return [
        at
        for at in positions
        if are_alike(read(slice(at, at + 1), slice(0, episodes))[COURSE], own[COURSE]).all()
    ]
