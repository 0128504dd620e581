"""Minari datasets: their metadata, and their arrays in HDF5, Arrow or Parquet."""

import functools
import json
import os
import random
import shutil
import tempfile
import zlib
from importlib.util import find_spec
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import stalwart
from benchmarks.fuzz.changes import changed_json, mangled, written
from stalwart.envs.factory import EnvFactory
from stalwart.interop.datasets.reading import read_datasets
from stalwart.policy.task import Task
from tests.support.envs import Strict

# Ours has checksums, and Minari's own has none.
WRITERS = ["ours", "hdf5", "hdf5", *(["arrow", "parquet"] if find_spec("pyarrow") else [])]
SIZES = [0, 1, 5, 6, 10**6, 10**9, 10**13, 2**62]
BOMB = 2**31  # Bytes, which deflate packs into 2 MB.


def camera() -> gymnasium.Env:
    sees = Dict(eye=Box(0, 255, (32, 32, 3), np.uint8), rest=Tuple([Discrete(3), Box(-1, 1, (2,))]))
    return Strict(sees, Discrete(2))


def pendulum() -> gymnasium.Env:
    return gymnasium.make("Pendulum-v1", max_episode_steps=5)


@functools.cache
def sound(writer: str, env) -> dict[Path, bytes]:
    """The files of two episodes."""
    with tempfile.TemporaryDirectory() as home:
        (actions := env().action_space).seed(0)
        folder = Path(home, "sound-v0")
        if writer == "ours":
            stalwart.evaluate(lambda _: actions.sample(), 2, env=env, save_episodes=folder)
        else:
            os.environ["MINARI_DATASETS_PATH"] = home
            collector = minari.DataCollector(env(), data_format=writer)
            for seed in range(2):
                collector.reset(seed=seed)
                for _ in range(5):
                    collector.step(actions.sample())
            collector.create_dataset(folder.name)
        files = sorted(filter(Path.is_file, folder.rglob("*")))
        return {file.relative_to(folder): file.read_bytes() for file in files}


@functools.cache
def deflated_zeros() -> bytes:
    packer = zlib.compressobj()
    return b"".join([*(packer.compress(bytes(2**24)) for _ in range(BOMB >> 24)), packer.flush()])


def overwritten(data: bytes, rng: random.Random) -> bytes:
    """Of the same length, since all else in such a file is found by its offset."""
    changed = bytearray(data)
    used = [index for index, byte in enumerate(data) if byte]  # Much of HDF5 is padding.
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = min(rng.choice(used) + rng.randrange(4), len(data) - 1)
        changed[at] = rng.choice([0, 1, 0x7F, 0xFF, rng.randrange(256), data[at] ^ 1])
    return bytes(changed)


def replace_node(file: h5py.File, rng: random.Random, other: str) -> None:
    """With a link, an array that is not what it declares, or a compression bomb."""
    names = []
    file.visit(names.append)
    old = file[name := rng.choice(names)]
    shape, dtype = (old.shape, old.dtype) if isinstance(old, h5py.Dataset) else ((5,), "f4")
    del file[name]
    match rng.randrange(8):
        case 0:
            file[name] = rng.choice([h5py.ExternalLink(other, name), h5py.SoftLink(f"/{name}")])
        case 1:
            file[name] = file[name.rpartition("/")[0] or "/"]
        case 2:
            file.create_dataset(name, shape, "u1", external=[(other, 0, h5py.h5f.UNLIMITED)])
        case 3:
            layout = h5py.VirtualLayout(shape, "f4")
            layout[:] = h5py.VirtualSource(other, name, shape)
            file.create_virtual_dataset(name, layout)
        case 4:
            size = (rng.choice(SIZES[1:-1]), *shape[1:])
            file.create_dataset(name, size, dtype, chunks=True, compression=rng.choice([None, 1]))
        case 5:
            kind = rng.choice(["f2", ">f8", "g", "c8", "i8", "?", "S9", "f4,f4", "(9,)f4"])
            file[name] = rng.choice([np.ones(shape, kind), np.ones((), kind), h5py.Empty("f4")])
        case 6:  # A chunk that is far larger than its array, or than it declares.
            rows = rng.choice([shape[0], BOMB // 4 // int(np.prod(shape[1:]))])
            options = {"chunks": (rows, *shape[1:]), "maxshape": (None, *shape[1:])}
            array = file.create_dataset(name, shape, "f4", compression="gzip", **options)
            array.id.write_direct_chunk((0,) * len(shape), deflated_zeros())
        case 7:
            options = {"compression": rng.choice(["gzip", "lzf"]), "shuffle": rng.random() < 0.5}
            file.create_dataset(name, data=np.zeros(shape, "f4"), **options)


@functools.cache
def packed_table(suffix: str, is_wide: bool) -> bytes:
    """A column of zeros that is `BOMB` bytes long, in many rows or in a few."""
    import pyarrow.parquet

    zeros = pyarrow.array(np.zeros(2**22 if is_wide else 2**20))
    column = pyarrow.FixedSizeListArray.from_arrays(zeros, len(zeros)) if is_wide else zeros
    table, sink = pyarrow.table({"rewards": column}), pyarrow.BufferOutputStream()
    if suffix == ".parquet":
        writer = pyarrow.parquet.ParquetWriter(sink, table.schema, compression="zstd")
    else:
        options = pyarrow.ipc.IpcWriteOptions(compression="zstd")
        writer = pyarrow.ipc.new_file(sink, table.schema, options=options)
    with writer:
        for _ in range(BOMB // table.nbytes):
            writer.write_table(table)
    return sink.getvalue().to_pybytes()


def changed_metadata(data: bytes, rng: random.Random) -> bytes:
    metadata = json.loads(data)
    key = rng.choice(["observation_space", "action_space", "env_spec", "total", None, None])
    if key == "total":
        return json.dumps(metadata | {"total_steps": rng.choice(SIZES)}).encode()
    if key not in metadata:
        return changed_json(metadata, rng)
    inner = changed_json(json.loads(metadata[key]), rng).decode(errors="replace")
    return json.dumps(metadata | {key: inner}).encode()


def datasets(rng: random.Random, home: Path) -> None:
    env = rng.choice([pendulum, pendulum, camera])
    files = sound(rng.choice(WRITERS), env)
    shutil.rmtree(folder := home / "dataset", ignore_errors=True)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        written(folder / name, data)
    name = rng.choice([name for name in files if name.suffix != ".json"])
    if rng.random() < 0.25:
        name = Path("data/metadata.json")
        written(folder / name, changed_metadata(files[name], rng))
    elif name.suffix == ".hdf5" and rng.random() < 0.4:
        with h5py.File(folder / name, "a") as file:
            replace_node(file, rng, str(written(home / "other.hdf5", files[name])))
    elif name.suffix != ".hdf5" and rng.random() < 0.03:
        written(folder / name, packed_table(name.suffix, rng.random() < 0.5))
    else:
        written(folder / name, rng.choice([mangled, *[overwritten] * 4])(files[name], rng))
    made = env()
    task = Task.of(made.observation_space, made.action_space)
    dataset = read_datasets([folder], task, EnvFactory.of(env), rng.random() < 0.5)
    assert np.isfinite(dataset.transitions(task, np.arange(len(dataset))).reward).all()
