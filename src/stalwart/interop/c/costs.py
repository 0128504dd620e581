"""What a policy in C takes of a processor."""

from typing import NamedTuple

from stalwart.interop.c.program import FLOAT_BYTES
from stalwart.interop.c.step import Step

# These depend on the compiler. The tests hold them against GCC and newlib on a Cortex-M4.
CODE_KILOBYTES = 8
CALL_BYTES = 400


class Costs(NamedTuple):
    """Sizes are in bytes."""

    flash: int
    stack: int
    memory: int
    multiplications: int

    @classmethod
    def of(cls, step: Step) -> "Costs":
        p, memory = step.program, FLOAT_BYTES * step.policy.memory_size
        stack = p.buffer_bytes + FLOAT_BYTES * step.outputs
        return cls(p.constant_bytes, stack, memory, p.multiplications)

    @property
    def ram(self) -> int:
        return self.stack + self.memory

    def describe(self) -> str:
        return (
            f"Flash: {self.flash:,} bytes of weights and other constants.\n"
            f"RAM: {self.ram:,} bytes, which are {self.stack:,} of buffers on the stack and "
            f"{self.memory:,} of memory between steps.\n"
            f"Multiplications: {self.multiplications:,} for each step, by the layers' weights.\n"
            f"On a Cortex-M4, code and libm add at most {CODE_KILOBYTES} kB of flash, and calls at "
            f"most {CALL_BYTES} bytes of stack."
        )
