"""A container's limits, read from files that imitate its cgroups."""

import os
import sys

import proclimits
import psutil
import pytest
from proclimits import _cgroup

import stalwart
from stalwart import resources
from tests.support import runs

MB = 10**6
# The limits are on the parent of the process's group, as they are on a Kubernetes pod.
VERSIONS = {
    "v1": {
        "cgroup": "2:memory:/pod/own\n1:cpu,cpuacct:/pod/own",
        "mountinfo": "1 0 0:1 / {0}/memory rw - cgroup cgroup rw,memory\n"
        "2 0 0:2 / {0}/cpu rw - cgroup cgroup rw,cpu,cpuacct",
        "memory/pod/memory.limit_in_bytes": 400 * MB,
        "memory/pod/memory.usage_in_bytes": 300 * MB,
        "memory/pod/memory.stat": f"total_inactive_file {100 * MB}",
        "memory/pod/own/memory.usage_in_bytes": 300 * MB,
        "cpu/pod/cpu.cfs_quota_us": 50_000,
        "cpu/pod/cpu.cfs_period_us": 100_000,
        "cpu/pod/own/cpu.cfs_quota_us": -1,
    },
    "v2": {
        "cgroup": "0::/pod/own",
        "mountinfo": "1 0 0:1 / {0} rw - cgroup2 cgroup2 rw",
        "pod/memory.max": 400 * MB,
        "pod/memory.current": 300 * MB,
        "pod/memory.stat": f"inactive_file {100 * MB}",
        "pod/own/memory.max": "max",
        "pod/own/memory.current": 300 * MB,
        "pod/cpu.max": "50000 100000",
        "pod/own/cpu.max": "max 100000",
    },
}


@pytest.fixture(params=VERSIONS)
def container(request, tmp_path, monkeypatch):
    """Half a core, and 200 MB free once the file cache is dropped."""
    root = tmp_path / "cgroups"
    for name, content in VERSIONS[request.param].items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n".format(root))
    monkeypatch.setattr(_cgroup, "_PROC_SELF_CGROUP", root / "cgroup")
    monkeypatch.setattr(_cgroup, "_PROC_SELF_MOUNTINFO", root / "mountinfo")
    proclimits.clear_cache()
    yield
    proclimits.clear_cache()


@pytest.mark.usefixtures("container")
def test_a_buffer_must_fit_in_the_container(tmp_path):
    with pytest.raises(stalwart.InputError, match=r"buffer = 20,000,000 .* but 0\.2 GB is free"):
        runs.train(
            tmp_path / "run", "dqn", config={"buffer": 20_000_000}, steps=20_000_000, episodes=1
        )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("kind", "field"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_ulimit_counts_as_a_containers_limit_does(kind, field):
    process, kind = psutil.Process(), getattr(psutil, kind)
    usual = process.rlimit(kind)
    process.rlimit(kind, (getattr(process.memory_info(), field) + 200 * MB, usual[1]))
    try:
        free = resources.available_memory()
    finally:
        process.rlimit(kind, usual)
    assert 100 * MB < free < 250 * MB


@pytest.mark.usefixtures("container")
def test_seeds_keep_to_the_containers_cores(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("stalwart.launch.seeds.train_locally", lambda *_: [])
    with pytest.raises(stalwart.RunError, match="died"):
        stalwart.train_seeds("ppo", runs.WALK, 4, config=runs.TINY["ppo"], out=tmp_path / "many")
    assert "4 seeds, 1 at a time" in capsys.readouterr().err


def test_each_seed_counts_only_its_share_of_a_quota(monkeypatch):
    cores = set(range(64))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cores, raising=False)
    monkeypatch.setattr(
        os, "sched_setaffinity", lambda _, kept: cores.intersection_update(kept), raising=False
    )
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: 8.0)
    monkeypatch.setattr(resources, "_core_share", resources._core_share)
    resources.share_cores(1, 4)
    assert (len(cores), resources.available_cores()) == (16, 2)
