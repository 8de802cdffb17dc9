"""The adversaries that `learn_attack` finds. Each weighs features of the true observation and the time."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Action, Observation, Params
from jaxrobust.core.errors import InputError
from jaxrobust.core.gymnax import spaces
from jaxrobust.core.spaces import bounds_of
from jaxrobust.disturbances.attacks import OBJECTIVES, Ball, Bounded, Harm, ObservationAttack, change_of
from jaxrobust.disturbances.dynamics import OnParameters
from jaxrobust.disturbances.protocol import Disturbance, field
from jaxrobust.disturbances.senses import Senses
from jaxrobust.disturbances.step import Step
from jaxrobust.disturbances.victims import Victim
from jaxrobust.policies.policy import AnyPolicy

DIRECT, GUIDED = "direct", "guided"
REFLEXES = ("noise", "signal", "change")  # What an adversary may add to its outputs, each with one weight.
_SHOWN = ("epsilon", "scale", "channels", "start", "stop", "probability")


@dataclasses.dataclass(frozen=True, eq=False)
class Adversary:
    """All of an attack that a search leaves fixed."""

    senses: Senses
    patterns: np.ndarray  # [outputs, channels] What each output changes.
    victim: AnyPolicy | None = None  # Its gradient guides the attack where the acting policy has none.

    @property
    def sizes(self) -> np.ndarray:
        """For each weight, a value that matters about as much as any other's."""
        return np.r_[np.full(len(REFLEXES), 0.5), np.repeat(self.senses.sizes, len(self.patterns))]

    def __call__(self, weights: jax.Array, signal: jax.Array, step: Step) -> jax.Array:
        """A value for each channel of the `signal`."""
        if signal.size != self.patterns.shape[1]:
            raise InputError(
                f"The attack was learned for {self.patterns.shape[1]} channels, not {signal.size}."
            )
        features = self.senses(step.world.percept.observation, step.index)  # type: ignore[union-attr]
        outputs = features @ weights[len(REFLEXES) :].reshape(-1, len(self.patterns))
        noise, signal = 2 * step.uniform(signal.shape) - 1, signal.astype(float)
        reflexes = (
            weights[0] * noise + weights[1] * _unit(signal) + weights[2] * _unit(change_of(signal, step))
        )
        return outputs @ self.patterns + reflexes


class Learned(Disturbance):
    """An attack from `learn_attack`. Its budget is multiplied by `scale`."""

    weights: Any = field(kw_only=True)
    adversary: Any = field(static=True, kw_only=True)
    scale: Any = field(1.0, least=0, single=True, kw_only=True)

    def scaled(self, factor: float | Sequence[float]) -> Any:
        """With so many times its budget. A list of factors gives a sweep."""
        if isinstance(factor, list | tuple) or np.ndim(factor):
            return [self.scaled(each) for each in factor]  # type: ignore[union-attr]
        return self.replace(scale=self.scale * self.replace(scale=factor).scale)  # Which checks the factor.

    def settings(self) -> dict[str, Any]:
        given = super().settings()
        return {name: x for name, x in given.items() if name in _SHOWN or name not in self.declared_fields()}


class LearnedAttack(Learned, ObservationAttack):
    """Changes observations. `objective` is one of `ObservationAttack`'s, if that did most harm, or else:

    - "guided": the adversary gives a direction, along which gradient steps move the policy's output.
    - "direct": the adversary gives the change itself.
    """

    def observation(self, observation: Observation, step: Step) -> Any:
        ball = self.ball("observation", observation, step, self.scale)
        if self.objective == DIRECT:
            return ball.moved(ball.nearest(self.adversary(self.weights, ball.signal, step)))
        victim = Victim.of("LearnedAttack", observation, step, [self.adversary.victim])
        return self.most_harmful(
            OBJECTIVES.get(self.objective, self._guided), observation, ball, victim, step
        )

    def _guided(self, observation: Observation, victim: Victim, step: Step) -> tuple[Harm, bool]:
        direction = self.adversary(self.weights, victim.leaning(observation), step)
        return lambda shown: victim.leaning(shown) @ direction, False


class LearnedActionAttack(Learned, Bounded):
    """Changes actions. A discrete one it replaces with its own choice, with probability `epsilon`."""

    def action(self, action: Action, step: Step) -> Action:
        space = step.world.adapter.action_space(step.world.params)
        if not isinstance(space, spaces.Discrete):
            ball = self.ball("action", action, step, self.scale)
            return ball.moved(ball.nearest(self.adversary(self.weights, ball.signal, step)))
        first = bounds_of(space)[0]
        choice = first + self.adversary(self.weights, jnp.arange(space.n) == action - first, step).argmax()
        return jnp.where(step.uniform() < self.scale * self.epsilon, choice, action).astype(action.dtype)


class LearnedParameterAttack(Learned, OnParameters):
    """Moves parameters from nominal on every step, each by at most its value."""

    norm: str = field("linf", kw_only=True)
    needs_time = True

    def parameters(self, params: Params, step: Step) -> Params:
        if step.world.percept is None:  # The reset, before which there is nothing to see.
            return params
        bounds = jnp.concatenate([jnp.ravel(bound) for bound in jax.tree.leaves(self.values)])
        ball = Ball(jax.tree.map(jnp.zeros_like, self.values), self.scale * bounds, self.norm)
        chosen = jax.tree.map(lambda leaf: leaf, self)
        chosen.values = ball.moved(ball.nearest(self.adversary(self.weights, ball.signal, step)))
        return chosen.changed(params, "parameter", step)

    def change(self, name: str, old: jax.Array, value: jax.Array, step: Step) -> jax.Array:
        return old + value


def _unit(vector: jax.Array) -> jax.Array:
    """With a mean square of 1, unless it is zero."""
    return vector * jax.lax.rsqrt(jnp.mean(vector**2) + 1e-30)
