"""Which of a policy's settings follow it to another environment."""

from types import SimpleNamespace

import pytest

from stalwart.envs.trust import recipe_for
from stalwart.policy.task import Recipe

HERE = "tcp://127.0.0.1:5555"


@pytest.mark.parametrize(
    ("own", "other", "is_kept"),
    [
        (HERE, "tcp://127.0.0.2:6000", True),
        (HERE, "tcp://127.0.0.1:5555,127.0.0.1:5556", True),
        (HERE, "Pendulum-v1", False),
        ("Pendulum-v1", HERE, False),
        ("CartPole-v0", "CartPole-v1", True),
    ],
)
def test_a_time_limit_holds_for_the_same_environment_elsewhere(own, other, is_kept):
    policy = SimpleNamespace(recipe=Recipe(own, max_episode_steps=7), trusted=False)
    recipe = recipe_for(policy, other)
    assert (recipe.id != own, recipe.max_episode_steps) == (True, 7 if is_kept else None)
