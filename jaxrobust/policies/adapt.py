"""Whatever users pass as a policy, in one of the two forms."""

import os
import warnings
from typing import Any

from jaxrobust.core.errors import InputError
from jaxrobust.policies import host, network, predict
from jaxrobust.policies.policy import AnyPolicy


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
        warnings.warn(f"{adapted.name}.predict {host.SLOWER}, or one from load_policy.", stacklevel=1)
        return adapted
    if hasattr(policy, "make_act") or hasattr(policy, "global_step"):
        raise InputError("Make a policy of a rejax agent with from_rejax(algorithm, state).")
    if not callable(policy):
        raise InputError(f"Expected a Policy or an `observation -> action` function, not {policy!r:.60}.")
    return host.from_function(policy)
