"""One policy's audit: its sampled episodes, sweeps and searches, and then the attacks on it."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from stalwart.auditing import registry
from stalwart.auditing.audit.commands import command
from stalwart.auditing.audit.failures import Exhibit, FailureFinder, Searched
from stalwart.auditing.audit.findings import (
    BREAKING_LOSS,
    Assessment,
    Criterion,
    Failure,
    Level,
    Region,
    Sweep,
    Verdict,
    scores_under,
)
from stalwart.auditing.audit.levels import Attacker, breaking_size, obstacle_to_proof
from stalwart.auditing.audit.lineup import Entrant
from stalwart.auditing.audit.provenance import policy_hash
from stalwart.auditing.audit.proving import Attempt, LoopProver
from stalwart.auditing.audit.sizes import Threats
from stalwart.auditing.audit.sweeps import EPISODES_A_CELL, Sweeper, edges
from stalwart.auditing.job_pool import JobPool
from stalwart.auditing.jobs import JobRunner, Trial
from stalwart.auditing.sensitivity import sensitivities, value_names
from stalwart.envs.survey import survey
from stalwart.evaluation.sampler import Remote, Sampler, open_sampler, require_info
from stalwart.evaluation.scores import Score
from stalwart.formatting import number
from stalwart.scenarios.conditions import Condition
from stalwart.scenarios.env import Outcome
from stalwart.scenarios.scenario import Case, Scenario

CLOSE_CALLS = 5
_SIZES_SWEPT = 30  # About. Each plays the episodes again.


class Plan(NamedTuple):
    """What every policy of an audit goes through.

    Attributes:
        trial: The verdicts' episodes. The first of them are `swept`, and `attacked`.
    """

    trial: Trial
    swept: Trial
    attacked: Trial
    threshold: float | None
    threats: Threats | None
    remote: Remote | None
    trust: bool
    say: Callable[[str], None]


class Assessed(NamedTuple):
    """An assessment, with the episodes behind its verdicts."""

    assessment: Assessment
    scenario: Scenario
    outcomes: list[Outcome]
    exhibits: list[Exhibit]
    proofs: list[Attempt]


class _Attacked(NamedTuple):
    levels: list[Level]
    is_collapsed: bool
    sensitivity: dict[str, float]


@dataclass
class Assessor:
    """Assesses one policy. `random` is the mean return of random actions."""

    label: str
    entrant: Entrant
    scenario: Scenario
    plan: Plan
    random: float

    def __post_init__(self) -> None:
        self.victim = self.entrant.victim
        self.is_masked = survey(self.victim.factory, use_masks=True).task.masked

    def say(self, text: str) -> None:
        self.plan.say(f"{self.label}: {text}")

    def assess(self) -> Assessed:
        trial, stated = self.plan.trial, self.scenario.conditions
        sha256, hashed = policy_hash(self.entrant.subject, self.victim.policy)
        sampling = trial.seed, _SIZES_SWEPT * trial.episodes, trial.processes, self.plan.remote
        with open_sampler(self.victim.policy, self.scenario, *sampling) as sampler:
            repeats = sampler.check(trial.seed)
            outcomes = sampler.play([Case(seed, ()) for seed in trial.seeds]).outcomes
            require_info(outcomes)
            nominal, longest = Score.of(outcomes), max(each.length for each in outcomes)
            criteria, usual = self._criteria(outcomes, nominal), outcomes
            if stated:
                outcomes = sampler.play(list(map(Case, trial.seeds))).outcomes
            score = Score.of(outcomes, longest)
            sweeper = Sweeper(sampler, self.plan.swept.seeds, longest, self.say)
            sweeps, region = sweeper.sweeps(self.is_masked), sweeper.region()
            searches = [self._search(sampler, each, outcomes, sweeper.stated) for each in criteria]
        in_scope = _in_scope(stated, nominal, score, sweeps, region)
        attacked = self._attack(criteria, usual)
        verdicts = [
            Verdict(
                each,
                _verdict(each, in_scope, failure),
                edges(sweeps, each),
                breaking_size(attacked.levels, each),
                spent,
                failure,
            )
            for each, (spent, failure, _) in zip(criteria, searches, strict=True)
        ]
        prover = LoopProver(
            self.victim,
            self.scenario,
            self.plan.threats,
            trial.budget,
            partial(self._command, "verify"),
            self.say,
        )
        verdicts = [prover.with_proof(each, attacked.levels) for each in verdicts]
        assessment = Assessment(
            label=self.label,
            natural=nominal.return_mean,
            random=self.random,
            collapsed=attacked.is_collapsed,
            levels=attacked.levels,
            breaks_at=min((v.breaks_at for v in verdicts if v.breaks_at is not None), default=None),
            delay={int(steps): value for steps, value in _returns(sweeps, "delay").items()},
            dropped=_returns(sweeps, "drop"),
            sensitivity=attacked.sensitivity,
            uncertified_because=obstacle_to_proof(self.victim),
            nominal=nominal,
            together=score if stated else None,
            sweeps=sweeps,
            region=region,
            verdicts=verdicts,
            sha256=sha256,
            hashed=hashed,
            wrappers=self.scenario.wrappers,
            repeats=repeats,
            left_out=registry.left_out(self.victim) if attacked.levels else {},
        )
        return Assessed(
            assessment, self.scenario, outcomes, [each for *_, each in searches], prover.shown
        )

    def _criteria(self, outcomes: list[Outcome], nominal: Score) -> list[Criterion]:
        criteria, threshold = [], self.plan.threshold
        for index, limit in enumerate(self.scenario.limits):
            crossed = (i for i, each in enumerate(outcomes) if each.checks[index].is_crossed)
            criteria.append(
                Criterion(limit.text, index, is_upper=limit.is_upper, crossed_anyway=tuple(crossed))
            )
        counts = self.plan.swept.episodes, self.plan.attacked.episodes, EPISODES_A_CELL
        fewer = sorted({count for count in counts if count < len(outcomes)})
        luck = {n: fmean(each.total for each in outcomes[:n]) - nominal.return_mean for n in fewer}
        if threshold is not None:
            return [*criteria, Criterion(f"mean return>={threshold:g}", None, threshold, luck=luck)]
        if criteria or (lead := nominal.return_mean - self.random) <= 0:
            return criteria
        threshold = nominal.return_mean - BREAKING_LOSS * lead
        return [Criterion(f"mean return>={number(threshold)}", None, threshold, False, luck=luck)]

    def _search(
        self, sampler: Sampler, criterion: Criterion, sampled: list[Outcome], swept: list[Outcome]
    ) -> Searched:
        replay = partial(self._command, "eval")
        self.say(f"searching against {criterion.text}")
        return FailureFinder(sampler, criterion, replay).find(self.plan.trial, sampled, swept)

    def _command(self, name: str, options: dict[str, Any]) -> str:
        subject, env = self.entrant.subject, self.entrant.env
        return command(name, [subject], env, options | {"trust": self.plan.trust})

    def _attack(self, criteria: list[Criterion], usual: list[Outcome]) -> _Attacked:
        if self.plan.threats is None:
            return _Attacked([], False, {})
        threats, trial, victim = self.plan.threats, self.plan.attacked, self.victim
        victim.scenario = replace(self.scenario, conditions=())
        close_calls = tuple(
            _closest(usual[trial.episodes :], i) for i in range(len(usual[0].checks))
        )
        attacks, trial = registry.choose(None, victim), trial.with_changes(close_calls=close_calls)
        with trial.arena_for(victim) as arena:
            runner = JobRunner(arena, threats.unit, trial, keeps_states=True)
            with closing(JobPool(runner)) as pool:
                attacker = Attacker(runner, pool, attacks, criteria, self.say)
                levels = attacker.levels(threats.sizes, stops_early=not threats.are_stated)
            broken = (breaking_size(levels, each) for each in criteria)
            reach = runner.reach(min((eps for eps in broken if eps), default=levels[-1].eps))
            score, is_collapsed, states = runner.natural
            names = value_names(self.scenario)
            sensitivity = sensitivities(victim, names, reach, states, score.lengths)
        return _Attacked(levels, is_collapsed, sensitivity)


def _closest(outcomes: list[Outcome], index: int) -> tuple[int, ...]:
    """The seeds of those that came nearest to a limit without crossing it."""
    margins = {each.seed: each.checks[index].margin for each in outcomes}
    held = (seed for seed, margin in margins.items() if margin >= 0)
    return tuple(sorted(held, key=margins.__getitem__)[:CLOSE_CALLS])


def _in_scope(
    stated: Sequence[Condition],
    nominal: Score,
    together: Score,
    sweeps: list[Sweep],
    region: Region | None,
) -> list[Score | None]:
    """What was played within the stated conditions. Leaving one out may go beyond them."""
    needed = {(c.target.option, c.target.name) for c in stated if c.mildest != c.usual}
    rows = [s.points for s in sweeps if s.is_stated and needed <= {(s.option, s.name)}]
    rows += region.rows.values() if region else ()
    return [together, *[nominal] * (not needed), *(point.score for row in rows for point in row)]


def _verdict(criterion: Criterion, scores: list[Score | None], failure: Failure | None) -> str:
    if any(map(criterion.is_broken, scores)):
        return "broken"
    return "found" if failure and criterion.index is not None else "held"


def _returns(sweeps: list[Sweep], fault: str) -> dict[float, float]:
    return {size: score.return_mean for size, score in scores_under(sweeps, fault).items()}
