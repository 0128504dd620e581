"""On-policy learning from a rollout that an older policy played."""

import numpy as np
import pytest

import stalwart
from tests.support import runs
from tests.support.envs import Walk

# With one gradient step for each rollout, the logged `kl` is that from before the step.
CONFIG = {"overlap": True, "envs": 1, "rollout": 20, "batch": 20, "epochs": 1, "log.every": 20}
CONFIG |= {"lr": 0.05, "lr_decay": 0, "normalize.observations": True}


class Recorded(Walk):
    def __init__(self, records):
        super().__init__(centre=3)
        records.append(self)
        self.steps = []

    def step(self, action):
        self.steps.append((self.observe(), action))
        return super().step(action)


def log_prob(policy, observation, action):
    policy.act(observation)
    return policy.outputs[action] - np.logaddexp.reduce(policy.outputs)


def test_ppo_takes_its_ratio_against_the_policy_that_acted(tmp_path):
    copies = []
    acting, learning, last = (
        runs.train(tmp_path / str(steps), env=lambda: Recorded(copies), config=CONFIG, steps=steps)
        for steps in (20, 40, 60)
    )
    third = max((env.steps for env in copies), key=len)[40:]
    logs = np.array([log_prob(learning.policy, *s) - log_prob(acting.policy, *s) for s in third])
    expected = np.mean(np.exp(logs) - 1 - logs)
    assert expected > 1e-4
    assert runs.column(last.path / "progress.csv", "kl")[-1] == pytest.approx(expected, rel=1e-2)


def test_it_still_resumes_exactly(tmp_path):
    runs.train(tmp_path / "whole", config=CONFIG)
    runs.train(tmp_path / "broken", config=CONFIG, callback=runs.stop_at(60))
    stalwart.resume(tmp_path / "broken", progress=False)
    runs.assert_same_run(tmp_path / "broken", tmp_path / "whole")
