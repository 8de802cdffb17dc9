"""An environment as a list of layers, the numbers that they hold, and edits to them that can be undone."""

import collections
import contextlib
import dis
import functools
import inspect
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

import gymnasium
import numpy as np

Slot = tuple[int, str]  # An attribute: its layer, counted from the outermost, and its name.

_LARGEST = 4096  # Elements. Larger arrays are data, such as maps.
_ABSENT = object()
# They check or log what passes through, and change none of it. A Monitor would add our episodes to its file.
_BYSTANDERS = (
    "gymnasium.wrappers.common.PassiveEnvChecker",
    "gymnasium.wrappers.common.OrderEnforcing",
    "stable_baselines3.common.monitor.Monitor",
)


def layers_of(env: gymnasium.Env) -> list[Any]:
    """`env`, then all that it wraps."""
    return [env, *layers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def full_name(kind: type) -> str:
    """By which another library's class is known without importing that library."""
    return f"{getattr(kind, '__module__', '')}.{kind.__qualname__}"


def is_bystander(layer: object) -> bool:
    return full_name(type(layer)) in _BYSTANDERS


def time_limits(layers: Sequence[Any]) -> list[Any]:
    return [layer for layer in layers if isinstance(layer, gymnasium.wrappers.TimeLimit)]


def numeric_attributes(layers: Sequence[Any]) -> dict[Slot, np.ndarray]:
    """Copies of the numbers and small arrays on each layer and its class. A wrapper's must be public."""
    found = {}
    for depth, layer in enumerate(layers):
        hidden = "_" if isinstance(layer, gymnasium.Wrapper) else "__"
        for name in () if is_bystander(layer) else sorted(set(dir(layer)) - set(dir(gymnasium.Env))):
            value = None if name.startswith(hidden) else inspect.getattr_static(layer, name, None)
            if (numbers := as_numbers(value)) is not None:
                found[depth, name] = numbers
    return found


def as_numbers(value: Any) -> np.ndarray | None:
    """`value` as floats or truth values, if it is numeric. `max_speed = 8` is no promise to stay whole."""
    parts = value if isinstance(value, list | tuple) else [value]
    plain = all(isinstance(part, int | float | np.generic) for part in parts)
    is_array = not isinstance(value, type) and hasattr(type(value), "__array_namespace__")
    if not (plain or (is_array and getattr(value.dtype, "kind", "O") in "biuf")):
        return None
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or not 0 < array.size <= _LARGEST:
        return None
    return array.astype(bool if array.dtype == bool else float)


def are_equal(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    return first is not None and second is not None and np.array_equal(first, second, equal_nan=True)


class Edits:
    """Attributes that were set, with what they were before."""

    def __init__(self) -> None:
        self._originals: dict[tuple[int, str], tuple[Any, Any]] = {}

    def set(self, owner: Any, name: str, value: Any) -> None:
        self._originals.setdefault((id(owner), name), (owner, vars(owner).get(name, _ABSENT)))
        setattr(owner, name, value)

    @contextlib.contextmanager
    def noting(self, owner: Any) -> Iterator[None]:
        """For edits that other code makes."""
        before = dict(vars(owner))
        yield
        for name, value in vars(owner).items():
            if value is not (original := before.get(name, _ABSENT)):
                self._originals.setdefault((id(owner), name), (owner, original))

    def undo(self) -> None:
        for (_, name), (owner, original) in self._originals.items():
            if original is _ABSENT:
                vars(owner).pop(name, None)
            else:
                vars(owner)[name] = original
        self._originals.clear()


class Accesses(NamedTuple):
    read: collections.Counter[Slot]
    assigned: set[Slot]


@contextlib.contextmanager
def watching(layers: Sequence[Any]) -> Iterator[Accesses]:
    """What happens to the layers' attributes inside the block."""
    accesses = Accesses(collections.Counter(), set())

    def watched(depth: int, layer: Any) -> contextlib.AbstractContextManager[None]:
        kind: Any = type(layer)
        get, set_ = kind.__getattribute__, kind.__setattr__

        def read(self: Any, name: str) -> Any:
            accesses.read[depth, name] += 1
            return get(self, name)

        def assign(self: Any, name: str, value: Any) -> None:
            accesses.assigned.add((depth, name))
            set_(self, name, value)

        return overriding(layer, __getattribute__=read, __setattr__=assign)

    with contextlib.ExitStack() as stack:
        for depth, layer in enumerate(layers):
            if not is_bystander(layer):
                stack.enter_context(watched(depth, layer))
        yield accesses


@contextlib.contextmanager
def overriding(layer: Any, **methods: Any) -> Iterator[None]:
    """Inside, this one object has these special methods, which Python looks up on the class alone."""
    kind: Any = type(layer)
    members = {"__slots__": (), "__module__": kind.__module__, **methods}
    object.__setattr__(layer, "__class__", type(kind)(kind.__name__, (kind,), members))
    try:
        yield
    finally:
        object.__setattr__(layer, "__class__", kind)


def methods_of(layer: Any) -> Iterator[tuple[str, CodeType]]:
    for kind in type(layer).__mro__:
        for name, member in vars(kind).items():
            if inspect.isfunction(function := getattr(member, "fget", member)):
                yield name, inspect.unwrap(function).__code__


@functools.lru_cache(maxsize=4096)
def loads_in(code: CodeType) -> list[tuple[str, str]]:
    """Each time that it loads an "attribute" or a "variable", with the name."""
    loads = [load for inner in code.co_consts if isinstance(inner, CodeType) for load in loads_in(inner)]
    for step in dis.get_instructions(code):
        if step.opname.startswith(("LOAD_ATTR", "LOAD_METHOD")):
            loads.append(("attribute", step.argval))
        elif step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            loads += [("variable", name) for name in np.atleast_1d(step.argval).tolist()]
    return loads
