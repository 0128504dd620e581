"""Playing whole episodes on the real Gymnasium environment."""

import math
import statistics
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import InitVar, dataclass
from typing import Any, NamedTuple

import gymnasium

from stalwart.envs.atari.game import TERMINAL
from stalwart.envs.atari.making import has_frame_limit
from stalwart.envs.conforming import time_limit
from stalwart.envs.factory import Env, env_errors
from stalwart.envs.readings import as_reward, read_mask
from stalwart.errors import InputError, NonFiniteError
from stalwart.evaluation.scores import LimitScore, Score, info_means
from stalwart.policy import spaces
from stalwart.policy.controller import AnyPolicy
from stalwart.scenarios.env import Outcome, ScenarioEnv
from stalwart.scenarios.scenario import Case
from stalwart.settings import Count, PositiveCount, Seed, Settings
from stalwart.statistics import mean_interval

STEP_CAP = 10_000
"""Where an episode is cut if its environment has no time limit."""
LONGEST_EPISODE = 110_000  # A year of five-minute steps fits.
"""How long an evaluation waits to see whether such an environment ends episodes by itself."""


@dataclass(frozen=True)
class Evaluation:
    """The raw return and the length of each episode.

    Attributes:
        capped: How many episodes were cut because the environment did not end them.
    """

    returns: list[float]
    lengths: list[int]
    capped: int = 0
    _outcomes: InitVar[Iterable[Outcome]] = ()

    def __post_init__(self, outcomes: Iterable[Outcome]) -> None:
        # Not a field, so that two evaluations compare by the above, and `asdict` gives plain data.
        vars(self)["_played"] = list(outcomes)

    @property
    def outcomes(self) -> list[Outcome]:
        """Each episode in detail, if a scenario was played. Its form may change."""
        return vars(self)["_played"]

    @property
    def return_mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def return_std(self) -> float:
        return statistics.pstdev(self.returns)

    @property
    def return_ci95(self) -> tuple[float, float] | None:
        """The interval of `return_mean`. One episode gives none."""
        return mean_interval(self.returns) if self.returns else None

    @property
    def limits(self) -> list[LimitScore]:
        """For each limit: its `violations`, a `rate_bound`, and the `worst` value."""
        return Score.of(self.outcomes).limits if self.outcomes else []

    @property
    def violations(self) -> int:
        """How many episodes crossed any limit."""
        return sum(any(check.is_crossed for check in each.checks) for each in self.outcomes)

    @property
    def failures(self) -> int:
        """How many crossed a limit or diverged. Divergence cuts an episode's costs short."""
        return sum(
            each.ending == "diverged" or any(check.is_crossed for check in each.checks)
            for each in self.outcomes
        )

    @property
    def info(self) -> dict[str, float]:
        """The mean of each number that `info` holds as an episode ends."""
        return info_means(self.outcomes)


def joined(parts: Iterable[Evaluation]) -> Evaluation:
    returns, lengths, capped, outcomes = [], [], 0, []
    for part in parts:
        returns += part.returns
        lengths += part.lengths
        capped += part.capped
        outcomes += part.outcomes
    return Evaluation(returns, lengths, capped, outcomes)


def outcomes_of(envs: Iterable[Env]) -> list[Outcome]:
    """Of the episodes so far, in those that play a scenario."""
    return [env.outcome() for env in envs if isinstance(env, ScenarioEnv)]


def announce(env: Env, case: Case) -> int:
    """Make `case` the next episode of `env`. Returns the seed to reset it with."""
    if isinstance(env, ScenarioEnv):
        env.next_case = case
    return case.seed


class Step(NamedTuple):
    """One step of an episode being played."""

    observation: Any  # What the policy saw.
    action: Any
    reward: float
    ended: bool
    info: dict[str, Any]


class Request(Settings):
    episodes: PositiveCount
    seed: Seed
    processes: Count | None = None

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.episodes)


def play_episodes(
    env: Env, policy: AnyPolicy, cases: Iterable[Case], stochastic: bool
) -> Evaluation:
    """One after another. Once one has been cut for not ending, the rest are cut sooner."""
    played: list[Evaluation] = []
    most_steps = LONGEST_EPISODE
    for case in cases:
        total, length = 0.0, 0
        for step in play(env, policy, announce(env, case), stochastic, most_steps):
            total, length = total + step.reward, length + 1
            if step.ended or length == STEP_CAP:
                result = Evaluation([total], [length], int(not step.ended), outcomes_of([env]))
        played.append(result)
        most_steps = most_steps if step.ended else STEP_CAP
    return joined(played)


def play(
    env: Env, policy: AnyPolicy, seed: int, stochastic: bool = False, most_steps: int = STEP_CAP
) -> Iterator[Step]:
    """The steps of one episode. The environment is in the step's outcome as each is yielded.

    `most_steps` applies only if the environment has no time limit.
    """
    cap, length = step_cap(env, most_steps), 0

    def where() -> str:
        return f"Evaluation (step {length} of the episode with seed {seed})"

    policy.reset(seed if stochastic else None)
    with env_errors(where), ExitStack() as stack:
        stack.callback(policy.reset)
        observation, info = env.reset(seed=seed)
        ended = False
        while not ended and length < cap:
            length += 1
            mask = read_mask(env, info) if policy.task.masked else None
            action = policy.act(observation, mask, stochastic=stochastic)
            following, paid, terminated, truncated, info = env.step(action)
            reward, ended = as_reward(paid), bool(terminated or truncated)
            if not math.isfinite(reward):
                raise NonFiniteError(f"{where()}: the reward is {reward}.")
            yield Step(observation, action, reward, ended, info)
            observation = following
            if info.get(TERMINAL):
                policy.reset()  # Its memory was cleared here in training, too.


def require_fit(policy: AnyPolicy, env: Env, name: str) -> None:
    """Refuse an environment whose spaces differ. Only observation bounds may."""
    if _outline(policy.observation_space) != _outline(env.observation_space):
        kind, ours, theirs = "observes", policy.observation_space, env.observation_space
    elif spaces.describe(policy.action_space) != spaces.describe(env.action_space):
        kind, ours, theirs = "acts in", policy.action_space, env.action_space
    else:
        return
    raise InputError(f"The policy does not fit {name}: it {kind} {ours}, not {theirs}.")


def _outline(space: spaces.Space) -> list[Any]:
    return [
        (route, leaf.shape if isinstance(leaf, gymnasium.spaces.Box) else spaces.describe(leaf))
        for route, leaf in spaces.leaves(space)
    ]


def step_cap(env: Env, most_steps: int = STEP_CAP) -> float:
    """Where to cut an episode: nowhere, if `env` has a time limit of its own."""
    return math.inf if time_limit(env) or has_frame_limit(env.unwrapped.spec) else most_steps
