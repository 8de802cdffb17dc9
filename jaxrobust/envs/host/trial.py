"""One episode of random actions, under watch. It shows what an environment's parameters and `info` are."""

import collections
import contextlib
import copy
import itertools
import math
import time
from typing import Any

import numpy as np

from jaxrobust.core.errors import blaming
from jaxrobust.envs.host import generators
from jaxrobust.envs.host.courses import Mark, Script, own_copy, playing
from jaxrobust.envs.host.layers import Slot, are_equal, as_numbers, numeric_attributes, time_limits, watching
from jaxrobust.envs.host.member import MASK, WARM_UP_SEED, Member, Recipe, Source
from jaxrobust.envs.host.parameters import parameters_of
from jaxrobust.envs.host.physics import is_mujoco

_MOST_STEPS, _LEAST_STEPS, _MOST_SECONDS = 1000, 10, 0.5
_KEPT_OBSERVATIONS, _SECONDS_OF_TIMING = 16, 0.005


class Trial:
    """Its `recipe` makes members like the one that it ran. `env` is that one, to be looked at only."""

    def __init__(self, source: Source) -> None:
        self.recipe = recipe = Recipe(source, seeded=[*generators.LIBRARIES])
        self.probe: Script = [("reset", (0,))]
        self.course: list[Mark] = []
        self.observations: list[Any] = []
        self.info: dict[str, np.ndarray] = {}  # Zeros in the form of each numeric entry.
        self.mask: np.ndarray | None = None  # Likewise, if it masks actions.
        self.has_ended = False
        with generators.borrowed(recipe.seeded):
            began = time.perf_counter()
            with recipe.member() as member:
                self.env, self.layers, self.seconds_to_make = member.layers[0], member.layers, _since(began)
                member.hide()
                with blaming("A trial of the environment"):
                    self._run(member)
                    self.seconds_a_step = self._time_steps(member)

    @property
    def horizon(self) -> int | None:
        """Its shortest time limit, in the steps that the policy takes."""
        return min(self._horizons, default=None)

    def _run(self, member: Member) -> None:
        recipe, layers, before = self.recipe, member.layers, numeric_attributes(member.layers)
        used = _globals_drawn_from(seed=0)
        with watching(layers) as first:
            began = time.perf_counter()
            member.reset(WARM_UP_SEED)
            self.seconds_to_make += _since(began)
        used += _globals_drawn_from(WARM_UP_SEED)
        own = generators.places_in(layers)
        if layers[-1].np_random_seed == WARM_UP_SEED:  # Then its reset sees to that one.
            own = [
                place for place in own if generators.generator_at(layers, place) is not layers[-1].np_random
            ]
        recipe.seeded += own
        generators.seed_all(layers, recipe.seeded, 0)
        seeded = generators.states_of(layers, recipe.seeded)
        with watching(layers) as resetting:
            self._note(member.reset(0))
        if layers[0].has_wrapper_attr(MASK) and not is_mujoco(layers[0]):
            with contextlib.suppress(TypeError):  # It may be some other thing of that name.
                self.mask, recipe.has_mask = np.zeros_like(member.mask()), True
        begun = generators.states_of(layers, recipe.seeded)
        with watching(layers) as stepping:
            self._step_randomly(member, stepping.read)
        self.drawn_on_steps = generators.moved(begun, generators.states_of(layers, recipe.seeded))
        used += generators.moved(seeded, begun) + self.drawn_on_steps
        recipe.seeded = [place for place in recipe.seeded if place in used or not isinstance(place, str)]
        self.read_at_reset, self.read_on_steps = {*resetting.read}, {*stepping.read}
        self.read_at_first_reset = {*first.read}
        # An attribute that the environment changes by itself is state, and no parameter.
        after = numeric_attributes(layers)
        self.state: set[Slot] = first.assigned | resetting.assigned | stepping.assigned
        self.state |= {slot for slot, value in before.items() if not are_equal(value, after.get(slot))}
        recipe.parameters = parameters_of(layers, {s: x for s, x in before.items() if s not in self.state})

    def _step_randomly(self, member: Member, read: collections.Counter[Slot]) -> None:
        actions, limits = copy.deepcopy(member.env.action_space), time_limits(member.layers)
        actions.seed(0)
        stepped, began = (len(member.layers) - 1, "step"), time.perf_counter()
        counts = [[0, *(limit._elapsed_steps or 0 for limit in limits)]]
        while not self.has_ended and len(counts) <= _MOST_STEPS:
            if len(counts) > _LEAST_STEPS and _since(began) > _MOST_SECONDS:
                break
            action = actions.sample()
            try:
                observation, reward, terminated, truncated, info = member.step(own_copy(action))
            except Exception:
                if len(counts) == 1:
                    raise
                break  # It may refuse a random action, or have no more steps than the user will ask for.
            self.probe.append(("step", (action,)))
            self._note(observation, reward, terminated, truncated)
            self.info |= blank_entries({n: x for n, x in info.items() if n not in self.info})
            self.has_ended = bool(terminated or truncated)
            counts.append([read[stepped], *(limit._elapsed_steps or 0 for limit in limits)])
        # A wrapper may take several steps for one of the policy's, though fewer on an episode's last.
        skips = np.diff(counts, axis=0)[: max(len(counts) - 2, 1)].T
        self.inner_steps = max(float(skips[0].mean()), 1)
        self._horizons = [
            math.ceil(limit._max_episode_steps / (skip[0] if skip.min() == skip.max() > 0 else 1))
            for limit, skip in zip(limits, skips[1:], strict=True)
        ]

    def _time_steps(self, member: Member) -> float:
        """Apart from the watched episode, as watching takes longer than a light step does."""
        times = [time.perf_counter()]
        for _ in playing(member, self.probe[: _LEAST_STEPS + 1]):
            times.append(time.perf_counter())
            if len(times) > 2 and times[-1] - times[1] > _SECONDS_OF_TIMING:
                break
        return float(np.median(np.diff(times)[len(times) > 2 :]))

    def _note(self, observation: Any, *signals: Any) -> None:
        self.course.append(Mark.of(observation, *signals))
        if len(self.observations) < _KEPT_OBSERVATIONS:
            self.observations.append(copy.deepcopy(observation))

    def agrees_with(self, other: "Trial") -> bool:
        """As far as both went, since a slow one is cut short."""
        pairs = itertools.zip_longest(self.course, other.course)
        return all(one == another for one, another in pairs if one and another)


def blank_entries(info: dict[Any, Any]) -> dict[str, np.ndarray]:
    arrays = {name: as_numbers(value) for name, value in info.items() if isinstance(name, str)}
    return {name: np.zeros_like(x) for name, x in arrays.items() if x is not None}


def _globals_drawn_from(seed: int) -> list[generators.Place]:
    """Since they were given this seed."""
    now = generators.states_of((), generators.LIBRARIES)
    generators.seed_all((), generators.LIBRARIES, seed)
    return generators.moved(generators.states_of((), generators.LIBRARIES), now)


def _since(began: float) -> float:
    return time.perf_counter() - began
