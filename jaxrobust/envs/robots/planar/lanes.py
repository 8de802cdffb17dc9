"""An environment's step for many planar robots, between flat arrays that have a row for each."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrobust.core.aliases import Array, Tree
from jaxrobust.core.vectors import KNOWN_RELEASES, in_few_loops
from jaxrobust.envs.robots.model import Model
from jaxrobust.envs.robots.parameters import INERTIAL
from jaxrobust.envs.robots.planar import dynamics
from jaxrobust.envs.robots.planar.dynamics import Given, Masses, Progress
from jaxrobust.envs.robots.planar.linkage import Capsule, Linkage

# Lanes that a CPU works on together, which wait for their slowest. A power of two would collide in its cache.
CHUNK = 144
# A contact's firmness grows as 1/friction², and below this its equations lose too many digits.
LEAST_FRICTION = {"float32": 0.02, "float64": 1e-3}


class _Inputs(NamedTuple):
    """Each is [lanes, ...], with a value for every joint, link or pair."""

    qpos: Array
    qvel: Array
    guess: Array
    masses: Masses
    loads: Array
    torque: Array
    damping: Array
    stiffness: Array
    friction: Array
    derives: Array  # 1 where the masses are not the model's, and so neither are its constants.


class Lanes:
    """`pack` gives the rows that `advance` takes. Those that it gives are qpos, qvel, qacc, and a doubt."""

    def __init__(self, model: Model, substeps: int) -> None:
        self._model, self._linkage = model, Linkage(model)
        self._wanted, self.joints = substeps * (4 if self._linkage.is_rk4 else 1), model.mj.nv
        like = {name: x[None] for name, x in model.arrays.items()}
        one = jax.eval_shape(self._inputs, np.zeros((1, 3 * self.joints)), np.zeros((1, model.mj.nu)), like)
        self._shapes, self._structure = [x.shape[1:] for x in jax.tree.leaves(one)], jax.tree.structure(one)
        self.width = sum(int(np.prod(shape)) for shape in self._shapes)

    def pack(self, state: Array, control: Array, arrays: Mapping[str, Array], lanes: int) -> jax.Array:
        leaves = jax.tree.leaves(self._inputs(state, control, arrays))
        return jnp.concatenate(
            [jnp.broadcast_to(x.reshape(len(x), -1), (lanes, x[0].size)) for x in leaves], axis=1
        )

    def advance(self, rows: jax.Array, for_cpu: bool, count: Array | None = None) -> jax.Array:
        """Of the first `count` rows at least. Each robot starts from x = 0."""
        elementwise = (
            in_few_loops if for_cpu and jax.__version_info__[:2] in KNOWN_RELEASES else operator.call
        )
        if count is None and not for_cpu:
            return self._advance(elementwise, rows)
        size = min(CHUNK, -(-len(rows) // 16) * 16)
        chunks = jnp.pad(rows, [(0, -len(rows) % size), (0, 0)], "edge").reshape(-1, size, self.width)

        def advance(number: Array, results: jax.Array) -> jax.Array:
            return results.at[number].set(self._advance(elementwise, chunks[number]))

        results = jnp.zeros((len(chunks), size, 3 * self.joints + 1), rows.dtype)
        results = lax.fori_loop(0, len(chunks) if count is None else -(-count // size), advance, results)
        return lax.collapse(results, 0, 2)[: len(rows)]

    def _inputs(self, state: Array, control: Array, arrays: Mapping[str, Array]) -> _Inputs:
        mj, linkage, (qpos, qvel, guess) = self._model.mj, self._linkage, jnp.split(state, 3, axis=1)
        mass, external, is_x = (
            arrays["body_mass"][:, 1:],
            arrays["xfrc_applied"][:, 1:],
            np.arange(mj.nv) == 0,
        )
        centre = linkage.origins + (linkage.axes * arrays["body_ipos"][:, 1:, None]).sum(-1)
        masses = Masses(
            mass, (linkage.spins * arrays["body_inertia"][:, 1:]).sum(-1), centre, arrays["dof_armature"]
        )
        loads = (
            external[..., [4, 0, 2]]
            + mass[..., None] * (arrays["gravity"] * np.array([1, 0, 1]))[:, None, [1, 0, 2]]
        )
        push = (
            _limited(control, mj.actuator_ctrllimited, mj.actuator_ctrlrange)
            * arrays["actuator_gainprm"][..., 0]
        )
        push = (
            _limited(push, mj.actuator_forcelimited, mj.actuator_forcerange) * arrays["actuator_gear"][..., 0]
        )
        drives = mj.actuator_trnid[:, 0] == np.arange(mj.nv)[:, None]
        stiffness = arrays["jnt_stiffness"]
        torque = (drives * push[:, None]).sum(-1) - jnp.where(is_x, stiffness * qpos, 0)
        changed = [
            (arrays[n] != self._model.arrays[n].astype(state.dtype)).reshape(len(arrays[n]), -1).any(1)
            for n in INERTIAL
        ]
        derives = functools.reduce(jnp.logical_or, changed).astype(state.dtype)
        others = arrays["dof_damping"], stiffness, arrays["friction"], derives
        return _Inputs(jnp.where(is_x, 0, qpos), qvel, guess, masses, loads, torque, *others)

    def _advance(self, elementwise: Callable[..., Tree], rows: jax.Array) -> jax.Array:
        table = lax.optimization_barrier(rows.T)
        inputs = self._unpacked(table)
        pair_masses, limit_masses = elementwise(
            self._firmness, inputs.masses, inputs.friction, inputs.derives
        )
        first, structure = jax.tree.flatten(
            Progress.at(self._linkage, inputs.qpos, inputs.qvel, inputs.guess)
        )

        # One array is carried, as XLA would copy each of many. Each of the three parts fits one loop.
        def following(carry: jax.Array) -> jax.Array:
            own, progress = (
                self._unpacked(table),
                jax.tree.unflatten(structure, carry),
            )  # Inside, where it needs no copies.
            given = Given(
                own.masses,
                own.loads,
                own.torque,
                own.damping,
                own.stiffness,
                own.friction,
                pair_masses,
                limit_masses,
            )
            torques = elementwise(functools.partial(dynamics.joint_torques, self._linkage), given, progress)
            found = elementwise(functools.partial(dynamics.attempt, self._linkage), given, progress, torques)
            after = elementwise(
                functools.partial(dynamics.proceed, self._linkage, self._wanted), progress, found
            )
            return jnp.stack(jax.tree.leaves(after))

        last = lax.while_loop(
            lambda carry: (jax.tree.unflatten(structure, carry).solved < self._wanted).any(),
            following,
            jnp.stack(first),
        )
        done = jax.tree.unflatten(structure, last)
        return jnp.stack([*done.qpos, *done.qvel, *done.guess, done.doubts], axis=1)

    def _unpacked(self, table: jax.Array) -> _Inputs:
        """With lists of arrays [lanes] in place of each array."""
        columns = iter(table)

        def take(shape: tuple[int, ...]) -> Tree:
            return [take(shape[1:]) for _ in range(shape[0])] if shape else next(columns)

        return jax.tree.unflatten(self._structure, map(take, self._shapes))

    def _firmness(
        self, masses: Masses, friction: list[Array], derives: Array
    ) -> tuple[list[Array], list[Array]]:
        """The masses by which MuJoCo scales the firmness of each pair's contacts, and of each limit."""
        mj, linkage = self._model.mj, self._linkage
        links, joints = (
            [jnp.where(derives > 0, new, old) for new, old in zip(derived, own.tolist(), strict=True)]
            for derived, own in zip(
                dynamics.inverse_weights(linkage, masses),
                (mj.body_invweight0[1:, 0], mj.dof_invweight0),
                strict=True,
            )
        )
        pairs = []
        for pair in linkage.pairs:
            weight = sum(
                links[shape.link] for shape in (pair.first, pair.second) if isinstance(shape, Capsule)
            )
            if pair.friction is not None:
                squared = jnp.maximum(friction[pair.friction], LEAST_FRICTION[derives.dtype.name]) ** 2
                weight *= 2 * squared * (1 + squared)
            pairs.append(1 / weight)
        return pairs, [1 / joints[limit.joint] for limit in linkage.limits]


def _limited(values: Array, is_limited: np.ndarray, ranges: np.ndarray) -> jax.Array:
    return jnp.clip(values, *np.where(is_limited, ranges.T, [[-np.inf], [np.inf]]))
