"""From a model's zip to a policy for its environment's raw observations."""

import math
import warnings
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector.utils import batch_space

from stalwart.envs.evaluation import require_fit
from stalwart.envs.factory import EnvFactory, EnvFunction
from stalwart.envs.trust import MAX_FRAMES, factory_for, is_only_words
from stalwart.errors import InputError
from stalwart.formats.foreign.zoo_environments import frame_stack
from stalwart.formats.sb3.archive import blaming
from stalwart.formats.sb3.inputs import match_inputs, normalizer
from stalwart.formats.sb3.model import Model, read_model
from stalwart.formats.sb3.networks import Converter
from stalwart.formats.sb3.statistics import Statistics, read_statistics
from stalwart.formats.sb3.zoo_folder import Surroundings, surroundings
from stalwart.policy import spaces
from stalwart.policy.file import rehearse
from stalwart.policy.policy import Policy
from stalwart.policy.spaces import Space
from stalwart.policy.task import Recipe, Task


def import_model(
    path: Path, env: str | EnvFunction | None, statistics_path: Path | None, trust: bool
) -> Policy:
    """With no environment that can be made, the policy takes observations as SB3's network did."""
    with blaming(path):
        model, around = read_model(path), surroundings(path)
    statistics = _statistics(path, model, around, statistics_path or around.normalizer)
    # A function makes the environment whole, with whatever wrappers it needs.
    recipe = Recipe() if callable(env) else around.recipe
    if env is not None and not (trust or is_only_words(recipe.args)):
        raise InputError(
            f"The settings beside {path} give its environment the arguments {recipe.args!r:.200}, "
            "which could open files. If you trust them, call stalwart.load(…, trust=True)."
        )
    with blaming(path):
        policy = _policy(model, model.observation_space, statistics, recipe)
    policy.trusted = trust
    try:
        factory = _with_atari_stack(factory_for(policy, env), model.observation_space)
        made = factory()
    except InputError:
        if env is None:
            return policy  # Whatever needs the environment will meet the same error.
        raise

    with closing(made):
        space, recipe = made.observation_space, factory.recipe
        frames = _frames(space, model.observation_space)
        if frames == 0:
            raise InputError(
                f"The model does not fit {factory.name}: it observes {model.observation_space}, "
                f"not {space}."
            )
        with blaming(path):
            seen = batch_space(space, frames) if frames > 1 else space
            policy = _policy(model, seen, statistics, recipe)
        require_fit(replace(policy, task=Task.of(space, model.action_space)), made, factory.name)
    if frames > 1:
        if frames != around.frames:
            message = (
                f"By its shape, {path} reads a stack of {frames} frames. It will be given one."
            )
            warnings.warn(message, stacklevel=3)
        stack = frame_stack(frames, _padding(space, statistics))
        policy.recipe = replace(recipe, wrappers=[*recipe.wrappers, stack])
    policy.trusted = True  # The environment is the caller's choice, or has passed as harmless.
    return policy


def _statistics(path: Path, model: Model, around: Surroundings, file: Path | None) -> Statistics:
    if file is not None:
        with blaming(file):
            return read_statistics(file)
    # On-policy algorithms keep an unnormalised observation only under `VecNormalize`.
    has_sign = model.is_on_policy and model.settings.get("_last_original_obs") is not None
    if has_sign if around.needs_normalizer is None else around.needs_normalizer:
        warnings.warn(
            f"{path} was trained under VecNormalize, but its statistics were not found, and "
            "without them it may act badly. Give them with: stalwart import --normalizer FILE",
            stacklevel=4,
        )
    return Statistics({})


def _policy(model: Model, space: Space, statistics: Statistics, recipe: Recipe) -> Policy:
    task, inputs = Task.of(space, model.action_space), match_inputs(space, model.observation_space)
    assert inputs is not None
    policy = Policy(
        task=task,
        normalizer=normalizer(inputs, statistics),
        **Converter(model, inputs, statistics.reward_unit).convert()._asdict(),
        agent=model.algorithm,
        steps=int(model.settings["num_timesteps"]),
        recipe=recipe,
    )
    rehearse(policy)
    return policy


def _with_atari_stack(factory: EnvFactory, theirs: Space) -> EnvFactory:
    """A game stacks its own frames. Unless a Zoo folder says how many, the model's shape does."""
    if factory.atari is None or factory.recipe.atari or len(theirs.shape or ()) != 3:
        return factory
    return EnvFactory(replace(factory.recipe, atari={"stack": min(theirs.shape or ())}))


def _frames(ours: Space, theirs: Space) -> int:
    """How many of our observations make one of theirs, or 0 if no number does."""
    if match_inputs(ours, theirs) is not None:
        return 1
    if not all(isinstance(leaf, Box) for _, leaf in spaces.leaves(ours)):
        return 0  # SB3 stacks nothing else.
    own, other = (
        sum(math.prod(leaf.shape or ()) for _, leaf in spaces.leaves(space))
        for space in (ours, theirs)
    )
    frames = other // max(own, 1)
    fits = 1 < frames <= MAX_FRAMES and match_inputs(batch_space(ours, frames), theirs) is not None
    return frames if fits else 0


def _padding(frame: Space, statistics: Statistics) -> Any:
    """SB3 pads a stack with zeros, which stand for the mean if each frame was normalised first."""
    blanks, is_mean = [], False
    for route, leaf in spaces.leaves(frame):
        assert isinstance(leaf, Box)
        blank = np.zeros(leaf.shape)
        if route in statistics.moments and statistics.moments[route][0].shape == leaf.shape:
            blank, is_mean = statistics.moments[route][0], True
        blanks.append(np.clip(blank.astype(leaf.dtype), leaf.low, leaf.high).tolist())
    return spaces.assemble(frame, iter(blanks)) if is_mean else "zero"
