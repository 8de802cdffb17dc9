"""The interface between a task and the physics that moves its robot."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import mujoco
import numpy as np

from jaxrobust.core.aliases import Array
from jaxrobust.envs.robots.model import Model
from jaxrobust.envs.robots.parameters import INERTIAL, Physics
from jaxrobust.envs.simulated import Kernel, Shape

STATE = ("qpos", "qvel", "act", "qacc_warmstart")
TERMS = 3  # A float64 is exactly the sum of this many float32s.


@dataclasses.dataclass(frozen=True)
class Simulator(Kernel):
    """`substeps` of a model's motion. With none, it only derives the fields that a task `reads`.

    The operands are the state, the control, whether the lane is idle, and the model's `arrays`.
    A state is the fields of `STATE` end to end, as `TERMS` rows whose sum is its value. So MuJoCo's float64
    passes through a float32 program unharmed, and a small movement far down the track keeps its digits.
    A lane that diverges gives NaN, and an idle one anything finite.
    """

    model: Model
    substeps: int
    reads: tuple[str, ...] = ()  # Fields of `MjData`. The first is a position, and comes in `TERMS` too.

    name: ClassVar[str]
    in_jax: ClassVar[bool] = True  # Otherwise the program calls out to it.
    microseconds: ClassVar[float]  # Roughly, for a substep of one degree of freedom on one core.

    def __call__(
        self, state: Array, control: Array, idle: Array, physics: Physics
    ) -> tuple[jax.Array, dict[str, Any]]:
        """One lane's next state, and its derived fields."""
        arrays = [jax.numpy.asarray(getattr(physics, name), state.dtype) for name in self.model.arrays]
        state, *derived = self.on_one_lane(state, control.astype(state.dtype), idle, *arrays)
        return state, dict(zip(self.reads, derived, strict=True))

    def without_a_step(self) -> Self:
        return dataclasses.replace(self, substeps=0)

    @functools.cached_property
    def places(self) -> dict[str, slice]:
        """Of each field in a state."""
        mj = self.model.mj
        ends = np.cumsum([0, mj.nq, mj.nv, mj.na, mj.nv]).tolist()
        return dict(zip(STATE, map(slice, ends, ends[1:]), strict=True))

    @functools.cached_property
    def shapes(self) -> list[Shape]:
        data = mujoco.MjData(self.model.mj) if self.reads else None
        derived = [(TERMS,) * (name == self.reads[0]) + getattr(data, name).shape for name in self.reads]
        return [(TERMS, self.places[STATE[-1]].stop), *derived]


def in_terms(values: Array, dtype: Any) -> Array:
    """[lanes, ...] as [lanes, TERMS, ...]."""
    terms = []
    for _ in range(TERMS):
        terms.append(values.astype(dtype))
        values = values - terms[-1]
    return values.__array_namespace__().stack(terms, axis=1)


def has_diverged(state: Array) -> Array:
    """For states [lanes, ...], by MuJoCo's own limit."""
    return ~(abs(state) < mujoco.mjMAXVAL).reshape(len(state), -1).all(1)


def is_unphysical(model: Model, arrays: Sequence[Array]) -> Array:
    """The lanes with a negative mass or inertia, which MuJoCo would step all the same."""
    given = dict(zip(model.arrays, arrays, strict=True))
    flags = [
        ~(given[name] >= 0).reshape(len(given[name]), -1).all(1) for name in INERTIAL if name != "body_ipos"
    ]
    return functools.reduce(operator.or_, flags)
