from dataclasses import replace

import gymnasium
import jax
import numpy as np
import pytest

from stalwart.envs.factory import EnvFactory
from stalwart.envs.twins.lookup import TWINS, Twin, find_twin
from stalwart.policy.task import Recipe

# Wide enough to reach every wall, speed limit and goal.
_HILL = [-1.2, -0.07], [0.6, 0.07]
STATES = {
    "CartPole-v1": ([-2.5, -3, -0.25, -3], [2.5, 3, 0.25, 3]),
    "Acrobot-v1": ([-np.pi, -np.pi, -12.5, -28], [np.pi, np.pi, 12.5, 28]),
    "MountainCar-v0": _HILL,
    "MountainCarContinuous-v0": _HILL,
    "Pendulum-v1": ([-10, -8], [10, 8]),
}
ARGUMENTS = [
    ("CartPole-v1", {"sutton_barto_reward": True}),
    ("MountainCar-v0", {"goal_velocity": 0.04}),
    ("MountainCarContinuous-v0", {"goal_velocity": 0.04}),
    ("Pendulum-v1", {"g": 3.7}),
]


def twin_of(*recipe, **more):
    return find_twin(EnvFactory(Recipe(*recipe, **more)))[0]


@pytest.mark.parametrize(
    ("name", "args"), [(name, {}) for name in TWINS if "Hypercube" not in name] + ARGUMENTS, ids=str
)
def test_each_step_matches_gymnasium(name, args):
    env, dynamics = gymnasium.make(name, **args).unwrapped, twin_of(name, args).dynamics
    rng, (low, high) = np.random.default_rng(0), STATES[name]
    states = rng.uniform(low, high, (600, len(low))).astype(np.float32).astype(np.float64)
    if env.action_space.shape:
        actions = np.float32(rng.uniform(-1.5, 1.5, (600, 1)) * env.action_space.high)
    else:
        actions = rng.integers(env.action_space.n, size=600)

    def real(state, action):
        env.reset(seed=0)
        env.state = state.copy()
        return env.step(action)[:3]

    def twin(state, action):
        state, reward, terminated = dynamics.step(state, action, None)
        return dynamics.observe(state), reward, terminated

    expected = list(zip(*map(real, states, actions), strict=True))
    # At full speed, Acrobot's one long step magnifies float32's rounding a thousandfold.
    with jax.enable_x64(name == "Acrobot-v1"):
        observations, rewards, terminated = jax.jit(jax.vmap(twin))(states, actions)
    np.testing.assert_allclose(observations, expected[0], atol=5e-6)
    np.testing.assert_allclose(rewards, expected[1], rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(terminated, expected[2])
    assert any(expected[2]) == (name != "Pendulum-v1")


@pytest.mark.parametrize("name", TWINS)
def test_starts_and_time_limits_match_gymnasium(name):
    env, twin = gymnasium.make(name), twin_of(name)
    expected = np.array([env.reset(seed=seed)[0] for seed in range(2000)])

    @jax.jit
    def start():
        states = jax.vmap(twin.dynamics.reset)(jax.random.split(jax.random.key(0), 2000))
        return jax.vmap(twin.dynamics.observe)(states)

    ours, theirs = (np.quantile(x, np.linspace(0, 1, 9), axis=0) for x in (start(), expected))
    assert (abs(ours - theirs) <= 0.06 * np.ptp(expected, axis=0)).all()
    assert twin.time_limit == env.spec.max_episode_steps


def test_a_twin_takes_the_time_limit_of_the_run():
    twin = twin_of("CartPole-v1", max_episode_steps=7)
    assert (type(twin), twin.time_limit) == (Twin, 7)


@pytest.mark.parametrize(
    ("recipe", "reason"),
    [
        (Recipe("FrozenLake-v1"), "no compiled twin"),
        (Recipe("CartPole-v0"), "no compiled twin"),
        (Recipe("gymnasium.envs.classic_control:CartPoleEnv"), "no compiled twin"),
        (Recipe("CartPole-v1", {"render_mode": "rgb_array"}), "lacks env.render_mode"),
        (Recipe("Pendulum-v1", {"g": "10"}), "lacks env.g"),
        (Recipe("CartPole-v1", wrappers=[{"FlattenObservation": {}}]), "wrappers"),
    ],
)
def test_another_task_gets_no_twin(recipe, reason):
    assert reason in find_twin(EnvFactory(recipe))[1]


def test_a_function_gets_no_twin():
    factory = EnvFactory(Recipe(), lambda: gymnasium.make("CartPole-v1"))
    assert "no compiled twin" in find_twin(factory)[1]


def test_an_id_that_was_registered_again_is_not_taken_at_its_word(monkeypatch):
    spec = gymnasium.spec("Pendulum-v1")
    monkeypatch.setitem(gymnasium.registry, spec.id, replace(spec, kwargs={"g": 1.6}))
    assert twin_of(spec.id).dynamics.g == 1.6
    monkeypatch.setitem(gymnasium.registry, spec.id, replace(spec, entry_point="mine:Pendulum"))
    assert "no compiled twin" in find_twin(EnvFactory(Recipe(spec.id)))[1]
