"""A disturbed gymnax environment, to train on."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment

from jaxrobust.core.aliases import Action, Array, Env, Memory, Observation, Params, Space, State
from jaxrobust.core.draws import root_of
from jaxrobust.core.errors import InputError
from jaxrobust.core.spaces import zeros_of
from jaxrobust.disturbances.conditions import as_conditions
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine import episode
from jaxrobust.engine.binding import Binding
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.episode import Lane, Row, Task
from jaxrobust.engine.lanes import filled
from jaxrobust.engine.setup import Setup
from jaxrobust.policies.policy import MemoryPolicy, Percept


def wrap(
    env: Env,
    disturbance: Any = None,
    *,
    scenario: Any = None,
    mapping: Mapping[str, str] | None = None,
    params: Params = None,
) -> "Disturbed":
    """`env` under a disturbance, and under a scenario that is drawn anew at every reset.

    The agent gets the disturbed observation and reward. `info` has `true_observation` and `true_reward`.
    """
    return Disturbed(env, disturbance, scenario, mapping, params)


@struct.dataclass
class DisturbedState(environment.EnvState):
    """What the next step needs of the engine's `Lane`."""

    time: Array
    inner: State  # The wrapped environment's.
    observation: Observation  # The true one.
    seen: Observation
    truncated: Array
    root: Array  # Of this episode's draws.
    drawn_params: dict[str, Array]
    disturbance: Chain  # With this episode's drawn strengths.
    memories: dict[str, Memory]


class Disturbed(environment.Environment[DisturbedState, Params]):
    """It resets and steps with the functions of an evaluation's episode, whose policy is the caller."""

    sets_starts = False  # A scenario can set them.

    def __init__(self, env: Env, disturbance: Any, scenario: Any, mapping: Any, params: Params) -> None:
        if len(conditions := as_conditions(disturbance)) > 1:
            raise InputError("wrap takes one disturbance or chain. To vary its strength, use a scenario.")
        setup = Setup.of(env, params, key := jax.random.key(0), inside="wrap")
        self.env, self._params, self._chain = setup.adapter.env, setup.params, conditions[0]
        self._binding = None if scenario is None else Binding(scenario, setup.adapter, setup.params, mapping)
        # Tracing an evaluation refuses all that `evaluate` would, such as a parameter that is never read.
        learner = MemoryPolicy(_forget, _obey, zeros_of(self.action_space()))
        setup.jobs(learner, conditions, self._cases(key, 1024))
        greatest = Chain((self._binding.bounds.parts if self._binding else ()) + self._chain.parts)
        self._task = dataclasses.replace(setup.task(learner, greatest), measures={})

    def reset_env(self, key: jax.Array, params: Params) -> tuple[Observation, DisturbedState]:
        scenario_key, episode_key = jax.random.split(key)
        cases = self._cases(scenario_key, 1)
        drawn, start = jax.tree.map(lambda x: x[0], (cases.params, cases.start))
        chain = Chain(jax.tree.map(lambda x: x[0, 0], cases.disturbance).parts + self._chain.parts)
        task = dataclasses.replace(self._task, params=params, root=root_of(episode_key))
        state = _state(task, episode.begin(task, _row(chain, drawn, start)), truncated=False)
        # Disturbances' memories take their form from a step, and start as zeros.
        state = filled(state, jax.eval_shape(self.step_env, key, state, task.policy.params, params)[1])
        return state.seen, state

    def step_env(
        self, key: jax.Array, state: DisturbedState, action: Action, params: Params
    ) -> tuple[Any, ...]:
        changes = {"policy": self._task.policy.replace(params=action), "horizon": params.max_steps_in_episode}
        task = dataclasses.replace(self._task, params=params, root=state.root, **changes)
        lane = episode.begin(
            task, _row(state.disturbance, state.drawn_params, {}), (state.observation, state.inner)
        )
        lane = lane._replace(step=state.time, memories=state.memories)
        decision = episode.decide(task, lane)
        response = episode.respond(task, lane, decision, key)
        lane, _ = episode.record(task, lane, decision, response)
        state = _state(task, lane, response.truncated)
        info = {**response.info, "true_observation": response.observation, "true_reward": response.reward}
        return state.seen, state, lane.last_reward, response.terminated, info

    def _cases(self, key: jax.Array, count: int) -> Cases:
        return self._binding.draw(Cases.of(count), key) if self._binding else Cases.of(count)

    def get_obs(self, state: DisturbedState, params: Params = None, key: Any = None) -> Any:
        return state.seen

    def is_truncated(self, state: DisturbedState, params: Params) -> jax.Array:
        return state.truncated | (state.time >= params.max_steps_in_episode)

    @property
    def name(self) -> str:
        return self._task.adapter.name

    @property
    def default_params(self) -> Params:
        return self._params

    @property
    def num_actions(self) -> int:
        return self.env.num_actions

    def action_space(self, params: Params = None) -> Space:
        return self.env.action_space(self._params if params is None else params)

    def observation_space(self, params: Params = None) -> Space:
        return self.env.observation_space(self._params if params is None else params)


def _row(chain: Chain, params: dict[str, Array], start: dict[str, Array]) -> Row:
    return Row(0, jax.tree.map(jnp.asarray, chain), (True,) * len(chain.parts), params, start)


def _state(task: Task, lane: Lane, truncated: Array) -> DisturbedState:
    """The next step works out what was seen again, and only then keeps what that leaves in memory."""
    row, seen = lane.row, episode.perceive(task, lane)[1]
    shown = lane.tally.state, lane.observation, seen, truncated
    return DisturbedState(lane.step, *shown, task.root, row.params, row.disturbance, lane.memories)


def _forget(action: Action, key: jax.Array) -> None:
    return None


def _obey(action: Action, memory: None, percept: Percept, key: jax.Array) -> tuple[Any, ...]:
    """Stands in for a learner, which reads its rewards."""
    return action, memory, {"told": percept.last_reward}
