"""What an adversary may change, and by how much."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.errors import InputError, invalid, unknown
from jaxrobust.core.fields import get_field
from jaxrobust.core.gymnax import spaces
from jaxrobust.core.spaces import zeros_of
from jaxrobust.disturbances import ParameterChange
from jaxrobust.disturbances.hooks import check_channels
from jaxrobust.disturbances.learned import (
    DIRECT,
    GUIDED,
    REFLEXES,
    Adversary,
    Learned,
    LearnedActionAttack,
    LearnedAttack,
    LearnedParameterAttack,
)
from jaxrobust.disturbances.senses import Senses
from jaxrobust.engine.setup import Setup

_KINDS: dict[str, Any] = {
    "observation": LearnedAttack,
    "action": LearnedActionAttack,
    "parameters": LearnedParameterAttack,
}
_MOST_OUTPUTS = 32


@dataclasses.dataclass(frozen=True)
class Strategy:
    """A family of attacks that share a program, and differ in their weights."""

    name: str
    blank: Learned

    def __call__(self, weights: np.ndarray) -> Learned:
        attack = jax.tree.map(lambda leaf: leaf, self.blank)  # Far quicker than `replace`, which checks all.
        attack.weights = weights
        return attack

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return self.blank.adversary.sizes

    @property
    def linear(self) -> int:
        """How many weights come before those of the landmarks."""
        return len(REFLEXES) + self.blank.adversary.senses.linear * len(self.blank.adversary.patterns)

    def constant(self, value: float) -> np.ndarray:
        """The weights that give every output this value."""
        weights = np.zeros(len(self.sizes))
        weights[len(REFLEXES) :][: len(self.blank.adversary.patterns)] = value
        return weights

    def reflex(self, name: str, value: float) -> np.ndarray:
        return value * (np.arange(len(self.sizes)) == REFLEXES.index(name))


class Budget:
    """`learn_attack`'s arguments. `limits` are `norm`, `channels`, `start` and `stop`, where given."""

    def __init__(self, setup: Setup, on: str | None, epsilon: Any, **limits: Any) -> None:
        self.on = on or ("parameters" if isinstance(epsilon, Mapping) else "observation")
        if self.on not in _KINDS:
            raise unknown("target", on, _KINDS)
        if isinstance(epsilon, Mapping) != (self.on == "parameters"):
            example = "{'torso_force': [50, 0, 0]}"
            raise invalid("epsilon", f"is a dict such as {example} for parameters, and numbers for the rest")
        self._setup, self.limits = setup, {name: x for name, x in limits.items() if x is not None}
        self._actions = setup.adapter.action_space(setup.params)
        self.is_discrete = isinstance(self._actions, spaces.Discrete)  # Of the actions.
        self.has_channels = not (self.on == "action" and self.is_discrete)
        self._size = self._bounds(epsilon) if self.on == "parameters" else {"epsilon": epsilon}
        self.free = self._free()
        if not self.free.any():
            raise invalid("epsilon", "is 0 on every channel that could be attacked")

    def asked(self) -> dict[str, Any]:
        """In JSON's types."""
        given = {"on": self.on, "epsilon": self._size.get("epsilon", self._size.get("values")), **self.limits}
        return jax.tree.map(lambda x: np.asarray(x).tolist(), given)

    def placeholder(self) -> Learned:
        """An attack that does nothing, with which the arguments can be checked before any episode."""
        observation = self._setup.adapter.first(self._setup.params)[0]
        count = sum(np.size(leaf) for leaf in jax.tree.leaves(observation))
        return self.direct(Senses.fitted(np.zeros((1, count)), 1)).blank

    def direct(self, senses: Senses) -> Strategy:
        """Beyond a few channels, an output moves a group of neighbours together."""
        patterns = np.array([np.isin(np.arange(len(self.free)), group) for group in self.groups()])
        return self._strategy(DIRECT, Adversary(senses, patterns.astype(np.float32)))

    def guided(self, senses: Senses, name: str = GUIDED) -> Strategy:
        """It needs a gradient. With the `name` of an `ObservationAttack`'s objective, it is that attack."""
        count = getattr(self._actions, "n", None) or sum(
            x.size for x in jax.tree.leaves(zeros_of(self._actions))
        )
        return self._strategy(name, Adversary(senses, np.eye(count, dtype=np.float32)))

    def groups(self) -> list[np.ndarray]:
        """The channels that it may change, one by one if they are few."""
        channels = np.flatnonzero(self.free)
        return np.array_split(
            channels, min(len(channels), _MOST_OUTPUTS) if self.has_channels else len(channels)
        )

    def without(self, attack: Learned, group: np.ndarray) -> Learned:
        """The attack with no budget on these channels."""
        kept = ~np.isin(np.arange(len(self.free)), group)
        if self.on != "parameters":
            return attack.replace(epsilon=self.per_channel() * kept)
        bounds, structure = jax.tree.flatten(self._size["values"])
        pieces = np.split(kept, np.cumsum([bound.size for bound in bounds])[:-1])
        left = [bound * piece.reshape(bound.shape) for bound, piece in zip(bounds, pieces, strict=True)]
        return attack.replace(values=jax.tree.unflatten(structure, left))

    def parameter_names(self) -> list[str]:
        """Of each channel."""
        bounds = sorted(self._size["values"].items())
        return [f"{name}[{n}]" if x.ndim else name for name, x in bounds for n in range(x.size)]

    def _strategy(self, name: str, adversary: Adversary) -> Strategy:
        fields: dict[str, Any] = {"objective": name} if self.on == "observation" else {}
        fields |= self._size | self.limits | {"weights": np.zeros(len(adversary.sizes))}
        return Strategy(name, _KINDS[self.on](adversary=adversary, **fields))

    def _bounds(self, epsilon: Mapping[str, Any]) -> dict[str, Any]:
        """Each in its parameter's shape, so that every element moves by itself."""
        bounds = {}
        for name, bound in ParameterChange(epsilon).values.items():
            shape = np.shape(get_field(self._setup.params, name, "parameter"))
            if bound.shape not in ((), shape) or bound.min() < 0:
                raise InputError(
                    f"The bound of {name!r} must be at least 0, with the shape {shape}.", about=name
                )
            bounds[name] = np.broadcast_to(bound, shape)
        return {"values": bounds}

    def _free(self) -> np.ndarray:
        if self.on == "parameters":
            return np.concatenate([[], *map(np.ravel, jax.tree.leaves(self._size))]) > 0
        if self.has_channels:
            return self.per_channel() > 0
        chance = self._size["epsilon"]
        if "channels" in self.limits or not (
            isinstance(chance, int | float | np.number) and 0 <= chance <= 1
        ):
            raise invalid("epsilon", "is a probability for a discrete action, which has no channels")
        return np.full(self._actions.n, chance > 0)

    def per_channel(self) -> np.ndarray:
        """The budget of each channel. One that `channels` leaves out, or that is discrete, has none."""
        adapter, params = self._setup.adapter, self._setup.params
        signal = zeros_of(self._actions)
        if self.on == "observation":
            signal = zeros_of(adapter.frames.space) if adapter.frames else adapter.first(params)[0]
        part: Any = _KINDS[self.on](weights=0, adversary=Adversary, **self._size, **self.limits)
        check_channels(part, self.on, signal)
        return np.asarray(part.reach(self.on, jax.tree.map(jnp.zeros_like, signal), part))
