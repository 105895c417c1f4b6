"""Memory budgets: a limit on resident memory, and the bytes that remain under it."""

import re
from typing import NamedTuple

from tallygram.errors import OptionError
from tallygram.execution import allocator, limits

DEFAULT_MEMORY_FRACTION = 0.8  # The default limit, relative to the allocatable memory.

_SIZE_PATTERN = re.compile(r"(\d{1,20}(?:\.\d*)?|\.\d+) *(?:(%)|([kmgt])(i?)b?|b?)")
_OVERHEAD_BYTES = 16 * 10**6  # For modules and kernels yet to be loaded, and small buffers.
_OVERHEAD_FRACTION = 0.12  # For freed memory that the allocator retains.
_MIN_RETAINED_BLOCK_BYTES, _MAX_RETAINED_BLOCK_BYTES = 16 << 20, 32 << 20


class MemoryBudget(NamedTuple):
    """A limit on one process's resident memory."""

    limit_bytes: int
    used_bytes: int  # Resident memory when the budget was created.
    task_count: int = 1  # The number of concurrent tasks that divide the remainder.

    @classmethod
    def from_limit(cls, limit_bytes: int | None) -> MemoryBudget:
        """Measure current usage. The default limit adds a fraction of the allocatable memory."""
        used_bytes = limits.get_resident_bytes()
        return cls(
            limit_bytes or used_bytes + int(DEFAULT_MEMORY_FRACTION * get_allocatable_bytes()),
            used_bytes,
        )

    @property
    def available_bytes(self) -> int:
        """Bytes per task: `limit_bytes` minus `used_bytes` and overhead, over `task_count`."""
        return (
            int((self.limit_bytes - self.used_bytes - _OVERHEAD_BYTES) * (1 - _OVERHEAD_FRACTION))
            // self.task_count
        )

    def require_bytes(self, byte_count: int, purpose: str, remedy: str = "") -> None:
        """Raise an `OptionError` that names `purpose` if `byte_count` exceeds the budget."""
        if byte_count > self.available_bytes:
            raise self.make_memory_error(byte_count, purpose, remedy)

    def make_memory_error(self, byte_count: int, purpose: str, remedy: str = "") -> OptionError:
        """Return an error that suggests a `--memory` value sufficient for `byte_count`."""
        min_limit_bytes = (
            self.used_bytes
            + _OVERHEAD_BYTES
            + byte_count * self.task_count / (1 - _OVERHEAD_FRACTION)
        )
        # Add a margin of 3%, and round up to a multiple of 10 MB.
        suggested_megabytes = 10 * (int(1.03 * min_limit_bytes) // 10**7 + 1)
        return OptionError(
            f"The memory limit of {self.limit_bytes / 1e6:,.0f} MB is too little for {purpose}. "
            f"Pass --memory {suggested_megabytes}M if that much is available. {remedy}".strip()
        )


def parse_size(size: int | str | None, parameter_name: str = "memory") -> int | None:
    """Convert the value of a size option to bytes.

    `500M` and `2G` use powers of 1,000, `2GiB` uses powers of 1,024, and `50%`, which is valid only
    for `memory`, is relative to the allocatable memory.
    """
    if size is None:
        return None
    allows_percent = parameter_name == "memory"
    match = _SIZE_PATTERN.fullmatch(str(size).strip().lower())
    if match and (allows_percent or "%" not in match[0]):
        number, percent_sign, prefix, binary_suffix = match.groups()
        unit = (1024 if binary_suffix else 1000) ** ("kmgt".index(prefix) + 1 if prefix else 0)
        if byte_count := int(
            float(number) * (get_allocatable_bytes() / 100 if percent_sign else unit)
        ):
            return byte_count
    examples = "500M, 2G or 50%" if allows_percent else "800K, 2M or 1GiB"
    raise OptionError(f"{parameter_name} must be a size such as {examples}, got {size!r:.60}.")


def get_allocatable_bytes() -> int:
    """Return the bytes that this process can still allocate, under every limit."""
    physical_bytes = limits.get_available_bytes()
    virtual_bytes = limits.get_available_virtual_bytes()
    return physical_bytes if virtual_bytes is None else min(physical_bytes, virtual_bytes)


def release_memory() -> None:
    """Return freed memory to the operating system."""
    allocator.release_free_memory()


def configure_allocator(limit_bytes: int | None) -> None:
    """Make glibc retain as much freed memory for reuse as the overhead of `limit_bytes` allows.

    glibc raises its thresholds by itself only after it has freed a block of that size. Under a low
    limit, threads share one arena, because only the main arena can release all its free memory.
    """
    overhead_bytes = int(_OVERHEAD_FRACTION * MemoryBudget.from_limit(limit_bytes).available_bytes)
    if overhead_bytes // 2 >= _MIN_RETAINED_BLOCK_BYTES:
        allocator.retain_free_memory(min(overhead_bytes // 2, _MAX_RETAINED_BLOCK_BYTES))
    if overhead_bytes // 2 <= _MAX_RETAINED_BLOCK_BYTES:
        allocator.limit_arenas(reserved_bytes=0)
