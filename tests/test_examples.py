"""The examples run, and learn."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import stalwart
from tests.support import runs
from tests.support.strangers import as_someone_else

EXAMPLES = Path(__file__).parents[1] / "examples"
# Random play scores about 22 on CartPole, -1,200 on Pendulum, -200 on the thermostat, -30 on the
# tanks and -10 on the bits.
LEAST_RETURNS = {
    "bit_flipping.py": -6,
    "hidden_velocities.py": 100,
    "own_agent.py": 100,
    "own_jax_env.py": -50,
    "own_network.py": 100,
    "own_target.py": -400,
    "own_vector_env.py": 100,
    "tanks.py": -10,
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_it_runs_and_learns(name, tmp_path):
    optimised = os.environ | {"XLA_FLAGS": ""}  # These train for long enough to repay it.
    printed = subprocess.check_output(
        [sys.executable, EXAMPLES / name], cwd=tmp_path, env=optimised
    )
    assert float(printed) > LEAST_RETURNS[name]


def test_an_agent_named_by_its_file_resumes_exactly_on_the_host_runner(tmp_path):
    agent, config = f"{EXAMPLES}/own_agent.py:Reinforce", {"envs": 2, "rollout": 5, **runs.SPARSE}
    options = {"steps": 200, "config": config, "progress": False}
    stalwart.train(agent, runs.WALK, out=tmp_path / "whole", **options)
    stalwart.train(agent, runs.WALK, out=tmp_path / "broken", callback=runs.stop_at(80), **options)
    assert stalwart.resume(tmp_path / "broken", progress=False).agent == "reinforce"
    runs.assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_a_network_is_found_through_its_run_but_never_through_a_strangers_file(tmp_path):
    config = {"network": f"{EXAMPLES}/own_network.py:Residual"}
    run = runs.train(tmp_path / "whole", "dqn", config=config)
    assert (
        stalwart.evaluate(stalwart.load(run.path), 1, seed=1_000_000).return_mean == run.return_mean
    )
    assert stalwart.load(run.path / "policy.safetensors").agent == "dqn"
    with as_someone_else(tmp_path), pytest.raises(stalwart.InputError, match="network="):
        stalwart.load(run.path / "policy.safetensors")

    runs.train(tmp_path / "broken", "dqn", config=config, callback=runs.stop_at(80))
    stalwart.resume(tmp_path / "broken", progress=False)
    runs.assert_same_run(tmp_path / "broken", run.path)


@pytest.mark.parametrize(
    ("agent", "options", "cause"),
    [
        (dict, {}, "not a subclass"),
        ("acktr", {"network": lambda *_: None}, "K-FAC"),
        ("rainbow", {"network": lambda *_: None}, "dueling and noisy"),
        ("ppo", {"network": lambda *_: lambda x: x}, "a vector of 4 to a vector of 2"),
    ],
)
def test_a_part_that_does_not_fit_is_refused_before_training(tmp_path, agent, options, cause):
    with pytest.raises(stalwart.InputError, match=cause):
        stalwart.train(agent, "CartPole-v1", out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
