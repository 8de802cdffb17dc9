"""Copies of an environment that share nothing with it that could change.

`deepcopy` shares functions, so a closure over the environment would go on using the original. Here they are
pickled by value. Whether a copy then behaves as the original does is for `sources` to find out.
"""

import copy
import io
import pickle
import sys
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from jaxrobust.envs.host.layers import full_name

_LOG_FILE = "stable_baselines3.common.monitor.ResultsWriter"


class Blueprint:
    """`value` as it is now. Calling it gives a copy. It raises an error if `value` cannot be copied.

    Copies hold the very objects that are `kept`. If the environment cannot be copied, `rebuilt` has a
    function that makes it anew, and the attributes that it is then given.
    """

    def __init__(
        self, value: Any, kept: Sequence[Any] = (), rebuilt: tuple[Callable[[], Any], Mapping] | None = None
    ) -> None:
        self._kept, file = list(kept), io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            _Pickler(file, self._kept, rebuilt).dump(value)
        self.pickled = file.getvalue()

    def __call__(self) -> Any:
        return _Unpickler(self.pickled, self._kept).load()

    def portable(self) -> bytes:
        """For `received` in the process that started this one, which has its own of most classes."""
        return cloudpickle.dumps((self.pickled, [_Name.of(each) for each in self._kept]))


def received(portable: bytes) -> Any:
    pickled, kept = pickle.loads(portable)
    return _Unpickler(pickled, [x.find() if isinstance(x, _Name) else x for x in kept]).load()


def blueprint_of(value: Any, kept: Sequence[Any] = ()) -> Blueprint | None:
    try:
        return Blueprint(value, kept)
    except Exception:  # It holds a simulator, a file or a socket.
        return None


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, kept: list[Any], rebuilt: Any) -> None:
        super().__init__(file)
        self._kept, self._rebuilt = kept, rebuilt
        self._numbers = {id(each): number for number, each in enumerate(kept)}

    def persistent_id(self, value: Any) -> int | None:
        if id(value) not in self._numbers and _never_changes(value):
            self._numbers[id(value)] = len(self._kept)
            self._kept.append(value)
        return self._numbers.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        is_env = isinstance(value, gymnasium.Env) and not isinstance(value, gymnasium.Wrapper)
        if is_env and self._rebuilt:
            return self._rebuilt[0], (), dict(self._rebuilt[1]), None, None, _give
        if full_name(type(value)) == _LOG_FILE:
            return type(None), ()
        if hasattr(type(value), "__del__"):  # Its copy would release what the original still uses.
            raise pickle.PicklingError(f"A {type(value).__name__} owns something outside Python.")
        if isinstance(value, gymnasium.utils.EzPickle):  # Which would forget every later change.
            return _empty, (type(value),), vars(value), None, None, _give
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, kept: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._kept = kept

    def persistent_load(self, number: int) -> Any:
        return self._kept[number]


class _Name(tuple):
    """Of a class in the user's script. Sent by value, it would overwrite the methods of the user's own."""

    @classmethod
    def of(cls, value: Any) -> Any:
        is_named = (
            isinstance(value, type) and value.__module__ == "__main__" and "." not in value.__qualname__
        )
        return cls([value.__qualname__]) if is_named else value

    def find(self) -> type:
        return getattr(sys.modules["__main__"], self[0])


def _never_changes(value: Any) -> bool:
    if isinstance(value, type | types.ModuleType | gymnasium.envs.registration.EnvSpec):
        return True
    kind = type(value)
    if full_name(kind).partition(".")[0] in ("jax", "jaxlib"):  # A copy of a function would compile again.
        return True
    is_data = isinstance(value, np.ndarray | np.generic | gymnasium.Env)
    return hasattr(kind, "__deepcopy__") and not is_data and copy.deepcopy(value) is value


def _empty(kind: type) -> Any:
    return object.__new__(kind)


def _give(owner: Any, attributes: dict[str, Any]) -> None:
    vars(owner).update(attributes)
