"""The objects that can be reached from an environment, and putting them back as they were."""

import collections
import copy
import functools
import numbers
import random
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

Path = tuple[tuple[bool, Any], ...]  # Each step says whether it is an attribute or an item, and which.

_MOST_OBJECTS = 50_000
_PLAIN = (numbers.Number, str, bytes, np.generic, type(None))
_ENDS = (types.ModuleType, type, gymnasium.envs.registration.EnvSpec)


def reachable(layers: Sequence[Any], through_code: bool) -> Iterator[tuple[Path, Any]]:
    """Each object once, the nearest first. `through_code` adds what classes and globals hold."""
    queue = collections.deque[tuple[Path, Any]]((((False, n),), x) for n, x in enumerate(layers))
    seen = {id(layer): layer for layer in layers}
    while queue and len(seen) < _MOST_OBJECTS:
        path, value = queue.popleft()
        yield path, value
        for steps, held in _held(value, through_code):
            if id(held) not in seen and not isinstance(held, (*_PLAIN, *_ENDS)):
                seen[id(held)] = held
                queue.append(((*path, *steps), held))


def follow(layers: Sequence[Any], path: Path) -> Any:
    """None if the way is not there now, as with what an environment makes on its first reset."""
    value: Any = layers
    try:
        for is_attribute, key in path:
            value = getattr(value, key) if is_attribute else value[key]
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    return value


def restorer(layers: Sequence[Any]) -> Callable[[], None]:
    """A function that gives every object its present contents again. Each stays the object that it is."""
    steps = [step for _, value in reachable(layers, through_code=False) if (step := _restoring(value))]

    def restore() -> None:
        for step in steps:
            step()

    return restore


def _held(value: Any, through_code: bool) -> Iterator[tuple[Path, Any]]:
    def attributes(*names: str) -> Iterator[tuple[Path, Any]]:
        return ((((True, name),), getattr(value, name, None)) for name in names)

    if isinstance(value, dict):
        yield from ((((False, key),), x) for key, x in value.items() if isinstance(key, _PLAIN))
    elif isinstance(value, list | tuple | collections.deque):
        yield from ((((False, n),), x) for n, x in enumerate(value))
    elif isinstance(value, types.FunctionType):
        yield from attributes("__closure__", "__defaults__")
        for name in _names_in(value.__code__) if through_code else ():
            yield ((True, "__globals__"), (False, name)), value.__globals__.get(name)
    elif isinstance(value, types.CellType):
        yield ((True, "cell_contents"),), follow([value], ((False, 0), (True, "cell_contents")))
    elif isinstance(value, types.MethodType | types.BuiltinMethodType):
        yield from attributes("__self__", "__func__")
    elif isinstance(value, functools.partial):
        yield from attributes("func", "args", "keywords")
    elif (own := _own(value)) is not None:
        if isinstance(value, gymnasium.Space | gymnasium.Env) and through_code:
            yield from attributes("np_random")  # It is made on first use.
        yield from ((((True, name),), x) for name, x in list(own.items()))
        for kind in type(value).__mro__ if through_code and isinstance(value, gymnasium.Env) else ():
            members = {} if kind.__module__.startswith(("gymnasium.core", "builtins")) else vars(kind)
            yield from ((((True, "__class__"), (True, name)), x) for name, x in members.items())


def _names_in(code: types.CodeType) -> list[str]:
    inner = [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _restoring(value: Any) -> Callable[[], Any] | None:
    def refill(target: Any, add: str) -> Callable[[], Any]:
        contents = copy.copy(target)
        return lambda: (target.clear(), getattr(target, add)(contents))

    if isinstance(value, dict | set):
        return refill(value, "update")
    if isinstance(value, list | collections.deque):
        return refill(value, "extend")
    if isinstance(value, np.ndarray):
        return functools.partial(np.copyto, value, value.copy()) if value.flags.writeable else None
    if isinstance(value, types.CellType):
        contents = follow([value], ((False, 0), (True, "cell_contents")))
        return functools.partial(setattr, value, "cell_contents", contents)
    if isinstance(value, np.random.Generator):
        return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return functools.partial(value.set_state, value.get_state(legacy=False))
    if type(value) is random.Random:
        return functools.partial(value.setstate, value.getstate())
    if (mujoco := sys.modules.get("mujoco")) and isinstance(value, mujoco.MjData):
        return functools.partial(mujoco.mj_copyData, value, value.model, copy.copy(value))
    return refill(own, "update") if (own := _own(value)) is not None else None


def _own(value: Any) -> dict[str, Any] | None:
    """Its attributes, without asking a proxy for them."""
    try:
        own = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return own if isinstance(own, dict) else None
