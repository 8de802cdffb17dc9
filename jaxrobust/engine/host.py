"""Jobs whose environment steps on the host. All else in a step is the compiled loop's own functions."""

import functools
import math
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Array, Device, Leaves, Params, Tree
from jaxrobust.core.devices import devices
from jaxrobust.core.draws import Draws, is_key
from jaxrobust.core.effort import Effort, compiler_options
from jaxrobust.core.endings import RUNNING
from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import named_fields, whole_fields
from jaxrobust.core.measures import Transition
from jaxrobust.core.outcomes import Outcomes, extent
from jaxrobust.core.tracing import Code
from jaxrobust.engine import episode
from jaxrobust.engine.episode import Decision, Lane, Row, Task
from jaxrobust.engine.job import Job, Steps, Traces, Worker
from jaxrobust.engine.lanes import filled, settled
from jaxrobust.engine.traced import TracedTask
from jaxrobust.envs.protocol import Acts, HostAdapter, Pool, Response

_MOST_IN_A_BLOCK = 1 << 14  # Rows. Lanes stand idle while a block's last episodes end.


def _begin(task: Task, row: Row) -> Lane:
    """The real first observation is put in afterwards. This one depends on all that it does."""
    lane = episode.begin(task, row, task.adapter.first(task.params))
    read = _read(task, episode.reset_params(task, row), Acts.AT_RESET)
    return lane._replace(tally=lane.tally._replace(total=_sum_of(read)))


def _rehearse(task: Task, lane: Lane) -> tuple[Lane, Transition]:
    """A step that is traced and never run. Its reward depends on all that the host's answer does."""
    decision = episode.decide(task, lane)
    reward = _sum_of([decision.applied_action, decision.state, _read(task, decision.params, Acts.ON_STEPS)])
    response = jax.tree.map(jnp.asarray, _host(task).blank)._replace(reward=reward)
    return episode.record(task, lane, decision, response)


def _read(task: Task, params: Params, when: Acts) -> list[Array]:
    return [x for name, x in varying(task, params).items() if task.acts(name) is when]


def _sum_of(tree: Tree) -> Array:
    return sum((jnp.sum(x, dtype=float) for x in jax.tree.leaves(tree)), jnp.zeros(()))


class HostJob(Job):
    stages = _begin, _rehearse

    def __init__(self, task: Task, rows: Row, conditions: int, episodes: int, traces: Traces) -> None:
        self.host = host = _host(task)
        parts = rows.disturbance.parts
        changed = dict.fromkeys([*rows.params, *(name for part in parts for name in part.changed_parameters)])
        for name in changed:
            if (switch := host.switch_of(task.params, name)) and switch not in changed:
                raise InputError(
                    f"The episode reads {name!r} only once {switch!r} is changed, so alone it has no effect. "
                    f"Set {switch} with params=, or in the same disturbance.",
                    about=name,
                )
        super().__init__(task, rows, conditions, episodes, traces)

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.host.width

    @property
    def capacity(self) -> int:  # type: ignore[override]
        return _MOST_IN_A_BLOCK

    @property
    def processes(self) -> int:
        return max(self.host.workers(self.conditions * self.episodes, self._steps), 1)

    @property
    def least_block(self) -> int:
        return 1 if self.processes > 1 else self.width

    @property
    def _steps(self) -> int:
        return int(self.task.horizon)

    def identity(self) -> Any:
        jaxprs = [stage.code.jaxpr for stage in self.program.stages]
        return self.host.identity, list(self.task.measures), self.traced.operands, jaxprs

    def worker(self, device: Device) -> Worker:
        self.host.expect(self.conditions * self.episodes, self._steps)
        with self.task.call.settings():
            return _Driver(self, device, describes=False).run

    def _play(self, conditions: slice, episodes: slice, outcomes: Outcomes) -> Iterator[Steps]:
        condition, number = (x.ravel() for x in np.mgrid[conditions, episodes])
        driver = _Driver(self, devices()[0], describes=True)
        for rows, _, fields in driver.play(conditions, episodes, outcomes, threading.Event()):
            step = {"condition": condition[rows], "episode": number[rows], **fields}
            yield {name: np.asarray(column)[rows >= 0] for name, column in step.items()}


class _Driver:
    """Keeps a pool's lanes filled with a block's rows."""

    def __init__(self, job: HostJob, device: Device, describes: bool) -> None:
        self._job, traced, blank = job, job.traced, job.host.blank
        shared = jax.device_put(traced.operands[: traced.program.shared], device)
        self._open = _Mapped(traced, shared, _open, job.row)
        decision = traced.trace(_decide, traced.lane).output
        like = (traced.lane, decision), (np.False_, job.row, (blank.observation, blank.state)), blank
        self._turn = _Mapped(traced, shared, functools.partial(_turn, describes), *like)
        self._info = [name for name, is_read in self._turn.reads()[-1].info.items() if is_read]
        carry, *answers = jax.tree.map(functools.partial(_zeros, job.width), like)
        # Like the host's own answers they are not committed to it, or JAX would compile for each mixture.
        with jax.default_device(device):
            self._idle = jax.device_put(carry, device), *jax.device_put(answers)

    def run(
        self, conditions: slice, episodes: slice, stop: threading.Event, report: Callable[[int], None]
    ) -> Outcomes:
        outcomes = self._job.zeros(conditions, episodes)
        for _, ended, _ in self.play(conditions, episodes, outcomes, stop):
            if ended:
                report(ended)
        return outcomes

    def play(
        self, conditions: slice, episodes: slice, table: Outcomes, stop: threading.Event
    ) -> Generator[Any, None, None]:
        """Fills `table`. Each step gives every lane's row (-1 if idle), how many ended, and the fields."""
        job, count = self._job, math.prod(extent(conditions, episodes))
        block, _ = job.block(conditions, episodes, count)
        carry, no_start, response = self._idle
        rows, begun = np.full(job.width, -1), 0
        with job.host.pool(job.task.params, self._info, stop) as pool:
            while (begun < count or (rows >= 0).any()) and not stop.is_set():
                following, start = rows.copy(), no_start
                if (free := np.flatnonzero(rows[: pool.lanes()] < 0)[: count - begun]).size:
                    following[free], begun = begun + np.arange(free.size), begun + free.size
                    start = self._start(pool, following != rows, block, following)
                carry, orders, outcomes, fields = self._turn(carry, start, response)
                running, valid, actions, params, state = jax.tree.map(np.asarray, orders)
                if (rows >= 0).any():
                    ended = np.flatnonzero((rows >= 0) & ~running)
                    for name, values in outcomes.items() if ended.size else ():
                        table[name][np.divmod(rows[ended], table[name].shape[1])] = np.asarray(values)[ended]
                    yield rows, ended.size, fields
                rows = np.where(running, following, -1)
                # An invalid action ends the episode, and the environment never meets it.
                response = pool.step(running & valid, actions, params, state)

    def _start(self, pool: Pool, fresh: np.ndarray, block: Row, rows: np.ndarray) -> Any:
        row = jax.tree.map(lambda x: x[rows], block)
        seeds, params = jax.tree.map(np.asarray, self._open(row))
        return fresh, row, pool.reset(fresh, seeds, params, row.start)


class _Mapped:
    """`function(task, *arguments)` over all lanes. Equal computations compile once."""

    def __init__(self, task: TracedTask, shared: Leaves, function: Callable[..., Any], *like: Any) -> None:
        self._code, constants, self.output = task.trace(lambda task, values: function(task, *values), like)
        self._operands = jax.device_put(constants), shared
        self._map = _compiled_map(shared[0].device.platform)
        self._inputs: Any = jax.tree.structure(like)
        self._outputs: Any = jax.tree.structure(self.output)

    def __call__(self, *arguments: Any) -> Any:
        return self._outputs.unflatten(self._map(self._code, *self._operands, jax.tree.leaves(arguments)))

    def reads(self) -> Any:
        """The arguments, with whether it is read in place of each array."""
        flags = self._code.reads([True] * self._outputs.num_leaves)
        return self._inputs.unflatten(flags[-self._inputs.num_leaves :])


def _map(code: Code, constants: Leaves, shared: Leaves, lanes: Leaves) -> Leaves:
    return jax.vmap(lambda lane: code(constants, *shared, *lane))(lanes)


@functools.cache
def _compiled_map(platform: str) -> Callable[..., Leaves]:
    return jax.jit(_map, static_argnums=0, compiler_options=compiler_options(platform, Effort.SOME))


def _open(task: Task, row: Row) -> tuple[jax.Array, dict[str, jax.Array]]:
    """Consecutive seeds, as no two episodes may share one, and below 2³¹, as some simulators need."""
    seed = (Draws(task.root, 0).bits("reset") + row.episode) % np.uint32(2**31)
    return seed, varying(task, episode.reset_params(task, row))


def _turn(describes: bool, task: Task, carry: tuple[Lane, Decision], start: Any, response: Response) -> Any:
    """All between two steps of the host, as one call: record the last, or begin anew, and decide the next."""
    (before, decision), (fresh, row, reset) = carry, start
    decision = decision._replace(params=task.params.replace(**decision.params))
    stepped, step = episode.record(task, before, decision, response)
    stepped = settled(before, stepped)
    first = filled(episode.begin(task, row, reset), before)
    lane = jax.tree.map(functools.partial(jnp.where, fresh), first, stepped)
    decision = _decide(task, lane)
    orders = (
        lane.tally.ending == RUNNING,
        decision.valid_action,
        decision.applied_action,
        decision.params,
        decision.state,
    )
    fields = episode.step_fields(before, step) if describes else {}
    return (lane, decision), orders, episode.finish(task, stepped), fields


def _decide(task: Task, lane: Lane) -> Decision:
    decision = episode.decide(task, lane)
    return decision._replace(params=varying(task, decision.params))


def varying(task: Task, params: Params) -> dict[str, jax.Array]:
    """The parameters that a row or a disturbance has touched. Only these travel to the host."""
    nominal = named_fields(task.params)
    return {name: value for name, value in whole_fields(params).items() if value is not nominal[name]}


def _host(task: Task) -> HostAdapter:
    return cast(HostAdapter, task.adapter)


def _zeros(width: int, like: Any) -> Any:
    return (jnp if is_key(like) else np).zeros((width, *like.shape), like.dtype)
