"""Playing any number of a scenario's episodes with one policy, on every core or on a cluster."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from stalwart.envs.global_randomness import global_randomness_kept
from stalwart.errors import InputError, RunError, nearest
from stalwart.evaluation.episodes import Evaluation
from stalwart.evaluation.evaluator import Evaluator, Helper
from stalwart.evaluation.player import Player
from stalwart.policy.controller import AnyPolicy, Controller
from stalwart.resources import available_cores
from stalwart.scenarios.conditions import Condition
from stalwart.scenarios.env import Outcome
from stalwart.scenarios.parameters import Parameter
from stalwart.scenarios.scenario import Case, Scenario

FEWEST_TO_SHARE = 64
"""With fewer episodes, finding out whether they are independent would cost more than it saves."""
MOST_TRIES_FOR_AN_EFFECT = 20


class Remote(NamedTuple):
    """Helpers on other machines."""

    most: int
    connect: Callable[[], Helper]


class Sampler:
    def __init__(
        self, policy: AnyPolicy, scenario: Scenario, player: Player, evaluator: Evaluator
    ) -> None:
        self.policy, self.scenario = policy, scenario
        self._player, self._evaluator = player, evaluator

    def play(self, cases: Sequence[Case]) -> Evaluation:
        return self._evaluator.evaluate_at_once(self.policy, cases)

    def play_each(self, groups: Sequence[Sequence[Case]]) -> Iterator[Evaluation | RunError]:
        """Helpers work ahead. A group that fails gives its error, and the others go on."""
        for cases in groups:
            self._evaluator.submit(self.policy, cases)
        for _ in groups:
            try:
                yield self._evaluator.finish_oldest()
            except RunError as error:
                yield error
            self._evaluator.drop_oldest()

    def require_effects(self, seed: int) -> None:
        """Refuse a parameter that changes nothing, since every policy would look robust to it."""
        for condition in self.scenario.conditions:
            if isinstance(condition.target, Parameter) and not self._has_effect(condition, seed):
                raise InputError(
                    f"A change of {condition.target.name} has no effect: "
                    f"{MOST_TRIES_FOR_AN_EFFECT} episodes were the same, step for step, with "
                    f"{condition} as without. If the environment reads it only as it is made, "
                    "make it an argument of the constructor."
                )

    def _has_effect(self, condition: Condition, first: int) -> bool:
        """The others are drawn as stated, since it may act only beside them."""
        if not condition.is_range and condition.low == condition.usual:
            return True  # No change was asked for.
        others = tuple(each for each in self.scenario.conditions if each is not condition)
        ends = dict.fromkeys((condition.low, condition.high))
        for seed in range(first, first + MOST_TRIES_FOR_AN_EFFECT):
            drawn = (condition.drawn(seed),) if condition.is_range else ()
            changes = [(), *((condition.at(size),) for size in ends), drawn]
            cases = [Case(seed, (*others, *change), True) for change in dict.fromkeys(changes)]
            outcomes = self._player.play(self.policy, cases).outcomes
            if len({each.fingerprint for each in outcomes}) > 1:
                return True
        return False


@contextmanager
def open_sampler(
    policy: AnyPolicy,
    scenario: Scenario,
    seed: int,
    episodes: int,
    processes: int | None = None,
    remote: Remote | None = None,
    stochastic: bool = False,
) -> Iterator[Sampler]:
    """For about so many `episodes` in all. `seed` is the first that will be played."""
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, user_api="blas"))  # Sums depend on threads.
        stack.enter_context(global_randomness_kept())
        player = stack.enter_context(closing(Player(scenario, stochastic)))
        obstacle = None
        if isinstance(policy, Controller) or not player.is_independent:
            player.is_independent = False
            if remote or (episodes >= FEWEST_TO_SHARE and processes != 0):
                obstacle = player.try_independence(policy, seed)
        if remote and obstacle:
            warnings.warn(
                f"The episodes are played here, and not on Ray: {obstacle}.", stacklevel=1
            )
        helpers = _helper_count(processes, remote) * player.is_independent
        modules = policy.modules if isinstance(policy, Controller) else []
        evaluator = Evaluator(player, helpers, modules, remote and remote.connect)
        yield Sampler(policy, scenario, player, stack.enter_context(closing(evaluator)))
    if remote and evaluator.last_death:
        cause = evaluator.last_death
        warnings.warn(f"A Ray worker failed, so others played its share: {cause}.", stacklevel=1)


def _helper_count(asked: int | None, remote: Remote | None) -> int:
    if remote:
        return remote.most
    return available_cores() - 1 if asked is None else min(asked, available_cores())


def require_info(outcomes: Sequence[Outcome]) -> None:
    """Refuse a limit on a field that no step gave, which is most likely misspelt."""
    for index, check in enumerate(outcomes[0].checks):
        keys = [signal.key for signal, _ in check.limit.terms if signal.key]
        given = dict.fromkeys(itertools.chain.from_iterable(each.info for each in outcomes))
        missing = [key for key in keys if key not in given]
        is_whole = all(each.ending != "diverged" for each in outcomes)
        if missing and is_whole and all(not each.checks[index].was_ever_known for each in outcomes):
            guess = nearest(missing[0], given)
            cure = f"Did you mean 'info.{guess}'?" if guess else f"It has: {', '.join(given)}."
            raise InputError(
                f"The limit {check.limit.text!r} names no signal: no step's info had a number at "
                f"{missing[0]!r}. {cure if given else 'It is empty.'}"
            )
