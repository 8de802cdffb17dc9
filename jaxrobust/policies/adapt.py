"""Whatever users pass as a policy, in one of the two forms."""

import inspect
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from jaxrobust.core.errors import InputError
from jaxrobust.policies import host, network, predict, sbx
from jaxrobust.policies.formats import pytorch
from jaxrobust.policies.policy import AnyPolicy, Policy


def as_policy(policy: Any) -> AnyPolicy:
    """A policy from itself, a network, an object with `predict`, or an `observation -> action` function."""
    if isinstance(policy, AnyPolicy):
        return policy
    if isinstance(policy, str | os.PathLike):
        raise InputError(f"{str(policy)!r} is not a policy. Open a checkpoint with load_policy(path, env).")
    if isinstance(policy, type):
        raise InputError(f"{policy.__name__} is a class. Pass a policy that was made from it.")
    if network.is_network(policy):
        return network.from_network(policy)
    if hasattr(policy, "predict"):
        adapted = predict.from_predict(policy)
        if not sbx.is_agent(policy):
            warnings.warn(f"{adapted.name}.predict {host.SLOWER}, or one from load_policy.", stacklevel=1)
        return adapted
    if hasattr(policy, "make_act") or hasattr(policy, "global_step"):
        raise InputError("Make a policy of a rejax agent with from_rejax(algorithm, state).")
    if pytorch.is_state_dict(policy):
        raise InputError(pytorch.ONLY_WEIGHTS)
    if not callable(policy):
        raise InputError(f"Expected a Policy or an `observation -> action` function, not {policy!r:.60}.")
    return _with_key(policy) if _needs_key(policy) else host.from_function(policy)


def _needs_key(function: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return False
    return sum(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in parameters) == 2


def _with_key(function: Callable[..., Any]) -> Policy:
    """`function(observation, key)` gives the action or, as brax's inference functions do, that and a dict."""

    def apply(_: None, observation: Any, key: Any) -> Any:
        match answer := function(observation, key):
            case (action, Mapping()):
                return action
        return answer

    return Policy(apply, name=getattr(function, "__name__", type(function).__name__))
