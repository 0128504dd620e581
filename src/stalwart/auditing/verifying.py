"""`verify`: a proof that a policy keeps its limits, or a counterexample."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import gymnasium
import jax
import numpy as np
from threadpoolctl import threadpool_limits

from stalwart.auditing.subjects import as_policy_victim, victim_of
from stalwart.envs.factory import Env, EnvLike
from stalwart.errors import InputError
from stalwart.evaluation.scales import reach_of
from stalwart.evaluation.victims import PolicyVictim, Victim
from stalwart.files import PathLike
from stalwart.interop.loading import PolicyLike, refuse_controller
from stalwart.scenarios.scenario import Sizes, Texts, parse_limits
from stalwart.scenarios.signals import Signals
from stalwart.settings import Count, Positive, PositiveCount, Settings
from stalwart.threats.threat import Threat, require_threat
from stalwart.verification import picture, sides
from stalwart.verification.controller import Controller
from stalwart.verification.findings import Verification
from stalwart.verification.loop import Claim, ClosedLoop
from stalwart.verification.over_region import RegionSearch
from stalwart.verification.over_time import Search
from stalwart.verification.plant import Plant
from stalwart.verification.regions import Region
from stalwart.verification.starts import Start, start_box
from stalwart.views import pictures


class _Request(Settings):
    steps: PositiveCount | None
    from_step: Count
    seconds: Positive


def verify(
    policy: PolicyLike,
    limits: Texts,
    *,
    where: Texts = None,
    start: Start = None,
    steps: int | None = None,
    from_step: int = 0,
    threat: Threat | None = None,
    vary: Sizes = None,
    env: EnvLike = None,
    names: Texts = None,
    seconds: float = 100.0,
    out: PathLike | None = None,
    trust: bool = False,
) -> Verification:
    """Prove that a policy keeps its limits, or find where it does not.

    With `where`, the proof is over a region of observations, and needs no model of the plant.
    Otherwise it is over time, and the environment must be a `JaxEnv` or have a compiled twin.

    Args:
        policy: A policy or its path.
        limits: What must hold, as for `evaluate`.
        where: Conditions on the observation, written as limits are, that make up the region.
        start: For each entry of the flattened state, a number or a range, as a pair or as
            `LOW:HIGH`. By default, the box that the environment's `reset` draws from.
        steps: How many to prove. By default, the environment's time limit.
        from_step: The limits apply to the states after this many steps, and later.
        threat: How far the readings may be off, at every step.
        vary: Ranges of parameters, as for `evaluate`. Each keeps its size during an episode.
        env: An id, or a function that makes an environment. By default, the policy's own.
        names: For the features, as for `evaluate`.
        seconds: When to give up.
        out: A `.png`, `.pdf` or `.svg` picture of the reachable sets to write.
        trust: Let a file or a folder from elsewhere name code to import.
    """
    began = time.monotonic()
    request = _Request.parse({"steps": steps, "from_step": from_step, "seconds": seconds})
    if not limits:
        raise InputError('verify needs something to prove, such as --limit "abs(obs[0])<=2".')
    options: dict[str, Any] = {
        "start": start,
        "steps": steps,
        "from-step": from_step or None,
        "eps": threat,
    }
    options |= {"vary": vary or None, "out": out}
    for name in (name for name, value in options.items() if where and value is not None):
        raise InputError(f"--{name} is for a proof over time, so it does not go with --where.")
    path = None if out is None else pictures.destination(out, pictures.PICTURES)
    deadline = began + request.seconds
    with on_the_cpu():
        if where:
            result = _over_region(policy, env, trust, limits, where, names, deadline)
        else:
            victim = as_policy_victim(policy, env, trust)
            with closing(victim.factory()) as made:
                signals = Signals(made, names)
            plant = Plant(victim.factory, victim.task.actions, vary)
            claim = Claim.of(
                parse_limits(limits, signals),
                start_box(start, plant),
                request.steps or plant.time_limit,
                request.from_step,
                radii_of(threat, victim, signals),
            )
            search = Search(ClosedLoop(Controller(victim.policy), plant, claim, deadline), signals)
            result = search.run()
            if path is not None:
                pictures.save(picture.draw(search, result), path)
    return replace(result, seconds=time.monotonic() - began)


@contextmanager
def on_the_cpu() -> Iterator[None]:
    """A GPU's products are coarser than a proof allows for. Ours are too small for threads."""
    with jax.default_device(jax.devices("cpu")[0]), threadpool_limits(1):
        yield


def radii_of(threat: Threat | None, victim: Victim, signals: Signals) -> np.ndarray:
    """For each entry of the flat observation."""
    radii = np.zeros(signals.observations.size)
    if victim.task.observations.images:
        raise InputError("A proof over time cannot follow images. Use --where, or certify.")
    if threat is not None and require_threat(threat).eps:
        radii[signals.observations.is_box] = reach_of(threat, victim).radius("values")
    return radii


def _over_region(
    subject: PolicyLike,
    env: EnvLike,
    trust: bool,
    limits: Texts,
    where: Texts,
    names: Texts,
    deadline: float,
) -> Verification:
    refuse_controller(subject)
    victim = victim_of(subject, env, trust)
    assert isinstance(victim, PolicyVictim)
    signals = _signals_of(victim, names, has_env=bool(env or victim.policy.recipe.id))
    parsed, conditions = parse_limits(limits, signals), parse_limits(where, signals)
    sides.require_sources(conditions, {"obs"}, "--where may name only features.")
    sides.require_sources(parsed, {"obs", "action"}, "A region has only features and actions.")
    controller = Controller(victim.policy)
    region = Region(controller, signals, conditions, parsed)
    return RegionSearch(controller, region, parsed, deadline).run()


def _signals_of(victim: PolicyVictim, names: Texts, has_env: bool) -> Signals:
    """The environment is wanted only for its names and its bounds, so a policy may have none."""
    policy = victim.policy
    if wrappers := [name for wrapper in policy.recipe.wrappers for name in wrapper]:
        raise InputError(
            f"Limits are in the plant's own units, and no bound reaches through the wrapper "
            f"{wrappers[0]} to those."
        )
    if not has_env:
        bare: Env = gymnasium.Env()
        bare.observation_space, bare.action_space = policy.observation_space, policy.action_space
        return Signals(bare, names)
    with closing(victim.factory()) as made:
        victim.fit_to(made, victim.factory.name)
        return Signals(made, names)
