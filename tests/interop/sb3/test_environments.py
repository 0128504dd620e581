"""The environment that an imported model plays: its arguments, wrappers, stack and protocol."""

import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import stalwart
from stalwart.envs.atari.game import TERMINAL
from stalwart.envs.factory import EnvFactory
from stalwart.envs.trust import factory_for
from stalwart.evaluation.episodes import play
from stalwart.experiment.request import settings_from
from stalwart.policy.task import Recipe
from stalwart.storage.run_config import RunConfig
from tests.support.sb3 import (
    forward,
    linear,
    linear_actor_critic,
    write_model,
    write_normalizer,
    zoo_folder,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*Oven-v2 is out of date")

HEAT = Box(-1, 1, (1,))
ATARI = "stable_baselines3.common.atari_wrappers.AtariWrapper"
OWN_CODE = """
import gymnasium
from tests.interop.sb3.test_environments import Oven

class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

def make():
    return Doubled(gymnasium.make("Oven-v2", max_episode_steps=3))
"""


class Oven(gymnasium.Env):
    """Shows the step, from 300, and the last action, from 11. Each step pays `wage`."""

    observation_space, action_space = Box(np.float32([300, 10]), np.float32([400, 12])), HEAT

    def __init__(self, wage=1.0):
        self.wage = wage

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.float32([300, 11]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([300 + self.steps, 11 + action[0]]), self.wage, False, False, {}


@pytest.fixture(autouse=True)
def ovens(monkeypatch):
    for name in ("Oven-v2", "Oven-v3", "Kiln-v0"):
        spec = gymnasium.envs.registration.EnvSpec(name, Oven, max_episode_steps=10)
        monkeypatch.setitem(gymnasium.registry, name, spec)


@pytest.fixture
def model(tmp_path):
    def model(sees=2, config=None, env="Oven-v2", **arguments):
        space = sees if isinstance(sees, gymnasium.Space) else Box(-np.inf, np.inf, (sees,))
        weights = linear_actor_critic(gymnasium.spaces.flatdim(space), 1)
        path = write_model(tmp_path / "model.zip", "ppo", space, HEAT, weights)
        if config is not None:
            zoo_folder(path, config, env, **arguments)
        return path

    return model


def stored(policy, folder):
    stalwart.save(policy, folder / "policy.safetensors")
    return stalwart.load(folder / "policy.safetensors")


def observations(env, *actions):
    seen = [env.reset(seed=0)[0], *(env.step(np.float32([action]))[0] for action in actions)]
    return np.array(seen)


def score(policy, env=None):
    return stalwart.evaluate(policy, 1, env=env).return_mean


def test_arguments_and_the_time_limit_hold_under_a_newer_id(model, tmp_path):
    arguments = {"wage": 3, "max_episode_steps": 14, "render_mode": "human"}
    path = model(config="{}", env="Oven-v1", env_kwargs=arguments)
    assert score(stalwart.load(path, env="Oven-v2"), "Oven-v2") == 42
    assert score(stored(stalwart.load(path), tmp_path), "Oven-v3") == 42
    assert score(stalwart.load(path, env=Oven), Oven) == 42
    assert score(stalwart.load(path, env=f"{__name__}:Oven")) == 42
    assert score(stalwart.load(path, env="Kiln-v0")) == 10


def test_any_policy_keeps_its_arguments_under_another_version(model, tmp_path):
    policy = stalwart.load(model(), env="Oven-v2")
    policy.recipe = Recipe("Oven-v2", {"wage": 2}, max_episode_steps=4)
    assert score(stored(policy, tmp_path), "Oven-v3") == 8


def test_the_command_lines_arguments_replace_the_configs(model):
    path = model(config="env_kwargs: {wage: 5}", env_kwargs={"max_episode_steps": 4})
    assert score(stalwart.load(path)) == 4


def test_a_hubs_config_and_arguments_need_no_args_file(model, tmp_path):
    config = "{n_timesteps: 9, policy: MlpPolicy, env_wrapper: utils.wrappers.FrameSkip}"
    (tmp_path / "config.yml").write_text(config)
    (tmp_path / "env_kwargs.yml").write_text("{wage: 2, render_mode: rgb_array}")
    result = stalwart.evaluate(stalwart.load(model(), env="Oven-v2"), 1)
    assert (result.returns, result.lengths) == ([20], [3])


def test_a_zoo_config_may_give_a_time_limit_among_the_arguments(tmp_path):
    (file := tmp_path / "a.yml").write_text("{n_timesteps: 9, env_kwargs: {max_episode_steps: 4}}")
    given = settings_from(file, "ppo", "Oven-v2")
    assert (given.get("env"), given.get("max_episode_steps")) == (None, 4)


@pytest.mark.parametrize(
    ("wrapper", "expected"),
    [
        (
            "sb3_contrib.common.wrappers.TimeFeatureWrapper",
            [[300, 11, 1], [301, 12, 0.9], [302, 10.5, 0.8]],
        ),
        (
            "rl_zoo3.wrappers.HistoryWrapper: {horizon: 2}",
            [[0, 0, 300, 11, 0, 0], [300, 11, 301, 12, 0, 1], [301, 12, 302, 10.5, 1, -0.5]],
        ),
        (
            "rl_zoo3.wrappers.ActionSmoothingWrapper: {smoothing_coef: 0.75}",
            [[300, 11], [301, 11.25], [302, 11.0625]],
        ),
    ],
    ids=["time", "history", "smoothing"],
)
@pytest.mark.parametrize("env", [None, lambda: gymnasium.make("Oven-v3")], ids=["id", "function"])
def test_the_zoos_wrappers_are_applied(model, tmp_path, wrapper, expected, env):
    path = model(len(expected[0]), f"env_wrapper: [{wrapper}]")
    made = factory_for(stored(stalwart.load(path, env=env), tmp_path), env)()
    for _ in range(2):
        np.testing.assert_allclose(observations(made, 1, -0.5), expected)


def test_the_time_feature_joins_a_goal_environments_observation():
    def goals():
        space = Dict(goal=HEAT, observation=Oven.observation_space)
        return gymnasium.wrappers.TransformObservation(
            Oven(), lambda x: {"goal": np.float32([0]), "observation": x}, space
        )

    env = EnvFactory(Recipe(wrappers=[{"TimeFeatureWrapper": {"max_steps": 4}}]), goals)()
    env.reset()
    seen = env.step(np.float32([0]))[0]
    assert (seen["observation"].tolist(), seen in env.observation_space) == ([301, 11, 0.75], True)


@pytest.mark.parametrize(
    "config",
    [
        "env_wrapper: own.Doubled",
        "env_wrapper: gymnasium.wrappers.NormalizeObservation",
        "vec_env_wrapper: own.Delay",
        "{frame_stack: 2, vec_env_wrapper: [sb3.VecFrameStack: {n_stack: 2}]}",
    ],
)
def test_a_wrapper_that_cannot_be_applied_is_refused_and_the_cure_works(cli, model, config):
    path = model(config=config)
    (cli.folder / "own.py").write_text(OWN_CODE)
    for env in ([], ["--env", "Oven-v3"], ["--env", "own.py:Oven"]):
        refused = cli.here("eval", path, *env)
        assert (refused.status, "--env file.py:function" in refused.err) == (2, True)
    cured = cli.here("eval", path, "--env", "own.py:make", "--episodes", 1, "--json")
    assert cured.json["return_mean"] == 6


def test_a_function_that_wraps_is_not_wrapped_again(model, tmp_path):
    path = model(config="env_wrapper: [rl_zoo3.wrappers.FrameSkip: {skip: 3}]")
    (tmp_path / "own.py").write_text(OWN_CODE)
    assert stalwart.evaluate(stalwart.load(path, env=f"{tmp_path}/own.py:make"), 1).lengths == [3]


def test_trust_imports_a_zoo_folders_own_wrappers(model, tmp_path, monkeypatch):
    (tmp_path / "bakery.py").write_text(OWN_CODE)
    monkeypatch.syspath_prepend(tmp_path)
    path = model(config="env_wrapper: bakery.Doubled")
    with pytest.raises(stalwart.InputError, match="--trust"):
        stalwart.load(path)
    assert "bakery" not in sys.modules
    assert score(stalwart.load(path, trust=True)) == 20
    del sys.modules["bakery"]


def test_a_stack_is_padded_with_zeros_even_outside_the_space(model, tmp_path):
    expected = [[[0, 0], [0, 0], [300, 11]], [[0, 0], [300, 11], [301, 12]]]
    path = model(6, "{n_timesteps: 9, frame_stack: 3}")
    imported = factory_for(stored(stalwart.load(path), tmp_path), None)
    assert observations(imported(), 1).tolist() == expected
    given = settings_from(tmp_path / "model/config.yml", "ppo", "Oven-v2")
    trained = EnvFactory(RunConfig(given, environment="Oven-v2").recipe)
    assert observations(trained(), 1).tolist() == expected


def test_normalised_padding_is_zero_even_if_the_mean_is_outside_the_space(model, tmp_path):
    path = model(4, "{frame_stack: 2, normalize: true}")
    write_normalizer(tmp_path / "model/vecnormalize.pkl", [299, 13], [1, 4])
    policy = stored(stalwart.load(path), tmp_path)
    policy.act(factory_for(policy, None)().reset()[0])
    expected = forward(linear_actor_critic(4, 1), "action_net", [0, 0, 1, -1])
    assert policy.outputs == pytest.approx(expected, abs=1e-5)


def test_a_stack_that_the_release_stored_is_padded_as_it_was():
    stack = {"FrameStackObservation": {"stack_size": 2, "padding_type": "zero"}}
    first, _ = EnvFactory(Recipe("Oven-v2", wrappers=[stack]))().reset()
    assert first.tolist() == [[300, 10], [300, 11]]


def test_a_stack_is_inferred_only_if_sb3_made_it(model):
    low, high = Oven.observation_space.low, Oven.observation_space.high
    with pytest.warns(UserWarning, match="a stack of 2 frames"):
        stalwart.load(model(Box(low.repeat(2), high.repeat(2))), env="Oven-v2")
    gymnasiums = gymnasium.wrappers.FrameStackObservation(Oven(), 2).observation_space
    for space in (gymnasiums, gymnasium.spaces.flatten_space(gymnasiums)):
        with pytest.raises(stalwart.InputError, match="VecFrameStack did not stack it"):
            stalwart.load(model(space), env="Oven-v2")


def arcade_model(path, frames):
    weights = linear("q_net.q_net.0", frames * 84 * 84, 4)
    return write_model(path, "dqn", Box(0, 255, (frames, 84, 84), np.uint8), Discrete(4), weights)


def sb3_game(name, seed, policy_steps):
    """The emulator's memory after each of the steps' actions, under SB3's rules, restated."""
    env = gymnasium.make(name)
    ale = env.unwrapped.ale

    def hold(*actions):
        for action in np.repeat(actions, 4):
            if not ale.game_over():
                env.step(action)

    env.reset(seed=seed)
    for _ in range(env.unwrapped.np_random.integers(1, 31)):
        env.step(0)
    hold(1, 2)
    for step in policy_steps:
        lives = ale.lives()
        hold(step.action)
        if has_died := 0 < ale.lives() < lives:
            hold(0, 1, 2)
        yield ale.getEpisodeFrameNumber(), ale.getRAM().tolist(), has_died


@pytest.mark.parametrize("named", ["by a Zoo folder", "on import", "later"])
def test_an_atari_model_plays_the_game_that_it_does_in_sb3(tmp_path, named):
    pytest.importorskip("ale_py")
    name, path = "ALE/Breakout-v5", arcade_model(tmp_path / "model.zip", 2)
    if named == "by a Zoo folder":
        zoo_folder(path, f"{{frame_stack: 2, env_wrapper: {ATARI}}}", name)
    policy = stored(stalwart.load(path, env=name if named == "on import" else None), tmp_path)
    env, steps, ours = factory_for(policy, name)(), [], []
    ale = env.unwrapped.ale
    for step in play(env, policy, seed=3):
        steps.append(step)
        ours.append((ale.getEpisodeFrameNumber(), ale.getRAM().tolist(), step.info[TERMINAL]))
        if len(steps) == 60:
            break
    assert ours == list(sb3_game(name, 3, steps))
    after_death = next(steps[i + 1] for i, step in enumerate(steps) if step.info[TERMINAL])
    assert [frame.any() for frame in after_death.observation] == [False, True]


def test_a_zoo_config_trains_under_sb3s_atari_protocol(tmp_path):
    pytest.importorskip("ale_py")
    wrapper = f"env_wrapper: [{ATARI}: {{noop_max: 0}}]"
    (file := tmp_path / "a.yml").write_text(
        f"{{n_timesteps: 9, {wrapper}, env_kwargs: {{max_episode_steps: 18}}}}"
    )
    given = settings_from(file, "ppo", "ALE/Pong-v5")
    env = EnvFactory(RunConfig(given, environment="ALE/Pong-v5").recipe)()
    env.reset(seed=0)
    outcomes = [(env.step(0)[3], env.unwrapped.ale.getEpisodeFrameNumber()) for _ in range(3)]
    assert outcomes == [(False, 48), (False, 64), (True, 72)]


def test_an_atari_model_that_the_release_imported_plays_as_it_did(tmp_path):
    pytest.importorskip("ale_py")
    policy = stalwart.load(arcade_model(tmp_path / "model.zip", 1))
    policy.recipe = Recipe("ALE/Breakout-v5", atari={"stack": 1})
    env = factory_for(stored(policy, tmp_path), None)()
    env.reset(seed=0)
    env.step(0)
    assert env.unwrapped.ale.getEpisodeFrameNumber() == 1 + 4
