"""Logs in each format, alone and in a folder with others."""

import io
import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from benchmarks.fuzz.changes import RUNS, changed_json, mangled, written
from stalwart import InputError
from stalwart.interop.logs.search import find_histories
from stalwart.storage.events import scalar_event
from tests.support import sb3

TABLES = (
    "rollout/ep_rew_mean,time/total_timesteps,time/time_elapsed\n1.5,100,1\n,150,\n2.5,200,2\n",
    'episode_reward_mean,timesteps_total,episodes_total\nnan,10,0\n"2.5",20,3\n',
    "env_runners/episode_return_mean,num_env_steps_sampled_lifetime,time_total_s,hist_stats\n"
    '1.5,10,0.5,"[1,\n 2]"\n2.5,20,1.5,[3]\n',
    "Wall time,Step,Value\n1700000000.5,100,1.5\n1700000001.5,200,2.5\n",
)
STATS = {"episode_rewards": [1.5, 2], "episode_lengths": [3, 4], "timestamps": [7.0, 8.0]}
STATS["initial_reset_timestamp"] = 6.0


def evaluations(rng: random.Random) -> bytes:
    members = {}
    for name, array in {"timesteps": np.arange(3), "results": np.ones((3, 2))}.items():
        np.save(file := io.BytesIO(), array)
        members[f"{name}.npy"] = file.getvalue()
    if rng.random() < 0.3:
        return mangled(sb3.zipped(members), rng)
    name = rng.choice(list(members))
    return sb3.zipped(members | {name: mangled(members[name], rng)})


def events(rng: random.Random) -> bytes:
    writer = RecordWriter(file := io.BytesIO())
    event = scalar_event(1.0, 2, {"rollout/ep_rew_mean": 3.0, "timesteps_total": 4.0})
    event.summary.value.add(tag="loss", tensor=make_tensor_proto(np.float32([5])))
    writer.write(data := event.SerializeToString())
    if rng.random() < 0.3:
        return mangled(file.getvalue(), rng)
    writer.write(mangled(data, rng))  # With checksums that fit.
    return file.getvalue()


def monitor(rng: random.Random) -> bytes:
    data = (rng.choice(RUNS) / "monitor.csv").read_bytes()
    return mangled(rng.choice([data, data.replace(b",", b";").replace(b".", b",")]), rng)


FILES = {
    "0.monitor.csv": monitor,
    "1.monitor.csv": monitor,
    "stats.json": lambda rng: changed_json(STATS, rng),
    "progress.csv": lambda rng: mangled(rng.choice(TABLES).encode(), rng),
    "evaluations.npz": evaluations,
    "events.out.tfevents.1": events,
}


def logs(rng: random.Random, home: Path) -> None:
    shutil.rmtree(folder := home / "logs", ignore_errors=True)
    if rng.random() < 0.2:
        path = shutil.copytree(rng.choice(RUNS), folder, ignore=shutil.ignore_patterns("*tensors"))
        file = path / rng.choice(["monitor.csv", "progress.csv", "evals.csv", "config.yaml"])
        written(file, mangled(file.read_bytes(), rng))
    else:
        folder.mkdir()
        names = rng.sample(list(FILES), rng.choice([1, 1, 2]))
        files = [written(folder / name, FILES[name](rng)) for name in names]
        path = files[0] if len(files) == 1 else folder
    for history in find_histories(path):
        for column in history.names():
            history.column(column, "steps")
            with suppress(InputError):  # Not every log has these.
                history.column(column, rng.choice(["time", "episodes"]))
        history.totals()
