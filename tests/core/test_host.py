import os

import pytest

import tolka
from tolka.engine import engine, host

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
SIBLINGS = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
# Six cores with two threads each, and then eight efficiency cores.
HYBRID = {SIBLINGS.format(i): f"{i // 2 * 2}-{i // 2 * 2 + 1}" for i in range(12)}
HYBRID["sys/devices/cpu_atom/cpus"] = "12-19"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(files, allowed=range(64)):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(host, "ROOT", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed))

    return make


@pytest.mark.parametrize(
    ("files", "allowed", "cores"),
    [
        ({}, range(5), 5),
        ({SIBLINGS.format(i): f"{i % 4},{i % 4 + 4}" for i in range(8)}, range(8), 4),
        (HYBRID, range(20), 6),
        (HYBRID, [1, 3, 4, 5], 3),
        (HYBRID, range(12, 16), 4),
    ],
)
def test_physical_performance_cores(machine, files, allowed, cores):
    machine(files, allowed)
    assert host.usable_cores() == cores


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/slurm/job_7/step_0",
            "sys/fs/cgroup/slurm/job_7/step_0/cpu.max": "max 100000",
            "sys/fs/cgroup/slurm/job_7/cpu.max": "250000 100000",
            "sys/fs/cgroup/slurm/cpu.max": "900000 100000",
            "sys/fs/cgroup/slurm/job_7/step_0/memory.max": "max",
            "sys/fs/cgroup/slurm/memory.max": 1 << 20,
        },
        {
            "proc/self/cgroup": "4:cpu,cpuacct:/a.slice/b\n3:memory:/a.slice/b\n1:pids:/other",
            "sys/fs/cgroup/cpu,cpuacct/a.slice/b/cpu.cfs_quota_us": 300000,
            "sys/fs/cgroup/cpu,cpuacct/a.slice/b/cpu.cfs_period_us": 100000,
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": -1,
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100000,
            "sys/fs/cgroup/memory/a.slice/memory.limit_in_bytes": 1 << 20,
        },
        {
            "proc/self/cgroup": "0::/outside/the/container",
            "sys/fs/cgroup/cpu.max": "3 1",
            "sys/fs/cgroup/memory.max": 1 << 20,
        },
    ],
    ids=["version 2", "version 1", "container"],
)
def test_the_tightest_limit_of_its_cgroups(machine, files):
    machine(files)
    assert (host.usable_cores(), host.host_memory()) == (3, 1 << 20)


def span(first, cores):
    """Each core has a second thread, 32 further on."""
    return {cpu + twin for cpu in range(first, first + cores) for twin in (0, 32)}


def topology(cache_cores, node_cores):
    def listing(cpu, cores):
        return ",".join(map(str, span(cpu % 32 // cores * cores, cores)))

    files = {"sys/devices/system/node/node9/cpulist": ""}  # Memory without cores.
    for cpu in range(64):
        files[SIBLINGS.format(cpu)] = listing(cpu, 1)
        files[f"sys/devices/system/node/node{cpu % 32 // node_cores}/cpulist"] = listing(
            cpu, node_cores
        )
        files[f"sys/devices/system/cpu/cpu{cpu}/cache/index3/shared_cpu_list"] = listing(
            cpu, cache_cores
        )
    return files


CHIPLETS, NODES = [span(first, 8) for first in (0, 8, 16, 24)], [span(0, 16), span(16, 16)]


@pytest.mark.parametrize(
    ("files", "allowed", "workers", "threads", "groups"),
    [
        pytest.param(topology(8, 16), range(64), 4, 8, CHIPLETS, id="caches"),
        pytest.param(topology(8, 16), range(64), 8, 4, CHIPLETS * 2, id="shared caches"),
        pytest.param(topology(8, 16), range(64), 2, 16, NODES, id="nodes"),
        pytest.param(topology(32, 16), range(64), 2, 16, NODES, id="nodes within a cache"),
        pytest.param(
            topology(8, 16), range(4, 12), 2, 4, [{4, 5, 6, 7}, {8, 9, 10, 11}], id="mask"
        ),
        pytest.param(topology(8, 16), range(8), 2, 4, [], id="mask within a group"),
        pytest.param(topology(8, 16), range(6, 14), 2, 4, [], id="uneven mask"),
        pytest.param(topology(8, 16), range(64), 2, 17, [], id="too many threads"),
        pytest.param(topology(8, 16), range(64), 3, 10, [], id="too many for one node"),
        pytest.param(topology(8, 16), range(64), 1, 8, [], id="groups to spare"),
        pytest.param(topology(32, 32), range(64), 4, 8, [], id="one group"),
        pytest.param(topology(1, 32), range(64), 32, 1, [], id="single cores"),
        pytest.param({}, range(64), 4, 8, [], id="no sysfs"),
    ],
)
def test_workers_keep_to_groups_that_they_fit(machine, files, allowed, workers, threads, groups):
    machine(files, allowed)
    assert host.core_groups(workers, threads) == groups


def test_a_workers_threads_keep_to_its_group_and_the_caller_does_not(folders, monkeypatch):
    def threads():
        return set(map(int, os.listdir("/proc/self/task")))

    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2:
        pytest.skip("needs two CPUs")
    monkeypatch.setattr(engine, "core_groups", lambda workers, threads: [{max(allowed)}])
    before = threads()
    model = tolka.Generator(folders["llama"], intra_threads=3, backend="cpu")
    model.forward_batch([list(range(4, 100))] * 4)
    masks = [os.sched_getaffinity(thread) for thread in threads() - before]
    assert masks == [{max(allowed)}] * 3
    assert os.sched_getaffinity(0) == allowed
