"""Reading datasets: Minari's own, and those that are damaged or do not fit."""

import json
import shutil
import sys
import warnings
import zlib
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import stalwart
from stalwart.envs.factory import EnvFactory
from stalwart.errors import InputError
from stalwart.interop.datasets.location import path_of
from stalwart.interop.datasets.reading import read_datasets
from stalwart.policy.task import Recipe, Task
from tests.support.envs import Counter, Strict
from tests.support.policies import linear_policy

minari = pytest.importorskip("minari")
h5py = pytest.importorskip("h5py")


def read(path, env, masked=False, **options):
    """Every transition. `env` is an id, a function or a recipe."""
    factory = EnvFactory(env) if isinstance(env, Recipe) else EnvFactory.of(env)
    made = factory()
    task = Task.of(made.observation_space, made.action_space, masked)
    dataset = read_datasets([path_of(str(path))], task, factory, **options)
    return dataset.transitions(task, np.arange(len(dataset)))


@pytest.fixture
def swings(tmp_path):
    """Two episodes of Pendulum."""
    path = tmp_path / "swings"
    stalwart.evaluate(lambda seen: seen[:1], 2, env="Pendulum-v1", save_episodes=path)
    return path


def edited(path):
    return h5py.File(path / "data/main_data.hdf5", "a")


def set_metadata(path, **changes):
    file = path / "data/metadata.json"
    merged = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: value for key, value in merged.items() if value is not None}))


class Lit(Strict):
    """Its picture is plain, so that JPEG hardly changes it."""

    def __init__(self):
        seen = Dict(
            eye=Box(0, 255, (32, 40, 3), np.uint8),
            rest=Tuple([Discrete(3, start=5), Box(-1, 1, (2, 2), np.float64), MultiBinary(2)]),
        )
        super().__init__(seen, Tuple([Box(0, 4, (2,)), MultiDiscrete([2, 3])]))

    def reset(self, **options):
        seen, info = super().reset(**options)
        return seen | {"eye": np.full((32, 40, 3), 7, np.uint8)}, info

    def step(self, action):
        seen, *rest = super().step(action)
        eye = np.full((32, 40, 3), 40 * self.count, np.uint8)
        eye[:, : 8 * (self.count % 2)] = 0  # So that the files differ in length.
        return seen | {"eye": eye}, *rest


@pytest.mark.parametrize("kind", ["hdf5", "arrow", "parquet"])
def test_what_minaris_collector_writes_is_read_as_minari_reads_it(tmp_path, monkeypatch, kind):
    if kind != "hdf5":
        pytest.importorskip("pyarrow")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with warnings.catch_warnings(action="ignore"):
        env = minari.DataCollector(Lit(), data_format=kind)
        env.action_space.seed(0)
        for seed, steps in enumerate([5, 3]):
            env.reset(seed=seed)
            for _ in range(steps):
                env.step(env.action_space.sample())
        theirs = env.create_dataset("lab/lit-v0")[1]
    ours = read("lab/lit-v0", Lit)

    assert ours.terminated.tolist() == [0, 0, 0, 0, 1, 0, 0, 0]
    assert ours.truncated.tolist() == [0, 0, 0, 0, 0, 0, 0, 1]
    category, values, switches = theirs.observations["rest"]
    for side, rows in ((ours.observation, slice(0, 3)), (ours.next_observation, slice(1, 4))):
        assert (side["image0"][5:] == theirs.observations["eye"][rows]).all()
        assert side["values"][5:] == pytest.approx(values[rows].reshape(3, 4))
        assert (side["categories"][5:] == np.c_[category - 5, switches][rows]).all()
    lever, buttons = theirs.actions
    assert ours.action[5:] == pytest.approx(np.c_[buttons, lever / 2 - 1], abs=1e-6)


def test_a_recording_that_just_stops_is_truncated_and_not_terminated(tmp_path):
    stalwart.evaluate(lambda _: 0, 2, env=Counter, save_episodes=tmp_path)
    with edited(tmp_path) as file:
        file["episode_0/terminations"][-1] = False
    steps = read(tmp_path, Counter)
    assert steps.terminated.tolist() == [0, 0, 0, 0, 0, 1]
    assert steps.truncated.tolist() == [0, 0, 1, 0, 0, 0]
    assert steps.next_observation["values"][:, 0].tolist() == [1, 2, 3] * 2


def test_other_ways_to_name_and_to_store_it_give_the_same(swings):
    expected = read(swings, "Pendulum-v1")
    with edited(swings) as file:
        for name, kind, shape in (
            ("observations", np.float64, (201, 3)),
            ("actions", ">f4", (200,)),
            ("rewards", np.float64, (200, 1)),
            ("truncations", np.int64, (200,)),
        ):
            array = file["episode_1"].pop(name)[:].astype(kind).reshape(shape)
            file["episode_1"].create_dataset(name, data=array, compression="gzip", shuffle=True)
    for path in (swings, swings / "data", swings / "data/main_data.hdf5"):
        np.testing.assert_equal(read(path, "Pendulum-v1"), expected)


def test_the_environment_that_it_names_is_never_made(swings, tmp_path, monkeypatch):
    """Without spaces, Minari itself would import this to find them."""
    (tmp_path / "named_by_a_dataset.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    spec = json.loads(gymnasium.spec("Pendulum-v1").to_json())
    spec["entry_point"] = "named_by_a_dataset:Env"
    set_metadata(swings, env_spec=json.dumps(spec), observation_space=None, action_space=None)
    assert len(read(swings, "Pendulum-v1").reward) == 400
    assert "named_by_a_dataset" not in sys.modules
    with pytest.raises(InputError, match=r"observations has the shape \(3,\), not \(2,\)"):
        read(swings, "MountainCarContinuous-v0")


def replaced(name, **options):
    def change(episode, _):
        del episode[name]
        episode.create_dataset(name, **options)

    return change


def poked(name, row, value):
    def change(episode, _):
        array = episode.pop(name)[:].astype(type(value))
        array[row] = value
        episode[name] = array

    return change


def half_written(episode, other):
    replaced("rewards", shape=(200,), dtype="f8", chunks=(100,), fletcher32=True)(episode, other)
    episode["rewards"][:100] = 1


def chunk_of(size, rows=200):
    """Rewards whose one chunk declares `rows`, and unpacks to `size` bytes."""

    def change(episode, other):
        options = {"chunks": (rows,), "maxshape": (None,), "compression": "gzip"}
        replaced("rewards", shape=(200,), dtype="f8", **options)(episode, other)
        episode["rewards"].id.write_direct_chunk((0,), zlib.compress(bytes(size)))

    return change


def half_compressed(episode, other):
    replaced("rewards", shape=(200,), dtype="f8", chunks=(100,), compression="lzf")(episode, other)
    episode["rewards"][:100] = 1


def compressed_twice(episode, other):
    plan = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plan.set_chunk((200,))
    plan.set_deflate(1)
    replaced("rewards", data=np.ones(200), dcpl=plan, compression="gzip")(episode, other)


def linked(episode, other):
    del episode["rewards"]
    episode["rewards"] = h5py.ExternalLink(other, "episode_0/rewards")


def stored_elsewhere(episode, other):
    replaced("rewards", shape=(200,), dtype="u1", external=[(other, 0, 200)])(episode, other)


def virtual(episode, other):
    layout = h5py.VirtualLayout((200,), float)
    layout[:] = h5py.VirtualSource(other, "episode_0/rewards", (200,))
    del episode["rewards"]
    episode.create_virtual_dataset("rewards", layout)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda episode, _: episode.pop("actions"), "actions is missing"),
        (replaced("observations", data=np.zeros((200, 3))), "200 rows, but should have 201"),
        (replaced("actions", data=np.zeros((200, 2))), r"shape \(2,\), not \(1,\)"),
        (replaced("rewards", data=np.array([b"one"] * 200)), "rewards does not hold numbers"),
        (replaced("rewards", data=1.0), "rewards is missing, or is not an array"),
        (replaced("rewards", data=np.zeros(201)), "passes the 400 steps"),
        (replaced("rewards", shape=(10**13,), dtype="f8", chunks=(9,)), "holds fewer numbers"),
        (replaced("rewards", shape=(200,), dtype="f8"), "holds fewer numbers"),
        (half_written, "holds fewer numbers"),
        (half_compressed, "holds fewer numbers"),
        *((chunk_of(size), "does not unpack to its 1,600 bytes") for size in (8, 10**5, 10**7)),
        (chunk_of(8 * 10**7, rows=10**7), "chunks of 80 MB"),
        (compressed_twice, "compressed twice"),
        (poked("observations", 7, np.nan), "observations holds nan in row 7"),
        (poked("rewards", 8, 1e300), "rewards holds 1e.300 in row 8"),
        (poked("actions", 9, 2.5), "actions holds 2.5 in row 9, which is outside Box"),
        (poked("terminations", 3, True), "terminations is true in row 3, before the last"),
        (poked("truncations", -1, 0.5), "not 0 or 1"),
        (linked, "rewards is a link"),
        (stored_elsewhere, "in other files"),
        (virtual, "in other files"),
        (
            replaced("rewards", shape=(200,), dtype="f8", compression=307, allow_unknown_filter=1),
            "filter 307",
        ),
    ],
)
def test_a_damaged_episode_is_named(swings, tmp_path, change, cause):
    other = shutil.copy(swings / "data/main_data.hdf5", tmp_path / "other.hdf5")
    with edited(swings) as file:
        change(file["episode_1"], str(other))
    with pytest.raises(InputError, match=f"swings cannot be used: in episode 1, .*{cause}"):
        read(swings, "Pendulum-v1")


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "fletcher32": True}])
def test_compressed_arrays_give_the_same(swings, compression, options):
    expected = read(swings, "Pendulum-v1")
    with edited(swings) as file:
        for name, array in list(file["episode_1"].items()):
            if isinstance(array, h5py.Dataset):
                layout = {"chunks": (7, *array.shape[1:]), "compression": compression, **options}
                replaced(name, data=array[:], **layout)(file["episode_1"], None)
    np.testing.assert_equal(read(swings, "Pendulum-v1"), expected)


@pytest.mark.parametrize("kind", ["parquet", "arrow", "arrow with a dictionary"])
def test_a_table_that_could_unpack_to_any_size_is_not_unpacked(swings, kind):
    pyarrow, suffix = pytest.importorskip("pyarrow"), kind.split()[0]
    set_metadata(swings, data_format=suffix)
    (path := swings / f"data/0/part-0.{suffix}").parent.mkdir()
    if kind == "parquet":
        table = pyarrow.table({"rewards": np.zeros(2 * 10**7, bool)})
        pytest.importorskip("pyarrow.parquet").write_table(table, path)
    else:
        zeros = pyarrow.array(np.zeros(9))
        table = pyarrow.table({"rewards": zeros if kind == suffix else zeros.dictionary_encode()})
        pytest.importorskip("pyarrow.feather").write_feather(table, path, compression="zstd")
    with pytest.raises(InputError, match=r"swings cannot be used: .* unpacks? to"):
        read(swings, "Pendulum-v1")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"total_episodes": 3}, "declares 3 episodes, but holds only 2"),
        ({"total_steps": 401}, "declares 401 steps, but holds 400"),
        ({"total_steps": 10**400}, "MB of memory"),
        ({"total_episodes": 10**15}, "MB of memory"),
        ({"total_steps": 0}, "is empty"),
        ({"total_steps": None}, "total_steps: field required"),
        ({"data_format": "pickle"}, "data_format"),
        ({"action_space": "[" * 10**5}, "cannot be read"),
        ({"action_space": '{"type": "MultiBinary", "n": 100000000000}'}, "discrete options"),
        *[({"data_format": "arrow"}, "pip install pyarrow")] * (not find_spec("pyarrow")),
    ],
)
def test_wrong_metadata_is_named(swings, changes, cause):
    set_metadata(swings, **changes)
    with pytest.raises(InputError, match=f"swings.*{cause}"):
        read(swings, "Pendulum-v1")


@pytest.mark.parametrize("name", ["main_data.hdf5", "metadata.json"])
@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_cut_file_is_named(swings, name, share):
    whole = (file := swings / "data" / name).read_bytes()
    file.write_bytes(whole[: int(len(whole) * share)])
    with pytest.raises(InputError, match=r"swings (is damaged|cannot be used)"):
        read(swings, "Pendulum-v1")


def test_no_changed_byte_of_our_own_file_changes_a_number(tmp_path):
    stalwart.evaluate(lambda _: 1, 1, env=Counter, save_episodes=tmp_path)
    expected, file = read(tmp_path, Counter), tmp_path / "data/main_data.hdf5"
    whole = np.fromfile(file, np.uint8)
    with edited(tmp_path) as opened:
        arrays = (each for each in opened["episode_0"].values() if isinstance(each, h5py.Dataset))
        numbers = [array.id.get_chunk_info(0).byte_offset for array in arrays]
    refused = set()
    for place in [*numbers, *np.flatnonzero(whole)[::9]]:
        (whole ^ (np.arange(len(whole)) == place)).tofile(file)
        try:
            np.testing.assert_equal(read(tmp_path, Counter), expected)
        except InputError:
            refused.add(place)
    assert len(numbers) == 5
    assert refused.issuperset(numbers)


@pytest.fixture
def collect(tmp_path, monkeypatch):
    """Has Minari record Pendulum under a wrapper, and gives the dataset's id."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def collect(name, args, actions=(0.5,)):
        with warnings.catch_warnings(action="ignore"):
            wrapper = getattr(gymnasium.wrappers, name)
            env = minari.DataCollector(wrapper(gymnasium.make("Pendulum-v1"), **args))
            env.reset(seed=0)
            for action in actions:
                env.step(np.float32([action]))
            return env.create_dataset("wrapped-v0").id

    return collect


@pytest.mark.parametrize(
    ("name", "args", "suits_offline", "suits_replay"),
    [
        ("RecordEpisodeStatistics", {}, True, True),
        ("ClipReward", {"min_reward": -1, "max_reward": 0}, True, False),
        ("NormalizeReward", {}, True, False),
        ("NormalizeObservation", {}, False, False),
        ("RescaleObservation", {"min_obs": 0, "max_obs": 1}, False, False),
    ],
)
def test_a_wrapper_that_changes_the_numbers_must_be_the_runs_too(
    collect, name, args, suits_offline, suits_replay
):
    data = collect(name, args)
    for fills_replay, suits in enumerate([suits_offline, suits_replay]):
        with nullcontext() if suits else pytest.raises(InputError, match=f"the wrapper {name}"):
            read(data, "Pendulum-v1", fills_replay=fills_replay)
    wrapped = Recipe("Pendulum-v1", wrappers=[{name: args}])
    assert len(read(data, wrapped, fills_replay=True).reward) == 1


def test_our_own_recordings_name_their_wrappers(swings, tmp_path):
    recipe = Recipe("Pendulum-v1", wrappers=[{"RescaleObservation": {"min_obs": 0, "max_obs": 1}}])
    policy = linear_policy(EnvFactory(recipe)(), recipe, trusted=True)
    stalwart.evaluate(policy, 1, save_episodes=tmp_path / "rescaled")
    assert len(read(tmp_path / "rescaled", recipe).reward) == 200
    with pytest.raises(InputError, match="under the wrapper RescaleObservation"):
        read(tmp_path / "rescaled", "Pendulum-v1")
    with pytest.raises(InputError, match="without the wrapper RescaleObservation"):
        read(swings, recipe)


def test_actions_that_a_wrapper_clipped_are_read_as_the_environment_took_them(collect):
    data = collect("ClipAction", {}, actions=[-7, 1, 2.5])
    assert read(data, "Pendulum-v1").action[:, 0].tolist() == [-1, 0.5, 1]


def test_another_environments_dataset_is_named(swings):
    with pytest.raises(InputError, match=r"does not fit CartPole-v1: it observes Box.*\(3,\)"):
        read(swings, "CartPole-v1")
    with pytest.raises(InputError, match=r"it acts in Box\(-2.0, 2.0.*not Box\(-1.0, 1.0"):
        read(swings, lambda: Strict(Box(-9, 9, (3,)), Box(-1, 1, (1,))))
    set_metadata(swings, env_spec=gymnasium.spec("Walker2d-v5").to_json())
    with pytest.raises(InputError, match="recorded on Walker2d-v5"):
        read(swings, "Pendulum-v1")


def test_a_missing_dataset_is_never_downloaded(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root"))
    with pytest.raises(InputError, match="`minari download mujoco/hopper/expert-v0`"):
        read("mujoco/hopper/expert-v0", Counter)
    with pytest.raises(InputError, match="is not a Minari dataset"):
        read(Path(__file__).parent, Counter)
    assert not list(tmp_path.iterdir())


def test_masks_must_allow_what_was_done(tmp_path):
    stalwart.evaluate(lambda _: 1, 1, env=Counter, save_episodes=tmp_path)
    assert read(tmp_path, Counter, masked=True).observation["mask"].all()
    with pytest.raises(InputError, match=r"action_mask.* is missing"):
        read(tmp_path, Counter, masked=True, fills_replay=True)
    with edited(tmp_path) as file:
        file["episode_0/infos/action_mask"] = [[1, 1], [0, 1], [0, 1], [0, 0]]
    following = read(tmp_path, Counter, masked=True).next_observation
    assert following["mask"].tolist() == [[0, 1], [0, 1], [1, 1]]
    with edited(tmp_path) as file:
        file["episode_0/infos/action_mask"][2] = [1, 0]
    with pytest.raises(InputError, match=r"row 2 is one that its mask forbids.*masks=false"):
        read(tmp_path, Counter, masked=True)
