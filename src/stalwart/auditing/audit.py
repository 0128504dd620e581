"""`audit`: limits, parameters, faults, attacks and certificates, for policies side by side."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stalwart.auditing.assessing import (
    MOST_EPISODES_A_SIZE,
    Assessor,
    Plan,
    Threats,
    scenario_options,
)
from stalwart.auditing.commands import command, is_text, near_path
from stalwart.auditing.evaluating import remote_helpers
from stalwart.auditing.findings import Audit
from stalwart.auditing.jobs import Trial
from stalwart.auditing.provenance import policy_hash, provenance
from stalwart.auditing.report import PAGES, write_report
from stalwart.auditing.sensitivity import value_names
from stalwart.auditing.subjects import as_victim
from stalwart.envs.factory import EnvFactory, EnvLike
from stalwart.errors import InputError
from stalwart.evaluation.deviations import deviations
from stalwart.evaluation.scales import reach_of, require_movement, resolve_scale
from stalwart.evaluation.scores import Difference
from stalwart.evaluation.victims import PolicyVictim, RandomActions, Victim
from stalwart.files import PathLike
from stalwart.interop.loading import PolicyLike, is_controller, names_controller
from stalwart.policy.controller import Controller
from stalwart.policy.policy import Policy
from stalwart.scenarios.scenario import Scenario, Sizes, Texts
from stalwart.settings import Real, Settings
from stalwart.threats.box import Reach
from stalwart.threats.threat import Threat
from stalwart.views.pictures import destination
from stalwart.views.progress import choose_display

SIZES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0)  # In standard deviations, or about that.
GREY_LEVELS = (1, 2, 4, 8, 16)
EPISODES, EPISODES_WITH_LIMITS = 10, 100


class _Threshold(Settings):
    threshold: Real | None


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
        policies: One or more, in a mapping to label them. Each is a policy, its path, or a plain
            controller, as for `evaluate`. The others are compared with the first.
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
    page, subjects = None if out is None else destination(out, PAGES), _labelled(policies)
    victims, lender = _victims(subjects, env, trust)
    first = _require_alike(victims)
    scenarios = {
        label: Scenario.of(victim.factory, limits, vary, faults, names)
        for label, victim in victims.items()
    }
    scenario = next(iter(scenarios.values()))
    attacked = EPISODES if episodes is None else min(trial.episodes, MOST_EPISODES_A_SIZE)
    threats, kind = _threats(first, trial.with_changes(episodes=attacked), stated, scale)
    baselines, say, assessed = _random_returns(victims, trial), choose_display(progress).say, []
    with remote_helpers(ray, trial.processes) as remote:
        plan = Plan(trial, threshold, threats, remote)
        for label, victim in victims.items():
            subject, place = subjects[label], env if victim.model else _env_of(victim, env, lender)
            assessor = Assessor(
                label,
                victim,
                scenarios[label],
                plan,
                baselines[label],
                partial(_replay, subject, place, trust),
                partial(lambda label, text: say(f"{label}: {text}"), label),
            )
            assessed.append(assessor.assess(*policy_hash(subject, victim.policy)))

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
    with closing(first.factory()) as made:
        again = command("audit", list(subjects.values()), env, options)
        record = provenance(first.factory, type(made.unwrapped), trial.seeds, again)
    (label, baseline), *others = ((each.assessment.label, each.outcomes) for each in assessed)
    result = Audit(
        env=first.factory.name,
        episodes=trial.episodes,
        scale=kind,
        units=_units(threats, first, scenario),
        policies=[each.assessment for each in assessed],
        conditions=[f"{each.target.option} {each}" for each in scenario.conditions],
        differences=[Difference.of(*each, label, baseline) for each in others],
        provenance=record,
        page=page,
    )
    if page is not None:
        paths = [
            result.env,
            *(near_path(each) for each in (*subjects.values(), env) if is_text(each)),
        ]
        write_report(result, assessed, page, paths)
    return result


def _replay(subject: object, env: object, trust: bool, options: dict[str, Any]) -> str:
    return command("eval", [subject], env, options | {"trust": trust})


def _env_of(controller: Victim, given: EnvLike, lender: object) -> object:
    """What names a controller's environment. Only a policy's files can name its arguments."""
    recipe = controller.factory.recipe
    if lender and (recipe.args or recipe.max_episode_steps or recipe.atari):
        return lender
    return given or recipe.id


def _victims(
    subjects: Mapping[str, PolicyLike], env: EnvLike, trust: bool
) -> tuple[dict[str, Victim], object]:
    """Also the path of the first trained policy, if it has one, whose task the controllers play."""
    trained = {
        label: as_victim(each, env, trust)
        for label, each in subjects.items()
        if not is_controller(each)
    }
    label, first = next(iter(trained.items()), (None, None))
    beside = first.policy if isinstance(first, PolicyVictim) else None
    victims = {
        name: trained.get(name) or as_victim(each, env, trust, beside)
        for name, each in subjects.items()
    }
    return victims, subjects[label] if label and is_text(subjects[label]) else None


def _threats(
    victim: Victim, trial: Trial, stated: Sequence[float], scale: str | Sequence[float] | None
) -> tuple[Threats | None, str]:
    """Also what eps counts in. If the observation is all choices, no attack can move it."""
    layout = victim.task.observations
    if not (layout.values or layout.images or stated or scale):
        return None, "none"
    if scale is None:
        scale = "raw" if stated else "range" if layout.images else "std"
    asked = Threat(1, scale)
    threat = resolve_scale(asked, victim)
    unit = reach_of(threat, victim, may_be_idle=True)
    sizes = stated or _default_sizes(unit, asked, victim)
    require_movement(unit._replace(eps=min((size for size in sizes if size), default=0)))
    kind = asked.scale if isinstance(asked.scale, str) else "as given"
    return Threats(trial, threat, sizes, stops_early=not stated), kind


def _units(threats: Threats | None, victim: Victim, scenario: Scenario) -> dict[str, float]:
    if threats is None:
        return {}
    radii = reach_of(threats.unit, victim, may_be_idle=True).radii()
    return dict(zip(value_names(scenario.signals), radii.pop("values", []), strict=True)) | radii


def _labelled(policies: Any) -> dict[str, PolicyLike]:
    if isinstance(policies, Mapping):
        return {str(label): policy for label, policy in policies.items()}
    subjects = list(policies) if isinstance(policies, list | tuple) else [policies]
    names = list(map(_name, subjects))
    return {
        f"{name} ({index + 1})" if names.count(name) > 1 else name: subject
        for index, (name, subject) in enumerate(zip(names, subjects, strict=True))
    }


def _name(subject: Any) -> str:
    if names_controller(subject):
        return os.fspath(subject).rpartition(":")[2]
    if isinstance(subject, str | os.PathLike):
        path = Path(subject).resolve()
        return f"{path.parent.name}/{path.stem}" if path.stem in ("policy", "best") else path.name
    if isinstance(subject, Policy | Controller):
        return subject.agent
    return getattr(subject, "__name__", type(subject).__name__).strip("<>")


def _require_alike(victims: Mapping[str, Victim]) -> Victim:
    if not victims:
        raise InputError("There is no policy to audit.")
    (name, first), *others = victims.items()
    for label, victim in others:
        if (
            victim.task.observations != first.task.observations
            or victim.factory.recipe.id != first.factory.recipe.id
        ):
            raise InputError(
                f"{name} and {label} cannot face the same threat: they observe "
                f"{first.task.observations.space} in {first.factory.name}, and "
                f"{victim.task.observations.space} in {victim.factory.name}."
            )
        if (ours := _variant(first.factory)) != (theirs := _variant(victim.factory)):
            differing = sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key))
            raise InputError(
                f"{name} and {label} would play different tasks: their {', '.join(differing)} "
                "differ. Give one environment for both, as --env file.py:function."
            )
    return first


def _variant(factory: EnvFactory) -> dict[str, Any]:
    recipe, spec = factory.recipe, factory.spec
    args = {**(spec.kwargs if spec else {}), **recipe.args}
    limit = recipe.max_episode_steps or (spec and spec.max_episode_steps)
    return {f"env.{key}": value for key, value in args.items()} | {"max_episode_steps": limit}


def _random_returns(victims: Mapping[str, Victim], trial: Trial) -> dict[str, float]:
    """Measured once for all, unless a policy brings other wrappers, which may change rewards."""
    by_wrappers, returns = {}, {}
    for label, victim in victims.items():
        if (wrappers := repr(victim.factory.recipe.wrappers)) not in by_wrappers:
            player = RandomActions(victim.factory, trial.seed)
            player.scenario = Scenario.of(victim.factory)  # It seeds the global generators.
            with trial.arena_for(player) as arena:
                by_wrappers[wrappers] = arena.play(trial.seeds[:MOST_EPISODES_A_SIZE]).return_mean
        returns[label] = by_wrappers[wrappers]
    return returns


def _default_sizes(unit: Reach, threat: Threat, victim: Victim) -> Sequence[float]:
    """Round sizes from about a hundredth of a deviation, or from one grey level."""
    if images := [key for key in unit.limits if key != "values" and unit.radius(key).any()]:
        limits = unit.limits[images[0]]
        extent = min(float((limits.high - limits.low).max()), 255)
        return [levels * extent / 255 / float(limits.unit.max()) for levels in GREY_LEVELS]
    power = 0
    if threat.scale != "std" and "values" in unit.limits and unit.limits["values"].unit.any():
        units, spread = unit.limits["values"].unit, np.array(deviations(victim.factory))
        power = round(math.log10(np.median(spread[units > 0] / units[units > 0])))
    sizes = [float(f"{size}e{power}") for size in SIZES]
    # Whole numbers do not move until a radius reaches 1.
    return [size for size in sizes if unit._replace(eps=size).moves_anything] or sizes
