"""Exported C acts as its policy does, under strict warnings and the sanitizers."""

from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import stalwart
from stalwart.agents.registry import AGENTS
from stalwart.policy.activations import ACTIVATIONS
from stalwart.policy.layers import Activation, Conv, Dense, Flatten, LayerNorm, Network
from stalwart.policy.task import Task
from tests.support.c_programs import SANITIZED, Compiled, flat, needs_gcc
from tests.support.onnx_graphs import env_of, perceptron
from tests.support.policies import linear_policy
from tests.support.sb3 import SAMPLES, needs_samples
from tests.support.untrained import CHOICE, EVERYTHING, GRID, TORQUE, VECTOR, untrained

pytestmark = needs_gcc

MIXED = Dict(turn=TORQUE, grid=GRID, rest=Tuple([MultiBinary(2), Box(0, 5, (2,), np.uint8)]))
BAD_OBSERVATION, BAD_MASK, BAD_MEMORY, OVERFLOW = 1, 2, 3, 4


@pytest.fixture
def compiled(tmp_path):
    def build(policy, flags=SANITIZED):
        assert stalwart.export(policy, tmp_path / "p.c") < 1e-5
        return Compiled(policy, tmp_path, flags)

    return build


def linear(sees, does, **fields):
    return linear_policy(env_of(sees, does), **fields)


def assert_alike_on_samples(c, steps=20, masks=False):
    policy, rng = c.policy, np.random.default_rng(0)
    policy.observation_space.seed(1)
    for _ in range(steps):
        options = [rng.permutation(n) >= rng.integers(n) for n in policy.task.actions.choices]
        mask = np.concatenate(options) if masks else None
        _, *gaps = c.beside(policy.observation_space.sample(), mask)
        assert max(gaps) < 1e-5
        assert c.memory == pytest.approx(policy._memory[0], abs=1e-5)
    assert c.self_test == 0


@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_over_a_whole_episode(compiled, agent):
    env = gymnasium.make("Pendulum-v1")
    if AGENTS[agent].objection(Task.of(env.observation_space, env.action_space)):
        env = gymnasium.make("Acrobot-v1")
    with compiled(untrained(agent, env.observation_space, env.action_space)) as c:
        assert c.play(env, seed=0).max() < 1e-5


@needs_samples
@pytest.mark.parametrize("model", sorted(SAMPLES.glob("sb3/*/*/*.zip")), ids=lambda p: p.parts[-3])
def test_sample_models_over_a_whole_episode(compiled, model):
    with compiled(stalwart.load(model)) as c:
        assert c.play(gymnasium.make(model.stem), seed=0).max() < 1e-5


def test_every_space_with_masks_history_and_an_lstm(compiled):
    options = {"history": 3, "recurrent": True, "memory": 5, "layer_norm": True}
    does = Dict(sorted(MIXED.items()))
    with compiled(untrained("ppo", EVERYTHING, does, masked=True, **options)) as c:
        assert_alike_on_samples(c, masks=True)


@pytest.mark.parametrize(
    ("agent", "does", "options"),
    [
        ("dqn", CHOICE, {"distributional": "quantile", "atoms": 5, "dueling": True}),
        ("sac", TORQUE, {"history": 2}),
        ("ppo", Box(np.float32([0, -np.inf]), np.float32([np.inf, np.inf])), {"history": 1}),
    ],
)
def test_other_heads(compiled, agent, does, options):
    with compiled(untrained(agent, Tuple([CHOICE, VECTOR]), does, **options)) as c:
        assert_alike_on_samples(c)


def test_every_activation(compiled):
    rng, layers = np.random.default_rng(0), []
    for name in ACTIVATIONS:  # Each is followed by a turn that spreads its values out again.
        turn = np.float32(np.linalg.qr(rng.normal(size=(8, 8)))[0])
        spread = LayerNorm(np.full(8, 1.5, np.float32), np.zeros(8, np.float32))
        layers += [Activation(name), Dense(turn, np.float32(rng.normal(size=8))), spread]
    free = Box(-np.inf, np.inf, (8,))
    with compiled(linear(Box(-30, 30, (8,)), free, network=Network(layers=tuple(layers)))) as c:
        assert_alike_on_samples(c)


def test_every_layout_of_an_image(compiled):
    rng, shapes = np.random.default_rng(0), [(8, 10), (3, 9, 11), (2, 9, 11, 3), (2, 3, 9, 11)]
    images = Tuple([Box(0, 255, shape) for shape in shapes * 2])

    def drawn(*shape):
        return np.float32(rng.normal(0, 0.2, shape))

    convolved = [(Conv(drawn(3, 2, n, 2), drawn(2), stride=2), Flatten()) for n in (1, 3, 6, 6)]
    encoders = *convolved, *[(Flatten(),)] * 4
    width = 2 * (3 * 5 + 3 * 4 * 5) + sum(map(np.prod, shapes))
    network = Network(encoders, None, (Dense(drawn(width, 3), drawn(3)),))
    policy = replace(linear(Box(0, 1), CHOICE), task=Task.of(images, CHOICE), network=network)
    with compiled(policy) as c:
        assert_alike_on_samples(c, steps=3)


def test_a_stored_game_with_two_convolutions(compiled):
    with compiled(
        stalwart.load(Path(__file__).parents[2] / "stored/format-1/pong.safetensors")
    ) as c:
        assert_alike_on_samples(c, steps=3)


def test_small_actions_in_a_huge_range_need_no_doubles(compiled, tmp_path):
    g, does = perceptron(), Box(-0.5, 1e6, (2,))
    policy = stalwart.load(g.write(tmp_path / "m.onnx"), env=env_of(VECTOR, does))
    assert policy.network.layers[-1].weight.dtype == np.float64
    with compiled(policy) as c:
        for readings in np.random.default_rng(0).normal(size=(20, 3)):
            assert c.beside(readings)[1] < 1e-5
    assert "double" not in (tmp_path / "p.c").read_text()


def test_an_action_stays_within_bounds_that_no_float_holds(compiled):
    does = Box(-0.1, 0.1, (1,), np.float64)
    with compiled(linear(Box(-9, 9, (1,)), does)) as c:
        for reading in (-1e4, 1e4):
            c.act([reading])
            assert 0.0999999 < abs(float(c.action[0])) <= 0.1


def test_a_mask_in_the_observation_counts_unless_another_is_given(compiled):
    policy = untrained("ppo", Dict(action_mask=Box(0, 1, (3,)), x=VECTOR), CHOICE, masked=True)
    with compiled(policy) as c:
        for option, flags in enumerate(np.eye(3)):
            assert (c.act([*flags, 0, 0, 0]), c.action[0]) == (0, option - 1)
            assert (c.act([*flags, 0, 0, 0], [0, 0, 255]), c.action[0]) == (0, 1)
        assert c.act([0, 0, 0, 0, 0, 0]) == c.act([0, 1, -1e9, 0, 0, 0]) == BAD_MASK


def test_a_mask_that_only_python_reads_must_be_given(compiled):
    sees = Dict(action_mask=MultiDiscrete([3, 3]), x=VECTOR)
    with compiled(untrained("ppo", sees, MultiBinary(2), masked=True)) as c:
        assert c.act([2, 2, 0, 0, 0]) == BAD_MASK
        assert (c.act([2, 2, 0, 0, 0], [0, 1, 1, 0]), *c.action) == (0, 1, 0)


@pytest.mark.parametrize("flags", [SANITIZED, "-O3 -ffast-math"])
def test_bad_input_is_refused_and_changes_nothing(compiled, flags):
    sees = Tuple([VECTOR, Discrete(3, start=5), Box(0, 255, (3, 3, 1), np.uint8)])
    does = Tuple([CHOICE, CHOICE, TORQUE])
    policy = untrained("ppo", sees, does, history=2, recurrent=True, memory=4)
    policy.network.cell.weight[:3] = 2  # So that the largest readings overflow.
    sees.seed(0)
    good = flat(sees, sees.sample())
    cases = [(place, x, BAD_OBSERVATION) for place in range(13) for x in (np.nan, np.inf, -np.inf)]
    cases += [(3, x, BAD_OBSERVATION) for x in (4, 8, 5.5, 1e30)]
    cases += [(12, x, BAD_OBSERVATION) for x in (-1, 256, 0.5)]
    cases += [(slice(3), x, OVERFLOW) for x in (3.4e38, -3.4e38)]
    with compiled(replace(policy, normalizer=None), flags) as c:
        assert (c.self_test, c.act(good)) == (0, 0)
        before = c.action.tobytes(), c.memory.tobytes()
        for place, value, status in cases:
            (readings := good.copy())[place] = value
            assert c.act(readings) == status, (place, value)
            assert (c.action.tobytes(), c.memory.tobytes()) == before
        assert c.act(good, [1, 1, 1, 0, 0, 0]) == BAD_MASK
        assert (c.action.tobytes(), c.memory.tobytes()) == before
        c.memory = np.full_like(c.memory, np.nan)
        assert c.act(good) == BAD_MEMORY


def test_overflow_is_not_hidden_by_what_follows_it(compiled):
    one, zero = np.ones(2, np.float32), np.zeros(2, np.float32)
    layers = Dense(np.float32([[-4, 1]]), zero), Activation("relu"), LayerNorm(one, zero)
    with compiled(linear(Box(-9, 9, (1,)), Discrete(2), network=Network(layers=layers))) as c:
        assert [c.act([x]) for x in (1e10, 1e30, 1e38)] == [0, OVERFLOW, OVERFLOW]
