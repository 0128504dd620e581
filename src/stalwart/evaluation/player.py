"""Playing a policy's episodes in this process: side by side, where that changes no result."""

import math
from contextlib import closing, suppress
from functools import cached_property

import numpy as np
from gymnasium.wrappers import TimeLimit

from stalwart.envs.atari.game import TERMINAL
from stalwart.envs.atari.making import has_frame_limit
from stalwart.envs.closing import close_all
from stalwart.envs.factory import Env, EnvFactory
from stalwart.envs.group import is_remade_for_each_episode
from stalwart.evaluation.episodes import Evaluation, joined, play_episodes, require_fit
from stalwart.policy.policy import Policy

_MOST_PIXELS_SIDE_BY_SIDE = 1_024  # MinAtar's boards fit.


def has_independent_episodes(factory: EnvFactory) -> bool:
    """Whether each is known to depend on its seed alone, and to end, whichever copy plays it."""
    recipe, spec = factory.recipe, factory.spec
    if not factory.is_all_built_in or recipe.wrappers or "render_mode" in recipe.args:
        return False
    if spec is None:  # A suite's copy costs nothing until it is reset.
        return isinstance(factory(), TimeLimit)
    return bool(recipe.max_episode_steps or spec.max_episode_steps or has_frame_limit(spec))


class Player:
    """If episodes are independent, it keeps its copies of the environment from call to call."""

    def __init__(self, factory: EnvFactory, stochastic: bool = False) -> None:
        self._factory, self._stochastic = factory, stochastic
        self._envs: list[Env] = []

    @cached_property
    def is_independent(self) -> bool:
        return has_independent_episodes(self._factory)

    def is_side_by_side(self, policy: Policy) -> bool:
        """It pays for small networks, where NumPy's calls cost more than their arithmetic."""
        pixels = sum(math.prod(box.shape) for box in policy.task.observations.images.values())
        is_plain = not (self._stochastic or policy.task.masked or policy.network.is_custom)
        return is_plain and pixels <= _MOST_PIXELS_SIDE_BY_SIDE and self.is_independent

    def play(self, policy: Policy, seeds: range) -> Evaluation:
        if not self.is_independent:
            with closing(self._factory()) as env:
                require_fit(policy, env, self._factory.name)
                return play_episodes(env, policy, seeds, self._stochastic)
        if self.is_side_by_side(policy):
            envs = self._copies(policy, len(seeds))
            with suppress(Exception):  # Played singly, the episode that fails says where and why.
                return _play_side_by_side(envs, policy, seeds)
        return joined(
            play_episodes(self._copies(policy, 1)[0], policy, [seed], self._stochastic)
            for seed in seeds
        )

    def close(self) -> None:
        close_all(self._envs)

    def _copies(self, policy: Policy, count: int) -> list[Env]:
        if self._envs and is_remade_for_each_episode(self._envs[0]):
            self.close()
        self._envs.extend(self._factory() for _ in range(count - len(self._envs)))
        require_fit(policy, self._envs[0], self._factory.name)
        return self._envs[:count]


def _play_side_by_side(envs: list[Env], policy: Policy, seeds: range) -> Evaluation:
    """Each row has products of its own, so its actions are those of `Policy.act`, bit for bit."""
    layout, decode = policy.task.observations, policy.task.actions.decode
    seen = layout.zeros(len(envs))
    writers = [layout.writer(seen, row) for row in range(len(envs))]
    for env, write, seed in zip(envs, writers, seeds, strict=True):
        write(env.reset(seed=seed)[0])
    memory = np.zeros((len(envs), policy.network.memory_size), np.float32)
    returns, lengths, length = [0.0] * len(envs), [0] * len(envs), 0
    live = list(range(len(envs)))
    while live:
        if not all(math.isfinite(np.vdot(array, array)) for array in seen.values()):
            raise FloatingPointError
        outputs, memory = policy.network.step(layout.features(seen, policy.normalizer), memory)
        actions, length = decode(policy.rule.mode(outputs, None)), length + 1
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
    return Evaluation(returns, lengths)
