"""Settings for images that no space can tell, and a few random steps do."""

import math
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np

from stalwart.agents.config import AgentConfig, OffPolicyConfig
from stalwart.agents.normalizers import OBSERVATION_LIMIT
from stalwart.envs.factory import EnvFactory
from stalwart.envs.readings import checked_mask, read_mask
from stalwart.experiment.settings import RunSettings
from stalwart.policy.task import Task
from stalwart.storage.config import Tree

STEPS = 100
# A picture that stays below this share of a byte's range is all but black, so it is no picture.
_DARK = 1 / 8
_BYTE = 255


class Sample(NamedTuple):
    largest: dict[str, float]  # In size, of each image's entries.
    truncated_after: list[int]  # The lengths of the episodes that were truncated.


def image_settings(
    settings: RunSettings, config: AgentConfig, task: Task, factory: EnvFactory, is_vector: bool
) -> Tree:
    """For a new run: `image_max` if an image is a grid of symbols, and `steps_per_final`."""
    if not task.observations.images:
        return {}
    decided: Tree = {}
    sample = Sample({}, []) if factory.atari else _play(factory, task)
    bounds = task.observations.image_max
    maxima = [_image_max(bounds[key], sample.largest.get(key, 0)) for key in bounds]
    if settings.image_max is None and maxima != list(bounds.values()):
        decided["image_max"] = maxima
    if isinstance(config, OffPolicyConfig):
        limit = factory.recipe.max_episode_steps or (
            factory.spec and factory.spec.max_episode_steps
        )
        shortest = min([limit or math.inf, *sample.truncated_after])
        decided["steps_per_final"] = _steps_per_final(config, shortest, is_vector)
    return decided


def _image_max(bound: float, largest: float) -> float:
    """MiniGrid, for one, declares 0 to 255 for symbols up to 10.

    Symbols must stay about 1 apart: even divided by 10, its agent's directions are learned late.
    """
    is_symbols = bound >= _BYTE and 0 < largest < _DARK * _BYTE
    return math.ceil(largest / OBSERVATION_LIMIT) if is_symbols else bound


def _steps_per_final(config: OffPolicyConfig, episode: float, is_vector: bool) -> int:
    """Few enough that no last image is overwritten while its step is still in replay."""
    steps = config.buffer // config.envs  # Of each environment.
    # A vector's rows may each skip a step after any rollout, and that keeps an image too.
    finals = math.ceil(steps / episode) + is_vector * math.ceil(steps / config.rollout)
    return (
        max(min(config.steps_per_final, steps // finals), 1) if finals else config.steps_per_final
    )


def _play(factory: EnvFactory, task: Task) -> Sample:
    layout, random = task.observations, np.random.default_rng(0)
    sample, seen = Sample(dict.fromkeys(layout.images, 0.0), []), layout.zeros(1)
    flags = np.ones(sum(task.actions.choices), bool)
    # An environment that fails will fail again in training, which reports where.
    with closing(factory()) as env, suppress(Exception, SystemExit):
        (observation, info), length = env.reset(seed=0), 0
        for _ in range(STEPS):
            if task.masked:
                flags = np.asarray(checked_mask(task, read_mask(env, info), is_last=False))
            layout.write(observation, seen, 0)
            for key, largest in sample.largest.items():
                sample.largest[key] = max(largest, float(np.abs(seen[key]).max()))
            action, length = task.actions.allowed(flags, random), length + 1
            observation, _, terminated, truncated, info = env.step(action)
            if truncated and not terminated:
                sample.truncated_after.append(length)
            if terminated or truncated:
                (observation, info), length = env.reset(), 0
    return sample
