"""A plain controller, wherever a policy is taken."""

import numpy as np
import pytest
from gymnasium.spaces import Box

import stalwart
from stalwart import InputError, Threat
from stalwart.auditing.subjects import as_victim
from tests.support import runs
from tests.support.furnace import (
    CONTROLLER,
    FURNACE,
    Furnace,
    Integral,
    network,
    proportional,
    total_of,
)
from tests.support.victims import Ridge, worst_walk

EXPECTED = [total_of(Furnace(), Integral(), seed) for seed in range(3)]


@pytest.mark.parametrize(
    "controller", [CONTROLLER, "tests.support.furnace:Integral", Integral, Integral()], ids=range(4)
)
def test_each_form_plays_the_same_episodes(controller):
    assert stalwart.evaluate(controller, 3, env=FURNACE).returns == EXPECTED
    result = stalwart.attack(controller, Threat(0), episodes=3, env=Furnace, processes=0)
    assert {result.natural, *result.attacks.values()} == {np.mean(EXPECTED)}


def test_a_loaded_controller_acts_and_knows_its_environment():
    loaded = stalwart.load(CONTROLLER, env=FURNACE)
    assert total_of(Furnace(), loaded, 0) == EXPECTED[0]
    assert stalwart.evaluate(loaded, 3).returns == EXPECTED


def test_a_run_stands_for_its_environment_with_its_arguments(tmp_path):
    config = {"env": {"power": 2}, "max_episode_steps": 5}
    run = runs.train(tmp_path, env=FURNACE, config=config, steps=20)
    result = stalwart.evaluate(CONTROLLER, 1, env=str(run.path))
    assert result.lengths == [5]
    assert result != stalwart.evaluate(CONTROLLER, 1, env=str(run.path), vary={"power": 1})
    assert stalwart.evaluate(network(), 1, env=str(run.path)).lengths == [5]


def test_a_controller_is_recorded_plainly_and_under_attack(cli):
    (cli.folder / "pole.py").write_text("def lean(o):\n    return int(o[2] > 0)\n")
    given = "record", "pole.py:lean", "out.gif", "--env", "CartPole-v1", "--json"
    plain = cli.here(*given).json["returns"]
    assert plain == stalwart.evaluate(lambda o: int(o[2] > 0), 1, env="CartPole-v1").returns
    assert cli.here(*given, "--attack", "query", "--eps", "0.1").json["returns"] < plain


def test_the_wrapper_leaves_the_callers_controller_alone():
    controller = Integral()
    env = stalwart.AttackWrapper(Furnace(), controller, Threat(0), "query", copies=Furnace)
    assert total_of(env, controller, 0) == EXPECTED[0]


@pytest.mark.parametrize(
    "words", ["certify --eps 0.1", "export out.onnx", "landscape", "import --out p.safetensors"]
)
def test_what_needs_a_network_says_so_and_imports_nothing(cli, words):
    (cli.folder / "own.py").write_text("open('ran', 'w').close()\ndef act(o): return 0\n")
    name, *rest = words.split()
    result = cli.here(name, "own.py:act", *rest, "--env", "CartPole-v1")
    assert (result.status, "needs a network" in result.err) == (2, True)
    assert not (cli.folder / "ran").exists()


class Tuned:
    def __init__(self, gain): ...
    def __call__(self, observation): ...


@pytest.mark.parametrize(
    ("controller", "message"),
    [
        (CONTROLLER.replace("Integral", "Integrl"), "Did you mean 'Integral'"),
        (CONTROLLER.rpartition(":")[0], "Name the controller in that file too"),
        (FURNACE, "is an environment, not a controller"),
        (CONTROLLER.replace("Integral", "FURNACE"), "is not a controller"),
        (Tuned, "must be made with no arguments"),
        (lambda observation, time: 0, "must take the observation alone"),
    ],
    ids=range(6),
)
def test_what_is_no_controller_is_refused(controller, message):
    with pytest.raises(InputError, match=message):
        stalwart.evaluate(controller, env=Furnace)


@pytest.mark.parametrize("features", [3, 40])
def test_queries_find_the_corner_that_moves_a_linear_controller_most(features):
    weights = np.random.default_rng(0).normal(size=features) / features

    class Wide(Furnace):
        observation_space = Box(-9, 9, (features,))

        def shown(self):
            return np.zeros(features, np.float32)

    def linear(observation):
        return np.float32([2 + weights @ observation])

    seen = stalwart.perturb(linear, np.zeros((30, features)), Threat(0.1), "query", env=Wide)
    assert abs(weights @ seen[-1]) == pytest.approx(0.1 * abs(weights).sum(), rel=1e-4)


def test_queries_harm_a_function_about_as_much_as_can_be():
    result = stalwart.attack(lambda x: int(x[0] < 0), Threat(0.35), "query", env=Ridge, episodes=8)
    floor = np.mean([worst_walk(seed, 0.35) for seed in range(8)])
    assert 0.7 < (result.natural - result.worst) / (result.natural - floor) <= 1 + 1e-6


_state = {"total": 0.0}


def with_global_state(observation):
    _state["total"] += float(observation[1] - observation[0])
    return proportional(observation) + 0.01 * _state["total"]


with_global_state.reset = lambda: _state.update(total=0.0)


def test_a_controller_whose_copies_share_its_state_is_never_copied():
    reference = f"{__file__}:with_global_state"
    assert as_victim(reference, Furnace).max_envs == 1
    with pytest.raises(InputError, match="a copy shares its state"):
        stalwart.attack(reference, Threat(0.1), "query", env=Furnace)
