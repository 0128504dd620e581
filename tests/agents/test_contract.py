"""What every agent promises, on both runners."""

import numpy as np
import pytest

import stalwart
from stalwart.agents.registry import AGENTS
from tests.support import probes, recordings, runs
from tests.support.probes import ContinuousProbe, MaskedProbe, MixedProbe, Probe, Recall

SHARED = {
    "preset": "none",
    "hidden": [16],
    "gamma": probes.GAMMA,
    "lr": 0.01,
    "lr_decay": 1.0,
    "eval.every": 0,
    "eval.episodes": 1,
    "checkpoint.every": 0,
    "log.every": 128,
    "processes": 0,
}
ON_POLICY = {**SHARED, "envs": 16, "rollout": 4}
OFF_POLICY = {**SHARED, "envs": 8, "batch": 32, "train_every": 4, "warmup": 300, "buffer": 600}
ACTOR_CRITIC = {**OFF_POLICY, "tau": 0.1, "hidden": [32, 32], "lr": 0.004}
SOFT = {**ACTOR_CRITIC, "temperature": 0.02, "target_entropy": -3.0}
SETTINGS = {
    "ppo": {**ON_POLICY, "batch": 32, "epochs": 2},
    "a2c": ON_POLICY,
    "acktr": {
        **ON_POLICY,
        "lr": 0.25,
        "trust_region": 0.01,
        "momentum": 0.5,
        "damping": 0.1,
        "entropy": 0.0,
        "log_std": -1.0,
    },
    "dqn": {**OFF_POLICY, "target_every": 64},
    "rainbow": {**OFF_POLICY, "target_every": 64, "atoms": 9, "v_min": 0, "v_max": 4},
    "pqn": {**ON_POLICY, "batch": 32, "epochs": 2},
    "ddpg": {**ACTOR_CRITIC, "noise.kind": "ou", "noise.std": 0.3, "prioritized": True},
    "td3": {**ACTOR_CRITIC, "noise.std": 0.3, "smoothing": 0.05, "normalize.observations": True},
    "sac": {**SOFT, "n_step": 2},
    "tqc": {**SOFT, "atoms": 4, "drop": 0, "actor_every": 2, "lr": 0.01},
}
RUNNERS = ("compiled", "host")
CASES = [
    *((agent, Probe) for agent in ("ppo", "a2c", "acktr", "dqn", "rainbow", "pqn")),
    *((agent, ContinuousProbe) for agent in ("acktr", "ddpg", "td3", "sac", "tqc")),
    *((agent, MixedProbe) for agent in ("ppo", "a2c")),
]
OFFLINE = {key: SHARED[key] for key in SHARED.keys() - {"gamma"}} | {"batch": 32}
OFFLINE_CASES = [("bc", MixedProbe), ("iql", Probe), ("iql", ContinuousProbe)]
STEPS = 6_400


def train(out, agent, probe, runner, config=None, **options):
    options = {"steps": STEPS, "progress": False, **options}
    settings = SETTINGS[agent] | (config or {})
    run = stalwart.train(agent, probes.on(runner, probe), out=out, config=settings, **options)
    assert run.runner == runner
    return run


def test_every_agent_is_held_to_the_contract():
    # a3c has a runner of its own, and does not repeat. tests/distributed holds it to the rest.
    assert {agent for agent, _ in CASES + OFFLINE_CASES} == set(AGENTS) - {"a3c"}


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize(("agent", "probe"), CASES)
def test_it_learns_repeats_resumes_and_reloads(tmp_path, agent, probe, runner):
    """One test, since its parts share a compiled program and an unbroken run."""
    policy = train(tmp_path / "whole", agent, probe, runner).policy
    states = np.eye(5, dtype=np.float32)

    values = [probes.value(policy, state) for state in states[:3]]
    # Were the time limit taken for a termination, the second would be 4/3.
    assert values == pytest.approx([1, 2, 0.5], abs=0.12)
    for state, wants_high in ((probes.WANTS_LOW, False), (probes.WANTS_HIGH, True)):
        action = policy.act(states[state])
        assert policy.action_space.contains(action)
        assert probe().score(action, wants_high) > 0.95

    # Broken during the warm-up, and again once replay has wrapped around.
    broken, env = tmp_path / "broken", probes.on(runner, probe)
    train(broken, agent, probe, runner, callback=runs.stop_at(128))
    assert (
        stalwart.resume(broken, env=env, callback=runs.stop_at(1024), progress=False).steps == 1024
    )
    stalwart.resume(broken, env=env, progress=False)
    runs.assert_same_run(broken, tmp_path / "whole")

    first, second = (
        train(tmp_path / str(s), agent, probe, runner, steps=512, seed=s) for s in (0, 1)
    )
    assert runs.weights(first.path) != runs.weights(second.path)

    copy = stalwart.load(broken / "policy.safetensors")
    for stochastic in (False, True):
        policy.reset(seed=0)
        copy.reset(seed=0)
        ours, theirs = ([p.act(s, stochastic=stochastic) for s in states] for p in (policy, copy))
        np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize(("agent", "probe"), OFFLINE_CASES)
def test_offline_it_learns_repeats_resumes_and_reloads(tmp_path, agent, probe):
    """bc copies an expert. iql must find the best actions, and their values, among random ones."""
    env, states = probes.on("host", probe), np.eye(5, dtype=np.float32)
    if agent == "bc":
        config = {"data": recordings.of_expert(tmp_path / "data", probe, 50)}
    else:
        config = {"data": recordings.of_random_actions(tmp_path / "data", env, 150)}
        config |= {"gamma": probes.GAMMA, "beta": 3, "tau": 0.1}

    def train(name, steps=1024, **options):
        options |= {"out": tmp_path / name, "config": OFFLINE | config, "progress": False}
        return stalwart.train(agent, env, steps=steps, **options)

    whole = train("whole")
    assert (whole.runner, whole.steps, whole.updates, whole.episodes) == ("offline", 1024, 1024, 0)
    policy = stalwart.load(whole.path / "policy.safetensors")
    if agent == "iql":
        values = [probes.value(policy, state) for state in states[:3]]
        assert values == pytest.approx([1, 2, 0.5], abs=0.12)
    for state, wants_high in ((probes.WANTS_LOW, False), (probes.WANTS_HIGH, True)):
        assert probe().score(policy.act(states[state]), wants_high) > 0.95

    broken = train("broken", callback=runs.stop_at(128)).path
    stalwart.resume(broken, env=env, progress=False)
    runs.assert_same_run(broken, whole.path)
    first, second = (train(str(seed), steps=16, seed=seed) for seed in (0, 1))
    assert runs.weights(first.path) != runs.weights(second.path)


@pytest.mark.parametrize(
    "switches",
    [
        {"double": False, "distributional": "quantile", "atoms": 5, "noisy": True, "hidden": []},
        {"dueling": True, "prioritized": True, "n_step": 2, "layer_norm": True, "tau": 0.5},
        {"activation": "silu", "dropout": 0.02, "hidden": [64], "explore.schedule": "two_stage"},
    ],
)
def test_dqn_learns_the_same_values_with_other_switches(tmp_path, switches):
    config = {"normalize.rewards": False, **switches}
    policy = train(tmp_path, "dqn", Probe, "compiled", config).policy
    values = [probes.value(policy, state) for state in np.eye(5)]
    assert values == pytest.approx([1, 2, 0.5, 1, 1], abs=0.15)


@pytest.mark.parametrize(
    ("agent", "runner"), [("dqn", "host"), ("dqn", "compiled"), ("pqn", "host"), ("acktr", "host")]
)
def test_masks_bind_exploration_targets_and_evaluation(tmp_path, agent, runner):
    config = {"normalize.rewards": False} | ({"q_lambda": 0} if agent == "pqn" else {})
    run = train(tmp_path, agent, MaskedProbe, runner, config)
    assert min(runs.column(tmp_path / "monitor.csv", "r")) >= 0
    assert run.return_mean == pytest.approx(1.2)
    if agent != "acktr":
        # Action 1 ends half of its steps, so Q₁ = 0.2 + γ/2 × Q₁ at most; and Q₂ = 1 + γ Q₁, not 2.
        assert probes.value(run.policy, [1.0]) == pytest.approx(1.133, abs=0.05)


@pytest.mark.parametrize(
    ("agent", "runner"), [("ppo", "compiled"), ("ppo", "host"), ("a2c", "host")]
)
def test_memory_carries_a_cue_across_rollouts_under_a_mask(tmp_path, agent, runner):
    config = {"recurrent": True, "memory": 8, "gamma": 0.9}
    whole = train(tmp_path / "whole", agent, Recall, runner, config)
    assert min(runs.column(whole.path / "monitor.csv", "r")) >= 0
    result = stalwart.evaluate(whole.policy, 20, env=probes.on("host", Recall))
    assert result.returns == [1] * 20

    train(tmp_path / "broken", agent, Recall, runner, config, callback=runs.stop_at(128))
    stalwart.resume(tmp_path / "broken", env=probes.on(runner, Recall), progress=False)
    runs.assert_same_run(tmp_path / "broken", whole.path)


@pytest.mark.parametrize(
    ("agent", "env", "config", "cause"),
    [
        ("dqn", "Pendulum-v1", {}, "one Discrete action.*ppo, a2c, a3c, acktr, ddpg, td3, sac"),
        ("sac", "CartPole-v1", {}, "continuous actions.*ppo, a2c, a3c, acktr, dqn, rainbow"),
        *((a, "Pendulum-v1", {"wrappers": "ClipAction"}, "finite bounds") for a in ("sac", "ddpg")),
        ("td3", "Pendulum-v1", {"buffer": 10, "batch": 11}, "smaller than batch"),
        (
            "dqn",
            "CartPole-v1",
            {"buffer": 2e9, "wrappers": {"FrameStackObservation": {"stack_size": 500}}},
            "GB of memory",
        ),
        ("dqn", "CartPole-v1", {"recurrent": True}, "setting of ppo, a2c, a3c, but not of dqn"),
        ("rainbow", "CartPole-v1", {"v_min": 5, "v_max": 5}, "v_min .* below v_max"),
        ("tqc", "Pendulum-v1", {"atoms": 2}, "drop .* below atoms"),
        ("ppo", "CartPole-v1", {"batch": 1}, "above 1"),
    ],
)
def test_a_senseless_combination_is_refused_before_anything_is_written(
    tmp_path, agent, env, config, cause
):
    with pytest.raises(stalwart.InputError, match=cause):
        stalwart.train(agent, env, config=config, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
