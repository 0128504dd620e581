"""A proven floor under an episode's return: a search of every action that is possible."""

import itertools
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from stalwart.auditing import snapshots
from stalwart.auditing.proofs import Prover
from stalwart.envs.evaluation import Evaluation, step_cap
from stalwart.envs.factory import Env
from stalwart.envs.readings import as_reward, checked_mask, read_mask
from stalwart.policy.observations import Observation
from stalwart.threats.victims import PolicyVictim

STATES = 10_000
"""The most that one episode's search may visit."""


class _Node(NamedTuple):
    snapshot: snapshots.Snapshot
    observation: Observation
    total: float


class Floors(NamedTuple):
    returns: list[float | None]  # None where nothing was proven.
    why_not: str | None


def prove_floors(
    victim: PolicyVictim,
    prover: Prover,
    seeds: Sequence[int],
    natural: Evaluation,
    budget: float,
) -> Floors:
    """For each seed, the lowest return of any run of possible actions.

    The searches go breadth first and in step, so that their states are bounded together. One is
    given up as soon as it could not reach the natural episode's length within its budget.
    """
    most = int(STATES * budget)
    with closing(victim.factory()) as env:
        searches = [_Search(victim, env, seed) for seed in seeds]
        going = dict(zip(searches, natural.lengths, strict=True))
        before = snapshots.entropy(env)
        for depth in itertools.count():
            going = {
                search: length
                for search, length in going.items()
                if 0 < len(search.frontier) * max(length - depth - 1, 1) <= most - search.visited
            }
            if not going or depth >= step_cap(env):
                break
            rows = [node.observation for search in going for node in search.frontier]
            states = {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}
            edges = np.cumsum([len(search.frontier) for search in going])[:-1]
            possible = np.split(prover.verdict(states).possible, edges)
            for search, flags in zip(going, possible, strict=True):
                search.expand(flags)
        if snapshots.entropy(env) != before:
            return Floors([None] * len(seeds), f"{victim.factory.name} drew random numbers")
    floors = [None if s.frontier or not np.isfinite(s.floor) else s.floor for s in searches]
    # The natural episode is one of those searched, unless some state went uncopied.
    if any(f is not None and f > real for f, real in zip(floors, natural.returns, strict=True)):
        return Floors(
            [None] * len(seeds), f"copies of {victim.factory.name} do not play as it does"
        )
    why_not = f"the search would likely need more than {most:,} states" if None in floors else None
    return Floors(floors, why_not)


class _Search:
    def __init__(self, victim: PolicyVictim, env: Env, seed: int) -> None:
        self._victim, self._env = victim, env
        self.frontier = [self._node(*env.reset(seed=seed), 0.0)]
        self.floor, self.visited = np.inf, 0

    def expand(self, possible: np.ndarray) -> None:
        """Go one step on from every state, by each of its `possible` actions."""
        model, env, parents = self._victim.model, self._env, self.frontier
        self.frontier, self.visited = [], self.visited + len(parents)
        for node, flags in zip(parents, possible, strict=True):
            options = itertools.product(*(np.flatnonzero(flags[span]) for span in model.spans()))
            for action in model.actions.decode(np.array(list(options), np.float32)):
                snapshots.restore(env, node.snapshot)
                observation, reward, terminated, truncated, info = env.step(action)
                total = node.total + as_reward(reward)
                if terminated or truncated:
                    self.floor = float(np.minimum(self.floor, total))
                else:
                    self.frontier.append(self._node(observation, info, total))

    def _node(self, raw: Any, info: dict[str, Any], total: float) -> _Node:
        task = self._victim.task
        observation = task.blank_observation(1)
        task.observations.write(raw, observation, 0)
        if task.masked:
            observation["mask"][0] = checked_mask(task, read_mask(self._env, info), is_last=False)
        return _Node(snapshots.take(self._env), observation, total)
