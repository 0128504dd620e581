"""`init=` given a Policy, rather than its path."""

import shutil
from dataclasses import replace

import equinox as eqx
import gymnasium
import jax
import numpy as np
import pytest

import stalwart
from stalwart.experiment import request
from stalwart.launch import api
from stalwart.policy.task import Recipe
from stalwart.storage.folder import RunFolder
from tests.experiment.test_warm_start import DOUBLED
from tests.support import runs
from tests.support.policies import linear_policy


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Its wrapper is the user's own code, and its critic has its own widths."""
    config = {"wrappers": [DOUBLED], "critic_hidden": [3]}
    return runs.train(tmp_path_factory.mktemp("first") / "run", config=config, steps=40)


@pytest.fixture(scope="module")
def from_its_path(first, tmp_path_factory):
    return runs.train(
        tmp_path_factory.mktemp("path") / "run", config={"init": first.path}, steps=40
    )


def test_it_trains_as_its_path_does_and_is_left_as_it_was(first, from_its_path, tmp_path):
    policy = first.policy
    run = runs.train(tmp_path, config={"init": policy}, steps=40)
    runs.assert_same_run(tmp_path, from_its_path.path)
    assert run.comparison == from_its_path.comparison is not None
    assert run.policy.critic.layers[0].bias.size == 3
    stalwart.save(policy, tmp_path / "after.safetensors")
    assert (tmp_path / "after.safetensors").read_bytes() == runs.weights(first.path)


def test_a_run_killed_at_once_resumes_elsewhere(first, from_its_path, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(api, "run_session", lambda *_, **__: None)
        runs.train(tmp_path / "here", config={"init": first.policy}, steps=40)
    there = shutil.move(tmp_path / "here", tmp_path / "there")
    run = stalwart.resume(there, steps=40, progress=False)  # A new total rewrites the config.
    runs.assert_same_run(there, from_its_path.path)
    assert run.comparison == from_its_path.comparison
    assert "\ninit: start.safetensors\n" in (there / "config.yaml").read_text()

    options = {"config": there / "config.yaml", "progress": False}
    stalwart.train("ppo", runs.WALK, out=tmp_path / "again", **options)
    runs.assert_same_run(tmp_path / "again", there)


def test_each_seed_starts_from_it(first, from_its_path, tmp_path):
    config = runs.TINY["ppo"] | runs.SPARSE | {"init": first.policy}
    options = {"steps": 40, "config": config, "progress": False}
    (run,) = stalwart.train_seeds("ppo", runs.WALK, 1, out=tmp_path, **options).runs
    runs.assert_same_run(run.path, from_its_path.path)


def test_a_study_starts_from_it_and_keeps_it_for_its_best_settings(first, tmp_path):
    pytest.importorskip("optuna")

    def tune(policy):
        config = runs.TINY["ppo"] | {"init": policy}
        options = {"steps": 40, "trials": 1, "seeds": 1, "progress": False, "out": tmp_path}
        return stalwart.tune("ppo", runs.WALK, search={"lr": "1e-4:1e-3"}, config=config, **options)

    assert tune(first.policy).score == tune(first.policy).score is not None
    named = request.settings_from(tmp_path / "best.yaml", "ppo", runs.WALK)["init"]
    for file in (named, tmp_path / "trials/trial-0/start.safetensors"):
        ours, theirs = (jax.tree.leaves(p.network) for p in (stalwart.load(file), first.policy))
        np.testing.assert_equal(ours, theirs)
    other = first.policy
    other.network = jax.tree.map(np.negative, other.network)
    with pytest.raises(stalwart.InputError, match="different study: there init"):
        tune(other)


def test_a_users_network_is_given_again(tmp_path):
    def make(inputs, outputs, key):
        return eqx.nn.Linear(inputs, outputs, key=key)

    policy = runs.train(tmp_path / "first", steps=20, network=make).policy
    with pytest.raises(stalwart.InputError, match="network"):
        runs.train(tmp_path / "run", config={"init": policy})
    runs.train(tmp_path / "run", config={"init": policy}, steps=20, network=make)
    start = stalwart.load(RunFolder(tmp_path / "run").start, network=make)
    np.testing.assert_equal(*(jax.tree.leaves(p.network) for p in (start, policy)))


def test_one_that_cannot_be_the_start_is_refused_before_anything_is_written(tmp_path):
    swing = linear_policy(gymnasium.make("Pendulum-v1"), Recipe("Pendulum-v1"))
    broken = replace(swing, network=jax.tree.map(lambda x: x * np.nan, swing.network))
    strangers = replace(
        swing, recipe=Recipe("Pendulum-v1", wrappers=[{DOUBLED: {}}]), trusted=False
    )
    for init, env, cause in [
        (swing, "CartPole-v1", "space|observ"),
        (broken, "Pendulum-v1", "init=.*NaN"),
        (strangers, "Pendulum-v1", "--trust"),
        (lambda observation: 0, "CartPole-v1", "file.py:Name"),
    ]:
        with pytest.raises(stalwart.InputError, match=cause):
            stalwart.train("ppo", env, config={"init": init}, out=tmp_path / "run")
        assert not (tmp_path / "run").exists()
