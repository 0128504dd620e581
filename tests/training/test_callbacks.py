import functools

import pytest
import yaml

import stalwart
from stalwart.policy.file import write_policy
from stalwart.training.callbacks import takes_snapshot
from tests.support import runs
from tests.support.envs import Walk
from tests.support.runs import assert_same_run, column, rows, stop_at, train


class Homing(Walk):
    """Its `info` repeats what the episode's length and return show."""

    def reset(self, *, seed=None, options=None):
        self.total = 0.0
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *flags, _ = super().step(action)
        self.total += reward
        info = {"total": self.total, "is_success": self.count == 13, "name": "=text"}
        return observation, reward, *flags, info


def as_logged(dictionaries):
    return [{key: "" if x is None else str(x) for key, x in row.items()} for row in dictionaries]


def passing_on(function):
    return functools.wraps(function)(lambda *args: function(*args))


@pytest.mark.parametrize(
    ("callback", "expected"),
    [
        (lambda row: None, False),
        (lambda row, own=1: None, False),
        (functools.partial(lambda row, own: None, own=1), False),
        (functools.wraps(lambda row, own: None)(lambda row: None), False),
        (passing_on(lambda row: None), False),
        ([].append, False),
        (print, False),
        (lambda row, now: None, True),
        (passing_on(lambda row, now: None), True),
    ],
)
def test_only_a_callback_that_needs_a_snapshot_gets_one(callback, expected):
    assert takes_snapshot(callback) == expected


@pytest.mark.parametrize("callback", [lambda: None, lambda a, b, c: None, [print]])
def test_what_cannot_be_called_back_is_refused(tmp_path, callback):
    with pytest.raises(stalwart.InputError, match="function of a row"):
        train(tmp_path / "run", callback=callback)
    assert not (tmp_path / "run").exists()


def test_a_callback_sees_every_evaluation_once_even_across_a_stop(tmp_path):
    seen, config = [], {"eval.every": 60}

    def look(row, now):
        seen.append((yaml.safe_load(yaml.safe_dump(row)), now))
        return row["steps"] != 80

    run = train(tmp_path / "run", config=config, seed=3, callback=look)
    stalwart.resume(run.path, callback=look, progress=False)
    assert as_logged(row for row, _ in seen) == rows(run.path / "progress.csv")
    assert as_logged(e for _, now in seen for e in now.evaluations) == rows(run.path / "evals.csv")
    steps = [[each["steps"] for each in now.evaluations] for _, now in seen]
    assert steps == [[], [60], [120], [], [180, 200]]
    assert {(now.seed, now.path) for _, now in seen} == {(3, run.path)}
    assert_same_run(run.path, train(tmp_path / "alone", config=config, seed=3).path)

    write_policy(seen[1][1].policy, tmp_path / "policy.safetensors")
    stopped = train(tmp_path / "stopped", seed=3, callback=stop_at(80))
    assert runs.weights(tmp_path) == runs.weights(stopped.path)


def test_a_callback_for_many_seeds_runs_here_and_stops_each_alone(tmp_path):
    seen, options = {0: [], 1: []}, {"progress": False}

    def look(row, now):
        assert (now.path, now.policy.steps) == (tmp_path / f"seed-{now.seed}", row["steps"])
        seen[now.seed] += now.evaluations
        return (now.seed, row["steps"]) != (1, 80)

    config = runs.TINY["ppo"] | runs.SPARSE
    many = stalwart.train_seeds(
        "ppo", runs.WALK, 2, steps=200, config=config, out=tmp_path, callback=look, **options
    )
    assert [run.steps for run in many.runs] == [200, 80]
    for run in many.runs:
        assert as_logged(seen[run.seed]) == rows(run.path / "evals.csv")
    with pytest.raises(KeyError, match="absent"):
        stalwart.resume_seeds(tmp_path, steps="1e8", callback=lambda row: row["absent"], **options)
    assert max(stalwart.load(run.path).steps for run in many.runs) > 80


@pytest.mark.parametrize("config", [{}, {"faults.noise": 0.1}])
def test_logged_info_reaches_the_evaluations(tmp_path, config):
    config |= {"log.info": "total,is_success,name,absent", "eval.episodes": 6}
    run, evals = train(tmp_path, env=Homing, config=config), tmp_path / "evals.csv"
    assert column(evals, "info.total") == pytest.approx(column(evals, "return_mean"))
    assert column(evals, "info.name") == column(evals, "info.absent") == [None] * 3
    faults = {"noise": 0.1} if "faults.noise" in config else None
    lengths = stalwart.evaluate(run.policy, 6, seed=1_000_000, env=Homing, faults=faults).lengths
    assert column(evals, "info.is_success")[-1] == pytest.approx(lengths.count(13) / 6)


def test_info_is_logged_from_episodes_played_side_by_side(tmp_path):
    config = {"log.info": "prob", "eval.episodes": 3, "env.is_slippery": True}
    train(tmp_path, env="FrozenLake-v1", config=config)
    assert column(tmp_path / "evals.csv", "info.prob") == pytest.approx([1 / 3] * 3)


def test_a_run_whose_evaluations_lack_the_info_columns_resumes(tmp_path):
    train(tmp_path, env=runs.COUNTER, config={"log.info": "count"}, callback=stop_at(120))
    evals = tmp_path / "evals.csv"
    evals.write_text("".join(line.rpartition(",")[0] + "\n" for line in evals.read_text().split()))
    stalwart.resume(tmp_path, progress=False)
    assert column(evals, "steps") == [80, 160, 200]
    assert column(evals, "info.count") == [None, 3, 3]


def test_sampled_evaluations_repeat_and_resume(tmp_path):
    config = {"eval.stochastic": True, "eval.episodes": 3}
    whole = train(tmp_path / "whole", config=config)
    train(tmp_path / "broken", config=config, callback=stop_at(120))
    assert_same_run(stalwart.resume(tmp_path / "broken", progress=False).path, whole.path)
    sampled, best = (
        stalwart.evaluate(whole.policy, 3, seed=1_000_000, stochastic=each).return_mean
        for each in (True, False)
    )
    assert whole.return_mean == sampled != best


@pytest.mark.parametrize(
    ("agent", "env", "config"),
    [("rainbow", "CartPole-v1", {}), ("td3", "Pendulum-v1", {"noise.std": 0})],
)
def test_a_policy_that_cannot_sample_is_refused(tmp_path, agent, env, config):
    options = {"config": config | {"eval.stochastic": True}, "out": tmp_path / "run"}
    for start in (stalwart.train, functools.partial(stalwart.train_seeds, seeds=2)):
        with pytest.raises(stalwart.InputError, match="needs a policy that samples"):
            start(agent, env, **options)
    assert not (tmp_path / "run").exists()
