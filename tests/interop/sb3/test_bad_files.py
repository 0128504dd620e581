import base64
import io
import json
import os
import pickle
import random
import struct
import zipfile

import cloudpickle
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import stalwart
from stalwart.interop.sb3 import archive
from stalwart.interop.sb3.pickles import as_array, read_pickle
from tests.support import sb3
from tests.support.sb3 import Call, named, pickled, serialized, tensor, zipped

MODEL = "ppo", Box(-1, 1, (3,)), Discrete(2), sb3.linear_actor_critic(3, 2)


def members(*options, **settings):
    return sb3.model_members(*MODEL, *options, **settings)


def with_weights(tensors):
    weights = {"a/data.pkl": pickled(tensors, 2), "a/data/0": bytes(16)}
    return zipped(members() | {"policy.pth": zipped(weights)})


@pytest.fixture
def load(tmp_path):
    def load(data, **options):
        (tmp_path / "model.zip").write_bytes(data)
        return stalwart.load(tmp_path / "model.zip", **options)

    return load


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_pickled_data_comes_back(protocol):
    arrays = [np.arange(6.0).reshape(2, 3).T, np.arange(3, dtype=">i2"), np.float32(1.5)]
    plain = {"a": [1, -(2**70), 0.5, None, True], "b": ((), ("é",), (b"x", 2, 3, 4))}
    read, *records = read_pickle(pickle.dumps([plain, *arrays], protocol), lambda _: False)
    assert read == plain
    assert [as_array(record).tolist() for record in records] == [a.tolist() for a in arrays]
    with pytest.raises(stalwart.InputError, match="other than numbers"):
        as_array(read_pickle(pickle.dumps(np.array([None]), protocol), lambda _: False))


def test_nothing_runs_wherever_it_hides(load, tmp_path):
    trap = Call(os.mkdir, str(tmp_path / "ran"))
    fields = ("policy_class", "policy_kwargs", "observation_space", "action_space")
    files = [zipped(members(**{field: serialized(trap)})) for field in fields]
    files += [with_weights(trap), zipped(members() | {"policy.pth": pickled(trap, 0)})]
    for data in files:
        with pytest.raises(stalwart.InputError, match=r"model\.zip: .*names \w+\.mkdir"):
            load(data)
    (tmp_path / "n.pkl").write_bytes(pickled(trap))
    with pytest.raises(stalwart.InputError, match=r"n\.pkl: .*names \w+\.mkdir"):
        load(zipped(members()), normalizer=tmp_path / "n.pkl")
    load(zipped(members(lr_schedule=serialized(trap))))  # Schedules are code, and are not read.
    assert not (tmp_path / "ran").exists()


def test_a_feature_extractor_from_the_users_script_is_named(load):
    class MyCNN:
        def forward(self, x): ...

    entry = serialized({}, features_extractor_class="<class '__main__.MyCNN'>")
    options = cloudpickle.dumps({"features_extractor_class": MyCNN})
    entry[":serialized:"] = base64.b64encode(options).decode()
    with pytest.raises(stalwart.InputError, match="custom feature extractor MyCNN"):
        load(zipped(members(policy_kwargs=entry)))


ARS = "sb3_contrib.ars.policies.ARSPolicy"
BAD_FILES = {
    "cut short": lambda: zipped(members())[:-40],
    "not a zip": lambda: b"",
    "no 'policy.pth'": lambda: zipped({"data": "{}"}),
    "other than deflate": lambda: zipped(members(), zipfile.ZIP_BZIP2),
    "damaged": lambda: zipped(members() | {"data": "[" * 100_000}),
    ARS: lambda: zipped(members(policy_class=serialized(named(ARS)))),
    "PReLU": lambda: zipped(members({"activation_fn": named("torch.nn.modules.activation.PReLU")})),
    "start at 0": lambda: zipped(members(action_space=serialized(Discrete(2, start=1)))),
    "does not fit": lambda: zipped(members(observation_space=serialized(Box(0, 1, (2,))))),
    "NaN": lambda: zipped(sb3.model_members(*MODEL[:3], MODEL[3] | {"value_net.bias": [np.nan]})),
    "huge empty": lambda: with_weights({"w": tensor("0", (0, 10**8), (0, 0))}),
    "the same name": lambda: zipped(members() | {"datA": ""}).replace(b"datA", b"data"),
    "strides": lambda: with_weights({"w": tensor("0", (5,), (1,))}),
    "weights inflate": lambda: with_weights({"w": tensor("0", (10**5, 10**5), (0, 0))}),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_by_its_cause(load, cause):
    with pytest.raises(stalwart.InputError, match=rf"model\.zip: .*{cause}"):
        load(BAD_FILES[cause]())


def test_a_zip_that_inflates_past_the_limit_is_not_opened(load):
    data = bytearray(zipped(members(), zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, archive.MAX_BYTES)
    with pytest.raises(stalwart.InputError, match="inflates past the limit of 500 MB"):
        load(data)


def test_damage_anywhere_is_an_input_error_or_harmless(load):
    rng, sound, refused = random.Random(0), members(), 0

    def damaged(data):
        data = bytearray(data)
        data[rng.randrange(len(data))] = rng.randrange(256)
        return bytes(data)

    inner = zipfile.ZipFile(io.BytesIO(sound["policy.pth"]))
    parts = {name: inner.read(name) for name in inner.namelist()}
    for _ in range(100):
        settings, field = (
            json.loads(sound["data"]),
            rng.choice(["observation_space", "action_space"]),
        )
        space = damaged(base64.b64decode(settings[field][":serialized:"]))
        settings[field][":serialized:"] = base64.b64encode(space).decode()
        weights = zipped(parts | {"archive/data.pkl": damaged(parts["archive/data.pkl"])})
        for data in (
            damaged(zipped(sound)),
            zipped(sound | {"data": json.dumps(settings)}),
            zipped(sound | {"policy.pth": weights}),
        ):
            try:
                load(data)
            except stalwart.InputError:
                refused += 1
    assert refused > 200
