"""What a study is to do, checked against the environment before anything is written."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from stalwart.agents.robust.base import robust_of
from stalwart.errors import InputError, RunError
from stalwart.evaluation.scales import reach_of, resolve_scale
from stalwart.evaluation.victims import RandomActions
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.given_policy import GivenPolicy
from stalwart.experiment.settings import Layers
from stalwart.experiment.sources import Sources
from stalwart.policy.secrets import withhold
from stalwart.runners.gpus import Look
from stalwart.storage.config import Tree, flattened, merge, nest
from stalwart.threats.threat import Threat
from stalwart.tuning.default_space import default_space, default_values
from stalwart.tuning.space import Choices, Point, Range, Space, choices_of

_DEFINE_THE_SCORE = ("seed", "eval", "limits", "risk")
_DEFINE_THE_THREAT = ("robust.eps", "robust.scale")
_SPELLED_OUT = ("seed", "steps", "episodes", "init", "network", "wrappers", "data")


@dataclass(frozen=True)
class Plan:
    """A study's request.

    Attributes:
        given: The settings that every trial has, unless it searches them.
        threat: What scores are attacked with, if not the threat of robust training.
        example: The experiment of the defaults, or of a trial if those cannot run.
        defaults: What the searched settings would otherwise be, unless that cannot run.
        first: The first trial's settings, if the defaults can be a trial.
    """

    sources: Sources
    given: Tree
    space: Space
    threat: Threat | None
    example: Experiment
    defaults: Point | None = None
    first: Point | None = None

    @classmethod
    def prepare(
        cls,
        sources: Sources,
        given: Tree,
        asked: Space,
        threat: Threat | None,
        trust: bool,
        look: Look,
    ) -> "Plan":
        """With nothing `asked`, it searches the agent's default space."""

        def experiment_at(point: Point) -> Experiment:
            return Experiment.prepare(sources, merge(given, nest(point)), trust=trust, look=look)

        _require_searchable(asked, threat)
        if asked:
            space = _typed(asked, sources, given)
            example, has_defaults = _first_that_runs(space, experiment_at), False
            with suppress(InputError, RunError), warnings.catch_warnings(action="ignore"):
                example, has_defaults = experiment_at({}), True
        else:
            example, has_defaults = experiment_at({}), True
            if not (space := default_space(example, given)):
                raise InputError("Every setting of the default space is fixed. Give --search.")
        if threat is not None:
            victim = RandomActions(example.factory, seed=0)
            reach_of(threat := resolve_scale(threat, victim), victim)
        plan = cls(_absolute(sources), _spelled_out(given, example), space, threat, example)
        return plan._with_defaults(must_hold=bool(asked)) if has_defaults else plan

    def _with_defaults(self, must_hold: bool) -> "Plan":
        """In the default space they are tried even if one lies outside, as entropy=0 does."""
        settings, values = flattened(self.example.all_settings()), default_values(self.example)
        first = {key: values.get(key) for key in self.space}
        is_trial = not must_hold or all(self.space[key].holds(first[key]) for key in first)
        defaults = {key: settings.get(key) for key in self.space}
        return replace(self, defaults=defaults, first=first if is_trial else None)

    @property
    def is_attacked(self) -> bool:
        return self.threat is not None or robust_of(self.example.agent.config) is not None

    def settings_of(self, point: Point) -> Tree:
        """All that it takes to repeat a trial. A core does more for a trial of its own."""
        settings = merge(self.given, nest(point))
        return settings | ({"threads": 1} if settings.get("threads") in (None, "auto") else {})

    def describe(self) -> dict[str, Any]:
        """What must stay the same when a study is continued, by the names that a user knows."""
        example, threat = self.example, self.threat
        request: Tree = {"agent": example.agent_name, "environment": example.factory.name}
        length = {} if "steps" in self.space else {"steps": example.settings.steps}
        request |= length | self.given
        searched = {f"--search {key}": str(dimension) for key, dimension in self.space.items()}
        attacked = {"--eps": threat.eps, "--scale": threat.scale} if threat else {}
        return flattened(withhold(request)) | searched | attacked


def require_unfixed(searched: Iterable[str], fixed: Collection[str]) -> None:
    for key in searched:
        if _touches(key, fixed):
            raise InputError(f"{key} is both set and searched. Leave out one of the two.")


def _require_searchable(space: Space, threat: Threat | None) -> None:
    for key in space:
        if _touches(key, _DEFINE_THE_SCORE):
            raise InputError(f"{key} cannot be searched: trials must all be scored alike.")
        if _touches(key, _DEFINE_THE_THREAT) and threat is None:
            raise InputError(
                f"To search {key}, give the threat that every trial is scored under, with --eps."
            )


def _touches(key: str, others: Iterable[str]) -> bool:
    """Whether it is one of them, lies in one, or is a group that holds one."""
    return any(f"{key}.".startswith(f"{each}.") or each.startswith(f"{key}.") for each in others)


def _corners(space: Space) -> Iterator[Point]:
    """A few points that between them have every end and every choice."""
    for index in range(max(len(each.examples) for each in space.values())):
        yield {key: each.examples[index % len(each.examples)] for key, each in space.items()}


def _typed(space: Space, sources: Sources, given: Tree) -> Space:
    """With each value as its setting reads it, so that only counts are whole numbers."""
    agent, (env_id, _) = sources.agent_class(), sources.environment()
    corners = list(_corners(space))

    def read(key: str, value: Any) -> Any:
        errors = []
        for others in ({}, corners[0], corners[-1]):  # It may suit only some values of the others.
            try:
                groups = Layers.of(
                    agent, env_id, merge(given, nest(others | {key: value}))
                ).resolve()
            except InputError as error:
                errors.append(error)
            else:
                settings = {
                    k: v for each in groups for k, v in each.model_dump(mode="json").items()
                }
                return value if key == "preset" else flattened(settings).get(key, value)
        raise errors[0]

    typed: Space = {}
    for key, dimension in space.items():
        values = [read(key, value) for value in dimension.examples]
        if isinstance(dimension, Choices):
            typed[key] = choices_of(key, values)
        elif all(type(value) in (int, float) for value in values):
            low, high = values
            typed[key] = Range.of(key, low, high, isinstance(low, int) and isinstance(high, int))
        else:
            raise InputError(
                f"{key} is not a number, so it has no range. List its choices: {key}=A,B."
            )
    return typed


def _first_that_runs(space: Space, experiment_at: Callable[[Point], Experiment]) -> Experiment:
    """The environment may refuse some values, which is for trials to record, but not all."""
    errors = []
    for point in _corners(space):
        try:
            return experiment_at(point)
        except (InputError, RunError) as error:
            errors.append(error)
    raise errors[0]


def _absolute(sources: Sources) -> Sources:
    """Workers may have another working directory."""
    agent = sources.agent_name if isinstance(sources.agent, str) else sources.agent
    return sources._replace(agent=agent, env=sources.environment()[0] or sources.env)


def _spelled_out(given: Tree, example: Experiment) -> Tree:
    """With absolute paths, and with counts as numbers, since `200k` is `200000`."""
    resolved = example.all_settings()
    if isinstance(given.get("init"), GivenPolicy):  # It travels to the workers as it is.
        resolved["init"] = given["init"]
    return {"seed": 0} | given | {key: resolved[key] for key in _SPELLED_OUT if key in given}
