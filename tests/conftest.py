import os

import pytest

from tests.support.cli import Cli


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Commands share compiled programs with each other, and never with the user's own cache."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(shared / "cache"))
        yield


@pytest.fixture
def cli(tmp_path):
    """The `stalwart` command, working in `tmp_path`."""
    with Cli(tmp_path) as command:
        yield command
