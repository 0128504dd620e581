"""Finding the twin of a Gymnasium environment, if it has one that is exactly the same task."""

import dataclasses
from typing import NamedTuple

from stalwart.envs.factory import EnvFactory
from stalwart.envs.twins import classic
from stalwart.envs.twins.base import Dynamics

_CLASSIC = "gymnasium.envs.classic_control."

# The entry point is checked too, since anyone may register something else under a familiar id.
TWINS: dict[str, tuple[str, type[Dynamics]]] = {
    "CartPole-v1": (_CLASSIC + "cartpole:CartPoleEnv", classic.CartPole),
    "Acrobot-v1": (_CLASSIC + "acrobot:AcrobotEnv", classic.Acrobot),
    "MountainCar-v0": (_CLASSIC + "mountain_car:MountainCarEnv", classic.MountainCar),
    "MountainCarContinuous-v0": (
        _CLASSIC + "continuous_mountain_car:Continuous_MountainCarEnv",
        classic.MountainCarContinuous,
    ),
    "Pendulum-v1": (_CLASSIC + "pendulum:PendulumEnv", classic.Pendulum),
}


class Twin(NamedTuple):
    dynamics: Dynamics
    time_limit: int | None


def find_twin(factory: EnvFactory) -> Twin | str:
    """The twin of the factory's environment, or else the reason that there is none."""
    spec, recipe = factory.spec, factory.recipe
    if spec is None or spec.id not in TWINS or spec.entry_point != TWINS[spec.id][0]:
        return f"{factory.name} has no compiled twin"
    if recipe.wrappers or spec.additional_wrappers:
        return "the compiled twin cannot apply wrappers"
    twin, args = TWINS[spec.id][1], {**spec.kwargs, **recipe.args}
    fields = {field.name for field in dataclasses.fields(twin)}
    for name, value in args.items():
        if name not in fields or not isinstance(value, int | float):
            return f"the compiled twin lacks env.{name}={value}"
    return Twin(twin(**args), recipe.max_episode_steps or spec.max_episode_steps)
