"""The hash in an audit and in a header covers all that the policy was read from."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import stalwart
from stalwart.interop.hashes import trained_hash
from tests.support.onnx_graphs import env_of, perceptron
from tests.support.sb3 import linear_actor_critic, write_model, write_normalizer

STORED = Path(__file__).parents[1] / "stored"


def sha256sum(*files):
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def hashed(path, **options):
    return trained_hash(path, stalwart.load(path, **options))


def test_a_zip_is_hashed_with_the_statistics_that_it_is_loaded_with(tmp_path):
    spaces, weights = (Box(-1, 1, (4,)), Discrete(2)), linear_actor_critic(4, 2)
    del weights["log_std"]
    model = write_model(tmp_path / "model.zip", "ppo", *spaces, weights)
    assert hashed(model) == (sha256sum(model), "model.zip")
    for mean in (0, 1):
        file = write_normalizer(tmp_path / "model.pkl", np.full(4, mean), np.ones(4))
        assert stalwart.load(model).normalizer.mean[0] == mean
        assert hashed(model) == (sha256sum(model, file), "model.zip followed by model.pkl")


def test_a_policy_file_or_an_onnx_file_is_hashed_as_it_is(tmp_path):
    files = [*STORED.glob("*/*.safetensors"), *STORED.glob("*/*/policy.safetensors")]
    assert len(files) > 10
    for file in files:
        assert hashed(file) == (sha256sum(file), file.name)
    file, env = perceptron().write(tmp_path / "m.onnx"), env_of(Box(-1, 1, (3,)), Discrete(2))
    assert hashed(file, env=env) == (sha256sum(file), "m.onnx")


@pytest.mark.parametrize("is_replaced", [True, False])
def test_a_file_that_has_changed_since_it_was_read_does_not_lend_its_hash(tmp_path, is_replaced):
    file = shutil.copy(STORED / "format-1/sac/policy.safetensors", tmp_path / "p.safetensors")
    stalwart.save(policy := stalwart.load(file), tmp_path / "saved.safetensors")
    file.unlink()
    if is_replaced:
        shutil.copy(STORED / "format-1/td3/policy.safetensors", file)
    assert trained_hash(file, policy)[0] == sha256sum(tmp_path / "saved.safetensors")
