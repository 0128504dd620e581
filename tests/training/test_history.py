"""`history=N`: a policy that also sees its own last actions."""

import itertools

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import stalwart
from stalwart import InputError, Threat
from stalwart.policy.actions import ActionLayout
from stalwart.policy.history import History
from tests.support import probes, runs
from tests.support.probes import Alternation, ContinuousAlternation
from tests.support.victims import Ridge, dense, policy_of, walker

SHARED = {"preset": "none", "hidden": [8], "lr": 0.01, "envs": 8, "gamma": 0.5, "history": 2}
SHARED |= {"eval.every": 0, "eval.episodes": 1, "processes": 0}
REPLAY = SHARED | {"batch": 32, "train_every": 4, "warmup": 200, "buffer": 1000, "n_step": 2}
SETTINGS = {
    "ppo": SHARED | {"rollout": 6, "batch": 24, "epochs": 4},
    "a2c": SHARED,
    "acktr": SHARED | {"lr": 0.25},
    "pqn": SHARED | {"rollout": 6, "batch": 24},
    "dqn": REPLAY,
    "sac": REPLAY | {"temperature": 0.05, "hidden": [16]},
}


def train(out, agent, probe, runner="compiled", steps=4800, **config):
    env, config = probes.on(runner, probe), SETTINGS[agent] | config
    return stalwart.train(agent, env, steps=steps, out=out, config=config, progress=False)


def test_the_layout_by_hand():
    history = History(2, ActionLayout(Dict(a=Discrete(3), b=Box(0, 9, (1,)))))
    first = history.after(np.zeros((1, 8), np.float32), np.float32([[2, 1.7]]))
    assert first.tolist() == [[0, 0, 1, 1, 0, 0, 0, 0]]  # Clipped, as the environment had it.
    second = history.after(first, np.float32([[0, -0.5]]))
    assert second.tolist() == [[1, 0, 0, -0.5, 0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("agent", "probe", "runner"),
    [
        ("ppo", ContinuousAlternation, "host"),
        ("a2c", Alternation, "compiled"),
        ("acktr", Alternation, "compiled"),
        ("pqn", Alternation, "host"),
        ("dqn", Alternation, "host"),
        ("sac", ContinuousAlternation, "compiled"),
    ],
)
def test_a_task_that_needs_it_is_learned(tmp_path, agent, probe, runner):
    assert train(tmp_path, agent, probe, runner).return_mean == 4


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("history"), "ppo", Alternation)


def test_without_it_that_task_cannot_be_learned(tmp_path):
    assert train(tmp_path, "ppo", Alternation, history=0).return_mean == 1


def test_a_loaded_policy_and_its_onnx_model_carry_it_until_a_reset(tmp_path, trained):
    policy, blank = stalwart.load(trained.path), np.zeros((1, 1), np.float32)
    actions = [int(policy.act(blank[0])) for _ in range(3)]
    assert actions in ([0, 1, 0], [1, 0, 1])
    policy.reset()
    assert policy.act(blank[0]) == actions[0]

    stalwart.export(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    memory = np.zeros((1, 4), np.float32)
    for expected in actions:
        inputs = {"observation": blank, "memory": memory}
        action, memory = session.run(["action", "next_memory"], inputs)
        assert action == expected


def test_init_keeps_it_or_lengthens_it_without_changing_an_action(tmp_path, trained):
    config = {"init": str(trained.path), "history": 5, "actor_start": 1}
    longer = train(tmp_path / "longer", "ppo", Alternation, steps=48, **config)
    assert (longer.policy.memory_size, longer.return_mean) == (10, 4)
    with pytest.raises(InputError, match="needs history=2, or more"):
        train(tmp_path / "shorter", "ppo", Alternation, init=str(trained.path), history=1)


def test_workers_change_nothing(tmp_path):
    alone, shared = (
        runs.train(tmp_path / str(count), config={"history": 3, "processes": count})
        for count in (0, 2)
    )
    runs.assert_same_run(alone.path, shared.path)


def test_a3c_takes_it(tmp_path):
    config = {"history": 3, "workers": 1, "hidden": [8], "eval.every": 0, "eval.episodes": 1}
    run = stalwart.train("a3c", runs.WALK, steps=200, out=tmp_path, config=config, progress=False)
    assert run.policy.task.history_steps == 3


def stubborn_walker():
    """It steps toward 0, but is inclined by 0.2 to repeat its last action."""
    policy = policy_of([dense([[1, -1], [0.4, 0], [0, 0.4]])], Ridge.observation_space, env=Ridge)
    policy.task = policy.task.with_history(1)
    policy.reset()
    return policy


def worst_stubborn_walk(seed, eps):
    def total(errors):
        env, policy, earned = Ridge(), stubborn_walker(), 0.0
        place = env.reset(seed=seed)[0]
        for error in errors:
            place, reward, *_ = env.step(policy.act(place + error))
            earned += reward
        return earned

    return min(map(total, itertools.product((-eps, eps), repeat=Ridge.LENGTH)))


def test_floors_and_attacks_agree_with_trying_every_error():
    policy, threat = stubborn_walker(), Threat(0.25)
    worst = [worst_stubborn_walk(seed, 0.25) for seed in range(3)]
    assert stalwart.certify(policy, threat, episodes=3).floors == pytest.approx(worst, abs=1e-5)
    attacked = stalwart.attack(policy, threat, episodes=3, budget=0.05, processes=0)
    assert np.mean(worst) - 1e-5 <= attacked.worst < attacked.natural


def test_it_is_audited_beside_a_policy_without_one(tmp_path):
    options = {"eps": [0.25], "episodes": 2, "budget": 0.01, "processes": 0}
    policies = {"plain": walker(), "stubborn": stubborn_walker()}
    stalwart.audit(policies, out=tmp_path / "audit.html", **options)
    assert "stubborn" in (tmp_path / "audit.html").read_text(encoding="utf-8")


def test_the_attack_wrapper_follows_the_actions_that_were_taken():
    for taken in (0, 1):
        wrapped = stalwart.AttackWrapper(Ridge(), stubborn_walker(), Threat(0.2))
        wrapped.reset()
        wrapped.step(taken)
        assert wrapped._arena.observation["history"].tolist() == [[1 - taken, taken]]


def test_pictures_can_be_drawn_of_it(tmp_path):
    run = runs.train(tmp_path / "run", env="CartPole-v1", config={"history": 2})
    stalwart.landscape(run.policy, out=tmp_path / "landscape.png")
    stalwart.record(run.policy, tmp_path / "episode.gif")
    assert all((tmp_path / name).stat().st_size for name in ("landscape.png", "episode.gif"))
