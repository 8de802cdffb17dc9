"""The planar step behind the simulators' interface, and the check that it is MuJoCo's for a model."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Array, Leaves
from jaxrobust.core.devices import kept_executable
from jaxrobust.core.vectors import rewrites_are_on
from jaxrobust.envs.robots.batch import MuJoCo
from jaxrobust.envs.robots.model import Model
from jaxrobust.envs.robots.planar.coverage import missing_features
from jaxrobust.envs.robots.planar.lanes import CHUNK, LEAST_FRICTION, Lanes
from jaxrobust.envs.robots.simulator import TERMS, Simulator, has_diverged, in_terms, is_unphysical
from jaxrobust.envs.simulated import on_host

_CAPACITY = 8 * CHUNK  # Lanes in one call of the shared executable.
_UNCOVERED = ("density", "viscosity", "dof_frictionloss")
_TRIAL_LANES, _TRIAL_STEPS, _TRIAL_ERROR = 32, 24, 2e-3


@dataclasses.dataclass(frozen=True)
class Planar(Simulator):
    """Inside the caller's own program, on any device."""

    rewritten: bool = dataclasses.field(default_factory=rewrites_are_on)

    name, microseconds = "planar", 0.04

    def over_lanes(self, on_cpu: bool, *operands: jax.Array) -> Leaves:
        moved = _lanes(self.model, self.substeps).advance(self._rows(*operands), on_cpu and self.rewritten)
        return [self._state(operands[0], moved, operands[3:])]

    def _rows(self, state: Array, control: Array, idle: Array, *arrays: Array) -> jax.Array:
        given = dict(zip(self.model.arrays, arrays, strict=True))
        lanes = max(map(len, (state, control, idle, *arrays)))
        return _lanes(self.model, self.substeps).pack(state[:, 0], control, given, lanes)

    def _state(self, before: Array, moved: Array, arrays: Sequence[Array]) -> jax.Array:
        """The distance moved is added to x with what float32 has lost of that so far."""
        x, step = before[:, 0, :1], moved[:, :1] + before[:, 1, :1]
        after = x + step
        rest = jnp.pad(step - (after - x), [(0, 0), (0, moved.shape[1] - 2)])
        state = jnp.stack(
            [jnp.concatenate([after, moved[:, 1:-1]], 1), rest, *[0 * rest] * (TERMS - 2)], axis=1
        )
        failed = has_diverged(moved) | is_unphysical(self.model, arrays)
        return jnp.where(failed[:, None, None], jnp.nan, state)


@dataclasses.dataclass(frozen=True)
class SharedPlanar(Planar):
    """Compiled once for a CPU, and called by every program. Idle lanes cost nothing.

    A step that the planar one cannot take exactly goes to MuJoCo itself.
    """

    in_jax = False

    def over_lanes(self, on_cpu: bool, *operands: jax.Array) -> Leaves:
        state, _, idle, *arrays = operands
        rows, given = self._rows(*operands), dict(zip(self.model.arrays, arrays, strict=True))
        outside = [
            given["friction"] < LEAST_FRICTION[state.dtype.name],
            *(given[name] != 0 for name in _UNCOVERED),
        ]
        uncovered = functools.reduce(jnp.logical_or, [x.reshape(len(x), -1).any(1) for x in outside])
        ours, theirs = (jnp.broadcast_to(~idle & flag, len(rows)) for flag in (~uncovered, uncovered))
        result = jax.ShapeDtypeStruct((len(rows), state.shape[2] + 1), state.dtype)
        executable = _executable(self.model, self.substeps, state.dtype.name, self.rewritten)
        run = functools.partial(self._run, executable)
        [moved] = on_host(run, [result], on_cpu, rows, ours, theirs, *operands)
        return [self._state(state, moved, arrays)]

    def _run(
        self, executable: Any, rows: np.ndarray, ours: np.ndarray, theirs: np.ndarray, *operands: np.ndarray
    ) -> list[np.ndarray]:
        state, control, _, *arrays = operands
        moved, chosen = np.zeros((len(rows), state.shape[2] + 1), rows.dtype), np.flatnonzero(ours)
        for first in range(0, len(chosen), _CAPACITY):
            lanes = chosen[first : first + _CAPACITY]
            moved[lanes] = _advance(executable, rows, lanes)
        if (left := theirs | (moved[:, -1] > 0)).any():
            [after] = MuJoCo(self.model, self.substeps).run(state, control, ~left, *arrays)
            after = after.sum(1, dtype=float)
            after[:, 0] -= state[:, :, 0].sum(1, dtype=float)
            moved[left, :-1] = after[left]
        return [moved]


@functools.lru_cache(maxsize=32)
def why_not(model: Model, substeps: int, reads: tuple[str, ...]) -> str | None:
    """Why the planar step is not MuJoCo's for this model and this release of MuJoCo."""
    if reads:
        return "its task reads more than positions and velocities"
    if features := list(dict.fromkeys(missing_features(model))):
        return f"it has {', and '.join(features)}"
    with jax.core.eval_context():
        return None if _agrees(model, substeps) else "a trial did not give MuJoCo's steps"


def _agrees(model: Model, substeps: int) -> bool:
    """On states from random play, with every parameter changed in half of the lanes."""
    mj, generator, dtype = model.mj, np.random.default_rng(0), jax.dtypes.canonicalize_dtype(float)

    def changed(name: str, nominal: np.ndarray) -> np.ndarray:
        # Friction changes as a whole, which MuJoCo's geoms can always follow.
        factors = generator.uniform(0.7, 1.4, (_TRIAL_LANES, *([1] if name == "friction" else nominal.shape)))
        values = 30 * (factors - 1) if name == "xfrc_applied" else nominal * factors
        values[::2] = nominal
        return values.astype(dtype)

    arrays = [changed(name, nominal) for name, nominal in model.arrays.items()]
    first = np.r_[mj.qpos0, np.zeros(2 * mj.nv)] + generator.normal(0, 0.2, (_TRIAL_LANES, 3 * mj.nv))
    state, idle, truth = in_terms(first, dtype), np.zeros(_TRIAL_LANES, bool), MuJoCo(model, substeps)
    states, controls = [state], generator.uniform(-1, 1, (_TRIAL_STEPS, _TRIAL_LANES, mj.nu)).astype(dtype)
    for control in controls:
        states += truth.run(states[-1], control, idle, *arrays)
    before, after = np.concatenate(states[:-1])[:, 0], np.concatenate(states[1:])[:, 0]
    tiled = {name: np.concatenate([x] * _TRIAL_STEPS) for name, x in zip(model.arrays, arrays, strict=True)}
    rows = jax.jit(_lanes(model, substeps).pack, static_argnums=3)(
        before, np.concatenate(controls), tiled, len(before)
    )
    moved = _advance(
        _executable(model, substeps, dtype.name, rewrites_are_on()), np.asarray(rows), np.arange(len(before))
    )
    speeds = slice(mj.nv, 2 * mj.nv)
    error = abs(moved[:, speeds] - after[:, speeds]).max(1) / (1 + abs(after[:, speeds]).max(1))
    compared = np.isfinite(after).all(1) & (moved[:, -1] == 0)
    # Now and then, rounding decides on which substep a contact begins.
    return bool(compared.mean() > 0.5 and np.mean(error[compared] < _TRIAL_ERROR) >= 0.99)


def _advance(executable: Any, rows: np.ndarray, lanes: np.ndarray) -> np.ndarray:
    """XLA reads an aligned array in place. The last chunk is filled up with copies of a lane."""
    size, count = _CAPACITY * rows[0].nbytes, -(-len(lanes) // CHUNK) * CHUNK
    memory = np.empty(size + 64, np.uint8)
    buffer = memory[-memory.ctypes.data % 64 :][:size].view(rows.dtype).reshape(_CAPACITY, -1)
    np.take(rows, lanes, axis=0, out=buffer[: len(lanes)], mode="clip")
    buffer[len(lanes) : count] = buffer[0]
    with jax.enable_x64(rows.dtype == np.float64):
        return np.asarray(executable(buffer, np.int32(count)))[: len(lanes)]


@functools.lru_cache(maxsize=32)
def _lanes(model: Model, substeps: int) -> Lanes:
    return Lanes(model, substeps)


@functools.lru_cache(maxsize=32)
def _executable(model: Model, substeps: int, dtype: str, rewritten: bool) -> Any:
    lanes, package = _lanes(model, substeps), Path(__file__).parents[3]
    sources = [
        *sorted(Path(__file__).parents[1].rglob("*.py")),
        package / "core/vectors.py",
        package / "core/devices.py",
    ]
    name = [repr(model), substeps, dtype, rewritten, *(file.read_bytes() for file in sources)]
    like = jax.ShapeDtypeStruct((_CAPACITY, lanes.width), dtype), jax.ShapeDtypeStruct((), np.int32)
    return kept_executable(name, lambda rows, count: lanes.advance(rows, rewritten, count), *like)
