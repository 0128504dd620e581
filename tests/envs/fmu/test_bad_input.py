"""Files that are not usable FMUs, and subclasses that misname things."""

import re
import sys
import zipfile
from pathlib import Path

import pytest

from stalwart.envs.fmu import archive
from stalwart.errors import InputError
from stalwart.extend import FmuEnv
from tests.support.fmus import members, tank, write

XML = "modelDescription.xml"


def refused(message):
    return pytest.raises(InputError, match=re.escape(message))


def rewritten(files, old, new):
    assert old in files[XML]
    return files | {XML: files[XML].replace(old, new)}


def test_another_platform_is_named_with_ours(tmp_path, version):
    from fmpy import platform, platform_tuple

    others = {"binaries/win32/Tank.dll": "", "binaries/x86-plan9/Tank.so": ""}
    ours = platform if version == 2 else platform_tuple
    with refused(f"has binaries for win32, x86-plan9, and this machine needs {ours}. Export"):
        tank(write(tmp_path / "a.fmu", {XML: members(version)[XML], **others}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: {XML: f[XML], "sources/all.c": ""}, "build its sources with `fmpy compile`"),
        (lambda f: rewritten(f, "<CoSimulation", "<ModelExchange"), "only for Model Exchange"),
        (lambda f: rewritten(f, 'Identifier="Tank"', 'Identifier="../x"'), "lacks its library"),
        (lambda f: rewritten(f, "</ModelVariables>", ""), f"its {XML} cannot be read"),
        (lambda f: rewritten(f, 'stopTime="5"', 'stopTime="5,5"'), "'5,5'"),
        (lambda f: rewritten(f, 'stopTime="5"', ""), "no stop time, so set duration"),
        (lambda f: rewritten(f, 'min="-10"', 'min="low"'), "describes u wrongly"),
        (lambda f: dict.fromkeys(f, "text") | {XML: f[XML]}, "cannot be loaded"),
        (lambda f: {f"tank/{k}": v for k, v in f.items()}, "Zip the contents of its folder"),
        (lambda f: f | {f"{XML}/x": ""}, "is both a file and a folder"),
        *(
            (lambda f, name=name: f | {name: ""}, "would be written outside its folder")
            for name in ("../x", "resources/../../x", "/x", "..\\x", "C:/x")
        ),
    ],
)
def test_an_unusable_fmu_is_refused(tmp_path, unpacked, version, change, message):
    here, file = Path.cwd(), write(tmp_path / "a.fmu", change(members(version)))
    with refused(message):
        tank(file)
    assert (unpacked(), Path.cwd(), list(tmp_path.rglob("x"))) == ([], here, [])


def test_fmi_1_is_refused(tmp_path):
    pytest.importorskip("fmpy")
    xml = """<fmiModelDescription fmiVersion="1.0" modelIdentifier="a" numberOfContinuousStates="0">
    <ModelVariables/><Implementation/></fmiModelDescription>"""
    with refused("it follows FMI 1. Export it for Co-Simulation, in FMI 2 or 3"):
        tank(write(tmp_path / "a.fmu", {XML: xml}))


def test_a_file_that_is_absent_or_no_zip_is_refused(fmi3):
    with refused("Did you mean 'tank.fmu'?"):
        tank(fmi3.with_name("Tank1.fmu"))
    with refused("whose name ends in .fmu"):
        tank(fmi3.with_suffix(".slx"))
    whole = fmi3.read_bytes()
    for contents in (b"", b"text", whole[:-100], whole[:2000] + bytes(50) + whole[2050:]):
        fmi3.write_bytes(contents)
        with refused("it is not a zip file, or is damaged"):
            tank(fmi3)


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_DESCRIPTION_BYTES", "MOST_MEMBERS"])
def test_a_bomb_is_refused_before_it_is_unpacked(fmi3, monkeypatch, limit):
    monkeypatch.setattr(archive, limit, 1)
    monkeypatch.delattr(archive, "Folder")
    with pytest.raises(InputError, match=r"more than|larger than"):
        tank(fmi3)


def test_other_bombs_are_refused(tmp_path):
    files = members(3)
    with refused("a method other than deflate"):
        tank(write(tmp_path / "a.fmu", files, zipfile.ZIP_BZIP2))
    entities = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(10))
    laughing = rewritten(files, "?>", f'?><!DOCTYPE a [<!ENTITY e0 "ha">{entities}]>')
    with refused("cannot be read"):
        tank(
            write(tmp_path / "b.fmu", rewritten(laughing, 'modelName="Tank"', 'modelName="&e10;"'))
        )
    wide = rewritten(files, '<Dimension start="2"/>', f'<Dimension start="{10**12}"/>')
    with refused("at most 1,000,000 elements"):
        tank(write(tmp_path / "c.fmu", wide), outputs=["y"])


def test_an_fmu_as_windows_tools_save_it_is_read(tmp_path, version):
    files = {name.replace("/", "\\"): data for name, data in members(version).items()}
    files[XML] = files[XML].replace("UTF-8", "UTF-16").replace("\n", "\r\n").encode("utf-16")
    env = tank(write(tmp_path / "Résultat 1.FMU", files | {"resources\\": ""}))
    assert env.reset()[0] == [0]


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"outputs": ["tank.t"]}, "Unknown variable of tank.fmu: 'tank.t'. Did you mean 'tank.T'?"),
        ({"inputs": {"loads": (0, 1)}}, "Did you mean 'load'?"),
        ({"parameters": {"gian": 1}}, "Did you mean 'gain'?"),
        ({"info": ["rates"]}, "Did you mean 'rate'?"),
        ({"outputs": ["eror"], "derive": lambda *_: {"error": 1}}, "Did you mean 'error'?"),
        ({"disturb": lambda *_: {"loads": 1}}, "Did you mean 'load'?"),
        ({"reward": lambda _, values: values["T.tank"]}, "Unknown variable 'T.tank'"),
        ({"inputs": {"sum": (0, 1)}}, "since it is an output. Inputs and tunable parameters can"),
        ({"inputs": {"stop_at": (0, 1)}}, "a fixed parameter"),
        ({"parameters": {"rate": 1}}, "rate cannot be set: it is a calculated parameter"),
        ({"parameters": {"n": 3}}, "structural parameter"),
        ({"start": lambda _: {"sum": 1}}, "sum cannot be set: it is an output"),
        ({"start": lambda _: [1]}, "start() should map names to values"),
        ({"disturb": lambda *_: {"u": 1}}, "also in inputs"),
        ({"disturb": lambda *_: {"load": float("nan")}}, "load takes a finite number, not nan"),
        ({"derive": lambda *_: {"sum": 1}}, "is a variable already"),
        ({"outputs": ["z"], "derive": lambda *_: {"z": [1, 2]}}, "z must be one number"),
        ({"inputs": ["u"]}, "inputs should give each name its range"),
        ({"inputs": {"u": (1, -1)}}, "The range of u should be (low, high)"),
        ({"inputs": {"u": 1}}, "The range of u should be (low, high)"),
        ({"inputs": {"u": (0, 11)}}, "u takes a finite number from -10 up to 10, not 11"),
        ({"inputs": {"load": (0, float("inf"))}}, "load takes a finite number"),
        ({"inputs": {"small": (0, 128)}}, "a whole number from -128 up to 127"),
        ({"inputs": {"mode": (1, 4)}}, "mode takes one of 1, 2, 4, not 3"),
        ({"inputs": {"v": (0, 1), "v[1]": (0, 1)}}, "inputs names v[1] twice"),
        ({"outputs": ["y[0]"]}, "run from y[1] to y[2]"),
        ({"outputs": "tank.T"}, "outputs should list names"),
        ({"outputs": []}, "outputs is empty"),
        ({"parameters": {"gear": 0.5}}, "gear takes a whole number"),
        ({"parameters": {"A": [1, 2, 3]}}, "A has the shape (2, 2), not (3,)"),
        ({"step_size": 0}, "step_size should be a positive number"),
        ({"step_size": None}, "Tank must set step_size"),
        ({"duration": "10"}, "duration should be a positive number"),
        ({"reward": FmuEnv.reward}, "Tank must define reward"),
    ],
)
def test_a_mistake_in_a_subclass_is_named(fmi3, attributes, message):
    def play():
        env = tank(fmi3, **attributes)
        env.reset()
        env.step([0])

    with refused(message):
        play()


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fmpy", None)
    with refused("An FMU needs the fmu extra"):
        tank(write(tmp_path / "a.fmu", {}))
