"""Reads a pickle as data. Nothing that it names is imported or called."""

import pickletools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from jaxrobust.core.errors import InputError

MAX_OPERATIONS = 200_000  # A policy's tensors take about 30 each.

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERAL = re.compile(r"(SHORT_)?BIN(INT|FLOAT|BYTES|UNICODE)\d?|LONG[14]|BYTEARRAY8")


@dataclass(eq=False, repr=False)
class Record:
    """What a pickle asked for: a class or function by name, its arguments, and the state to set after."""

    name: str
    args: tuple[Any, ...] = ()
    state: Any = None

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]


def unpickle(payload: bytes | BinaryIO, on_storage: Callable[[Any], None] = lambda _: None) -> Any:
    """The pickled value as plain containers, with a `Record` in place of every other object.

    `pickle.Unpickler` could be given inert classes, but a small file can still make it allocate
    gigabytes or hash without end. `on_storage` is told of each reference to data outside the pickle.
    """
    machine = _Machine()
    for count, (operation, argument, _) in enumerate(pickletools.genops(payload)):
        if count > MAX_OPERATIONS:
            raise InputError(f"It holds a pickle of more than {MAX_OPERATIONS:,} operations.")
        machine.run(operation.name, argument)
        if operation.name == "BINPERSID" and isinstance(machine.stack[-1], tuple):
            on_storage(machine.stack[-1])
    return machine.stack.pop()


def to_array(value: Any) -> np.ndarray:
    """The numbers of a pickled NumPy array, NumPy scalar or Python number."""
    match value:
        case int() | float():
            return np.asarray(value)
        case Record(short_name="scalar", args=(dtype, buffer)):
            return _to_numbers(buffer, dtype).reshape(())
        case Record(short_name="_reconstruct", state=(_, shape, dtype, fortran, buffer)):
            return _to_numbers(buffer, dtype).reshape(shape, order="F" if fortran else "C")
        case Record(short_name="_frombuffer", args=(buffer, dtype, shape, "K", axes)):
            return _to_numbers(buffer, dtype).reshape(shape).transpose(axes)
        case Record(short_name="_frombuffer", args=(buffer, dtype, shape, order, *_)):
            return _to_numbers(buffer, dtype).reshape(shape, order="F" if order == "F" else "C")
    raise ValueError("expected an array of numbers")


def _to_numbers(buffer: bytes, dtype: Any) -> np.ndarray:
    match dtype:
        case Record(args=(str(code), *_), state=(_, str(order), *_)) if re.fullmatch("[biuf][1248]", code):
            return np.frombuffer(buffer, (">" if order == ">" else "<") + code)
    raise ValueError("expected an array of numbers")


class _Machine:
    """The stack machine of pickle protocols 2 to 5."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def run(self, operation: str, argument: Any) -> None:
        match operation:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self.marks.append(len(self.stack))
            case "POP":
                self.stack.pop()
            case "POP_MARK":
                self._take_marked()
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                self.memo[len(self.memo) if argument is None else argument] = self.stack[-1]
            case "APPEND" | "APPENDS" | "ADDITEMS":
                self._extend(self._take(1) if operation == "APPEND" else self._take_marked())
            case "SETITEM" | "SETITEMS":
                self._update(self._take(2) if operation == "SETITEM" else self._take_marked())
            case "BUILD":
                state = self.stack.pop()
                if isinstance(self.stack[-1], Record):
                    self.stack[-1].state = state
            case _:
                self.stack.append(self._value(operation, argument))

    def _value(self, operation: str, argument: Any) -> Any:
        if operation in _CONSTANTS:
            return _CONSTANTS[operation]
        if _LITERAL.fullmatch(operation):
            return argument
        match operation:
            case "BINGET" | "LONG_BINGET":
                return self.memo[argument]
            case "EMPTY_DICT":
                return {}
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "TUPLE" | "FROZENSET":
                return self._take_marked()
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return self._take(int(operation[-1]))
            case "GLOBAL":
                return Record(argument.replace(" ", ".")[:200])
            case "STACK_GLOBAL":
                return Record(".".join(part[:100] for part in self._take(2)))
            case "BINPERSID":  # PyTorch's old format refers to a module's class with its source.
                return reference[1] if (reference := self.stack.pop())[0] == "module" else reference
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                function, args, *_ = self._take(3 if operation == "NEWOBJ_EX" else 2)
                return {} if function.name == "collections.OrderedDict" else Record(function.name, args)
        raise ValueError(f"unexpected pickle operation {operation}")

    def _take(self, count: int) -> tuple[Any, ...]:
        return tuple([self.stack.pop() for _ in range(count)][::-1])

    def _take_marked(self) -> tuple[Any, ...]:
        return self._take(len(self.stack) - self.marks.pop())

    def _extend(self, items: tuple[Any, ...]) -> None:
        if isinstance(self.stack[-1], list):
            self.stack[-1].extend(items)

    def _update(self, items: tuple[Any, ...]) -> None:
        # Only text and small numbers are ever looked up, and hashing any other key could take without end.
        if isinstance(self.stack[-1], dict):
            pairs = zip(items[::2], items[1::2], strict=True)
            self.stack[-1].update((key, value) for key, value in pairs if _is_plain(key))


def _is_plain(key: Any) -> bool:
    return isinstance(key, str) or (isinstance(key, int) and 0 <= key < MAX_OPERATIONS)
