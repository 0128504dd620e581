"""`evaluate`: a policy's returns, and how often it crosses limits."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from stalwart.auditing.traces import trace_destination, trace_writer
from stalwart.envs.factory import EnvLike
from stalwart.errors import InputError
from stalwart.evaluation.episodes import Evaluation, Request, joined
from stalwart.evaluation.sampler import Remote, Sampler, open_sampler, require_info
from stalwart.files import PathLike
from stalwart.interop.controllers import with_factory
from stalwart.interop.loading import PolicyLike
from stalwart.policy.controller import Controller
from stalwart.scenarios.scenario import Case, Scenario, Sizes, Texts

_TRACED_AT_ONCE = 256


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
    processes: int | None = None,
    ray: str | None = None,
    trust: bool = False,
) -> Evaluation:
    """Play whole episodes with `policy`. Episode i is reset with `seed + i`.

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
        processes: Helper processes to share the episodes with, or 0 for none. By default, one for
            each free core, if the episodes are many and do not depend on each other.
        ray: The address of a running Ray cluster, for those helpers.
        trust: Let a file or a folder from elsewhere name code to import.
    """
    request = Request.parse({"episodes": episodes, "seed": seed, "processes": processes})
    destination = None if trace is None else trace_destination(trace)
    loaded, factory = with_factory(policy, env, trust)
    if stochastic and isinstance(loaded, Controller):
        raise InputError("A plain controller has no distribution to sample. Leave out stochastic.")
    scenario, first = Scenario.of(factory, limits, vary, faults, names), request.seed
    with (
        remote_helpers(ray, request.processes) as remote,
        open_sampler(
            loaded, scenario, first, request.episodes, request.processes, remote, stochastic
        ) as sampler,
    ):
        sampler.check(first)
        if destination is None:
            result = sampler.play(list(map(Case, request.seeds)))
        else:
            result = joined(_traced(sampler, request.seeds, destination))
    require_info(result.outcomes)
    return result


def remote_helpers(ray: str | None, most: int | None) -> AbstractContextManager[Remote | None]:
    if ray is None:
        return nullcontext()
    from stalwart.distributed.sampling import ray_helpers  # It imports JAX.

    return ray_helpers(ray, most)


def _traced(sampler: Sampler, seeds: range, path: Path) -> Iterator[Evaluation]:
    """Some at a time, so that the steps of thousands are never in memory together."""
    with trace_writer(path, sampler.scenario) as write:
        for start in range(0, len(seeds), _TRACED_AT_ONCE):
            batch = seeds[start : start + _TRACED_AT_ONCE]
            part = sampler.play([Case(seed, is_traced=True) for seed in batch])
            write(part.outcomes, [])
            part.outcomes[:] = [outcome._replace(trace=None) for outcome in part.outcomes]
            yield part
