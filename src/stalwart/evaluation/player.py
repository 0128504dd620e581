"""Playing a policy's episodes in this process: side by side, where that changes no result."""

import math
import pickle
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit
from threadpoolctl import threadpool_limits

from stalwart.envs import payload
from stalwart.envs.atari.game import TERMINAL
from stalwart.envs.atari.making import has_frame_limit
from stalwart.envs.closing import close_all
from stalwart.envs.copies import can_coexist, most_copies
from stalwart.envs.definitions import definitions_of
from stalwart.envs.factory import Env, EnvFactory
from stalwart.envs.global_randomness import global_randomness
from stalwart.envs.group import is_remade_for_each_episode
from stalwart.envs.tcp.env import senders_of
from stalwart.envs.tcp.simulators import SIDE_BY_SIDE
from stalwart.errors import InputError, RunError
from stalwart.evaluation.episodes import (
    Evaluation,
    announce,
    joined,
    outcomes_of,
    play_episodes,
    require_fit,
    step_cap,
)
from stalwart.evaluation.last_info import LastInfo, with_info
from stalwart.policy.controller import AnyPolicy
from stalwart.policy.policy import Policy
from stalwart.scenarios.env import ScenarioEnv
from stalwart.scenarios.scenario import Case, Scenario

MOST_SIDE_BY_SIDE = 16
_EPISODES_OF_EVIDENCE = 4
_MOST_PIXELS_SIDE_BY_SIDE = 1_024  # MinAtar's boards fit.


def has_independent_episodes(factory: EnvFactory) -> bool:
    """Whether each is known to depend on its seed alone, and to end, whichever copy plays it."""
    recipe, spec = factory.recipe, factory.spec
    if not factory.is_all_built_in or recipe.wrappers or "render_mode" in recipe.args:
        return False
    if spec is None:  # A suite's copy costs nothing until it is reset.
        return isinstance(factory(), TimeLimit)
    return bool(factory.max_episode_steps or has_frame_limit(spec))


class Player:
    """If episodes are independent, it keeps its copies of the environment from call to call.

    Attributes:
        is_independent: Whether any copy of the environment, in any process, may play any episode.
        evidence: If a test showed that: the episodes that another process must be able to repeat.
    """

    def __init__(
        self, env: EnvFactory | Scenario, stochastic: bool = False, info: Sequence[str] = ()
    ) -> None:
        """Evaluations hold the fields that `info` names. Under a scenario they hold every field."""
        self._source, self._stochastic, self._info = env, stochastic, info
        self.factory = env.factory if isinstance(env, Scenario) else env
        self.is_independent = has_independent_episodes(self.factory)
        self.evidence: tuple[AnyPolicy, list[Case], Evaluation] | None = None
        self._may_interleave = True
        self._envs: list[Env] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_envs": []}

    def is_side_by_side(self, policy: AnyPolicy) -> bool:
        """It pays for small networks, where NumPy's calls cost more than their arithmetic."""
        are_apart = self.is_independent or self.factory.simulators is not None
        if not (isinstance(policy, Policy) and are_apart and self._may_interleave):
            return False
        pixels = sum(math.prod(box.shape) for box in policy.task.observations.images.values())
        is_plain = not (self._stochastic or policy.task.masked or policy.network.is_custom)
        return is_plain and pixels <= _MOST_PIXELS_SIDE_BY_SIDE

    def play(self, policy: AnyPolicy, cases: Sequence[Case]) -> Evaluation:
        if not self.is_independent:
            if played := self._play_on_simulators(policy, cases):
                return played
            with closing(self._new_env()) as env:
                require_fit(policy, env, self.factory.name)
                return with_info(play_episodes(env, policy, cases, self._stochastic), [env])
        size = MOST_SIDE_BY_SIDE if self.is_side_by_side(policy) else 1
        return joined(self._play(policy, cases[i : i + size]) for i in range(0, len(cases), size))

    def try_independence(self, policy: AnyPolicy, seed: int) -> str | None:
        """Play some episodes in turn, and again backward in other copies. Returns any obstacle."""
        if self.factory.simulators:
            return "a simulator over TCP works in a process of its own already"
        cases = [Case(seed + index, is_traced=True) for index in range(_EPISODES_OF_EVIDENCE)]
        expected = self.play(policy, cases)
        if expected.capped:
            return f"{self.factory.name} has no time limit"
        if not can_coexist(self.factory):
            return f"copies of {self.factory.name} may not leave each other alone"
        self.is_independent, self.evidence = True, (policy, cases, expected)
        if not self.repeats_evidence():
            self._may_interleave = False  # The copies may share something.
        if self.repeats_evidence():
            return None
        self.close()
        self.is_independent, self.evidence = False, None
        return "an episode does not follow from its seed alone"

    def repeats_evidence(self) -> bool:
        if self.evidence is None:
            return True
        policy, cases, expected = self.evidence
        again = self.play(policy, cases[::-1]).outcomes[::-1]
        pairs = zip(again, expected.outcomes, strict=True)
        return all(one.fingerprint == other.fingerprint for one, other in pairs)

    def close(self) -> None:
        close_all(self._envs)

    def _play(self, policy: AnyPolicy, cases: Sequence[Case]) -> Evaluation:
        if isinstance(policy, Policy) and self.is_side_by_side(policy):
            envs = self._copies(policy, len(cases))
            with suppress(Exception):  # Played singly, the episode that fails says where and why.
                if played := _play_side_by_side(envs, policy, cases):
                    return with_info(played, envs)
                self._may_interleave = False
        return joined(self._play_singly(policy, case) for case in cases)

    def _play_on_simulators(self, policy: AnyPolicy, cases: Sequence[Case]) -> Evaluation | None:
        """On as many connections as there is room for, if that gives what one would."""
        if not (self.factory.simulators and len(cases) > 1 and self.is_side_by_side(policy)):
            return None
        assert isinstance(policy, Policy)
        size, parts = most_copies(self.factory, SIDE_BY_SIDE), []
        with closing(self), suppress(TimeoutError, FloatingPointError):
            # Wrappers that must wait for each step gain nothing, and might share something.
            if size > 1 and senders_of(self._copies(policy, 1)):
                for batch in (cases[i : i + size] for i in range(0, len(cases), size)):
                    envs = self._copies(policy, len(batch))
                    played = _play_side_by_side(envs, policy, batch)
                    parts.append(played and with_info(played, envs))
                if all(parts):
                    return joined(filter(None, parts))
        self._may_interleave = False
        return None

    def _play_singly(self, policy: AnyPolicy, case: Case) -> Evaluation:
        envs = self._copies(policy, 1)
        return with_info(play_episodes(envs[0], policy, [case], self._stochastic), envs)

    def _new_env(self) -> Env:
        if isinstance(self._source, Scenario):
            return ScenarioEnv(self._source)
        return LastInfo(self._source(), self._info) if self._info else self._source()

    def _copies(self, policy: AnyPolicy, count: int) -> list[Env]:
        if self._envs and is_remade_for_each_episode(self._envs[0]):
            self.close()
        if len(self._envs) < count:
            self._envs.extend(self._new_env() for _ in range(count - len(self._envs)))
            try:
                require_fit(policy, self._envs[0], self.factory.name)
            except InputError:
                self.close()
                raise
        return self._envs[:count]


class HelpingPlayer:
    """A `Player` in another process. It is first sent itself, and then policies with cases."""

    _player: Player | None = None

    def answer(self, question: bytes) -> Evaluation | None:
        if self._player is not None:
            return self._player.play(*pickle.loads(question))
        player, definitions = payload.unwrap(question)
        self._player = player
        threadpool_limits(1, user_api="blas")  # As in the parent, since sums depend on it.
        if definitions and definitions != definitions_of(player.factory):
            raise RunError("The environment's code is not as it is in the parent.")
        if not player.repeats_evidence():
            raise RunError("The episodes are not as they are in the parent.")
        return None

    def close(self) -> None:
        if self._player is not None:
            self._player.close()


def _play_side_by_side(envs: list[Env], policy: Policy, cases: Sequence[Case]) -> Evaluation | None:
    """Each row has products of its own, so its actions are those of `Policy.act`, bit for bit.

    It gives nothing if the copies drew from the global generators, which they share.
    """
    layout, decode = policy.task.observations, policy.task.actions.decode
    seen, history = layout.zeros(len(envs)), policy.task.history
    writers = [layout.writer(seen, row) for row in range(len(envs))]
    for env, write, case in zip(envs, writers, cases, strict=True):
        write(env.reset(seed=announce(env, case))[0])
    before = isinstance(envs[0], ScenarioEnv) and global_randomness()
    memory = np.zeros((len(envs), policy.memory_size), np.float32)
    returns, lengths, length = [0.0] * len(envs), [0] * len(envs), 0
    senders = senders_of(envs)
    live, cap = list(range(len(envs))), step_cap(envs[0])
    while live:
        if length == cap:
            raise TimeoutError
        if not all(math.isfinite(np.vdot(array, array)) for array in seen.values()):
            raise FloatingPointError
        inputs, memory = history.recall(seen, memory)
        outputs, memory = policy.network.step(layout.features(inputs, policy.normalizer), memory)
        chosen, length = policy.rule.mode(outputs, None), length + 1
        actions, memory = decode(chosen), history.remember(inputs, chosen, memory)
        if senders:
            actions = list(actions)
            for row in live:
                senders[row](actions[row])
        for row in live:
            observation, reward, terminated, truncated, info = envs[row].step(actions[row])
            writers[row](observation)
            returns[row] += float(reward)
            if info.get(TERMINAL):
                memory[row] = 0
            if terminated or truncated:
                lengths[row] = length
        live = [row for row in live if not lengths[row]]
    if not math.isfinite(sum(returns)):
        raise FloatingPointError
    if before and before != global_randomness():
        return None
    return Evaluation(returns, lengths, 0, outcomes_of(envs))
