"""An environment's parameters: its numeric attributes, and those declared by a getter and a setter."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from jaxrobust.core.errors import InputError, blaming, invalid
from jaxrobust.envs.host import box2d
from jaxrobust.envs.host.constructors import Derivation
from jaxrobust.envs.host.layers import Slot, as_numbers, full_name

HORIZON = "max_steps_in_episode"

Getter = Callable[[Any], Any]
Setter = Callable[[Any, Any], Any]

_DECLARED: dict[type | str, dict[str, tuple[Getter, Setter]]] = {**box2d.PARAMETERS}  # type: ignore[dict-item]


def declare_parameter(kind: type, name: str, *, get: Getter, set: Setter) -> None:
    """Give every Gymnasium environment or wrapper of the class `kind` a parameter that is no plain attribute.

    `get(env)` gives its value, a number or a small array. `set(env, value)` is called whenever the value
    changes, and both before and after a reset. `env` is the object of that class, without its wrappers.
    """
    if not (isinstance(kind, type) and issubclass(kind, gymnasium.Env)):
        raise invalid(
            "kind", f"must be a class of Gymnasium's, such as type(env.unwrapped), not {kind!r:.60}"
        )
    if not (isinstance(name, str) and name.isidentifier()) or name == HORIZON:
        raise invalid("name", f"must be one that Python allows, other than {HORIZON}, not {name!r:.60}")
    if not (callable(get) and callable(set)):
        raise InputError("get and set must be functions: get(env), and set(env, value).")
    _DECLARED.setdefault(kind, {})[name] = get, set


@dataclasses.dataclass
class Parameter:
    """Without a getter and a setter it is the attribute in its `slot`."""

    slot: Slot
    nominal: np.ndarray
    get: Getter | None = None
    set: Setter | None = None
    derivation: Derivation | None = None  # Known once somebody has asked when it acts.
    is_cached: bool = False  # Whether an environment keeps what it made of its first value.

    def is_nominal(self, value: np.ndarray) -> bool:
        """A value that float32 cannot tell from the nominal one is that, to its last digit."""
        with np.errstate(over="ignore"):
            return bool((self.nominal.astype(value.dtype) == value).all())


def parameters_of(layers: Sequence[Any], attributes: Mapping[Slot, np.ndarray]) -> dict[str, Parameter]:
    """By name. A wrapper's has its class in front where a layer beneath has the same name."""
    found = {slot: Parameter(slot, value) for slot, value in attributes.items()} | declared_in(layers)
    named: dict[str, Parameter] = {}
    for (depth, name), parameter in sorted(found.items(), key=lambda item: -item[0][0]):
        named.setdefault(f"{type(layers[depth]).__name__}_{name}" if name in named else name, parameter)
    return named


def declared_in(layers: Sequence[Any]) -> dict[Slot, Parameter]:
    found = {}
    for depth, layer in enumerate(layers):
        for kind in reversed(type(layer).__mro__):
            for name, (get, set_) in (_DECLARED.get(full_name(kind), {}) | _DECLARED.get(kind, {})).items():
                with blaming(f"The getter of {name!r}"):
                    value = get(layer)
                if (numbers := as_numbers(value)) is None:
                    raise InputError(
                        f"The getter of {name!r} must give numbers, not {value!r:.60}.", about=name
                    )
                found[depth, name] = Parameter((depth, name), numbers, get, set_)
    return found


def in_form_of(original: Any, value: np.ndarray) -> Any:
    """`value` in the type of the attribute that it replaces, as far as that can hold it."""
    if value.dtype == np.float32:
        value = value.astype(str).astype(float)  # So float32's 9.81 is 9.81 again, not 9.8100004196167.
    dtype = np.asarray(original).dtype
    if dtype.kind == "f" or (value == np.round(value)).all():
        value = value.astype(dtype)
    if not isinstance(original, np.generic) and isinstance(original, int | float | list | tuple):
        return tuple(value.tolist()) if isinstance(original, tuple) else value.tolist()
    return value.copy()[()]
