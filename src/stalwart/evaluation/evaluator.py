"""Evaluating policies on every core, and while training goes on."""

import math
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol

from stalwart.envs import payload
from stalwart.envs.definitions import definitions_of
from stalwart.errors import InputError
from stalwart.evaluation.episodes import STEP_CAP, Evaluation, joined
from stalwart.evaluation.player import MOST_SIDE_BY_SIDE, Player
from stalwart.helpers import EVALUATION, ask, dismiss_early, has_early, is_unchanged, new_helper
from stalwart.policy.controller import AnyPolicy
from stalwart.policy.policy import Policy
from stalwart.processes import SECONDS_TO_START, ChildDiedError
from stalwart.scenarios.scenario import Case

_LARGEST_PART = 128


class Helper(Protocol):
    """Another process, in which a `HelpingPlayer` answers."""

    def ask(self, question: bytes, is_called_off: Callable[[], bool]) -> Evaluation | None:
        """Raises `ChildDiedError`, or `InterruptedError` once it `is_called_off`."""

    def close(self) -> None: ...


class _LocalHelper:
    def __init__(self) -> None:
        self._child = new_helper(EVALUATION)

    def ask(self, question: bytes, is_called_off: Callable[[], bool]) -> Evaluation | None:
        return ask(self._child, question, is_called_off)

    def close(self) -> None:
        self._child.close()


class _Part(NamedTuple):
    """Some of an evaluation's episodes. A helper that cannot play them answers None."""

    policy: Any
    cases: Sequence[Case]
    answer: Future[Evaluation | None]


class Evaluator:
    """Plays episodes with a `player` in this process, and in up to `helpers` others.

    Helpers only save time. They start once evaluating here has taken as long as that does, and
    whatever one fails at is played here, so errors are raised as if there were none.
    """

    def __init__(
        self,
        player: Player,
        helpers: int,
        modules: Sequence[str] = (),
        connect: Callable[[], Helper] | None = None,
    ) -> None:
        """Helpers load `modules`, whose code a policy may hold. `connect` gives a remote one."""
        self._player, self._factory, self._most_helpers = player, player.factory, helpers
        self._modules, self._connect = [*player.factory.modules, *modules], connect or _LocalHelper
        self._pending: deque[list[_Part]] = deque()
        self._unclaimed: SimpleQueue[_Part | None] = SimpleQueue()
        self._helpers: list[threading.Thread] = []
        self._seconds_here, self._is_closed = math.inf if connect else 0.0, False
        self.last_death: str | None = None  # Of a helper.
        if not helpers:
            dismiss_early()

    @property
    def pending(self) -> list[Policy]:
        """Those that were submitted and not yet dropped, oldest first."""
        return [parts[0].policy for parts in self._pending]

    @property
    def is_oldest_left_to_helpers(self) -> bool:
        """Whether they have yet to finish it, and will."""
        has_helper = any(helper.is_alive() for helper in self._helpers)
        return has_helper and not all(part.answer.done() for part in self._pending[0])

    def submit(self, policy: AnyPolicy, cases: Sequence[Case]) -> None:
        parts = self._split(policy, cases)
        self._pending.append([_Part(policy, part, Future()) for part in parts])
        for part in self._pending[-1]:
            self._unclaimed.put(part)
        self.start_helpers(self._helpers_due)

    def finish_oldest(self) -> Evaluation:
        """Its result. While helpers are at its last parts, this process starts on the next ones."""
        parts = self._pending[0]
        unanswered = deque(part.answer for part in parts)
        while unanswered:
            if unanswered[0].done():
                unanswered.popleft()
            elif not self._play_unclaimed():
                wait([unanswered[0]], timeout=1)  # On Windows, no signal ends a wait.
        played = (part.answer.result() or self._play(part) for part in parts)
        result = joined(played)
        if result.capped:
            warnings.warn(
                f"{result.capped} of {len(result.returns)} evaluation episodes were cut at "
                f"{STEP_CAP:,} steps, since {self._factory.name} has no time limit. Train with "
                "max_episode_steps to set one.",
                stacklevel=4,
            )
        return result

    def evaluate_at_once(self, policy: AnyPolicy, cases: Sequence[Case]) -> Evaluation:
        """Leaves `pending` as it is."""
        self.submit(policy, cases)
        self._pending.rotate()
        try:
            return self.finish_oldest()
        finally:
            self.drop_oldest()

    def drop_oldest(self) -> None:
        self._pending.popleft()

    def start_helpers(self, most: float = math.inf) -> None:
        """One for each part that is waiting, up to the limit."""
        while len(self._helpers) < min(most, self._most_helpers, self._unclaimed.qsize()):
            if (setup := self._setup) is None:
                return
            self._helpers.append(threading.Thread(target=self._help, args=[setup], daemon=True))
            self._helpers[-1].start()

    def close(self) -> None:
        self._is_closed = True
        for _ in self._helpers:
            self._unclaimed.put(None)
        try:
            self._player.close()
        finally:
            while self._helpers:
                self._helpers.pop().join()

    @property
    def _helpers_due(self) -> int:
        if self._seconds_here > SECONDS_TO_START:
            return self._most_helpers
        return len(self._helpers) or int(has_early(EVALUATION))

    def _split(self, policy: AnyPolicy, cases: Sequence[Case]) -> Iterator[Sequence[Case]]:
        """Parts shrink toward the end, so that few are sent and all processes finish together."""
        least = len(cases)
        if self._player.is_side_by_side(policy):
            least = min(math.ceil(least / (self._helpers_due + 1)), MOST_SIDE_BY_SIDE)
        elif self._player.is_independent:
            least = 1
        start = 0
        while start < len(cases):
            share = min((len(cases) - start) // (4 * (self._most_helpers + 1)), _LARGEST_PART)
            # The first is small, since no helper starts until it shows how slow episodes are.
            size = max(min(share, start) // least, 1) * least
            yield cases[start : start + size]
            start += size

    def _play_unclaimed(self) -> bool:
        try:
            part = self._unclaimed.get_nowait()
        except Empty:
            return False
        assert part is not None
        self.start_helpers(self._helpers_due)
        part.answer.set_result(self._play(part))
        return True

    def _play(self, part: _Part) -> Evaluation:
        began = time.perf_counter()
        result = self._player.play(part.policy, part.cases)
        self._seconds_here += time.perf_counter() - began
        return result

    @cached_property
    def _setup(self) -> bytes | None:
        """What a helper starts from, unless that cannot be sent."""
        # Without evidence, a user's environment has a helper only under A3C, whose workers import
        # it afresh too.
        may_differ = (self._factory.is_all_built_in or self._player.evidence) and not is_unchanged()
        definitions = definitions_of(self._factory) if may_differ else None
        with suppress(InputError):
            return payload.wrap((self._player, definitions), modules=self._modules)
        return None

    def _help(self, setup: bytes) -> None:
        """A helper's thread. If its process dies, one more gets the same part."""
        part, deaths = None, 0  # Since its last answer.
        try:
            while deaths < 2:
                try:
                    with closing(self._connect()) as helper:
                        self._ask(helper, setup)  # Nothing is claimed until it is ready.
                        while part := part or self._unclaimed.get():
                            question = payload.pickled((part.policy, part.cases))
                            part.answer.set_result(self._ask(helper, question))
                            part, deaths = None, 0
                        return
                except ChildDiedError as death:
                    deaths, self.last_death = deaths + 1, str(death)
        except (InputError, OSError):  # It cannot be sent, no process can start, or it is closed.
            pass
        finally:
            if part:
                part.answer.set_result(None)

    def _ask(self, helper: Helper, question: bytes) -> Evaluation | None:
        return helper.ask(question, lambda: self._is_closed)
