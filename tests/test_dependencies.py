"""What stalwart needs of other packages. `make test-lowest` tries the lower bounds."""

import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support.cli import REPOSITORY, finish

FAILING = {
    "equinox": "0.13.0",  # It cannot be imported with this JAX.
    "gymnasium": "1.3.0",  # Vectors of one environment share their `autoreset_mode`.
    "onnxruntime": "1.21.1",  # Its optimiser breaks the graph of a policy with memory and masks.
}


@pytest.mark.parametrize(("name", "version"), FAILING.items())
def test_a_version_that_fails_cannot_be_installed(name, version):
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    declared = map(Requirement, project["dependencies"] + project["optional-dependencies"]["onnx"])
    (requirement,) = [each for each in declared if each.name == name]
    assert version not in requirement.specifier


@pytest.mark.parametrize("first", ["stalwart", "gymnasium", "stalwart.envs"])
def test_the_hypercube_is_registered_once_in_any_order_of_imports(cli, first):
    program = f"import {first}, stalwart, gymnasium; gymnasium.make('stalwart/Hypercube-v0')"
    assert finish(cli.python("-W", "error::UserWarning", "-c", program)).status == 0
