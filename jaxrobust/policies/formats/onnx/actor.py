"""A graph as a policy. The action space tells which output is the action, and whether that is scores."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Action, Memory, Observation, Space
from jaxrobust.core.errors import InputError, blaming, unknown
from jaxrobust.core.gymnax import spaces
from jaxrobust.core.spaces import Choices, is_float
from jaxrobust.policies.formats.onnx import ports
from jaxrobust.policies.formats.onnx.graph import Graph, Weights
from jaxrobust.policies.formats.protocol import Request
from jaxrobust.policies.policy import AnyPolicy, MemoryPolicy, Percept, Policy, best_choice
from jaxrobust.policies.situation import as_choice, situation


@dataclasses.dataclass(frozen=True, eq=False)
class Actor:
    graph: Graph
    state: Mapping[str, str]  # Inputs, and the outputs that feed them.
    candidates: list[str]  # The outputs that may be the action.
    space: Space = None  # Of the actions, for calls outside any environment.
    advice: str = "Choose one with output=."

    def start(self) -> Memory:
        """Memory is kept flat, which a CPU steps faster."""
        return {name: ports.zeros(self.graph.inputs[name]).ravel() for name in self.state}

    def feeds(self, memory: Memory, observation: Observation) -> dict[str, jax.Array]:
        read = self.graph.needed([*self.candidates, *self.state.values()])[1] - self.state.keys()
        inputs = {name: port for name, port in self.graph.inputs.items() if name in read}
        feeds = {
            name: x.reshape(ports.zeros(port).shape)
            for name, port in self.graph.inputs.items()
            if (x := memory.get(name)) is not None
        }
        if mask := inputs.pop(ports.MASKS, None):
            allowed = (now := situation()) and now.adapter.action_mask(now.state, now.params)
            feeds[ports.MASKS] = ports.zeros(mask) + (1 if allowed is None else jnp.ravel(allowed))
        return feeds | ports.fed(inputs, observation)

    def step(
        self, weights: Weights, memory: Memory, observation: Observation
    ) -> tuple[jax.Array, jax.Array, Memory]:
        """The output, the scores behind it, and the next memory."""
        given = weights | self.feeds(memory, observation)
        output = ports.action_among(self.candidates, lambda name: self._fits(name, given), self.advice)
        self.graph.check_operations([output, *self.state.values()])
        with blaming("The model"):
            value, scores, *state = self.graph.run(
                given, [output, ports.scores_behind(self.graph, output), *self.state.values()]
            )
            memory = {
                name: jnp.reshape(x, memory[name].shape) for name, x in zip(self.state, state, strict=True)
            }
        return jnp.asarray(value), jnp.ravel(scores).astype(float), memory

    def action(self, value: jax.Array, scores: jax.Array, key: jax.Array | None = None) -> Action:
        """With a key, a discrete choice is drawn."""
        space = self._space
        counts = _counts(space)
        are_scores = is_float(value) and value.size == sum(counts) != len(counts)
        if not (are_scores or (key is not None and scores.size == sum(counts))):
            if (
                space is None
                or isinstance(space, spaces.Dict | spaces.Tuple)
                or value.size != math.prod(space.shape)
            ):
                return value.reshape(value.shape[1:] if value.shape[:1] == (1,) else value.shape)
            return value.reshape(space.shape)
        scores = scores if key is None else scores + jax.random.gumbel(key, scores.shape)
        choices = jnp.stack([best_choice(part) for part in jnp.split(scores, np.cumsum(counts)[:-1])])
        return as_choice(choices[0]) if isinstance(space, spaces.Discrete) else choices.reshape(space.shape)

    @property
    def _space(self) -> Space:
        return now.actions if (now := situation()) else self.space

    def _fits(self, name: str, given: Mapping[str, Any]) -> bool:
        if (space := self._space) is None or isinstance(space, spaces.Dict | spaces.Tuple):
            return True
        if self.graph.unknown_operations(
            [name]
        ):  # If it is the action, it must be refused and not passed over.
            size, is_real = (
                ports.size_of(self.graph.outputs[name]),
                self.graph.outputs[name].dtype.kind == "f",
            )
        else:
            with blaming("The model"):
                [value] = jax.eval_shape(lambda: self.graph.run(given, [name]))
            size, is_real = value.size, is_float(value)
        counts = _counts(space)
        return size in (None, sum(counts) if counts and is_real else math.prod(space.shape))


def policy_of(actor_for: Any, weights: Weights | None, first: Any, name: str) -> AnyPolicy:
    """`actor_for(weights, observation)` gives an actor and its weights, and `first()` any memory."""

    def step(weights: Any, memory: Memory, observation: Observation) -> Any:
        actor, weights = actor_for(weights, observation)
        return actor, *actor.step(weights, memory, observation)

    def acting(samples: bool) -> Any:
        def apply(weights: Any, memory: Memory, percept: Percept, key: jax.Array) -> tuple[Action, Memory]:
            actor, value, scores, memory = step(weights, memory, percept.observation)
            return actor.action(value, scores, key if samples else None), memory

        def memoryless(weights: Any, observation: Observation, key: jax.Array) -> Action:
            actor, value, scores, _ = step(weights, {}, observation)
            return actor.action(value, scores, key if samples else None)

        return apply if first else memoryless

    if not first:
        return Policy(
            acting(False), weights, lambda w, observation: step(w, {}, observation)[2], name, acting(True)
        )
    logits = lambda w, memory, percept: step(w, memory, percept.observation)[2]  # noqa: E731
    return MemoryPolicy(lambda *_: first(), acting(False), weights, name, None, acting(True), logits)


def as_policy(graph: Graph, weights: Weights, request: Request, name: str) -> AnyPolicy:
    adapter, params = request.adapter, request.params
    observed = getattr(adapter and adapter.observation_space(params), "spaces", {})
    state = ports.state_pairs(
        graph, request.state, graph.inputs.keys() & observed if isinstance(observed, Mapping) else ()
    )
    candidates = _candidates(graph, state, request.output)
    if all(graph.unknown_operations([each, *state.values()]) for each in candidates):
        graph.check_operations([candidates[0], *state.values()])
    actor = Actor(graph, state, candidates, adapter and adapter.action_space(params))
    read = graph.needed([*candidates, *state.values()])[1]
    weights = {name: jnp.asarray(x) for name, x in weights.items() if name in read}
    _try_out(actor, weights)
    return policy_of(lambda weights, _: (actor, weights), weights, actor.start if state else None, name)


def _candidates(graph: Graph, state: Mapping[str, str], output: Any) -> list[str]:
    outputs = list(graph.outputs)
    if output is not None:
        if isinstance(output, int) and not isinstance(output, bool) and 0 <= output < len(outputs):
            return [outputs[output]]
        if output not in outputs:
            raise unknown("output", output, outputs)
        return [output]
    observed = graph.inputs.keys() - state.keys()
    if found := [
        name for name in outputs if name not in state.values() and observed & graph.needed([name])[1]
    ]:
        return found
    raise InputError("None of its outputs depends on an observation.")


def _try_out(actor: Actor, weights: Weights) -> None:
    """Trace it on the shapes that it declares, so that a damaged file is refused as it is loaded."""
    graph = actor.graph
    if all(ports.size_of(port) for port in graph.inputs.values()):
        names = [
            name
            for name in (*actor.candidates, *actor.state.values())
            if not graph.unknown_operations([name])
        ]
        jax.eval_shape(
            lambda: graph.run(weights | {n: ports.zeros(x) for n, x in graph.inputs.items()}, names)
        )


def _counts(space: Space) -> list[int]:
    """Of the choices in each entry of a discrete action."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if not isinstance(space, Choices):
        return []
    return (np.broadcast_to(space.high, space.shape) - space.low + 1).ravel().astype(int).tolist()
