"""One environment, set up so that an episode depends on its seed alone."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, Self

import gymnasium
import numpy as np

from jaxrobust.core.errors import InputError, blaming
from jaxrobust.envs.host import generators, normalisers
from jaxrobust.envs.host.controls import Controls, Values
from jaxrobust.envs.host.generators import Place
from jaxrobust.envs.host.layers import Edits, is_bystander, layers_of, time_limits
from jaxrobust.envs.host.parameters import Parameter
from jaxrobust.envs.host.physics import SentModel

WARM_UP_SEED = 2**31 - 1
MASK = (
    "action_masks"  # The method, by sb3-contrib's convention, and the field of the state that has its answer.
)


@dataclasses.dataclass(frozen=True)
class Source:
    """Where environments come from."""

    make: Callable[[], gymnasium.Env]
    is_single: bool = False  # Whether `make` gives one and the same, which must be left as it was found.
    is_copy: bool = False  # Closing one might close what it shares with the user's own.


@dataclasses.dataclass
class Recipe:
    """All that it takes to set up a member, in this process or another. Trials add to it."""

    source: Source
    parameters: Mapping[str, Parameter] = dataclasses.field(default_factory=dict)
    model: SentModel | None = None
    seeded: list[Place] = dataclasses.field(default_factory=list)
    swapped: list[Place] = dataclasses.field(default_factory=list)  # Members share these, and draw on steps.
    has_mask: bool = False
    normaliser: int | None = None  # The depth of a reward normaliser that only its behaviour gave away.

    def member(self, seed: int = 0, warm: bool = False) -> "Member":
        """`seed` is for a constructor that draws. A `warm` one is past its first reset, which may differ."""
        generators.seed_all((), [place for place in self.seeded if isinstance(place, str)], seed)
        with blaming("Making the environment"):
            member = Member(self, self.source.make())
        if warm:
            with blaming("The environment's reset"):
                member.reset(WARM_UP_SEED)
        return member


class Member:
    """`close` undoes all that was done to the environment."""

    def __init__(self, recipe: Recipe, env: gymnasium.Env) -> None:
        self.recipe, self.layers, self._edits, self._limits = recipe, layers_of(env), Edits(), Edits()
        stepped = [layer for layer in self.layers if not is_bystander(layer)]
        for outer, inner in itertools.pairwise(stepped):
            self._edits.set(outer, "env", inner)
        self.env, self.controls = stepped[0], Controls(self.layers, recipe.parameters, recipe.model)
        normalisers.freeze(self.layers, self._edits)
        depth = normalisers.reward_normaliser(self.layers) if recipe.normaliser is None else recipe.normaliser
        self._tap = None if depth is None else self.tap(depth)
        self._found = generators.states_of(self.layers, recipe.seeded if recipe.source.is_single else ())
        self._states: dict[Place, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reset(self, seed: int, values: Values | None = None, start: Values | None = None) -> Any:
        """The first observation."""
        reset = functools.partial(self._seeded_reset, seed)
        observation = self.controls.reset(reset, values or {}, start or {})
        self._states = generators.states_of(self.layers, self.recipe.swapped)
        return observation

    def step(self, action: Any) -> tuple[Any, ...]:
        """A simulation that has diverged observes None."""
        simulated, tap = self.controls.simulated, self._tap
        if self._states:
            generators.set_states(self.layers, self._states)
        if tap:
            tap.total = 0.0
        answer = simulated.step(self.env, action) if simulated else self.env.step(action)
        if self._states:
            self._states = generators.states_of(self.layers, self._states)
        return (answer[0], tap.total, *answer[2:]) if tap else answer

    def mask(self) -> np.ndarray:
        return np.hstack(list(self.layers[0].get_wrapper_attr(MASK)()), dtype=bool, casting="unsafe")

    def change(self, values: Values) -> None:
        self.controls.change(values)

    def push(self, change: Values) -> None:
        assert self.controls.simulated
        self.controls.simulated.push(change)

    def adopt(self, recipe: Recipe) -> None:
        """The same recipe, which may since have learned what is derived from a parameter."""
        self.recipe, self.controls.parameters = recipe, recipe.parameters

    def tap(self, depth: int) -> normalisers.Tap:
        return normalisers.Tap(self.layers[depth], self._edits)

    def lift_time_limits(self) -> None:
        for layer in time_limits(self.layers):
            self._limits.set(layer, "_max_episode_steps", 2**63)

    def hide(self) -> None:
        """Keep it from showing its episodes on a screen, which it would do in real time."""
        if self.layers[-1].render_mode == "human":
            self._edits.set(self.layers[-1], "render_mode", None)

    def restore(self) -> None:
        """Its own parameters and time limits."""
        self.controls.restore()
        self._limits.undo()

    def close(self) -> None:
        self.restore()
        self._edits.undo()
        generators.set_states(self.layers, self._found)
        if not (self.recipe.source.is_single or self.recipe.source.is_copy):
            self.layers[0].close()

    def _seeded_reset(self, seed: int) -> Any:
        generators.seed_all(self.layers, self.recipe.seeded, seed)
        answer = self.env.reset(seed=seed)
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise InputError("The environment's reset must return an observation and an info dict.")
        return answer[0]
