"""Names for values whose types are the user's to choose. Each is an array, or a pytree of arrays."""

from typing import Any, TypeAlias

Observation: TypeAlias = Any
Action: TypeAlias = Any
State: TypeAlias = Any  # An environment's.
Params: TypeAlias = Any  # An environment's parameters.
Weights: TypeAlias = Any  # A policy's, which it calls `params` as Flax does.
Memory: TypeAlias = Any  # What a policy or a disturbance keeps between steps.
Accumulator: TypeAlias = Any  # What a measure keeps between steps.
Tree: TypeAlias = Any  # Any of those.

Array: TypeAlias = Any  # NumPy's or JAX's, traced or not, or only its shape and dtype.
Leaves: TypeAlias = list[Array]
Info: TypeAlias = dict[str, Tree]

Env: TypeAlias = Any  # An environment as users hold it: an id, or an object of any family.
Space: TypeAlias = Any  # One of gymnax's.
Device: TypeAlias = Any  # One of JAX's.
