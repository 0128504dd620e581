import os
import textwrap
from contextlib import closing, suppress
from dataclasses import replace

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.envs.registration import EnvSpec

from stalwart.envs.factory import EnvFactory
from stalwart.envs.group import EnvGroup, Episode
from stalwart.envs.journal import episode_seed
from stalwart.envs.pool import WorkerPool
from stalwart.envs.pool_size import Pace, fastest_process_count
from stalwart.errors import EnvError, NonFiniteError
from stalwart.policy.task import Recipe
from tests.support.boards import plan, play
from tests.support.cli import finish, wait_until
from tests.support.envs import Counter, Faulty, Simulated, Walk


def descendants(pid=None):
    return set(psutil.Process(pid).children(recursive=True))


def are_gone(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


@pytest.fixture(autouse=True)
def _no_process_is_left():
    before = descendants()
    yield
    assert are_gone(descendants() - before)


def unsurveyed(function, envs=1):
    """A plan whose function is never called in this process."""
    return replace(plan(Counter, envs), factory=EnvFactory(Recipe(), function))


def played(envs, steps):
    with closing(envs):
        envs.start()
        return play(envs, steps)


def test_workers_give_the_same_trajectories_as_this_process():
    walks = plan(Walk, envs=5)
    pool = WorkerPool(walks, workers=2)
    np.testing.assert_equal(played(pool, 40), played(EnvGroup(walks, range(5)), 40))
    pool.close()  # A second time.


def test_an_error_shows_its_traceback_and_its_worker():
    expected = r"(?s)Worker 0: .*environment 0, step 1 of.*in _strike.*the gearbox broke"
    with pytest.raises(EnvError, match=expected):
        played(WorkerPool(plan(Faulty, fault="raise"), workers=1), 7)


def test_a_fault_is_blamed_on_the_right_worker_and_environment():
    last = episode_seed(0, 3, 0)

    class Last(Counter):
        def reset(self, *, seed=None, options=None):
            self.reward = np.nan if seed == last else 0
            return super().reset(seed=seed)

    with pytest.raises(NonFiniteError, match=r"Worker 1: .*environment 3, step 1.*the reward"):
        played(WorkerPool(plan(Last, envs=4), workers=2), 1)


@pytest.mark.parametrize(
    ("fault", "cause"), [("signal SIGKILL", "signal SIGKILL"), ("crash", "exit status 3")]
)
def test_a_worker_that_dies_is_reported_and_takes_its_simulator_along(fault, cause):
    before = descendants()
    pool = WorkerPool(unsurveyed(lambda: Simulated(fault)), workers=1)
    family = descendants() - before
    assert len(family) == 2
    with pytest.raises(EnvError, match=rf"Worker 0 died \({cause}\)"):
        played(pool, 7)
    wait_until(lambda: are_gone(family), seconds=20)


def test_a_worker_ignores_prints_and_the_signals_meant_for_its_parent(capfd):
    faults = ["print", "signal SIGINT", "signal SIGTERM"]
    _, episodes = played(WorkerPool(unsurveyed(lambda: Faulty(faults.pop()), envs=3), workers=1), 9)
    assert len(episodes) == 9
    out, err = capfd.readouterr()
    assert (out, "from C" in err) == ("", True)


def test_workers_leave_the_gpu_alone(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    telling = plan(lambda: Counter(reward=os.environ["JAX_PLATFORMS"] == "cpu"))
    assert played(WorkerPool(telling, workers=1), 3)[1] == [Episode(3, 3)]


def test_a_stuck_worker_and_its_simulator_exit_when_the_parent_is_killed(cli, tmp_path):
    script = """
        from dataclasses import replace
        from stalwart.envs.factory import EnvFactory
        from stalwart.envs.pool import WorkerPool
        from stalwart.policy.task import Recipe
        from tests.support.boards import plan, play
        from tests.support.envs import Counter, Simulated

        factory = EnvFactory(Recipe(), lambda: Simulated("hang"))
        pool = WorkerPool(replace(plan(Counter), factory=factory), 1)
        pool.start()
        play(pool, 7)
    """
    parent = cli.python("-c", textwrap.dedent(script))
    wait_until((tmp_path / "hanging").exists, parent)
    family = descendants(parent.pid)
    assert len(family) == 2
    parent.kill()
    try:
        wait_until(lambda: are_gone(family), seconds=20)
    finally:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_a_script_needs_no_main_guard_and_may_register_its_own_classes(cli, tmp_path):
    script = """
        import gymnasium
        from stalwart.envs.pool import WorkerPool
        from tests.support.boards import plan, play
        from tests.support.envs import Counter

        class Mine(Counter):
            pass

        gymnasium.register("Mine-v0", entry_point="__main__:Mine", kwargs={"length": 2})
        for env in ("Mine-v0", lambda: gymnasium.make("Mine-v0")):
            pool = WorkerPool(plan(env), 1)
            pool.start()
            print(play(pool, 2)[1][0].length)
            pool.close()
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    assert finish(cli.python("script.py")) == (0, "2\n2\n", "")


def test_workers_make_what_a_file_registers(tmp_path):
    source = """
        import gymnasium
        from tests.support.envs import Counter

        class Mine(Counter):
            pass

        gymnasium.register("FromFile-v0", entry_point=Mine)
    """
    (tmp_path / "my envs.py").write_text(textwrap.dedent(source))
    try:
        pool = WorkerPool(plan(f"{tmp_path}/my envs.py:FromFile-v0"), workers=1)
    finally:
        del gymnasium.registry["FromFile-v0"]
    assert played(pool, 3)[1] == [Episode(30, 3)]


def test_an_unrelated_registration_does_not_get_in_the_way(monkeypatch):
    unpicklable = EnvSpec("Other-v0", entry_point=Walk, kwargs={"walk": Walk()})
    monkeypatch.setitem(gymnasium.registry, "Other-v0", unpicklable)
    assert played(WorkerPool(plan(Counter), workers=1), 3)[1] == [Episode(30, 3)]


@pytest.mark.parametrize(
    ("pace", "meeting", "steps", "expected"),
    [
        (Pace(5e-6, 5e-6), 1e-4, 10**6, 1),
        (Pace(5e-6, 5e-6), 1e-4 / 128, 10**6, 4),
        (Pace(2e-3, 2e-3), 1e-4, 10**6, 4),
        (Pace(2e-3, 2e-3), 1e-4, 100, 1),
        (Pace(2e-2, 1e-5), 1e-4, 10**6, 8),
    ],
    ids=["fast", "fast, and seldom met", "heavy", "heavy but brief", "waiting"],
)
def test_workers_are_used_only_where_they_pay(pace, meeting, steps, expected):
    assert fastest_process_count(pace, meeting, envs=8, cores=4, steps=steps) == expected
