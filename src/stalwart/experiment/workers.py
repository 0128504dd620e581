"""Opening a run's host environments: in this process, in workers, or shared between them."""

from contextlib import ExitStack, closing

from stalwart.agents.base import Agent
from stalwart.envs.collecting import Stepping
from stalwart.envs.global_randomness import global_randomness_kept
from stalwart.envs.group import EnvGroup, Plan
from stalwart.envs.pool import WorkerPool
from stalwart.envs.pool_size import fastest_process_count, measure_meeting, measure_pace
from stalwart.envs.tcp.env import sender_of
from stalwart.errors import InputError, RunError
from stalwart.experiment.runner_choice import cores_for_environments
from stalwart.experiment.settings import RunSettings
from stalwart.helpers import is_unchanged
from stalwart.runners.acting import only_samples
from stalwart.settings import MAX_COUNT

# How much play shows whether workers make the same environment.
_STEPS_TO_COMPARE, _SECONDS_TO_COMPARE = 200, 0.1


def open_environments(
    plan: Plan, agent: Agent, settings: RunSettings, has_callback: bool
) -> tuple[Stepping, str]:
    """Also says where they are, in a few words."""
    acts_in_workers, pool, why = only_samples(agent, settings.device), None, ""
    if settings.processes:
        pool = WorkerPool(plan, min(settings.processes, plan.envs))
    elif settings.processes is None and plan.envs > 1 and not _needs_no_workers(plan):
        if has_callback and not plan.factory.is_all_built_in:
            why = ", where the callback can reach the environments"
        else:
            steps_apart = agent.config.rollout if acts_in_workers else 1
            with global_randomness_kept():  # How much it plays depends on the clock.
                pool, why = _pool_if_faster(plan, settings, steps_apart)
    if pool is None:
        return Stepping(EnvGroup(plan, range(plan.envs))), f" in this process{why}"
    stepping = (
        Stepping(pool, WorkerPool.collect, pool.shared) if acts_in_workers else Stepping(pool)
    )
    return stepping, f" in {pool}"


def _needs_no_workers(plan: Plan) -> bool:
    """Simulators elsewhere work side by side without them."""
    if plan.factory.simulators is None:
        return False
    with closing(plan.new_env()) as env:
        return sender_of(env) is not None


def _pool_if_faster(
    plan: Plan, settings: RunSettings, steps_apart: int
) -> tuple[WorkerPool | None, str]:
    """Or else any reason against one but speed. Processes would meet every `steps_apart`."""
    with closing(plan.factory()) as env:
        pace = measure_pace(env)
    cores = cores_for_environments(settings)
    meeting, steps = measure_meeting() / steps_apart, settings.steps or MAX_COUNT
    workers = fastest_process_count(pace, meeting, plan.envs, cores, steps) - 1
    if not workers:
        return None, ""
    compared = min(int(_SECONDS_TO_COMPARE / pace.wall) + 2, _STEPS_TO_COMPARE)
    try:
        with ExitStack() as undo:
            pool = undo.enter_context(closing(WorkerPool(plan, workers, with_own_share=True)))
            if is_unchanged() or not (objection := pool.objection(compared)):
                undo.pop_all()
                return pool, ""
    except (InputError, RunError) as error:  # If it fails here too, training reports where.
        objection = f"workers failed [{str(error).splitlines()[-1]}]"
    return None, f", since {objection}"
