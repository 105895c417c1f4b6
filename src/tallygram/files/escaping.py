"""Showing control characters as text, so that a terminal does not interpret them."""

import codecs
import io
import re
from typing import IO, Any

# C0 and C1 controls and DEL, except for tab, LF and the CR of a CRLF.
_CONTROL_PATTERN = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)"


def escape_controls(text: str) -> str:
    """Replace each control character with its Python escape sequence."""
    return re.sub(_CONTROL_PATTERN, lambda match: ascii(match[0])[1:-1], text)


def escape_nonprintable(text: str) -> str:
    """Replace each non-printable character, including tab and LF, with its escape sequence."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class TerminalWriter(io.RawIOBase):
    """Escapes control characters and invalid UTF-8. Closing it leaves `terminal` open."""

    def __init__(self, terminal: IO[bytes]) -> None:
        self._terminal = terminal
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        content = bytes(data)
        self._terminal.write(escape_controls(self._decoder.decode(content)).encode())
        return len(content)

    def flush(self) -> None:
        self._terminal.flush()

    def close(self) -> None:
        if not self.closed:
            self._terminal.write(self._decoder.decode(b"", final=True).encode())
        super().close()
