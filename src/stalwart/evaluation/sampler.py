"""Playing any number of a scenario's episodes with one policy, on every core or on a cluster."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from stalwart.envs.global_randomness import global_randomness_kept
from stalwart.envs.tcp.connection import SimulatorError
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
NOT_REPEATABLE = (
    "An episode does not follow from its seed alone. So none can be replayed, no parameter was "
    "shown to have an effect, and a bound holds only if episodes do not affect each other."
)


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
            except SimulatorError:
                raise
            except RunError as error:
                yield error
            self._evaluator.drop_oldest()

    def check(self, seed: int) -> bool:
        """Refuse what would flatter the policy. Returns False if episodes do not repeat."""
        varied = [c for c in self.scenario.conditions if isinstance(c.target, Parameter)]
        if not (self.scenario.limits or varied):
            return True
        if not self._player.is_independent and not self._repeats(seed):
            warnings.warn(NOT_REPEATABLE, stacklevel=3)
            return False
        for condition in varied:
            if not self._has_effect(condition, seed):
                raise InputError(
                    f"A change of {condition.target.name} has no effect: "
                    f"{MOST_TRIES_FOR_AN_EFFECT} episodes were the same, step for step, with "
                    f"{condition} as without. If the environment reads it only as it is made, "
                    "make it an argument of the constructor."
                )
        return True

    def _repeats(self, seed: int) -> bool:
        one, two = self._player.play(self.policy, [Case(seed, is_traced=True)] * 2).outcomes
        if one.fingerprint == two.fingerprint:
            return True
        policy, first, second = self.policy, one.trace, two.trace
        assert first is not None
        assert second is not None
        # Where the two part, it chose differently although it had been shown the same.
        steps = min(len(first.seen), len(second.seen))
        is_alike = (first.seen[:steps] == second.seen[:steps]).all(axis=1).cumprod() > 0
        has_parted = (first.chosen[:steps] != second.chosen[:steps])[is_alike].any()
        if (
            has_parted
            and first.seen.size
            and isinstance(policy, Controller)
            and not policy.restarts
        ):
            raise InputError(
                f"The controller {policy.agent} acts differently when an episode is played again, "
                "so one episode may affect the next, and no rate could be trusted. Give it a "
                "reset() that clears its state, or pass its class."
            )
        return False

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
    whole = [each for each in outcomes if each.ending != "diverged"]
    given = dict.fromkeys(key for each in whole for key in each.info)
    for checks in zip(*(each.checks for each in whole), strict=True):
        for key in sorted(checks[0].absent.intersection(*(c.absent for c in checks)) - {*given}):
            guess = nearest(key, given)
            cure = f"Did you mean 'info.{guess}'?" if guess else f"It has: {', '.join(given)}."
            raise InputError(
                f"The limit {checks[0].limit.text!r} names no signal: no step's info had a number "
                f"at {key!r}. {cure if given else ''}".strip()
            )
