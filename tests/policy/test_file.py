import pickle

import gymnasium
import numpy as np
import pytest
from safetensors.numpy import save_file

import stalwart
from stalwart import InputError
from stalwart.files import Container
from stalwart.policy.file import POLICY_FILE, encode_policy, write_policy
from stalwart.policy.layers import Dense, Network
from stalwart.policy.observations import Normalizer
from stalwart.policy.task import Recipe
from tests.support.cli import finish
from tests.support.policies import linear_policy


@pytest.fixture
def path(tmp_path):
    return tmp_path / "policy.safetensors"


def pole_policy(recipe=None, **fields):
    return linear_policy(gymnasium.make("CartPole-v1"), recipe or Recipe("CartPole-v1"), **fields)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_policy_is_the_same_after_saving_even_with_transposed_weights(path):
    weight = np.arange(8, dtype=np.float32).reshape(2, 4).T
    normalizer = Normalizer(np.ones(4, np.float32), np.full(4, 2, np.float32), np.array(10.0))
    network = Network(layers=(Dense(weight, np.float32([0, 1])),))
    write_policy(pole_policy(network=network, normalizer=normalizer), path)
    loaded = stalwart.load(path)
    assert loaded.act([3, 1, 1, 5]) == 1
    assert loaded.outputs.tolist() == [6, 19]
    write_policy(loaded, path.with_name("again"))
    assert path.with_name("again").read_bytes() == path.read_bytes()


def test_loading_inspecting_and_evaluating_import_no_jax(cli, path):
    write_policy(pole_policy(), path)
    script = (
        "import stalwart, sys; policy = stalwart.load('policy.safetensors'); "
        "stalwart.evaluate(policy, 1); policy.log_prob([[0, 0, 0, 0]], [1]); "
        "print('jax' in sys.modules)"
    )
    assert finish(cli.python("-c", script)).out == "False\n"


def test_no_changed_byte_and_no_cut_goes_unnoticed(path):
    write_policy(pole_policy(), path)
    data = path.read_bytes()
    for index in range(0, len(data), 7):
        for spoilt in (data[:index], data[:index] + bytes([data[index] ^ 4]) + data[index + 1 :]):
            path.write_bytes(spoilt)
            with pytest.raises(InputError, match=path.name):
                stalwart.load(path)


def test_a_pickle_is_refused_unopened(path):
    sprung = path.with_name("sprung")
    path.write_bytes(pickle.dumps(Trap(sprung)))
    with pytest.raises(InputError, match="not a policy file"):
        stalwart.load(path)
    with path.open("wb") as file:
        np.save(file, np.array([Trap(sprung)], object))
    with pytest.raises(InputError, match="not a policy file"):
        stalwart.load(path)
    assert not sprung.exists()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "There is no policy file"),
        (lambda path: path.mkdir(), "not a run folder"),
        (lambda path: save_file({"a": np.ones(1)}, path), "not a stalwart policy"),
        (lambda path: Container("checkpoint", 1).write(path, {}, {}), "holds a 'checkpoint'"),
        (lambda path: Container("policy", 99).write(path, {}, {}), "version 99.*Upgrade"),
    ],
)
def test_another_kind_of_file_is_named(path, write, message):
    write(path)
    with pytest.raises(InputError, match=message):
        stalwart.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rule": {"type": "system", "command": "true"}}, "unknown type 'system'"),
        ({"action_space": {"type": "Discrete", "shape": [10**6] * 2}}, "more than"),
        ({"action_space": {"type": "MultiBinary", "shape": [5], "dtype": "int8"}}, "working"),
        ({"critic": [None] * 10_001}, "more than 10,000"),
        ({"environment": None}, "working policy"),
    ],
)
def test_a_sound_file_with_a_wrong_description_is_refused(path, change, message):
    content, arrays = encode_policy(pole_policy())
    POLICY_FILE.write(path, content | change, arrays)
    with pytest.raises(InputError, match=message):
        stalwart.load(path)


def test_weights_that_are_not_finite_are_refused(path):
    network = Network(layers=(Dense(np.full((4, 2), np.nan), np.zeros(2)),))
    write_policy(pole_policy(network=network), path)
    with pytest.raises(InputError, match="weight holds NaN"):
        stalwart.load(path)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """A module that leaves a mark when it is imported."""
    source = tmp_path / "their_module.py"
    source.write_text(
        "import pathlib; pathlib.Path(__file__).with_name('imported').touch()\n"
        "from gymnasium.envs.classic_control import CartPoleEnv as Pole\n"
        "from gymnasium import Wrapper\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    return source


@pytest.mark.parametrize(
    "recipe",
    [
        lambda module: Recipe(f"{module}:Pole"),
        lambda module: Recipe(f"{module.stem}:CartPole-v1"),
        lambda module: Recipe("CartPole-v1", {"nested": [{"file": str(module)}]}),
    ],
)
def test_a_file_that_names_code_or_a_path_asks_for_the_environment(cli, path, module, recipe):
    write_policy(pole_policy(recipe(module)), path)
    result = cli.here("eval", path)
    assert (result.status, "--env" in result.err) == (2, True)
    assert not module.with_name("imported").exists()


def test_naming_the_environment_does_not_import_the_one_in_the_file(cli, path, module):
    write_policy(pole_policy(Recipe(f"{module.stem}:CartPole-v1")), path)
    assert len(cli.here("eval", path, "--env", "CartPole-v1", "--json").json["returns"]) == 10
    assert not module.with_name("imported").exists()


def test_a_wrapper_from_a_file_is_imported_only_on_trust(path, module):
    write_policy(pole_policy(Recipe("CartPole-v1", wrappers=[{f"{module}:Wrapper": {}}])), path)
    for env in (None, "CartPole-v1", lambda: gymnasium.make("CartPole-v1")):
        with pytest.raises(InputError, match="could run code"):
            stalwart.evaluate(stalwart.load(path), env=env)
    assert not module.with_name("imported").exists()
    stalwart.evaluate(stalwart.load(path, trust=True), 1)
    assert module.with_name("imported").exists()


def test_a_policy_dropped_into_a_run_folder_cannot_name_its_environment(path, module):
    write_policy(pole_policy(Recipe(f"{module}:Pole")), path)
    path.with_name("config.yaml").write_text("environment: CartPole-v1")
    stalwart.evaluate(stalwart.load(path.parent), 1)
    assert not module.with_name("imported").exists()
