"""A model's geometry in the plane of x and z, read from its first pose. All numbers here are constants."""

import functools
from typing import NamedTuple

import mujoco
import numpy as np

from jaxrobust.envs.robots.model import Model

Point = tuple[float, float]


class Softness(NamedTuple):
    """How a contact or a limit pushes back: MuJoCo's `solref` and `solimp`."""

    margin: float
    stiffness: float
    damping: float
    impedances: tuple[float, float]  # At the surface, and from `width` in.
    width: float
    midpoint: float
    is_linear: bool

    @classmethod
    def of(cls, margin: float, solref: np.ndarray, solimp: np.ndarray, timestep: float) -> "Softness":
        shallow, deep, _, midpoint, _ = np.clip(solimp, mujoco.mjMINIMP, mujoco.mjMAXIMP).tolist()
        time, ratio = max(float(solref[0]), 2 * timestep), float(solref[1])
        stiffness, damping = (1 / (time * ratio) ** 2, 2 / time) if solref[0] > 0 else (-solref).tolist()
        return cls(
            float(margin),
            stiffness / deep**2,
            damping / deep,
            (shallow, deep),
            float(solimp[2]),
            midpoint,
            bool(solimp[4] == 1),
        )


class Link(NamedTuple):
    """A body. Its places are measured from its pivot."""

    parent: int  # -1 for the root.
    joint: int | None  # Its hinge, if it is not welded to its parent.
    sign: float  # Of that hinge's axis along y.
    pivot: Point  # From the parent's.
    joints: tuple[int, ...]  # All that move it.


class Capsule(NamedTuple):
    """A sphere has no length."""

    link: int
    centre: Point
    direction: Point
    half_length: float
    radius: float


class Pair(NamedTuple):
    first: Capsule | float  # Or the height of a floor.
    second: Capsule
    softness: Softness
    friction: int | None  # Its place in the parameter, if it has any.


class Limit(NamedTuple):
    joint: int
    low: float
    high: float
    softness: Softness


class Linkage:
    """Joint 0 slides the root along x, and joint 1 along z. Link `i` is MuJoCo's body `i + 1`."""

    def __init__(self, model: Model) -> None:
        mj = self._mj = model.mj
        data = self._data = mujoco.MjData(mj)
        mujoco.mj_kinematics(mj, data)
        self.timestep, self.is_rk4 = mj.opt.timestep, mj.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
        self.first_pose, self.spring_pose = mj.qpos0.tolist(), mj.qpos_spring.tolist()
        self.links: list[Link] = []
        self._pivots = np.zeros((mj.nbody - 1, 3))
        for body in range(1, mj.nbody):
            self.links.append(self._link(body))
        self.height = float(self._pivots[0, 2] - mj.qpos0[1])  # Of the root's pivot, when joint 1 is at 0.
        self.limits = [
            Limit(
                j,
                *mj.jnt_range[j].tolist(),
                Softness.of(mj.jnt_margin[j], mj.jnt_solref[j], mj.jnt_solimp[j], self.timestep),
            )  # type: ignore[call-arg]
            for j in np.flatnonzero(mj.jnt_limited).tolist()
        ]
        self.pairs = [self._pair(model, number) for number in range(len(model.rubs))]
        # A centre of mass is `origins + axes @ body_ipos`, and a moment of inertia `spins @ body_inertia`.
        self.origins, self.axes = (
            (data.xpos[1:] - self._pivots)[:, ::2],
            data.xmat[1:].reshape(-1, 3, 3)[:, ::2],
        )
        self.spins = data.ximat[1:, 3:6] ** 2

    def _link(self, body: int) -> Link:
        mj, data, parent = self._mj, self._data, int(self._mj.body_parentid[body]) - 1
        joint = int(mj.body_jntadr[body] + mj.body_jntnum[body]) - 1 if mj.body_jntnum[body] else None
        self._pivots[body - 1] = data.xpos[body] if joint is None else data.xanchor[joint]
        above = self.links[parent].joints if parent >= 0 else (0, 1)
        pivot = _in_plane(self._pivots[body - 1] - self._pivots[max(parent, 0)])
        if joint is None:
            return Link(parent, None, 0.0, pivot, above)
        return Link(parent, joint, float(np.sign(data.xaxis[joint, 1])), pivot, (*above, joint))

    def _pair(self, model: Model, number: int) -> Pair:
        own = {name: values[number] for name, values in model.contacts.items()}
        # MuJoCo's order, which decides ties between the nearest points.
        first, second = map(
            self._shape, sorted(own["geom"], key=functools.partial(np.take, self._mj.geom_type))
        )
        softness = Softness.of(own["includemargin"], own["solref"], own["solimp"], self.timestep)
        return Pair(first, second, softness, int(model.rubs[:number].sum()) if model.rubs[number] else None)  # type: ignore[arg-type]

    def _shape(self, geom: int) -> Capsule | float:
        mj, data, link = self._mj, self._data, int(self._mj.geom_bodyid[geom]) - 1
        if link < 0:
            return float(data.geom_xpos[geom, 2])
        radius, half_length, _ = mj.geom_size[geom].tolist()
        half_length *= bool(mj.geom_type[geom] == mujoco.mjtGeom.mjGEOM_CAPSULE)
        centre, direction = (
            _in_plane(data.geom_xpos[geom] - self._pivots[link]),
            _in_plane(data.geom_xmat[geom, 2::3]),
        )
        return Capsule(link, centre, direction, half_length, radius)


def _in_plane(vector: np.ndarray) -> Point:
    """What is 0 but for rounding becomes 0, which takes no arithmetic."""
    x, _, z = np.where(abs(vector) < 1e-15, 0, vector).tolist()
    return x, z
