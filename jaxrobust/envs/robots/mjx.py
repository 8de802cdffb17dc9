"""MJX, MuJoCo's step in JAX, with the model's physics as parameters."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx

from jaxrobust.core.aliases import Array, Leaves
from jaxrobust.core.errors import InputError
from jaxrobust.envs.robots.contacts import pair_numbers, pair_settings
from jaxrobust.envs.robots.model import Model
from jaxrobust.envs.robots.parameters import FIELDS, INERTIAL, OPTIONS
from jaxrobust.envs.robots.simulator import STATE, Simulator, has_diverged, in_terms, is_unphysical

_FIRMEST_FRICTION = 0.05
_LEAST_FRICTION = {"float32": 5e-4, "float64": mujoco.mjMINMU}


@dataclasses.dataclass(frozen=True)
class MJX(Simulator):
    name, microseconds = "mjx", 20.0

    def over_lanes(self, on_cpu: bool, *operands: jax.Array) -> Leaves:
        state, control, _, *arrays = operands
        nominal, blank = _put(self.model, jax.config.values["jax_enable_x64"])

        def step(state: Array, control: Array, *arrays: Array) -> Leaves:
            given, value = dict(zip(self.model.arrays, arrays, strict=True)), state.sum(0)
            model = edited(nominal, self.model, given)
            fields = {name: value[place] for name, place in self.places.items()}
            data = blank.replace(ctrl=control, xfrc_applied=given["xfrc_applied"], **fields)
            if self.substeps:
                data = jax.lax.fori_loop(0, self.substeps, lambda _, data: mjx.step(model, data), data)
                data = mjx.rne_postconstraint(model, data) if "cfrc_ext" in self.reads else data
            else:
                data = mjx.fwd_actuation(
                    model, mjx.fwd_velocity(model, mjx.transmission(model, _placed(model, data)))
                )
            moved = jnp.concatenate([getattr(data, name) for name in STATE])
            return [moved, *((vars(data._impl) | vars(data))[name] for name in self.reads)]

        lanes = max(map(len, operands))
        axes = [0 if len(x) == lanes else None for x in (state, control, *arrays)]
        shared = [
            x[0] if axis is None else x for x, axis in zip((state, control, *arrays), axes, strict=True)
        ]
        with jax.default_matmul_precision("highest"):
            results = jax.vmap(step, axes, axis_size=lanes)(*shared)
        failed = has_diverged(results[0]) | is_unphysical(self.model, arrays)
        results = [jnp.where(failed.reshape(-1, *[1] * (x.ndim - 1)), jnp.nan, x) for x in results]
        return [in_terms(x, x.dtype) if number < 2 else x for number, x in enumerate(results)]


def edited(nominal: mjx.Model, model: Model, arrays: Mapping[str, Array]) -> mjx.Model:
    """`nominal` with these parameters, and with the constants that `mj_setConst` would derive from them."""
    changes = {f"opt.{name}": arrays[name] for name in OPTIONS} | {name: arrays[name] for name in FIELDS}
    changed = _with_friction(nominal.tree_replace(jax.tree.map(jnp.asarray, changes)), model, arrays)
    differs = jnp.any(jnp.array([(arrays[name] != getattr(nominal, name)).any() for name in INERTIAL]))
    own = {
        name: getattr(nominal, name)
        for name in ("body_subtreemass", "body_invweight0", "dof_invweight0", "tendon_invweight0")
    }
    return changed.replace(**jax.lax.cond(differs, lambda: _constants(changed, model.mj), lambda: own))


def check_supported(model: Model) -> None:
    _put(model, jax.config.values["jax_enable_x64"])


@functools.lru_cache(maxsize=8)
def _put(model: Model, x64: bool) -> tuple[mjx.Model, mjx.Data]:
    mj = copy.copy(model.mj)
    if mj.opt.solver == mujoco.mjtSolver.mjSOL_PGS:  # MJX lacks it. Newton's solves the same problem.
        mj.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    with jax.core.eval_context():
        try:
            return mjx.put_model(mj, impl="jax"), mjx.make_data(mj, impl="jax")
        except NotImplementedError as error:
            raise InputError(f"MJX cannot step this model: {error} Make it with physics='mujoco'.") from error


def _with_friction(changed: mjx.Model, model: Model, arrays: Mapping[str, Array]) -> mjx.Model:
    """Every contact with friction becomes a `<pair>`, which has a coefficient of its own."""
    rubbing, listed = model.rubbing, pair_numbers(model.mj)
    if not rubbing.geoms:
        return changed
    contacts = {name: x[model.rubs] for name, x in model.contacts.items()}
    spin, roll = (rubbing.mixed(jnp.asarray(arrays["geom_friction"])[:, column]) for column in (1, 2))
    turning = jnp.where(
        rubbing.is_mixed[:, None], jnp.stack([spin, roll, roll], 1), contacts["friction"][:, 2:]
    )
    sliding = arrays["friction"][:, None] * (contacts["friction"][:, :2] / contacts["friction"][:, :1])
    friction = jnp.concatenate([jnp.maximum(sliding, _LEAST_FRICTION[sliding.dtype.name]), turning], axis=1)
    added: dict[str, Any] = pair_settings(contacts) | {"friction": friction, "gap": np.zeros(len(friction))}
    if friction.dtype == jnp.float32 and model.mj.opt.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL:
        added |= _no_firmer(contacts, friction[:, :1], model.mj.opt.timestep)
    added["geom1"], added["geom2"] = contacts["geom"].T
    kept = np.array([number for both, number in listed.items() if both not in rubbing.geoms], int)
    fields = {}
    for name, values in added.items():
        own = getattr(changed, f"pair_{name}")
        xp = np if isinstance(own, np.ndarray) else jnp
        fields[f"pair_{name}"] = xp.concatenate([own[kept], xp.asarray(values, own.dtype)])
    return changed.replace(npair=len(kept) + len(friction), **fields)


def _no_firmer(contacts: Mapping[str, np.ndarray], friction: Array, timestep: float) -> dict[str, Array]:
    """A pyramid's firmness grows as 1/friction², until MJX's float32 solver gives NaN.

    So below `_FIRMEST_FRICTION`, where it is as good as rigid, a lower impedance keeps the firmness as it is
    there. `solref` in its direct form then keeps the acceleration that the contact aims for.
    """
    solref, solimp = contacts["solref"], contacts["solimp"]
    time, ratio = np.maximum(solref[:, :1], 2 * timestep), solref[:, 1:]
    direct = np.where(solref > 0, -np.concatenate([(time * ratio) ** -2.0, 2 / time], axis=1), solref)
    share = (friction / _FIRMEST_FRICTION) ** 2
    factor = share / (1 - solimp[:, 1:2] * (1 - share))
    lowered = jnp.concatenate([factor * solimp[:, :2], solimp[:, 2:]], axis=1)
    return {
        "solref": jnp.where(share < 1, factor * direct, solref),
        "solimp": jnp.where(share < 1, lowered, solimp),
    }


def _placed(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    return mjx.tendon(model, mjx.com_pos(model, mjx.kinematics(model, data)))


def _constants(model: mjx.Model, mj: mujoco.MjModel) -> dict[str, jax.Array]:
    """How readily each body, joint and tendon gives way in the first pose. Contacts scale with that."""
    below = np.eye(mj.nbody)
    for body in range(mj.nbody - 1, 0, -1):
        below[mj.body_parentid[body]] += below[body]
    model = model.replace(body_subtreemass=below @ model.body_mass)
    data = mjx.tendon_armature(model, mjx.crb(model, _placed(model, mjx.make_data(mj, impl="jax"))))
    inverse = jnp.linalg.inv(mjx.full_m(model, data))
    jacobians = jnp.stack(
        jax.vmap(lambda point, body: mjx.jac(model, data, point, body))(data.xipos, jnp.arange(mj.nbody)), 1
    )
    bodies = jnp.einsum("bkia,ij,bkja->bk", jacobians, inverse, jacobians) / 3
    slides_only = np.stack([mj.body_simple == 2, np.zeros(mj.nbody, bool)], 1)
    # The three ways in which a free or ball joint moves, or turns, share one value.
    group = mj.dof_jntid * 2 + (np.arange(mj.nv) - mj.jnt_dofadr[mj.dof_jntid]) // 3
    together = group[:, None] == group
    tendons = data._impl.ten_J
    return {
        "body_subtreemass": model.body_subtreemass,
        "body_invweight0": jnp.where(slides_only, 1 / model.body_mass[:, None], bodies),
        "dof_invweight0": together / together.sum(1, keepdims=True) @ jnp.diag(inverse),
        "tendon_invweight0": jnp.einsum("ti,ij,tj->t", tendons, inverse, tendons),
    }
