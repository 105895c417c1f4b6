"""Default thread counts and memory limits under cgroups and resource limits."""

import os
import subprocess
import sys

import pytest
from processes import make_random_text

import tallygram as tg
from tallygram.execution import limits
from tallygram.execution.memory import MemoryBudget
from tallygram.execution.threads import resolve_thread_count

# In cgroups version 2, the process is in the cgroup `job`, whose parent is `pod`.
V2_MEMBERSHIP = {"proc/self/cgroup": "0::/pod/job"}
PARENT_CGROUP, CGROUP = "sys/fs/cgroup/pod/", "sys/fs/cgroup/pod/job/"


@pytest.fixture
def mock_system(tmp_path, monkeypatch):
    """Replace /proc and /sys with the given files, on a host with 64 processors."""

    def create_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content + "\n")

    monkeypatch.setattr(limits, "_ROOT", f"{tmp_path}/")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.delenv("PYTHON_CPU_COUNT", raising=False)
    limits._read_cpu_quotas.cache_clear()
    yield create_files
    limits._read_cpu_quotas.cache_clear()


def make_v1_cpu_files(quota):
    return {
        "proc/self/cgroup": "5:cpuset:/\n4:cpu,cpuacct:/docker/hidden",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": quota,
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
    }


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        (V2_MEMBERSHIP | {CGROUP + "cpu.max": "200000 100000"}, 2),
        (V2_MEMBERSHIP | {CGROUP + "cpu.max": "max 100000"}, 64),
        (
            V2_MEMBERSHIP
            | {CGROUP + "cpu.max": "800000 100000", PARENT_CGROUP + "cpu.max": "125000 50000"},
            3,
        ),
        (V2_MEMBERSHIP | {CGROUP + "cpu.max": "10000 100000"}, 1),
        (V2_MEMBERSHIP | {CGROUP + "cpu.max": "9900000 100000"}, 64),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "400000 100000"}, 4),
        (make_v1_cpu_files("200000"), 2),
        (make_v1_cpu_files("-1"), 64),
    ],
)
def test_default_thread_count_follows_the_cpu_quota(mock_system, files, expected):
    mock_system(files)
    assert (resolve_thread_count(None), resolve_thread_count(5)) == (expected, 5)


@pytest.mark.process
@pytest.mark.parametrize(
    ("options", "variable", "expected"), [([], "1", 1), ([], "7", 7), (["-Xcpu_count=5"], "1", 5)]
)
def test_python_cpu_count_overrides_the_default(options, variable, expected):
    code = "from tallygram.execution.threads import resolve_thread_count as f; print(f(None))"
    environment = os.environ | {"PYTHON_CPU_COUNT": variable}
    output = subprocess.check_output([sys.executable, *options, "-c", code], env=environment)
    assert int(output) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8192),
        (
            V2_MEMBERSHIP
            | {
                CGROUP + "memory.max": "max",
                PARENT_CGROUP + "memory.max": "5000",
                PARENT_CGROUP + "memory.current": "3000",
                PARENT_CGROUP + "memory.stat": "anon 9\ninactive_file 300\nactive_file 200",
            },
            2500,
        ),
        (V2_MEMBERSHIP | {CGROUP + "memory.high": "4000", CGROUP + "memory.current": "500"}, 3500),
        (
            V2_MEMBERSHIP | {CGROUP + "memory.max": "6000", PARENT_CGROUP + "memory.high": "2000"},
            2000,
        ),
        (V2_MEMBERSHIP | {CGROUP + "memory.max": "6000", CGROUP + "memory.high": "max"}, 6000),
        (
            {
                "proc/self/cgroup": "5:cpu:/other\n4:memory:/docker/hidden",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "4000",
                "sys/fs/cgroup/memory/memory.usage_in_bytes": "1000",
            },
            3000,
        ),
    ],
    ids=["no cgroup", "max", "high", "high of a parent", "unlimited high", "version 1"],
)
def test_default_memory_limit_follows_cgroup_limits(mock_system, files, expected):
    mock_system(files | {"proc/meminfo": "MemAvailable:  8 kB", "proc/self/status": "VmRSS:\t1 kB"})
    assert MemoryBudget.from_limit(None).limit_bytes == 1024 + int(0.8 * expected)


@pytest.mark.process
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("limit", "processor_count"), [("-v 800000", 64), ("-d 500000", 2)])
def test_training_succeeds_under_ulimit(write_file, tmp_path, limit, processor_count):
    """In memory, this text takes over 800 MB."""
    text, output = write_file("text", make_random_text(4_000_000, 20_000)), tmp_path / "model.tgm"
    command = [sys.executable, "-m", "tallygram", "train", text, "--order", "7", "-o", output]
    subprocess.run(
        ["sh", "-c", f'ulimit {limit} && exec "$@"', "sh", *command],
        env=os.environ | {"PYTHON_CPU_COUNT": str(processor_count)},
        check=True,
    )
    assert tg.load(output).ngram_counts[0] == 20_002


def test_memory_backed_directories_are_recognized(mock_system):
    mock_system({"proc/self/mounts": "a / ext4 rw\nb /tmp tmpfs rw\nc /tmp/d xfs rw"})
    directories = ("/tmp", "/tmp/x", "/tmp/d/x", "/tmpx")
    assert list(map(limits.is_memory_backed, directories)) == [True, True, False, False]
