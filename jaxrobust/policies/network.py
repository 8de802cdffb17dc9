"""Flax Linen, Flax NNX and Equinox networks as policies, with their weights as the policy's `params`."""

import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen

from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import named_fields
from jaxrobust.core.spaces import is_float
from jaxrobust.policies.formats import pytorch
from jaxrobust.policies.policy import (
    INVALID_CHOICE,
    AnyPolicy,
    MemoryPolicy,
    Percept,
    Policy,
    best_choice,
)
from jaxrobust.policies.situation import as_choice

Call = Callable[..., Any]


def from_network(
    network: Any,
    variables: Any = None,
    *,
    call: Call | None = None,
    logits: bool = False,
    carry: Any = None,
    name: str | None = None,
) -> AnyPolicy:
    """A network as a greedy policy, in inference mode. `sampled()` draws from its logits or distribution.

    Args:
        network: A Flax Linen, Flax NNX, Equinox or PyTorch module.
        variables: A Linen module's, as its `init` returns them.
        call: `(network, observation) -> output`, where calling the network does not give just that. The
            output is an action, logits, or a distribution with `mode()` and `sample(seed=)`, as in distrax.
        logits: Whether the output scores the discrete actions.
        carry: A recurrent network's state at the start of an episode. The call is then
            `(network, carry, observation) -> (carry, output)`, as for Flax's cells.
        name: For tables and plots. By default the network's class.
    """
    name = name or type(network).__name__
    if pytorch.is_module(network):
        if variables is not None:
            raise InputError("A PyTorch module holds its own weights. Give them to its load_state_dict.")
        return pytorch.converted(network, call, carry, name)
    run, params = _split(network, variables, call or _call)

    def greedy(output: Any, key: jax.Array) -> Any:
        if hasattr(output, "mode"):
            return _unless_nan(output, output.mode())
        return as_choice(best_choice(_scores(output))) if logits else output

    def drawn(output: Any, key: jax.Array) -> Any:
        if hasattr(output, "mode"):
            return _unless_nan(output, output.sample(seed=key))
        if not logits:
            return output
        return as_choice(best_choice(_scores(output) + jax.random.gumbel(key, (output.size,))))

    def without_memory(choose: Call) -> Call:
        return lambda params, observation, key: choose(run(params, observation), key)

    def with_memory(choose: Call) -> Call:
        def apply(params: Any, carry: Any, percept: Percept, key: jax.Array) -> tuple[Any, Any]:
            match run(params, carry, percept.observation):
                case (carry, output):
                    return choose(output, key), carry
            raise InputError("With carry=, the network or call= must return (carry, output).")

        return apply

    if carry is not None:
        recurrent = MemoryPolicy(
            lambda *_: carry, with_memory(greedy), params, name, sample=with_memory(drawn)
        )
        scored = with_memory(lambda output, _: _scores(output))
        return recurrent.replace(logits=(lambda *step: scored(*step, None)[0]) if logits else None)
    scores = (lambda params, observation: _scores(run(params, observation))) if logits else None
    return Policy(without_memory(greedy), params, scores, name, without_memory(drawn))


def is_network(value: Any) -> bool:
    equinox = sys.modules.get("equinox")  # Whoever has such a model has imported it.
    is_jax = (
        isinstance(value, linen.Module)
        or _is_nnx(value)
        or bool(equinox and isinstance(value, equinox.Module))
    )
    return is_jax or (pytorch.is_module(value) and not hasattr(value, "predict"))


def _call(network: Any, *arguments: Any) -> Any:
    return network(*arguments)


def _split(network: Any, variables: Any, call: Call) -> tuple[Call, Any]:
    """`run(params, *arguments)`, and the params."""
    if not is_network(network):
        raise InputError(f"Expected a Flax, Equinox or PyTorch module, not a {type(network).__name__}.")
    if isinstance(network, linen.Module):
        return _split_linen(network, variables, call)
    if variables is not None:
        raise InputError("Only a Linen module takes variables. NNX and Equinox models hold their own.")
    return (_split_nnx if _is_nnx(network) else _split_equinox)(network, call)


def _is_nnx(value: Any) -> bool:
    return (nnx := sys.modules.get("flax.nnx")) is not None and isinstance(value, nnx.Module)


def _split_linen(network: linen.Module, variables: Any, call: Call) -> tuple[Call, Any]:
    if variables is None and network.scope is not None:
        network, variables = network.unbind()
    if not hasattr(variables, "keys"):
        raise InputError("A Linen module needs its weights: from_network(module, variables).")
    # A TrainState often keeps the "params" collection alone.
    variables = variables if "params" in variables else {"params": variables}
    return lambda variables, *arguments: network.apply(variables, *arguments, method=call), variables


def _split_nnx(network: Any, call: Call) -> tuple[Call, Any]:
    from flax import nnx

    network = nnx.clone(network)
    network.eval()
    structure, state = nnx.split(network)

    def run(state: Any, *arguments: Any) -> Any:
        network = nnx.merge(structure, state, copy=True)
        before = named_fields(nnx.state(network))
        output = call(network, *arguments)
        after = named_fields(nnx.state(network, nnx.Not(nnx.Intermediate)))
        if changed := [name for name, value in after.items() if value is not before.get(name)]:
            raise InputError(
                f"The network changes its own {changed[0]} as it runs, which every step would forget. "
                "Pass recurrent state as carry=, and return a distribution to sample from."
            )
        return output

    return run, state


def _split_equinox(network: Any, call: Call) -> tuple[Call, Any]:
    equinox = sys.modules["equinox"]
    arrays, rest = equinox.partition(equinox.nn.inference_mode(network), equinox.is_array)
    return lambda arrays, *arguments: call(equinox.combine(arrays, rest), *arguments), arrays


def _scores(output: Any) -> jax.Array:
    if not isinstance(output, jax.Array) or output.size < 2 or output.size != max(output.shape):
        raise InputError(
            "With logits=True, the output must be one score for each action. Pick it with call=."
        )
    return output.ravel()


def _unless_nan(distribution: Any, action: jax.Array) -> jax.Array:
    """A categorical distribution with NaN logits would still name a choice."""
    if is_float(action) or not hasattr(distribution, "logits"):
        return action
    return as_choice(jnp.where(jnp.isnan(distribution.logits).any(), INVALID_CHOICE, action))
