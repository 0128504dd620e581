"""From a model's zip to a policy for its environment's raw observations."""

import inspect
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from stalwart.envs.conforming import layers
from stalwart.envs.factory import Env, EnvFactory, EnvFunction, EnvLike, find_spec
from stalwart.envs.imports import load_object
from stalwart.envs.readings import starts_with_mask
from stalwart.envs.suites import suite_of
from stalwart.envs.tcp.scheme import is_tcp
from stalwart.envs.trust import factory_for, is_only_words
from stalwart.errors import InputError
from stalwart.evaluation.episodes import require_fit
from stalwart.interop.refusals import errors_naming
from stalwart.interop.sb3.inputs import match_inputs, normalizer
from stalwart.interop.sb3.model import Model, read_model
from stalwart.interop.sb3.networks import Converter
from stalwart.interop.sb3.pairing import NO_FILE, find_statistics
from stalwart.interop.sb3.stacks import confirm_stack, count_frames, stack_wrapper
from stalwart.interop.sb3.statistics import Statistics, read_statistics
from stalwart.interop.sb3.zoo_folder import ZooSettings, is_importable, read_zoo_settings
from stalwart.policy.file import rehearse
from stalwart.policy.policy import Policy
from stalwart.policy.spaces import Space
from stalwart.policy.task import Recipe, Task


def import_model(path: Path, env: EnvLike, statistics_path: Path | None, trust: bool) -> Policy:
    """With no environment that can be made, the policy takes observations as SB3's network did."""
    with errors_naming(path):
        model = read_model(path)
        zoo = read_zoo_settings(path, model.algorithm, trust)
    statistics = _statistics(path, model, zoo, statistics_path)
    recipe = _recipe(path, zoo, env, trust)
    with errors_naming(path):
        policy = _policy(model, model.observation_space, statistics, recipe)
    policy.trusted = trust
    try:
        factory = _with_atari_protocol(factory_for(policy, env), model.observation_space)
        made = factory()
    except InputError:
        if env is not None:
            raise
        # Whatever needs the environment will meet the same error, or may name a game.
        policy.recipe = replace(recipe, atari=_atari_wrapper(recipe, model.observation_space))
        return policy

    with closing(made):
        space, recipe = made.observation_space, factory.recipe
        frames = count_frames(space, model.observation_space)
        if frames == 0:
            raise InputError(
                f"The model does not fit {factory.name}: it observes {model.observation_space}, "
                f"not {space}."
            )
        with errors_naming(path):
            seen = batch_space(space, frames) if frames > 1 else space
            policy = _policy(model, seen, statistics, recipe)
        require_fit(replace(policy, task=Task.of(space, model.action_space)), made, factory.name)
        if model.is_maskable:
            _require_masks(path, made, factory.name)
    if frames > 1:
        if frames != zoo.frames:
            confirm_stack(path, space, model.observation_space, frames)
        with errors_naming(path):
            stack = stack_wrapper(space, frames, statistics)
        policy.recipe = replace(recipe, wrappers=[*recipe.wrappers, stack])
    policy.trusted = True  # The environment is the caller's choice, or has passed as harmless.
    return policy


def _require_masks(path: Path, env: Env, name: str) -> None:
    if not starts_with_mask(env, name):
        raise InputError(
            f"{path} is a MaskablePPO model, and would take forbidden actions, since {name} gives "
            "no action masks. Give an environment with an action_masks() method, or a function "
            "that adds its ActionMasker, as --env file.py:function."
        )


def _statistics(path: Path, model: Model, zoo: ZooSettings, given: Path | None) -> Statistics:
    if given is None:
        return find_statistics(path, model, zoo)
    with errors_naming(given):
        return Statistics({}) if given == NO_FILE else read_statistics(given)


def _recipe(path: Path, zoo: ZooSettings, env: EnvLike, trust: bool) -> Recipe:
    """As much of the model's own environment as applies to `env`."""
    recipe = zoo.recipe
    is_id = isinstance(env, str) and (find_spec(env) or suite_of(env) or is_tcp(env))
    creator = None if is_id else load_object(env) if isinstance(env, str) else env
    is_function = creator is not None and not _is_plain_class(creator)
    if zoo.missing and not is_function:
        names = ", ".join(wrapper.path for wrapper in zoo.missing)
        can_import = not (trust or recipe.atari) and all(map(is_importable, zoo.missing))
        raise InputError(
            f"{path} was trained with {names:.300}, and would act wrongly without that. Give a "
            "function that makes the environment with all its wrappers, as --env file.py:function"
            f"{', or --trust to import them' * can_import}."
        )
    if creator is not None:
        takes_args = not is_function or _takes(creator, recipe)
        recipe = replace(recipe, id=None, args=recipe.args if takes_args else {}, atari={})
    if env is not None and not (trust or is_only_words(recipe.args)):
        raise InputError(
            f"The settings beside {path} give its environment the arguments {recipe.args!r:.200}, "
            "which could open files. If you trust them, give --trust, or trust=True."
        )
    if is_function and (recipe.wrappers or recipe.max_episode_steps):
        wrappers = _wrappers_of(EnvFactory(Recipe(args=recipe.args), creator))
        if zoo.missing or wrappers - {OrderEnforcing, PassiveEnvChecker, TimeLimit}:
            return Recipe(args=recipe.args)  # The function has seen to the wrappers.
        if TimeLimit in wrappers:
            return replace(recipe, max_episode_steps=None)
    return recipe


def _is_plain_class(creator: EnvFunction) -> bool:
    return isinstance(creator, type) and not issubclass(creator, gymnasium.Wrapper)


def _takes(function: EnvFunction, recipe: Recipe) -> bool:
    with suppress(TypeError, ValueError):
        return bool(inspect.signature(function).bind_partial(**recipe.args))
    return False


def _wrappers_of(factory: EnvFactory) -> set[type]:
    with closing(factory.finish(made := factory.make())):
        return {type(layer) for layer in layers(made) if isinstance(layer, gymnasium.Wrapper)}


def _policy(model: Model, space: Space, statistics: Statistics, recipe: Recipe) -> Policy:
    task = Task.of(space, model.action_space, model.is_maskable)
    inputs = match_inputs(space, model.observation_space)
    assert inputs is not None
    policy = Policy(
        task=task,
        normalizer=normalizer(inputs, statistics),
        **Converter(model, inputs, statistics.reward_unit).convert()._asdict(),
        agent=model.algorithm,
        steps=model.steps,
        recipe=recipe,
    )
    rehearse(policy)
    return policy


def _with_atari_protocol(factory: EnvFactory, theirs: Space) -> EnvFactory:
    """Without `AtariWrapper`, SB3 plays ale-py's own environment."""
    if factory.atari is None:
        return factory
    atari = _atari_wrapper(factory.recipe, theirs) or {"preprocess": False}
    return EnvFactory(replace(factory.recipe, atari=atari))


def _atari_wrapper(recipe: Recipe, theirs: Space) -> dict[str, Any]:
    """On a game, square frames that no other wrapper made mean `AtariWrapper`."""
    shape = sorted(theirs.shape or ())
    if len(shape) == 3 and shape[1] == shape[2] and not recipe.wrappers:
        return {"sb3": True, **recipe.atari, "stack": shape[0], "size": shape[1]}
    return recipe.atari
