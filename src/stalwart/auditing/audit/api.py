"""`audit`: limits, parameters, faults, attacks and certificates, for policies side by side."""

from collections.abc import Mapping, Sequence

import numpy as np

from stalwart.auditing.audit.assessing import (
    Assessor,
    Plan,
)
from stalwart.auditing.audit.commands import command, is_text, near_path, scenario_options
from stalwart.auditing.audit.experiments import experiments_of
from stalwart.auditing.audit.findings import Audit
from stalwart.auditing.audit.lineup import labelled, line_up, random_returns
from stalwart.auditing.audit.provenance import provenance
from stalwart.auditing.audit.report import PAGES, write_report
from stalwart.auditing.audit.sizes import choose_threats
from stalwart.auditing.evaluating import remote_helpers
from stalwart.auditing.jobs import Trial
from stalwart.envs.factory import EnvLike
from stalwart.envs.tcp.spares import keeping_connections
from stalwart.evaluation.scores import Difference
from stalwart.files import PathLike
from stalwart.interop.loading import PolicyLike
from stalwart.scenarios.scenario import Scenario, Sizes, Texts
from stalwart.settings import Real, Settings
from stalwart.threats.threat import Threat
from stalwart.views.pictures import destination
from stalwart.views.progress import choose_display

EPISODES, EPISODES_WITH_LIMITS = 10, 100
MOST_EPISODES_A_SIZE = 300  # Only the verdicts' own figures play more.


class _Threshold(Settings):
    threshold: Real | None


@keeping_connections()
def audit(
    policies: PolicyLike | Sequence[PolicyLike] | Mapping[str, PolicyLike],
    eps: float | str | Sequence[float | str] | None = None,
    *,
    scale: str | Sequence[float] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    env: EnvLike = None,
    limits: Texts = None,
    vary: Sizes = None,
    faults: Sizes = None,
    names: Texts = None,
    threshold: float | None = None,
    out: PathLike | None = None,
    budget: float = 1.0,
    processes: int | None = None,
    ray: str | None = None,
    progress: bool = False,
    trust: bool = False,
) -> Audit:
    """Find how far each policy can be trusted. They all play the same episodes.

    Each parameter and fault is tried alone, and all that were stated together. A search then looks
    for the mildest failure among them. Last come the attacks, at rising sizes.

    Args:
        policies: One or more, in a mapping to label them. Each is a policy, its path, a folder of
            seeds or a plain controller, as for `evaluate`. The others are compared with the first.
        eps: The sizes of attack to try. By default they rise until the policy is well broken.
        scale: As for `Threat`. By default `raw` if `eps` is given, and otherwise `std`, or for
            images `range`.
        episodes: How many to play for a verdict. Each size of a fault or an attack plays the first
            300 at most. By default 10, or with limits 100, of which attacks play the first 10.
        seed: Episode i is reset with `seed + i`.
        env: An id, or a function that makes an environment. By default, each policy's own, and
            for a controller that of the first trained policy.
        limits: As for `evaluate`, and so are `vary`, `faults` and `names`. A policy is broken once
            it crosses one.
        threshold: A mean return below which a policy is broken. With neither this nor a limit, it
            is broken once it loses 20% of its lead over random actions.
        out: An `.html` page to write, or a `.png`, `.pdf` or `.svg` picture.
        budget: Scales what the search and the slow attacks may spend.
        processes: Helper processes to share the work with, or 0 for none. They change no result.
        ray: The address of a running Ray cluster, to play all but the attacks on.
        progress: Whether to show progress on standard error.
        trust: Let a file or a folder from elsewhere name code to import.
    """
    sampled = (EPISODES_WITH_LIMITS if limits else EPISODES) if episodes is None else episodes
    trial = Trial.parse(
        {"episodes": sampled, "seed": seed, "budget": budget, "processes": processes}
    )
    threshold = _Threshold.parse({"threshold": threshold}).threshold
    stated = sorted(
        {Threat(size).eps for size in np.ravel(np.array(eps, object))} if eps is not None else ()
    )
    page = None if out is None else destination(out, PAGES)
    named = labelled(policies)
    entrants = line_up(named, env, trust)
    scenarios = {
        label: Scenario.of(each.victim.factory, limits, vary, faults, names)
        for label, each in entrants.items()
    }
    first, scenario = next(iter(entrants.values())).victim, next(iter(scenarios.values()))
    threats = choose_threats(first, scenario, stated, scale)
    swept = trial.with_changes(episodes=min(trial.episodes, MOST_EPISODES_A_SIZE))
    attacked = trial.with_changes(episodes=EPISODES) if episodes is None else swept
    baselines, say, assessed = random_returns(entrants, swept), choose_display(progress).say, []
    with remote_helpers(ray, trial.processes) as remote:
        plan = Plan(trial, swept, attacked, threshold, threats, remote, trust, say)
        for label, each in entrants.items():
            assessed.append(
                Assessor(label, each, scenarios[label], plan, baselines[label]).assess()
            )

    options = {
        **scenario_options(scenario, scenario.conditions),
        "threshold": threshold,
        "eps": stated,
        "scale": scale if isinstance(scale, str | None) else list(Threat(1, scale).scale),
        "episodes": None if episodes is None else trial.episodes,
        "seed": trial.seed,
        "budget": None if trial.budget == 1 else trial.budget,
        "trust": trust,
    }
    subjects = list(named.values())
    (label, baseline), *others = ((each.assessment.label, each.outcomes) for each in assessed)
    if entrants[label].folder:
        others = []  # One of its seeds is no measure of a folder.
    result = Audit(
        env=first.factory.name,
        episodes=trial.episodes,
        scale=threats.scale if threats else "none",
        units=threats.units if threats else {},
        policies=[each.assessment for each in assessed],
        conditions=[f"{each.target.option} {each}" for each in scenario.conditions],
        differences=[Difference.of(*each, label, baseline) for each in others],
        provenance=provenance(first.factory, trial.seeds, command("audit", subjects, env, options)),
        page=page,
        experiments=experiments_of(entrants, assessed),
    )
    if page is not None:
        paths = [near_path(each) for each in (*subjects, env, result.env) if is_text(each)]
        write_report(result, assessed, page, paths)
    return result
