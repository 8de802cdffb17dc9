"""Finding which channel a sensor's or a motor's fault does its harm through."""

import math

import numpy as np

from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.cases import Cases
from jaxrobust.studies.machinery.crossings import Prober
from jaxrobust.studies.machinery.faults import Fault
from jaxrobust.studies.machinery.lines import Line

_GROUPS, _EPISODES = 12, 8  # Of more channels, the most harmful group is split again.
_FACTORS = (1.5, 4)  # Of the breaking point. One channel alone may take more than all together.


class Blame:
    """Making one starts to compile its program."""

    def __init__(self, prober: Prober, fault: Fault, line: Line, point: float, channels: int) -> None:
        self._prober, self._fault, self._line, self._channels = prober, fault, line, channels
        self._count = max(min(_EPISODES, line.most), prober.unit)
        strengths = [math.ceil(point * x) if line.whole else point * x for x in _FACTORS]
        self._strengths = sorted({float(min(each, fault.strengths[-1])) for each in strengths})
        greatest = self._on(np.array([channels - 1])).at(self._strengths[-1])
        prober.trials.compile_ahead(Cases.of(prober.unit), [greatest])

    def channel(self) -> int | None:
        """The one on which the fault alone does the most harm. None if no single one breaks the policy."""
        for strength in self._strengths:
            suspects, slack = np.arange(self._channels), -math.inf
            while len(suspects) > 1 and slack < 0:
                groups = np.array_split(suspects, min(len(suspects), _GROUPS))
                lines = list(map(self._on, groups))
                self._prober.measure([(each, {strength: self._count}) for each in lines])
                slacks = [each.row(strength)["slack"] for each in lines]
                suspects, slack = groups[np.argmin(slacks)], min(slacks)
            if slack < 0:
                return int(suspects[0])
        return None

    def _on(self, group: np.ndarray) -> Line:
        # As many channels in every group, so that all share a program.
        channels, line = np.resize(group, math.ceil(self._channels / _GROUPS)), self._line

        def at(strength: float) -> Chain:
            return Chain((self._fault.make(strength).replace(channels=channels),))

        return Line(line.strengths, at, line.criterion, self._count)
