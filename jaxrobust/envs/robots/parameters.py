"""The physics of a MuJoCo model as parameters: its arrays, and named parts of them that are kept in step."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrobust.core.aliases import Array
from jaxrobust.core.fields import Overlapping
from jaxrobust.envs.attributes import Attributes
from jaxrobust.envs.robots.contacts import Rubbing

OPTIONS = ("gravity", "wind", "density", "viscosity")
FIELDS = (
    *("body_mass", "body_inertia", "body_ipos", "jnt_stiffness", "dof_damping", "dof_armature"),
    *("dof_frictionloss", "geom_friction", "actuator_gear", "actuator_gainprm", "actuator_biasprm"),
)
INERTIAL = ("body_mass", "body_inertia", "body_ipos", "dof_armature")  # `mj_setConst` derives from these.
_ALL_AT_ONCE = {"stiffness": "jnt_stiffness", "damping": "dof_damping", "armature": "dof_armature"}


@dataclasses.dataclass(frozen=True)
class Part:
    """Some elements of an array, by their places in it when flat."""

    array: str
    places: tuple[int, ...]
    shape: tuple[int, ...]

    def read(self, array: Array) -> Array:
        first, count = self.places[0], len(self.places)
        if isinstance(array, jax.Array) and self.places == tuple(range(first, first + count)):
            return jax.lax.slice(array.ravel(), [first], [first + count]).reshape(self.shape)
        return array.ravel()[np.array(self.places)].reshape(self.shape)

    def write(self, array: Array, values: Array) -> jax.Array:
        """By selection, as a scatter on every lane would not vectorise."""
        source = np.full(np.size(array), -1)
        source[list(self.places)] = range(len(self.places))
        values = jnp.broadcast_to(jnp.asarray(values, array.dtype), self.shape).ravel()
        spread = values if values.size == 1 else values[np.maximum(source, 0)]
        return jnp.where(source >= 0, spread, array.ravel()).reshape(array.shape)


@dataclasses.dataclass(frozen=True)
class Layout:
    parts: tuple[tuple[str, Part], ...]
    rubbing: Rubbing

    @functools.cached_property
    def by_name(self) -> dict[str, Part]:
        return dict(self.parts)

    def __hash__(self) -> int:
        return len(self.parts)


class Physics(Attributes, Overlapping):
    """Arrays such as `body_mass`, and parts of them such as `torso_mass`."""

    __slots__ = ("_layout",)

    def __init__(self, layout: Layout, /, **values: Any) -> None:
        super().__init__(**values)
        self._layout = layout

    def replace(self, /, **changes: Any) -> Self:
        values, parts, touched = dict(vars(self)), self._layout.by_name, set()
        for name in self.widest_first(changes):
            array = parts[name].array if name in parts else name
            if name in parts:
                values[array] = parts[name].write(values[array], changes[name])
            elif np.ndim(values.get(name, 0)) > np.ndim(changes[name]):
                values[name] = jnp.full_like(values[name], changes[name])
            else:
                values[name] = changes[name]
            touched.add(array)
            if name == "geom_friction" and (rubbing := self._layout.rubbing).geoms:
                before, after = (
                    rubbing.mixed(jnp.asarray(x)[:, 0]) for x in (self.geom_friction, values[name])
                )
                values["friction"] = jnp.where(
                    rubbing.is_mixed & (after != before), after, values["friction"]
                )
                touched.add("friction")
        values |= {
            name: part.read(values[part.array]) for name, part in parts.items() if part.array in touched
        }
        return type(self)(self._layout, **values)

    def widest_first(self, names: Any) -> list[str]:
        parts = self._layout.by_name
        return sorted(
            names,
            key=lambda name: (name in parts, name != "geom_friction", -np.size(vars(self).get(name, 0))),
        )

    def is_part(self, name: str) -> bool:
        return name in self._layout.by_name

    def is_direction(self, name: str) -> bool:
        part = self._layout.by_name.get(name)
        return name in ("gravity", "wind") or bool(part and part.array == "xfrc_applied" and part.shape)

    def tree_flatten_with_keys(self) -> tuple[Any, Any]:
        leaves, names = super().tree_flatten_with_keys()
        return leaves, (names, self._layout)

    @classmethod
    def tree_unflatten(cls, layout: Any, values: Any) -> Self:
        return cls(layout[1], **dict(zip(layout[0], values, strict=True)))


def arrays_of(model: mujoco.MjModel, friction: np.ndarray) -> dict[str, np.ndarray]:
    """All that parameters can change. `friction` has the sliding coefficient of each contact."""
    arrays = {name: np.array(getattr(model.opt, name)) for name in OPTIONS}
    arrays |= {name: np.array(getattr(model, name)) for name in FIELDS}
    return arrays | {"friction": friction, "xfrc_applied": np.zeros((model.nbody, 6))}


def places_of(
    model: mujoco.MjModel, arrays: Mapping[str, np.ndarray], rubbing: Rubbing
) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each part's name, its array, and its places there. Those of a geom that never rubs are none."""
    places = {name: np.arange(x.size).reshape(x.shape) for name, x in arrays.items()}
    yield "mass", "body_mass", places["body_mass"][1:]
    yield "inertia", "body_inertia", places["body_inertia"][1:]
    yield from ((name, array, places[array]) for name, array in _ALL_AT_ONCE.items())
    gears = places["actuator_gear"]
    yield "gear", "actuator_gear", gears if model.actuator_gear[:, 1:].any() else gears[:, 0]
    yield from _with_axes("gravity", "gravity", places["gravity"])
    for body, name in _named(model, "body", model.nbody)[1:]:
        for quantity in "mass", "inertia", "ipos":
            yield f"{name}_{quantity}", f"body_{quantity}", places[f"body_{quantity}"][body]
        yield from _with_axes(f"{name}_force", "xfrc_applied", places["xfrc_applied"][body, :3])
        yield from _with_axes(f"{name}_torque", "xfrc_applied", places["xfrc_applied"][body, 3:])
    for joint, name in _named(model, "joint", model.njnt):
        yield f"{name}_stiffness", "jnt_stiffness", places["jnt_stiffness"][joint]
        for quantity in "damping", "armature", "frictionloss":  # A free or ball joint has several.
            yield f"{name}_{quantity}", f"dof_{quantity}", np.flatnonzero(model.dof_jntid == joint).squeeze()
    for geom, name in _named(model, "geom", model.ngeom):
        yield (
            f"{name}_friction",
            "friction",
            np.flatnonzero([geom in both for both in rubbing.geoms]).squeeze(),
        )
    for actuator, name in _named(model, "actuator", model.nactuator):
        for quantity in "gear", "gainprm", "biasprm":
            yield f"{name}_{quantity}", f"actuator_{quantity}", places[f"actuator_{quantity}"][actuator]


def _with_axes(name: str, array: str, places: np.ndarray) -> Iterator[tuple[str, str, np.ndarray]]:
    yield name, array, places
    yield from ((f"{name}_{axis}", array, place) for axis, place in zip("xyz", places, strict=True))


def _named(model: mujoco.MjModel, kind: str, count: int) -> list[tuple[int, str]]:
    """An actuator that has no name takes its joint's."""

    def name_of(number: int) -> str:
        name = getattr(model, kind)(number).name
        if not name and kind == "actuator" and model.actuator_trntype[number] == mujoco.mjtTrn.mjTRN_JOINT:
            return model.joint(model.actuator_trnid[number, 0]).name
        return name

    return [(number, name.replace(".", "_")) for number in range(count) if (name := name_of(number))]
