"""Whether copies of an environment can be open at once.

They cannot if they drive one simulator, or hold a lock or a port. So one copy plays twice from the
same seed and actions: alone, and while a second copy is reset and stepped before each of its steps.
Equal results settle it. Otherwise the cause may be mere noise, and more such pairs are played until
the difference either shows no direction or has one that noise cannot explain.
"""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium.vector import SyncVectorEnv

from stalwart.envs.factory import EnvFactory
from stalwart.envs.global_randomness import global_randomness_kept
from stalwart.envs.group import EnvGroup, Plan
from stalwart.envs.journal import Bookmark
from stalwart.envs.pool import WorkerPool
from stalwart.envs.survey import Survey, survey
from stalwart.envs.tcp.simulators import PLENTY, Simulators
from stalwart.envs.tcp.spares import keeping_connections
from stalwart.errors import InputError, RunError
from stalwart.policy.task import Recipe, Task

# One play ends with its episode, or at these limits.
FEWEST_STEPS, MOST_STEPS, MOST_SECONDS = 4, 64, 0.25
MOST_EPISODES = 4
# The chance that noise alone is taken for a shared simulator is at most this (Ville's inequality).
FALSE_ALARM = 1e-6
_FEWEST_PAIRS, _MOST_PAIRS = 8, 150  # Before giving up. A promising test goes on.
_WINNING = 0.2  # The gain in log wealth, each pair, of a bettor who is right four times in five.
_SECONDS_FOR_NOISE = 0.5
_SECONDS_TO_DECIDE = 5.0
_SECONDS_TO_OPEN = 5.0
_SHARING = "drive one simulator, so each changes the other's episodes"

_Group = EnvGroup | WorkerPool
_verdicts: WeakKeyDictionary[EnvFactory, bool] = WeakKeyDictionary()


def can_coexist(factory: EnvFactory, seen: Survey | None = None) -> bool:
    """Whether copies in this process leave each other alone. In any doubt, the answer is no.

    No copy may be open during the first call for a factory. Later calls repeat its answer.
    """
    if factory not in _verdicts:
        _verdicts[factory] = find_conflict(factory, seen, is_wary=True) is None
    return _verdicts[factory]


def find_conflict(
    factory: EnvFactory,
    seen: Survey | None = None,
    *,
    across_processes: bool = False,
    is_wary: bool = False,
) -> str | None:
    """Why two copies cannot be open at once, as a clause; or None if they can.

    With `is_wary`, sharing a seeded generator counts too, as does a test that takes too long.
    """
    if factory.is_built_in:
        return None
    if factory.simulators:
        return factory.simulators.scarcity if most_copies(factory, PLENTY) < PLENTY else None
    with global_randomness_kept():
        seen = seen or survey(factory, use_masks=True)
        if seen.is_built_in:
            return None
        probe = _Probe(Plan(factory, seen.task, envs=1, seed=0), across_processes, is_wary)
        # An environment that fails now and then is unlikely to do so twice at the same point.
        for _ in range(2):
            try:
                return probe.run()
            except _FailedInCompany as failure:
                cause = str(failure.__cause__).splitlines()[-1].rstrip(".")
    return f"{factory.name} fails when a second copy is opened ({cause})"


@keeping_connections()
def most_copies(factory: EnvFactory, wanted: int) -> int:
    """How many of so many copies can be open at once. None may be open during a first call."""
    if (simulators := factory.simulators) is None:
        return wanted if can_coexist(factory) else 1
    addresses = len(simulators.addresses)
    if simulators.is_shared is None and simulators.room(wanted) > addresses:
        simulators.is_shared = _drive_one_plant(simulators.first_alone())
        if simulators.is_shared:
            simulators.limit = addresses
    return simulators.room(wanted)


def _drive_one_plant(simulator: Simulators) -> bool:
    """Whether two of its connections do."""
    factory = EnvFactory(Recipe(str(simulator.addresses[0])))
    factory.simulators = simulator
    plan = Plan(factory, survey(factory, use_masks=True).task, envs=1, seed=0)
    with closing(EnvGroup(plan, range(1))) as first:
        alone = _play_alone(first)
        with closing(EnvGroup(plan, range(1))) as second:
            return _interferes(first, _Neighbour(second), alone)


def find_conflict_within(factory: EnvFactory, seen: Survey) -> str | None:
    """Likewise for the first two sub-environments of the factory's vector, if it is a plain one."""
    inner = seen.source.unwrapped
    if seen.is_built_in or not isinstance(inner, SyncVectorEnv) or inner.num_envs == 1:
        return None
    task = Task.of(inner.single_observation_space, inner.single_action_space, seen.task.masked)
    with global_randomness_kept(), closing(factory.make()) as vector, suppress(RunError):
        first, second = (
            EnvGroup(Plan(EnvFactory(Recipe(), lambda env=env: env), task, 1, 0), range(1))
            for env in vector.unwrapped.envs[:2]
        )
        if _interferes(first, _Neighbour(second), _play_alone(first)):
            return f"the sub-environments {_SHARING}"
    return None


class _FailedInCompany(Exception):
    """An environment that had worked alone raised the error that is this one's cause."""


class _Probe(NamedTuple):
    plan: Plan
    across_processes: bool
    is_wary: bool

    def run(self) -> str | None:
        began = time.monotonic()
        try:
            with closing(self._open()) as first:
                alone = _play_alone(first)
        except RunError:
            return None  # It fails by itself, and whatever uses it will report where.
        patience = _SECONDS_TO_OPEN + 10 * (time.monotonic() - began)
        try:
            with closing(self._open()) as first:
                return self._compare(first, alone, patience)
        except (RunError, InputError, OSError) as error:
            raise _FailedInCompany from error

    def _open(self) -> EnvGroup:
        return EnvGroup(self.plan, range(1))

    def _compare(self, first: EnvGroup, alone: list[np.ndarray], patience: float) -> str | None:
        name = self.plan.factory.name
        with ExitStack() as stack:
            # The second may be waiting for a lock or a connection, which closing the first frees.
            watchdog = threading.Timer(patience, first.close)
            watchdog.start()
            try:
                with global_randomness_kept():
                    second = WorkerPool(self.plan, 1) if self.across_processes else self._open()
                    stack.enter_context(closing(second)).start()
            finally:
                watchdog.cancel()
                watchdog.join()
            if not first.is_open:
                return f"a second copy of {name} waits until the first is closed"
            if _interferes(first, _Neighbour(second), alone, self.is_wary):
                return f"copies of {name} {_SHARING}"
        return None


class _Neighbour:
    """The second copy."""

    def __init__(self, group: _Group) -> None:
        self._group, self._episodes = group, itertools.count(10**6)
        self._random = np.random.default_rng(0)
        self._seconds = 0.0

    def interfere(self) -> None:
        began = time.perf_counter()
        with global_randomness_kept():
            _reset(self._group, next(self._episodes))
            _step(self._group, self._random)
        self._seconds = time.perf_counter() - began

    def idle(self) -> None:
        """Take clearly longer than `interfere` does."""
        time.sleep(3 * self._seconds)


def _play_alone(group: EnvGroup) -> list[np.ndarray]:
    """A few short episodes, or the start of a long one."""
    plays: list[np.ndarray] = []
    deadline = time.monotonic() + MOST_SECONDS
    with global_randomness_kept():
        for episode in range(MOST_EPISODES):
            plays.append(_play(group, episode))
            if sum(map(len, plays)) >= MOST_STEPS or time.monotonic() > deadline:
                break
    return plays


def _repeats(group: EnvGroup, plays: list[np.ndarray], before_step: Callable[[], None]) -> bool:
    with global_randomness_kept():
        for episode, play in enumerate(plays):
            again = _play(group, episode, before_step, len(play))
            if not np.array_equal(again, play[: len(again)]):
                return False
            if len(again) < len(play):  # Time ran out, so the global generators are elsewhere.
                break
    return True


def _interferes(
    first: EnvGroup, neighbour: _Neighbour, alone: list[np.ndarray], is_wary: bool = False
) -> bool:
    if _repeats(first, alone, neighbour.interfere):
        return False
    # If it repeats alone, the copies surely share something, though it may be only a generator.
    is_shared = _repeats(first, alone, _pass)
    if is_shared and is_wary:
        return True
    began, patience = time.monotonic(), _SECONDS_TO_DECIDE if is_shared else _SECONDS_FOR_NOISE
    most_steps = min(max(map(len, alone)) + 2, MOST_STEPS)
    for pairs, wealth in enumerate(_bets(first, neighbour, most_steps), 1):
        evidence = np.logaddexp.reduce(wealth, axis=None) - math.log(wealth.size)
        seconds = time.monotonic() - began
        if evidence > -math.log(FALSE_ALARM):
            break
        is_promising = evidence > 0.02 * pairs or wealth.max() > _WINNING * pairs
        has_had_time = pairs >= _MOST_PAIRS or (pairs >= _FEWEST_PAIRS and seconds > patience)
        if has_had_time and not is_promising:
            return False
        if is_wary and seconds > _SECONDS_TO_DECIDE:
            break
    return True


def _pass() -> None:
    pass


def _bets(first: EnvGroup, neighbour: _Neighbour, most_steps: int) -> Iterator[np.ndarray]:
    """A sequential sign test: bettors' log wealth after each pair of plays.

    Each stakes a share on the neighbour raising, or lowering, one summary of a play. Under noise
    alone the bets are fair, so the mean wealth seldom grows large.

    Others bet on the later play of the two. A column on which they win drifts across resets, as
    with a curriculum that counts the steps of all copies. That is no state of an episode, so what
    was won on that column is not counted.
    """
    order, wealth, drift = np.random.default_rng(0), np.zeros(1), np.zeros(1)
    for pair in itertools.count(1):
        # The control is slower and faster in turn, so that a real-time plant shows no direction.
        turns = [neighbour.idle if pair % 2 else _pass, neighbour.interfere]
        plays = {i: _play(first, pair, turns[i], most_steps) for i in order.permutation(2)}
        steps = min(map(len, plays.values()))
        signs = np.sign(_summaries(plays[1][:steps]) - _summaries(plays[0][:steps]))
        gains = np.multiply.outer([-0.8, -0.5, 0.5, 0.8], signs)
        wealth = wealth + np.log1p(gains)
        drift = drift + np.log1p(gains if next(iter(plays)) == 0 else -gains)
        is_drifting = drift.max(axis=(0, 1)) > _WINNING * pair
        yield np.where(is_drifting, np.minimum(wealth, 0), wealth)


def _summaries(play: np.ndarray) -> np.ndarray:
    """Each column's level, spread and movement."""
    movement = np.abs(np.diff(play, axis=0)).sum(axis=0)
    return np.stack([play.mean(axis=0), play.std(axis=0), movement])


def _play(
    group: EnvGroup,
    episode: int,
    before_step: Callable[[], None] = _pass,
    most_steps: int = MOST_STEPS,
) -> np.ndarray:
    """A row for each step, of all that the environment gave."""
    random, outcome = np.random.default_rng(episode), group.step_buffer.transition
    rows: list[np.ndarray] = []
    _reset(group, episode)
    deadline = time.monotonic() + MOST_SECONDS
    while len(rows) < most_steps and (len(rows) < FEWEST_STEPS or time.monotonic() < deadline):
        before_step()
        _step(group, random)
        columns = outcome.reward, outcome.ended, *outcome.next_observation.values()
        rows.append(np.concatenate([column.ravel() for column in columns], dtype=float))
        if outcome.was_reset[0]:
            break
    return np.array(rows)


def _reset(group: _Group, episode: int) -> None:
    group.restore([Bookmark(episode, np.zeros(0), np.zeros(0), {})])


def _step(group: _Group, random: np.random.Generator) -> None:
    group.step_buffer.choose_at_random(random)
    group.step()
