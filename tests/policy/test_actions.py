import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from stalwart import InputError
from stalwart.policy.actions import ActionLayout
from tests.support.envs import Strict
from tests.support.policies import linear_policy

SPACES = [
    Discrete(3, start=-1),
    Discrete(3, start=5, dtype=np.uint8),
    MultiDiscrete([[2, 3], [4, 5]], start=[[1, -2], [0, 7]]),
    MultiDiscrete([2, 3], dtype=np.int8),
    MultiBinary((2, 3)),
    Box(-0.1, 0.1, (2,), np.float64),
    Box(-0.1, 0.1, (2, 2), np.float32),
    Box(-0.1, 0.1, (2,), np.float16),
    Box(0, 255, (2,), np.uint8),
    Box(-3, 4, (2,), np.int64),
    Box(0, np.inf, (2,)),
    Dict(z=Box(0, 1, (2,)), a=Tuple([Discrete(2, start=3), Dict(b=MultiBinary(2))])),
]


def decode(space, *action):
    return ActionLayout(space).decode(np.array([action], np.float32))[0]


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize("stochastic", [False, True])
def test_every_action_is_a_member_even_when_saturated(space, stochastic):
    policy = linear_policy(Strict(Box(-50, 50, (3,)), space))
    policy.reset(seed=0)
    for observation in np.random.default_rng(0).uniform(-50, 50, (30, 3)):
        action = policy.act(observation, stochastic=stochastic)
        assert space.contains(action)
        if space.shape is not None:
            assert (action.shape, action.dtype) == (space.shape, space.dtype)


def test_choices_count_from_their_start():
    assert [decode(Discrete(3, start=-1), index) for index in range(3)] == [-1, 0, 1]
    assert decode(SPACES[2], 1, 0, 3, 2).tolist() == [[2, -2], [3, 9]]


@pytest.mark.parametrize(
    ("output", "expected"), [(-1, [0, -5]), (0, [0.5, 5]), (1, [1, 15]), (1.7, [1, 15])]
)
def test_a_box_is_rescaled_to_its_own_bounds(output, expected):
    box = Box(np.float32([0, -5]), np.float32([1, 15]))
    assert decode(box, output, output).tolist() == expected


def test_equal_bounds_give_their_constant():
    assert decode(Box(np.float32([2, 0]), np.float32([2, 1])), 0.3, 0).tolist() == [2, 0.5]


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_an_unbounded_box_is_not_rescaled(bound):
    box = Box(-bound, bound, (1,))
    assert not ActionLayout(box).bounded
    assert decode(box, 7).tolist() == [7]


def test_mixed_actions_come_back_in_the_structure_of_the_space():
    space = Dict([("throttle", Box(0, 10, (1,))), ("gear", Tuple([Discrete(4, start=1)]))])
    action = decode(space, 2, 0.5)
    assert list(action) == ["throttle", "gear"]
    assert (action["throttle"].tolist(), action["gear"]) == ([7.5], (3,))


@pytest.mark.parametrize(
    ("space", "message"),
    [(Text(5), "No agent handles Text"), (Tuple([]), "empty"), (Discrete(2**40), "more than")],
)
def test_a_space_that_no_agent_handles_is_refused(space, message):
    with pytest.raises(InputError, match=message):
        ActionLayout(space)


def test_acting_obeys_a_mask_in_each_of_its_forms():
    policy = linear_policy(Strict(Box(-1, 1, (1,)), MultiDiscrete([2, 3])))
    for mask in ([0, 1, 0, 0, 1], np.array([0, 1, 0, 0, 1], bool), ([0, 1], np.int8([0, 0, 1]))):
        for stochastic in (False, True):
            assert policy.act([0.5], mask, stochastic=stochastic).tolist() == [1, 2]
    with pytest.raises(InputError, match="forbids every action"):
        policy.act([0.5], [0, 0, 1, 1, 1])
    with pytest.raises(InputError, match=r"has 2 entries.*5 options"):
        policy.act([0.5], [1, 1])
