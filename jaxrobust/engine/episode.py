"""One episode as pure functions: `begin`; `decide`, `respond` and `record` for each step; `finish`."""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxrobust.core.aliases import Accumulator, Action, Array, Memory, Observation, Params, State
from jaxrobust.core.calls import Call
from jaxrobust.core.courses import COURSE, extended
from jaxrobust.core.draws import Draws, is_key
from jaxrobust.core.endings import INVALID_CAUSES, RUNNING, Ending
from jaxrobust.core.errors import InputError, blaming, expecting
from jaxrobust.core.fields import is_array, named_fields, with_fields
from jaxrobust.core.measures import Measure, Transition, compensated_add
from jaxrobust.core.spaces import fit_action, is_finite, is_pushed_out, shapes_of, zeros_of
from jaxrobust.disturbances.hooks import Hooks
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.disturbances.step import World
from jaxrobust.envs.protocol import Acts, Adapter, Response
from jaxrobust.policies.policy import AnyPolicy, Percept
from jaxrobust.policies.situation import acting_in

ACTING = "_acting"  # A recorded field that only videos show.
_FRAMES = "frames"  # Among the disturbances' memories: those of a stack, as the policy saw them.
_LARGEST_RECORDED = 256  # Elements. Larger parts of the state and info, such as maps, are left out.


@dataclasses.dataclass(frozen=True)
class Task:
    """What all episodes of a job share."""

    call: Call
    adapter: Adapter
    params: Params
    policy: AnyPolicy
    horizon: Array
    root: Array  # Of all draws but the policy's.
    policy_root: Array  # The same words. Kept apart, they show whether the policy samples.
    measures: Mapping[str, Measure]
    greatest: Chain  # Each of the disturbance's fields at its greatest over the rows.
    followed: int | None  # If episodes keep a digest of their course: how many parts are a scenario's.
    acts: Callable[[str], Acts]  # When a parameter does. It holds the values of `params`, which are traced.
    usual_rows: int | None  # As the setup's.


class Row(NamedTuple):
    """What is particular to one episode."""

    episode: Array  # Chooses the random draws.
    disturbance: Chain
    switches: tuple[Array, ...]  # For each part of the disturbance. A baseline has them off.
    params: dict[str, Array]  # Environment parameters by name, which the disturbance takes as nominal.
    start: dict[str, Array]  # Fields of the first state by name.


class Tally(NamedTuple):
    """The part of an episode that must stand still once it has ended."""

    ending: jax.Array
    length: jax.Array
    total: jax.Array
    rounding: jax.Array  # What float32 has lost from the total.
    state: State
    accumulators: dict[str, Accumulator]
    diagnostics: dict[str, Array]
    course: jax.Array | None


class Lane(NamedTuple):
    """An episode between two steps."""

    tally: Tally
    row: Row
    step: jax.Array  # Unlike the tally's length it runs on, so lanes that began together share it.
    over: jax.Array  # Terminated or truncated. Never read, it shows what an episode's length depends on.
    observation: Observation
    memory: Memory  # The policy's.
    memories: dict[str, Memory]  # The disturbances'.
    last_action: Action
    last_reward: jax.Array


class Decision(NamedTuple):
    """All that is settled before the environment steps."""

    params: Params
    state: State
    seen: Observation
    action: Action
    applied_action: Action
    valid_action: Array
    memory: Memory
    memories: dict[str, Memory]
    diagnostics: dict[str, Array]
    disturbed: Array
    acting: Array
    has_strength: Array
    saturates: Array  # Whether a disturbance took the action outside the action space.


def begin(task: Task, row: Row, first: tuple[Observation, State] | None = None) -> Lane:
    """`first` stands in for the environment's reset."""
    world = _world(task, row)
    params = world.params
    observation, state = first or task.adapter.pure("the compiled loop").reset(
        world.draws.key("reset"), params, row.start
    )
    with blaming("The policy's init"):
        memory = task.policy.start(Draws(task.policy_root, row.episode).key("memory"))
    accumulators = {}
    for name, measure in task.measures.items():
        with blaming(f"The measure {name!r}"):
            accumulators[name] = measure.init(state, params)
    zero, step, action = jnp.zeros(()), jnp.int32(0), zeros_of(task.adapter.action_space(params))
    tally = Tally(
        jnp.int32(RUNNING),
        step,
        zero,
        zero,
        state,
        accumulators,
        {},
        None if task.followed is None else jnp.uint32(0),
    )
    return Lane(tally, row, step, jnp.bool(False), observation, memory, {}, action, zero)


def reset_params(task: Task, row: Row) -> Params:
    """The parameters with which `begin` resets the environment."""
    return _world(task, row).params


def perceive(task: Task, lane: Lane) -> tuple[World, Observation]:
    """This step's world, and the observation as the policy gets it."""
    world = _world(task, lane.row, lane)
    hooks, frames = _hooks(task, lane.row), task.adapter.frames
    if frames is None or not any("observation" in part.hooks() for part in hooks.chain.parts):
        return world, hooks(world, "observation", lane.observation)
    show = frames.showing(world.memories.get(_FRAMES), lane.step == 0, lane.observation)
    world.whole = lambda frame: show(frame)[0]
    seen, world.memories[_FRAMES] = show(hooks(world, "observation", frames.newest(lane.observation)))
    return world, seen


def act(task: Task, lane: Lane, seen: Observation) -> tuple[Action, Memory, dict[str, Array]]:
    """The policy's part of a step."""
    situation = acting_in(task.adapter, task.params, lane.tally.state, lane.tally.ending == RUNNING)
    with blaming(f"The policy, on an observation {shapes_of(seen)},"), situation:
        key = Draws(task.policy_root, lane.row.episode, lane.step).key("policy")
        return task.policy.act(lane.memory, _percept(lane, seen), key)


def decide(task: Task, lane: Lane) -> Decision:
    world, seen = perceive(task, lane)
    action, memory, diagnostics = act(task, lane, seen)
    with blaming("The policy's action"):
        space, disturbed = task.adapter.action_space(world.params), _hooks(task, lane.row)
        action, valid = fit_action(space, action)
    applied = disturbed(world, "action", action)
    if applied is not action:
        valid &= fit_action(space, applied)[1]
    state = disturbed(world, "state", lane.tally.state)
    saturates = applied is not action and task.followed is not None and is_pushed_out(space, action, applied)
    flags = world.passing, world.acting, world.has_strength, saturates
    return Decision(
        world.params, state, seen, action, applied, valid, memory, world.memories, diagnostics, *flags
    )


def respond(task: Task, lane: Lane, decision: Decision, key: jax.Array | None = None) -> Response:
    key = Draws(task.root, lane.row.episode, lane.step).key("step") if key is None else key
    adapter = task.adapter.pure("the compiled loop")
    state = adapter.idled(decision.state, lane.tally.ending != RUNNING) if adapter.kernels else decision.state
    answer = adapter.step(key, state, decision.applied_action, decision.params)
    terminated, truncated = _scalar("terminated", answer.terminated, bool), answer.truncated
    if truncated is None:  # Its one flag is also raised at the time limit.
        terminated, truncated = terminated & (lane.step + 1 < task.horizon), False
    return answer._replace(
        terminated=terminated,
        truncated=_scalar("truncated", truncated, bool),
        reward=_scalar("reward", answer.reward, lane.tally.total.dtype),
    )


def record(task: Task, lane: Lane, decision: Decision, response: Response) -> tuple[Lane, Transition]:
    tally, row = lane.tally, lane.row
    total, rounding = compensated_add(tally.total, tally.rounding, response.reward)
    length = lane.step + 1
    truncated = ((length >= _horizon(task, decision.params)) | response.truncated) & ~response.terminated
    draws = Draws(task.root, row.episode, lane.step)
    world = World(task.adapter, decision.params, response.state, task.policy, draws, {**decision.memories})
    told_reward = _hooks(task, row)(world, "reward", response.reward)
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
        info=task.adapter.entries(response.info),
        params=decision.params,
        disturbed=decision.disturbed | world.passing,
        acting=decision.acting | world.acting,
    )
    accumulators = {}
    for name, measure in task.measures.items():
        with blaming(f"The measure {name!r}"):
            accumulators[name] = measure.update(tally.accumulators[name], step)
    diagnostics = {name: tally.diagnostics.get(name, 0) + x for name, x in decision.diagnostics.items()}
    signals, has_strength = (step.observation, step.action), decision.has_strength | world.has_strength
    flags = has_strength, decision.saturates
    course = None if tally.course is None else extended(tally.course, signals, step.reward, *flags)
    tally = Tally(
        _ending(step, decision), length, total, rounding, step.state, accumulators, diagnostics, course
    )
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
    return collections.OrderedDict(columns | ({} if tally.course is None else {COURSE: tally.course}))


def step_fields(before: Lane, step: Transition) -> dict[str, Array]:
    """The step as a row of a trajectory."""
    signals = {"step": before.step, "observation": before.observation}
    signals |= {name: getattr(step, name) for name in ("seen", "action", "applied_action", "reward")}
    extras = {"state": before.tally.state, "next_state": step.state, "info": step.info}
    fields = collections.OrderedDict[str, Any]()  # JAX would sort a plain dict's keys.
    for name, value in (signals | {"next_observation": step.observation} | extras).items():
        for path, leaf in named_fields({name: value}).items():
            if name not in extras or (
                is_array(leaf)
                and np.size(leaf) <= _LARGEST_RECORDED
                and not is_key(leaf)
                and "._hidden." not in path
            ):
                fields[path] = leaf
    fields[ACTING] = step.acting
    return fields


def _percept(lane: Lane, observation: Observation) -> Percept:
    return Percept(observation, lane.last_action, lane.last_reward, lane.step)


def _world(task: Task, row: Row, lane: Lane | None = None) -> World:
    """A step's world, or the reset's. Parameters start from nominal, so that a factor never compounds."""
    params = with_fields(task.params, row.params, "parameter")
    draws = Draws(task.root, row.episode, 0 if lane is None else lane.step)
    world = World(task.adapter, params, None, task.policy, draws, {})
    if lane is not None:
        world.state, world.memories = lane.tally.state, {**lane.memories}
        world.policy_memory, world.percept = lane.memory, _percept(lane, lane.observation)
    world.params = _hooks(task, row)(world, "parameters", params)
    return world


def _horizon(task: Task, params: Params) -> Array:
    """A changed parameter may bring another time limit with it. That holds, unless the task is cut short."""
    limits: list[Array] = [getattr(each, "max_steps_in_episode", None) for each in (task.params, params)]
    nominal, own = limits
    return task.horizon if own is nominal else jnp.where(task.horizon < nominal, task.horizon, own)


def _hooks(task: Task, row: Row) -> Hooks:
    return Hooks(row.disturbance, row.switches, task.greatest, task.followed)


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


def _scalar(name: str, value: Array, dtype: DTypeLike) -> jax.Array:
    value = jnp.asarray(value, dtype)
    with expecting(lambda: f"The environment's {name} must be one number, not {shapes_of(value)}."):
        chex.assert_size(value, 1)
    return value.reshape(())
