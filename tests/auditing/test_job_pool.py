"""Helper processes change no result, whatever becomes of them."""

import os
import time
from contextlib import closing, contextmanager

import psutil
import pytest

import stalwart
from stalwart import Threat
from stalwart.auditing.job_pool import JobPool
from stalwart.auditing.jobs import Job, JobRunner, Trial
from stalwart.auditing.subjects import as_victim
from stalwart.errors import EnvError
from stalwart.scenarios.scenario import Scenario
from tests.support.victims import Ridge, walker

JOBS = [
    *(Job(kind, 0.35) for kind in ("random", "mad", "lookahead", "learned", "sarsa", "proof")),
    Job("noise", 0.2),
    Job("bias", 0.5),
]


@contextmanager
def pool_for(env, processes=1):
    trial = Trial.parse({"episodes": 4, "seed": 100, "budget": 0.01, "processes": processes})
    victim = as_victim(walker(), env)
    victim.scenario = Scenario.of(victim.factory, "abs(obs[0])<=1")
    with trial.arena_for(victim) as arena:
        runner = JobRunner(arena, Threat(1), trial, keeps_states=True)
        with closing(JobPool(runner)) as pool:
            yield runner, pool


def wait_until(is_so):
    deadline = time.monotonic() + 100
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def helpers():
    return [p for p in psutil.Process().children() if "job_process" in " ".join(p.cmdline())]


def test_a_helper_gives_the_results_of_this_process_in_any_order(monkeypatch):
    with pool_for(Ridge) as (runner, pool):
        pool.plan([Job("learned", 9, only_prepares=True), *reversed(JOBS)])
        expected = list(map(runner.do, JOBS))
        wait_until(lambda: pool._answers.keys() >= set(JOBS))
        monkeypatch.setattr(runner, "do", None)
        assert list(map(pool.result, JOBS)) == expected
    assert not helpers()


def test_the_job_of_a_helper_that_dies_is_done_here(tmp_path):
    parent, job, poison = os.getpid(), Job("bias", 9), tmp_path / "poison"

    class Fatal(Ridge):
        def step(self, action):
            if os.getpid() != parent and poison.exists():
                os._exit(1)
            return super().step(action)

    with pool_for(Fatal) as (runner, pool):
        wait_until(lambda: pool._idle)
        poison.touch()
        pool.plan([job])
        wait_until(lambda: job in pool._answers)
        assert pool.result(job) == runner.do(job)
        assert runner.score(pool.result(job)).return_mean < -8


def test_no_helper_works_on_an_environment_that_remembers_earlier_episodes():
    class Ageing(Ridge):
        age = 0

        def reset(self, **options):
            self.age += 1
            return super().reset(**options)

        def stride(self, action):
            return super().stride(action) * (1 + self.age / 100)

    with pool_for(Ageing) as (_, pool):
        pool.plan([Job("noise", 1)])
        wait_until(lambda: pool._answers or not any(t.is_alive() for t in pool._threads))
        assert not pool._answers


def test_a_failure_is_raised_only_if_its_job_is_asked_for():
    class Cliff(Ridge):
        def step(self, action):
            if self.np_random_seed in range(100, 104) and abs(self.place) > 2:
                raise ValueError("It fell.")
            return super().step(action)

    with pool_for(Cliff) as (runner, pool):
        pool.plan([Job("bias", 9)])
        wait_until(lambda: pool._answers)
        assert runner.score(pool.result(Job("bias", 0.01))).return_mean < 0
        with pytest.raises(EnvError, match="It fell"):
            pool.result(Job("bias", 9))


def test_an_environment_that_cannot_be_sent_is_attacked_here(tmp_path):
    with (tmp_path / "log").open("w") as log:
        options = {"env": lambda: log and Ridge(), "episodes": 4}
        alone, helped = (
            stalwart.attack(walker(), Threat(0.35), "random", processes=count, **options)
            for count in (0, 1)
        )
    assert alone == helped
