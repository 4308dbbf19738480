"""The cores and memory that this process may use."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

ROOT = Path("/")


def usable_cores() -> int:
    """Physical cores within the affinity and the cgroup's quota, and no efficiency cores.

    An op ends with its slowest thread, and two threads on one core share its vector units.
    """
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = _count_cores(os.sched_getaffinity(0))
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        for quota, period in _limits("cpu", names):
            cores = min(cores, math.ceil(quota / period))
    return cores


def core_groups(workers: int, threads: int) -> list[set[int]]:
    """For each worker, the CPUs of one last-level cache or NUMA node. Empty if they do not fit.

    Every group must get a worker, or several processes would all crowd into the first groups.
    """
    allowed = os.sched_getaffinity(0) if workers > 1 and hasattr(os, "sched_getaffinity") else set()
    for pattern in ("cpu/cpu*/cache/index3/shared_cpu_list", "node/node*/cpulist"):
        paths = ROOT.glob(f"sys/devices/system/{pattern}") if allowed else ()
        groups = sorted(
            {frozenset(_listed(path) & allowed) for path in paths} - {frozenset()}, key=min
        )
        if 1 < len(groups) <= workers:
            needed = max(2, math.ceil(workers / len(groups)) * threads)
            if all(_count_cores(set(group)) >= needed for group in groups):
                return [set(groups[worker % len(groups)]) for worker in range(workers)]
    return []


def _count_cores(cpus: set[int]) -> int:
    cpus = cpus - _listed("sys/devices/cpu_atom/cpus") or cpus
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({min(_listed(siblings.format(cpu)), default=cpu) for cpu in cpus})


def host_memory() -> int:
    memory = 2**40
    if sys.platform == "win32":
        import ctypes

        if ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(kb := (ctypes.c_uint64 * 1)()):
            memory = 1024 * kb[0]
    with suppress(AttributeError, ValueError):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    names = "memory.max", "memory.limit_in_bytes"
    return min([memory, *(limit for name in names for [limit] in _limits("memory", [name]))])


def _read(path: str | Path) -> str:
    try:
        return (ROOT / path).read_text()
    except OSError:
        return ""


def _listed(path: str | Path) -> set[int]:
    """The numbers of a list such as `0-3,8`."""
    spans = (span.split("-") for span in _read(path).strip().split(",") if span)
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def _limits(controller: str, names: list[str]) -> Iterator[list[int]]:
    """These files' numbers, in the process's own cgroup and in each ancestor that sets them."""
    folders = {Path("sys/fs/cgroup"), Path("sys/fs/cgroup", controller)}
    for line in _read("proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(group.lstrip("/"))
            folders.update(Path("sys/fs/cgroup", controllers, each) for each in (own, *own.parents))
    for folder in folders:
        words = [word for name in names for word in _read(folder / name).split()]
        # No limit reads as "max" or -1.
        if words and all(word.isdecimal() and int(word) for word in words):
            yield list(map(int, words))
