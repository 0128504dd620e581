"""Reading a pickle without running it.

A pickle is a program for a small stack machine. This machine imports nothing and calls nothing:
where the program would call a class or a function, it notes the call in a `Record`.
"""

import io
import pickletools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stalwart.errors import InputError

MAX_OPERATIONS = 1_000_000

STORED = "(stored apart)"
"""The name of a record that stands for something outside the pickle, such as a tensor's bytes."""

_ARRAYS = ("_reconstruct", "_frombuffer", "scalar")
_PLAIN = frozenset(
    {
        "collections.OrderedDict",
        "numpy.dtype",
        "numpy.ndarray",
        *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in _ARRAYS),
        *(f"numpy.{core}.numeric._frombuffer" for core in ("core", "_core")),
    }
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_SIZED_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(frozen=True)
class Name:
    """A class or a function, as `module.name`."""

    path: str

    @property
    def last(self) -> str:
        return self.path.rpartition(".")[2]


@dataclass(eq=False, repr=False)
class Record:
    """An object that was not built: what would make it, and what it would be given."""

    maker: Name
    args: tuple[Any, ...]
    state: Any = None


class DisallowedNameError(InputError):
    """A pickle names something that its reader does not expect."""

    def __init__(self, name: str) -> None:
        super().__init__(f"it names {name}, which is not among the classes that can be read")
        self.name = name


def read_pickle(file: bytes | io.BytesIO, allowed: Sequence[str]) -> Any:
    """The next pickle in `file`, as plain containers, `Record`s and `Name`s.

    `allowed` has a pattern for each name that it may hold, beyond those of arrays and dictionaries.
    """
    machine = _Machine(allowed)
    for count, (operation, argument, _) in enumerate(pickletools.genops(file)):
        if count > MAX_OPERATIONS:
            raise InputError(f"a pickle in it has more than {MAX_OPERATIONS:,} operations")
        machine.step(operation, argument)
    machine.refuse_disallowed_names()
    return machine.stack.pop()


def as_array(value: Any) -> np.ndarray:
    """The numbers in a plain number, or in the record of a NumPy array or scalar."""
    match value:
        case int() | float():
            return np.asarray(value)
        case Record(Name(last="scalar"), (dtype, data)):
            shape, is_fortran = (), False
        case Record(Name(last="_reconstruct"), state=(_, shape, dtype, is_fortran, data)):
            pass
        case Record(Name(last="_frombuffer"), (data, dtype, shape, order)):
            is_fortran = order == "F"
        case _:
            raise InputError("something that should be an array is not one")
    return np.frombuffer(data, as_dtype(dtype)).reshape(shape, order="F" if is_fortran else "C")


def as_dtype(value: Any) -> np.dtype[Any]:
    match value:
        case Record(Name("numpy.dtype"), (str(code), *_), (_, str(order), *_)):
            if code[:1] in "biuf" and code[1:].isdigit():
                return np.dtype(code).newbyteorder(">" if order == ">" else "<")
    raise InputError("an array holds something other than numbers")


@dataclass
class _Machine:
    allowed: Sequence[str]
    stack: list[Any] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)
    memo: dict[int, Any] = field(default_factory=dict)
    names: dict[str, None] = field(default_factory=dict)
    own_class: str | None = None  # cloudpickle stores a script's own class whole.

    def refuse_disallowed_names(self) -> None:
        for name in self.names:
            if name not in _PLAIN and not any(re.fullmatch(p, name) for p in self.allowed):
                raise DisallowedNameError(self.own_class or name)

    def step(self, operation: pickletools.OpcodeInfo, argument: Any) -> None:
        stack = self.stack
        match code := operation.name:
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "MARK":
                self.marks.append(len(stack))
            case "POP" | "POP_MARK":
                self._take(1 if code == "POP" else None)
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "NONE" | "NEWTRUE" | "NEWFALSE" | "EMPTY_TUPLE":
                stack.append(_CONSTANTS[code])
            case "EMPTY_DICT" | "EMPTY_LIST" | "EMPTY_SET":
                stack.append({} if code == "EMPTY_DICT" else [])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3" | "FROZENSET":
                stack.append(tuple(self._take(_SIZED_TUPLES.get(code))))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._take(1 if code == "APPEND" else None)
                if isinstance(stack[-1], list):
                    stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._take(2 if code == "SETITEM" else None)
                if isinstance(stack[-1], dict):
                    # Only text is kept: hashing other keys can be made to take for ever.
                    pairs = zip(items[::2], items[1::2], strict=True)
                    stack[-1].update(pair for pair in pairs if isinstance(pair[0], str))
            case "GLOBAL" | "INST":
                self._name(argument.split(" "))
            case "STACK_GLOBAL":
                self._name(self._take(2))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                stack.append(self._call(*self._take(3 if code == "NEWOBJ_EX" else 2)[:2]))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Record):
                    stack[-1].state = state
            case "BINPERSID":
                stack.append(Record(Name(STORED), stack.pop()))
            case _ if operation.arg is not None and operation.stack_after != [
                pickletools.anyobject
            ]:
                stack.append(argument)  # A number, text or bytes.
            case _:
                self.refuse_disallowed_names()  # They say more than the operation does.
                raise InputError(f"a pickle in it uses the operation {code}, which is not read")

    def _take(self, count: int | None) -> list[Any]:
        """The top `count` items, or those above the last mark."""
        start = self.marks.pop() if count is None else max(len(self.stack) - count, 0)
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def _name(self, parts: list[str]) -> None:
        path = ".".join(part[:200] for part in parts)
        self.names[path] = None
        self.stack.append(Name(path))

    def _call(self, maker: Any, args: tuple[Any, ...]) -> Any:
        match maker, args:
            case Name("collections.OrderedDict"), ():
                return {}
            case Name(last="_make_skeleton_class"), (_, str(name), *_):
                self.own_class = self.own_class or name[:200]
        return Record(maker if isinstance(maker, Name) else Name("(an object)"), args)
