"""The measurements that attacks and audits are made of. None depends on any other."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stalwart.auditing import faults, registry
from stalwart.auditing.proofs import Prover
from stalwart.envs.closing import close_all
from stalwart.envs.group import is_remade_for_each_episode
from stalwart.evaluation.arena import Adversary, Arena, Natural, open_arena, play_naturally
from stalwart.evaluation.episodes import Request
from stalwart.evaluation.scales import reach_of
from stalwart.evaluation.scores import CloseCalls, Score
from stalwart.evaluation.victims import Aim, FunctionVictim, RandomActions, Victim
from stalwart.runners.device import Device
from stalwart.scenarios.env import Outcome
from stalwart.settings import Positive
from stalwart.threats.box import Reach
from stalwart.threats.threat import Threat

MOST_STATES_PROVEN = 1_000
_EPISODES_TO_LOOK = 10


class Trial(Request):
    budget: Positive = 1.0
    is_traced: bool = False
    close_calls: tuple[tuple[int, ...], ...] = ()
    """For each limit, more seeds to attack, whose episodes came near it without an attack."""

    @property
    def attacked_seeds(self) -> list[int]:
        return list(dict.fromkeys(itertools.chain(self.seeds, *self.close_calls)))

    @contextmanager
    def arena_for(self, victim: Victim) -> Iterator[Arena]:
        """Attacks on vectors are many tiny calls, which are cheapest on one thread of the CPU."""
        place = nullcontext() if victim.task.observations.images else Device("cpu", 1).as_default()
        with place, open_arena(victim, self._side_by_side(victim)) as arena:
            arena.allow_long_episodes(self.seed)
            yield arena

    def _side_by_side(self, victim: Victim) -> int:
        """Copies that share the global generators would not play the episodes of their seeds."""
        count = min(len(self.attacked_seeds), victim.max_envs)
        is_own = isinstance(victim, FunctionVictim) or not victim.factory.is_all_built_in
        if count == 1 or not (is_own and victim.scenario) or isinstance(victim, RandomActions):
            return count
        with open_arena(victim, min(count, _EPISODES_TO_LOOK)) as arena:
            return 1 if arena.draws_globally(self.attacked_seeds[: len(arena.envs)]) else count


class Job(NamedTuple):
    """One measurement.

    Attributes:
        kind: An attack's name, `noise`, `bias` or `proof`.
        size: Its eps.
        only_prepares: Whether to do no more than the part of a slow attack that all sizes share.
    """

    kind: str
    size: float
    only_prepares: bool = False

    @property
    def compiles(self) -> bool:
        """If so, a process that has done one of its kind does the next much sooner."""
        return self.kind not in ("random", "query", "noise", "bias")


class Proven(NamedTuple):
    certified_rate: float | None = None
    largest_deviation: float | None = None


@dataclass
class JobRunner:
    """Does jobs on the victim of one arena. `threat` gives the scale that their eps counts in."""

    arena: Arena
    threat: Threat
    trial: Trial
    keeps_states: bool

    @cached_property
    def natural(self) -> Natural:
        with self._arena() as arena:
            return play_naturally(
                arena, self.trial.seeds, self.keeps_states, is_traced=self.trial.is_traced
            )

    def reach(self, eps: float) -> Reach:
        return reach_of(replace(self.threat, eps=eps), self.arena.victim)

    def do(self, job: Job) -> Any:
        """What is `Proven`, or the outcomes of the episodes under each variant of the attack."""
        if job.kind == "proof":
            return self._prove(self.reach(job.size))
        if job.only_prepares:
            return registry.prepare(job.kind, self.arena.victim, *self._attack_inputs(job))
        variants = self._adversaries(job)
        seeds, is_traced = self.trial.attacked_seeds, self.trial.is_traced
        try:
            with self._arena() as arena:
                return [arena.play(seeds, each, is_traced).outcomes for each in variants]
        finally:
            close_all(variants)

    def score(self, variants: Sequence[Sequence[Outcome]]) -> Score:
        sampled = [outcomes[: self.trial.episodes] for outcomes in variants]
        score = Score.of_strongest(sampled, max(self.natural.score.lengths))
        for index, seeds in enumerate(self.trial.close_calls):
            picked = [[each for each in outcomes if each.seed in seeds] for outcomes in variants]
            limit = Score.of_strongest(picked).limits[index] if seeds else None
            found = (limit.violations, limit.worst) if limit else (0, None)
            score.close_calls.append(CloseCalls(len(seeds), *found))
        return score

    @cached_property
    def _aimed(self) -> list[Victim]:
        """The victim once for each limit, with the margin in place of its reward."""
        victims = []
        for index, checks in enumerate(
            zip(*(o.checks for o in self.natural.score.outcomes), strict=True)
        ):
            margins = [check.margin for check in checks if check.is_known] or [0.0]
            scale = max(abs(float(np.mean(margins))), float(np.std(margins))) or 1.0
            victims.append(self.arena.victim.aimed_at(Aim(index, scale)))
        return victims

    def _arena(self) -> Any:
        """One whose episodes do not depend on the jobs before."""
        if is_remade_for_each_episode(self.arena.envs[0]) and self.arena.victim.max_envs > 1:
            return self.trial.arena_for(self.arena.victim)
        return nullcontext(self.arena)

    def _adversaries(self, job: Job) -> list[Adversary]:
        if error := {"noise": faults.Noise, "bias": faults.Bias}.get(job.kind):
            return [error(self.reach(job.size), self.trial.seed)]
        victims = [self.arena.victim, *(self._aimed if job.kind in registry.SLOW else ())]
        inputs = self._attack_inputs(job)
        return [
            each for victim in victims for each in registry.adversaries(job.kind, victim, *inputs)
        ]

    def _attack_inputs(self, job: Job) -> tuple[Reach, int, float]:
        return self.reach(job.size), self.trial.seed, self.trial.budget

    def _prove(self, reach: Reach) -> Proven:
        model, (score, _, states) = self.arena.victim.model, self.natural
        assert model is not None
        prover, rate, deviation = Prover(model, reach), None, None
        if model.actions.choices:
            every = math.ceil(sum(score.lengths) / MOST_STATES_PROVEN)
            rate = float(prover.holds({k: v[::every] for k, v in states.items()}).mean())
        if model.actions.continuous:
            ranges = np.maximum(2 * model.actions.half_ranges, 1e-30)
            deviation = float((prover.deviations(states, "crown") / ranges).max())
        return Proven(rate, deviation)
