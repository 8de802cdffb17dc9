"""All that tracing some Python code could depend on, so that unchanged code need not be traced again.

`pickle` walks the objects. Unlike `jax.jit`, this also follows functions into the globals and classes that
they use. Where it cannot see everything it gives up, and the code is traced afresh.
"""

import dis
import functools
import io
import pickle
import re
import sys
import types
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from jaxrobust.draws import is_key

# Their functions are taken to depend on nothing but their arguments and what they close over.
_INSTALLED = {"chex", "equinox", "flax", "gymnax", "jax", "jaxlib", "ml_dtypes", "numpy"}
_STEADY = {
    *("jaxrobust", "abc", "builtins", "collections", "contextlib", "copyreg", "dataclasses", "enum"),
    *("functools", "inspect", "itertools", "math", "operator", "reprlib", "types", "typing"),
    *("_functools", "_operator"),
}
# Names by which those may yet reach a file or a fresh seed.
_LOOKING_OUTSIDE = re.compile(
    "^(__import__|eval|exec|globals|input|make|default_rng)$|open|load|restore|deserial|"
    "memmap|from(file|txt|regex)"
)
_HIDING = {"__getstate__", "__reduce__", "__reduce_ex__"}  # With these an object may leave out some state.
_BOOKKEEPING = {
    *("__annotations__", "__dataclass_fields__", "__dataclass_params__", "__dict__", "__orig_bases__"),
    *("__slotnames__", "__weakref__", "_abc_impl"),
}
_CACHING = (type(jax.jit(abs)), type(functools.cache(abs)))
_MOST_BYTES, _MOST_OBJECTS = 1 << 20, 2000  # Beyond these, looking takes about as long as tracing.


def fingerprint(value: Any) -> Hashable | None:
    """Equal for values that would be traced alike. None if there is no telling."""
    output = _Capped()
    walker = _Walker(output)
    try:
        walker.dump(value)
    except Exception:  # Pickling runs the objects' own code, which may raise anything.
        return None
    return output.getvalue(), tuple(walker.known_by_identity)


class _Capped(io.BytesIO):
    def write(self, data: Any) -> int:
        _require(self.tell() + memoryview(data).nbytes <= _MOST_BYTES)
        return super().write(data)


class _Walker(pickle.Pickler):
    def __init__(self, output: io.BytesIO) -> None:
        super().__init__(output)
        self.known_by_identity: list[Hashable] = []
        self._objects = 0

    def reducer_override(self, value: Any) -> Any:
        if value is int:
            return NotImplemented
        self._objects += 1
        _require(self._objects <= _MOST_OBJECTS)
        if (parts := _parts(value)) is None:
            return NotImplemented
        self.known_by_identity.append(parts[0])
        return int, (), parts[1]  # Never unpickled. As state, the contents may refer back to the value.


def _parts(value: Any) -> tuple[Hashable, Any] | None:
    """What tells `value` from others, and what it holds. None if pickle's own way shows all of it."""
    kind: Any = type(value)
    if kind in (types.FunctionType, types.BuiltinFunctionType):
        _require(not _LOOKING_OUTSIDE.search(value.__name__))
    if kind is types.FunctionType:
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, [cells, value.__defaults__, value.__kwdefaults__, vars(value), _globals(value)]
    if issubclass(kind, type):
        return value, [_attributes(base) for base in value.__mro__]
    if kind is types.MethodType:
        return kind, [value.__func__, value.__self__]
    if kind in _CACHING:
        return value, [value.__wrapped__]
    if kind in (property, classmethod, staticmethod, functools.cached_property):
        return kind, [getattr(value, name, None) for name in ("fget", "__func__", "func")]
    if kind is types.MappingProxyType:
        return kind, [dict(value)]
    if isinstance(value, jax.Array | np.ndarray):
        plain = _is_steady(kind.__module__) and kind.__name__ != "MaskedArray"
        _require(plain and value.size * value.dtype.itemsize <= _MOST_BYTES)
        array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
        contents = array.tolist() if array.dtype.hasobject else array.tobytes()
        return (kind, value.dtype, value.shape, getattr(value, "weak_type", False)), [contents]
    if kind is types.ModuleType:
        _require(_is_steady(value.__name__) and value is not np.random)
        return value, None
    if kind is types.BuiltinFunctionType:
        _require(value.__module__ is None or _is_steady(value.__module__))
    _require(all(_is_steady(base.__module__) or _HIDING.isdisjoint(vars(base)) for base in kind.__mro__))
    return None


def _globals(function: Any) -> dict[str, Any]:
    """Those that a function of the user's may read."""
    scope = function.__globals__
    if _is_steady(scope.get("__name__", "")):
        return {}
    names = _names(function.__code__)
    found = {name: scope[name] for name in names if name in scope}
    _require(not any(map(_LOOKING_OUTSIDE.search, names)))
    _require("random" not in names or not any(value is np for value in found.values()))
    return found


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> tuple[str, ...]:
    imports = dis.opmap["IMPORT_NAME"] in code.co_code[::2]
    inner = [name for each in code.co_consts if isinstance(each, types.CodeType) for name in _names(each)]
    return *code.co_names, *inner, *["__import__"] * imports


def _attributes(kind: type) -> dict[str, Any]:
    """All of a user's class. Of a library's, the methods that the user has put there."""
    if _is_steady(kind.__module__):
        functions = {name: x for name, x in vars(kind).items() if type(x) is types.FunctionType}
        return {name: x for name, x in functions.items() if not _is_steady(x.__globals__.get("__name__", ""))}
    return {name: value for name, value in vars(kind).items() if name not in _BOOKKEEPING}


@functools.cache
def _is_steady(module: str) -> bool:
    """A library's checkout is not, as somebody may be editing and reloading it."""
    package = module.partition(".")[0]
    installed = "-packages" in (getattr(sys.modules.get(package), "__file__", None) or "")
    return package in _STEADY or (package in _INSTALLED and installed)


def _require(condition: bool) -> None:
    if not condition:
        raise pickle.PicklingError
