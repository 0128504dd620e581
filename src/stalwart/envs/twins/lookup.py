"""Finding the twin of a Gymnasium environment, if it has one that is exactly the same task."""

import dataclasses
from typing import Any, NamedTuple

from stalwart.envs import HYPERCUBE
from stalwart.envs.factory import EnvFactory
from stalwart.envs.hypercube import Rules
from stalwart.envs.twins import classic
from stalwart.envs.twins.base import Dynamics
from stalwart.envs.twins.custom import JaxEnv

_CLASSIC = "gymnasium.envs.classic_control."

# The entry point is checked too, since anyone may register something else under a familiar id.
TWINS: dict[str, tuple[str, Any]] = {
    "CartPole-v1": (_CLASSIC + "cartpole:CartPoleEnv", classic.CartPole),
    "Acrobot-v1": (_CLASSIC + "acrobot:AcrobotEnv", classic.Acrobot),
    "MountainCar-v0": (_CLASSIC + "mountain_car:MountainCarEnv", classic.MountainCar),
    "MountainCarContinuous-v0": (
        _CLASSIC + "continuous_mountain_car:Continuous_MountainCarEnv",
        classic.MountainCarContinuous,
    ),
    "Pendulum-v1": (_CLASSIC + "pendulum:PendulumEnv", classic.Pendulum),
    "stalwart/Hypercube-v0": (HYPERCUBE, classic.Hypercube),
}


class Twin(NamedTuple):
    dynamics: Dynamics
    time_limit: int | None


def find_twin(factory: EnvFactory, source: object = None) -> tuple[Twin | None, str]:
    """The twin of the factory's environment, or else None and the reason that there is none.

    `source` is what its `Survey` found the environment to be made from.
    """
    spec, recipe = factory.spec, factory.recipe
    if recipe.wrappers or (spec and spec.additional_wrappers):
        return None, "compiled environments cannot take wrappers"
    if isinstance(source, JaxEnv):
        return Twin(source, recipe.max_episode_steps or source.max_episode_steps), ""
    if spec is None or spec.id not in TWINS or spec.entry_point != TWINS[spec.id][0]:
        return None, f"{factory.name} has no compiled twin"
    twin, args = TWINS[spec.id][1], {**spec.kwargs, **recipe.args}
    limit = recipe.max_episode_steps or spec.max_episode_steps
    if twin is classic.Hypercube and "render_mode" not in args:
        return Twin(twin(Rules.parse(args)), limit), ""
    fields = {field.name for field in dataclasses.fields(twin)}
    for name, value in args.items():
        if name not in fields or not isinstance(value, int | float):
            return None, f"the compiled twin lacks env.{name}={value}"
    return Twin(twin(**args), limit), ""
