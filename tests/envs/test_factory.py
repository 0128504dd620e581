import sys
from contextlib import closing
from dataclasses import replace

import gymnasium
import pytest
from gymnasium.error import DependencyNotInstalled

from stalwart import InputError, RunError
from stalwart.envs.factory import EnvFactory, canonical_id
from stalwart.envs.survey import survey
from stalwart.policy.task import Recipe
from tests.support.envs import Counter


@pytest.mark.parametrize("name", ["CartPole-v1", "cartpole-V1", "CartPole", "cartpole"])
def test_an_id_may_be_in_any_case_and_lack_its_version(name):
    assert canonical_id(name) == "CartPole-v1"


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (Recipe("CartPol-v1"), "Did you mean 'CartPole-v1'"),
        (Recipe("Pendulum-v0"), "Did you mean 'Pendulum-v1'"),
        (Recipe("Reacher-v2"), "Did you mean 'Reacher-v5'"),
        (Recipe("Pendulum-v1", {"gg": 1}), "Did you mean 'env.g'"),
        (Recipe("CartPole-v1", wrappers=[{"FlattenObs": {}}]), "mean 'FlattenObservation'"),
        (Recipe("CartPole-v1", wrappers=[{"FrameStackObservation": {}}]), "stack_size"),
        (Recipe("tests.support.envs:Countr"), "Did you mean 'Counter'"),
        (Recipe("no_such_module:Env-v0"), "Could not import no_such_module"),
        (Recipe("absent.py:Env"), "There is no file absent.py"),
        (Recipe("mine.py"), "as in mine.py:MyEnv"),
        (Recipe("builtins:dict"), "made a dict, not a gymnasium.Env"),
    ],
)
def test_a_wrong_name_gets_the_cause_or_the_nearest(recipe, message):
    with pytest.raises(InputError, match=message):
        EnvFactory(recipe)()


def test_an_environment_in_place_of_a_function_is_explained():
    with pytest.raises(InputError, match="lambda: MyEnv"):
        EnvFactory(Recipe(), Counter())


def test_a_missing_extra_gets_its_install_command(monkeypatch):
    def absent(*_, **__):
        raise DependencyNotInstalled

    monkeypatch.setattr("stalwart.envs.factory.load_env_creator", absent)
    with pytest.raises(InputError, match=r"pip install .*\[box2d\]"):
        EnvFactory(Recipe("LunarLander-v3"))()


def test_a_file_imports_its_neighbours_and_is_read_again_once_edited(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    (tmp_path / "a_neighbour.py").write_text("from tests.support.envs import Counter")
    for length in (4, 5):
        source = f"from a_neighbour import Counter\ndef make(): return Counter({length})"
        (tmp_path / "mine.py").write_text(source)
        assert EnvFactory(Recipe(f"{tmp_path}/mine.py:make"))().length == length


def test_a_file_that_does_not_parse_names_the_line(tmp_path):
    (tmp_path / "mine.py").write_text("\nclass Env(:")
    with pytest.raises(InputError, match=r"(?s)line 2.*SyntaxError"):
        EnvFactory(Recipe(f"{tmp_path}/mine.py:Env"))


def test_a_time_limit_can_be_longer_than_the_registered_one(monkeypatch):
    spec = replace(gymnasium.spec("MountainCar-v0"), max_episode_steps=2)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    env = EnvFactory(Recipe(spec.id, max_episode_steps=4))()
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(4)] == [False, False, False, True]


class OldStyle(Counter):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class Seedless(Counter):
    def reset(self):
        return super().reset()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (gymnasium.Env, InputError, "does not set its observation_space"),
        (OldStyle, InputError, r"must return \(observation, info\)"),
        (Seedless, InputError, "old Gym interface"),
        (lambda: 1 / 0, RunError, "ZeroDivisionError"),
        (lambda: "CartPole-v1", InputError, "not a gymnasium.Env"),
    ],
)
def test_a_broken_contract_is_found_before_training(make, error, message):
    with pytest.raises(error, match=message):
        survey(EnvFactory(Recipe(), make), use_masks=True)


def test_mujocos_warnings_are_pythons_and_leave_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(EnvFactory(Recipe("InvertedPendulum-v5"))()) as env:
        env.reset(seed=0)
        env.unwrapped.data.qvel[:] = 1e30
        with pytest.warns(UserWarning, match="unstable"):
            env.step(env.action_space.sample())
    assert not list(tmp_path.iterdir())
