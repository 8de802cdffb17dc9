"""Names for values whose types are the user's to choose. Each is an array, or a pytree of arrays."""

from typing import Any

type Observation = Any
type Action = Any
type State = Any  # An environment's.
type Params = Any  # An environment's parameters.
type Weights = Any  # A policy's, which it calls `params` as Flax does.
type Memory = Any  # What a policy or a disturbance keeps between steps.
type Accumulator = Any  # What a measure keeps between steps.
type Tree = Any  # Any of those.

type Array = Any  # NumPy's or JAX's, traced or not, or only its shape and dtype.
type Leaves = list[Array]
type Info = dict[str, Tree]

type Env = Any  # An environment as users hold it: an id, or an object of any family.
type Space = Any  # One of gymnax's.
type Device = Any  # One of JAX's.
