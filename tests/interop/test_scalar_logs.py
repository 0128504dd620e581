"""Other tools' logs of values by step, through `plot`."""

import io
import pickle
import warnings
import zipfile

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

import stalwart
from stalwart import InputError
from stalwart.interop.logs import events
from stalwart.storage.events import EventFile, scalar_event

POINTS = [(100, 1.0), (200, 2.0), (300, 3.0)]
EVENTS = "events.out.tfevents.1700000000.host"
SB3 = (
    "rollout/ep_rew_mean,time/time_elapsed,time/total_timesteps,eval/mean_reward,mine\n"
    "1.0,10,100,,\n,,150,7.5,\n,,,,4\n2.0,20,200,,\n3.0,30,300,,\n"
)
TABLES = {
    "SB3": SB3,
    "early SB3": SB3.replace("total_timesteps", "total timesteps"),
    "a spreadsheet's": SB3.replace(",", ";").replace(".", ",").upper(),
    "a download": "Wall time,Step,Value\n1.7e9,100,1\n1.8e9,200,2\n1.9e9,300,3\n2e9,400,NaN\n",
    "a sorted download": "Wall time,Step,Value\n9,300,3\n8,200,2\n7,100,1\n",
    "old RLlib": "episode_reward_mean,hist_stats/episode_reward,timesteps_total,node_ip\n"
    'nan,[],50,127.0.0.1\n1,"[1.0,\n 1.0]",100,127.0.0.1\n2,[],200,127.0.0.1\n3,[],300,127.0.0.1\n',
    "RLlib of short episodes": "episode_reward_mean,hist_stats/episode_reward,timesteps_total\n"
    + "".join(f'{value},"{[value] * 30_000}",{step}\n' for step, value in POINTS),
    "new RLlib": "".join(f"learners/default_policy/metric_{n}," for n in range(400))
    + "num_env_steps_sampled_lifetime,env_runners/episode_return_mean\n"
    + "".join(f"{'0,' * 400}{step}.0,{value}\n" for step, value in POINTS),
}


def drawn(*paths, **options):
    lines = stalwart.plot(*paths, **options).figure().axes[0].lines
    return [[tuple(point) for point in line.get_xydata().tolist()] for line in lines]


def written(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def records(series, started=1e9, as_tensor=None):
    """An event file, by TensorBoard's own writer, of each tag's (step, value) pairs."""
    writer = RecordWriter(file := io.BytesIO())
    writer.write(Event(wall_time=started, file_version="brain.Event:2").SerializeToString())
    for tag, points in series.items():
        for index, (step, number) in enumerate(points, 1):
            tensor = as_tensor and make_tensor_proto(as_tensor(number))
            value = Summary.Value(tag=tag, simple_value=None if tensor else number, tensor=tensor)
            event = Event(wall_time=started + index, step=step, summary=Summary(value=[value]))
            writer.write(event.SerializeToString())
    return file.getvalue()


def evaluations(path, **arrays):
    results = [[0, 2], [1, 3], [3, 3]]
    np.savez(path, **{"timesteps": [100, 200, 300], "results": results} | arrays)
    return path


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_a_table_gives_its_points_and_their_mean(tmp_path, text):
    path = written(tmp_path / "log.csv", text)
    assert drawn(path) == [POINTS]
    assert stalwart.plot(path).series == [("log.csv", None, 300, 2.0)]


def test_the_other_columns_and_axes_of_sb3(tmp_path):
    path = written(tmp_path / "progress.csv", SB3.replace(",,,,4\n", ""))
    assert drawn(path, y="eval") == drawn(tmp_path, y="Eval/mean_reward") == [[(150, 7.5)]]
    assert drawn(path, x="time", y="eval") == [[(15, 7.5)]]
    assert drawn(path, smooth=2) == [[(100, 1), (200, 1.5), (300, 2.5)]]
    with pytest.raises(InputError, match="does not log its episodes"):
        drawn(path, x="episodes")
    with pytest.raises(InputError, match="no single episodes"):
        drawn(path, out=tmp_path / "0.monitor.csv")
    with pytest.raises(InputError, match="line 4: time/total_timesteps should be"):
        drawn(written(path, SB3), y="mine")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n", "not a log that stalwart reads.*time/total_timesteps"),
        (SB3.replace("2.0", "two"), "line 5: rollout/ep_rew_mean should be a number"),
        (SB3.replace("2.0", '"2.0'), "line 5: a quote is left open"),
        ("time/total_timesteps,train/loss\n1,2\n", "No log has a column 'return'.*train/loss"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        stalwart.plot(written(tmp_path / "progress.csv", text))


@pytest.mark.parametrize("as_tensor", [None, np.float32, np.int64, lambda x: np.float64([x])])
@pytest.mark.parametrize(
    "tag", ["rollout/ep_rew_mean", "charts/episodic_return", "ray/tune/episode_reward_mean"]
)
def test_events_give_their_points(tmp_path, tag, as_tensor):
    path = written(tmp_path / EVENTS, records({tag: POINTS}, as_tensor=as_tensor))
    assert drawn(path) == [POINTS]
    assert drawn(tmp_path, x="time") == [[(1, 1), (2, 2), (3, 3)]]


def test_our_own_events_are_read(tmp_path):
    rows = [
        {"train/return_mean": v, "train/episodes": 5 * v, "eval/return_mean": -v} for v in (1, 2)
    ]
    EventFile(tmp_path / EVENTS, 1.0).append(
        scalar_event(2.0, n, row) for n, row in enumerate(rows)
    )
    assert drawn(tmp_path, y="eval", x="episodes") == [[(5, -1), (10, -2)]]
    assert stalwart.plot(tmp_path).series[0][1:] == (10, 1, 1.5)


def test_rllibs_iterations_become_steps(tmp_path):
    series = {
        "ray/tune/env_runners/episode_return_mean": [(2, 2.0), (3, 3.0)],
        "ray/tune/num_env_steps_sampled_lifetime": [(1, 100), (2, 200), (3, 300)],
    }
    assert drawn(written(tmp_path / EVENTS, records(series))) == [POINTS[1:]]


def test_tensors_that_are_not_one_number_are_passed_over(tmp_path):
    others = (records({"x": POINTS}, as_tensor=kind) for kind in (str, lambda x: np.full(3, x)))
    with pytest.raises(InputError, match="hold no scalars"):
        stalwart.plot(written(tmp_path / EVENTS, b"".join(others)))


def test_the_files_of_a_resumed_run_make_one_curve(tmp_path):
    tag = "rollout/ep_rew_mean"
    written(tmp_path / f"{EVENTS}.b", records({tag: [(100, 1), (200, 8), (250, 9)]}))
    written(tmp_path / f"{EVENTS}.a", records({tag: POINTS[1:]}, started=2e9))
    with pytest.warns(UserWarning, match="goes back to step 200"):
        assert drawn(tmp_path) == [POINTS]


@pytest.mark.parametrize("zeros", [0, 200])
def test_a_last_record_may_end_anywhere(tmp_path, zeros):
    whole, longer = (records({"charts/episodic_return": POINTS[:n]}) for n in (2, 3))
    for end in range(len(whole) + (not zeros), len(longer)):
        with pytest.warns(UserWarning, match="half-written last record"):
            plot = stalwart.plot(written(tmp_path / EVENTS, longer[:end] + bytes(zeros)))
        assert plot.series[0][1:] == (2, 200, 1.5)


def test_damage_before_the_end_is_refused(tmp_path, monkeypatch):
    data = records({"charts/episodic_return": POINTS})
    for index in range(len(records({"charts/episodic_return": POINTS[:2]}))):
        spoilt = data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]
        with pytest.raises(InputError, match="damaged at byte"):
            stalwart.plot(written(tmp_path / EVENTS, spoilt))
    monkeypatch.setattr(events, "MAX_BYTES", len(data) - 1)
    with pytest.raises(InputError, match="larger than the limit"):
        stalwart.plot(written(tmp_path / EVENTS, data))


def test_cleanrls_seeds_are_grouped_and_only_episodes_are_smoothed(tmp_path):
    episodes = [(step, step % 2 * 5.0) for step in range(100)]
    for name in ("1__1700000001", "2__1700000002", "2__1700000003"):
        folder = tmp_path / f"CartPole-v1__ppo__{name}"
        written(folder / EVENTS, records({"charts/episodic_return": episodes}))
    written(tmp_path / "sb3/progress.csv", SB3)
    seeds, repeated, means = drawn(tmp_path)
    assert seeds[-2:] == repeated[-2:] == [(98, 2), (99, 3)]
    assert means == POINTS


def test_evaluations_are_averaged_over_their_episodes(tmp_path):
    path = evaluations(
        tmp_path / "e.npz", ep_lengths=np.full((3, 2, 1), 9), successes=np.eye(3) > 0
    )
    assert drawn(path) == drawn(path, y="eval") == [POINTS]
    assert drawn(path, y="length") == [[(100, 9), (200, 9), (300, 9)]]
    assert stalwart.plot(path).series[0].steps == 300
    assert drawn(path, y="eval/success_rate")[0][0] == (100, 1 / 3)
    with pytest.raises(InputError, match="does not log its time"):
        drawn(path, x="time")


def test_the_logs_in_one_folder_are_one_run(tmp_path):
    written(tmp_path / "0.monitor.csv", "r,l,t\n5,10,1\n")
    written(tmp_path / "PPO_1" / EVENTS, records({"rollout/ep_rew_mean": POINTS}))
    evaluations(tmp_path / "evaluations.npz")
    assert drawn(tmp_path, y="eval") == [POINTS]
    written(tmp_path / "evaluations.npz", b"damaged, and not needed for the returns")
    with warnings.catch_warnings(action="error"):
        assert drawn(tmp_path) == [[(10, 5)]]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"results": np.ones((2, 2))}, r"3 timesteps, but its results have the shape \(2, 2\)"),
        ({"results": np.ones((3, 0))}, "have the shape"),
        ({"results": ["a", "b", "c"]}, "does not hold numbers"),
        ({"timesteps": [1, np.nan, 3]}, "not a list of finite numbers"),
        ({"results": np.array([[1], [2, 3], []], object)}, "is a pickle"),
    ],
)
def test_bad_evaluations_are_refused(tmp_path, monkeypatch, arrays, cause):
    path = evaluations(tmp_path / "e.npz", **arrays)
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("A pickle was loaded."))
    with pytest.raises(InputError, match=cause):
        stalwart.plot(path)


def test_an_array_with_a_broken_header_is_refused(tmp_path):
    np.save(file := io.BytesIO(), np.ones(3))
    with zipfile.ZipFile(tmp_path / "e.npz", "w") as archive:
        archive.writestr("timesteps.npy", file.getvalue().replace(b"}", b" "))
    with pytest.raises(InputError, match="is damaged"):
        stalwart.plot(tmp_path / "e.npz")


@pytest.mark.parametrize(
    ("entries", "size", "cause"), [(10**7, 6 * 10**7, "inflates past"), (10**15, 8, "is damaged")]
)
def test_an_array_may_not_inflate_or_overstate_its_size(tmp_path, entries, size, cause):
    path, header = tmp_path / "e.npz", {"descr": "<f8", "fortran_order": False, "shape": (entries,)}
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("timesteps.npy", "w") as member,
    ):
        np.lib.format.write_array_header_1_0(member, header)
        member.write(bytes(size))
    with pytest.raises(InputError, match=cause):
        stalwart.plot(path)


@pytest.mark.parametrize("given", [".", "progress.csv"])
def test_another_tools_config_does_not_make_its_folder_a_run(tmp_path, given):
    written(tmp_path / "config.yaml", "lr: 0.001\n")
    written(tmp_path / "progress.csv", SB3)
    assert drawn(tmp_path / given) == [POINTS]
