"""MuJoCo's own step, through `mujoco.batch`. It is the truth for the other simulators."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from jaxrobust.core.aliases import Leaves
from jaxrobust.envs.robots.editing import Edits, edits_of
from jaxrobust.envs.robots.quiet import quiet
from jaxrobust.envs.robots.simulator import Simulator, has_diverged, in_terms, is_unphysical
from jaxrobust.envs.simulated import on_host

_SLOTS, _PERSISTENT_SLOTS = 512, 32  # A persistent slot holds a whole MjData, and more would leave the cache.
_CONTACT_FORCES = "cfrc_ext"


@dataclasses.dataclass(frozen=True)
class MuJoCo(Simulator):
    """It keeps nothing of an episode between steps. The engine runs a tile, and so a batch, on each core."""

    threads: int = 1  # 0 takes all cores, for a caller that has one tile.

    name, in_jax, microseconds = "mujoco", False, 1.0

    def over_lanes(self, on_cpu: bool, *operands: jax.Array) -> Leaves:
        results, idle = self.results(*operands), operands[2]
        call = functools.partial(on_host, self.run, results, on_cpu, *operands)
        return (
            call()
            if self.substeps
            else jax.lax.cond(idle.all(), lambda: [jnp.zeros_like(x) for x in results], call)
        )

    def run(
        self, state: np.ndarray, control: np.ndarray, idle: np.ndarray, *arrays: np.ndarray
    ) -> list[np.ndarray]:
        """`over_lanes` in NumPy."""
        lanes, dtype = max(map(len, (state, control, idle, *arrays))), state.dtype
        state, control, idle = (np.broadcast_to(x, (lanes, *x.shape[1:])) for x in (state, control, idle))
        values = {"state": state.sum(1, dtype=float)}
        for name, shape in zip(self.reads, self.shapes[1:], strict=True):
            values[name] = np.zeros((lanes, *shape[name == self.reads[0] :]))
        failed = ~idle & (
            has_diverged(values["state"]) | has_diverged(control) | is_unphysical(self.model, arrays)
        )
        if (moving := ~idle & ~failed).any():
            with quiet, _workers(self).lent(arrays) as worker:
                failed |= worker.step(values, control, moving, arrays)
        failed |= ~idle & has_diverged(values["state"])
        for each in values.values():
            each[failed] = np.nan
        return [
            in_terms(x, dtype) if number < 2 else x.astype(dtype) for number, x in enumerate(values.values())
        ]


class _Worker:
    """Batches for one caller at a time, which keep the parameters that it last brought."""

    def __init__(self, simulator: MuJoCo) -> None:
        self._simulator, self._batches = simulator, dict[tuple[bool, bool], _Slots]()
        self._arrays: Sequence[np.ndarray] = ()
        self._edits: Edits | None = None

    def holds(self, arrays: Sequence[np.ndarray]) -> bool:
        return self._edits is not None and all(map(np.array_equal, arrays, self._arrays))

    def step(
        self,
        values: dict[str, np.ndarray],
        control: np.ndarray,
        moving: np.ndarray,
        arrays: Sequence[np.ndarray],
    ) -> np.ndarray:
        """Moves `values` on in place, and gives the lanes that failed."""
        if self._edits is None or len(self._edits.derives) != len(moving) or not self.holds(arrays):
            self._edits = edits_of(
                self._simulator.model,
                dict(zip(self._simulator.model.arrays, arrays, strict=True)),
                len(moving),
            )
            self._arrays = [x.copy() for x in arrays]
        edits, failed = self._edits, np.zeros(len(moving), bool)
        # Lanes with the model's own inertia keep its constants, even if a user's edit has left them stale.
        kinds = edits.derives + 2 * edits.needs_pairs
        for kind in np.unique(kinds[moving]).tolist():
            key = bool(kind & 1), bool(kind & 2)
            slots = self._batches.get(key) or self._batches.setdefault(key, _Slots(self._simulator, *key))
            chosen = moving & (kinds == kind)
            for first in range(0, len(moving), slots.count):
                if (ids := np.flatnonzero(chosen[first : first + slots.count])).size:
                    failed[first + ids] = slots.step(ids, first + ids, values, control, edits)
        return failed


class _Slots:
    """A `Batch`, whose simulations take on the state and the parameters of whichever lanes come."""

    def __init__(self, simulator: MuJoCo, derives: bool, paired: bool) -> None:
        self._simulator, self._derives, self._paired = simulator, derives, paired
        self._mj = simulator.model.paired if paired else simulator.model.mj
        # Gymnasium finds contact forces after a step, which takes the whole MjData. A reset leaves them 0.
        self._data = (
            mujoco.MjData(self._mj) if _CONTACT_FORCES in simulator.reads and simulator.substeps else None
        )
        self.count = _SLOTS if self._data is None else _PERSISTENT_SLOTS
        self._batch = Batch(self._mj, self.count, simulator.threads, persistent=self._data is not None)
        self._state = {name: self._batch.bind(name) for name in simulator.places}
        self._derived = {name: self._batch.bind(name) for name in simulator.reads if name != _CONTACT_FORCES}
        self._control, self._forces = self._batch.bind("ctrl"), self._batch.bind("xfrc_applied")
        self._nominal: dict[str, np.ndarray] = {}  # Of the fields that have been expanded.

    def step(
        self,
        ids: np.ndarray,
        lanes: np.ndarray,
        values: dict[str, np.ndarray],
        control: np.ndarray,
        edits: Edits,
    ) -> np.ndarray:
        batch, simulator, state = self._batch, self._simulator, values["state"][lanes]
        failed = self._load(ids, lanes, edits.paired_fields if self._paired else edits.fields)
        for name, place in simulator.places.items():
            self._state[name][ids] = state[:, place]
        self._control[ids], self._forces[ids], batch.warning[ids] = control[lanes], edits.forces[lanes], 0
        with contextlib.suppress(SimulationError):  # `status` has the lanes.
            batch.step(ids, simulator.substeps) if simulator.substeps else batch.forward(ids)
        values["state"][lanes] = np.concatenate([field[ids] for field in self._state.values()], axis=1)
        for name, field in self._derived.items():
            values[name][lanes] = field[ids]
        # MuJoCo warns of a simulation that diverges, and silently resets it.
        failed |= (batch.status[ids] != 0) | batch.warning[ids, :, 1].any(1)
        if self._data is not None:
            forces, found = values[_CONTACT_FORCES], self._data.cfrc_ext
            for slot, lane in zip(ids[~failed].tolist(), lanes[~failed].tolist(), strict=True):
                mujoco.mj_rnePostConstraint(self._mj, batch.get_data(slot, self._data))
                forces[lane] = found
        return failed

    def _load(self, ids: np.ndarray, lanes: np.ndarray, fields: dict[str, np.ndarray]) -> np.ndarray:
        for name in fields.keys() - self._nominal.keys():
            self._nominal[name] = self._batch.expand(name)[0].copy()
        stale, failed = np.zeros(len(ids), bool), np.zeros(len(ids), bool)
        for name, nominal in self._nominal.items():
            held, wanted = self._batch.expand(name), fields[name][lanes] if name in fields else nominal
            stale |= (held[ids] != wanted).reshape(len(ids), -1).any(1)
            held[ids] = wanted
        if self._derives and stale.any():
            with contextlib.suppress(SimulationError):
                self._batch.set_const(ids[stale])
            failed[stale] = self._batch.status[ids[stale]] != 0
        return failed


class _Workers:
    def __init__(self, simulator: MuJoCo) -> None:
        self._simulator, self._free, self._lock = simulator, list[_Worker](), threading.Lock()

    @contextlib.contextmanager
    def lent(self, arrays: Sequence[np.ndarray]) -> Iterator[_Worker]:
        """If it is free, the one that already holds these parameters."""
        with self._lock:
            if not self._free:
                self._free.append(_Worker(self._simulator))
            fitting = (n for n, each in enumerate(self._free[:-1]) if each.holds(arrays))
            worker = self._free.pop(next(fitting, -1))
        try:
            yield worker
        finally:
            with self._lock:
                self._free.append(worker)


_workers = functools.lru_cache(maxsize=8)(_Workers)
