"""Evaluating policies on every core, and while training goes on."""

import math
import threading
import time
import warnings
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from stalwart.envs import payload
from stalwart.envs.definitions import definitions_of
from stalwart.envs.factory import EnvFactory, EnvLike
from stalwart.envs.trust import factory_for
from stalwart.errors import InputError
from stalwart.evaluation.episodes import STEP_CAP, Evaluation, Request, joined
from stalwart.evaluation.player import Player, has_independent_episodes
from stalwart.helpers import EVALUATION, ask, dismiss_early, has_early, is_unchanged, new_helper
from stalwart.policy.policy import Policy
from stalwart.processes import SECONDS_TO_START, Child, ChildDiedError
from stalwart.resources import available_cores

_MOST_SIDE_BY_SIDE = 16


def evaluate(
    policy: Policy,
    episodes: int = 10,
    *,
    seed: int = 0,
    env: EnvLike = None,
    stochastic: bool = False,
) -> Evaluation:
    """Play whole episodes with `policy`. Episode i is reset with `seed + i`.

    Args:
        policy: The policy, from `stalwart.load` or `run.policy`.
        episodes: How many episodes to play.
        seed: The first episode's seed.
        env: An id, or a function that makes an environment. By default, the policy's own.
        stochastic: Whether to sample actions, instead of taking the best one.
    """
    if not isinstance(policy, Policy):
        raise InputError("evaluate() takes a policy. Get one from stalwart.load or run.policy.")
    request, factory = Request.parse({"episodes": episodes, "seed": seed}), factory_for(policy, env)
    seeds = range(request.seed, request.seed + request.episodes)
    helpers = available_cores() - 1 if has_independent_episodes(factory) else 0
    evaluator = Evaluator(factory, seeds, helpers, stochastic)
    with threadpool_limits(1, user_api="blas"), closing(evaluator):  # Sums depend on threads.
        return evaluator.evaluate_at_once(policy)


class _Part(NamedTuple):
    """Some of an evaluation's episodes. A helper that cannot play them answers None."""

    policy: Policy
    seeds: range
    answer: Future[Evaluation | None]


class Evaluator:
    """Evaluates policies on `seeds`, in this process and in up to `helpers` others.

    Helpers only save time. They start once evaluating here has taken as long as that does, and
    whatever one fails at is played here, so errors are raised as if there were none.
    """

    def __init__(
        self,
        factory: EnvFactory,
        seeds: range,
        helpers: int,
        stochastic: bool = False,
        modules: Sequence[str] = (),
    ) -> None:
        """A helper loads `modules`, since a policy may hold their code."""
        self._factory, self._seeds, self._most_helpers = factory, seeds, helpers
        self._player, self._stochastic = Player(factory, stochastic), stochastic
        self._modules = [*factory.modules, *modules]
        self._pending: deque[list[_Part]] = deque()
        self._unclaimed: SimpleQueue[_Part | None] = SimpleQueue()
        self._helpers: list[threading.Thread] = []
        self._seconds_here, self._is_closed = 0.0, False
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

    def submit(self, policy: Policy) -> None:
        size = len(self._seeds)
        if self._player.is_side_by_side(policy):
            size = min(math.ceil(size / (self._helpers_due + 1)), _MOST_SIDE_BY_SIDE)
        elif self._player.is_independent:
            size = 1
        starts = range(0, len(self._seeds), size)
        self._pending.append([_Part(policy, self._seeds[i : i + size], Future()) for i in starts])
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
                f"{result.capped} of {len(self._seeds)} evaluation episodes were cut at "
                f"{STEP_CAP:,} steps, since {self._factory.name} has no time limit. Train with "
                "max_episode_steps to set one.",
                stacklevel=4,
            )
        return result

    def evaluate_at_once(self, policy: Policy) -> Evaluation:
        """Leaves `pending` as it is."""
        self.submit(policy)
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
        result = self._player.play(part.policy, part.seeds)
        self._seconds_here += time.perf_counter() - began
        return result

    @cached_property
    def _setup(self) -> bytes | None:
        """What a helper starts from, unless that cannot be sent."""
        # A user's own environment has a helper only under A3C, whose workers import it afresh too.
        may_differ = self._factory.is_all_built_in and not is_unchanged()
        definitions = definitions_of(self._factory) if may_differ else None
        with suppress(InputError):
            contents = self._factory, self._stochastic, definitions
            return payload.wrap(contents, modules=self._modules)
        return None

    def _help(self, setup: bytes) -> None:
        """A helper's thread. If its process dies, one more gets the same part."""
        part, deaths = None, 0  # Since its last answer.
        try:
            while deaths < 2:
                with suppress(ChildDiedError), closing(new_helper(EVALUATION)) as child:
                    self._ask(child, setup)  # Nothing is claimed until it is ready.
                    while part := part or self._unclaimed.get():
                        answer = self._ask(child, payload.pickled((part.policy, part.seeds)))
                        part.answer.set_result(answer)
                        part, deaths = None, 0
                    return
                deaths += 1
        except (InputError, OSError):  # It cannot be sent, no process can start, or it is closed.
            pass
        finally:
            if part:
                part.answer.set_result(None)

    def _ask(self, child: Child, question: bytes) -> Evaluation | None:
        return ask(child, question, lambda: self._is_closed)
