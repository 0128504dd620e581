"""`tune`."""

import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated

from pydantic import Field

from stalwart.distributed.addresses import ray_address
from stalwart.distributed.cluster import Cluster, joined
from stalwart.envs import payload
from stalwart.errors import RunError
from stalwart.experiment import request
from stalwart.experiment.request import Config
from stalwart.experiment.sources import AgentSource, EnvSource, Sources
from stalwart.files import PathLike
from stalwart.formatting import count
from stalwart.launch import seeds as launching
from stalwart.launch.api import require_connections
from stalwart.networks.custom import NetworkFunction
from stalwart.policy.secrets import shareable
from stalwart.runners.gpus import Look
from stalwart.runners.signals import StopSignals
from stalwart.settings import PositiveCount, Settings
from stalwart.storage.folder import RunFolder
from stalwart.threats.threat import Threat, require_threat
from stalwart.training.run import Interrupted
from stalwart.tuning.importance import importance
from stalwart.tuning.local_workers import LocalWorkers
from stalwart.tuning.page import write_study_page
from stalwart.tuning.plan import Plan, require_unfixed
from stalwart.tuning.ray_workers import RayWorkers
from stalwart.tuning.result import Fresh, Tuned
from stalwart.tuning.sampling import require_optuna
from stalwart.tuning.schedule import Schedule
from stalwart.tuning.space import Search, parse_space
from stalwart.tuning.study import Group, Study, require_usable
from stalwart.tuning.task import Workers
from stalwart.tuning.training import Trainer
from stalwart.tuning.trials import Trial
from stalwart.views.progress import choose_display

__all__ = ["Tuned", "tune"]

_SECONDS_BETWEEN_PAGES = 5
_MOST_CAUSES_SHOWN = 3


class _Budget(Settings):
    trials: Annotated[PositiveCount, Field(le=1_000)]
    seeds: Annotated[PositiveCount, Field(le=launching.MOST_SEEDS)]


def tune(
    agent: AgentSource,
    env: EnvSource,
    *,
    search: Search | None = None,
    trials: int = 40,
    steps: int | str | None = None,
    seeds: int = 5,
    seed: int | None = None,
    out: PathLike | None = None,
    config: Config = None,
    threat: Threat | None = None,
    network: NetworkFunction | None = None,
    progress: bool = True,
    ray: str | None = None,
    trust: bool = False,
) -> Tuned:
    """Search for an agent's best settings, and score them on seeds that the search did not use.

    Args:
        agent: As for `train`, as are `env`, `network`, `progress` and `trust`.
        search: For each setting, a range as a tuple `(low, high)` or a list of choices. By default,
            the agent's own space, without the settings that `config` fixes.
        trials: How many to try in all, with those that `out` already holds.
        steps: The length of each run.
        seeds: How many fresh seeds score the winner, and the defaults. They follow `seed`.
        seed: The one that every trial has. By default 0.
        out: The study's folder. If it holds this study, that is continued.
        config: Settings that every trial has. What it says of a searched one is that one's default.
        threat: Score the return under attack. By default, that of robust training, if there is any.
        ray: A running Ray cluster to train on, in place of this machine's cores.

    Raises:
        InputError: A name, a setting, a range or the folder is wrong. Nothing has been written.
        RunError: Every trial failed, or a file could not be written.
        Interrupted: Ctrl-C or SIGTERM arrived. The same call, with `out`, continues the study.
    """
    require_optuna()
    budget, address = _Budget.parse({"trials": trials, "seeds": seeds}), ray_address(ray)
    asked = {} if search is None else parse_space(search)
    require_unfixed(asked, [] if steps is None else ["steps"])
    threat = None if threat is None else require_threat(threat)
    place = RunFolder(Path("runs" if out is None else out).expanduser())
    if out is not None:
        require_usable(place)
    with launching.leaving_gpus(address) as look:
        given = request.settings_from(config, agent, env, trust=trust, steps=steps, seed=seed)
        plan = Plan.prepare(Sources(agent, env, network), given, asked, threat, trust, look)
    launching.require_one_of_many(example := plan.example)
    require_connections(example, address)
    trainer = payload.wrap(Trainer(plan.sources, plan.threat, trust))
    display = choose_display(progress)
    with joined(address) as cluster:
        if cluster:
            launching.require_placeable(cluster, example.settings.device)
        names = f"tune-{example.agent.name}", shareable(example.factory.name)
        with (home := place.fresh(*names) if out is None else place).locked():
            study = Study(home, plan)
            schedule = Schedule(study, budget.trials, budget.seeds, display)
            if not schedule.is_done:
                most = max(budget.trials, 2 * budget.seeds)
                with closing(_open_workers(plan, most, trainer, cluster, look)) as workers:
                    display.say(_opening(study, budget.trials, workers))
                    with display.live(0):
                        _search(study, schedule, workers)
            return _conclude(study, schedule)


def _open_workers(
    plan: Plan, most: int, trainer: bytes, cluster: Cluster | None, look: Look
) -> Workers:
    is_chosen = plan.given.get("threads") not in (None, "auto")
    example = plan.example if is_chosen else plan.example.with_settings(threads=1)
    if cluster is None:
        return LocalWorkers(launching.process_count([example] * most, look), trainer)
    return RayWorkers(cluster, most, trainer, *launching.needs(example, cluster))


def _opening(study: Study, trials: int, workers: Workers) -> str:
    example, done = study.plan.example, sum(run.state != "running" for run in study.runs())
    space = " ".join(f"{key}={dimension}" for key, dimension in study.plan.space.items())
    return (
        f"Tuning {example.agent.name} on {shareable(example.factory.name)} in {study.home.path}: "
        f"{count(trials, 'trial')}{f' ({done} done)' * bool(done)}, {workers.description}.\n"
        f"Searching {space}"
    )


def _search(study: Study, schedule: Schedule, workers: Workers) -> None:
    written_at = time.monotonic()

    def refresh_page() -> None:
        nonlocal written_at
        if time.monotonic() - written_at > _SECONDS_BETWEEN_PAGES:
            write_study_page(study, None)
            written_at = time.monotonic()

    with StopSignals() as signals:
        schedule.run(workers, signals, refresh_page)
    if signals.received is not None:
        if study.runs():
            write_study_page(study, None)
        raise Interrupted(study.home.path, signals.received)


def _conclude(study: Study, schedule: Schedule) -> Tuned:
    plan, trials, seeds = study.plan, study.runs(), schedule.fresh_seeds
    if not (finalists := study.finalists()):
        write_study_page(study, None)
        raise RunError(f"Every trial failed. {_causes(trials)}")

    def fresh(group: Group) -> Fresh:
        runs = [run for run in study.runs(group) if run.number in seeds]
        return Fresh.of(runs, schedule.fresh_episodes, plan.example.settings.risk)

    best = finalists[0].trial
    for run in study.runs("best"):
        if run.settings != best.settings:  # An earlier winner's, on more seeds than this one's.
            study.forget("best", run.number)
    defaults = None if plan.defaults is None else fresh("defaults")
    findings = seeds, fresh("best"), defaults, importance(plan.space, trials)
    result = Tuned(study.home.path, best.settings, best, finalists, trials, *findings)
    study.write_best(best)
    write_study_page(study, result)
    return result


def _causes(trials: list[Trial]) -> str:
    causes = Counter(trial.cause for trial in trials).most_common(_MOST_CAUSES_SHOWN)
    return " ".join(f"{count(times, 'trial')}: {cause}" for cause, times in causes)
