"""Policies that are not written in JAX. The compiled loop hands each step's observations to Python."""

import dataclasses
import functools
import random
import threading
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrobust.core.errors import InputError, blaming
from jaxrobust.core.spaces import is_float, shapes_of
from jaxrobust.policies.policy import Percept, Policy
from jaxrobust.policies.situation import situation

SLOWER = "runs in Python on every step, which is slower than a policy written in JAX"
TWO_ANSWERS = (
    "The policy gave two answers to one observation. If it keeps state, write it as a MemoryPolicy. "
    "If it draws random numbers, draw them from a Policy's key, or use from_numpy(function, samples=True)."
)

# The engine calls from a thread on each core, and users' code is seldom written for that.
_ONE_AT_A_TIME = threading.RLock()


@dataclasses.dataclass(frozen=True)
class Same:
    """Equal for one and the same object, so that a repeated call finds its compiled program."""

    value: Any = dataclasses.field(compare=False)
    identity: Any

    @classmethod
    def of(cls, value: Any) -> "Same":
        if isinstance(value, cls):
            return value
        # Every look-up of a method makes a new object.
        return cls(value, (id(getattr(value, "__self__", None)), id(getattr(value, "__func__", value))))

    def __call__(self, *arguments: Any) -> Any:
        return self.value(*arguments)


def on_host(batch: Callable[..., Any], like: Any, *inputs: Any, key: jax.Array | None = None) -> Any:
    """Call `batch(*inputs)` once for all running lanes, with NumPy arrays [lanes, ...].

    It must compare by value. `like` is one lane's result. A `key` is not used, but tells the engine that
    the policy samples.
    """
    layouts, structure = jax.tree.flatten(jax.eval_shape(lambda: like))
    marker = jnp.zeros(()) if key is None else jax.random.bits(key)
    callback, is_running = _Callback(batch, tuple(layouts)), now.is_running if (now := situation()) else True
    results = jax.pure_callback(callback, layouts, marker, is_running, inputs, vmap_method="broadcast_all")
    return jax.tree.unflatten(structure, results)


def as_floats(action: Any) -> Any:
    """Discrete actions come back as floats too, so that 0.5 or a failure is invalid and not rounded."""
    return jax.tree.map(lambda x: jnp.zeros(x.shape), action)


@dataclasses.dataclass(frozen=True)
class _Callback:
    batch: Callable[..., Any]
    layouts: tuple[jax.ShapeDtypeStruct, ...]

    def __call__(self, marker: Any, is_running: Any, inputs: Any) -> list[np.ndarray]:
        lanes = np.shape(marker)
        inputs = jax.tree.map(lambda x: np.asarray(x).reshape(-1, *x.shape[len(lanes) :]), inputs)
        results = [
            np.full((np.size(marker), *x.shape), np.nan if is_float(x) else 0, x.dtype) for x in self.layouts
        ]
        is_running = np.ravel(is_running)
        # What is not finite makes its episode invalid, and users' code should not meet it.
        finite = [np.isfinite(x).reshape(len(x), -1).all(1) for x in jax.tree.leaves(inputs)]
        with _ONE_AT_A_TIME:
            self._fill(results, np.flatnonzero(np.all([is_running, *finite], axis=0)), inputs)
        for result in results:
            result[~is_running] = 0
        return [x.reshape(lanes + x.shape[1:]) for x in results]

    def _fill(self, results: list[np.ndarray], rows: np.ndarray, inputs: Any) -> None:
        """A lane on which the policy fails keeps its NaN, and the others carry on."""
        if not len(rows):
            return
        try:
            with blaming("The policy"):
                answers = jax.tree.leaves(self.batch(*jax.tree.map(lambda x: x[rows], inputs)))
                for result, answer in zip(results, answers, strict=True):
                    result[rows] = np.reshape(answer, (len(rows), *result.shape[1:]))
        except InputError as error:
            if len(rows) == 1:
                warnings.warn(
                    f"{error}. Any episode that this stopped is invalid.", RuntimeWarning, stacklevel=1
                )
            for half in np.array_split(rows, 2) if len(rows) > 1 else ():
                self._fill(results, half, inputs)


class FunctionPolicy(Policy):
    """A plain `observation -> action` function. It is traced if it can be, and otherwise runs on the host."""

    function: Any = struct.field(pytree_node=False, default=None)
    batched: bool | None = struct.field(pytree_node=False, default=None)  # None unless known to be NumPy.
    samples: bool = struct.field(pytree_node=False, default=False)

    def act(self, memory: Any, percept: Percept, key: jax.Array) -> tuple[Any, Any, dict[str, jax.Array]]:
        if self.batched is not None:
            return self._on_host(percept, key), memory, {}
        generators = _global_generators()
        try:
            action = self(percept.observation, key)
        except InputError:
            raise
        except Exception as error:
            if not _is_numpy_code(self.function, percept.observation, error):
                raise
        else:
            if generators == _global_generators():  # Otherwise one draw would be compiled in for ever.
                return action, memory, {}
        action = self._on_host(percept, key)
        warnings.warn(f"The policy {self.name} {SLOWER}.", stacklevel=1)
        return action, memory, {}

    def _on_host(self, percept: Percept, key: jax.Array) -> Any:
        batch = _Function(self.function, bool(self.batched))
        samples = try_out(batch, percept.observation, percept.last_action, self.samples)
        return on_host(
            batch, as_floats(percept.last_action), percept.observation, key=key if samples else None
        )


def from_function(function: Callable[[Any], Any], **how: Any) -> Policy:
    name = getattr(function, "__name__", type(function).__name__)
    return FunctionPolicy(
        lambda _, observation, key: function(observation), name=name, function=Same.of(function), **how
    )


def from_numpy(function: Callable[[Any], Any], *, batched: bool = False, samples: bool = False) -> Policy:
    """A NumPy `observation -> action` function, called from the compiled loop. This is slower than JAX.

    Args:
        function: It must keep no state, as it serves many episodes in turn.
        batched: Whether it takes and returns arrays with a leading axis of episodes, which is much faster.
        samples: Whether it draws random numbers from a generator of its own.
    """
    if not callable(function):
        raise InputError(f"Expected an `observation -> action` function, not {function!r:.60}.")
    return from_function(function, batched=bool(batched), samples=bool(samples))


@dataclasses.dataclass(frozen=True)
class _Function:
    function: Same
    batched: bool

    def __call__(self, observations: Any) -> Any:
        if self.batched:
            return arrays_of(self.function(observations))
        leaves, structure = jax.tree.flatten(observations)
        actions = [self.function(jax.tree.unflatten(structure, row)) for row in zip(*leaves, strict=True)]
        if not isinstance(actions[0], dict | tuple):
            return np.asarray(actions)
        return jax.tree.map(lambda *parts: np.stack(parts), *map(arrays_of, actions))


def try_out(batch: Callable[[Any], Any], observation: Any, action: Any, samples: bool) -> bool:
    """Run on made-up observations, so that a fault shows before any episode. Returns whether it samples."""
    generators, batches = _global_generators(), _trial_batches(observation)
    # The second time in reverse, so that each follows another batch than before.
    answers = [_attempt(batch, jax.tree.map(np.copy, each)) for each in batches + batches[::-1]]
    if all(isinstance(answer, Exception) for answer in answers):
        raise answers[0]
    samples = samples or generators != _global_generators()
    for first, second in zip(answers[: len(batches)], reversed(answers), strict=False):
        if isinstance(first, Exception):
            continue
        if any(np.asarray(x).dtype.kind not in "biuf" for x in jax.tree.leaves(first)):
            raise InputError(f"The policy must return numbers, but for 3 observations it gave {first!r:.60}.")
        sizes = [[np.size(x) for x in jax.tree.leaves(tree)] for tree in (first, action)]
        if sizes[0] != [3 * size for size in sizes[1]]:
            raise InputError(
                f"The policy returned {shapes_of(first)} for 3 observations, "
                f"but one action is {shapes_of(action)}."
            )
        pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=False)
        agree = not isinstance(second, Exception) and all(np.allclose(a, b, equal_nan=True) for a, b in pairs)
        if not (samples or agree):
            raise InputError(TWO_ANSWERS)
    return samples


def _is_numpy_code(function: Callable[[Any], Any], observation: Any, error: Exception) -> bool:
    """Whether a function that cannot be traced works on NumPy arrays, without any JAX."""
    failures = []
    for example in _examples(observation):
        outcome = _attempt(jax.make_jaxpr(lambda example=example: function(example) is None))
        if not isinstance(outcome, Exception):
            return not outcome.eqns
        failures.append(outcome)
    if _is_about_tracing(error) and not any(map(_is_about_tracing, failures)):
        raise failures[0]  # Tracing stopped short of this, the real fault.
    return False


def _is_about_tracing(error: Exception) -> bool:
    return isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)


def _examples(observation: Any) -> list[Any]:
    """Several, as any one may lie outside what the function accepts."""
    return [
        jax.tree.map(lambda x, value=value: np.full(x.shape, value, x.dtype), observation)
        for value in (0.5, 0, 1)
    ]


def _trial_batches(observation: Any) -> list[Any]:
    """Batches of three. Constant ones alone would hide a filter in front of a discrete choice."""
    generator = np.random.default_rng(0)

    def varied(bounds: tuple[float, float], x: Any) -> np.ndarray:
        shape = (3, *x.shape)
        values = generator.uniform(*bounds, shape) if is_float(x) else generator.integers(2, size=shape)
        return values.astype(x.dtype)

    constant = [jax.tree.map(lambda x: np.stack([x] * 3), each) for each in _examples(observation)]
    # What is left of a large observation shows most in the answer to a small one that follows it.
    ranges = [(0, 1), (-0.01, 0.01), (-1, 0), (0.49, 0.51), (-1, 1), (-0.1, 0.1)] * 4
    return constant + [jax.tree.map(functools.partial(varied, bounds), observation) for bounds in ranges]


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with _ONE_AT_A_TIME, np.errstate(all="ignore"):
            return function(*arguments)
    except Exception as error:
        return error


def arrays_of(action: Any) -> Any:
    return jax.tree.map(np.asarray, action, is_leaf=lambda part: isinstance(part, list))


def _global_generators() -> Any:
    state: Any = np.random.get_state(legacy=False)  # noqa: NPY002
    return [np.asarray(x).tobytes() for x in jax.tree.leaves(state)], random.getstate()
