"""Any object with Stable-Baselines3's `predict`, recurrent or not, run on the host."""

import dataclasses
import inspect
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.errors import InputError, blaming
from jaxrobust.policies.host import Same, as_floats, from_function, on_host, try_out
from jaxrobust.policies.policy import AnyPolicy, MemoryPolicy, Percept


def from_predict(model: Any, *, deterministic: bool = True) -> AnyPolicy:
    """An object whose `predict(observations, ...)` gives `(actions, state)` for a batch of observations.

    It is called from the compiled loop, which is slower than `load_policy` or a policy written in JAX.
    """
    if not callable(getattr(model, "predict", None)):
        raise InputError(f"A {type(model).__name__} has no predict method.")
    if not isinstance(deterministic, bool):
        raise InputError(f"deterministic must be True or False, not {deterministic!r}.")
    predictor, name = _Predictor(Same.of(model), deterministic), type(model).__name__
    with blaming(f"{name}.predict"):
        axes, start = predictor.state_layout()
    if start is None:
        function = Same(predictor, identity=predictor)
        return from_function(function, batched=True, samples=not deterministic).replace(name=name)
    batch = _Recurrent(predictor, axes)

    def apply(params: None, state: Any, percept: Percept, key: jax.Array) -> tuple[Any, Any]:
        first = lambda observations: predictor.predict(observations, None)[0]  # noqa: E731
        samples = try_out(first, percept.observation, percept.last_action, not deterministic)
        like = (as_floats(percept.last_action), state)
        inputs = (percept.observation, state, percept.step == 0)
        return on_host(batch, like, *inputs, key=key if samples else None)

    return MemoryPolicy(lambda *_: jax.tree.map(jnp.asarray, start), apply, name=name)


@dataclasses.dataclass(frozen=True)
class _Predictor:
    model: Same
    deterministic: bool

    def __call__(self, observations: Any) -> Any:
        actions, state = self.predict(observations, None)
        if state is not None:
            name = type(self.model.value).__name__
            raise InputError(f"{name} is recurrent, and its state's shape needs an observation_space.")
        return actions

    def predict(self, observations: Any, state: Any) -> tuple[Any, Any]:
        """Without a state, every episode is at its start."""
        model, count = self.model.value, len(jax.tree.leaves(observations)[0])
        observations = _shaped(observations, getattr(model, "observation_space", None))
        if normalizer := getattr(model, "get_vec_normalize_env", lambda: None)():
            observations = normalizer.normalize_obs(observations)
        options = {
            "state": state,
            "episode_start": np.full(count, state is None),
            "deterministic": self.deterministic,
        }
        known = inspect.signature(model.predict).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in known.values()):
            options = {name: value for name, value in options.items() if name in known}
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

    def __call__(self, observations: Any, state: Any, starting: np.ndarray) -> Any:
        """New episodes go apart with no state, so that the model starts them in its own way."""
        leaves, structure = jax.tree.flatten(state)
        groups, answers = [rows for rows in map(np.flatnonzero, (starting, ~starting)) if len(rows)], []
        for rows in groups:
            given = jax.tree.unflatten(
                structure, [np.moveaxis(x[rows], 0, a) for x, a in zip(leaves, self.axes, strict=True)]
            )
            seen = jax.tree.map(lambda x, rows=rows: x[rows], observations)
            actions, new = self.predictor.predict(seen, None if starting[rows[0]] else given)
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
    fits = shape is not None and math.prod(shape) == np.size(observations[0])
    return np.reshape(observations, (-1, *shape)) if fits else observations


def _zeros(space: Any, count: int) -> Any:
    if isinstance(getattr(space, "spaces", None), dict):
        return {name: _zeros(part, count) for name, part in space.spaces.items()}
    return np.zeros((count, *space.shape), space.dtype)
