import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import stalwart
from stalwart import InputError, Threat
from stalwart.policy.layers import Flatten, Network
from stalwart.policy.observations import ObservationLayout
from stalwart.threats.box import Reach
from tests.support.victims import dense, policy_of, walker


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (("1/255", "Range"), (1 / 255, "range")),
        (("1e-1", "0.5, 0,2"), (0.1, (0.5, 0, 2))),
        ((0, "[0.5 0 2]"), (0, (0.5, 0, 2))),
        ((np.float32(0.5), np.array([[1, 2], [3, 4]])), (0.5, (1, 2, 3, 4))),
    ],
)
def test_a_threat_as_people_write_it(given, meant):
    threat = Threat(*given)
    assert (threat.eps, threat.scale) == meant


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ((-0.1,), "eps should be greater than or equal to 0"),
        ((float("nan"),), "eps should be a finite"),
        (("1/0",), "eps should be a number, or a fraction"),
        (("0,1",), "decimal point"),
        ((0.1, "sd"), "scale should be raw, std, range or a list"),
        ((0.1, [1, -1]), "scale should hold finite numbers that are not negative"),
        *(((0.1, huge), "scale should hold finite") for huge in (10**400, [1, -(10**400)])),
        ((10**400,), "eps should be"),
    ],
)
def test_a_senseless_threat_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        Threat(*given)


@pytest.mark.parametrize(
    ("space", "scale", "cause"),
    [
        (Box(-1, 1, (2,)), [1, 1, 1], "scale has 3 numbers, but the observation has 2"),
        (Box(np.float32([0, 0]), np.float32([1, np.inf])), "range", "feature 1 has no bounds"),
        (Discrete(2), "raw", "never moves discrete parts"),
    ],
)
def test_a_threat_that_does_not_fit_the_space_is_refused(space, scale, cause):
    policy = policy_of([dense(np.eye(2))], space)
    with pytest.raises(InputError, match=cause):
        stalwart.perturb(policy, [space.sample()], Threat(0.1, scale), "random")


def radii(policy, *threat):
    return stalwart.attack(policy, Threat(*threat), [], episodes=1).radii["values"]


def test_each_scale_gives_its_radii():
    assert radii(walker(), 0.1) == [0.1]
    assert radii(walker(), 0.1, "range") == [1.8]
    assert radii(walker(), 0.1, [3]) == [0.3]


def test_only_what_may_move_moves_and_only_in_its_own_steps():
    space = Dict(
        count=Box(0, 9, (1,), np.int64),
        gear=Discrete(3, start=-1),
        level=Box(-0.1, 0.1, (2,), np.float64),
        picture=Box(0, 255, (8, 8), np.uint8),
    )
    policy = policy_of(Network(((Flatten(),),), None, (dense(np.ones((70, 2))),)), space)
    space.seed(0)
    given = [space.sample() for _ in range(200)]

    def moves(*threat):
        seen = stalwart.perturb(policy, given, Threat(*threat), "random")
        assert all(member in space for member in seen)
        pairs = list(zip(seen, given, strict=True))
        return {k: np.abs([np.float64(a[k]) - b[k] for a, b in pairs]).max(axis=0) for k in space}

    by_list = moves(1, [1.9, 0, 0.5])
    assert (by_list["count"], by_list["gear"], by_list["picture"].max()) == (1, 0, 0)
    assert by_list["level"][0] == 0 < by_list["level"][1]
    assert (moves("1/255", "range")["picture"] == 1).all()


def test_less_than_a_grey_level_is_refused():
    space = Box(0, 255, (8, 8), np.uint8)
    policy = policy_of(Network(((Flatten(),),), None, (dense(np.ones((64, 2))),)), space)
    with pytest.raises(InputError, match=r"moves nothing.*1/255"):
        stalwart.perturb(policy, [space.sample()], Threat(0.00392, "range"), "random")


def test_a_box_goes_around_an_action_too():
    space = Dict(gear=Discrete(3), torque=Box(-2, 2, (2,)))
    layout = ObservationLayout(space)
    actions = layout.zeros(1)
    layout.write({"gear": 2, "torque": np.float32([0, 1.5])}, actions, 0)
    box = Reach.of(space, 0.25, "range").around(actions)
    low, high = (layout.read(corner, 0) for corner in box)
    assert low["gear"] == high["gear"] == 2
    assert (low["torque"].tolist(), high["torque"].tolist()) == ([-1, 0.5], [1, 2])
    assert low in space
    assert high in space
