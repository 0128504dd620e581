"""`Transition.extras`: what an agent keeps of its own acting, and of each step's `info`."""

from typing import ClassVar

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest

import stalwart
from stalwart.extend import A2C, DQN
from tests.support import runs
from tests.support.envs import Walk


class Costly(Walk):
    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault

    def step(self, action):
        before = float(self.observe()[0])
        *outcome, info = super().step(action)
        return *outcome, info | ({"cost": 3 * before + 1} if self.fault is None else self.fault)


def vector():
    return gymnasium.wrappers.vector.RecordEpisodeStatistics(
        gymnasium.vector.SyncVectorEnv([Costly] * 2)
    )


class Checking:
    """Reports how far any transition's extras are from what its other fields imply."""

    def extras(self, actor, features, memory, action, mask):
        return {"pair": (features.vector[:, :1] + 2 * action).repeat(2, axis=1)}

    def update(self, state, batch, key, clock):
        state, metrics, *errors = super().update(state, batch, key, clock)
        steps = batch.transitions
        seen = steps.observation["values"][..., :1]
        wrong = jnp.abs(steps.extras["pair"] - seen - 2 * steps.action).max()
        if self.info_shapes:
            wrong += jnp.abs(steps.extras["cost"] - 3 * seen[..., 0] - 1).max()
        return state, metrics | {"wrong": wrong}, *errors


class OnPolicy(Checking, A2C):
    metrics: ClassVar = ("wrong",)


class OffPolicy(Checking, DQN):
    metrics: ClassVar = ("wrong",)


class OnPolicyWithCost(OnPolicy):
    info_shapes: ClassVar = {"cost": ()}


class OffPolicyWithCost(OffPolicy):
    info_shapes: ClassVar = {"cost": ()}


ON = {"preset": "none", "hidden": [8], "envs": 2, "rollout": 5, "processes": 0, "eval.episodes": 1}
OFF = runs.TINY["dqn"] | {"n_step": 3}


def train(out, agent, env, config, **options):
    config = config | runs.SPARSE | {"normalize.observations": False}
    return stalwart.train(agent, env, out=out, config=config, steps=200, progress=False, **options)


@pytest.mark.parametrize(
    ("agent", "env", "config", "runner"),
    [
        (OnPolicy, "CartPole-v1", ON, "compiled"),
        (OnPolicyWithCost, Costly, ON | {"processes": 2, "overlap": True}, "host"),
        (OnPolicyWithCost, vector, ON, "host"),
        (OffPolicyWithCost, Costly, OFF, "host"),
    ],
)
def test_they_reach_the_update_with_their_own_step(tmp_path, agent, env, config, runner):
    assert train(tmp_path, agent, env, config).runner == runner
    wrong = [x for x in runs.column(tmp_path / "progress.csv", "wrong") if x is not None]
    assert len(wrong) >= 4
    assert max(wrong) < 1e-5


def test_replay_keeps_them_through_a_checkpoint(tmp_path):
    train(tmp_path / "whole", OffPolicyWithCost, Costly, OFF)
    train(tmp_path / "broken", OffPolicyWithCost, Costly, OFF, callback=runs.stop_at(80))
    stalwart.resume(tmp_path / "broken", agent=OffPolicyWithCost, env=Costly, progress=False)
    runs.assert_same_run(tmp_path / "broken", tmp_path / "whole")


@pytest.mark.parametrize(
    ("fault", "found"),
    [({}, "missing"), ({"cost": np.nan}, "nan"), ({"cost": [1, 2]}, "1, 2"), ({"cost": "1"}, "1")],
)
def test_a_field_of_info_that_cannot_be_kept_is_named(tmp_path, fault, found):
    with pytest.raises(
        stalwart.RunError, match=rf"info\['cost'\] must be finite .* it is .*{found}"
    ):
        train(tmp_path, OffPolicyWithCost, lambda: Costly(fault), OFF)


def test_a_compiled_twin_has_no_info(tmp_path):
    with pytest.raises(stalwart.InputError, match="has no info"):
        train(tmp_path, OnPolicyWithCost, "CartPole-v1", ON | {"runner": "compiled"})


def test_an_extra_needs_a_row_for_each_environment(tmp_path):
    class Summed(A2C):
        def extras(self, actor, features, memory, action, mask):
            return {"total": action.sum()}

    with pytest.raises(stalwart.InputError, match="a row for each of the 2"):
        train(tmp_path, Summed, "CartPole-v1", ON)
