"""A disturbed gymnax environment, to train on."""

import dataclasses
from typing import Any

import jax
from flax import struct

from jaxrobust.core.aliases import Action, Array, Env, Memory, Observation, Params, Space, State
from jaxrobust.core.gymnax import environment
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine import episode
from jaxrobust.engine.episode import Lane, Task
from jaxrobust.engine.lanes import filled
from jaxrobust.engine.setup import Setup
from jaxrobust.training.learning import Lessons, row_of, told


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
    last: tuple[Action, Array]  # The action and the reward.


class Disturbed(environment.Environment[DisturbedState, Params]):
    """It resets and steps with the functions of an evaluation's episode, whose policy is the caller."""

    sets_starts = False  # A scenario can set them.

    def __init__(
        self, env: Env, disturbance: Any, scenario: Any, mapping: Any, params: Params, policy: Any
    ) -> None:
        setup = Setup.of(env, params, jax.random.key(0), inside="wrap")
        self.env, self._params = setup.adapter.env, setup.params
        self._lessons = Lessons(setup, disturbance, scenario, mapping, policy)
        self._task = self._lessons.task

    def reset_env(self, key: jax.Array, params: Params) -> tuple[Observation, DisturbedState]:
        root, row = self._lessons.draw(key)
        task = dataclasses.replace(self._task, params=params, root=root)
        state = _state(task, episode.begin(task, row), truncated=False)
        # Disturbances' memories take their form from a step, and start as zeros.
        state = filled(state, jax.eval_shape(self.step_env, key, state, task.policy.params, params)[1])
        return state.seen, state

    def step_env(
        self, key: jax.Array, state: DisturbedState, action: Action, params: Params
    ) -> tuple[Any, ...]:
        task = told(self._task, action)
        task = dataclasses.replace(task, params=params, root=state.root, horizon=params.max_steps_in_episode)
        lane = episode.begin(
            task, row_of(state.disturbance, state.drawn_params, {}), (state.observation, state.inner)
        )
        lane = lane._replace(step=state.time, memories=state.memories)
        lane = lane._replace(last_action=state.last[0], last_reward=state.last[1])
        decision = episode.decide(task, lane)
        response = episode.respond(task, lane, decision, key)
        lane, _ = episode.record(task, lane, decision, response)
        state = _state(task, lane, response.truncated)
        info = {**response.info, "true_observation": response.observation, "true_reward": response.reward}
        return state.seen, state, lane.last_reward, response.terminated, info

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


def _state(task: Task, lane: Lane, truncated: Array) -> DisturbedState:
    """The next step works out what was seen again, and only then keeps what that leaves in memory."""
    row, seen = lane.row, episode.perceive(task, lane)[1]
    shown = lane.tally.state, lane.observation, seen, truncated
    kept = row.params, row.disturbance, lane.memories, (lane.last_action, lane.last_reward)
    return DisturbedState(lane.step, *shown, task.root, *kept)
