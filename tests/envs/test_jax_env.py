from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest

import stalwart
from tests.support import runs
from tests.support.probes import MaskedProbe, Probe


class KeepsKey(Probe):
    def reset(self, key):
        return key

    def observe(self, state):
        return np.zeros(5)

    def step(self, state, action, key):
        return key, jnp.float32(0), False


class Drifts(Probe):
    def step(self, state, action, key):
        return state + 0.5, jnp.float32(0), False


@pytest.mark.parametrize(
    ("env", "cause"), [(KeepsKey, "random key"), (Drifts, r"int32\[\].*float32\[\]")]
)
def test_a_state_that_cannot_be_looped_over_is_refused_before_training(tmp_path, env, cause):
    with pytest.raises(stalwart.InputError, match=cause):
        runs.train(tmp_path / "run", env=env)
    assert not (tmp_path / "run").exists()


def test_a_frozen_one_takes_a_time_limit_and_checks_clean():
    @dataclass(frozen=True)
    class Frozen(Probe):
        pass

    found = stalwart.check(Frozen(), {"max_episode_steps": 1})
    assert (found.problems, found.runner, found.episodes) == ([], "compiled", found.steps)


def test_a_mask_that_forbids_everything_stops_the_run_and_is_not_learned_from(tmp_path):
    class Stuck(MaskedProbe):
        def action_mask(self, state):
            return np.arange(3) < 3 - 3 * state

    with pytest.raises(stalwart.RunError, match=r"step 8 .* forbids every action"):
        runs.train(tmp_path, env=Stuck)
    assert not (tmp_path / "policy.safetensors").exists()
