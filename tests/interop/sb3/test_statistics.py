"""Which `VecNormalize` file an imported model gets."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import stalwart
from tests.support.sb3 import (
    forward,
    linear,
    linear_actor_critic,
    serialized,
    write_model,
    write_normalizer,
    zoo_folder,
)

SPACE = Box(-9, 9, (4,))
WEIGHTS = linear("q_net.q_net.0", 4, 2)
OWN, OTHER = ([1, 0, -2, 3], [4, 1, 0.25, 9]), ([-3, 2, 1, 0], [1, 9, 4, 1])
RAW = np.float32([[2, 0.5, -1.5, 5]])


def normalized(raw, moments):
    mean, variance = moments
    return np.clip((raw - mean) / np.sqrt(variance), -2, 2).astype(np.float32)


def last(seen, raw):
    return {"_last_obs": serialized(seen), "_last_original_obs": serialized(raw)}


NORMALIZED, PLAIN = last(normalized(RAW, OWN), RAW), last(RAW + 0.1, RAW)


def dqn(path, space=SPACE, **settings):
    return write_model(path, "dqn", space, Discrete(2), WEIGHTS, **settings)


def ppo(path, **settings):
    return write_model(path, "ppo", SPACE, Discrete(2), linear_actor_critic(4, 2), **settings)


def assert_sees(policy, moments):
    policy.act(x := np.float32([0.5, -1, -2.5, 4]))
    seen = x if moments is None else normalized(x, moments)
    assert policy.outputs == pytest.approx(forward(WEIGHTS, "q_net.q_net.0", seen), abs=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "vec_normalize.pkl",
        "vecnormalize.pkl",
        "model.pkl",
        "model_vecnormalize.pkl",
        "vec_normalize-model.pkl",
        "model/vecnormalize.pkl",
    ],
)
def test_an_off_policy_model_takes_the_statistics_beside_it(tmp_path, name):
    (tmp_path / "model").mkdir()
    write_normalizer(tmp_path / name, *OWN)
    (tmp_path / "train_eval_metrics.zip").write_bytes(b"not a model")
    assert_sees(stalwart.load(dqn(tmp_path / "model.zip")), OWN)


def test_statistics_are_recognised_under_any_name_and_among_others(tmp_path):
    write_normalizer(tmp_path / "vec_normalize.pkl", *OTHER)
    write_normalizer(tmp_path / "env.pkl", *OWN)
    dqn(tmp_path / "another.zip")
    assert_sees(stalwart.load(dqn(tmp_path / "model.zip", **NORMALIZED)), OWN)


def test_statistics_from_a_little_later_in_the_run_are_the_models_own(tmp_path):
    later = [1.02, 0, -2, 3.05], OWN[1]
    write_normalizer(tmp_path / "vec_normalize.pkl", *later)
    assert_sees(stalwart.load(dqn(tmp_path / "model.zip", **NORMALIZED)), later)


def test_each_model_in_a_folder_gets_only_its_own(tmp_path):
    write_normalizer(tmp_path / "vec_normalize.pkl", *OWN, last_raw=RAW)
    owner = ppo(tmp_path / "owner.zip", **last(normalized(RAW, OWN), 0 * RAW))
    assert stalwart.load(owner).normalizer is not None
    assert stalwart.load(ppo(tmp_path / "plain.zip", _last_original_obs=None)).normalizer is None
    assert_sees(stalwart.load(dqn(tmp_path / "plain.zip", **PLAIN)), None)
    assert_sees(stalwart.load(dqn(tmp_path / "plain.zip")), None)
    with pytest.raises(stalwart.InputError, match="were not found"):
        stalwart.load(ppo(tmp_path / "rival.zip", **last(normalized(RAW, OTHER), RAW)))


def test_a_checkpoint_takes_the_statistics_of_its_own_moment(tmp_path):
    for steps, moments in ((100, OTHER), (200, OWN)):
        write_normalizer(tmp_path / f"rl_model_vec_normalize_{steps}_steps.pkl", *moments)
        model = dqn(tmp_path / f"rl_model_{steps}_steps.zip")
    assert_sees(stalwart.load(model), OWN)


@pytest.mark.parametrize(
    ("file", "other_model"), [("vec_normalize.pkl", True), ("sac_vec_normalize.pkl", False)]
)
def test_statistics_that_may_be_anothers_are_refused(tmp_path, file, other_model):
    statistics, model = write_normalizer(tmp_path / file, *OWN), dqn(tmp_path / "model.zip")
    if other_model:
        dqn(tmp_path / "another.zip")
    with pytest.raises(stalwart.InputError, match=f"{file}.*--normalizer"):
        stalwart.load(model)
    assert_sees(stalwart.load(model, normalizer=statistics), OWN)
    assert_sees(stalwart.load(model, normalizer="none"), None)


def test_a_hubs_settings_are_not_those_of_another_algorithms_model(tmp_path):
    (tmp_path / "config.yml").write_text("normalize: true")
    (tmp_path / "args.yml").write_text("{algo: ppo, env: CartPole-v1}")
    write_normalizer(tmp_path / "vec_normalize.pkl", *OTHER)
    assert_sees(stalwart.load(dqn(tmp_path / "model.zip", **PLAIN)), None)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: ppo(path, _last_original_obs=serialized(RAW)),
        lambda path: zoo_folder(ppo(path, _last_original_obs=serialized(RAW)), "{}"),
        lambda path: zoo_folder(dqn(path), "normalize: \"{'norm_reward': False}\""),
        lambda path: dqn(path, Box(-2, np.float32([9, 0.6, 0, 9])), **NORMALIZED),
        lambda path: dqn(path, **last(normalized(RAW, OWN), RAW.astype(float))),
    ],
    ids=["on-policy", "against its config", "a Zoo folder", "outside the space", "cast to float32"],
)
def test_missing_statistics_are_refused_and_the_cure_works(cli, write):
    write(cli.folder / "model.zip")
    refused = cli.here("eval", "model.zip", "--env", "CartPole-v1")
    assert (refused.status, "--normalizer none" in refused.err) == (2, True)
    cure = "import", "model.zip", "--normalizer", "none", "--out", "p.safetensors", "--json"
    assert cli.here(*cure).json["normalized"] is False


def test_a_model_that_normalised_only_rewards_needs_no_statistics(tmp_path):
    zoo_folder(dqn(tmp_path / "model.zip"), "normalize: \"{'norm_obs': False}\"")
    assert_sees(stalwart.load(tmp_path / "model.zip"), None)


def test_damaged_statistics_are_not_passed_over(tmp_path):
    (tmp_path / "vec_normalize.pkl").write_bytes(b"version https://git-lfs")
    with pytest.raises(stalwart.InputError, match=r"vec_normalize\.pkl"):
        stalwart.load(dqn(tmp_path / "model.zip"))
