"""Running exported C: here under the sanitizers, and on a Cortex-M4 under QEMU."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from stalwart.policy import spaces

STRICT = (
    "-std=c99 -Wall -Wextra -Werror -pedantic -Wconversion -Wdouble-promotion -Wshadow -Wundef "
    "-Wcast-qual -Wmissing-prototypes -Wstrict-prototypes -Wvla"
)
SANITIZED = "-O1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
CORTEX_M4 = "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16"
BOARD = Path(__file__).with_name("cortex_m4")


def needs(*tools):
    absent = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(absent), reason=f"{' and '.join(absent)} is not installed")


needs_gcc = needs("gcc")
needs_board = needs("arm-none-eabi-gcc", "qemu-system-arm")

# Each array is allocated at its exact size, so that the sanitizer sees any step outside it.
_DRIVER = """
#include "p.c"
#include <stdio.h>
#include <stdlib.h>
#define GET(array, n) (!(n) || fread(array, sizeof *array, n, stdin) > 0)
#define PUT(array, n) if (n) fwrite(array, sizeof *array, n, stdout)
#define FLOATS(n) ((n) ? malloc((n) * sizeof(float)) : NULL)
int main(void) {
    float *seen = FLOATS(P_OBSERVATIONS), *action = FLOATS(P_ACTIONS), *outputs = FLOATS(OUTPUTS);
    float *memory = FLOATS(P_MEMORY), *spare = FLOATS(P_MEMORY), *unused = FLOATS(P_ACTIONS);
    uint8_t *flags = malloc(P_OPTIONS), has_mask[1];
    float sizes[2] = {OUTPUTS, (float)p_self_test()};
    PUT(sizes, 2);
    while (!fflush(stdout) && GET(seen, P_OBSERVATIONS) && GET(action, P_ACTIONS) &&
           GET(memory, P_MEMORY) && GET(has_mask, 1) && GET(flags, P_OPTIONS)) {
        for (int i = 0; i < P_MEMORY; i++) spare[i] = memory[i];
        step(seen, *has_mask ? flags : NULL, spare, unused, outputs);
        float status[1] = {(float)p_act(seen, *has_mask ? flags : NULL, memory, action)};
        PUT(status, 1);
        PUT(action, P_ACTIONS);
        PUT(memory, P_MEMORY);
        PUT(outputs, OUTPUTS);
    }
    free(seen), free(action), free(outputs), free(memory), free(spare), free(unused), free(flags);
    return 0;
}
"""

# One call for each of some readings, both ordinary and far out, which take libm's longer paths.
_FIRMWARE = """
#include "p.h"
static float observation[P_OBSERVATIONS], memory[P_MEMORY + 1], action[P_ACTIONS];
int main(void) {
    int status = 0;
    for (int size = 0; size < 255; size = 2 * size + 1) {
        for (int i = 0; i < P_OBSERVATIONS; i++) observation[i] = (float)(i % 2 ? size : 0);
        status |= p_act(observation, 0, memory, action);
    }
    return status;
}
"""


def run(command, folder):
    done = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr[:3000]
    return done.stdout


def flat(space, member):
    """As the manual says: the leaves in order, with a Dict's keys sorted."""
    parts = [np.ravel(spaces.follow(member, route)) for route, _ in spaces.leaves(space)]
    return np.concatenate(parts, dtype=float)


class Compiled:
    """The `p.c` in `folder`, in a process of its own. It keeps `action` and `memory`."""

    def __init__(self, policy, folder, flags=SANITIZED):
        (folder / "driver.c").write_text(_DRIVER)
        run(f"gcc {STRICT} {flags} -DP_SELF_TEST driver.c -o driver -lm", folder)
        self.policy, self._options = policy, sum(policy.task.actions.choices)
        self.action = np.zeros(policy.task.actions.width, np.float32)
        self.memory = np.zeros(policy.memory_size, np.float32)
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([folder / "driver"], stdin=pipe, stdout=pipe)
        self._outputs, self.self_test = map(int, self._read(2))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()
        assert self._process.returncode == 0

    def act(self, readings, mask=None):
        """The status."""
        flags = [0] * (1 + self._options) if mask is None else [1, *mask]
        floats = np.concatenate([readings, self.action, self.memory]).astype(np.float32)
        self._process.stdin.write(floats.tobytes() + bytes(map(int, flags)))
        self._process.stdin.flush()
        sizes = 1, self.action.size, self.memory.size, self._outputs
        (status,), self.action, self.memory, self.outputs = map(self._read, sizes)
        return int(status)

    def beside(self, observation, mask=None):
        """The policy's action, how far that of C is from it, and how far its outputs are.

        The first is in the environment's units, and the second relative to the largest output.
        """
        policy, flags = self.policy, mask
        if mask is not None:
            flags = policy.task.actions.flatten_mask(mask)
        assert self.act(flat(policy.observation_space, observation), flags) == 0
        action = policy.act(observation, mask)
        gap = abs(self.action - flat(policy.action_space, action)).max()
        size = max(abs(policy.outputs).max(), 1)
        return action, gap, abs(self.outputs - policy.outputs).max() / size

    def play(self, env, seed):
        """The gaps of `beside` at each step of a whole episode. Each side keeps its own memory."""
        self.policy.reset()
        self.memory, gaps, is_over = np.zeros_like(self.memory), [], False
        observation, _ = env.reset(seed=seed)
        while not is_over:
            action, *found = self.beside(observation)
            observation, _, terminated, truncated, _ = env.step(action)
            gaps.append(found)
            is_over = terminated or truncated
        return np.array(gaps)

    def _read(self, floats):
        return np.frombuffer(self._process.stdout.read(4 * floats), np.float32, floats)


class Firmware(NamedTuple):
    """Of a whole program: vectors, start-up code, the policy and libm. Sizes are in bytes."""

    flash: int
    variables: int
    stack: int
    status: int
    symbols: str


def on_cortex_m4(folder, self_test, flags="-Os --specs=nano.specs"):
    """Link the `p.c` in `folder` with its self-test, or else with a loop of calls, and run it."""
    gcc = f"arm-none-eabi-gcc {CORTEX_M4} {flags}"
    run(f"{gcc} {STRICT} {'-DP_SELF_TEST_MAIN' * self_test} -fstack-usage -c p.c", folder)
    (folder / "main.c").write_text("" if self_test else _FIRMWARE)
    shutil.copytree(BOARD, folder, dirs_exist_ok=True)
    link = "-nostartfiles -Wl,--gc-sections -T board.ld"
    run(f"{gcc} {link} startup.c main.c p.o -lm -o p.elf", folder)
    text, data, bss = map(int, run("arm-none-eabi-size p.elf", folder).splitlines()[1].split()[:3])
    qemu = "qemu-system-arm -M mps2-an386 -nodefaults -display none -semihosting -kernel p.elf"
    done = subprocess.run(qemu.split(), cwd=folder, capture_output=True, text=True, timeout=280)
    stack, symbols = int(done.stderr.split()[-1], 16), run("arm-none-eabi-nm p.elf", folder)
    return Firmware(text + data, data + bss, stack, done.returncode, symbols)
