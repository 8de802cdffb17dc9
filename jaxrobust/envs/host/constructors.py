"""Running a layer's constructor again with some attributes pinned, to get what it derives from them."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from unittest import mock

import gymnasium

from jaxrobust.envs.host.layers import overriding

_VARIABLE = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD


class Arguments(NamedTuple):
    """What a layer was made with. A wrapper's first argument, the environment, is not among them."""

    named: dict[str, Any]
    are_guessed: bool = False

    def call(self, function: Callable[..., Any], layer: Any, changes: Mapping[str, Any]) -> Any:
        bound = _signature(layer).bind_partial()
        bound.arguments.update(self.named | dict(changes))
        wrapped = [layer.env] if isinstance(layer, gymnasium.Wrapper) else []
        return function(*wrapped, *bound.args, **bound.kwargs)


@dataclasses.dataclass(frozen=True)
class Derivation:
    """What the constructor makes of one parameter."""

    arguments: Arguments
    argument: str | None  # The one that becomes the parameter. The constructor may use it under that name.
    edits: Mapping[str, Any]  # Attributes that were set after the layer was made.
    lasting: frozenset[str]  # The derived attributes that may change at any step.
    initial: frozenset[str]  # Those that are state or a simulator, and so change only before a reset.


def constructed(
    layer: Any, arguments: Arguments, changes: Mapping[str, Any], pins: Mapping[str, Any]
) -> dict:
    """The attributes that its constructor sets, given `changes` to the arguments and with `pins` held.

    It runs on the layer itself, so that closures and bound methods belong to that, and leaves it as it was.
    """
    own, before = vars(layer), dict(vars(layer))
    kind: Any = type(layer)

    def assign(self: Any, name: str, value: Any) -> None:
        kind.__setattr__(self, name, pins.get(name, value))

    def construct(*values: Any, **named: Any) -> None:
        own.clear()
        own.update(pins)  # For those that the class holds.
        with overriding(layer, __setattr__=assign):
            kind.__init__(layer, *values, **named)

    try:
        arguments.call(construct, layer, changes)
        return dict(own)
    finally:
        own.clear()
        own.update(before)


def recorded_arguments(layer: Any) -> Arguments | None:
    """From the records that Gymnasium keeps."""
    own = vars(layer)
    if "_ezpickle_args" in own:
        values, named = own["_ezpickle_args"], own["_ezpickle_kwargs"]
    elif isinstance(layer, gymnasium.Wrapper):
        values, named = (), own.get("_saved_kwargs")
    else:
        values, named = (), layer.spec and layer.spec.kwargs
    return None if named is None else _bound(layer, values, named)


def observed_arguments(
    layer: Any, depth_in: Callable[[Any], Any], make: Callable[[], Any]
) -> Arguments | None:
    """From watching `make` build another environment, in which `depth_in` finds the layer like this one."""
    calls, kind = dict[int, Any](), type(layer)
    original = kind.__init__

    def construct(self: Any, *values: Any, **named: Any) -> None:
        calls.setdefault(id(self), (values, named))
        original(self, *values, **named)

    with mock.patch.object(kind, "__init__", construct):
        env = make()
    values, named = calls.get(id(depth_in(env)), (None, {}))
    env.close()
    if values is not None and isinstance(layer, gymnasium.Wrapper):
        values, named = values[1:], named if values else dict(list(named.items())[1:])
    return None if values is None else _bound(layer, values, named)


def guessed_arguments(layer: Any) -> Arguments | None:
    """Each is the attribute of its name, or else its default."""
    named = {}
    for name, parameter in _signature(layer).parameters.items():
        value = vars(layer).get(name, vars(layer).get(f"_{name}", parameter.default))
        if parameter.kind not in _VARIABLE:
            named[name] = value
    return None if any(x is inspect.Parameter.empty for x in named.values()) else Arguments(named, True)


def _bound(layer: Any, values: Any, named: Mapping[str, Any]) -> Arguments | None:
    try:
        bound = _signature(layer).bind(*values, **named)
    except TypeError:  # The record is of a base class's arguments, or of a function's.
        return None
    bound.apply_defaults()
    return Arguments(dict(bound.arguments))


def _signature(layer: Any) -> inspect.Signature:
    parameters = list(inspect.signature(type(layer).__init__).parameters.values())[1:]
    takes_env = isinstance(layer, gymnasium.Wrapper) and parameters and parameters[0].kind not in _VARIABLE
    return inspect.Signature(parameters[bool(takes_env) :])
