"""`evaluate`: a policy's returns, and how often it crosses limits."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

from stalwart.auditing.seeds import OverRuns, limits_over, runs_of
from stalwart.auditing.traces import trace_destination, trace_writer
from stalwart.envs.factory import EnvLike
from stalwart.envs.tcp.spares import keeping_connections
from stalwart.errors import InputError
from stalwart.evaluation.aggregates import Sample
from stalwart.evaluation.episodes import Evaluation, Request, joined
from stalwart.evaluation.sampler import Remote, Sampler, open_sampler, require_info
from stalwart.files import PathLike
from stalwart.interop.controllers import with_factory
from stalwart.interop.datasets.writing import dataset_destination, dataset_writer
from stalwart.interop.loading import PolicyLike
from stalwart.policy.controller import Controller
from stalwart.scenarios.scenario import Case, Scenario, Sizes, Texts

_TRACED_AT_ONCE = 256
_RECORDED_AT_ONCE = 32


@keeping_connections()
def evaluate(
    policy: PolicyLike,
    episodes: int = 10,
    *,
    seed: int = 0,
    env: EnvLike = None,
    stochastic: bool = False,
    limits: Texts = None,
    vary: Sizes = None,
    faults: Sizes = None,
    names: Texts = None,
    trace: PathLike | None = None,
    save_episodes: PathLike | None = None,
    processes: int | None = None,
    ray: str | None = None,
    trust: bool = False,
) -> Evaluation | Any:  # A union with `OverRuns` would make every caller check which it has.
    """Play whole episodes with `policy`. Episode i is reset with `seed + i`.

    For a folder of seeds, each run plays them, and the result is an `OverRuns`.

    Args:
        policy: A policy or its path. Or a plain controller: a function from an observation to an
            action, a class whose instances are one, or `file.py:Name`. Any `reset()` of its own is
            called before each episode.
        episodes: How many episodes to play.
        seed: The first episode's seed.
        env: An id, or a function that makes an environment. By default, the policy's own.
        stochastic: Whether to sample actions, instead of taking the best one.
        limits: What must hold at every step, such as `["obs[1]<=357"]`.
        vary: Parameters of the environment, each with a size or a range to draw from for each
            episode, such as `{"ua": (0.7, 1.1), "gravity": "0.8x:1.2x"}`.
        faults: Faults of the sensors and actuators, likewise, such as `{"delay": 2}`.
        names: A name for each feature of the observation.
        trace: A `.csv` file to write every step to.
        save_episodes: A new folder to write the episodes to, as a Minari dataset.
        processes: Helper processes to share the episodes with, or 0 for none. By default, one for
            each free core, if the episodes are many and do not depend on each other.
        ray: The address of a running Ray cluster, for those helpers.
        trust: Let a file or a folder from elsewhere name code to import.
    """
    request = Request.parse({"episodes": episodes, "seed": seed, "processes": processes})
    runs = runs_of(policy, env, trust, {"A trace": trace, "A dataset": save_episodes})
    dataset = None if save_episodes is None else dataset_destination(save_episodes)
    table = None if trace is None else trace_destination(trace)

    def play(subject: PolicyLike) -> Evaluation:
        loaded, factory = with_factory(subject, env, trust)
        if stochastic and isinstance(loaded, Controller):
            raise InputError(
                "A plain controller has no distribution to sample. Leave out stochastic."
            )
        scenario, first = Scenario.of(factory, limits, vary, faults, names), request.seed
        with (
            remote_helpers(ray, request.processes) as remote,
            open_sampler(
                loaded, scenario, first, request.episodes, request.processes, remote, stochastic
            ) as sampler,
        ):
            sampler.check(first)
            if table is None and dataset is None:
                result = sampler.play(list(map(Case, request.seeds)))
            else:
                result = joined(_saved(sampler, request.seeds, stochastic, table, dataset))
        require_info(result.outcomes)
        return result

    if not runs:
        return play(policy)
    results = {str(run): play(run) for run in runs}
    natural = Sample.of([each.returns for each in results.values()]).iqm()
    limits_crossed = limits_over(each.limits for each in results.values())
    return OverRuns(results, {"natural": natural}, limits_crossed)


def remote_helpers(ray: str | None, most: int | None) -> AbstractContextManager[Remote | None]:
    if ray is None:
        return nullcontext()
    from stalwart.distributed.sampling import ray_helpers  # It imports JAX.

    return ray_helpers(ray, most)


def _saved(
    sampler: Sampler, seeds: range, stochastic: bool, table: Path | None, dataset: Path | None
) -> Iterator[Evaluation]:
    """Some at a time, so that the steps of thousands are never in memory together."""
    policy, scenario, size = sampler.policy, sampler.scenario, _TRACED_AT_ONCE
    if dataset:  # One episode of images may take hundreds of megabytes.
        size = 1 if policy.task.observations.images else _RECORDED_AT_ONCE
    with ExitStack() as stack:
        trace = table and stack.enter_context(trace_writer(table, scenario))
        save = dataset and stack.enter_context(
            dataset_writer(dataset, policy, scenario, stochastic)
        )
        for start in range(0, len(seeds), size):
            batch = seeds[start : start + size]
            part = sampler.play([Case(seed, None, bool(trace), bool(save)) for seed in batch])
            if trace:
                trace(part.outcomes, [])
            for index, outcome in enumerate(part.outcomes):
                if save and outcome.recording:
                    save(outcome.seed, outcome.recording)
                part.outcomes[index] = outcome._replace(trace=None, recording=None)
            yield part
