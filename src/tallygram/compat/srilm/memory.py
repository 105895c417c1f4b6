"""The memory limit of SRILM's commands, which hold the text, the counts and the model in memory."""

from tallygram.errors import TextError
from tallygram.execution.limits import get_resident_bytes
from tallygram.execution.memory import MemoryBudget, get_allocatable_bytes


def measure_budget() -> MemoryBudget:
    """Return a budget of all the allocatable memory, since no flag can raise the limit."""
    return MemoryBudget.from_limit(get_resident_bytes() + get_allocatable_bytes())


def make_memory_error(budget: MemoryBudget, description: str) -> TextError:
    """Return the error for input that exceeds `budget`. `description` names that input."""
    return TextError(
        f"The {budget.limit_bytes / 1e6:,.0f} MB of available memory is too little for "
        f"{description}. SRILM's commands work only in memory. Use `tallygram train`, which "
        "counts on disk, or `tallygram perplexity`, which streams its text."
    )
