"""One process's share of a pool's environments."""

import hashlib
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stalwart.envs.collecting import Collected, Rows, Sampler, collect
from stalwart.envs.definitions import Definitions, definitions_of
from stalwart.envs.global_randomness import global_randomness
from stalwart.envs.group import EnvGroup, Plan
from stalwart.envs.shared_memory import SharedMemory
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation

STEP, ABANDON = 0, 1


class Assignment(NamedTuple):
    """Views of shared memory: how to act, and where a rollout goes."""

    sampler: Sampler
    rows: Rows
    # The run's `STEP` that it is playing, or 0; and whether the pool asks it to `ABANDON` that.
    status: np.ndarray


class Trial(NamedTuple):
    """What one process's copy of an environment is like."""

    play: bytes  # A digest.
    steps_draw_globally: bool  # From a generator that all copies in a process share.
    definitions: Definitions


class Share(EnvGroup):
    """A group on the step buffer in the first block of `memory`, which can play whole rollouts."""

    def __init__(self, plan: Plan, rows: range, memory: SharedMemory) -> None:
        super().__init__(plan, rows, memory.blocks[0])
        self._memory, self.attach = memory, memory.attach
        self._assignments: list[Assignment] = []

    def trial(self, steps: int) -> Trial:
        """Random play from a fixed seed, on a copy that is then thrown away."""
        digest, rng, is_drawing = hashlib.blake2b(), np.random.default_rng(0), False
        with closing(EnvGroup(replace(self._plan, envs=1), range(1))) as copy:
            copy.start()
            for _ in range(steps):
                copy.step_buffer.choose_at_random(rng)
                before = global_randomness()
                is_drawing |= not copy.step() and global_randomness() != before
                for array in copy.step_buffer.packed:
                    digest.update(array.tobytes())
        return Trial(digest.digest(), is_drawing, definitions_of(self._plan.factory))

    def assign(self, assignment: bytes) -> None:
        self._assignments.append(self._memory.loads(assignment))

    def collect(self, assignment: int, memory: Array, begun: int) -> Collected:
        sampler, rows, status = self._assignments[assignment]
        envs = self.step_buffer.envs

        def act(observation: Observation, memory: Array, step: int) -> Array:
            if status[ABANDON]:
                raise SystemExit
            status[STEP] = begun + (step + 1) * envs
            return sampler(observation, memory, step)

        collected = collect(self, act, rows, memory, begun)
        status[STEP] = 0
        return collected
