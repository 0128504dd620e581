import os
import signal
import sys
from importlib.metadata import version

import pytest

from stalwart.cli.process import CACHE_BYTES
from tests.support.cli import Cli

# Tests compile for far longer than they compute, and these cut that time to a fifth. XLA aborts on
# a flag that it does not know. To test the optimised programs, set XLA_FLAGS to nothing.
_OLD_EMITTERS = " --xla_cpu_use_fusion_emitters=false" * version("jax").startswith("0.10.")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0" + _OLD_EMITTERS)
# Otherwise the first process to use a GPU would leave too little of it to the others.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Tests and commands share compiled programs, but not with the user's own cache."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(shared / "cache"))
        if jax := sys.modules.get("jax"):
            jax.config.update("jax_compilation_cache_dir", str(shared / "cache/stalwart"))
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
        yield


@pytest.fixture(scope="session", autouse=True)
def _private_signing_key(tmp_path_factory):
    """The runs that tests train are signed, but not with the user's own key."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture
def full_precision():
    """For maths that is held to float32's rounding. By default, a GPU's products are coarser."""
    import jax

    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture
def cli(tmp_path):
    """The `stalwart` command, working in `tmp_path`."""
    with Cli(tmp_path) as command:
        yield command
