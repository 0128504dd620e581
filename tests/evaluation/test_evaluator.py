"""Episodes played side by side, in helper processes, and beside training."""

import os
import signal
from contextlib import closing
from dataclasses import replace

import gymnasium
import jax
import psutil
import pytest
from gymnasium.envs.classic_control import pendulum
from gymnasium.envs.registration import WrapperSpec

import stalwart
from stalwart.envs.factory import EnvFactory
from stalwart.envs.trust import factory_for
from stalwart.errors import NonFiniteError
from stalwart.evaluation import evaluator
from stalwart.evaluation.episodes import play_episodes
from stalwart.evaluation.evaluator import Evaluator
from stalwart.evaluation.player import Player
from stalwart.policy.rules import Stochastic
from stalwart.policy.task import Recipe
from stalwart.runners.compiled import CompiledRunner
from stalwart.scenarios.scenario import Case
from stalwart.training import loop
from tests.support.cli import wait_until
from tests.support.envs import Counter, Walk
from tests.support.policies import linear_policy
from tests.support.runs import assert_same_run, column, train


def cases(count):
    return list(map(Case, range(count)))


def played_alone(name, policy, seed):
    with closing(gymnasium.make(name)) as env:
        (observation, _), total, ends = env.reset(seed=seed), 0.0, ()
        while not any(ends):
            observation, reward, *ends, _ = env.step(policy.act(observation))
            total += float(reward)
    return total


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Hopper-v5", "BipedalWalker-v3"])
def test_each_episode_is_what_a_new_copy_and_act_give(name):
    policy = linear_policy(gymnasium.make(name), Recipe(name))
    episodes = 2 if name.startswith("Bipedal") else 19
    expected = [played_alone(name, policy, 3 + index) for index in range(episodes)]
    assert stalwart.evaluate(policy, episodes, seed=3).returns == expected


@pytest.mark.parametrize(
    ("module", "env", "config"),
    [
        ("gymnax", "gymnax:Breakout-MinAtar", {}),
        (
            "ale_py",
            "BreakoutNoFrameskip-v4",  # Its memory is cleared with each life.
            {"recurrent": True, "encoder": "flat", "atari": {"size": 20, "stack": 1}},
        ),
    ],
)
def test_small_images_side_by_side_give_the_same_bits(module, env, config, tmp_path, monkeypatch):
    pytest.importorskip(module)
    policy = train(tmp_path / "run", env=env, config=config).policy
    factory, mode, outputs = factory_for(policy, None), Stochastic.mode, []

    def recorded(rule, rows, mask):  # A return would hide all but the largest differences.
        outputs[-1].update(map(bytes, rows))
        return mode(rule, rows, mask)

    monkeypatch.setattr(Stochastic, "mode", recorded)
    with closing(Player(factory)) as player, closing(factory()) as env:
        assert player.is_side_by_side(policy)
        outputs.append(singly := set())
        expected = play_episodes(env, policy, cases(4), False)
        outputs.append(together := set())
        assert player.play(policy, cases(4)) == expected
    assert len(singly) > 4
    assert singly <= together


def helped(env, policy):
    """The result of an evaluation that this process leaves to a helper."""
    factory = EnvFactory(Recipe(env)) if isinstance(env, str) else EnvFactory(Recipe(), env)
    with closing(Evaluator(Player(factory), helpers=1)) as each:
        each.submit(policy, cases(2))
        each.start_helpers()
        wait_until(lambda: not each.is_oldest_left_to_helpers)
        return each.finish_oldest()


def test_a_helper_plays_and_then_leaves():
    before = psutil.Process().children()
    result = helped(lambda: Counter(1, reward=os.getpid()), linear_policy(Walk()))
    assert result.lengths == [1, 1]
    assert os.getpid() not in result.returns
    assert psutil.Process().children() == before


@pytest.mark.parametrize("fail", [lambda: 1 / 0, lambda: os.kill(os.getpid(), signal.SIGKILL)])
def test_what_a_helper_fails_at_is_played_here(fail):
    home = os.getpid()
    result = helped(lambda: Counter() if os.getpid() == home else fail(), linear_policy(Walk()))
    assert result.returns == [30, 30]


@pytest.fixture
def _helpers_start_at_once(monkeypatch):
    monkeypatch.setattr(evaluator, "SECONDS_TO_START", -1)
    monkeypatch.setattr(loop, "available_cores", lambda: 2)


@pytest.fixture
def _helpers_lag(monkeypatch, _helpers_start_at_once):
    """They answer nothing until the run is over."""

    def never(child, question, is_called_off):
        wait_until(is_called_off)
        raise InterruptedError

    monkeypatch.setattr(evaluator, "ask", never)


def ending_at(monkeypatch, steps, error):
    advance = CompiledRunner.advance

    def go_on(runner, *limits):
        if runner.steps >= steps:
            monkeypatch.setattr(CompiledRunner, "advance", advance)
            error()
        advance(runner, *limits)

    monkeypatch.setattr(CompiledRunner, "advance", go_on)


BESIDE = {"processes": "auto", "eval.every": 40, "eval.episodes": 4}


@pytest.mark.usefixtures("_helpers_lag")
def test_a_run_that_stops_with_evaluations_outstanding_resumes_exactly(tmp_path, monkeypatch):
    train(tmp_path / "whole", env="CartPole-v1", config=BESIDE | {"processes": 0})
    ending_at(monkeypatch, 120, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(stalwart.Interrupted):
        train(tmp_path / "cut", env="CartPole-v1", config=BESIDE)
    assert column(tmp_path / "cut/evals.csv", "steps") == []
    stalwart.resume(tmp_path / "cut", progress=False)
    assert_same_run(tmp_path / "cut", tmp_path / "whole")


@pytest.mark.usefixtures("_helpers_lag")
def test_a_run_that_diverges_still_logs_its_outstanding_evaluations(tmp_path, monkeypatch):
    def diverge():
        raise NonFiniteError("NaN")

    ending_at(monkeypatch, 120, diverge)
    with pytest.raises(NonFiniteError):
        train(tmp_path, env="CartPole-v1", config=BESIDE)
    assert column(tmp_path / "evals.csv", "steps") == [40, 80, 120]
    assert (tmp_path / "best.safetensors").exists()


def test_no_helper_plays_a_built_in_environment_that_the_script_has_changed(monkeypatch):
    monkeypatch.setattr(pendulum, "angle_normalize", lambda angle: 0.0)
    policy = linear_policy(gymnasium.make("Pendulum-v1"))
    expected = [played_alone("Pendulum-v1", policy, seed) for seed in range(2)]
    assert helped("Pendulum-v1", policy).returns == expected


def test_no_helper_plays_a_gymnax_environment_that_the_script_has_changed(monkeypatch):
    rules = pytest.importorskip("gymnax.environments.classic_control.pendulum")
    monkeypatch.setattr(rules, "angle_normalize", lambda angle: 0.0)
    policy, env = linear_policy(gymnasium.make("Pendulum-v1")), "gymnax:Pendulum-v1"
    assert helped(env, policy) == stalwart.evaluate(policy, 2, env=env)


def test_a_helper_has_the_scripts_jax_settings():
    def make():
        return Counter(1, reward=os.getpid() * jax.config.jax_enable_x64)

    with jax.enable_x64():
        returns = helped(make, linear_policy(Walk())).returns
    assert not {0, os.getpid()} & set(returns)


def test_closing_does_not_wait_for_the_episodes_that_are_left():
    name = "CartPole-v1"
    each = Evaluator(Player(EnvFactory(Recipe(name)), stochastic=True), helpers=1)
    with closing(each):
        each.submit(linear_policy(gymnasium.make(name), Recipe(name)), cases(20_000))
        each.start_helpers()
        first, *_, last = each._pending[0]
        wait_until(first.answer.done)
    assert not last.answer.done()


def test_a_helper_is_replaced_each_time_that_it_dies():
    policy, players = linear_policy(Walk()), set()
    factory = EnvFactory(Recipe(), lambda: Counter(1, reward=os.getpid()))
    with closing(Evaluator(Player(factory), helpers=1)) as each:
        for _ in range(3):
            each.submit(policy, cases(1))
            each.start_helpers()
            wait_until(lambda: not each.is_oldest_left_to_helpers)
            (player,) = each.finish_oldest().returns
            each.drop_oldest()
            assert player not in {os.getpid(), *players}
            players.add(player)
            os.kill(int(player), signal.SIGKILL)


def test_episodes_under_a_registered_wrapper_are_played_in_turn(monkeypatch):
    wrapper = WrapperSpec("NormalizeReward", "gymnasium.wrappers:NormalizeReward", {})
    spec = replace(gymnasium.spec("Pendulum-v1"), id="Wrapped-v0", additional_wrappers=(wrapper,))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    policy = linear_policy(gymnasium.make("Pendulum-v1"))
    in_turn = stalwart.evaluate(policy, 3, env=lambda: gymnasium.make(spec.id))
    assert stalwart.evaluate(policy, 3, env=spec.id) == in_turn


@pytest.mark.usefixtures("_helpers_start_at_once")
def test_a_callback_finds_every_earlier_evaluation_logged(tmp_path):
    found = []

    def look(_):
        found.append(len(column(tmp_path / "evals.csv", "steps")))

    train(tmp_path, env="CartPole-v1", config=BESIDE, callback=look)
    assert found == [0, 1, 2, 3, 4]
