"""FMUs built from `tank.c`, in which dT/dt = (gain·u + on + load − T) / tau."""

import re
import shutil
import subprocess
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import pytest

from stalwart.extend import FmuEnv

_FIXED = 'causality="parameter" variability="fixed"'
_TUNABLE = 'causality="parameter" variability="tunable"'
_INPUT, _CHOICE = 'causality="input"', 'causality="input" variability="discrete"'
_OUTPUT = 'causality="output"'
# In the order of their references: the name, the type, the role, and the type's attributes.
_VARIABLES = [
    ("u", "Real", _INPUT, 'start="0" min="-10" max="10"'),
    ("load", "Real", _INPUT, 'start="0"'),
    ("tank.T", "Real", f'{_OUTPUT} initial="exact"', 'start="0"'),
    ("der(tank.T)", "Real", "", ""),
    ("tank.wall[1].tau", "Real", _FIXED, 'start="2" min="0.01"'),
    ("gain", "Real", _TUNABLE, 'start="1"'),
    ("rate", "Real", 'causality="calculatedParameter" variability="fixed"', ""),
    ("on", "Boolean", _CHOICE, 'start="false"'),
    ("gear", "Integer", _CHOICE, 'start="0"'),
    ("mode", "Enumeration", _CHOICE, 'start="1" declaredType="Mode"'),
    ("sum", "Real", _OUTPUT, ""),
    ("stop_at", "Real", _FIXED, 'start="1e9"'),
    ("fail_at", "Real", _FIXED, 'start="1e9"'),
    ("fail_with", "Integer", _FIXED, 'start="3"'),
    *((name, "Real", "", "") for name in ("clock", "states", "instances", "made")),
    ("hot", "Boolean", f'{_OUTPUT} variability="discrete"', ""),
]
_ONLY_IN_FMI3 = f"""
<Int8 name="small" valueReference="19" {_INPUT} start="0"/>
<UInt64 name="large" valueReference="20" {_INPUT} start="0"/>
<Float32 name="narrow" valueReference="21" {_INPUT} start="0"/>
<UInt64 name="n" valueReference="99" causality="structuralParameter" start="2"/>
<Float64 name="A" valueReference="22" {_TUNABLE} start="1 0 0 1">
  <Dimension valueReference="99"/><Dimension start="2"/></Float64>
<Float64 name="v" valueReference="26" {_INPUT} start="0"><Dimension start="2"/></Float64>
<Float64 name="y" valueReference="28" {_OUTPUT}><Dimension start="2"/></Float64>
"""
_ITEMS = "".join(f'<Item name="m{value}" value="{value}"/>' for value in (1, 2, 4))

PLANT = """
from stalwart.extend import FmuEnv

class Tank(FmuEnv):
    file = "tank.fmu"
    inputs = {"u": (-2, 2)}
    outputs = ["tank.T", "der(tank.T)"]
    info = ["rate"]
    step_size = 0.5

    def start(self):
        return {"tank.T": self.np_random.uniform(-1, 1)}

    def disturb(self, time):
        return {"load": self.np_random.normal(0, 0.1)}

    def reward(self, values):
        return -((values["tank.T"] - 1) ** 2)

def full(observation):
    return [2.0]
"""


def members(version=2, *, saves=True, serializes=True, is_single=False):
    """The files of an FMU, by their paths."""
    fmpy = pytest.importorskip("fmpy")
    state = "FMUstate" if version == 2 else "FMUState"
    flags = {
        f"canGetAndSet{state}": saves,
        f"canSerialize{state}": saves and serializes,
        "canBeInstantiatedOnlyOncePerProcess": is_single,
    }
    platform = fmpy.platform if version == 2 else fmpy.platform_tuple
    return {
        "modelDescription.xml": _description(version, flags),
        f"binaries/{platform}/Tank{fmpy.sharedLibraryExtension}": _library(version, is_single),
    }


def write(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return path


def write_plant(folder, version=2, **options):
    """`plant.py` beside its FMU. Returns the environment's id."""
    folder.mkdir(exist_ok=True)
    write(folder / "tank.fmu", members(version, **options))
    (folder / "plant.py").write_text(PLANT)
    return f"{folder / 'plant.py'}:Tank"


def tank(file, **attributes):
    """An environment on that file, whose class has these attributes."""
    usual = {
        "file": file,
        "inputs": {"u": (-2, 2)},
        "outputs": ["tank.T"],
        "step_size": 0.5,
        "reward": lambda self, values: values["tank.T"],
    }
    return type("Tank", (FmuEnv,), usual | attributes)()


def _description(version, flags):
    if version == 2:
        row = '<ScalarVariable name="{0}" valueReference="{4}" {2}><{1} {3}/></ScalarVariable>'
        token, kinds, others = "guid", {}, ""
        mode = f'<SimpleType name="Mode"><Enumeration>{_ITEMS}</Enumeration></SimpleType>'
    else:
        row = '<{1} name="{0}" valueReference="{4}" {2} {3}/>'
        token, others = "instantiationToken", _ONLY_IN_FMI3
        kinds = {"Real": "Float64", "Integer": "Int32"}
        mode = f'<EnumerationType name="Mode">{_ITEMS}</EnumerationType>'
    rows = (
        row.format(name, kinds.get(kind, kind), *rest, reference)
        for reference, (name, kind, *rest) in enumerate(_VARIABLES)
    )
    abilities = " ".join(f'{name}="{str(flag).lower()}"' for name, flag in flags.items())
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="{version}.0" modelName="Tank" {token}="1">
<CoSimulation modelIdentifier="Tank" {abilities}/>
<TypeDefinitions>{mode}</TypeDefinitions>
<LogCategories><Category name="logAll"/><Category name="logStatusError"/></LogCategories>
<DefaultExperiment startTime="0" stopTime="5"/>
<ModelVariables>{"".join(rows)}{others}</ModelVariables>
<ModelStructure/>
</fmiModelDescription>
"""


@cache
def _library(version, is_single):
    if not shutil.which("cc"):
        pytest.skip("building an FMU needs a C compiler")
    headers = Path(pytest.importorskip("fmpy").__file__).parent / "c-code"
    # The standard wants every function to exist. Those that the tank lacks return an error.
    declared = (headers / f"fmi{version}Functions.h").read_text()
    names = re.findall(r"#define (fmi\d\w+) +fmi\dFullName", declared)
    with tempfile.TemporaryDirectory() as folder:
        rest, library = Path(folder, "rest.c"), Path(folder, "library")
        rest.write_text("".join(f"__attribute__((weak)) int {n}() {{return 3;}}\n" for n in names))
        flags = f"-DFMI={version}", f"-DSINGLE={is_single:d}", f"-I{headers}", "-shared", "-fPIC"
        sources = Path(__file__).with_name("tank.c"), rest
        subprocess.run(["cc", *flags, *sources, "-o", library, "-lm", "-pthread"], check=True)
        return library.read_bytes()
