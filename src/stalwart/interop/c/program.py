"""Writing down one step of a policy in C: its constants, buffers and statements."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.c import text

FLOAT_BYTES = 4  # Those of an int too, on the 32-bit targets that sizes are stated for.


@dataclass(frozen=True)
class Pointer:
    array: str
    offset: int = 0

    def __add__(self, offset: int) -> "Pointer":
        return Pointer(self.array, self.offset + int(offset))

    def __str__(self) -> str:
        return f"&{self.array}[{self.offset}]" if self.offset else self.array


class Program:
    """The parts of one source file.

    Attributes:
        tables: The constant arrays of floats, by name.
        multiplications: Those by the weights of dense, convolutional and LSTM layers.
    """

    def __init__(self, name: str) -> None:
        self.name, self.macro = name, name.upper()
        self.tables: dict[str, np.ndarray] = {}
        self.multiplications = self.constant_bytes = 0
        self._constants: list[str] = []
        self._buffers: dict[tuple[str, str], int] = {}
        self._statements: list[str] = []

    @property
    def buffer_bytes(self) -> int:
        sizes = {"float": FLOAT_BYTES, "uint8_t": 1}
        return sum(sizes[kind] * size for (kind, _), size in self._buffers.items())

    def table(self, name: str, values: Any) -> Pointer:
        if not (abs(np.asarray(values)) <= np.finfo(np.float32).max).all():
            raise InputError(f"The policy's {name} holds NaN, or a number too large for a float.")
        self.tables[name] = array = np.asarray(values, np.float32)
        size = " * ".join(map(str, array.shape))
        self._constant(f"float {name}[{size}]", text.initializer(array), array.size)
        return Pointer(name)

    def struct(self, kind: str, name: str, *fields: int | str) -> str:
        self._constant(f"struct {kind} {name}", _braced(fields), len(fields))
        return f"&{name}"

    def choices(self, name: str, starts: np.ndarray, counts: np.ndarray) -> Pointer:
        rows = zip(starts, counts, np.cumsum(counts) - counts, strict=True)
        lines = "".join(f"    {_braced(row)},\n" for row in rows)
        self._constant(f"struct choice {name}[{len(counts)}]", f"{{\n{lines}}}", 3 * len(counts))
        return Pointer(name)

    def buffer(self, name: str, size: int, kind: str = "float") -> Pointer:
        """A local array of at least `size`."""
        self._buffers[kind, name] = max(size, self._buffers.get((kind, name), 0))
        return Pointer(name)

    def section(self, title: str) -> None:
        self._statements += ["", f"/* {title} */"]

    def add(self, *lines: str) -> None:
        self._statements += lines

    def call(self, kernel: str, *arguments: object) -> None:
        self._wrap(f"{call(kernel, *arguments)};")

    def checked(self, kernel: str, *arguments: object) -> None:
        """Call one that tells of overflow."""
        self._wrap(f"ok &= {call(kernel, *arguments)};")

    def refuse_if(self, condition: str, status: str) -> None:
        self._wrap(f"if ({condition}) {{")
        self.add(f"    return {self.macro}_{status};", "}")

    def constants(self) -> str:
        return "\n\n".join(self._constants)

    def body(self) -> str:
        buffers = [f"BUFFER {kind} {name}[{size}];" for (kind, name), size in self._buffers.items()]
        return textwrap.indent("\n".join([*buffers, "int ok = 1;", *self._statements]), "    ")

    def kernels(self) -> str:
        """The definitions that it needs, and those that they need."""
        needed, users = list[str](), _words(self.body()) | {c.split()[3] for c in self._constants}
        for definition in reversed(re.split(r"\n\n(?=\S)", text.template("kernels.c").strip())):
            if re.findall(r"(?m)^(?:struct|static \w+) (\w+)", definition)[0] in users:
                needed.append(definition)
                users |= _words(definition)
        return "\n\n".join(reversed(needed))

    def _constant(self, declaration: str, value: str, numbers: int) -> None:
        self._constants.append(f"static const {declaration} = {value};")
        self.constant_bytes += FLOAT_BYTES * numbers

    def _wrap(self, statement: str) -> None:
        self.add(*textwrap.wrap(statement, text.WIDTH - 4, subsequent_indent=" " * 8))


def call(kernel: str, *arguments: object) -> str:
    return f"{kernel}({', '.join(map(str, arguments))})"


def _braced(fields: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, fields)) + "}"


def _words(code: str) -> set[str]:
    """The functions that it calls, and the structs that it names."""
    return set(re.findall(r"\w+(?=\()|(?<=struct )\w+", code))
