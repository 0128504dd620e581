import re
import sys

import numpy as np
import pytest
import yaml

import stalwart
from stalwart.agents.ppo import PPO, PPOConfig
from stalwart.agents.registry import AGENTS
from stalwart.experiment.sources import Sources
from stalwart.runners.gpus import look_here
from stalwart.settings import Share
from stalwart.storage.config import flattened, nest
from stalwart.tuning import default_space
from stalwart.tuning.plan import Plan
from stalwart.tuning.space import Choices, Range, parse_space
from tests.support.dials import DIALS


def plan(search=None, agent="ppo", env="CartPole-v1", **given):
    asked = parse_space(search or {})
    return Plan.prepare(Sources(agent, env), nest(given), asked, None, False, look_here)


@pytest.mark.parametrize(
    ("key", "written", "expected"),
    [
        ("lr", "1e-4:1e-2", Range(1e-4, 1e-2, "log")),
        ("lr", (np.float64(1e-4), 1e-2), Range(1e-4, 1e-2, "log")),
        ("clip", "0.1:0.3", Range(0.1, 0.3)),
        ("entropy", "0:1", Range(0.0, 1.0)),
        ("gamma", "0.9:0.999", Range(0.9, 0.999, "horizon")),
        ("gamma", "0.9:1", Range(0.9, 1.0)),
        ("batch", "32:1k", Range(32, 1000, "log", is_whole=True)),
        ("steps", "1e4:2e4", Range(10_000, 20_000, is_whole=True)),
        ("max_grad_norm", "none,1", Choices((None, 1.0))),
        ("lr", "1e-3, 3e-4", Choices((1e-3, 3e-4))),
        ("epochs", [2, 4], Choices((2, 4))),
        ("epochs", range(2, 5), Choices((2, 3, 4))),
        ("hidden", "[64,64],[256],32", Choices(([64, 64], [256], [32]))),
        ("hidden", [(8, 8), [16]], Choices(([8, 8], [16]))),
        ("activation", "ReLU,tanh", Choices(("relu", "tanh"))),
        ("normalize.rewards", "true,false", Choices((True, False))),
        ("env.sutton_barto_reward", "true,false", Choices((True, False))),
    ],
)
def test_a_search_is_read_as_its_setting_reads_values(key, written, expected):
    assert plan({key: written}).space == {key: expected}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--search lrr=1e-4:1e-2", "Did you mean 'lr'"),
        ("--search tau=0.1:0.2", "but not of ppo"),
        ("--search env.y=1,2", "Did you mean 'env.x'"),
        ("--search lr=1e-2:1e-4", "is empty"),
        ("--search lr=0.1:0.1", "is empty"),
        ("--search lr=0.1:inf", "no finite ends"),
        ("--search lr=nan:1", "no finite ends"),
        pytest.param(f"--search lr=1:{10**400}", "no finite ends", id="400 digits"),
        ("--search lr=0.1:", "LOW:HIGH"),
        ("--search lr=1:2:3", "LOW:HIGH"),
        ("--search lr=", "at least two"),
        ("--search lr=0.1,1e-1", "at least two"),
        ("--search hidden=[64,64]", "at least two"),
        ("--search lr", "KEY=LOW:HIGH"),
        ("--search lr=0:1", "greater than 0"),
        ("--search gamma=0.9,1.1", "less than or equal to 1"),
        ("--search epochs=1.5:4", "epochs"),
        ("--search hidden=8:64", "not a number"),
        ("--search activation=relu,relux", "activation should be"),
        ("--search lr=1,2 --search LR=3,4", "searched twice"),
        ("lr=0.1 --search lr=1,2", "both set and searched"),
        ("--steps 5 --search steps=1,2", "both set and searched"),
        ("env.x.a=1 --search env.x=1,2", "both set and searched"),
        ("robust.eps=1 --search robust=null,{weight:2}", "both set and searched"),
        ("--search robust={eps:1},{eps:2}", "--eps"),
        ("--search seed=1:5", "scored alike"),
        ("--search robust.eps=0.1:0.5", "--eps"),
        ("--search env.api_key=hunter22,hunter33", "store its secrets"),
        ("lr=1 gamma=0.9 gae_lambda=0.9 entropy=0 clip=0.1 hidden=8", "is fixed"),
        ("--eps 0.1 --scale 1,2,3", "scale"),
        ("--trials 0", "trials should be"),
        ("--seeds 0", "seeds should be"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_written(cli, tmp_path, arguments, message):
    result = cli.here("tune", "ppo", DIALS, *arguments.split())
    assert (result.status, message in result.err) == (2, True), result.err
    assert "hunter" not in result.err
    assert not any(tmp_path.iterdir())


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(stalwart.InputError, match=re.escape("pip install '.[tune]'")):
        stalwart.tune("ppo", "CartPole-v1")


def test_a_value_need_suit_only_some_values_of_the_others():
    assert len(plan({"buffer": [32, 1000], "batch": [16, 32]}, "dqn").space) == 2


@pytest.mark.parametrize(
    ("dimension", "middle"),
    [(Range(1e-4, 1e-2, "log"), 1e-3), (Range(0.9, 0.999, "horizon"), 0.99), (Range(-2, 0), -1)],
)
def test_a_range_is_even_on_its_scale(dimension, middle):
    assert [dimension.at(x) for x in (0, 0.5, 1)] == [dimension.low, middle, dimension.high]
    for x in np.linspace(0, 1, 37):
        assert dimension.position(dimension.at(x)) == pytest.approx(x, abs=0.005)


def test_every_whole_number_is_as_likely_as_the_next():
    drawn = [Range(1, 4, is_whole=True).at(x) for x in (np.arange(400) + 0.5) / 400]
    assert np.bincount(drawn).tolist() == [0, 100, 100, 100, 100]


@pytest.mark.parametrize("name", AGENTS)
def test_each_default_space_is_of_real_settings_that_exist(name):
    spaces = yaml.safe_load(
        default_space.files("stalwart.tuning").joinpath("spaces.yaml").read_text()
    )
    config = AGENTS[name].Config
    for key, ends in spaces[name].items():
        low, high = (flattened(config.parse(nest({key: end})).model_dump())[key] for end in ends)
        assert (low < high, type(low), type(high)) == (True, float, float)


def test_the_default_space_leaves_out_what_is_fixed_or_idle():
    assert list(plan(gamma=0.9).space) == ["lr", "gae_lambda", "entropy", "clip", "hidden"]
    assert "hidden" not in plan(preset="Humanoid-v5").space
    assert "priority.alpha" not in plan(agent="dqn").space
    assert "priority.alpha" in plan(agent="rainbow").space
    assert "robust.weight" in plan(robust={"eps": 0.1}).space


def test_the_default_space_surrounds_a_preset():
    found = plan(env="examples/tanks.py:Tanks")
    assert (found.first["gamma"], found.first["gamma_final"]) == (0.7, 0.98)
    assert found.space["gamma"] == Range(0.4, 0.94, "horizon")
    assert "log_std" in found.space


def test_a_subclass_has_its_familys_space_and_its_own_numbers():
    class Config(PPOConfig):
        bonus: float = 0.1
        mix: Share = 0.5
        rounds: int = 3

    space = plan(agent=type("Mine", (PPO,), {"Config": Config, "name": "mine"})).space
    assert space.keys() - plan().space.keys() == {"bonus", "mix"}
    assert (space["bonus"], space["mix"]) == (Range(0.02, 0.5, "log"), Range(0.25, 1.0))
