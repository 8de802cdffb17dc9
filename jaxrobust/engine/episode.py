"""One episode as pure functions: `begin`; `decide`, `respond` and `record` for each step; `finish`."""

import collections
import dataclasses
import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrobust.disturbances.protocol import Chain
from jaxrobust.disturbances.step import World
from jaxrobust.draws import Draws, is_key
from jaxrobust.errors import InputError, blaming
from jaxrobust.fields import named_fields, with_fields
from jaxrobust.measures import Measure, Transition, compensated_add
from jaxrobust.policies.policy import AnyPolicy, Percept
from jaxrobust.spaces import fit_action, is_finite, shapes_of, zero_action


class Ending(enum.IntEnum):
    """How an episode ended, as `rollout` reports it."""

    TERMINATED = 0
    TRUNCATED = 1
    INVALID = 2


RUNNING = -1
# Inside the engine, codes from INVALID up also say what was wrong.
INVALID_CAUSES = ("observation", "action", "reward")
_LARGEST_RECORDED = 256  # Elements. Larger parts of the state and info, such as maps, are left out.


@dataclasses.dataclass(frozen=True)
class Task:
    """What all episodes of a job share."""

    env: Any
    params: Any
    policy: AnyPolicy
    horizon: Any
    root: Any  # Of all draws but the policy's.
    policy_root: Any  # The same words. Kept apart, they show whether the policy samples.
    measures: Mapping[str, Measure]
    greatest: Chain  # Each of the disturbance's fields at its greatest over the rows.


class Row(NamedTuple):
    """What is particular to one episode."""

    episode: Any  # Chooses the random draws.
    disturbance: Chain
    switches: tuple[Any, ...]  # For each part of the disturbance. A baseline has them off.
    params: dict[str, Any]  # Environment parameters by name, which the disturbance takes as nominal.
    start: dict[str, Any]  # Fields of the first state by name.


class Tally(NamedTuple):
    """The part of an episode that must stand still once it has ended."""

    ending: jax.Array
    length: jax.Array
    total: jax.Array
    rounding: jax.Array  # What float32 has lost from the total.
    state: Any
    accumulators: dict[str, Any]
    diagnostics: dict[str, Any]


class Lane(NamedTuple):
    """An episode between two steps."""

    tally: Tally
    row: Row
    step: jax.Array  # Unlike the tally's length it runs on, so lanes that began together share it.
    over: jax.Array  # Terminated or truncated. Never read, it shows what an episode's length depends on.
    observation: Any
    memory: Any  # The policy's.
    memories: dict[str, Any]  # The disturbances'.
    last_action: Any
    last_reward: jax.Array


class Decision(NamedTuple):
    """All that is settled before the environment steps."""

    params: Any
    state: Any
    seen: Any
    action: Any
    applied_action: Any
    valid_action: Any
    memory: Any
    memories: dict[str, Any]
    diagnostics: dict[str, Any]
    disturbed: Any


class Response(NamedTuple):
    """The environment's answer to an action."""

    observation: Any
    state: Any
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: dict[str, Any]


def begin(task: Task, row: Row) -> Lane:
    world = _world(task, row, step=0, state=None, memories={})
    params = world.params
    observation, state = reset(task.env, world.draws.key("reset"), params, row.start)
    with blaming("The policy's init"):
        memory = task.policy.start(Draws(task.policy_root, row.episode).key("memory"))
    accumulators = {}
    for name, measure in task.measures.items():
        with blaming(f"The measure {name!r}"):
            accumulators[name] = measure.init(state, params)
    zero, step, action = jnp.zeros(()), jnp.int32(0), zero_action(task.env.action_space(params))
    tally = Tally(jnp.int32(RUNNING), step, zero, zero, state, accumulators, {})
    return Lane(tally, row, step, jnp.bool(False), observation, memory, {}, action, zero)


def reset(env: Any, key: jax.Array, params: Any, start: Mapping[str, Any]) -> tuple[Any, Any]:
    """The first observation and state, with the fields in `start` set."""
    with blaming("The environment's reset"):
        observation, state = env.reset_env(key, params)
        if start:
            state = with_fields(state, start, "state field")
            observation = env.observe(key, state, None, params)
    return observation, state


def reset_params(task: Task, row: Row) -> Any:
    """The parameters with which `begin` resets the environment."""
    return _world(task, row, step=0, state=None, memories={}).params


def decide(task: Task, lane: Lane) -> Decision:
    row, step = lane.row, lane.step
    world = _world(task, row, step, lane.tally.state, lane.memories)
    seen = world.disturb(row.disturbance, row.switches, "observation", lane.observation)
    with blaming(f"The policy, on an observation {shapes_of(seen)},"):
        percept = Percept(seen, lane.last_action, lane.last_reward, step)
        key = Draws(task.policy_root, row.episode, step).key("policy")
        action, memory, diagnostics = task.policy.act(lane.memory, percept, key)
        space = task.env.action_space(world.params)
        action, valid = fit_action(space, action)
    applied = world.disturb(row.disturbance, row.switches, "action", action)
    if applied is not action:
        valid &= fit_action(space, applied)[1]
    state = world.disturb(row.disturbance, row.switches, "state", lane.tally.state)
    return Decision(
        world.params, state, seen, action, applied, valid, memory, world.memories, diagnostics, world.passing
    )


def respond(task: Task, lane: Lane, decision: Decision) -> Response:
    # `step_env`, as `step` would pay for a reset on every step and hide the last observation.
    key = Draws(task.root, lane.row.episode, lane.step).key("step")
    with blaming("The environment's step"):
        observation, state, reward, terminated, info = task.env.step_env(
            key, decision.state, decision.applied_action, decision.params
        )
        truncated = task.env.is_truncated(state, decision.params) | info.get("truncated", False)
    flags = _scalar("terminated", terminated, bool), _scalar("truncated", truncated, bool)
    return Response(observation, state, _scalar("reward", reward, lane.tally.total.dtype), *flags, info)


def record(task: Task, lane: Lane, decision: Decision, response: Response) -> tuple[Lane, Transition]:
    tally, row = lane.tally, lane.row
    total, rounding = compensated_add(tally.total, tally.rounding, response.reward)
    length = lane.step + 1
    truncated = (response.truncated | (length >= task.horizon)) & ~response.terminated
    draws = Draws(task.root, row.episode, lane.step)
    world = World(
        task.env, decision.params, response.state, task.policy, draws, {**decision.memories}, task.greatest
    )
    told_reward = world.disturb(row.disturbance, row.switches, "reward", response.reward)
    step = Transition(
        length=length,
        seen=decision.seen,
        action=decision.action,
        applied_action=decision.applied_action,
        observation=response.observation,
        state=response.state,
        reward=response.reward,
        episode_return=total,
        terminated=response.terminated,
        truncated=truncated,
        info=response.info,
        params=decision.params,
        disturbed=decision.disturbed | world.passing,
    )
    accumulators = {}
    for name, measure in task.measures.items():
        with blaming(f"The measure {name!r}"):
            accumulators[name] = measure.update(tally.accumulators[name], step)
    diagnostics = {name: tally.diagnostics.get(name, 0) + x for name, x in decision.diagnostics.items()}
    tally = Tally(_ending(step, decision), length, total, rounding, step.state, accumulators, diagnostics)
    remembered = decision.memory, world.memories, step.action, told_reward
    return Lane(tally, row, length, step.terminated | truncated, step.observation, *remembered), step


def advance(task: Task, lane: Lane) -> tuple[Lane, Transition]:
    decision = decide(task, lane)
    return record(task, lane, decision, respond(task, lane, decision))


def finish(task: Task, lane: Lane) -> dict[str, jax.Array]:
    """An ended episode's columns. An invalid one has no return and is no success."""
    tally = lane.tally
    valid = tally.ending < Ending.INVALID.value
    columns = {
        "episode_return": jnp.where(valid, tally.total, jnp.nan),
        "length": tally.length,
        "ending": tally.ending,
    }
    extras = list(tally.diagnostics.items())
    for name, measure in task.measures.items():
        with blaming(f"The measure {name!r}"):
            value = measure.finish(tally.accumulators[name])
        extras += value.items() if isinstance(value, dict) else [(name, value)]
    for name, value in extras:
        if name in columns:
            raise InputError(f"Two columns would be named {name!r}. Give the measure another name.")
        columns[name] = jnp.asarray(value)
    if "success" in columns:
        columns["success"] &= valid
    return collections.OrderedDict(columns)


def describe(task: Task, lane: Lane) -> dict[str, Any]:
    """The step that `lane` is about to take, as a row of a trajectory."""
    return step_fields(lane, advance(task, lane)[1])


def step_fields(before: Lane, step: Transition) -> dict[str, Any]:
    signals = {"step": before.step, "observation": before.observation}
    signals |= {name: getattr(step, name) for name in ("seen", "action", "applied_action", "reward")}
    extras = {"state": before.tally.state, "next_state": step.state, "info": step.info}
    fields = collections.OrderedDict[str, Any]()  # JAX would sort a plain dict's keys.
    for name, value in (signals | {"next_observation": step.observation} | extras).items():
        for path, leaf in named_fields({name: value}).items():
            if name not in extras or (jnp.size(leaf) <= _LARGEST_RECORDED and not is_key(leaf)):
                fields[path] = leaf
    return fields


def _world(task: Task, row: Row, step: Any, state: Any, memories: dict[str, Any]) -> World:
    """The step's world. Parameters start from nominal each time, so that a factor never compounds."""
    params = with_fields(task.params, row.params, "parameter")
    draws = Draws(task.root, row.episode, step)
    world = World(task.env, params, state, task.policy, draws, {**memories}, task.greatest)
    world.params = world.disturb(row.disturbance, row.switches, "parameters", params)
    return world


def _ending(step: Transition, decision: Decision) -> jax.Array:
    invalid = Ending.INVALID.value
    ending = jnp.int32(RUNNING)
    for happened, code in [  # Later lines take precedence: they are the causes of the earlier ones.
        (step.truncated, Ending.TRUNCATED.value),
        (step.terminated, Ending.TERMINATED.value),
        (~jnp.isfinite(step.episode_return), invalid + INVALID_CAUSES.index("reward")),
        (~is_finite(step.observation), invalid + INVALID_CAUSES.index("observation")),
        (~decision.valid_action, invalid + INVALID_CAUSES.index("action")),
        (~is_finite(jax.tree.map(jnp.ravel, step.seen)), invalid + INVALID_CAUSES.index("observation")),
    ]:
        ending = jnp.where(happened, code, ending)
    return ending


def _scalar(name: str, value: Any, dtype: Any) -> jax.Array:
    value = jnp.asarray(value, dtype)
    if value.size != 1:
        raise InputError(f"The environment's {name} must be one number, not {shapes_of(value)}.")
    return value.reshape(())
