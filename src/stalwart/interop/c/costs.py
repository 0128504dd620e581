"""What a policy in C takes of a processor."""

from typing import NamedTuple

from stalwart.interop.c.program import FLOAT_BYTES
from stalwart.interop.c.step import Step

# These depend on the compiler. A policy with every kernel is tested against them, with GCC.
EXTRA_FLASH = 8000
EXTRA_RAM = 500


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
            "On a Cortex-M4, code, calls and libm usually add under "
            f"{EXTRA_FLASH // 1000} kB of flash and {EXTRA_RAM} bytes of RAM."
        )
