"""Jobs whose environment steps on the host. All else in a step is the compiled loop's own functions."""

import contextlib
import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any, NoReturn, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.draws import Draws, is_key
from jaxrobust.engine import episode
from jaxrobust.engine.compiled import check_parameters_are_read
from jaxrobust.engine.episode import RUNNING, Decision, Lane, Response, Row, Task
from jaxrobust.engine.job import Job, Outcomes, Reader, Worker, devices, extent
from jaxrobust.engine.program import Leaves, TracedTask, filled, settled
from jaxrobust.engine.tracing import Code
from jaxrobust.errors import InputError
from jaxrobust.fields import named_fields

OUTCOME = "outcome:"  # Before the names of the outcomes among a step's fields.
_LANES_IN_A_BLOCK = 64  # Times over. Lanes stand idle while a block's last episodes end.


class Pool(Protocol):
    """Environments side by side. Arrays have a row for each lane, and only the `chosen` lanes move."""

    def reset(self, chosen: np.ndarray, seeds: np.ndarray, params: dict[str, np.ndarray]) -> Any:
        """The first observations."""

    def step(self, chosen: np.ndarray, actions: Any, params: dict[str, np.ndarray]) -> Response: ...


class HostJob(Job):
    """The environment must have these, besides gymnax's spaces:

    `width`: the number of lanes. `pool(count, params, info)`: a context that lends a `Pool`.
    `blank`: a `Response` of zeros. `parameters_read`: the names of those that it acts on.
    `identity`: plain values that tell it from other environments.
    """

    is_random = True  # There is no telling what the host draws.

    def __init__(self, task: Task, rows: Row, conditions: int, episodes: int) -> None:
        super().__init__(task, rows, conditions, episodes)
        for part in rows.disturbance.parts:
            if "state" in part.hooks():
                raise InputError(
                    f"{type(part).__name__} acts on the state, which a Gymnasium environment keeps to itself."
                )
        self.traced = TracedTask(dataclasses.replace(task, env=_StandIn(task.env)), self.row, _rehearse)
        check_parameters_are_read(self.traced.row_reads)
        self.policy_samples = self.traced.policy_samples
        self.width, self.capacity = task.env.width, task.env.width * _LANES_IN_A_BLOCK

    def identity(self) -> Any:
        jaxprs = [stage.code.jaxpr for stage in self.traced.program.stages]
        return self.task.env.identity, list(self.task.measures), self.traced.operands, jaxprs

    def worker(self, device: Any) -> Worker:
        return _Driver(self, device, describes=False).run

    def steps(self, conditions: slice, episodes: slice) -> Iterator[dict[str, np.ndarray]]:
        """Each also has the outcomes so far, for `take_outcomes`."""
        condition, number = (x.ravel() for x in np.mgrid[conditions, episodes])
        for rows, _, so_far, fields in _Driver(self, devices()[0], describes=True).play(conditions, episodes):
            step = {"condition": condition[rows], "episode": number[rows], **fields}
            step |= {OUTCOME + name: values for name, values in so_far.items()}
            yield {name: np.asarray(column)[rows >= 0] for name, column in step.items()}

    def outcomes(self) -> NoReturn:
        raise InputError("A Gymnasium environment steps on the host, so it cannot be traced. Use evaluate.")


def take_outcomes(steps: dict[str, np.ndarray]) -> Outcomes:
    """Move the outcomes out of the host's trajectories. Other trajectories have none.

    What the host draws may escape the seed, so only these outcomes are sure to be those of the steps.
    """
    so_far = {name.removeprefix(OUTCOME): steps.pop(name) for name in [*steps] if name.startswith(OUTCOME)}
    size = (len(np.unique(steps["condition"])), -1) if so_far else ()
    return {name: x[so_far["ending"] != RUNNING].reshape(size + x.shape[1:]) for name, x in so_far.items()}


def with_recorded(read: Reader, recorded: Outcomes) -> Reader:
    """`read`, with the `recorded` outcomes for each condition's first episodes."""

    def read_recorded(conditions: slice, episodes: slice) -> Outcomes:
        outcomes = dict(read(conditions, episodes))
        for name, values in recorded.items():
            first = values[conditions, episodes]
            outcomes[name] = np.concatenate([first, outcomes[name][:, first.shape[1] :]], axis=1)
        return outcomes

    return read_recorded


class _Driver:
    """Keeps the lanes filled with a block's rows. A block takes the whole pool, so blocks run in turn."""

    def __init__(self, job: HostJob, device: Any, describes: bool) -> None:
        self._job, traced, blank = job, job.traced, job.task.env.blank
        shared = jax.device_put(traced.operands[: traced.program.shared], device)
        self._open = _Mapped(traced, shared, _open, job.row)
        decision = traced.trace(_decide, traced.lane).output
        like = (traced.lane, decision), (np.False_, job.row, blank.observation), blank
        self._turn = _Mapped(traced, shared, functools.partial(_turn, describes), *like)
        self._info = [name for name, is_read in self._turn.reads()[-1].info.items() if is_read]
        self._idle = jax.device_put(jax.tree.map(functools.partial(_zeros, job.width), like), device)

    def run(
        self, conditions: slice, episodes: slice, stop: threading.Event, report: Callable[[int], None]
    ) -> Outcomes:
        size = extent(conditions, episodes)
        columns = self._job.traced.program.outcomes
        table = {name: np.zeros((size[0] * size[1], *x.shape), x.dtype) for name, x in columns.items()}
        with contextlib.closing(self.play(conditions, episodes)) as steps:
            for rows, ended, outcomes, _ in steps:
                if stop.is_set():
                    break
                if ended.any():
                    for name, values in outcomes.items():
                        table[name][rows[ended]] = np.asarray(values)[ended]
                    report(int(ended.sum()))
        return {name: x.reshape(size + x.shape[1:]) for name, x in table.items()}

    def play(self, conditions: slice, episodes: slice) -> Generator[Any, None, None]:
        """After each step: every lane's row (-1 if idle), whether it ended, its outcomes and its fields."""
        job, count = self._job, math.prod(extent(conditions, episodes))
        block, _ = job.block(conditions, episodes, count)
        carry, no_start, response = self._idle
        rows, begun = np.full(job.width, -1), 0
        with job.task.env.pool(min(count, job.width), job.task.params, self._info) as pool:
            while begun < count or (rows >= 0).any():
                following, start = rows.copy(), no_start
                if (free := np.flatnonzero(rows < 0)[: count - begun]).size:
                    following[free], begun = begun + np.arange(free.size), begun + free.size
                    start = self._start(pool, following != rows, block, following)
                carry, orders, outcomes, fields = self._turn(carry, start, response)
                running, valid, actions, params = jax.tree.map(np.asarray, orders)
                if (rows >= 0).any():
                    yield rows, (rows >= 0) & ~running, outcomes, fields
                rows = np.where(running, following, -1)
                # An invalid action ends the episode, and the environment never meets it.
                response = pool.step(running & valid, actions, params)

    def _start(self, pool: Pool, fresh: np.ndarray, block: Row, rows: np.ndarray) -> Any:
        row = jax.tree.map(lambda x: x[rows], block)
        return fresh, row, pool.reset(fresh, *jax.tree.map(np.asarray, self._open(row)))


class _Mapped:
    """`function(task, *arguments)` over all lanes. Equal computations compile once."""

    def __init__(self, task: TracedTask, shared: Leaves, function: Callable[..., Any], *like: Any) -> None:
        self._code, constants, self.output = task.trace(lambda task, values: function(task, *values), like)
        self._operands = jax.device_put(constants), shared
        self._inputs: Any = jax.tree.structure(like)
        self._outputs: Any = jax.tree.structure(self.output)

    def __call__(self, *arguments: Any) -> Any:
        return self._outputs.unflatten(_map(self._code, *self._operands, jax.tree.leaves(arguments)))

    def reads(self) -> Any:
        """The arguments, with whether it is read in place of each array."""
        flags = self._code.reads([True] * self._outputs.num_leaves)
        return self._inputs.unflatten(flags[-self._inputs.num_leaves :])


@functools.partial(jax.jit, static_argnums=0)
def _map(code: Code, constants: Leaves, shared: Leaves, lanes: Leaves) -> Leaves:
    return jax.vmap(lambda lane: code(constants, *shared, *lane))(lanes)


def _open(task: Task, row: Row) -> tuple[jax.Array, dict[str, jax.Array]]:
    """Consecutive seeds, as no two episodes may share one, and below 2³¹, as some simulators need."""
    seed = (Draws(task.root, 0).bits("reset") + row.episode) % np.uint32(2**31)
    return seed, _varying(task, episode.reset_params(task, row))


def _turn(describes: bool, task: Task, carry: tuple[Lane, Decision], start: Any, response: Response) -> Any:
    """All between two steps of the host, as one call: record the last, or begin anew, and decide the next."""
    (before, decision), (fresh, row, observation) = carry, start
    decision = decision._replace(params=task.params.replace(**decision.params))
    stepped, step = episode.record(task, before, decision, response)
    stepped = settled(before, stepped)
    first = filled(episode.begin(task, row)._replace(observation=observation), before)
    lane = jax.tree.map(functools.partial(jnp.where, fresh), first, stepped)
    decision = _decide(task, lane)
    orders = lane.tally.ending == RUNNING, decision.valid_action, decision.applied_action, decision.params
    fields = episode.step_fields(before, step) if describes else {}
    return (lane, decision), orders, episode.finish(task, stepped), fields


def _decide(task: Task, lane: Lane) -> Decision:
    decision = episode.decide(task, lane)
    return decision._replace(params=_varying(task, decision.params))


def _varying(task: Task, params: Any) -> dict[str, jax.Array]:
    """The parameters that a row or a disturbance has touched. Only these travel to the host."""
    nominal = named_fields(task.params)
    return {name: value for name, value in named_fields(params).items() if value is not nominal[name]}


def _rehearse(task: Task, lane: Lane) -> Any:
    """A step that is traced and never run. Its reward depends on all that the host's answer does."""
    decision = episode.decide(task, lane)
    read = [
        value for name, value in named_fields(decision.params).items() if name in task.env.parameters_read
    ]
    reward = sum(jnp.sum(x, dtype=float) for x in jax.tree.leaves([decision.applied_action, read]))
    response = jax.tree.map(jnp.asarray, task.env.blank)._replace(reward=reward)
    return episode.record(task, lane, decision, response)


class _StandIn:
    """The environment as `episode.begin` meets it. The real first observation is put in afterwards."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset_env(self, key: jax.Array, params: Any) -> tuple[Any, Any]:
        return self._env.blank.observation, self._env.blank.state


def _zeros(width: int, like: Any) -> Any:
    return (jnp if is_key(like) else np).zeros((width, *like.shape), like.dtype)
