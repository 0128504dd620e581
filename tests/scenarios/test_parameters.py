import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import stalwart
from stalwart import InputError
from stalwart.policy.task import Recipe
from tests.support.furnace import Furnace, Integral, idle, total_of
from tests.support.policies import linear_policy


def with_attributes(env, **values):
    vars(env.unwrapped).update(values)
    return env


@pytest.mark.parametrize(
    ("vary", "make"),
    [
        ({"power": 0.8}, lambda: Furnace(power=0.8)),
        ({"noise": "2x"}, lambda: Furnace(noise=0.1)),
        ({"walls.holes": 3}, lambda: Furnace(walls={"holes": 3})),
        ({"loss": "2x", "env.power": 2}, lambda: with_attributes(Furnace(2), loss=0.2)),
        ({"leaks[1]": 0.04}, lambda: with_attributes(Furnace(), leaks=np.array([0.01, 0.04]))),
        ({"leaks": "2x"}, lambda: Furnace(walls={"holes": 2})),
        ({"power": 1}, Furnace),
    ],
)
def test_a_parameter_is_what_a_plain_loop_would_set(vary, make):
    expected = [total_of(make(), Integral(), seed) for seed in range(3)]
    assert stalwart.evaluate(Integral, 3, env=Furnace, vary=vary).returns == expected


class Telling(Furnace):
    """Its return is its power or, with `substeps`, their number."""

    LENGTH = 1

    def __init__(self, substeps=0, mass=2, **rest):
        super().__init__(**rest)
        self.paid = len(range(substeps)) or self.power * mass / 2

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.paid, *rest


def test_a_range_is_uniform_and_whole_only_where_the_environment_needs_that():
    def drawn(**vary):
        return stalwart.evaluate(idle, 300, env=Telling, vary=vary, processes=0).returns

    assert stats.kstest(drawn(power=(3, 5)), "uniform", (3, 2)).pvalue > 0.01
    assert len(set(drawn(mass="1:3"))) == 300
    assert set(drawn(substeps="2:4")) == {2, 3, 4}


def test_what_copies_share_is_set_for_each_and_then_put_back():
    class Sharing(Furnace):
        table = np.array([0.01, 0.02])

        def __init__(self):
            super().__init__()
            self.leaks = self.table

    options = {"vary": {"leaks[0]": (0, 0.2)}, "episodes": 4}
    apart = stalwart.evaluate(Integral, env=Furnace, **options).return_mean
    assert (
        stalwart.attack(Integral, stalwart.Threat(0), [], env=Sharing, **options).natural == apart
    )
    assert Sharing.table.tolist() == [0.01, 0.02]


def test_cartpoles_derived_values_follow():
    env = with_attributes(gym.make("CartPole-v1"), masscart=5, total_mass=5.1)
    result = stalwart.evaluate(lambda _: 0, 1, env="CartPole-v1", vary={"masscart": 5})
    assert result.returns == [total_of(env, lambda _: 0, 0)]


def test_hoppers_masses_and_friction():
    env = gym.make("Hopper-v5")
    policy, model = linear_policy(env, Recipe("Hopper-v5")), env.unwrapped.model
    usual = total_of(env, policy, 0)
    model.body_mass[1], model.geom_friction[:, 0] = 6, 0.2 * model.geom_friction[:, 0]
    vary = {"model.body_mass[1]": 6, "model.geom_friction[:,0]": "0.2x"}
    assert stalwart.evaluate(policy, 1, vary=vary).returns == [total_of(env, policy, 0)] != [usual]


def test_a_parameter_that_acts_only_beside_another_is_kept():
    vary = {"leaks[0]": (0.1, 0.2), "walls.holes": (0, 1)}
    assert stalwart.evaluate(Integral, 1, env=Furnace, vary=vary).lengths == [Furnace.LENGTH]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"pwoer": 2}, "Unknown parameter 'pwoer'. Did you mean 'power'?"),
        ({"leaks.sizee": 2}, "Did you mean 'leaks.size'?"),
        ({"leaks[2]": 1}, "an index that does not exist"),
        ({"leaks.size": 3}, "cannot be set"),
        ({"colour": (1, 9)}, "colour has no effect: 20 episodes were the same"),
        ({"walls.doors": 2}, "walls.doors has no effect"),
        ({"setpoint": 9}, "since reset() sets it anew"),
        ({"leaks": 0.1}, "holds 2 numbers"),
        ({"walls.holes": "2x"}, "is not known"),
        ({"metadata": 1}, "is not a number"),
        ({"power": "10%"}, "cannot be given in %"),
        ({"power": "low"}, "should be a number"),
        ({"reset()": 1}, "is not a parameter's name"),
    ],
)
def test_a_parameter_that_is_none_is_refused(vary, message):
    for function in (stalwart.evaluate, stalwart.audit):
        with pytest.raises(InputError) as caught:
            function(Integral, env=Furnace, vary=vary)
        assert message in str(caught.value)
