"""Reaching a state by playing its actions again from the seed, which needs no copy of it."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import numpy as np

from stalwart.auditing.premise import DRAWS, UNSEEDED, NoFloor
from stalwart.auditing.randomness import SharedGenerators, own_generators, watching_entropy
from stalwart.envs.factory import Env
from stalwart.evaluation.arena import Arena
from stalwart.evaluation.victims import PolicyVictim
from stalwart.policy.observations import Observation

UNREPEATED = "does not repeat an episode from its seed and actions"


class Path(NamedTuple):
    """An episode, or its beginning.

    Attributes:
        actions: Each as the index of every choice.
        digests: Of what the environment gave at the reset and after each action, as far as known.
    """

    seed: int
    actions: tuple[tuple[float, ...], ...] = ()
    digests: tuple[bytes, ...] = ()


class Played(NamedTuple):
    """A whole episode. `states` are those at which the policy chose: its last ones."""

    path: Path
    total: float
    states: list[Observation]


class Replayer:
    """Plays paths, and raises `NoFloor` at any sign that they do not follow from their seeds."""

    def __init__(self, victim: PolicyVictim, shared: SharedGenerators | None) -> None:
        self._victim, self._name, self._shared = victim, victim.factory.name, shared
        self._env: Env | None = None
        self._own_at_reset: dict[int, list[bytes]] = {}  # By seed.
        self._shared_at_reset: dict[tuple[int, int], bytes] = {}  # By seed and generator.

    @contextmanager
    def in_one_environment(self) -> Iterator[None]:
        """Outside this block, each path gets a new one."""
        with closing(self._victim.factory()) as self._env:
            try:
                yield
            finally:
                self._env = None

    def play(self, path: Path, most_states: int = 0) -> Played | None:
        """Follow `path`, and then the policy. None if that does not end within `most_states`."""
        before = self._shared_states()
        with ExitStack() as stack:
            env = self._env or stack.enter_context(closing(self._victim.factory()))
            arena = Arena(self._victim, [env])
            entropy = stack.enter_context(watching_entropy())
            arena.reset(0, path.seed)
            if entropy.called:
                raise NoFloor(f"{self._name} {UNSEEDED}")
            shared, own = self._shared_states(), own_generators(env)
            self._require_seeded(path.seed, before, shared, own)
            played = self._follow(arena, path, most_states)
            if entropy.called or (self._shared_states(), own_generators(env)) != (shared, own):
                raise NoFloor(f"{self._name} {DRAWS}")
        return played

    def _follow(self, arena: Arena, path: Path, most_states: int) -> Played | None:
        victim, actions = self._victim, list(path.actions)
        digests: list[bytes] = []
        states: list[Observation] = []
        while True:
            step = len(digests)
            digests.append(_digest(arena))
            if step < len(path.digests) and digests[step] != path.digests[step]:
                raise NoFloor(f"{self._name} {UNREPEATED}")
            if not arena.live:
                break
            if step == len(actions):
                if len(states) == most_states:
                    return None
                states.append({key: array.copy() for key, array in arena.observation.items()})
                outputs, _ = victim.outputs(arena.observation, arena.memory)
                chosen = victim.policy.rule.mode(outputs, arena.observation.get("mask"))
                actions.append(tuple(chosen[0].tolist()))
            arena.step(arena.impose(np.array([actions[step]], np.float32)))
        if arena.capped:
            raise NoFloor(f"an episode of {self._name} had not ended after {step:,} steps")
        whole = Path(path.seed, tuple(actions), tuple(digests))
        return Played(whole, float(arena.returns[0]), states)

    def _shared_states(self) -> list[bytes]:
        return self._shared.states() if self._shared else []

    def _require_seeded(
        self, seed: int, before: list[bytes], after: list[bytes], own: list[bytes]
    ) -> None:
        """A reset may draw numbers, but one seed must always leave each generator alike."""
        used = [(index, state) for index, state in enumerate(after) if state != before[index]]
        is_alike = all(self._shared_at_reset.setdefault((seed, i), s) == s for i, s in used)
        if not is_alike or self._own_at_reset.setdefault(seed, own) != own:
            raise NoFloor(f"{self._name} {UNSEEDED}")


def _digest(arena: Arena) -> bytes:
    digest = hashlib.blake2b(bytes(len(arena.live)), digest_size=16)
    for array in (arena.returns, *arena.observation.values()):
        digest.update(array.data)
    return digest.digest()
