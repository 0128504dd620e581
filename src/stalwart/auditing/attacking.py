"""`attack`: the return under each attack."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stalwart.auditing import registry
from stalwart.auditing.job_pool import JobPool
from stalwart.auditing.jobs import Job, JobRunner, Trial
from stalwart.auditing.seeds import OverRuns, limits_over, runs_of
from stalwart.auditing.subjects import as_victim
from stalwart.auditing.traces import trace_destination, trace_writer
from stalwart.auditing.wording import attacks_left_out
from stalwart.envs.factory import EnvLike
from stalwart.envs.tcp.spares import keeping_connections
from stalwart.evaluation.aggregates import Sample
from stalwart.evaluation.sampler import open_sampler, require_info
from stalwart.evaluation.scales import reach_of, resolve_scale
from stalwart.evaluation.scores import LimitScore, Score
from stalwart.evaluation.victims import Victim
from stalwart.files import PathLike
from stalwart.interop.loading import PolicyLike
from stalwart.scenarios.scenario import Scenario, Sizes, Texts
from stalwart.threats.threat import Threat, require_threat
from stalwart.views.progress import choose_display

_Returns = dict[str, list[float]]
"""Those of each episode: `natural`, under each attack, and under the `worst`."""


@dataclass(frozen=True)
class Attacked:
    """Mean returns over the same episodes.

    Attributes:
        radii: How far each feature could move, in the environment's units: a list under `values`,
            and one number for each image.
        natural: With no attack.
        attacks: Under each attack, by name.
        scores: For `natural` and each attack: the interval, the worst episode, and each limit.
        limits: For each limit, the most harm that any of them did.
    """

    eps: float
    radii: dict[str, Any]
    natural: float
    attacks: dict[str, float]
    scores: dict[str, Score]
    limits: list[LimitScore]

    @property
    def worst(self) -> float:
        """The lowest of them all. A stronger attack may yet go lower: this proves nothing."""
        return min([self.natural, *self.attacks.values()])


@keeping_connections()
def attack(
    policy: PolicyLike,
    threat: Threat,
    attacks: str | Iterable[str] | None = None,
    *,
    episodes: int = 10,
    seed: int = 0,
    env: EnvLike = None,
    limits: Texts = None,
    vary: Sizes = None,
    faults: Sizes = None,
    names: Texts = None,
    trace: PathLike | None = None,
    budget: float = 1.0,
    processes: int | None = None,
    progress: bool = False,
    trust: bool = False,
) -> Attacked | Any:  # As for `evaluate`.
    """Play the episodes that `evaluate` would, under each attack in turn.

    For a folder of seeds, each run is attacked, and the result is an `OverRuns`.

    Args:
        policy: A policy, its path, or a plain controller, as for `evaluate`.
        threat: How far an observation may be moved.
        attacks: Their names. By default, all that apply.
        episodes: How many episodes to play under each.
        seed: Episode i is reset with `seed + i`. The attacks' random numbers follow from it too.
        env: An id, or a function that makes an environment. By default, the policy's own.
        limits: As for `evaluate`. The slow attacks then also aim at the margin of each.
        vary: As for `evaluate`, and so are `faults` and `names`. An attack moves what the faulty
            sensors give.
        trace: A `.csv` file to write every step of every attack to.
        budget: Scales the steps that the slow attacks may spend.
        processes: Helper processes to share the work with, or 0 for none. They change no result.
            By default one, or for 100 episodes or more, one for each free core.
        progress: Whether to show each result on standard error as it comes.
        trust: Let a file or a folder from elsewhere name code to import.
    """
    given = {"episodes": episodes, "seed": seed, "budget": budget, "processes": processes}
    trial, threat = Trial.parse(given | {"is_traced": trace is not None}), require_threat(threat)
    runs = runs_of(policy, env, trust, {"A trace": trace})
    destination = None if trace is None else trace_destination(trace)
    say = choose_display(progress).say
    # An iterator would be spent on the first run.
    attacks = list(attacks) if isinstance(attacks, Iterator) else attacks

    def play(subject: PolicyLike) -> tuple[Attacked, _Returns]:
        victim = as_victim(subject, env, trust)
        victim.scenario = Scenario.of(victim.factory, limits, vary, faults, names)
        chosen = registry.choose(attacks, victim)
        for sentence in attacks_left_out(registry.left_out(victim) if attacks is None else {}):
            say(sentence)
        return _attack(victim, resolve_scale(threat, victim), chosen, trial, destination, say)

    if not runs:
        return play(policy)[0]
    results, returns = {}, []
    for run in runs:
        say(f"Attacking {run}")
        results[str(run)], its_own = play(run)
        returns.append(its_own)
    shared = (name for name in returns[0] if all(name in each for each in returns))
    means = {name: Sample.of([each[name] for each in returns]).iqm() for name in shared}
    return OverRuns(results, means, limits_over(each.limits for each in results.values()))


def _attack(
    victim: Victim,
    threat: Threat,
    chosen: Sequence[str],
    trial: Trial,
    trace: Path | None,
    say: Callable[[str], None],
) -> tuple[Attacked, _Returns]:
    scenario = victim.scenario
    assert scenario is not None
    radii, jobs = reach_of(threat, victim).radii(), [Job(name, threat.eps) for name in chosen]
    with open_sampler(victim.policy, scenario, trial.seed, episodes=0) as sampler:
        sampler.check(trial.seed)
    scores = {}
    with trial.arena_for(victim) as arena:
        runner = JobRunner(arena, threat, trial, keeps_states=False)
        played = {"natural": [runner.natural.score.outcomes]}
        require_info(runner.natural.score.outcomes)
        scores["natural"] = runner.score(played["natural"])
        is_long = len(jobs) > 1 and any(name in registry.SLOW for name in chosen)
        with closing(JobPool(runner, is_long)) as pool:
            # Helpers start on the longest.
            pool.plan(
                sorted(jobs, key=lambda job: (job.kind != "learned", job.kind in registry.QUICK))
            )
            for job in jobs:
                played[job.kind] = pool.result(job)
                scores[job.kind] = runner.score(played[job.kind])
                say(f"Under {job.kind}: {scores[job.kind].return_mean:,.2f}")
    if trace:
        with trace_writer(trace, scenario, ["attack", "variant"]) as write:
            for name, variants in played.items():
                for number, outcomes in enumerate(variants):
                    write(outcomes, [name, number])
    means = {name: score.return_mean for name, score in scores.items()}
    strongest = Score.of_strongest([each for variants in played.values() for each in variants])
    result = Attacked(threat.eps, radii, means.pop("natural"), means, scores, strongest.limits)
    returns = {
        name: min(([each.total for each in outcomes] for outcomes in variants), key=sum)
        for name, variants in played.items()
    }
    return result, returns | {"worst": min(returns.values(), key=sum)}
