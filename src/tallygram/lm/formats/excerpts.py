"""Quoting file content in error messages."""


def format_excerpt(text: bytes) -> str:
    """Return the first 100 bytes of `text` in backticks, with `?` for unprintable characters."""
    words = " ".join(text[:100].decode(errors="replace").split())
    return f"`{''.join(char if char.isprintable() else '?' for char in words)}`"
