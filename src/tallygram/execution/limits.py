"""The processors and memory that the system, cgroups and resource limits allow this process."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
lazy import resource

lazy import psutil

_ROOT = "/"  # Contains `proc` and `sys`. Tests replace it.


def get_processor_count() -> int:
    """Return `PYTHON_CPU_COUNT` if set, or else the lower of the CPU affinity and cgroup quota."""
    processor_count = os.process_cpu_count() or 1
    if sys._xoptions.get("cpu_count", os.environ.get("PYTHON_CPU_COUNT")) in (None, "", "default"):
        return min([processor_count, *_read_cpu_quotas()])
    return processor_count


def get_resident_bytes() -> int:
    if kibibytes := _read_integer("proc/self/status", "VmRSS:"):
        return 1024 * kibibytes
    return int(psutil.Process().memory_info().rss)


def get_peak_resident_bytes() -> int:
    """Return the highest resident memory since the process started, or 0 if that is unknown."""
    return 1024 * _read_integer("proc/self/status", "VmHWM:")


def get_available_bytes() -> int:
    """Return the physical memory that this process can still use, within its cgroups."""
    if kibibytes := _read_integer("proc/meminfo", "MemAvailable:"):
        return min([1024 * kibibytes, *_iterate_cgroup_available_bytes()])
    return int(psutil.virtual_memory().available)


def get_available_virtual_bytes() -> int | None:
    """Return the bytes left under `ulimit -v` and `ulimit -d`, or None if neither is enforced."""
    if sys.platform != "linux":
        return None
    usage_labels = {resource.RLIMIT_AS: "VmSize:", resource.RLIMIT_DATA: "VmData:"}
    remaining_bytes_per_limit = [
        max(limit - 1024 * _read_integer("proc/self/status", usage_label), 0)
        for name, usage_label in usage_labels.items()
        if (limit := resource.getrlimit(name)[0]) != resource.RLIM_INFINITY
    ]
    return min(remaining_bytes_per_limit, default=None)


def is_memory_backed(directory: str) -> bool:
    """Return whether the files in `directory`, a real path, occupy memory instead of disk."""
    mounts = dict(line.split()[1:3] for line in _read_lines("proc/self/mounts"))
    mount_point = next((path for path in _iterate_ancestors(directory) if path in mounts), "")
    return mounts.get(mount_point) in ("tmpfs", "ramfs")


@cache
def _read_cpu_quotas() -> list[int]:
    """Return each cgroup's CPU quota in processors, rounded up."""
    quotas = []
    for directory, version in _iterate_cgroups("cpu"):
        if version == 2:  # One line: the quota or `max`, then the period.
            quota = _read_integer(f"{directory}/cpu.max")
            period = _read_integer(f"{directory}/cpu.max", r"\w+ ")
        else:
            quota = _read_integer(f"{directory}/cpu.cfs_quota_us")
            period = _read_integer(f"{directory}/cpu.cfs_period_us")
        if quota and period:
            quotas.append(math.ceil(quota / period))
    return quotas


def _iterate_cgroup_available_bytes() -> Iterator[int]:
    """Yield the bytes left under each memory limit. The page cache counts as available."""
    for directory, version in _iterate_cgroups("memory"):
        if version == 2:
            limit_names, usage_name, prefix = ["max", "high"], "current", ""
        else:
            limit_names, usage_name, prefix = ["limit_in_bytes"], "usage_in_bytes", "total_"
        for limit_name in limit_names:
            if limit := _read_integer(f"{directory}/memory.{limit_name}"):
                cached_bytes = sum(
                    _read_integer(f"{directory}/memory.stat", f"{prefix}{state}_file ")
                    for state in ("active", "inactive")
                )
                used_bytes = _read_integer(f"{directory}/memory.{usage_name}")
                yield max(limit - used_bytes + cached_bytes, 0)


def _iterate_cgroups(controller: str) -> Iterator[tuple[str, int]]:
    """Yield the directory and cgroup version of this process's cgroup and of each ancestor."""
    for line in _read_lines("proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            hierarchy, version = (f"/{controller}", 1) if controllers else ("", 2)
            for ancestor in _iterate_ancestors(path):
                yield f"sys/fs/cgroup{hierarchy}{ancestor}", version


def _iterate_ancestors(path: str) -> Iterator[str]:
    """Yield `path`, then each of its parents."""
    yield path
    while path != (parent := os.path.dirname(path)):
        yield (path := parent)


def _read_integer(path: str, label_pattern: str = "") -> int:
    """Return the first non-negative integer that follows the label at a line's start, or 0."""
    match = re.search(rf"(?m)^{label_pattern}[ \t]*(\d+)", _read_text(path))
    return int(match[1]) if match else 0


def _read_lines(path: str) -> list[str]:
    return _read_text(path).splitlines()


def _read_text(path: str) -> str:
    with suppress(OSError), open(_ROOT + path, "rb", buffering=0) as file:
        return file.readall().decode(errors="replace")
    return ""
