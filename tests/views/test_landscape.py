"""The policies here are linear, so what each picture should show is known exactly."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from IPython.core.formatters import DisplayFormatter
from matplotlib.quiver import Quiver

import stalwart
from stalwart.policy.file import write_policy
from stalwart.policy.layers import LSTM, Dense, Flatten, Network
from stalwart.policy.observations import Normalizer
from stalwart.policy.rules import Deterministic, Greedy, Squashed, Stochastic
from stalwart.policy.task import Recipe
from tests.support.policies import linear_policy


class Script(gymnasium.Env):
    """Shows `observations` in turn, whatever the actions."""

    def __init__(self, observation_space, action_space, observations=()):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)
        self.observations = observations or [observation_space.sample() for _ in range(3)]

    def reset(self, *, seed=None, options=None):
        self.left = list(self.observations)
        return self.left.pop(0), {}

    def step(self, action):
        return self.left.pop(0), 0.0, not self.left, False, {}


def linear(*weight, bias=0.0):
    weight = np.float32(weight)
    return Network(layers=(Dense(weight, np.full(weight.shape[1], bias, np.float32)),))


def panels(env, features=(), **fields):
    """The axes of the picture, by title."""
    figure = stalwart.landscape(linear_policy(env, **fields), features=features, env=lambda: env)
    return {axes.get_title("left") or axes.get_title(): axes for axes in figure.axes}


def assert_band(axes, low, high):
    x, y = axes.collections[0].get_paths()[0].vertices.T
    on_low, on_high = np.isclose(y, low(x), atol=1e-5), np.isclose(y, high(x), atol=1e-5)
    assert (on_low | on_high).all()
    assert min(on_low.mean(), on_high.mean()) > 0.4


def test_a_squashed_actor_and_its_q_surface_in_the_environments_units():
    env = Script(Box(-1, 1, (1,)), Box(0, 10, (1,)))
    actor, critic = linear([2, 0]), linear([1], [3])
    drawn = panels(env, network=actor, rule=Squashed(1), critic=critic, critic_takes_action=True)
    s, action = drawn["Action"].lines[0].get_data()
    np.testing.assert_allclose(action, 5 + 5 * np.tanh(2 * s), atol=1e-5)
    assert_band(drawn["Action"], *(lambda s, d=d: 5 + 5 * np.tanh(2 * s + d) for d in (-1, 1)))
    *_, height = drawn["Q(s, a)"].lines[0].get_data_3d()
    np.testing.assert_allclose(height, s + 3 * np.tanh(2 * s), atol=1e-5)
    contours = drawn["Q(s, a), and the policy in red"].collections[0]
    assert (contours.zmin, contours.zmax) == (-4, 4)
    s, a = contours.get_paths()[-1].vertices.T  # The highest band.
    assert (s + 3 * (a / 5 - 1) >= contours.levels[-2] - 1e-4).all()


def test_a_gaussian_actor_is_normalised_and_clipped_as_when_it_acts():
    env = Script(Box(0, 8, (1,)), Box(-1, 1, (1,)))
    normalizer = Normalizer(*np.float32([[4], [2], [10]]))
    rule = Stochastic((), np.log(np.float32([0.25])))
    drawn = panels(env, network=linear([1]), rule=rule, normalizer=normalizer, critic=linear([7]))
    assert_band(
        drawn["Action"], *(lambda s, d=d: np.clip(s / 2 - 2 + d, -1, 1) for d in (-0.25, 0.25))
    )
    s, value = drawn["Value"].lines[0].get_data()
    np.testing.assert_allclose(value, 7 * (s - 4) / 2, atol=1e-5)


def test_two_dimensions_show_values_arrows_and_a_whole_episode():
    path = [[0, 0], [0.5, 0.25], [1, 0.5]]
    env = Script(Box(-1, 1, (2,)), Box(-1, 1, (2,)), np.float32(path).tolist())
    actor, rule = linear([0, 1], [-1, 0]), Deterministic(np.ones(2))
    drawn = panels(env, network=actor, rule=rule, critic=linear([1], [10]))
    flat = drawn["Value, with arrows a[0] →, a[1] ↑"]
    (arrows,) = (each for each in flat.collections if isinstance(each, Quiver))
    np.testing.assert_allclose([arrows.U, arrows.V], np.tanh([-arrows.Y, arrows.X]), atol=1e-6)
    assert flat.lines[0].get_xydata().tolist() == path
    assert drawn["V(s), and one episode in red"].lines[0].get_data_3d()[2].tolist() == [0, 3, 6]


def test_a_slice_maps_greedy_actions_with_the_other_features_at_their_median():
    path = [[0, 0.1, -3], [0, 0.9, 0], [0, 0.25, 7]]
    space = Box(np.float32([-1, -1, -np.inf]), np.float32([1, 1, np.inf]))
    env = Script(space, Discrete(2, start=-1), path)
    drawn = panels(env, "2,0", network=linear([1, 0], [0, 1], [0, 0]), rule=Greedy(2, 0.1))
    axes = drawn["Greedy action"]
    actions = axes.collections[0].get_array()
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("s[2]", "s[0]")
    assert ((np.linspace(-1, 1, len(actions)) < 0.25) == actions.T).all()
    assert axes.get_xlim() == pytest.approx((-4, 8), abs=0.1)
    assert [tick.get_text() for tick in drawn["a"].get_yticklabels()] == ["-1", "0"]
    assert "s[1] = 0.25" in axes.figure.get_supxlabel()


def test_discrete_states_show_probabilities():
    logits = np.log([[0.25, 0.75], [0.5, 0.5], [0.9, 0.1]])
    drawn = panels(Script(Discrete(3), Discrete(2)), network=linear(*logits))
    np.testing.assert_allclose(drawn["Probabilities"].lines[1].get_ydata(), [0.75, 0.5, 0.1], 1e-5)
    assert drawn["Greedy action"].lines[0].get_xydata().tolist() == [[0, 1], [1, 0], [2, 0]]


@pytest.mark.parametrize("shape", [(4, 8, 9), (8, 9, 4), (4, 8, 9, 3)])
def test_stacked_frames_stand_side_by_side(shape):
    frames = np.zeros((4, 8, 9), np.uint8)
    frames[range(4), range(4), 8] = 255
    stack = {(4, 8, 9): frames, (8, 9, 4): frames.transpose(1, 2, 0)}.get(shape)
    stack = frames[..., None].repeat(3, -1) if stack is None else stack
    env = Script(Box(0, 255, shape, np.uint8), Discrete(2), [0 * stack, stack])
    network = Network(((Flatten(),),), layers=linear(*np.zeros((stack.size, 2))).layers)
    drawn = panels(env, network=network)
    for index in range(4):
        pixels = np.atleast_3d(drawn[f"Frame {index + 1} of 4"].images[0].get_array())
        np.testing.assert_equal(np.asarray(pixels[..., 0]), frames[index] / 255)


def test_nested_spaces_and_memory_say_what_is_left_out():
    observations = Dict(a=Discrete(3), b=Box(2, 2, (1,)))
    env = Script(observations, Dict(x=MultiDiscrete([12, 2]), y=Box(-np.inf, np.inf, (1,))))
    cell = LSTM(np.ones((5, 4), np.float32), np.zeros(4, np.float32))
    drawn = panels(env, network=Network(cell=cell, layers=linear(range(15)).layers))
    caption = drawn["Action"].figure.get_supxlabel()
    assert caption == "The memory is empty. Not all of the action's 3 entries are shown."


def test_a_notebook_shows_the_figure():
    figure = panels(Script(Discrete(2), Discrete(2)))["Greedy action"].figure
    assert "image/png" in DisplayFormatter().format(figure)[0]


@pytest.fixture
def saved(tmp_path):
    policy = linear_policy(gymnasium.make("CartPole-v1"), Recipe("CartPole-v1"))
    write_policy(policy, tmp_path / "policy.safetensors")
    return "policy.safetensors"


@pytest.mark.parametrize(
    ("options", "name", "mark"),
    [("--features 2,3", "landscape.png", b"PNG"), ("--features 2 --out a.html", "a.html", b"<img")],
)
def test_the_command_writes_a_picture(cli, tmp_path, saved, options, name, mark):
    assert cli.here("landscape", saved, *options.split(), "--json").json == {"out": name}
    assert mark in (tmp_path / name).read_bytes()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--features 0,4", "from 0 to 3"),
        ("--features 1,1", "different"),
        ("--features 0,1,2", "one or two"),
        ("--features angle", "features should be a whole number"),
        ("--out a.gif", ".png"),
        ("--env Acrobot-v1", "does not fit"),
    ],
)
def test_bad_input_names_its_cause(cli, saved, options, cause):
    result = cli.here("landscape", saved, *options.split())
    assert result.status == 2
    assert cause in result.err
