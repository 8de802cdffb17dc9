"""Finding which channel a sensor's or a motor's fault does its harm through."""

import math

import numpy as np

from jaxrobust.disturbances.protocol import Chain
from jaxrobust.studies.machinery.crossings import Prober
from jaxrobust.studies.machinery.faults import Fault
from jaxrobust.studies.machinery.lines import Line

_GROUPS, _EPISODES = 12, 8  # Of more channels, the most harmful group is split again.
_FACTORS = (1.5, 4)  # Of the breaking point. One channel alone may take more than all together.


def blamed_channel(prober: Prober, fault: Fault, line: Line, point: float, channels: int) -> int | None:
    """The one on which the fault alone does the most harm. None if no single one breaks the policy."""
    size, count = math.ceil(channels / _GROUPS), max(min(_EPISODES, line.most), prober.unit)
    strengths = [
        min(math.ceil(point * x) if line.whole else point * x, fault.strengths[-1]) for x in _FACTORS
    ]

    def on(group: np.ndarray) -> Line:
        # As many channels in every group, so that all share a program.
        return Line(
            line.strengths,
            lambda s: Chain((fault.make(s).replace(channels=np.resize(group, size)),)),
            line.criterion,
            count,
        )

    for strength in dict.fromkeys(map(float, strengths)):
        suspects, slack = np.arange(channels), -math.inf
        while len(suspects) > 1 and slack < 0:
            groups = np.array_split(suspects, min(len(suspects), _GROUPS))
            lines = list(map(on, groups))
            prober.measure([(each, {strength: count}) for each in lines])
            slacks = [each.row(strength)["slack"] for each in lines]
            suspects, slack = groups[np.argmin(slacks)], min(slacks)
        if slack < 0:
            return int(suspects[0])
    return None
