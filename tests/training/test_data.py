"""`data=`: training from datasets, and what becomes of the policies."""

import shutil

import numpy as np
import pytest

import stalwart
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.sources import Sources
from stalwart.policy.file import write_policy
from stalwart.storage.checkpoints import load_checkpoint
from tests.support import probes, recordings, runs
from tests.support.envs import Walk

minari = pytest.importorskip("minari")

SMALL = {"hidden": [16], "batch": 32, "eval.every": 0, "eval.episodes": 1, "processes": 0}


def pusher(seen):
    return 2 * seen[:1]


@pytest.fixture(scope="module")
def swings(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "swings"
    stalwart.evaluate(pusher, 10, env="Pendulum-v1", save_episodes=path)
    return path


def clone(out, data, steps=50, config=None, **options):
    settings = SMALL | {"data": data, "lr": 0.01} | (config or {})
    options |= {"config": settings, "progress": False}
    return stalwart.train("bc", "Pendulum-v1", steps=steps, out=out, **options)


def observations(*paths):
    episodes = (each for path in paths for each in minari.MinariDataset(path / "data"))
    return np.concatenate([each.observations[:-1] for each in episodes])


def test_several_datasets_are_one_and_give_the_normaliser(tmp_path, swings):
    stalwart.evaluate(lambda _: [2.0], 3, env="Pendulum-v1", save_episodes=tmp_path / "spins")
    run = clone(tmp_path / "run", [swings, tmp_path / "spins"])
    seen, normalizer = observations(swings, tmp_path / "spins"), run.policy.normalizer
    assert normalizer.mean == pytest.approx(seen.mean(axis=0), abs=1e-4)
    assert normalizer.std == pytest.approx(seen.std(axis=0), rel=1e-3)
    saved = load_checkpoint(run.path / "checkpoint").arrays
    assert sum(array.nbytes for array in saved.values()) < seen.nbytes / 10


def test_a_plot_shows_the_evaluations(tmp_path, swings):
    clone(tmp_path / "run", swings, config={"eval.every": 25})
    returns = runs.column(tmp_path / "run/evals.csv", "return_mean")
    plot = stalwart.plot(tmp_path / "run", out=tmp_path / "curve.csv")
    assert plot.series == [("run", 0, 50, pytest.approx(np.mean(returns)))]
    assert runs.column(tmp_path / "curve.csv", "value") == pytest.approx(returns)


def test_resuming_notices_that_the_data_has_changed(tmp_path, swings):
    import h5py

    data = shutil.copytree(swings, tmp_path / "copy")
    run = clone(tmp_path / "run", data, callback=runs.stop_at(10))
    before = runs.files(run.path)
    with h5py.File(data / "data/main_data.hdf5", "a") as file:
        file["episode_3/actions"][5] = 0.123
    with pytest.raises(stalwart.InputError, match="copy has changed"):
        stalwart.resume(run.path, progress=False)
    assert runs.files(run.path) == before


@pytest.mark.parametrize("agent", ["ppo", "sac", "td3"])
def test_any_actor_starts_as_the_clone_acts(tmp_path, swings, agent):
    """Its actions reach their bounds, where a tanh of the same outputs would fall far short."""
    source, seen = clone(tmp_path, swings, steps=500).policy, observations(swings)
    assert np.abs(source.act_batch(seen) - [pusher(row) for row in seen]).mean() < 0.1
    experiment = Experiment.prepare(Sources(agent, "Pendulum-v1"), {"init": str(tmp_path)})
    state = experiment.started_warm(experiment.learner.init(0))
    start = experiment.learner.policy(state, experiment.factory.recipe)
    assert np.abs(start.act_batch(seen) - source.act_batch(seen)).mean() < 0.05


@pytest.mark.parametrize("agent", ["sac", "tqc", "td3", "ddpg"])
def test_a_start_from_a_clone_is_held_back_and_one_of_the_agents_own_is_not(
    tmp_path, swings, agent
):
    def prepared(**given):
        preset = {"preset": "plant"} if agent == "sac" else {}  # Its discount rises.
        return Experiment.prepare(Sources(agent, "Pendulum-v1"), preset | given)

    usual, start = prepared(), str(clone(tmp_path / "run", swings).path)
    preset, held = usual.agent.config, prepared(init=start).agent.config
    assert (held.warmup, held.actor_start, held.imitation) == (0, 0.1, 4)
    assert (held.lr, held.critic_lr) == (preset.lr / 10, preset.lr)
    assert (held.gamma, held.gamma_final) == (preset.gamma_final or preset.gamma, None)
    given = {"lr": 0.5, "gamma": 0.6, "gamma_final": 0.7, "imitation": None, "warmup": 9}
    assert given.items() <= prepared(init=start, **given).all_settings().items()

    own = usual.learner.policy(usual.learner.init(0), usual.factory.recipe)
    write_policy(own, tmp_path / "own.safetensors")
    assert prepared(init=str(tmp_path / "own.safetensors")).agent.config == preset


@pytest.mark.parametrize("runner", ["compiled", "host"])
def test_replay_starts_with_the_data_and_resumes_without_it(tmp_path, runner):
    data = recordings.of_random_actions(tmp_path / "d", probes.on("host", probes.Probe), 60)
    config = SMALL | {"data": data, "preset": "none", "gamma": probes.GAMMA, "envs": 4}
    config |= {"rollout": 1, "train_every": 1, "gradient_steps": 20, "buffer": 100, "lr": 0.01}
    config |= {"n_step": 2, "prioritized": True, "target_every": 1, "log.every": 4}
    env = probes.on(runner, probes.Probe)
    options = {"steps": 32, "config": config | {"lr_decay": 0.9}, "progress": False}
    whole = stalwart.train("dqn", env, out=tmp_path / "whole", **options)
    assert (whole.steps, whole.updates) == (32, 32 * 20)
    recorded = minari.MinariDataset(f"{data}/data").total_steps
    added = load_checkpoint(whole.path / "checkpoint").arrays["learner.replay.added"]
    assert 100 < recorded + 32 <= added < recorded + 32 + 4
    values = [probes.value(whole.policy, state) for state in np.eye(5)]
    assert values == pytest.approx([1, 2, 0.5, 1, 1], abs=0.15)

    stalwart.train("dqn", env, out=tmp_path / "broken", callback=runs.stop_at(8), **options)
    shutil.rmtree(data)
    stalwart.resume(tmp_path / "broken", env=env, progress=False)
    runs.assert_same_run(tmp_path / "broken", whole.path)


@pytest.mark.parametrize(
    ("agent", "config", "cause"),
    [
        ("bc", {"data": None}, "bc learns from a dataset"),
        ("bc", {"data": {"a": 1}}, "data should be the folder or the id"),
        ("bc", {"data": "nowhere"}, "no dataset at .*nowhere"),
        ("bc", {"gamma": 0.9}, "gamma is a setting of .*iql, but not of bc"),
        ("bc", {"normalize.rewards": True}, "bc reads no rewards"),
        *(("iql", {key: 2}, f"{key} is a setting of") for key in ("envs", "rollout", "buffer")),
        ("iql", {"episodes": 5}, "cannot take episodes"),
        ("iql", {"limits": "obs[0]<=1"}, "cannot take limits"),
        ("iql", {"runner": "host"}, "leave out runner=host"),
        ("ppo", {}, "ppo .* cannot take data. These can: dqn, rainbow, ddpg, td3, sac, tqc, bc"),
        ("sac", {"buffer": 1999}, "takes 2,000 transitions of replay, but buffer is 1,999"),
        ("sac", {"limits": "obs[0]<=1"}, "data cannot be used with limits"),
    ],
)
def test_a_senseless_request_is_refused_before_anything_is_written(
    tmp_path, swings, agent, config, cause
):
    with pytest.raises(stalwart.InputError, match=cause):
        stalwart.train(agent, "Pendulum-v1", config={"data": swings} | config, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_dataset_that_does_not_fit_is_refused_by_the_command(cli, tmp_path):
    recordings.of_random_actions(tmp_path / "a, b", Walk, 2)
    result = cli.here("train", "iql", "CartPole-v1", "data=a, b", "--out", "run")
    assert result.status == 2
    assert "a, b does not fit CartPole-v1" in " ".join(result.err.split())
    assert not (tmp_path / "run").exists()
