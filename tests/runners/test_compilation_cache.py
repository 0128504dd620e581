import zlib

import pytest
import zstandard

from tests.support.cli import finish
from tests.support.runs import arguments, weights

COMPILE = "import jax, sys; jax.jit(lambda x: x + int(sys.argv[1]))(1)"
AS_A_COMMAND = "from stalwart.cli.process import tune_process; tune_process(); " + COMPILE


@pytest.mark.parametrize("name", ["own", "cache/stalwart"])
def test_programs_and_commands_share_a_cache_that_mends_itself(cli, tmp_path, name):
    folder = tmp_path / name
    env = {
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "JAX_COMPILATION_CACHE_DIR": str(folder),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    assert finish(cli.python("-c", COMPILE, 1, env=env)) == (0, "", "")
    assert finish(cli.python("-c", AS_A_COMMAND, 2, env=env)) == (0, "", "")
    halves = {path: path.stat().st_size // 2 for path in folder.glob("*-cache")}
    assert len(halves) == 2
    for path, size in halves.items():
        path.write_bytes(path.read_bytes()[:size])
    assert finish(cli.python("-c", AS_A_COMMAND, 2, env=env)) == (0, "", "")
    (entry,) = folder.glob("*-cache")
    assert entry.stat().st_size > halves[entry]


@pytest.mark.parametrize("compress", [zlib.compress, zstandard.compress])
def test_only_damaged_entries_are_removed(cli, tmp_path, monkeypatch, compress):
    whole = compress(bytes(range(256)) * 9)
    contents = {"whole": whole, "short": whole[:-1], "empty": b"", "zeros": bytes(len(whole))}
    for name, content in contents.items():
        (tmp_path / f"{name}-{'0' * 64}-cache").write_bytes(content)
    (tmp_path / "notes-cache").write_text("not JAX's")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    cli.here("resume", "absent")
    assert {path.name.split("-")[0] for path in tmp_path.glob("*-cache")} == {"whole", "notes"}


def test_a_command_traces_only_what_it_has_not_compiled_before(cli, tmp_path):
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "JAX_LOG_COMPILES": "1"}

    def traces(out, env="CartPole-v1", **config):
        command = [*arguments("ppo", env, config | {"runner": "host"}), "--steps", 40, "--out", out]
        result = finish(cli.start(*command, env=cache))
        assert result.status == 0
        return "Compiling jit(_learn" in result.err

    assert traces("first")
    assert not traces("again")
    assert weights(tmp_path / "again") == weights(tmp_path / "first")
    assert not traces("faster", lr=0.1)
    assert weights(tmp_path / "faster") != weights(tmp_path / "first")
    assert traces("longer", epochs=3)
    # A user's file might change the package's code.
    kept = set(tmp_path.glob("cache/stalwart/program-*"))
    (tmp_path / "mine.py").write_text("from gymnasium.envs.classic_control import CartPoleEnv")
    assert traces("own", "mine.py:CartPoleEnv")
    assert set(tmp_path.glob("cache/stalwart/program-*")) == kept


def test_a_programs_key_does_not_depend_on_what_earlier_tracing_has_cached(cli, tmp_path):
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "JAX_LOG_COMPILES": "1"}
    command = *arguments("ppo", "CartPole-v1", {"runner": "compiled"}), "--steps", 40
    first, again = (finish(cli.start(*command, "--out", out, env=cache)) for out in "ab")
    assert ["Compiling jit(_train" in result.err for result in (first, again)] == [True, False]
