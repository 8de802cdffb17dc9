"""The olfactory environment's state and parameters."""

from typing import Any

from flax import struct

from jaxrobust.core.gymnax import environment

AXES = ("z", "y", "x")


@struct.dataclass
class OlfactoryState(environment.EnvState):
    y: Any
    x: Any
    level: Any  # The last reading.
    z: Any = None  # In three dimensions only.

    @property
    def position(self) -> tuple[Any, ...]:
        return (self.y, self.x) if self.z is None else (self.z, self.y, self.x)


@struct.dataclass(kw_only=True)
class OlfactoryParams(environment.EnvParams):
    """All that differs between shapes and scales of one plume. Tables are flat and padded to a few sizes."""

    max_steps_in_episode: int = 1000
    time_shift: int
    source_radius: float
    source_position: Any  # [axes]
    grid_shape: Any  # [axes]
    data_origin: Any  # [axes]
    data_shape: Any  # [axes]
    frames: int
    readings: Any  # Packed levels, or chances of a hit.
    start_cells: Any
    start_weights: Any
