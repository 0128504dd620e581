"""Robust training, and starting from a policy."""

import jax
import numpy as np
import pytest
import yaml
from gymnasium.spaces import Box, MultiDiscrete

import stalwart
from stalwart import InputError, Threat
from stalwart.agents.robust.actors import RobustActor, divergence_bound
from stalwart.agents.schedules import Clock
from stalwart.policy.rules import Stochastic
from stalwart.threats.attacks import AttackInputs, random_point
from stalwart.threats.box import Reach
from stalwart.threats.model import Model
from tests.support import probes, runs
from tests.support.probes import ContinuousSensors, Sensors
from tests.support.victims import PLANE, perceptron, policy_of

SHARED = {
    "preset": "none",
    "hidden": [8],
    "lr": 0.01,
    "lr_decay": 1.0,
    "envs": 8,
    "batch": 32,
    "normalize.observations": True,
    "eval.every": 0,
    "eval.episodes": 2,
    "log.every": 256,
    "processes": 0,
}
OFF_POLICY = {**SHARED, "train_every": 4, "warmup": 200, "buffer": 1000}
SETTINGS = {
    "ppo": {**SHARED, "rollout": 8, "epochs": 4},
    "dqn": OFF_POLICY,
    "td3": {**OFF_POLICY, "noise.std": 0.3, "hidden": [16], "activation": "tanh", "actor_every": 1},
    "sac": {**OFF_POLICY, "temperature": 0.02, "hidden": [16]},
    "tqc": {**OFF_POLICY, "temperature": 0.02, "hidden": [16], "atoms": 3, "drop": 0},
}
EPS = 0.05
CLEAN = np.float32([[-1, -0.01], [1, 0.01]])


def train(out, agent, probe, config=None, runner="compiled", **options):
    options = {"steps": 5120, "progress": False, **options}
    settings = SETTINGS[agent] | (config or {})
    return stalwart.train(agent, probes.on(runner, probe), out=out, config=settings, **options)


def worst_reward(policy, probe):
    """By brute force, over a grid of each state's box."""
    grid = np.float32(np.stack(np.meshgrid(*[np.linspace(-EPS, EPS, 5)] * 2), -1).reshape(-1, 2))
    return min(
        probe().step(state, policy.act(CLEAN[state] + error), None)[1]
        for state in (0, 1)
        for error in grid
    )


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return train(tmp_path_factory.mktemp("plain"), "dqn", Sensors)


def test_a_plain_policy_trusts_the_fine_sensor(plain):
    assert (plain.return_mean, worst_reward(plain.policy, Sensors)) == (1, 0)


@pytest.mark.parametrize(
    ("agent", "probe"),
    [("ppo", Sensors), *((agent, ContinuousSensors) for agent in ("ppo", "td3", "sac"))],
)
def test_so_does_a_plain_actor(tmp_path, agent, probe):
    """The control for the next test: these runs differ from those only in `robust`."""
    run = train(tmp_path, agent, probe)
    assert run.return_mean > 0.9
    assert worst_reward(run.policy, probe) <= 0


@pytest.mark.parametrize(
    ("agent", "probe", "method"),
    [
        *(("dqn", Sensors, method) for method in ("gap", "convex", "pgd", "adversarial")),
        ("ppo", Sensors, "atla"),
        ("ppo", ContinuousSensors, "atla"),
        ("ppo", Sensors, "convex"),
        ("ppo", ContinuousSensors, "pgd"),
        ("td3", ContinuousSensors, "pgd"),
        ("td3", ContinuousSensors, "worst_case"),
        ("sac", ContinuousSensors, "convex"),
        ("tqc", ContinuousSensors, "worst_case"),
    ],
)
def test_each_method_learns_to_ignore_the_fine_sensor(tmp_path, agent, probe, method):
    config = {"robust": {"eps": EPS, "method": method, "every": 1}}
    config["robust"] |= {"weight": 1} if agent == "td3" else {}  # Its default suits larger values.
    assert worst_reward(train(tmp_path, agent, probe, config).policy, probe) > 0.9


def test_a_plain_policy_is_hardened_on_the_host_and_the_run_resumes_exactly(tmp_path, plain):
    config = {"init": str(plain.path), "robust.eps": EPS, "eval.every": 1280}
    whole = train(tmp_path / "whole", "dqn", Sensors, config, "host")
    assert worst_reward(whole.policy, Sensors) == 1
    assert stalwart.is_certified(whole.policy, CLEAN, Threat(EPS)).all()
    # The ramp ends at 60%, and no earlier policy can be the best, but for the start.
    assert runs.column(whole.path / "evals.csv", "attacked_return") == [0, None, None, 1, 1]

    train(tmp_path / "broken", "dqn", Sensors, config, "host", callback=runs.stop_at(2048))
    assert stalwart.load(tmp_path / "broken/best.safetensors").steps == 0
    stalwart.resume(tmp_path / "broken", env=probes.on("host", Sensors), progress=False)
    runs.assert_same_run(tmp_path / "broken", whole.path)


@pytest.mark.parametrize(("runner", "probe"), [("compiled", Sensors), ("host", ContinuousSensors)])
def test_a_run_resumes_exactly_with_its_adversary_and_its_history(tmp_path, runner, probe):
    config = {"robust.eps": EPS, "eval.every": 320, "preset": "auto"}
    options = {"runner": runner, "steps": 640}
    whole = train(tmp_path / "whole", "ppo", probe, config, **options)
    stored = yaml.safe_load((whole.path / "config.yaml").read_text())
    assert (stored["robust"]["method"], stored["history"]) == ("atla", 16)

    train(tmp_path / "broken", "ppo", probe, config, callback=runs.stop_at(256), **options)
    stalwart.resume(tmp_path / "broken", env=probes.on(runner, probe), progress=False)
    runs.assert_same_run(tmp_path / "broken", whole.path)


def test_the_adversary_learns_to_name_the_action_that_loses(tmp_path):
    """The threat can turn one sign into the other, and the actor is held as it is."""
    first = train(tmp_path / "plain", "ppo", Sensors)
    robust = {"eps": 2.5, "start": 0, "end": 0, "attacked": 1, "random_steps": 0, "weight": 0}
    config = {"init": str(first.path), "actor_start": 1, "robust": robust, "history": 0}
    run = train(tmp_path / "attacked", "ppo", Sensors, config, steps=2560)
    returns = runs.column(run.path / "monitor.csv", "r")
    assert np.mean(returns[:64]) == pytest.approx(0.5, abs=0.2)  # It begins by guessing.
    assert np.mean(returns[-512:]) < 0.25  # Random targets still leave it 0.15.


def test_an_lstm_takes_a_method_that_can_read_it(tmp_path):
    config = {"robust.eps": EPS, "recurrent": True, "memory": 4, "sequence": 8}
    run = train(tmp_path / "run", "ppo", Sensors, config, steps=64)
    assert yaml.safe_load((run.path / "config.yaml").read_text())["robust"]["method"] == "pgd"
    with pytest.raises(InputError, match="atla takes neither images nor an LSTM"):
        train(tmp_path / "other", "ppo", Sensors, config | {"robust.method": "atla"})


def test_distilling_keeps_the_choices_and_makes_them_certain(tmp_path, plain):
    config = {"init": str(plain.path), "robust": {"eps": EPS, "method": "distill"}}
    student = train(tmp_path, "dqn", Sensors, config).policy
    assert worst_reward(student, Sensors) == 1
    assert stalwart.is_certified(student, CLEAN, Threat(EPS)).all()
    for method in (student.q, student.value):
        with pytest.raises(InputError, match="only rank the actions"):
            method(CLEAN)


def test_a_collapse_is_reported(tmp_path):
    config = {"robust": {"eps": 2.5, "method": "gap", "every": 1, "weight": 10}}
    with pytest.warns(UserWarning, match="collapsed.*lower robust.weight"):
        train(tmp_path, "dqn", Sensors, config | {"eval.episodes": 12})


def test_a_run_starts_with_the_values_of_its_first_policy_whatever_its_own_shape(tmp_path, plain):
    config = {key: value for key, value in OFF_POLICY.items() if key != "hidden"}
    options = {"config": config | {"init": str(plain.path)}, "steps": 64, "progress": False}
    begun = stalwart.train("dqn", probes.on("compiled", Sensors), out=tmp_path, **options).policy
    for state in CLEAN:
        assert begun.act(state) == plain.policy.act(state)
        assert probes.value(begun, state) == pytest.approx(probes.value(plain.policy, state), 0.1)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"robust.eps": -1}, "robust.eps should be"),
        ({"robust": {"eps": 1, "scale": [1, 1, 1]}}, "scale has 3 numbers"),
        ({"robust.eps": 1, "layer_norm": True}, "cannot read .* LayerNorm.*robust.method=pgd"),
        ({"robust": {"eps": 1, "start": 0.9}}, "no later than its end"),
        ({"init": "{plain}", "hidden": [9]}, "does not fit: its layers are"),
        ({"init": "{plain}", "normalize.observations": False}, "normalize.observations=true"),
        ({"robust": {"eps": 1, "method": "distill"}}, "Name one with init="),
        ({"init": "nowhere"}, "nowhere"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(tmp_path, plain, config, cause):
    if "init" in config:
        config = config | {"init": config["init"].format(plain=plain.path)}
    with pytest.raises(InputError, match=cause):
        train(tmp_path / "run", "dqn", Sensors, config)
    assert not (tmp_path / "run").exists()


def test_the_ramp_and_the_discount_by_hand():
    robust = RobustActor(eps=1, start=0.2, end=0.6)
    shares = [robust.share(Clock(0, progress)) for progress in (0.1, 0.25, 0.3, 0.45, 0.6, 1)]
    assert shares == pytest.approx([0, 1 / 208, 1 / 13, 7 / 13, 1, 1], abs=1e-5)
    # Horizons of 10, 100 and 1,000 steps.
    discounts = [Clock(0, progress).discount(0.9, 0.999) for progress in (0, 0.5, 1)]
    assert discounts == pytest.approx([0.9, 0.99, 0.999])


@pytest.mark.parametrize(
    ("actions", "outputs"), [(MultiDiscrete([2, 3]), 5), (Box(-1, 1, (2,)), 2)]
)
def test_no_point_of_the_box_diverges_past_the_regulariser(actions, outputs):
    rng = np.random.default_rng(0)
    policy = policy_of(perceptron(rng, [2, 8, outputs], "tanh"), PLANE, actions, rule=1)
    layout = policy.task.actions
    policy.rule = Stochastic(layout.choices, np.full(layout.continuous, -0.5, np.float32))
    points = {"values": np.tile(rng.normal(size=(10, 2)), (200, 1))}

    @jax.jit
    def found_and_bound(model, reach):
        inputs = AttackInputs.of(model, points, None, reach)
        found = inputs.divergence(random_point(inputs, jax.random.key(0)))
        return found.reshape(200, 10).max(axis=0), divergence_bound(inputs, "crown-ibp")[:10]

    found, bound = found_and_bound(
        Model.of(policy), Reach.of(policy.task.observations.space, 0.2, "raw")
    )
    assert (found > 0).all()
    assert (found <= bound + 1e-6).all()
