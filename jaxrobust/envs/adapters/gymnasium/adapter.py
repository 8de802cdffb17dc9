"""A Gymnasium environment behind the protocol."""

import contextlib
import functools
import math
import threading
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv

from jaxrobust.core.aliases import Array, Info, Observation, Params, Space, State
from jaxrobust.core.calls import Call
from jaxrobust.core.spaces import map_space
from jaxrobust.envs.adapters.gymnasium import entries
from jaxrobust.envs.adapters.gymnasium.camera import Camera
from jaxrobust.envs.adapters.gymnasium.entries import Entries, canonical
from jaxrobust.envs.adapters.gymnasium.pool import BenchPool
from jaxrobust.envs.adapters.gymnasium.spaces import to_gymnax
from jaxrobust.envs.adapters.gymnasium.stacks import frames_of
from jaxrobust.envs.attributes import Attributes
from jaxrobust.envs.host import normalisers
from jaxrobust.envs.host.arrangements import Arrangement, Inquiry
from jaxrobust.envs.host.bench import SUCCESS, UNLIMITED, Terms, Unforeseen, Unrepeatable
from jaxrobust.envs.host.controls import Values
from jaxrobust.envs.host.crew import Crew
from jaxrobust.envs.host.influence import Influences, Reading
from jaxrobust.envs.host.layers import are_equal, is_bystander
from jaxrobust.envs.host.member import MASK
from jaxrobust.envs.host.parameters import HORIZON
from jaxrobust.envs.host.physics import STATE, SentModel, is_mujoco, is_setting
from jaxrobust.envs.host.trial import Trial
from jaxrobust.envs.protocol import Acts, HostAdapter, Response, Revised
from jaxrobust.envs.simulations import Simulation

PREFIX = "gymnasium:"  # Before an id, it chooses Gymnasium's environment where gymnax has one too.

# Enough lanes to spread the cost of calling JAX. With pictures, the policy's work on idle ones costs more.
_WIDTH, _WIDTH_FOR_PICTURES, _PICTURE = 256, 32, 2048


class HiddenState(Attributes):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a Gymnasium environment shows no state such as {name!r}; use its observation")


class GymnasiumAdapter(HostAdapter):
    """All that it knows of the environment comes from the `trial`, and from what runs show later."""

    def __init__(self, trial: Trial, arguments: Mapping[str, Any] | None = None) -> None:
        self.trial, self.arguments, env = trial, arguments or {}, trial.env
        self._crew, self._influences, self._entries = Crew(trial), Influences(trial), Entries(trial.info)
        weakref.finalize(self, self._crew.local.close)
        spec = env.unwrapped.spec
        self.name = PREFIX + spec.id if spec else type(env.unwrapped).__name__
        self.renders = "rgb_array" in env.metadata.get("render_modes", ())
        self.worse = env.get_wrapper_attr("worse") if env.has_wrapper_attr("worse") else "lower"
        self._spaces = to_gymnax(env.observation_space), to_gymnax(env.action_space)
        self.frames = frames_of(trial, self._spaces[0])
        self._camera: Camera | None = None
        self.wrappers = [kind.__name__ for layer in trial.layers[:-1] for kind in type(layer).__mro__]
        self.normalises = normalisers.standardises(trial.layers)
        self._state: State = HiddenState(**({} if trial.mask is None else {MASK: trial.mask}))
        self._revised: Arrangement | None = None
        self.default_params = (
            self._with_physics(env.unwrapped) if is_mujoco(env) else Attributes(**self._values())
        )
        self.identity = [_settings(layer) for layer in trial.layers if not is_bystander(layer)]
        self.unaudited = {
            name: f"It is a setting of {type(layer).__name__}."
            for name, parameter in trial.recipe.parameters.items()
            if isinstance(layer := trial.layers[parameter.slot[0]], gymnasium.Wrapper)
            and type(layer).__module__.startswith(("gymnasium.", "stable_baselines3."))
        }

    def _values(self) -> dict[str, np.ndarray]:
        trial = self.trial
        values = {name: canonical(each.nominal) for name, each in trial.recipe.parameters.items()}
        limit = trial.horizon or (UNLIMITED if self._is_unlimited else None)
        return values | ({HORIZON: np.asarray(min(limit, 2**31 - 1), np.int32)} if limit else {})

    @property
    def _is_unlimited(self) -> bool:
        """Whether it has no time limit, but ends its episodes by itself."""
        return (
            self.trial.horizon is None
            and self.trial.has_ended
            and HORIZON not in self.trial.recipe.parameters
        )

    def _with_physics(self, env: Any) -> Params:
        """A `MujocoEnv`'s parameters are its model's, and those public numbers that are its own."""
        from jaxrobust.envs.robots.model import Model

        model, recipe = Model(env.model, env.fullpath), self.trial.recipe
        recipe.model = SentModel(model)
        recipe.parameters = {
            n: x for n, x in recipe.parameters.items() if not (is_setting(n) or n in model.arrays)
        }
        inert, self.shows_state, self.sets_starts = model.inert(in_jax=False), True, True
        audited = model.audited(inert)
        audited = audited._replace(parameters=[*audited.parameters, *recipe.parameters])
        self.simulation = Simulation(
            "mujoco", model.digest, 50 + env.frame_skip * env.model.nv, inert, audited
        )
        self._state = Attributes(
            **{name: canonical(np.zeros_like(getattr(env.data, name))) for name in STATE}
        )
        self._arrays = model.arrays.keys()
        return model.params(**self._values())

    @property
    def env(self) -> "GymnasiumAdapter":
        """`make` hands out the adapter itself, so that later studies use the same environments."""
        return self

    @property
    def blank(self) -> Response:  # type: ignore[override]
        observation = map_space(lambda part: canonical(np.zeros(part.shape, part.dtype)), self._spaces[0])
        flag: Any = np.zeros((), bool)
        return Response(
            observation, self._state, canonical(np.zeros(())), flag, flag, dict(self._entries.blanks)
        )

    @property
    def success(self) -> Any:  # type: ignore[override]
        return entries.succeeded if SUCCESS not in self._entries.awaited else None

    def examples(self) -> list[Observation]:
        return [
            map_space(lambda _, x: canonical(np.asarray(x)), self._spaces[0], x)
            for x in self.trial.observations
        ]

    def action_mask(self, state: State, params: Params) -> Array | None:
        return vars(state).get(MASK)

    def entries(self, info: Info) -> Info:
        return entries.Info(info, self._entries)

    def observation_space(self, params: Params = None) -> Space:
        return self._spaces[0]

    def action_space(self, params: Params = None) -> Space:
        return self._spaces[1]

    def time_step(self, params: Attributes) -> float | None:
        inner = self.trial.layers[-1]
        name = "tau" if isinstance(inner, CartPoleEnv) else "dt"
        seconds = getattr(params, name, getattr(inner, name, None))
        return seconds if seconds is None or self.trial.inner_steps == 1 else seconds * self.trial.inner_steps

    def acts(self, params: Attributes, name: str, call: Call | None = None) -> Acts:
        if name not in self.trial.recipe.parameters:  # The model's parts act through its arrays.
            return Acts.ON_STEPS if self.simulation and name in self._arrays else Acts.NEVER
        reading = self._reading(params, name)
        return Acts.ON_STEPS if reading.on_steps else Acts.AT_RESET if reading.at_reset else Acts.NEVER

    def switch_of(self, params: Attributes, name: str) -> str | None:
        return self._reading(params, name).switch if name in self.trial.recipe.parameters else None

    def _reading(self, params: Attributes, name: str) -> Reading:
        own = self.trial.recipe.parameters
        with jax.core.eval_context():  # It is asked during a trace, and the environment may use JAX too.
            return self._influences.of(name, {n: x for n, x in self.changes(params).items() if n in own})

    def changes(self, params: Attributes) -> Values:
        """The `params` that differ from the environment's own. Members will derive from each."""
        changes = self._differences(params)
        for name in changes.keys() & self.trial.recipe.parameters.keys():
            self._influences.study(name)
        return changes

    @property
    def cached(self) -> list[str]:
        """The parameters asked about so far whose change needs a new environment."""
        return [name for name, parameter in self.trial.recipe.parameters.items() if parameter.is_cached]

    def _differences(self, params: Attributes) -> dict[str, np.ndarray]:
        nominal, own = vars(self.default_params), self.trial.recipe.parameters
        values = {name: np.asarray(x) for name, x in vars(params).items() if name != HORIZON or name in own}
        return {name: x for name, x in values.items() if not are_equal(x, nominal[name])}

    @functools.cached_property
    def arrangement(self) -> Arrangement:
        for name in normalisers.untrained(self.trial.layers):
            message = (
                f"{name} has no statistics yet and is frozen. Give it those that the policy was trained with."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return Inquiry(self.trial).first_arrangement()

    @property
    def is_ordered(self) -> bool:  # type: ignore[override]
        return self.arrangement.ordered

    @functools.cached_property
    def width(self) -> int:  # type: ignore[override]
        size = sum(x.size for x in jax.tree.leaves(self.blank.observation))
        return 1 if self.arrangement.alone else _WIDTH if size < _PICTURE else _WIDTH_FOR_PICTURES

    @property
    def learned(self) -> dict[str, Any]:
        known = {"arrangement": self._revised and self._revised._asdict(), "info": self._entries.late}
        return {name: value for name, value in known.items() if value}

    def adopt(self, learned: Mapping[str, Any]) -> None:
        arrangement = self.arrangement | Arrangement(**learned.get("arrangement", {}))
        if arrangement != self.arrangement or learned.get("info", {}).keys() & self._entries.awaited:
            self._entries.meet(learned.get("info", {}))
            self._rearrange(arrangement)
            raise Revised

    def _rearrange(self, arrangement: Arrangement) -> None:
        if arrangement != self.arrangement:
            self.arrangement = self._revised = arrangement
        vars(self).pop("width", None)
        self._crew.forget()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """What a check finds is looked into once all other work has stopped."""
        try:
            with self._crew.running():
                yield
        except Unforeseen as news:
            self._entries.meet(*news.args)
            raise Revised from None
        except Unrepeatable as fault:
            script, *courses = fault.args
            self._crew.forget()
            self._rearrange(Inquiry(self.trial, script).next_arrangement(self.arrangement, *courses))
            raise Revised from None
        self._entries.warn_of_the_absent()

    def expect(self, episodes: int, horizon: int) -> None:
        self._crew.expect(episodes, horizon)

    def workers(self, episodes: int, horizon: int) -> int:
        return 0 if self.is_ordered else self._crew.workers(episodes, horizon)

    @contextlib.contextmanager
    def pool(self, params: Attributes, info: Sequence[str], stop: threading.Event) -> Iterator[BenchPool]:
        env, checks, changes = self.trial.env, self._crew.is_running, self.changes(params)
        is_own = getattr(params, HORIZON, None) is getattr(self.default_params, HORIZON, math.nan)
        terms = Terms(
            self.trial.recipe,
            self.arrangement | Arrangement(fresh=bool(self.cached)),
            (env.observation_space, env.action_space),
            changes,
            lifts_limits=not is_own,
            is_unlimited=is_own and self._is_unlimited,
            info={name: self._entries.blanks[name] for name in info},
            awaited=self._entries.awaited if checks else frozenset(),
            checks=checks and not self.is_ordered,
        )
        with self._crew.bench(stop, here=self.is_ordered or self._camera is not None) as bench:
            bench.begin(terms, self._camera and self._camera.take)
            yield BenchPool(self, bench, self._crew, env.action_space)
            if not stop.is_set():
                bench.end()

    @contextlib.contextmanager
    def filming(self, shown: Sequence[int]) -> Iterator[Iterable[np.ndarray]]:
        self._camera = Camera(shown)
        try:
            yield self._camera
        finally:
            self._camera = None


def _settings(layer: gymnasium.Env) -> list[Any]:
    """What a wrapper or an environment was made with, as far as it shows. Its numbers are parameters."""
    is_wrapper = isinstance(layer, gymnasium.Wrapper)
    made_with = vars(layer).get("_saved_kwargs") if is_wrapper else layer.spec and layer.spec.kwargs
    return [type(layer).__qualname__, made_with]
