"""A real Ray cluster of two nodes. Nothing else in the project starts one.

A head asks cloud metadata addresses where it is, and reports to a statistics server. So it runs
with both switched off, in a network namespace that has only loopback, as do all that talk to it.
"""

import importlib.util
import os
import re
import secrets
import signal
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import stalwart
from stalwart.cli.process import CACHE_BYTES
from tests.support import learners, runs
from tests.support.cli import finish, wait_until
from tests.support.furnace import Furnace, proportional
from tests.support.namespaces import Namespace, kill_tree

HEAD = "127.0.0.1:6379"
# Under the loopback switch, `ray start` adds no second node. Ray's own tests use this.
NODES = """
import signal
from ray.cluster_utils import Cluster

cluster = Cluster()
head = cluster.add_node(gcs_server_port=6379, ray_client_server_port=10001, include_dashboard=False)
for node in (head, cluster.add_node()):
    print("raylet", node.all_processes["raylet"][0].process.pid, flush=True)
signal.pause()
"""

WAITING = f"""
import pathlib, sys, time
sys.path.append({str(Path(__file__).parents[2])!r})
from tests.support.furnace import Furnace, proportional

class Waiting(Furnace):
    def step(self, action):
        mark, is_remote = pathlib.Path(__file__).with_suffix(".mark"), "--ray" not in sys.argv
        if 4 <= self.np_random_seed < 40:
            if is_remote:
                mark.touch()
            while not mark.exists():
                time.sleep(0.1)
        *rest, _ = super().step(action)
        return *rest, dict(remote=is_remote)
"""

FOLLOWED = f"""
import sys
sys.path.append({str(Path(__file__).parents[2])!r})
import stalwart

def look(row, now):
    print(now.path, now.seed, now.policy.steps, now.evaluations[-1]["steps"])
    return now.seed == 0

stalwart.resume_seeds("many", steps=280, callback=look, ray={HEAD!r})
"""


@pytest.fixture
def cluster(tmp_path):
    if importlib.util.find_spec("ray") is None:
        pytest.skip("Ray is not installed")
    # The home's path is short, since Ray makes sockets deep within it.
    with tempfile.TemporaryDirectory(dir="/tmp") as home, Namespace(tmp_path) as inside:
        if inside.devices != ["lo"]:
            pytest.skip(f"a new network namespace here has more than loopback: {inside.devices}")
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # With this, there is no probe.
        env = {
            "HOME": home,
            "TMPDIR": home,
            "RAY_TMPDIR": home,
            "RAY_ADDRESS": "",
            "JAX_COMPILATION_CACHE_DIR": f"{os.environ['XDG_CACHE_HOME']}/stalwart",
            "JAX_COMPILATION_CACHE_MAX_SIZE": str(CACHE_BYTES),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            # Notice a lost node in seconds, and start no process before it is needed.
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
        }

        log = tmp_path / "cluster.log"
        with log.open("w") as output:
            nodes = inside.start(sys.executable, "-c", NODES, env=env, output=output)

        def raylets():
            assert nodes.poll() is None, log.read_text()
            return re.findall(r"^raylet (\d+)\n", log.read_text(), re.MULTILINE)

        def python(*arguments):
            return inside.start(sys.executable, *arguments, env=env)

        def command(*arguments):
            return python("-m", "stalwart", *arguments)

        wait_until(lambda: len(raylets()) == 2)
        head, second = (psutil.Process(int(pid)) for pid in raylets())
        yield SimpleNamespace(head=head, second=second, command=command, python=python)


def actors(node, kind):
    processes = node.children(recursive=True)
    return [each for each in processes if " ".join(each.cmdline()).startswith(f"ray::{kind}")]


@pytest.mark.timeout(600)  # Joining may take several tries.
def test_seeds_come_home_and_training_outlives_a_node(cluster, tmp_path):
    """One test, since a cluster is slow to start and this one does not survive."""
    alone = runs.train(tmp_path / "alone", seed=1)  # The nodes then find its program compiled.
    arguments = *runs.arguments(), "--steps", "200", "--seeds", "2", "--out", "many", "--json"
    result = finish(cluster.command(*arguments, "--ray", "ray://127.0.0.1:10001")).json
    assert [(run["run"], run["steps"]) for run in result["runs"]] == [
        (f"many/seed-{seed}", 200) for seed in (0, 1)
    ]
    runs.assert_same_run(tmp_path / "many/seed-1", alone.path)

    followed = finish(cluster.python("-c", FOLLOWED))
    assert sorted(followed.out.splitlines()) == [
        "many/seed-0 0 240 240",
        "many/seed-0 0 280 280",
        "many/seed-1 1 240 240",
    ], followed.err

    arguments = "tune", *runs.arguments()[1:], "--steps", "200", "--seed", "1", "--seeds", "1"
    arguments += "--search", "lr=1e-3,1e-2", "--out", "study", "--json"
    result = finish(cluster.command(*arguments, "--ray", HEAD)).json
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 2
    assert runs.weights(tmp_path / "study/trials/trial-0") == runs.weights(alone.path)

    # The command's own episodes wait until the cluster has played one.
    (tmp_path / "plant.py").write_text(WAITING)
    arguments = "eval", "plant.py:proportional", "--env", "plant.py:Waiting", "--episodes", "40"
    arguments += "--fault", "drop=0.3", "--limit", "T<=10", "--processes", "2", "--json"
    result = finish(cluster.command(*arguments, "--ray", HEAD)).json
    options = {"env": Furnace, "faults": {"drop": 0.3}, "limits": "T<=10"}
    expected = stalwart.evaluate(proportional, 40, **options)
    assert (result["returns"], result["limits"]) == (expected.returns, [vars(expected.limits[0])])
    assert result["info"]["remote"] > 0

    folder = tmp_path / "run"
    learner = cluster.command(*learners.arguments(folder, workers=2), "--ray", HEAD)
    learners.wait_for_progress(folder, 2, learner)
    assert len(actors(cluster.second, "_RayWorker")) == 1
    kill_tree(cluster.second)
    learners.wait_for_progress(folder, 1, learner)

    (survivor,) = actors(cluster.head, "_RayWorker")
    survivor.kill()
    learners.wait_for_log(folder, "joined", learner, times=3)
    learners.wait_for_progress(folder, 1, learner)

    replacement = actors(cluster.head, "_RayWorker")
    learner.send_signal(signal.SIGINT)
    assert finish(learner).status == 130
    wait_until(lambda: learners.have_ended(replacement))
    learners.assert_exact_count(folder, stalwart.load(folder).steps)
