"""From parameters to the fields of MuJoCo's own model, for many lanes at once."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxrobust.envs.robots.contacts import pair_numbers
from jaxrobust.envs.robots.model import Model
from jaxrobust.envs.robots.parameters import INERTIAL, OPTIONS

# What `mj_setConst` writes when those parameters change.
DERIVED = (
    *("body_subtreemass", "body_invweight0", "body_sameframe", "dof_invweight0", "dof_M0", "dof_length"),
    *("geom_sameframe", "site_sameframe", "tendon_invweight0", "actuator_acc0", "bvh_aabb", "cam_poscom0"),
    *("light_poscom0", "stat.meaninertia", "stat.meanmass"),
)


class Edits(NamedTuple):
    """Each array has a row for every lane."""

    fields: dict[str, np.ndarray]  # Those that differ from the model's in any lane, as `Batch` names them.
    forces: np.ndarray
    derives: np.ndarray  # Whether `mj_setConst` must follow.
    needs_pairs: np.ndarray  # Whether only the model's `paired` form can have this friction.
    paired_fields: dict[str, np.ndarray]  # The `fields` for that form.


def edits_of(model: Model, arrays: Mapping[str, np.ndarray], lanes: int) -> Edits:
    """`arrays` are parameters, with a row for every lane or one for all."""
    values, derives, needs_pairs = {}, np.zeros(lanes, bool), np.zeros(lanes, bool)
    for name, nominal in model.arrays.items():
        if (differs := arrays[name] != nominal.astype(arrays[name].dtype)).any():
            meant = np.where(differs, _as_meant(arrays[name], nominal), nominal)
            values[name] = np.broadcast_to(meant, (lanes, *nominal.shape))
            derives |= name in INERTIAL and differs.reshape(len(differs), -1).any(1)
    forces = values.pop("xfrc_applied", np.zeros((lanes, model.mj.nbody, 6)))
    friction: Any = values.pop("friction", None)
    fields = {f"opt.{name}" if name in OPTIONS else name: x for name, x in values.items()}
    if friction is None and "geom_friction" not in fields:
        return Edits(fields, forces, derives, needs_pairs, fields)
    rubbing, own = model.rubbing, model.arrays
    friction = np.tile(own["friction"], (lanes, 1)) if friction is None else friction
    geoms = np.array(
        np.broadcast_to(fields.get("geom_friction", own["geom_friction"]), (lanes, model.mj.ngeom, 3))
    )
    stale = (rubbing.mixed(geoms[..., 0]) != friction)[:, rubbing.is_mixed].any(1)
    geoms[stale, :, 0], needs_pairs[stale] = rubbing.unmixed(friction[stale], own["geom_friction"][:, 0])
    fields["geom_friction"] = geoms
    paired_fields = dict(fields)
    if model.mj.npair:
        fields["pair_friction"] = _pair_friction(model, model.mj, friction, geoms)
    if needs_pairs.any():
        paired_fields["pair_friction"] = _pair_friction(model, model.paired, friction, geoms)
    return Edits(fields, forces, derives, needs_pairs, paired_fields)


def _pair_friction(model: Model, form: Any, friction: np.ndarray, geoms: np.ndarray) -> np.ndarray:
    rubbing, numbers = model.rubbing, pair_numbers(form)
    values = np.tile(form.pair_friction, (len(friction), 1, 1))
    spin, roll = (rubbing.mixed(geoms[..., column]) for column in (1, 2))
    for contact, both in enumerate(rubbing.geoms):
        if both in numbers:
            own, sliding = values[:, numbers[both]], friction[:, contact]
            # The second direction of sliding keeps its ratio to the first.
            own[:, 0], own[:, 1] = sliding, sliding * (own[0, 1] / own[0, 0])
            if rubbing.pairs[contact] < 0:
                own[:, 2], own[:, 3:] = spin[:, contact], roll[:, contact, None]
    return values


def _as_meant(values: np.ndarray, nominal: np.ndarray) -> np.ndarray:
    """In float64, the round factor or the round number that gave each float32 value, if there is one.

    A robot's motion is chaotic, so only then does it follow that of a model which was edited by hand.
    """
    if values.dtype == np.float64:
        return values
    with np.errstate(all="ignore"):
        factor, number = _rounded(values / nominal, digits=4), _rounded(values.astype(float), digits=6)
        is_factor = nominal.astype(np.float32) * factor.astype(np.float32) == values
        return np.where(
            is_factor, nominal * factor, np.where(number.astype(np.float32) == values, number, values)
        )


def _rounded(values: np.ndarray, digits: int) -> np.ndarray:
    scale = 10.0 ** (digits - 1 - np.floor(np.log10(abs(values))))
    return np.round(values * scale) / scale
