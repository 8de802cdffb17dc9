"""Any object with Stable-Baselines3's `predict`, recurrent or not, run on the host."""

import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.errors import InputError, blaming
from jaxrobust.core.spaces import zeros_of
from jaxrobust.policies import sbx
from jaxrobust.policies.formats.protocol import Normalization
from jaxrobust.policies.host import Same, arrays_of, as_floats, on_host, try_out
from jaxrobust.policies.policy import AnyPolicy, MemoryPolicy, Percept, Policy
from jaxrobust.policies.situation import allowed_actions, situation
from jaxrobust.policies.trained_in import Training


def from_predict(model: Any, *, deterministic: bool = True, normalization: Normalization = None) -> AnyPolicy:
    """An object whose `predict(observations, ...)` gives `(actions, state)` for a batch of observations.

    It is called from the compiled loop, which is slower than `load_policy` or a policy written in JAX.
    `normalization` is its VecNormalize file, or False for none. By default it is the one that is attached.
    """
    if not callable(getattr(model, "predict", None)):
        raise InputError(f"A {type(model).__name__} has no predict method.")
    if not isinstance(deterministic, bool):
        raise InputError(f"deterministic must be True or False, not {deterministic!r}.")
    training = Training(model, normalization)
    agent = sbx.compiled(model, deterministic) if sbx.is_agent(model) else _on_host(model, deterministic)
    return _checking(training.around(agent), training.check)


def _checking(policy: AnyPolicy, check: Callable[[], None]) -> AnyPolicy:
    def apply(*arguments: Any) -> Any:
        check()
        return policy.apply(*arguments)

    return policy.replace(apply=apply)


def _on_host(model: Any, deterministic: bool) -> AnyPolicy:
    predictor, name = _Predictor(Same.of(model), deterministic), type(model).__name__
    with blaming(f"{name}.predict"):
        axes, start = predictor.state_layout()

    def act(state: Any, observation: Any, starting: Any, key: jax.Array | None) -> tuple[Any, Any]:
        if (now := situation()) is None:
            batch = jax.tree.map(lambda x: np.asarray(x)[None], observation)
            return jax.tree.map(lambda x: x[0], predictor(batch)), None
        action, mask = zeros_of(now.actions), allowed_actions() if predictor.takes_masks else None
        key = key if try_out(predictor, observation, action, not deterministic) else None
        if start is None:
            return on_host(predictor, as_floats(action), observation, mask, key=key), None
        recurrent, shapes = _Recurrent(predictor, axes), (as_floats(action), state)
        return on_host(recurrent, shapes, observation, state, starting, mask, key=key)

    if start is None:
        return Policy(lambda _, observation, key: act(None, observation, None, key)[0], name=name)

    def apply(_: Any, state: Any, percept: Percept, key: jax.Array) -> tuple[Any, Any]:
        return act(state, percept.observation, percept.step == 0, key)

    return MemoryPolicy(lambda *_: jax.tree.map(jnp.asarray, start), apply, name=name)


@dataclasses.dataclass(frozen=True)
class _Predictor:
    model: Same
    deterministic: bool

    @property
    def takes_masks(self) -> bool:
        return "action_masks" in inspect.signature(self.model.value.predict).parameters

    def __call__(self, observations: Any, masks: Any = None) -> Any:
        """The first actions of episodes."""
        actions, state = self.predict(observations, None, masks)
        if state is not None and getattr(self.model.value, "observation_space", None) is None:
            name = type(self.model.value).__name__
            raise InputError(f"{name} is recurrent, and its state's shape needs an observation_space.")
        return arrays_of(actions)

    def predict(self, observations: Any, state: Any, masks: Any = None) -> tuple[Any, Any]:
        """Without a state, every episode is at its start."""
        model, count = self.model.value, len(jax.tree.leaves(observations)[0])
        observations = _shaped(observations, getattr(model, "observation_space", None))
        options = {
            "state": state,
            "episode_start": np.full(count, state is None),
            "deterministic": self.deterministic,
            **({} if masks is None else {"action_masks": masks}),
        }
        known = inspect.signature(model.predict).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in known.values()):
            options = {name: value for name, value in options.items() if name in known}
        with jax.core.eval_context():  # It is tried out during a trace, and may use JAX itself.
            answer = model.predict(observations, **options)
        return answer if isinstance(answer, tuple) else (answer, None)

    def state_layout(self) -> tuple[tuple[int, ...], Any]:
        """The axis of episodes in each array of the state, and one episode's state as zeros, if any."""
        space = getattr(self.model.value, "observation_space", None)
        if space is None:
            return (), None
        two, three = (self.predict(_zeros(space, count), None)[1] for count in (2, 3))
        axes, leaves = [], []
        for small, large in zip(jax.tree.leaves(two), jax.tree.leaves(three), strict=True):
            [axis] = np.flatnonzero(np.subtract(np.shape(large), np.shape(small)))
            axes.append(int(axis))
            leaves.append(np.zeros_like(np.take(small, 0, axis)))
        return tuple(axes), jax.tree.unflatten(jax.tree.structure(two), leaves)


@dataclasses.dataclass(frozen=True)
class _Recurrent:
    predictor: _Predictor
    axes: tuple[int, ...]

    def __call__(self, observations: Any, state: Any, starting: np.ndarray, masks: Any) -> Any:
        """New episodes go apart with no state, so that the model starts them in its own way."""
        leaves, structure = jax.tree.flatten(state)
        groups, answers = [rows for rows in map(np.flatnonzero, (starting, ~starting)) if len(rows)], []
        for rows in groups:
            given = jax.tree.unflatten(
                structure, [np.moveaxis(x[rows], 0, a) for x, a in zip(leaves, self.axes, strict=True)]
            )
            seen, allowed = jax.tree.map(lambda x, rows=rows: x[rows], (observations, masks))
            actions, new = self.predictor.predict(seen, None if starting[rows[0]] else given, allowed)
            moved = [np.moveaxis(x, a, 0) for x, a in zip(jax.tree.leaves(new), self.axes, strict=True)]
            answers.append((np.asarray(actions), moved))
        order = np.argsort(np.concatenate(groups))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[order], *answers)


def _shaped(observations: Any, space: Any) -> Any:
    """In the model's own shape, which for sme-rl's agents has an axis more than ours."""
    if isinstance(observations, dict):
        parts = getattr(space, "spaces", {})
        return {name: _shaped(part, parts.get(name)) for name, part in observations.items()}
    shape: Any = getattr(space, "shape", None)
    if shape is None:
        return observations
    if len(shape) == 3 and np.shape(observations)[1:] == (*shape[1:], shape[0]) != shape:
        return np.moveaxis(observations, -1, 1)  # An image with its colours last.
    fits = math.prod(shape) == np.size(observations[0])
    return np.reshape(observations, (-1, *shape)) if fits else observations


def _zeros(space: Any, count: int) -> Any:
    if isinstance(getattr(space, "spaces", None), dict):
        return {name: _zeros(part, count) for name, part in space.spaces.items()}
    return np.zeros((count, *space.shape), space.dtype)
