"""Gymnasium environments side by side, as the engine's host driver steps them.

Gymnasium's `SyncVectorEnv` would step those whose episodes are over too, force each entry of `info` into
the type of its first value, and add a tenth to a light step.
"""

import contextlib
import functools
import inspect
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector.utils import batch_space, create_empty_array, iterate

from jaxrobust.core.aliases import Action, Observation, State
from jaxrobust.core.errors import blaming
from jaxrobust.core.spaces import map_space
from jaxrobust.envs.adapters.gymnasium.attributes import as_numbers, in_form_of
from jaxrobust.envs.adapters.gymnasium.physics import Simulated
from jaxrobust.envs.protocol import Fields, HostAdapter, Response

# They check the first reset and step, which the trial has been through, and after that only take time.
_CHECKERS = (gymnasium.wrappers.PassiveEnvChecker, gymnasium.wrappers.OrderEnforcing)
_GENERATORS: dict[type, Callable[[int], Any]] = {
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: lambda seed: np.random.RandomState(np.random.PCG64(seed)),
    random.Random: random.Random,
}

# A generator's layer, the attributes that lead from that layer to it, and its type.
Place = tuple[int, tuple[str, ...], type]


def layers_of(env: gymnasium.Env) -> list[Any]:
    """`env`, then all that it wraps."""
    return [env, *layers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def time_limits(env: gymnasium.Env) -> list[Any]:
    return [layer for layer in layers_of(env) if isinstance(layer, gymnasium.wrappers.TimeLimit)]


def own_horizon(env: gymnasium.Env) -> Fields:
    """Its shortest time limit as a parameter, if it has any."""
    limits = [layer._max_episode_steps for layer in time_limits(env)]
    return {"max_steps_in_episode": np.asarray(min(*limits, 2**31 - 1), np.int32)} if limits else {}


def unseeded_generators(env: gymnasium.Env) -> list[Place]:
    """Those of the layers, and of what they hold, that `reset(seed=0)` has left alone.

    In copies of the environment they would all draw the same numbers.
    """
    places: list[Place] = []
    seeded = env.unwrapped.np_random if env.unwrapped.np_random_seed == 0 else None
    for depth, layer in enumerate(layers_of(env)):
        for path, value in _held(layer):
            if type(value) in _GENERATORS and value is not seeded:
                places.append((depth, path, type(value)))
    return places


def _held(layer: gymnasium.Env) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in vars(layer).items():
        yield (name,), value
        if name != "env" and not inspect.ismodule(value):
            yield from (((name, inner), x) for inner, x in getattr(value, "__dict__", {}).items())


class Member:
    """One environment of a pool, and what must be undone in it afterwards."""

    def __init__(self, env: gymnasium.Env, generators: Sequence[Place], model: Any) -> None:
        self.env, self._layers, self._generators = env, layers_of(env), generators
        self.simulated = model and Simulated(env.unwrapped, model)
        self._originals: dict[tuple[int, str], tuple[Any, Any]] = {}
        for layer in reversed(self._layers[:-1]):
            if type(layer.env) in _CHECKERS:
                self._set(layer, "env", layer.env.env)

    def reset(self, seed: int, start: Fields) -> Any:
        for number, (depth, (*path, name), kind) in enumerate(self._generators, 1):
            with contextlib.suppress(AttributeError):  # It is made on first use.
                owner = functools.reduce(getattr, path, self._layers[depth])
                self._set(owner, name, _GENERATORS[kind](number << 32 | seed))
        with self.simulated.resetting(start) if self.simulated else contextlib.nullcontext():
            return self.env.reset(seed=seed)[0]

    def simulate(self, action: Action) -> tuple[Any, ...]:
        """A step of a MuJoCo environment. One that has diverged observes nothing."""
        with self.simulated.stepping():
            answer = self.env.step(action)
        return (None, 0, False, False, {}) if self.simulated.has_diverged else answer

    def set_parameter(self, name: str, value: np.ndarray) -> None:
        """A value that float32 cannot tell from the original is the original, to its last digit."""
        if self.simulated and self.simulated.has(name):
            return self.simulated.set(name, value)
        original = self._original(self.env.unwrapped, name)
        same = (value == as_numbers(original)).all()
        self._set(self.env.unwrapped, name, original if same else in_form_of(original, value))

    def lift_time_limits(self) -> None:
        for layer in time_limits(self.env):
            self._set(layer, "_max_episode_steps", 2**63)

    def restore(self) -> None:
        if self.simulated:
            self.simulated.restore()
        for (_, name), (owner, original) in self._originals.items():
            setattr(owner, name, original)

    def _set(self, owner: Any, name: str, value: Any) -> None:
        self._original(owner, name)
        setattr(owner, name, value)

    def _original(self, owner: Any, name: str) -> Any:
        return self._originals.setdefault((id(owner), name), (owner, getattr(owner, name)))[1]


class MemberPool:
    """A `Pool` in which lanes that do not move get zeros."""

    def __init__(self, host: HostAdapter, members: list[Member], info: Sequence[str]) -> None:
        self._members, self._width, self._info = members, host.width, info
        self._steps = [member.simulate if member.simulated else member.env.step for member in members]
        self._observation_space = host.observation_space(None)
        self._blank = jax.tree.map(lambda x: np.zeros((host.width, *x.shape), x.dtype), host.blank)
        self._action = create_empty_array(members[0].env.action_space)
        self._actions = batch_space(members[0].env.action_space)
        self._params: Fields = {}
        self._shown = {name: x.copy() for name, x in vars(self._blank.state).items()}
        self._lost = jax.tree.map(lambda x: np.full(x.shape, np.nan), host.blank.observation)

    def reset(
        self, chosen: np.ndarray, seeds: np.ndarray, params: Fields, start: Fields
    ) -> tuple[Observation, State]:
        lanes, members = np.flatnonzero(chosen), self._members
        with blaming("The environment's reset"):
            self._set(chosen, params)
            firsts = [
                members[i].reset(int(seeds[i]), {name: x[i] for name, x in start.items()}) for i in lanes
            ]
            return self._observations(lanes, firsts), self._states(lanes)

    def step(self, chosen: np.ndarray, actions: Action, params: Fields, state: State) -> Response:
        lanes, blank, steps = np.flatnonzero(chosen), self._blank, self._steps
        if not lanes.size:
            return blank
        actions = jax.tree.map(lambda x, like: x[lanes].astype(like.dtype), actions, self._action)
        with blaming("The environment's step"):
            self._set(chosen, params)
            self._push(chosen, state)
            orders = zip(lanes.tolist(), iterate(self._actions, actions), strict=True)
            observations, *signals, infos = zip(*[steps[i](action) for i, action in orders], strict=True)
            likes = blank.reward, blank.terminated, blank.truncated
            reward, terminated, truncated = map(_spread, [lanes] * 3, likes, signals)
            info = blank.info | {name: self._entry(lanes, name, infos) for name in self._info}
            observation = self._observations(lanes, [self._lost if x is None else x for x in observations])
        return Response(observation, self._states(lanes), reward, terminated, truncated, info)

    @np.errstate(over="ignore")  # A simulation that diverges outgrows float32.
    def _states(self, lanes: np.ndarray) -> State:
        for lane in lanes if self._shown else ():
            for name, values in self._members[lane].simulated.state().items():
                self._shown[name][lane] = values
        return self._blank.state.replace(**{name: x.copy() for name, x in self._shown.items()})

    @np.errstate(invalid="ignore")
    def _push(self, chosen: np.ndarray, state: State) -> None:
        """By the change that a disturbance has made, as the state that it met was rounded."""
        changes = {name: getattr(state, name).astype(float) - x for name, x in self._shown.items()}
        for lane in np.flatnonzero(chosen & np.any([x.any(1) for x in changes.values()], axis=0)):
            self._members[lane].simulated.push({name: x[lane] for name, x in changes.items()})

    def _set(self, chosen: np.ndarray, params: Mapping[str, np.ndarray]) -> None:
        for name, values in params.items():
            before = self._params.setdefault(name, np.full(values.shape, np.nan))
            for lane in np.flatnonzero(chosen & (values != before).reshape(self._width, -1).any(axis=1)):
                self._members[lane].set_parameter(name, values[lane, ...])
                before[lane] = values[lane]

    def _observations(self, lanes: np.ndarray, observations: Sequence[Any]) -> Any:
        def spread(_: Any, like: np.ndarray, *values: Any) -> np.ndarray:
            return _spread(lanes, like, values)

        return map_space(spread, self._observation_space, self._blank.observation, *observations)

    def _entry(self, lanes: np.ndarray, name: str, infos: Sequence[dict[str, Any]]) -> np.ndarray:
        """A step that leaves the entry out gives NaN, or False."""
        like = self._blank.info[name]
        missing = np.full(like.shape[1:], False if like.dtype == bool else np.nan)
        return _spread(lanes, like, [info.get(name, missing) for info in infos])


def _spread(lanes: np.ndarray, like: np.ndarray, values: Sequence[Any]) -> Any:
    """A new array each time, since JAX may go on reading one after the call has returned."""
    spread = np.zeros(like.shape, like.dtype)
    try:
        spread[lanes] = np.array(values, like.dtype).reshape(-1, *like.shape[1:])
    except ValueError:  # Such as sme-rl's rewards, which are now floats and now tensors of one element.
        spread[lanes] = [np.reshape(np.asarray(value), like.shape[1:]) for value in values]
    return spread
