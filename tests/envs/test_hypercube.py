import subprocess
import sys

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import stalwart
from stalwart.envs.factory import EnvFactory
from stalwart.envs.twins.lookup import find_twin
from stalwart.policy.task import Recipe

ID = "stalwart/Hypercube-v0"
VARIANTS = [
    {},
    {"n_dimensions": 1, "acceleration": False},
    {"n_dimensions": 3, "continuous": False, "speed_limit_mode": "independent"},
    {"continuous": False, "acceleration": False, "mode": "random", "high_reward_count": "one"},
]


def placed(state, **arguments):
    env = gymnasium.make(ID, **arguments).unwrapped
    env.reset(seed=0)
    env.state[: len(state)] = state
    return env


@pytest.mark.parametrize(
    ("arguments", "state", "action", "observation"),
    [
        ({}, [0, 0, 0.05, 0.0005], [1, 0], [0.059, 0, 0.059, 0]),
        ({}, [0, 0, -0.1, 0], [-1, 0], [-0.1, 0, -0.1, 0]),
        ({"acceleration": False}, [0, 0], [1, -1], [0.1 / 2**0.5, -0.1 / 2**0.5]),
        ({"acceleration": False, "speed_limit_mode": "independent"}, [0, 0], [1, -1], [0.1, -0.1]),
        *(
            ({"acceleration": False, "continuous": False}, [0, 0], action, moved)
            for action, moved in enumerate([[0, 0], [-0.1, 0], [0.1, 0], [0, -0.1], [0, 0.1]])
        ),
    ],
)
def test_motion_by_hand(arguments, state, action, observation):
    np.testing.assert_allclose(placed(state, **arguments).step(action)[0], observation, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "position", "reward"),
    [
        ({}, [0, 1], 1),
        ({}, [-1, 0], 0.1),
        ({}, [-1, 1], 1),
        ({"high_reward_count": "one"}, [0, 1], 0),
        ({"low_reward_count": "one"}, [0, -1], 0),
        ({"low_reward_count": "one", "low_reward_value": -3}, [-1, 0], -3),
    ],
)
def test_faces_pay_and_end_the_episode_or_just_stop_the_point(arguments, position, reward):
    outcome = placed(position, **arguments).step([0, 0])
    assert outcome[1:3] == (pytest.approx(reward), reward != 0)


@pytest.mark.parametrize("arguments", VARIANTS)
def test_it_keeps_gymnasiums_contract_and_its_twin_follows_it(arguments):
    env = gymnasium.make(ID, render_mode="rgb_array", **arguments).unwrapped
    check_env(env, skip_render_check=True)
    assert len(np.unique(env.render().reshape(-1, 3)[::7], axis=0)) >= 3
    twin, _ = find_twin(EnvFactory(Recipe(ID, arguments)))
    step, ends = jax.jit(twin.dynamics.step), 0
    env.action_space.seed(0)
    for seed in range(20):
        env.reset(seed=seed)
        action = env.action_space.sample()
        for _ in range(30):
            state, *outcome = step(env.state, action, None)
            observation, *expected, _, _ = env.step(action)
            np.testing.assert_allclose(twin.dynamics.observe(state), observation, atol=1e-6)
            assert [float(x) for x in outcome] == pytest.approx([float(x) for x in expected])
            ends += expected[1]
    assert ends
    assert twin.time_limit == 1000


@pytest.mark.parametrize("gamma", [0.7, 0.9])
def test_the_exact_value_is_what_value_iteration_finds(gamma):
    arguments = {"acceleration": False, "continuous": False, "high_reward_count": "one"}
    line = np.arange(-0.95, 1, 0.1)
    cells = [(i, j) for i in range(20) for j in range(20)]
    env, moves = placed([], **arguments), {}
    for cell in cells:
        for action in range(5):
            env.state[:2] = line[list(cell)]
            observation, reward, ended, *_ = env.step(action)
            following = tuple(np.abs(line[:, None] - observation).argmin(axis=0))
            moves.setdefault(cell, []).append((reward, gamma * (not ended), following))
    value = dict.fromkeys(cells, 0.0)
    for _ in range(21):
        value = {cell: max(r + g * value[after] for r, g, after in moves[cell]) for cell in cells}
    np.testing.assert_allclose(
        env.optimal_value(line[np.array(cells)], gamma), list(value.values()), 1e-6
    )


def test_a_wrong_argument_is_named(tmp_path):
    with pytest.raises(stalwart.InputError, match="n_dimensions"):
        stalwart.train("ppo", ID, config={"env.n_dimension": 3}, out=tmp_path)


def test_importing_the_package_registers_it_without_jax():
    code = (
        f"import stalwart, gymnasium, sys; gymnasium.make({ID!r}); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
