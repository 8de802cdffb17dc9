"""A compiled MuJoCo model, with what we derive from it once."""

import copy
import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import mujoco
import numpy as np

from jaxrobust.envs.robots.contacts import Rubbing, possible_contacts, with_pairs
from jaxrobust.envs.robots.parameters import Layout, Part, Physics, arrays_of, places_of
from jaxrobust.envs.robots.quiet import quiet
from jaxrobust.envs.simulations import Audited

_AUDITED = (
    "mass",
    "friction",
    "gravity",
    "gear",
    "damping",
    "stiffness",
    "armature",
    "inertia",
    "density",
    "viscosity",
)
_FLUID = ("wind", "density", "viscosity")
_ONLY_IN_MUJOCO = "only MuJoCo itself adds {} to a model that has none (physics='mujoco' asks for it)"


class Model:
    """A copy of `model` as it is now. Equal models share all that is compiled for them."""

    def __init__(self, model: mujoco.MjModel, xml_path: str = "") -> None:
        self.mj, self._xml_path = copy.copy(model), xml_path
        saved = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
        mujoco.mj_saveModel(model, None, saved)
        self.digest = hashlib.sha256(saved.data).hexdigest()[:16]
        self.contacts = possible_contacts(model)
        self.rubs = self.contacts["dim"] > 1
        self.rubbing = Rubbing.of(model, self.contacts["geom"][self.rubs])
        self.arrays = arrays_of(model, self.contacts["friction"][self.rubs, 0])
        self._parts: dict[str, Part] = {}
        for name, array, places in places_of(model, self.arrays, self.rubbing):
            if name not in self.arrays:
                self._parts.setdefault(name, Part(array, tuple(places.ravel().tolist()), places.shape))

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.digest == other.digest

    def __repr__(self) -> str:
        return f"Model({self.digest}, MuJoCo {mujoco.__version__})"

    def params(self, **others: Any) -> Physics:
        """Its nominal parameters, beside an environment's `others`."""
        values = {name: x.astype(jax.dtypes.canonicalize_dtype(float)) for name, x in self.arrays.items()}
        parts = {name: part for name, part in self._parts.items() if part.places and name not in others}
        for name, part in self._parts.items():
            values[name] = part.read(values[part.array]) if part.places else values[part.array].ravel()[:0]
        return Physics(Layout(tuple(parts.items()), self.rubbing), **values | others)

    @functools.cached_property
    def paired(self) -> mujoco.MjModel:
        """The model with a `<pair>` for every contact that has friction."""
        with quiet:
            return with_pairs(
                self.mj, self._xml_path, {name: x[self.rubs] for name, x in self.contacts.items()}
            )

    def inert(self, in_jax: bool) -> dict[str, str]:
        """Why each parameter without an effect has none. Physics `in_jax` adds no feature to a model."""
        mj, fixed = self.mj, self.mj.body_weldid == 0
        unused: dict[str, tuple[Any, str]] = {
            "friction": (False, "it has no contact with friction"),
            "geom_friction": (
                not self.rubbing.is_mixed.any(),
                "no contact takes its friction from the geoms",
            ),
            "actuator_biasprm": (
                mj.actuator_biastype == mujoco.mjtBias.mjBIAS_NONE,
                "the actuator has no bias",
            ),
        }
        for array in "body_mass", "body_inertia", "body_ipos", "xfrc_applied":
            unused[array] = fixed, "the body is fixed to the world"
        if in_jax:
            unused["dof_frictionloss"] = mj.dof_frictionloss == 0, _ONLY_IN_MUJOCO.format("dry friction")
            is_vacuum = not any(self.arrays[name].any() for name in _FLUID)
            unused |= dict.fromkeys(_FLUID, (is_vacuum, _ONLY_IN_MUJOCO.format("a fluid")))
        reasons: dict[str, str] = {}
        for array, (rows, reason) in unused.items():
            flags = np.broadcast_to(rows, self.arrays[array].T.shape).T.ravel()
            parts = {name: list(part.places) for name, part in self._parts.items() if part.array == array}
            reasons |= {
                name: reason for name, at in (parts | {array: slice(None)}).items() if flags[at].all()
            }
        return reasons

    def audited(self, inert: Mapping[str, str]) -> Audited:
        """The whole robot's physics, each body's mass, each motor's gear, and forces on its first body."""
        parts, mj = self._parts, self.mj
        own = [name for name, part in parts.items() if part.array in ("body_mass", "actuator_gear")]
        names = [name for name in dict.fromkeys([*_AUDITED, *own]) if name not in inert]
        names = [name for name in names if self._nominal(name).any()]
        pushed = [name for name, part in parts.items() if part.array == "xfrc_applied" and name not in inert]
        weight = mj.body_mass[mj.body_weldid != 0].sum() * (np.linalg.norm(mj.opt.gravity) or 9.81)
        forces = {name: weight for name in pushed[:4] if name.endswith(("_x", "_y", "_z"))}
        varying = [name for name in ("mass", "friction", "gear", "damping") if name in names]
        return Audited(names, varying, forces, ["qvel"], self._channel_names())

    def _channel_names(self) -> dict[str, list[str]]:
        mj = self.mj
        joints = [mj.joint(n).name or f"joint {n}" for n in range(mj.njnt)]

        def named(firsts: np.ndarray, count: int, what: str) -> list[str]:
            sizes = zip(joints, np.diff([*firsts, count]), strict=True)
            return [f"{joint} {what}" + f" {n}" * int(size > 1) for joint, size in sizes for n in range(size)]

        drives_joint = mj.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
        motors = [
            mj.actuator(n).name or (joints[mj.actuator_trnid[n, 0]] if drives_joint[n] else f"motor {n}")
            for n in range(mj.nu)
        ]
        qpos, qvel = named(mj.jnt_qposadr, mj.nq, "position"), named(mj.jnt_dofadr, mj.nv, "velocity")
        return {"qpos": qpos, "qvel": qvel, "action": motors}

    def _nominal(self, name: str) -> np.ndarray:
        if part := self._parts.get(name):
            return self.arrays[part.array].ravel()[list(part.places)]
        return self.arrays[name]
