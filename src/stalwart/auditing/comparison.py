"""How a run that began from `init` ended, beside how it began."""

from collections.abc import Sequence
from dataclasses import replace

from stalwart.agents.robust.base import robust_of
from stalwart.auditing import registry
from stalwart.auditing.jobs import Job, JobRunner, Trial
from stalwart.evaluation.episodes import Evaluation
from stalwart.evaluation.victims import Victim
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.robust import threat_of
from stalwart.policy.controller import AnyPolicy
from stalwart.policy.policy import Policy
from stalwart.scenarios.env import Outcome
from stalwart.scenarios.scenario import Scenario
from stalwart.threats.threat import Threat
from stalwart.training.comparison import Change, Comparison

# Far from the episodes that chose `best`, and from those that people evaluate with.
_SEED_OFFSET = 10**9
_STEPS_FOR_FULL_BUDGET = 2_000_000  # So that the attacks cost much less than the run did.


def compare_with_start(experiment: Experiment, start: AnyPolicy, final: Policy) -> Comparison:
    """On the same fresh episodes. Under a threat, each faces whichever attack harms it most."""
    seeds, robust = experiment.settings.evaluation_seeds, robust_of(experiment.agent.config)
    budget = min(max(final.steps / _STEPS_FOR_FULL_BUDGET, 0.02), 1)
    trial = Trial.parse({"episodes": len(seeds), "seed": seeds[0] + _SEED_OFFSET, "budget": budget})
    threat = threat_of(robust, final) if robust else None
    before, after = (_play(experiment.victim(each), trial, threat) for each in (start, final))
    changes = [Change.of(*pair) for pair in zip(before, after, strict=True)]
    return Comparison(*changes)


def _play(victim: Victim, trial: Trial, threat: Threat | None) -> list[Evaluation]:
    """With no attack and, given a threat, under the strongest."""
    victim.scenario = replace(victim.scenario or Scenario.of(victim.factory), may_diverge=True)
    with trial.arena_for(victim) as arena:
        runner = JobRunner(arena, threat or Threat(0), trial, keeps_states=False)
        played = [arena.play(trial.seeds)]
        if threat:
            jobs = (Job(name, threat.eps) for name in _attacks(victim))
            variants = (_evaluation(outcomes) for job in jobs for outcomes in runner.do(job))
            played.append(min(variants, key=lambda each: (-each.failures, each.return_mean)))
    return played


def _evaluation(outcomes: Sequence[Outcome]) -> Evaluation:
    return Evaluation([o.total for o in outcomes], [o.length for o in outcomes], 0, outcomes)


def _attacks(victim: Victim) -> Sequence[str]:
    """The strongest quick ones, which alone would flatter a hardened policy, and a planner."""
    planner = "learned" if registry.objection("beam", victim) else "beam"
    names = "random", "pgd", "targeted", "critic", "query", planner
    return [name for name in names if not registry.objection(name, victim)]
