"""What an adapter says of the physics engine behind its environment."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Audited(NamedTuple):
    """What an audit changes, where there are too many parameters to try them all."""

    parameters: Sequence[str]  # Each is turned up and down.
    varying: Sequence[str]  # Those that drift, cycle and wander together.
    forces: Mapping[str, float]  # Parameters that are nominally 0, each with the robot's weight.
    state: Sequence[str]  # The fields that are pushed.
    names: Mapping[str, list[str]]  # Of the channels of `qpos`, `qvel` and the `action`.


class Simulation(NamedTuple):
    """The physics engine behind an environment."""

    name: str
    model: str  # A digest of what it simulates.
    microseconds: float  # Roughly what a step takes on one core. An audit spends its episodes by that.
    inert: Mapping[str, str]  # Why each parameter that can have no effect has none.
    audited: Audited
