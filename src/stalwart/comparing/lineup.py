"""Who plays what: each method's policies in each task. Nothing here plays an episode."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stalwart.auditing.audit.lineup import name_of
from stalwart.comparing.entries import Entry, errors_of, grouped
from stalwart.comparing.naming import labels_of
from stalwart.comparing.sources import RANDOM, Named, find, is_random
from stalwart.comparing.tasks import Task, described, differing
from stalwart.envs.factory import EnvFactory, EnvLike
from stalwart.errors import InputError
from stalwart.interop.controllers import make_controller, names_policy, with_factory
from stalwart.interop.loading import is_controller
from stalwart.policy.controller import Controller


class Contender(NamedTuple):
    """One method in one task: trained `runs`, or else a `baseline`."""

    label: str
    env: str
    runs: Sequence[Entry] = ()
    baseline: Controller | str | None = None


@dataclass(frozen=True)
class Lineup:
    tasks: dict[str, Task]
    contenders: list[Contender]

    @classmethod
    def of(cls, given: object, env: EnvLike, trust: bool) -> "Lineup":
        named = _without_repeats(list(find(given)))
        baselines = [each for each in named if _is_baseline(each)]
        groups = grouped([Entry.of(each, env, trust) for each in named if not _is_baseline(each)])
        played = [group[0].task for group in groups] or [_stated_task(baselines, env, trust)]
        tasks = _by_name(played)
        envs = [next(k for k, v in tasks.items() if v.is_same_as(g[0].task)) for g in groups]
        labels = map(one_line, labels_of(groups, envs))
        contenders = list(map(Contender, labels, envs, groups))
        for each in baselines:
            label = _baseline_label(each, [other.label for other in contenders])
            for name, task in tasks.items():
                with errors_of(label):
                    contenders.append(Contender(label, name, baseline=_baseline(each, task)))
        _require_distinct(contenders)
        return cls(tasks, sorted(contenders, key=lambda each: list(tasks).index(each.env)))

    def notes(self) -> Iterator[str]:
        """What a reader of the figures could not tell from them."""
        ids = [task.id for task in self.tasks.values()]
        for repeated in dict.fromkeys(each for each in ids if ids.count(each) > 1):
            yield (
                f"The runs on {repeated} play different tasks, which are kept apart. With --env "
                "RUN, all take that run's arguments and time limit, but keep their wrappers."
            )
        for label, env, runs, _ in self.contenders:
            where = f"For {label} on {env},"
            if runs and (keys := differing(run.settings for run in runs)):
                yield f"{where} the runs differ in {', '.join(keys[:5])}{', …' * (len(keys) > 5)}."
            if short := [run for run in runs if _is_unfinished(run)]:
                yield f"{where} {len(short)} of {len(runs)} had not finished training."
            if wrappers := dict.fromkeys(
                name.rpartition(":")[2] for r in runs for name in r.wrappers
            ):
                yield f"{where} {', '.join(wrappers)} counts as part of the method."


def _is_unfinished(run: Entry) -> bool:
    """A run may stop a little short, at a whole rollout."""
    planned, path = run.settings.get("steps"), run.named.path
    is_latest = path is not None and path.stem not in ("best", "start")
    has_other_end = run.settings.get("episodes") is not None
    return (
        is_latest and not has_other_end and isinstance(planned, int) and run.steps < 0.9 * planned
    )


def _is_baseline(named: Named) -> bool:
    return named.path is None and (is_random(named.subject) or is_controller(named.subject))


def _without_repeats(named: list[Named]) -> list[Named]:
    """A policy that was named twice counts once, and keeps any label that it was given."""
    if not named:
        raise InputError("There is nothing to compare. Name runs, policies or controllers.")

    def identity(each: Named) -> Any:
        if each.path is None:
            return each.subject if isinstance(each.subject, str) else id(each.subject)
        path = each.path.resolve()
        return path.parent if path.name == "policy.safetensors" else path

    labelled = {identity(each) for each in named if each.label is not None}
    kept = (each for each in named if each.label is not None or identity(each) not in labelled)
    return list({(identity(each), each.label): each for each in kept}.values())


def _stated_task(baselines: Sequence[Named], env: EnvLike, trust: bool) -> Task:
    """That of a comparison with no trained policy."""
    if env is None and not isinstance(baselines[0].subject, Controller):
        raise InputError(
            "Controllers and random play the environments of the trained policies, and there are "
            "none. Give one as --env (env=)."
        )
    if env is None or names_policy(env):
        return Task.of(with_factory(baselines[0].subject if env is None else _idle, env, trust)[1])
    return Task.of(EnvFactory.of(env))


def _idle(observation: Any) -> None:
    """Stands for any controller, where only its environment is wanted."""


def _by_name(tasks: Sequence[Task]) -> dict[str, Task]:
    """Each once. Variants of one environment are named by the settings in which they differ."""
    distinct: list[Task] = []
    for task in tasks:
        distinct += [task] * (not any(map(task.is_same_as, distinct)))
    named: dict[str, Task] = {}
    for task in distinct:
        keys = differing(each.settings for each in distinct if each.id == task.id)
        variant = described(task.settings, [key for key in keys if key != "environment"])
        name = one_line(f"{task.id} ({variant})" if variant else task.id)
        named[f"{name} ({len(named) + 1})" if name in named else name] = task
    return named


def _baseline_label(named: Named, taken: Sequence[str]) -> str:
    if named.label is not None:
        return one_line(named.label)
    name = RANDOM if is_random(named.subject) else one_line(name_of(named.subject))
    numbered = (f"{name} ({number})" for number in range(2, len(taken) + 2))
    return next(each for each in (name, *numbered) if each not in taken)


def _baseline(named: Named, task: Task) -> Controller | str:
    subject = named.subject
    if is_random(subject) or isinstance(subject, Controller):
        return subject
    return make_controller(subject if callable(subject) else str(subject), task.factory)


def _require_distinct(contenders: Sequence[Contender]) -> None:
    places = [(each.label, each.env) for each in contenders]
    for label, env in places:
        if not label:
            raise InputError("A label is empty. Write LABEL=PATH, or PATH alone.")
        if places.count((label, env)) > 1:
            raise InputError(
                f"Only trained runs can share a label, and {label!r} is given to something else "
                "too. Give each its own, as LABEL=PATH."
            )


def one_line(text: str) -> str:
    """With nothing that a terminal would obey, or that would end a row of a table."""
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())
