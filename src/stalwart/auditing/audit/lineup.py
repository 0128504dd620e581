"""The policies of one audit: their labels, and that they all play one task."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from stalwart.auditing.jobs import Trial
from stalwart.auditing.seeds import distinct_seeds
from stalwart.auditing.subjects import as_victim
from stalwart.envs.factory import EnvFactory, EnvLike
from stalwart.errors import InputError
from stalwart.evaluation.episodes import Evaluation
from stalwart.evaluation.victims import PolicyVictim, RandomActions, Victim
from stalwart.interop.controllers import names_policy
from stalwart.interop.loading import PolicyLike, is_controller, names_controller
from stalwart.policy.controller import Controller
from stalwart.policy.policy import Policy
from stalwart.scenarios.scenario import Scenario


class Entrant(NamedTuple):
    """A `subject` as the user gave it, its victim, and what names its environment in a command.

    Attributes:
        folder: The label of the folder of seeds that it is a run of, if that was named.
    """

    subject: PolicyLike
    victim: Victim
    env: object
    folder: str | None = None


def line_up(named: Mapping[str, PolicyLike], env: EnvLike, trust: bool) -> dict[str, Entrant]:
    """By label, with each run of a folder. Controllers play the first trained policy's task."""
    subjects, folders = dict[str, PolicyLike](), dict[str, str]()
    for label, subject in named.items():
        runs = {f"{label}/{run.name}": run for run in distinct_seeds(subject)}
        subjects |= runs if runs else {label: subject}
        folders |= dict.fromkeys(runs, label)
    trained = {
        label: Entrant(each, as_victim(each, env, trust), env, folders.get(label))
        for label, each in subjects.items()
        if not is_controller(each)
    }
    lender = next(iter(trained.values()), None)
    entrants = {
        label: trained.get(label) or _controller(each, env, trust, lender)
        for label, each in subjects.items()
    }
    _require_alike({label: each.victim for label, each in entrants.items()})
    return entrants


def _controller(subject: PolicyLike, env: EnvLike, trust: bool, lender: Entrant | None) -> Entrant:
    beside = lender.victim.policy if lender and isinstance(lender.victim, PolicyVictim) else None
    victim = as_victim(subject, env, trust, beside)
    recipe = victim.factory.recipe
    # Only a policy's own files can name its arguments.
    if (
        lender
        and not names_policy(env)
        and (recipe.args or recipe.max_episode_steps or recipe.atari)
    ):
        return Entrant(subject, victim, lender.subject)
    return Entrant(subject, victim, env or recipe.id)


def labelled(policies: Any) -> dict[str, PolicyLike]:
    if isinstance(policies, Mapping):
        return {str(label): policy for label, policy in policies.items()}
    subjects = list(policies) if isinstance(policies, list | tuple) else [policies]
    names = list(map(name_of, subjects))
    return {
        f"{name} ({index + 1})" if names.count(name) > 1 else name: subject
        for index, (name, subject) in enumerate(zip(names, subjects, strict=True))
    }


def name_of(subject: Any) -> str:
    if names_controller(subject):
        return os.fspath(subject).rpartition(":")[2]
    if isinstance(subject, str | os.PathLike):
        path = Path(subject).resolve()
        return f"{path.parent.name}/{path.stem}" if path.stem in ("policy", "best") else path.name
    if isinstance(subject, Policy | Controller):
        return subject.agent
    return getattr(subject, "__name__", type(subject).__name__).strip("<>")


def _require_alike(victims: Mapping[str, Victim]) -> None:
    if not victims:
        raise InputError("There is no policy to audit.")
    (name, first), *others = victims.items()
    for label, victim in others:
        mine, other = (each.task.with_history(0).observations for each in (first, victim))
        if mine != other or victim.factory.recipe.id != first.factory.recipe.id:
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


def _variant(factory: EnvFactory) -> dict[str, Any]:
    recipe, spec = factory.recipe, factory.spec
    args = {**(spec.kwargs if spec else {}), **recipe.args}
    limit = factory.max_episode_steps
    return {f"env.{key}": value for key, value in args.items()} | {"max_episode_steps": limit}


def random_returns(entrants: Mapping[str, Entrant], trial: Trial) -> dict[str, float]:
    """Measured once for all, unless a policy brings other wrappers, which may change rewards."""
    by_wrappers, returns = {}, {}
    for label, (_, victim, *_) in entrants.items():
        if (wrappers := repr(victim.factory.recipe.wrappers)) not in by_wrappers:
            by_wrappers[wrappers] = play_randomly(victim.factory, trial).return_mean
        returns[label] = by_wrappers[wrappers]
    return returns


def play_randomly(factory: EnvFactory, trial: Trial) -> Evaluation:
    player = RandomActions(factory, trial.seed)
    player.scenario = replace(Scenario.of(factory), may_diverge=True)
    with trial.arena_for(player) as arena:
        return arena.play(trial.seeds)
