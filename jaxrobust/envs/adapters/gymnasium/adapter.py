"""A Gymnasium environment behind the protocol."""

import contextlib
import copy
import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnax.environments import spaces

from jaxrobust.core.aliases import Params, State
from jaxrobust.core.calls import Call
from jaxrobust.core.errors import InputError, blaming
from jaxrobust.core.spaces import map_space
from jaxrobust.envs.adapters.gymnasium import attributes
from jaxrobust.envs.adapters.gymnasium.attributes import CartPoleAttributes, as_numbers, numeric_attributes
from jaxrobust.envs.adapters.gymnasium.camera import Camera
from jaxrobust.envs.adapters.gymnasium.physics import STATE, is_mujoco, is_setting
from jaxrobust.envs.adapters.gymnasium.pool import (
    Member,
    MemberPool,
    layers_of,
    own_horizon,
    unseeded_generators,
)
from jaxrobust.envs.attributes import Attributes
from jaxrobust.envs.protocol import Acts, HostAdapter, Response, Simulation

PREFIX = "gymnasium:"  # Before an id, it chooses Gymnasium's environment where gymnax has one too.
_WIDTH = 256  # Enough to spread the cost of calling JAX; more would only take longer to make.
_TRIAL_STEPS = 10
_HORIZON = "max_steps_in_episode"

Factory = Callable[[], gymnasium.Env]


class HiddenState(Attributes):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a Gymnasium environment shows no state such as {name!r}; use its observation")


class GymnasiumAdapter(HostAdapter):
    """`first` and, as they are needed, more like it from `another`. Without that there is one lane.

    Making it resets `first` and takes a few random steps, to learn its `info` and its parameters.
    """

    def __init__(self, first: gymnasium.Env, another: Factory | None, owned: bool = True) -> None:
        self._envs, self._another, self._lock = [first], another, threading.Lock()
        spec = first.unwrapped.spec
        self.name = PREFIX + spec.id if spec else type(first.unwrapped).__name__
        self.renders = "rgb_array" in first.metadata.get("render_modes", ())
        self.width = 1 if another is None else _WIDTH
        if owned:  # Closing a copy might close what it shares with the user's own.
            weakref.finalize(self, _close, self._envs)
        self._spaces = _to_gymnax(first.observation_space), _to_gymnax(first.action_space)
        self.identity = [_settings(layer) for layer in layers_of(first)]
        values, read, info = _try_out(first)
        self._generators = unseeded_generators(first)
        self._read = read | attributes.named_in_code(layers_of(first))
        values |= own_horizon(first)
        self._model: Any = None
        self._camera: Camera | None = None
        state: State = HiddenState()
        if is_mujoco(first):
            self.default_params, state = self._with_physics(first.unwrapped, values)
        else:
            kind = CartPoleAttributes if _has_cartpole_masses(first.unwrapped, values) else Attributes
            self.default_params = kind(**values)
        observation = map_space(lambda part: _zeros(part.shape, part.dtype), self._spaces[0])
        flag: Any = _zeros((), bool)
        self.blank = Response(observation, state, _zeros((), float), flag, flag, info)

    def _with_physics(self, env: Any, values: dict[str, np.ndarray]) -> tuple[Params, State]:
        """A `MujocoEnv`'s parameters are its model's, and those public numbers that are its own."""
        from jaxrobust.envs.robots.model import Model

        self._model = model = Model(env.model, env.fullpath)
        own = {name: x for name, x in values.items() if not is_setting(name) and name not in model.arrays}
        inert, self.shows_state, self.sets_starts = model.inert(in_jax=False), True, True
        audited = model.audited(inert)
        audited = audited._replace(parameters=[*audited.parameters, *own])
        self.simulation = Simulation(
            "mujoco", model.digest, 50 + env.frame_skip * env.model.nv, inert, audited
        )
        self._read |= model.arrays.keys()  # Through which the parts act.
        return model.params(**own), Attributes(
            **{name: _zeros(getattr(env.data, name).shape, float) for name in STATE}
        )

    @contextlib.contextmanager
    def pool(self, count: int, params: Attributes, info: Sequence[str]) -> Iterator[MemberPool]:
        """`count` environments with `params`, and with these entries of their `info`."""
        nominal = vars(self.default_params)
        changes = {n: np.asarray(x) for n, x in vars(params).items() if not _equal(x, nominal[n])}
        with self._lock, contextlib.ExitStack() as afterwards:
            afterwards.enter_context(self._model.quiet if self._model else contextlib.nullcontext())
            envs = self._environments(count)
            envs = (
                envs if self._camera is None else [afterwards.enter_context(self._camera.watching(envs[0]))]
            )
            members = [Member(env, self._generators, self._model) for env in envs]
            for member in members:
                afterwards.callback(member.restore)
                if _HORIZON in changes:
                    member.lift_time_limits()  # The engine ends each episode at the horizon.
                for name, value in changes.items():
                    if name != _HORIZON or hasattr(member.env.unwrapped, name):
                        member.set_parameter(name, value)
            yield MemberPool(self, members, info)

    @contextlib.contextmanager
    def filming(self, shown: Sequence[int]) -> Iterator[Iterable[np.ndarray]]:
        self._camera = Camera(shown)
        try:
            yield self._camera
        finally:
            self._camera = None

    def _environments(self, count: int) -> list[gymnasium.Env]:
        while self._another and len(self._envs) < count:
            with blaming("Making another environment"):
                env = self._another()
            if env.unwrapped is self._envs[0].unwrapped:
                raise InputError("The function must make a new environment on each call. Or pass that one.")
            self._envs.append(env)
        return self._envs[:count]

    @property
    def env(self) -> "GymnasiumAdapter":
        """`make` hands out the adapter itself, so that later studies use the same environments."""
        return self

    def acts(self, params: Attributes, name: str, call: Call | None = None) -> Acts:
        """A method that names it may read it on any step."""
        return Acts.ON_STEPS if name in self._read else Acts.NEVER

    def observation_space(self, params: Params = None) -> spaces.Space:
        return self._spaces[0]

    def action_space(self, params: Params = None) -> spaces.Space:
        return self._spaces[1]

    def time_step(self, params: Attributes) -> float | None:
        name = "tau" if isinstance(params, CartPoleAttributes) else "dt"
        return getattr(params, name, getattr(self._envs[0].unwrapped, name, None))


def from_factory(make: Callable[[], Any], arguments: Mapping[str, Any] | None = None) -> GymnasiumAdapter:
    with blaming("Making the environment"):
        first = make()
    if not isinstance(first, gymnasium.Env):
        raise InputError(
            f"A function given as env must return a gymnasium.Env, not a {type(first).__name__}."
        )
    adapter = GymnasiumAdapter(first, None if first.render_mode == "human" else make)
    adapter.arguments = arguments or {}
    return adapter


def from_instance(env: gymnasium.Env) -> GymnasiumAdapter:
    """Copies of `env`. One that renders, or that cannot be copied faithfully, runs itself."""
    # A copy of an EzPickle environment is made anew, and loses whatever was changed since.
    template = None
    if env.render_mode is None and not isinstance(env.unwrapped, gymnasium.utils.EzPickle):
        with contextlib.suppress(Exception):  # It may hold a simulator, a file or a socket.
            template = copy.deepcopy(env)
    if template is None:
        return GymnasiumAdapter(env, None, owned=False)
    specs = {id(spec): spec for layer in layers_of(template) if (spec := vars(layer).get("spec"))}

    def another() -> gymnasium.Env:
        return copy.deepcopy(template, dict(specs))  # Shared, they halve the time that a copy takes.

    return GymnasiumAdapter(another(), another, owned=False)


def from_vector(envs: VectorEnv) -> GymnasiumAdapter:
    """Environments like those in `envs`. Its own cannot be used, as they cannot wait for one another."""
    if isinstance(envs, VectorWrapper):
        raise InputError(
            f"{type(envs).__name__} wraps a whole vector environment, and would mix episodes. "
            "Wrap the single environments inside it."
        )
    if isinstance(envs, SyncVectorEnv | AsyncVectorEnv):
        host = (
            from_instance(envs.envs[0]) if isinstance(envs, SyncVectorEnv) else from_factory(envs.env_fns[0])
        )
        unwrapped = host._envs[0].unwrapped
        for name in filter(functools.partial(hasattr, unwrapped), vars(host.default_params)):
            if not all(
                _equal(as_numbers(x), as_numbers(getattr(unwrapped, name))) for x in envs.get_attr(name)
            ):
                raise InputError(
                    f"The vector environment's {name} is not the same throughout, or was set afterwards. "
                    "Pass one environment, and vary it with ParameterChange."
                )
        return host
    if envs.spec is None or envs.spec.entry_point is None:
        raise InputError(f"{type(envs).__name__} cannot seed each episode. Pass a single environment.")
    own = ("num_envs", "vectorization_mode", "vector_kwargs")
    arguments = {name: value for name, value in envs.spec.kwargs.items() if name not in own}
    return from_factory(functools.partial(gymnasium.make, envs.spec.id, **arguments))


def _settings(layer: gymnasium.Env) -> list[Any]:
    """What a wrapper or an environment was made with, as far as it shows."""
    if isinstance(layer, gymnasium.Wrapper):
        public = {name: as_numbers(value) for name, value in vars(layer).items() if name[0] != "_"}
        return [type(layer).__qualname__, public, vars(layer).get("_saved_kwargs")]
    return [type(layer).__qualname__, layer.spec and layer.spec.kwargs]


def _try_out(env: gymnasium.Env) -> tuple[dict[str, np.ndarray], set[str], dict[str, np.ndarray]]:
    """Its parameters, the attributes that it read, and zeros in the shape of its `info`.

    An attribute that the environment changes by itself is state, and no parameter.
    """
    info: dict[str, Any] = {}
    before, actions = numeric_attributes(env.unwrapped), copy.deepcopy(env.action_space)
    actions.seed(0)
    with blaming("A trial of the environment"), attributes.watching(env.unwrapped) as (read, assigned):
        env.reset(seed=0)
        for _ in range(_TRIAL_STEPS):
            _, _, terminated, truncated, latest = env.step(actions.sample())
            info |= {name: as_numbers(value) for name, value in latest.items() if isinstance(name, str)}
            if terminated or truncated:
                break
    after = numeric_attributes(env.unwrapped)
    params = {name: x for name, x in before.items() if name not in assigned and _equal(x, after.get(name))}
    return params, read, {name: np.zeros_like(x) for name, x in info.items() if x is not None}


def _to_gymnax(space: gymnasium.Space) -> spaces.Space:
    """gymnax has four kinds of space. A Box of whole numbers stands for Gymnasium's other discrete ones."""
    low: Any
    high: Any
    match space:
        case gymnasium.spaces.Dict():
            return spaces.Dict({name: _to_gymnax(part) for name, part in space.items()})
        case gymnasium.spaces.Tuple():
            return spaces.Tuple([_to_gymnax(part) for part in space])
        case gymnasium.spaces.Discrete() if space.start == 0:
            return spaces.Discrete(int(space.n))
        case gymnasium.spaces.Discrete():
            low, high = int(space.start), int(space.start) + int(space.n) - 1
        case gymnasium.spaces.MultiDiscrete():
            low, high = space.start, space.start + space.nvec - 1
        case gymnasium.spaces.MultiBinary():
            low, high = 0, 1
        case gymnasium.spaces.Box():
            low, high = space.low, space.high
        case _:
            raise InputError(f"A {type(space).__name__} space cannot be held in arrays of a fixed shape.")
    return spaces.Box(low, high, space.shape, jax.dtypes.canonicalize_dtype(space.dtype))


def _has_cartpole_masses(env: gymnasium.Env, values: dict[str, np.ndarray]) -> bool:
    names = {"masscart", "masspole", "length", "total_mass", "polemass_length"}
    return isinstance(env, CartPoleEnv) and names <= values.keys()


def _zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    return np.zeros(shape, jax.dtypes.canonicalize_dtype(dtype))


def _equal(first: Any, second: Any) -> bool:
    return first is not None and second is not None and np.array_equal(first, second, equal_nan=True)


def _close(envs: list[gymnasium.Env]) -> None:
    for env in envs:
        env.close()
