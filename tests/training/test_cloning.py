"""`init=file.py:Name`, and how any run from `init` compares itself with its start."""

import re

import numpy as np
import pytest

import stalwart
from stalwart import InputError
from stalwart.training.comparison import Change, Comparison
from tests.support import furnace, runs
from tests.support.furnace import CONTROLLER, FURNACE

PROPORTIONAL, HERE = f"{furnace.__file__}:proportional", __file__
SHARED = {"preset": "none", "hidden": [16], "envs": 4, "eval.every": 0, "processes": 0}
SETTINGS = {
    "ppo": SHARED | {"rollout": 20, "batch": 40},
    "sac": SHARED | {"batch": 16, "warmup": 40},
    "dqn": SHARED | {"batch": 16, "warmup": 40},
}
ANY_VERDICT = pytest.mark.filterwarnings("ignore:The run (may have )?ended worse")


def balance(observation):
    return int(
        observation[0] * 0.1 + observation[1] * 0.3 + 3 * observation[2] + observation[3] > 0
    )


def not_a_number(observation):
    return np.float32([np.nan])


def train(out, agent="ppo", env=FURNACE, steps=80, **config):
    config = SETTINGS[agent] | config
    return stalwart.train(agent, env, steps=steps, out=out, config=config, progress=False)


def score(policy, env=None):
    return stalwart.evaluate(policy, env=env).return_mean


@ANY_VERDICT
@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_the_clone_acts_as_the_controller_does(tmp_path, agent):
    train(tmp_path, agent, init=PROPORTIONAL)
    clone = stalwart.load(tmp_path / "start.safetensors", trust=True)
    for state in np.float32([[7.5, 9.2], [9, 9.5], [9.6, 9.7]]):
        assert clone.act(state) == pytest.approx(furnace.proportional(state), abs=0.05)


@ANY_VERDICT
def test_a_clone_with_discrete_actions_holds_an_unstable_plant(tmp_path):
    train(tmp_path, "dqn", "CartPole-v1", init=f"{HERE}:balance", max_episode_steps=200)
    assert score(tmp_path / "start.safetensors") == 200


def test_a_controller_with_a_state_is_cloned_and_then_improved_on(tmp_path):
    run = train(tmp_path, steps=16_000, init=CONTROLLER, history=4, gamma=0.8, lr=3e-3)
    controller = score(CONTROLLER, FURNACE)
    assert score(tmp_path / "start.safetensors") == pytest.approx(controller, rel=0.2)
    assert run.comparison.natural.ci95[0] > 0
    assert score(run.policy) > controller


def test_a_run_that_ends_worse_says_so_and_its_best_policy_is_its_start(tmp_path):
    ruinous = {"lr": 0.3, "actor_start": 0}
    with pytest.warns(UserWarning, match="run ended worse than it began. Natural return"):
        run = train(tmp_path, steps=400, init=PROPORTIONAL, **ruinous)
    assert run.comparison.natural.is_worse
    assert run.comparison.attacked is None
    assert runs.column(tmp_path / "evals.csv", "steps") == [0, 400]
    best, start = (tmp_path / f"{name}.safetensors" for name in ("best", "start"))
    assert best.read_bytes() == start.read_bytes()


@pytest.mark.parametrize(
    ("final", "ci95", "violations", "claim"),
    [
        (99, (-1.5, -0.5), (0, 0), "ended"),
        (110, (5, 15), (0, 1), "ended"),
        (90, (-55, 35), (0, 0), "may have ended"),
        (90, None, (0, 0), "may have ended"),
        (96, (-55, 47), (0, 0), None),
        (50, (-55, -45), (1, 0), None),
    ],
)
def test_the_warning_claims_only_what_the_episodes_show(final, ci95, violations, claim):
    change, level = Change(100, final, ci95, *violations), Change(100, 100, (0, 0), 0, 0)
    for warning in (Comparison(change).warning, Comparison(level, change).warning):
        assert warning.startswith(f"The run {claim} worse") if claim else warning is None


@ANY_VERDICT
def test_a_robust_run_also_compares_under_its_threat_and_the_command_prints_both(cli):
    settings = {"init": PROPORTIONAL, "robust.eps": 0.5, "history": 0, "eval.episodes": 2}
    result = cli.here(*runs.arguments(env=FURNACE, config=settings), "--steps", 40, "--out", "run")
    assert "Natural return" in result.out
    assert "Attacked return" in result.out


@ANY_VERDICT
def test_a_cloned_run_resumes_exactly(tmp_path):
    config = {"init": CONTROLLER, "history": 2}
    whole = runs.train(tmp_path / "whole", env=FURNACE, config=config)
    runs.train(tmp_path / "broken", env=FURNACE, config=config, callback=runs.stop_at(120))
    resumed = stalwart.resume(tmp_path / "broken", progress=False)
    runs.assert_same_run(tmp_path / "broken", whole.path)
    assert resumed.comparison == whole.comparison


@ANY_VERDICT
def test_someone_elses_run_cannot_name_a_controller_unasked(tmp_path):
    train(tmp_path, "dqn", "CartPole-v1", init=f"{HERE}:balance", max_episode_steps=200)
    (tmp_path / "config.signature").unlink()
    with pytest.raises(InputError, match="trust"):
        stalwart.resume(tmp_path, steps=160, progress=False)
    config = tmp_path / "config.yaml"
    for disguise in (":balance/", ":balance/.", ":balance/x/.."):
        config.write_text(re.sub(r":balance.*", disguise, config.read_text()))
        with pytest.raises(InputError, match="init should be a policy"):
            stalwart.resume(tmp_path, steps=160, progress=False)


class Brittle(furnace.Furnace):
    """It overflows if the heat stays at its most."""

    def step(self, action):
        if self.T > 26:
            raise OverflowError
        return super().step(action)


def reckless(observation):
    return np.float32([4.0])


@pytest.mark.filterwarnings("ignore:The last policy crossed")
def test_a_start_that_diverges_is_not_the_better_for_its_short_episodes(tmp_path):
    config = {"init": f"{HERE}:reckless", "vary.power": "1:1.1"}
    run = train(tmp_path, env=f"{HERE}:Brittle", **config)
    assert run.comparison.natural.start_violations == 10
    assert runs.column(tmp_path / "evals.csv", "violations")[0] == 10


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"init": f"{HERE}:not_a_number"}, "NaN|not in Box"),
        ({"init": PROPORTIONAL, "wrappers": ["ClipAction"]}, "cannot be cloned under wrappers"),
        ({"init": f"{HERE}:missing"}, "missing"),
        ({"init": PROPORTIONAL, "recurrent": True, "sequence": 20}, "Set history instead"),
    ],
)
def test_what_cannot_be_cloned_is_refused_before_anything_is_written(tmp_path, config, cause):
    with pytest.raises(InputError, match=cause):
        train(tmp_path / "run", **config)
    assert not (tmp_path / "run").exists()
