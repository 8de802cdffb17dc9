"""A disturbed Gymnasium environment, to train on."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrobust.core.aliases import Action, Leaves, Observation, Params, State
from jaxrobust.core.errors import InputError
from jaxrobust.core.spaces import map_space
from jaxrobust.engine import episode
from jaxrobust.engine.episode import Lane
from jaxrobust.engine.host import varying
from jaxrobust.engine.lanes import filled, strong
from jaxrobust.engine.setup import MOST_STEPS, Setup
from jaxrobust.envs.adapters.gymnasium.adapter import GymnasiumAdapter
from jaxrobust.envs.host.controls import Controls
from jaxrobust.envs.host.layers import layers_of
from jaxrobust.envs.host.parameters import HORIZON
from jaxrobust.envs.host.sources import try_instance
from jaxrobust.envs.protocol import Response
from jaxrobust.training.learning import Lessons, told
from jaxrobust.training.packed import Packed


class DisturbedEnv(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Its steps are those of an evaluation's episode. The environment keeps its own time limit and wrappers.

    A faulty sensor may read beyond its range, so under such faults real-valued observations have no bounds.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        disturbance: Any = None,
        scenario: Any = None,
        mapping: Mapping[str, str] | None = None,
        params: Params = None,
        policy: Any = None,
    ) -> None:
        given = {"disturbance": disturbance, "scenario": scenario, "mapping": mapping, "params": params}
        gymnasium.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, policy=policy, **given)
        gymnasium.Wrapper.__init__(self, env)
        if isinstance(params, Mapping) and HORIZON in params:
            raise InputError(f"A Gymnasium environment keeps its own {HORIZON}. Wrap it in a TimeLimit.")
        adapter = GymnasiumAdapter(try_instance(env))
        horizon = None if adapter.trial.horizon else MOST_STEPS
        setup = dataclasses.replace(Setup.of(adapter, params, jax.random.key(0), horizon), follows=False)
        lessons, recipe = Lessons(setup, disturbance, scenario, mapping, policy), adapter.trial.recipe
        self._episode, self._fixed = _Episode(lessons), adapter.changes(setup.params)
        for name in adapter.cached:
            fault = (
                f"The environment keeps what it made of its first {name!r}, so only a new one can change it."
            )
            raise InputError(fault, about=name)
        self._controls = Controls(layers_of(env), recipe.parameters, recipe.model)
        self._hooks = {hook for part in lessons.task.greatest.parts for hook in part.hooks()}
        if "observation" in self._hooks:
            self.observation_space = _unbounded(env.observation_space)
        self._keys = np.random.default_rng()
        self._carry: Leaves | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        if seed is not None:  # A stream apart from the environment's own.
            self._keys = np.random.default_rng([seed, 1])
        key = self._keys.integers(2**32, size=2, dtype=np.uint32)
        _, (self._params, start) = self._episode.open(None, key)
        reset = functools.partial(self.env.reset, seed=seed, options=options)
        observation, info = self._controls.reset(reset, {**self._fixed, **self._params}, start)
        self._carry, seen = self._episode.begin(None, (key, self._flat(observation), self._state()))
        return self._seen(seen, observation), {**info, "true_observation": observation}

    def step(self, action: Action) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._carry is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        self._carry, (applied, params, push) = self._episode.decide(self._carry, self._episode.fitted(action))
        if changed := {n: x for n, x in params.items() if not np.array_equal(x, self._params.get(n))}:
            self._controls.change(changed)
        self._params, simulated = params, self._controls.simulated
        if "action" in self._hooks:
            action = _in_space(self.action_space, applied)
        if simulated and any(x.any() for x in push.values()):
            simulated.push(push)
        answer = (
            simulated.step(self.env, action, hides_divergence=False) if simulated else self.env.step(action)
        )
        observation, reward, terminated, truncated, info = answer
        signals = self._flat(observation), self._state(), reward
        self._carry, (seen, told_reward) = self._episode.record(self._carry, signals)
        info = {**info, "true_observation": observation, "true_reward": reward}
        reward = float(told_reward) if "reward" in self._hooks else reward
        return self._seen(seen, observation), reward, terminated, truncated, info

    def close(self) -> None:
        self._controls.restore()
        super().close()

    def _flat(self, observation: Any) -> Observation:
        return map_space(lambda _, x: np.asarray(x), self._episode.observation_space, observation)

    def _state(self) -> dict[str, np.ndarray]:
        """Masks are the learner's own business."""
        return self._controls.simulated.state() if self._controls.simulated else self._episode.blank

    def _seen(self, seen: Observation, true: Any) -> Any:
        """Without a sensor fault it is the environment's own, to its last digit."""
        return _in_space(self.observation_space, seen) if "observation" in self._hooks else true


class _Episode:
    """The engine's functions between the calls of the environment, compiled."""

    def __init__(self, lessons: Lessons) -> None:
        self._lessons, self._task = lessons, lessons.task
        adapter, key = self._task.adapter, np.zeros(2, np.uint32)
        self.observation_space, self._actions = adapter.observation_space(None), adapter.action_space(None)
        observation, self._state = adapter.first(self._task.params)
        self.blank = dict(vars(self._state))
        first = key, observation, vars(self._state)
        action, signals = self._task.policy.params, (observation, vars(self._state), np.zeros(()))
        # Disturbances' memories take their form from a step, and start as zeros.
        self._like = None
        carry = jax.eval_shape(self._begin, None, first)[0]
        self._like = jax.eval_shape(lambda: self._record(self._decide(_zeros(carry), action)[0], signals))[0]
        pack = functools.partial(Packed, call=self._task.call)
        self.open, self.begin = pack(self._open, None, key), pack(self._begin, None, first)
        self.decide = pack(self._decide, self.begin.carry, action)
        self.record = pack(self._record, self.decide.carry, signals)

    def fitted(self, action: Action) -> Action:
        return map_space(lambda part, x: np.reshape(x, part.shape), self._actions, action)

    def _open(self, _: None, key: jax.Array) -> tuple[None, Any]:
        root, row = self._lessons.draw(jax.random.wrap_key_data(key, impl="threefry2x32"))
        task = dataclasses.replace(self._task, root=root)
        return None, (varying(task, episode.reset_params(task, row)), row.start)

    def _begin(self, _: None, first: Any) -> tuple[Any, Observation]:
        key, observation, state = first
        root, row = self._lessons.draw(jax.random.wrap_key_data(key, impl="threefry2x32"))
        task = dataclasses.replace(self._task, root=root)
        lane = episode.begin(task, row, (observation, self._state.replace(**state)))
        carry = jax.tree.map(strong, (root, lane))
        carry = carry if self._like is None else filled(carry, self._like)
        return carry, episode.perceive(task, carry[1])[1]

    def _decide(self, carry: tuple[jax.Array, Lane], action: Action) -> tuple[Any, Any]:
        root, lane = carry
        task = dataclasses.replace(told(self._task, action), root=root)
        decision = episode.decide(task, lane)
        params = varying(task, decision.params)
        push = (
            vars(jax.tree.map(jnp.subtract, decision.state, lane.tally.state))
            if task.adapter.shows_state
            else {}
        )
        return (root, lane, decision._replace(params=params)), (decision.applied_action, params, push)

    def _record(self, carry: Any, signals: tuple[Observation, State, Any]) -> tuple[Any, Any]:
        (root, lane, decision), (observation, state, reward) = carry, signals
        task, no = dataclasses.replace(self._task, root=root), jnp.bool(False)
        decision = decision._replace(params=task.params.replace(**decision.params))
        response = Response(observation, self._state.replace(**state), reward, no, no, {})
        carry = jax.tree.map(strong, (root, episode.record(task, lane, decision, response)[0]))
        carry = carry if self._like is None else filled(carry, self._like)
        return carry, (episode.perceive(task, carry[1])[1], carry[1].last_reward)


def _zeros(like: Any) -> Any:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), like)


def _in_space(space: Any, value: Any) -> Any:
    """In the types that the space's own elements have."""
    if isinstance(space, spaces.Dict):
        return {name: _in_space(part, value[name]) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_in_space, space, value))
    return int(value) if isinstance(space, spaces.Discrete) else np.array(value, space.dtype)


def _unbounded(space: Any) -> spaces.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(name, _unbounded(part)) for name, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_unbounded, space))
    is_real = isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)
    return spaces.Box(-np.inf, np.inf, space.shape, space.dtype) if is_real else space
