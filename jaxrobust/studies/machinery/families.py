"""An audit's faults in families, each of which is one program, without those that do not fit."""

import collections
from collections.abc import Iterator

from jaxrobust.core.errors import InputError
from jaxrobust.core.spaces import has_bounds
from jaxrobust.disturbances import RandomAction, RandomObservation
from jaxrobust.disturbances.protocol import Chain, Disturbance
from jaxrobust.engine.cases import Cases
from jaxrobust.studies.machinery.faults import Catalogue, Fault
from jaxrobust.studies.machinery.survey import greatest_of_family
from jaxrobust.studies.machinery.trials import Trials

# Beside a simulator's step, the faults that are idle in a lane cost little.
_JOINED = {"action": "observation", "state": "observation", "varying": "parameters", "forces": "parameters"}
# With few channels, they cost less than compiling another program.
_JOINED_IF_SMALL, _FEW_CHANNELS = _JOINED | {"interruptions": "observation", "delays": "observation"}, 16


def families(
    trials: Trials, catalogue: Catalogue, faults: list[Fault], skipped: dict[str, str]
) -> Iterator[list[Fault]]:
    """Each family's faults that fit. The others go into `skipped`, with the reason."""
    adapter, channels = trials.setup.adapter, sum(len(catalogue.scale(x)) for x in ("observation", "action"))
    is_small = adapter.traces and channels <= _FEW_CHANNELS
    joined = _JOINED if adapter.simulation else _JOINED_IF_SMALL if is_small else {}
    found = collections.defaultdict(list)
    for fault in faults:
        found[joined.get(fault.family, fault.family)].append(fault)
    for family in found.values():
        # Tracing is dear. Once the doubtful ones are tried alone, one trace mostly shows that the rest fit.
        for name, part in _one_way([fault for fault in family if fault.is_doubtful]).items():
            skipped |= _misfits(trials, {name: part})
        if family := [fault for fault in family if fault.name not in skipped]:
            trials.setup.expect(greatest_of_family(family))  # So that the search will use this very trace.
            skipped |= _misfits(trials, _one_way(family))
        if family := [fault for fault in family if fault.name not in skipped]:
            yield family


def refusal(trials: Trials, *parts: Disturbance) -> InputError | None:
    """Why a disturbance does not fit. One that cannot reach the episode would read as perfect robustness."""
    adapter, params = trials.setup.adapter, trials.setup.params
    if not all(getattr(part, "values", True) for part in parts):
        return InputError("The environment shows no real-valued field for it to change.")
    for part in [part for part in parts if isinstance(part, RandomAction | RandomObservation)]:
        space_of = adapter.action_space if isinstance(part, RandomAction) else adapter.observation_space
        if not has_bounds(space_of(params)):
            return InputError("The space has no bounds to draw within.", about=type(part).__name__)
    try:
        trials.plan(Cases.of(1), [Chain(parts)])
    except InputError as error:
        return error
    return None


def _one_way(faults: list[Fault]) -> dict[str, Disturbance]:
    """A fault fits in all its ways or in none."""
    return {fault.name: fault.make(fault.strengths[-1]) for fault in faults}


def _misfits(trials: Trials, parts: dict[str, Disturbance]) -> dict[str, str]:
    """Why each of those does not fit. Those that an error names are tried first."""
    if not parts or not (error := refusal(trials, *parts.values())):
        return {}
    if len(parts) == 1:
        return dict.fromkeys(parts, str(error))
    suspects = [name for name in error.about if name in parts] or list(parts)
    reasons = {name: str(own) for name in suspects if (own := refusal(trials, parts[name]))}
    return reasons | _misfits(trials, {name: part for name, part in parts.items() if name not in suspects})
