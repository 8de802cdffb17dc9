"""What the engine and the studies know of an environment. An adapter declares it, and nobody else guesses."""

import abc
import contextlib
import enum
import functools
import operator
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Action, Array, Env, Info, Observation, Params, Space, State
from jaxrobust.core.calls import Call
from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import named_fields, with_fields
from jaxrobust.core.frames import Frames
from jaxrobust.core.measures import Measure, Transition
from jaxrobust.core.spaces import draw_from, zeros_of
from jaxrobust.core.tracing import trace
from jaxrobust.envs.simulated import Kernel
from jaxrobust.envs.simulations import Simulation

Fields = dict[str, np.ndarray]  # Of the state or the parameters, by name.
_DEAR_MICROSECONDS = 10
_EXAMPLES = 6  # Episodes, and steps of each.


class Response(NamedTuple):
    """The environment's answer to an action."""

    observation: Observation
    state: State
    reward: Array
    terminated: Array
    truncated: Any  # None if `terminated` stands for both, as in gymnax's older step.
    info: Info


class Revised(Exception):
    """An adapter has learned something that outdates the episodes run so far. The study starts again."""


class Acts(enum.Enum):
    """When a parameter has its effect."""

    NEVER = enum.auto()
    AT_RESET = enum.auto()  # So changing it later in an episode does nothing.
    ON_ENDING = enum.auto()  # A rule of the task: it decides when an episode ends, and not its course.
    ON_STEPS = enum.auto()


class Adapter(abc.ABC):
    """One environment. Subclass `PureAdapter` or `HostAdapter`."""

    env: Env  # What `make` returns, and what a disturbance finds as `step.world.env`.
    name: str
    default_params: Params
    arguments: Mapping[str, Any] = {}  # What it was made with, as far as that shows.

    traces: ClassVar[bool]  # Whether JAX can trace it, as `rollout`, `wrap` and `train` need.
    shows_state = False  # Whether disturbances can push its state, and measures read it.
    sets_starts = False
    renders = False
    simulation: Simulation | None = None
    frames: Frames | None = None  # If its observation is a stack of them.
    is_ordered = False  # Whether its episodes depend on those before them, so that none can be paired.
    normalises = False  # Whether a wrapper has standardised its observations, as an agent's own would.
    wrappers: Sequence[str] = ()  # The names of their classes.
    unaudited: Mapping[str, str] = {}  # Parameters that are no part of the task, each with the reason.

    success: Callable[[Transition], Array] | None = None  # The default for `success=`.
    worse = "lower"  # Or "higher", if its reward is a cost.
    start_fields: Sequence[str] = ()  # What the columns of a plain array of starts mean.

    @abc.abstractmethod
    def observation_space(self, params: Params) -> Space: ...

    @abc.abstractmethod
    def action_space(self, params: Params) -> Space: ...

    @abc.abstractmethod
    def first(self, params: Params, call: Call | None = None) -> tuple[Observation, State]:
        """The shapes and dtypes of what a reset gives."""

    @abc.abstractmethod
    def acts(self, params: Params, name: str, call: Call | None = None) -> Acts:
        """When the parameter does. Its parameters are the leaves of `params`, by their dotted names."""

    @property
    def is_dear(self) -> bool:
        """Whether a step takes so long that a search should spare them."""
        return not self.traces or bool(self.simulation and self.simulation.microseconds > _DEAR_MICROSECONDS)

    @abc.abstractmethod
    def examples(self) -> list[Observation]:
        """A few real observations, in NumPy."""

    def action_mask(self, state: State, params: Params) -> Array | None:
        """Which discrete choices are allowed, if it says so."""
        return None

    def completed(self, params: Params) -> Params:
        """Parameters that a user has made, with whatever is derived from them."""
        return params

    def time_step(self, params: Params) -> Array | None:
        """Seconds per step."""
        return None

    def measures(self, params: Params) -> dict[str, Measure]:
        """Metrics for every evaluation."""
        return {}

    def starts(self, params: Params) -> tuple[Fields, np.ndarray] | None:
        """Every start and its probability, if it has a list of them."""
        return None

    def check_starts(self, fields: Fields, params: Params) -> None:  # noqa: B027
        """Refuse starts that it cannot be in."""

    def scenery(self, params: Params) -> dict[str, np.ndarray]:
        """What lies behind a map of its starts. A result keeps it, and so can draw that map when loaded."""
        return {}

    def step_columns(self, steps: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """More columns for recorded steps, from what the compiled loop does not hold."""
        return {}

    def entries(self, info: Info) -> Info:
        """A step's `info`, as measures read it."""
        return info

    def running(self) -> contextlib.AbstractContextManager[None]:
        """A study runs inside. Whatever is started for it ends with it."""
        return contextlib.nullcontext()

    @property
    def learned(self) -> dict[str, Any]:
        """In JSON's types, what running it has shown that its trials had not."""
        return {}

    def adopt(self, learned: Mapping[str, Any]) -> None:  # noqa: B027
        """Take up what an earlier run of the same study `learned`. If that is news, raise `Revised`."""

    def pure(self, user: str) -> "PureAdapter":
        """Itself, for a `user` that needs to trace it."""
        raise InputError(f"{self.name} steps on the host, so it cannot be traced, as {user} needs.")

    def for_callers(self, user: str) -> "PureAdapter":
        """The form that goes into a caller's own program, as `rollout` and `wrap` do."""
        return self.pure(user)


class PureAdapter(Adapter):
    """An environment whose reset and step are pure JAX functions of one episode."""

    traces = shows_state = sets_starts = True
    # The simulators outside the program that it calls out to. They skip the lanes that are `idled`.
    kernels: Sequence[Kernel] = ()

    @abc.abstractmethod
    def reset(self, key: jax.Array, params: Params, start: Mapping[str, Array]) -> tuple[Observation, State]:
        """The first observation and state, with the state's fields in `start` set."""

    @abc.abstractmethod
    def step(self, key: jax.Array, state: State, action: Action, params: Params) -> Response:
        """With no automatic reset."""

    def idled(self, state: State, has_ended: Array) -> State:
        """The state, marked so that a step whose result nobody reads can be skipped."""
        return state

    def draw(self, params: Params, states: State, shown: Sequence[int]) -> Iterable[np.ndarray]:
        """If it `renders`: a picture of each `shown` step of an episode, whose `states` are stacked."""
        raise NotImplementedError

    def pure(self, user: str) -> "PureAdapter":
        return self

    def first(self, params: Params, call: Call | None = None) -> tuple[Observation, State]:
        return trace(lambda: self.reset(jax.random.key(0), params, {}), call=call).output

    def examples(self) -> list[Observation]:
        """Those of random actions, or only the first ones if steps are a simulator's."""
        params, space = self.default_params, self.action_space(self.default_params)

        def step(state: State, key: jax.Array) -> tuple[State, Observation]:
            action = draw_from(space, zeros_of(space), functools.partial(jax.random.uniform, key))
            response = self.step(key, state, action, params)
            return jax.tree.map(
                lambda new, old: new.astype(old.dtype), response.state, state
            ), response.observation

        def episode(key: jax.Array) -> Observation:
            observation, state = jax.tree.map(jnp.asarray, self.reset(key, params, {}))
            if self.simulation:
                return jax.tree.map(lambda x: x[None], observation)
            return jax.lax.scan(step, state, jax.random.split(key, _EXAMPLES))[1]

        found = jax.device_get(jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), _EXAMPLES)))
        places = np.ndindex(jax.tree.leaves(found)[0].shape[:2])
        return [jax.tree.map(operator.itemgetter(place), found) for place in places]

    def acts(self, params: Params, name: str, call: Call | None = None) -> Acts:
        def reset_and_step(value: Array, state: State, action: Action) -> list[list[Array]]:
            changed, key = with_fields(params, {name: value}, "parameter"), jax.random.key(0)
            after = self.step(key, state, action, changed)
            # A flag in the state may only record the ending.
            numbers = [x for x in jax.tree.leaves(after.state) if jax.typeof(x).dtype != np.dtype(bool)]
            endings, others = [after.terminated, after.truncated], [after.reward, after.state, after.info]
            parts = self.reset(key, changed, {}), [after.observation, numbers], endings, others
            return [jax.tree.leaves(part) for part in parts]

        state = self.first(params, call)[1]
        action = jax.eval_shape(lambda: zeros_of(self.action_space(params)))
        code, _, parts = trace(reset_and_step, named_fields(params)[name], state, action, call=call)
        part_of = np.repeat(range(len(parts)), list(map(len, parts)))
        start, course, ending, other = (code.reads((part_of == i).tolist())[0] for i in range(len(parts)))
        if ending and not (start or course):
            return Acts.ON_ENDING
        return Acts.ON_STEPS if course or ending or other else Acts.AT_RESET if start else Acts.NEVER


class Pool(Protocol):
    """Environments side by side. Arrays have a row for each lane, and only the `chosen` lanes move."""

    def lanes(self) -> int:
        """Asked before each step: how many of the first lanes may have an episode."""

    def reset(
        self, chosen: np.ndarray, seeds: np.ndarray, params: Fields, start: Fields
    ) -> tuple[Observation, State]: ...

    def step(self, chosen: np.ndarray, actions: Action, params: Fields, state: State) -> Response:
        """`state` is the last one, or what a disturbance has made of it."""


class HostAdapter(Adapter):
    """An environment that steps in Python or in a simulator's own code, many episodes at a time."""

    traces = False
    width: int  # The most lanes in a pool.
    blank: Response  # One lane's, in zeros.
    identity: Any  # Plain values that tell it from other environments, as far as that shows.

    @abc.abstractmethod
    def pool(
        self, params: Params, info: Sequence[str], stop: threading.Event
    ) -> contextlib.AbstractContextManager[Pool]:
        """Lends environments with `params`, whose responses have these entries of `info`."""

    def expect(self, episodes: int, horizon: int) -> None:
        """So many are about to run."""

    def workers(self, episodes: int, horizon: int) -> int:
        """How many processes would be worth having, with so many more episodes. 0 is this one alone."""
        return 0

    def switch_of(self, params: Params, name: str) -> str | None:
        """Another parameter, without whose change this one is never read."""
        return None

    def filming(self, shown: Sequence[int]) -> contextlib.AbstractContextManager[Iterable[np.ndarray]]:
        """If it `renders`: one episode runs inside. After that, this has a picture of each `shown` step."""
        raise NotImplementedError

    def first(self, params: Params, call: Call | None = None) -> tuple[Observation, State]:
        return self.blank.observation, self.blank.state


class Family(NamedTuple):
    """A library's environments, as the registry meets them."""

    adapt: Callable[[Env], Adapter | None]  # None for an object of another family.
    ids: Callable[[str], Iterable[str]] = lambda wanted: ()  # Those that the `wanted` id could be among.
    make: Callable[[str, dict[str, Any]], Adapter] | None = None  # From an id and its arguments.
