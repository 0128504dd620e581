"""Looking an environment over for the faults that quietly spoil training."""

import copy
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import data_equivalence

from stalwart.agents.registry import agents_for
from stalwart.envs.copies import find_conflict
from stalwart.envs.factory import Env, EnvFactory, env_errors
from stalwart.envs.readings import as_reward, checked_mask, read_mask
from stalwart.envs.survey import survey
from stalwart.envs.tcp.env import TcpEnv
from stalwart.envs.tcp.spares import keeping_connections
from stalwart.envs.twins.lookup import find_twin
from stalwart.errors import InputError
from stalwart.experiment.settings import RunSettings
from stalwart.experiment.sources import EnvSource, Sources
from stalwart.policy import spaces
from stalwart.policy.masks import MASK
from stalwart.policy.observations import is_image
from stalwart.policy.task import Task
from stalwart.storage.config import nest

MOST_STEPS = 2_000
MOST_SECONDS = 5.0
MOST_BYTES = 100_000_000
LARGE, SMALL = 100.0, 0.01
FEWEST_TO_JUDGE = 10
_NAMED_AT_MOST = 5


@dataclass(frozen=True)
class Findings:
    """What random play showed of an environment.

    Attributes:
        problems: Ways in which it breaks Gymnasium's contract, or will not resume exactly.
        advice: What may make learning slow, such as badly scaled features.
        steps: How many steps were played.
        agents: The agents that can handle its spaces.
        runner: The runner that training would take.
    """

    env: str
    observation_space: str
    action_space: str
    masked: bool
    problems: list[str]
    advice: list[str]
    steps: int
    episodes: int
    steps_per_second: float
    agents: list[str]
    runner: str


class _Moment(NamedTuple):
    """A reset, which has no action, or a step."""

    action: Any
    observation: Any
    reward: float
    ended: bool


@keeping_connections()
def check(env: EnvSource, config: Mapping[str, Any] | None = None) -> Findings:
    """Play an environment at random for a few seconds, and say what is wrong with it.

    Args:
        env: As for `train`.
        config: Settings that shape the environment, such as `env.NAME` and `wrappers`.
    """
    settings = RunSettings.parse(nest(config or {}))
    env_id, function = Sources("", env).environment()
    factory = EnvFactory(settings.recipe(env_id), function)
    seen = survey(factory, settings.masks)
    doing = f"Playing {factory.name} at random"
    with closing(factory()) as played, env_errors(lambda: doing):
        moments, seconds, problems = _play(played, seen.task)
        problems += _outside(seen.task, moments)
    with closing(factory()) as fresh, env_errors(lambda: doing):
        problems += _unrepeated(fresh, moments)
    advice = [*_scaling(seen.task, moments), *_advice(seen.task, moments)]
    if seen.normalizing:
        problems.append(seen.normalizing)
    if cause := find_conflict(factory, seen):
        cure = (
            "Training will take turns with evaluation"
            if factory.simulators
            else "Train with envs=1"
        )
        advice.insert(0, f"{cure}: {cause}.")
    if factory.suite == "envpool":
        advice.append("A run on EnvPool resumes from fresh episodes, so not exactly.")
    steps = sum(moment.action is not None for moment in moments)
    return Findings(
        env=factory.name,
        observation_space=str(seen.task.observations.space),
        action_space=str(seen.task.actions.space),
        masked=seen.task.masked,
        problems=problems,
        advice=advice,
        steps=steps,
        episodes=sum(moment.ended for moment in moments),
        steps_per_second=steps / max(seconds, 1e-9),
        agents=agents_for(seen.task),
        runner="compiled" if find_twin(factory, seen.source)[0] else "host",
    )


def _play(env: Env, task: Task) -> tuple[list[_Moment], float, list[str]]:
    """Random play, the seconds that its steps took, and any problem that cut it short."""
    random, space = np.random.default_rng(0), copy.deepcopy(env.action_space)
    space.seed(0)
    size = sum(array.nbytes for array in task.blank_observation().values())
    moments: list[_Moment] = []
    seconds, deadline = 0.0, time.perf_counter() + MOST_SECONDS
    for _ in range(max(min(MOST_STEPS, MOST_BYTES // size), 2)):
        if not moments or moments[-1].ended:
            observation, info = env.reset(seed=len(moments))
            moments.append(_Moment(None, copy.deepcopy(observation), 0.0, False))
        try:
            mask: Any = checked_mask(task, read_mask(env, info), False) if task.masked else None
            action = space.sample() if mask is None else task.actions.allowed(mask, random)
            began = time.perf_counter()
            observation, reward, terminated, truncated, info = env.step(copy.deepcopy(action))
            seconds += time.perf_counter() - began
            ended = bool(terminated or truncated)
            moments.append(_Moment(action, copy.deepcopy(observation), as_reward(reward), ended))
        except InputError as error:
            return moments, seconds, [str(error)]
        if time.perf_counter() > deadline:
            break
    return moments, seconds, []


def _columns(task: Task, moments: list[_Moment]) -> Iterator[tuple[str, spaces.Leaf, Any]]:
    """Each leaf's name, its space, and its values; or None if they do not have its shape."""
    for route, leaf in spaces.leaves(task.observations.space):
        try:
            values = np.array([spaces.follow(moment.observation, route) for moment in moments])
            fits = values.shape[1:] == leaf.shape and values.dtype.kind in "fiub"
        except (LookupError, TypeError, ValueError):
            fits = False
        yield "observation" + "".join(f"[{key!r}]" for key in route), leaf, values if fits else None


def _outside(task: Task, moments: list[_Moment]) -> list[str]:
    problems = []
    for name, leaf, values in _columns(task, moments):
        if values is None:
            problems.append(f"{name} is not always an array of the shape of its space, {leaf}.")
            continue
        if isinstance(leaf, Box):
            low, high = leaf.low, leaf.high
            values = values.astype(leaf.dtype) if low.dtype.kind == "f" else values
        else:
            starts, counts = (x.reshape(values.shape[1:]) for x in spaces.choices(leaf))
            low, high = starts, starts + counts - 1
        is_outside = ~((values >= low) & (values <= high) & np.isfinite(values))
        for entry in map(tuple, np.argwhere(is_outside.any(axis=0))[:_NAMED_AT_MOST]):
            strays = values[:, *entry][is_outside[:, *entry]]
            problems.append(
                f"{_entry(name, entry)} was outside its space, [{low[entry]:g}, {high[entry]:g}], "
                f"in {len(strays):,} of {len(values):,} observations; the first was {strays[0]:g}."
            )
    if broken := sum(not np.isfinite(moment.reward) for moment in moments):
        problems.append(f"The reward was NaN or infinite at {broken:,} steps.")
    return problems


def _unrepeated(env: Env, moments: list[_Moment]) -> list[str]:
    """Play the last episodes again on a new copy, which has none of the first copy's history."""
    starts = [index for index, moment in enumerate(moments) if moment.action is None]
    for start in reversed(starts[-3:]):
        if not _alike(env.reset(seed=start)[0], moments[start].observation):
            cause = "Draw from self.np_random, after super().reset(seed=seed)."
            if isinstance(env.unwrapped, TcpEnv):
                cause = "Draw all random numbers from the seed of reset."
            return [f"The same seed gave two different first observations. {cause}"]
        for step, moment in enumerate(moments[start + 1 :], 1):
            if moment.action is None:
                break
            observation, reward, terminated, truncated, _ = env.step(moment.action)
            outcome = observation, as_reward(reward), bool(terminated or truncated)
            if not _alike(outcome, moment[1:]):
                cause = "Something is unseeded, or survives a reset, so resuming may not be exact."
                return [f"The same seed and actions gave different results at step {step}. {cause}"]
    return []


def _alike(a: Any, b: Any) -> bool:
    return data_equivalence(a, b, exact=True) or ("nan" in repr(a) and repr(a) == repr(b))


def _scaling(task: Task, moments: list[_Moment]) -> Iterator[str]:
    cure = "Rescale it, or train with normalize.observations=true."
    for name, leaf, values in _columns(task, moments):
        if values is None or not isinstance(leaf, Box) or is_image(leaf):
            continue
        numbers = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
        reach, spread = np.abs(numbers).max(axis=0), numbers.std(axis=0)
        is_bad = (reach > LARGE) | ((spread > 1e-9 * reach) & (spread < SMALL))
        for entry in map(tuple, np.argwhere(is_bad)[:_NAMED_AT_MOST]):
            figures = f"mean {numbers[:, *entry].mean():.3g}, deviation {spread[entry]:.3g}"
            yield f"{_entry(name, entry)} is badly scaled: {figures}. {cure}"
        # An entry whose bounds are equal is declared to be constant, as a mask may well be.
        if len(numbers) > FEWEST_TO_JUDGE and not name.endswith(f"[{MASK!r}]"):
            yield from _constants(name, values, leaf.low < leaf.high)


def _constants(name: str, values: np.ndarray, may_vary: np.ndarray) -> Iterator[str]:
    entries = list(map(tuple, np.argwhere(may_vary & (values == values[0]).all(axis=0))))
    listed = [f"{_entry(name, at)} is always {values[0][at]:g}" for at in entries[:_NAMED_AT_MOST]]
    if others := len(entries) - len(listed):
        listed.append(f"{others:,} more never change")
    if listed:
        yield (
            f"In random play, {', '.join(listed)}. A policy cannot learn how to answer a feature "
            "that is constant: vary it as it will vary in use, or leave it out."
        )


def _advice(task: Task, moments: list[_Moment]) -> Iterator[str]:
    rewards = np.array([moment.reward for moment in moments if moment.action is not None])
    largest = np.abs(rewards[np.isfinite(rewards)]).max(initial=0)
    if largest > LARGE:
        yield f"Rewards reach {largest:.3g}. Rescale them, or train with normalize.rewards=true."
    if not rewards.any():
        yield "Random play earned no reward, so an agent has little to learn from at first."
    if not any(moment.ended for moment in moments):
        yield f"No episode ended in {len(rewards):,} steps. If none can, set max_episode_steps."
    if not task.actions.bounded:
        yield "The actions are unbounded, so they cannot be rescaled, and some agents refuse them."


def _entry(name: str, index: tuple[Any, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name
