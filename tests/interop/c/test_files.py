"""The files themselves: their names, their words, their self-test, and when they are written."""

import hashlib
import random
import re
import select
import shlex
import shutil
import socket
import subprocess
import sys
import unicodedata
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import stalwart
from stalwart import files
from stalwart.interop.c import checking, exporting, text
from stalwart.policy.layers import Activation, Custom, Dense, Network
from stalwart.policy.task import Recipe
from tests.support.c_programs import STRICT, needs, needs_gcc, run
from tests.support.disk import room_for
from tests.support.onnx_graphs import env_of
from tests.support.policies import linear_policy

STORED = Path(__file__).parents[2] / "stored/format-1"
PIECES = [
    *("*/", "/*", "//", "*", "/", "??/", "??", "?", "\\", "\\\n", "\n", "\r", "\0", '"', "'", " "),
    *("\u202e", "\u2066", "\u2028", "\x85", "\ud800", "θ", "é", "温", "$name", "${", "_", "__"),
    *("#error broken\n", "int", "1", "a", "A", "a_1", "OBSERVATIONS", "*\\\n/", "x" * 500),
]


@pytest.fixture
def pole():
    return linear_policy(gymnasium.make("CartPole-v1"), Recipe("CartPole-v1"))


@pytest.fixture
def no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nowhere"))
    monkeypatch.delenv("CC", raising=False)


def nasty(rng):
    return "".join(rng.choices(PIECES, k=rng.randint(1, 6)))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_no_text_leaves_its_comment_or_its_identifier():
    rng = random.Random(0)
    for _ in range(3000):
        given = nasty(rng)
        assert re.fullmatch("([A-Za-z0-9]+(_[A-Za-z0-9]+)*)?", text.word(given))
        assert not re.search(r"\*/|/\*|\?\?|\\", shown := text.comment(given))
        assert not {unicodedata.category(c) for c in shown} & {"Cc", "Cf", "Cs", "Zl", "Zp"}


@needs("gcc", "g++")
def test_any_names_give_a_header_that_compiles_to_nothing_but_indices(tmp_path):
    rng = random.Random(0)
    keys = [*{nasty(rng): 0 for _ in range(300)}, "a b", "a-b", "A_B", "a_b_1", ""]
    sees = Dict({key: Box(0, 1, (1,)) for key in keys})
    does = Dict({key: Discrete(2) for key in keys[-60:]})
    everything = "".join(PIECES[:-1])
    recipe = Recipe(everything, {everything: everything}, None, [{key: {key: key}} for key in keys])
    policy = replace(linear_policy(env_of(sees, does), recipe), agent=everything)
    with pytest.warns(UserWarning, match="could not be asked"):
        stalwart.export(policy, tmp_path / "p.c")

    run(f"gcc {STRICT} -Wbidi-chars=any -fsyntax-only p.c", tmp_path)
    run("g++ -std=c++11 -Wall -Wextra -Werror -fsyntax-only -DP_SELF_TEST -x c++ p.c", tmp_path)
    enums = re.findall(r"enum \{(.*?)\};", run("gcc -std=c99 -E -P p.h", tmp_path), re.DOTALL)
    for enum, size in zip(enums, (len(sees), len(does)), strict=True):
        entries = [re.fullmatch(r"\s*P_\w{1,280} = (\d+)\s*", each) for each in enum.split(",")]
        assert [int(entry[1]) for entry in entries] == list(range(size))


@needs_gcc
def test_no_identifier_belongs_to_another_feature_than_it_seems_to(tmp_path):
    long = "vehicle.powertrain.engine.cylinderBank.temperature"
    spelled = "VEHICLE_POWERTRAIN_ENGINE_CYLINDERBANK_TEMPERATURE"
    expected = {
        "t": "T_AT_0",
        "T": "T_AT_1_AT_1",
        "T_1": "T_1",
        "t at 1": "T_AT_1",
        "%": "AT_4",
        "ẋ": "X_AT_5",
        "x": "X_AT_6",
        f"{long}[2]": f"{spelled}_2",
        long: spelled,
    }
    policy = linear_policy(env_of(Box(0, 1, (len(expected),)), Discrete(2)))
    stalwart.export(policy, tmp_path / "p.c", names=list(expected))
    found = re.findall(r"P_OBS_(\w+) = (\d+)", (tmp_path / "p.h").read_text(encoding="utf-8"))
    assert found == [(name, str(index)) for index, name in enumerate(expected.values())]


@needs_gcc
def test_names_are_not_laid_over_keys_in_an_order_that_their_author_may_not_have_meant(tmp_path):
    def entries(keys, **options):
        space = Dict(all=Dict([(key, Discrete(2)) for key in keys]))
        plant = env_of(space, space)
        plant.metadata = {"observation_names": ["x", "y"], "action_names": ["u", "v"]}
        stalwart.export(linear_policy(plant), tmp_path / "p.c", env=plant, **options)
        return re.findall(r"P_(\w+) = \d,? +/\* (.*)whole", (tmp_path / "p.h").read_text())

    assert entries("ab")[::3] == [
        ("OBS_X", "x: under the key all.a, "),
        ("ACTION_V", "v: under the key all.b, "),
    ]
    assert entries("ba")[::3] == [("OBS_ALL_A", "all.a: "), ("ACTION_ALL_B", "action.all.b: ")]
    assert entries("ba", names="b,a")[0] == ("OBS_B", "b: under the key all.a, ")


@needs_gcc
def test_no_file_name_makes_a_public_name_that_is_cut_short_or_already_in_use(tmp_path, pole):
    stem = "a_rather_long_name_for_the_coolant_valve_controller_seed_1"
    stalwart.export(pole, tmp_path / f"{stem}.c")
    assert f"int {stem}_act(" in (tmp_path / f"{stem}.h").read_text()
    words = set(re.findall(r"\w+", "".join(path.read_text() for path in tmp_path.iterdir())))
    public = {word for word in words if word.lower().startswith(f"{stem}_")}
    endings = tuple(word[len(stem) :] for word in public)
    assert "_MEMORY" in endings
    assert not [word for word in words - public if word.endswith(endings)]


def test_every_float_survives_as_text():
    bits = np.random.default_rng(0).integers(2**32, size=20_000, dtype=np.uint32)
    values = np.append(bits.view(np.float32), np.float32([0, -0.0, 1, 1e16, 1e-45, 3.4028235e38]))
    values = values[np.isfinite(values)]
    words = re.findall(r"(\S+)f,", text.initializer(values))
    assert all(re.search("[.e]", word) for word in words)  # `1f` is not C.
    assert np.array(words, np.float32).tobytes() == values.tobytes()


@needs("gcc", "g++")
def test_policies_of_any_file_names_link_into_one_program_of_c_plus_plus(tmp_path, pole):
    for name in ("int", "2 pole-v1.x", "θ"):
        stalwart.export(pole, tmp_path / f"{name}.c")
    sources = [path.name for path in tmp_path.glob("*.c")]
    subprocess.run(["gcc", *STRICT.split(), "-c", *sources], cwd=tmp_path, check=True)
    (tmp_path / "main.cpp").write_text(
        '#include "int.h"\n#include "2 pole-v1.x.h"\n#include "θ.h"\n'
        "int main() { float x[INT_OBSERVATIONS] = {}, a; x[THETA_OBS_POLE_ANGLE] = 1;\n"
        "return int_act(x, 0, 0, &a) | policy_2_pole_v1_x_act(x, 0, 0, &a)\n"
        "| theta_act(x, 0, 0, &a); }",
        encoding="utf-8",
    )
    objects = [path.name for path in tmp_path.glob("*.o")]
    subprocess.run(["g++", "-Wall", "-Werror", "main.cpp", *objects], cwd=tmp_path, check=True)
    run("./a.out", tmp_path)


@pytest.mark.parametrize(
    "name", ['a"b.c', "a\nb.c", "a??=.c", "a\\b.c", "a\u202e.c", "math.c", "p.h"]
)
def test_a_file_name_that_c_cannot_include_is_refused(tmp_path, pole, name):
    with pytest.raises(stalwart.InputError, match=r"#include|C's own header|\.onnx or \.c"):
        stalwart.export(pole, tmp_path / name)
    assert contents(tmp_path) == {}


@needs_gcc
def test_the_header_says_what_the_caller_must_know(tmp_path, pole):
    stalwart.export(pole, tmp_path / "pole.c")
    header, source = (tmp_path / "pole.h").read_text(), (tmp_path / "pole.c").read_text()
    assert re.search(r"POLE_OBS_CART_POSITION = 0, +/\* cart position: -4.8 to 4.8 \*/", header)
    assert "mask[0] to [1]: action[0] = 0 to 1" in header
    assert re.findall("#include (.*)", header + source) == ["<stdint.h>", '"pole.h"', "<math.h>"]
    assert not re.search("lstm|convolve|tanh|rescale", source)

    wrappers = [{"FrameStackObservation": {"stack_size": 1}}]
    recipe = Recipe("/home/ann/plant.py:Plant", {"api_key": "hunter22"}, wrappers=wrappers)
    stalwart.export(replace(pole, recipe=recipe), tmp_path / "pole.c", names="x,v,θ,ω")
    header = (tmp_path / "pole.h").read_text(encoding="utf-8")
    assert re.search(r"POLE_OBS_THETA = 2, +/\* θ: ", header)
    assert '- FrameStackObservation {"stack_size": 1}' in header
    assert not re.search("hunter22|ann", header)


@needs_gcc
def test_an_environment_names_its_actions_and_a_simulator_is_not_called_unasked(tmp_path, pole):
    plant = env_of(pole.observation_space, pole.action_space)
    plant.metadata = {"observation_names": list("abcd"), "action_names": ["push"]}
    stalwart.export(pole, tmp_path / "p.c", env=plant)
    assert re.search("P_OBS_D = 3.*P_ACTION_PUSH = 0", (tmp_path / "p.h").read_text(), re.DOTALL)

    with socket.create_server(("127.0.0.1", 0)) as server:
        recipe = Recipe(f"tcp://127.0.0.1:{server.getsockname()[1]}?timeout=1")
        with pytest.warns(UserWarning, match="does not connect unasked"):
            stalwart.export(replace(pole, recipe=recipe), tmp_path / "p.c", trust=True)
        assert select.select([server], [], [], 0)[0] == []
    assert "P_OBS_3 = 3" in (tmp_path / "p.h").read_text()


@needs_gcc
@pytest.mark.parametrize("trust", [False, True])
@pytest.mark.parametrize("end", ["raise SystemExit(0)", "import no_such_module", "1 / 0"])
def test_an_environment_needs_trust_and_may_fail(tmp_path, pole, end, trust):
    (plant := tmp_path / "plant.py").write_text(f"open(__file__ + '.ran', 'w').close()\n{end}\n")
    stalwart.save(replace(pole, recipe=Recipe(f"{plant}:Plant")), tmp_path / "p.safetensors")
    with pytest.warns(UserWarning, match="could not be asked"):
        assert stalwart.export(tmp_path / "p.safetensors", tmp_path / "p.c", trust=trust) < 1e-5
    assert (tmp_path / "plant.py.ran").exists() == trust


@needs_gcc
def test_the_self_test_notices_any_changed_constant_and_changed_code(tmp_path, pole):
    idle = Dense(np.float32(np.eye(4, 2)), np.float32([0, -1e6]))  # Its second unit never fires.
    layers = idle, Activation("relu"), Dense(np.float32([[1, -1], [7, 8]]), np.zeros(2, np.float32))
    stalwart.export(replace(pole, network=Network(layers=layers)), tmp_path / "p.c")
    source = (tmp_path / "p.c").read_text()
    changes = [
        ("7.0f", "7.0f", 0),
        ("7.0f", "7.0000005f", 1),
        ("== 0x7F800000u", "== 1u", 2),
        ("x[i] > 0.0f ? x[i] : 0.0f", "x[i] > 0.0f ? 1.01f * x[i] : 0.0f", 3),
        ("scores[k] > scores[best]", "scores[k] < scores[best]", 3),
    ]
    for old, new, status in changes:
        assert old in source
        (tmp_path / "p.c").write_text(source.replace(old, new, 1))
        run("gcc -DP_SELF_TEST_MAIN p.c -lm", tmp_path)
        assert subprocess.run([tmp_path / "a.out"]).returncode == status


@needs_gcc
def test_a_header_of_another_export_does_not_compile(tmp_path, pole):
    stalwart.export(pole, tmp_path / "p.c")
    header = (tmp_path / "p.h").read_bytes()
    stalwart.export(STORED / "rainbow", tmp_path / "p.c")
    (tmp_path / "p.h").write_bytes(header)
    with pytest.raises(AssertionError, match="different exports"):
        run("gcc -fsyntax-only p.c", tmp_path)


@needs_gcc
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("+ bias[i]", "+ bias[i] + 0.01f", "output differs"),
        ("(!mask || mask[k])", "1", "choice differs"),
        ("+ bias[i]", "+", "Compiling"),
        ("bit < 32", "bit < 31", "fails its self-test"),
    ],
)
def test_c_that_differs_is_not_written(tmp_path, pole, monkeypatch, old, new, message):
    def template(*args, real=text.template, **values):
        return real(*args, **values).replace(old, new)

    monkeypatch.setattr(text, "template", template)
    with pytest.raises(stalwart.RunError, match=message):
        stalwart.export(pole, tmp_path / "p.c")
    assert contents(tmp_path) == {}


@needs_gcc
def test_a_small_action_is_checked_beside_a_large_one(tmp_path, monkeypatch):
    def template(*args, real=text.template, **values):
        return real(*args, **values).replace("centre[i] + ", "(i ? centre[i] : 0.0f) + ")

    monkeypatch.setattr(text, "template", template)
    does = Box(np.float32([0, 0]), np.float32([1e-5, 1e3]))
    with pytest.raises(stalwart.RunError, match="action differs"):
        stalwart.export(linear_policy(env_of(Box(-1, 1), does)), tmp_path / "p.c")


@needs_gcc
@pytest.mark.parametrize(
    ("low", "width", "dtype", "is_refused"),
    [
        (2.4e9, 200, np.float64, True),
        (-1e6, 1, np.float64, True),
        (2**30, 500, np.int64, True),
        (299.9, 0.2, np.float64, False),
        (2.4e9, 0, np.float64, False),
        (2.4e9, 512, np.float32, False),
        (10**6, 3, np.int32, False),
    ],
)
def test_an_action_that_floats_cannot_resolve_is_refused(tmp_path, low, width, dtype, is_refused):
    policy = linear_policy(env_of(Box(-1, 1), Box(low, low + width, (1,), dtype)))
    with pytest.raises(stalwart.InputError, match="apart") if is_refused else nullcontext():
        stalwart.export(policy, tmp_path / "p.c")
    assert bool(contents(tmp_path)) != is_refused


@pytest.mark.parametrize("name", ["p.c", "p.h"])
def test_a_file_of_the_users_own_is_not_replaced(tmp_path, pole, name):
    (tmp_path / name).write_text("int pole;\n")
    with pytest.raises(stalwart.InputError, match=f"{name} already exists"):
        stalwart.export(pole, tmp_path / "p.c")
    assert contents(tmp_path) == {name: b"int pole;\n"}


@pytest.mark.parametrize("before", [{}, {"p.c": b"old source", "p.h": b"old header"}])
def test_files_are_written_together_or_not_at_all(tmp_path, monkeypatch, before):
    def refuse_headers(scratch, path):
        if path.suffix == ".h":
            raise PermissionError(13, "In use")
        scratch.replace(path)

    files.write_together({tmp_path / name: data for name, data in before.items()})
    new = {tmp_path / "p.c": b"new", tmp_path / "p.h": b"new" * 100}
    with room_for(100), pytest.raises(stalwart.RunError, match=r"p\.h"):
        files.write_together(new)
    assert contents(tmp_path) == before
    monkeypatch.setattr(files, "_replace", refuse_headers)
    with pytest.raises(stalwart.RunError, match=r"p\.h: In use"):
        files.write_together(new)
    assert contents(tmp_path) == before


def test_what_cannot_be_exported_says_why(tmp_path, pole, monkeypatch):
    far = linear_policy(env_of(Box(0, 1), Discrete(2, start=2**24)))
    broken = Dense(np.full((4, 2), np.nan, np.float32), np.zeros(2, np.float32))
    for policy, options, message in [
        (replace(pole, network=Network(layers=(Custom((), 4, 2),))), {}, "network of your own"),
        (lambda observation: 0, {}, "plain controller"),
        ("pid.py:PID", {"env": "CartPole-v1"}, "plain controller"),
        (far, {}, "skip whole numbers"),
        (replace(pole, network=Network(layers=(broken,))), {}, "NaN"),
        (pole, {"names": "a,b"}, "2 names"),
        (pole, {"env": "Acrobot-v1"}, "observation space"),
    ]:
        with pytest.raises(stalwart.InputError, match=message):
            stalwart.export(policy, tmp_path / "p.c", **options)
    monkeypatch.setattr(exporting, "MOST_WEIGHTS", 9)
    with pytest.raises(stalwart.InputError, match="10 weights"):
        stalwart.export(pole, tmp_path / "p.c")
    assert contents(tmp_path) == {}


@pytest.mark.usefixtures("no_compiler")
def test_without_a_compiler_or_onnx_it_is_written_and_said_to_be_unchecked(cli, pole, monkeypatch):
    for module in ("onnx", "onnxruntime", "stalwart.interop.onnx.checking"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.warns(UserWarning, match="not checked"):
        assert stalwart.export(pole, cli.folder / "p.c") is None
    with pytest.warns(UserWarning, match="not checked"):
        assert "not checked" in cli.here("export", STORED / "sac", "p.c").out
    assert sorted(contents(cli.folder)) == ["p.c", "p.h"]


@pytest.mark.usefixtures("no_compiler")
@pytest.mark.parametrize("code", ["import time; time.sleep(9999)", "exit(1)", "exit(0)"])
def test_a_compiler_that_hangs_or_makes_nothing_is_passed_over(tmp_path, pole, monkeypatch, code):
    monkeypatch.setenv("CC", shlex.join([sys.executable, "-c", code]))
    monkeypatch.setattr(checking, "_SECONDS_OF_TRIAL", 0.5)
    with pytest.warns(UserWarning, match="not checked"):
        assert stalwart.export(pole, tmp_path / "p.c") is None


@needs("gcc", "arm-none-eabi-gcc")
def test_a_compiler_for_the_target_in_cc_is_passed_over(tmp_path, pole, monkeypatch):
    monkeypatch.setenv("CC", "arm-none-eabi-gcc --specs=nosys.specs")
    assert stalwart.export(pole, tmp_path / "p.c") < 1e-5


@needs_gcc
def test_the_command_repeats_itself_and_gives_the_hash_of_an_audit(cli):
    said = cli.here("export", STORED / "sac", "out/p.c", "--json").json
    first, file = contents(cli.folder / "out"), STORED / "sac/policy.safetensors"
    assert (said["out"], said["header"]) == ("out/p.c", str(Path("out/p.h")))
    assert said["sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()
    assert f'P_SHA256 "{said["sha256"]}"'.encode() in first["p.h"]
    assert re.search(
        f"matches.*Flash: {said['flash']} .*RAM: {said['ram']} .*Multiplications: 20 ",
        cli.here("export", STORED / "sac", "out/p.c").out,
        re.DOTALL,
    )
    assert contents(cli.folder / "out") == first


@needs_gcc
def test_a_folder_of_seeds_gives_an_export_for_each_run(cli):
    for seed, agent in enumerate(("sac", "td3")):
        shutil.copytree(STORED / agent, cli.folder / f"runs/seed-{seed}")
    said = cli.here("export", "runs", "out/p.c", "--json").json
    names = [(Path(run["run"]).name, Path(run["out"]).name) for run in said["runs"]]
    assert names == [("seed-0", "p_seed_0.c"), ("seed-1", "p_seed_1.c")]
    assert said["difference"] == max(run["difference"] for run in said["runs"])
    assert b"TD3" in (written := contents(cli.folder / "out"))["p_seed_1.h"]
    assert len(written) == 4
