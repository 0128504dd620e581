import json
import statistics
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

import stalwart
from tests.support.envs import Counter
from tests.support.runs import COUNTER, WALK, assert_same_run, column, rows, stop_at, train, weights


@pytest.mark.parametrize("config", [{}, {"env.end": None, "max_episode_steps": 3}])
def test_logs_hold_raw_returns_and_count_every_environment(tmp_path, config):
    scaled = {"normalize.rewards": True, "log.info": "count,absent"}
    run = train(tmp_path, env=COUNTER, config=config | scaled, steps=400)
    monitor, progress = tmp_path / "monitor.csv", tmp_path / "progress.csv"
    assert (run.steps, run.episodes, run.updates, run.return_mean) == (400, 4 * 33, 20 * 4, 30)
    logged = {(row["r"], row["l"], row["count"], row["absent"]) for row in rows(monitor)}
    assert logged == {("30.0", "3", "3.0", "")}
    assert column(monitor, "t") == sorted(column(monitor, "t"))
    assert json.loads(monitor.read_text().splitlines()[0][1:])["env_id"] == COUNTER
    assert column(progress, "steps") == list(range(40, 401, 40))
    assert column(progress, "return_mean") == [30] * 10
    assert column(progress, "info.count") == [3] * 10
    assert column(tmp_path / "evals.csv", "steps") == [80, 160, 240, 320, 400]


def test_what_is_not_known_yet_is_missing_rather_than_zero(tmp_path):
    train(tmp_path, "dqn", COUNTER, {"env.length": 50, "train_every": 4})
    assert column(tmp_path / "progress.csv", "return_mean") == [None, None, 500, 500, 500]
    assert column(tmp_path / "progress.csv", "updates") == [0, 5, 15, 25, 35]
    first, *later = column(tmp_path / "progress.csv", "loss")
    assert (first, all(later)) == (None, True)


def test_the_logged_return_is_the_mean_of_the_last_hundred_episodes(tmp_path):
    train(tmp_path, steps=1600, config={"eval.every": 0, "checkpoint.every": 0})
    returns = column(tmp_path / "monitor.csv", "r")
    assert len(returns) > 100
    mean = column(tmp_path / "progress.csv", "return_mean")[-1]
    assert mean == pytest.approx(statistics.fmean(returns[-100:]))


def test_steps_round_up_to_a_whole_rollout(tmp_path):
    assert train(tmp_path, steps=41).steps == 60
    assert column(tmp_path / "progress.csv", "steps") == [40, 60]


def test_the_best_policy_is_that_of_its_own_moment(tmp_path):
    scores = [1, 3, 2]

    class Scored(Counter):
        def reset(self, *, seed=None, options=None):
            if seed == 1_000_000:
                self.reward = scores.pop(0)
            return super().reset(seed=seed)

    assert train(tmp_path / "whole", env=Scored, steps=220).return_mean == 6
    train(tmp_path / "part", env=Counter, steps=220, callback=stop_at(160))
    assert (tmp_path / "whole/best.safetensors").read_bytes() == weights(tmp_path / "part")


def test_the_saved_config_repeats_the_run(tmp_path):
    first = train(tmp_path / "a", seed=3, config={"lr": 1e-5, "env.centre": 2})
    saved = yaml.safe_load((first.path / "config.yaml").read_text())
    assert {"gamma", "clip", "threads", "format"} <= saved.keys()
    assert {"stalwart", "jax", "gymnasium"} <= saved["versions"].keys()
    again = stalwart.train("ppo", WALK, out=tmp_path / "b", config=first.path / "config.yaml")
    assert_same_run(again.path, first.path)


def test_a_callback_sees_each_row_and_can_stop_the_run(tmp_path):
    seen = []
    run = train(tmp_path, callback=lambda row: seen.append(row) or row["steps"] < 120)
    logged = [{key: "" if x is None else str(x) for key, x in row.items()} for row in seen]
    assert logged == rows(tmp_path / "progress.csv")
    assert run.steps == run.policy.steps == 120
    assert run.return_mean == stalwart.evaluate(run.policy, 1, seed=1_000_000).return_mean


def test_an_error_in_a_callback_arrives_once_the_run_is_saved(tmp_path):
    with pytest.raises(KeyError, match="no such column"):
        train(tmp_path / "run", callback=lambda row: row["no such column"])
    assert stalwart.load(tmp_path / "run").steps == 40
    assert_same_run(stalwart.resume(tmp_path / "run").path, train(tmp_path / "whole").path)


def test_runs_in_threads_do_not_disturb_each_other(tmp_path):
    alone = train(tmp_path / "alone")
    with ThreadPoolExecutor(2) as threads:
        for run in threads.map(train, [tmp_path / "a", tmp_path / "b"]):
            assert_same_run(run.path, alone.path)


def test_a_run_can_be_silent(tmp_path, capfd):
    train(tmp_path, progress=False)
    assert capfd.readouterr() == ("", "")
