"""The pairs of geoms that can touch, and the friction between them.

MuJoCo mixes a contact's friction from its two geoms, so that editing one of them often does nothing.
We make the contact's own coefficient the parameter, and find the model that has it.
"""

import copy
import dataclasses
from typing import Any

import mujoco
import numpy as np

from jaxrobust.core.aliases import Array
from jaxrobust.core.errors import InputError

_EVERYWHERE = 1e6  # Metres.
_COPIED = ("friction", "solref", "solreffriction", "solimp", "dim", "includemargin")


def possible_contacts(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    """Each pair's `geom` and contact settings, as MuJoCo itself filters and mixes them.

    They come from a copy in which all geoms are spheres that detect each other from any distance.
    """
    probe = copy.copy(model)
    probe.geom_type[probe.geom_type != mujoco.mjtGeom.mjGEOM_PLANE] = mujoco.mjtGeom.mjGEOM_SPHERE
    probe.pair_gap[:] = probe.body_margin[:] = _EVERYWHERE
    probe.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE
    data = mujoco.MjData(probe)
    mujoco.mj_kinematics(probe, data)
    found = []
    for geom in range(
        max(model.ngeom, 1)
    ):  # One at a time, as all pairs might not fit in the model's memory.
        probe.geom_gap[:] = _EVERYWHERE * (np.arange(model.ngeom) == geom)
        mujoco.mj_collision(probe, data)
        own = np.flatnonzero(data.contact.geom.reshape(-1, 2).min(1) == geom)
        own = own[np.unique(data.contact.geom[own].sum(1), return_index=True)[1]]
        found.append({name: getattr(data.contact, name)[own] for name in ("geom", *_COPIED)})
    contacts = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
    return contacts | {"geom": np.sort(contacts["geom"], 1)}


@dataclasses.dataclass(frozen=True)
class Rubbing:
    """The contacts that have friction."""

    geoms: tuple[tuple[int, int], ...]
    pairs: tuple[int, ...]  # Each one's `<pair>` in the model, or -1.
    sources: tuple[tuple[int, int], ...]  # The geoms to mix. One of higher priority stands twice.
    rule: int

    @classmethod
    def of(cls, model: mujoco.MjModel, geoms: np.ndarray) -> "Rubbing":
        listed, priority = pair_numbers(model), model.geom_priority
        both = tuple((first, second) for first, second in geoms.tolist())
        sources = [
            (a if priority[a] >= priority[b] else b, b if priority[b] >= priority[a] else a) for a, b in both
        ]
        return cls(both, tuple(listed.get(each, -1) for each in both), tuple(sources), int(model.opt.fricmix))

    @property
    def is_mixed(self) -> np.ndarray:
        return np.array(self.pairs, int) < 0

    def mixed(self, values: Array) -> Array:
        """[..., contacts] from [..., geoms], by MuJoCo's rule."""
        xp, rules = values.__array_namespace__(), mujoco.mjtFricMix
        first, second = (values[..., geoms] for geoms in np.array(self.sources, int).reshape(-1, 2).T)
        if self.rule == rules.mjFRICMIX_GEOMETRIC:
            return xp.sqrt(first * second)
        return (xp.minimum if self.rule == rules.mjFRICMIX_MIN else xp.maximum)(first, second)

    def unmixed(self, friction: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values [lanes, geoms] that mix to each lane's `friction`, and the lanes that have none."""
        values = np.full((len(friction), len(own)), np.inf)
        for contact in np.flatnonzero(self.is_mixed):
            for geom in self.sources[contact]:
                values[:, geom] = np.minimum(values[:, geom], friction[:, contact])
        values = np.where(np.isinf(values), own, values)
        return values, (self.mixed(values) != friction)[:, self.is_mixed].any(1)


def pair_numbers(model: mujoco.MjModel) -> dict[tuple[int, int], int]:
    both = zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True)
    return {(min(geoms), max(geoms)): number for number, geoms in enumerate(both)}


def pair_settings(contacts: dict[str, np.ndarray]) -> dict[str, Any]:
    """The fields of the `<pair>`s that give these contacts."""
    return {name.removeprefix("include"): contacts[name] for name in _COPIED}


def with_pairs(model: mujoco.MjModel, xml_path: str, contacts: dict[str, np.ndarray]) -> mujoco.MjModel:
    """`model` with a `<pair>` for each of the `contacts`. Only compiling its file again can add those."""
    try:
        spec = mujoco.MjSpec.from_file(xml_path)
        spec.compile()
        geoms, listed, settings = (
            {geom.id: geom for geom in spec.geoms},
            pair_numbers(model),
            pair_settings(contacts),
        )
        for number, geom in geoms.items():
            geom.name = geom.name or f"unnamed geom {number}"
        for number, (first, second) in enumerate(contacts["geom"].tolist()):
            if (first, second) not in listed:
                own = {name.replace("dim", "condim"): x[number].tolist() for name, x in settings.items()}
                spec.add_pair(geomname1=geoms[first].name, geomname2=geoms[second].name, **own)
        paired = spec.compile()
        for name in [name for name in dir(model) if not name.startswith(("pair_", "name"))]:
            if isinstance(values := getattr(model, name), np.ndarray) and values.flags.writeable:
                getattr(paired, name)[...] = values  # With any edits since it was first compiled.
    except (KeyError, ValueError) as error:
        raise InputError(
            f"No values of the geoms give this friction, and {xml_path} no longer gives the model, "
            "so contact pairs cannot be added. Change `friction`, or give the model its own <pair>s."
        ) from error
    for name in filter(lambda name: name[0] != "_", dir(model.opt)):
        setattr(paired.opt, name, getattr(model.opt, name))
    paired.stat.meaninertia, numbers = model.stat.meaninertia, pair_numbers(paired)
    for name in filter(lambda name: name.startswith("pair_"), dir(model)):
        getattr(paired, name)[[numbers[both] for both in listed]] = getattr(model, name)[
            list(listed.values())
        ]
    return paired
