"""A bench behind the engine's `Pool`, whose arrays have a row for every lane."""

import time
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector.utils import create_empty_array

from jaxrobust.core.aliases import Action, Observation, State
from jaxrobust.envs.host.controls import Values
from jaxrobust.envs.host.crew import Crew
from jaxrobust.envs.host.member import MASK
from jaxrobust.envs.protocol import Fields, HostAdapter, Response


class BenchPool:
    """Lanes that do not move get zeros. Only what has changed is sent to the bench."""

    def __init__(self, host: HostAdapter, bench: Any, crew: Crew, actions: gymnasium.Space) -> None:
        self._bench, self._crew, self._action = bench, crew, create_empty_array(actions)
        self._used = 0  # Lanes.
        self._blank = jax.tree.map(lambda x: np.zeros((host.width, *x.shape), x.dtype), host.blank)
        self._params: Fields = {}
        self._shown = {name: x.copy() for name, x in vars(self._blank.state).items()}

    def lanes(self) -> int:
        return max(self._crew.lanes(), self._used)

    def reset(
        self, chosen: np.ndarray, seeds: np.ndarray, params: Fields, start: Fields
    ) -> tuple[Observation, State]:
        lanes = np.flatnonzero(chosen)
        for name, values in params.items():
            self._params.setdefault(name, values.copy())[lanes] = values[lanes]
        own, starts = ([_row(each, lane) for lane in lanes] for each in (params, start))
        began = time.perf_counter()
        observations, states = self._bench.reset(lanes.tolist(), seeds[lanes].tolist(), own, starts)
        if new := int(np.count_nonzero(lanes >= self._used)):
            self._crew.note_making(new, time.perf_counter() - began)
            self._used += new
        return _spread(lanes, self._blank.observation, observations), self._states(lanes, states)

    def step(self, chosen: np.ndarray, actions: Action, params: Fields, state: State) -> Response:
        lanes, blank = np.flatnonzero(chosen), self._blank
        if not lanes.size:
            return blank
        actions = jax.tree.map(lambda x, like: x[lanes].astype(like.dtype), actions, self._action)
        orders = self._changes(chosen, params) + self._pushes(chosen, state)
        observations, states, *signals, entries = self._bench.step(lanes.tolist(), actions, orders)
        likes = [blank.observation, blank.reward, blank.terminated, blank.truncated]
        observation, *signals = _spread(lanes, likes, [observations, *signals])
        info = blank.info | {name: _spread(lanes, blank.info[name], x) for name, x in entries.items()}
        return Response(observation, self._states(lanes, states), *signals, info)  # type: ignore[call-arg]

    def _changes(self, chosen: np.ndarray, params: Fields) -> list[tuple[int, str, Values]]:
        changes: dict[int, dict[str, np.ndarray]] = {}
        for name, values in params.items():
            before = self._params.setdefault(name, np.full(values.shape, np.nan))
            for lane in np.flatnonzero(chosen & (values != before).reshape(len(chosen), -1).any(axis=1)):
                changes.setdefault(int(lane), {})[name] = before[lane] = values[lane, ...]
        return [(lane, "change", values) for lane, values in changes.items()]

    @np.errstate(invalid="ignore")
    def _pushes(self, chosen: np.ndarray, state: State) -> list[tuple[int, str, Values]]:
        """By the change that a disturbance has made, as the state that it met was rounded."""
        changes = {
            name: getattr(state, name).astype(float) - x for name, x in self._shown.items() if name != MASK
        }
        pushed = (
            np.flatnonzero(chosen & np.any([x.any(1) for x in changes.values()], axis=0)) if changes else ()
        )
        return [(int(lane), "push", _row(changes, lane)) for lane in pushed]

    @np.errstate(over="ignore")  # A simulation that diverges outgrows float32.
    def _states(self, lanes: np.ndarray, states: Fields) -> State:
        for name, values in states.items():
            self._shown[name][lanes] = values
        return self._blank.state.replace(**{name: x.copy() for name, x in self._shown.items()})


def _row(fields: Fields, lane: Any) -> Values:
    return {name: x[lane, ...] for name, x in fields.items()}


@np.errstate(over="ignore")
def _spread(lanes: np.ndarray, likes: Any, values: Any) -> Any:
    """New arrays each time, since JAX may go on reading one after the call has returned."""

    def spread(like: np.ndarray, rows: np.ndarray) -> np.ndarray:
        whole = np.zeros(like.shape, like.dtype)
        whole[lanes] = rows
        return whole

    return jax.tree.map(spread, likes, values)
