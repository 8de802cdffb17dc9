"""Our environments in Gymnasium's form. Each step is one call of the compiled gymnax step."""

import functools
import inspect
import operator
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnax.environments.spaces import gymnax_space_to_gym_space

from jaxrobust.core.aliases import Env, State
from jaxrobust.core.draws import Draws
from jaxrobust.core.errors import InputError
from jaxrobust.core.tracing import Code, trace
from jaxrobust.envs import sme
from jaxrobust.envs.adapters.gymnax.adapter import GymnaxAdapter
from jaxrobust.envs.protocol import Adapter, Family
from jaxrobust.envs.registry import FAMILIES, make, resolve
from jaxrobust.studies.probe import probe

_SME_ARGUMENTS = ("n_state_channels", "n_action_channels", "policy_complexity", "same_initial_state")


class GymnasiumForm(gymnasium.Env):
    """`gymnax_env` with its state kept inside. Its scalar parameters are attributes, and may be set."""

    metadata = {"render_modes": ["human"], "render_fps": 30}  # noqa: RUF012 (as Gymnasium declares it)

    def __init__(self, env: Any, render_mode: str | None) -> None:
        params, self._core, self.render_mode = env.default_params, _Core(env), render_mode
        self.observation_space = gymnax_space_to_gym_space(env.observation_space(params))
        self.action_space = gymnax_space_to_gym_space(env.action_space(params))
        public = {name: x for name, x in vars(params).items() if not name.startswith("_")}
        scalars = {name: x for name, x in public.items() if isinstance(x, int | float)}
        vars(self).update(scalars)
        self._names, self._read = tuple(scalars), operator.attrgetter(*scalars)
        self._defaults = self._values = self._read(self)
        self._params = self._core.params
        self.worse = getattr(env, "worse", "lower")
        self._carry: Any = None
        self._observation: Any = None

    @property
    def gymnax_env(self) -> Any:
        return self._core.env

    @property
    def params(self) -> Any:
        """The gymnax parameters that the attributes now stand for."""
        values = zip(self._names, self._read(self), self._defaults, strict=True)
        return resolve(self.gymnax_env, {name: now for name, now, default in values if now != default})[1]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """`options` may hold fields of the first state, as `starts=` does."""
        super().reset(seed=seed)
        root = self.np_random.integers(2**32, size=2, dtype=np.uint32)
        if not options:
            observation, *self._carry = self._core.reset(*self._current_params(), root)
            return self._observed(observation), {}
        adapter, key = GymnaxAdapter(self.gymnax_env), Draws(jax.device_put(root), 0).key("reset")
        adapter.check_starts({name: np.asarray(x)[None] for name, x in options.items()}, self.params)
        observation, state = adapter.reset(key, self.params, options)
        self._carry = jax.tree.leaves((root, state))
        return self._observed(observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._carry is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        packed, *self._carry = self._core.step(*self._current_params(), self._fitted(action), *self._carry)
        observation, reward, terminated, truncated, info = self._core.unpack(np.array(packed))
        return self._observed(observation), float(reward), bool(terminated), bool(truncated), info

    def render(self) -> None:
        if self.render_mode == "human":
            print(f"Observation: {self._observation}")

    def _current_params(self) -> list[jax.Array]:
        if (values := self._read(self)) != self._values:
            self._params, self._values = _on_device(self.params), values
        return self._params

    def _observed(self, observation: Any) -> Any:
        self._observation = np.array(observation, self.observation_space.dtype)[()]
        return self._observation

    def _fitted(self, action: Any) -> np.ndarray:
        """Any shape of the right size will do, such as sme-rl's (1, channels)."""
        like, array, choices = self._core.action, np.asarray(action), getattr(self.action_space, "n", None)
        fits = array.size == like.size and array.dtype.kind in "biuf"
        if not fits or (choices is not None and array.item() not in range(choices)):
            raise InputError(f"An action must fit {self.action_space}, which {action!r:.60} does not.")
        return array.astype(like.dtype).reshape(like.shape)


class SME(GymnasiumForm):
    """Takes the place of `sme_rl.SME`. Observations and actions are flat."""

    def __init__(self, *values: Any, render_mode: str | None = None, **arguments: Any) -> None:
        positional = inspect.signature(sme.SME).bind_partial(*values).arguments
        super().__init__(make("SME-v0", **positional, **arguments)[0], render_mode)
        vars(self).update({name: getattr(self.gymnax_env, name) for name in _SME_ARGUMENTS})

    def optimal_policy(self, states: Any) -> np.ndarray:
        """The optimal actions in states [..., channels], which are observations without their last two."""
        if np.shape(states)[-1:] != (count := self.gymnax_env.n_state_channels,):
            raise InputError(f"A state has {count} channels, so it cannot have shape {np.shape(states)}.")
        return np.asarray(sme.optimal_action(self.params.layers, jax.numpy.asarray(np.asarray(states, "f"))))

    def eval(
        self,
        model: Any,
        storepath: str | os.PathLike[str] | None = None,
        channel_min: float = 0.0,
        channel_max: float = 1.0,
        probes: int = 10_000,
        wd_weight: float = 0.5,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Probe a policy, or anything with `predict`: states, optimal actions, its actions, scores.

        The task's seed chooses the states, so every model meets the same ones.
        """
        env, count = self.gymnax_env, self.gymnax_env.n_action_channels
        bounds: Any = {"channel_min": channel_min, "channel_max": channel_max, "wd_weight": wd_weight}
        # Through `predict`, sme-rl's agents need no observation_space and may take one row at a time.
        policy = (lambda _: np.zeros(count)) if hasattr(model, "predict") else model
        drawn = probe(env, policy, probes=probes, seed=env.seed, progress=False, **bounds)
        states, optimal = drawn.states, drawn.optimal_actions
        actions = drawn.actions if policy is model else _predict(model, np.pad(states, [(0, 0), (0, 2)]))
        if actions.size != optimal.size:
            raise InputError(
                f"An action has {count} channels, but predict gave {actions.size // len(states)}."
            )
        actions = actions.reshape(optimal.shape)
        scores = np.array(sme.score(actions, optimal))  # type: ignore[arg-type]
        if storepath is not None:
            Path(storepath).parent.mkdir(parents=True, exist_ok=True)
            np.savez_compressed(storepath, states=states, opt_a=optimal, a=actions, reward=scores)
        return states, optimal, actions, scores


class Thermostat(GymnasiumForm):
    def __init__(self, render_mode: str | None = None, **arguments: Any) -> None:
        super().__init__(make("Thermostat-v0", **arguments)[0], render_mode)

    @property
    def temperature(self) -> float:
        """It may be set between steps. Before the first reset it is NaN."""
        return np.nan if self._carry is None else float(self._carried()[1].temperature)

    @temperature.setter
    def temperature(self, value: float) -> None:
        root, state = self._carried()
        self._carry = jax.tree.leaves((root, state.replace(temperature=np.float32(value).reshape(()))))

    curr_temp = temperature  # Tensorforce's name.

    def _carried(self) -> tuple[jax.Array, State]:
        if self._carry is None:
            raise gymnasium.error.ResetNeeded("Call reset first.")
        return jax.tree.unflatten(self._core.carried, self._carry)


class Olfactory(GymnasiumForm):
    def __init__(self, render_mode: str | None = None, **arguments: Any) -> None:
        super().__init__(make("Olfactory-v0", **arguments)[0], render_mode)


class Oscillator(GymnasiumForm):
    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(make("Oscillator-v1")[0], render_mode)


class CartPoleCost(GymnasiumForm):
    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(make("CartPoleCost-v1")[0], render_mode)


def _adapt(env: Env) -> Adapter | None:
    """A bare one runs compiled. A user's subclass may step otherwise, and so runs on the host."""
    is_bare = isinstance(env, GymnasiumForm) and type(env).__module__ == __name__
    return GymnaxAdapter(env.gymnax_env, env.params) if is_bare else None


FAMILIES.insert(0, Family(_adapt))  # Whoever has one of them has imported this.


def _predict(model: Any, observations: np.ndarray) -> np.ndarray:
    """In batches of the shape that an agent was trained on, or else one row at a time as sme-rl does."""
    batches: Any = observations[:, None]
    if space := getattr(model, "observation_space", None):
        if np.prod(space.shape) != observations.shape[1]:
            raise InputError(f"The model observes shape {space.shape}, not {observations.shape[1]} channels.")
        batches = np.array_split(observations.reshape(-1, *space.shape), 1 + len(observations) // 2**16)
    return np.concatenate([np.ravel(model.predict(batch, deterministic=True)[0]) for batch in batches])


class _Core:
    """The compiled reset and step, on flat lists of arrays. Nothing in it changes, so copies share it.

    Every array that crosses to or from JAX costs as much as the arithmetic, so a step's results cross as one.
    """

    def __init__(self, env: Any) -> None:
        self.env, self.params = env, _on_device(env.default_params)
        space = env.action_space(env.default_params)
        self.action = np.zeros(space.shape, space.dtype)
        self.reset, (_, carry) = _compiled(self._reset, self.params, np.zeros(2, np.uint32))
        self.step, _ = _compiled(self._step, self.params, self.action, carry)
        self.carried = jax.tree.structure(carry)

    def __deepcopy__(self, memo: Any) -> "_Core":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Core, (self.env,)

    def unpack(self, packed: np.ndarray) -> Any:
        return jax.tree.unflatten(
            self._results, [packed[place].reshape(shape)[()] for place, shape in self._places]
        )

    def _reset(self, leaves: Any, root: jax.Array) -> Any:
        observation, state = self.env.reset_env(Draws(root, 0).key("reset"), self._unflattened(leaves))
        return observation, (root, state)

    def _step(self, leaves: Any, action: jax.Array, carry: Any) -> Any:
        params, (root, state) = self._unflattened(leaves), carry
        key = Draws(root, 0, state.time).key("step")
        observation, state, reward, terminated, info = self.env.step_env(key, state, action, params)
        results = observation, reward, terminated, self.env.is_truncated(state, params), info
        parts, self._results = jax.tree.flatten(results)
        ends = np.cumsum([part.size for part in parts]).tolist()
        self._places = [(slice(end - x.size, end), x.shape) for x, end in zip(parts, ends, strict=True)]
        return jax.numpy.concatenate([part.ravel() for part in parts], dtype=float), (root, state)

    def _unflattened(self, leaves: Any) -> Any:
        return jax.tree.unflatten(jax.tree.structure(self.env.default_params), leaves)


def _compiled(function: Callable[..., Any], *arguments: Any) -> tuple[Callable[..., Any], Any]:
    traced = trace(function, *arguments)
    return functools.partial(_jitted(traced.code), jax.device_put(traced.constants)), traced.output


@functools.lru_cache(maxsize=64)
def _jitted(code: Code) -> Callable[..., Any]:
    """So that equal environments, such as those of a vector environment, compile once."""
    return jax.jit(code.__call__)


def _on_device(params: Any) -> list[jax.Array]:
    return jax.device_put([x if isinstance(x, jax.Array) else np.asarray(x) for x in jax.tree.leaves(params)])
