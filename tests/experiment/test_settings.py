import pytest

import stalwart
from stalwart import InputError
from stalwart.agents.registry import AGENTS, find_agent, presets
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.settings import Layers
from stalwart.experiment.sources import Sources
from stalwart.runners.gpus import gpus
from stalwart.storage.config import parse_overrides


def resolved(*arguments, agent="ppo", env=None):
    settings, config = Layers.of(find_agent(agent), env, parse_overrides(arguments)).resolve()
    return settings.model_dump(mode="json") | config.model_dump(mode="json")


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        *((f"steps={text}", 10**6) for text in ("1e6", "1000k", "1M", "1_000_000", "1.0E+6")),
        ("steps=1.5k", 1500),
        ("seed=010", 10),
        *((f"lr={text}", 3e-4) for text in ("3e-4", "3E-04", ".0003", " 0.0003 ", "'3e-4'")),
        *((f"hidden={text}", [64, 32]) for text in ("[64,32]", "64,32", "(64, 32)", "[64, 32,]")),
        *((f"hidden={text}", [64]) for text in ("64", "(64,)")),
        ("hidden=[]", []),
        *((f"recurrent={text}", True) for text in ("true", "True", "yes", "ON", "1")),
        *((f"max_grad_norm={text}", None) for text in ("none", "None", "null")),
        ("activation=ReLU", "relu"),
        ("device=CUDA:1", "gpu:1"),
        ("wrappers=none", []),
        ("wrappers=FlattenObservation", [{"FlattenObservation": {}}]),
    ],
)
def test_a_value_reads_as_it_is_meant(argument, expected):
    assert resolved(argument)[argument.partition("=")[0]] == expected


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("gama=0.9", "Did you mean 'gamma'"),
        ("eval.evry=5", "Did you mean 'eval.every'"),
        ("evl.every=5", "Did you mean 'eval.every'"),
        ("normalize.reward=1", "Did you mean 'normalize.rewards'"),
        ("learning_rate=0.1", "Did you mean 'lr'"),
        ("n_steps=128", "Did you mean 'rollout'"),
        ("every=5", "eval.every or checkpoint.every"),
        ("eval=5", "eval is a group.*eval.every"),
        ("dueling=true", "setting of dqn.*not of ppo"),
        ("gamma=1.5", "gamma should be less than or equal to 1, but it is 1.5"),
        *((f"lr={text}", "^lr should") for text in ("0", "-1", "nan", ".inf", "true", "", "[1]")),
        ("lr=0,001", "decimal point"),
        *((f"steps={text}", "^steps should") for text in ("0", "1.5", "1,000", "1e99", "lots")),
        *((f"hidden={text}", "^hidden should") for text in ("[0]", "[64 64]", "[1e9]", "")),
        ("hidden=[64,", "Could not read the value of hidden"),
        ("seed=-1", "^seed should"),
        ("eval.episodes=0", "^eval.episodes should"),
        ("runner=fast", "'auto', 'compiled', 'host', 'distributed' or 'offline'"),
        ("device=tpu", "auto, cpu or gpu:N"),
        ("preset=nothing-v0", "Unknown ppo preset"),
        ("batch=1", "must be above 1"),
        ("lr", "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_named(argument, message):
    with pytest.raises(InputError, match=message):
        resolved(argument)


@pytest.mark.parametrize("agent", AGENTS)
def test_every_preset_is_valid_and_applies_to_its_environment_alone(agent):
    defaults = resolved(agent=agent)
    for env in presets(AGENTS[agent]):
        tuned = resolved(agent=agent, env=env)
        # Naming a preset leaves its range of returns behind, whichever environment it is for.
        assert resolved(f"preset={env}", agent=agent) == resolved(
            f"preset={env}", agent=agent, env=env
        )
        assert tuned != defaults
        assert resolved("preset=none", agent=agent, env=env) == defaults
    assert resolved(agent=agent, env="Unknown-v0") == defaults


def test_episodes_alone_lifts_the_limit_on_steps():
    assert resolved("episodes=5", env="CartPole-v1")["steps"] is None


def test_checkpoints_are_on_by_default():
    assert 0 < resolved("steps=1000")["checkpoint"]["every"] < 1000


@pytest.mark.parametrize(
    ("arguments", "runner"),
    [
        ([], "compiled"),
        (["max_episode_steps=9", "env.g=3"], "compiled"),
        (["runner=host"], "host"),
        (["wrappers=ClipAction"], "host"),
        (["log.info=is_success"], "host"),
    ],
)
def test_auto_takes_the_twin_only_for_the_same_task(arguments, runner):
    given = parse_overrides(arguments)
    assert Experiment.prepare(Sources("ppo", "Pendulum-v1"), given).settings.runner == runner


@pytest.mark.parametrize(
    ("agent", "env", "config", "message"),
    [
        ("pop", "CartPole-v1", {}, "Unknown agent 'pop'. Did you mean 'ppo'"),
        ("dqn", "Pendulum-v1", {}, r"dqn needs one Discrete.*Box.*can handle it: .*ppo"),
        ("ppo", "FrozenLake-v1", {"runner": "compiled"}, "no compiled twin. Use runner=host"),
        ("ppo", "CartPole-v1", {"device": f"gpu:{len(gpus())}"}, "asks for a GPU"),
        ("ppo", "CartPole-v1", {"envs": 60_000, "rollout": 10**9}, "GB of memory"),
        ("ppo", "CartPole-v1", {"env.thing": object()}, "plain data"),
        ("dqn", "CartPole-v1", {"buffer": 5, "batch": 6}, "smaller than batch"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(
    tmp_path, agent, env, config, message
):
    with pytest.raises(InputError, match=message):
        stalwart.train(agent, env, config=config, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
