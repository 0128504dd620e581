"""An FMU as an environment, against the tank's closed form and FMPy's own simulation."""

import copy
import ctypes
import gc
import math
import os
import pickle

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.utils.env_checker import check_env

from stalwart.auditing.state_copies import copy_state
from stalwart.errors import EnvError, InputError
from tests.support.fmus import members, tank, write

TAU = "tank.wall[1].tau"


def play(env, actions, seed=0):
    env.reset(seed=seed)
    return [env.step(action) for action in actions]


def test_a_step_response_is_the_closed_form(file):
    env = tank(file, outputs=["tank.T", "der(tank.T)", "hot", "time"], parameters={TAU: 4})
    for step, (seen, reward, terminated, truncated, _) in enumerate(play(env, [[2]] * 10), 1):
        rest = math.exp(-step * 0.5 / 4)
        assert seen == pytest.approx([2 - 2 * rest, rest / 2, int(rest < 0.5), step / 2])
        assert (reward, terminated, truncated) == (seen[0], False, step == 10)


def test_it_steps_as_fmpy_simulates(file, version):
    from fmpy import simulate_fmu

    actions = np.random.default_rng(0).uniform(-2, 2, 50)
    start, later = {"tank.T": 3, TAU: 0.7, "u": actions[0]}, iter(actions[1:])

    def act(time, recorder):  # FMPy's versions differ in how they read a table of inputs.
        write = recorder.fmu.setReal if version == 2 else recorder.fmu.setFloat64
        write([0], [next(later, 0)])
        return True

    theirs = simulate_fmu(
        str(file), validate=False, output_interval=0.1, start_values=start, step_finished=act
    )
    ours = play(tank(file, step_size=0.1, parameters=start), actions)
    assert [step[0][0] for step in ours] == pytest.approx(theirs["tank.T"][1:], abs=1e-14)


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_it_passes_gymnasiums_checks(file):
    check_env(tank(file, start=lambda self: {"tank.T": self.np_random.random()}))


def test_time_does_not_drift(file):
    env = tank(file, step_size=0.1, start_time=7, duration=300, outputs=["clock", "time"])
    steps = play(env, [0] * 3000)
    assert steps[-1][0].tolist() == [307, 307] != [sum([0.1] * 3000, 7)] * 2
    assert [step[3] for step in steps[-2:]] == [False, True]


@pytest.mark.parametrize("hundredths", [3, 10, 15, 30, 35])
def test_what_is_due_at_a_round_time_is_not_a_step_late(file, hundredths):
    env = tank(
        file,
        step_size=hundredths / 100,
        duration=100,
        outputs=["time", "load"],
        disturb=lambda self, time: {"load": time},
    )
    seen = [step[0].tolist() for step in play(env, [0] * 200)]
    assert seen == [[step * hundredths / 100] * 2 for step in range(1, 201)]


def test_the_hooks_see_each_moment_once_and_in_order(file):
    env = tank(
        file,
        outputs=["error", "load"],
        info=["der(tank.T)", "target"],
        start=lambda self: {"tank.T": 4},
        disturb=lambda self, time: {"load": 4 + time},
        derive=lambda self, v: {"target": v["time"], "error": v["time"] - v["tank.T"]},
        reward=lambda self, v: v["u"] + v["target"],
        terminated=lambda self, v: v["tank.T"] > 4,
    )
    assert env.reset()[0].tolist() == [-4, 4]
    seen, *rest = env.step([0])
    assert (seen.tolist(), rest) == ([-3.5, 4.5], [0.5, False, False, rest[-1]])
    assert rest[-1] == {"der(tank.T)": 0, "target": 0.5}
    seen, reward, terminated, *_ = env.step([9])  # Clipped to 2.
    assert seen[0] == pytest.approx(1 - 6.5 + 2.5 * math.exp(-0.25))
    assert (reward, terminated) == (3, True)


def test_values_that_were_kept_do_not_show_a_later_moment(file):
    kept = []
    play(tank(file, reward=lambda self, values: kept.append(values) or 0), [1, 1])
    with pytest.raises(InputError, match="moved on"):
        kept[0]["clock"]


@pytest.mark.parametrize(
    ("inputs", "space", "action", "total"),
    [
        ({"on": (False, True)}, Discrete(2), 1, 101),
        ({"gear": (-1, 3)}, Discrete(5, start=-1), -1, 90),
        ({"mode": (1, 2), "on": (0, 1)}, MultiDiscrete([2, 2], start=[1, 0]), [2, 1], 201),
        ({"gear": (0, 255)}, Box(0, 255, (1,)), [7.6], 180),
        ({"u": (0, 1), "on": (0, 1)}, Box(0, 1, (2,)), [0.2, 0.7], 101),
    ],
)
def test_whole_inputs_are_choices_or_are_rounded(file, inputs, space, action, total):
    env = tank(file, inputs=inputs, outputs=["sum"])
    assert env.action_space == space
    assert play(env, [action])[0][0] == [total]


def test_a_tunable_parameter_can_be_an_input(file):
    env = tank(file, inputs={"gain": (0, 5)}, parameters={"u": 1}, outputs=["gain", "tank.T"])
    assert play(env, [[3]])[0][0] == pytest.approx([3, 3 - 3 * math.exp(-0.25)])


def test_the_other_widths_of_fmi3(fmi3):
    inputs = {"small": (-128, 127), "large": (0, 2**40), "narrow": (0, 1)}
    env = tank(fmi3, inputs=inputs, outputs=["sum"])
    assert play(env, [[-128, 2**40, 0.1]])[0][0] == [100 - 128 + 2**40 + float(np.float32(0.1))]


def test_arrays_and_their_elements_count_from_one(fmi3):
    parameters = {"A": [[1, 2], [3, 4]], "A[2,1]": 5}
    env = tank(fmi3, inputs={"v": (-1, [1, 9])}, outputs=["y", "A[1,2]"], parameters=parameters)
    assert env.metadata["action_names"] == ["v[1]", "v[2]"]
    assert env.metadata["observation_names"] == ["y[1]", "y[2]", "A[1,2]"]
    assert play(env, [[1, 10]])[0][0].tolist() == [19, 41, 2]
    env = tank(
        fmi3,
        inputs={"v[2]": (0, 9)},
        outputs=["v"],
        disturb=lambda self, time: {"v[1]": 1 + time},
        reward=lambda self, values: values["y"] @ [1, 10] + 100 * values["v"][0],
    )
    seen, reward, *_ = play(env, [[7]])[0]
    assert (seen.tolist(), reward) == ([1.5, 7], 71 + 150)


def test_an_fmu_that_ends_the_simulation_ends_the_episode(file):
    env = tank(file, parameters={"stop_at": 0.7}, outputs=["time", "clock"])
    _, (seen, _, terminated, truncated, _) = play(env, [0, 0])
    assert (seen.tolist(), terminated, truncated) == ([0.7, 0.7], True, False)
    with pytest.raises(EnvError, match="Call reset"):
        env.step(0)
    assert play(env, [0])[0][2] is False
    assert play(tank(file, parameters={"stop_at": 1}, duration=1), [0, 0])[1][2:4] == (False, True)


@pytest.mark.parametrize(("status", "word"), [(2, "discard"), (3, "error"), (4, "fatal")])
def test_a_failure_quotes_the_log_and_a_reset_recovers(file, capfd, status, word):
    env = tank(file, parameters={"fail_at": 0.7, "fail_with": status})
    with pytest.raises(EnvError, match=rf"(?s)time 0.5: .*{word}.*Tank: the solver gave") as raised:
        play(env, [1, 1])
    assert isinstance(raised.value, ArithmeticError) == (word != "fatal")
    with pytest.raises(EnvError, match="Call reset"):
        env.step(0)
    assert play(env, [1])[0][0] > 0
    assert capfd.readouterr() == ("", "")


def test_a_failure_to_start_quotes_the_log(file):
    with pytest.raises(EnvError, match=r"(?s)could not start.*nothing is that cold"):
        tank(file, parameters={"tank.T": -300}).reset()


def test_what_each_instance_prints_is_shown_only_when_it_changes(file, capfd, monkeypatch):
    envs = tank(file), tank(file)
    for banner in ("CVODE", "CVODE", "Euler"):
        monkeypatch.setenv("TANK_BANNER", banner)
        for env in envs:
            env.reset()
    assert capfd.readouterr().out == "CVODE\nEuler\n"


def test_neither_episodes_nor_loading_use_up_the_processs_thread_keys(file):
    def free_keys():
        libc, key, keys = ctypes.CDLL(None), ctypes.c_ulong(), []
        while libc.pthread_key_create(ctypes.byref(key), None) == 0:
            keys.append(key.value)
        return sum(libc.pthread_key_delete(each) == 0 for each in keys)

    (env := tank(file)).reset()
    before = free_keys()
    for _ in range(3):
        play(env, [1])
        env.close()
        play(env, [1])
    assert free_keys() >= before


def test_a_reset_forgets_the_last_episode_and_frees_its_instance(file):
    starts = iter([{"gain": 3, TAU: 1}, {}])
    outputs = ["tank.T", "u", "gain", "rate", "instances"]
    env = tank(file, outputs=outputs, start=lambda self: next(starts))
    play(env, [1, 1])
    assert env.reset()[0].tolist() == [0, 0, 1, 0.5, 1]


def test_an_fmu_with_globals_gets_a_fresh_library_for_each_copy_and_episode(tmp_path, version):
    file = write(tmp_path / "tank.fmu", members(version, is_single=True))
    first, second = (tank(file, outputs=["tank.T", "made"]) for _ in range(2))
    [(warm, *_)] = play(first, [2])
    assert play(second, [0])[0][0].tolist() == [0, 1]
    assert first.step(2)[0][0] > warm[0]
    copy_state(first, second)
    assert first.step(1)[0][0] == second.step(1)[0][0]
    assert first.reset()[0].tolist() == [0, 1]


def test_a_copy_steps_as_the_original_does_and_no_state_leaks(file):
    def make():
        return tank(
            file,
            outputs=["tank.T", "time", "load", "states", "instances"],
            parameters={"stop_at": 4},
            start=lambda self: {TAU: self.np_random.uniform(1, 2)},
            disturb=lambda self, time: {"load": self.np_random.normal()},
        )

    source, target = make(), make()
    for seed in range(2):  # The tank's saved state leaves out what it worked out from TAU.
        source.reset(seed=seed)
        for _ in range(8):
            copy_state(source, target)
            target.step(-2)
            copy_state(source, target)
            ours, theirs = target.step(1), source.step(1)
            assert (ours[0].tolist(), ours[1:]) == (theirs[0].tolist(), theirs[1:])
            assert ours[0][-2:].tolist() == [0, 2]
        assert ours[2]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
def test_a_native_pointer_is_never_copied(fmi3, duplicate):
    with pytest.raises(TypeError, match="native code"):
        duplicate(vars(tank(fmi3)))


def test_copies_share_a_folder_that_goes_with_the_last(fmi3, unpacked):
    first, second = tank(fmi3), tank(fmi3)
    assert len(unpacked()) == 1
    first.close()
    first.close()
    assert play(second, [1])[0][0] > 0
    del second
    gc.collect()
    assert unpacked() == []
    assert play(first, [1])[0][0] > 0


def test_the_folder_of_a_killed_process_is_removed_by_the_next(cli, fmi3, unpacked):
    program = (
        f"from tests.support.fmus import tank; import os; e = tank({str(fmi3)!r}); os._exit(0)"
    )
    cli.python("-c", program).communicate()
    [abandoned], living = unpacked(), tank(fmi3)
    for folder in unpacked():
        os.utime(folder, (0, 0))
    [kept] = set(unpacked()) - {abandoned}
    tank(write(fmi3.with_name("other.fmu"), members(2))).close()
    assert unpacked() == [kept]
    living.close()
